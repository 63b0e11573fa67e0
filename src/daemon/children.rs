//! The task and commands, and the environment that each is given.

use std::collections::{BTreeMap, HashMap};
use std::ffi::{OsStr, OsString};

use nix::sys::signal::{SigSet, Signal};
use tokio::task::AbortHandle;

use super::Reports;
use crate::config::{self, Command, Config, OnChange};
use crate::engine::{Event, JobId, Purpose};
use crate::model::{SpawnId, Vars};
use crate::os::process::{self, CommandRunner, Output, Processes};

const GENERATION: &str = "BECALM_GENERATION";

pub struct Children {
    runner: CommandRunner,
    jobs: HashMap<JobId, AbortHandle>,
    /// The signals that stop or reload the task. After `nohup` or a script's `&` it would be born ignoring some, and a
    /// shell can't trap those.
    heeded: SigSet,
    reports: Reports,
}

impl Children {
    pub fn new(processes: Processes, config: &Config, reports: Reports) -> Self {
        let runner = CommandRunner::new(processes, config);
        let mut children = Self { runner, jobs: HashMap::new(), heeded: SigSet::empty(), reports };
        children.reconfigure(config);
        children
    }

    pub fn reconfigure(&mut self, config: &Config) {
        self.runner.reconfigure(config);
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
        let mut env: BTreeMap<_, _> = process::inherited_variables(&task.inherit).collect();
        env.extend(with_generation(vars, generation));
        env.extend(task.inherit.custom.iter().map(|(name, value)| (name.into(), value.into())));
        self.processes().spawn_task(id, &task.argv, env.into_iter().collect(), self.heeded);
    }

    pub fn run(&mut self, job: JobId, command: Command, purpose: Purpose, vars: &Vars, generation: u64) {
        let (runner, reports, env) = (self.runner(), self.reports.clone(), with_generation(vars, generation).collect());
        // A probe is expected to fail for a while, and would fill the log with it.
        let output = if matches!(purpose, Purpose::Ready) { Output::Capture } else { Output::Pass };
        let running = tokio::spawn(async move {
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
