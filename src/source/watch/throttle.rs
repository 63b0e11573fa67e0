//! Slows all requests to a server that limits their rate. The gap between them grows with each refusal, and shrinks
//! ever faster while there is none.

use std::time::{Duration, Instant};

use crate::client::Response;

const FIRST_GAP: Duration = Duration::from_millis(50);
const SHORTEST_GAP: Duration = Duration::from_millis(1);
const FIRST_PAUSE: Duration = Duration::from_millis(250);
/// Of gaps, and of pauses that the server has not asked for.
const LONGEST: Duration = Duration::from_secs(3);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(600);
/// So many refusals with nothing let through between them are an outage.
const STALLED_AFTER: u32 = 3;

#[derive(Debug, Default)]
pub(super) struct Throttle {
    /// Zero while the server is not known to limit the rate.
    gap: Duration,
    next: Option<Instant>,
    /// Requests since the last refusal. A blocking query that is let through says nothing for a long time, so these
    /// are counted as they start.
    started: u32,
    refused_at: Option<Instant>,
    refusals_in_a_row: u32,
}

impl Throttle {
    /// Lets one request start, or says when to ask again.
    pub fn admit(&mut self, now: Instant) -> Result<(), Instant> {
        if let Some(next) = self.next.filter(|next| *next > now) {
            return Err(next);
        }
        self.started = self.started.saturating_add(1);
        self.gap =
            Some(self.gap * (256 - self.started.min(128)) / 256).filter(|gap| *gap >= SHORTEST_GAP).unwrap_or_default();
        self.next = Some(now + self.gap);
        Ok(())
    }

    /// Takes in a refusal of the request that began at `started`. Those that were under way together count as one.
    pub fn refused(&mut self, now: Instant, started: Instant) {
        if self.refused_at.is_some_and(|refused_at| started <= refused_at) {
            return;
        }
        if self.started > 1 || self.gap.is_zero() {
            (self.gap, self.refusals_in_a_row) = ((self.gap * 3 / 2).clamp(FIRST_GAP, LONGEST), 0);
        }
        self.pause(now, (FIRST_PAUSE * (1 << self.refusals_in_a_row.min(8))).clamp(self.gap, LONGEST));
        (self.started, self.refused_at) = (0, Some(now));
        self.refusals_in_a_row = self.refusals_in_a_row.saturating_add(1);
    }

    /// No request starts for this long.
    pub fn pause(&mut self, now: Instant, pause: Duration) {
        self.next = self.next.max(Some(now + pause.min(LONGEST_RETRY_AFTER)));
    }

    /// Whether the last refusal was one of several in a row.
    pub fn is_stalled(&self) -> bool {
        self.refusals_in_a_row >= STALLED_AFTER
    }
}

/// How long a 429 or a 503 asks its client to stay away. A date is measured by the server's clock, if that is given.
pub(super) fn retry_after(response: &Response, now: impl FnOnce() -> jiff::Timestamp) -> Option<Duration> {
    let text = response.header("retry-after").filter(|_| matches!(response.status, 429 | 503))?.trim();
    let date = |text: &str| jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text).ok();
    text.parse().ok().map(Duration::from_secs).or_else(|| {
        date(text)?.duration_since(response.header("date").and_then(date).unwrap_or_else(now)).try_into().ok()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);

    /// Gets `count` requests past a server that takes one in every `every`. Gives the time taken and the refusals.
    fn serve(throttle: &mut Throttle, now: &mut Instant, count: u32, every: Duration) -> (Duration, u32) {
        let (start, mut free_at, mut served, mut refused) = (*now, *now, 0, 0);
        while served < count {
            if let Err(next) = throttle.admit(*now) {
                *now = next;
            } else if *now >= free_at {
                (free_at, served) = (*now + every, served + 1);
            } else {
                throttle.refused(*now + MS, *now);
                refused += 1;
            }
        }
        (*now - start, refused)
    }

    #[test]
    fn requests_settle_near_the_servers_rate_with_few_refusals() {
        for every in [20 * MS, 200 * MS, 1000 * MS] {
            let (taken, refused) = serve(&mut Throttle::default(), &mut Instant::now(), 300, every);
            assert!(taken < every * 300 * 5 / 2 && refused < 45, "{every:?}: {taken:?}, {refused} refused");
        }
    }

    #[test]
    fn a_server_without_a_limit_is_not_slowed_and_a_limit_that_is_lifted_is_soon_forgotten() {
        let (mut throttle, mut now) = (Throttle::default(), Instant::now());
        assert_eq!(serve(&mut throttle, &mut now, 1000, Duration::ZERO), (Duration::ZERO, 0));
        serve(&mut throttle, &mut now, 100, 200 * MS);
        assert!(serve(&mut throttle, &mut now, 1000, Duration::ZERO).0 < 8000 * MS);
    }

    #[test]
    fn a_server_that_refuses_everything_is_asked_ever_more_rarely_and_its_return_is_quick() {
        let (mut throttle, mut now) = (Throttle::default(), Instant::now());
        let end = now + 60_000 * MS;
        let mut requests = 0;
        while now < end {
            match throttle.admit(now) {
                Ok(()) => (requests, ()) = (requests + 1, throttle.refused(now + MS, now)),
                Err(next) => now = next,
            }
        }
        assert!(requests < 25 && throttle.is_stalled(), "{requests}");
        assert!(serve(&mut throttle, &mut now, 1000, Duration::ZERO).0 < 5000 * MS);
    }

    #[test]
    fn requests_that_were_under_way_together_count_as_one_refusal() {
        let (mut throttle, now) = (Throttle::default(), Instant::now());
        (0..32).for_each(|_| throttle.admit(now).unwrap());
        (0..32).for_each(|_| throttle.refused(now + MS, now));
        assert_eq!((throttle.admit(now + MS), throttle.is_stalled()), (Err(now + MS + FIRST_PAUSE), false));
    }

    #[test]
    fn retry_after_is_seconds_or_a_date_and_holds_back_every_request() {
        let read = |status, value: &'static str| {
            let headers = [("retry-after", value), ("date", "Sun, 06 Nov 1994 08:49:30 GMT")];
            let headers = headers.into_iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
            retry_after(&Response { status, headers: headers.collect(), body: "".into() }, jiff::Timestamp::now)
        };
        assert_eq!([read(429, "7"), read(503, "Sun, 06 Nov 1994 08:49:37 GMT")], [Some(7000 * MS); 2]);
        assert_eq!([read(200, "7"), read(429, "soon"), read(429, "Sun, 06 Nov 1994 08:00:00 GMT")], [None; 3]);
        let (mut throttle, now) = (Throttle::default(), Instant::now());
        throttle.pause(now, Duration::MAX);
        throttle.refused(now, now);
        assert_eq!(throttle.admit(now), Err(now + LONGEST_RETRY_AFTER));
    }
}
