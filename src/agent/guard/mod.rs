//! The guard: asks once more for the restarts and signals that Nomad has dropped on this node.

mod facts;
mod node;
mod rules;
#[cfg(test)]
mod simulation;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use jiff::Timestamp;
use nix::sys::signal::Signal;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior, sleep, timeout};
use tracing::Level;

use self::facts::{GuardedTask, guarded_tasks};
use self::node::Node;
use self::rules::{Missed, TaskHistory, Verdict};
use super::news::{News, NewsSender};
use crate::background::{OwnedTask, blocking, spawn_owned};
use crate::client::{Client, Fault, nomad_task};
use crate::config::{Config, Fatal, GuardMode};
use crate::engine::status::GuardStatus;
use crate::engine::{Action, Generation, Note, Topic};
use crate::model::{CollectSorted, Reply, Server, SpawnId};
use crate::source::nomad::task::NodeWatch;

/// How often the files' times are read. Two renders of a file that are closer together than this look like one.
const LOOK_EVERY: Duration = Duration::from_millis(200);
const RETRY_AFTER: Duration = Duration::from_secs(2);
/// Nomad may be waiting for the agent, so the agent can't wait long for Nomad.
const AT_START: Duration = Duration::from_secs(2);

/// An allocation's id, and a task's name.
type TaskKey = (String, String);

pub struct Guard {
    config: Config,
    mode: GuardMode,
    nomad: Client,
    news: NewsSender,
    status: watch::Sender<GuardStatus>,
    tasks: BTreeMap<TaskKey, Followed>,
    /// The namespaces in which the right to restart has been seen.
    allowed: BTreeSet<String>,
    calls: JoinSet<(TaskKey, Vec<Missed>, Reply)>,
}

struct Followed {
    task: GuardedTask,
    history: TaskHistory,
    /// The run that has been acted on, or told of.
    handled: Option<SpawnId>,
    /// The last try failed, and the next is due then.
    retry_at: Option<Instant>,
}

impl Guard {
    /// Fails if Nomad says that the guard lacks its rights. If Nomad is not up yet, the guard waits for it.
    pub async fn start(
        config: &Config,
        mode: GuardMode,
        news: NewsSender,
    ) -> Result<(watch::Receiver<GuardStatus>, OwnedTask), Fatal> {
        let nomad = Client::new(Server::Nomad, &nomad_task::connection(&config.nomad)).map_err(Fatal::Mistake)?;
        let (status, receiver) =
            watch::channel(GuardStatus { is_report: mode == GuardMode::Report, ..GuardStatus::default() });
        let (tasks, allowed, calls) = (BTreeMap::new(), BTreeSet::new(), JoinSet::new());
        let mut guard = Self { config: config.clone(), mode, nomad, news, status, tasks, allowed, calls };
        let first = match timeout(AT_START, guard.connect()).await {
            Ok(Err(Fault::Refused(cause))) => return Err(Fatal::Mistake(cause)),
            Ok(Ok(connected)) => Some(connected),
            _ => None,
        };
        Ok((receiver, spawn_owned(guard.run(first))))
    }

    async fn run(mut self, mut first: Option<(Node, NodeWatch)>) {
        loop {
            let connected = match first.take() {
                Some(connected) => Ok(connected),
                None => self.connect().await,
            };
            let fault = match connected {
                Ok((node, watch)) => self.follow(&node, watch).await,
                Err(fault) => fault,
            };
            let cause = Some(fault.cause().to_owned());
            if self.status.borrow().fault != cause {
                let level = if matches!(fault, Fault::Unreachable(_)) { Level::WARN } else { Level::ERROR };
                self.note(level, format!("the guard is not following the node's tasks: {}", fault.cause()));
                self.status.send_modify(|status| status.fault = cause);
            }
            sleep(RETRY_AFTER).await;
        }
    }

    async fn connect(&mut self) -> Result<(Node, NodeWatch), Fault> {
        let node = node::find(&self.nomad).await?;
        let mut watch = NodeWatch::new(&self.config, &node.id).map_err(Fault::Refused)?;
        self.allowed.clear();
        self.take_in(guarded_tasks(&watch.next().await?, &node.folder, Timestamp::now())).await?;
        Ok((node, watch))
    }

    async fn follow(&mut self, node: &Node, mut watch: NodeWatch) -> Fault {
        self.note(Level::INFO, format!("guarding the tasks of node {:.8}", node.id));
        self.status.send_modify(|status| status.fault = None);
        let mut looks = tokio::time::interval(LOOK_EVERY);
        looks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            // Kept across the looks, as dropping it would hang up on Nomad.
            let mut next = Box::pin(watch.next());
            let allocations = loop {
                tokio::select! {
                    allocations = &mut next => break allocations,
                    Some(Ok((key, missed, reply))) = self.calls.join_next() => self.replied(&key, &missed, reply),
                    _ = looks.tick(), if !self.tasks.is_empty() => self.look().await,
                }
            };
            let taken = match allocations {
                Ok(allocations) => self.take_in(guarded_tasks(&allocations, &node.folder, Timestamp::now())).await,
                Err(fault) => Err(fault),
            };
            if let Err(fault) = taken {
                return fault;
            }
            self.look().await;
        }
    }

    /// Nomad tells of the right to restart only where there is an allocation to ask about.
    async fn take_in(&mut self, tasks: Vec<GuardedTask>) -> Result<(), Fault> {
        for task in tasks.iter().filter(|task| self.mode == GuardMode::Repeat && task.run.is_some()) {
            if !self.allowed.contains(&task.namespace) {
                let checked = node::api_for(&self.nomad, task).check_rights().await;
                checked.map_err(|cause| Fault::Refused(format!("Nomad would refuse to restart a task: {cause}")))?;
                self.allowed.insert(task.namespace.clone());
            }
        }
        let mut known = std::mem::take(&mut self.tasks);
        for task in tasks {
            let key = (task.allocation.clone(), task.name.clone());
            let followed = match known.remove(&key) {
                Some(followed) => Followed { task, ..followed },
                None => Followed { task, history: TaskHistory::default(), handled: None, retry_at: None },
            };
            self.tasks.insert(key, followed);
        }
        Ok(())
    }

    /// Reads the files' times, and judges each running task.
    async fn look(&mut self) {
        let paths = |followed: &Followed| followed.task.blocks.iter().map(|(_, path)| path.clone()).collect::<Vec<_>>();
        let paths: Vec<_> = self.tasks.values().flat_map(paths).collect();
        let Ok(times) = blocking(move || paths.into_iter().map(modified).collect::<Vec<_>>()).await else {
            return;
        };
        let (now, mut times) = (Timestamp::now(), times.into_iter());
        let (mut running, mut stale, mut unguarded, mut due) = (0, Vec::new(), Vec::new(), Vec::new());
        for (key, Followed { task, history, handled, retry_at }) in &mut self.tasks {
            let files: Vec<_> = task.blocks.iter().map(|(block, _)| (block.clone(), times.next().flatten())).collect();
            let unseen = files.iter().filter(|(_, time)| time.is_none() && task.run.is_some());
            unguarded.extend(unseen.map(|(block, _)| format!("{}: {} can't be found", task.label, block.destination)));
            history.observe(files);
            let Some((id, run)) = &task.run else { continue };
            running += 1;
            let verdict = history.judge(now, run);
            let missed = match &verdict {
                Verdict::Current => continue,
                Verdict::Stale(missed) => &missed[..],
                Verdict::Hopeless(missed) => std::slice::from_ref(missed),
            };
            stale.extend(missed.first().map(|missed| cause(task, missed)));
            if *handled != Some(*id) && retry_at.is_none_or(|at| at <= Instant::now()) {
                *handled = Some(*id);
                due.push((key.clone(), verdict));
            }
        }
        self.status.send_modify(|status| {
            status.tasks = running;
            status.stale = stale;
            status.unguarded = unguarded;
        });
        for (key, verdict) in due {
            self.act(key, verdict);
        }
    }

    fn act(&mut self, key: TaskKey, verdict: Verdict) {
        let Some(Followed { task, history, .. }) = self.tasks.get_mut(&key) else { return };
        let Some((id, run)) = &task.run else { return };
        let warning = match verdict {
            Verdict::Current => return,
            Verdict::Hopeless(missed) => {
                format!("{}; restarts have not helped, so it is left alone", cause(task, &missed))
            }
            Verdict::Stale(missed) if self.mode == GuardMode::Report => {
                missed.iter().map(|missed| cause(task, missed)).collect::<Vec<_>>().join("; ")
            }
            Verdict::Stale(missed) => {
                let signals: BTreeSet<_> = missed.iter().filter_map(|it| it.block.signal.clone()).collect_sorted();
                if signals.is_empty() {
                    history.note_restart(run);
                }
                let (api, id) = (node::api_for(&self.nomad, task), *id);
                self.calls.spawn(async move {
                    let mut reply = if signals.is_empty() { api.restart(id).await } else { Reply::Accepted };
                    for signal in signals {
                        if reply == Reply::Accepted {
                            reply = api.signal(id, &signal).await;
                        }
                    }
                    (key, missed, reply)
                });
                return;
            }
        };
        self.note(Level::WARN, warning);
    }

    fn replied(&mut self, key: &TaskKey, missed: &[Missed], reply: Reply) {
        let Some(followed) = self.tasks.get_mut(key) else { return };
        let has_failed_before = followed.retry_at.take().is_some();
        match reply {
            Reply::Accepted => {
                let action = |it: &Missed| match &it.block.signal {
                    Some(name) => name.to_ascii_uppercase().parse::<Signal>().ok().map(Action::Signal),
                    None => Some(Action::Restart),
                };
                let generation = Generation {
                    target: "guard".to_owned(),
                    causes: missed.iter().map(|missed| cause(&followed.task, missed).into()).collect(),
                    actions: missed.iter().filter_map(action).collect(),
                    ..Generation::default()
                };
                self.status.send_modify(|status| status.repeated += 1);
                let _ = self.news.send(News::Generation(Box::new(generation)));
            }
            // The next run is judged by itself.
            Reply::NotRunning => {}
            Reply::Failed(cause) => {
                followed.handled = None;
                followed.retry_at = Some(Instant::now() + RETRY_AFTER);
                let message = format!("{}: {cause}", followed.task.label);
                if !has_failed_before {
                    self.note(Level::ERROR, message);
                }
            }
        }
    }

    fn note(&self, level: Level, message: String) {
        let _ = self.news.send(News::Note(Note { level, topic: Topic::Task, message }));
    }
}

fn cause(task: &GuardedTask, Missed { block, rendered }: &Missed) -> String {
    let action = if block.signal.is_some() { "signal" } else { "restart" };
    format!(
        "{}: {} was rendered at {rendered:.3}, as the task was restarting or starting, and Nomad dropped the {action}",
        task.label, block.destination
    )
}

/// Blocks. The file is never opened.
fn modified(path: Option<PathBuf>) -> Option<Timestamp> {
    std::fs::symlink_metadata(path?).ok()?.modified().ok()?.try_into().ok()
}
