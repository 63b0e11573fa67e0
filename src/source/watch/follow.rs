//! The loop of one watch: wait for a turn, call, and judge the outcome.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::nudge::{Level, Nudger};
use super::reply::{Reply, no_leader};
use super::trouble::{Ending, Trouble};
use super::{Slot, Watcher, now, sleep_until};
use crate::client::backoff::Backoff;
use crate::client::cursor::{Call, Cursor};
use crate::client::{Error, Request, Response};
use crate::source::budget::Use;
use crate::source::{Fault, lock};

/// How often a hint is fetched when even it has no connection of its own.
const HINT_POLL: Duration = Duration::from_millis(600);
/// How long a process that renders once waits before it starts blocking queries, which would outlive it.
const ONCE_DELAY: Duration = Duration::from_millis(250);
/// A watch that was in step this shortly before another saw the index go back has seen the same server.
const SAME_UPSET: Duration = Duration::from_secs(2);
/// For this long after one watch met an upset, the changes that others find are put down to it too.
const AFTERMATH: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Plain,
    Hint,
    Polled(Duration),
}

/// What a changed reply was read as.
pub struct Fresh<T> {
    pub value: T,
    /// The server has been away or without a leader, or its index went back.
    pub after_upset: bool,
}

pub struct Watch {
    watcher: Watcher,
    request: Request,
    kind: Kind,
    nudger: Nudger,
    cursor: Cursor,
    backoff: Backoff,
    hold: Option<Slot>,
    /// Of the last reply that was handed on. Unset when the next must be handed on in any case.
    digest: Option<u64>,
    /// When the last good call started. Unset when a fetch is due now.
    fetched: Option<Instant>,
    /// When the last call that didn't block started.
    in_step: Option<Instant>,
    /// Some reply has been handed on.
    answered: bool,
    /// No call has been made since the first good one.
    newborn: bool,
    streamed: bool,
    ask_leader: bool,
    trouble: Trouble,
}

impl Watch {
    pub(super) fn new(watcher: Watcher, request: Request, kind: Kind) -> Self {
        let watch = Self {
            backoff: Backoff::new(watcher.0.retry, fastrand::u64(..)),
            watcher,
            request,
            kind,
            nudger: Nudger::default(),
            cursor: Cursor::default(),
            hold: None,
            digest: None,
            fetched: None,
            in_step: None,
            answered: false,
            newborn: true,
            streamed: false,
            ask_leader: false,
            trouble: Trouble::default(),
        };
        watch.census().map(|count| count.fetch_add(1, Relaxed));
        watch
    }

    pub fn nudger(&self) -> Nudger {
        self.nudger.clone()
    }

    /// Makes the next reply news, even if it is the same as the last.
    pub fn forget(&mut self) {
        self.digest = None;
    }

    /// Waits for a reply that differs from the last, and gives it to `read`. After a fault, call again: the pause
    /// is taken then. Dropping the call loses nothing, but hangs up, which costs a connection for a while.
    pub async fn next<T>(&mut self, mut read: impl FnMut(&Reply) -> Result<T, Fault>) -> Result<Fresh<T>, Fault> {
        let mut resync = self.watcher.0.resync.subscribe();
        loop {
            self.hold.take_if(|hold| hold.held_until.is_some());
            let in_step = self.in_step;
            let step = async {
                let lane = self.turn().await;
                // Boxed, so that the many watches that have no call under way stay small.
                Box::pin(self.call(lane)).await
            };
            let called = tokio::select! {
                biased;
                _ = resync.wait_for(|since| in_step.is_some() && *since > in_step) => None,
                called = step => Some(called),
            };
            let Some((call, level, outcome)) = called else {
                self.cursor.distrust();
                (self.fetched, self.in_step, self.trouble.retry_at) = (None, None, None);
                continue;
            };
            let (ending, answered_before) = (Ending::of(&outcome), self.answered);
            if self.trouble.bear_quietly(now(), ending, fastrand::f64()) {
                self.start_over();
                continue;
            }
            let polled = matches!(self.kind, Kind::Polled(_));
            let reply = outcome.map_err(Fault::from).and_then(|ok| Reply::new(self.watcher.0.rules.server, ok, polled));
            match reply.and_then(|reply| self.judge(call, reply, &mut read)) {
                Ok(Some(fresh)) => {
                    if answered_before {
                        // A change that is undone between two looks of a hint would never be reported as undone.
                        self.nudger.may_have_changed();
                    }
                    return Ok(fresh);
                }
                Ok(None) if level == Level::Changed => self.nudger.raise(Level::Unconfirmed),
                Ok(None) => {}
                Err(fault) => {
                    self.start_over();
                    self.digest = None;
                    return Err(self.trouble.fail(now(), ending, fault, &mut self.backoff));
                }
            }
        }
    }

    /// Waits until the next call may start. Gives the slot for it, unless the watch holds one.
    async fn turn(&mut self) -> Option<Slot> {
        let shared = &*self.watcher.0;
        if let Some(retry_at) = self.trouble.retry_at {
            let pause = async {
                sleep_until(Some(retry_at)).await;
                if let Some(refused) = self.trouble.refused {
                    let booked = lock(&shared.retries)[usize::from(refused)].book(now());
                    sleep_until(Some(booked)).await;
                }
            };
            tokio::select! {
                () = pause => {}
                () = shared.recovered.notified() => {}
            }
            return Some(shared.slots.take(if self.kind == Kind::Hint { Use::Fetch } else { Use::Routine }).await);
        }
        sleep_until(self.cursor.not_before(now()).or(Some(now()))).await;
        let hints = shared.hints.load(Relaxed);
        let may_keep = |hold: &Slot| lock(&shared.slots.budget).may_keep(now(), hold.purpose, hints);
        self.hold.take_if(|hold| !(self.cursor.can_block() && may_keep(hold)));
        if self.hold.is_some() {
            return None;
        }
        let slot = Box::pin(async {
            tokio::select! {
                biased;
                hold = self.get_hold() => hold,
                lane = self.get_lane() => lane,
            }
        })
        .await;
        self.newborn &= self.fetched.is_none();
        if slot.purpose.blocks() {
            self.hold = Some(slot);
            return None;
        }
        Some(slot)
    }

    async fn get_hold(&self) -> Slot {
        let shared = &self.watcher.0;
        let fetched = match (self.kind, self.fetched) {
            // Its first answer should come before those of the watches that it stands in for.
            (Kind::Hint, None) => return shared.slots.take(Use::Hint).await,
            (Kind::Plain | Kind::Hint, Some(fetched)) if self.cursor.can_block() => fetched,
            _ => return std::future::pending().await,
        };
        if self.kind == Kind::Plain && self.watcher.is_over_budget() {
            shared.squeezed.notify_one();
        }
        if self.newborn && shared.rules.once {
            sleep_until(Some(fetched + ONCE_DELAY)).await;
        }
        if self.newborn && self.kind == Kind::Plain {
            // The server runs a blocking query once before it blocks, which would slow the first answers of others.
            shared.slots.let_fetches_pass().await;
        }
        shared.slots.take(if self.kind == Kind::Hint { Use::Hint } else { Use::Hold }).await
    }

    async fn get_lane(&self) -> Slot {
        let shared = &self.watcher.0;
        let Some(fetched) = self.fetched else { return shared.slots.take(Use::Fetch).await };
        let (every, purpose) = match self.kind {
            Kind::Hint => (HINT_POLL, Use::Fetch),
            Kind::Polled(every) => (every, Use::Routine),
            Kind::Plain => loop {
                let due @ (at, urgent) = self.nudger.suspicion().due(fetched, shared.rules.wait);
                let lane = async {
                    sleep_until(Some(at)).await;
                    if !urgent {
                        let booked = lock(&shared.sweep).book(now());
                        sleep_until(Some(booked)).await;
                    }
                    shared.slots.take(if urgent { Use::Fetch } else { Use::Routine }).await
                };
                tokio::select! {
                    lane = lane => return lane,
                    () = self.nudger.moved(due, fetched, shared.rules.wait) => {}
                }
            },
        };
        sleep_until(Some(fetched + every)).await;
        shared.slots.take(purpose).await
    }

    async fn call(&mut self, _lane: Option<Slot>) -> (Call, Level, Result<Response, Error>) {
        let (shared, started) = (&self.watcher.0, now());
        let (mut request, mut wait) = (self.request.clone(), None);
        if !(shared.rules.max_stale.is_zero() || self.ask_leader || matches!(self.kind, Kind::Polled(_))) {
            request = request.flag("stale");
        }
        if let (Some(hold), Some(index)) = (&mut self.hold, self.cursor.index()) {
            let watches = shared.watches.load(Relaxed);
            let budget = lock(&shared.slots.budget);
            let time = *wait.insert(budget.wait(started, shared.rules.wait, watches));
            // A fetch that is under way will leave its own connection idle.
            request = request.blocking(index, time).leave_reserve(!budget.is_fetching());
            hold.held_until = Some(started + time + time / 16);
        } else {
            self.in_step = Some(started);
            if let Some(timeout) = self.trouble.timeout() {
                request = request.timeout(timeout);
            }
        }
        let level = self.nudger.clear();
        let outcome = self.watcher.send(&request).await;
        if let Some(hold) = &mut self.hold {
            hold.held_until = None;
        }
        (Call { started, wait, index: None, changed: false, bytes: 0 }, level, outcome)
    }

    fn start_over(&mut self) {
        self.cursor.distrust();
        (self.hold, self.ask_leader) = (None, false);
    }

    /// Gives nothing if the reply is no news, or must be confirmed by another call.
    fn judge<T>(
        &mut self,
        call: Call,
        reply: Reply,
        read: impl FnOnce(&Reply) -> Result<T, Fault>,
    ) -> Result<Option<Fresh<T>>, Fault> {
        let (watcher, now) = (self.watcher.clone(), now());
        let (shared, asked_leader) = (&watcher.0, std::mem::take(&mut self.ask_leader));
        let digest = reply.digest(self.kind == Kind::Hint);
        let changed = self.digest != Some(digest);
        let lagging = !asked_leader && !shared.rules.max_stale.is_zero() && reply.lag > shared.rules.max_stale;
        if lagging && reply.leaderless {
            return Err(no_leader());
        }
        if lagging || (changed && reply.streamed && call.wait.is_some() && reply.response.body.trim_ascii() == b"[]") {
            self.cursor.distrust();
            (self.ask_leader, self.fetched) = (lagging, None);
            self.trouble.retry_at = self.trouble.retry_at.map(|_| now);
            return Ok(None);
        }

        let call = Call { index: reply.index, changed, bytes: reply.response.body.len(), ..call };
        // A stream and a direct read number the same data differently.
        let comparable = std::mem::replace(&mut self.streamed, reply.streamed) == reply.streamed;
        if self.cursor.advance(now, call) && comparable {
            self.trouble.upset = true;
            self.in_step = Some(call.started);
            let is_new = |since: &Option<Instant>| since.is_none_or(|since| since + AFTERMATH < now);
            if is_new(&shared.resync.borrow()) {
                shared.resync.send_replace(now.checked_sub(SAME_UPSET));
            }
        }
        let upset = self.trouble.upset || (reply.leaderless && changed);
        if upset || (self.trouble.cut && changed && self.answered) {
            *lock(&shared.upset_at) = Some(now);
        }
        let value = (changed || upset).then(|| read(&reply)).transpose()?;

        if std::mem::take(&mut self.trouble).refused.is_some() {
            watcher.announce_recovery();
        }
        self.backoff.succeed();
        let after_upset = upset || (self.answered && lock(&shared.upset_at).is_some_and(|at| now < at + AFTERMATH));
        (self.fetched, self.digest, self.answered) = (Some(call.started), Some(digest), true);
        Ok(value.map(|value| Fresh { value, after_upset }))
    }

    /// The count that this watch is part of.
    fn census(&self) -> Option<&AtomicUsize> {
        match self.kind {
            Kind::Plain => Some(&self.watcher.0.watches),
            Kind::Hint => Some(&self.watcher.0.hints),
            Kind::Polled(_) => None,
        }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.census().map(|count| count.fetch_sub(1, Relaxed));
    }
}
