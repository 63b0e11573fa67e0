//! The manifest of a folder of items: which of its files are becalm's to remove.

use std::collections::BTreeSet;
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;
use serde::{Deserialize, Serialize};

use super::error::{Doing, Error};
use super::nofollow;
use super::place::{self, Naming};
use super::write::{self, Temporary};

const VERSION: u64 = 1;
/// Above the most that a template can emit, twice over.
const MAX_SIZE: u64 = 128 << 20;

pub type Names = BTreeSet<String>;

#[derive(Serialize, Deserialize)]
struct ItemManifest<F> {
    version: u64,
    files: F,
}

pub fn manifest_path(folder: &Path) -> PathBuf {
    folder.join(".becalm-items")
}

/// The items in a destination, as far as they can be known. Staging reports what is wrong with their list.
pub fn item_names(destination: &Path) -> Names {
    read(&place::for_writing(destination)).ok().flatten().unwrap_or_default()
}

/// The names that becalm has written in `folder`, or `None` if the manifest is damaged.
pub fn read(folder: &Path) -> Result<Option<Names>, Error> {
    let path = manifest_path(folder);
    if path.is_symlink() {
        return Ok(None);
    }
    let mut bytes = Vec::new();
    match nofollow::open(&path, OFlags::RDONLY, 0).and_then(|file| file.take(MAX_SIZE).read_to_end(&mut bytes)) {
        Err(cause) if matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            return Ok(Some(Names::new()));
        }
        result => result.doing("read", &path)?,
    };
    let Ok(manifest) = serde_json::from_slice::<serde_json::Value>(&bytes) else { return Ok(None) };
    if let Some(version) = manifest["version"].as_u64().filter(|version| *version > VERSION) {
        return Err(Error::new("read", &path, format!("a newer becalm wrote it, in version {version} of the format")));
    }
    let manifest = serde_json::from_value::<ItemManifest<Names>>(manifest).ok();
    Ok(manifest.map(|manifest| manifest.files).filter(|names| names.iter().all(|name| is_plain(name))))
}

/// Whether a name stays in its folder, and clear of becalm's own files there.
pub fn is_plain(name: &str) -> bool {
    !name.is_empty() && !name.starts_with('.') && !name.contains(['/', '\0'])
}

pub fn stage(folder: &Path, files: &Names) -> Result<Temporary, Error> {
    let path = manifest_path(folder);
    let bytes = serde_json::to_vec_pretty(&ItemManifest { version: VERSION, files }).doing("write", &path)?;
    write::stage_private(Naming::Item, &path, &bytes)
}
