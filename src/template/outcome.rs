//! What running or inspecting a template comes to.

use super::read::answer_at;
use super::{Error, Output};
use crate::model::{Answer, Query, Snapshot};

/// What one pass over a template came to.
#[derive(Debug)]
pub struct Rendered {
    /// Every query that the pass asked for, in order, perhaps with repeats.
    pub reads: Vec<Query>,
    /// Where the snapshot had each of those, as far as that is known.
    pub(super) indices: Vec<usize>,
    pub outcome: Outcome,
}

impl Rendered {
    pub fn new(reads: Vec<Query>, outcome: Outcome) -> Self {
        Self { reads, indices: Vec::new(), outcome }
    }

    /// The answer to each read, where there is one.
    pub fn answers_in(&self, snapshot: &Snapshot) -> Vec<Option<Answer>> {
        let answer = |(at, query)| {
            let seen = self.indices.get(at).and_then(|index| answer_at(snapshot, *index, query));
            seen.or_else(|| snapshot.get(query)).cloned()
        };
        self.reads.iter().enumerate().map(answer).collect()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Ready(Output),
    /// The pass lacked data, so its output and any error were thrown away.
    Waiting(Vec<Wait>),
    Failed(Error),
}

/// Why a pass can't give output yet.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Wait {
    Unanswered(Query),
    Absent(Query),
    TooFew { query: Query, have: usize, need: usize },
}

impl Wait {
    pub fn query(&self) -> &Query {
        let (Self::Unanswered(query) | Self::Absent(query) | Self::TooFew { query, .. }) = self;
        query
    }
}

/// What can be told from a template's text, in every branch, without running it.
#[derive(Debug, Default)]
pub struct Inspection {
    pub mistakes: Vec<Error>,
    pub warnings: Vec<String>,
    /// The queries whose arguments are all written out.
    pub reads: Vec<Query>,
    /// Lookups whose arguments are known only at run time: the function, and the line that calls it.
    pub computed: Vec<(String, usize)>,
    /// Every function that a Go template names.
    pub functions: std::collections::BTreeSet<&'static str>,
}
