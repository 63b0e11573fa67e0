//! One credential that expires: when to renew it, when to ask whether it still lives, and when to replace it.

use std::time::{Duration, Instant};

use tracing::{debug, info};

use super::attempts::{Attempts, VaultTiming};
use super::call::{Outcome, Owner, Revocation, TokenId, VaultCall, VaultJob, VaultReply};
use super::error::VaultErrorKind;
use super::lifetime::Renewable;
use super::session::Session;
use super::token::HeldToken;
use super::ttl::{self, Ttl};
use crate::config::{Token, duration};
use crate::model::vault::Query;

/// Vault counts in whole seconds, so a lookup may give this much less than is left.
const ROUNDING: Duration = Duration::from_secs(2);

pub struct Lease {
    pub serial: u64,
    pub term: Ttl,
    pub renew: Option<Renewable>,
    /// The token that it dies with.
    pub token: Option<TokenId>,
    pub attempts: Attempts,
    /// When to ask whether it has been revoked. Unset if Vault can't be asked.
    check_at: Option<Instant>,
    /// It is from an earlier run, and is handed out only once Vault has said that it is worth starting on.
    pub is_unconfirmed: bool,
    /// It is a token, which Vault has yet to accept from this host. It may be bound to another.
    is_untried: bool,
}

impl Lease {
    pub fn new(
        serial: u64,
        now: Instant,
        term: Ttl,
        renew: Option<Renewable>,
        token: Option<TokenId>,
        poll: Duration,
    ) -> Self {
        let is_untried = matches!(renew, Some(Renewable::Token(_)));
        let check_at = (renew.is_some() || token.is_some()).then(|| if is_untried { now } else { now + poll });
        Self { serial, term, renew, token, attempts: Attempts::default(), check_at, is_unconfirmed: false, is_untried }
    }

    /// The same, as an earlier run left it.
    pub fn inherited(self, now: Instant) -> Self {
        Self { check_at: Some(now), is_unconfirmed: true, is_untried: false, ..self }
    }

    /// Brings the next check forward to `at`.
    pub fn check_by(&mut self, at: Instant) {
        self.check_at = self.check_at.map(|next| next.min(at));
    }

    /// A replaced lease is only kept alive.
    pub fn stop_checks(&mut self) {
        self.check_at = None;
    }

    pub fn is_alive(&self, now: Instant, session: &Session) -> bool {
        now < self.term.ends() && self.token.is_none_or(|token| session.is_alive(token))
    }

    /// Whether its token was replaced, so that whoever did that may revoke it at any moment.
    pub fn has_lost_token(&self, session: &Session) -> bool {
        self.token.is_some_and(|token| Some(token) != session.current() && !session.is_parked(token))
    }

    pub fn replace_at(&self, session: &Session) -> Instant {
        let own = if self.may_renew(session) { self.term.replace_at() } else { self.term.replace_unrenewed_at() };
        let parked = self.token.filter(|token| session.is_parked(*token) && Some(*token) != session.current());
        parked.and_then(|token| session.held(token)?.replace_at()).map_or(own, |at| at.min(own))
    }

    /// When it stops working unless it is renewed, if that is known.
    pub fn ends(&self, now: Instant, session: &Session) -> Option<Instant> {
        if !self.is_alive(now, session) {
            return Some(now);
        }
        let own = Some(self.term.ends()).filter(|_| self.term.length() < ttl::LONGEST);
        self.token.and_then(|id| session.end_of(id)).into_iter().chain(own).min()
    }

    pub fn revocation(&self, session: &Session) -> Option<Revocation> {
        Some(Revocation { what: self.renew.clone()?, token: self.sender(session).1 })
    }

    /// When the next renewal or check is due.
    pub fn upkeep_at(&self, session: &Session) -> Option<Instant> {
        let at = self.renew_at(session).into_iter().chain(self.check_at).min()?;
        self.attempts.allow(at).filter(|at| *at < self.term.ends())
    }

    /// For when `upkeep_at` has come.
    pub fn upkeep(&mut self, now: Instant, query: &Query, session: &Session) -> VaultJob {
        let is_limited = self.parent(session).is_some_and(|held| held.uses.is_some());
        let call = match &self.renew {
            Some(what) if self.renew_at(session).is_some_and(|at| at <= now) => {
                VaultCall::Renew { what: what.clone(), length: self.term.length(), left: self.term.left(now) }
            }
            Some(Renewable::Lease(id)) if !is_limited || (self.is_unconfirmed && self.may_renew(session)) => {
                VaultCall::LookUpLease(id.clone())
            }
            _ => VaultCall::Probe,
        };
        self.attempts.start();
        let (id, token) = self.sender(session);
        VaultJob {
            owner: Owner::Lease { query: query.clone(), serial: self.serial, token: id },
            call,
            token,
            asked: now,
        }
    }

    pub fn upkeep_finished(
        &mut self,
        now: Instant,
        query: &Query,
        job: &VaultJob,
        outcome: Outcome,
        timing: &mut VaultTiming,
    ) {
        let is_renewal = matches!(job.call, VaultCall::Renew { .. });
        match outcome {
            Ok(reply) => {
                let left = if let VaultReply::Grant(Some(grant)) = reply { Some(grant.left) } else { None };
                if is_renewal {
                    debug!("{query}: renewed a lease for {}", duration::display(left.unwrap_or_default()));
                    self.term.renewed(job.asked, left.unwrap_or_default());
                } else if let Some(left) = left.filter(|left| left.saturating_add(ROUNDING) < self.term.left(now)) {
                    self.term.observe(job.asked, left);
                }
                self.check_at = self.check_at.map(|_| now + timing.poll);
                self.is_untried = false;
                self.attempts.succeeded(now);
            }
            Err(fault) => {
                debug!("{query}: could not {} a lease: {}", if is_renewal { "renew" } else { "check" }, fault.cause);
                let is_gone = matches!(fault.kind, VaultErrorKind::Gone | VaultErrorKind::BadToken);
                if is_gone && (is_renewal || !self.is_untried) {
                    self.term.renewal_failed(&fault);
                    self.term.observe(job.asked, Duration::ZERO);
                } else if is_renewal {
                    self.term.renewal_failed(&fault);
                    if !fault.is_transient() {
                        info!("{query}: its lease will be replaced, as it can't be renewed: {}", fault.cause);
                    }
                } else if !fault.is_transient() {
                    // The policy may lack the right. Then only a renewal tells.
                    self.check_at = None;
                }
                let is_transient = fault.is_transient();
                self.attempts.failed(now, fault.during("can't renew its lease"), timing);
                self.attempts.hurry(now, &self.term);
                if is_transient {
                    return;
                }
            }
        }
        self.is_unconfirmed &= self.term.replace_at() <= now;
    }

    fn renew_at(&self, session: &Session) -> Option<Instant> {
        self.term.renew_at().filter(|_| self.renew.is_some() && self.may_renew(session))
    }

    /// A token renews itself, but a lease takes a use of the token that it hangs on.
    fn may_renew(&self, session: &Session) -> bool {
        matches!(self.renew, Some(Renewable::Token(_))) || !self.parent(session).is_some_and(HeldToken::is_spent)
    }

    fn parent<'a>(&self, session: &'a Session) -> Option<&'a HeldToken> {
        session.held(self.token?)
    }

    /// The token that requests about it carry, and its ID if it is one of becalm's.
    fn sender(&self, session: &Session) -> (Option<TokenId>, Option<Token>) {
        match &self.renew {
            Some(Renewable::Token(own)) => (None, Some(own.clone())),
            _ => (self.token, self.token.and_then(|id| session.token(id))),
        }
    }
}
