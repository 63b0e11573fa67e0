//! Takes back files that were put in place for a validator to judge, also after a crash.
//!
//! Until the verdict, each such file has a hidden one beside it: a copy of its old content, or an empty file that says
//! that there was none.

use std::ffi::OsStr;
use std::fs;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::access::Access;
use super::error::{Doing, Error};
use super::nofollow;
use super::place::{self, Naming};
use super::write::{self, Temporary};

const OLD: &str = "old";
const NONE: &str = "none";

/// Dropping it puts the old files back.
#[derive(Default)]
pub struct Trial(Vec<PathBuf>);

impl Trial {
    /// Notes what is at `path` now. Its folder is still to be synced.
    pub fn save(&mut self, path: &Path) -> Result<(), Error> {
        self.0.push(path.to_owned());
        let old = place::hidden(path, OLD);
        match nofollow::metadata(path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => {
                write::replace_private(&place::hidden(path, NONE), &[])
            }
            Err(cause) => Err(Error::new("examine", path, cause)),
            // With a second name, the very same file comes back.
            Ok(_) if nofollow::link(path, &old).is_ok() => Ok(()),
            Ok(found) => {
                let (copy, file) = Temporary::copy(path, &found, Naming::File, path, Access::default())?;
                file.sync_all().doing("back up", path)?;
                copy.rename(&old)
            }
        }
    }

    /// The new files stay. Returns their paths, whose folders are still to be synced.
    pub fn pass(mut self) -> Result<Vec<PathBuf>, Error> {
        let paths = std::mem::take(&mut self.0);
        for note in paths.iter().flat_map(|path| [OLD, NONE].map(|kind| place::hidden(path, kind))) {
            match nofollow::remove_file(&note) {
                Err(cause) if cause.kind() != ErrorKind::NotFound => return Err(Error::new("remove", &note, cause)),
                _ => {}
            }
        }
        Ok(paths)
    }
}

impl Drop for Trial {
    fn drop(&mut self) {
        self.0.iter().for_each(|path| undo(path));
    }
}

/// Puts back what was at `path` before a trial, if one is unfinished there.
pub fn undo(path: &Path) {
    let [old, none] = [OLD, NONE].map(|kind| place::hidden(path, kind));
    // A rename between two names of one file leaves both, so the note is removed in any case.
    let (note, result) = match () {
        () if old.symlink_metadata().is_ok() => (&old, nofollow::rename(&old, path)),
        () if none.symlink_metadata().is_ok() => (&none, nofollow::remove_file(path)),
        () => return,
    };
    match result {
        Err(cause) if cause.kind() != ErrorKind::NotFound => tracing::error!(
            topic = "commit",
            "{}",
            Error::new("take back a file that no validator has passed in", place::folder_of(path), cause)
        ),
        _ => _ = nofollow::remove_file(note),
    }
}

/// Like [`undo`], for each item in a folder.
pub fn undo_items(folder: &Path) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let hidden = entry.file_name();
        let name = |kind| hidden.as_bytes().strip_prefix(b".")?.strip_suffix(format!(".becalm-{kind}").as_bytes());
        if let Some(name) = name(OLD).or_else(|| name(NONE)) {
            undo(&folder.join(OsStr::from_bytes(name)));
        }
    }
}
