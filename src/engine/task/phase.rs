//! The phases of a task, and one run of it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use nix::sys::signal::Signal;

use super::inputs::TaskInputs;
use crate::engine::id::JobId;
use crate::engine::time::Time;
use crate::model::SpawnId;

pub enum TaskPhase {
    Down {
        until: Time,
    },
    Spawning(Run),
    Running(Run, SplayEnds),
    /// The pre-stop command is running.
    Draining(Run, JobId),
    /// Its group has been signalled, or its supervisor is being asked to restart it. `kill_at` is when SIGKILL is due.
    /// `then` is the phase to follow.
    Stopping {
        life: Run,
        kill_at: Option<Time>,
        then: Next,
    },
    Ended,
}

#[derive(Clone, Copy)]
pub enum Next {
    Spawn { pause: Duration },
    End,
}

/// One start of the task.
pub struct Run {
    pub id: SpawnId,
    pub pid: Option<u32>,
    pub since: Time,
    pub spawned_with: Arc<TaskInputs>,
    /// Its supervisor began it before the files of `spawned_with` were in place, so what it has read is unknown.
    pub is_stale: bool,
    /// The last generation whose files it was told of.
    pub has_read: Arc<TaskInputs>,
    /// Signals for files that changed while it was starting. It may have read those, so a change back cancels nothing.
    pub owed: BTreeSet<Signal>,
}

impl Run {
    pub fn new(id: SpawnId, since: Time, inputs: Arc<TaskInputs>) -> Self {
        let (spawned_with, has_read) = (Arc::clone(&inputs), inputs);
        Self { id, pid: None, since, spawned_with, is_stale: false, has_read, owed: BTreeSet::new() }
    }

    /// If it must restart to match `newest`, the most that this may be put off.
    pub fn restart_for(&self, newest: &TaskInputs) -> Option<Duration> {
        newest.restart_from(&self.spawned_with).or_else(|| self.is_stale.then(|| newest.restart_splay()))
    }
}

/// When the splay of what is due ends.
#[derive(Default)]
pub struct SplayEnds {
    pub restart: Option<Time>,
    pub signal: Option<Time>,
}

impl Next {
    pub fn phase(self, now: Time) -> TaskPhase {
        match self {
            Self::Spawn { pause } => TaskPhase::Down { until: now + pause },
            Self::End => TaskPhase::Ended,
        }
    }
}
