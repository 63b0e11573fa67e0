//! The programs that becalm runs: the task, and commands.

use std::ffi::OsString;
use std::fmt;
use std::time::Duration;

use nix::sys::signal::Signal;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Task {
    /// The program and its arguments. Never empty.
    pub argv: Vec<OsString>,
    pub kill_signal: Signal,
    pub kill_timeout: Duration,
    pub restart: Restart,
    pub inherit: Inherit,
    /// Run to its end before the task is asked to stop.
    pub pre_stop: Option<Command>,
    pub lock: Option<RestartLock>,
}

/// Which variables reach the task or a command, beside `BECALM_GENERATION`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Inherit {
    /// Leave out becalm's own environment.
    pub pristine: bool,
    /// Globs. If there are any, a variable must match one, whether it is inherited or rendered.
    pub allow: Vec<String>,
    /// Globs that keep a variable out, whether it is inherited or rendered.
    pub deny: Vec<String>,
    /// Inherited variables that hold a credential meant for becalm alone.
    pub withheld: Vec<String>,
    /// Added last.
    pub custom: Vec<(String, String)>,
}

impl Inherit {
    /// Whether the globs let a variable through.
    pub fn admits(&self, name: &str) -> bool {
        let matches = |globs: &[String]| globs.iter().any(|glob| crate::model::text::glob_matches(glob, name));
        (self.allow.is_empty() || matches(&self.allow)) && !matches(&self.deny)
    }
}

/// Slots that replicas take turns in, so that a change restarts only some of them at a time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RestartLock {
    pub place: LockPlace,
    /// At least 1.
    pub slots: usize,
    /// Succeeds once the new task may be left alone. Unset: the task must stay up a moment.
    pub ready: Option<Command>,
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
            kill_signal: Signal::SIGTERM,
            kill_timeout: Duration::from_secs(30),
            restart: Restart::Never,
            inherit: Inherit::default(),
            pre_stop: None,
            lock: None,
        }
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

/// A program that is run to its end.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Command {
    /// The program and its arguments. Never empty.
    pub argv: Vec<String>,
    pub timeout: Option<Duration>,
    pub inherit: Inherit,
}

impl Command {
    pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
    const SHELL: [&str; 2] = ["/bin/sh", "-c"];

    pub fn new(argv: Vec<String>) -> Self {
        Self { argv, timeout: Some(Self::DEFAULT_TIMEOUT), inherit: Inherit::default() }
    }

    pub fn shell(line: &str) -> Self {
        Self::new(Self::SHELL.into_iter().chain([line]).map(str::to_owned).collect())
    }
}

impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.argv.as_slice() {
            [shell, flag, line] if [shell, flag] == Self::SHELL => f.write_str(line),
            words => f.write_str(&words.join(" ")),
        }
    }
}
