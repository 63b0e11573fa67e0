//! Where answers come from. Each source turns watches into a stream of updates.

mod budget;
mod consul;
pub mod data;
pub mod file;
mod nomad;
mod plugin;
mod registry;
mod report;
mod vault;
mod watch;

use tokio::sync::mpsc;

pub use self::registry::Sources;
use self::report::Reporter;
use crate::client::{Fault, lock};
use crate::config::Config;
use crate::model::{Query, Update, WatchId};

/// Answers queries through the [`Sink`] that it was built with, until it is dropped. No method blocks.
trait Source {
    /// It is only given the queries that the registry routes to it.
    fn watch(&mut self, id: WatchId, query: Query);

    /// Does nothing for a watch that is not its own.
    fn unwatch(&mut self, id: WatchId);

    /// Reads a watch again now, or has its lease or certificate issued anew. Does nothing for one that is not its own.
    #[allow(dead_code)]
    fn refresh(&mut self, _id: WatchId) {}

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

    /// becalm is about to exit. Gives a task with any last requests, which gets about a second.
    fn close(&mut self) -> Option<tokio::task::JoinHandle<()>> {
        None
    }
}

/// Where sources put their news. Updates sent with no `await` between them are rendered together.
#[derive(Clone)]
pub struct Sink(mpsc::UnboundedSender<(WatchId, Update)>);

impl Sink {
    pub fn channel() -> (Self, mpsc::UnboundedReceiver<(WatchId, Update)>) {
        let (sender, receiver) = mpsc::unbounded_channel();
        (Self(sender), receiver)
    }

    pub fn send(&self, watch: WatchId, update: Update) {
        // The receiver only goes when the program ends.
        let _ = self.0.send((watch, update));
    }
}

/// Work in the background that ends when this is dropped.
struct Task(tokio::task::AbortHandle);

impl Task {
    fn spawn(work: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(tokio::spawn(work).abort_handle())
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}
