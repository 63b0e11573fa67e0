//! Local files: templates, includes, and what `file()` reads.

mod debounce;
mod read;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use debounce::Debounce;
pub use read::{Reading, read, read_for};

use super::{Sink, Source};
use crate::background::{OwnedTask, blocking, spawn_owned};
use crate::config::Config;
use crate::model::{Query, Update, WatchId};
use crate::os::inotify::{self, PathWatch, Touch, Writers, wait};

/// Answers the queries for files. Events are only hints that it is time to read again.
pub struct Files {
    shared: Arc<FileTable>,
    once: bool,
    _task: OwnedTask,
}

#[derive(Default)]
struct FileTable {
    watches: Mutex<BTreeMap<WatchId, WatchedFile>>,
    wake: Arc<Notify>,
}

struct WatchedFile {
    events: Arc<PathWatch>,
    query: Query,
    debounce: Debounce,
}

/// A watch whose file is about to be read.
struct Due {
    id: WatchId,
    events: Arc<PathWatch>,
    query: Query,
    wants_events: bool,
}

impl Files {
    pub fn new(config: &Config, sink: Sink) -> Self {
        let shared = Arc::<FileTable>::default();
        Self { _task: spawn_owned(follow(shared.clone(), sink, outputs_folder(config))), shared, once: config.once }
    }
}

/// The deepest folder that holds every destination.
fn outputs_folder(config: &Config) -> Option<PathBuf> {
    let destinations = config.templates.iter().filter_map(|template| template.destination.as_ref());
    let paths = destinations.map(|destination| std::path::absolute(&destination.path).unwrap_or_default());
    // A path that climbs may end anywhere.
    let paths = paths.map(|path| if path.iter().any(|part| part == "..") { PathBuf::new() } else { path });
    paths.reduce(|a, b| a.iter().zip(&b).take_while(|(a, b)| a == b).map(|(part, _)| part).collect())
}

impl Source for Files {
    fn watch(&mut self, id: WatchId, query: Query) {
        let Some(path) = query.path().cloned() else { return };
        let events = Arc::new(PathWatch::new(path, Writers::All, self.shared.wake.clone()));
        self.shared
            .watches
            .lock()
            .insert(id, WatchedFile { events, query, debounce: Debounce::new(Instant::now(), self.once) });
        self.shared.wake.notify_one();
    }

    fn unwatch(&mut self, id: WatchId) {
        self.shared.watches.lock().remove(&id);
    }

    fn is_outdated(&self, old: &Config, new: &Config) -> bool {
        outputs_folder(old) != outputs_folder(new)
    }

    fn refresh(&mut self, id: WatchId) {
        if let Some(file) = self.shared.watches.lock().get_mut(&id) {
            file.debounce.touched(Instant::now(), Touch::Other);
            self.shared.wake.notify_one();
        }
    }
}

/// Reads the files that are due in one batch, so that those of one swap are rendered together.
async fn follow(shared: Arc<FileTable>, sink: Sink, outputs: Option<PathBuf>) {
    loop {
        let now = Instant::now();
        let mut due = Vec::new();
        let mut next = None;
        for (id, WatchedFile { events, query, debounce }) in shared.watches.lock().iter_mut() {
            if let Some(touch) = events.take() {
                debounce.touched(now, touch);
            }
            match debounce.due() {
                Some(at) if at <= now => due.push(Due {
                    id: *id,
                    events: events.clone(),
                    query: query.clone(),
                    wants_events: debounce.wants_events(),
                }),
                at => next = next.into_iter().chain(at).min(),
            }
        }
        if due.is_empty() {
            wait(&shared.wake, next).await;
            continue;
        }
        let Ok(readings) = blocking(move || read_all(&due)).await else { return };
        let now = Instant::now();
        let mut watches = shared.watches.lock();
        for (id, reading, has_events) in readings {
            let Some(WatchedFile { events, query, debounce }) = watches.get_mut(&id) else { continue };
            if let Some(reading) = debounce.read(now, reading, has_events, events.take()) {
                sink.send(id, reading.answer(query, outputs.as_deref()).map_or_else(Update::Refused, Update::Answer));
            }
        }
    }
}

/// Each path watch is armed before its file is read, so no write falls between the two unnoticed.
fn read_all(due: &[Due]) -> Vec<(WatchId, Reading, bool)> {
    let armed: Vec<_> = due.iter().map(|due| due.wants_events && due.events.arm()).collect();
    let readings = due.iter().zip(armed).map(|(due, armed)| (due.id, read_for(&due.query), armed)).collect();
    inotify::flush();
    readings
}
