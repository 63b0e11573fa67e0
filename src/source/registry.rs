//! Hands each watch to the source that answers it. A source is built at its first watch, so that a server which no
//! template reads is never contacted, and its settings can't fail.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use super::consul::Consul;
use super::data::Data;
use super::file::Files;
use super::nomad::Nomad;
use super::plugin::Plugins;
use super::share::SharedReads;
use super::vault::Vault;
use super::{Sink, Source};
use crate::config::{Config, Mistakes};
use crate::engine::status::Sharing;
use crate::model::{CollectSorted, Query, WatchId};
use crate::os::process::Processes;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum SourceKind {
    Files,
    Plugins,
    Data,
    Consul,
    Nomad,
    /// Consul and Nomad, with other replicas.
    Shared,
    Vault,
}

impl SourceKind {
    fn of(query: &Query, config: &Config) -> Self {
        match query {
            Query::File(_) | Query::Template(_) | Query::Include(_) | Query::SandboxedFile { .. } => Self::Files,
            Query::Plugin { .. } => Self::Plugins,
            _ if config.data.is_some() => Self::Data,
            Query::Consul(_) | Query::Nomad(_) if config.share.is_some() => Self::Shared,
            Query::Consul(_) => Self::Consul,
            Query::Nomad(_) => Self::Nomad,
            Query::Vault(_) => Self::Vault,
        }
    }

    fn build(self, config: &Config, sink: &Sink, processes: &Processes) -> Result<Box<dyn Source>, Mistakes> {
        let sink = sink.clone();
        Ok(match self {
            Self::Files => Box::new(Files::new(config, sink)),
            Self::Plugins => Box::new(Plugins::new(config, sink, processes.clone())),
            Self::Data => Box::new(Data::new(config, sink)?),
            Self::Consul => Box::new(Consul::new(config, sink)?),
            Self::Nomad => Box::new(Nomad::new(config, sink)?),
            Self::Shared => Box::new(SharedReads::new(config, sink)?),
            Self::Vault => Box::new(Vault::new(config, sink)?),
        })
    }
}

/// Sources for a new config, which nothing watches yet.
pub struct NewSources(BTreeMap<SourceKind, Box<dyn Source>>);

pub struct Sources {
    config: Config,
    sink: Sink,
    processes: Processes,
    built: BTreeMap<SourceKind, Box<dyn Source>>,
}

impl Sources {
    pub fn new(config: &Config, sink: Sink, processes: Processes) -> Result<Self, Mistakes> {
        let mut sources = Self { config: Config::default(), sink, processes, built: BTreeMap::new() };
        let built = sources.builder(config, [])()?;
        sources.reconfigure(config, [], built).map(|()| sources)
    }

    pub fn watch(&mut self, id: WatchId, query: Query) -> Result<(), Mistakes> {
        let kind = SourceKind::of(&query, &self.config);
        let source = match self.built.entry(kind) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(kind.build(&self.config, &self.sink, &self.processes)?),
        };
        source.watch(id, query);
        Ok(())
    }

    pub fn unwatch(&mut self, id: WatchId) {
        self.built.values_mut().for_each(|source| source.unwatch(id));
    }

    /// Reads a watch again now.
    pub fn refresh(&mut self, id: WatchId) {
        self.built.values_mut().for_each(|source| source.refresh(id));
    }

    pub fn check_leases(&mut self) {
        self.built.values_mut().for_each(|source| source.check_leases());
    }

    /// Why the data file as it now is can't be used.
    pub fn rejected_input(&self) -> Option<String> {
        self.built.values().find_map(|source| source.rejected_input())
    }

    /// Unset if reads are not shared.
    pub fn sharing(&self) -> Option<Sharing> {
        self.built.values().find_map(|source| source.sharing())
    }

    /// Ends once every source has made its last requests.
    pub async fn close(&mut self) {
        for task in Vec::from_iter(self.built.values_mut().filter_map(|source| source.close())) {
            let _ = task.await;
        }
    }

    /// Gives the work of building the sources that `config` needs anew. That reads their files, and so blocks.
    pub fn builder<'a, W: IntoIterator<Item = (WatchId, &'a Query)>>(
        &self,
        config: &Config,
        watched: W,
    ) -> Box<dyn FnOnce() -> Result<NewSources, Mistakes> + Send> {
        // A mistake in a data file is reported even if no template reads from it.
        let data = config.data.as_ref().map(|_| SourceKind::Data);
        let mut kinds: BTreeSet<_> =
            watched.into_iter().map(|(_, query)| SourceKind::of(query, config)).chain(data).collect_sorted();
        kinds.retain(|kind| !self.is_kept(*kind, config));
        let (config, sink, processes) = (config.clone(), self.sink.clone(), self.processes.clone());
        Box::new(move || {
            let build = |kind: SourceKind| Ok((kind, kind.build(&config, &sink, &processes)?));
            kinds.into_iter().map(build).collect::<Result<_, _>>().map(NewSources)
        })
    }

    /// Moves the watches of each source whose settings have changed to its successor.
    pub fn reconfigure<'a>(
        &mut self,
        config: &Config,
        watched: impl IntoIterator<Item = (WatchId, &'a Query)>,
        NewSources(mut new): NewSources,
    ) -> Result<(), Mistakes> {
        let kept: Vec<SourceKind> = self.built.keys().copied().filter(|kind| self.is_kept(*kind, config)).collect();
        self.built.retain(|kind, _| kept.contains(kind));
        self.built.values_mut().for_each(|source| source.reconfigure(config));
        new.retain(|kind, _| !kept.contains(kind));
        self.built.append(&mut new);
        self.config = config.clone();
        let mut moved = watched.into_iter().filter(|(_, query)| !kept.contains(&SourceKind::of(query, config)));
        moved.try_for_each(|(id, query)| self.watch(id, query.clone()))
    }

    fn is_kept(&self, kind: SourceKind, config: &Config) -> bool {
        let is_local = matches!(kind, SourceKind::Files | SourceKind::Plugins);
        let may_be_shared = matches!(kind, SourceKind::Consul | SourceKind::Nomad | SourceKind::Shared);
        (is_local || self.config.data == config.data)
            && (!may_be_shared || self.config.share == config.share)
            && self.built.get(&kind).is_some_and(|source| !source.is_outdated(&self.config, config))
    }
}
