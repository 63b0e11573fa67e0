//! What becomes of one start of the task.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use nix::sys::signal::Signal;

/// Names one start of the task. Never reused, so a late exit can't be taken for a newer task's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SpawnId(pub u64);

/// Each start gives `SpawnFailed` alone, or else `Spawned`, `Exited` and `Gone` in that order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TaskEvent {
    Spawned {
        pid: u32,
    },
    SpawnFailed {
        /// As in a shell: 127 if there is no such program, else 126.
        status: u8,
        /// A whole sentence that names the program.
        cause: String,
    },
    /// The leader has ended. Others of its group may be left.
    Exited {
        /// 128+N for signal N.
        status: u8,
        signal: Option<Signal>,
        /// It had the terminal, and died of a SIGINT or SIGQUIT that becalm did not send: someone pressed Ctrl-C.
        from_terminal: bool,
    },
    /// The whole group has ended.
    Gone,
}

/// A time on the engine's clock. It is negative for what happened before becalm started.
pub type Moment = jiff::SignedDuration;

/// What becalm asks for, where an external supervisor runs the task.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SupervisorRequest {
    /// The first generation is in these files, so the task may start. Answered by `Admitted`.
    Admit(Vec<PathBuf>),
    /// Answered by `Replied`, as `Signal` is. Only one of the two is out at a time.
    Restart(SpawnId),
    Signal(SpawnId, BTreeSet<Signal>),
    /// Record, for the next becalm, that this run needs nothing for the files as they are now.
    Checkpoint(SpawnId),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SupervisorEvent {
    /// The task's latest run, if it has had one. It may lag behind the truth, and skip runs.
    Observed(Option<ExternalRun>),
    /// Why the task can't be observed, or can't be given new files.
    Unavailable(String),
    Replied(Reply),
    Admitted {
        /// When each of the files last changed, if that is known.
        changed: BTreeMap<PathBuf, Moment>,
        /// The last that an earlier becalm recorded.
        checkpoint: Option<(SpawnId, Moment)>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reply {
    Accepted,
    /// The run that the request was for is over, or is ending.
    NotRunning,
    Failed(String),
}

/// One start of the task by its supervisor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ExternalRun {
    pub id: SpawnId,
    /// It read no file before this.
    pub began: Moment,
    /// Its process exists since this.
    pub started: Moment,
    pub state: RunState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunState {
    Running,
    /// The supervisor is stopping it, for good or to restart it.
    Stopping,
    /// `failed` is unset for an exit that was asked for.
    Exited {
        failed: bool,
    },
}
