//! The engine: every decision between an answer and an action, with no I/O, no clock and only seeded randomness.
//!
//! Give it each event with [`Engine::handle`], carry out what [`Engine::poll_effect`] yields until that is `None`,
//! and send a `Tick` at [`Engine::poll_timeout`]. Events that are handled before polling are rendered together.

mod actions;
mod catalog;
mod cause;
mod command;
mod control;
mod damp;
mod event;
mod expiry;
mod faults;
mod generation;
mod grouping;
mod id;
mod leases;
mod lifecycle;
mod lists;
mod local_files;
mod output;
mod pin;
mod plan;
mod render;
mod report;
mod saving;
mod state;
pub mod status;
mod stored;
mod target;
mod targets;
mod task;
mod template;
mod time;
mod variables;
mod watch;
mod watches;

#[cfg(test)]
mod fixtures;
#[cfg(test)]
mod sim;

use std::sync::Arc;

pub use cause::{Cause, differing};
pub use control::{Control, ControlError};
pub use event::{CommandChanges, CommitError, Effect, Event, Health, Note, Purpose, StageRequest, Topic};
pub use generation::{Action, Generation, OutputChange};
pub use id::{JobId, TargetId, TemplateId};
pub use lists::{Lists, Served, StoredList};
pub use output::{Answers, RenderedOutput};
pub use pin::{PinReason, PinnedAnswer};
pub use plan::Plan;
pub use render::{LOOKAHEAD_WAIT, PassKind, RenderRequest, RenderResult};
pub use stored::{StoredPin, StoredState};
pub use time::Time;

use self::command::Commands;
use self::event::Outbox;
use self::leases::Leases;
use self::lifecycle::Lifecycle;
use self::local_files::LocalFiles;
use self::state::EngineState;
use self::status::{Detail, Status};
use self::target::Target;
use self::targets::Targets;
use self::task::ManagedTask;
use self::template::{Repair, Templates};
use self::time::Alarm;
use self::watches::Watches;
use crate::config::{self, Config};
use crate::model::{Query, Snapshot, Vars, WatchId};
use crate::template::Output;

pub struct Setup {
    pub seed: u64,
    /// How many bytes of rendered variables the task can be started with.
    pub variable_budget: usize,
    pub memory: StoredState,
}

pub struct Engine {
    state: EngineState,
    lifecycle: Lifecycle,
    leases: Leases,
    /// A new config, and new groups, take effect once no files are being put in place.
    next_config: Option<Box<Config>>,
    may_need_regrouping: bool,
    /// An event has come since decisions were last made.
    undecided: bool,
    wake: Option<Time>,
    out: Outbox,
}

impl Engine {
    pub fn new(config: Config, Setup { seed, variable_budget, mut memory }: Setup) -> Self {
        Self {
            next_config: Some(Box::new(config.clone())),
            state: EngineState {
                now: Time::ZERO,
                watches: Watches::new(&mut memory, config.once),
                local_files: LocalFiles::default(),
                templates: Templates::new(memory.picks),
                targets: Targets::new(memory.generations, memory.pins, variable_budget),
                commands: Commands::default(),
                task: config.task.clone().map(ManagedTask::new),
                config,
            },
            lifecycle: Lifecycle::default(),
            leases: Leases::default(),
            may_need_regrouping: false,
            undecided: true,
            wake: None,
            out: Outbox::new(seed),
        }
    }

    pub fn handle(&mut self, now: Time, event: Event) {
        self.wake_up(now);
        let Self { state, lifecycle, out, .. } = self;
        match (event, &mut state.task) {
            (Event::Update(id, update), _) => match state.watches.get(id) {
                Some(watch) if watch.query.path().is_some() => {
                    state.local_files.read_from_disk(id, &watch.query, update)
                }
                _ => {
                    lifecycle.end_if_hopeless(state, id, &update, out);
                    state.with_watches(out, |watches, _, cx| watches.update(id, update, cx));
                }
            },
            (Event::Asked(id, query), _) => state.with_watches(out, |watches, templates, cx| {
                if let Some(template) = templates.get_mut(&id) {
                    template.ask(query, watches, cx);
                }
            }),
            (Event::Rendered(results), _) => {
                let ids: Vec<_> = results.iter().map(|result| result.template).collect();
                self.may_need_regrouping |= state.rendered(results, out);
                ids.into_iter().for_each(|id| lifecycle.end_if_broken(state, id, out));
            }
            (Event::Staged(id, result), _) => match state.targets.index_with_id(id) {
                Some(index) => state.targets[index].staged(now, result, &mut state.templates, out),
                None => out.push(Effect::Discard(id)),
            },
            (Event::Published(id, result), _) => actions::published(state, id, result, out),
            (Event::Tampered(id), _) => state.templates.change(&[id], |it| it.repair = Some(Repair::Tampered)),
            (Event::Ran(job, result), task) => {
                if let Some(command) = state.commands.list.iter_mut().find(|command| command.running == Some(job)) {
                    let will_retry = !lifecycle.is_ending() && (!state.config.once || task.is_some());
                    command.ran(now, result, will_retry, out);
                } else if let Some(task) = task {
                    task.ran(now, job, &result, out);
                }
            }
            (Event::Task(id, event), Some(task)) => task.handle(now, id, event, out),
            (Event::Supervisor(event), Some(task)) => task.supervisor_event(now, event, out),
            (Event::SlotGranted(job), Some(task)) => task.slot_granted(job),
            (Event::Signal(signal), _) => lifecycle.signalled(state, signal, out),
            (Event::Reconfigured(config), _) => self.next_config = Some(config),
            (Event::Tick | Event::Task(..) | Event::Supervisor(_) | Event::SlotGranted(_), _) => {}
        }
    }

    /// For the target called `name`, or for all. Returns a sentence for each, which is also logged with who asked.
    pub fn control(
        &mut self,
        now: Time,
        control: Control,
        name: Option<&str>,
        by: &str,
    ) -> Result<Vec<String>, ControlError> {
        self.wake_up(now);
        control::carry_out(&mut self.state, control, name, by, &mut self.out)
    }

    pub fn poll_effect(&mut self) -> Option<Effect> {
        while self.out.effects.is_empty() && std::mem::take(&mut self.undecided) {
            self.decide();
        }
        self.out.effects.pop_front()
    }

    pub fn poll_timeout(&self) -> Option<Time> {
        self.wake
    }

    pub fn is_ready(&self) -> bool {
        let is_serving = self.state.task.as_ref().is_none_or(ManagedTask::is_serving);
        self.lifecycle.is_ready && !self.lifecycle.is_ending() && is_serving
    }

    pub fn status(&self, now: Time, detail: Detail) -> Status {
        report::status(&self.state, self.is_ready(), now, detail)
    }

    pub fn plan(&self, now: Time, name: Option<&str>) -> Result<Vec<Plan>, ControlError> {
        Ok(control::targets_called(&self.state, name)?
            .into_iter()
            .map(|index| plan::of(&self.state, index, now))
            .collect())
    }

    /// The watches to read again for the target called `name`, or for all: those whose query has the words of `wanted`,
    /// or else all that are not leases or certificates.
    pub fn refreshable(&self, wanted: Option<&str>, name: Option<&str>) -> Result<Vec<(WatchId, Query)>, ControlError> {
        control::refreshable(&self.state, wanted, name)
    }

    /// The rendered variables that the task has now and their generation, or with no task up, the live ones.
    pub fn variables(&self, name: Option<&str>) -> Result<(Arc<Vars>, u64), ControlError> {
        control::variables(&self.state, name)
    }

    /// What the next run should have.
    pub fn memory(&self, now: Time) -> StoredState {
        saving::memory(&self.state, now)
    }

    /// The part of that which an operator has asked for.
    pub fn operators_pins(&self, now: Time) -> StoredState {
        let mut pins = saving::pins(&self.state, now);
        pins.retain(|pin| pin.reason.by().is_some());
        StoredState { pins, generations: self.state.targets.counters(), ..StoredState::default() }
    }

    /// Every watch that is open, for a source that has to start anew.
    pub fn watched(&self) -> impl Iterator<Item = (WatchId, &Query)> {
        self.state.watches.iter().map(|(id, watch)| (id, &watch.query))
    }

    /// What the templates see.
    pub fn snapshot(&mut self) -> Arc<Snapshot> {
        self.state.watches.snapshot()
    }

    pub fn target_names(&self) -> impl Iterator<Item = &str> {
        self.state.targets.iter().map(|target| &*target.group.name)
    }

    /// In the order of the config.
    pub fn live_outputs(&self, target: &str) -> Vec<RenderedOutput> {
        let targets = self.state.targets.named(target).into_iter();
        targets.flat_map(|it| it.templates(&self.state.templates)).filter_map(|it| it.live().cloned()).collect()
    }

    /// The outputs, live or next, that may hold a secret.
    pub fn secret_outputs(&self) -> impl Iterator<Item = (&config::Template, &Output)> {
        let outputs = self.state.templates.values().flat_map(|template| {
            [template.live(), template.next()].into_iter().flatten().map(|made| (&*template.spec, &made.output))
        });
        outputs.filter(|(_, output)| !output.is_public())
    }

    fn wake_up(&mut self, now: Time) {
        self.state.now = now;
        self.undecided = true;
    }

    /// Looks at the whole state, and starts whatever is due.
    fn decide(&mut self) {
        let mut alarm = Alarm { now: self.state.now, next: None, again: false };
        let is_reconfiguring = !self.lifecycle.is_ending() && self.reconfigure_if_due();
        let Self { state, lifecycle, leases, out, .. } = self;
        let may_start = lifecycle.is_ready || !leases.holds_up_start(state, out);
        if !lifecycle.is_ending() {
            state.with_watches(out, |watches, _, cx| watches.tick(&mut alarm, cx));
            actions::roll_back_if_failed(state, out);
            state.review_pins(&mut alarm, out);
            for (id, update) in state.relay_files(out) {
                lifecycle.end_if_hopeless(state, id, &update, out);
                alarm.again = true;
            }
            state.advance_targets(|target| !is_reconfiguring && (may_start || target.started), &mut alarm, out);
            for template in state.templates.values_mut() {
                template.log_waits(lifecycle.is_ready, &state.watches, &mut alarm, out);
                template.supply(&state.watches, out);
                if template.schedule.should_cancel(&mut alarm) {
                    out.push(Effect::CancelRender(template.id));
                }
            }
        }
        lifecycle.end_if_due(state, &mut alarm, out);
        state.targets.review_barriers(&state.templates, &state.watches, &mut alarm);
        actions::advance_commands(state, !lifecycle.is_ending(), &mut alarm, out);
        // At first the task waits for every file, since it may read those whose changes don't concern it.
        actions::advance_task(state, lifecycle.is_ready || may_start && state.is_complete(), &mut alarm, out);
        leases.keep_watched(state, out);
        leases::warn_of_expiries(state, &mut alarm, out);
        lifecycle.advance(state, &mut alarm, out);
        self.wake = alarm.next;
        self.undecided = alarm.again && !self.lifecycle.has_exited();
    }

    /// Returns whether a new config or new groups still wait.
    fn reconfigure_if_due(&mut self) -> bool {
        let state = &mut self.state;
        self.may_need_regrouping =
            self.may_need_regrouping && state.targets.needs_regrouping(&state.config, &state.templates);
        if state.targets.iter().any(Target::is_publishing) {
            return self.next_config.is_some() || self.may_need_regrouping;
        }
        if let Some(config) = self.next_config.take() {
            state.configure(*config, &mut self.out);
        } else if self.may_need_regrouping {
            state.regroup(&mut self.out);
        }
        self.may_need_regrouping = false;
        false
    }
}
