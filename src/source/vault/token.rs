//! One token that becalm holds: its term, its uses, and when to renew it or ask about it.

use std::time::{Duration, Instant};

use tracing::warn;

use super::attempts::Attempts;
use super::call::VaultCall;
use super::lifetime::Renewable;
use super::ttl::Ttl;
use crate::config::{Token, duration};

/// The least time between two lookups of a token.
const LOOKUP_GAP: Duration = Duration::from_secs(1);

pub struct HeldToken {
    /// Unset for the one that a proxy adds.
    pub token: Option<Token>,
    pub since: Instant,
    pub term: Option<Ttl>,
    pub attempts: Attempts,
    /// When it may next be looked up.
    pub look_up_from: Instant,
    /// Something hints that it is dead.
    pub suspect: bool,
    /// A lookup has worked, so a denial of one means death. Older Vaults say no more than that.
    pub may_look_up: bool,
    /// Vault has not been asked about it yet, or a node that may lag has failed to know it.
    pub is_unproven: bool,
    pub holder: Option<String>,
    /// When Vault made it, for a token that a proxy adds.
    pub created: Option<u64>,
    /// How many more requests it may make, if that is limited.
    pub uses: Option<u64>,
    /// Its last use may be spent: no lease hangs on it, and no login would give a token with more.
    pub may_use_up: bool,
    end_announced: bool,
}

impl HeldToken {
    pub fn new(now: Instant, token: Option<Token>, term: Option<Ttl>) -> Self {
        Self {
            token,
            since: now,
            term,
            attempts: Attempts::default(),
            look_up_from: now + LOOKUP_GAP,
            suspect: false,
            may_look_up: false,
            is_unproven: false,
            holder: None,
            created: None,
            uses: None,
            may_use_up: false,
            end_announced: false,
        }
    }

    pub fn looked_up(&mut self, now: Instant) {
        self.look_up_from = now + LOOKUP_GAP;
    }

    /// Whether one more request would revoke it, or it has none left at all.
    pub fn is_spent(&self) -> bool {
        self.uses.is_some_and(|uses| uses <= 1)
    }

    pub fn may_fetch(&self) -> bool {
        !self.is_spent() || (self.uses == Some(1) && self.may_use_up)
    }

    pub fn replace_at(&self) -> Option<Instant> {
        self.term.as_ref().map(|term| if self.is_spent() { term.replace_unrenewed_at() } else { term.replace_at() })
    }

    /// The next call that keeps it alive or finds it dead, and its time.
    pub fn next(&self, is_current: bool) -> Option<(Instant, Upkeep)> {
        let renew_at = self.term.as_ref().and_then(Ttl::renew_at).filter(|_| !self.is_spent());
        let soonest = self.look_up_from;
        let (at, upkeep) = match (&self.term, renew_at) {
            _ if self.suspect && renew_at.is_none_or(|at| soonest < at) => {
                (soonest, if self.uses.is_some() { Upkeep::Probe } else { Upkeep::LookUp })
            }
            (_, Some(at)) => (at, Upkeep::Renew),
            // Only Vault knows whether someone else has renewed it.
            (Some(term), None) if is_current && self.uses.is_none() => {
                let last = soonest - LOOKUP_GAP;
                (soonest.max(last + term.left(last) / 2), Upkeep::LookUp)
            }
            _ => return None,
        };
        Some((self.attempts.allow(at)?, upkeep))
    }

    pub fn call(&self, now: Instant, upkeep: Upkeep) -> VaultCall {
        match (upkeep, &self.term, &self.token) {
            (Upkeep::Renew, Some(term), Some(token)) => {
                VaultCall::Renew { what: Renewable::Token(token.clone()), length: term.length(), left: term.left(now) }
            }
            (Upkeep::Probe, ..) => VaultCall::Probe,
            _ => VaultCall::LookUp,
        }
    }

    pub fn announce_end(&mut self, now: Instant) {
        let Some(term) = self.term.as_ref().filter(|term| term.renew_at().is_none()) else { return };
        if term.replace_at() <= now && !std::mem::replace(&mut self.end_announced, true) {
            let left = duration::display(term.left(now));
            warn!(
                "the Vault token ends in {left}, and its leases with it: it can't be renewed, and no new one has come"
            );
        }
    }
}

#[derive(Clone, Copy)]
pub enum Upkeep {
    Renew,
    LookUp,
    Probe,
}
