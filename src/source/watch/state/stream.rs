//! The rule for replies that a Consul agent makes from its own copy of a stream.
//!
//! Such a reply carries data, but is no evidence of freshness, of rights, or of which index is newer: the agent's copy
//! may be from a server that is cut off, from before a restore, or from a cluster that no longer exists. So a streamed
//! reply is taken only as the next step from an answer that the stream itself agreed with. A server decides whatever
//! else the stream says, and confirms the answer once in each wait.

use std::time::{Duration, Instant};

use crate::source::watch::reply::ReplyMeta;

/// How long a stream that disagrees with a server is given to catch up.
const CATCH_UP: Duration = Duration::from_secs(1);
/// How long blocking queries go past a stream that did not catch up, or that failed. Each return costs two requests.
const BYPASS: Duration = Duration::from_secs(120);

#[derive(Default)]
pub(super) struct AgentStream {
    /// The last streamed reply. Unset if the agent does not stream, or is not asked to.
    last: Option<StreamedReply>,
    /// The content of the present answer, whoever gave it.
    answer: Option<u64>,
    /// The stream's index for the present answer, until a server has given one.
    unconfirmed_index: Option<u64>,
    bypass_until: Option<Instant>,
}

#[derive(Clone, Copy)]
struct StreamedReply {
    index: u64,
    content: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum StreamVerdict {
    NoNews,
    Data,
    AskServer,
}

impl AgentStream {
    /// `server_index` is that of a server's last reply.
    pub fn judge(&mut self, now: Instant, reply: ReplyMeta, server_index: Option<u64>) -> StreamVerdict {
        let (index, content) = (reply.index.unwrap_or(0).max(1), reply.content);
        let before = self.last.replace(StreamedReply { index, content });
        match before {
            _ if self.answer == Some(content) => StreamVerdict::NoNews,
            // A server has been asked since, and said otherwise.
            Some(before) if before.content == content => {
                self.bypass(now);
                StreamVerdict::NoNews
            }
            // It may be a denial.
            _ if reply.empty_list => StreamVerdict::AskServer,
            // An index can't show that a reply is newer, but a low one is reason enough to doubt it.
            Some(before) if Some(index) <= server_index || index <= before.index => StreamVerdict::AskServer,
            Some(before) if self.answer == Some(before.content) => StreamVerdict::Data,
            _ => StreamVerdict::AskServer,
        }
    }

    /// `reply` is the present answer from now on.
    pub fn believe(&mut self, reply: ReplyMeta) {
        self.answer = Some(reply.content);
        self.unconfirmed_index = reply.index.filter(|_| reply.streamed);
    }

    /// After a failure or a change of token, the agent may have another copy.
    pub fn forget(&mut self) {
        self.last = None;
    }

    pub fn bypass(&mut self, now: Instant) {
        (self.last, self.bypass_until) = (None, Some(now + BYPASS));
    }

    pub fn is_bypassed(&self, now: Instant) -> bool {
        self.bypass_until.is_some_and(|until| now < until)
    }

    /// The index to block on. The stream is only ever compared with itself.
    pub fn index(&self) -> Option<u64> {
        self.last.map(|last| last.index)
    }

    /// A limit on the next blocking query, if the stream has to catch up.
    pub fn longest_wait(&self) -> Option<Duration> {
        self.last.filter(|last| self.answer != Some(last.content)).map(|_| CATCH_UP)
    }

    pub fn is_unconfirmed(&self) -> bool {
        self.unconfirmed_index.is_some()
    }

    /// The index of streamed data that a server's `reply` would replace. If the server's is lower, the leader is asked.
    pub fn index_replaced_by(&self, reply: ReplyMeta) -> Option<u64> {
        self.unconfirmed_index.filter(|_| self.answer != Some(reply.content))
    }
}
