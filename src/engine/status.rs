//! The engine's state, for people and their programs. Its JSON form is a released format. It holds no value of the data.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Engine;
pub use super::cause::Detail;
use super::command::CommandState;
use super::damp::Reason;
use super::target::{Hold, Target};
use super::task::Task;
use super::time::Time;
use super::watch::{View, Watch, WatchFault};
use crate::model::Answer;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Status {
    pub version: u32,
    /// Every target has a generation, and the task, if there is one, is running and has passed its ready command.
    pub ready: bool,
    pub uptime_seconds: f64,
    pub task: Option<TaskStatus>,
    pub targets: Vec<TargetStatus>,
    pub queries: Vec<QueryStatus>,
    /// Edits that were refused, so that the last good file is still in use. The engine never sees those.
    pub refused: Vec<Refused>,
    /// Set if reads are shared with other replicas, which the engine does not see either.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub share: Option<Sharing>,
    /// Set for `becalm agent`, which has no task and no targets.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<AgentStatus>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct AgentStatus {
    pub address: String,
    pub connections: usize,
    /// How many tokens read damped lists.
    pub callers: usize,
    pub guard: Option<GuardStatus>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GuardStatus {
    /// It only reports.
    pub is_report: bool,
    /// Why it can't follow the node's tasks.
    pub fault: Option<String>,
    /// How many running tasks have a block that restarts or signals them.
    pub tasks: usize,
    /// Restarts and signals that it has asked for.
    pub repeated: u64,
    /// The tasks that may run on an older file, and the files that it can't follow.
    pub stale: Vec<String>,
    pub unguarded: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sharing {
    pub place: String,
    /// `reader`, `follower`, or `alone` while it reads everything for itself.
    pub role: String,
    /// The reader's host and process.
    pub reader: Option<String>,
    /// Since the shared data was last written or confirmed.
    pub age_seconds: Option<f64>,
    pub shared_queries: usize,
    pub own_queries: usize,
    /// Why it is alone.
    pub cause: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Refused {
    /// `config` or `data`.
    pub file: String,
    pub cause: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TaskStatus {
    /// `waiting`, `starting`, `running`, `draining`, `stopping` or `ended`.
    pub state: String,
    pub pid: Option<u32>,
    pub uptime_seconds: Option<f64>,
    /// The one that it was started on.
    pub generation: Option<u64>,
    /// It needs no restart or signal to match the newest generation.
    pub current: bool,
    pub starts: u64,
    /// `none`, `awaited` or `held`.
    pub restart_slot: String,
    /// How `--ready` last failed, until it passes.
    pub ready_failure: Option<String>,
    /// How it last exited, and how many times in a row it has done so by itself soon after its start.
    #[serde(default)]
    pub exit_status: Option<u8>,
    #[serde(default)]
    pub quick_exits: u32,
    /// While it waits to be started again.
    #[serde(default)]
    pub next_start_seconds: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TargetStatus {
    pub name: String,
    /// Unset until the first.
    pub generation: Option<u64>,
    /// `current`, `rendering` (for over a second), `settling`, `committing`, `waiting` or `failing`; or `paused` or `behind` while it has a `hold`.
    pub state: String,
    pub templates: Vec<String>,
    pub waiting_for: Vec<String>,
    pub errors: Vec<String>,
    /// Those that are due or running.
    pub owed_commands: Vec<String>,
    /// What has gone missing and keeps its last good value.
    #[serde(default)]
    pub kept: Vec<String>,
    /// Why its newest output is not committed, if that is by design.
    #[serde(default)]
    pub hold: Option<HoldStatus>,
    /// Of the live generation. The engine leaves it unset.
    #[serde(default)]
    pub digest: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HoldStatus {
    /// Who paused it. Unset if becalm has rolled it back by itself.
    pub paused_by: Option<String>,
    pub rolled_back_to: Option<u64>,
    pub age_seconds: f64,
    pub seconds_left: Option<f64>,
}

impl std::fmt::Display for HoldStatus {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let back = self.rolled_back_to.map(|number| format!("rolled back to generation {number}"));
        match (back, &self.paused_by) {
            (Some(back), Some(by)) => write!(f, "{back} and paused by {by}"),
            (None, Some(by)) => write!(f, "paused by {by}"),
            (back, None) => write!(f, "{}, since the task failed on a later one", back.unwrap_or_default()),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct QueryStatus {
    pub query: String,
    /// The kind of server in lower case, or `local`.
    pub server: String,
    /// `waiting`, `fresh`, `absent`, `refused`, `unreachable`, `doubted` or `stored`.
    pub state: String,
    /// Since the answer last changed, or since the fault began.
    pub age_seconds: f64,
    pub cause: Option<String>,
    /// How many instances templates see, for a service.
    pub instances: Option<usize>,
    pub held: Vec<Held>,
    /// Until the end of the lease or certificate that is in use, which may be older than the answer.
    #[serde(default)]
    pub expires_in_seconds: Option<f64>,
}

/// An instance that templates don't see as it is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Held {
    pub instance: String,
    /// Kept out as `rising` or `flapping`, or kept in as `falling`, `missing`, `restarting`, `last` or `floor`.
    pub reason: String,
    pub seconds_left: f64,
}

impl Engine {
    pub fn is_ready(&self) -> bool {
        self.ready && self.ending.is_none() && self.task.as_ref().is_none_or(Task::is_serving)
    }

    pub fn status(&self, now: Time, detail: Detail) -> Status {
        let task = self.task.as_ref().map(|task| {
            let summary = task.summary();
            TaskStatus {
                state: summary.state.to_owned(),
                pid: summary.pid,
                uptime_seconds: summary.since.map(|since| seconds(now.saturating_sub(since))),
                generation: summary.generation,
                current: summary.current,
                starts: task.starts,
                restart_slot: summary.slot.to_owned(),
                ready_failure: summary.ready_failure,
                exit_status: summary.exit_status,
                quick_exits: summary.quick_exits,
                next_start_seconds: summary.next_start.map(|at| seconds(at.saturating_sub(now))),
            }
        });
        let views = self.watches.iter().flat_map(|(_, watch)| watch.views.iter().map(move |view| (watch, view)));
        let mut queries: Vec<_> = views.map(|(watch, view)| query_status(watch, view, now)).collect();
        queries.sort_by(|a, b| a.query.cmp(&b.query));
        Status {
            version: 1,
            ready: self.is_ready(),
            uptime_seconds: seconds(now),
            task,
            targets: self.targets.iter().map(|target| self.target_status(target, now, detail)).collect(),
            queries,
            refused: Vec::new(),
            share: None,
            agent: None,
        }
    }

    pub(super) fn runners_of(&self, target: &Target) -> impl Iterator<Item = &CommandState> + Clone {
        self.runners.iter().filter(|runner| runner.target.is_some_and(|place| self.targets[place].id == target.id))
    }

    pub(super) fn target_status(&self, target: &Target, now: Time, detail: Detail) -> TargetStatus {
        let (templates, runners) = (target.templates(&self.templates), self.runners_of(target));
        let hold = target.hold.as_ref().map(|hold| {
            let (paused_by, since, until) = match hold {
                Hold::Paused(pause) => (Some(pause.by.clone()), pause.since, pause.until),
                Hold::Crashed { since, .. } => (None, *since, None),
            };
            let seconds_left = until.map(|until| seconds(until.saturating_sub(now)));
            HoldStatus {
                paused_by,
                rolled_back_to: hold.rolled_back_to(),
                age_seconds: seconds(now.saturating_sub(since)),
                seconds_left,
            }
        });
        let mut waiting_for: Vec<_> =
            templates.clone().flat_map(|template| template.blocker.lacks(&self.watches)).collect();
        waiting_for.extend(target.obstacles.env_error.iter().map(ToString::to_string));
        let siblings = self.barriers.get(&target.id).into_iter().flat_map(|barrier| &barrier.templates);
        waiting_for
            .extend(siblings.filter_map(|id| Some(format!("{} to be written", self.templates.get(id)?.spec.place()))));
        let mut errors = Vec::new();
        for error in templates.clone().filter_map(|template| template.blocker.error.as_ref()) {
            errors.push(if detail == Detail::Values { error.to_string() } else { error.without_values().to_string() });
        }
        for error in target.obstacles.commit_errors().map(ToString::to_string) {
            // What a validator has printed follows the first line.
            let headline =
                error.split_once(":\n").filter(|_| detail == Detail::NamesOnly).map(|(first, _)| first.to_owned());
            errors.push(headline.unwrap_or(error));
        }
        errors.extend(runners.clone().filter_map(|it| Some(format!("`{}` {}", it.command, it.failure.as_ref()?))));
        errors.extend(self.task.iter().filter(|_| target.group.is_main).filter_map(Task::fault));
        let state = match () {
            () if hold.as_ref().is_some_and(|hold| hold.paused_by.is_some()) => "paused",
            () if hold.is_some() => "behind",
            () if !errors.is_empty() => "failing",
            () if templates.clone().any(|template| template.schedule.is_slow(now)) => "rendering",
            () if target.is_committing() => "committing",
            () if target.settles_at().is_some() => "settling",
            () if !waiting_for.is_empty() || !target.started => "waiting",
            () => "current",
        };
        TargetStatus {
            name: target.group.name.clone(),
            generation: target.started.then_some(target.generation),
            state: state.to_owned(),
            kept: templates.clone().flat_map(|template| template.kept.describe()).collect(),
            hold,
            digest: None,
            templates: templates.map(|template| template.spec.name()).collect(),
            waiting_for,
            errors,
            owed_commands: runners
                .filter(|runner| !runner.is_idle())
                .map(|runner| runner.command.to_string())
                .collect(),
        }
    }
}

pub(super) fn query_status(watch: &Watch, view: &View, now: Time) -> QueryStatus {
    let state = match (&watch.fault, &view.answer) {
        (Some(WatchFault::Refused(_)), _) => "refused",
        _ if watch.from_store => "stored",
        (Some(WatchFault::Unreachable(_)), _) => "unreachable",
        _ if watch.is_doubted() => "doubted",
        (None, None) => "waiting",
        (None, Some(Answer::Absent)) => "absent",
        (None, Some(_)) => "fresh",
    };
    let held = watch.holds(view, now).into_iter().map(|(instance, reason, left)| {
        let reason = match reason {
            Reason::Rising => "rising",
            Reason::Flapping => "flapping",
            Reason::Falling(_) => "falling",
            Reason::Missing => "missing",
            Reason::Restarting => "restarting",
            Reason::Last => "last",
            Reason::BelowFloor => "floor",
        };
        Held { instance: instance.id.to_string(), reason: reason.to_owned(), seconds_left: seconds(left) }
    });
    QueryStatus {
        query: view.query.to_string(),
        server: format!("{:?}", view.query.server()).to_lowercase(),
        state: state.to_owned(),
        age_seconds: seconds(now.saturating_sub(watch.since)),
        cause: watch.fault.as_ref().map(|fault| fault.cause().to_owned()),
        instances: if let Some(Answer::Instances(list)) = &view.answer { Some(list.len()) } else { None },
        held: held.collect(),
        expires_in_seconds: watch.expiries.first_in_use().map(|end| seconds(end.saturating_sub(now))),
    }
}

fn seconds(duration: Duration) -> f64 {
    duration.as_millis() as f64 / 1000.0
}
