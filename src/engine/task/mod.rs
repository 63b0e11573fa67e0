//! The task's life. It queues no requests: it compares what the task was spawned with to the newest generation.
//!
//! The task is a child, or is run by an external supervisor, and a `Driver` does what differs between the two. Either
//! way each run passes through `started`, becomes ready by `Readiness`, and if it ends unasked passes through
//! `after_own_exit`.

mod child;
mod driver;
mod failure;
mod inputs;
mod phase;
mod preflight;
mod probation;
mod readiness;
mod slot;
mod summary;
mod supervisor;

use std::sync::Arc;
use std::time::Duration;

use nix::sys::signal::Signal;

use child::Child;
use driver::{Driver, News};
pub use inputs::TaskInputs;
use phase::{Next, Run, SplayEnds, TaskPhase};
use probation::Probation;
use readiness::Readiness;
use slot::Slot;
use supervisor::Supervisor;

use super::event::{Effect, Outbox, Purpose, Topic};
use super::generation::Action;
use super::id::JobId;
use super::output::RenderedOutput;
use super::time::{Alarm, Time};
use crate::config::{self, duration};
use crate::model::{SpawnId, SupervisorEvent, TaskEvent};

/// A task that has just started may not have set up its handlers, and would die of a reload signal.
const BEFORE_SIGNALS: Duration = Duration::from_secs(1);

/// What the state of its files lets be done to the task.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Gate {
    /// They are not all of one generation, so nothing may be told to read them.
    Closed,
    /// A running task is left alone for now.
    StartOnly,
    /// The same, for so long that its turn to restart should go to another replica.
    Paused,
    Open,
}

pub struct ManagedTask {
    pub spec: Arc<config::Task>,
    newest: Option<Arc<TaskInputs>>,
    phase: TaskPhase,
    slot: Slot,
    readiness: Readiness,
    pub probation: Probation,
    driver: Box<dyn Driver>,
    /// Set once becalm is ending: the signal that stops the task.
    ending: Option<Signal>,
    /// How the task last exited.
    status: Option<u8>,
    pub starts: u64,
}

impl ManagedTask {
    pub fn new(spec: config::Task) -> Self {
        Self {
            driver: if spec.external.is_some() { Box::new(Supervisor::default()) } else { Box::new(Child::default()) },
            spec: Arc::new(spec),
            newest: None,
            phase: TaskPhase::Down { until: Time::ZERO },
            slot: Slot::Free,
            readiness: Readiness::default(),
            probation: Probation::default(),
            ending: None,
            status: None,
            starts: 0,
        }
    }

    /// Takes a new generation, and returns what that calls for.
    pub fn offer(&mut self, inputs: TaskInputs) -> Vec<Action> {
        if let Some(before) = &self.newest {
            self.driver.files_changed(before, Some(&inputs));
        }
        let actions = self.actions_for(&inputs);
        self.newest = Some(Arc::new(inputs));
        if let TaskPhase::Down { until } = &mut self.phase {
            // It may be what the task was crashing for lack of.
            *until = Time::ZERO;
        }
        actions
    }

    pub fn actions_for(&self, newest: &TaskInputs) -> Vec<Action> {
        match &self.phase {
            TaskPhase::Down { .. } if self.driver.owns_task() => vec![Action::Start],
            TaskPhase::Spawning(life) | TaskPhase::Running(life, _) => match life.restart_for(newest) {
                Some(_) => vec![Action::Restart],
                None => {
                    newest.signals_from(&life.has_read).into_iter().flat_map(|due| due.0).map(Action::Signal).collect()
                }
            },
            TaskPhase::Draining(..) | TaskPhase::Stopping { .. } => vec![Action::Restart],
            TaskPhase::Down { .. } | TaskPhase::Ended => Vec::new(),
        }
    }

    /// A commit has failed part-way.
    pub fn files_torn(&mut self) {
        if let Some(newest) = &self.newest {
            self.driver.files_changed(newest, None);
        }
    }

    /// Why it can't be brought up to date.
    pub fn fault(&self) -> Option<String> {
        self.driver.fault().cloned()
    }

    /// Once it is gone for good: its last exit status, if it ever ran.
    pub fn end(&self) -> Option<Option<u8>> {
        matches!(self.phase, TaskPhase::Ended).then_some(self.status)
    }

    pub fn is_ending(&self) -> bool {
        self.ending.is_some()
    }

    pub fn is_running(&self) -> bool {
        matches!(self.phase, TaskPhase::Running(..))
    }

    /// It is running, and has passed the ready command if there is one.
    pub fn is_serving(&self) -> bool {
        self.is_running() && (self.spec.ready.is_none() || self.readiness.is_ready)
    }

    pub fn newest(&self) -> Option<&Arc<TaskInputs>> {
        self.newest.as_ref()
    }

    /// What the running task was started from.
    pub fn running_inputs(&self) -> Option<&Arc<TaskInputs>> {
        self.life().map(|life| &life.spawned_with)
    }

    /// The last generation that the running task needs no restart or signal for.
    pub fn applied_generation(&self) -> u64 {
        self.life().filter(|life| !life.is_stale).map_or(0, |life| life.has_read.generation)
    }

    pub fn started_on(&self) -> impl Iterator<Item = &RenderedOutput> {
        self.running_inputs().into_iter().flat_map(|inputs| inputs.outputs())
    }

    /// What the running task has of earlier generations, while it still needs a restart or a signal.
    pub fn outdated_outputs(&self) -> impl Iterator<Item = &RenderedOutput> {
        let behind =
            self.life().zip(self.newest.as_ref()).filter(|(life, newest)| !Arc::ptr_eq(&life.has_read, newest));
        behind.into_iter().flat_map(|(life, _)| life.has_read.outputs())
    }

    pub fn advance(&mut self, gate: Gate, alarm: &mut Alarm, out: &mut Outbox) {
        self.take_news(gate != Gate::Closed, alarm.now, out);
        let may_act = gate != Gate::Closed && self.driver.is_open(alarm);
        self.phase = match (self.take_phase(), self.newest.clone()) {
            (TaskPhase::Down { .. }, _) if self.ending.is_some() => TaskPhase::Ended,
            (TaskPhase::Down { until }, Some(newest)) if self.driver.owns_task() && may_act && alarm.rung(until) => {
                self.spawn(newest, alarm.now, out)
            }
            (TaskPhase::Running(life, _), _) if self.ending.is_some() => self.drain(life, alarm.now, out),
            (TaskPhase::Running(life, pending), Some(newest)) => self.attend(
                life,
                pending,
                &newest,
                if may_act || gate == Gate::Paused { gate } else { Gate::Closed },
                alarm,
                out,
            ),
            (phase, _) => phase,
        };
        match &mut self.phase {
            TaskPhase::Stopping { life, kill_at, .. } if kill_at.is_some_and(|at| alarm.rung(at)) => {
                let time = duration::display(self.spec.kill_timeout);
                out.warn(Topic::Task, format!("the task has not stopped in {time}; killing it"));
                out.push(Effect::SignalGroup(life.id, Signal::SIGKILL));
                *kill_at = None;
            }
            TaskPhase::Stopping { life, .. } if may_act => self.driver.insist(life.id, out),
            TaskPhase::Ended => self.slot.release(out),
            _ => {}
        }
    }

    /// becalm is ending. A second call passes `signal` on at once.
    pub fn stop(&mut self, now: Time, signal: Signal, out: &mut Outbox) {
        let repeated = self.ending.replace(signal).is_some();
        self.phase = match self.take_phase() {
            // A task that is not becalm's own runs on.
            phase if !self.driver.owns_task() => {
                self.abandon(&phase, out);
                TaskPhase::Ended
            }
            TaskPhase::Draining(life, job) if repeated => {
                out.push(Effect::Cancel(job));
                self.signal_stop(life, now, Next::End, out)
            }
            TaskPhase::Stopping { life, kill_at, .. } => {
                if repeated {
                    out.push(Effect::SignalGroup(life.id, signal));
                }
                TaskPhase::Stopping { life, kill_at, then: Next::End }
            }
            phase => phase,
        };
    }

    pub fn forward(&self, signal: Signal, out: &mut Outbox) {
        if let Some(life) = self.life()
            && self.driver.owns_task()
        {
            out.push(Effect::SignalLeader(life.id, signal));
        }
    }

    pub fn slot_granted(&mut self, job: JobId) {
        self.slot.granted(job);
    }

    pub fn ran(&mut self, now: Time, job: JobId, result: &Result<(), String>, out: &mut Outbox) {
        self.readiness.ran(now, job, result);
        self.driver.ran(now, job, result, out);
        self.phase = match self.take_phase() {
            TaskPhase::Draining(life, drain) if drain == job => {
                if let Err(cause) = result {
                    out.warn(Topic::Command, format!("the pre-stop command {cause}; stopping the task all the same"));
                }
                self.signal_stop(life, now, Next::Spawn { pause: Duration::ZERO }, out)
            }
            phase => phase,
        };
    }

    pub fn handle(&mut self, now: Time, id: SpawnId, event: TaskEvent, out: &mut Outbox) {
        if self.life().is_none_or(|life| life.id != id) {
            return;
        }
        if let TaskEvent::Exited { status, .. } | TaskEvent::SpawnFailed { status, .. } = event {
            self.status = Some(status);
        }
        self.phase = match (self.take_phase(), event) {
            (TaskPhase::Spawning(life), TaskEvent::Spawned { pid }) => {
                self.started(Run { pid: Some(pid), since: now, ..life }, out)
            }
            (TaskPhase::Spawning(life), TaskEvent::SpawnFailed { cause, .. }) => {
                out.error(Topic::Task, cause);
                self.after_own_exit(&life, now, false, out).phase(now)
            }
            (TaskPhase::Running(life, _), TaskEvent::Exited { status, signal, from_terminal }) => {
                let how =
                    signal.map_or_else(|| format!("exited with status {status}"), |it| format!("was ended by {it}"));
                out.info(Topic::Task, format!("the task {how}"));
                let then = if from_terminal { Next::End } else { self.after_own_exit(&life, now, status == 0, out) };
                // Whatever it left behind goes with it.
                self.signal_stop(life, now, then, out)
            }
            (TaskPhase::Draining(life, job), TaskEvent::Exited { .. }) => {
                out.push(Effect::Cancel(job));
                self.signal_stop(life, now, Next::Spawn { pause: Duration::ZERO }, out)
            }
            (TaskPhase::Stopping { life, kill_at, then }, TaskEvent::Exited { .. }) => {
                // A shell has its background jobs ignore SIGINT and SIGQUIT, so they would last until the timeout.
                if matches!(self.ending.unwrap_or(self.spec.kill_signal), Signal::SIGINT | Signal::SIGQUIT) {
                    out.push(Effect::SignalGroup(life.id, Signal::SIGTERM));
                }
                TaskPhase::Stopping { life, kill_at, then }
            }
            (TaskPhase::Stopping { then, .. }, TaskEvent::Gone) => then.phase(now),
            (phase, _) => phase,
        };
    }

    pub fn supervisor_event(&mut self, now: Time, event: SupervisorEvent, out: &mut Outbox) {
        let undelivered = self.driver.handle(now, event, self.newest.as_deref(), out);
        if let (Some((id, signals)), TaskPhase::Running(life, pending)) = (undelivered, &mut self.phase)
            && id == life.id
        {
            life.owed.extend(signals);
            pending.signal = Some(now);
        }
    }

    /// Takes up what has happened without becalm's doing. That can be judged only while the files are whole.
    fn take_news(&mut self, is_whole: bool, now: Time, out: &mut Outbox) {
        let whole = if is_whole && self.ending.is_none() { self.newest.clone() } else { None };
        while let Some(news) = self.driver.news(self.life().map(|life| life.id), whole.as_ref(), now, out) {
            match news {
                News::Began(life) => self.phase = self.started(life, out),
                News::Exited { has_failed } => {
                    let phase = std::mem::replace(&mut self.phase, TaskPhase::Down { until: now });
                    self.abandon(&phase, out);
                    if let TaskPhase::Running(life, _) = phase {
                        out.info(Topic::Task, format!("the task has {}", if has_failed { "failed" } else { "ended" }));
                        self.after_own_exit(&life, now, !has_failed, out);
                    }
                }
            }
        }
    }

    /// Cancels the commands that concern the run of `phase`.
    fn abandon(&mut self, phase: &TaskPhase, out: &mut Outbox) {
        self.readiness.reset(out);
        if let TaskPhase::Draining(_, job) = phase {
            out.push(Effect::Cancel(*job));
        }
    }

    fn started(&mut self, life: Run, out: &mut Outbox) -> TaskPhase {
        self.starts += 1;
        let generation = life.spawned_with.generation;
        let message = match life.pid {
            Some(pid) => format!("started the task on generation {generation} (pid {pid})"),
            None if life.is_stale => format!("the task began before generation {generation} was in place"),
            None => format!("the task runs on generation {generation}"),
        };
        out.info(Topic::Task, message);
        TaskPhase::Running(life, SplayEnds::default())
    }

    fn take_phase(&mut self) -> TaskPhase {
        std::mem::replace(&mut self.phase, TaskPhase::Ended)
    }

    fn life(&self) -> Option<&Run> {
        match &self.phase {
            TaskPhase::Spawning(life) | TaskPhase::Running(life, _) | TaskPhase::Draining(life, _) => Some(life),
            TaskPhase::Stopping { life, .. } => Some(life),
            TaskPhase::Down { .. } | TaskPhase::Ended => None,
        }
    }

    fn spawn(&mut self, inputs: Arc<TaskInputs>, now: Time, out: &mut Outbox) -> TaskPhase {
        let id = SpawnId(out.next_id());
        out.push(Effect::Spawn {
            id,
            task: inputs.task.clone(),
            vars: inputs.vars.clone(),
            generation: inputs.generation,
        });
        TaskPhase::Spawning(Run::new(id, now, inputs))
    }

    fn attend(
        &mut self,
        mut life: Run,
        pending: SplayEnds,
        newest: &Arc<TaskInputs>,
        gate: Gate,
        alarm: &mut Alarm,
        out: &mut Outbox,
    ) -> TaskPhase {
        let is_proven = self.follow_probation(&life, newest, alarm);
        let restart = life.restart_for(newest);
        if restart.is_none() || gate == Gate::Paused {
            let cost = if self.slot.is_awaiting_ready() { "keeps its restart slot" } else { "gets no reload signal" };
            self.readiness.advance(self.spec.ready.as_ref(), &life.spawned_with, life.since, cost, alarm, out);
            let is_ready = self.readiness.is_ready && is_proven && !self.probation.is_behind;
            self.slot.attend(self.spec.lock.is_some(), is_ready, out);
            self.driver.attend(&life, false, alarm, out);
        }
        if let Some(splay) = restart {
            let at = pending.restart.unwrap_or_else(|| put_off("the restart", splay, alarm.now, out));
            if gate == Gate::Open && alarm.rung(at) && self.may_restart(newest, alarm, out) {
                if !life.is_stale && (self.spec.ready.is_none() || self.readiness.is_ready) {
                    self.probation.cut_short(&life.has_read);
                }
                return self.drain(life, alarm.now, out);
            }
            return TaskPhase::Running(life, SplayEnds { restart: Some(at), signal: None });
        }
        if pending.restart.is_some() {
            out.info(Topic::Absorbed, "the newest generation matches the running task; no restart".to_owned());
        }
        let (mut signals, splay) = newest.signals_from(&life.has_read).unwrap_or_default();
        signals.extend(&life.owed);
        let is_starting = self.spec.ready.is_some() && !self.readiness.is_ready;
        if is_starting || alarm.now < life.since + BEFORE_SIGNALS {
            life.owed.clone_from(&signals);
        }
        if !signals.is_empty() {
            let at = pending.signal.unwrap_or_else(|| put_off("the signal", splay, alarm.now, out));
            if gate != Gate::Open || is_starting || !alarm.rung(at.max(life.since + BEFORE_SIGNALS)) {
                return TaskPhase::Running(life, SplayEnds { restart: None, signal: Some(at) });
            }
            self.driver.signal(life.id, signals, out);
        }
        self.driver.attend(&life, true, alarm, out);
        life.has_read = Arc::clone(newest);
        life.owed.clear();
        TaskPhase::Running(life, SplayEnds::default())
    }

    /// A successor is checked for before a slot is asked for, and again once it is granted.
    fn may_restart(&mut self, newest: &TaskInputs, alarm: &mut Alarm, out: &mut Outbox) -> bool {
        let needs_slot = self.spec.lock.is_some();
        let is_queued = needs_slot && matches!(self.slot, Slot::Asked(_));
        if is_queued || self.driver.can_replace(newest, alarm, out) {
            return self.slot.take(needs_slot, out);
        }
        if self.driver.fault().is_some() && self.slot == Slot::Granted {
            self.slot.release(out);
        }
        false
    }

    fn drain(&mut self, life: Run, now: Time, out: &mut Outbox) -> TaskPhase {
        self.readiness.reset(out);
        let Some(command) = self.spec.pre_stop.clone() else {
            return self.signal_stop(life, now, Next::Spawn { pause: Duration::ZERO }, out);
        };
        out.info(Topic::Task, format!("draining the task with `{command}`"));
        let (job, TaskInputs { vars, generation, .. }) = (JobId(out.next_id()), &*life.spawned_with);
        out.push(Effect::Run { job, command, purpose: Purpose::PreStop, vars: vars.clone(), generation: *generation });
        TaskPhase::Draining(life, job)
    }

    fn signal_stop(&mut self, life: Run, now: Time, then: Next, out: &mut Outbox) -> TaskPhase {
        self.readiness.reset(out);
        let may_kill = self.driver.stop(life.id, self.ending.unwrap_or(self.spec.kill_signal), out);
        TaskPhase::Stopping { life, kill_at: may_kill.then(|| now + self.spec.kill_timeout), then }
    }
}

/// Picks the end of a splay.
pub fn put_off(what: &str, most: Duration, now: Time, out: &mut Outbox) -> Time {
    let splay = out.splay(most);
    if !splay.is_zero() {
        out.info(Topic::Wait, format!("splay delays {what} by {}", duration::display(splay)));
    }
    now + splay
}
