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
mod cloud;
mod credentials;
mod entry;
mod error;
mod fetch;
mod handover;
mod lease;
mod lifetime;
mod mount;
mod poll;
mod reason;
mod scheduler;
mod session;
mod stand_in;
mod store;
mod token;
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
use self::handover::Handover;
use self::scheduler::Scheduler;
use self::session::Offer;
use self::store::{StorePlace, Stored};
use super::budget::most_connections;
use super::{Sink, Source};
use crate::background::{self, OwnedTask, spawn_owned};
use crate::config::{self, Config, Connection, Mistakes};
use crate::model::vault::Query;
use crate::model::{self, Server, WatchId};
use crate::os::inotify::{Hints, Writers};

/// Dropping it ends all renewals. Nothing is revoked unless the config says so, as files may outlast becalm.
pub struct Vault {
    orders: mpsc::UnboundedSender<VaultRequest>,
    revoke_on_exit: bool,
    has_store: bool,
    _task: OwnedTask,
}

enum VaultRequest {
    Watch(WatchId, Query),
    Unwatch(WatchId),
    Refresh(WatchId),
    CheckLeases,
    Retime(VaultTiming),
    /// The last order. The sender is dropped when it is done.
    Close {
        revoke: bool,
        _done: oneshot::Sender<()>,
    },
}

impl Vault {
    pub fn new(config: &Config, sink: Sink) -> Result<Self, Mistakes> {
        let caller = Arc::new(Caller::new(config)?);
        let (orders, received) = mpsc::unbounded_channel();
        let followed = caller.credentials.files().cloned();
        // A run that renders once waits for a login's files, but takes a token as it finds it.
        let followed =
            followed.filter(|_| !config.once || config.task.is_some() || config.vault.login.is_some()).collect();
        let store = StorePlace::of(config);
        let has_store = store.is_some();
        let scheduler = Scheduler::new(config, most_connections(config, Server::Vault), fastrand::u64(..));
        let task = spawn_owned(drive(scheduler, caller, followed, store, received, sink));
        Ok(Self { orders, revoke_on_exit: config.vault.revoke_on_exit, has_store, _task: task })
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

    fn check_leases(&mut self) {
        let _ = self.orders.send(VaultRequest::CheckLeases);
    }

    fn close(&mut self) -> Option<JoinHandle<()>> {
        let (_done, finished) = (self.revoke_on_exit || self.has_store).then(oneshot::channel)?;
        let _ = self.orders.send(VaultRequest::Close { revoke: self.revoke_on_exit, _done });
        Some(background::spawn(async { _ = finished.await }))
    }

    fn is_outdated(&self, old: &Config, new: &Config) -> bool {
        let (old, new) = (&old.vault, &new.vault);
        let connection = Connection { retry: new.connection.retry, ..old.connection.clone() };
        let config::Vault { poll, login_retry, revoke_on_exit, .. } = *new;
        *new != config::Vault { connection, poll, login_retry, revoke_on_exit, ..old.clone() }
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
    followed: Vec<PathBuf>,
    place: Option<StorePlace>,
    mut orders: mpsc::UnboundedReceiver<VaultRequest>,
    sink: Sink,
) {
    let mut clock = Clock::new();
    let (mut hints, mut touched) = Hints::new();
    followed.iter().for_each(|file| hints.watch(file, Writers::All));
    let (mut store, mut is_resuming) = (None, false);
    if let Some(place) = place
        && let Some(identity) = caller.read(Credentials::identity).await
        && let Some((opened, stored)) = place.open(identity, clock.now()).await
    {
        caller.credentials.restore(stored.remembered);
        is_resuming = stored.handover.token.is_some();
        scheduler.inherit(clock.now(), stored.handover);
        store = Some(opened);
    }
    let Some(mut offered) = caller.read(Credentials::offer).await else { return };
    scheduler.offer(clock.now(), offered.0.clone());
    let mut calls = JoinSet::new();
    let mut openings = JoinSet::new();
    if is_resuming && offered.0 == Offer::Login {
        openings.spawn(caller.clone().open_secret_id());
    }
    let mut batch = Vec::new();
    loop {
        let start = |job: VaultJob| {
            let caller = caller.clone();
            calls.spawn(async move { (caller.call(&job).await, job) });
        };
        let wake = scheduler.advance(clock.now(), start, |id, update| sink.send(id, update));
        if let Some(store) = &mut store {
            let handover = scheduler.handover(clock.now());
            store.save(clock.now(), Stored { handover, remembered: caller.credentials.remembered() });
        }
        tokio::select! {
            1.. = orders.recv_many(&mut batch, usize::MAX) => {
                for order in std::mem::take(&mut batch) {
                    match order {
                        VaultRequest::Watch(id, query) => scheduler.watch(clock.now(), id, query),
                        VaultRequest::Unwatch(id) => scheduler.unwatch(clock.now(), id),
                        VaultRequest::Retime(timing) => scheduler.retime(clock.now(), timing),
                        VaultRequest::Refresh(id) => scheduler.refresh(clock.now(), id),
                        VaultRequest::CheckLeases => scheduler.check_leases(clock.now()),
                        VaultRequest::Close { revoke, _done } => {
                            calls.abort_all();
                            if revoke {
                                let remembered = caller.credentials.remembered();
                                let stored = Stored { handover: Handover::default(), remembered };
                                store.iter_mut().for_each(|store| store.save(clock.now(), stored.clone()));
                                caller.revoke(scheduler.revocations(clock.now()), scheduler.most_requests).await;
                            }
                            if let Some(store) = store {
                                store.close().await;
                            }
                            return;
                        }
                    }
                }
            }
            Some(Ok((outcome, job))) = calls.join_next() => scheduler.finish(clock.now(), job, outcome),
            Some(_) = openings.join_next() => {}
            Some(_) = touched.recv() => {
                if let Some(offer) = caller.read(Credentials::offer).await.filter(|offer| *offer != offered) {
                    scheduler.offer(clock.now(), offer.0.clone());
                    if offer.0 == Offer::Login && scheduler.has_token() {
                        openings.spawn(caller.clone().open_secret_id());
                    }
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
