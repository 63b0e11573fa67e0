//! What one run hands to the next, so that a restart of becalm keeps the token and its leases.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::lifetime::Renewable;
use super::ttl::{Grant, Ttl};
use crate::config::Token;
use crate::model::vault::{Query, Secret};

#[derive(Clone, Default, PartialEq)]
pub struct Handover {
    /// Unset for the one that a proxy adds.
    pub token: Option<Token>,
    pub term: Option<HandedTerm>,
    pub leases: Vec<HandedLease>,
}

#[derive(Clone, PartialEq)]
pub struct HandedLease {
    pub query: Query,
    pub secret: Arc<Secret>,
    pub renew: Renewable,
    pub dies_with_token: bool,
    pub term: HandedTerm,
}

#[derive(Clone, Copy, PartialEq)]
pub struct HandedTerm {
    pub ends: Instant,
    pub length: Duration,
    pub renewable: bool,
}

impl HandedTerm {
    pub fn of(term: &Ttl) -> Self {
        Self { ends: term.ends(), length: term.length(), renewable: term.is_renewable() }
    }

    pub fn grant(&self, now: Instant) -> Grant {
        Grant { left: self.ends.saturating_duration_since(now), length: self.length, renewable: self.renewable }
    }
}
