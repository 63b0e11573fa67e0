//! becalm's own process: its logs, its state, and how it is reached and stopped.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use nix::sys::signal::Signal;
use tracing::Level;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Process {
    pub pid_file: Option<PathBuf>,
    /// Makes becalm read its config again. It is not passed to the task.
    pub reload_signal: Option<Signal>,
    /// A reload also reads static secrets again.
    pub reload_reads_secrets: bool,
    /// Each makes becalm stop the task and exit. Any other signal is passed to the task.
    pub stop_signals: Vec<Signal>,
    /// Whether a stop signal other than SIGTERM reaches the task as it is, instead of as the task's kill signal.
    pub pass_stop_signal: bool,
    /// The exit status after a stop signal. Unset: the task's, or 0 without one.
    pub stopped_status: Option<u8>,
    /// The exit status after a failure at run time.
    pub failure_status: u8,
    /// The exit status after a mistake in a template.
    pub mistake_status: u8,
}

impl Default for Process {
    fn default() -> Self {
        Self {
            pid_file: None,
            reload_signal: None,
            reload_reads_secrets: false,
            stop_signals: vec![Signal::SIGTERM, Signal::SIGINT, Signal::SIGQUIT],
            pass_stop_signal: true,
            stopped_status: None,
            failure_status: 1,
            mistake_status: 2,
        }
    }
}

/// Where the last known answers are kept.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct State {
    pub folder: PathBuf,
    pub with_secrets: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum ControlSocket {
    #[default]
    Off,
    /// In a private runtime folder.
    Usual,
    At(PathBuf),
}

/// Where status and metrics are served.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Listen {
    Unix(PathBuf),
    /// `host:port`.
    Tcp(String),
}

impl fmt::Display for Listen {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unix(path) => path.display().fmt(f),
            Self::Tcp(address) => f.write_str(address),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Log {
    pub level: Level,
    pub format: LogFormat,
    /// Written beside stderr, as is `syslog`.
    pub file: Option<LogFile>,
    pub syslog: Option<Syslog>,
}

impl Default for Log {
    fn default() -> Self {
        Self { level: Level::INFO, format: LogFormat::Text, file: None, syslog: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LogFile {
    pub path: PathBuf,
    /// Start a new file past this size, or this age.
    pub rotate_bytes: Option<u64>,
    pub rotate_after: Option<Duration>,
    /// How many old files stay. Unset: all.
    pub keep: Option<usize>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Syslog {
    /// The facility's number, 16 for LOCAL0.
    pub facility: u8,
    pub name: String,
}
