//! Runs commands without the variables that are becalm's alone.

use std::ffi::OsString;

use super::command::{Finished, OutputMode, RunError, RunOptions};
use super::reaper::Processes;
use crate::config::{Command, Config};
use crate::os::files::Preview;

#[derive(Clone)]
pub struct CommandRunner {
    pub processes: Processes,
    withheld: Vec<String>,
}

impl CommandRunner {
    pub fn new(processes: Processes, config: &Config) -> Self {
        let mut runner = Self { processes, withheld: Vec::new() };
        runner.reconfigure(config);
        runner
    }

    pub fn reconfigure(&mut self, config: &Config) {
        let credentials = config.task.iter().flat_map(|task| task.inherit.withheld.iter().cloned());
        // A command that reported to the service manager would be taken for becalm. Changes would be another becalm's.
        self.withheld = credentials
            .chain(["NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID", "BECALM_CHANGES"].map(str::to_owned))
            .collect();
    }

    pub async fn run(
        &self,
        command: &Command,
        env: Vec<(OsString, OsString)>,
        output: OutputMode,
    ) -> Result<Finished, RunError> {
        self.run_in(None, command, env, output).await
    }

    pub async fn run_in(
        &self,
        preview: Option<&Preview>,
        command: &Command,
        env: Vec<(OsString, OsString)>,
        output: OutputMode,
    ) -> Result<Finished, RunError> {
        self.processes.run_in(preview, command, RunOptions { env, withheld: self.withheld.clone(), output }).await
    }
}
