//! What every source can do.

use tokio::task::JoinHandle;

use crate::config::Config;
use crate::engine::status::Sharing;
use crate::model::{Query, WatchId};

/// Answers queries through the `Sink` that it was built with, until it is dropped. No method blocks.
pub trait Source: Send {
    /// It is only given the queries that the registry routes to it.
    fn watch(&mut self, id: WatchId, query: Query);

    /// Does nothing for a watch that is not its own.
    fn unwatch(&mut self, id: WatchId);

    /// Reads a watch again now, or has its lease or certificate issued anew. Does nothing for one that is not its own.
    fn refresh(&mut self, _id: WatchId) {}

    /// Asks now whether any of its leases has been revoked, and replaces those that have.
    fn check_leases(&mut self) {}

    /// Whether a reload has changed settings that it can't adopt, so that a new source must take its watches.
    fn is_outdated(&self, _old: &Config, _new: &Config) -> bool {
        false
    }

    /// Takes a reloaded config that leaves it in place.
    fn reconfigure(&mut self, _config: &Config) {}

    /// Why it goes on with what it last read well, in place of what it was last given.
    fn rejected_input(&self) -> Option<String> {
        None
    }

    /// Its part in sharing reads with other replicas.
    fn sharing(&self) -> Option<Sharing> {
        None
    }

    /// becalm is about to exit. Gives a task with any last requests, which gets about a second.
    fn close(&mut self) -> Option<JoinHandle<()>> {
        None
    }
}
