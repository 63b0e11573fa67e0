mod check;
mod cli;
mod config;
mod daemon;
mod demo;
mod engine;
mod model;
mod os;
mod source;
mod telemetry;
mod template;

use std::io::Write;
use std::process::ExitCode;

use cli::{Invocation, Refusal};
use telemetry::status;

fn main() -> ExitCode {
    ExitCode::from(run().unwrap_or_else(|Refusal { message, status }| {
        let _ = writeln!(std::io::stderr(), "becalm: {message}");
        status
    }))
}

fn run() -> Result<u8, Refusal> {
    let failure = |message| Refusal { message, status: 1 };
    let host = os::host::read();
    let text = match cli::parse(std::env::args_os().collect(), &host.env)? {
        Invocation::Run(loaded) => return daemon::run(loaded, host),
        Invocation::Print(text) => text,
        Invocation::Check(loaded) => check::run(&loaded)?,
        Invocation::Status { listen, json } => status::status(&listen, json).map_err(failure)?,
        Invocation::Why { listen, generation, json } => status::why(&listen, generation, json).map_err(failure)?,
        Invocation::Demo => return demo::run().map(|()| 0).map_err(failure),
    };
    os::stdout::write(text.as_bytes()).map(|()| 0).map_err(failure)
}
