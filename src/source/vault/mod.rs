//! Vault: secrets, their leases, and the token behind them.
//!
//! [`Scheduler`] decides what to ask and when. This file carries its calls out, and its updates to the engine.

mod api;
mod attempts;
mod call;
mod caller;
mod cert_files;
mod cert_reuse;
mod cert_store;
mod certificate;
mod clock;
mod credentials;
mod entry;
mod error;
mod fetch;
mod lifetime;
mod mount;
mod reason;
mod scheduler;
mod session;
mod stand_in;
mod ttl;

use std::path::PathBuf;
use std::sync::Arc;

use tokio::sync::{mpsc, oneshot};
use tokio::task::{JoinHandle, JoinSet};

use self::attempts::VaultTiming;
use self::call::VaultJob;
use self::caller::Caller;
use self::clock::Clock;
use self::credentials::Credentials;
use self::scheduler::Scheduler;
use super::budget::most_connections;
use super::{BackgroundTask, Sink, Source};
use crate::config::{self, Config, Connection, Mistakes};
use crate::model::vault::Query;
use crate::model::{self, Server, WatchId};
use crate::os::inotify::Hints;

/// Dropping it ends all renewals. Nothing is revoked unless the config says so, as files may outlast becalm.
pub struct Vault {
    orders: mpsc::UnboundedSender<VaultRequest>,
    revoke_on_exit: bool,
    _task: BackgroundTask,
}

enum VaultRequest {
    Watch(WatchId, Query),
    Unwatch(WatchId),
    Refresh(WatchId),
    Retime(VaultTiming),
    /// The last order. The sender is dropped when it is done.
    Revoke(oneshot::Sender<()>),
}

impl Vault {
    pub fn new(config: &Config, sink: Sink) -> Result<Self, Mistakes> {
        let caller = Arc::new(Caller::new(config)?);
        let (orders, received) = mpsc::unbounded_channel();
        let followed = caller.credentials.file().filter(|_| !config.once || config.task.is_some()).map(PathBuf::from);
        let scheduler = Scheduler::new(config, most_connections(config, Server::Vault), fastrand::u64(..));
        let task = BackgroundTask::spawn(drive(scheduler, caller, followed, received, sink));
        Ok(Self { orders, revoke_on_exit: config.vault.revoke_on_exit, _task: task })
    }
}

impl Source for Vault {
    fn watch(&mut self, id: WatchId, query: model::Query) {
        let model::Query::Vault(query) = query else { return };
        // The task only ends when this is dropped.
        let _ = self.orders.send(VaultRequest::Watch(id, query));
    }

    fn unwatch(&mut self, id: WatchId) {
        let _ = self.orders.send(VaultRequest::Unwatch(id));
    }

    fn refresh(&mut self, id: WatchId) {
        let _ = self.orders.send(VaultRequest::Refresh(id));
    }

    fn close(&mut self) -> Option<JoinHandle<()>> {
        let (done, finished) = self.revoke_on_exit.then(oneshot::channel)?;
        let _ = self.orders.send(VaultRequest::Revoke(done));
        Some(tokio::spawn(async { _ = finished.await }))
    }

    fn is_outdated(&self, old: &Config, new: &Config) -> bool {
        let (old, new) = (&old.vault, &new.vault);
        let connection = Connection { retry: new.connection.retry, ..old.connection.clone() };
        *new != config::Vault { connection, poll: new.poll, revoke_on_exit: new.revoke_on_exit, ..old.clone() }
    }

    /// Takes the poll, the retries and the lead from a reloaded config, and keeps its token and leases.
    fn reconfigure(&mut self, config: &Config) {
        self.revoke_on_exit = config.vault.revoke_on_exit;
        let _ = self.orders.send(VaultRequest::Retime(VaultTiming::new(config, fastrand::u64(..))));
    }
}

async fn drive(
    mut scheduler: Scheduler,
    caller: Arc<Caller>,
    followed: Option<PathBuf>,
    mut orders: mpsc::UnboundedReceiver<VaultRequest>,
    sink: Sink,
) {
    let mut clock = Clock::new();
    let (mut hints, mut touched) = Hints::new();
    if let Some(file) = followed {
        hints.watch(file);
    }
    let Some(mut offered) = caller.read(Credentials::offer).await else { return };
    scheduler.offer(clock.now(), offered.0.clone());
    let mut calls = JoinSet::new();
    let mut batch = Vec::new();
    loop {
        let start = |job: VaultJob| {
            let caller = caller.clone();
            calls.spawn(async move { (caller.call(&job).await, job) });
        };
        let wake = scheduler.advance(clock.now(), start, |id, update| sink.send(id, update));
        tokio::select! {
            1.. = orders.recv_many(&mut batch, usize::MAX) => {
                for order in std::mem::take(&mut batch) {
                    match order {
                        VaultRequest::Watch(id, query) => scheduler.watch(clock.now(), id, query),
                        VaultRequest::Unwatch(id) => scheduler.unwatch(clock.now(), id),
                        VaultRequest::Retime(timing) => scheduler.retime(clock.now(), timing),
                        VaultRequest::Refresh(id) => scheduler.refresh(clock.now(), id),
                        VaultRequest::Revoke(_done) => {
                            calls.abort_all();
                            return caller.revoke(scheduler.revocations(clock.now()), scheduler.most_requests).await;
                        }
                    }
                }
            }
            Some(Ok((outcome, job))) = calls.join_next() => scheduler.finish(clock.now(), job, outcome),
            Some(_) = touched.recv() => {
                if let Some(offer) = caller.read(Credentials::offer).await.filter(|offer| *offer != offered) {
                    scheduler.offer(clock.now(), offer.0.clone());
                    offered = offer;
                }
            }
            resumed = async { clock.sleep_until(wake.unwrap_or(clock.now())).await }, if wake.is_some() => {
                if resumed {
                    scheduler.resumed();
                }
            }
            else => return,
        }
    }
}
