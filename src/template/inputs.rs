//! What a pass is given.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use foldhash::{HashMap, HashSet};

use crate::model::{Answer, Query, Snapshot, Vars};

/// An instance's node and id.
pub type InstanceId = (String, String);

/// The instances that `sticky` has picked, for each list that a template gave it. The key says in words which list that
/// is, and is safe to log.
pub type Picks = BTreeMap<String, Vec<InstanceId>>;

/// All that a pass can know. Cheap to clone.
#[derive(Clone, Default)]
pub struct Inputs {
    pub answers: Arc<Snapshot>,
    pub host: Arc<Host>,
    pub now: jiff::Timestamp,
    /// For functions that pick at random. The same for every pass of one process, so output holds still.
    pub seed: u64,
    /// The queries that have no answer because their server refuses them, each with its spare answer if it has one.
    pub refused: Arc<HashMap<Query, Option<Answer>>>,
    /// The instances that are listed though they fail or are gone.
    pub failing: Arc<HashSet<InstanceId>>,
    /// Tells this becalm from others that run the same template, so that their picks spread.
    pub replica: String,
    /// What this template picked in its last output.
    pub picks: Arc<Picks>,
    /// Once this is set, the pass soon fails. Nobody wants its outcome then.
    pub cancelled: Arc<AtomicBool>,
    pub lookahead: Option<Lookahead>,
    /// No render will follow one that is complete, so nothing is kept for it.
    pub is_last: bool,
}

/// Lets a pass follow a chain of lookups, where each needs the answer to the one before. These answers are not from the
/// snapshot, so the pass only finds queries, and ends as one that waits for them.
#[derive(Clone)]
pub struct Lookahead {
    /// The most answers to ask for.
    pub lookups: usize,
    /// Gives `None` if no answer comes in a moment.
    pub ask: Arc<Ask>,
}

type Ask = dyn Fn(&Query) -> Option<Answer> + Send + Sync;

/// Facts of the machine. Few templates ask for the last two, so each is read once, when it is first needed.
pub struct Host {
    /// becalm's own environment.
    pub env: Vars,
    /// In the order of their indexes.
    pub interfaces: Fact<Vec<Interface>>,
    /// The local time zone, if it is known.
    pub zone: Fact<Option<jiff::tz::TimeZone>>,
}

pub type Fact<T> = std::sync::LazyLock<T, Box<dyn FnOnce() -> T + Send>>;

impl Default for Host {
    fn default() -> Self {
        Self { env: Vars::new(), interfaces: Fact::new(Box::new(Vec::new)), zone: Fact::new(Box::new(|| None)) }
    }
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

/// The answers and the environment may be secret.
impl std::fmt::Debug for Inputs {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Inputs").finish_non_exhaustive()
    }
}
