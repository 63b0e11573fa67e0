//! Credentials always get through: those in use stay watched, new ones pass whatever holds a template back, and one
//! that is about to end in use is warned of.

use std::collections::{BTreeMap, BTreeSet};

use super::Engine;
use super::event::Topic;
use super::time::Alarm;
use super::watch::Reader;
use crate::config::duration;
use crate::model::{Answer, Query};

impl Engine {
    pub(super) fn review_fallbacks(&mut self) {
        for target in self.targets.iter_mut().filter(|_| !self.config.once) {
            let mut changed = false;
            for id in &target.group.templates {
                let Some(template) = self.templates.get_mut(id) else { continue };
                changed |= template.review_fallback(target.is_held(), &self.watches);
            }
            if changed {
                target.output_changed(self.now, &self.templates, &self.config, &mut self.out);
            }
        }
    }

    /// Leases must last for as long as live files or the running task hold them, even if no template reads them.
    pub(super) fn keep_leases(&mut self) {
        let outputs = self.templates.values().flat_map(|it| it.live().into_iter().chain(&it.fallback.base));
        let outputs = outputs.chain(self.task.iter().flat_map(|task| task.started_on()));
        let wanted: BTreeSet<&Query> =
            outputs.flat_map(|it| it.answers.credentials()).map(|(query, _)| query).collect();
        if wanted.iter().copied().eq(&self.leases) {
            return;
        }
        let wanted: BTreeSet<Query> = wanted.into_iter().cloned().collect();
        let before = std::mem::take(&mut self.leases);
        self.with_watches(|watches, _, cx| {
            wanted.difference(&before).for_each(|query| _ = watches.add_reader(query, Reader::Leases, cx));
            before.difference(&wanted).for_each(|query| watches.remove_reader(query, Reader::Leases, cx));
        });
        self.leases = wanted;
    }

    pub(super) fn warn_of_expiries(&mut self, alarm: &mut Alarm) {
        let live = self.templates.values().filter_map(|it| Some((it.live()?, it.fallback.has_failed())));
        let behind = self.task.iter().flat_map(|task| task.outdated_outputs()).map(|output| (output, false));
        let mut used: BTreeMap<&Query, (Vec<Answer>, bool)> = BTreeMap::new();
        for (output, has_failed) in live.chain(behind) {
            for (query, answer) in output.answers.credentials() {
                let (answers, is_held_up) = used.entry(query).or_default();
                answers.push(answer.clone());
                *is_held_up |= has_failed;
            }
        }
        for (query, (answers, has_failed)) in used {
            let Some(watch) = self.watches.credential(query) else { continue };
            let Some(left) = watch.expiries.review(&answers, has_failed || watch.fault.is_some(), alarm) else {
                continue;
            };
            let why = match &watch.fault {
                Some(fault) => format!("it can't be renewed: {}", fault.cause()),
                None if has_failed => "the output with its replacement fails or is rejected".to_owned(),
                None => "its replacement has not reached the files and the task".to_owned(),
            };
            let when =
                if left.is_zero() { "has ended".to_owned() } else { format!("ends in {}", duration::display(left)) };
            self.out.warn(Topic::Source, format!("the credential in use from {query} {when}, and {why}"));
        }
    }

    /// Whether a start now would be on a stored credential that has ended while becalm waited for something else.
    pub(super) fn would_start_on_ended_lease(&mut self) -> bool {
        let outputs = self.templates.values().filter(|_| !self.ready).filter_map(|it| it.next());
        let mut credentials = outputs.flat_map(|it| it.answers.credentials());
        let ended = credentials.find(|(query, answer)| {
            let end = self.watches.of(query).and_then(|watch| watch.expiries.of(answer));
            end.is_some_and(|end| end <= self.now)
        });
        if let Some((query, _)) = ended.filter(|_| !self.waits_for_lease) {
            self.out.warn(Topic::Wait, format!("the credential from {query} has ended; waiting for a new one"));
        }
        self.waits_for_lease = ended.is_some();
        self.waits_for_lease
    }
}
