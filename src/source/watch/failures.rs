//! What has gone wrong with a watch since its last good call, and when it tries again.

use std::time::Duration;

use crate::client::backoff::Backoff;
use crate::client::{Error, ErrorKind, Fault, Response};

/// How often a request is turned away before that is reported. The budget usually mends it sooner.
const QUIET_TRIES: u8 = 5;
const QUIET_PAUSE: Duration = Duration::from_millis(100);
/// Each try at an answer past the size limit costs the server that much work.
const TOO_LARGE_PAUSE: Duration = Duration::from_secs(4);
/// The pause of a watch that has given up and is still asked for more, as a hint is.
const GIVEN_UP_PAUSE: Duration = Duration::from_secs(60);
/// After a silence, tries are brief, so that a recovery is not slept through. The second, and every eighth after it,
/// is long: for a slow server, and for a newer Consul, which takes up to 14 s to say that it has no leader.
const BRIEF_TRY: Duration = Duration::from_secs(4);
const LONG_TRY: Duration = Duration::from_secs(15);
/// Only an agent's stream goes over gRPC, whose errors these are. The agent takes the code off some.
const STREAM_ERRORS: [&str; 2] = ["rpc error: code =", "unknown service subscribe."];

/// How a call failed, as far as that bears on the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum FailureKind {
    Cut,
    /// The server is at its limit of connections.
    Crowded,
    RateLimited,
    /// The server has refused several requests in a row for their rate, though they were far apart.
    Overloaded,
    Silent,
    TooLarge,
    /// A Consul agent has no stream to answer from, as when its servers have streaming off.
    Stream,
    Other,
}

impl FailureKind {
    pub fn of(outcome: &Result<Response, Error>) -> Self {
        match outcome {
            Ok(response) if response.status == 500 && STREAM_ERRORS.iter().any(|it| response.says(it)) => Self::Stream,
            Ok(response) if response.status != 429 => Self::Other,
            // Only the body tells the two limits apart.
            Ok(response) if response.says("concurrent connections") => Self::Crowded,
            Ok(_) => Self::RateLimited,
            Err(error) => match error.kind {
                ErrorKind::TurnedAway => Self::Crowded,
                ErrorKind::Cut => Self::Cut,
                ErrorKind::Timeout => Self::Silent,
                ErrorKind::TooLarge => Self::TooLarge,
                _ => Self::Other,
            },
        }
    }
}

#[derive(Default)]
pub(super) struct Failures {
    /// Whether the fault that was reported is a refusal. Unset while none was reported.
    pub refused: Option<bool>,
    /// A connection ended without an answer, so the server may have been replaced.
    pub cut: bool,
    /// The server has been away, or has lost data.
    pub upset: bool,
    quiet_tries: u8,
    silences: u32,
}

impl Failures {
    /// One cut connection, or a few that are turned away, are not reported. Gives the pause before the next try.
    /// `jitter` is from 0 to 1.
    pub fn retry_quietly(&mut self, kind: FailureKind, jitter: f64) -> Option<Duration> {
        let pause = match kind {
            FailureKind::Cut if !self.cut => Duration::ZERO,
            FailureKind::Crowded if self.quiet_tries < QUIET_TRIES => {
                self.quiet_tries += 1;
                QUIET_PAUSE.mul_f64(f64::from(1 << self.quiet_tries) * (1.0 + jitter) / 4.0)
            }
            _ => return None,
        };
        // A proxy in front of a server that is restarting also turns connections away.
        self.cut = true;
        Some(pause)
    }

    /// Gives the fault to report, and the pause before the next try.
    pub fn fail(&mut self, kind: FailureKind, fault: Fault, backoff: &mut Backoff) -> (Fault, Duration) {
        let refused = matches!(fault, Fault::Refused(_) | Fault::Invalid(_));
        self.refused = Some(refused);
        self.upset |= !refused && kind != FailureKind::Overloaded;
        self.silences = if kind == FailureKind::Silent { self.silences.saturating_add(1) } else { 0 };
        match (backoff.fail(), kind) {
            (None, _) => (fault.give_up(), GIVEN_UP_PAUSE),
            (Some(pause), FailureKind::TooLarge) => (fault, pause.max(TOO_LARGE_PAUSE)),
            // The silence was a pause already.
            (Some(pause), FailureKind::Silent) => (fault, pause.saturating_sub(BRIEF_TRY)),
            (Some(pause), _) => (fault, pause),
        }
    }

    /// How long to wait for the next answer, if not for the usual time.
    pub fn timeout(&self) -> Option<Duration> {
        (self.silences > 0).then_some(if self.silences % 8 == 2 { LONG_TRY } else { BRIEF_TRY })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Retry;

    #[test]
    fn only_the_first_cut_is_retried_quietly_and_at_once() {
        let mut failures = Failures::default();
        assert_eq!(failures.retry_quietly(FailureKind::Cut, 1.0), Some(Duration::ZERO));
        assert_eq!(failures.retry_quietly(FailureKind::Cut, 1.0), None);
    }

    #[test]
    fn being_turned_away_is_reported_within_seconds() {
        let mut failures = Failures::default();
        let quiet: Duration = std::iter::from_fn(|| failures.retry_quietly(FailureKind::Crowded, 1.0)).sum();
        assert!((1..4).contains(&quiet.as_secs()));
    }

    #[test]
    fn after_a_silence_most_tries_end_within_five_seconds_and_some_suit_a_slow_server() {
        let (mut failures, mut backoff) = (Failures::default(), Backoff::new(Retry::default(), 1));
        let mut next_try = || {
            let (_, pause) = failures.fail(FailureKind::Silent, Fault::Unreachable(String::new()), &mut backoff);
            (pause + failures.timeout().unwrap()).as_secs()
        };
        assert_eq!([(); 9].map(|()| next_try()), [4, 15, 4, 4, 4, 4, 4, 4, 4]);
    }

    #[test]
    fn an_outage_is_an_upset_and_a_refusal_is_not() {
        for (fault, upset) in [(Fault::Unreachable(String::new()), true), (Fault::Refused(String::new()), false)] {
            let mut failures = Failures::default();
            failures.fail(FailureKind::Other, fault, &mut Backoff::new(Retry::default(), 1));
            assert_eq!(failures.upset, upset);
        }
    }

    #[test]
    fn only_a_429_that_speaks_of_connections_is_the_connection_limit() {
        let kind = |body: &'static str| {
            FailureKind::of(&Ok(Response { status: 429, headers: http::HeaderMap::new(), body: body.into() }))
        };
        let cap = "Your IP is issuing too many concurrent connections, please rate limit your calls";
        assert_eq!(kind(cap), FailureKind::Crowded);
        assert_eq!([kind("RPC rate limit exceeded"), kind("")], [FailureKind::RateLimited; 2]);
    }
}
