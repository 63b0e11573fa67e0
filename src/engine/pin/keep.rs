//! `on_missing = "keep"`: pins the live answers that a template can't do without, and no others.
//!
//! A lookup that is absent names itself. A required variable that has gone, or a new lookup that fails, does not. Then
//! all the answers that have changed are pinned, and some are lifted for a pass to see whether the cause is among them.
//! Their number doubles after a good pass and halves after a bad one. The search sees the data as it was when it began,
//! so that no answer is blamed for a later change. None of its outputs counts.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};

use super::{KeptState, Pin, PinReason, PinnedAnswer, Pins};
use crate::engine::event::{Outbox, Topic};
use crate::engine::output::Answers;
use crate::engine::template::{TemplateState, describe_wait, is_lasting};
use crate::engine::time::Time;
use crate::engine::variables::has_value;
use crate::engine::watches::Watches;
use crate::model::{Answer, CollectSorted, Query};
use crate::template::{Outcome, Output};

/// A pass for a candidate that has just ended.
pub struct KeptPass<'a> {
    pub template: &'a TemplateState,
    pub seen: &'a Answers,
    pub outcome: &'a Outcome,
    /// The required variables that no other template sets.
    pub required: Vec<&'a String>,
}

/// Lifts the kept answers that `should_lapse`, given their conditions. Returns the destinations of their templates.
pub fn lapse_kept(
    pins: &mut Pins,
    mut should_lapse: impl FnMut(&PinnedAnswer, &[(Query, Option<Answer>)]) -> bool,
) -> HashSet<String> {
    let mut places = HashSet::default();
    for pin in &mut pins.single {
        if let (PinReason::Kept { state, conditions, .. }, [pinned]) = (&mut pin.reason, &pin.answers[..])
            && *state != KeptState::Lapsed
            && pinned.place.as_ref().is_none_or(|place| !pins.searches.contains_key(place))
            && should_lapse(pinned, conditions)
        {
            *state = KeptState::Lapsed;
            places.extend(pinned.place.clone());
        }
    }
    places
}

/// Adds, lifts and drops the template's pins. Returns whether it needs another pass, and whether this one counts.
pub fn review_kept_pass(
    pins: &mut Pins,
    pass: KeptPass,
    watches: &Watches,
    now: Time,
    out: &mut Outbox,
) -> (bool, bool) {
    let place = pass.template.spec.place();
    let overridden: HashSet<_> = pins.pinned_for(&place).map(|pinned| pinned.query.clone()).collect();
    let is_own = |pin: &mut Pin| pin.answers.iter().any(|pinned| pinned.place.as_ref() == Some(&place));
    let mut kept = KeptAnswers { pins: pins.single.extract_if(.., is_own).collect(), place: place.clone() };
    let verdict = kept.review(&pass, &overridden, watches, now, out);
    let has_suspects = kept.find(KeptState::Suspected).chain(kept.find(KeptState::OnTrial)).next().is_some();
    // An operator's pins come last, and so win.
    pins.single.splice(..0, kept.pins);
    let awaits_answers =
        matches!(pass.outcome, Outcome::Waiting(waits) if !waits.iter().any(|wait| is_lasting(wait, watches)));
    if verdict.0 && has_suspects {
        pins.searches.entry(place).or_insert_with(|| {
            let data = pass.seen.iter().filter(|(query, _)| !overridden.contains(*query) && !pass.seen.expires(query));
            data.map(|(query, answer)| (query.clone(), answer.clone())).collect()
        });
    } else if !awaits_answers && pins.searches.remove(&place).is_some() {
        // The data may have moved on.
        return (true, false);
    }
    verdict
}

/// The pins of one template.
struct KeptAnswers {
    pins: Vec<Pin>,
    place: String,
}

/// What is wrong with a pass.
#[derive(Default)]
struct Lack<'a> {
    variable: Option<&'a String>,
    /// Each lookup that it waits for in vain, and why.
    lookups: BTreeMap<&'a Query, String>,
}

impl KeptAnswers {
    fn review(
        &mut self,
        pass: &KeptPass,
        overridden: &HashSet<Query>,
        watches: &Watches,
        now: Time,
        out: &mut Outbox,
    ) -> (bool, bool) {
        let mut lack = Lack::default();
        match pass.outcome {
            Outcome::Ready(output) => lack.variable = self.lost_variable(pass, output),
            Outcome::Waiting(waits) => {
                let lasting = waits.iter().filter(|wait| is_lasting(wait, watches));
                lack.lookups = lasting.map(|wait| (wait.query(), describe_wait(wait, watches))).collect_sorted();
            }
            Outcome::Failed(_) => {}
        }
        let is_lacking = lack.variable.is_some() || !lack.lookups.is_empty();
        let on_trial: Vec<_> = self.find(KeptState::OnTrial).collect();
        let seen: HashMap<_, _> =
            if is_lacking || !on_trial.is_empty() { pass.seen.iter().collect() } else { HashMap::default() };
        let conditions = |query: &Query, with_lookups: bool| {
            let all = lack.lookups.keys().copied().take_while(|_| with_lookups).chain([query]);
            let own = all.filter(|query| !overridden.contains(*query));
            own.map(|query| (query.clone(), seen.get(query).copied().cloned())).collect::<Vec<_>>()
        };
        match (pass.outcome, &on_trial[..]) {
            (Outcome::Ready(_), _) if !is_lacking => {
                self.pins.retain(|pin| pin.reason.is_in_force());
                let goes_on = self.begin_trial(2 * on_trial.len());
                (goes_on, !goes_on)
            }
            (Outcome::Waiting(_), _) if !is_lacking => (false, true),
            (Outcome::Failed(_), []) => (false, true),
            (_, []) => {
                let mut changed = self.good_answers(pass.template);
                changed.retain(|(query, good)| {
                    !overridden.contains(query)
                        && !pass.seen.expires(query)
                        && seen.get(query).is_some_and(|it| *it != good)
                });
                let is_named = |(query, _): &(Query, Answer)| lack.lookups.contains_key(query);
                let state = if changed.iter().any(is_named) { KeptState::Needed } else { KeptState::Suspected };
                changed.retain(|change| state == KeptState::Suspected || is_named(change));
                let indices = self.add(&changed, now);
                // The suspect that is tried last keeps the failing lookups watched for all.
                let last = indices.iter().max().copied().filter(|_| state == KeptState::Suspected);
                for (index, (query, _)) in indices.into_iter().zip(&changed) {
                    self.hold(index, state, &lack, conditions(query, last == Some(index)), pass.template, out);
                }
                (!changed.is_empty(), changed.is_empty())
            }
            (_, &[index]) => {
                let conditions = self.pins[index].query().map(|query| conditions(query, true)).unwrap_or_default();
                self.hold(index, KeptState::Needed, &lack, conditions, pass.template, out);
                self.begin_trial(1);
                (true, false)
            }
            (_, several) => {
                several[several.len() / 2..].iter().for_each(|index| self.set_state(*index, KeptState::Suspected));
                (true, false)
            }
        }
    }

    /// A required variable that the template has set before, and that `output` lacks.
    fn lost_variable<'a>(&self, pass: &KeptPass<'a>, output: &Output) -> Option<&'a String> {
        let was_set = |name: &String| match pass.template.live() {
            Some(live) => has_value(&live.output, name),
            None => self
                .pins
                .iter()
                .any(|pin| matches!(&pin.reason, PinReason::Kept { variable: Some(own), .. } if own == name)),
        };
        pass.required.iter().copied().find(|name| !has_value(output, name) && was_set(name))
    }

    /// Those of the live output, or before there is one, those that an earlier becalm kept.
    fn good_answers(&self, template: &TemplateState) -> Vec<(Query, Answer)> {
        let answers: BTreeMap<_, _> = match template.live() {
            Some(live) => live.answers.iter().collect_sorted(),
            None => self.pins.iter().flat_map(|pin| &pin.answers).map(|it| (&it.query, &it.answer)).collect_sorted(),
        };
        answers.into_iter().map(|(query, answer)| (query.clone(), answer.clone())).collect()
    }

    fn find(&self, state: KeptState) -> impl Iterator<Item = usize> {
        (0..self.pins.len()).filter(move |index| self.pins[*index].reason.kept_state() == Some(state))
    }

    fn set_state(&mut self, index: usize, new: KeptState) {
        if let PinReason::Kept { state, .. } = &mut self.pins[index].reason {
            *state = new;
        }
    }

    /// Lifts up to `count` suspects, and at least one. Returns whether there was any.
    fn begin_trial(&mut self, count: usize) -> bool {
        let suspects: Vec<_> = self.find(KeptState::Suspected).take(count.max(1)).collect();
        suspects.iter().for_each(|index| self.set_state(*index, KeptState::OnTrial));
        !suspects.is_empty()
    }

    /// Returns the index of each answer's pin, which may be one that had lapsed.
    fn add(&mut self, answers: &[(Query, Answer)], now: Time) -> Vec<usize> {
        let known: HashMap<_, _> = self.pins.iter().map(Pin::query).zip(0..).collect();
        let known: Vec<_> = answers.iter().map(|(query, _)| known.get(&Some(query)).copied()).collect();
        let mut indices = Vec::new();
        for ((query, answer), known) in answers.iter().cloned().zip(known) {
            let index = known.unwrap_or_else(|| {
                self.pins.push(Pin::new(PinReason::lapsed(None), now));
                self.pins.len() - 1
            });
            self.pins[index].answers = vec![PinnedAnswer { place: Some(self.place.clone()), query, answer }];
            indices.push(index);
        }
        indices
    }

    fn hold(
        &mut self,
        index: usize,
        state: KeptState,
        lack: &Lack,
        conditions: Vec<(Query, Option<Answer>)>,
        template: &TemplateState,
        out: &mut Outbox,
    ) {
        let pin = &mut self.pins[index];
        let (Some(query), PinReason::Kept { description: before, variable, .. }) = (pin.query(), &pin.reason) else {
            return;
        };
        let mut description = before.clone();
        if state == KeptState::Needed {
            let text = match (lack.lookups.get(query), lack.variable, lack.lookups.values().next()) {
                (Some(why), ..) => why.clone(),
                (_, Some(name), _) => format!("{query}, without which {name} has no value"),
                (_, _, Some(why)) => format!("{query}, as its new value leads to {why}"),
                _ => format!("{query}, as the template fails on its new value"),
            };
            if before.is_none() {
                out.warn(Topic::Wait, format!("{} keeps the last good value of {text}", template.spec.name()));
            }
            description = Some(text);
        }
        pin.reason =
            PinReason::Kept { variable: lack.variable.or(variable.as_ref()).cloned(), state, conditions, description };
    }
}
