//! Carries out what the state machine of one query decides: waits for a connection, calls, and reports back.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::clock::{now, sleep_until};
use super::failures::FailureKind;
use super::permits::Permit;
use super::refetch::{Activity, Refetch, Staleness};
use super::reply::Reply;
use super::state::{CallPlan, WatchAction, WatchEvent, WatchKind, WatchMachine};
use super::watcher::Watcher;
use crate::client::{Fault, Request};
use crate::source::budget::Use;

const OVERDUE_GRACE: Duration = Duration::from_secs(10);

/// What a changed reply was read as.
pub struct Fresh<T> {
    pub value: T,
    /// The server has been away or without a leader, or has lost data.
    pub after_upset: bool,
}

/// What a cheap request is to give the index of.
#[derive(Clone, Copy)]
pub enum IndexOf {
    /// The query itself. A sweep then reads it only if that has moved.
    Query,
    /// The whole store. Without that, an index that goes back always counts as a loss of data.
    Store,
}

type IndexProbe = dyn Fn(IndexOf) -> Option<Request> + Send + Sync;

pub struct Subscription {
    watcher: Arc<Watcher>,
    request: Request,
    index_probe: Option<Box<IndexProbe>>,
    /// Makes a request one that the agent does not answer from a stream. Unset if it never does.
    without_stream: Option<fn(Request) -> Request>,
    machine: WatchMachine,
    refetch: Refetch,
    /// The connection for its blocking queries.
    hold: Option<Permit>,
}

impl Subscription {
    /// Follows what `request` asks for. It counts towards the budget from now, but sends nothing until it is awaited.
    pub fn new(watcher: &Arc<Watcher>, request: Request, kind: WatchKind) -> Self {
        watcher.count(kind, 1);
        let machine = WatchMachine::new(now(), kind, watcher.options, watcher.retry, fastrand::u64(..));
        let (watcher, refetch) = (watcher.clone(), Refetch::default());
        Self { watcher, request, index_probe: None, without_stream: None, machine, refetch, hold: None }
    }

    /// For a request that a Consul agent may answer from a stream. `change` makes it one that a server answers.
    pub fn with_stream_bypass(mut self, change: fn(Request) -> Request) -> Self {
        self.without_stream = Some(change);
        self
    }

    pub fn with_index_probe(mut self, probe: impl Fn(IndexOf) -> Option<Request> + Send + Sync + 'static) -> Self {
        self.index_probe = Some(Box::new(probe));
        self
    }

    /// Takes over the handle of a subscription that it replaces.
    pub fn with_refetch(mut self, refetch: Refetch) -> Self {
        self.refetch = refetch;
        self
    }

    pub fn refetch(&self) -> Refetch {
        self.refetch.clone()
    }

    /// Makes the next reply news, even if it is the same as the last.
    pub fn forget(&mut self) {
        self.machine.forget();
    }

    /// The last answer rests on the token's rights, which change with no sign. So it is read again in each wait.
    pub fn reread_later(&mut self) {
        self.machine.reread_later(now());
    }

    /// Waits for a reply that differs from the last, and gives it to `read`. After a fault, call again: the pause
    /// is taken then. Dropping the call loses nothing, but hangs up, which costs a connection for a while.
    pub async fn next<T>(&mut self, read: impl FnOnce(&Reply) -> Result<T, Fault>) -> Result<Fresh<T>, Fault> {
        let Fresh { value: reply, after_upset } = self.reply().await?;
        self.settle(read(&reply)).map(|value| Fresh { value, after_upset })
    }

    /// The first half of `next`, for a reader that has to wait for something. Call `settle` afterwards.
    pub async fn reply(&mut self) -> Result<Fresh<Reply>, Fault> {
        let (refetch, mut health) = (self.refetch(), self.watcher.health.subscribe());
        // The time that the owner took over the last reply is no fault of the server's.
        let least_patience = now() + OVERDUE_GRACE;
        loop {
            let overdue_at = self.machine.overdue_at().map(|at| at.max(least_patience));
            self.hold.take_if(|hold| hold.held_until.is_some());
            refetch.set_activity(if self.machine.is_retrying() { Activity::Suspended } else { Activity::Waiting });
            let fetch_started = self.machine.fetch_started();
            let call = async {
                let permit = self.turn().await;
                // Boxed, so that the many subscriptions that have no call under way stay small.
                Box::pin(self.call(permit)).await
            };
            let event = tokio::select! {
                biased;
                _ = health.wait_for(|health| fetch_started.is_some() && health.resync_before > fetch_started) => {
                    WatchEvent::Refresh
                }
                () = refetch.until_forced() => WatchEvent::Refresh,
                outcome = call => {
                    let Some(outcome) = outcome else { continue };
                    refetch.set_activity(Activity::Suspended);
                    return outcome;
                }
                () = sleep_until(overdue_at) => WatchEvent::Overdue,
            };
            if let WatchAction::Report(fault) = self.step(event) {
                return Err(fault);
            }
        }
    }

    /// Takes in what the last reply was read as.
    pub fn settle<T>(&mut self, read: Result<T, Fault>) -> Result<T, Fault> {
        if let Err(fault) = &read {
            let action = self.step(WatchEvent::Failed(FailureKind::Other, fault.clone()));
            return if let WatchAction::Report(fault) = action { Err(fault) } else { read };
        }
        if self.machine.has_answered() {
            self.refetch.raise(Staleness::JustChanged);
        }
        self.step(WatchEvent::Accepted);
        read
    }

    fn step(&mut self, event: WatchEvent) -> WatchAction {
        let action = self.watcher.update_health(|health| self.machine.step(now(), event, health));
        self.hold.take_if(|_| self.machine.is_retrying());
        action
    }

    /// Waits until the next call may start. Gives the permit for it, unless the subscription holds one.
    async fn turn(&mut self) -> Option<Permit> {
        sleep_until(self.machine.not_before(now()).or(Some(now()))).await;
        self.hold.take_if(|hold| !(self.machine.has_use_for_hold() && self.watcher.may_keep(hold)));
        if self.hold.is_some() {
            return None;
        }
        let permit = Box::pin(self.permit()).await;
        if permit.purpose.blocks() {
            self.hold = Some(permit);
            return None;
        }
        Some(permit)
    }

    async fn permit(&self) -> Permit {
        let mut health = self.watcher.health.subscribe();
        loop {
            let known = *health.borrow_and_update();
            let plan = self.machine.schedule(self.refetch.get(), &known);
            let recovery = health.wait_for(|health| self.machine.schedule(self.refetch.get(), health) != plan);
            tokio::select! {
                biased;
                permit = self.hold_permit(plan) => return permit,
                permit = self.fetch_permit(plan) => return permit,
                () = self.refetch.until(|reported| self.machine.schedule(reported, &known) != plan) => {}
                _ = recovery => {}
            }
        }
    }

    async fn hold_permit(&self, plan: CallPlan) -> Permit {
        let Some((at, purpose)) = plan.hold else { return std::future::pending().await };
        if purpose == Use::Hold {
            self.watcher.note_demand();
        }
        sleep_until(Some(at)).await;
        if plan.after_first_fetches {
            self.watcher.permits.let_fetches_pass().await;
        }
        self.watcher.permits.take(purpose).await
    }

    async fn fetch_permit(&self, plan: CallPlan) -> Permit {
        let Some((at, purpose, pacing)) = plan.fetch else { return std::future::pending().await };
        sleep_until(Some(at)).await;
        if let Some(pacing) = pacing {
            sleep_until(Some(self.watcher.book(pacing))).await;
        }
        self.watcher.permits.take(purpose).await
    }

    /// Gives nothing if there is no news yet.
    async fn call(&mut self, permit: Option<Permit>) -> Option<Result<Fresh<Reply>, Fault>> {
        let watcher = self.watcher.clone();
        let mut started = watcher.admit().await;
        let blocks = self.hold.is_some() && self.machine.blocking(started).is_some();
        let reported = self.refetch.begin_call(blocks);
        let is_sweep = permit.as_ref().is_some_and(|permit| permit.purpose == Use::Routine);
        if is_sweep
            && self.machine.may_check_index(started)
            && let Some(request) = self.probe(IndexOf::Query)
        {
            let reply = match self.send(started, &self.with_consistency(request), reported).await {
                Ok(reply) => reply.meta,
                Err(fault) => return fault.map(Err),
            };
            if self.step(WatchEvent::IndexChecked { started, reply }) == WatchAction::Call {
                return None;
            }
            started = watcher.admit().await;
        }
        let (request, wait) = self.next_request(started);
        let reply = match self.send(started, &request, reported).await {
            Ok(reply) => reply,
            Err(fault) => return fault.map(Err),
        };
        let mut action =
            self.step(WatchEvent::Replied { started, wait, recheck: watcher.has_few(), reply: reply.meta });
        if action == WatchAction::Probe {
            let index = Box::pin(self.probe_index()).await;
            action = self.step(WatchEvent::Probed(index));
        }
        match action {
            WatchAction::Read { after_upset } => Some(Ok(Fresh { value: reply, after_upset })),
            WatchAction::Report(fault) => Some(Err(fault)),
            WatchAction::Call | WatchAction::Fetch | WatchAction::Probe => {
                if reported == Staleness::Changed {
                    self.refetch.raise(Staleness::Unconfirmed);
                }
                None
            }
        }
    }

    /// The error is the fault to report, if there is one.
    async fn send(&mut self, started: Instant, request: &Request, reported: Staleness) -> Result<Reply, Option<Fault>> {
        let outcome = self.watcher.send(started, request).await;
        if let Some(hold) = &mut self.hold {
            hold.held_until = None;
        }
        let (kind, polled) = (self.watcher.classify(&outcome), matches!(self.machine.kind(), WatchKind::Polled(_)));
        let (server, has_stream) = (self.watcher.options.server, self.without_stream.is_some());
        let reply = outcome.map_err(Fault::from).and_then(|ok| Reply::new(server, ok, polled, has_stream));
        reply.map_err(|fault| {
            self.refetch.raise(reported);
            if let WatchAction::Report(fault) = self.step(WatchEvent::Failed(kind, fault)) { Some(fault) } else { None }
        })
    }

    fn probe(&self, of: IndexOf) -> Option<Request> {
        self.index_probe.as_ref()?(of)
    }

    fn with_consistency(&self, request: Request) -> Request {
        if self.machine.allows_stale() { request.flag("stale") } else { request }
    }

    /// With how long it may block.
    fn next_request(&mut self, started: Instant) -> (Request, Option<Duration>) {
        let request = self.with_consistency(self.request.clone());
        if let (Some(hold), Some((index, longest))) = (&mut self.hold, self.machine.blocking(started)) {
            let request = match self.without_stream {
                Some(bypass) if !self.machine.may_stream(started) => bypass(request),
                _ => request,
            };
            let wait = self.watcher.wait(started).min(longest);
            hold.held_until = Some(started + wait + wait / 16);
            // A fetch that is under way will leave its own connection idle.
            let leave_reserve = !self.watcher.permits.budget.lock().is_fetching();
            return (request.blocking(index, wait).leave_reserve(leave_reserve), Some(wait));
        }
        self.step(WatchEvent::FetchStarted);
        (self.machine.timeout().into_iter().fold(request, Request::timeout), None)
    }

    /// Uses the connection of the call that has just ended.
    async fn probe_index(&self) -> Option<u64> {
        let response = self.watcher.send_in_turn(&self.probe(IndexOf::Store)?).await.ok()?;
        Reply::new(self.watcher.options.server, response, false, false).ok()?.meta.index
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.watcher.count(self.machine.kind(), -1);
    }
}
