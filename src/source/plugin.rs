//! Plugins: programs whose output is an answer. Each is run once for a list of arguments, and again only if it fails.

use std::collections::HashMap;
use std::time::Duration;

use super::{Sink, Source};
use crate::background::{OwnedTask, spawn_owned};
use crate::config::{Command, Config};
use crate::model::{Answer, Query, Secrecy, Update, WatchId};
use crate::os::process::{CommandRunner, OutputMode, Processes};
use crate::template::MAX_OUTPUT;

const RETRY: Duration = Duration::from_secs(5);

pub struct Plugins {
    runner: CommandRunner,
    sink: Sink,
    running: HashMap<WatchId, OwnedTask>,
}

impl Plugins {
    pub fn new(config: &Config, sink: Sink, processes: Processes) -> Self {
        Self { runner: CommandRunner::new(processes, config), sink, running: HashMap::new() }
    }
}

impl Source for Plugins {
    fn watch(&mut self, id: WatchId, query: Query) {
        let Query::Plugin { program, args } = query else { return };
        let (runner, sink) = (self.runner.clone(), self.sink.clone());
        let command = Command::new([program].into_iter().chain(args).collect());
        let task = spawn_owned(async move {
            loop {
                match runner.run(&command, Vec::new(), OutputMode::Answer { limit: MAX_OUTPUT }).await {
                    Ok(done) => return sink.send(id, Update::Answer(Answer::local(done.stdout, Secrecy::Sensitive))),
                    Err(error) => sink.send(id, Update::Refused(format!("it {error}"))),
                }
                tokio::time::sleep(RETRY).await;
            }
        });
        self.running.insert(id, task);
    }

    fn unwatch(&mut self, id: WatchId) {
        self.running.remove(&id);
    }

    fn reconfigure(&mut self, config: &Config) {
        self.runner.reconfigure(config);
    }
}
