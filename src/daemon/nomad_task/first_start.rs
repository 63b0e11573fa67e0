//! Until the task's first files are there, its allocation waits. If they can't be made, becalm leaves the cause in the
//! shared folder, and `nomad wait` fails with it.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::{Value, json};

use super::checkpoint;
use crate::background::detach_blocking;
use crate::engine::Time;
use crate::engine::status::Status;
use crate::model::Vars;

const VERSION: u64 = 1;
const LOOK_EVERY: Duration = Duration::from_millis(500);
/// How long a fault must last. A new policy takes effect within the first.
const PATIENCE: Duration = Duration::from_secs(5);
const PATIENCE_FOR_A_SERVER: Duration = Duration::from_secs(15);

pub struct FirstStart {
    file: PathBuf,
    failing_since: Option<Time>,
    /// What the file says. At first an earlier becalm's may be there.
    told: Option<Option<String>>,
    next_look: Time,
    /// The last error in the log.
    pub last_error: Option<String>,
}

impl FirstStart {
    /// Nothing if this allocation has had its first files.
    pub fn of(task: &str, env: &Vars) -> Option<Self> {
        let shared = Path::new(env.get("NOMAD_ALLOC_DIR")?);
        let file = failure_path(shared, task);
        let first = Self { file, failing_since: None, told: None, next_look: Time::ZERO, last_error: None };
        (!checkpoint::path(shared, task).exists()).then_some(first)
    }

    pub fn next_look(&self) -> Time {
        self.next_look
    }

    pub fn look(&mut self, now: Time, status: &Status) {
        self.next_look = now + LOOK_EVERY;
        let fault = fault(status);
        self.failing_since = fault.as_ref().map(|_| self.failing_since.unwrap_or(now));
        let lasting = fault.filter(|(_, patience)| self.failing_since.is_some_and(|since| now >= since + *patience));
        let cause = lasting.map(|(cause, _)| cause);
        if self.told.replace(cause.clone()).as_ref() != Some(&cause) {
            let file = self.file.clone();
            detach_blocking(move || write_failure(&file, cause.as_deref()));
        }
    }

    /// becalm is about to exit. Blocks.
    pub fn fail(&self, cause: &str) {
        write_failure(&self.file, Some(cause));
    }
}

/// What keeps the first files back, and how long that is put up with. Data that is merely absent is waited for, as
/// Nomad does.
fn fault(status: &Status) -> Option<(String, Duration)> {
    let is_waiting = status.targets.iter().any(|target| !target.waiting_for.is_empty());
    let query = |state: &str| {
        let query = status.queries.iter().find(|query| is_waiting && query.state == state)?;
        Some(format!("can't read {}: {}", query.query, query.cause.as_ref()?))
    };
    let error = status.targets.iter().flat_map(|target| &target.errors).next().cloned();
    let away = || Some((query("unreachable")?, PATIENCE_FOR_A_SERVER));
    error.or_else(|| query("refused")).map(|cause| (cause, PATIENCE)).or_else(away)
}

/// For a becalm that exits before it knows its settings. Blocks.
pub fn note_refusal(args: &[OsString], env: &Vars, cause: &str) {
    let task = named_task(args.iter().filter_map(|arg| arg.to_str()));
    if let Some(first) = task.filter(|task| !task.contains('/')).and_then(|task| FirstStart::of(task, env)) {
        first.fail(cause);
    }
}

/// The value of `--nomad-task` in a command line.
pub fn named_task<'a>(args: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let mut args = args.into_iter();
    let flag = args.find(|arg| arg.starts_with("--nomad-task"))?;
    flag.strip_prefix("--nomad-task=").or_else(|| args.next())
}

/// In one line. Blocks.
pub fn read_failure(shared: &Path, task: &str) -> Option<String> {
    let saved: Value = serde_json::from_slice(&fs::read(failure_path(shared, task)).ok()?).ok()?;
    let cause = saved["cause"].as_str().filter(|_| saved["version"] == VERSION)?;
    Some(cause.split(char::is_control).map(str::trim).filter(|part| !part.is_empty()).collect::<Vec<_>>().join(" "))
}

fn failure_path(shared: &Path, task: &str) -> PathBuf {
    shared.join(format!(".becalm-{task}.failure"))
}

fn write_failure(file: &Path, cause: Option<&str>) {
    match cause {
        Some(cause) => _ = checkpoint::replace(file, &json!({"version": VERSION, "cause": cause})),
        None => _ = fs::remove_file(file),
    }
}
