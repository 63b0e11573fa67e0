//! Notice that a file may have changed.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc};
use tokio::task::AbortHandle;
use tokio::time::Instant;

use super::watch::{MAX_DEBOUNCE, POLL, PathWatch, Writers, wait};
use crate::background::{self, blocking};

/// Sends a watched path, as it was given, after anything has touched it or, if it is a folder, a file in it. Only a
/// hint: one also follows each `watch`, to cover the time before the watch held.
pub struct Hints {
    shared: Arc<PathTable>,
    task: AbortHandle,
}

impl Drop for Hints {
    fn drop(&mut self) {
        self.task.abort();
    }
}

#[derive(Default)]
struct PathTable {
    watches: Mutex<HashMap<PathBuf, Watched>>,
    wake: Arc<Notify>,
}

struct Watched {
    events: Arc<PathWatch>,
    due: Option<Instant>,
}

impl Hints {
    /// Call it inside the runtime.
    pub fn new() -> (Self, mpsc::UnboundedReceiver<PathBuf>) {
        let (sender, receiver) = mpsc::unbounded_channel();
        let shared = Arc::<PathTable>::default();
        (Self { task: background::spawn(follow(shared.clone(), sender)).abort_handle(), shared }, receiver)
    }

    /// Does nothing if the path is watched already.
    pub fn watch(&mut self, path: impl AsRef<Path>, writers: Writers) {
        self.shared.watches.lock().entry(path.as_ref().to_owned()).or_insert_with_key(|path| Watched {
            events: Arc::new(PathWatch::new(path.clone(), writers, self.shared.wake.clone())),
            due: Some(Instant::now()),
        });
        self.shared.wake.notify_one();
    }

    pub fn unwatch(&mut self, path: impl AsRef<Path>) {
        self.shared.watches.lock().remove(path.as_ref());
    }
}

async fn follow(shared: Arc<PathTable>, sender: mpsc::UnboundedSender<PathBuf>) {
    loop {
        let now = Instant::now();
        let mut rearm = Vec::new();
        let mut next = None;
        for Watched { events, due } in shared.watches.lock().values_mut() {
            // The delay lets a save finish, and paces a fight with another writer.
            *due = due.iter().copied().chain(events.take().map(|_| now + MAX_DEBOUNCE)).min();
            match due.take_if(|at| *at <= now) {
                Some(_) => rearm.push(events.clone()),
                None => next = next.into_iter().chain(*due).min(),
            }
        }
        if rearm.is_empty() {
            wait(&shared.wake, next).await;
            continue;
        }
        let arm = move || rearm.iter().map(|events| (events.path().to_owned(), events.arm())).collect::<Vec<_>>();
        let Ok(armed) = blocking(arm).await else { return };
        for (path, has_events) in armed {
            if let Some(watch) = shared.watches.lock().get_mut(&path) {
                watch.due = watch.due.or((!has_events).then(|| Instant::now() + POLL));
                // The receiver only goes when the program ends.
                let _ = sender.send(path);
            }
        }
    }
}
