//! Vault: secrets, their leases, and the token behind them.
//!
//! [`Keeper`] decides what to ask and when. This file carries its calls out, and its updates to the engine.

mod api;
mod attempts;
mod call;
mod certificate;
mod credentials;
mod entry;
mod fault;
mod fetch;
mod keeper;
mod lifespan;
mod mount;
mod recall;
mod session;
mod stored;
mod term;

use std::path::PathBuf;
use std::sync::Arc;

use tokio::sync::mpsc;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{Instant, sleep_until};

use self::api::Api;
use self::call::{Call, Job, Outcome, Reply};
use self::credentials::Credentials;
use self::fault::Fault;
use self::fetch::Fetcher;
use self::keeper::Keeper;
use self::recall::Recall;
use super::Sink;
use super::file::Hints;
use crate::config::Config;
use crate::model::WatchId;
use crate::model::vault::Query;

/// Dropping it ends all renewals. It revokes nothing, as files may hold secrets that outlast becalm.
pub struct Vault {
    /// A query to watch, or none to end the watch.
    orders: mpsc::UnboundedSender<(WatchId, Option<Query>)>,
    task: JoinHandle<()>,
}

impl Vault {
    pub fn new(config: &Config, sink: Sink) -> Result<Self, String> {
        let caller = Caller {
            api: Api::new(config)?,
            credentials: Credentials::new(config, std::env::home_dir().as_deref())?,
            fetcher: Fetcher::default(),
            recall: Recall::new(config),
        };
        let (orders, received) = mpsc::unbounded_channel();
        let followed = caller.credentials.file().filter(|_| !config.once || config.task.is_some()).map(PathBuf::from);
        let keeper = Keeper::new(config, fastrand::u64(..));
        Ok(Self { orders, task: tokio::spawn(drive(keeper, Arc::new(caller), followed, received, sink)) })
    }

    pub fn watch(&mut self, id: WatchId, query: Query) {
        // The task only ends when this is dropped.
        let _ = self.orders.send((id, Some(query)));
    }

    pub fn unwatch(&mut self, id: WatchId) {
        let _ = self.orders.send((id, None));
    }
}

impl Drop for Vault {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn drive(
    mut keeper: Keeper,
    caller: Arc<Caller>,
    followed: Option<PathBuf>,
    mut orders: mpsc::UnboundedReceiver<(WatchId, Option<Query>)>,
    sink: Sink,
) {
    let now = || Instant::now().into_std();
    let (mut hints, mut touched) = Hints::new();
    if let Some(file) = followed {
        hints.watch(file);
    }
    let Some(mut offered) = caller.read(Credentials::offer).await else { return };
    keeper.offer(now(), offered.0.clone());
    let mut calls = JoinSet::new();
    let mut batch = Vec::new();
    loop {
        let start = |job: Job| {
            let caller = caller.clone();
            calls.spawn(async move { (caller.call(&job).await, job) });
        };
        let wake = keeper.advance(now(), start, |id, update| sink.send(id, update));
        tokio::select! {
            1.. = orders.recv_many(&mut batch, usize::MAX) => {
                for order in std::mem::take(&mut batch) {
                    match order {
                        (id, Some(query)) => keeper.watch(now(), id, query),
                        (id, None) => keeper.unwatch(now(), id),
                    }
                }
            }
            Some(Ok((outcome, job))) = calls.join_next() => keeper.finish(now(), job, outcome),
            Some(_) = touched.recv() => {
                if let Some(offer) = caller.read(Credentials::offer).await.filter(|offer| *offer != offered) {
                    keeper.offer(now(), offer.0.clone());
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
    recall: Recall,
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
                let (mount, credentials) = self.read(Credentials::login).await.ok_or_else(Fault::garbled)??;
                api.log_in(&mount, &credentials).await
            }
            Call::Unwrap => api.unwrap_token(token).await,
            Call::LookUp => api.look_up(token).await,
            Call::Renew { what, length, left } => api.renew(what, *length, *left, token).await,
            Call::Fetch(query) => self.fetcher.fetch(api, query, token).await,
            Call::Recall(query) => Ok(self.recall.recall(api, query).await.unwrap_or(Reply::Nothing)),
        }
    }
}
