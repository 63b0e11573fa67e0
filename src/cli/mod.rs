//! The command line: flags, variables and config files in, what to do out.

mod convert;
mod flags;
mod invocation;
mod load;
mod native;
mod older;
mod paths;
#[cfg(test)]
mod tests;
mod variables;

use std::ffi::OsString;
use std::path::Path;

pub use self::invocation::{Invocation, Refusal};
use crate::config::Mode;
use crate::model::Vars;

/// `args` begins with the name that the program was called by.
pub fn parse(args: Vec<OsString>, env: &Vars) -> Result<Invocation, Refusal> {
    // A link may carry a version, as in `consul-template_0.42.1`.
    let called = args.first().and_then(|path| Path::new(path).file_name()).unwrap_or_default().to_string_lossy();
    for mode in [Mode::ConsulTemplate, Mode::Envconsul, Mode::VaultAgent] {
        if called.starts_with(mode.name()) {
            return older::parse(mode, &args[1..], env);
        } else if args.get(1).is_some_and(|word| word == mode.name()) {
            return older::parse(mode, &args[2..], env);
        }
    }
    if ["vault", "bao"].contains(&called.split('_').next().unwrap_or_default()) {
        if args.get(1).is_some_and(|word| word == "agent") {
            return older::parse(Mode::VaultAgent, &args[2..], env);
        }
        let message = format!("this {called} is a link to becalm, which stands in only for `{called} agent`");
        return Err(Refusal::in_mode(Mode::VaultAgent, true, message));
    }
    native::parse(args, env)
}
