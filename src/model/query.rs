//! One thing that a template reads.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Selection, consul, nomad, vault};

/// One thing that a template reads. Its `Display` form is safe to log.
///
/// Each is kept in many tables and copied at every render, so the large ones are shared.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Query {
    Consul(Arc<consul::Query>),
    Nomad(Arc<nomad::Query>),
    Vault(vault::Query),
    /// A local file that is read as data. This and the other files are answered by `Local` or `Absent`.
    File(PathBuf),
    /// A template's own text.
    Template(PathBuf),
    /// A file that a template includes, imports or extends.
    Include(PathBuf),
    /// Like `File`, but refused while the path, with its links followed, leads out of the folder `sandbox`.
    SandboxedFile {
        path: PathBuf,
        sandbox: PathBuf,
    },
    /// What a program prints, given these arguments. Answered by `Local`.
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

impl From<consul::Query> for Query {
    fn from(query: consul::Query) -> Self {
        Self::Consul(query.into())
    }
}

impl From<nomad::Query> for Query {
    fn from(query: nomad::Query) -> Self {
        Self::Nomad(query.into())
    }
}

impl Query {
    pub fn server(&self) -> Server {
        match self {
            Self::Consul(_) => Server::Consul,
            Self::Nomad(_) => Server::Nomad,
            Self::Vault(_) => Server::Vault,
            _ => Server::Local,
        }
    }

    /// The service that this asks for, and which of its instances.
    pub fn service(&self) -> Option<(&str, &Selection)> {
        match self {
            Self::Consul(query) if let consul::Item::Service { name, select, .. } = &query.item => Some((name, select)),
            Self::Nomad(query) if let nomad::Item::Service { name, select } = &query.item => Some((name, select)),
            _ => None,
        }
    }

    pub fn selection(&self) -> Option<&Selection> {
        Some(self.service()?.1)
    }

    /// The query that a source is asked. Damping needs the history of every instance, so a service is fetched whole
    /// and selections of it share the watch. Nomad's health costs requests, so whether it is wanted stays visible.
    pub fn unselected(&self) -> Self {
        let mut whole = self.clone();
        match &mut whole {
            Self::Consul(query) if matches!(query.item, consul::Item::Service { .. }) => {
                if let consul::Item::Service { select, .. } = &mut Arc::make_mut(query).item {
                    *select = Selection::any();
                }
            }
            Self::Nomad(query) => {
                if let nomad::Item::Service { select, .. } = &mut Arc::make_mut(query).item {
                    *select = if select.statuses.is_any() { Selection::any() } else { Selection::passing() };
                }
            }
            _ => {}
        }
        whole
    }

    /// The service that this asks for, if it is one that `catalog` would list.
    pub fn name_in(&self, catalog: &Self) -> Option<&str> {
        let is_there = match (self, catalog) {
            (Self::Consul(own), Self::Consul(catalog)) => own.scope == catalog.scope,
            (Self::Nomad(own), Self::Nomad(catalog)) => {
                own.namespace == catalog.namespace && own.region == catalog.region
            }
            _ => false,
        };
        self.service().filter(|_| is_there).map(|(name, _)| name)
    }

    /// Whether the answer is a secret that its server may renew or replace, and that may last only while it is watched.
    pub fn is_credential(&self) -> bool {
        self.is_secret() && !matches!(self, Self::Nomad(_))
    }

    /// The file that this reads.
    pub fn path(&self) -> Option<&PathBuf> {
        match self {
            Self::File(path) | Self::Template(path) | Self::Include(path) | Self::SandboxedFile { path, .. } => {
                Some(path)
            }
            _ => None,
        }
    }

    /// Whether it reads a part of a template's text.
    pub fn is_template_text(&self) -> bool {
        matches!(self, Self::Template(_) | Self::Include(_))
    }

    /// Whether asking changes something on the server.
    pub fn is_write(&self) -> bool {
        matches!(self, Self::Vault(vault::Query::Write { .. }))
    }

    /// Whether every answer to it is a secret. See [`super::Answer::secrecy`].
    pub fn is_secret(&self) -> bool {
        match self {
            Self::Consul(query) => matches!(query.item, consul::Item::ConnectLeaf { .. }),
            Self::Nomad(query) => matches!(query.item, nomad::Item::Variable { .. }),
            Self::Vault(query) => !matches!(query, vault::Query::List { .. }),
            _ => false,
        }
    }
}

impl fmt::Display for Query {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Consul(query) => query.fmt(f),
            Self::Nomad(query) => query.fmt(f),
            Self::Vault(query) => query.fmt(f),
            Self::File(path) | Self::Template(path) | Self::Include(path) | Self::SandboxedFile { path, .. } => {
                write!(f, "file {}", path.display())
            }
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
