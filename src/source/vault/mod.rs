//! Vault: secrets, their leases, and the token behind them.
//!
//! [`Scheduler`] decides what to ask and when. This file carries its calls out, and its updates to the engine.

mod api;
mod attempts;
mod call;
mod cert_reuse;
mod cert_store;
mod certificate;
mod credentials;
mod entry;
mod error;
mod fetch;
mod lifetime;
mod mount;
mod scheduler;
mod session;
mod ttl;

use std::path::PathBuf;
use std::sync::Arc;

use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use self::api::Api;
use self::attempts::Timing;
use self::call::{Call, Job, Outcome, Reply};
use self::cert_reuse::CertReuse;
use self::credentials::Credentials;
use self::error::VaultError;
use self::fetch::Fetcher;
use self::scheduler::Scheduler;
use super::file::Hints;
use super::{Sink, Source, Task};
use crate::config::{self, Config, Connection, Mistakes};
use crate::model::vault::Query;
use crate::model::{self, WatchId};

/// Dropping it ends all renewals. It revokes nothing, as files may hold secrets that outlast becalm.
pub struct Vault {
    orders: mpsc::UnboundedSender<Order>,
    _task: Task,
}

enum Order {
    Watch(WatchId, Query),
    Unwatch(WatchId),
    Retime(Timing),
}

impl Vault {
    pub fn new(config: &Config, sink: Sink) -> Result<Self, Mistakes> {
        let caller = Caller {
            api: Api::new(config)?,
            credentials: Credentials::new(config, std::env::home_dir().as_deref())?,
            fetcher: Fetcher::default(),
            cert_reuse: CertReuse::new(config),
        };
        let (orders, received) = mpsc::unbounded_channel();
        let followed = caller.credentials.file().filter(|_| !config.once || config.task.is_some()).map(PathBuf::from);
        let scheduler = Scheduler::new(config, fastrand::u64(..));
        Ok(Self { orders, _task: Task::spawn(drive(scheduler, Arc::new(caller), followed, received, sink)) })
    }
}

impl Source for Vault {
    fn watch(&mut self, id: WatchId, query: model::Query) {
        let model::Query::Vault(query) = query else { return };
        // The task only ends when this is dropped.
        let _ = self.orders.send(Order::Watch(id, query));
    }

    fn unwatch(&mut self, id: WatchId) {
        let _ = self.orders.send(Order::Unwatch(id));
    }

    fn is_outdated(&self, old: &Config, new: &Config) -> bool {
        let (old, new) = (&old.vault, &new.vault);
        let connection = Connection { retry: new.connection.retry, ..old.connection.clone() };
        *new != config::Vault { connection, poll: new.poll, ..old.clone() }
    }

    /// Takes the poll, the retries and the lead from a reloaded config, and keeps its token and leases.
    fn reconfigure(&mut self, config: &Config) {
        let _ = self.orders.send(Order::Retime(Timing::new(config, fastrand::u64(..))));
    }
}

async fn drive(
    mut scheduler: Scheduler,
    caller: Arc<Caller>,
    followed: Option<PathBuf>,
    mut orders: mpsc::UnboundedReceiver<Order>,
    sink: Sink,
) {
    let now = || Instant::now().into_std();
    let (mut hints, mut touched) = Hints::new();
    if let Some(file) = followed {
        hints.watch(file);
    }
    let Some(mut offered) = caller.read(Credentials::offer).await else { return };
    scheduler.offer(now(), offered.0.clone());
    let mut calls = JoinSet::new();
    let mut batch = Vec::new();
    loop {
        let start = |job: Job| {
            let caller = caller.clone();
            calls.spawn(async move { (caller.call(&job).await, job) });
        };
        let wake = scheduler.advance(now(), start, |id, update| sink.send(id, update));
        tokio::select! {
            1.. = orders.recv_many(&mut batch, usize::MAX) => {
                for order in std::mem::take(&mut batch) {
                    match order {
                        Order::Watch(id, query) => scheduler.watch(now(), id, query),
                        Order::Unwatch(id) => scheduler.unwatch(now(), id),
                        Order::Retime(timing) => scheduler.retime(now(), timing),
                    }
                }
            }
            Some(Ok((outcome, job))) = calls.join_next() => scheduler.finish(now(), job, outcome),
            Some(_) = touched.recv() => {
                if let Some(offer) = caller.read(Credentials::offer).await.filter(|offer| *offer != offered) {
                    scheduler.offer(now(), offer.0.clone());
                    offered = offer;
                }
            }
            () = sleep_until(wake.map_or_else(Instant::now, Instant::from_std)), if wake.is_some() => {}
            else => return,
        }
    }
}

struct Caller {
    api: Api,
    credentials: Credentials,
    fetcher: Fetcher,
    cert_reuse: CertReuse,
}

impl Caller {
    /// `None` only while the runtime is shutting down.
    async fn read<T: Send + 'static>(self: &Arc<Self>, read: fn(&Credentials) -> T) -> Option<T> {
        let caller = self.clone();
        tokio::task::spawn_blocking(move || read(&caller.credentials)).await.ok()
    }

    async fn call(self: &Arc<Self>, job: &Job) -> Outcome {
        let (api, token) = (&self.api, job.token.as_ref());
        match &job.call {
            Call::LogIn => {
                let (mount, credentials) = self.read(Credentials::login).await.ok_or_else(VaultError::garbled)??;
                api.log_in(&mount, &credentials).await
            }
            Call::Unwrap => api.unwrap_token(token).await,
            Call::LookUp => api.look_up(token).await,
            Call::Renew { what, length, left } => api.renew(what, *length, *left, token).await,
            Call::Fetch(query) => self.fetcher.fetch(api, query, token).await,
            Call::ReuseCert(query) => Ok(self.cert_reuse.find(api, query).await.unwrap_or(Reply::Nothing)),
        }
    }
}
