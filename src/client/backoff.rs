//! How long to pause between failed attempts.

use std::time::{Duration, Instant};

use crate::config::Retry;

const FIRST: Duration = Duration::from_millis(250);
/// Short, so that a server's return is noticed within seconds.
const LONGEST: Duration = Duration::from_secs(3);

/// Pauses that double up to a cap. Each is cut by up to a half at random, so that clients drift apart.
#[derive(Clone, Debug)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
    attempts: Option<u32>,
    failures: u32,
    random: fastrand::Rng,
}

impl Backoff {
    pub fn new(retry: Retry, seed: u64) -> Self {
        Self::with_defaults(retry, FIRST, LONGEST, seed)
    }

    /// `first` and `longest` apply where `retry` names none.
    pub fn with_defaults(retry: Retry, first: Duration, longest: Duration, seed: u64) -> Self {
        let given = |pause: Option<Duration>| pause.filter(|pause| !pause.is_zero());
        let first = given(retry.backoff).unwrap_or(first);
        let longest = given(retry.max_backoff).unwrap_or(longest.max(first));
        Self { first, longest, attempts: retry.attempts, failures: 0, random: fastrand::Rng::with_seed(seed) }
    }

    /// Counts a failure, and gives the pause before the next try, or nothing once the retries are used up.
    pub fn fail(&mut self) -> Option<Duration> {
        let full = self.first.saturating_mul(1 << self.failures.min(31)).min(self.longest);
        self.failures = self.failures.saturating_add(1);
        let allowed = self.attempts.is_none_or(|attempts| self.failures <= attempts);
        allowed.then(|| full.mul_f64(1.0 - self.random.f64() / 2.0))
    }

    pub fn succeed(&mut self) {
        self.failures = 0;
    }
}

/// Spaces out the requests of many watches.
#[derive(Clone, Copy, Debug)]
pub struct Pace {
    gap: Duration,
    next: Option<Instant>,
}

impl Pace {
    pub fn new(gap: Duration) -> Self {
        Self { gap, next: None }
    }

    /// Books the next free moment.
    pub fn book(&mut self, now: Instant) -> Instant {
        let at = self.next.map_or(now, |next| next.max(now));
        self.next = Some(at + self.gap);
        at
    }

    /// Forgets the bookings.
    pub fn clear(&mut self) {
        self.next = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_up_to_the_cap_through_a_week_of_failures() {
        let mut backoff = Backoff::new(Retry::default(), 1);
        for failure in 0..300_000 {
            let full = (FIRST * 2u32.pow(failure.min(8))).min(LONGEST);
            assert!((full / 2..=full).contains(&backoff.fail().unwrap()));
        }
        backoff.succeed();
        assert!(backoff.fail().unwrap() <= FIRST);
    }

    #[test]
    fn only_failures_in_a_row_use_up_the_attempts() {
        let mut backoff = Backoff::new(Retry { attempts: Some(2), ..Retry::default() }, 1);
        assert!(backoff.fail().is_some() && backoff.fail().is_some());
        backoff.succeed();
        assert!(backoff.fail().is_some() && backoff.fail().is_some() && backoff.fail().is_none());
    }

    #[test]
    fn a_long_first_pause_lifts_the_default_cap() {
        let retry = Retry { backoff: Some(Duration::from_secs(20)), ..Retry::default() };
        assert!(Backoff::new(retry, 1).fail().unwrap() >= Duration::from_secs(10));
    }

    #[test]
    fn a_pace_spaces_a_crowd_and_does_not_delay_a_lone_request() {
        let (now, gap) = (Instant::now(), Duration::from_millis(10));
        let mut pace = Pace::new(gap);
        assert_eq!([pace.book(now), pace.book(now), pace.book(now)], [now, now + gap, now + 2 * gap]);
        assert_eq!(pace.book(now + 9 * gap), now + 9 * gap);
    }
}
