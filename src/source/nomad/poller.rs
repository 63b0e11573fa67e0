//! Carries out the polls that [`HealthTracker`] asks for.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::checks::{self, AllocationSpec};
use super::decode::Registration;
use super::health::{HealthEffect, HealthTracker, Poll, PollOutcome};
use crate::client::{ErrorKind, Fault, Request, Response};
use crate::model::WatchId;
use crate::source::report::Reporter;
use crate::source::watch::{Fresh, Watcher};

/// A call to a frozen node hangs for much longer.
const TIMEOUT: Duration = Duration::from_secs(5);

pub enum HealthInput {
    Watch(WatchId, Reporter),
    Listed { watch: WatchId, region: Option<String>, list: Fresh<Vec<Registration>> },
    Faulted(WatchId, Fault),
    Unwatch(WatchId),
}

pub async fn run(mut health: HealthTracker, watcher: Arc<Watcher>, mut inputs: mpsc::UnboundedReceiver<HealthInput>) {
    let mut polls = JoinSet::new();
    loop {
        let now = Instant::now().into_std();
        while let Some(effect) = health.next_effect(now) {
            match effect {
                HealthEffect::Poll(poll) => {
                    let watcher = watcher.clone();
                    polls.spawn(async move { (carry_out(&watcher, &poll).await, poll.allocation) });
                }
                HealthEffect::Warn(text) => tracing::warn!("{text}"),
                HealthEffect::Note(text) => tracing::info!("{text}"),
            }
        }
        let wake = health.next_wake(now);
        tokio::select! {
            biased;
            input = inputs.recv() => {
                let now = Instant::now().into_std();
                match input {
                    Some(HealthInput::Watch(watch, reporter)) => health.watch(watch, reporter),
                    Some(HealthInput::Listed { watch, region, list }) => {
                        health.listed(now, watch, region.as_deref(), list.value, list.after_upset);
                    }
                    Some(HealthInput::Faulted(watch, fault)) => health.faulted(watch, fault),
                    Some(HealthInput::Unwatch(watch)) => health.unwatch(now, watch),
                    None => return,
                }
            }
            Some(Ok((outcome, allocation))) = polls.join_next() => {
                health.polled(Instant::now().into_std(), &allocation, outcome);
            }
            () = tokio::time::sleep_until(wake.unwrap_or(now).into()), if wake.is_some() => {}
        }
    }
}

async fn carry_out(watcher: &Watcher, poll: &Poll) -> PollOutcome {
    if poll.after_outage
        && let Err(fault) = ask_leader(watcher, poll).await
    {
        return PollOutcome::Outage(fault);
    }
    match read(watcher, poll).await {
        Ok(outcome) => outcome,
        Err(failure) => ask_leader(watcher, poll).await.map_or_else(PollOutcome::Outage, |()| failure),
    }
}

/// A failure says something about the allocation only if Nomad answers, to this token, where no node is involved.
async fn ask_leader(watcher: &Watcher, poll: &Poll) -> Result<(), Fault> {
    let request = poll.scope.apply(Request::get("/v1/service").segment(&poll.service)).query("per_page", 1);
    let response = watcher.fetch(&request).await?;
    if response.status == 200 { Ok(()) } else { Err(Fault::of(&response)) }
}

async fn read(watcher: &Watcher, poll: &Poll) -> Result<PollOutcome, PollOutcome> {
    let request = Request::get("/v1/client/allocation").segment(&poll.allocation).segment("checks");
    let response =
        watcher.fetch(&poll.scope.apply(request).timeout(TIMEOUT)).await.map_err(|error| match error.kind {
            ErrorKind::Timeout => PollOutcome::Silent,
            _ => PollOutcome::Failed(error.to_string()),
        })?;
    let results = checks::results(body(&response)?).map_err(PollOutcome::Failed)?;
    if !poll.needs_spec(&results) {
        return Ok(PollOutcome::Read(results, None));
    }
    // From the leader, and after the results, so that the job is no older than they are.
    let request = poll.scope.apply(Request::get("/v1/allocation").segment(&poll.allocation));
    let response = watcher.fetch(&request).await.map_err(|error| PollOutcome::Failed(error.to_string()))?;
    Ok(PollOutcome::Read(results, Some(AllocationSpec::decode(body(&response)?).map_err(PollOutcome::Failed)?)))
}

fn body(response: &Response) -> Result<&[u8], PollOutcome> {
    match response.status {
        200 => Ok(&response.body),
        403 => Err(PollOutcome::Denied),
        429 => Err(PollOutcome::Outage(Fault::of(response))),
        _ => Err(PollOutcome::Failed(response.complaint())),
    }
}
