//! Telling that a destination was touched, without reading it.

use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;

/// What an edit, a swap or a change of access alters, and a rename does not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    identity: (u64, u64),
    length: u64,
    modified: (i64, i64),
    access: (u32, u32, u32),
}

impl Stamp {
    pub fn of(file: &Metadata) -> Self {
        Self {
            identity: (file.dev(), file.ino()),
            length: file.len(),
            modified: (file.mtime(), file.mtime_nsec()),
            access: (file.mode(), file.uid(), file.gid()),
        }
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
