//! What one run leaves for the next.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::model::{Answer, Query};

#[derive(Clone, Debug, Default)]
pub struct StoredState {
    /// By the query that the source is asked.
    pub answers: Vec<(Query, Answer)>,
    /// How long ago they were last known to be right.
    pub age: Duration,
    /// By the name of the target.
    pub generations: BTreeMap<String, u64>,
}
