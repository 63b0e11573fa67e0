//! Consul: services, nodes, keys and the rest, each followed by a task of its own.

mod api;
mod follow;
mod hints;
mod plan;
mod read;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use tokio::sync::Notify;

use super::watch::{Nudger, Rules, Watcher};
use super::{Reporter, Sink, Source, Task, lock};
use crate::config::{Config, Mistakes};
use crate::model::consul::{Item, Query};
use crate::model::{self, Answer, Server, WatchId};

/// Answers `Query::Consul`.
pub struct Consul {
    shared: Arc<Shared>,
    sink: Sink,
    namespace: Option<String>,
    partition: Option<String>,
    tasks: BTreeMap<WatchId, Task>,
    _hints: Task,
}

struct Shared {
    watcher: Watcher,
    nodes: Mutex<read::Nodes>,
    /// The watches that hints may speak for.
    watches: Mutex<BTreeMap<WatchId, Entry>>,
    /// Rung when `watches` gains or loses one.
    bell: Notify,
}

struct Entry {
    query: Arc<Query>,
    nudger: Nudger,
    last: Option<Answer>,
}

impl Consul {
    pub fn new(config: &Config, sink: Sink) -> Result<Self, Mistakes> {
        let consul = &config.consul;
        let rules = Rules { server: Server::Consul, wait: consul.wait, max_stale: consul.max_stale, once: config.once };
        let watcher = Watcher::new(&consul.connection, rules)?;
        let shared =
            Arc::new(Shared { watcher, nodes: Mutex::default(), watches: Mutex::default(), bell: Notify::new() });
        Ok(Self {
            _hints: Task::spawn(hints::supervise(shared.clone(), config.once)),
            shared,
            sink,
            namespace: consul.connection.namespace.clone().filter(|name| !name.is_empty()),
            partition: consul.partition.clone().filter(|name| !name.is_empty()),
            tasks: BTreeMap::new(),
        })
    }
}

impl Source for Consul {
    fn watch(&mut self, id: WatchId, query: model::Query) {
        let model::Query::Consul(mut query) = query else { return };
        if query.scope.namespace.is_none() && api::has_namespace(&query.item) {
            query.scope.namespace.clone_from(&self.namespace);
        }
        if query.scope.partition.is_none() && query.item != Item::Partitions {
            query.scope.partition.clone_from(&self.partition);
        }
        let task = follow::start(self.shared.clone(), id, Arc::new(query), Reporter::new(self.sink.clone(), id));
        self.tasks.insert(id, task);
    }

    fn is_outdated(&self, old: &Config, new: &Config) -> bool {
        old.consul != new.consul
    }

    fn unwatch(&mut self, id: WatchId) {
        self.tasks.remove(&id);
        lock(&self.shared.watches).remove(&id);
        self.shared.bell.notify_one();
    }
}
