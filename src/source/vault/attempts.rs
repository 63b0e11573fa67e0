//! Keeps one kind of request from overlapping itself, or from coming again too soon after a failure.

use std::time::{Duration, Instant};

use super::error::{VaultError, VaultErrorKind};
use super::ttl::{self, Grant, Ttl};
use crate::client::backoff::Backoff;
use crate::config::{Config, Retry};

const FIRST_PAUSE: Duration = Duration::from_millis(250);
/// Short, so that a recovery is noticed within seconds.
const LONGEST_IN_OUTAGE: Duration = Duration::from_secs(3);
/// A refusal lasts until a person acts, and each one fills the audit log.
const LONGEST_WHEN_REFUSED: Duration = Duration::from_secs(15);
/// Vault locks a role for every host after five failed logins, and forgets a failure after 15 minutes. Each further
/// failure doubles this, up to about ten hours.
const AFTER_BAD_CREDENTIAL: Duration = Duration::from_secs(20 * 60);
/// A standby that lags rejects a new credential in the same words as a wrong one. So the first rejections are followed
/// by these pauses, which leaves two of the five failures unspent.
const WHILE_STANDBY_LAGS: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(5)];
const SHORTEST: Duration = Duration::from_millis(100);

/// The settings that timing depends on, and its random numbers.
pub struct VaultTiming {
    pub poll: Duration,
    pub lead: Duration,
    retry: Retry,
    login_retry: Retry,
    rng: fastrand::Rng,
}

impl VaultTiming {
    pub fn new(config: &Config, seed: u64) -> Self {
        Self {
            poll: config.vault.poll.clamp(SHORTEST, ttl::LONGEST),
            lead: ttl::lead(config),
            retry: config.vault.connection.retry,
            login_retry: config.vault.login_retry.unwrap_or(config.vault.connection.retry),
            rng: fastrand::Rng::with_seed(seed),
        }
    }

    pub fn term(&mut self, asked: Instant, grant: Grant) -> Ttl {
        Ttl::new(asked, grant, self.lead, &mut self.rng)
    }

    fn backoff(&mut self, retry: Retry, is_transient: bool) -> Backoff {
        let longest = if is_transient { LONGEST_IN_OUTAGE } else { LONGEST_WHEN_REFUSED };
        Backoff::with_defaults(retry, FIRST_PAUSE, longest.min(self.poll), self.rng.u64(..))
    }
}

/// Counts a failure, and gives the time of the next try and whether the retries are used up.
fn next_try(now: Instant, backoff: &mut Backoff) -> (Instant, bool) {
    let pause = backoff.fail();
    (now + pause.unwrap_or(LONGEST_IN_OUTAGE).clamp(SHORTEST, ttl::LONGEST), pause.is_none())
}

#[derive(Debug, Default)]
pub struct Attempts {
    busy: bool,
    backoff: Option<Backoff>,
    exhausted: bool,
    /// How many times in a row Vault has called a credential wrong.
    bad_credentials: usize,
    not_before: Option<Instant>,
    fault: Option<VaultError>,
}

impl Attempts {
    /// When a request that is wanted at this time may go. `None` while one is under way.
    pub fn allow(&self, wanted: Instant) -> Option<Instant> {
        (!self.busy).then(|| self.not_before.map_or(wanted, |earliest| earliest.max(wanted)))
    }

    pub fn is_busy(&self) -> bool {
        self.busy
    }

    /// Why the last request failed, if it did.
    pub fn fault(&self) -> Option<&VaultError> {
        self.fault.as_ref()
    }

    pub fn is_exhausted(&self) -> bool {
        self.exhausted
    }

    pub fn start(&mut self) {
        self.busy = true;
    }

    /// Even success has a least pause, so that no answer, however odd, makes a tight loop.
    pub fn succeeded(&mut self, now: Instant) {
        *self = Self { not_before: Some(now + SHORTEST), ..Self::default() };
    }

    /// Ends a request without taking note of its `fault`, if that may only be a standby's lag. Returns true if so.
    pub fn forgive_lag(&mut self, now: Instant, fault: &VaultError) -> bool {
        let pause =
            WHILE_STANDBY_LAGS.get(self.bad_credentials).filter(|_| fault.kind == VaultErrorKind::BadCredential);
        let Some(pause) = pause else { return false };
        if self.bad_credentials == 0 {
            tracing::info!("{}; trying again, as a standby may not know the credential yet", fault.cause);
        }
        self.bad_credentials += 1;
        self.busy = false;
        self.not_before = Some(now + *pause);
        true
    }

    pub fn failed(&mut self, now: Instant, fault: VaultError, timing: &mut VaultTiming) {
        self.fail(now, fault, timing.retry, timing);
    }

    /// Like `failed`, for a step towards a token.
    pub fn login_failed(&mut self, now: Instant, fault: VaultError, timing: &mut VaultTiming) {
        self.fail(now, fault, timing.login_retry, timing);
    }

    /// The request worked, but did not help. It is not counted against the retries.
    pub fn put_off(&mut self, fault: VaultError, until: Instant) {
        *self = Self { not_before: Some(until), fault: Some(fault), ..Self::default() };
    }

    fn fail(&mut self, now: Instant, fault: VaultError, retry: Retry, timing: &mut VaultTiming) {
        if self.forgive_lag(now, &fault) {
            return;
        }
        let is_alike = self.fault.as_ref().is_some_and(|last| last.is_transient() == fault.is_transient());
        let mut backoff =
            self.backoff.take().filter(|_| is_alike).unwrap_or_else(|| timing.backoff(retry, fault.is_transient()));
        let (mut at, mut exhausted) = next_try(now, &mut backoff);
        let mut bad_credentials = self.bad_credentials;
        if fault.kind == VaultErrorKind::BadCredential {
            at = now + AFTER_BAD_CREDENTIAL * (1 << (bad_credentials - WHILE_STANDBY_LAGS.len()).min(5));
            bad_credentials += 1;
            exhausted = retry.attempts.is_some();
        }
        let fault = self.fault.take().filter(|last| last.is_like(&fault)).or(Some(fault));
        *self = Self { busy: false, backoff: Some(backoff), exhausted, bad_credentials, not_before: Some(at), fault };
    }

    /// Leaves room for several more tries before `term` ends.
    pub fn hurry(&mut self, now: Instant, term: &Ttl) {
        if now < term.ends() && self.fault.as_ref().is_none_or(|fault| fault.kind != VaultErrorKind::BadCredential) {
            self.not_before = self.not_before.min(Some(now + (term.left(now) / 4).max(SHORTEST)));
        }
    }

    /// Sets the earliest time of the next try, as when the cause of a failure may have gone.
    pub fn resume_at(&mut self, at: Instant) {
        self.not_before = Some(at);
    }

    /// There is a new credential. If the last one used up the quick tries, standbys are given time to learn of it.
    pub fn credential_changed(&mut self, now: Instant) {
        let has_one_try = self.bad_credentials >= WHILE_STANDBY_LAGS.len();
        self.resume_at(if has_one_try { now + WHILE_STANDBY_LAGS[0] * 2 } else { now });
    }

    /// What failed is no longer wanted.
    pub fn reset(&mut self) {
        *self = Self { busy: self.busy, ..Self::default() };
    }
}
