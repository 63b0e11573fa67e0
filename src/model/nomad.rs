//! What can be asked of Nomad, and the parts of its answers that are Nomad's alone.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::text::write_qualifiers;
use super::{Labels, Selection};

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Query {
    pub item: Item,
    pub namespace: Option<String>,
    pub region: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Item {
    /// `Instances`, by id.
    Service { name: String, select: Selection },
    /// `Services`, by name.
    Services,
    /// `Variable` or `Absent`.
    Variable { path: String },
    /// `Variables`, by path and without their items: those whose path starts with this text.
    Variables { prefix: String },
}

/// What Nomad knows of an instance beyond the common fields. The instance's `node` is the node's id.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Details {
    pub namespace: String,
    pub datacenter: String,
    pub job: String,
    pub allocation: String,
    /// The tags in the order that Nomad stores them, which its choice of instances depends on.
    pub stored_tags: Vec<String>,
    /// Its server hashes with SHA-256 to choose instances, as Nomad does from 2.0.5, and not with MD5.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub ranks_by_sha256: bool,
}

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Variable {
    pub namespace: String,
    pub path: String,
    pub items: Labels,
    pub create_index: u64,
    pub modify_index: u64,
    /// Nanoseconds since the Unix epoch.
    pub create_time: i64,
    pub modify_time: i64,
}

impl fmt::Debug for Variable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Variable").field("path", &self.path).finish_non_exhaustive()
    }
}

impl fmt::Display for Query {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.item {
            Item::Service { name, select } => write!(f, "Nomad service {name}{select}")?,
            Item::Services => f.write_str("Nomad services")?,
            Item::Variable { path } => write!(f, "Nomad variable {path}")?,
            Item::Variables { prefix } => write!(f, "Nomad variables {prefix}*")?,
        }
        write_qualifiers(f, &[("ns", &self.namespace), ("region", &self.region)])
    }
}
