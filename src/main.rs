mod agent;
mod background;
mod cli;
mod client;
mod commands;
mod config;
mod daemon;
mod engine;
mod fleet;
mod model;
mod os;
mod source;
mod telemetry;
mod template;

use std::io::Write;
use std::process::ExitCode;

use cli::{Invocation, Refusal};
use commands::{ask, check, convert, demo, replay};
use daemon::nomad_task::first_start;

// With the unwinder built in, the program needs no libgcc_s, whose loading takes a twentieth of a small job.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[link(name = "gcc_eh", kind = "static", modifiers = "-bundle")]
unsafe extern "C" {}

fn main() -> ExitCode {
    ExitCode::from(run().unwrap_or_else(|Refusal { message, status }| {
        let _ = writeln!(std::io::stderr(), "becalm: {message}");
        first_start::note_refusal(&Vec::from_iter(std::env::args_os()), &os::host::read().env, &message);
        status
    }))
}

fn run() -> Result<u8, Refusal> {
    let failure = |message| Refusal { message, status: 1 };
    if std::env::args_os().next().is_some_and(|name| name == os::files::PREVIEW_HELPER) {
        return Ok(u8::from(os::files::serve_preview().is_err()));
    }
    // No core is dumped now, and other processes of this user can read neither the memory nor the first environment.
    let _ = nix::sys::prctl::set_dumpable(false);
    std::sync::LazyLock::force(&os::files::UMASK);
    let host = os::host::read();
    let text = match cli::parse(std::env::args_os().collect(), &host.env)? {
        Invocation::Run(loaded) => {
            let process = loaded.config.process.clone();
            return daemon::run(loaded, host).map_err(|fatal| Refusal::of(fatal, &process));
        }
        Invocation::Agent(loaded) => {
            return agent::run(&loaded, &host.env)
                .map(|()| 0)
                .map_err(|fatal| Refusal::of(fatal, &loaded.config.process));
        }
        Invocation::Print(text) => text,
        Invocation::Record(loaded, services) => {
            let recorded = daemon::record::run(&loaded, &services);
            return recorded.map(|()| 0).map_err(|fatal| Refusal::of(fatal, &loaded.config.process));
        }
        Invocation::Replay(asked) => {
            replay::run(&asked, &host.env).map_err(|fatal| Refusal::of(fatal, &config::Process::default()))?
        }
        Invocation::Check { loaded, is_strict } => {
            check::run(&loaded, is_strict).map_err(|fatal| Refusal::of(fatal, &loaded.config.process))?
        }
        Invocation::Policy { loaded, servers, is_strict } => {
            check::policies(&loaded, &servers, is_strict).map_err(|fatal| Refusal::of(fatal, &loaded.config.process))?
        }
        Invocation::Nomad(command) => {
            convert::run(&command, &host.env).map_err(|fatal| Refusal::of(fatal, &config::Process::default()))?
        }
        Invocation::Ask(question) => ask::run(question, &host.env)
            .map_err(|error| Refusal { message: error.to_string(), status: error.status() })?,
        Invocation::Demo => return demo::run().map(|()| 0).map_err(failure),
    };
    os::stdout::write(text.as_bytes()).map(|()| 0).map_err(failure)
}
