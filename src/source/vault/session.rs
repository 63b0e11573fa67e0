//! Which token to use: when to log in, unwrap, look up and renew.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use tracing::{debug, info, warn};

use super::attempts::{Attempts, VaultTiming, next_try};
use super::call::{Outcome, Owner, Revocation, TokenId, VaultCall, VaultJob, VaultReply};
use super::error::{VaultError, VaultErrorKind};
use super::lifetime::Renewable;
use super::ttl::{Grant, Ttl};
use crate::client::backoff::Backoff;
use crate::config::{Token, duration};

/// The least time between two lookups of a token.
const LOOKUP_GAP: Duration = Duration::from_secs(1);
/// Tokens that keep dying younger than this are replaced ever more slowly.
const YOUNG: Duration = Duration::from_secs(60);

/// What the settings, or a file that they name, give for a token.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Offer {
    /// The credentials for a login are there, or have changed.
    Login,
    Plain(Token),
    Wrapped(Token),
    /// Requests go without a token, which suits a proxy that adds its own.
    Anonymous,
    /// Why there is none just now.
    Missing(String),
}

pub struct Session {
    renew: bool,
    /// Where the next token comes from.
    offer: Option<Offer>,
    /// Counts offers, so that a late answer about an earlier one is known.
    offers: u64,
    /// Since when the offer has been waiting to be taken up.
    wanted: Option<Instant>,
    attempts: Attempts,
    current: Option<TokenId>,
    /// The current token, and the earlier ones that leases still hang on.
    held: BTreeMap<TokenId, HeldToken>,
    taken: u64,
    /// The last current token that was found dead.
    last_dead: Option<Token>,
    /// Set while tokens keep dying young.
    deaths: Option<Backoff>,
}

struct HeldToken {
    token: Option<Token>,
    since: Instant,
    term: Option<Ttl>,
    attempts: Attempts,
    looked_up: Instant,
    /// Something hints that it is dead.
    suspect: bool,
    /// A lookup has worked, so a denial of one means death. Older Vaults say no more than that.
    may_look_up: bool,
    end_announced: bool,
    /// When Vault made it, for a token that a proxy adds.
    created: Option<u64>,
}

impl Session {
    pub fn new(renew: bool) -> Self {
        Self {
            renew,
            offer: None,
            offers: 0,
            wanted: None,
            attempts: Attempts::default(),
            current: None,
            held: BTreeMap::new(),
            taken: 0,
            last_dead: None,
            deaths: None,
        }
    }

    /// The token in use stays so until the offered one has proved good.
    pub fn offer(&mut self, now: Instant, offer: Offer, timing: &mut VaultTiming) {
        let in_use = self.current.and_then(|id| self.held.get(&id)).map(|held| held.token.clone());
        if offer == Offer::Login && self.logs_in() {
            // New credentials are no reason to give up a good token, only to try again sooner.
            return self.attempts.credential_changed(now);
        }
        // An agent may remove its file for a moment, and whoever reads one may remove it for good.
        if matches!(offer, Offer::Anonymous | Offer::Missing(_)) && (in_use.is_some() || self.wanted.is_some()) {
            return;
        }
        (self.offers, self.attempts, self.wanted) = (self.offers + 1, Attempts::default(), None);
        match &offer {
            Offer::Plain(token) if in_use == Some(Some(token.clone())) => {}
            Offer::Login | Offer::Plain(_) | Offer::Wrapped(_) => self.wanted = Some(now),
            // A proxy may add a token of its own, whose end is the end of the leases too.
            Offer::Anonymous => self.take(now, now, None, None, timing).suspect = true,
            Offer::Missing(cause) => {
                self.attempts.failed(now, VaultError::new(VaultErrorKind::Rejected, cause), timing)
            }
        }
        self.offer = Some(offer);
    }

    pub fn current(&self) -> Option<TokenId> {
        self.current
    }

    /// The token for a fetch. There is none while its successor is expected, as a lease would be replaced at once.
    pub fn usable(&self, now: Instant) -> Option<TokenId> {
        let held = self.held.get(&self.current?)?;
        let has_ended = self.logs_in() && held.term.as_ref().is_some_and(|term| term.ends() <= now);
        let is_awaited = self.attempts.fault().is_none()
            && (self.attempts.is_busy() || self.next_token_at().is_some_and(|at| at <= now));
        self.current.filter(|_| !has_ended && !is_awaited)
    }

    pub fn token(&self, id: TokenId) -> Option<Token> {
        self.held.get(&id)?.token.clone()
    }

    pub fn is_alive(&self, id: TokenId) -> bool {
        self.held.contains_key(&id)
    }

    /// When a token ends unless it is renewed, if that is known.
    pub fn end_of(&self, id: TokenId) -> Option<Instant> {
        Some(self.held.get(&id)?.term.as_ref()?.ends())
    }

    /// The tokens that becalm logged in for. One that it was given may be in use elsewhere.
    pub fn revocations(&self) -> Vec<Revocation> {
        let own = self.held.values().filter_map(|held| held.token.clone()).filter(|_| self.logs_in());
        own.map(|token| Revocation { what: Renewable::Token(token.clone()), token: Some(token) }).collect()
    }

    /// How the search for a token is going.
    pub fn attempts(&self) -> &Attempts {
        &self.attempts
    }

    /// Lets go of the earlier tokens that are not needed.
    pub fn retain(&mut self, is_needed: impl Fn(TokenId) -> bool) {
        self.held.retain(|id, _| self.current == Some(*id) || is_needed(*id));
    }

    pub fn retime(&mut self, timing: &VaultTiming) {
        self.held.values_mut().filter_map(|held| held.term.as_mut()).for_each(|term| term.set_lead(timing.lead));
    }

    /// Every time at which a job comes due.
    pub fn times(&self) -> impl Iterator<Item = Instant> {
        let upkeep = self.held.iter().filter_map(|(id, held)| held.next(self.current == Some(*id)));
        upkeep.map(|(at, _)| at).chain(self.next_token_at())
    }

    pub fn next_job(&mut self, now: Instant) -> Option<VaultJob> {
        let current = self.current;
        for (id, held) in &mut self.held {
            if let Some((_, call)) = held.next(current == Some(*id)).filter(|(at, _)| *at <= now) {
                held.attempts.start();
                let call = match (call, &held.term, &held.token) {
                    (Upkeep::Renew, Some(term), Some(token)) => VaultCall::Renew {
                        what: Renewable::Token(token.clone()),
                        length: term.length(),
                        left: term.left(now),
                    },
                    _ => VaultCall::LookUp,
                };
                return Some(VaultJob { owner: Owner::Token(*id), call, token: held.token.clone(), asked: now });
            }
        }
        self.next_token_at().filter(|at| *at <= now)?;
        let (call, token) = match self.offer.as_ref()? {
            Offer::Login => (VaultCall::LogIn, None),
            Offer::Plain(token) => (VaultCall::LookUp, Some(token.clone())),
            Offer::Wrapped(token) => (VaultCall::Unwrap, Some(token.clone())),
            Offer::Anonymous | Offer::Missing(_) => return None,
        };
        self.attempts.start();
        Some(VaultJob { owner: Owner::NextToken { offers: self.offers }, call, token, asked: now })
    }

    /// The outcome of a step towards the next token.
    pub fn acquire_finished(
        &mut self,
        now: Instant,
        job: VaultJob,
        offers: u64,
        outcome: Outcome,
        timing: &mut VaultTiming,
    ) {
        if offers != self.offers {
            return;
        }
        let (token, grant, looked_up) = match (&job.call, outcome) {
            // A wrapper opens once, so from here on the offer is what it held.
            (VaultCall::Unwrap, Ok(VaultReply::Token(token, _))) => {
                return self.offer(now, Offer::Plain(token), timing);
            }
            (VaultCall::LogIn, Ok(VaultReply::Token(token, grant))) => (Some(token), grant, false),
            (VaultCall::LookUp, Ok(VaultReply::Grant(grant) | VaultReply::Lookup(grant, _))) => {
                (job.token, grant, true)
            }
            // A token need not have the right to look itself up.
            (VaultCall::LookUp, Err(fault)) if fault.kind == VaultErrorKind::Denied && job.token != self.last_dead => {
                debug!("the Vault token may not look itself up, so it is taken to last");
                (job.token, None, false)
            }
            (_, outcome) => return self.acquire_failed(now, &job.call, outcome.err(), timing),
        };
        let is_first = self.taken == 0;
        let held = self.take(now, job.asked, token, grant, timing);
        (held.may_look_up, held.suspect) = (looked_up, job.call == VaultCall::LogIn);
        let life = grant.map_or_else(
            || "has no known end".to_owned(),
            |grant| format!("is good for {}", duration::display(grant.left)),
        );
        match job.call {
            VaultCall::LogIn if is_first => info!("logged in to Vault; the token {life}"),
            VaultCall::LogIn => {
                info!("logged in to Vault again, as the token was near or past its end; the new one {life}")
            }
            _ if is_first => debug!("the Vault token {life}"),
            _ => info!("using a new Vault token, which {life}"),
        }
    }

    /// The outcome of a renewal or a lookup of a token that is held.
    pub fn upkeep_finished(
        &mut self,
        now: Instant,
        job: &VaultJob,
        id: TokenId,
        outcome: Outcome,
        timing: &mut VaultTiming,
    ) {
        let is_replaceable = self.logs_in() || self.current != Some(id);
        let Some(held) = self.held.get_mut(&id) else { return };
        let is_lookup = job.call == VaultCall::LookUp;
        if is_lookup {
            held.looked_up = now;
        }
        let is_proxys = held.token.is_none();
        match outcome {
            Ok(VaultReply::Lookup(grant, created)) if is_proxys && held.created != Some(created) => {
                held.attempts.succeeded(now);
                held.suspect = false;
                if held.created.is_none() {
                    (held.created, held.term) =
                        (Some(created), grant.map(|grant| timing.term(job.asked, grant.fixed())));
                } else if self.current == Some(id) {
                    info!("the proxy before Vault has a new token");
                    self.take(now, job.asked, None, grant.map(Grant::fixed), timing).created = Some(created);
                }
                return;
            }
            Ok(reply) => {
                let left = match reply {
                    VaultReply::Grant(Some(grant)) | VaultReply::Lookup(Some(grant), _) => grant.left,
                    _ => Duration::ZERO,
                };
                held.attempts.succeeded(now);
                held.suspect = false;
                held.may_look_up |= is_lookup && !is_proxys;
                match &mut held.term {
                    Some(term) if !is_lookup => {
                        debug!("renewed the Vault token for {}", duration::display(left));
                        term.renewed(job.asked, left);
                    }
                    Some(term) if term.renew_at().is_none() => term.observe(job.asked, left),
                    _ => {}
                }
            }
            Err(fault)
                if (fault.kind == VaultErrorKind::BadToken && !is_proxys)
                    || (is_lookup && held.may_look_up && fault.kind == VaultErrorKind::Denied) =>
            {
                return self.discard_dead(now, id, timing);
            }
            Err(fault) => {
                debug!("could not {} the Vault token: {}", if is_lookup { "look up" } else { "renew" }, fault.cause);
                held.suspect = if is_lookup { held.suspect && fault.is_transient() } else { !fault.is_transient() };
                let term = held.term.as_mut().filter(|_| !is_lookup);
                held.attempts.failed(now, fault.clone(), timing);
                if let Some(term) = term {
                    term.renewal_failed(&fault);
                    held.attempts.hurry(now, term);
                }
            }
        }
        // Whoever renews a token that we don't is trusted to replace it too.
        if self.renew && !is_replaceable && !is_proxys {
            held.announce_end(now);
        }
    }

    /// Takes note of a fault that a request with this token met.
    pub fn note_error(&mut self, now: Instant, id: TokenId, fault: &VaultError, timing: &mut VaultTiming) {
        match (fault.kind, self.held.get_mut(&id).filter(|held| held.token.is_some())) {
            (VaultErrorKind::BadToken, Some(_)) => self.discard_dead(now, id, timing),
            (VaultErrorKind::Denied, Some(held)) => held.suspect |= held.may_look_up,
            _ => {}
        }
    }

    fn logs_in(&self) -> bool {
        self.offer == Some(Offer::Login)
    }

    fn next_token_at(&self) -> Option<Instant> {
        let term = self.current.and_then(|id| self.held.get(&id)?.term.as_ref());
        self.attempts.allow(self.wanted.or(term.filter(|_| self.logs_in()).map(Ttl::replace_at))?)
    }

    fn take(
        &mut self,
        now: Instant,
        asked: Instant,
        token: Option<Token>,
        grant: Option<Grant>,
        timing: &mut VaultTiming,
    ) -> &mut HeldToken {
        let term = grant.map(|grant| timing.term(asked, Grant { renewable: grant.renewable && self.renew, ..grant }));
        self.taken += 1;
        let id = TokenId(self.taken);
        let held = HeldToken {
            token,
            since: now,
            term,
            attempts: Attempts::default(),
            looked_up: now,
            suspect: false,
            may_look_up: false,
            end_announced: false,
            created: None,
        };
        (self.current, self.wanted) = (Some(id), None);
        self.attempts.succeeded(now);
        self.held.entry(id).or_insert(held)
    }

    fn acquire_failed(&mut self, now: Instant, call: &VaultCall, fault: Option<VaultError>, timing: &mut VaultTiming) {
        let fault = fault.unwrap_or_else(VaultError::garbled);
        if self.attempts.forgive_lag(now, &fault) {
            return;
        }
        let fault = match (call, fault) {
            (VaultCall::LogIn, fault) if fault.kind == VaultErrorKind::BadCredential => {
                fault.during("can't log in, and won't try again soon unless the credential changes")
            }
            (VaultCall::LogIn, fault) => fault.during("can't log in"),
            (VaultCall::Unwrap, fault) => fault.during("can't unwrap the token"),
            (_, fault) if fault.kind == VaultErrorKind::Denied => VaultError::bad_token(),
            (_, fault) => fault,
        };
        // With no token at all, the secrets that wait for one report the fault.
        if self.current.is_some()
            && fault.kind != VaultErrorKind::Down
            && !self.attempts.fault().is_some_and(|last| *last == fault || last.is_like(&fault))
        {
            warn!("keeping the old Vault token, as there is no new one: {}", fault.cause);
        }
        let is_transient = fault.is_transient();
        self.attempts.failed(now, fault, timing);
        if !is_transient {
            // A wrapper won't open at a second try.
            self.wanted.take_if(|_| *call == VaultCall::Unwrap);
        } else if let Some(term) = self.current.and_then(|id| self.held.get(&id)?.term.as_ref()) {
            self.attempts.hurry(now, term);
        }
    }

    fn discard_dead(&mut self, now: Instant, id: TokenId, timing: &mut VaultTiming) {
        let Some(held) = self.held.remove(&id) else { return };
        if self.current.take_if(|current| *current == id).is_none() {
            return;
        }
        self.last_dead = held.token;
        if self.wanted.is_some() || self.attempts.is_busy() || self.attempts.fault().is_some() {
            // The search for the next one is already on.
            self.wanted = self.wanted.or(self.logs_in().then_some(now));
            return;
        }
        // Without a login, the same token is tried now and then, in case Vault comes to know it again.
        self.wanted = Some(now);
        if !self.logs_in() {
            self.attempts.failed(now, VaultError::bad_token(), timing);
        }
        match self.deaths.as_mut().filter(|_| now - held.since < YOUNG) {
            Some(backoff) => self.attempts.resume_at(next_try(now, backoff).0),
            None => self.deaths = Some(timing.backoff(false)),
        }
    }
}

#[derive(Clone, Copy)]
enum Upkeep {
    Renew,
    LookUp,
}

impl HeldToken {
    fn next(&self, is_current: bool) -> Option<(Instant, Upkeep)> {
        let soonest = self.looked_up + LOOKUP_GAP;
        let (at, upkeep) = match (&self.term, self.term.as_ref().and_then(Ttl::renew_at)) {
            (_, renew_at) if self.suspect && renew_at.is_none_or(|at| soonest < at) => (soonest, Upkeep::LookUp),
            (_, Some(at)) => (at, Upkeep::Renew),
            // Only Vault knows whether someone else has renewed it.
            (Some(term), None) if is_current => {
                (soonest.max(self.looked_up + term.left(self.looked_up) / 2), Upkeep::LookUp)
            }
            _ => return None,
        };
        Some((self.attempts.allow(at)?, upkeep))
    }

    fn announce_end(&mut self, now: Instant) {
        let Some(term) = self.term.as_ref().filter(|term| term.renew_at().is_none()) else { return };
        if term.replace_at() <= now && !std::mem::replace(&mut self.end_announced, true) {
            let left = duration::display(term.left(now));
            warn!(
                "the Vault token ends in {left}, and its leases with it: it can't be renewed, and no new one has come"
            );
        }
    }
}
