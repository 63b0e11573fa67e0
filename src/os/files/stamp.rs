//! Telling that a destination was touched, without reading it.

use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;

use super::access::Ownership;

/// What an edit, a swap or a change of access alters, and a rename does not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    identity: (u64, u64),
    length: u64,
    modified: (i64, i64),
    pub ownership: Ownership,
}

impl Stamp {
    pub fn of(file: &Metadata) -> Self {
        Self {
            identity: (file.dev(), file.ino()),
            length: file.len(),
            modified: (file.mtime(), file.mtime_nsec()),
            ownership: Ownership::of(file),
        }
    }

    /// Whether the file has the same content, whatever has become of its mode and owner.
    pub fn is_unedited(self, file: &Metadata) -> bool {
        Self { ownership: self.ownership, ..Self::of(file) } == self
    }
}

/// One template's destination, as a commit left it. Cheap to clone.
#[derive(Clone, Debug, Default)]
pub struct Stamps(pub(super) Arc<[(PathBuf, Stamp)]>);

impl Stamps {
    /// False if a file may differ from what was committed. Staging it again tells for sure.
    pub fn intact(&self) -> bool {
        self.0.iter().all(|(path, stamp)| fs::metadata(path).is_ok_and(|now| Stamp::of(&now) == *stamp))
    }
}
