mod check;
mod cli;
mod config;
mod daemon;
mod engine;
mod model;
mod os;
mod source;
mod telemetry;
mod template;

use std::io::Write;
use std::process::ExitCode;

use cli::{Invocation, Refusal};

fn main() -> ExitCode {
    ExitCode::from(run().unwrap_or_else(|Refusal { message, status }| {
        let _ = writeln!(std::io::stderr(), "becalm: {message}");
        status
    }))
}

fn run() -> Result<u8, Refusal> {
    let host = os::host::read();
    let text = match cli::parse(std::env::args_os().collect(), &host.env)? {
        Invocation::Run(loaded) => return daemon::run(loaded, host),
        Invocation::Print(text) => text,
        Invocation::Check(loaded) => check::run(&loaded)?,
        Invocation::Status { .. } | Invocation::Why { .. } | Invocation::Demo => {
            return Err(Refusal { message: "not available yet".to_owned(), status: 1 });
        }
    };
    let printed = os::stdout::write(text.as_bytes());
    printed.map(|()| 0).map_err(|message| Refusal { message, status: 1 })
}
