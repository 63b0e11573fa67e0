//! One thing that a template reads.

use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{Selection, consul, nomad, vault};

/// One thing that a template reads. Its `Display` form is safe to log.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Query {
    Consul(consul::Query),
    Nomad(nomad::Query),
    Vault(vault::Query),
    /// A local file: a template, an include, or one read by `file()`. Answered by `Text` or `Absent`.
    File(PathBuf),
    /// Like `File`, but refused while the path, with its links followed, leads out of the folder `sandbox`.
    SandboxedFile {
        path: PathBuf,
        sandbox: PathBuf,
    },
    /// What a program prints, given these arguments. Answered by `Text`.
    Plugin {
        program: String,
        args: Vec<String>,
    },
}

/// Who answers a query.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Server {
    Consul,
    Nomad,
    Vault,
    Local,
}

impl Query {
    pub fn server(&self) -> Server {
        match self {
            Self::Consul(_) => Server::Consul,
            Self::Nomad(_) => Server::Nomad,
            Self::Vault(_) => Server::Vault,
            Self::File(_) | Self::SandboxedFile { .. } | Self::Plugin { .. } => Server::Local,
        }
    }

    /// Which instances the template wants, if this asks for a service.
    pub fn selection(&self) -> Option<&Selection> {
        match self {
            Self::Consul(consul::Query { item: consul::Item::Service { select, .. }, .. })
            | Self::Nomad(nomad::Query { item: nomad::Item::Service { select, .. }, .. }) => Some(select),
            _ => None,
        }
    }

    /// The query that a source is asked. Damping needs the history of every instance, so a service is fetched whole
    /// and selections of it share the watch. Nomad's health costs requests, so whether it is wanted stays visible.
    pub fn unselected(&self) -> Self {
        let mut whole = self.clone();
        match &mut whole {
            Self::Consul(consul::Query { item: consul::Item::Service { select, .. }, .. }) => {
                *select = Selection::any();
            }
            Self::Nomad(nomad::Query { item: nomad::Item::Service { select, .. }, .. }) => {
                *select = if select.statuses.is_any() { Selection::any() } else { Selection::passing() };
            }
            _ => {}
        }
        whole
    }

    /// The service that this asks for, if it is one that `catalog` would list.
    pub fn name_in(&self, catalog: &Self) -> Option<&str> {
        match (self, catalog) {
            (
                Self::Consul(consul::Query { item: consul::Item::Service { name, .. }, scope }),
                Self::Consul(catalog),
            ) => (*scope == catalog.scope).then_some(name),
            (
                Self::Nomad(query @ nomad::Query { item: nomad::Item::Service { name, .. }, .. }),
                Self::Nomad(catalog),
            ) => (query.namespace == catalog.namespace && query.region == catalog.region).then_some(name),
            _ => None,
        }
    }

    /// Whether the answer is a secret that its server may renew or replace, and that may last only while it is watched.
    pub fn is_credential(&self) -> bool {
        self.is_secret() && !matches!(self, Self::Nomad(_))
    }

    /// The file that this reads.
    pub fn path(&self) -> Option<&PathBuf> {
        if let Self::File(path) | Self::SandboxedFile { path, .. } = self { Some(path) } else { None }
    }

    /// Whether asking changes something on the server.
    pub fn is_write(&self) -> bool {
        matches!(self, Self::Vault(vault::Query::Write { .. }))
    }

    /// Whether the answer must stay out of logs, errors and status output.
    pub fn is_secret(&self) -> bool {
        match self {
            Self::Consul(query) => matches!(query.item, consul::Item::ConnectLeaf { .. }),
            Self::Nomad(query) => matches!(query.item, nomad::Item::Variable { .. }),
            Self::Vault(query) => !matches!(query, vault::Query::List { .. }),
            Self::File(_) | Self::SandboxedFile { .. } | Self::Plugin { .. } => false,
        }
    }
}

impl fmt::Display for Query {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Consul(query) => query.fmt(f),
            Self::Nomad(query) => query.fmt(f),
            Self::Vault(query) => query.fmt(f),
            Self::File(path) | Self::SandboxedFile { path, .. } => write!(f, "file {}", path.display()),
            // The arguments may hold anything that the template has read.
            Self::Plugin { program, .. } => write!(f, "plugin {program}"),
        }
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Consul => "Consul",
            Self::Nomad => "Nomad",
            Self::Vault => "Vault",
            Self::Local => "this host",
        })
    }
}
