//! What one run leaves for the next.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::pin::reason::{PinReason, PinnedAnswer};
use crate::model::{Answer, Query};
use crate::template::Picks;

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
    pub pins: Vec<StoredPin>,
    /// What `sticky` has picked, by the template's destination.
    pub picks: BTreeMap<String, Picks>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredPin<End = Duration> {
    /// Its target is known again by one of these destinations, or else by its name.
    pub places: Vec<String>,
    pub target: String,
    pub reason: PinReason,
    /// For the engine, how much longer it lasts.
    pub until: Option<End>,
    pub generation: Option<u64>,
    /// No credential that expires is among them.
    pub answers: Vec<PinnedAnswer>,
    /// The values of secrets that it keeps out. `Absent` stands for whichever is seen first.
    pub refused: Vec<(Query, Answer)>,
}

impl<End> StoredPin<End> {
    pub fn map_end<New>(self, convert: impl FnOnce(End) -> New) -> StoredPin<New> {
        let Self { places, target, reason, until, generation, answers, refused } = self;
        StoredPin { places, target, reason, until: until.map(convert), generation, answers, refused }
    }
}
