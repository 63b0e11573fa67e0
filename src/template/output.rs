//! What a complete pass produces.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;

use super::Picks;
use crate::model::{Query, Secrecy, Vars};

/// The most that one template may write.
pub const MAX_OUTPUT: usize = 64 << 20;

/// Cheap to clone.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Output {
    /// What goes in the destination.
    pub bytes: Bytes,
    /// An env template's variables.
    pub vars: Option<Arc<Vars>>,
    /// Names of variables that are known not to be made from a secret. Empty if all of the output is public.
    pub public_names: Arc<BTreeSet<String>>,
    /// That of the most secret thing that the pass read, as any part of the output may be made from it.
    pub secrecy: Secrecy,
    /// The lookups that the pass went on without, as they are refused. Kept only for a destination that is a folder.
    pub skipped: Arc<BTreeSet<Query>>,
    pub side_files: Vec<SideFile>,
    /// The paths at which the certificates that it read were issued.
    pub issue_paths: BTreeSet<String>,
    /// The files of a destination that is a folder, by name. No name can lead out of the folder.
    pub items: Arc<BTreeMap<String, Bytes>>,
    /// For the `Inputs` of this template's next pass.
    pub picks: Arc<Picks>,
    /// What looks wrong, but is no reason to fail. They are safe to log.
    pub warnings: Vec<String>,
}

/// A file that the template itself asks for. It is committed with the template's output.
#[derive(Clone, PartialEq, Eq)]
pub struct SideFile {
    pub path: PathBuf,
    pub bytes: Bytes,
    /// Add to what the file holds.
    pub append: bool,
    pub mode: Option<u32>,
    pub user: Option<String>,
    pub group: Option<String>,
}

impl SideFile {
    /// Whether a Go template with this text may ask for one.
    pub fn may_come_from(text: &[u8]) -> bool {
        memchr::memmem::find(text, b"writeToFile").is_some()
    }
}

impl Output {
    pub fn text(bytes: impl Into<Bytes>) -> Self {
        Self { bytes: bytes.into(), ..Self::default() }
    }

    /// In bytes, with its items and side files.
    pub fn file_size(&self) -> usize {
        let files = self.items.values().chain(self.side_files.iter().map(|file| &file.bytes));
        files.chain([&self.bytes]).map(Bytes::len).sum()
    }

    /// About how many bytes its variables and picks take.
    pub fn size_beside_files(&self) -> usize {
        let variables = self.vars.iter().flat_map(|vars| vars.iter());
        let picks = self.picks.values().flatten().map(|(node, id)| (node, id));
        variables.chain(picks).map(|(first, second)| 2 * size_of::<String>() + first.len() + second.len()).sum()
    }

    /// Whether the two are the same to whoever reads them.
    pub fn has_content_of(&self, other: &Self) -> bool {
        let Self { bytes, vars, side_files, items, skipped, .. } = self;
        (bytes, vars, side_files, items) == (&other.bytes, &other.vars, &other.side_files, &other.items)
            // Items that were spared for a refused lookup go when no lookup is refused any more.
            && skipped.is_empty() == other.skipped.is_empty()
    }

    /// Whether all of it may be shown.
    pub fn is_public(&self) -> bool {
        self.secrecy == Secrecy::Public
    }

    pub fn is_secret(&self) -> bool {
        self.secrecy == Secrecy::Secret
    }

    /// Whether the name of one of the variables may be shown. In a secret's text, any line can read as `NAME=value`.
    pub fn is_public_name(&self, name: &str) -> bool {
        self.is_public() || self.public_names.contains(name)
    }

    pub fn env(bytes: impl Into<Bytes>, vars: Vars) -> Self {
        Self { vars: Some(Arc::new(vars)), ..Self::text(bytes) }
    }
}

impl fmt::Debug for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_public() { f.debug_tuple("Output").field(&self.bytes).finish() } else { f.write_str("Output(..)") }
    }
}
