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
mod id;
mod local_files;
mod output;
mod reconfigure;
mod render;
mod shutdown;
pub mod status;
mod stored;
mod target;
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

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;

pub use event::{CommitError, Effect, Event, Note, Purpose, StageRequest, Topic};
pub use generation::{Action, Generation, OutputChange};
pub use id::{JobId, TargetId, TemplateId};
pub use render::{RenderRequest, RenderResult};
pub use stored::StoredState;
pub use time::Time;

use self::command::CommandState;
use self::event::Outbox;
use self::local_files::LocalFiles;
use self::target::{Published, Target};
use self::task::{Task, TaskInputs};
use self::template::{Repair, Staleness, Templates};
use self::time::Alarm;
use self::watch::{Changes, Reader, Watch, WatchContext};
use self::watches::Watches;
use crate::config::{self, Config, Damping};
use crate::model::{Query, Snapshot, Update, WatchId};
use crate::template::Output;

pub struct Setup {
    pub seed: u64,
    /// How many bytes of rendered variables the task can be started with.
    pub variable_budget: usize,
    pub memory: StoredState,
}

/// becalm is ending.
struct Shutdown {
    /// Unset: the task's.
    status: Option<u8>,
    /// For a task that never ran.
    fallback: u8,
    since: Time,
    exited: bool,
}

pub struct Engine {
    config: Config,
    variable_budget: usize,
    watches: Watches,
    local_files: LocalFiles,
    templates: Templates,
    /// The templates, in the order of the config.
    order: Vec<TemplateId>,
    targets: Vec<Target>,
    /// The place in `targets` of each template.
    target_of: HashMap<TemplateId, usize>,
    runners: Vec<CommandState>,
    task: Option<Task>,
    /// The queries of [`Reader::Leases`].
    leases: BTreeSet<Query>,
    /// The last generation of targets that are not among `targets`.
    generations: BTreeMap<String, u64>,
    /// A new config, and new groups, take effect once no files are being put in place.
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
            local_files: LocalFiles::default(),
            templates: Templates::new(),
            order: Vec::new(),
            targets: Vec::new(),
            target_of: HashMap::default(),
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
            Event::Update(id, update) => match self.watches.get(id) {
                Some(watch) if watch.query.path().is_some() && !self.is_template_text(watch) => {
                    self.local_files.read_from_disk(id, &watch.query, update);
                }
                _ => self.update(id, update),
            },
            Event::Rendered(passes) => self.rendered(passes),
            Event::Staged(id, result) => match self.targets.iter_mut().find(|target| target.id == id) {
                Some(target) => target.staged(now, result, &mut self.templates, &mut self.out),
                None => self.out.push(Effect::Discard(id)),
            },
            Event::Published(id, result) => self.published(id, result),
            Event::Tampered(id) => _ = self.templates.entry(id).and_modify(|it| it.repair = Some(Repair::Tampered)),
            Event::Task(id, event) => {
                self.task.iter_mut().for_each(|task| task.handle(now, id, event.clone(), &mut self.out))
            }
            Event::Supervisor(event) => {
                self.task.iter_mut().for_each(|task| task.supervisor_event(now, event.clone(), &mut self.out))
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
            self.relay_files();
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

    fn update(&mut self, id: WatchId, update: Update) {
        self.end_if_hopeless(id, &update);
        self.with_watches(|watches, _, cx| watches.update(id, update, cx));
    }

    fn is_template_text(&self, watch: &Watch) -> bool {
        let readers = watch.views.iter().flat_map(|view| &view.readers).filter_map(Reader::template);
        readers.filter_map(|id| self.templates.get(&id)).any(|template| template.spec.is_read_by(&watch.query))
    }

    fn relay_files(&mut self) {
        let together = |a, b| self.target_of.get(&a) == self.target_of.get(&b);
        for change in self.local_files.changes(&self.templates, &self.watches, together) {
            self.update(change.id, change.update);
            for id in change.inconsistent {
                self.templates.entry(id).and_modify(|it| it.schedule.invalidate(Staleness::Inconsistent, self.now));
            }
        }
    }

    fn advance_targets(&mut self, alarm: &mut Alarm) {
        let reconfiguring = self.next_config.is_some() || self.next_groups;
        for target in &mut self.targets {
            if self.config.once && (target.started || target.is_committing()) {
                continue;
            }
            if !reconfiguring {
                target.settle(&mut self.templates, &self.config, alarm, &mut self.out);
            }
            let requests = target.begin_render(&mut self.templates, alarm);
            if !requests.is_empty() {
                let (answers, secret_files) = (self.watches.snapshot(), self.local_files.secrets());
                self.out.push(Effect::Render { requests, answers, secret_files });
            }
        }
        self.templates.values_mut().for_each(|template| template.log_waits(&self.watches, alarm, &mut self.out));
    }

    /// Brings the commands and the task in line with the live generations.
    fn apply(&mut self, alarm: &mut Alarm) {
        for runner in &mut self.runners {
            if let Some(target) = runner.target.map(|place| &self.targets[place]) {
                runner.advance(target, self.ending.is_none(), alarm, &mut self.out);
            }
        }
        // At first the task waits for every file, since it may read those whose changes don't concern it.
        let all_there = self.ready || self.is_started();
        let whole = all_there && self.targets.iter().all(|target| !target.group.is_main || target.is_whole());
        self.task.iter_mut().for_each(|task| task.advance(whole, alarm, &mut self.out));
    }

    fn keep_leases(&mut self) {
        let live = self
            .templates
            .values()
            .filter_map(|template| template.live())
            .flat_map(|made| made.answers.credentials())
            .map(|(query, _)| query);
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
            for reader in readers {
                if let Reader::Template(id) = reader {
                    self.templates.entry(id).and_modify(|template| template.notice(&change, self.now));
                }
            }
        }
        result
    }

    fn rendered(&mut self, results: Vec<RenderResult>) {
        let mut changed = BTreeSet::new();
        for mut result in results {
            let id = result.template;
            self.local_files.locate(std::mem::take(&mut result.real_paths));
            self.next_groups |= result.rendered.reads.iter().any(Query::is_write);
            let differs = self.with_watches(|watches, templates, cx| {
                templates.get_mut(&id).is_some_and(|template| template.end_render(result, watches, cx))
            });
            changed.extend(self.target_of.get(&id).filter(|_| differs).copied());
            self.end_if_broken(id);
        }
        for place in changed {
            self.targets[place].output_changed(
                self.now,
                &self.templates,
                &self.config,
                self.variable_budget,
                &mut self.out,
            );
        }
    }

    fn published(&mut self, id: TargetId, result: Result<Vec<bool>, String>) {
        let Some(target) = self.targets.iter_mut().find(|target| target.id == id) else { return };
        if result.is_err() && target.group.is_main {
            self.task.iter_mut().for_each(Task::files_torn);
        }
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
