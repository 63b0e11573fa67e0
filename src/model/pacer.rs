//! Keeps repeated work to a steady pace without delaying a short burst.

use std::ops::{Add, Sub};
use std::time::Duration;

/// Each piece of work costs some time, and the next waits only while more than a credit is owed. `T` is a point in time.
#[derive(Clone, Debug)]
pub struct Pacer<T> {
    paid_until: Option<T>,
}

impl<T> Default for Pacer<T> {
    fn default() -> Self {
        Self { paid_until: None }
    }
}

impl<T: Copy + Ord + Add<Duration, Output = T> + Sub<Duration, Output = T>> Pacer<T> {
    /// Counts work that began at `started`. Time that was idle before it is not saved up.
    pub fn pay(&mut self, started: T, cost: Duration) {
        self.paid_until = Some(self.paid_until.map_or(started, |paid| paid.max(started)) + cost);
    }

    /// When the next piece may start, if not now.
    pub fn not_before(&self, now: T, credit: Duration) -> Option<T> {
        self.paid_until.filter(|paid| *paid > now + credit).map(|paid| paid - credit)
    }
}
