//! The output of a complete pass, the answers that it was made from, and the outputs that make up a generation.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;

use super::time::Time;
use crate::config;
use crate::model::{Answer, CollectSorted, Query};
use crate::template::Output;

/// Through how many templates' files a credential is traced.
const MOST_RELAYS: usize = 4;
/// About how many bytes a query takes.
const QUERY_SIZE: usize = 200;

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
        Some(live.iter().flat_map(|live| live.output.items.keys().cloned()).collect_sorted())
    }

    /// Whether the two are copies of one result. Unlike a comparison of content, this costs nothing.
    pub fn is_same_pass(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.answers.answers, &other.answers.answers)
    }

    /// Whether it differs from `other` in nothing but credentials that expire.
    pub fn is_renewal_of(&self, other: &Self) -> bool {
        if self.has_content_of(other) {
            return true;
        }
        let changes = self.answers.changes_since(&other.answers);
        self.spec.source == other.spec.source
            && !changes.is_empty()
            && changes.iter().all(|(query, ..)| self.answers.expires(query))
    }
}

/// What a generation consists of.
#[derive(Clone, Default)]
pub struct Contents {
    /// Set for the task's target.
    pub program: Option<Arc<config::Task>>,
    /// Where two set one variable, the later wins.
    pub outputs: Vec<RenderedOutput>,
}

impl Contents {
    pub fn by_place(&self) -> HashMap<String, &RenderedOutput> {
        self.outputs.iter().map(|output| (output.spec.place(), output)).collect()
    }

    /// The same program with `outputs`. A task also keeps the outputs that have no counterpart among them.
    pub fn with(&self, outputs: Vec<RenderedOutput>) -> Self {
        let places: BTreeSet<_> = outputs.iter().map(|output| output.spec.place()).collect_sorted();
        let others = self.outputs.iter().filter(|it| self.program.is_some() && !places.contains(&it.spec.place()));
        Self { program: self.program.clone(), outputs: others.cloned().chain(outputs).collect() }
    }

    /// Whether both have the same program and destinations, and each pair of outputs `is_alike`.
    pub fn matches(&self, other: &Self, is_alike: impl Fn(&RenderedOutput, &RenderedOutput) -> bool) -> bool {
        let [own_program, program] =
            [self, other].map(|it| it.program.as_ref().map(|task| (&task.argv, &task.inherit)));
        if own_program != program || self.outputs.len() != other.outputs.len() {
            return false;
        }
        let mut pairs = self.outputs.iter().zip(&other.outputs);
        if pairs.clone().all(|(own, other)| own.spec.has_place_of(&other.spec)) {
            return pairs.all(|(own, other)| is_alike(own, other));
        }
        let others = other.by_place();
        self.outputs.iter().all(|own| others.get(&own.spec.place()).is_some_and(|other| is_alike(own, other)))
    }

    pub fn has_content_of(&self, other: &Self) -> bool {
        self.matches(other, RenderedOutput::has_content_of)
    }

    pub fn answer_to(&self, query: &Query) -> Option<&Answer> {
        self.outputs.iter().find_map(|output| output.answers.get(query))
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
    /// The credentials that stop working some time after they are replaced.
    expiring: Arc<BTreeSet<Query>>,
    /// For each credential that is another template's file, the output that this was read from.
    relays: Arc<[(Query, RenderedOutput)]>,
}

impl Answers {
    pub fn new(queries: Arc<[Query]>, answers: Vec<Option<Answer>>, expires: impl Fn(&Query) -> bool) -> Self {
        let is_credential = |place: &usize| {
            queries[*place].is_credential() || answers[*place].as_ref().is_some_and(Answer::relays_secret)
        };
        let credentials: Arc<[usize]> = (0..answers.len()).filter(is_credential).collect();
        let expiring = credentials.iter().map(|place| &queries[*place]).filter(|query| expires(query)).cloned();
        Self {
            expiring: Arc::new(expiring.collect_sorted()),
            queries,
            answers: answers.into(),
            credentials,
            relays: Arc::default(),
        }
    }

    /// `written` gives the output that a file with this content comes from.
    pub fn with_relays(mut self, written: impl Fn(&Query, &Answer) -> Option<RenderedOutput>) -> Self {
        let relays = self.credentials().filter_map(|(query, answer)| Some((query.clone(), written(query, answer)?)));
        // Templates that read each other would otherwise keep every output that they ever had.
        let relays = relays.filter(|(_, output)| output.answers.relay_depth() < MOST_RELAYS).collect();
        self.relays = relays;
        self
    }

    pub fn relays(&self) -> impl Iterator<Item = &(Query, RenderedOutput)> {
        self.relays.iter()
    }

    fn relay_depth(&self) -> usize {
        self.relays().map(|(_, output)| output.answers.relay_depth() + 1).max().unwrap_or(0)
    }

    pub fn expires(&self, query: &Query) -> bool {
        self.expiring.contains(query)
    }

    pub fn has_expiring(&self) -> bool {
        !self.expiring.is_empty()
    }

    pub fn get(&self, query: &Query) -> Option<&Answer> {
        self.iter().find(|(own, _)| *own == query).map(|(_, answer)| answer)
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

    /// About how many bytes these answers take that `other` does not share.
    pub fn size_beside(&self, other: &Self) -> usize {
        let size = |own: &Answer, other: Option<&Answer>| match other {
            Some(other) if own.is_same(other) => 0,
            _ => own.rough_size(),
        };
        let unshared: usize = if Arc::ptr_eq(&self.queries, &other.queries) {
            let pairs = self.answers.iter().zip(other.answers.iter());
            pairs.filter_map(|(own, other)| Some(size(own.as_ref()?, other.as_ref()))).sum()
        } else {
            let (own, other): (HashMap<_, _>, HashMap<_, _>) = (self.iter().collect(), other.iter().collect());
            own.into_iter().map(|(query, own)| QUERY_SIZE + size(own, other.get(query).copied())).sum()
        };
        unshared + size_of_val(&*self.answers)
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
        changes.sort_by_cached_key(|(query, ..)| (*query).clone());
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
