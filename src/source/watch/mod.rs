//! Blocking queries on Consul or Nomad, within a connection budget.
//!
//! A [`Watch`] blocks on a connection of its own while the budget has room. Otherwise it fetches when it is nudged,
//! and in a paced sweep.

mod follow;
mod nudge;
mod reply;
mod slots;
mod trouble;

use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::{Notify, watch};

pub use self::follow::{Fresh, Watch};
pub use self::nudge::Nudger;
pub use self::reply::Reply;
pub use self::slots::Slot;
use self::slots::Slots;
use self::trouble::Ending;
use super::budget::{Budget, Use};
use super::file::Files;
use super::{Sink, Source, Task, lock};
use crate::client::backoff::Pace;
use crate::client::{Client, Error, Request, Response};
use crate::config::{Config, Connection, Retry};
use crate::model::{Server, WatchId};

/// The gap between the fetches of a sweep: 800 a second.
const SWEEP_GAP: Duration = Duration::from_micros(1250);
/// The gap between retries. However many watches fail, a sick server gets 50 a second.
const RETRY_GAP: Duration = Duration::from_millis(20);
const RECOVERY_GAP: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug)]
pub struct Rules {
    pub server: Server,
    /// How long the server may hold a blocking query.
    pub wait: Duration,
    /// How far behind the leader an answer may be. Zero: always ask the leader.
    pub max_stale: Duration,
    /// The process is likely to end after its first answers, so blocking queries are put off a little.
    pub once: bool,
}

/// What the watches on one server share.
#[derive(Clone)]
pub struct Watcher(Arc<Shared>);

struct Shared {
    client: Client,
    rules: Rules,
    retry: Retry,
    slots: Arc<Slots>,
    watches: AtomicUsize,
    hints: AtomicUsize,
    sweep: Mutex<Pace>,
    /// For refused queries and for the others, so that many of one kind don't hold up the other.
    retries: Mutex<[Pace; 2]>,
    /// A watch got over a fault, so the others may too.
    recovered: Notify,
    recovered_at: Mutex<Option<Instant>>,
    /// A watch found no room for a blocking query.
    squeezed: Notify,
    /// Watches that were last in step with the server before this moment must ask afresh.
    resync: watch::Sender<Option<Instant>>,
    upset_at: Mutex<Option<Instant>>,
    _token_task: Option<Task>,
}

impl Watcher {
    /// Call this inside the runtime. The error is a mistake in the settings.
    pub fn new(connection: &Connection, mut rules: Rules) -> Result<Self, String> {
        let (usual, stock_cap, longest_wait) =
            if rules.server == Server::Nomad { (64, 100, 300) } else { (128, 200, 600) };
        rules.wait = rules.wait.clamp(Duration::from_millis(100), Duration::from_secs(longest_wait));
        let most = connection.max_connections.unwrap_or(usual).max(1);
        let client = Client::new(rules.server, connection)?;
        let resync = watch::Sender::new(None);
        let follow = |path| Task::spawn(follow_token(path, client.clone(), rules.server, resync.clone()));
        let shared = Arc::new(Shared {
            _token_task: connection.token_file.clone().map(follow),
            slots: Slots::new(Budget::new(now(), most, stock_cap), client.clone()),
            client,
            rules,
            retry: connection.retry,
            watches: AtomicUsize::new(0),
            hints: AtomicUsize::new(0),
            sweep: Mutex::new(Pace::new(SWEEP_GAP)),
            retries: Mutex::new([Pace::new(RETRY_GAP); 2]),
            recovered: Notify::new(),
            recovered_at: Mutex::new(None),
            squeezed: Notify::new(),
            resync,
            upset_at: Mutex::new(None),
        });
        Ok(Self(shared))
    }

    /// Follows what `request` asks for. Nothing is sent before the first `next`.
    pub fn watch(&self, request: Request) -> Watch {
        Watch::new(self.clone(), request, follow::Kind::Plain)
    }

    /// A watch that stands in for many. It is first in line for a connection, and a new index alone is news to it.
    pub fn hint(&self, request: Request) -> Watch {
        Watch::new(self.clone(), request, follow::Kind::Hint)
    }

    /// A watch on something that can't block.
    pub fn poll(&self, request: Request, every: Duration) -> Watch {
        Watch::new(self.clone(), request, follow::Kind::Polled(every))
    }

    /// One request, within the budget.
    pub async fn fetch(&self, request: &Request) -> Result<Response, Error> {
        let _slot = self.0.slots.take(Use::Fetch).await;
        self.send(request).await
    }

    /// Room for a connection that stays open, such as an event stream. With a budget of one, there never is.
    pub async fn reserve(&self) -> Slot {
        self.0.slots.take(Use::Hint).await
    }

    pub fn client(&self) -> &Client {
        &self.0.client
    }

    /// Whether some watches must do without a blocking query, so that hints are worth their cost.
    pub fn is_over_budget(&self) -> bool {
        !lock(&self.0.slots.budget).fits(now(), self.0.watches.load(Relaxed))
    }

    /// Returns when `is_over_budget` may have become true. For one caller.
    pub async fn squeezed(&self) {
        self.0.squeezed.notified().await;
    }

    /// Lets every failing watch try again now. A server that fails on and off must not undo their backoff, though.
    fn announce_recovery(&self) {
        let mut last = lock(&self.0.recovered_at);
        if last.is_none_or(|last| now() >= last + RECOVERY_GAP) {
            *last = Some(now());
            lock(&self.0.retries).iter_mut().for_each(Pace::clear);
            self.0.recovered.notify_waiters();
        }
    }

    /// Sends a request whose slot is taken, and tells the budget how it went.
    async fn send(&self, request: &Request) -> Result<Response, Error> {
        self.0.client.keep_one_idle(self.is_over_budget());
        let outcome = self.0.client.send(request).await;
        let mut budget = lock(&self.0.slots.budget);
        if Ending::of(&outcome) == Ending::Crowded {
            budget.crowded(now());
        } else if outcome.is_ok() {
            budget.served(self.0.client.requests_per_connection());
        }
        outcome
    }
}

/// A blocking query ends under the rights that it began with, so a new token must not wait for that.
async fn follow_token(path: PathBuf, client: Client, server: Server, resync: watch::Sender<Option<Instant>>) {
    let (mut last, (sink, mut edits)) = (client.token(), Sink::channel());
    let mut files = Files::new(&Config::default(), sink);
    files.watch(WatchId(0), crate::model::Query::File(std::path::absolute(&path).unwrap_or(path)));
    while edits.recv().await.is_some() {
        let token = client.token();
        if token != last {
            tracing::info!("the {server} token has changed, so everything is read again");
            resync.send_replace(Some(now()));
            last = token;
        }
    }
}

/// The runtime's clock, which tests can stop.
fn now() -> Instant {
    tokio::time::Instant::now().into_std()
}

/// Never returns if there is no such moment. A timer would round a moment that has passed up to a millisecond.
async fn sleep_until(moment: Option<Instant>) {
    match moment {
        Some(moment) if moment <= now() => {}
        Some(moment) => tokio::time::sleep_until(moment.into()).await,
        None => std::future::pending().await,
    }
}
