//! What a pass is given.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;

use crate::model::{Query, Snapshot, Vars};

/// All that a pass can know. Cheap to clone.
#[derive(Clone, Default)]
pub struct Inputs {
    pub answers: Arc<Snapshot>,
    pub host: Arc<Host>,
    pub now: jiff::Timestamp,
    /// For functions that pick at random. The same for every pass of one process, so output holds still.
    pub seed: u64,
    /// Files, and folders of files, whose content is a secret.
    pub secret_files: Arc<BTreeSet<PathBuf>>,
}

impl Inputs {
    /// Whether the answer to `query` is a secret.
    pub(super) fn is_secret(&self, query: &Query) -> bool {
        match query {
            Query::File(path) | Query::SandboxedFile { path, .. } => {
                path.ancestors().any(|path| self.secret_files.contains(path))
            }
            _ => query.is_secret(),
        }
    }
}

/// Facts of the machine, read once at start.
#[derive(Default)]
pub struct Host {
    /// becalm's own environment.
    pub env: Vars,
    /// In the order of their indexes.
    pub interfaces: Vec<Interface>,
    /// The local time zone, if it is known.
    pub zone: Option<jiff::tz::TimeZone>,
}

impl Host {
    pub(super) fn local_zone(&self) -> jiff::tz::TimeZone {
        self.zone.clone().unwrap_or(jiff::tz::TimeZone::UTC)
    }
}

/// One address of a network interface.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Interface {
    pub name: String,
    pub address: IpAddr,
    pub prefix_length: u8,
    /// Among `up`, `broadcast`, `loopback`, `pointtopoint`, `multicast` and `running`.
    pub flags: Vec<&'static str>,
    pub has_default_route: bool,
    pub index: u32,
    /// 0 if it is not known.
    pub mtu: u32,
    pub hardware_address: Option<[u8; 6]>,
}
