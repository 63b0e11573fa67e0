//! Damping: which instances of a service the templates see, judged by each one's history.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::time::{ExponentialDelay, Time};
use crate::config::Damping;
use crate::model::{Instance, Selection, Status};

#[cfg(test)]
mod tests;

/// The longest that an instance is kept out for flapping.
const MAX_PENALTY: Duration = Duration::from_secs(120);
/// How long an instance must be healthy, or gone, for its failures to be forgotten.
const FORGIVEN_AFTER: Duration = Duration::from_secs(300);

pub type Instances = Arc<[Arc<Instance>]>;

#[derive(Clone, Copy)]
pub struct Rules<'a> {
    pub damping: Damping,
    pub select: &'a Selection,
}

impl Rules<'_> {
    /// A template that asks to see failing instances wants the present, not a judgement.
    pub fn apply(&self) -> bool {
        let statuses = self.select.statuses;
        self.damping != Damping::OFF && statuses.contains(Status::Passing) && !statuses.contains(Status::Critical)
    }

    pub fn present(&self, instances: &Instances) -> Instances {
        let wanted = |instance: &Arc<Instance>| self.accepts(instance) && self.select.has_tags(instance);
        if instances.iter().all(wanted) {
            Arc::clone(instances)
        } else {
            instances.iter().filter(|instance| wanted(instance)).cloned().collect()
        }
    }

    fn accepts(&self, instance: &Instance) -> bool {
        self.select.statuses.contains(instance.status)
    }
}

/// How far an answer can be believed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trust {
    Full,
    /// The server has had an upset, and may be getting its instances back one by one.
    Shaken,
    /// It has been doubted for `hold` already, and is not held a second time.
    Overdue,
}

/// Why what templates see of an instance differs from the present.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Rising,
    Flapping,
    Falling(Status),
    Missing,
    Last,
}

/// A decision worth a line in the log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Decision {
    Held {
        instance: String,
        reason: Reason,
        time: Duration,
    },
    /// What was held against the instance ended before templates saw it.
    Absorbed {
        instance: String,
        reason: Reason,
    },
    HoldEnded,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    In,
    /// Failing, and still shown.
    Falling {
        until: Time,
    },
    /// Missing from an answer that isn't fully trusted, and still shown.
    Missing {
        until: Time,
    },
    Out,
    /// Passing, and not yet shown. It may skip the wait once `earliest` has passed if no other instance is left.
    Rising {
        until: Time,
        earliest: Time,
    },
    /// Kept for its history alone.
    Gone {
        since: Time,
    },
}

struct Record {
    /// As last reported, except that while it is falling it keeps the health it had.
    instance: Arc<Instance>,
    reported: Status,
    phase: Phase,
    /// How often it was removed for failing since it was last forgiven.
    falls: u32,
    healthy_since: Time,
}

pub struct Damper {
    /// In the server's order.
    records: Vec<Record>,
    shown: Instances,
    /// While the last list is held.
    hold: Option<Range<Time>>,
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
            hold: None,
            deadline: None,
        }
    }

    pub fn shown(&self) -> &Instances {
        &self.shown
    }

    /// When [`Damper::tick`] is next due.
    pub fn deadline(&self) -> Option<Time> {
        self.deadline
    }

    /// Each instance that templates don't see as it is, why, and until when.
    pub fn holds(&self, select: &Selection) -> Vec<(&str, Reason, Time)> {
        let timed = self.records.iter().filter(|record| select.has_tags(&record.instance));
        let timed =
            timed.filter_map(|record| record.hold().map(|(reason, until)| (&*record.instance.id, reason, until)));
        let last = self.hold.iter().flat_map(|hold| self.shown.iter().map(|i| (&*i.id, Reason::Last, hold.end)));
        timed.chain(last).collect()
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
        self.records.reserve_exact(instances.len());
        for (instance, place) in instances.iter().zip(places) {
            let known = place.and_then(|place| old[place].take());
            let mut record = known.unwrap_or_else(|| Record::new(now, instance, Phase::Gone { since: now }));
            let before = record.hold();
            record.observe(now, instance, rules, trust, place.is_some());
            record.report(now, before, rules, news);
            self.records.push(record);
        }
        for (place, record) in old.into_iter().enumerate() {
            let Some(mut record) = record else { continue };
            let before = record.hold();
            record.miss(now, rules, trust);
            record.report(now, before, rules, news);
            if record.is_worth_keeping(now, trust) {
                self.records.insert(place.min(self.records.len()), record);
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
        let counts = |record: &Record| record.is_shown() && rules.select.has_tags(&record.instance);
        if !self.records.iter().any(counts) {
            for record in self.records.iter_mut().filter(|record| rules.select.has_tags(&record.instance)) {
                if matches!(record.phase, Phase::Rising { earliest, .. } if earliest <= now) {
                    record.phase = Phase::In;
                }
            }
        }
        let judged: Instances = self.records.iter().filter(|r| counts(r)).map(|r| Arc::clone(&r.instance)).collect();
        if judged.is_empty() && !self.shown.is_empty() {
            self.hold_last(now, rules.damping.hold, news);
        } else {
            if self.hold.take().is_some() {
                let back = self.shown.iter().filter(|held| judged.iter().any(|instance| instance.id == held.id));
                news.extend(back.map(|held| Decision::Absorbed { instance: held.id.clone(), reason: Reason::Last }));
            }
            self.shown = judged;
        }
        let timers = self.records.iter().filter_map(|record| match record.phase {
            Phase::Rising { earliest, .. } if earliest > now => Some(earliest),
            _ => record.hold().map(|(_, until)| until),
        });
        self.deadline = timers.chain(self.hold.as_ref().map(|hold| hold.end)).min();
    }

    fn hold_last(&mut self, now: Time, hold: Duration, news: &mut Vec<Decision>) {
        let since = self.hold.as_ref().map_or(now, |hold| hold.start);
        if since + hold <= now {
            news.extend(self.hold.take().map(|_| Decision::HoldEnded));
            self.shown = Instances::default();
        } else if self.hold.replace(since..since + hold).is_none() {
            let held =
                |last: &Arc<Instance>| Decision::Held { instance: last.id.clone(), reason: Reason::Last, time: hold };
            news.extend(self.shown.iter().map(held));
        }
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

impl Record {
    fn new(now: Time, instance: &Arc<Instance>, phase: Phase) -> Self {
        Self { instance: Arc::clone(instance), reported: instance.status, phase, falls: 0, healthy_since: now }
    }

    fn is_shown(&self) -> bool {
        matches!(self.phase, Phase::In | Phase::Falling { .. } | Phase::Missing { .. })
    }

    fn hold(&self) -> Option<(Reason, Time)> {
        match self.phase {
            Phase::Falling { until } => Some((Reason::Falling(self.reported), until)),
            Phase::Missing { until } => Some((Reason::Missing, until)),
            Phase::Rising { until, earliest } if until > earliest => Some((Reason::Flapping, until)),
            Phase::Rising { until, .. } => Some((Reason::Rising, until)),
            Phase::In | Phase::Out | Phase::Gone { .. } => None,
        }
    }

    fn observe(&mut self, now: Time, instance: &Arc<Instance>, rules: Rules, trust: Trust, known: bool) {
        self.forgive(now);
        let Damping { rise, fall, .. } = rules.damping;
        let penalty = match self.falls {
            0 | 1 => Duration::ZERO,
            falls => ExponentialDelay { first: rise, most: MAX_PENALTY }.after(falls - 1),
        };
        let was = self.phase;
        self.phase = match (was, rules.accepts(instance)) {
            (Phase::In | Phase::Falling { .. } | Phase::Missing { .. }, true) => Phase::In,
            (Phase::Rising { .. }, true) => was,
            (Phase::Gone { .. }, true) if !known || trust != Trust::Shaken => {
                Phase::Rising { until: now + rise.max(penalty), earliest: now + rise }
            }
            (Phase::Out | Phase::Gone { .. }, true) => Phase::Rising { until: now + penalty, earliest: now },
            (_, false) if instance.status == Status::Maintenance => Phase::Out,
            (Phase::In | Phase::Missing { .. }, false) => Phase::Falling { until: now + fall },
            (Phase::Falling { .. }, false) => was,
            (Phase::Out | Phase::Rising { .. } | Phase::Gone { .. }, false) => Phase::Out,
        };
        if !matches!(was, Phase::In | Phase::Rising { .. }) {
            self.healthy_since = now;
        }
        self.reported = instance.status;
        self.instance = match self.phase {
            Phase::Falling { .. } => Arc::new(instance.with_health_of(&self.instance)),
            _ => Arc::clone(instance),
        };
    }

    fn miss(&mut self, now: Time, rules: Rules, trust: Trust) {
        self.forgive(now);
        self.phase = match self.phase {
            Phase::In if trust == Trust::Shaken => Phase::Missing { until: now + rules.damping.fall },
            Phase::Missing { .. } if trust != Trust::Overdue => self.phase,
            Phase::Gone { .. } => self.phase,
            _ => Phase::Gone { since: now },
        };
    }

    fn forgive(&mut self, now: Time) {
        let since = match self.phase {
            Phase::In | Phase::Rising { .. } => self.healthy_since,
            Phase::Gone { since } => since,
            Phase::Falling { .. } | Phase::Missing { .. } | Phase::Out => return,
        };
        if now >= since + FORGIVEN_AFTER {
            self.falls = 0;
        }
    }

    fn is_worth_keeping(&self, now: Time, trust: Trust) -> bool {
        match self.phase {
            Phase::Gone { since } => (self.falls > 0 || trust == Trust::Shaken) && now < since + FORGIVEN_AFTER,
            _ => true,
        }
    }

    fn expire(&mut self, now: Time) {
        match self.phase {
            Phase::Falling { until } if until <= now => {
                self.falls = self.falls.saturating_add(1);
                self.phase = Phase::Out;
            }
            Phase::Missing { until } if until <= now => self.phase = Phase::Gone { since: now },
            Phase::Rising { until, .. } if until <= now => self.phase = Phase::In,
            _ => {}
        }
    }

    /// Tells of a wait that has just begun, or that was cut short by the instance going back to what it was.
    fn report(&self, now: Time, before: Option<(Reason, Time)>, rules: Rules, news: &mut Vec<Decision>) {
        if !rules.select.has_tags(&self.instance) {
            return;
        }
        let instance = || self.instance.id.clone();
        match (before, self.hold()) {
            (_, Some((reason, until))) if until > now && before.is_none_or(|(_, was)| was != until) => {
                news.push(Decision::Held { instance: instance(), reason, time: until - now });
            }
            (Some((reason, _)), None) if self.is_shown() != matches!(reason, Reason::Rising | Reason::Flapping) => {
                news.push(Decision::Absorbed { instance: instance(), reason });
            }
            _ => {}
        }
    }
}
