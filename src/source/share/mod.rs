//! Shared reads: one replica reads Consul and Nomad, and the others follow what it publishes.
//!
//! This wraps the Consul and Nomad sources, which go on answering whatever can't be followed just now.

mod local;
mod replica;
mod router;
mod standing;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::JoinHandle;

use self::local::LocalSources;
use self::replica::Replica;
use self::router::Role;
use super::watch::{ReadOptions, Watcher, now};
use super::{Sink, Source};
use crate::background::{self, OwnedTask, spawn_owned};
use crate::client::nomad_task;
use crate::config::{Config, Connection, LockPlace, Mistakes, Retry};
use crate::engine::status::Sharing;
use crate::fleet::share::election::STALE_AFTER;
use crate::fleet::store::{self, FleetStore, own_name};
use crate::model::{Query, WatchId, consul, nomad};

/// For the watch on the manifest.
const CONNECTIONS: usize = 8;
const MAX_STALE: Duration = Duration::from_secs(2);

/// Answers `Query::Consul` and `Query::Nomad`.
pub struct SharedReads {
    local: Arc<LocalSources>,
    place: LockPlace,
    store_name: String,
    /// The replica ends by itself once the sender is dropped, so that a reader can give back its lock.
    replica: Option<(watch::Sender<()>, JoinHandle<()>)>,
    _own_updates: OwnedTask,
}

impl SharedReads {
    pub fn new(config: &Config, sink: Sink) -> Result<Self, Mistakes> {
        let place = config.share.as_ref().ok_or_else(|| "no place is given to share reads in".to_owned())?;
        let (server, connection) = store::connection(config, place);
        let options = ReadOptions { server, wait: STALE_AFTER, max_stale: MAX_STALE, once: false };
        // Whatever becomes of the store, the replica goes on.
        let watcher = Watcher::new(&Connection { retry: Retry::default(), ..connection }, options, CONNECTIONS.into())?;
        let store = FleetStore::new(config, place, watcher.client().clone());
        let ((own, mut updates), store_name) = (Sink::channel(), store.to_string());
        let local = Arc::new(LocalSources::new(config, store_name.clone(), sink, own));
        let routed = local.clone();
        let own_updates = spawn_owned(async move {
            let mut batch = Vec::new();
            while updates.recv_many(&mut batch, usize::MAX).await > 0 {
                routed.route(|router| batch.drain(..).for_each(|(id, update)| router.own_update(id, update)));
            }
        });
        let nomad_poll = config.nomad.poll.as_millis().try_into().unwrap_or(u64::MAX);
        let (running, stop) = watch::channel(());
        let replica = Replica { local: local.clone(), store, watcher, settings: settings(config), nomad_poll, stop };
        let replica = Some((running, background::spawn(replica.run())));
        Ok(Self { local, place: place.clone(), store_name, replica, _own_updates: own_updates })
    }
}

impl Source for SharedReads {
    fn watch(&mut self, id: WatchId, query: Query) {
        let is_shareable = is_shareable(&query, &self.place);
        self.local.route(|router| router.watch(id, query, is_shareable));
    }

    fn unwatch(&mut self, id: WatchId) {
        self.local.route(|router| router.unwatch(id));
    }

    fn refresh(&mut self, id: WatchId) {
        self.local.each_source(|source| source.refresh(id));
        self.local.route(|router| router.take_back(id));
    }

    fn is_outdated(&self, old: &Config, new: &Config) -> bool {
        old.consul != new.consul || old.nomad != new.nomad
    }

    fn reconfigure(&mut self, config: &Config) {
        self.local.reconfigure(config);
    }

    fn sharing(&self) -> Option<Sharing> {
        self.local.route(|router| {
            let (role, reader, cause) = match router.role().clone() {
                Role::Alone(cause) => ("alone", None, Some(cause)),
                Role::Follower(reader) => ("follower", Some(reader), None),
                Role::Reader => ("reader", Some(own_name()), None),
            };
            let (place, role, (shared_queries, own_queries)) =
                (self.store_name.clone(), role.to_owned(), router.counts());
            let age_seconds = router.confirmed_at().map(|at| (now() - at).as_millis() as f64 / 1000.0);
            Some(Sharing { place, role, reader, age_seconds, shared_queries, own_queries, cause })
        })
    }

    fn close(&mut self) -> Option<JoinHandle<()>> {
        self.replica.take().map(|(_, task)| task)
    }
}

impl Drop for SharedReads {
    fn drop(&mut self) {
        self.local.close();
    }
}

/// The settings under which the same query has the same answer.
fn settings(config: &Config) -> String {
    let (consul, nomad) = (&config.consul, &config.nomad);
    let nomad_namespace = nomad_task::connection(nomad).namespace;
    let names = [&consul.connection.namespace, &consul.partition, &nomad_namespace, &nomad.region];
    let names = names.map(|name| name.as_deref().filter(|name| *name != "default").unwrap_or_default());
    serde_json::json!([names, nomad.require_checks]).to_string()
}

/// Not what is secret, what depends on the agent that is asked, or what would take in the shared data itself.
fn is_shareable(query: &Query, place: &LockPlace) -> bool {
    let is_apart = |path: &str| match place {
        LockPlace::Consul { prefix } => {
            let (path, prefix) = (format!("{path}/"), format!("{prefix}/"));
            !(path == "/" || path.starts_with(&prefix) || prefix.starts_with(&path))
        }
        LockPlace::Nomad { .. } => true,
    };
    match query {
        Query::Consul(query) => match &query.item {
            consul::Item::Service { near, .. } | consul::Item::Nodes { near } => {
                near.as_deref() != Some("_agent") && near.as_deref() != Some("_ip")
            }
            consul::Item::Key { path } | consul::Item::Prefix { path } => is_apart(path),
            consul::Item::Node { name } => name.is_some(),
            consul::Item::Datacenters { skip_failing } => !skip_failing,
            consul::Item::ConnectLeaf { .. } => false,
            consul::Item::Services
            | consul::Item::ConnectRoots
            | consul::Item::Peerings
            | consul::Item::Partitions
            | consul::Item::ExportedServices
            | consul::Item::ImportedServices => true,
        },
        Query::Nomad(query) => matches!(query.item, nomad::Item::Service { .. } | nomad::Item::Services),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::consul::Item;

    #[test]
    fn secrets_variables_what_depends_on_the_agent_and_the_shared_data_itself_are_not_shared() {
        let place = LockPlace::Consul { prefix: "fleet/app".into() };
        let shares = |item| is_shareable(&Query::from(consul::Query { item, scope: consul::Scope::default() }), &place);
        let folder = |path: &str| Item::Prefix { path: path.into() };
        assert!(
            [folder("fleet/apple"), folder("app"), Item::Nodes { near: Some("n1".into()) }].into_iter().all(shares)
        );
        let by_agent = [Item::Node { name: None }, Item::Nodes { near: Some("_agent".into()) }];
        let own = [folder(""), folder("fleet"), Item::Key { path: "fleet/app/manifest".into() }];
        assert!(!by_agent.into_iter().chain(own).chain([Item::ConnectLeaf { service: "web".into() }]).any(shares));
        for item in [nomad::Item::Variable { path: "a".into() }, nomad::Item::Variables { prefix: "a".into() }] {
            assert!(!is_shareable(&Query::from(nomad::Query { item, namespace: None, region: None }), &place));
        }
    }
}
