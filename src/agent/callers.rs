//! Each token has lists of its own, read with that token, so that no caller sees what another may read.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::feed::{Feed, Reading};
use super::news::{Clock, NewsSender};
use super::route::ListRequest;
use crate::background::{OwnedTask, spawn_owned};
use crate::client::{Client, nomad_task};
use crate::config::Config;
use crate::engine::status::QueryStatus;
use crate::engine::{Lists, StoredList};
use crate::model::Server;
use crate::source::nomad::Nomad;
use crate::source::{Consul, Sink, Source};

/// Past these, requests are passed on undamped.
const MAX_CALLERS: usize = 4096;
const MAX_LISTS_A_CALLER: usize = 4096;
/// Stands in place of a fingerprint for all who read Nomad's services.
const NOMAD: &str = "nomad";
/// Longer than Nomad retries a query. Older lists say more about the past than about a flap.
const STORED_FOR: Duration = Duration::from_secs(600);

/// By the caller's fingerprint.
pub type StoredCallers = BTreeMap<String, StoredCaller>;

/// This is a stored format.
#[derive(Clone, Serialize, Deserialize)]
pub struct StoredCaller {
    /// In seconds since the Unix epoch.
    saved_at: i64,
    lists: Vec<StoredList>,
}

pub struct Callers {
    config: Config,
    clock: Clock,
    news: NewsSender,
    table: Mutex<CallerTable>,
}

struct CallerTable {
    feeds: HashMap<String, (Arc<Feed>, OwnedTask)>,
    /// From an earlier run, until their tokens are seen again.
    stored: StoredCallers,
    has_overflowed: bool,
}

impl Callers {
    /// The error is a mistake in the settings.
    pub fn new(config: &Config, clock: Clock, stored: StoredCallers, news: NewsSender) -> Result<Self, String> {
        if config.agent.as_ref().is_some_and(|agent| agent.nomad_services) {
            Client::new(Server::Nomad, &nomad_task::connection(&config.nomad))?;
        }
        let table = Mutex::new(CallerTable { feeds: HashMap::default(), stored, has_overflowed: false });
        let callers = Self { config: config.clone(), clock, news, table };
        callers.prune();
        Ok(callers)
    }

    /// The error says why there can be no such list.
    pub fn open(&self, request: &ListRequest) -> Result<Reading, String> {
        let name =
            if request.query.server() == Server::Nomad { NOMAD.to_owned() } else { request.credentials.fingerprint() };
        let mut table = self.table.lock();
        if !table.feeds.contains_key(&name) && table.feeds.len() < MAX_CALLERS {
            let (feed, task) = self.start_feed(request)?;
            if let Some(stored) = table.stored.remove(&name) {
                feed.act(|lists, now| lists.restore(now, stored.lists));
            }
            table.feeds.insert(name.clone(), (feed, task));
        }
        let has_room =
            |feed: &Feed| feed.look(|lists, _| lists.len() < MAX_LISTS_A_CALLER || lists.contains(&request.query));
        let reading =
            table.feeds.get(&name).filter(|(feed, _)| has_room(feed)).and_then(|(feed, _)| feed.open(&request.query));
        reading.ok_or_else(|| {
            let limit = format!("the agent damps at most {MAX_LISTS_A_CALLER} lists for each of {MAX_CALLERS} tokens");
            if !std::mem::replace(&mut table.has_overflowed, true) {
                tracing::warn!("{limit}, and passes requests for others on undamped");
            }
            limit
        })
    }

    /// Ends the lists that nobody asks for, and forgets the callers that have none left.
    pub fn prune(&self) {
        let mut table = self.table.lock();
        table.feeds.retain(|_, (feed, _)| {
            feed.act(Lists::prune);
            !feed.look(|lists, _| lists.is_empty())
        });
        let oldest = Timestamp::now().as_second() - STORED_FOR.as_secs().cast_signed();
        table.stored.retain(|_, caller| caller.saved_at >= oldest);
    }

    pub fn count(&self) -> usize {
        self.table.lock().feeds.keys().filter(|name| *name != NOMAD).count()
    }

    pub fn status(&self) -> Vec<QueryStatus> {
        let mut queries = Vec::new();
        for (feed, _) in self.table.lock().feeds.values() {
            feed.look(|lists, now| queries.extend(lists.status(now)));
        }
        queries.sort_by_cached_key(|it| it.query.clone());
        queries
    }

    pub fn stored(&self) -> StoredCallers {
        let (table, saved_at) = (self.table.lock(), Timestamp::now().as_second());
        let mut stored = table.stored.clone();
        for (name, (feed, _)) in &table.feeds {
            stored.insert(name.clone(), StoredCaller { saved_at, lists: feed.look(Lists::stored) });
        }
        stored
    }

    fn start_feed(&self, request: &ListRequest) -> Result<(Arc<Feed>, OwnedTask), String> {
        let (sink, updates) = Sink::channel();
        let (source, rights): (Box<dyn Source + Send>, _) = if request.query.server() == Server::Nomad {
            (Box::new(Nomad::new(&self.config, sink).map_err(|it| it.message)?), None)
        } else {
            let mut config = self.config.clone();
            config.consul.connection.token.clone_from(&request.credentials.token);
            config.consul.connection.basic_auth.clone_from(&request.credentials.basic_auth);
            let consul = Consul::new(&config, sink).map_err(|it| it.message)?;
            let rights = consul.rights();
            (Box::new(consul), Some(rights))
        };
        let lists = Lists::new(self.config.damping, crate::model::Server::Consul, self.clock.epoch);
        let feed = Arc::new(Feed::new(lists, source, rights, self.clock, self.news.clone()));
        Ok((feed.clone(), spawn_owned(feed.run(updates))))
    }
}
