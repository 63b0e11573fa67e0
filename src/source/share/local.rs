//! Carries out what the router decides, with this replica's own Consul and Nomad sources.

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::router::{Role, Router, RouterEffect};
use crate::client::Client;
use crate::config::{Config, Mistakes};
use crate::model::{Query, Server, Update, WatchId};
use crate::source::consul::Consul;
use crate::source::nomad::Nomad;
use crate::source::{Sink, Source};

pub struct LocalSources {
    inner: Mutex<LocalState>,
    /// There is something new to publish.
    pub changed: Notify,
}

struct LocalState {
    router: Router,
    config: Config,
    /// What messages call the store.
    place: String,
    engine: Sink,
    /// Leads back to the router. Unset once the source is closed.
    own: Option<Sink>,
    /// Each is built at its first watch.
    consul: Option<Consul>,
    nomad: Option<Nomad>,
}

impl LocalSources {
    pub fn new(config: &Config, place: String, engine: Sink, own: Sink) -> Self {
        let (router, config, own) = (Router::new(), config.clone(), Some(own));
        let state = LocalState { router, config, place, engine, own, consul: None, nomad: None };
        Self { inner: Mutex::new(state), changed: Notify::new() }
    }

    /// All that comes of one call reaches the engine together.
    pub fn route<T>(&self, act: impl FnOnce(&mut Router) -> T) -> T {
        let mut state = self.inner.lock();
        let result = act(&mut state.router);
        for effect in state.router.take_effects() {
            state.carry_out(effect);
        }
        if state.router.has_unpublished() {
            self.changed.notify_waiters();
        }
        result
    }

    pub fn each_source(&self, act: impl FnMut(&mut dyn Source)) {
        self.inner.lock().sources().for_each(act);
    }

    /// Nothing unless this replica has a query for that server that could be shared.
    pub fn client(&self, server: Server) -> Option<Client> {
        let state = self.inner.lock();
        match server {
            _ if !state.router.shares(server) => None,
            Server::Consul => state.consul.as_ref().map(|consul| consul.client().clone()),
            _ => state.nomad.as_ref().map(|nomad| nomad.client().clone()),
        }
    }

    pub fn reconfigure(&self, config: &Config) {
        self.inner.lock().config = config.clone();
        self.each_source(|source| source.reconfigure(config));
    }

    /// Nothing is read or passed on after this.
    pub fn close(&self) {
        let mut state = self.inner.lock();
        (state.own, state.consul, state.nomad) = (None, None, None);
    }
}

impl LocalState {
    fn carry_out(&mut self, effect: RouterEffect) {
        let (Some(own), place) = (self.own.clone(), &self.place) else { return };
        match effect {
            RouterEffect::Start(id, query) => {
                if let Err(mistakes) = self.start(id, query, &own) {
                    own.send(id, Update::Refused(mistakes.message));
                }
            }
            RouterEffect::Stop(id) => self.sources().for_each(|source| source.unwatch(id)),
            RouterEffect::Send(id, update) => self.engine.send(id, update),
            RouterEffect::Announce(Role::Reader) => {
                tracing::info!(topic = "share", "reading for the replicas that share {place}");
            }
            RouterEffect::Announce(Role::Follower(reader)) => {
                tracing::info!(topic = "share", "following the reader {reader:?} through {place}");
            }
            RouterEffect::Announce(Role::Alone(cause)) => {
                tracing::warn!(topic = "share", "querying the servers directly, not through {place}: {cause}");
            }
        }
    }

    fn start(&mut self, id: WatchId, query: Query, own: &Sink) -> Result<(), Mistakes> {
        let source: &mut dyn Source = match (query.server(), &mut self.consul, &mut self.nomad) {
            (Server::Consul, Some(consul), _) => consul,
            (Server::Consul, consul, _) => consul.insert(Consul::new(&self.config, own.clone())?),
            (_, _, Some(nomad)) => nomad,
            (_, _, nomad) => nomad.insert(Nomad::new(&self.config, own.clone())?),
        };
        source.watch(id, query);
        Ok(())
    }

    fn sources(&mut self) -> impl Iterator<Item = &mut dyn Source> {
        let consul = self.consul.iter_mut().map(|consul| consul as &mut dyn Source);
        consul.chain(self.nomad.iter_mut().map(|nomad| nomad as &mut dyn Source))
    }
}
