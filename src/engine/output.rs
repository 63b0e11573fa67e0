//! The output of a complete pass, and the answers that it was made from.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;

use super::time::Time;
use crate::config;
use crate::model::{Answer, Query};
use crate::template::Output;

/// Cheap to clone.
#[derive(Clone, Debug)]
pub struct RenderedOutput {
    pub spec: Arc<config::Template>,
    pub output: Output,
    pub answers: Answers,
    /// When its pass began.
    pub as_of: Time,
}

impl RenderedOutput {
    pub fn has_content_of(&self, other: &Self) -> bool {
        self.output.has_content_of(&other.output)
    }

    /// See [`super::StageRequest::removable`]. An item that goes just as a lookup is first refused may be that lookup's.
    pub fn removable_items(&self, live: Option<&Self>) -> Option<BTreeSet<String>> {
        let skipped = &self.output.skipped;
        if skipped.is_empty() {
            return None;
        }
        let live = live.filter(|live| skipped.is_subset(&live.output.skipped));
        Some(live.iter().flat_map(|live| live.output.items.keys().cloned()).collect())
    }

    /// Whether it was made from the answers of `other`, but for credentials that expire.
    pub fn is_renewal_of(&self, other: &Self, expires: impl Fn(&Query) -> bool) -> bool {
        let changes = self.answers.changes_since(&other.answers);
        !changes.is_empty() && changes.iter().all(|(query, ..)| expires(query))
    }
}

/// What a pass read, in order and perhaps with repeats. Cheap to clone.
#[derive(Clone, Default)]
pub struct Answers {
    queries: Arc<[Query]>,
    /// Unset where there was none.
    answers: Arc<[Option<Answer>]>,
    /// The places of the credentials.
    credentials: Arc<[usize]>,
}

impl Answers {
    pub fn new(queries: Arc<[Query]>, answers: Vec<Option<Answer>>) -> Self {
        let is_credential = |place: &usize| {
            queries[*place].is_credential() || answers[*place].as_ref().is_some_and(Answer::relays_secret)
        };
        let credentials = (0..answers.len()).filter(is_credential).collect();
        Self { queries, answers: answers.into(), credentials }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Query, &Answer)> {
        self.queries.iter().zip(self.answers.iter()).filter_map(|(query, answer)| Some((query, answer.as_ref()?)))
    }

    /// Those that a complete pass went on without, as they were refused.
    pub fn unanswered(&self) -> impl Iterator<Item = &Query> {
        self.queries.iter().zip(self.answers.iter()).filter(|(_, answer)| answer.is_none()).map(|(query, _)| query)
    }

    pub fn credentials(&self) -> impl Iterator<Item = (&Query, &Answer)> {
        self.credentials.iter().filter_map(|place| Some((&self.queries[*place], self.answers[*place].as_ref()?)))
    }

    /// Each query that both have read with another answer, once and in order, with the answers before and after.
    pub fn changes_since<'a>(&'a self, before: &'a Self) -> Vec<(&'a Query, &'a Answer, &'a Answer)> {
        static ABSENT: Answer = Answer::Absent;
        let entries = |of: &'a Self| of.queries.iter().zip(of.answers.iter().map(|it| it.as_ref().unwrap_or(&ABSENT)));
        let mut changes: Vec<_> = if Arc::ptr_eq(&self.queries, &before.queries) {
            let pairs = entries(self).zip(entries(before));
            pairs
                .map(|((query, after), (_, before))| (query, before, after))
                .filter(|(_, a, b)| !a.is_same(b))
                .collect()
        } else {
            let before: HashMap<_, _> = entries(before).collect();
            let pairs = entries(self).filter_map(|(query, after)| Some((query, *before.get(query)?, after)));
            pairs.filter(|(_, a, b)| !a.is_same(b)).collect()
        };
        changes.sort_by_key(|(query, ..)| *query);
        changes.dedup_by_key(|(query, ..)| *query);
        changes
    }
}

/// The answers may be secret.
impl std::fmt::Debug for Answers {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.queries.iter().map(ToString::to_string)).finish()
    }
}
