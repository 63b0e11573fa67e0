//! Consul: services, nodes, keys and the rest, each followed by a task of its own.

mod api;
mod batch;
mod decode;
mod follow;
mod hints;
mod plan;
mod rights;
mod sentinel;
mod table;

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;

use self::batch::Batcher;
use self::decode::Decoder;
use self::follow::QueryContext;
use self::hints::ConsulHints;
pub use self::rights::Rights;
use self::table::QueryTable;
use super::budget::consul_allowance;
use super::report::Reporter;
use super::watch::{ReadOptions, Refetch, Watcher};
use super::{Sink, Source};
use crate::background::{OwnedTask, spawn_owned};
use crate::client::Client;
use crate::config::{Config, Mistakes};
use crate::model::consul::Item;
use crate::model::{self, Server, WatchId};

/// Answers `Query::Consul`.
pub struct Consul {
    context: Arc<QueryContext>,
    sink: Sink,
    namespace: Option<String>,
    partition: Option<String>,
    tasks: HashMap<WatchId, (OwnedTask, Refetch)>,
    _helpers: Vec<OwnedTask>,
}

impl Consul {
    pub fn new(config: &Config, sink: Sink) -> Result<Self, Mistakes> {
        let (consul, server, once) = (&config.consul, Server::Consul, config.once);
        let options = ReadOptions { server, wait: consul.wait, max_stale: consul.max_stale, once };
        let watcher = Watcher::new(&consul.connection, options, consul_allowance(config))?;
        let (table, batcher) = (Arc::<QueryTable>::default(), Arc::<Batcher>::default());
        let hints = ConsulHints { watcher: watcher.clone(), table: table.clone(), batcher: batcher.clone() };
        let helpers = vec![spawn_owned(hints.supervise(once)), spawn_owned(batcher.clone().run(table.clone()))];
        let decoder = Mutex::new(Decoder::new(config.agent.is_some()));
        let mut source = Self {
            context: Arc::new(QueryContext { watcher, table, batcher, decoder }),
            sink,
            namespace: consul.connection.namespace.clone().filter(|name| !name.is_empty()),
            partition: consul.partition.clone().filter(|name| !name.is_empty()),
            tasks: HashMap::default(),
            _helpers: helpers,
        };
        source.reconfigure(config);
        Ok(source)
    }

    pub fn client(&self) -> &Client {
        self.context.watcher.client()
    }

    /// For asking what its token may read.
    pub fn rights(&self) -> Rights {
        Rights::new(self.context.watcher.clone())
    }
}

impl Source for Consul {
    fn watch(&mut self, id: WatchId, query: model::Query) {
        let model::Query::Consul(mut query) = query else { return };
        if self.namespace.is_some() && query.scope.namespace.is_none() && api::has_namespace(&query.item) {
            Arc::make_mut(&mut query).scope.namespace.clone_from(&self.namespace);
        }
        if self.partition.is_some() && query.scope.partition.is_none() && query.item != Item::Partitions {
            Arc::make_mut(&mut query).scope.partition.clone_from(&self.partition);
        }
        let reporter = Reporter::new(self.sink.clone(), id);
        self.tasks.insert(id, follow::start(self.context.clone(), query, reporter));
    }

    fn unwatch(&mut self, id: WatchId) {
        self.tasks.remove(&id);
    }

    fn refresh(&mut self, id: WatchId) {
        self.tasks.get(&id).into_iter().for_each(|(_, refetch)| refetch.force());
    }

    fn is_outdated(&self, old: &Config, new: &Config) -> bool {
        old.consul != new.consul
    }

    fn reconfigure(&mut self, config: &Config) {
        let has_command = config.templates.iter().any(|template| template.command.is_some());
        self.context.batcher.enable(config.task.is_some() || has_command);
    }
}
