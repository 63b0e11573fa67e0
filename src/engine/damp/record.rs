//! The history of one instance.

use std::sync::Arc;
use std::time::Duration;

use super::rules::{Decision, Reason, Rules, Trust};
use crate::config::Damping;
use crate::engine::time::{ExponentialDelay, Time};
use crate::model::{Instance, Status};

/// The longest that an instance is kept out for flapping.
const MAX_PENALTY: Duration = Duration::from_secs(120);
/// How long an instance must be healthy, or gone, for its failures to be forgotten.
const FORGIVEN_AFTER: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    In,
    /// Failing, and still shown. `spared_until` is set once a mass failure has kept it from being removed.
    Falling {
        until: Time,
        spared_until: Option<Time>,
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

pub struct Record {
    /// As last reported, except that while it is falling it keeps the health it had.
    pub instance: Arc<Instance>,
    pub reported: Status,
    pub phase: Phase,
    /// How often it was removed for failing since it was last forgiven.
    pub falls: u32,
    healthy_since: Time,
}

impl Record {
    pub fn new(now: Time, instance: &Arc<Instance>, phase: Phase) -> Self {
        Self { instance: Arc::clone(instance), reported: instance.status, phase, falls: 0, healthy_since: now }
    }

    pub fn is_shown(&self) -> bool {
        matches!(self.phase, Phase::In | Phase::Falling { .. } | Phase::Missing { .. })
    }

    pub fn is_passing(&self) -> bool {
        matches!(self.phase, Phase::In | Phase::Missing { .. })
    }

    pub fn is_spared(&self) -> bool {
        matches!(self.phase, Phase::Falling { spared_until: Some(_), .. })
    }

    /// One that is spared stays due, so that it goes as soon as there is no mass failure.
    pub fn is_due_for_removal(&self, now: Time) -> bool {
        matches!(self.phase, Phase::Falling { until, spared_until } if until <= now || spared_until == Some(until))
    }

    pub fn hold(&self) -> Option<(Reason, Time)> {
        match self.phase {
            Phase::Falling { until, .. } => Some((Reason::Falling(self.reported), until)),
            Phase::Missing { until } => Some((Reason::Missing, until)),
            Phase::Rising { until, earliest } if until > earliest => Some((Reason::Flapping, until)),
            Phase::Rising { until, .. } => Some((Reason::Rising, until)),
            Phase::In | Phase::Out | Phase::Gone { .. } => None,
        }
    }

    pub fn observe(&mut self, now: Time, instance: &Arc<Instance>, rules: Rules, trust: Trust, known: bool) {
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
            (Phase::In | Phase::Missing { .. }, false) => Phase::Falling { until: now + fall, spared_until: None },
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

    pub fn miss(&mut self, now: Time, rules: Rules, trust: Trust) {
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

    pub fn is_worth_keeping(&self, now: Time, trust: Trust) -> bool {
        match self.phase {
            Phase::Gone { since } => (self.falls > 0 || trust == Trust::Shaken) && now < since + FORGIVEN_AFTER,
            _ => true,
        }
    }

    pub fn expire(&mut self, now: Time) {
        match self.phase {
            Phase::Missing { until } if until <= now => self.phase = Phase::Gone { since: now },
            Phase::Rising { until, .. } if until <= now => self.phase = Phase::In,
            _ => {}
        }
    }

    /// Tells of a wait that has just begun, or that was cut short by the instance going back to what it was.
    pub fn report(&self, now: Time, before: Option<(Reason, Time)>, rules: Rules, news: &mut Vec<Decision>) {
        if !self.instance.has_tags(&rules.select.tags) {
            return;
        }
        let instance = || self.instance.id.to_string();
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
