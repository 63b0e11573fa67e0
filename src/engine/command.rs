//! The command that follows a commit: once for all its files, never twice at once, and again until it succeeds.

use std::sync::Arc;
use std::time::Duration;

use super::event::{Effect, Outbox, Purpose, Topic};
use super::id::JobId;
use super::target::Target;
use super::time::{Alarm, ExponentialDelay, Time};
use crate::config::{self, Command, duration};

const AFTER_FAILURE: ExponentialDelay =
    ExponentialDelay { first: Duration::from_millis(500), most: Duration::from_secs(30) };

pub struct CommandState {
    pub command: Command,
    /// The place of the target that holds its templates. Unset once a reload has dropped it.
    pub target: Option<usize>,
    /// Set while files have changed since the last successful run began.
    pub due: Option<Time>,
    pub running: Option<JobId>,
    /// Why the last run failed.
    pub failure: Option<String>,
    failures: u32,
    /// The templates that are marked on disk as owing it.
    debts: Vec<Arc<config::Template>>,
}

impl CommandState {
    pub fn new(command: Command) -> Self {
        Self { command, target: None, due: None, running: None, failure: None, failures: 0, debts: Vec::new() }
    }

    /// New files may mend what made it fail, so they cut its backoff short.
    pub fn owe(&mut self, template: Arc<config::Template>, at: Time) {
        self.due = Some(self.due.map_or(at, |due| due.min(at)));
        if !self.debts.contains(&template) {
            self.debts.push(template);
        }
    }

    /// The command is no longer in the config. Returns the templates that it was still owed for.
    pub fn give_up(&mut self) -> Vec<Arc<config::Template>> {
        if self.is_idle() { Vec::new() } else { std::mem::take(&mut self.debts) }
    }

    pub fn is_idle(&self) -> bool {
        self.due.is_none() && self.running.is_none()
    }

    /// `target` is the one that holds its templates. Without `may_run`, only what is paid is recorded.
    pub fn advance(&mut self, target: &Target, may_run: bool, alarm: &mut Alarm, out: &mut Outbox) {
        if self.running.is_some() {
            return;
        }
        if may_run && target.is_whole() && self.due.take_if(|due| alarm.rung(*due)).is_some() {
            let job = *self.running.insert(JobId(out.next_id()));
            let (command, generation) = (self.command.clone(), target.generation);
            out.push(Effect::Run { job, command, purpose: Purpose::AfterCommit, vars: Arc::default(), generation });
        }
        // A commit under way has made its own marks, which are not paid yet.
        if self.is_idle() && !self.debts.is_empty() && !target.is_committing() {
            out.push(Effect::ClearOwed(target.id, std::mem::take(&mut self.debts)));
        }
    }

    pub fn ran(&mut self, now: Time, result: Result<(), String>, will_retry: bool, out: &mut Outbox) {
        self.running = None;
        let Err(cause) = result else {
            if self.failure.take().is_some() {
                out.info(Topic::Command, format!("`{}` succeeded", self.command));
            }
            self.failures = 0;
            return;
        };
        self.failures = self.failures.saturating_add(1);
        let pause = AFTER_FAILURE.after(self.failures);
        self.due.get_or_insert(now + pause);
        if self.failure.as_ref() != Some(&cause) {
            let next = format!("; trying again in {}, and until it succeeds", duration::display(pause));
            out.error(Topic::Command, format!("`{}` {cause}{}", self.command, if will_retry { &next } else { "" }));
        }
        self.failure = Some(cause);
    }
}
