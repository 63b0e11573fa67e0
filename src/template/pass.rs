//! One pass over a template: everything it may read, and the record of what it did read.

use std::collections::BTreeMap;
use std::hash::Hash;
use std::net::IpAddr;
use std::sync::Arc;

use bytes::Bytes;

use super::{Error, MAX_OUTPUT, Outcome, Output, Rendered};
use crate::model::{Answer, Query, Snapshot, Vars};

/// Leaves room for the longer name that a file is staged under.
const MAX_ITEM_NAME: usize = 200;
const MAX_ITEMS: usize = 100_000;

/// All that a pass can know. Cheap to clone.
#[derive(Clone, Default)]
pub struct Inputs {
    pub answers: Arc<Snapshot>,
    pub host: Arc<Host>,
    pub now: jiff::Timestamp,
    /// For functions that pick at random. The same for every pass of one process, so output holds still.
    pub seed: u64,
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

/// Why a pass can't give output yet.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Wait {
    Unanswered(Query),
    Absent(Query),
    TooFew { query: Query, have: usize, need: usize },
}

#[derive(Default)]
pub struct Pass {
    pub inputs: Inputs,
    reads: Vec<Query>,
    waits: Vec<Wait>,
    secret: bool,
    items: BTreeMap<String, Bytes>,
    item_bytes: usize,
}

impl Pass {
    pub fn new(inputs: Inputs) -> Self {
        Self { inputs, ..Self::default() }
    }

    /// The answer, or `None` if there is none yet. The pass should then go on with a stand-in, to find its other
    /// queries, and never build a query from that stand-in.
    pub fn read(&mut self, query: Query) -> Option<Answer> {
        let answer = self.inputs.answers.get(&query).cloned();
        match &answer {
            Some(_) => self.secret |= query.is_secret(),
            None => self.wait_for(Wait::Unanswered(query.clone())),
        }
        record(&mut self.reads, query);
        answer
    }

    /// Like [`Pass::read`], for a lookup with no default: the pass also waits while the thing is absent.
    pub fn require(&mut self, query: Query) -> Option<Answer> {
        let answer = self.read(query)?;
        if answer == Answer::Absent {
            self.wait_for(Wait::Absent(self.reads.last()?.clone()));
            return None;
        }
        Some(answer)
    }

    pub fn wait_for(&mut self, wait: Wait) {
        record(&mut self.waits, wait);
    }

    /// For a runaway template: its error is to be shown, and nothing but its files watched.
    pub fn abandon(&mut self) {
        self.waits.clear();
        self.reads.retain(|query| matches!(query, Query::File(_)) && self.inputs.answers.contains_key(query));
    }

    /// Adds a file to a destination that is a folder. The name comes from data, so it must be one plain file name.
    /// The error quotes no data.
    pub fn emit(&mut self, name: &str, content: Bytes) -> Result<(), &'static str> {
        self.item_bytes += name.len() + content.len();
        if name.is_empty() || name.len() > MAX_ITEM_NAME {
            Err("a file name must have from 1 to 200 bytes")
        } else if name.starts_with('.') || name.contains(|c: char| c == '/' || c.is_control()) {
            Err("a file name can't start with a dot, or hold a slash or a control character")
        } else if self.item_bytes > MAX_OUTPUT || self.items.len() >= MAX_ITEMS {
            Err("a template can emit at most 100,000 files and 64 MiB")
        } else if self.items.insert(name.to_owned(), content).is_some() {
            Err("two files have the same name")
        } else {
            Ok(())
        }
    }

    pub(super) fn has_items(&self) -> bool {
        !self.items.is_empty()
    }

    /// Whether the pass has lacked something, so that it will be thrown away.
    pub fn is_waiting(&self) -> bool {
        !self.waits.is_empty()
    }

    /// For a secret that the template has made itself.
    pub fn mark_secret(&mut self) {
        self.secret = true;
    }

    pub fn has_read_secret(&self) -> bool {
        self.secret
    }

    pub fn into_reads(self) -> Vec<Query> {
        self.reads
    }

    pub fn finish(mut self, result: Result<Output, Error>) -> Rendered {
        let outcome = match result {
            _ if self.is_waiting() => {
                self.waits.sort();
                self.waits.dedup();
                Outcome::Waiting(self.waits)
            }
            Ok(output) => Outcome::Ready(Output { secret: self.secret, items: Arc::new(self.items), ..output }),
            Err(mut error) => {
                if self.secret {
                    error.withhold_detail();
                }
                Outcome::Failed(error)
            }
        };
        Rendered { reads: self.reads, outcome }
    }
}

/// Makes `item` the last of `list`. Lookups in a loop would be recorded at each turn, so a long list sheds its repeats
/// before it grows.
fn record<T: Eq + Hash>(list: &mut Vec<T>, item: T) {
    if list.last() == Some(&item) {
        return;
    }
    if list.len() == list.capacity() && list.len() >= 4096 {
        let mut seen = foldhash::HashSet::default();
        let mut is_first = list.iter().map(|item| seen.insert(item)).collect::<Vec<_>>().into_iter();
        list.retain(|_| is_first.next().unwrap_or(true));
        list.reserve(list.len());
    }
    list.push(item);
}
