//! The credentials in use stay watched, and one that is about to end in use is warned of.

use std::collections::{BTreeMap, BTreeSet};

use super::event::{Outbox, Topic};
use super::state::EngineState;
use super::time::Alarm;
use super::watch::Reader;
use crate::config::duration;
use crate::model::{Answer, CollectSorted, Query};

#[derive(Default)]
pub struct Leases {
    /// The queries of [`Reader::Leases`].
    watched: BTreeSet<Query>,
    holds_up_start: bool,
}

impl Leases {
    /// Leases must last for as long as live files, pins or the running task hold them, even if no template reads them.
    pub fn keep_watched(&mut self, state: &mut EngineState, out: &mut Outbox) {
        let live = state.templates.values().filter_map(|it| it.live());
        let outputs = live.chain(state.task.iter().flat_map(|task| task.started_on()));
        let mut wanted: BTreeSet<&Query> =
            outputs.flat_map(|it| it.answers.credentials()).map(|it| it.0).collect_sorted();
        wanted.extend(state.targets.iter().flat_map(|target| target.pins.watched()));
        if wanted.iter().copied().eq(&self.watched) {
            return;
        }
        let before = std::mem::replace(&mut self.watched, wanted.into_iter().cloned().collect_sorted());
        state.with_watches(out, |watches, _, cx| {
            for query in self.watched.difference(&before) {
                watches.add_reader(query, Reader::Leases, cx);
            }
            for query in before.difference(&self.watched) {
                watches.remove_reader(query, Reader::Leases, cx);
            }
        });
    }

    /// Whether a start now would be on a stored credential that has ended while becalm waited for something else.
    pub fn holds_up_start(&mut self, state: &EngineState, out: &mut Outbox) -> bool {
        let mut credentials =
            state.templates.values().filter_map(|it| it.next()).flat_map(|it| it.answers.credentials());
        let ended = credentials.find(|(query, answer)| {
            let end = state.watches.of(query).and_then(|watch| watch.expiries.of(answer));
            end.is_some_and(|end| end <= state.now)
        });
        if let Some((query, _)) = ended
            && !self.holds_up_start
        {
            out.warn(Topic::Wait, format!("the credential from {query} has ended; waiting for a new one"));
        }
        self.holds_up_start = ended.is_some();
        self.holds_up_start
    }
}

pub fn warn_of_expiries(state: &mut EngineState, alarm: &mut Alarm, out: &mut Outbox) {
    let mut used: BTreeMap<&Query, (Vec<Answer>, bool)> = BTreeMap::new();
    let live = state.targets.iter().flat_map(|target| {
        let has_failed = target.pins.whole.is_some() && target.failure().is_some();
        target.templates(&state.templates).filter_map(move |it| Some((it.live()?, has_failed)))
    });
    let behind = state.task.iter().flat_map(|task| task.outdated_outputs()).map(|output| (output, false));
    for (output, has_failed) in live.chain(behind) {
        for (query, answer) in output.answers.credentials() {
            let (answers, is_held_up) = used.entry(query).or_default();
            answers.push(answer.clone());
            *is_held_up |= has_failed && state.watches.answer_to(query) != Some(answer);
        }
    }
    for (query, (answers, has_failed)) in used {
        let Some(watch) = state.watches.credential(query) else { continue };
        let Some(left) = watch.expiries.review(&answers, has_failed || watch.fault.is_some(), alarm) else { continue };
        let why = match &watch.fault {
            Some(fault) => format!("it can't be renewed: {}", fault.cause()),
            None if has_failed => "the output with its replacement fails or is rejected".to_owned(),
            None => "its replacement has not reached the files and the task".to_owned(),
        };
        let when = if left.is_zero() { "has ended".to_owned() } else { format!("ends in {}", duration::display(left)) };
        out.warn(Topic::Source, format!("the credential in use from {query} {when}, and {why}"));
    }
}
