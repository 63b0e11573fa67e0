//! Where answers come from. Each source turns watches into a stream of updates.

mod all;
mod backoff;
mod budget;
pub mod consul;
mod cursor;
pub mod data;
pub mod file;
mod http;
pub mod nomad;
mod report;
pub mod slot;
pub mod vault;
mod watch;

use std::sync::{Mutex, MutexGuard, PoisonError};

use tokio::sync::mpsc;

pub use self::all::Sources;
pub use self::http::check_address;
use self::report::{Fault, Reporter};
use crate::model::{Update, WatchId};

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

/// These locks guard plain data on one thread, and are never held across an `await`.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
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
