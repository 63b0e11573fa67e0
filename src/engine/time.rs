//! The engine's notion of time. It reads no clock.

use std::time::Duration;

/// How long ago the engine was made.
pub type Time = Duration;

/// A clock that can stand still.
#[derive(Clone, Copy, Debug, Default)]
pub struct Stopwatch {
    stopped_at: Option<Time>,
    lost: Duration,
}

impl Stopwatch {
    pub fn read(&self, now: Time) -> Time {
        self.stopped_at.unwrap_or(now).saturating_sub(self.lost)
    }

    pub fn stop(&mut self, now: Time) {
        self.stopped_at.get_or_insert(now);
    }

    pub fn resume(&mut self, now: Time) {
        self.lost += self.stopped_at.take().map_or(Duration::ZERO, |at| now.saturating_sub(at));
    }

    /// When it will show `reading`, unless it stands still.
    pub fn when(&self, reading: Time) -> Option<Time> {
        self.stopped_at.is_none().then(|| reading + self.lost)
    }
}

/// A pause that doubles with each failure.
#[derive(Clone, Copy, Debug)]
pub struct ExponentialDelay {
    pub first: Duration,
    pub most: Duration,
}

impl ExponentialDelay {
    /// The pause after the first, second or later failure.
    pub fn after(self, failures: u32) -> Duration {
        self.first.saturating_mul(1 << failures.saturating_sub(1).min(31)).min(self.most)
    }
}

/// Collects the earliest time at which a part wants to look again.
pub struct Alarm {
    pub now: Time,
    pub next: Option<Time>,
    /// A decision has changed what an earlier one went by, so all are to be made once more.
    pub again: bool,
}

impl Alarm {
    /// Whether `at` has come. If not, the engine will be woken then.
    pub fn rung(&mut self, at: Time) -> bool {
        if at > self.now {
            self.next = Some(self.next.map_or(at, |next| next.min(at)));
        }
        at <= self.now
    }
}
