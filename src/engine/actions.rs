//! What follows a commit: the task's restart or signal, and the commands.

use std::time::Duration;

use super::Engine;
use super::barrier::Barrier;
use super::event::{CommitError, Effect, Topic};
use super::generation::Action;
use super::id::TargetId;
use super::output::RenderedOutput;
use super::target::{Hold, Pause, Target};
use super::task::{self, Gate, Task, TaskInputs, TemplateInput};
use super::template::TemplateState;
use super::time::Alarm;
use crate::config;

impl Engine {
    pub(super) fn published(&mut self, id: TargetId, result: Result<Vec<bool>, CommitError>) {
        let Some(place) = self.targets.iter().position(|target| target.id == id) else { return };
        let target = &mut self.targets[place];
        if result.is_err() && target.group.is_main {
            self.task.iter_mut().for_each(Task::files_torn);
        }
        let published = target.published(self.now, result, &mut self.templates, &self.watches, &mut self.out);
        let Some((mut generation, mut changes)) = published else { return };
        self.targets.iter_mut().for_each(|target| target.retry_rejection(self.now));
        for id in self.targets[place].group.templates.clone() {
            if self.templates.get(&id).is_some_and(|it| it.is_done()) {
                self.with_watches(|watches, templates, cx| {
                    templates.get_mut(&id).map(|it| it.stop_reading(watches, cx))
                });
            }
        }
        let target = &self.targets[place];
        if let Some((inputs, task)) =
            self.task_inputs(target, generation.number, TemplateState::live).zip(self.task.as_mut())
        {
            generation.actions = task.offer(inputs);
        }
        if generation.first && self.config.commands.at_start {
            changes.owed = target.templates(&self.templates).map(|it| it.spec.clone()).collect();
        }
        generation.add_commands(changes.owed.iter().map(|spec| &**spec));
        let others =
            self.targets.iter().filter(|it| it.id != id && (!it.group.has_consumer || self.config.commands.serial));
        let has_actions = generation.actions.iter().any(|action| *action != Action::Start);
        let barrier = has_actions.then(|| Barrier::new(&changes, generation.first, others, &self.templates, self.now));
        self.barriers.extend(barrier.flatten().map(|barrier| (id, barrier)));

        let first = generation.first;
        self.out.push(Effect::Generation(Box::new(generation)));
        for spec in changes.owed {
            let splay = self.splay(&spec);
            let Some(runner) = self.runners.iter_mut().find(|it| spec.command.as_ref() == Some(&it.command)) else {
                continue;
            };
            let at = match runner.due {
                Some(due) if runner.failure.is_none() => due,
                _ if first => self.now,
                _ => task::put_off("the command", splay, self.now, &mut self.out),
            };
            runner.owe(spec, at);
        }
    }

    /// What the task would be started from, if `target` is the task's, and its generation `number` held `output` of each
    /// template.
    pub(super) fn task_inputs(
        &self,
        target: &Target,
        number: u64,
        output: fn(&TemplateState) -> Option<&RenderedOutput>,
    ) -> Option<TaskInputs> {
        let task = self.task.as_ref().filter(|_| target.group.is_main)?;
        let is_urgent = matches!(target.hold, Some(Hold::Crashed { .. }));
        let splay = |spec| if is_urgent { Duration::ZERO } else { self.splay(spec) };
        let part =
            |it| Some(TemplateInput { made: output(it)?.clone(), splay: splay(&it.spec), spec: it.spec.clone() });
        let parts: Vec<_> = target.templates(&self.templates).filter_map(part).collect();
        // Until each template that a reload has added can render, the task keeps what the reload takes from it.
        Some(
            match task
                .newest()
                .filter(|_| parts.len() < target.group.templates.len() || target.reconfigured && target.is_held())
            {
                Some(before) => before.with_parts(number, parts),
                None => TaskInputs::new(number, task.spec.clone(), parts),
            },
        )
    }

    /// Brings the commands and the task in line with the live generations. Without `may_start`, the task stays down.
    pub(super) fn apply(&mut self, may_start: bool, alarm: &mut Alarm) {
        self.roll_back_if_failed(alarm);
        self.review_barriers(alarm);
        let is_open =
            |target: &Target, applied| !target.is_paused_for(applied) && !self.barriers.contains_key(&target.id);
        let settings = self.config.commands;
        let mut is_busy = settings.serial && self.runners.iter().any(|runner| runner.running.is_some());
        for runner in &mut self.runners {
            let Some(target) = runner.target.map(|place| &self.targets[place]) else { continue };
            let may_run = self.ending.is_none() && !is_busy && is_open(target, runner.applied_generation());
            runner.advance(target, &self.templates, may_run.then_some(settings.interval), alarm, &mut self.out);
            is_busy |= settings.serial && runner.running.is_some();
        }
        // At first the task waits for every file, since it may read those whose changes don't concern it.
        let all_there = self.ready || may_start && self.is_started();
        let gate = match self.targets.iter().find(|target| target.group.is_main) {
            Some(target) if !all_there || !target.is_whole() || target.is_rolling_back(&self.templates) => Gate::Closed,
            Some(target) if !is_open(target, self.task.as_ref().map_or(0, Task::applied_generation)) => Gate::StartOnly,
            _ => Gate::Open,
        };
        let Some((task, target)) = self.task.as_mut().zip(self.targets.iter().find(|it| it.group.is_main)) else {
            return;
        };
        let is_leaving = task.probation.is_behind && (target.settles_at().is_some() || target.is_committing());
        task.probation.is_behind = is_leaving || matches!(target.hold, Some(Hold::Crashed { .. }));
        task.advance(gate, alarm, &mut self.out);
        alarm.again |= task.probation.failure.is_some();
    }

    fn review_barriers(&mut self, alarm: &mut Alarm) {
        if self.barriers.is_empty() {
            return;
        }
        // A target behind a barrier has committed its part, and commits no more until that falls.
        let is_moving = |it: &Target| {
            !it.is_held() && it.obstacles.commit_errors().next().is_none() && !self.barriers.contains_key(&it.id)
        };
        let moving: Vec<_> = self.targets.iter().map(is_moving).collect();
        let is_moving = |template| self.target_of.get(&template).is_some_and(|place| moving[*place]);
        let before = self.barriers.len();
        self.barriers.retain(|_, barrier| barrier.review(&self.templates, &self.watches, is_moving, alarm));
        alarm.again |= self.barriers.len() < before;
    }

    fn roll_back_if_failed(&mut self, alarm: &mut Alarm) {
        let Some(failure) =
            self.task.as_mut().and_then(|task| task.probation.failure.take()).filter(|_| self.ending.is_none())
        else {
            return;
        };
        let Some(target) = self.targets.iter_mut().find(|target| target.group.is_main) else { return };
        let (bad, good) = (failure.bad.generation, failure.good.generation);
        let message = format!(
            "the task {} on generation {bad}; rolling back to generation {good}, and staying behind until the output changes",
            failure.how
        );
        self.out.error(Topic::Task, message);
        target.earlier.blame(bad);
        let hold = match target.hold.take() {
            Some(Hold::Paused(pause)) => Hold::Paused(Pause { rolled_back_to: Some(good), ..pause }),
            _ => Hold::Crashed {
                rolled_back_to: good,
                since: self.now,
                rejected: failure.bad.outputs().cloned().collect(),
            },
        };
        target.roll_back(&failure.good.outputs().cloned().collect::<Vec<_>>(), hold, &mut self.templates, self.now);
        target.output_changed(self.now, &self.templates, &self.config, &mut self.out);
        alarm.again = true;
    }

    fn splay(&self, spec: &config::Template) -> Duration {
        spec.splay.unwrap_or(self.config.splay)
    }
}
