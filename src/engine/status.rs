//! The engine's state, for people and their programs. Its JSON form is a released format. It holds no value of the data.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Engine;
use super::damp::Reason;
use super::target::Target;
use super::task::Task;
use super::time::Time;
use super::watch::{Fault, View, Watch};
use crate::model::Answer;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Status {
    pub version: u32,
    /// Every target has a generation, and the task, if there is one, is running.
    pub ready: bool,
    pub uptime_seconds: f64,
    pub task: Option<TaskStatus>,
    pub targets: Vec<TargetStatus>,
    pub queries: Vec<QueryStatus>,
    /// Edits that were refused, so that the last good file is still in use. The engine never sees those.
    pub refused: Vec<Refused>,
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
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TargetStatus {
    pub name: String,
    /// Unset until the first.
    pub generation: Option<u64>,
    /// `current`, `settling`, `committing`, `waiting` or `failing`.
    pub state: String,
    pub templates: Vec<String>,
    pub waiting_for: Vec<String>,
    pub errors: Vec<String>,
    /// Those that are due or running.
    pub owed_commands: Vec<String>,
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
}

/// An instance that templates don't see as it is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Held {
    pub instance: String,
    /// Kept out as `rising` or `flapping`, or kept in as `falling`, `missing` or `last`.
    pub reason: String,
    pub seconds_left: f64,
}

impl Engine {
    pub fn is_ready(&self) -> bool {
        self.ready && self.ending.is_none() && self.task.as_ref().is_none_or(Task::is_running)
    }

    pub fn status(&self, now: Time) -> Status {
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
            targets: self.targets.iter().map(|target| self.target_status(target)).collect(),
            queries,
            refused: Vec::new(),
        }
    }

    fn target_status(&self, target: &Target) -> TargetStatus {
        let templates = target.templates(&self.templates);
        let runners =
            self.runners.iter().filter(|runner| runner.target.is_some_and(|place| self.targets[place].id == target.id));
        let mut waiting_for: Vec<_> =
            templates.clone().flat_map(|template| template.blocker.lacks(&self.watches)).collect();
        waiting_for.extend(target.env_error.iter().map(ToString::to_string));
        let mut errors: Vec<_> =
            templates.clone().filter_map(|template| Some(template.blocker.error.as_ref()?.to_string())).collect();
        errors.extend(target.retry.iter().map(|retry| retry.error.to_string()));
        errors.extend(runners.clone().filter_map(|it| Some(format!("`{}` {}", it.command, it.failure.as_ref()?))));
        errors.extend(self.task.iter().filter(|_| target.group.is_main).filter_map(Task::fault));
        let state = match () {
            () if !errors.is_empty() => "failing",
            () if target.is_committing() => "committing",
            () if target.is_settling() => "settling",
            () if !waiting_for.is_empty() || !target.started => "waiting",
            () => "current",
        };
        TargetStatus {
            name: target.group.name.clone(),
            generation: target.started.then_some(target.generation),
            state: state.to_owned(),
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

fn query_status(watch: &Watch, view: &View, now: Time) -> QueryStatus {
    let state = match (&watch.fault, &view.answer) {
        (Some(Fault::Refused(_)), _) => "refused",
        _ if watch.from_store => "stored",
        (Some(Fault::Unreachable(_)), _) => "unreachable",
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
            Reason::Last => "last",
        };
        Held { instance: instance.to_owned(), reason: reason.to_owned(), seconds_left: seconds(left) }
    });
    QueryStatus {
        query: view.query.to_string(),
        server: format!("{:?}", view.query.server()).to_lowercase(),
        state: state.to_owned(),
        age_seconds: seconds(now.saturating_sub(watch.since)),
        cause: watch.fault.as_ref().map(|(Fault::Refused(cause) | Fault::Unreachable(cause))| cause.clone()),
        instances: if let Some(Answer::Instances(list)) = &view.answer { Some(list.len()) } else { None },
        held: held.collect(),
    }
}

fn seconds(duration: Duration) -> f64 {
    duration.as_millis() as f64 / 1000.0
}
