//! When to read a secret again that has no lease.

use std::time::{Duration, Instant};

use super::lifetime::Lifetime;

/// The shortest pause between reads of something that is expected any moment.
const EAGER: Duration = Duration::from_millis(500);
/// Vault looks for due rotations every 5 s, but starts a schedule's countdown again on the second.
const ROTATION_DELAY: Duration = Duration::from_secs(10);
/// An older version that Vault gives for this long is no lag: a backup was restored.
pub const LONGEST_LAG: Duration = Duration::from_secs(300);

pub struct Poll {
    pub next: Instant,
    /// When Vault will next change the secret.
    pub rotates: Option<Instant>,
    /// That time was still ahead at the last read.
    is_counting_down: bool,
    /// Since when a change has been looked for, as when the secret is absent or its rotation is late.
    expected: Option<Instant>,
    /// Since when every read has given an older version.
    behind: Option<Instant>,
}

/// What a read gave, beside the last one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reading {
    Absent,
    Same,
    New,
}

impl Poll {
    pub fn after(
        last: Option<&Self>,
        reading: Reading,
        lifetime: &Lifetime,
        [asked, now]: [Instant; 2],
        interval: Duration,
    ) -> Self {
        let (rotates, longest) = match *lifetime {
            // The first read may fall between a rotation's time and the rotation.
            Lifetime::Rotating(left) if last.is_none() => (asked.checked_add(left), left.min(ROTATION_DELAY)),
            Lifetime::Rotating(left) => (asked.checked_add(left), left),
            Lifetime::Static { advised } => (None, advised.unwrap_or(interval)),
            _ => (None, interval),
        };
        let is_due = |last: &&Self| last.rotates.is_some_and(|at| at <= now + Duration::from_secs(1));
        let has_come_due = last.filter(is_due).is_some_and(|last| last.is_counting_down);
        let since = last.and_then(|last| last.expected).filter(|_| !has_come_due);
        let is_late = reading == Reading::Same && rotates.is_some() && (has_come_due || since.is_some());
        let expected = (reading == Reading::Absent || longest.is_zero() || is_late).then(|| since.unwrap_or(now));
        let pause = match expected {
            Some(since) if longest.is_zero() => slowing(since, now),
            Some(since) => slowing(since, now).min(longest),
            None => longest,
        };
        Self { next: now + pause.min(interval), rotates, is_counting_down: !longest.is_zero(), expected, behind: None }
    }

    /// A read gave an older version than the one that is held. Returns true while that is put down to a node that lags.
    pub fn put_down_to_lag(&mut self, now: Instant, interval: Duration) -> bool {
        let since = *self.behind.get_or_insert(now);
        self.next = now + slowing(since, now).min(interval);
        now < since + LONGEST_LAG
    }
}

fn slowing(since: Instant, now: Instant) -> Duration {
    ((now - since) / 4).max(EAGER)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn after_a_rotation_that_never_came_the_next_is_looked_for_as_eagerly() {
        let (start, interval) = (Instant::now(), Duration::from_secs(60));
        let (mut now, mut last, mut reads) = (start, None, Vec::new());
        while now < start + Duration::from_secs(7210) {
            let left = Duration::from_secs((3600.0 - (now - start).as_secs_f64() % 3600.0) as u64);
            let poll = Poll::after(last.as_ref(), Reading::Same, &Lifetime::Rotating(left), [now, now], interval);
            reads.push((now - start).as_secs());
            (now, last) = (poll.next, Some(poll));
        }
        for due in [3600, 7200] {
            assert!(reads.iter().filter(|at| (due..due + 5).contains(*at)).count() >= 4, "{due}");
        }
        assert!(reads.len() < 180, "{}", reads.len());
    }
}
