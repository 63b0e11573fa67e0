//! The decisions of one subscription: when it calls, and what it believes. Pure: events and the time go in, and the
//! next action comes out.

mod stream;

use std::time::{Duration, Instant};

use self::stream::{AgentStream, StreamVerdict};
use super::failures::{FailureKind, Failures};
use super::refetch::{Deferral, RefetchState};
use super::reply::{ReplyMeta, no_leader};
use crate::client::Fault;
use crate::client::backoff::Backoff;
use crate::client::cursor::{Call, Cursor};
use crate::config::{Retry, duration};
use crate::model::Server;
use crate::source::budget::Use;

/// How often a hint is fetched when even it has no connection of its own.
const HINT_POLL: Duration = Duration::from_millis(600);
/// How long a process that renders once waits before it starts blocking queries, which would outlive it.
const ONCE_DELAY: Duration = Duration::from_millis(250);
/// A subscription that fetched this shortly before another saw the index go back has seen the same server.
const SAME_UPSET: Duration = Duration::from_secs(2);
/// For this long after one subscription met an upset, the changes that others find are put down to it too.
const AFTERMATH: Duration = Duration::from_secs(10);
/// A server that fails on and off must not undo everyone's backoff each time.
const RECOVERY_GAP: Duration = Duration::from_secs(1);
/// A wait of zero would ask for the server's default.
const SHORTEST_WAIT: Duration = Duration::from_millis(10);
/// What an answer's confirmation may take beyond its waits: a sweep's queue, and the call itself.
const CONFIRMATION_SLACK: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, Debug)]
pub struct ReadOptions {
    pub server: Server,
    /// How long the server may hold a blocking query.
    pub wait: Duration,
    /// How far behind the leader an answer may be. Zero: always ask the leader.
    pub max_stale: Duration,
    /// The process is likely to end after its first answers, so blocking queries are put off a little.
    pub once: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WatchKind {
    Plain,
    /// It stands in for many. It is first in line for a connection, and a new index alone is news to it.
    Hint,
    /// On something that can't block.
    Polled(Duration),
}

/// What the subscriptions on one server learn from each other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct ServerHealth {
    /// Those whose last fetch began before this must fetch again.
    pub resync_before: Option<Instant>,
    /// One got over a fault, so those that failed before this need not wait out their pause.
    pub recovered_at: Option<Instant>,
    pub upset_at: Option<Instant>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum WatchState {
    /// The next call is due now and does not block. With `leader`, no other server may answer it.
    Fetching {
        leader: bool,
    },
    /// A server confirmed the answer, or one that a stream has added to, at `fetched`. The next call blocks if there is a connection for that.
    Synced {
        fetched: Instant,
    },
    /// The leader gave an index below `before`. The index of the whole store will tell whether data was lost.
    Probing {
        started: Instant,
        reply: ReplyMeta,
        before: u64,
    },
    /// The owner is reading a reply, and may find fault with it.
    Reading {
        started: Instant,
        digest: u64,
    },
    Retrying {
        failed_at: Instant,
        at: Instant,
        leader: bool,
    },
}

#[derive(Clone, Debug)]
pub(super) enum WatchEvent {
    /// What is known can't be relied on: the token has changed, or the user asks.
    Refresh,
    /// A call that does not block is starting.
    FetchStarted,
    /// `recheck`: see [`Call`].
    Replied { started: Instant, wait: Option<Duration>, recheck: bool, reply: ReplyMeta },
    /// A sweep has asked for the query's index alone.
    IndexChecked { started: Instant, reply: ReplyMeta },
    /// The index of the whole store, if that could be had.
    Probed(Option<u64>),
    /// The owner has read the reply.
    Accepted,
    /// The answer has passed [`WatchMachine::overdue_at`].
    Overdue,
    /// A call has failed, or the owner can't use its reply.
    Failed(FailureKind, Fault),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum WatchAction {
    /// Make the next call, as [`WatchMachine::schedule`] says.
    Call,
    /// Read the query in full now, on the same connection.
    Fetch,
    /// Ask for the index of the whole store.
    Probe,
    /// Hand the reply to the owner.
    Read {
        after_upset: bool,
    },
    Report(Fault),
}

/// The two ways to the next call. Whichever gets a connection first is taken.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct CallPlan {
    /// From when to ask for a connection to keep.
    pub hold: Option<(Instant, Use)>,
    /// The server runs a blocking query once before it blocks, which would slow the first answers of others.
    pub after_first_fetches: bool,
    /// From when to ask for a connection for one call, and the queue to pass first.
    pub fetch: Option<(Instant, Use, Option<Pacing>)>,
}

/// Refused queries have a queue of their own, so that many of them don't hold up the others' retries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Pacing {
    Sweep,
    Retry,
    RetryRefused,
}

pub(super) struct WatchMachine {
    state: WatchState,
    kind: WatchKind,
    options: ReadOptions,
    born: Instant,
    cursor: Cursor,
    backoff: Backoff,
    failures: Failures,
    rng: fastrand::Rng,
    /// Of the last reply that was read. Unset when the next must be read in any case.
    digest: Option<u64>,
    /// When to fetch again, and to read the reply even if it is the same.
    reread_at: Option<Instant>,
    stream: AgentStream,
    /// When the last call began that a server in touch with its leader has answered. Unset once a fault is reported.
    confirmed: Option<Instant>,
    fetch_started: Option<Instant>,
    /// How many replies have been accepted, up to a few.
    replies: u8,
}

impl WatchMachine {
    pub fn new(now: Instant, kind: WatchKind, options: ReadOptions, retry: Retry, seed: u64) -> Self {
        Self {
            state: WatchState::Fetching { leader: false },
            kind,
            options,
            born: now,
            cursor: Cursor::default(),
            backoff: Backoff::new(retry, seed),
            failures: Failures::default(),
            rng: fastrand::Rng::with_seed(seed),
            digest: None,
            reread_at: None,
            stream: AgentStream::default(),
            confirmed: None,
            fetch_started: None,
            replies: 0,
        }
    }

    pub fn step(&mut self, now: Instant, event: WatchEvent, health: &mut ServerHealth) -> WatchAction {
        match (self.state, event) {
            (_, WatchEvent::Refresh) => {
                self.fetch_started = None;
                self.stream.forget();
                self.refetch(false)
            }
            (_, WatchEvent::FetchStarted) => {
                self.fetch_started = Some(now);
                WatchAction::Call
            }
            (_, WatchEvent::Replied { started, wait, recheck, reply }) => {
                let call = Call { started, wait, recheck, index: reply.index, changed: false, bytes: reply.bytes };
                match self.state {
                    WatchState::Synced { fetched } if reply.streamed => {
                        self.streamed(now, fetched, call, reply, health)
                    }
                    _ => self.replied(now, call, reply, health),
                }
            }
            (_, WatchEvent::IndexChecked { started, reply }) => {
                let is_current = !reply.leaderless && reply.lag <= self.options.max_stale;
                if is_current && !self.stream.is_unconfirmed() && reply.index == self.cursor.index() {
                    self.succeed(now, started, health)
                } else {
                    WatchAction::Fetch
                }
            }
            (WatchState::Probing { started, reply, before }, WatchEvent::Probed(index)) => {
                if index.is_none_or(|index| index < before) {
                    self.data_lost(now, health);
                }
                self.believe(now, started, reply, health)
            }
            (WatchState::Reading { started, digest }, WatchEvent::Accepted) => {
                self.digest = Some(digest);
                self.succeed(now, started, health)
            }
            (_, WatchEvent::Overdue) => {
                (self.digest, self.confirmed) = (None, None);
                self.refetch(false);
                let limit = duration::display(self.confirmation_limit());
                WatchAction::Report(Fault::Unreachable(format!("no server has confirmed the answer for {limit}")))
            }
            (_, WatchEvent::Failed(FailureKind::Stream, _)) if self.may_stream(now) => {
                self.stream.bypass(now);
                self.refetch(false)
            }
            (_, WatchEvent::Failed(kind, fault)) => self.failed(now, kind, fault, false),
            (_, WatchEvent::Probed(_) | WatchEvent::Accepted) => WatchAction::Call,
        }
    }

    /// When the next call is due, given what others have reported.
    pub fn schedule(&self, reported: RefetchState, health: &ServerHealth) -> CallPlan {
        let is_hint = self.kind == WatchKind::Hint;
        match self.state {
            WatchState::Retrying { failed_at, at, .. } => {
                let purpose = if is_hint { Use::Fetch } else { Use::Routine };
                let queue = |refused| if refused { Pacing::RetryRefused } else { Pacing::Retry };
                let fetch = match health.recovered_at.filter(|recovered_at| *recovered_at > failed_at) {
                    Some(recovered_at) => (recovered_at, purpose, None),
                    None => (at, purpose, self.failures.refused.map(queue)),
                };
                CallPlan { fetch: Some(fetch), ..CallPlan::default() }
            }
            WatchState::Synced { fetched } => self.schedule_after(fetched, reported),
            _ if reported.deferral == Deferral::Starting => CallPlan::default(),
            // A hint's first answer should come before those of the queries that it stands in for.
            _ => CallPlan {
                hold: is_hint.then_some((self.born, Use::Hint)),
                fetch: Some((self.born, Use::Fetch, None)),
                ..CallPlan::default()
            },
        }
    }

    fn schedule_after(&self, fetched: Instant, reported: RefetchState) -> CallPlan {
        let is_first = self.replies == 1;
        let hold_at = if is_first && self.options.once { fetched + ONCE_DELAY } else { fetched };
        let (hold, fetch) = match (self.kind, reported.due(fetched, self.options.wait)) {
            (WatchKind::Polled(every), _) => (None, (fetched + every, Use::Routine, None)),
            (WatchKind::Hint, _) => (Some(Use::Hint), (fetched + HINT_POLL, Use::Fetch, None)),
            (WatchKind::Plain, (at, true)) => (Some(Use::Hold), (at, Use::Fetch, None)),
            (WatchKind::Plain, (at, false)) => (Some(Use::Hold), (at, Use::Routine, Some(Pacing::Sweep))),
        };
        let hold = hold.filter(|_| self.cursor.can_block() && reported.deferral == Deferral::None);
        CallPlan {
            hold: hold.map(|purpose| (hold_at, purpose)),
            after_first_fetches: is_first && self.kind == WatchKind::Plain,
            fetch: Some(fetch),
        }
    }

    pub fn kind(&self) -> WatchKind {
        self.kind
    }

    /// The index for the next call to block on, if it has a connection to keep, and the longest that it may wait.
    pub fn blocking(&self, now: Instant) -> Option<(u64, Duration)> {
        let (WatchState::Synced { fetched }, Some(index)) = (self.state, self.cursor.index()) else { return None };
        let confirm_at = self.stream.index().map(|_| fetched + self.options.wait);
        let until_fetch = confirm_at.into_iter().chain(self.reread_at).map(|at| at.saturating_duration_since(now));
        let wait = until_fetch.chain(self.stream.longest_wait()).fold(self.options.wait, Duration::min);
        (wait >= SHORTEST_WAIT).then_some((self.stream.index().unwrap_or(index), wait))
    }

    /// Whether a blocking query may be answered from the agent's stream.
    pub fn may_stream(&self, now: Instant) -> bool {
        matches!(self.state, WatchState::Synced { .. }) && !self.stream.is_bypassed(now)
    }

    /// When the answer stops counting as fresh, unless a server confirms it first.
    pub fn overdue_at(&self) -> Option<Instant> {
        self.confirmed.map(|confirmed| confirmed + self.confirmation_limit())
    }

    /// A blocking query's reply speaks for the time when it began, and the server adds a sixteenth to each wait.
    fn confirmation_limit(&self) -> Duration {
        let wait = if let WatchKind::Polled(every) = self.kind { every } else { self.options.wait };
        wait * 9 / 4 + CONFIRMATION_SLACK
    }

    /// Whether an unchanged index may stand for an unchanged answer. An edit of ACLs moves none, so not for long.
    pub fn may_check_index(&self, now: Instant) -> bool {
        self.blocking(now).is_some() && self.fetch_started.is_some_and(|started| now < started + self.options.wait)
    }

    /// Whether any server may answer the next call.
    pub fn allows_stale(&self) -> bool {
        !self.options.max_stale.is_zero()
            && !matches!(self.state, WatchState::Fetching { leader: true } | WatchState::Retrying { leader: true, .. })
            && !matches!(self.kind, WatchKind::Polled(_))
    }

    /// How long the next call may take if it does not block, if not the usual time.
    pub fn timeout(&self) -> Option<Duration> {
        self.failures.timeout()
    }

    /// When the next call may start, if not now.
    pub fn not_before(&self, now: Instant) -> Option<Instant> {
        self.cursor.not_before(now).filter(|_| !self.is_retrying())
    }

    pub fn has_use_for_hold(&self) -> bool {
        self.cursor.can_block() && !self.is_retrying()
    }

    pub fn is_retrying(&self) -> bool {
        matches!(self.state, WatchState::Retrying { .. })
    }

    pub fn has_answered(&self) -> bool {
        self.replies > 0
    }

    /// When the last call that did not block began. See [`ServerHealth::resync_before`].
    pub fn fetch_started(&self) -> Option<Instant> {
        self.fetch_started
    }

    /// Makes the next reply news, even if it is the same as the last.
    pub fn forget(&mut self) {
        self.digest = None;
    }

    /// The answer rests on more than its reply, so it is read again after one wait.
    pub fn reread_later(&mut self, now: Instant) {
        self.reread_at = Some(now + self.options.wait);
    }

    fn refetch(&mut self, leader: bool) -> WatchAction {
        self.cursor.distrust();
        self.state = WatchState::Fetching { leader };
        WatchAction::Call
    }

    fn digest_of(&self, reply: ReplyMeta) -> u64 {
        reply.digest ^ reply.index.filter(|_| self.kind == WatchKind::Hint).unwrap_or(0)
    }

    /// A streamed reply confirms nothing, so `confirmed` stays as it is.
    fn streamed(
        &mut self,
        now: Instant,
        confirmed: Instant,
        call: Call,
        reply: ReplyMeta,
        health: &mut ServerHealth,
    ) -> WatchAction {
        let verdict = self.stream.judge(now, reply, self.cursor.last());
        self.cursor.pace(Call { changed: verdict != StreamVerdict::NoNews, ..call });
        match verdict {
            StreamVerdict::NoNews => WatchAction::Call,
            StreamVerdict::Data if self.allows_stale() => self.believe(now, confirmed, reply, health),
            StreamVerdict::Data | StreamVerdict::AskServer => self.refetch(false),
        }
    }

    fn replied(&mut self, now: Instant, mut call: Call, reply: ReplyMeta, health: &mut ServerHealth) -> WatchAction {
        if call.wait.is_some() {
            self.stream.forget();
        }
        if self.reread_at.take_if(|at| call.wait.is_none() && *at < now + SHORTEST_WAIT).is_some() {
            self.digest = None;
        }
        call.changed = self.digest != Some(self.digest_of(reply));
        let before = self.cursor.last().max(self.stream.index_replaced_by(reply));
        let went_back = before.filter(|before| reply.index.is_some_and(|index| index.max(1) < *before));
        if self.allows_stale() {
            let lags = reply.lag > self.options.max_stale;
            if lags && reply.leaderless {
                // A call for the leader that fails has the agent turn to another server.
                return self.failed(now, FailureKind::Other, no_leader(), true);
            }
            // This server may only be behind the one that answered before.
            if lags || went_back.is_some() {
                return self.refetch(true);
            }
        }

        let has_other_signs = self.cursor.woke_early() || self.failures.cut || self.failures.upset;
        self.cursor.advance(now, call);
        match went_back {
            Some(_) if has_other_signs => self.data_lost(now, health),
            // Deleting keys or instances can lower the index of one query.
            Some(before) => {
                self.state = WatchState::Probing { started: call.started, reply, before };
                return WatchAction::Probe;
            }
            None => {}
        }
        self.believe(now, call.started, reply, health)
    }

    fn data_lost(&mut self, now: Instant, health: &mut ServerHealth) {
        (self.failures.upset, self.fetch_started) = (true, Some(now));
        if health.resync_before.is_none_or(|before| before + AFTERMATH < now) {
            health.resync_before = now.checked_sub(SAME_UPSET);
        }
    }

    fn believe(&mut self, now: Instant, started: Instant, reply: ReplyMeta, health: &mut ServerHealth) -> WatchAction {
        let digest = self.digest_of(reply);
        let changed = self.digest != Some(digest);
        self.stream.believe(reply);
        let upset = self.failures.upset || (reply.leaderless && changed);
        if upset || (self.failures.cut && changed && self.has_answered()) {
            health.upset_at = Some(now);
        }
        if !(changed || upset) {
            return self.succeed(now, started, health);
        }
        self.state = WatchState::Reading { started, digest };
        let in_aftermath = self.has_answered() && health.upset_at.is_some_and(|at| now < at + AFTERMATH);
        WatchAction::Read { after_upset: upset || in_aftermath }
    }

    fn succeed(&mut self, now: Instant, started: Instant, health: &mut ServerHealth) -> WatchAction {
        let had_fault = std::mem::take(&mut self.failures).refused.is_some();
        if had_fault && health.recovered_at.is_none_or(|at| now >= at + RECOVERY_GAP) {
            health.recovered_at = Some(now);
        }
        self.backoff.succeed();
        self.confirmed = Some(started);
        (self.state, self.replies) = (WatchState::Synced { fetched: started }, self.replies.saturating_add(1));
        WatchAction::Call
    }

    /// `leader`: only the leader may answer the next try.
    fn failed(&mut self, now: Instant, kind: FailureKind, fault: Fault, leader: bool) -> WatchAction {
        if kind == FailureKind::RateLimited {
            // The throttle pauses for all. The server is the same, so the index holds and the call is only repeated.
            return WatchAction::Call;
        }
        self.cursor.distrust();
        self.stream.forget();
        let (action, pause) = match self.failures.retry_quietly(kind, self.rng.f64()) {
            Some(pause) => (WatchAction::Call, pause),
            None => {
                (self.digest, self.confirmed) = (None, None);
                let (fault, pause) = self.failures.fail(kind, fault, &mut self.backoff);
                (WatchAction::Report(fault), pause)
            }
        };
        self.state = WatchState::Retrying { failed_at: now, at: now + pause, leader };
        action
    }
}

#[cfg(test)]
mod histories;
#[cfg(test)]
mod tests;
