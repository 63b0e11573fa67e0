//! The queries that a template keeps watched.

use std::sync::Arc;

use foldhash::HashSet;

use crate::engine::watch::{Reader, WatchContext};
use crate::engine::watches::Watches;
use crate::model::Query;

/// What the last complete pass read is dropped only by another complete one, so a passing fault costs no history and
/// no lease.
#[derive(Default)]
pub struct Reads {
    pub complete: Arc<[Query]>,
    /// What an incomplete pass since has read.
    pub partial: Arc<[Query]>,
    /// What a pass has asked for before its end.
    pub asked: Vec<Query>,
}

impl Reads {
    pub fn iter(&self) -> impl Iterator<Item = &Query> {
        self.complete.iter().chain(self.partial.iter()).chain(&self.asked)
    }

    /// Watches what a pass read. Returns whether a query that is new to it has an answer already, which the pass may
    /// have missed.
    pub fn replace(
        &mut self,
        reads: Vec<Query>,
        complete: bool,
        reader: Reader,
        watches: &mut Watches,
        cx: &mut WatchContext,
    ) -> bool {
        if complete && self.partial.is_empty() && self.asked.is_empty() && *reads == *self.complete {
            return false;
        }
        let before: HashSet<&Query> = self.iter().collect();
        let mut after: HashSet<&Query> = self.complete.iter().filter(|_| !complete).collect();
        let mut answered = false;
        for query in &reads {
            if after.insert(query) && !before.contains(query) {
                answered |= watches.add_reader(query, reader, cx);
            }
        }
        for query in self.iter().filter(|query| after.insert(query)) {
            watches.remove_reader(query, reader, cx);
        }
        self.asked = Vec::new();
        if complete {
            (self.complete, self.partial) = (reads.into(), Arc::default());
        } else {
            self.partial = reads.into();
        }
        answered
    }
}
