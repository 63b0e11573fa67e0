//! What the headers of an answer say about its worth.

use std::hash::BuildHasher;
use std::time::Duration;

use crate::client::{Fault, Response};
use crate::model::Server;

/// A 200, or a 404 that has an index.
pub struct Reply {
    pub response: Response,
    pub(super) meta: ReplyMeta,
}

/// All that decides whether a reply is believed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct ReplyMeta {
    pub index: Option<u64>,
    /// Equal for replies that would be read alike.
    pub digest: u64,
    /// Equal for a stream's and a server's reply with the same data.
    pub content: u64,
    pub bytes: usize,
    pub leaderless: bool,
    /// How long ago the server last heard from its leader.
    pub lag: Duration,
    /// From the agent's own copy of a stream, which knows nothing of leaders or ACL filters.
    pub streamed: bool,
    pub empty_list: bool,
}

impl Reply {
    /// Endpoints that are `polled` leave the headers about the leader unfilled. With `has_stream`, another reply to the
    /// same request may come from a stream.
    pub(super) fn new(server: Server, response: Response, polled: bool, has_stream: bool) -> Result<Self, Fault> {
        let [index, leader, contact] = match server {
            Server::Nomad => ["x-nomad-index", "x-nomad-knownleader", "x-nomad-lastcontact"],
            _ => ["x-consul-index", "x-consul-knownleader", "x-consul-lastcontact"],
        };
        let number = |name| response.header(name).and_then(|text| text.parse::<u64>().ok());
        let index = number(index);
        // A 404 without an index comes from something else, such as a proxy with no route.
        if response.status != 200 && (response.status != 404 || index.is_none()) {
            return Err(fault_of(&response));
        }
        let streamed = response.header("x-consul-query-backend") == Some("streaming");
        let first_hand = !polled && !streamed && response.header("x-cache").is_none();
        let leaderless = first_hand && response.header(leader) == Some("false");
        let read_alike = (response.status, leaderless, is_filtered(&response), &response.body[..]);
        let digest = foldhash::quality::FixedState::default().hash_one(read_alike);
        let meta = ReplyMeta {
            index,
            digest,
            content: if has_stream { unordered_digest(&response.body) } else { digest },
            bytes: response.body.len(),
            leaderless,
            lag: Duration::from_millis(number(contact).filter(|_| first_hand).unwrap_or(0)),
            streamed,
            empty_list: response.body.trim_ascii() == b"[]",
        };
        Ok(Self { response, meta })
    }

    /// Call this if the answer turns out to be empty or absent: a server without a leader may have lost its data.
    pub fn require_leader(&self) -> Result<(), Fault> {
        if self.meta.leaderless { Err(no_leader()) } else { Ok(()) }
    }

    /// Zero if it has none.
    pub fn index(&self) -> u64 {
        self.meta.index.unwrap_or(0)
    }

    /// Whether Consul says that ACLs hid something.
    pub fn is_filtered(&self) -> bool {
        is_filtered(&self.response)
    }
}

/// A stream puts objects in another order than a server, and has `null` for an empty map. Each object holds the index
/// of its last change, so the fields alone tell the content.
fn unordered_digest(body: &[u8]) -> u64 {
    let (mut sum, mut start) = (0_u64, 0);
    for end in memchr::memchr_iter(b',', body).chain([body.len()]) {
        let mut field = &body[start..end];
        while let [b'[' | b'{', rest @ ..] | [rest @ .., b']' | b'}' | b'[' | b'{' | b'\n'] = field {
            field = rest;
        }
        let field = field.strip_suffix(b"null").unwrap_or(field);
        sum = sum.wrapping_add(foldhash::quality::FixedState::default().hash_one(field));
        start = end + 1;
    }
    sum
}

fn is_filtered(response: &Response) -> bool {
    response.header("x-consul-results-filtered-by-acls") == Some("true")
}

/// A query that can never succeed says nothing about the server, whatever the status.
fn fault_of(response: &Response) -> Fault {
    match response.status {
        // This is how Go's servers clean a path. Following it would answer for another name.
        301 if response.header("location").is_some_and(|location| location.starts_with("/v1/")) => {
            Fault::Invalid("the server takes no name with an empty part, as in a//b".to_owned())
        }
        500 if response.says("must be enabled") => Fault::Invalid(response.complaint()),
        _ => Fault::of(response),
    }
}

pub(super) fn no_leader() -> Fault {
    Fault::Unreachable("the cluster has no leader".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_content_of_a_reply_is_the_same_in_any_order_and_with_either_kind_of_empty_map() {
        let digest = |text: &str| unordered_digest(text.as_bytes());
        let server = digest(r#"[{"ID":"a","Meta":{},"ModifyIndex":5},{"ID":"b","Tags":["x"],"ModifyIndex":7}]"#);
        let stream = r#"[{"ID":"b","Tags":["x"],"ModifyIndex":7},{"ID":"a","Meta":null,"ModifyIndex":5}]"#;
        assert_eq!(digest(stream), server);
        for (old, new) in [("7", "8"), ("null", r#"{"k":"v"}"#), (r#""x""#, r#""x","x""#)] {
            assert_ne!(digest(&stream.replace(old, new)), server);
        }
    }
}
