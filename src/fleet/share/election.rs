//! Whether the reader is alive, and when to try for its lock. Pure: what the store shows and the time go in.
//!
//! No two hosts' clocks are compared. A reader is alive while the sequence number of its manifest is seen to rise.

use std::time::{Duration, Instant};

use super::format::Manifest;
use crate::client::backoff::Backoff;
use crate::config::Retry;

/// How often a reader writes its manifest, if nothing changes, and renews its lock.
pub const HEARTBEAT: Duration = Duration::from_secs(3);
/// Shared data is not used for longer than this without a new manifest. The lock lasts as long.
pub const STALE_AFTER: Duration = Duration::from_secs(10);
/// Replicas try for the lock at random times within this, so that few of them collide.
const SPREAD: Duration = Duration::from_millis(300);
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// What a manifest says about its reader.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Liveness {
    /// It was written just now.
    Fresh,
    /// It was seen before.
    Unchanged,
    /// It is the first to be seen, or older than the one before, so it may be of any age.
    Unknown,
}

pub struct Election {
    /// Of the last manifest. Zero if the store had none, and unset before the first look.
    sequence: Option<u64>,
    campaign_at: Instant,
    backoff: Backoff,
    rng: fastrand::Rng,
}

impl Election {
    /// The first try for the lock is at `campaign_at`.
    pub fn new(campaign_at: Instant, seed: u64) -> Self {
        let backoff = Backoff::with_defaults(Retry::default(), FIRST_PAUSE, LONGEST_PAUSE, seed);
        Self { sequence: None, campaign_at, backoff, rng: fastrand::Rng::with_seed(seed) }
    }

    pub fn saw(&mut self, now: Instant, manifest: &Manifest) -> Liveness {
        match self.sequence.replace(manifest.sequence) {
            Some(last) if last == manifest.sequence => Liveness::Unchanged,
            Some(last) if last < manifest.sequence => {
                let patience = if manifest.resigned { Duration::ZERO } else { STALE_AFTER };
                self.campaign_at = now + patience + SPREAD.mul_f64(self.rng.f64());
                self.backoff.succeed();
                Liveness::Fresh
            }
            _ => Liveness::Unknown,
        }
    }

    /// The store has no manifest.
    pub fn saw_none(&mut self, now: Instant) {
        if self.sequence.replace(0).is_some_and(|last| last > 0) {
            self.campaign_at = self.campaign_at.min(now + SPREAD.mul_f64(self.rng.f64()));
        }
    }

    /// When to try for the lock.
    pub fn campaign_at(&self) -> Instant {
        self.campaign_at
    }

    /// A try has failed.
    pub fn lost(&mut self, now: Instant) {
        self.campaign_at = self.campaign_at.max(now + self.backoff.fail().unwrap_or(LONGEST_PAUSE));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn manifest(sequence: u64) -> Manifest {
        Manifest { sequence, ..Manifest::default() }
    }

    #[test]
    fn only_a_sequence_that_is_seen_to_rise_shows_a_live_reader() {
        use Liveness::{Fresh, Unchanged, Unknown};
        let now = Instant::now();
        let mut election = Election::new(now, 1);
        let seen = [7, 7, 8, 3, 4].map(|sequence| election.saw(now, &manifest(sequence)));
        assert_eq!(seen, [Unknown, Unchanged, Fresh, Unknown, Fresh]);
        election.saw_none(now);
        assert_eq!(election.saw(now, &manifest(1)), Fresh);
    }

    #[test]
    fn nobody_tries_for_the_lock_while_the_reader_is_alive() {
        let mut now = Instant::now();
        let mut election = Election::new(now, 1);
        election.saw_none(now);
        assert_eq!(election.campaign_at(), now);
        for sequence in 1..100 {
            election.saw(now, &manifest(sequence));
            election.lost(now);
            now += HEARTBEAT;
            assert!(election.campaign_at() > now + HEARTBEAT);
        }
    }

    #[test]
    fn a_reader_that_resigns_or_whose_manifest_is_deleted_is_replaced_at_once() {
        let (now, resigned) = (Instant::now(), Manifest { resigned: true, ..manifest(3) });
        for last in [Some(&resigned), None] {
            let mut election = Election::new(now, 1);
            [1, 2].into_iter().for_each(|sequence| _ = election.saw(now, &manifest(sequence)));
            match last {
                Some(manifest) => _ = election.saw(now, manifest),
                None => election.saw_none(now),
            }
            assert!(election.campaign_at() <= now + SPREAD);
        }
    }

    #[test]
    fn a_lock_that_stays_taken_is_tried_every_few_seconds() {
        let start = Instant::now();
        let mut election = Election::new(start, 1);
        (0..100).for_each(|_| election.lost(election.campaign_at()));
        assert!((240..=500).contains(&(election.campaign_at() - start).as_secs()));
    }
}
