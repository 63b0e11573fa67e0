//! Pins: the one way in which a target's output is held back.
//!
//! A pin on single answers is laid under the present ones, and so shapes each template's candidate output. A whole pin
//! fixes outputs and the program, and those are committed in place of the candidates. Only credentials get through a
//! whole pin. A target has at most one.

mod doubts;
mod fixed;
mod keep;
pub mod reason;

pub use self::doubts::{Doubts, NewSecret};
pub use self::fixed::{Fixed, Present};
pub use self::keep::{KeptPass, lapse_kept, review_kept_pass};
pub use self::reason::{KeptState, PinReason, PinnedAnswer};
use foldhash::HashMap;

use super::output::{Contents, RenderedOutput};
use super::time::Time;
use crate::model::{Answer, Query};

pub struct Pin {
    pub reason: PinReason,
    pub since: Time,
    pub until: Option<Time>,
    /// The generation that it went back to.
    pub generation: Option<u64>,
    /// What the passes for candidates see in place of the present answers. A whole pin has some only after a restart of
    /// becalm, until the outputs that it had fixed are made again.
    pub answers: Vec<PinnedAnswer>,
    /// For a whole pin. Unset until the target has a live generation and no commit under way; then that is fixed.
    pub fixed: Option<Fixed>,
    /// What it fixes has been live.
    pub is_applied: bool,
    /// The pin ends when the candidates differ from this in more than credentials that expire.
    pub failed: Option<Contents>,
}

impl Pin {
    pub fn new(reason: PinReason, since: Time) -> Self {
        let answers = Vec::new();
        Self { reason, since, until: None, generation: None, answers, fixed: None, is_applied: false, failed: None }
    }

    /// The one query of a pin that is not whole.
    pub fn query(&self) -> Option<&Query> {
        self.answers.first().map(|pinned| &pinned.query)
    }

    /// The same pin for another target, where it fixes whatever is live.
    pub fn copy(&self) -> Self {
        let Self { until, generation, .. } = *self;
        Self { until, generation, answers: self.answers.clone(), ..Self::new(self.reason.clone(), self.since) }
    }

    /// What a later becalm needs in order to make this pin again. A whole pin that is new is about to fix what is `live`.
    pub fn lasting_answers<'a>(&'a self, live: impl Iterator<Item = &'a RenderedOutput>) -> Vec<PinnedAnswer> {
        let mut answers = self.answers.clone();
        let mut shared = HashMap::default();
        let is_new = self.fixed.is_none() && self.answers.is_empty();
        for output in self.fixed.iter().flat_map(Fixed::outputs).chain(live.take_while(|_| is_new)) {
            for (query, answer) in output.answers.iter().filter(|(query, _)| !output.answers.expires(query)) {
                let place = match shared.get(query) {
                    Some(known) if answer.is_same(known) => continue,
                    Some(_) => Some(output.spec.place()),
                    None => None,
                };
                shared.entry(query).or_insert_with(|| answer.clone());
                answers.push(PinnedAnswer { place, query: query.clone(), answer: answer.clone() });
            }
        }
        answers
    }
}

/// The pins of one target.
#[derive(Default)]
pub struct Pins {
    pub whole: Option<Pin>,
    /// Each is on one answer.
    pub single: Vec<Pin>,
    /// For each template that is being searched for a harmful answer, by its place: the data that the search sees.
    pub searches: HashMap<String, Vec<(Query, Answer)>>,
    /// They outlast a whole pin, as the next one would meet the same secrets.
    pub doubts: Doubts,
}

impl Pins {
    pub fn iter(&self) -> impl Iterator<Item = &Pin> {
        self.single.iter().chain(&self.whole)
    }

    /// The whole pin, if it holds every template of the target and not only those that are stuck.
    pub fn hold(&self) -> Option<&Pin> {
        self.whole.as_ref().filter(|pin| pin.reason != PinReason::Stuck)
    }

    pub fn fixed(&self) -> Option<&Fixed> {
        self.whole.as_ref()?.fixed.as_ref()
    }

    pub fn fixed_mut(&mut self) -> Option<&mut Fixed> {
        self.whole.as_mut()?.fixed.as_mut()
    }

    pub fn is_paused(&self) -> bool {
        self.hold().is_some_and(|pin| matches!(pin.reason, PinReason::Paused { .. }))
    }

    pub fn is_held_for(&self, reason: &PinReason) -> bool {
        self.hold().is_some_and(|pin| pin.reason == *reason)
    }

    pub fn pinned_by_operators(&self) -> impl Iterator<Item = &Query> {
        self.single.iter().filter(|pin| pin.reason.by().is_some()).filter_map(Pin::query)
    }

    /// The generation of a rollback whose files are not in place yet.
    pub fn pending_rollback(&self) -> Option<u64> {
        self.hold().filter(|pin| pin.fixed.is_some() && !pin.is_applied)?.generation
    }

    /// What the pass for a candidate of the template at `place` sees in place of the present answers. Later wins.
    pub fn overrides(&self, place: &str) -> Vec<(Query, Answer)> {
        let mut overrides = self.searches.get(place).cloned().unwrap_or_default();
        overrides.extend(self.pinned_for(place).map(|pinned| (pinned.query.clone(), pinned.answer.clone())));
        overrides
    }

    fn pinned_for(&self, place: &str) -> impl Iterator<Item = &PinnedAnswer> {
        let answers = self.iter().filter(|pin| pin.reason.is_in_force()).flat_map(|pin| &pin.answers);
        answers.filter(move |pinned| pinned.place.as_ref().is_none_or(|own| own == place))
    }

    /// The queries that must stay watched, even if no template reads them.
    pub fn watched(&self) -> impl Iterator<Item = &Query> {
        let credentials = self.fixed().into_iter().flat_map(Fixed::credentials);
        credentials.chain(self.single.iter().flat_map(|pin| pin.reason.conditions()))
    }
}
