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
    /// Asks only whether Vault knows the token that is sent, which spends none of its uses. Answered by `Nothing`.
    Probe,
    /// Asks about the lease with this ID. Answered by `Grant`.
    LookUpLease(Token),
    /// Answered by `Grant`.
    Renew { what: Renewable, length: Duration, left: Duration },
    /// Answered by `Fetched`.
    Fetch(Query),
    /// Looks for a certificate that an earlier run left on disk. Answered by `Fetched`, `Spare` or `Nothing`.
    ReuseCert(Query),
}

impl VaultJob {
    /// The token of becalm's that this costs one use of.
    pub fn spends(&self) -> Option<TokenId> {
        match (&self.call, &self.owner) {
            (VaultCall::Probe, _) | (_, Owner::NextToken { .. }) => None,
            (VaultCall::Fetch(query), _) if query.needs_no_request() => None,
            (_, Owner::Token(id)) => Some(*id),
            (_, Owner::Secret { token, .. } | Owner::Lease { token, .. }) => *token,
        }
    }
}

pub struct Revocation {
    pub what: Renewable,
    /// The token to send.
    pub token: Option<Token>,
}

/// What Vault says of a token.
#[derive(Clone, Debug, Default)]
pub struct TokenFacts {
    /// Unset if it does not expire.
    pub grant: Option<Grant>,
    /// How many more requests it may make, if that is limited. The last one revokes it, and its leases.
    pub uses: Option<u64>,
    /// When it was made, which tells one of a proxy's tokens from the next.
    pub created: u64,
    /// Whose it is, in words.
    pub holder: Option<String>,
}

#[derive(Clone, Debug)]
pub enum VaultReply {
    Token(Token, TokenFacts),
    Grant(Option<Grant>),
    Lookup(TokenFacts),
    Fetched(Answer, Lifetime),
    /// See [`crate::model::Update::Spare`].
    Spare(Answer),
    Nothing,
}

pub type Outcome = Result<VaultReply, VaultError>;
