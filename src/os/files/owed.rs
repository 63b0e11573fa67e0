//! The marker that says a destination has changed and its command has not yet succeeded.

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;

use super::error::Error;
use super::{nofollow, place};
use crate::config;

/// A marker counts whatever it holds, so a crash can't spoil it, and only its folder needs a sync.
const CONTENT: &[u8] = b"{\"version\": 1}\n";

/// Where the template's marker goes, if it can have one.
pub fn marker(template: &config::Template) -> Option<PathBuf> {
    let destination = template.destination.as_ref()?;
    let path = place::for_writing(&destination.path);
    if destination.items {
        return Some(path.join(".becalm-owed"));
    }
    (!place::is_stream_at(&path)).then(|| place::hidden(&path, "owed"))
}

/// Returns whether the marker is new.
pub fn set(marker: &Path) -> Result<bool, Error> {
    match nofollow::open(marker, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL, 0o666) {
        Ok(mut file) => {
            let _ = file.write_all(CONTENT);
            Ok(true)
        }
        Err(cause) if cause.kind() == ErrorKind::AlreadyExists => Ok(false),
        Err(cause) => Err(Error::new("write", marker, cause)),
    }
}

/// Whether the template's files changed, in this process or an earlier one, with no [`clear_owed`] since.
pub fn is_owed(template: &config::Template) -> bool {
    template.command.is_some() && marker(template).is_some_and(|marker| marker.symlink_metadata().is_ok())
}

/// Records that the command has succeeded on the newest files. Not synced: after a power cut it may run once more.
pub fn clear_owed(template: &config::Template) {
    let Some(marker) = marker(template).filter(|marker| marker.symlink_metadata().is_ok()) else { return };
    if let Err(cause) = nofollow::remove_file(&marker) {
        tracing::warn!("{}; the command will run again at the next start", Error::new("remove", &marker, cause));
    }
}
