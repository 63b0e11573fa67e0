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
use tokio::time::Instant;

pub use hints::Hints;
pub use read::{Reading, read};
use verdict::Verdict;
use wire::Wire;

use super::{Sink, Source, Task, lock};
use crate::config::Config;
use crate::model::{Answer, Query, Update, WatchId};

/// Answers `Query::File`. Events are only hints that it is time to read again.
pub struct Files {
    shared: Arc<Shared>,
    once: bool,
    _task: Task,
}

#[derive(Default)]
struct Shared {
    watches: Mutex<BTreeMap<WatchId, Watch>>,
    bell: Arc<Notify>,
}

struct Watch {
    wire: Arc<Wire>,
    sandbox: Option<PathBuf>,
    verdict: Verdict,
}

/// A watch whose file is about to be read.
struct Due {
    id: WatchId,
    wire: Arc<Wire>,
    sandbox: Option<PathBuf>,
    wants_events: bool,
}

impl Files {
    pub fn new(config: &Config, sink: Sink) -> Self {
        let shared = Arc::<Shared>::default();
        Self { _task: Task::spawn(follow(shared.clone(), sink)), shared, once: config.once }
    }
}

impl Source for Files {
    fn watch(&mut self, id: WatchId, query: Query) {
        let (path, sandbox) = match query {
            Query::File(path) => (path, None),
            Query::SandboxedFile { path, sandbox } => (path, Some(sandbox)),
            _ => return,
        };
        let wire = Arc::new(Wire::new(path, self.shared.bell.clone()));
        lock(&self.shared.watches)
            .insert(id, Watch { wire, sandbox, verdict: Verdict::new(Instant::now(), self.once) });
        self.shared.bell.notify_one();
    }

    fn unwatch(&mut self, id: WatchId) {
        lock(&self.shared.watches).remove(&id);
    }
}

/// Reads the files that are due in one batch, so that those of one swap are rendered together.
async fn follow(shared: Arc<Shared>, sink: Sink) {
    loop {
        let now = Instant::now();
        let mut due = Vec::new();
        let mut next = None;
        for (id, Watch { wire, sandbox, verdict }) in lock(&shared.watches).iter_mut() {
            if let Some(touch) = wire.take() {
                verdict.touched(now, touch);
            }
            match verdict.due() {
                Some(at) if at <= now => due.push(Due {
                    id: *id,
                    wire: wire.clone(),
                    sandbox: sandbox.clone(),
                    wants_events: verdict.wants_events(),
                }),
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
            let Some(Watch { wire, verdict, .. }) = watches.get_mut(&id) else { continue };
            if let Some(news) = verdict.looked(now, reading, has_events, wire.take()) {
                sink.send(id, update(news));
            }
        }
    }
}

/// Each wire is armed before its file is read, so no write falls between the two unnoticed.
fn look(due: &[Due]) -> Vec<(WatchId, Reading, bool)> {
    let armed: Vec<_> = due.iter().map(|due| due.wants_events && due.wire.arm()).collect();
    let reading = |due: &Due| match &due.sandbox {
        Some(sandbox) => read::read_inside(due.wire.path(), sandbox),
        None => read(due.wire.path()),
    };
    let looks = due.iter().zip(armed).map(|(due, armed)| (due.id, reading(due), armed)).collect();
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
