//! What can be asked of Consul, and the parts of its answers that are Consul's alone.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use compact_str::CompactString;
use serde::{Deserialize, Serialize};

use super::text::write_qualifiers;
use super::{Labels, Selection};

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Query {
    pub item: Item,
    pub scope: Scope,
}

/// Where to look. Whatever is unset is left to the agent and the token.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct Scope {
    pub datacenter: Option<String>,
    pub namespace: Option<String>,
    pub partition: Option<String>,
    pub peer: Option<String>,
    pub sameness_group: Option<String>,
    /// More parameters for a list of instances or services, such as `filter`, as a caller of the agent gave them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub parameters: Vec<(String, String)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Item {
    /// `Instances`, by node and id, or by distance from the node `near`. With `connect`, the mesh endpoints.
    Service {
        name: String,
        select: Selection,
        near: Option<String>,
        connect: bool,
    },
    /// `Services`, by name.
    Services,
    /// `Nodes`, by name, or by distance from the node `near`.
    Nodes {
        near: Option<String>,
    },
    /// `Text` or `Absent`. The path has no leading slash.
    Key {
        path: String,
    },
    /// `Pairs`, by path: every key below the folder `path`, which has no slash at either end and is empty for the root.
    Prefix {
        path: String,
    },
    /// A node and its services, or the agent's own node. This and the items below are answered by a `Document`
    /// that holds the API's JSON, or by `Absent`.
    Node {
        name: Option<String>,
    },
    Datacenters {
        skip_failing: bool,
    },
    ConnectRoots,
    ConnectLeaf {
        service: String,
    },
    Peerings,
    Partitions,
    ExportedServices,
    ImportedServices,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Node {
    pub id: String,
    pub name: String,
    pub address: String,
    pub datacenter: String,
    pub tagged_addresses: Labels,
    pub meta: Labels,
}

/// What Consul knows of an instance beyond the common fields.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Details {
    pub node: Arc<Node>,
    pub checks: Vec<Check>,
    pub weights: Weights,
    /// By name.
    pub tagged_addresses: Vec<TaggedAddress>,
    /// Those of a service with several, by name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub ports: BTreeMap<String, u16>,
    /// Kept only for the agent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub entry: Option<Box<Entry>>,
}

/// An instance as Consul sent it: each field's JSON, by its name.
#[derive(Clone, Debug, Default, Eq, Serialize, Deserialize)]
pub struct Entry(pub BTreeMap<String, String>);

impl Entry {
    pub const CHECKS: &str = "Checks";
}

/// As with [`CheckIndexes`], a check that has flapped is the same as before.
impl PartialEq for Entry {
    fn eq(&self, other: &Self) -> bool {
        fn without_indexes(json: &str) -> impl Iterator<Item = &str> {
            json.split("\"ModifyIndex\":").map(|rest| rest.trim_start_matches(|c: char| c == ' ' || c.is_ascii_digit()))
        }
        let is_same = |name: &str, own, other| match name {
            Self::CHECKS => without_indexes(own).eq(without_indexes(other)),
            _ => own == other,
        };
        self.0.keys().eq(other.0.keys()) && self.0.iter().all(|(name, own)| is_same(name, own, &other.0[name]))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Check {
    pub id: CompactString,
    pub name: CompactString,
    pub status: CompactString,
    pub notes: CompactString,
    pub output: CompactString,
    pub kind: CompactString,
    /// The instance's own check, not its node's.
    pub own: bool,
    pub indexes: CheckIndexes,
    /// Unset if it has nothing but defaults, as most have.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub extras: Option<Box<CheckExtras>>,
}

/// They move with each flap, so they don't count when checks are compared: they show, but cause no render.
#[derive(Clone, Copy, Debug, Default, Eq, Serialize, Deserialize)]
pub struct CheckIndexes {
    pub create: u64,
    pub modify: u64,
}

impl PartialEq for CheckIndexes {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct CheckExtras {
    /// As the check has them, if that is not the instance's tags in their sorted order.
    pub service_tags: Option<Vec<String>>,
    pub namespace: String,
    pub partition: String,
    pub peer: String,
    pub exposed_port: u16,
    /// In the API's own JSON.
    pub definition: serde_json::Map<String, serde_json::Value>,
}

impl CheckExtras {
    pub fn unless_default(self) -> Option<Box<Self>> {
        (self != Self::default()).then(|| Box::new(self))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Weights {
    pub passing: i64,
    pub warning: i64,
}

impl Default for Weights {
    fn default() -> Self {
        Self { passing: 1, warning: 1 }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TaggedAddress {
    pub name: String,
    pub address: String,
    pub port: u16,
}

impl fmt::Display for Query {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.item {
            Item::Service { name, select, near, connect } => {
                write!(f, "{} {name}{select}", if *connect { "connect service" } else { "service" })?;
                write_qualifiers(f, &[("near", near)])?;
            }
            Item::Services => f.write_str("services")?,
            Item::Nodes { near } => {
                f.write_str("nodes")?;
                write_qualifiers(f, &[("near", near)])?;
            }
            Item::Key { path } => write!(f, "key {path}")?,
            Item::Prefix { path } => write!(f, "keys under {path}/")?,
            Item::Node { name: Some(name) } => write!(f, "node {name}")?,
            Item::Node { name: None } => f.write_str("the agent's node")?,
            Item::Datacenters { .. } => f.write_str("datacenters")?,
            Item::ConnectRoots => f.write_str("Connect roots")?,
            Item::ConnectLeaf { service } => write!(f, "Connect certificate of {service}")?,
            Item::Peerings => f.write_str("peerings")?,
            Item::Partitions => f.write_str("partitions")?,
            Item::ExportedServices => f.write_str("exported services")?,
            Item::ImportedServices => f.write_str("imported services")?,
        }
        let Scope { datacenter, namespace, partition, peer, sameness_group, parameters } = &self.scope;
        let scope = [
            ("dc", datacenter),
            ("ns", namespace),
            ("partition", partition),
            ("peer", peer),
            ("group", sameness_group),
        ];
        write_qualifiers(f, &scope)?;
        // Their values may be anything.
        parameters.iter().try_for_each(|(name, _)| write!(f, " {}=...", name.escape_debug()))
    }
}
