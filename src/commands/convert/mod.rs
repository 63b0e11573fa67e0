//! `nomad convert`, which moves a job's template blocks to a becalm beside each task, and `nomad wait`, which the
//! converted job runs before its tasks start.

mod block;
mod environment;
mod input;
mod job;
mod options;
mod reads;
mod rewrite;
mod sidecar;

use std::io::{self, Write as _};
use std::path::Path;
use std::thread;
use std::time::Duration;

pub use input::advice_for_job;
pub use options::{BecalmProgram, Options};

use crate::config::Fatal;
use crate::daemon::nomad_task::checkpoint;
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
    let name = options.file.as_ref().map_or_else(|| "standard input".to_owned(), |file| file.display().to_string());
    let mut document = input::read(options).map_err(|cause| Fatal::Mistake(format!("{name}: {cause}")))?;
    // Nomad takes a job with or without this wrapper.
    let is_wrapped = job::get(&document, "Job").is_object();
    let job = if is_wrapped { job::entry(&mut document, "Job") } else { &mut document };
    let lines = thread::scope(|scope| {
        let builder = thread::Builder::new().stack_size(STACK_SIZE);
        builder.spawn_scoped(scope, || rewrite::rewrite(job, options, env)).ok()?.join().ok()
    });
    let lines = lines.ok_or_else(|| Fatal::Failure("cannot start a thread to convert on".to_owned()))?;
    lines
        .map_err(|cause| Fatal::Mistake(format!("{name}: is not a Nomad job: {cause}")))?
        .iter()
        .for_each(|it| say(it));
    Ok(format!("{document:#}\n"))
}

fn wait(task: &str, env: &Vars) -> Result<(), Fatal> {
    let outside = || Fatal::Mistake("this works only inside a Nomad task, and NOMAD_ALLOC_DIR is not set".to_owned());
    let file = checkpoint::path(Path::new(env.get("NOMAD_ALLOC_DIR").ok_or_else(outside)?), task);
    say(&format!("waiting for the files of {task}; the log of the task that runs `becalm watch` says what they lack"));
    while !file.exists() {
        thread::sleep(Duration::from_millis(50));
    }
    Ok(())
}

fn say(line: &str) {
    let _ = writeln!(io::stderr(), "becalm: {line}");
}
