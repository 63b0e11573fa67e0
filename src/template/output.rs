//! What a complete pass produces.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;

use crate::model::Vars;

/// Cheap to clone.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Output {
    /// What goes in the destination.
    pub bytes: Bytes,
    /// An env template's variables.
    pub vars: Option<Arc<Vars>>,
    /// The pass read a secret, so any part of this may be one.
    pub secret: bool,
    pub side_files: Vec<SideFile>,
    /// The files of a destination that is a folder, by name. No name can lead out of the folder.
    pub items: Arc<BTreeMap<String, Bytes>>,
    /// What looks wrong, but is no reason to fail. They quote no value.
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

impl Output {
    pub fn text(bytes: impl Into<Bytes>) -> Self {
        Self { bytes: bytes.into(), ..Self::default() }
    }

    /// Whether the two are the same to whoever reads them.
    pub fn has_content_of(&self, other: &Self) -> bool {
        let Self { bytes, vars, secret: _, side_files, items, warnings: _ } = self;
        (bytes, vars, side_files, items) == (&other.bytes, &other.vars, &other.side_files, &other.items)
    }

    pub fn env(bytes: impl Into<Bytes>, vars: Vars) -> Self {
        Self { vars: Some(Arc::new(vars)), ..Self::text(bytes) }
    }
}

impl fmt::Debug for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.secret { f.write_str("Output(..)") } else { f.debug_tuple("Output").field(&self.bytes).finish() }
    }
}
