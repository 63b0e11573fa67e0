//! Hands each watch to the source that answers it. A server's source is built at its first watch, so that a server
//! which no template reads is never contacted, and its settings can't fail.

use std::collections::BTreeSet;

use super::Sink;
use super::consul::Consul;
use super::data::Data;
use super::file::Files;
use super::nomad::Nomad;
use super::vault::Vault;
use crate::config::Config;
use crate::model::{Query, Server, WatchId};

pub struct Sources {
    config: Config,
    sink: Sink,
    files: Option<Files>,
    /// Answers in place of all three servers.
    data: Option<Data>,
    consul: Option<Consul>,
    nomad: Option<Nomad>,
    vault: Option<Vault>,
}

type Build<S> = fn(&Config, Sink) -> Result<S, String>;

impl Sources {
    /// An error here or below is a mistake in the settings.
    pub fn new(config: &Config, sink: Sink) -> Result<Self, String> {
        let data = config.data.is_some().then(|| Data::new(config, sink.clone())).transpose()?;
        Ok(Self { config: config.clone(), sink, files: None, data, consul: None, nomad: None, vault: None })
    }

    /// Plugins are programs, and not answered here.
    pub fn watch(&mut self, id: WatchId, query: Query) -> Result<(), String> {
        let (config, sink) = (&self.config, &self.sink);
        match (query, &mut self.data) {
            (Query::Plugin { .. }, _) => {}
            (Query::File(path), _) => built(&mut self.files, Files::new, config, sink)?.watch(id, path),
            (Query::SandboxedFile { path, sandbox }, _) => {
                built(&mut self.files, Files::new, config, sink)?.watch_inside(id, path, sandbox);
            }
            (query, Some(data)) => data.watch(id, query),
            (Query::Consul(query), None) => built(&mut self.consul, Consul::new, config, sink)?.watch(id, query),
            (Query::Nomad(query), None) => built(&mut self.nomad, Nomad::new, config, sink)?.watch(id, query),
            (Query::Vault(query), None) => built(&mut self.vault, Vault::new, config, sink)?.watch(id, query),
        }
        Ok(())
    }

    pub fn unwatch(&mut self, id: WatchId) {
        self.files.iter_mut().for_each(|source| source.unwatch(id));
        self.data.iter_mut().for_each(|source| source.unwatch(id));
        self.consul.iter_mut().for_each(|source| source.unwatch(id));
        self.nomad.iter_mut().for_each(|source| source.unwatch(id));
        self.vault.iter_mut().for_each(|source| source.unwatch(id));
    }

    /// Why the data file as it now is can't be used.
    pub fn data_fault(&self) -> Option<String> {
        self.data.as_ref()?.fault()
    }

    /// Replaces the sources whose settings have changed, or none if that fails. Returns the servers whose watches
    /// must be given again.
    pub fn reconfigure(&mut self, config: &Config, watched: &BTreeSet<Server>) -> Result<Vec<Server>, String> {
        let old = &self.config;
        let other_data = old.data != config.data;
        let is_stale = |differs: bool| other_data || differs && config.data.is_none();
        let [consul, nomad, vault] =
            [old.consul != config.consul, old.nomad != config.nomad, Vault::is_outdated(&old.vault, &config.vault)]
                .map(is_stale);
        let served = config.data.is_none();
        let fresh = (
            self.rebuilt(other_data, !served, Data::new, config)?,
            self.rebuilt(consul, served && watched.contains(&Server::Consul), Consul::new, config)?,
            self.rebuilt(nomad, served && watched.contains(&Server::Nomad), Nomad::new, config)?,
            self.rebuilt(vault, served && watched.contains(&Server::Vault), Vault::new, config)?,
        );
        self.data = fresh.0.unwrap_or_else(|| self.data.take());
        self.consul = fresh.1.unwrap_or_else(|| self.consul.take());
        self.nomad = fresh.2.unwrap_or_else(|| self.nomad.take());
        self.vault = fresh.3.unwrap_or_else(|| self.vault.take());
        self.vault.iter_mut().for_each(|source| source.retime(config));
        self.config = config.clone();
        let servers = [(consul, Server::Consul), (nomad, Server::Nomad), (vault, Server::Vault)];
        Ok(servers.into_iter().filter_map(|(stale, server)| stale.then_some(server)).collect())
    }

    /// What is to stand in the place of a `stale` source: a new one if it is `needed`, else nothing.
    fn rebuilt<S>(
        &self,
        stale: bool,
        needed: bool,
        build: Build<S>,
        config: &Config,
    ) -> Result<Option<Option<S>>, String> {
        stale.then(|| needed.then(|| build(config, self.sink.clone())).transpose()).transpose()
    }
}

fn built<'a, S>(source: &'a mut Option<S>, build: Build<S>, config: &Config, sink: &Sink) -> Result<&'a mut S, String> {
    Ok(match source {
        Some(source) => source,
        None => source.insert(build(config, sink.clone())?),
    })
}
