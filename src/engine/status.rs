//! The engine's state, for people and their programs. Its JSON form is a released format. It holds no value of the data.

use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use super::cause::Detail;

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
    #[serde(skip_serializing_if = "Option::is_none")]
    pub share: Option<Sharing>,
    /// Set for `becalm agent`, which has no task and no targets.
    #[serde(skip_serializing_if = "Option::is_none")]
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
    pub exit_status: Option<u8>,
    pub quick_exits: u32,
    /// While it waits to be started again.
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
    /// Of each template, or its name if it has none.
    #[serde(default)]
    pub destinations: Vec<String>,
    pub waiting_for: Vec<String>,
    pub errors: Vec<String>,
    /// Those that are due or running.
    pub owed_commands: Vec<String>,
    /// What has gone missing and keeps its last good value.
    pub kept: Vec<String>,
    /// The answers that an operator has pinned.
    pub pins: Vec<PinStatus>,
    /// Why its newest output is not committed, if that is by design.
    pub hold: Option<HoldStatus>,
    /// Of the live generation. The engine leaves it unset.
    pub digest: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HoldStatus {
    /// Who paused it. Unset if becalm has rolled it back by itself.
    pub paused_by: Option<String>,
    pub rolled_back_to: Option<u64>,
    pub age_seconds: f64,
    pub seconds_left: Option<f64>,
    /// `pending`, `failed` or `done`: whether the files, the commands and the task are at what it holds.
    pub progress: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PinStatus {
    pub query: String,
    pub by: String,
    /// The one whose answer it has.
    pub generation: Option<u64>,
    pub age_seconds: f64,
    pub seconds_left: Option<f64>,
}

impl TargetStatus {
    pub fn is_called(&self, wanted: &str) -> bool {
        names_target(wanted, &self.name, &self.destinations)
    }
}

/// Whether `wanted` is a target's name or one of its destinations. A relative destination may be given in full.
pub(super) fn names_target<'a>(wanted: &str, name: &str, places: impl IntoIterator<Item = &'a String>) -> bool {
    let path = Path::new(wanted.trim_start_matches("./"));
    let is_wanted = |place: &String| {
        let place = Path::new(place.trim_start_matches("./"));
        path == place || path.is_absolute() && path.ends_with(place)
    };
    name.replace('`', "") == wanted.replace('`', "") || places.into_iter().any(is_wanted)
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

pub(super) fn seconds(duration: Duration) -> f64 {
    duration.as_millis() as f64 / 1000.0
}
