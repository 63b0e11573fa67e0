//! Reads a job as JSON. HCL 2 is left to Nomad's own program.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Seek, Write};
use std::process::{Command, Stdio};

use serde_json::Value;

use super::job;
use super::options::Options;
use crate::model::text;

const MAX_JOB: u64 = 64 << 20;

/// The error does not name the input.
pub fn read(options: &Options) -> Result<Value, String> {
    let source: Box<dyn Read> = match &options.file {
        Some(path) => Box::new(File::open(path).map_err(unreadable)?),
        None if io::stdin().is_terminal() => return Err("is a terminal; name a job file, or pipe a job in".to_owned()),
        None => Box::new(io::stdin()),
    };
    let mut bytes = Vec::new();
    source.take(MAX_JOB + 1).read_to_end(&mut bytes).map_err(unreadable)?;
    if bytes.len() as u64 > MAX_JOB {
        return Err(format!("a job can have at most {} MiB", MAX_JOB >> 20));
    }
    let text = text::decode(&bytes).map_err(|error| error.to_string())?;
    let json = match text.trim_start().chars().next() {
        None => return Err("is empty, where a job was expected".to_owned()),
        Some('{' | '[') if options.variables.is_empty() => text.as_bytes().to_vec(),
        Some('{' | '[') => return Err("is JSON, which has no variables for --var or --var-file to set".to_owned()),
        Some(_) => from_hcl(&text, &options.variables)?,
    };
    serde_json::from_slice(&json).map_err(|error| format!("is not valid JSON: {error}"))
}

/// What to say about a file that was given as something else, if it is a Nomad job.
pub fn advice_for_job(text: &str) -> Option<&'static str> {
    let opens_job = |line: &str| {
        let label = line.strip_prefix("job").filter(|rest| rest.starts_with([' ', '\t', '"']));
        label.is_some_and(|label| label.trim_end().ends_with('{'))
    };
    let is_job = match serde_json::from_str::<Value>(text) {
        Ok(json) => [&json, job::get(&json, "Job")].iter().any(|job| job::get(job, "TaskGroups").is_array()),
        Err(_) => text.lines().map(str::trim_start).any(opens_job),
    };
    is_job.then_some("this is a Nomad job; `becalm nomad convert` checks its template blocks and moves them to becalm")
}

fn unreadable(error: io::Error) -> String {
    format!("can't be read: {}", error.kind())
}

/// This needs no server.
fn from_hcl(hcl: &str, variables: &[String]) -> Result<Vec<u8>, String> {
    let run = || {
        let mut file = tempfile::tempfile()?;
        file.write_all(hcl.as_bytes())?;
        file.rewind()?;
        let mut nomad = Command::new("nomad");
        nomad.args(["job", "run", "-no-color", "-output"]).args(variables).arg("-");
        nomad.stdin(file).stdout(Stdio::piped()).stderr(Stdio::piped()).output()
    };
    let output = run().map_err(|error| {
        let cause = if error.kind() == io::ErrorKind::NotFound { "is not on the PATH" } else { "can't be run" };
        format!("is not a job in JSON, and `nomad`, which reads jobs in HCL, {cause}")
    })?;
    if output.status.success() {
        return Ok(output.stdout);
    }
    let complaint = String::from_utf8_lossy(&output.stderr).replace("stdin:", "line ");
    Err(format!("is not JSON, and as HCL it is no job that Nomad can read:\n{}", complaint.trim()))
}
