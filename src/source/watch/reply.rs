//! What the headers of an answer say about its worth.

use std::hash::BuildHasher;
use std::time::Duration;

use crate::client::Response;
use crate::model::Server;
use crate::source::Fault;

/// A 200, or a 404 that has an index.
pub struct Reply {
    pub response: Response,
    pub(super) index: Option<u64>,
    pub(super) leaderless: bool,
    /// How long ago the server last heard from its leader.
    pub(super) lag: Duration,
    /// From the agent's own copy of a stream, which knows nothing of leaders or ACL filters.
    pub(super) streamed: bool,
    filtered: bool,
}

impl Reply {
    /// Endpoints that are `polled` leave the headers about the leader unfilled.
    pub(super) fn new(server: Server, response: Response, polled: bool) -> Result<Self, Fault> {
        let [index, leader, contact] = match server {
            Server::Nomad => ["x-nomad-index", "x-nomad-knownleader", "x-nomad-lastcontact"],
            _ => ["x-consul-index", "x-consul-knownleader", "x-consul-lastcontact"],
        };
        let number = |name| response.header(name).and_then(|text| text.parse::<u64>().ok());
        let index = number(index);
        // A 404 without an index comes from something else, such as a proxy with no route.
        if response.status != 200 && (response.status != 404 || index.is_none()) {
            return Err(Fault::of(&response));
        }
        let streamed = response.header("x-consul-query-backend") == Some("streaming");
        let first_hand = !polled && !streamed && response.header("x-cache").is_none();
        Ok(Self {
            index,
            leaderless: first_hand && response.header(leader) == Some("false"),
            lag: Duration::from_millis(number(contact).filter(|_| first_hand).unwrap_or(0)),
            streamed,
            filtered: response.header("x-consul-results-filtered-by-acls") == Some("true"),
            response,
        })
    }

    /// Call this if the answer turns out to be empty or absent. It fails when that can't be believed.
    pub fn vouch_for_empty(&self) -> Result<(), Fault> {
        match self {
            Self { leaderless: true, .. } => Err(no_leader()),
            Self { filtered: true, .. } => Err(Fault::Refused("ACLs hide every result from this token".to_owned())),
            _ => Ok(()),
        }
    }

    pub fn has_leader(&self) -> bool {
        !self.leaderless
    }

    /// Equal for replies that would be read alike.
    pub(super) fn digest(&self, with_index: bool) -> u64 {
        let marks = (self.response.status, self.leaderless, self.filtered, self.index.filter(|_| with_index));
        foldhash::quality::FixedState::default().hash_one((marks, &self.response.body[..]))
    }
}

pub(super) fn no_leader() -> Fault {
    Fault::Unreachable("the cluster has no leader".to_owned())
}
