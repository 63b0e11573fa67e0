//! The parts of the engine, and how news passes from the watches through the templates to the targets.

use std::collections::BTreeSet;

use super::command::Commands;
use super::event::{Effect, Outbox};
use super::local_files::LocalFiles;
use super::pin::Present;
use super::render::{PassKind, RenderResult};
use super::target::Target;
use super::targets::Targets;
use super::task::ManagedTask;
use super::template::{RenderReason, Templates};
use super::time::{Alarm, Time};
use super::watch::{Changes, WatchContext};
use super::watches::Watches;
use crate::config::{Config, Damping};
use crate::model::{Query, Update, WatchId};
use crate::template::Inputs;

pub struct EngineState {
    pub now: Time,
    pub config: Config,
    pub watches: Watches,
    pub local_files: LocalFiles,
    pub templates: Templates,
    pub targets: Targets,
    pub commands: Commands,
    pub task: Option<ManagedTask>,
}

impl EngineState {
    /// Whether every template has been committed.
    pub fn is_complete(&self) -> bool {
        self.targets.iter().all(|target| target.is_complete(&self.templates))
    }

    /// Lets `act` change the watches, then tells each template of the changes in what it reads.
    pub fn with_watches<T>(
        &mut self,
        out: &mut Outbox,
        act: impl FnOnce(&mut Watches, &mut Templates, &mut WatchContext) -> T,
    ) -> T {
        let damping = if self.config.once { Damping::OFF } else { self.config.damping };
        let mut changes = Changes::new();
        let mut cx = WatchContext { now: self.now, damping, changes: &mut changes, out };
        let result = act(&mut self.watches, &mut self.templates, &mut cx);
        for (change, readers) in changes {
            for id in readers.iter().filter_map(|reader| reader.template()) {
                self.templates.change(&[id], |template| template.notice(&change, self.now));
            }
        }
        result
    }

    /// Fits the parts to a config. What did not change keeps its watches and its history.
    pub fn configure(&mut self, config: Config, out: &mut Outbox) {
        let (old, is_reload) = (std::mem::replace(&mut self.config, config), !self.targets.is_empty());
        if old.damping != self.config.damping {
            self.with_watches(out, |watches, _, cx| watches.change_rules(cx));
        }
        let specs = std::mem::take(&mut self.config.templates);
        self.with_watches(out, |watches, templates, cx| templates.replace(&specs, is_reload, watches, cx));
        self.config.templates = specs;
        self.local_files.reconfigured();
        if let (Some(task), Some(spec)) = (&mut self.task, &self.config.task) {
            task.spec = spec.clone().into();
        }
        self.regroup(out);
    }

    pub fn regroup(&mut self, out: &mut Outbox) {
        self.targets.regroup(&self.config, &mut self.templates, self.now, out);
        self.commands.configure(&self.templates, &self.targets, self.now);
    }

    /// Returns whether a pass has asked for a write, which may tie its template to others.
    pub fn rendered(&mut self, results: Vec<RenderResult>, out: &mut Outbox) -> bool {
        let (now, mut has_write) = (self.now, false);
        let (mut touched, mut changed) = (BTreeSet::new(), BTreeSet::new());
        for mut result in results {
            self.local_files.locate(std::mem::take(&mut result.real_paths));
            self.local_files.note_old_items(result.template, std::mem::take(&mut result.old_items));
            has_write |= result.reads.iter().any(Query::is_write);
            let id = result.template;
            if let PassKind::Renewal(job) = result.kind {
                let awaits = |target: &&mut Target| target.pins.fixed().is_some_and(|it| it.awaits(id, job).is_some());
                if let Some(target) = self.targets.iter_mut().find(awaits) {
                    target.end_renewal((job, result), now, &mut self.templates, &self.watches);
                }
                continue;
            }
            let pass =
                self.with_watches(out, |watches, templates, cx| templates.get_mut(&id)?.end_pass(result, watches, cx));
            if let (Some(mut pass), Some(index)) = (pass, self.targets.index_of(id)) {
                pass.answers = pass.answers.with_relays(|query, answer| self.local_files.written(query, answer));
                touched.insert(index);
                if self.targets[index].end_pass((id, pass), now, &mut self.templates, &self.watches, out) {
                    changed.insert(index);
                }
            }
        }
        for index in touched {
            if changed.contains(&index) {
                self.targets[index].judge_candidates(true, &self.templates, out);
            }
            self.targets[index].choose_effective(now, &mut self.templates, out);
        }
        self.local_files.prune(&self.templates);
        has_write
    }

    pub fn review_pins(&mut self, alarm: &mut Alarm, out: &mut Outbox) {
        let present = Present { watches: &self.watches, files: &self.local_files };
        for target in self.targets.iter_mut() {
            if self.config.once {
                target.choose_effective(self.now, &mut self.templates, out);
            } else {
                let is_on_trial = target.group.is_main && self.task.as_ref().is_some_and(ManagedTask::is_on_trial);
                target.review_pins(&mut self.templates, present, is_on_trial, alarm, out);
            }
        }
    }

    /// Shows templates the outputs of those whose files they read. Returns the news of files that this made.
    pub fn relay_files(&mut self, out: &mut Outbox) -> Vec<(WatchId, Update)> {
        let mut updates = Vec::new();
        self.templates.change(&self.local_files.take_moved(&self.watches), |template| template.locate_anew(self.now));
        let together = |a, b| self.targets.index_of(a) == self.targets.index_of(b);
        for change in self.local_files.changes(&self.templates, &self.watches, together) {
            self.with_watches(out, |watches, templates, cx| {
                watches.change(change.id, cx, |watch, _| watch.relays_lease = change.relays_lease);
                watches.update(change.id, change.update.clone(), cx);
                templates.change(&change.inconsistent, |it| it.schedule.invalidate(RenderReason::Inconsistent, cx.now));
            });
            updates.push((change.id, change.update));
        }
        updates
    }

    /// Begins the commits and the passes that are due. `may_commit` is asked of each target.
    pub fn advance_targets(&mut self, may_commit: impl Fn(&Target) -> bool, alarm: &mut Alarm, out: &mut Outbox) {
        let has_new_files = std::mem::take(&mut self.targets.has_new_files);
        for target in self.targets.iter_mut() {
            if has_new_files {
                target.retry_rejection(self.now);
            }
            if self.config.once && (target.started || target.is_committing()) {
                continue;
            }
            if target.barrier.is_none() && may_commit(target) {
                target.settle(&mut self.templates, &self.config, alarm, out);
            }
            let requests = target.begin_render(&mut self.templates, alarm, out);
            if !requests.is_empty() {
                let inputs = Inputs { is_last: self.config.once, ..self.watches.inputs(self.now) };
                out.push(Effect::Render { requests, inputs });
            }
        }
    }
}
