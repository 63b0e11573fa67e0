//! The command line: flags, variables and config files in, what to do out.

mod convert;
mod flags;
mod load;
mod native;
mod older;
mod paths;
#[cfg(test)]
mod tests;
mod variables;

use std::ffi::OsString;
use std::path::Path;

use crate::commands::ask::Ask;
use crate::commands::convert::NomadCommand;
use crate::config::{Fatal, Loaded, Mode, Process};
use crate::model::Vars;

/// The exit status for a mistake in flags or config.
const MISTAKE: u8 = 2;

pub enum Invocation {
    /// Text for stdout, with its final newline: help, the version, completions or the man page.
    Print(String),
    /// `run`, `watch`, `render`, `snapshot`, or one of the older tools.
    Run(Loaded),
    Check(Loaded),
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

    fn mistake(message: impl Into<String>) -> Self {
        Self { message: message.into(), status: MISTAKE }
    }
}

/// `args` begins with the name that the program was called by.
pub fn parse(args: Vec<OsString>, env: &Vars) -> Result<Invocation, Refusal> {
    // A link may carry a version, as in `consul-template_0.42.1`.
    let called = args.first().and_then(|path| Path::new(path).file_name()).unwrap_or_default().to_string_lossy();
    for mode in [Mode::ConsulTemplate, Mode::Envconsul] {
        if called.starts_with(mode.name()) {
            return older::parse(mode, &args[1..], env);
        } else if args.get(1).is_some_and(|word| word == mode.name()) {
            return older::parse(mode, &args[2..], env);
        }
    }
    native::parse(args, env)
}
