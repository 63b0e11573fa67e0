//! Local files: templates, includes, and what `file()` reads.

mod hints;
mod read;
#[cfg(test)]
mod tests;
mod trail;
mod verdict;
mod wire;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use tokio::sync::Notify;
use tokio::task::JoinHandle;
use tokio::time::Instant;

pub use hints::Hints;
pub use read::{Reading, read};
use verdict::Verdict;
use wire::Wire;

use super::{Sink, lock};
use crate::config::Config;
use crate::model::{Answer, Update, WatchId};

/// Answers `Query::File`. Events are only hints that it is time to read again.
pub struct Files {
    shared: Arc<Shared>,
    once: bool,
    task: JoinHandle<()>,
}

#[derive(Default)]
struct Shared {
    watches: Mutex<BTreeMap<WatchId, Watch>>,
    bell: Arc<Notify>,
}

struct Watch {
    wire: Arc<Wire>,
    verdict: Verdict,
}

impl Files {
    pub fn new(config: &Config, sink: Sink) -> Result<Self, String> {
        let shared = Arc::<Shared>::default();
        Ok(Self { task: tokio::spawn(follow(shared.clone(), sink)), shared, once: config.once })
    }

    pub fn watch(&mut self, id: WatchId, path: PathBuf) {
        let wire = Arc::new(Wire::new(path, self.shared.bell.clone()));
        lock(&self.shared.watches).insert(id, Watch { wire, verdict: Verdict::new(Instant::now(), self.once) });
        self.shared.bell.notify_one();
    }

    pub fn unwatch(&mut self, id: WatchId) {
        lock(&self.shared.watches).remove(&id);
    }
}

impl Drop for Files {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Reads the files that are due in one batch, so that those of one swap are rendered together.
async fn follow(shared: Arc<Shared>, sink: Sink) {
    loop {
        let now = Instant::now();
        let mut due = Vec::new();
        let mut next = None;
        for (id, Watch { wire, verdict }) in lock(&shared.watches).iter_mut() {
            if let Some(touch) = wire.take() {
                verdict.touched(now, touch);
            }
            match verdict.due() {
                Some(at) if at <= now => due.push((*id, wire.clone(), verdict.wants_events())),
                at => next = next.into_iter().chain(at).min(),
            }
        }
        if due.is_empty() {
            wait(&shared.bell, next).await;
            continue;
        }
        let Ok(looks) = tokio::task::spawn_blocking(move || look(&due)).await else { return };
        let now = Instant::now();
        let mut watches = lock(&shared.watches);
        for (id, reading, has_events) in looks {
            let Some(Watch { wire, verdict }) = watches.get_mut(&id) else { continue };
            if let Some(news) = verdict.looked(now, reading, has_events, wire.take()) {
                sink.send(id, update(news));
            }
        }
    }
}

/// Each wire is armed before its file is read, so no write falls between the two unnoticed.
fn look(due: &[(WatchId, Arc<Wire>, bool)]) -> Vec<(WatchId, Reading, bool)> {
    let armed: Vec<_> = due.iter().map(|(_, wire, wants_events)| *wants_events && wire.arm()).collect();
    let looks = due.iter().zip(armed).map(|((id, wire, _), armed)| (*id, read(wire.path()), armed)).collect();
    wire::flush();
    looks
}

fn update(reading: Reading) -> Update {
    match reading {
        Reading::Text(bytes) => Update::Answer(Answer::Text(bytes)),
        Reading::Absent => Update::Answer(Answer::Absent),
        Reading::Fault(cause) => Update::Refused(cause),
    }
}

/// Until the bell rings or the deadline comes.
async fn wait(bell: &Notify, deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => drop(tokio::time::timeout_at(deadline, bell.notified()).await),
        None => bell.notified().await,
    }
}
