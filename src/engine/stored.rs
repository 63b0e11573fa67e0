//! What one run leaves for the next.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::model::{Answer, Query};
use crate::template::Picks;

/// Who is said to have paused a target that was rolled back as its task failed.
pub const BY_ROLLBACK: &str = "--rollback";

#[derive(Clone, Debug, Default)]
pub struct StoredState {
    /// By the query that the source is asked.
    pub answers: Vec<(Query, Answer)>,
    /// How long ago they were last known to be right.
    pub age: Duration,
    /// How much longer those that are leases or certificates last.
    pub lifetimes: Vec<(Query, Duration)>,
    /// By the name of the target.
    pub generations: BTreeMap<String, u64>,
    pub pauses: BTreeMap<String, StoredPause>,
    /// What `sticky` has picked, by the template's destination.
    pub picks: BTreeMap<String, Picks>,
}

#[derive(Clone, Debug, Default)]
pub struct StoredPause {
    pub by: String,
    pub left: Option<Duration>,
    pub rolled_back_to: Option<u64>,
    /// What the output that it is paused on was made from, but for credentials that expire.
    pub answers: Vec<(Query, Answer)>,
}
