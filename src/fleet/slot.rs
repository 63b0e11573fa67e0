//! Restart slots, kept in Consul or Nomad. The engine says when one is wanted; this gets it and keeps it alive.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tokio::task::JoinHandle;
use tokio::time::Instant;

use super::store::{self, FleetStore, HeldLock};
use crate::background;
use crate::client::{Client, Fault};
use crate::config::Config;

/// Waiting replicas ask at random times, so that none is always second.
const ASK_EVERY_MILLIS: std::ops::Range<u64> = 250..750;
const RENEW_EVERY: Duration = Duration::from_secs(3);
/// A replica that waits looks this often at who holds the slots.
const LOOK_EVERY: Duration = Duration::from_secs(5);
const MOST_NAMED: usize = 5;
const STEM: &str = "slot";

type OnGranted = Box<dyn FnOnce() + Send>;

enum SlotRequest {
    Take(OnGranted),
    Release,
}

struct SlotPool {
    store: FleetStore,
    slots: usize,
}

pub struct RestartSlots {
    /// Unset while the config has no lock.
    pool: watch::Sender<Option<Arc<SlotPool>>>,
    requests: mpsc::UnboundedSender<SlotRequest>,
    worker: JoinHandle<()>,
}

/// A lock's settings, found to be usable.
pub struct Settings(Option<Arc<SlotPool>>);

impl Settings {
    /// Contacts nothing. The error is a mistake in the settings of the lock's server.
    pub fn new(config: &Config) -> Result<Self, String> {
        let Some(lock) = config.task.as_ref().and_then(|task| task.lock.as_ref()) else { return Ok(Self(None)) };
        let (server, connection) = store::connection(config, &lock.place);
        let store = FleetStore::new(config, &lock.place, Client::new(server, &connection)?);
        Ok(Self(Some(Arc::new(SlotPool { store, slots: lock.slots }))))
    }
}

impl fmt::Display for SlotPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.store.fmt(f)
    }
}

impl RestartSlots {
    pub fn start(settings: Settings) -> Self {
        let ((pool, current), (requests, mut received)) = (watch::channel(settings.0), mpsc::unbounded_channel());
        let worker = background::spawn(async move {
            let mut request = received.recv().await;
            while let Some(next) = request {
                request = match next {
                    SlotRequest::Take(granted) => hold(&current, granted, &mut received).await,
                    SlotRequest::Release => received.recv().await,
                };
            }
        });
        Self { pool, requests, worker }
    }

    /// A slot that is held stays where it is. One that is awaited is asked for in the new way.
    pub fn reconfigure(&self, settings: Settings) {
        self.pool.send_replace(settings.0);
    }

    /// Asks until there is a slot, however long that takes, then calls `granted`.
    pub fn take(&self, granted: impl FnOnce() + Send + 'static) {
        let _ = self.requests.send(SlotRequest::Take(Box::new(granted)));
    }

    pub fn release(&self) {
        let _ = self.requests.send(SlotRequest::Release);
    }

    /// Ends once any slot has been given back.
    pub async fn close(&mut self) {
        self.requests = mpsc::unbounded_channel().0;
        let _ = (&mut self.worker).await;
    }
}

/// Gets a slot and keeps it until the next request, which it returns. No call to the server is cut short, as its slot would be lost.
async fn hold(
    current: &watch::Receiver<Option<Arc<SlotPool>>>,
    granted: OnGranted,
    requests: &mut mpsc::UnboundedReceiver<SlotRequest>,
) -> Option<SlotRequest> {
    let (mut granted, mut held, mut last_fault) = (Some(granted), None::<(Arc<SlotPool>, HeldLock)>, None);
    let mut holder_log = HolderLog { next: Instant::now() + LOOK_EVERY, holders: Vec::new() };
    loop {
        let pool = held.as_ref().map(|(pool, _)| Arc::clone(pool)).or_else(|| current.borrow().clone());
        if let Some(pool) = pool {
            let fault = attempt(&pool, &mut held).await.err();
            if let Some(cause) = fault.as_ref().filter(|_| fault != last_fault).map(Fault::cause) {
                let meanwhile = if granted.is_some() { "; the task is not restarted until that works" } else { "" };
                tracing::warn!(topic = "slot", "cannot use the restart slots in {pool}: {cause}{meanwhile}");
            }
            if held.is_none() && fault.is_none() {
                holder_log.update(&pool).await;
            }
            last_fault = fault;
        }
        granted.take_if(|_| held.is_some()).into_iter().for_each(|granted| granted());
        let pause = if held.is_some() { RENEW_EVERY } else { Duration::from_millis(fastrand::u64(ASK_EVERY_MILLIS)) };
        let Ok(next) = tokio::time::timeout(pause, requests.recv()).await else { continue };
        if let Some((pool, lock)) = held
            && let Err(fault) = pool.store.release(&lock).await
        {
            tracing::warn!(topic = "slot", "cannot give back the restart slot, which will expire: {}", fault.cause());
        }
        return next;
    }
}

/// Says who is holding things up.
struct HolderLog {
    next: Instant,
    holders: Vec<String>,
}

impl HolderLog {
    async fn update(&mut self, pool: &SlotPool) {
        if Instant::now() < self.next {
            return;
        }
        let mut holders = Vec::new();
        for slot in 1..=pool.slots.min(MOST_NAMED) {
            holders.extend(pool.store.holder(STEM, slot).await.ok().flatten());
        }
        self.next = Instant::now() + LOOK_EVERY;
        if !holders.is_empty() && holders != self.holders {
            let names: Vec<_> = holders.iter().map(|name| format!("{name:?}")).collect();
            tracing::info!(topic = "slot", "the restart slots in {pool} are held by {}", names.join(", "));
            self.holders = holders;
        }
    }
}

/// Renews the slot that is held, or tries to take one.
async fn attempt(pool: &Arc<SlotPool>, held: &mut Option<(Arc<SlotPool>, HeldLock)>) -> Result<(), Fault> {
    if let Some((_, lock)) = held {
        if !pool.store.renew(lock).await? {
            tracing::warn!(topic = "slot", "the restart slot in {pool} has expired; taking one again");
            *held = None;
        }
    } else if let Some(lock) = pool.store.lock(STEM, pool.slots, "becalm restart").await? {
        tracing::info!(topic = "slot", "took restart slot {} in {pool}", lock.number);
        *held = Some((Arc::clone(pool), lock));
    }
    Ok(())
}
