//! What the subscriptions on one server share: the client, the budget, the throttle, and news of the server's health.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use super::clock::{now, sleep_until};
use super::failures::FailureKind;
use super::permits::{ConnectionPermits, Permit};
use super::state::{Pacing, ReadOptions, ServerHealth, WatchKind};
use super::throttle::{Throttle, retry_after};
use crate::background::{OwnedTask, spawn_owned};
use crate::client::backoff::Pace;
use crate::client::{Client, Error, Request, Response};
use crate::config::{Config, Connection, Retry};
use crate::model::{Query, Server, WatchId};
use crate::source::budget::{Allowance, ConnectionBudget, HARMLESS, Use};
use crate::source::file::Files;
use crate::source::{Sink, Source};

/// The gap between the fetches of a sweep: 800 a second.
const SWEEP_GAP: Duration = Duration::from_micros(1250);
/// The gap between retries. However many subscriptions fail, a sick server gets 50 a second.
const RETRY_GAP: Duration = Duration::from_millis(20);
/// A rate limit is logged again only after this long without a refusal.
const SAME_RATE_LIMIT: Duration = Duration::from_secs(300);

pub struct Watcher {
    client: Client,
    pub(super) options: ReadOptions,
    pub(super) retry: Retry,
    pub(super) permits: Arc<ConnectionPermits>,
    pub(super) health: watch::Sender<ServerHealth>,
    throttle: Mutex<Throttle>,
    /// Requests pass the throttle in the order that they came.
    throttle_queue: tokio::sync::Mutex<()>,
    rate_limited_at: Mutex<Option<Instant>>,
    /// By [`Pacing`].
    paces: Mutex<[Pace; 3]>,
    hints: AtomicUsize,
    /// A subscription found no room for a blocking query.
    squeezed: Notify,
    _token_task: Option<OwnedTask>,
}

impl Watcher {
    /// Call this inside the runtime. The error is a mistake in the settings.
    pub fn new(connection: &Connection, mut options: ReadOptions, allowance: Allowance) -> Result<Arc<Self>, String> {
        let (stock_cap, longest_wait) = if options.server == Server::Nomad { (100, 300) } else { (200, 600) };
        options.wait = options.wait.clamp(Duration::from_millis(100), Duration::from_secs(longest_wait));
        let client = Client::new(options.server, connection)?;
        let health = watch::Sender::new(ServerHealth::default());
        let follow = |path| spawn_owned(follow_token(path, client.clone(), options.server, health.clone()));
        Ok(Arc::new(Self {
            _token_task: connection.token_file.clone().map(follow),
            permits: ConnectionPermits::new(ConnectionBudget::new(now(), allowance, stock_cap), client.clone()),
            client,
            options,
            retry: connection.retry,
            health,
            throttle: Mutex::default(),
            throttle_queue: tokio::sync::Mutex::default(),
            rate_limited_at: Mutex::default(),
            paces: Mutex::new([SWEEP_GAP, RETRY_GAP, RETRY_GAP].map(Pace::new)),
            hints: AtomicUsize::new(0),
            squeezed: Notify::new(),
        }))
    }

    /// One request, within the budget. It is repeated while a rate limit lets others through.
    pub async fn fetch(&self, request: &Request) -> Result<Response, Error> {
        let _permit = self.permits.take(Use::Fetch).await;
        self.send_in_turn(request).await
    }

    /// Room for a connection that stays open, such as an event stream. With a budget of one, there never is.
    pub async fn reserve(&self) -> Permit {
        self.permits.take(Use::Hint).await
    }

    pub fn client(&self) -> &Client {
        &self.client
    }

    /// Whether some subscriptions must do without a blocking query, so that hints are worth their cost.
    pub fn is_over_budget(&self) -> bool {
        !self.permits.budget.lock().fits(now())
    }

    /// Returns when `is_over_budget` may have become true. For one caller.
    pub async fn squeezed(&self) {
        self.squeezed.notified().await;
    }

    /// Until when blocking queries are kept short, as the process or most of its queries are new.
    pub fn young_until(&self) -> Option<Instant> {
        self.permits.budget.lock().young_until(now())
    }

    pub(super) fn count(&self, kind: WatchKind, change: isize) {
        match kind {
            WatchKind::Plain => {
                let mut budget = self.permits.budget.lock();
                let watches = budget.watches().saturating_add_signed(change);
                budget.note_watches(now(), watches);
            }
            WatchKind::Hint => _ = self.hints.fetch_add(change.cast_unsigned(), Relaxed),
            WatchKind::Polled(_) => {}
        }
    }

    pub(super) fn has_few(&self) -> bool {
        self.permits.budget.lock().watches() <= HARMLESS
    }

    /// A subscription would like a blocking query.
    pub(super) fn note_demand(&self) {
        if self.is_over_budget() {
            self.squeezed.notify_one();
        }
    }

    pub(super) fn may_keep(&self, hold: &Permit) -> bool {
        self.permits.budget.lock().may_keep(now(), hold.purpose, self.hints.load(Relaxed))
    }

    /// How long a blocking query that starts now may wait.
    pub(super) fn wait(&self, now: Instant) -> Duration {
        let wait = self.permits.budget.lock().wait(now, self.options.wait);
        self.client.longest_wait().map_or(wait, |longest| longest.min(wait))
    }

    /// The next free moment in a queue.
    pub(super) fn book(&self, pacing: Pacing) -> Instant {
        self.paces.lock()[pacing as usize].book(now())
    }

    /// Wakes the other subscriptions if they have something to do about the change.
    pub(super) fn update_health<T>(&self, change: impl FnOnce(&mut ServerHealth) -> T) -> T {
        let before = *self.health.borrow();
        let mut after = before;
        let result = change(&mut after);
        if after.recovered_at != before.recovered_at {
            self.paces.lock()[Pacing::Retry as usize..].iter_mut().for_each(Pace::clear);
        }
        self.health.send_if_modified(|health| {
            *health = after;
            after != ServerHealth { upset_at: after.upset_at, ..before }
        });
        result
    }

    /// Waits until the throttle lets a request start, and gives that moment.
    pub(super) async fn admit(&self) -> Instant {
        let _head = self.throttle_queue.lock().await;
        loop {
            let now = now();
            let Err(next) = self.throttle.lock().admit(now) else { return now };
            sleep_until(Some(next)).await;
        }
    }

    /// Sends a request that has a permit and was admitted, and tells the budget and the throttle how it went.
    pub(super) async fn send(&self, started: Instant, request: &Request) -> Result<Response, Error> {
        self.client.keep_one_idle(self.is_over_budget());
        let outcome = self.client.send(request).await;
        let now = now();
        if let Some(pause) = outcome.as_ref().ok().and_then(|response| retry_after(response, jiff::Timestamp::now)) {
            self.throttle.lock().pause(now, pause);
        }
        match FailureKind::of(&outcome) {
            FailureKind::Crowded => self.permits.budget.lock().crowded(now),
            FailureKind::RateLimited => {
                self.throttle.lock().refused(now, started);
                if self.rate_limited_at.lock().replace(now).is_none_or(|last| now > last + SAME_RATE_LIMIT) {
                    let server = self.options.server;
                    tracing::warn!(topic = "source", "{server} limits the rate of requests, so they are spaced out");
                }
            }
            _ if outcome.is_ok() => self.permits.budget.lock().served(self.client.requests_per_connection()),
            _ => {}
        }
        outcome
    }

    pub(super) fn classify(&self, outcome: &Result<Response, Error>) -> FailureKind {
        match FailureKind::of(outcome) {
            FailureKind::RateLimited if self.throttle.lock().is_stalled() => FailureKind::Overloaded,
            kind => kind,
        }
    }

    /// For a request that has a permit.
    pub(super) async fn send_in_turn(&self, request: &Request) -> Result<Response, Error> {
        loop {
            let outcome = self.send(self.admit().await, request).await;
            if self.classify(&outcome) != FailureKind::RateLimited {
                return outcome;
            }
        }
    }
}

/// A blocking query ends under the rights that it began with, so a new token must not wait for that.
async fn follow_token(path: PathBuf, client: Client, server: Server, health: watch::Sender<ServerHealth>) {
    let (mut last, (sink, mut edits)) = (client.current_token().await, Sink::channel());
    let mut files = Files::new(&Config::default(), sink);
    files.watch(WatchId(0), Query::File(std::path::absolute(&path).unwrap_or(path)));
    while edits.recv().await.is_some() {
        let token = client.current_token().await;
        if token != last {
            tracing::info!("the {server} token has changed, so everything is read again");
            health.send_modify(|health| health.resync_before = Some(now()));
            last = token;
        }
    }
}
