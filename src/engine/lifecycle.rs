//! When becalm ends, and with what status.

use std::time::Duration;

use nix::sys::signal::Signal;
use tracing::Level;

use super::event::{Effect, Topic};
use super::id::TemplateId;
use super::task::Task;
use super::time::Alarm;
use super::{Engine, Shutdown};
use crate::config::duration;
use crate::model::{Server, Update, WatchId};

/// How long the exit waits for a commit or a command under way. What is cut short is finished at the next start.
const LAST_WORK: Duration = Duration::from_secs(1);

/// A start that takes this long is no longer normal, and gets a warning. That comes sooner where only warnings are
/// logged, as it is then the first word of the wait.
const SLOW_START: Duration = Duration::from_secs(30);
const SLOW_QUIET_START: Duration = Duration::from_secs(4);

impl Engine {
    pub(super) fn signalled(&mut self, signal: Signal) {
        let process = &self.config.process;
        // Where SIGTERM is the task's to handle, it must not be lost for want of a task.
        let unheard = signal == Signal::SIGTERM && !self.task.as_ref().is_some_and(Task::is_running);
        if !unheard && !process.stop_signals.contains(&signal) {
            return self.task.iter().for_each(|task| task.forward(signal, &mut self.out));
        }
        if self.ending.is_none() {
            self.out.info(Topic::Task, format!("stopping on {signal}"));
        }
        // Being stopped is how a watcher's work ends. For anything else it is an interruption.
        let has_child = self.task.as_ref().is_some_and(|task| task.spec.external.is_none());
        let fallback = if has_child || self.config.once { 128 + signal as u8 } else { 0 };
        let passed = (process.pass_stop_signal && signal != Signal::SIGTERM).then_some(signal);
        self.end(process.stopped_status, fallback, passed);
    }

    /// Some faults can't be waited out.
    pub(super) fn end_if_hopeless(&mut self, id: WatchId, update: &Update) {
        let Some(query) = self.watches.get(id).map(|watch| watch.name()).filter(|_| self.ending.is_none()) else {
            return;
        };
        match update {
            Update::GaveUp(cause) => {
                let message = format!("giving up on {query}, as the retries are used up: {cause}");
                self.out.error(Topic::Source, message);
                self.fail(self.config.process.failure_status);
            }
            Update::Invalid(_) if self.config.once && !self.ready => _ = self.invalid.insert(id),
            Update::Refused(_) if query.server() == Server::Local && !self.ready => {
                if self.templates.values().any(|template| template.live().is_none() && template.spec.is_read_by(query))
                {
                    self.fail(self.config.process.mistake_status);
                } else if self.config.once {
                    self.fail(self.config.process.failure_status);
                }
            }
            _ => {}
        }
    }

    /// A mistake that was there at start ends becalm. One that came with an edit does not.
    pub(super) fn end_if_broken(&mut self, id: TemplateId) {
        let Some((template, error)) = self.templates.get(&id).and_then(|it| Some((it, it.blocker.error.as_ref()?)))
        else {
            return;
        };
        // One that data led to, as in an include that a key names, may show when other targets are being served.
        let in_its_text = template.reads().all(|query| query.path().is_some());
        let is_early = in_its_text || !self.targets.iter().any(|target| target.started);
        let at_start = is_early && template.live().is_none() && !template.edited;
        if error.is_mistake() && (at_start || self.config.once) {
            self.fail(self.config.process.mistake_status);
        } else if template.spec.error_fatal
            || self.config.once
            || at_start && template.reads().all(|it| template.spec.is_read_by(it))
        {
            // In the last case it has read no data that could change.
            self.fail(self.config.process.failure_status);
        }
    }

    pub(super) fn end_if_due(&mut self, alarm: &mut Alarm) {
        if self.ending.is_some() {
            return;
        }
        let failed = self.targets.iter().any(|target| target.obstacles.commit_errors().next().is_some())
            || self.task.is_none() && self.runners.iter().any(|runner| runner.failure.is_some());
        let waiting =
            !self.ready && self.targets.iter().any(|it| !it.is_complete(&self.templates) && !it.is_committing());
        let slow = match self.config.log.level < Level::INFO {
            true => Some(SLOW_QUIET_START),
            false => self.config.timeout.is_none().then_some(SLOW_START),
        };
        if self.config.once && failed {
            self.fail(self.config.process.failure_status);
        } else if let Some(message) = self.hopeless_wait() {
            self.out.error(Topic::Source, message);
            self.fail(self.config.process.failure_status);
        } else if let Some(timeout) = self.config.timeout.filter(|timeout| waiting && alarm.rung(*timeout)) {
            let missing = self.missing();
            self.out
                .error(Topic::Wait, format!("giving up after {}; still missing:{missing}", duration::display(timeout)));
            self.fail(self.config.process.failure_status);
        } else if let Some(slow) = slow.filter(|slow| waiting && !self.told_of_slow_start && alarm.rung(*slow)) {
            self.told_of_slow_start = true;
            let (time, missing) = (duration::display(slow), self.missing());
            self.out.warn(Topic::Wait, format!("not started after {time}; still missing:{missing}"));
        }
    }

    /// A query that can never succeed, and that a template which knows so can't do without.
    fn hopeless_wait(&self) -> Option<String> {
        let templates = self.templates.values().take_while(|_| !self.invalid.is_empty() && !self.ready);
        let current = templates.filter(|it| it.schedule.staleness().is_none());
        current.flat_map(|it| &it.blocker.waits).find_map(|wait| {
            let watch = self.watches.get(self.watches.id_of(wait.query()).filter(|id| self.invalid.contains(id))?)?;
            Some(format!("{} can never be read: {}", watch.name(), watch.fault.as_ref()?.cause()))
        })
    }

    pub(super) fn exit_if_done(&mut self, alarm: &mut Alarm) {
        let task_status = match &self.task {
            Some(task) => task.end(),
            None if self.config.once && self.ready && self.runners.iter().all(|runner| runner.is_idle()) => {
                Some(Some(0))
            }
            None => self.ending.as_ref().map(|_| None),
        };
        let Some(task_status) = task_status else { return };
        if self.ending.is_none() {
            self.end(None, 0, None);
        }
        let busy = self.targets.iter().any(|target| target.is_publishing())
            || self.runners.iter().any(|runner| runner.running.is_some());
        if let Some(ending) =
            self.ending.as_mut().filter(|it| !it.exited && (!busy || alarm.rung(it.since + LAST_WORK)))
        {
            ending.exited = true;
            self.out.push(Effect::Exit(ending.status.or(task_status).unwrap_or(ending.fallback)));
        }
    }

    /// All that keeps the first generation from coming, each on a new line.
    fn missing(&self) -> String {
        let mut lines = Vec::new();
        for target in self.targets.iter().filter(|target| !target.is_complete(&self.templates)) {
            for template in target.templates(&self.templates) {
                let name = template.spec.name();
                lines.extend(template.blocker.lacks(&self.watches).map(|lack| format!("{name}: {lack}")));
                lines.extend(template.blocker.error.iter().map(ToString::to_string));
            }
            lines.extend(target.obstacles.env_error.iter().map(ToString::to_string));
            lines.extend(target.obstacles.commit_errors().map(ToString::to_string));
        }
        lines.iter().map(|line| format!("\n{line}")).collect()
    }

    fn fail(&mut self, status: u8) {
        if self.ending.is_none() {
            self.end(Some(status), status, None);
        }
    }

    /// `signal` stops the task in place of its kill signal.
    fn end(&mut self, status: Option<u8>, fallback: u8, signal: Option<Signal>) {
        self.ending.get_or_insert(Shutdown { status, fallback, since: self.now, exited: false });
        self.targets.iter_mut().for_each(|target| target.abandon(&mut self.templates));
        if let Some(task) = &mut self.task {
            task.stop(self.now, signal.unwrap_or(task.spec.kill_signal), &mut self.out);
        }
    }
}
