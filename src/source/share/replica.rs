//! One replica's part in sharing: it follows until it wins the lock, and publishes until it loses it.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::local::LocalSources;
use super::router::{Router, Unpublished};
use super::standing::{self, ConsulRights};
use crate::client::Fault;
use crate::fleet::share::election::{Election, HEARTBEAT, Liveness, STALE_AFTER};
use crate::fleet::share::format::{FormatError, MANIFEST, Manifest};
use crate::fleet::share::transfer::{Publisher, ShardCache, TransferError};
use crate::fleet::store::{FleetStore, HeldLock};
use crate::model::Server;
use crate::source::watch::{Fresh, Subscription, WatchKind, Watcher, now, sleep_until};

const LOCK: &str = "reader";
/// How long a new reader waits for its own answers before it publishes, so that followers need not read the rest.
const FIRST_UPDATE_LIMIT: Duration = Duration::from_secs(5);
/// The answers of one transaction arrive within this of each other, and are published together.
const GATHER: Duration = Duration::from_millis(10);
/// The least time from one update to the next. Each is two writes to the store's log.
const UPDATE_GAP: Duration = Duration::from_millis(100);
/// How many shards are read back for each heartbeat.
const AUDITS: usize = 4;

pub struct Replica {
    pub local: Arc<LocalSources>,
    pub store: FleetStore,
    pub watcher: Arc<Watcher>,
    /// See [`Manifest::settings`].
    pub settings: String,
    /// In milliseconds.
    pub nomad_poll: u64,
    /// Its sender is dropped to end the replica's part.
    pub stop: watch::Receiver<()>,
}

impl Replica {
    pub async fn run(self) {
        let mut campaign_at = now();
        loop {
            let election = watch::Sender::new(Election::new(campaign_at, fastrand::u64(..)));
            let lock = tokio::select! {
                lock = self.campaign(&election) => lock,
                never = self.follow(&election) => match never {},
                never = self.expire() => match never {},
            };
            let Some(lock) = lock else { return };
            let led = tokio::select! {
                led = self.lead() => led.map_err(|error| error.to_string()),
                cause = self.keep(&lock) => Err(cause),
                never = self.probe_other_server() => match never {},
            };
            match led {
                Ok(publisher) => {
                    let _ = publisher.resign().await;
                    let _ = self.store.release(&lock).await;
                    return;
                }
                Err(cause) => {
                    self.local.route(|router| router.fall_back(format!("no longer the reader: {cause}")));
                    let _ = self.store.release(&lock).await;
                }
            }
            // The others may do better.
            campaign_at = now() + HEARTBEAT;
        }
    }

    async fn stopped(&self) {
        let _ = self.stop.clone().changed().await;
    }

    /// Gives nothing if the replica is stopped first.
    async fn campaign(&self, election: &watch::Sender<Election>) -> Option<HeldLock> {
        let (mut changes, mut last_fault) = (election.subscribe(), None);
        loop {
            let at = changes.borrow_and_update().campaign_at();
            tokio::select! {
                biased;
                () = self.stopped() => return None,
                _ = changes.changed() => continue,
                () = sleep_until(Some(at)) => {}
            }
            let fault = match self.store.lock(LOCK, 1, "becalm share").await {
                Ok(Some(lock)) => return Some(lock),
                outcome => outcome.err(),
            };
            // An outage is reported by the watch on the manifest.
            let refusal = fault.as_ref().filter(|fault| !matches!(fault, Fault::Unreachable(_)));
            if let Some(cause) = refusal.filter(|_| fault != last_fault).map(Fault::cause) {
                tracing::warn!(topic = "share", "cannot become the reader in {}: {cause}", self.store);
            }
            last_fault = fault;
            election.send_modify(|election| election.lost(now()));
        }
    }

    async fn expire(&self) -> Infallible {
        loop {
            sleep_until(self.local.route(|router| router.deadline()).or(Some(now() + STALE_AFTER))).await;
            self.local.route(|router| router.tick(now()));
        }
    }

    async fn follow(&self, election: &watch::Sender<Election>) -> Infallible {
        let mut watch = Subscription::new(&self.watcher, self.store.read_request(MANIFEST), WatchKind::Plain);
        let (mut cache, mut rights, mut last_sequence) = (ShardCache::default(), ConsulRights::default(), None);
        let fall_back = |cause: &str| self.local.route(|router| router.fall_back(cause.to_owned()));
        loop {
            let Fresh { value, after_upset } = match watch.next(|reply| self.store.decode(&reply.response)).await {
                Ok(fresh) => fresh,
                Err(fault) => {
                    if matches!(fault, Fault::Unreachable(_)) {
                        self.local.route(|router| router.note_upset(self.store.server()));
                    }
                    fall_back(fault.cause());
                    continue;
                }
            };
            if after_upset {
                self.local.route(|router| router.note_upset(self.store.server()));
            }
            let manifest = match value.map(|stored| Manifest::decode(&stored.bytes)) {
                Some(Ok(manifest)) => manifest,
                Some(Err(error)) => {
                    fall_back(&error.to_string());
                    continue;
                }
                None => {
                    election.send_modify(|election| election.saw_none(now()));
                    if last_sequence.take().is_some() {
                        fall_back("the shared data was deleted");
                    }
                    continue;
                }
            };
            let (seen_at, mut liveness) = (now(), Liveness::Unknown);
            election.send_modify(|election| liveness = election.saw(seen_at, &manifest));
            let before = last_sequence.replace(manifest.sequence);
            self.local
                .route(|router| manifest.upsets_since(before.unwrap_or(u64::MAX)).for_each(|of| router.note_upset(of)));
            match liveness {
                Liveness::Unknown if before.is_some() => fall_back("the shared data has gone back to an older state"),
                Liveness::Unknown | Liveness::Unchanged => {}
                Liveness::Fresh if manifest.settings != self.settings => {
                    fall_back("the reader has another namespace, partition, region or rule for Nomad's checks");
                }
                Liveness::Fresh => {
                    match cache.update(&self.store, &manifest, &self.local.route(|router| router.shards())).await {
                        Ok(()) => {
                            let has_same_rights =
                                rights.get(self.local.client(Server::Consul)).await == manifest.consul_rights;
                            let polls_as_often = manifest.nomad_poll.is_none_or(|poll| poll <= self.nomad_poll);
                            let is_as_good =
                                |server| if server == Server::Consul { has_same_rights } else { polls_as_often };
                            let reader = format!("{:.100}", manifest.reader);
                            self.local.route(|router| {
                                if [Server::Consul, Server::Nomad]
                                    .into_iter()
                                    .any(|it| router.shares(it) && is_as_good(it))
                                    || router.shards().is_empty()
                                {
                                    router.follow(seen_at, &reader, |server, key| {
                                        if is_as_good(server) { cache.get(key) } else { None }
                                    });
                                } else {
                                    router.fall_back(
                                        "the reader's Consul token has other rights, or it polls Nomad less often"
                                            .to_owned(),
                                    );
                                }
                            });
                        }
                        Err(TransferError::Format(FormatError::Damaged)) if self.is_overtaken(&manifest).await => {}
                        Err(error) => fall_back(&error.to_string()),
                    }
                }
            }
        }
    }

    /// Whether the reader has since replaced a shard of this manifest, which may then have been overwritten.
    async fn is_overtaken(&self, manifest: &Manifest) -> bool {
        let Ok(Some(stored)) = self.store.read(MANIFEST).await else { return false };
        Manifest::decode(&stored.bytes).is_ok_and(|latest| latest.shards != manifest.shards)
    }

    /// Renews the lock until that fails, and says why.
    async fn keep(&self, lock: &HeldLock) -> String {
        loop {
            sleep(HEARTBEAT).await;
            match self.store.renew(lock).await {
                Ok(true) => {}
                Ok(false) => return "the lock has expired".to_owned(),
                Err(fault) => return fault.cause().to_owned(),
            }
        }
    }

    /// Each write shows that the store's own server answers.
    async fn probe_other_server(&self) -> Infallible {
        let server = if self.store.server() == Server::Consul { Server::Nomad } else { Server::Consul };
        loop {
            if let Some(client) = self.local.client(server) {
                let is_silent = standing::is_silent(&client).await;
                self.local.route(|router| router.set_silent(server, is_silent));
            }
            sleep(HEARTBEAT).await;
        }
    }

    /// Publishes until the replica is stopped.
    async fn lead(&self) -> Result<Publisher, TransferError> {
        // Its own queries may take every connection that the server allows.
        self.watcher.client().keep_one_idle(true);
        self.local.route(Router::lead);
        let _ = timeout(FIRST_UPDATE_LIMIT, self.until(Router::is_complete)).await;
        let mut publisher = Publisher::open(self.store.clone(), self.settings.clone()).await?;
        let (mut audit_at, mut rights) = (Instant::now() + HEARTBEAT, ConsulRights::default());
        loop {
            publisher.describe_reader(rights.get(self.local.client(Server::Consul)).await, self.nomad_poll);
            let (started, Unpublished { shards, upsets }) =
                (Instant::now(), self.local.route(Router::take_unpublished));
            publisher.publish(shards, &upsets).await?;
            self.local.route(|router| router.published(now()));
            if started >= audit_at {
                audit_at = started + HEARTBEAT;
                for _ in 0..AUDITS {
                    if let Some(shard) = publisher.audit().await? {
                        self.local.route(|router| router.publish_again(shard));
                    }
                }
            }
            let next = async {
                let _ = timeout_at(started + HEARTBEAT, self.until(Router::has_unpublished)).await;
                tokio::time::sleep_until((started + UPDATE_GAP).max(Instant::now() + GATHER)).await;
            };
            tokio::select! {
                biased;
                () = self.stopped() => return Ok(publisher),
                () = next => {}
            }
        }
    }

    async fn until(&self, condition: fn(&Router) -> bool) {
        while !self.local.route(|router| condition(router)) {
            self.local.changed.notified().await;
        }
    }
}
