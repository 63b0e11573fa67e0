//! The engine: every decision between an answer and an action, with no I/O, no clock and only seeded randomness.
//!
//! Give it each event with [`Engine::handle`], carry out what [`Engine::poll_effect`] yields until that is `None`,
//! and send a `Tick` at [`Engine::poll_timeout`]. Events that are handled before polling are rendered together.

mod catalog;
mod cause;
mod command;
mod damp;
mod event;
mod faults;
mod generation;
mod grouping;
mod reconfigure;
mod shutdown;
pub mod status;
mod target;
mod task;
mod template_state;
mod time;
mod variables;
mod watch;
mod watches;

#[cfg(test)]
mod fixtures;
#[cfg(test)]
mod sim;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub use event::{CommitError, Effect, Event, JobId, Note, Purpose, StageRequest, TargetId, TemplateId, Topic};
pub use generation::{Action, Generation, OutputChange};
pub use time::Time;

use self::command::CommandState;
use self::event::Outbox;
use self::shutdown::Shutdown;
use self::target::{Published, Target, Templates};
use self::task::{Task, TaskInputs};
use self::time::Alarm;
use self::watch::{Changes, Reader, WatchContext};
use self::watches::Watches;
use crate::config::{self, Config, Damping};
use crate::model::{Answer, Query, Snapshot, WatchId};
use crate::template::{Output, Rendered};

/// What one run leaves for the next.
#[derive(Clone, Debug, Default)]
pub struct StoredState {
    /// By the query that the source is asked.
    pub answers: Vec<(Query, Answer)>,
    /// How long ago they were last known to be right.
    pub age: Duration,
    /// By the name of the target.
    pub generations: BTreeMap<String, u64>,
}

pub struct Setup {
    pub seed: u64,
    /// How many bytes of rendered variables the task can be started with.
    pub variable_budget: usize,
    pub memory: StoredState,
}

pub struct Engine {
    config: Config,
    variable_budget: usize,
    watches: Watches,
    templates: Templates,
    /// The templates, in the order of the config.
    order: Vec<TemplateId>,
    targets: Vec<Target>,
    runners: Vec<CommandState>,
    task: Option<Task>,
    /// The queries of [`Reader::Leases`].
    leases: BTreeSet<Query>,
    /// The last generation of targets that are not among `targets`.
    generations: BTreeMap<String, u64>,
    /// A new config, and new groups, take effect once no commit is under way.
    next_config: Option<Box<Config>>,
    next_groups: bool,
    ready: bool,
    told_of_slow_start: bool,
    ending: Option<Shutdown>,

    now: Time,
    /// An event has come since decisions were last made.
    undecided: bool,
    wake: Option<Time>,
    changes: Changes,
    out: Outbox,
}

impl Engine {
    pub fn new(config: Config, mut setup: Setup) -> Self {
        Self {
            variable_budget: setup.variable_budget,
            watches: Watches::new(&mut setup.memory),
            templates: Templates::new(),
            order: Vec::new(),
            targets: Vec::new(),
            runners: Vec::new(),
            task: config.task.clone().map(Task::new),
            leases: BTreeSet::new(),
            generations: setup.memory.generations,
            next_config: Some(Box::new(config.clone())),
            next_groups: false,
            ready: false,
            told_of_slow_start: false,
            ending: None,
            now: Time::ZERO,
            undecided: true,
            wake: None,
            changes: Changes::new(),
            out: Outbox::new(setup.seed),
            config,
        }
    }

    pub fn handle(&mut self, now: Time, event: Event) {
        (self.now, self.undecided) = (now, true);
        match event {
            Event::Tick => {}
            Event::Update(id, update) => {
                self.end_if_hopeless(id, &update);
                self.with_watches(|watches, _, cx| watches.update(id, update, cx));
            }
            Event::Rendered(passes) => self.rendered(passes),
            Event::Staged(id, result) => {
                if let Some(target) = self.targets.iter_mut().find(|target| target.id == id) {
                    target.staged(now, result, &mut self.templates, &mut self.out);
                }
            }
            Event::Published(id, result) => self.published(id, result),
            Event::Tampered(id) => {
                _ = self.templates.entry(id).and_modify(|it| (it.repair, it.tampered) = (true, true))
            }
            Event::Task(id, event) => {
                self.task.iter_mut().for_each(|task| task.handle(now, id, event.clone(), &mut self.out))
            }
            Event::Ran(job, result) => match self.runners.iter_mut().find(|runner| runner.running == Some(job)) {
                Some(runner) => {
                    let will_retry = self.ending.is_none() && (!self.config.once || self.task.is_some());
                    runner.ran(now, result, will_retry, &mut self.out);
                }
                None => self.task.iter_mut().for_each(|task| task.ran(now, job, &result, &mut self.out)),
            },
            Event::SlotGranted(job) => self.task.iter_mut().for_each(|task| task.slot_granted(job)),
            Event::Signal(signal) => self.signalled(signal),
            Event::Reconfigured(config) => self.next_config = Some(config),
        }
    }

    pub fn poll_effect(&mut self) -> Option<Effect> {
        if self.out.effects.is_empty() && std::mem::take(&mut self.undecided) {
            self.decide();
        }
        self.out.effects.pop_front()
    }

    pub fn poll_timeout(&self) -> Option<Time> {
        self.wake
    }

    /// Every watch that is open, for a source that has to start anew.
    pub fn watched(&self) -> impl Iterator<Item = (WatchId, &Query)> {
        self.watches.iter().map(|(id, watch)| (id, &watch.query))
    }

    /// What the templates see.
    pub fn snapshot(&mut self) -> Arc<Snapshot> {
        self.watches.snapshot()
    }

    /// The outputs, live or next, that may hold a secret.
    pub fn secret_outputs(&self) -> impl Iterator<Item = (&config::Template, &Output)> {
        let outputs = self
            .templates
            .values()
            .flat_map(|it| it.live().into_iter().chain(it.next()).map(|made| (&*it.spec, &made.output)));
        outputs.filter(|(_, output)| output.secret)
    }

    pub fn memory(&self, now: Time) -> StoredState {
        let mut generations = self.generations.clone();
        generations.extend(self.targets.iter().map(|target| (target.group.name.clone(), target.generation)));
        StoredState { answers: self.watches.answers(), age: self.watches.staleness(now), generations }
    }

    /// Looks at the whole state, and starts whatever is due.
    fn decide(&mut self) {
        let mut alarm = Alarm { now: self.now, next: None };
        if self.ending.is_none() {
            self.reconfigure_if_due();
            self.with_watches(|watches, _, cx| watches.tick(&mut alarm, cx));
            self.advance_targets(&mut alarm);
        }
        self.end_if_due(&mut alarm);
        self.apply(&mut alarm);
        self.keep_leases();
        if !self.ready && self.is_started() && self.task.as_ref().is_none_or(|task| task.starts > 0) {
            self.ready = true;
            self.watches.mark_started();
            if self.config.once && self.task.is_some() {
                // Only its leases are still of use to the task.
                self.with_watches(|watches, templates, cx| {
                    templates.values_mut().for_each(|it| it.stop_reading(watches, cx))
                });
            }
            self.out.push(Effect::Ready);
        }
        self.exit_if_done(&mut alarm);
        self.wake = alarm.next;
    }

    fn is_started(&self) -> bool {
        self.targets.iter().all(|target| target.is_complete(&self.templates))
    }

    fn advance_targets(&mut self, alarm: &mut Alarm) {
        let reconfiguring = self.next_config.is_some() || self.next_groups;
        let validating = self.targets.iter().any(|it| it.is_committing() && it.has_validator(&self.templates));
        for target in &mut self.targets {
            if self.config.once && (target.started || target.is_committing()) {
                continue;
            }
            // A reload needs a moment with no commit. Quick commits go on while it waits for a slow one.
            if !reconfiguring || validating && !target.has_validator(&self.templates) {
                target.settle(&mut self.templates, &self.config, alarm, &mut self.out);
            }
            target.render(&mut self.templates, &mut self.watches, alarm, &mut self.out);
        }
        self.templates.values_mut().for_each(|template| template.explain(&self.watches, alarm, &mut self.out));
    }

    /// Brings the commands and the task in line with the live generations.
    fn apply(&mut self, alarm: &mut Alarm) {
        for runner in &mut self.runners {
            if let Some(target) = self.targets.iter().find(|target| target.runs(&runner.command, &self.templates)) {
                runner.advance(target, self.ending.is_none(), alarm, &mut self.out);
            }
        }
        // At first the task waits for every file, since it may read those whose changes don't concern it.
        let all_there = self.ready || self.is_started();
        let whole = all_there && self.targets.iter().all(|target| !target.group.is_main || target.is_whole());
        self.task.iter_mut().for_each(|task| task.advance(whole, alarm, &mut self.out));
    }

    fn keep_leases(&mut self) {
        let live = self.templates.values().filter_map(|template| template.live()).flat_map(|made| made.leases.iter());
        let wanted: BTreeSet<&Query> = live.chain(self.task.iter().flat_map(Task::leases)).collect();
        if wanted.iter().copied().eq(&self.leases) {
            return;
        }
        let wanted: BTreeSet<Query> = wanted.into_iter().cloned().collect();
        let before = std::mem::take(&mut self.leases);
        self.with_watches(|watches, _, cx| {
            wanted.difference(&before).for_each(|query| _ = watches.add_reader(query, Reader::Leases, cx));
            before.difference(&wanted).for_each(|query| watches.remove_reader(query, Reader::Leases, cx));
        });
        self.leases = wanted;
    }

    /// Lets `act` change the watches, then tells each template of the changes in what it reads.
    fn with_watches<T>(&mut self, act: impl FnOnce(&mut Watches, &mut Templates, &mut WatchContext) -> T) -> T {
        let damping = if self.config.once { Damping::OFF } else { self.config.damping };
        let mut cx = WatchContext { now: self.now, damping, changes: &mut self.changes, out: &mut self.out };
        let result = act(&mut self.watches, &mut self.templates, &mut cx);
        for (change, readers) in self.changes.drain(..) {
            let change = Arc::new(change);
            for reader in readers {
                if let Reader::Template(id) = reader {
                    self.templates.entry(id).and_modify(|template| template.notice(&change, self.now));
                }
            }
        }
        result
    }

    fn rendered(&mut self, passes: Vec<(TemplateId, Rendered)>) {
        let mut changed = Vec::new();
        for (id, mut pass) in passes {
            if self.reads_secret_file(&pass) {
                pass.outcome.mark_secret();
            }
            self.next_groups |= pass.reads.iter().any(Query::is_write);
            let differs = self.with_watches(|watches, templates, cx| {
                templates.get_mut(&id).is_some_and(|template| template.end_render(pass, watches, cx))
            });
            changed.extend(differs.then_some(id));
            self.end_if_broken(id);
        }
        for target in self.targets.iter_mut().filter(|it| changed.iter().any(|id| it.group.templates.contains(id))) {
            target.output_changed(self.now, &self.templates, &self.config, self.variable_budget, &mut self.out);
        }
    }

    /// Whether a pass has read a file that another template fills with a secret.
    fn reads_secret_file(&self, pass: &Rendered) -> bool {
        self.secret_outputs().any(|(spec, output)| {
            let written = spec.destination.iter().map(|it| &it.path).chain(output.side_files.iter().map(|it| &it.path));
            let is_written = |path: &PathBuf| written.clone().any(|written| path.starts_with(written));
            pass.reads
                .iter()
                .any(|query| matches!(query, Query::File(path) | Query::SandboxedFile { path, .. } if is_written(path)))
        })
    }

    fn published(&mut self, id: TargetId, result: Result<Vec<bool>, String>) {
        let Some(target) = self.targets.iter_mut().find(|target| target.id == id) else { return };
        let published = target.published(self.now, result, &mut self.templates, &mut self.out);
        let Some(Published { generation: Some(mut generation), owed }) = published else { return };
        let splay = |spec: &config::Template| spec.splay.unwrap_or(self.config.splay);
        if let Some(task) = self.task.as_mut().filter(|_| target.group.is_main) {
            let parts = target.templates(&self.templates).filter_map(|template| {
                Some(task::TemplateInput {
                    spec: template.spec.clone(),
                    made: template.live()?.clone(),
                    splay: splay(&template.spec),
                })
            });
            generation.actions = task.offer(TaskInputs::new(generation.number, task.spec.clone(), parts.collect()));
        }
        let commands = owed.iter().filter_map(|spec| spec.command.as_ref());
        for action in commands.map(|command| Action::Run(command.to_string())) {
            if !generation.actions.contains(&action) {
                generation.actions.push(action);
            }
        }
        let first = generation.first;
        self.out.push(Effect::Generation(Box::new(generation)));
        for spec in owed {
            let Some(runner) = self.runners.iter_mut().find(|it| spec.command.as_ref() == Some(&it.command)) else {
                continue;
            };
            let at = match runner.due {
                Some(due) if runner.failure.is_none() => due,
                _ if first => self.now,
                _ => task::put_off("the command", splay(&spec), self.now, &mut self.out),
            };
            runner.owe(spec, at);
        }
    }
}
