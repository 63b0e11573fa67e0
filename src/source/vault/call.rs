//! What the scheduler asks of the outside, and what comes back.

use std::time::{Duration, Instant};

use super::error::VaultError;
use super::lifetime::{Lifetime, Renewable};
use super::ttl::Grant;
use crate::config::Token;
use crate::model::Answer;
use crate::model::vault::Query;

/// Names one token that was taken into use. Never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TokenId(pub u64);

/// A call, and whom its outcome is for.
#[derive(Clone, Debug)]
pub struct VaultJob {
    pub owner: Owner,
    pub call: VaultCall,
    /// The token to send.
    pub token: Option<Token>,
    pub asked: Instant,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Owner {
    /// The search for the next token, as it stood after this many offers.
    NextToken {
        offers: u64,
    },
    Token(TokenId),
    /// A fetch, or with no token a look at the disk.
    Secret {
        query: Query,
        token: Option<TokenId>,
    },
    Lease {
        query: Query,
        serial: u64,
        token: Option<TokenId>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum VaultCall {
    /// Answered by `Token`.
    LogIn,
    /// Opens the token that is sent. Answered by `Token`.
    Unwrap,
    /// Asks about the token that is sent. Answered by `Lookup` or `Grant`.
    LookUp,
    /// Answered by `Grant`.
    Renew { what: Renewable, length: Duration, left: Duration },
    /// Answered by `Fetched`.
    Fetch(Query),
    /// Looks for a certificate that an earlier run left on disk. Answered by `Fetched`, `Spare` or `Nothing`.
    ReuseCert(Query),
}

pub struct Revocation {
    pub what: Renewable,
    /// The token to send.
    pub token: Option<Token>,
}

/// A token with no grant does not expire.
#[derive(Clone, Debug)]
pub enum VaultReply {
    Token(Token, Option<Grant>),
    Grant(Option<Grant>),
    /// With the token's creation time, which tells one of a proxy's tokens from the next.
    Lookup(Option<Grant>, u64),
    Fetched(Answer, Lifetime),
    /// See [`crate::model::Update::Spare`].
    Spare(Answer),
    Nothing,
}

pub type Outcome = Result<VaultReply, VaultError>;
