//! The task: how it is started, stopped and restarted.

use std::ffi::OsString;
use std::time::Duration;

use nix::sys::signal::Signal;

use super::command::{Command, Inherit};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Task {
    /// The program and its arguments. Empty only for an external task.
    pub argv: Vec<OsString>,
    /// Set if the task is not becalm's child: a supervisor starts it, and restarts or signals it on request.
    pub external: Option<NomadTask>,
    pub kill_signal: Signal,
    pub kill_timeout: Duration,
    pub restart: Restart,
    pub inherit: Inherit,
    /// `USER[:GROUP]`. Unset: becalm's own.
    pub user: Option<String>,
    /// Run to its end before the task is asked to stop.
    pub pre_stop: Option<Command>,
    /// Succeeds once a new task has come up. Unset: the task must stay up a moment.
    pub ready: Option<Command>,
    pub lock: Option<RestartLock>,
    /// A restarted task that fails, or is not ready, within this time is put back on the last generation that stayed up.
    pub rollback: Option<Duration>,
}

/// Another task of the allocation that becalm runs in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NomadTask {
    pub name: String,
    pub allocation: String,
    /// Secrets may be written for it, although the folder that tasks share is not private.
    pub shared_secrets: bool,
}

/// Slots that replicas take turns in, so that a change restarts only some of them at a time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RestartLock {
    pub place: LockPlace,
    /// At least 1.
    pub slots: usize,
}

/// The paths have no slash at either end.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LockPlace {
    Consul { prefix: String },
    Nomad { path: String },
}

impl Task {
    pub fn new(argv: Vec<OsString>) -> Self {
        Self {
            argv,
            external: None,
            kill_signal: Signal::SIGTERM,
            kill_timeout: Duration::from_secs(30),
            restart: Restart::Never,
            inherit: Inherit::default(),
            user: None,
            pre_stop: None,
            ready: None,
            lock: None,
            rollback: None,
        }
    }

    /// The program that a shell is told to replace itself with, if a plain word names it.
    pub fn program_behind_shell(&self) -> Option<&str> {
        let [shell, flag, line] = self.argv.as_slice() else { return None };
        let line = line.to_str().filter(|_| [shell, flag] == Command::SHELL)?;
        let word = line.strip_prefix("exec ")?.split_ascii_whitespace().next()?;
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"/._-+".contains(&byte);
        (word.bytes().all(is_plain) && !word.starts_with(|c: char| c == '-' || c.is_ascii_digit())).then_some(word)
    }
}

/// What follows when the task exits by itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Restart {
    #[default]
    Never,
    OnFailure,
    Always,
}
