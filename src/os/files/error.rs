//! The error of a file operation.

use std::fmt;
use std::path::{Path, PathBuf};

/// What could not be done, to which file, and why. It quotes no content, and stays the same while the fault does.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

impl Error {
    pub fn new(action: &str, path: &Path, cause: impl fmt::Display) -> Self {
        let cause = cause.to_string();
        let cause = cause.split(" (os error ").next().unwrap_or_default();
        Self(format!("cannot {action} {}: {cause}", path.display()))
    }

    /// Leaves out the name of the file if it is in one of these folders.
    pub(super) fn without_names_in(self, folders: &[PathBuf]) -> Self {
        for start in folders.iter().map(|folder| format!("{}/", folder.display())) {
            if let (Some((before, _)), Some((_, cause))) = (self.0.split_once(&start), self.0.rsplit_once(": ")) {
                return Self(format!("{before}{start}***: {cause}"));
            }
        }
        self
    }

    pub(super) fn mount_point(path: &Path) -> Self {
        Self::new("replace", path, "it is a mount point; mount its folder instead, or overwrite it with --in-place")
    }
}

/// Names the action and the file in the error of a system call.
pub trait Doing<T> {
    fn doing(self, action: &str, path: &Path) -> Result<T, Error>;
}

impl<T, E: Into<std::io::Error>> Doing<T> for Result<T, E> {
    fn doing(self, action: &str, path: &Path) -> Result<T, Error> {
        self.map_err(|cause| Error::new(action, path, cause.into()))
    }
}
