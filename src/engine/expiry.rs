//! When the credentials that a watch has given end, and the warning before one that is in use does.

use std::time::Duration;

use super::time::{Alarm, Time};
use crate::model::Answer;

/// The part of its term that is left when a credential in use is warned of: if its replacement is known to be
/// held up, and otherwise.
const WARN_IF_HELD_UP: f64 = 1.0 / 3.0;
const WARN: f64 = 1.0 / 20.0;

/// That of the newest answer last, after those of older ones that are still in use.
#[derive(Default)]
pub struct Expiries(Vec<Expiry>);

struct Expiry {
    answer: Answer,
    at: Time,
    /// As last granted.
    term: Duration,
    in_use: bool,
    /// How many of its two warnings have been given.
    warnings: usize,
}

impl Expiries {
    pub fn set(&mut self, answer: &Answer, left: Duration, now: Time) {
        let known = self.0.extract_if(.., |it| it.answer == *answer).next();
        let at = now.saturating_add(left);
        // Only a renewal is a new term. A correction, as after a suspend, is not.
        let (term, warnings) = known.as_ref().filter(|it| at <= it.at).map_or((left, 0), |it| (it.term, it.warnings));
        self.0.retain(|it| it.in_use);
        self.0.push(Expiry { answer: answer.clone(), at, term, in_use: known.is_some_and(|it| it.in_use), warnings });
    }

    pub fn is_expiring(&self) -> bool {
        !self.0.is_empty()
    }

    pub fn of(&self, answer: &Answer) -> Option<Time> {
        self.0.iter().find(|it| it.answer == *answer).map(|it| it.at)
    }

    /// When the first of those in use ends.
    pub fn first_in_use(&self) -> Option<Time> {
        self.0.iter().filter(|it| it.in_use).map(|it| it.at).min()
    }

    /// Notes which answers are in use. Returns the time that one has left, once when that is little and once at its end.
    pub fn review(&mut self, used: &[Answer], is_held_up: bool, alarm: &mut Alarm) -> Option<Duration> {
        self.0.iter_mut().for_each(|it| it.in_use = used.contains(&it.answer));
        let lead = if is_held_up { WARN_IF_HELD_UP } else { WARN };
        let mut in_use = self.0.iter_mut().filter(|it| it.in_use);
        let ending = in_use.find(|it| {
            [it.at.saturating_sub(it.term.mul_f64(lead)), it.at].get(it.warnings).is_some_and(|at| alarm.rung(*at))
        })?;
        ending.warnings = if alarm.rung(ending.at) { 2 } else { 1 };
        Some(ending.at.saturating_sub(alarm.now))
    }
}
