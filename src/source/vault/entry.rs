//! One query: its answer, when to fetch it again, and the leases behind it.

use std::time::{Duration, Instant};

use tracing::{debug, info};

use super::attempts::{Attempts, VaultTiming};
use super::call::{Outcome, Owner, Revocation, TokenId, VaultCall, VaultJob, VaultReply};
use super::cert_store::CertRequest;
use super::error::{VaultError, VaultErrorKind};
use super::lifetime::{self, Lifetime, Renewable};
use super::session::Session;
use super::ttl::Ttl;
use crate::config::duration;
use crate::model::vault::Query;
use crate::model::{Answer, Update, WatchId};

/// How many replaced leases of one query are kept alive.
const MOST_REPLACED: usize = 8;
/// The shortest pause between reads of something that is expected any moment.
const EAGER: Duration = Duration::from_millis(500);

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
    /// `expected`: since when a change has been looked for, as when the secret is absent or its rotation is late.
    Polled {
        next: Instant,
        expected: Option<Instant>,
        rotates: Option<Instant>,
    },
    Leased(Box<Lease>),
    Lasting,
}

struct Lease {
    serial: u64,
    term: Ttl,
    renew: Option<Renewable>,
    /// The token that it dies with.
    token: Option<TokenId>,
    attempts: Attempts,
}

impl Lease {
    fn renew_at(&self) -> Option<Instant> {
        self.renew.as_ref()?;
        self.attempts.allow(self.term.renew_at()?).filter(|at| *at < self.term.ends())
    }

    fn is_alive(&self, now: Instant, session: &Session) -> bool {
        now < self.term.ends() && self.token.is_none_or(|token| session.is_alive(token))
    }

    fn has_lost_token(&self, session: &Session) -> bool {
        self.token.is_some() && self.token != session.current()
    }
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

    /// Whoever was told how long is left may have counted on a clock that stood still.
    pub fn resumed(&mut self) {
        self.watches.iter_mut().for_each(|watch| watch.ends = None);
    }

    pub fn revocations(&self, now: Instant, session: &Session) -> impl Iterator<Item = Revocation> {
        let alive =
            self.current_lease().into_iter().chain(&self.replaced).filter(move |lease| lease.is_alive(now, session));
        alive.filter_map(|lease| {
            let what = lease.renew.clone()?;
            let token = match &what {
                Renewable::Lease(_) => lease.token.and_then(|id| session.token(id)),
                Renewable::Token(own) => Some(own.clone()),
            };
            Some(Revocation { what, token })
        })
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
                Life::Polled { .. } => true,
                Life::Leased(lease) => lease.has_lost_token(session) || lease.term.replace_at() <= now,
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

    pub fn retime(&mut self, now: Instant, timing: &VaultTiming) {
        match &mut self.held {
            Some((_, Life::Polled { next, .. })) => *next = (*next).min(now + timing.poll),
            Some((_, Life::Leased(lease))) => lease.term.set_lead(timing.lead),
            _ => {}
        }
    }

    /// Every time at which a job comes due.
    pub fn times(&self, session: &Session) -> impl Iterator<Item = Instant> {
        self.leases().filter_map(Lease::renew_at).chain(self.fetch_at(session))
    }

    pub fn fetch_at(&self, session: &Session) -> Option<Instant> {
        self.attempts.allow(self.due_at(session)?)
    }

    pub fn may_reuse(&self) -> bool {
        self.may_reuse
    }

    /// The first job for a certificate is to search the disk, which needs no token.
    pub fn fetch(&mut self, now: Instant, session: &Session, token: Option<TokenId>) -> VaultJob {
        let query = self.query.clone();
        let token = token.filter(|_| !self.may_reuse);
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

    pub fn next_renewal(&mut self, now: Instant, session: &Session) -> Option<VaultJob> {
        let is_due = |lease: &Lease| lease.renew_at().is_some_and(|at| at <= now) && lease.is_alive(now, session);
        let serial = self.leases().find(|lease| is_due(lease))?.serial;
        let query = self.query.clone();
        let lease = self.lease_mut(serial)?;
        let what = lease.renew.clone()?;
        lease.attempts.start();
        let (id, token) = match &what {
            Renewable::Lease(_) => (lease.token, lease.token.and_then(|id| session.token(id))),
            Renewable::Token(own) => (None, Some(own.clone())),
        };
        let call = VaultCall::Renew { what, length: lease.term.length(), left: lease.term.left(now) };
        Some(VaultJob { owner: Owner::Lease { query, serial, token: id }, call, token, asked: now })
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
                let answer = match (&self.held, answer) {
                    (Some((Answer::Secret(old), Life::Polled { .. })), Answer::Secret(new)) => {
                        Answer::Secret(if lifetime::is_same(old, &new, &lifetime) { old.clone() } else { new })
                    }
                    (_, answer) => answer,
                };
                let life = self.life(now, job.asked, &answer, lifetime, token, timing);
                if let Some((_, Life::Leased(old))) = self.held.replace((answer, life)) {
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

    pub fn renewed(&mut self, now: Instant, job: &VaultJob, serial: u64, outcome: Outcome, timing: &mut VaultTiming) {
        let query = self.query.clone();
        let Some(lease) = self.lease_mut(serial) else { return };
        match outcome {
            Ok(reply) => {
                let granted = if let VaultReply::Grant(Some(grant)) = reply { grant.left } else { Duration::ZERO };
                debug!("{query}: renewed a lease for {}", duration::display(granted));
                lease.term.renewed(job.asked, granted);
                lease.attempts.succeeded(now);
            }
            Err(fault) => {
                debug!("{query}: could not renew a lease: {}", fault.cause);
                lease.term.renewal_failed(&fault);
                if matches!(fault.kind, VaultErrorKind::Gone | VaultErrorKind::BadToken) {
                    lease.term.observe(job.asked, Duration::ZERO);
                } else if !fault.is_transient() {
                    info!("{query}: its lease will be replaced, as it can't be renewed: {}", fault.cause);
                }
                lease.attempts.failed(now, fault.during("can't renew its lease"), timing);
                lease.attempts.hurry(now, &lease.term);
            }
        }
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
        let lacks_token = is_due && !self.may_reuse && !self.attempts.is_busy() && session.usable(now).is_none();
        let fetching = [lacks_token.then(|| session.attempts()), Some(&self.attempts)];
        let fetching =
            fetching.into_iter().flatten().find_map(|attempts| Some((attempts.fault()?, attempts.is_exhausted())));
        let renewing =
            self.current_lease().and_then(|lease| lease.attempts.fault()).filter(|fault| fault.is_transient());
        let news = match (fetching.or(renewing.map(|fault| (fault, false))), &self.held) {
            (Some((fault, true)), _) => Some(Update::GaveUp(fault.cause.clone())),
            (Some((fault, _)), _) => Some(report(fault)),
            // What is about to be replaced is no sign that a fault has passed, and what has ended is no answer.
            (None, Some((_, Life::Leased(lease))))
                if is_due
                    && (!lease.is_alive(now, session) || self.watches.iter().all(|watch| watch.update.is_some())) =>
            {
                None
            }
            (None, held) => held.as_ref().map(|(answer, _)| Update::Answer(answer.clone())),
        };
        let ends = self.ends(now, session);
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

    /// When the answer stops working, unless it is renewed.
    fn ends(&self, now: Instant, session: &Session) -> Option<Instant> {
        match &self.held.as_ref()?.1 {
            Life::Leased(lease) if !lease.is_alive(now, session) => Some(now),
            Life::Leased(lease) => {
                lease.token.and_then(|id| session.end_of(id)).into_iter().chain([lease.term.ends()]).min()
            }
            Life::Polled { rotates, .. } => *rotates,
            Life::Lasting => None,
        }
    }

    fn due_at(&self, session: &Session) -> Option<Instant> {
        match self.held.as_ref().map(|(_, life)| life) {
            _ if !self.is_watched() => None,
            None => Some(self.touched),
            _ if self.refresh_at.is_some() => self.refresh_at,
            Some(Life::Polled { next, .. }) => Some(*next),
            // The old token may be revoked at any moment, by whoever replaced it.
            Some(Life::Leased(lease)) if lease.has_lost_token(session) => Some(self.touched),
            Some(Life::Leased(lease)) => Some(lease.term.replace_at()),
            Some(Life::Lasting) => None,
        }
    }

    fn life(
        &mut self,
        now: Instant,
        asked: Instant,
        answer: &Answer,
        lifetime: Lifetime,
        token: Option<TokenId>,
        timing: &mut VaultTiming,
    ) -> Life {
        let poll = timing.poll;
        let rotates = if let Lifetime::Rotating(left) = lifetime { asked.checked_add(left) } else { None };
        let within = |time: Duration| Life::Polled { next: now + time.min(poll), expected: None, rotates };
        match lifetime {
            _ if *answer == Answer::Absent || lifetime == Lifetime::Rotating(Duration::ZERO) => {
                let since = match &self.held {
                    Some((_, Life::Polled { expected: Some(since), .. })) => *since,
                    _ => now,
                };
                Life::Polled { next: now + ((now - since) / 4).max(EAGER).min(poll), expected: Some(since), rotates }
            }
            Lifetime::Static { advised } => within(advised.unwrap_or(poll)),
            Lifetime::Rotating(left) => within(left),
            Lifetime::Lasting => Life::Lasting,
            Lifetime::Expiring { grant, renew, dies_with_token } => {
                self.leases_made += 1;
                let (term, token) = (timing.term(asked, grant), token.filter(|_| dies_with_token));
                Life::Leased(Box::new(Lease {
                    serial: self.leases_made,
                    term,
                    renew,
                    token,
                    attempts: Attempts::default(),
                }))
            }
        }
    }

    fn retire(&mut self, now: Instant, old: Lease, is_refresh: bool, session: &Session) {
        let why = match old.term.left(now) {
            _ if is_refresh => "a refresh was asked for".to_owned(),
            _ if old.has_lost_token(session) => "the token that held its lease was replaced".to_owned(),
            Duration::ZERO => "the last one has expired or was revoked".to_owned(),
            left => format!("the last one ends in {}", duration::display(left)),
        };
        info!("{}: fetched anew, as {why}", self.query);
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

fn report(fault: &VaultError) -> Update {
    match fault.kind {
        VaultErrorKind::Down | VaultErrorKind::Failed => Update::Unreachable(fault.cause.clone()),
        VaultErrorKind::Invalid => Update::Invalid(fault.cause.clone()),
        _ => Update::Refused(fault.cause.clone()),
    }
}
