//! One query: its answer, when to fetch it again, and the leases behind it.

use std::time::{Duration, Instant};

use tracing::{debug, info, warn};

use super::attempts::{Attempts, VaultTiming};
use super::call::{Outcome, Owner, Revocation, TokenId, VaultCall, VaultJob, VaultReply};
use super::cert_store::CertRequest;
use super::error::{VaultError, VaultErrorKind};
use super::handover::{HandedLease, HandedTerm};
use super::lease::Lease;
use super::lifetime::{self, Lifetime};
use super::poll::{LONGEST_LAG, Poll, Reading};
use super::session::Session;
use crate::config::duration;
use crate::model::vault::Query;
use crate::model::{Answer, Update, WatchId};

/// How many replaced leases of one query are kept alive.
const MOST_REPLACED: usize = 8;

pub struct SecretEntry {
    query: Query,
    watches: Vec<LastUpdate>,
    /// When it was last watched or unwatched.
    pub touched: Instant,
    held: Option<(Answer, Life)>,
    /// The old task may hold one of these yet.
    replaced: Vec<Lease>,
    leases_made: u64,
    attempts: Attempts,
    /// The token of the fetch that is under way.
    fetching_with: Option<TokenId>,
    /// The disk has yet to be searched for a certificate.
    may_reuse: bool,
    /// What that search found, if the watches have yet to be told.
    spare: Option<Answer>,
    /// Only a fetch that began at this time or later will do.
    refresh_at: Option<Instant>,
}

/// What one watch was last told.
struct LastUpdate {
    id: WatchId,
    update: Option<Update>,
    answer: Option<Answer>,
    ends: Option<Instant>,
}

enum Life {
    Polled(Poll),
    Leased(Box<Lease>),
    Lasting,
}

impl SecretEntry {
    pub fn new(now: Instant, query: Query) -> Self {
        Self {
            may_reuse: CertRequest::of(&query).is_some(),
            query,
            watches: Vec::new(),
            touched: now,
            held: None,
            replaced: Vec::new(),
            leases_made: 0,
            attempts: Attempts::default(),
            fetching_with: None,
            spare: None,
            refresh_at: None,
        }
    }

    pub fn watch(&mut self, now: Instant, id: WatchId) {
        self.watches.push(LastUpdate { id, update: None, answer: None, ends: None });
        self.touched = now;
    }

    pub fn unwatch(&mut self, now: Instant, id: WatchId) {
        self.watches.retain(|watch| watch.id != id);
        self.touched = now;
    }

    pub fn refresh(&mut self, now: Instant) {
        (self.refresh_at, self.may_reuse) = (Some(now), false);
        self.attempts.resume_at(now);
    }

    /// Asks now whether its lease has been revoked.
    pub fn check(&mut self, now: Instant) {
        if let Some((_, Life::Leased(lease))) = &mut self.held {
            lease.check_by(now);
        }
    }

    /// Whoever was told how long is left may have counted on a clock that stood still.
    pub fn resumed(&mut self) {
        self.watches.iter_mut().for_each(|watch| watch.ends = None);
    }

    pub fn revocations(&self, now: Instant, session: &Session) -> impl Iterator<Item = Revocation> {
        let leases = self.current_lease().into_iter().chain(&self.replaced);
        leases.filter(move |lease| lease.is_alive(now, session)).filter_map(|lease| lease.revocation(session))
    }

    /// Its lease, if the next run could go on with it. A certificate is found on disk instead.
    pub fn hand_over(&self, now: Instant, session: &Session) -> Option<HandedLease> {
        let (Answer::Secret(secret), Life::Leased(lease)) = self.held.as_ref()? else { return None };
        let is_usable = lease.is_alive(now, session) && lease.token.is_none_or(|id| Some(id) == session.current());
        (is_usable && !self.query.issues_certificate()).then_some(())?;
        Some(HandedLease {
            query: self.query.clone(),
            secret: secret.clone(),
            renew: lease.renew.clone()?,
            dies_with_token: lease.token.is_some(),
            term: HandedTerm::of(&lease.term),
        })
    }

    /// Takes up a lease that an earlier run got with the token `token`.
    pub fn inherit(&mut self, now: Instant, handed: HandedLease, token: TokenId, timing: &mut VaultTiming) {
        self.leases_made += 1;
        let (term, token) = (timing.term(now, handed.term.grant(now)), handed.dies_with_token.then_some(token));
        let lease = Lease::new(self.leases_made, now, term, Some(handed.renew), token, timing.poll).inherited(now);
        self.held = Some((Answer::Secret(handed.secret), Life::Leased(Box::new(lease))));
    }

    /// Whether it is only a remembered result.
    pub fn is_idle(&self) -> bool {
        !self.is_watched() && !self.attempts.is_busy()
    }

    fn is_watched(&self) -> bool {
        !self.watches.is_empty()
    }

    /// Drops what has expired, and tells whether anything is left that is worth keeping. With no watch, that is only
    /// what a fetch would not give again, and only while a new watch could be answered with it.
    pub fn prune(&mut self, now: Instant, session: &Session) -> bool {
        self.replaced.retain(|lease| lease.is_alive(now, session));
        if !self.is_watched() {
            self.held.take_if(|(_, life)| match life {
                Life::Polled(_) => true,
                Life::Leased(lease) => lease.has_lost_token(session) || lease.replace_at(session) <= now,
                Life::Lasting => false,
            });
        }
        self.held.is_some() || !self.is_idle()
    }

    pub fn needs(&self, token: TokenId) -> bool {
        self.fetching_with == Some(token) || self.leases().any(|lease| lease.token == Some(token))
    }

    /// A new token may succeed where the last was refused.
    pub fn token_changed(&mut self, now: Instant) {
        if self.attempts.fault().is_some() {
            self.attempts.resume_at(now);
        }
    }

    /// What is read with a dead token is no longer fresh, and its watches should hear so now.
    pub fn token_died(&mut self, now: Instant) {
        if let Some((_, Life::Polled(poll))) = &mut self.held {
            poll.next = now;
        }
    }

    /// Vault knows the token after all, so a refusal may have come from a node that did not yet.
    pub fn token_proven(&mut self) {
        if self.attempts.fault().is_some_and(VaultError::blames_token) {
            self.attempts.reset();
        }
    }

    pub fn retime(&mut self, now: Instant, timing: &VaultTiming) {
        match &mut self.held {
            Some((_, Life::Polled(poll))) => poll.next = poll.next.min(now + timing.poll),
            Some((_, Life::Leased(lease))) => {
                lease.term.set_lead(timing.lead);
                lease.check_by(now + timing.poll);
            }
            _ => {}
        }
    }

    /// Every time at which a job comes due.
    pub fn times(&self, session: &Session) -> impl Iterator<Item = Instant> {
        self.leases().filter_map(|lease| lease.upkeep_at(session)).chain(self.fetch_at(session))
    }

    pub fn fetch_at(&self, session: &Session) -> Option<Instant> {
        self.attempts.allow(self.due_at(session)?)
    }

    /// Whether its next fetch can go with what the session has.
    pub fn may_fetch(&self, now: Instant, session: &Session) -> bool {
        self.may_reuse || (session.usable(now).is_some() && (session.may_fetch() || self.query.needs_no_request()))
    }

    /// The first job for a certificate is to search the disk, which needs no token.
    pub fn fetch(&mut self, now: Instant, session: &Session) -> VaultJob {
        let query = self.query.clone();
        let token = session.usable(now).filter(|_| !self.may_reuse);
        let call = if std::mem::take(&mut self.may_reuse) {
            VaultCall::ReuseCert(query.clone())
        } else {
            VaultCall::Fetch(query.clone())
        };
        self.attempts.start();
        self.fetching_with = token;
        VaultJob {
            owner: Owner::Secret { query, token },
            call,
            token: token.and_then(|id| session.token(id)),
            asked: now,
        }
    }

    /// A renewal or a check of a lease, if one is due.
    pub fn next_upkeep(&mut self, now: Instant, session: &Session) -> Option<VaultJob> {
        let is_due =
            |lease: &Lease| lease.upkeep_at(session).is_some_and(|at| at <= now) && lease.is_alive(now, session);
        let serial = self.leases().find(|lease| is_due(lease))?.serial;
        let query = self.query.clone();
        Some(self.lease_mut(serial)?.upkeep(now, &query, session))
    }

    pub fn upkeep_finished(
        &mut self,
        now: Instant,
        job: &VaultJob,
        serial: u64,
        outcome: Outcome,
        timing: &mut VaultTiming,
    ) {
        let query = self.query.clone();
        if let Some(lease) = self.lease_mut(serial) {
            lease.upkeep_finished(now, &query, job, outcome, timing);
        }
    }

    pub fn fetched(
        &mut self,
        now: Instant,
        job: &VaultJob,
        outcome: Outcome,
        session: &Session,
        timing: &mut VaultTiming,
    ) {
        let token = self.fetching_with.take();
        match outcome {
            Ok(VaultReply::Fetched(answer, lifetime)) => {
                self.attempts.succeeded(now);
                let is_refresh = self.refresh_at.take_if(|at| *at <= job.asked).is_some();
                let held = match lifetime {
                    Lifetime::Expiring { grant, renew, dies_with_token } => {
                        self.leases_made += 1;
                        let (term, token) = (timing.term(job.asked, grant), token.filter(|_| dies_with_token));
                        let lease = Lease::new(self.leases_made, now, term, renew, token, timing.poll);
                        if !is_refresh && self.keeps_lease_over(&lease, now, session, timing.poll) {
                            return;
                        }
                        (answer, Life::Leased(Box::new(lease)))
                    }
                    Lifetime::Lasting => (answer, Life::Lasting),
                    _ if self.keeps_version_over(&answer, now, timing.poll) => return,
                    _ => self.polled(answer, &lifetime, [job.asked, now], timing.poll),
                };
                if let Some((_, Life::Leased(old))) = self.held.replace(held) {
                    self.retire(now, *old, is_refresh, session);
                }
            }
            Ok(reply) => {
                self.attempts = Attempts::default();
                if let VaultReply::Spare(answer) = reply {
                    self.spare = Some(answer);
                }
            }
            Err(fault) => {
                self.attempts.failed(now, fault, timing);
                if let Some((_, Life::Leased(lease))) = &self.held {
                    self.attempts.hurry(now, &lease.term);
                }
            }
        }
    }

    /// A replacement that ends no later is not worth a restart. Each further try makes another, so they are few.
    fn keeps_lease_over(&mut self, new: &Lease, now: Instant, session: &Session, poll: Duration) -> bool {
        let Some(old) = self.current_lease().filter(|old| old.is_alive(now, session) && !old.is_unconfirmed) else {
            return false;
        };
        let is_vain = !new.term.is_renewable() && new.token == old.token && !new.term.outlasts(&old.term);
        if is_vain {
            let cause = if self.query.issues_certificate() {
                "a new certificate ends no later than the one in use; its CA may be about to expire"
            } else {
                "a new one ends no later than the one in use"
            };
            let until = (now + (old.term.left(now) / 2).max(poll)).min(old.term.ends());
            self.attempts.put_off(VaultError::new(VaultErrorKind::Rejected, cause), until);
        }
        is_vain
    }

    fn keeps_version_over(&mut self, new: &Answer, now: Instant, interval: Duration) -> bool {
        let (Some((Answer::Secret(old), Life::Polled(poll))), Answer::Secret(new)) = (&mut self.held, new) else {
            return false;
        };
        if !lifetime::is_older(new, old) {
            return false;
        }
        let is_lag = poll.put_down_to_lag(now, interval);
        if is_lag {
            debug!("{}: passing over an older version, as a node may lag", self.query);
        } else {
            let time = duration::display(LONGEST_LAG);
            warn!(topic = "source", "{}: going back to an older version, as Vault has given it for {time}", self.query);
        }
        is_lag
    }

    fn polled(&self, answer: Answer, lifetime: &Lifetime, times: [Instant; 2], interval: Duration) -> (Answer, Life) {
        let (old, last) = match &self.held {
            Some((old, Life::Polled(poll))) => (Some(old), Some(poll)),
            _ => (None, None),
        };
        let (answer, reading) = match (old, answer) {
            (_, Answer::Absent) => (Answer::Absent, Reading::Absent),
            (Some(Answer::Secret(old)), Answer::Secret(new)) if lifetime::is_same(old, &new, lifetime) => {
                (Answer::Secret(old.clone()), Reading::Same)
            }
            (_, answer) => (answer, Reading::New),
        };
        (answer, Life::Polled(Poll::after(last, reading, lifetime, times, interval)))
    }

    /// Tells each watch what it does not know yet.
    pub fn notify(&mut self, now: Instant, session: &Session, mut send: impl FnMut(WatchId, Update)) {
        if let Some(spare) = self.spare.take() {
            self.watches.iter().for_each(|watch| send(watch.id, Update::Spare(spare.clone())));
        }
        let is_due = self.due_at(session).is_some_and(|at| at <= now);
        if !is_due && self.attempts.fault().is_some() {
            // A renewal has made the replacement needless.
            self.attempts.reset();
        }
        let news = self.news(now, is_due, session);
        let ends = match &self.held {
            Some((_, Life::Leased(lease))) => lease.ends(now, session),
            Some((_, Life::Polled(poll))) => poll.rotates,
            _ => None,
        };
        for watch in &mut self.watches {
            if let Some(news) = news.as_ref().filter(|news| watch.update.as_ref() != Some(news)) {
                if let Update::Answer(answer) = news {
                    (watch.answer, watch.ends) = (Some(answer.clone()), None);
                }
                send(watch.id, watch.update.insert(news.clone()).clone());
            }
            let is_about_held = watch.answer.as_ref() == self.held.as_ref().map(|(answer, _)| answer);
            let is_news = |ends: &Instant| watch.ends.is_none_or(|told| told.max(now) != now.max(*ends));
            if let Some(ends) = ends.filter(|ends| is_about_held && is_news(ends)) {
                watch.ends = Some(ends);
                send(watch.id, Update::Expires(ends.saturating_duration_since(now)));
            }
        }
    }

    /// What the watches should know, or `None` to leave them with what they were last told.
    fn news(&self, now: Instant, is_due: bool, session: &Session) -> Option<Update> {
        let lacks_token = is_due && !self.attempts.is_busy() && !self.may_fetch(now, session);
        if let Some((fault, is_exhausted)) = lacks_token.then(|| session.obstacle()).flatten() {
            return Some(report(fault, is_exhausted));
        }
        if let Some(mut fault) = self.attempts.fault().cloned() {
            if fault.blames_token() && session.is_in_doubt() {
                return None;
            }
            let holder = session.current_token().and_then(|held| held.holder.as_ref());
            if let Some(holder) = holder.filter(|_| fault.kind == VaultErrorKind::Denied) {
                fault.cause += &format!("; the request was made with {holder}");
            }
            return Some(report(fault, self.attempts.is_exhausted()));
        }
        let (answer, life) = self.held.as_ref()?;
        if let Life::Leased(lease) = life {
            if let Some(fault) = lease.attempts.fault().filter(|fault| fault.is_transient()) {
                return Some(report(fault.clone(), false));
            }
            // What is about to be replaced is no sign that a fault has passed, and what has ended is no answer.
            let is_told = self.watches.iter().all(|watch| watch.update.is_some());
            if lease.is_unconfirmed || (is_due && (!lease.is_alive(now, session) || is_told)) {
                return None;
            }
        }
        Some(Update::Answer(answer.clone()))
    }

    fn due_at(&self, session: &Session) -> Option<Instant> {
        match self.held.as_ref().map(|(_, life)| life) {
            _ if !self.is_watched() => None,
            None => Some(self.touched),
            _ if self.refresh_at.is_some() => self.refresh_at,
            Some(Life::Polled(poll)) => Some(poll.next),
            Some(Life::Leased(lease)) if lease.has_lost_token(session) => Some(self.touched),
            // Whoever reads a sink needs a token with uses to spare.
            Some(Life::Leased(lease)) if self.query.needs_no_request() && lease.token != session.current() => {
                Some(self.touched)
            }
            Some(Life::Leased(lease)) => Some(lease.replace_at(session)),
            Some(Life::Lasting) => None,
        }
    }

    fn retire(&mut self, now: Instant, mut old: Lease, is_refresh: bool, session: &Session) {
        let why = match old.ends(now, session).map(|end| end.saturating_duration_since(now)) {
            _ if is_refresh => "a refresh was asked for".to_owned(),
            _ if self.query.reads_own_token() => "there is a new token".to_owned(),
            _ if old.has_lost_token(session) => "the token that held its lease was replaced".to_owned(),
            None | Some(Duration::ZERO) => "the last one has expired or was revoked".to_owned(),
            Some(left) => format!("the last one ends in {}", duration::display(left)),
        };
        info!("{}: fetched anew, as {why}", self.query);
        old.stop_checks();
        self.replaced.push(old);
        if self.replaced.len() > MOST_REPLACED {
            self.replaced.remove(0);
        }
    }

    fn current_lease(&self) -> Option<&Lease> {
        if let Some((_, Life::Leased(lease))) = &self.held { Some(lease) } else { None }
    }

    /// Those to keep alive: with no watch, none.
    fn leases(&self) -> impl Iterator<Item = &Lease> {
        self.current_lease().into_iter().chain(&self.replaced).filter(|_| self.is_watched())
    }

    fn lease_mut(&mut self, serial: u64) -> Option<&mut Lease> {
        let current = if let Some((_, Life::Leased(lease))) = &mut self.held { Some(&mut **lease) } else { None };
        current.into_iter().chain(&mut self.replaced).find(|lease| lease.serial == serial)
    }
}

fn report(VaultError { kind, cause }: VaultError, is_exhausted: bool) -> Update {
    match kind {
        _ if is_exhausted => Update::GaveUp(cause),
        VaultErrorKind::Down | VaultErrorKind::Failed => Update::Unreachable(cause),
        VaultErrorKind::Invalid => Update::Invalid(cause),
        _ => Update::Refused(cause),
    }
}
