//! Decides for each query whether this replica reads it or follows the reader. Pure: answers, manifests and the time
//! go in, and effects come out.
//!
//! A query is first read here. It is handed over only when the reader publishes the very answer that this replica has,
//! so it never steps back, and a replica whose token sees something else goes on reading for itself.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use foldhash::HashSet;

use crate::fleet::share::election::STALE_AFTER;
use crate::fleet::share::format::{QueryKey, SHARDS, Shard};
use crate::model::{Answer, CollectSorted, Query, Server, Update, WatchId};

#[derive(Clone, Debug, PartialEq)]
pub enum RouterEffect {
    /// Read it from its server.
    Start(WatchId, Query),
    Stop(WatchId),
    /// Tell the engine.
    Send(WatchId, Update),
    /// The role has changed, or the reason for it has.
    Announce(Role),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Role {
    /// It reads everything for itself, for this reason.
    Alone(String),
    /// Of this reader.
    Follower(String),
    Reader,
}

struct QueryRoute {
    query: Query,
    /// Unset for a query that is never shared.
    key: Option<QueryKey>,
    state: RouteState,
}

enum RouteState {
    /// It is read here, and has no answer yet.
    Starting,
    Failing,
    Own(Answer),
    Followed(Answer),
}

/// What a reader has to publish.
#[derive(Debug, Default, PartialEq)]
pub struct Unpublished {
    pub shards: BTreeMap<u8, Shard>,
    pub upsets: Vec<Server>,
}

pub struct Router {
    routes: BTreeMap<WatchId, QueryRoute>,
    role: Role,
    /// When the shared data was last written or found whole.
    confirmed_at: Option<Instant>,
    dirty: BTreeSet<u8>,
    upsets: BTreeSet<Server>,
    /// Servers that have not answered this replica lately. Others may still reach them.
    silent: HashSet<Server>,
    effects: Vec<RouterEffect>,
}

impl Router {
    pub fn new() -> Self {
        Self {
            routes: BTreeMap::new(),
            role: Role::Alone("no reader has been heard from yet".to_owned()),
            confirmed_at: None,
            dirty: BTreeSet::new(),
            upsets: BTreeSet::new(),
            silent: HashSet::default(),
            effects: Vec::new(),
        }
    }

    pub fn take_effects(&mut self) -> Vec<RouterEffect> {
        std::mem::take(&mut self.effects)
    }

    pub fn watch(&mut self, id: WatchId, query: Query, is_shareable: bool) {
        self.effects.push(RouterEffect::Start(id, query.clone()));
        let key = is_shareable.then(|| QueryKey::of(&query));
        self.routes.insert(id, QueryRoute { query, key, state: RouteState::Starting });
    }

    pub fn unwatch(&mut self, id: WatchId) {
        if let Some(route) = self.routes.remove(&id) {
            self.dirty.extend(route.key.map(|key| key.shard));
            self.effects.push(RouterEffect::Stop(id));
        }
    }

    /// Reads a query here, if it was followed, until the reader next publishes the same answer.
    pub fn take_back(&mut self, id: WatchId) {
        if let Some(route) = self.routes.get_mut(&id) {
            route.take_back(id, &mut self.effects);
        }
    }

    /// Takes in what this replica has read itself.
    pub fn own_update(&mut self, id: WatchId, update: Update) {
        let Some(route) = self.routes.get_mut(&id).filter(|route| !route.is_followed()) else { return };
        match &update {
            Update::Answer(answer) | Update::AfterUpset(answer) => route.state = RouteState::Own(answer.clone()),
            Update::Expires(_) => {}
            _ => route.state = RouteState::Failing,
        }
        self.dirty.extend(route.key.as_ref().map(|key| key.shard));
        // Followers that start to read in an outage may find the server back, and empty.
        if self.role == Role::Reader && matches!(update, Update::AfterUpset(_) | Update::Unreachable(_)) {
            self.upsets.insert(route.query.server());
        }
        self.effects.push(RouterEffect::Send(id, update));
    }

    /// The shards that hold its queries.
    pub fn shards(&self) -> BTreeSet<u8> {
        self.routes.values().filter_map(|route| Some(route.key.as_ref()?.shard)).collect_sorted()
    }

    /// Whether it has a query for this server that could be shared.
    pub fn shares(&self, server: Server) -> bool {
        self.routes.values().any(|route| route.key.is_some() && route.query.server() == server)
    }

    /// A blocking query is slow to notice that its server is cut off, so a reader asks, and publishes nothing from a
    /// server that does not answer.
    pub fn set_silent(&mut self, server: Server, is_silent: bool) {
        let has_changed = if is_silent { self.silent.insert(server) } else { self.silent.remove(&server) };
        if has_changed {
            self.dirty.extend(self.shards());
            self.upsets.insert(server);
        }
    }

    /// Takes in a whole update that `reader` has just published.
    pub fn follow<'a>(&mut self, now: Instant, reader: &str, shared: impl Fn(Server, &QueryKey) -> Option<&'a Answer>) {
        self.confirmed_at = Some(now);
        self.set_role(Role::Follower(reader.to_owned()));
        for (&id, route) in &mut self.routes {
            match (&mut route.state, route.key.as_ref().and_then(|key| shared(route.query.server(), key))) {
                (RouteState::Own(own), Some(answer)) if own == answer => {
                    route.state = RouteState::Followed(answer.clone());
                    self.effects.push(RouterEffect::Stop(id));
                }
                (RouteState::Followed(last), Some(answer)) if last != answer => {
                    *last = answer.clone();
                    self.effects.push(RouterEffect::Send(id, Update::Answer(answer.clone())));
                }
                (_, Some(_)) => {}
                (_, None) => route.take_back(id, &mut self.effects),
            }
        }
    }

    /// Makes the engine doubt a server's empty answers for a while, as it would had this replica been reading them.
    pub fn note_upset(&mut self, server: Server) {
        let followed = self.routes.iter().find_map(|(id, route)| match &route.state {
            RouteState::Followed(answer) if route.query.server() == server => Some((*id, answer.clone())),
            _ => None,
        });
        self.effects.extend(followed.map(|(id, answer)| RouterEffect::Send(id, Update::AfterUpset(answer))));
    }

    /// The shared data can't be used, or this replica is no longer the reader.
    pub fn fall_back(&mut self, cause: String) {
        self.set_role(Role::Alone(cause));
        self.routes.iter_mut().for_each(|(id, route)| route.take_back(*id, &mut self.effects));
    }

    /// When the data that is followed turns stale.
    pub fn deadline(&self) -> Option<Instant> {
        self.confirmed_at.filter(|_| matches!(self.role, Role::Follower(_))).map(|at| at + STALE_AFTER)
    }

    pub fn tick(&mut self, now: Instant) {
        if self.deadline().is_some_and(|deadline| deadline <= now) {
            self.fall_back("the shared data is stale".to_owned());
        }
    }

    /// This replica has the lock. Whatever is stored must be replaced.
    pub fn lead(&mut self) {
        self.set_role(Role::Reader);
        self.routes.iter_mut().for_each(|(id, route)| route.take_back(*id, &mut self.effects));
        (self.dirty, self.upsets) = ((0..SHARDS).collect_sorted(), BTreeSet::new());
    }

    /// Whether every query has an answer or a fault.
    pub fn is_complete(&self) -> bool {
        !self.routes.values().any(|route| matches!(route.state, RouteState::Starting))
    }

    pub fn has_unpublished(&self) -> bool {
        !(self.dirty.is_empty() && self.upsets.is_empty())
    }

    pub fn publish_again(&mut self, shard: u8) {
        self.dirty.insert(shard);
    }

    /// A query that fails here is left out, as the fault may be this replica's alone.
    pub fn take_unpublished(&mut self) -> Unpublished {
        let mut shards: BTreeMap<_, _> =
            std::mem::take(&mut self.dirty).into_iter().map(|at| (at, Shard::new())).collect_sorted();
        for route in self.routes.values() {
            if let (Some(key), RouteState::Own(answer)) = (&route.key, &route.state)
                && let Some(shard) = shards.get_mut(&key.shard)
                && !self.silent.contains(&route.query.server())
            {
                shard.insert(key.text.clone(), answer.clone());
            }
        }
        Unpublished { shards, upsets: std::mem::take(&mut self.upsets).into_iter().collect() }
    }

    pub fn published(&mut self, now: Instant) {
        self.confirmed_at = Some(now);
    }

    pub fn role(&self) -> &Role {
        &self.role
    }

    pub fn confirmed_at(&self) -> Option<Instant> {
        self.confirmed_at
    }

    /// How many queries are followed or published, and how many others there are.
    pub fn counts(&self) -> (usize, usize) {
        let is_published = |route: &QueryRoute| route.key.is_some() && matches!(route.state, RouteState::Own(_));
        let is_shared = |route: &&QueryRoute| route.is_followed() || (self.role == Role::Reader && is_published(route));
        let shared = self.routes.values().filter(is_shared).count();
        (shared, self.routes.len() - shared)
    }

    fn set_role(&mut self, role: Role) {
        if self.role != role {
            self.role = role.clone();
            self.effects.push(RouterEffect::Announce(role));
        }
    }
}

impl QueryRoute {
    fn is_followed(&self) -> bool {
        matches!(self.state, RouteState::Followed(_))
    }

    fn take_back(&mut self, id: WatchId, effects: &mut Vec<RouterEffect>) {
        if self.is_followed() {
            self.state = RouteState::Starting;
            effects.push(RouterEffect::Start(id, self.query.clone()));
        }
    }
}

#[cfg(test)]
mod tests;
