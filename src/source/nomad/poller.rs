//! Carries out the polls that [`Health`] asks for.

use std::time::Duration;

use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::checks::{self, Plan};
use super::health::{Effect, Health, Outcome, Poll};
use super::wire::Registration;
use crate::client::{ErrorKind, Request, Response};
use crate::model::WatchId;
use crate::source::watch::{Fresh, Watcher};
use crate::source::{Fault, Reporter};

/// A call to a frozen node hangs for much longer.
const TIMEOUT: Duration = Duration::from_secs(5);

pub enum Input {
    Watch(WatchId, Reporter),
    Listed { watch: WatchId, region: Option<String>, list: Fresh<Vec<Registration>> },
    Faulted(WatchId, Fault),
    Unwatch(WatchId),
}

pub async fn run(mut health: Health, watcher: Watcher, mut inputs: mpsc::UnboundedReceiver<Input>) {
    let mut polls = JoinSet::new();
    loop {
        let now = Instant::now().into_std();
        while let Some(effect) = health.next_effect(now) {
            match effect {
                Effect::Poll(poll) => {
                    let watcher = watcher.clone();
                    polls.spawn(async move { (carry_out(&watcher, &poll).await, poll.allocation) });
                }
                Effect::Warn(text) => tracing::warn!("{text}"),
                Effect::Note(text) => tracing::info!("{text}"),
            }
        }
        let wake = health.next_wake(now);
        tokio::select! {
            biased;
            input = inputs.recv() => {
                let now = Instant::now().into_std();
                match input {
                    Some(Input::Watch(watch, reporter)) => health.watch(watch, reporter),
                    Some(Input::Listed { watch, region, list }) => {
                        health.listed(now, watch, region.as_deref(), list.value, list.after_upset);
                    }
                    Some(Input::Faulted(watch, fault)) => health.faulted(watch, fault),
                    Some(Input::Unwatch(watch)) => health.unwatch(now, watch),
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

async fn carry_out(watcher: &Watcher, poll: &Poll) -> Outcome {
    if poll.after_outage
        && let Err(fault) = ask_leader(watcher, poll).await
    {
        return Outcome::Outage(fault);
    }
    match read(watcher, poll).await {
        Ok(outcome) => outcome,
        Err(failure) => ask_leader(watcher, poll).await.map_or_else(Outcome::Outage, |()| failure),
    }
}

/// A failure says something about the allocation only if Nomad answers, to this token, where no node is involved.
async fn ask_leader(watcher: &Watcher, poll: &Poll) -> Result<(), Fault> {
    let request = poll.scope.apply(Request::get("/v1/service").segment(&poll.service)).query("per_page", 1);
    let response = watcher.fetch(&request).await?;
    if response.status == 200 { Ok(()) } else { Err(Fault::of(&response)) }
}

async fn read(watcher: &Watcher, poll: &Poll) -> Result<Outcome, Outcome> {
    let request = Request::get("/v1/client/allocation").segment(&poll.allocation).segment("checks");
    let response =
        watcher.fetch(&poll.scope.apply(request).timeout(TIMEOUT)).await.map_err(|error| match error.kind {
            ErrorKind::Timeout => Outcome::Silent,
            _ => Outcome::Failed(error.to_string()),
        })?;
    let results = checks::results(body(&response)?).map_err(Outcome::Failed)?;
    if !poll.needs_plan(&results) {
        return Ok(Outcome::Read(results, None));
    }
    // From the leader, and after the results, so that the job is no older than they are.
    let request = poll.scope.apply(Request::get("/v1/allocation").segment(&poll.allocation));
    let response = watcher.fetch(&request).await.map_err(|error| Outcome::Failed(error.to_string()))?;
    Ok(Outcome::Read(results, Some(Plan::decode(body(&response)?).map_err(Outcome::Failed)?)))
}

fn body(response: &Response) -> Result<&[u8], Outcome> {
    match response.status {
        200 => Ok(&response.body),
        403 => Err(Outcome::Denied),
        _ => Err(Outcome::Failed(response.complaint())),
    }
}
