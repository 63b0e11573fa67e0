//! When becalm is ready, when it ends, and with what status.

use std::collections::BTreeSet;
use std::time::Duration;

use nix::sys::signal::Signal;
use tracing::Level;

use super::event::{Effect, Outbox, Topic};
use super::id::TemplateId;
use super::state::EngineState;
use super::task::ManagedTask;
use super::time::{Alarm, Time};
use crate::config::duration;
use crate::model::{Server, Update, WatchId};
use crate::template::Wait;

/// How long the exit waits for a commit or a command under way. What is cut short is finished at the next start.
const LAST_WORK: Duration = Duration::from_secs(1);

/// A start that takes this long is no longer normal, and gets a warning. That comes sooner where only warnings are
/// logged, as it is then the first word of the wait.
const SLOW_START: Duration = Duration::from_secs(30);
const SLOW_QUIET_START: Duration = Duration::from_secs(4);

#[derive(Default)]
pub struct Lifecycle {
    /// Every target has had its first generation, and the task has started.
    pub is_ready: bool,
    told_of_slow_start: bool,
    /// In a run that renders once, the watches that can never have an answer.
    invalid: BTreeSet<WatchId>,
    ending: Option<Shutdown>,
}

struct Shutdown {
    /// Unset: the task's.
    status: Option<u8>,
    /// For a task that never ran.
    fallback: u8,
    since: Time,
    exited: bool,
}

impl Lifecycle {
    pub fn is_ending(&self) -> bool {
        self.ending.is_some()
    }

    pub fn has_exited(&self) -> bool {
        self.ending.as_ref().is_some_and(|ending| ending.exited)
    }

    /// Says when becalm has become ready, and when it is done.
    pub fn advance(&mut self, state: &mut EngineState, alarm: &mut Alarm, out: &mut Outbox) {
        if !self.is_ready && state.is_complete() && state.task.as_ref().is_none_or(|task| task.starts > 0) {
            self.is_ready = true;
            state.watches.mark_started();
            if state.config.once && state.task.is_some() {
                // Only its leases are still of use to the task.
                state.with_watches(out, |watches, templates, cx| {
                    templates.values_mut().for_each(|it| it.stop_reading(watches, cx))
                });
            }
            out.push(Effect::Ready);
            alarm.again = true;
        }
        self.exit_if_done(state, alarm, out);
    }

    pub fn signalled(&mut self, state: &mut EngineState, signal: Signal, out: &mut Outbox) {
        let process = &state.config.process;
        // Where SIGTERM is the task's to handle, it must not be lost for want of a task.
        let unheard = signal == Signal::SIGTERM && !state.task.as_ref().is_some_and(ManagedTask::is_running);
        if !unheard && !process.stop_signals.contains(&signal) {
            if let Some(task) = &state.task {
                task.forward(signal, out);
            }
            return;
        }
        if self.ending.is_none() {
            out.info(Topic::Task, format!("stopping on {signal}"));
        }
        // Being stopped is how a watcher's work ends. For anything else it is an interruption.
        let has_child = state.task.as_ref().is_some_and(|task| task.spec.external.is_none());
        let fallback = if has_child || state.config.once { 128 + signal as u8 } else { 0 };
        let passed = (process.pass_stop_signal && signal != Signal::SIGTERM).then_some(signal);
        self.end(state, process.stopped_status, fallback, passed, out);
    }

    /// Some faults can't be waited out.
    pub fn end_if_hopeless(&mut self, state: &mut EngineState, id: WatchId, update: &Update, out: &mut Outbox) {
        let (Some(watch), None) = (state.watches.get(id), &self.ending) else { return };
        let query = watch.name();
        match update {
            Update::GaveUp(cause) => {
                let message = format!("giving up on {query}, as the retries are used up: {cause}");
                out.error(Topic::Source, message);
                self.fail(state, state.config.process.failure_status, out);
            }
            Update::Invalid(_) if state.config.once && !self.is_ready => _ = self.invalid.insert(id),
            Update::Refused(_) if query.server() == Server::Local && !self.is_ready => {
                if state.templates.values().any(|template| template.live().is_none() && template.spec.is_read_by(query))
                {
                    self.fail(state, state.config.process.mistake_status, out);
                } else if state.config.once {
                    out.error(Topic::Source, format!("giving up, as a template needs {query}"));
                    self.fail(state, state.config.process.failure_status, out);
                }
            }
            _ => {}
        }
    }

    /// A mistake that was there at start ends becalm. One that came with an edit does not.
    pub fn end_if_broken(&mut self, state: &mut EngineState, id: TemplateId, out: &mut Outbox) {
        let Some((template, error)) = state.templates.get(&id).and_then(|it| Some((it, it.blocker.error.as_ref()?)))
        else {
            return;
        };
        // One that data led to, as in an include that a key names, may show when other targets are being served.
        let in_its_text = template.reads().all(|query| query.path().is_some());
        let is_early = in_its_text || !state.targets.iter().any(|target| target.started);
        let at_start = is_early && template.live().is_none() && !template.edited;
        if error.is_mistake() && (at_start || state.config.once) {
            self.fail(state, state.config.process.mistake_status, out);
        } else if template.spec.error_fatal
            || state.config.once
            || at_start && template.reads().all(|it| template.spec.is_read_by(it))
        {
            // In the last case it has read no data that could change.
            self.fail(state, state.config.process.failure_status, out);
        }
    }

    pub fn end_if_due(&mut self, state: &mut EngineState, alarm: &mut Alarm, out: &mut Outbox) {
        if self.ending.is_some() {
            return;
        }
        let failed = state.targets.iter().any(|target| target.commit_error().is_some())
            || state.task.is_none() && state.commands.list.iter().any(|runner| runner.failure.is_some());
        let waiting =
            !self.is_ready && state.targets.iter().any(|it| !it.is_complete(&state.templates) && !it.is_committing());
        let is_quiet = state.config.log.level < Level::INFO;
        let slow = if is_quiet { Some(SLOW_QUIET_START) } else { state.config.timeout.is_none().then_some(SLOW_START) };
        if state.config.once && failed {
            self.fail(state, state.config.process.failure_status, out);
        } else if let Some(message) = self.hopeless_wait(state) {
            out.error(Topic::Source, message);
            self.fail(state, state.config.process.failure_status, out);
        } else if waiting && Self::lacks_data(state) {
            out.error(
                Topic::Wait,
                format!("giving up, as the data file lacks answers; still missing:{}", Self::missing(state)),
            );
            self.fail(state, state.config.process.failure_status, out);
        } else if let Some(timeout) = state.config.timeout.filter(|timeout| waiting && alarm.rung(*timeout)) {
            let missing = Self::missing(state);
            out.error(Topic::Wait, format!("giving up after {}; still missing:{missing}", duration::display(timeout)));
            self.fail(state, state.config.process.failure_status, out);
        } else if let Some(slow) = slow.filter(|slow| waiting && !self.told_of_slow_start && alarm.rung(*slow)) {
            self.told_of_slow_start = true;
            let (time, missing) = (duration::display(slow), Self::missing(state));
            out.warn(Topic::Wait, format!("not started after {time}; still missing:{missing}"));
        }
    }

    /// A query that can never succeed, and that a template which knows so can't do without.
    fn hopeless_wait(&self, state: &EngineState) -> Option<String> {
        if self.invalid.is_empty() || self.is_ready {
            return None;
        }
        let current = state.templates.values().filter(|it| it.schedule.staleness().is_none());
        current.flat_map(|it| &it.blocker.waits).find_map(|wait| {
            let watch = state.watches.get(state.watches.id_of(wait.query()).filter(|id| self.invalid.contains(id))?)?;
            Some(format!("{} can never be read: {}", watch.name(), watch.fault.as_ref()?.cause()))
        })
    }

    /// Whether a single render has had every answer that its data file can give, and lacks something of a server's.
    fn lacks_data(state: &EngineState) -> bool {
        if !state.config.once || state.config.data.is_none() || state.task.is_some() {
            return false;
        }
        let waits = || state.templates.values().flat_map(|it| &it.blocker.waits);
        let of_servers = || waits().filter(|wait| wait.query().server() != Server::Local);
        state.templates.values().all(|it| !it.is_stale())
            && of_servers().next().is_some()
            && of_servers().all(|wait| !matches!(wait, Wait::Unanswered(_)))
    }

    fn exit_if_done(&mut self, state: &mut EngineState, alarm: &mut Alarm, out: &mut Outbox) {
        let task_status = match &state.task {
            Some(task) => task.end(),
            None if state.config.once && self.is_ready && state.commands.list.iter().all(|runner| runner.is_idle()) => {
                Some(Some(0))
            }
            None => self.ending.as_ref().map(|_| None),
        };
        let Some(task_status) = task_status else { return };
        if self.ending.is_none() {
            self.end(state, None, 0, None, out);
        }
        let busy = state.targets.iter().any(|target| target.is_publishing()) || state.commands.is_running();
        if let Some(ending) =
            self.ending.as_mut().filter(|it| !it.exited && (!busy || alarm.rung(it.since + LAST_WORK)))
        {
            ending.exited = true;
            out.push(Effect::Exit(ending.status.or(task_status).unwrap_or(ending.fallback)));
        }
    }

    /// All that keeps the first generation from coming, each on a new line.
    fn missing(state: &EngineState) -> String {
        let mut lines = Vec::new();
        for target in state.targets.iter().filter(|target| !target.is_complete(&state.templates)) {
            for template in target.templates(&state.templates) {
                let (name, before) = (template.spec.name(), lines.len());
                lines.extend(template.blocker.lacks(&state.watches).map(|lack| format!("{name}: {lack}")));
                lines.extend(template.blocker.error.iter().map(ToString::to_string));
                if lines.len() == before && template.schedule.is_running() {
                    lines.push(format!("{name}: it is still being rendered"));
                }
            }
            lines.extend(target.env_error.iter().map(ToString::to_string));
            lines.extend(target.commit_error().map(ToString::to_string));
        }
        lines.iter().map(|line| format!("\n{line}")).collect()
    }

    fn fail(&mut self, state: &mut EngineState, status: u8, out: &mut Outbox) {
        if self.ending.is_none() {
            self.end(state, Some(status), status, None, out);
        }
    }

    /// `signal` stops the task in place of its kill signal.
    fn end(
        &mut self,
        state: &mut EngineState,
        status: Option<u8>,
        fallback: u8,
        signal: Option<Signal>,
        out: &mut Outbox,
    ) {
        self.ending.get_or_insert(Shutdown { status, fallback, since: state.now, exited: false });
        state.targets.iter_mut().for_each(|target| target.abandon(&mut state.templates));
        if let Some(task) = &mut state.task {
            task.stop(state.now, signal.unwrap_or(task.spec.kill_signal), out);
        }
    }
}
