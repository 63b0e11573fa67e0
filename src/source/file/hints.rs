//! News that a destination may have been touched.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use tokio::sync::{Notify, mpsc};
use tokio::time::Instant;

use super::verdict::{MOST_QUIET, POLL};
use super::wait;
use super::wire::Wire;
use crate::source::{Task, lock};

/// Sends a watched path, as it was given, after anything has touched it or, if it is a folder, a file in it. Only a
/// hint: becalm's own writes count too, and one follows each `watch`, to cover the time before the watch held.
pub struct Hints {
    shared: Arc<Shared>,
    _task: Task,
}

#[derive(Default)]
struct Shared {
    watches: Mutex<BTreeMap<PathBuf, Watch>>,
    bell: Arc<Notify>,
}

struct Watch {
    wire: Arc<Wire>,
    due: Option<Instant>,
}

impl Hints {
    /// Call it inside the runtime.
    pub fn new() -> (Self, mpsc::UnboundedReceiver<PathBuf>) {
        let (sender, receiver) = mpsc::unbounded_channel();
        let shared = Arc::<Shared>::default();
        (Self { _task: Task::spawn(follow(shared.clone(), sender)), shared }, receiver)
    }

    /// Does nothing if the path is watched already.
    pub fn watch(&mut self, path: impl AsRef<Path>) {
        lock(&self.shared.watches).entry(path.as_ref().to_owned()).or_insert_with_key(|path| Watch {
            wire: Arc::new(Wire::new(path.clone(), self.shared.bell.clone())),
            due: Some(Instant::now()),
        });
        self.shared.bell.notify_one();
    }

    pub fn unwatch(&mut self, path: impl AsRef<Path>) {
        lock(&self.shared.watches).remove(path.as_ref());
    }
}

async fn follow(shared: Arc<Shared>, sender: mpsc::UnboundedSender<PathBuf>) {
    loop {
        let now = Instant::now();
        let mut wires = Vec::new();
        let mut next = None;
        for Watch { wire, due } in lock(&shared.watches).values_mut() {
            // The delay lets a save finish, and paces a fight with another writer.
            *due = due.iter().copied().chain(wire.take().map(|_| now + MOST_QUIET)).min();
            match due.take_if(|at| *at <= now) {
                Some(_) => wires.push(wire.clone()),
                None => next = next.into_iter().chain(*due).min(),
            }
        }
        if wires.is_empty() {
            wait(&shared.bell, next).await;
            continue;
        }
        let arm = move || wires.iter().map(|wire| (wire.path().to_owned(), wire.arm())).collect::<Vec<_>>();
        let Ok(armed) = tokio::task::spawn_blocking(arm).await else { return };
        for (path, has_events) in armed {
            if let Some(watch) = lock(&shared.watches).get_mut(&path) {
                watch.due = watch.due.or((!has_events).then(|| Instant::now() + POLL));
                // The receiver only goes when the program ends.
                let _ = sender.send(path);
            }
        }
    }
}
