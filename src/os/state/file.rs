//! One versioned file of JSON in the state folder. Everything here blocks.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::os::files::{self, Claim, Doing, Error};

const MAX_SIZE: u64 = 1 << 30;

pub struct StateFile {
    pub name: &'static str,
    /// The newest that can be read.
    pub version: u64,
}

/// All that is read of a file before its version is known.
#[derive(Deserialize)]
struct Versioned {
    version: u64,
}

impl StateFile {
    /// Creates the folder, refuses one that another becalm uses, and clears what a crash left in it.
    pub fn claim(&self, folder: &Path) -> Result<Claim, Error> {
        files::claim_file(&self.prepare(folder)?)
    }

    /// `None` if nothing was saved, or if the file was damaged and has been set aside. `read` can find it damaged too.
    pub fn load<F: DeserializeOwned, T>(
        &self,
        folder: &Path,
        read: impl FnOnce(F) -> Option<T>,
    ) -> Result<Option<T>, Error> {
        let path = files::for_writing(folder).join(self.name);
        let found = match fs::symlink_metadata(&path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(None),
            found => found.doing("read", &path)?,
        };
        // Its content becomes the task's environment.
        if ![0, nix::unistd::geteuid().as_raw()].contains(&found.uid()) {
            return Err(Error::new("use", &path, "it belongs to another user"));
        }
        let bytes =
            if found.is_file() && found.len() <= MAX_SIZE { fs::read(&path).doing("read", &path)? } else { Vec::new() };
        if let Ok(Versioned { version }) = serde_json::from_slice(&bytes)
            && version > self.version
        {
            let cause =
                format!("a newer becalm wrote it, in version {version} of the format; this one reads {}", self.version);
            return Err(Error::new("use", &path, cause));
        }
        let saved = serde_json::from_slice(&bytes).ok().and_then(read);
        if saved.is_none() {
            set_aside(&path);
        }
        Ok(saved)
    }

    /// Replaces what was saved, atomically and durably.
    pub fn save(&self, folder: &Path, form: &impl Serialize) -> Result<(), Error> {
        let path = self.prepare(folder)?;
        files::replace_private(&path, &serde_json::to_vec(form).doing("write", &path)?)?;
        files::sync_folder(folder)
    }

    /// Returns the file's path, in a folder that exists.
    fn prepare(&self, folder: &Path) -> Result<PathBuf, Error> {
        let folder = files::for_writing(folder);
        let mut created = Vec::new();
        files::create_folders(folder.parent().unwrap_or(&folder), 0o755, &mut created)?;
        files::create_folders(&folder, 0o700, &mut created)?;
        created.iter().filter_map(|folder| folder.parent()).try_for_each(files::sync_folder)?;
        Ok(folder.join(self.name))
    }
}

fn set_aside(path: &Path) {
    let aside = path.with_added_extension("damaged");
    match files::rename(path, &aside).doing("move", path) {
        Ok(()) => {
            tracing::warn!("{} is damaged; it is now {}, and becalm starts afresh", path.display(), aside.display())
        }
        Err(error) => tracing::warn!("{} is damaged, so becalm starts afresh; {error}", path.display()),
    }
}
