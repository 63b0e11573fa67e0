//! Destinations on disk. Everything here blocks, so the daemon calls it on a worker thread.
//!
//! A commit has two halves. [`stage`] does all that is likely to fail, and touches no destination.
//! [`Staged::publish`] then puts the files in place.

mod access;
mod claim;
mod diff;
mod items;
mod owed;
mod place;
mod publish;
mod stage;
mod stamp;
#[cfg(test)]
mod tests;
mod write;

use std::fmt;
use std::path::Path;

pub use claim::{Claim, claim};
pub use diff::diff;
pub use owed::{clear_owed, is_owed};
pub use place::{is_stream, resolve};
pub use publish::Staged;
pub use stage::stage;
pub use stamp::Stamps;

pub(super) use claim::claim_file;
pub(super) use write::{create_folders, replace_private, sync_folder};

/// What could not be done, to which file, and why. It quotes no content, and stays the same while the fault does.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

impl Error {
    pub(super) fn new(action: &str, path: &Path, cause: impl fmt::Display) -> Self {
        let cause = cause.to_string();
        let cause = cause.split(" (os error ").next().unwrap_or_default();
        Self(format!("cannot {action} {}: {cause}", path.display()))
    }

    fn mount_point(path: &Path) -> Self {
        Self::new("replace", path, "it is a mount point; mount its folder instead, or overwrite it with --in-place")
    }
}

/// Names the action and the file in the error of a system call.
pub(super) trait Doing<T> {
    fn doing(self, action: &str, path: &Path) -> Result<T, Error>;
}

impl<T, E: Into<std::io::Error>> Doing<T> for Result<T, E> {
    fn doing(self, action: &str, path: &Path) -> Result<T, Error> {
        self.map_err(|cause| Error::new(action, path, cause.into()))
    }
}
