//! The engine: every decision between an answer and an action, with no I/O, no clock and only seeded randomness.
//!
//! Give it each event with [`Engine::handle`], carry out what [`Engine::poll_effect`] yields until that is `None`,
//! and send a `Tick` at [`Engine::poll_timeout`]. Events that are handled before polling are rendered together.

mod actions;
mod barrier;
mod catalog;
mod cause;
mod command;
mod control;
mod credentials;
mod damp;
mod event;
mod expiry;
mod faults;
mod generation;
mod grouping;
mod id;
mod lists;
mod local_files;
mod output;
mod reconfigure;
mod render;
mod saving;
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

pub use control::{Control, ControlError, Plan};
pub use event::{CommandChanges, CommitError, Effect, Event, Note, Purpose, StageRequest, Topic};
pub use generation::{Action, Generation, OutputChange};
pub use id::{JobId, TargetId, TemplateId};
pub use lists::{Lists, Served, StoredList};
pub use output::{Answers, RenderedOutput};
pub use render::{PassKind, RenderRequest, RenderResult};
pub use stored::{StoredPause, StoredState};
pub use time::Time;

use self::barrier::Barrier;
use self::command::CommandState;
use self::event::Outbox;
use self::local_files::LocalFiles;
use self::target::Target;
use self::task::Task;
use self::template::{RenderReason, Repair, Templates};
use self::time::Alarm;
use self::watch::{Changes, Reader, WatchContext};
use self::watches::Watches;
use crate::config::{self, Config, Damping};
use crate::model::{Query, Snapshot, Update, WatchId};
use crate::template::{Output, Picks};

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
    /// What the actions of a target wait for.
    barriers: BTreeMap<TargetId, Barrier>,
    task: Option<Task>,
    /// The queries of [`Reader::Leases`].
    leases: BTreeSet<Query>,
    /// The last generation of targets that are not among `targets`.
    generations: BTreeMap<String, u64>,
    /// Those of an earlier run, until the targets are made.
    pauses: BTreeMap<String, StoredPause>,
    picks: BTreeMap<String, Picks>,
    /// A new config, and new groups, take effect once no files are being put in place.
    next_config: Option<Box<Config>>,
    next_groups: bool,
    ready: bool,
    told_of_slow_start: bool,
    /// In a run that renders once, the watches that can never have an answer.
    invalid: BTreeSet<WatchId>,
    waits_for_lease: bool,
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
            watches: Watches::new(&mut setup.memory, config.once),
            local_files: LocalFiles::default(),
            templates: Templates::new(),
            order: Vec::new(),
            targets: Vec::new(),
            target_of: HashMap::default(),
            runners: Vec::new(),
            barriers: BTreeMap::new(),
            task: config.task.clone().map(Task::new),
            leases: BTreeSet::new(),
            generations: setup.memory.generations,
            pauses: setup.memory.pauses,
            picks: setup.memory.picks,
            next_config: Some(Box::new(config.clone())),
            next_groups: false,
            ready: false,
            told_of_slow_start: false,
            invalid: BTreeSet::new(),
            waits_for_lease: false,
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
                Some(watch) if watch.query.path().is_some() => {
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
        while self.out.effects.is_empty() && std::mem::take(&mut self.undecided) {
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
        outputs.filter(|(_, output)| !output.is_public())
    }

    /// Looks at the whole state, and starts whatever is due.
    fn decide(&mut self) {
        let mut alarm = Alarm { now: self.now, next: None, again: false };
        let may_start = !self.would_start_on_ended_lease();
        if self.ending.is_none() {
            self.reconfigure_if_due();
            self.with_watches(|watches, _, cx| watches.tick(&mut alarm, cx));
            self.relay_files();
            self.review_holds(&mut alarm);
            self.review_fallbacks();
            self.advance_targets(may_start, &mut alarm);
        }
        self.end_if_due(&mut alarm);
        self.apply(may_start, &mut alarm);
        self.keep_leases();
        self.warn_of_expiries(&mut alarm);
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
        (self.wake, self.undecided) = (alarm.next, alarm.again);
    }

    fn is_started(&self) -> bool {
        self.targets.iter().all(|target| target.is_complete(&self.templates))
    }

    fn update(&mut self, id: WatchId, update: Update) {
        self.end_if_hopeless(id, &update);
        self.with_watches(|watches, _, cx| watches.update(id, update, cx));
    }

    fn relay_files(&mut self) {
        let together = |a, b| self.target_of.get(&a) == self.target_of.get(&b);
        for change in self.local_files.changes(&self.templates, &self.watches, together) {
            self.update(change.id, change.update);
            for id in change.inconsistent {
                self.templates.entry(id).and_modify(|it| it.schedule.invalidate(RenderReason::Inconsistent, self.now));
            }
        }
    }

    fn review_holds(&mut self, alarm: &mut Alarm) {
        self.targets
            .iter_mut()
            .for_each(|target| target.review_hold(&self.templates, &self.watches, alarm, &mut self.out));
    }

    fn advance_targets(&mut self, may_start: bool, alarm: &mut Alarm) {
        let reconfiguring = self.next_config.is_some() || self.next_groups;
        for target in &mut self.targets {
            if self.config.once && (target.started || target.is_committing()) {
                continue;
            }
            if !reconfiguring && !self.barriers.contains_key(&target.id) && (may_start || target.started) {
                target.settle(&mut self.templates, &self.config, alarm, &mut self.out);
            }
            let requests = target.begin_render(&mut self.templates, &self.watches, alarm);
            if !requests.is_empty() {
                self.out.push(Effect::Render { requests, inputs: self.watches.inputs(self.now) });
            }
        }
        for template in self.templates.values_mut() {
            template.log_waits(self.ready, &self.watches, alarm, &mut self.out);
            if template.schedule.should_cancel(alarm) {
                self.out.push(Effect::CancelRender(template.id));
            }
        }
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
        let (mut changed, required) = (BTreeSet::new(), self.config.require.clone());
        for mut result in results {
            let id = result.template;
            if let Some(place) = self.target_of.get(&id).filter(|_| result.kind == PassKind::Fallback) {
                self.targets[*place].fallback_changed();
            }
            self.local_files.locate(std::mem::take(&mut result.real_paths));
            self.next_groups |= result.rendered.reads.iter().any(Query::is_write);
            let differs = self.with_watches(|watches, templates, cx| {
                templates.get_mut(&id).is_some_and(|template| template.end_render(result, &required, watches, cx))
            });
            changed.extend(self.target_of.get(&id).filter(|_| differs).copied());
            self.end_if_broken(id);
        }
        for place in changed {
            self.targets[place].output_changed(self.now, &self.templates, &self.config, &mut self.out);
        }
    }
}
