//! The task and commands, and the environment that each is given.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::sync::Once;

use nix::sys::signal::{SigSet, Signal};
use tempfile::TempPath;
use tokio::task::AbortHandle;

use super::changes;
use super::report::Reports;
use crate::background::{self, blocking};
use crate::config::{self, Command, Config, OnChange};
use crate::engine::{CommandChanges, Event, JobId, Purpose};
use crate::model::{SpawnId, Vars};
use crate::os::process::{self, Account, CommandRunner, OutputMode, Processes, Spawn};

const CHANGES: &str = "BECALM_CHANGES";
const GENERATION: &str = "BECALM_GENERATION";
const PATH: &str = "PATH";

pub struct Children {
    runner: CommandRunner,
    jobs: HashMap<JobId, AbortHandle>,
    /// The signals that stop or reload the task. After `nohup` or a script's `&` it would be born ignoring some, and a
    /// shell can't trap those.
    heeded: SigSet,
    account: Option<Account>,
    /// The variables that the config sets for the task. The commands that probe and drain it get them too.
    custom: Vec<(String, String)>,
    reports: Reports,
}

impl Children {
    pub fn new(processes: Processes, config: &Config, reports: Reports) -> Result<Self, String> {
        let user = config.task.as_ref().and_then(|task| task.user.as_deref());
        let account =
            user.map(Account::find).transpose().map_err(|cause| format!("cannot start the task as asked: {cause}"))?;
        let runner = CommandRunner::new(processes, config);
        let mut children =
            Self { runner, jobs: HashMap::new(), heeded: SigSet::empty(), account, custom: Vec::new(), reports };
        children.reconfigure(config);
        Ok(children)
    }

    pub fn reconfigure(&mut self, config: &Config) {
        self.runner.reconfigure(config);
        self.custom = config.task.iter().flat_map(|task| task.inherit.custom.clone()).collect();
        let reloads = config.templates.iter().filter_map(|template| match template.on_change {
            OnChange::Signal(signal) => Some(signal),
            _ => None,
        });
        let stops = config.task.iter().map(|task| task.kill_signal);
        self.heeded = stops.chain([Signal::SIGTERM, Signal::SIGINT, Signal::SIGQUIT]).chain(reloads).collect();
    }

    pub fn runner(&self) -> CommandRunner {
        self.runner.clone()
    }

    pub fn processes(&self) -> &Processes {
        &self.runner.processes
    }

    pub fn spawn(&self, id: SpawnId, task: &config::Task, vars: &Vars, generation: u64) {
        let mut env = environment(Some(task), vars, generation);
        // The user's variables replace those that are inherited from becalm, and no others.
        let is_set = |name: &str| vars.contains_key(name) || task.inherit.custom.iter().any(|(own, _)| own == name);
        let of_user = self.account.iter().flat_map(|account| &account.variables);
        env.extend(of_user.filter(|(name, _)| !is_set(&name.to_string_lossy())).cloned());
        let (argv, account) = (task.argv.clone(), self.account.clone());
        self.processes().spawn_task(Spawn { id, argv, env, heeded: self.heeded, account });
    }

    /// Answered by `Event::Ran`.
    pub fn check_spawn(&self, job: JobId, task: &config::Task, vars: &Vars) {
        // Only the search for the program looks at the variables.
        let custom = task.inherit.custom.iter().rfind(|(name, _)| name == PATH).map(|(_, value)| value);
        let env = Vec::from_iter(custom.or(vars.get(PATH)).map(|path| (PATH.into(), path.into())));
        // With no PATH, a shell searches folders of its own.
        let has_path = || process::inherited_variables(&task.inherit).any(|(name, _)| name == PATH);
        let name: OsString = match task.program_behind_shell() {
            Some(name) if name.contains('/') || has_path() => name.into(),
            _ => task.argv.first().cloned().unwrap_or_default(),
        };
        let (reports, shown) = (self.reports.clone(), name.display().to_string());
        let report = move |result: Result<(), String>| {
            reports.event(Event::Ran(job, result.map_err(|cause| format!("cannot run {shown}: {cause}"))));
        };
        self.processes().check_spawn(name, env, self.account.clone(), report);
    }

    pub fn run(&mut self, job: JobId, command: Command, purpose: Purpose, vars: &Vars, generation: u64) {
        let (runner, reports, mut env) = (self.runner(), self.reports.clone(), environment(None, vars, generation));
        if matches!(purpose, Purpose::Ready | Purpose::PreStop) {
            env.extend(self.custom.iter().map(|(name, value)| (name.into(), value.into())));
        }
        // A probe is expected to fail for a while, and would fill the log with it.
        let output = if matches!(purpose, Purpose::Ready) { OutputMode::Capture } else { OutputMode::Pass };
        let running = background::spawn(async move {
            let changes = if let Purpose::AfterCommit(changes) = purpose { write_changes(changes).await } else { None };
            env.extend(changes.as_ref().map(|path| (CHANGES.into(), path.into())));
            let result = runner.run(&command, env, output).await;
            reports.event(Event::Ran(job, result.map(drop).map_err(|error| error.to_string())));
        });
        self.jobs.retain(|_, job| !job.is_finished());
        self.jobs.insert(job, running.abort_handle());
    }

    pub fn cancel(&mut self, job: JobId) {
        self.jobs.remove(&job).inspect(|job| job.abort());
    }
}

/// All of a task's variables, where a later one wins. With no task, those that becalm adds.
pub fn environment(task: Option<&config::Task>, vars: &Vars, generation: u64) -> Vec<(OsString, OsString)> {
    let mut env: Vec<_> = task.iter().flat_map(|task| process::inherited_variables(&task.inherit)).collect();
    env.extend(with_generation(vars, generation));
    env.extend(task.iter().flat_map(|task| &task.inherit.custom).map(|(name, value)| (name.into(), value.into())));
    env
}

/// Most commands never read it, so they run without it if it can't be written.
async fn write_changes(changes: CommandChanges) -> Option<TempPath> {
    static LOGGED: Once = Once::new();
    let written = blocking(move || changes::write(&changes).map_err(|error| error.to_string())).await.flatten();
    let log =
        |cause: &String| LOGGED.call_once(|| tracing::info!(topic = "command", "{CHANGES} is left unset: {cause}"));
    written.inspect_err(log).ok()
}

/// The room that exec leaves for rendered variables.
pub fn variable_budget(task: &config::Task) -> usize {
    let cost = |text: &OsStr| text.len() + 1 + size_of::<usize>();
    let custom = task.inherit.custom.iter().map(|(name, value)| (name.into(), value.into()));
    let env = process::inherited_variables(&task.inherit)
        .chain(custom)
        .chain(with_generation(&Vars::new(), u64::MAX).collect::<Vec<_>>());
    let taken = env.map(|(name, value)| name.len() + 1 + cost(&value)).chain(task.argv.iter().map(|arg| cost(arg)));
    process::exec_budget().saturating_sub(taken.sum())
}

fn with_generation(vars: &Vars, generation: u64) -> impl Iterator<Item = (OsString, OsString)> {
    let vars = vars.iter().map(|(name, value)| (name.into(), value.into()));
    vars.chain([(GENERATION.into(), generation.to_string().into())])
}
