//! Which allocation is polled next, so that the load is bounded and one slow node delays no other.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;

pub type Id = Arc<str>;

/// Polls that may be out at one node that answers.
const PER_NODE: usize = 2;

pub struct PollSchedule {
    concurrency: usize,
    /// When, which allocation, and on which node.
    queue: BTreeSet<(Instant, Id, Id)>,
    due: HashMap<Id, Instant>,
    /// Only those with a poll out, or that are silent.
    nodes: HashMap<Id, NodePolls>,
    out: usize,
    jitter: fastrand::Rng,
}

#[derive(Default)]
struct NodePolls {
    out: usize,
    silent_since: Option<Instant>,
}

impl PollSchedule {
    pub fn new(concurrency: usize, seed: u64) -> Self {
        Self {
            concurrency: concurrency.max(1),
            queue: BTreeSet::new(),
            due: HashMap::default(),
            nodes: HashMap::default(),
            out: 0,
            jitter: fastrand::Rng::with_seed(seed),
        }
    }

    /// Within a tenth of `pause`, so that allocations found together drift apart.
    pub fn jittered(&mut self, pause: Duration) -> Duration {
        pause.mul_f64(0.9 + self.jitter.f64() / 5.0)
    }

    /// Has an allocation polled at `when`, unless it is due sooner.
    pub fn plan(&mut self, allocation: &Id, node: &Id, when: Instant) {
        if self.due.get(allocation).is_none_or(|due| when < *due) {
            self.cancel(allocation, node);
            self.due.insert(allocation.clone(), when);
            self.queue.insert((when, allocation.clone(), node.clone()));
        }
    }

    pub fn cancel(&mut self, allocation: &Id, node: &Id) {
        if let Some(when) = self.due.remove(allocation) {
            self.queue.remove(&(when, allocation.clone(), node.clone()));
        }
    }

    /// Takes the allocation that has been due longest, among those that there is room to poll.
    pub fn take(&mut self, now: Instant) -> Option<Id> {
        if self.out >= self.concurrency {
            return None;
        }
        let share = (self.concurrency / 2).max(1);
        let silent = self.nodes.values().filter(|node| node.silent_since.is_some());
        let out_at_silent: usize = silent.map(|node| node.out).sum();
        let has_room = |node: &Id| match self.nodes.get(node) {
            Some(NodePolls { out, silent_since: Some(_) }) => *out == 0 && out_at_silent < share,
            Some(NodePolls { out, .. }) => *out < PER_NODE.min(share),
            None => true,
        };
        let mut due = self.queue.iter().take_while(|(when, ..)| *when <= now);
        let (_, allocation, node) = due.find(|(.., node)| has_room(node))?.clone();
        self.cancel(&allocation, &node);
        Some(allocation)
    }

    pub fn started(&mut self, node: &Id) {
        self.out += 1;
        self.nodes.entry(node.clone()).or_default().out += 1;
    }

    /// Ends a poll. `silent` is when it began, if the node gave no answer.
    pub fn finished(&mut self, id: &Id, silent: Option<Instant>) {
        let Some(node) = self.nodes.get_mut(id) else { return };
        self.out -= 1;
        node.out -= 1;
        node.silent_since = silent.map(|began| node.silent_since.unwrap_or(began));
        if node.out == 0 && node.silent_since.is_none() {
            self.nodes.remove(id);
        }
    }

    pub fn silent_since(&self, node: &Id) -> Option<Instant> {
        self.nodes.get(node)?.silent_since
    }

    /// Forgets the silent nodes that are no longer of interest.
    pub fn retain_nodes(&mut self, wanted: impl Fn(&Id) -> bool) {
        self.nodes.retain(|id, node| node.out > 0 || wanted(id));
    }

    /// When the next poll comes due. Those due already wait for another poll to end.
    pub fn next_due(&self, now: Instant) -> Option<Instant> {
        self.queue.iter().map(|(when, ..)| *when).find(|when| *when > now)
    }
}
