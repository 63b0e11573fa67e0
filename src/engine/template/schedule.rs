//! When a template is next rendered.

use std::time::Duration;

use crate::engine::time::{Alarm, ExponentialDelay, Time};

/// While first answers are coming in, a template is rendered when the last arrives, or else this seldom.
const WHILE_WAITING: ExponentialDelay =
    ExponentialDelay { first: Duration::from_millis(100), most: Duration::from_secs(2) };

/// A pass that takes longer than this is dropped if its data changes. The time grows while that goes on, so that some
/// pass ends even under steady change.
const SLOW_PASS: ExponentialDelay = ExponentialDelay { first: Duration::from_secs(1), most: Duration::MAX };

/// After this many passes that have each found only a few more queries, a template is taken to follow a chain.
const CHAIN: usize = 32;

/// Why a template needs a pass, from the least pressing to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RenderReason {
    /// It is new, or a first answer has come.
    Incomplete,
    /// Data that it had has changed.
    Changed,
    /// Its output is at odds with that of another template, and should not be committed.
    Inconsistent,
}

#[derive(Default)]
pub struct Schedule {
    /// When its data last began to differ from what the live output was made from.
    pub changed_at: Time,
    /// Why it needs a pass, and since when.
    due: Option<(RenderReason, Time)>,
    /// Why the pass under way was needed, and when it began.
    running: Option<(RenderReason, Time)>,
    /// How many first answers it still waits for, and how many passes in a row have lacked some.
    awaited: usize,
    early_passes: u32,
    /// How many answers its next pass may ask for as it goes. That doubles with each pass over a chain, which would
    /// otherwise need a pass for each link.
    pub lookahead: usize,
    /// How many passes in a row were dropped, and whether the one under way is.
    dropped: u32,
    is_cancelled: bool,
}

impl Schedule {
    pub fn invalidate(&mut self, why: RenderReason, now: Time) {
        self.due = Some(self.due.map_or((why, now), |(before, since)| (before.max(why), since)));
    }

    pub fn first_answer(&mut self, now: Time) {
        self.awaited = self.awaited.saturating_sub(1);
        self.invalidate(RenderReason::Incomplete, now);
    }

    /// The most pressing reason for a pass that is due or under way.
    pub fn staleness(&self) -> Option<RenderReason> {
        self.due.max(self.running).map(|(why, _)| why)
    }

    pub fn is_running(&self) -> bool {
        self.running.is_some()
    }

    /// With `is_live`, a change in data that it already had may be the end of its need for the answers that it lacks.
    pub fn is_due(&self, is_live: bool, alarm: &mut Alarm) -> bool {
        self.due.is_some_and(|(why, since)| {
            self.awaited == 0
                || is_live && why > RenderReason::Incomplete
                || alarm.rung(since + WHILE_WAITING.after(self.early_passes))
        })
    }

    pub fn is_slow(&self, now: Time) -> bool {
        self.running.is_some_and(|(_, began)| self.dropped > 0 || now >= began + SLOW_PASS.first)
    }

    /// True once for a pass that is slow and outdated.
    pub fn should_cancel(&mut self, alarm: &mut Alarm) -> bool {
        let is_outdated = !self.is_cancelled && self.due.is_some_and(|(why, _)| why >= RenderReason::Changed);
        let limit = SLOW_PASS.after(self.dropped + 1);
        let should = is_outdated && self.running.is_some_and(|(_, began)| alarm.rung(began.saturating_add(limit)));
        self.is_cancelled |= should;
        should
    }

    /// The other templates of its render have seen data that it has not.
    pub fn end_cancelled(&mut self, now: Time) {
        (self.running, self.is_cancelled, self.dropped) = (None, false, self.dropped + 1);
        self.invalidate(RenderReason::Inconsistent, now);
    }

    /// Returns whether there is anything to render.
    pub fn begin(&mut self, now: Time) -> bool {
        self.running = self.due.take().map(|(why, _)| (why, now));
        self.is_running()
    }

    /// `awaited` is set if the pass lacked data: how many of its `reads` are still to be answered. Returns when it began.
    pub fn end(&mut self, reads: usize, awaited: Option<usize>) -> Time {
        self.early_passes = awaited.map_or(0, |_| self.early_passes.saturating_add(1));
        (self.awaited, self.dropped, self.is_cancelled) = (awaited.unwrap_or(0), 0, false);
        let is_chain = self.early_passes as usize >= CHAIN && (1..=reads / CHAIN).contains(&self.awaited);
        self.lookahead = if is_chain { reads } else { 0 };
        self.running.take().map_or(Time::ZERO, |(_, began)| began)
    }
}
