//! `--data`: a watched JSON or YAML file that answers in place of the servers.

mod json;
mod load;
mod print;
mod sections;
mod snapshot;
mod store;
#[cfg(test)]
mod tests;
mod tree;
mod write;
mod yaml;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::mpsc::UnboundedReceiver;

pub use snapshot::snapshot;
use store::Store;

use super::file::{self, Files, Reading};
use super::{Sink, Source};
use crate::background::{OwnedTask, blocking, spawn_owned};
use crate::config::{Config, Mistakes};
use crate::model::{Answer, Query, Update, WatchId};

/// Answers every Consul, Nomad and Vault query.
pub struct Data {
    state: Arc<Mutex<DataState>>,
    _task: OwnedTask,
    file: Files,
}

struct DataState {
    store: Store,
    /// Each with what it was last sent.
    watches: BTreeMap<WatchId, (Query, Update)>,
    sink: Sink,
    /// What is wrong with the file as it now is.
    fault: Option<String>,
}

/// Finds the mistake in a data file, if it has one.
pub fn check(path: &Path) -> Result<(), String> {
    load::load(path, &read(path)?).map(drop)
}

fn read(path: &Path) -> Result<Bytes, String> {
    match file::read(path) {
        Reading::Text { bytes, .. } => Ok(bytes),
        Reading::Absent => Err(missing(path)),
        Reading::Fault(cause) => Err(unreadable(path, &cause)),
    }
}

impl Data {
    pub fn new(config: &Config, sink: Sink) -> Result<Self, Mistakes> {
        let path = config.data.clone().ok_or("there is no data file; name one with --data".to_owned())?;
        let bytes = read(&path)?;
        let state = Arc::new(Mutex::new(DataState {
            store: load::load(&path, &bytes)?,
            watches: BTreeMap::new(),
            sink,
            fault: None,
        }));
        let (file_sink, edits) = Sink::channel();
        let mut file = Files::new(config, file_sink);
        file.watch(WatchId(0), Query::File(path.clone()));
        Ok(Self { _task: spawn_owned(follow(path, bytes, edits, state.clone())), state, file })
    }
}

impl Source for Data {
    fn watch(&mut self, id: WatchId, query: Query) {
        let mut state = self.state.lock();
        let update = state.store.update(&query);
        state.sink.send(id, update.clone());
        state.watches.insert(id, (query, update));
    }

    fn unwatch(&mut self, id: WatchId) {
        self.state.lock().watches.remove(&id);
    }

    fn refresh(&mut self, _: WatchId) {
        self.file.refresh(WatchId(0));
    }

    fn rejected_input(&self) -> Option<String> {
        self.state.lock().fault.clone()
    }
}

impl DataState {
    fn replace(&mut self, store: Store) {
        self.store = store;
        for (id, (query, last)) in &mut self.watches {
            let update = self.store.update(query);
            if update != *last {
                self.sink.send(*id, update.clone());
                *last = update;
            }
        }
    }
}

async fn follow(
    path: PathBuf,
    mut good: Bytes,
    mut edits: UnboundedReceiver<(WatchId, Update)>,
    state: Arc<Mutex<DataState>>,
) {
    while let Some((_, edit)) = edits.recv().await {
        let outcome = match edit {
            Update::Answer(Answer::Local(file)) if file.bytes == good => Ok(()),
            Update::Answer(Answer::Local(file)) => {
                let bytes = file.bytes.clone();
                let (path, text) = (path.clone(), bytes.clone());
                let Ok(loaded) = blocking(move || load::load(&path, &text)).await else { return };
                loaded.map(|store| {
                    good = bytes;
                    state.lock().replace(store);
                })
            }
            Update::Refused(cause) => Err(unreadable(&path, &cause)),
            _ => Err(missing(&path)),
        };
        let reported = std::mem::replace(&mut state.lock().fault, outcome.clone().err());
        match &outcome {
            Ok(()) if reported.is_some() => tracing::info!("the data file {} is good again", path.display()),
            Err(fault) if reported.as_ref() != Some(fault) => tracing::warn!("keeping the last good data: {fault}"),
            _ => {}
        }
    }
}

fn missing(path: &Path) -> String {
    format!("{}: no such data file", path.display())
}

fn unreadable(path: &Path, cause: &str) -> String {
    format!("{}: cannot read the data file: {cause}", path.display())
}
