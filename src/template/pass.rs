//! One pass over a template: everything it may read, and the record of what it did read.

use std::collections::BTreeMap;
use std::hash::Hash;
use std::sync::Arc;

use bytes::Bytes;

use super::{Error, Inputs, MAX_OUTPUT, Outcome, Output, Rendered, Wait};
use crate::model::{Answer, Query};

/// Leaves room for the longer name that a file is staged under.
const MAX_ITEM_NAME: usize = 200;
const MAX_ITEMS: usize = 100_000;
const MAX_WARNINGS: usize = 20;

#[derive(Default)]
pub struct Pass {
    pub inputs: Inputs,
    reads: Vec<Query>,
    waits: Vec<Wait>,
    secret: bool,
    items: BTreeMap<String, Bytes>,
    item_bytes: usize,
    /// Each in full, and as it reads if the output is secret.
    warnings: Vec<(String, String)>,
}

impl Pass {
    pub fn new(inputs: Inputs) -> Self {
        Self { inputs, ..Self::default() }
    }

    /// The answer, or `None` if there is none yet. The pass should then go on with an unknown value, to find its
    /// other queries, and never build a query from that value.
    pub fn read(&mut self, query: Query) -> Option<Answer> {
        let answer = self.inputs.answers.get(&query).cloned();
        match &answer {
            Some(_) => self.secret |= self.inputs.is_secret(&query),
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

    /// `warning` may quote data. `redacted` quotes none, and takes its place if the output is secret.
    pub fn warn(&mut self, warning: String, redacted: impl Into<String>) {
        if self.warnings.len() < MAX_WARNINGS && self.warnings.iter().all(|(earlier, _)| *earlier != warning) {
            self.warnings.push((warning, redacted.into()));
        }
    }

    pub fn into_reads(self) -> Vec<Query> {
        self.reads
    }

    pub fn finish(mut self, result: Result<Output, Error>) -> Rendered {
        let mut outcome = match result {
            _ if self.is_waiting() => {
                self.waits.sort();
                self.waits.dedup();
                Outcome::Waiting(self.waits)
            }
            Ok(output) => {
                let (warnings, redacted_warnings) = self.warnings.into_iter().unzip();
                Outcome::Ready(Output { items: Arc::new(self.items), warnings, redacted_warnings, ..output })
            }
            Err(error) => Outcome::Failed(error),
        };
        if self.secret {
            outcome.mark_secret();
        }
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
