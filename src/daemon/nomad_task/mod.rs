//! Nomad as the task's supervisor: tells the engine how a task of becalm's own allocation fares, and passes on its
//! requests.

mod api;
pub mod checkpoint;
pub mod first_start;
mod health;
pub mod policy;
pub mod reads;
pub mod restartable;
pub mod shared;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

pub use self::api::{Reach, reach};
use crate::background::{self, blocking};
use crate::client::nomad_task::LONGEST_WAIT;
use crate::config::{Config, NomadTask};
use crate::model::{CollectSorted, ExternalRun, Moment, Reply, SpawnId, SupervisorEvent, SupervisorRequest, Vars};
use crate::source::nomad::task::id_of;

const AFTER_FAULT: Duration = Duration::from_secs(1);
const SLOW_TO_PASS: Duration = Duration::from_secs(10);
const WAIT: Duration = Duration::from_secs(30);
const BETWEEN_READS: Duration = Duration::from_millis(50);

/// Each request comes with the time at which the engine made it.
pub struct NomadSupervisor {
    requests: UnboundedSender<(SupervisorRequest, Timestamp)>,
    link: Arc<Link>,
}

struct Link {
    /// Replaced by a reload.
    reach: watch::Sender<Arc<Reach>>,
    /// The task can be observed and driven.
    is_followed: watch::Sender<bool>,
    /// The engine's time zero.
    started: Instant,
    report: Box<dyn Fn(SupervisorEvent) + Send + Sync>,
}

impl NomadSupervisor {
    /// The error is a mistake in the settings.
    pub fn start(
        config: &Config,
        task: &NomadTask,
        env: &Vars,
        started: Instant,
        report: impl Fn(SupervisorEvent) + Send + Sync + 'static,
    ) -> Result<Self, String> {
        let reach = watch::Sender::new(Arc::new(reach(config, task, env)?));
        let link = Arc::new(Link { reach, is_followed: watch::Sender::new(false), started, report: Box::new(report) });
        let file = env.get("NOMAD_ALLOC_DIR").map(|folder| checkpoint::path(Path::new(folder), &task.name));
        let (requests, received) = mpsc::unbounded_channel();
        background::spawn(Arc::clone(&link).follow());
        background::spawn(Arc::clone(&link).serve(file, received));
        Ok(Self { requests, link })
    }

    /// A request that is under way ends under the old settings.
    pub fn reconfigure(&self, reach: Reach) {
        self.link.reach.send_replace(Arc::new(reach));
    }

    /// Ends once the task's own checks pass.
    pub fn until_healthy(&self) -> impl Future<Output = ()> + use<> {
        let link = self.link.clone();
        async move {
            let mut warn_at = Some(Instant::now() + SLOW_TO_PASS);
            while let Err(cause) = health::check(&link.reach()).await {
                if warn_at.take_if(|at| *at <= Instant::now()).is_some() {
                    tracing::warn!(topic = "wait", "the task is not ready, and keeps its restart slot: {cause}");
                }
                sleep(AFTER_FAULT).await;
            }
        }
    }

    pub fn request(&self, request: SupervisorRequest) {
        let _ = self.requests.send((request, Timestamp::now()));
    }
}

impl Link {
    fn reach(&self) -> Arc<Reach> {
        self.reach.borrow().clone()
    }

    /// Nomad stamps a task's events on its node, so by the same wall clock as ours.
    fn moment(&self, time: Timestamp) -> Moment {
        let now = Moment::try_from(self.started.elapsed()).unwrap_or_default();
        now.saturating_sub(Timestamp::now().duration_since(time))
    }

    async fn follow(self: Arc<Self>) {
        let (mut index, mut last_index, mut has_checked) = (None, None, false);
        let mut reloads = self.reach.subscribe();
        loop {
            let reach = reloads.borrow_and_update().clone();
            let observed = tokio::select! {
                observed = reach.api.observe(index) => observed,
                _ = reloads.changed() => {
                    (index, has_checked) = (None, false);
                    continue;
                }
            };
            let observed = match observed {
                Ok(observed) if !has_checked => reach.api.check_rights().await.map(|()| observed),
                observed => observed,
            };
            has_checked |= observed.is_ok();
            self.is_followed.send_replace(observed.is_ok());
            let (run, next) = match observed {
                Ok(observed) => observed,
                Err(cause) => {
                    (self.report)(SupervisorEvent::Unavailable(cause));
                    index = None;
                    sleep(AFTER_FAULT).await;
                    continue;
                }
            };
            (self.report)(SupervisorEvent::Observed(run.map(|run| ExternalRun {
                id: id_of(&run),
                began: self.moment(run.began),
                started: self.moment(run.started),
                state: run.state,
            })));
            // After an index that did not rise, the next read is a fresh one: the server may have been restored.
            let has_risen = next > index.map(|(index, _)| index);
            // The change may be a purge, after which no query is woken any more.
            let wait = if std::mem::replace(&mut last_index, next) == next { WAIT } else { LONGEST_WAIT };
            index = if has_risen { next.map(|next| (next.max(1), wait)) } else { None };
            sleep(if next.is_some() { BETWEEN_READS } else { AFTER_FAULT }).await;
        }
    }

    /// In order, so that no checkpoint is overwritten by an older one.
    async fn serve(
        self: Arc<Self>,
        file: Option<PathBuf>,
        mut requests: UnboundedReceiver<(SupervisorRequest, Timestamp)>,
    ) {
        while let Some((request, at)) = requests.recv().await {
            match request {
                SupervisorRequest::Admit(files) => self.admit(files, file.clone()).await,
                SupervisorRequest::Checkpoint(run) => save(file.clone(), Some((run, at))).await,
                SupervisorRequest::Restart(run) => {
                    let reach = self.reach();
                    let reply = match restartable::check(&reach).await {
                        Ok(()) => reach.api.restart(run).await,
                        Err(cause) => Reply::Failed(cause),
                    };
                    (self.report)(SupervisorEvent::Replied(reply));
                }
                SupervisorRequest::Signal(run, signals) => {
                    let mut reply = Reply::Accepted;
                    for signal in signals {
                        if reply == Reply::Accepted {
                            reply = self.reach().api.signal(run, signal.as_str()).await;
                        }
                    }
                    (self.report)(SupervisorEvent::Replied(reply));
                }
            }
        }
    }

    async fn admit(&self, files: Vec<PathBuf>, file: Option<PathBuf>) {
        let saved = file.clone();
        let read = blocking(move || {
            let changed = files.into_iter().filter_map(|file| Some((checkpoint::changed_at(&file)?, file)));
            (changed.collect::<Vec<_>>(), saved.as_deref().and_then(checkpoint::read))
        });
        let (changed, checkpoint) = read.await.unwrap_or_default();
        if file.is_some() && checkpoint.is_none() {
            // A task that started now could not be kept current.
            let _ = self.is_followed.subscribe().wait_for(|is_followed| *is_followed).await;
        }
        (self.report)(SupervisorEvent::Admitted {
            changed: changed.into_iter().map(|(at, file)| (file, self.moment(at))).collect_sorted(),
            checkpoint: checkpoint.map(|(run, at)| (run, self.moment(at))),
        });
        if checkpoint.is_none() {
            save(file, None).await;
        }
    }
}

/// The task's first start may be waiting for this file, so a failure is retried until there is one.
async fn save(file: Option<PathBuf>, content: Option<(SpawnId, Timestamp)>) {
    let Some(file) = file else { return };
    let mut has_warned = false;
    loop {
        let path = file.clone();
        let written = blocking(move || checkpoint::write(&path, content).map_err(|cause| (cause, path.exists())));
        let Ok(Err((cause, exists))) = written.await else { return };
        if !std::mem::replace(&mut has_warned, true) {
            tracing::warn!(topic = "task", "cannot write {}: {cause}", file.display());
        }
        if exists {
            return;
        }
        sleep(AFTER_FAULT).await;
    }
}
