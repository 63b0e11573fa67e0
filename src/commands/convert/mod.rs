//! `nomad convert`, which moves a job's template blocks to a becalm beside each task, and `nomad wait`, which the
//! converted job runs before its tasks start.

mod block;
mod environment;
mod flags;
mod input;
mod job;
mod known;
mod options;
mod plan;
mod rewrite;
mod sidecar;

use std::io::{self, Write as _};
use std::path::Path;
use std::thread;
use std::time::Duration;

pub use input::advice_for_job;
pub use known::DRIVERS;
pub use options::{BecalmProgram, Options, WatchFlag};

use crate::config::Fatal;
use crate::daemon::nomad_task::{checkpoint, first_start};
use crate::model::Vars;
use crate::template::STACK_SIZE;

pub enum NomadCommand {
    Convert(Options),
    Wait { task: String },
}

/// The text for stdout.
pub fn run(command: &NomadCommand, env: &Vars) -> Result<String, Fatal> {
    match command {
        NomadCommand::Convert(options) => convert(options, env),
        NomadCommand::Wait { task } => wait(task, env).map(|()| String::new()),
    }
}

fn convert(options: &Options, env: &Vars) -> Result<String, Fatal> {
    flags::check(options).map_err(|cause| Fatal::Mistake(format!("after --: {cause}")))?;
    let name = options.file.as_ref().map_or_else(|| "standard input".to_owned(), |file| file.display().to_string());
    let mut document = input::read(options).map_err(|cause| Fatal::Mistake(format!("{name}: {cause}")))?;
    // Nomad takes a job with or without this wrapper.
    let is_wrapped = job::get(&document, "Job").is_object();
    let job = if is_wrapped { job::entry(&mut document, "Job") } else { &mut document };
    let findings = thread::scope(|scope| {
        let builder = thread::Builder::new().stack_size(STACK_SIZE);
        builder.spawn_scoped(scope, || rewrite::rewrite(job, options, env)).ok()?.join().ok()
    });
    let findings = findings.ok_or_else(|| Fatal::Failure("cannot start a thread to convert on".to_owned()))?;
    let findings = findings.map_err(|cause| Fatal::Mistake(format!("{name}: {cause}")))?;
    let leaves_services = findings.leaves_services;
    findings.lines().iter().for_each(|line| say(line));
    if options.strict && leaves_services {
        return Err(Fatal::Failure(format!("{name}: a block that reads services, or may, stays with Nomad")));
    }
    Ok(format!("{document:#}\n"))
}

fn wait(task: &str, env: &Vars) -> Result<(), Fatal> {
    let outside = || Fatal::Mistake("this works only inside a Nomad task, and NOMAD_ALLOC_DIR is not set".to_owned());
    let shared = Path::new(env.get("NOMAD_ALLOC_DIR").ok_or_else(outside)?);
    say(&format!("waiting for the files of {task}; the log of the task that runs `becalm watch` says what they lack"));
    while !checkpoint::path(shared, task).exists() {
        if let Some(cause) = first_start::read_failure(shared, task) {
            return Err(Fatal::Failure(format!("{task} can't start: {cause}")));
        }
        thread::sleep(Duration::from_millis(50));
    }
    Ok(())
}

fn say(line: &str) {
    let _ = writeln!(io::stderr(), "becalm: {line}");
}
