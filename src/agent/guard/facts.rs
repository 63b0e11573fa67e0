//! What the guard takes from an allocation.

use std::path::{Path, PathBuf};

use jiff::{SignedDuration, Timestamp};

use super::rules::{Block, RunFacts, TemplateRestart};
use crate::model::{RunState, SpawnId};
use crate::source::nomad::task::allocation::{AllocatedTask, Allocation, TaskState};
use crate::source::nomad::task::{id_of, path_in_allocation};

/// A task with a block that restarts or signals it.
pub struct GuardedTask {
    pub allocation: String,
    pub namespace: String,
    pub name: String,
    /// For people.
    pub label: String,
    /// Each with its file, unless that can't be told.
    pub blocks: Vec<(Block, Option<PathBuf>)>,
    /// Unset unless it is running, and is not being stopped.
    pub run: Option<(SpawnId, RunFacts)>,
}

/// `folder` holds the folders of the node's allocations.
pub fn guarded_tasks(allocations: &[Allocation], folder: &Path, now: Timestamp) -> Vec<GuardedTask> {
    let mut guarded = Vec::new();
    for allocation in allocations.iter().filter(|allocation| !allocation.is_over()) {
        for task in allocation.tasks() {
            let blocks = blocks(allocation, task, folder);
            if !blocks.is_empty() {
                let Allocation { id, namespace, job_id, .. } = allocation;
                guarded.push(GuardedTask {
                    allocation: id.clone(),
                    namespace: namespace.clone(),
                    name: task.name.clone(),
                    label: format!("task {} of {namespace}/{job_id}, allocation {id:.8}", task.name),
                    blocks,
                    run: allocation.state_of(task).and_then(|state| run(allocation, task, state, now)),
                });
            }
        }
    }
    guarded
}

fn blocks(allocation: &Allocation, task: &AllocatedTask, folder: &Path) -> Vec<(Block, Option<PathBuf>)> {
    let known = [
        ("NOMAD_TASK_NAME", &task.name),
        ("NOMAD_GROUP_NAME", &allocation.task_group),
        ("NOMAD_JOB_ID", &allocation.job_id),
        ("NOMAD_ALLOC_ID", &allocation.id),
        ("NOMAD_NAMESPACE", &allocation.namespace),
    ];
    let variables = task.env.iter().flatten().map(|(name, value)| (name.as_str(), value)).chain(known);
    let mut blocks = Vec::new();
    for template in task.templates.iter().flatten().filter(|template| !template.once) {
        let signal = match template.change_mode.as_str() {
            "restart" => None,
            "signal" => Some(template.change_signal.clone()),
            _ => continue,
        };
        let destination = template.dest_path.clone();
        let filled = variables
            .clone()
            .fold(destination.clone(), |text, (name, value)| text.replace(&format!("${{{name}}}"), value));
        let path = path_in_allocation(&filled, &task.name).map(|path| folder.join(&allocation.id).join(path));
        let splay = SignedDuration::from_nanos(template.splay.max(0));
        blocks.push((Block { destination, is_env: template.envvars, signal, splay }, path));
    }
    blocks
}

fn run(
    allocation: &Allocation,
    task: &AllocatedTask,
    state: &TaskState,
    now: Timestamp,
) -> Option<(SpawnId, RunFacts)> {
    let run = allocation.latest(task, state, now).filter(|run| run.state == RunState::Running)?;
    let first = |kind: &str, from: Timestamp| {
        state.events().find(|(time, event)| *time >= from && event.r#type == kind).map(|(time, _)| time)
    };
    // Nomad keeps ten events. Without this one, they no longer tell what has been done about the start.
    first("Started", run.began)?;
    let mut facts = RunFacts {
        number: state.restarts,
        began: run.began,
        started: run.started,
        is_rendered_anew: true,
        driver_at: first("Driver", run.began),
        restarts: Vec::new(),
        is_restarted: first("Restart Signaled", run.started).is_some(),
        is_signalled: first("Signaling", run.started).is_some(),
    };
    for (time, event) in state.events().filter(|(time, _)| *time <= run.started) {
        match event.r#type.as_str() {
            // The blocks had been rendered, and Nomad goes on following them.
            "Terminated" | "Driver Failure" => facts.is_rendered_anew = task.renders_at_each_start(),
            "Failed Restoring Task" => facts.is_rendered_anew = true,
            "Restart Signaled" if event.display_message.starts_with("Template") => {
                let resumed = first("Restarting", time).unwrap_or(time);
                let stopped = first("Terminated", time).map_or(time, |stopped| stopped.min(resumed));
                facts.restarts.push(TemplateRestart { asked: time, stopped, resumed });
            }
            _ => {}
        }
    }
    // Where the start is older than the events that are left, only the count says that it was not the first.
    if state.restarts > 0 && first("Restarting", Timestamp::UNIX_EPOCH).is_none() {
        facts.is_rendered_anew = task.renders_at_each_start();
    }
    Some((id_of(&run), facts))
}
