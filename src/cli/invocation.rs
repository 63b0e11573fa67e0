//! What a command line comes to: something to do, or a refusal.

use crate::commands::ask::Ask;
use crate::commands::convert::NomadCommand;
use crate::commands::replay::Replay;
use crate::config::{Fatal, Loaded, Mode, Process};
use crate::model::{Query, Server};

/// The exit status for a mistake in flags or config.
const MISTAKE: u8 = 2;
/// The older tools' exit statuses for the same.
const BAD_FLAG: u8 = 13;
const BAD_CONFIG: u8 = 15;
const VAULT_AGENT_FAILED: u8 = 1;

pub enum Invocation {
    /// Text for stdout, with its final newline: help, the version, completions or the man page.
    Print(String),
    /// `run`, `watch`, `render`, `snapshot`, or one of the older tools.
    Run(Loaded),
    Check {
        loaded: Loaded,
        is_strict: bool,
    },
    /// `check --policy`, for these servers.
    Policy {
        loaded: Loaded,
        servers: Vec<Server>,
        is_strict: bool,
    },
    /// `record`, of these services.
    Record(Loaded, Vec<Query>),
    Replay(Replay),
    Agent(Loaded),
    /// Of a running becalm.
    Ask(Ask),
    Nomad(NomadCommand),
    Demo,
}

/// Why nothing can be done. The message has no prefix and no final newline, and never holds a token.
#[derive(Debug)]
pub struct Refusal {
    pub message: String,
    pub status: u8,
}

impl Refusal {
    pub fn of(fatal: Fatal, process: &Process) -> Self {
        match fatal {
            Fatal::Mistake(message) => Self { message, status: process.mistake_status },
            Fatal::Failure(message) => Self { message, status: process.failure_status },
        }
    }

    /// For a mistake in a flag, or else in the config, with the status that `mode` gives for it.
    pub(super) fn in_mode(mode: Mode, in_flag: bool, message: String) -> Self {
        let status = match mode {
            Mode::VaultAgent => VAULT_AGENT_FAILED,
            _ if !mode.is_older_tool() => MISTAKE,
            _ if in_flag => BAD_FLAG,
            _ => BAD_CONFIG,
        };
        Self { message, status }
    }

    pub(super) fn mistake(message: impl Into<String>) -> Self {
        Self { message: message.into(), status: MISTAKE }
    }
}
