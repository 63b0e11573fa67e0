//! A clock that runs through the host's suspend, as leases and certificates do. `Instant` and tokio's timers stop.

use std::time::{Duration, Instant};

use nix::time::{ClockId, clock_gettime};

/// How soon a resume is noticed, and the shortest suspend that counts as one.
const TICK: Duration = Duration::from_secs(2);

pub struct Clock {
    /// Reads the time since the host booted, suspends included.
    since_boot: fn() -> Duration,
    start: (tokio::time::Instant, Duration),
    /// The time spent suspended, as of the last resume that was reported.
    suspended: Duration,
}

impl Clock {
    pub fn new() -> Self {
        // Linux has had this clock since 2.6.39.
        Self::on(|| clock_gettime(ClockId::CLOCK_BOOTTIME).map(Duration::from).unwrap_or_default())
    }

    fn on(since_boot: fn() -> Duration) -> Self {
        Self { since_boot, start: (tokio::time::Instant::now(), since_boot()), suspended: Duration::ZERO }
    }

    /// Comparable only with other readings of this clock.
    pub fn now(&self) -> Instant {
        self.start.0.into_std() + self.elapsed()
    }

    /// Returns at `moment`, or with true soon after the host resumes.
    pub async fn sleep_until(&mut self, moment: Instant) -> bool {
        loop {
            let suspended = self.elapsed().saturating_sub(self.start.0.elapsed());
            if suspended >= self.suspended + TICK {
                self.suspended = suspended;
                return true;
            }
            match moment.saturating_duration_since(self.now()) {
                Duration::ZERO => return false,
                left => tokio::time::sleep(left.min(TICK)).await,
            }
        }
    }

    fn elapsed(&self) -> Duration {
        (self.since_boot)().saturating_sub(self.start.1)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::LazyLock;

    use super::*;

    static BOOT: LazyLock<tokio::time::Instant> = LazyLock::new(tokio::time::Instant::now);
    const HOUR: Duration = Duration::from_secs(3600);

    #[tokio::test(start_paused = true)]
    async fn a_suspend_counts_as_time_and_its_end_is_noticed_within_a_tick() {
        // The host sleeps for an hour, 11 seconds in.
        let mut clock = Clock::on(|| BOOT.elapsed() + HOUR * u32::from(BOOT.elapsed().as_secs() >= 11));
        let start = clock.now();
        assert!(clock.sleep_until(start + HOUR * 2).await);
        assert_eq!((BOOT.elapsed().as_secs(), (clock.now() - start - HOUR).as_secs()), (12, 12));
        assert!(!clock.sleep_until(start + HOUR * 2).await);
        assert_eq!(BOOT.elapsed().as_secs(), HOUR.as_secs());
    }
}
