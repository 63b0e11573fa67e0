//! Damping: which instances of a service the templates see, judged by each one's history.

mod record;
mod rules;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use self::record::{Phase, Record};
pub use self::rules::{Decision, Instances, Reason, Rules, Trust};
use super::time::Time;
use crate::model::{Instance, Selection, Status};

pub struct Damper {
    /// In the server's order.
    records: Vec<Record>,
    shown: Instances,
    /// Since when instances have been held because none passes, and because too few do.
    none_passing: Option<Time>,
    below_floor: Option<Time>,
    /// Set while `shown` is an earlier list, as every instance of it has gone.
    frozen_until: Option<Time>,
    deadline: Option<Time>,
}

impl Damper {
    /// Shows the present health at once.
    pub fn start(now: Time, instances: &Instances, rules: Rules) -> Self {
        let record = |instance: &Arc<Instance>| {
            Record::new(now, instance, if rules.accepts(instance) { Phase::In } else { Phase::Out })
        };
        Self {
            records: instances.iter().map(record).collect(),
            shown: rules.present(instances),
            none_passing: None,
            below_floor: None,
            frozen_until: None,
            deadline: None,
        }
    }

    /// Takes up the waits of an earlier run: these instances, by node and id, stay out until then.
    pub fn keep_out(&mut self, now: Time, rules: Rules, waits: &[(String, String, Time)]) {
        for (node, id, until) in waits {
            let is_it = |record: &&mut Record| record.instance.node == node && record.instance.id == id;
            if let Some(record) = self.records.iter_mut().find(is_it).filter(|record| record.phase == Phase::In) {
                record.phase = Phase::Rising { until: *until, earliest: (now + rules.damping.rise).min(*until) };
            }
        }
        self.shown = Instances::default();
        self.decide(now, rules, &mut Vec::new());
    }

    pub fn shown(&self) -> &Instances {
        &self.shown
    }

    /// When [`Damper::tick`] is next due.
    pub fn deadline(&self) -> Option<Time> {
        self.deadline
    }

    /// Each instance that templates don't see as it is, why, and until when.
    pub fn holds(&self, select: &Selection) -> Vec<(&Instance, Reason, Time)> {
        let spared = if self.none_passing.is_some() { Reason::Last } else { Reason::BelowFloor };
        let hold = |record: &Record| match record.phase {
            Phase::Falling { until, spared_until: Some(end) } if until == end => Some((spared, until)),
            _ => record.hold(),
        };
        let timed = self.records.iter().filter(|record| record.instance.has_tags(&select.tags));
        let timed = timed.filter_map(|record| hold(record).map(|(reason, until)| (&*record.instance, reason, until)));
        let end = self.frozen_until.iter();
        timed.chain(end.flat_map(|end| self.shown.iter().map(|it| (&**it, Reason::Last, *end)))).collect()
    }

    pub fn update(
        &mut self,
        now: Time,
        instances: &Instances,
        mut rules: Rules,
        trust: Trust,
        news: &mut Vec<Decision>,
    ) {
        self.tick(now, rules, news);
        if trust == Trust::Overdue {
            rules.damping.hold = Duration::ZERO;
        }
        let places = places(&self.records, instances);
        let mut old: Vec<_> = std::mem::take(&mut self.records).into_iter().map(Some).collect();
        let (mut listed, mut recovering) = (Vec::with_capacity(instances.len()), false);
        for (instance, place) in instances.iter().zip(places) {
            let known = place.and_then(|place| old[place].take());
            let mut record = known.unwrap_or_else(|| Record::new(now, instance, Phase::Gone { since: now }));
            let (before, was_spared) = (record.hold(), record.is_spared());
            record.observe(now, instance, rules, trust, place.is_some());
            record.report(now, before, rules, news);
            recovering |= was_spared && record.phase == Phase::In;
            listed.push(record);
        }
        // Those that the answer lacks keep their places among the others.
        let mut listed = listed.into_iter();
        self.records.reserve_exact(listed.len());
        for (place, record) in old.into_iter().enumerate() {
            let Some(mut record) = record else { continue };
            let before = record.hold();
            record.miss(now, rules, trust, self.shown.len() > 1);
            record.report(now, before, rules, news);
            if record.is_worth_keeping(now, rules, trust) {
                self.records.extend(listed.by_ref().take(place.saturating_sub(self.records.len())));
                self.records.push(record);
            }
        }
        self.records.extend(listed);
        // In a list of the usual order they take the places that they will have when they are back.
        if self.records.len() > instances.len() && instances.is_sorted_by_key(|instance| instance.order()) {
            self.records.sort_by(|a, b| a.instance.order().cmp(&b.instance.order()));
        }
        for record in self.records.iter_mut().filter(|_| recovering) {
            // What failed together tends to recover together, so each return gives the others `fall` to follow.
            if let Phase::Falling { until, spared_until: Some(end) } = &mut record.phase {
                *until = (now + rules.damping.fall).min(*end);
            }
        }
        self.decide(now, rules, news);
    }

    pub fn tick(&mut self, now: Time, rules: Rules, news: &mut Vec<Decision>) {
        if self.deadline.is_some_and(|deadline| deadline <= now) {
            self.decide(now, rules, news);
        }
    }

    fn decide(&mut self, now: Time, rules: Rules, news: &mut Vec<Decision>) {
        self.records.iter_mut().for_each(|record| record.expire(now));
        let spared_until = self.judge_failures(now, rules, news);
        let mut hold_ended = false;
        for record in self.records.iter_mut().filter(|record| record.is_due_for_removal(now)) {
            match spared_until.filter(|_| record.instance.has_tags(&rules.select.tags)) {
                Some(until) => record.phase = Phase::Falling { until, spared_until },
                None => {
                    hold_ended |= matches!(record.phase, Phase::Falling { spared_until: Some(end), .. } if end <= now);
                    (record.falls, record.phase) = (record.falls.saturating_add(1), Phase::Out);
                }
            }
        }
        self.records.iter_mut().for_each(|record| record.note_return(now, rules));
        let shown =
            self.records.iter().filter(|record| record.is_shown() && record.instance.has_tags(&rules.select.tags));
        let judged: Instances = shown.map(|record| Arc::clone(&record.instance)).collect();
        let was_frozen = self.frozen_until.take().is_some();
        if judged.is_empty() && !self.shown.is_empty() {
            let end = *self.none_passing.get_or_insert(now) + rules.damping.hold;
            self.frozen_until = (now < end).then_some(end);
            hold_ended |= was_frozen && end <= now;
            let held = |last: &Arc<Instance>| Decision::Held {
                instance: last.id.to_string(),
                reason: Reason::Last,
                time: end - now,
            };
            news.extend(self.shown.iter().filter(|_| !was_frozen && now < end).map(held));
        } else if was_frozen {
            let ids: foldhash::HashSet<_> = judged.iter().map(|instance| &instance.id).collect();
            let back = self.shown.iter().filter(|held| ids.contains(&held.id));
            news.extend(back.map(|held| Decision::Absorbed { instance: held.id.to_string(), reason: Reason::Last }));
        }
        if self.frozen_until.is_none() {
            self.shown = judged;
        }
        news.extend(hold_ended.then(|| Decision::HoldEnded { left: self.shown.len() }));
        let timers = self.records.iter().filter_map(|record| match record.phase {
            Phase::Rising { earliest, .. } if earliest > now => Some(earliest),
            _ => record.hold().map(|(_, until)| until),
        });
        self.deadline = timers.chain(self.frozen_until).min();
    }

    /// If too few instances pass for any to be removed for failing: until when that holds.
    fn judge_failures(&mut self, now: Time, rules: Rules, news: &mut Vec<Decision>) -> Option<Time> {
        let count = |records: &[Record], test: &dyn Fn(&Record) -> bool| {
            records.iter().filter(|record| test(record) && record.instance.has_tags(&rules.select.tags)).count()
        };
        let registered =
            count(&self.records, &|it| !matches!(it.phase, Phase::Gone { .. }) && it.reported != Status::Maintenance);
        let floor = rules.floor().of(registered);
        let is_due = count(&self.records, &|it| it.is_due_for_removal(now)) > 0;
        let is_short = count(&self.records, &Record::is_passing) < floor.max(1);
        // A flapping instance is better than a failing one, or none.
        if is_short && (is_due || count(&self.records, &|it| it.is_shown() && !it.is_spared()) < floor.max(1)) {
            for record in self.records.iter_mut().filter(|record| record.instance.has_tags(&rules.select.tags)) {
                if matches!(record.phase, Phase::Rising { earliest, .. } if earliest <= now) {
                    record.phase = Phase::In;
                }
            }
        }
        let passing = count(&self.records, &Record::is_passing);
        let (mut end, mut begins) = (None, false);
        for (since, applies) in [(&mut self.none_passing, passing == 0), (&mut self.below_floor, passing < floor)] {
            begins |= applies && is_due && since.is_none();
            *since = since.or(is_due.then_some(now)).filter(|_| applies);
            end = end.max(since.map(|since| since + rules.damping.hold));
        }
        let end = end.filter(|end| now < *end)?;
        news.extend(begins.then_some(Decision::MassFailure { passing, registered, time: end - now }));
        Some(end)
    }
}

/// For each instance, the place of its record. Instances that share a node and an id are told apart by their order.
fn places(records: &[Record], instances: &Instances) -> Vec<Option<usize>> {
    let mut by_identity: foldhash::HashMap<(&str, &str), Vec<usize>> = foldhash::HashMap::default();
    for (place, record) in records.iter().enumerate().rev() {
        by_identity.entry((&record.instance.node, &record.instance.id)).or_default().push(place);
    }
    instances.iter().map(|instance| by_identity.get_mut(&(&*instance.node, &*instance.id))?.pop()).collect()
}
