//! The command line: flags, variables and config files in, what to do out.

mod flags;
mod load;
mod native;
mod paths;
mod variables;

use std::ffi::OsString;

pub use load::Loaded;

use crate::config::Listen;
use crate::model::Vars;

/// The exit status for a mistake in flags or config.
const MISTAKE: u8 = 2;

pub enum Invocation {
    /// Text for stdout, with its final newline: help, the version, completions or the man page.
    Print(String),
    /// `run`, `watch`, `render`, `snapshot`, or one of the older tools.
    Run(Loaded),
    Check(Loaded),
    Status {
        listen: Listen,
        json: bool,
    },
    Why {
        listen: Listen,
        generation: Option<u64>,
        json: bool,
    },
    Demo,
}

/// Why nothing can be done. The message has no prefix and no final newline, and never holds a token.
#[derive(Debug)]
pub struct Refusal {
    pub message: String,
    pub status: u8,
}

impl Refusal {
    fn mistake(message: impl Into<String>) -> Self {
        Self { message: message.into(), status: MISTAKE }
    }
}

/// `args` begins with the name that the program was called by.
pub fn parse(args: Vec<OsString>, env: &Vars) -> Result<Invocation, Refusal> {
    native::parse(args, env)
}
