//! One lookup that a pass has made.

use std::hash::{Hash, Hasher};

use crate::model::{Answer, Query, Snapshot};

/// The index comes first, so that telling two apart seldom has to look at the queries.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Read {
    /// Where the snapshot had the query. It only saves a search.
    pub index: usize,
    pub query: Query,
}

const NOT_FOUND: usize = usize::MAX;

impl Hash for Read {
    fn hash<H: Hasher>(&self, state: &mut H) {
        if self.index == NOT_FOUND { self.query.hash(state) } else { self.index.hash(state) }
    }
}

impl From<Query> for Read {
    fn from(query: Query) -> Self {
        Self { index: NOT_FOUND, query }
    }
}

impl Read {
    /// After a search it takes the snapshot's copy of the query, so that later comparisons go by address.
    pub fn find<'a>(&mut self, snapshot: &'a Snapshot) -> Option<&'a Answer> {
        if let Some(answer) = answer_at(snapshot, self.index, &self.query) {
            return Some(answer);
        }
        let (index, query, answer) = snapshot.get_full(&self.query)?;
        *self = Self { index, query: query.clone() };
        Some(answer)
    }
}

/// The answer to `query`, if that is still at `index`.
pub fn answer_at<'a>(snapshot: &'a Snapshot, index: usize, query: &Query) -> Option<&'a Answer> {
    let (there, answer) = snapshot.get_index(index)?;
    (there == query).then_some(answer)
}
