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
/// An instance that leaves again this soon after its return is taken to be restarting because of that return.
const ECHO_WITHIN: Duration = Duration::from_secs(30);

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
    /// When it was deregistered while it was shown, until it is shown again.
    left_at: Option<Time>,
    /// When it last came back from that, and how long it had been away.
    returned: Option<(Time, Duration)>,
    /// Until then it is restarting, and stays shown whether it is missing or failing.
    restarting_until: Time,
}

impl Record {
    pub fn new(now: Time, instance: &Arc<Instance>, phase: Phase) -> Self {
        Self {
            instance: Arc::clone(instance),
            reported: instance.status,
            phase,
            falls: 0,
            healthy_since: now,
            left_at: None,
            returned: None,
            restarting_until: Time::ZERO,
        }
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
            Phase::Falling { until, .. } | Phase::Missing { until } if until == self.restarting_until => {
                Some((Reason::Restarting, until))
            }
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
            (Phase::In | Phase::Missing { .. }, false) => {
                Phase::Falling { until: self.restarting_until.max(now + fall), spared_until: None }
            }
            (Phase::Falling { .. }, false) => was,
            (Phase::Out | Phase::Rising { .. } | Phase::Gone { .. }, false) => Phase::Out,
        };
        if !matches!(was, Phase::In | Phase::Rising { .. }) {
            self.healthy_since = now;
        }
        if matches!(was, Phase::Missing { .. } | Phase::Falling { .. })
            && self.phase == Phase::In
            && now < self.restarting_until
        {
            self.returned = self.returned.map(|(_, away)| (now, away));
        }
        self.reported = instance.status;
        self.instance = match self.phase {
            Phase::Falling { .. } => Arc::new(instance.with_health_of(&self.instance)),
            _ => Arc::clone(instance),
        };
    }

    /// Members that list their own service restart each other: each restart deregisters one, and each return restarts
    /// the rest again. So one that has just come back, and leaves again, stays for twice as long as it was away.
    /// `has_company`: others were shown beside it. The last instance has a hold of its own.
    pub fn miss(&mut self, now: Time, rules: Rules, trust: Trust, has_company: bool) {
        self.forgive(now);
        let may_wait = has_company && trust != Trust::Overdue;
        if let Some((at, away)) = self.returned
            && self.phase == Phase::In
            && now < at + ECHO_WITHIN
            && may_wait
        {
            self.restarting_until = now + (2 * away).min(rules.damping.hold);
        }
        let was_shown = self.is_shown();
        self.phase = match self.phase {
            Phase::In | Phase::Falling { .. } if may_wait && now < self.restarting_until => {
                Phase::Missing { until: self.restarting_until }
            }
            Phase::In if trust == Trust::Shaken => Phase::Missing { until: now + rules.damping.fall },
            Phase::Missing { .. } if trust != Trust::Overdue => self.phase,
            Phase::Gone { .. } => self.phase,
            _ => Phase::Gone { since: now },
        };
        if was_shown && !self.is_shown() {
            self.left_at = Some(now);
        }
    }

    /// Call it once its phase is decided.
    pub fn note_return(&mut self, now: Time, rules: Rules) {
        if self.phase == Phase::In
            && let Some(left_at) = self.left_at.take()
        {
            let away = now - left_at;
            if away < rules.damping.hold {
                self.returned = Some((now, away));
            }
        }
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

    pub fn is_worth_keeping(&self, now: Time, rules: Rules, trust: Trust) -> bool {
        match self.phase {
            Phase::Gone { .. } if self.left_at.is_some_and(|at| now < at + rules.damping.hold) => true,
            Phase::Gone { since } => (self.falls > 0 || trust == Trust::Shaken) && now < since + FORGIVEN_AFTER,
            _ => true,
        }
    }

    pub fn expire(&mut self, now: Time) {
        match self.phase {
            Phase::Missing { until } if until <= now => {
                self.phase = Phase::Gone { since: now };
                self.left_at = Some(now);
            }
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
            (Some((reason, _)), None) if self.is_shown() != reason.keeps_out() => {
                news.push(Decision::Absorbed { instance: instance(), reason });
            }
            _ => {}
        }
    }
}
