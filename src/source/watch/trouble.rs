//! What has gone wrong with a watch since its last good call, and when it tries again.

use std::time::{Duration, Instant};

use crate::client::backoff::Backoff;
use crate::client::{Error, ErrorKind, Response};
use crate::source::Fault;

/// How often a request is turned away before that is reported. The budget usually mends it sooner.
const QUIET_TRIES: u8 = 5;
const QUIET_PAUSE: Duration = Duration::from_millis(100);
/// Each try at an answer past the size limit costs the server that much work.
const TOO_LARGE_PAUSE: Duration = Duration::from_secs(4);
/// The pause of a watch that has given up and is still asked for more, as a hint is.
const GIVEN_UP_PAUSE: Duration = Duration::from_secs(60);
/// After a silence, tries are brief, so that a recovery is not slept through. Every eighth is long, for a slow server.
const BRIEF_TRY: Duration = Duration::from_secs(4);
const LONG_TRY: Duration = Duration::from_secs(15);

/// How a call ended, as far as that bears on the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Ending {
    Cut,
    Crowded,
    Silent,
    TooLarge,
    Other,
}

impl Ending {
    pub fn of(outcome: &Result<Response, Error>) -> Self {
        match outcome.as_ref().map(|response| response.status).map_err(|error| error.kind) {
            Ok(429) | Err(ErrorKind::TurnedAway) => Self::Crowded,
            Err(ErrorKind::Cut) => Self::Cut,
            Err(ErrorKind::Timeout) => Self::Silent,
            Err(ErrorKind::TooLarge) => Self::TooLarge,
            _ => Self::Other,
        }
    }
}

#[derive(Default)]
pub(super) struct Trouble {
    pub retry_at: Option<Instant>,
    /// Whether the fault that was reported is a refusal.
    pub refused: Option<bool>,
    /// A connection ended without an answer, so the server may have been replaced.
    pub cut: bool,
    pub upset: bool,
    quiet_tries: u8,
    silences: u32,
}

impl Trouble {
    /// One cut connection, or a few that are turned away, are tried again without a word. `chance` is from 0 to 1.
    pub fn bear_quietly(&mut self, now: Instant, ending: Ending, chance: f64) -> bool {
        let pause = match ending {
            Ending::Cut if !self.cut => Duration::ZERO,
            Ending::Crowded if self.quiet_tries < QUIET_TRIES => {
                self.quiet_tries += 1;
                QUIET_PAUSE.mul_f64(f64::from(1 << self.quiet_tries) * (1.0 + chance) / 4.0)
            }
            _ => return false,
        };
        // A proxy in front of a server that is restarting also turns connections away.
        (self.cut, self.retry_at) = (true, Some(now + pause));
        true
    }

    /// Gives the fault to report.
    pub fn fail(&mut self, now: Instant, ending: Ending, fault: Fault, backoff: &mut Backoff) -> Fault {
        let refused = matches!(fault, Fault::Refused(_));
        self.refused = Some(refused);
        self.upset |= !refused;
        self.silences = if ending == Ending::Silent { self.silences.saturating_add(1) } else { 0 };
        let pause = backoff.fail().map(|pause| match ending {
            Ending::TooLarge => pause.max(TOO_LARGE_PAUSE),
            // The silence was a pause already.
            Ending::Silent => pause.saturating_sub(BRIEF_TRY),
            _ => pause,
        });
        self.retry_at = Some(now + pause.unwrap_or(GIVEN_UP_PAUSE));
        if pause.is_some() { fault } else { fault.give_up() }
    }

    /// How long to wait for the next answer, if not for the usual time.
    pub fn timeout(&self) -> Option<Duration> {
        (self.silences > 0).then_some(if self.silences.is_multiple_of(8) { LONG_TRY } else { BRIEF_TRY })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Retry;

    #[test]
    fn only_the_first_cut_is_borne_quietly_and_is_retried_at_once() {
        let (mut trouble, now) = (Trouble::default(), Instant::now());
        assert!(trouble.bear_quietly(now, Ending::Cut, 1.0) && trouble.retry_at == Some(now));
        assert!(!trouble.bear_quietly(now, Ending::Cut, 1.0));
    }

    #[test]
    fn being_turned_away_is_reported_within_seconds() {
        let (mut trouble, start) = (Trouble::default(), Instant::now());
        while trouble.bear_quietly(trouble.retry_at.unwrap_or(start), Ending::Crowded, 1.0) {}
        assert!((1..4).contains(&(trouble.retry_at.unwrap() - start).as_secs()));
    }

    #[test]
    fn after_a_silence_most_tries_end_within_five_seconds_and_some_suit_a_slow_server() {
        let (mut trouble, mut backoff, now) = (Trouble::default(), Backoff::new(Retry::default(), 1), Instant::now());
        let mut next_try = || {
            trouble.fail(now, Ending::Silent, Fault::Unreachable(String::new()), &mut backoff);
            (trouble.retry_at.unwrap() - now + trouble.timeout().unwrap()).as_secs()
        };
        assert_eq!([(); 9].map(|()| next_try()), [4, 4, 4, 4, 4, 4, 4, 15, 4]);
    }

    #[test]
    fn an_outage_is_an_upset_and_a_refusal_is_not() {
        for (fault, upset) in [(Fault::Unreachable(String::new()), true), (Fault::Refused(String::new()), false)] {
            let mut trouble = Trouble::default();
            trouble.fail(Instant::now(), Ending::Other, fault, &mut Backoff::new(Retry::default(), 1));
            assert_eq!(trouble.upset, upset);
        }
    }
}
