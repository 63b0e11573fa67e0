//! Fits the engine to a config, at start and at each reload. What did not change keeps its watches and its history.

use super::command::CommandState;
use super::event::{Effect, TargetId, TemplateId};
use super::target::Target;
use super::template_state::TemplateState;
use super::{Engine, grouping};
use crate::config::Config;

impl Engine {
    pub(super) fn reconfigure_if_due(&mut self) {
        if self.next_config.is_none() && self.next_groups {
            self.next_groups = !self.groups().iter().all(|group| self.targets.iter().any(|it| it.group == *group));
        }
        if self.targets.iter().any(Target::is_committing) {
            return;
        }
        if let Some(config) = self.next_config.take() {
            self.reconfigure(*config);
        } else if self.next_groups {
            self.regroup();
        }
    }

    fn groups(&self) -> Vec<grouping::Group> {
        grouping::group(&self.config, &self.order, &self.templates)
    }

    fn reconfigure(&mut self, config: Config) {
        let old = std::mem::replace(&mut self.config, config);
        if old.damping != self.config.damping {
            self.with_watches(|watches, _, cx| watches.change_rules(cx));
        }
        self.replace_templates();
        self.replace_runners();
        let before: Vec<_> =
            self.targets.iter().filter(|it| it.group.is_main).flat_map(|it| it.group.templates.clone()).collect();
        self.regroup();
        if let Some((task, spec)) = self.task.as_mut().zip(self.config.task.as_ref()) {
            let other_program = task.spec.argv != spec.argv || task.spec.inherit != spec.inherit;
            task.spec = spec.clone().into();
            for target in self.targets.iter_mut().filter(|target| target.group.is_main && target.started) {
                target.reconfigured |= other_program || target.group.templates != before;
            }
        }
    }

    fn replace_runners(&mut self) {
        let commands: Vec<_> = self.config.templates.iter().filter_map(|spec| spec.command.as_ref()).collect();
        let dropped = self.runners.iter_mut().filter(|runner| !commands.contains(&&runner.command));
        let debts: Vec<_> = dropped.flat_map(CommandState::give_up).collect();
        self.runners.retain(|runner| runner.running.is_some() || commands.contains(&&runner.command));
        for template in self.order.iter().filter_map(|id| self.templates.get(id)) {
            let Some(command) = &template.spec.command else { continue };
            let place = self.runners.iter().position(|runner| runner.command == *command).unwrap_or_else(|| {
                self.runners.push(CommandState::new(command.clone()));
                self.runners.len() - 1
            });
            // The new command may be the correction of one that kept failing.
            if debts.iter().any(|debt| debt.has_place_of(&template.spec)) {
                self.runners[place].owe(template.spec.clone(), self.now);
            }
        }
    }

    fn replace_templates(&mut self) {
        let mut unclaimed = std::mem::take(&mut self.order);
        let mut fresh = Vec::new();
        for spec in &self.config.templates {
            let same = unclaimed.iter().position(|id| self.templates.get(id).is_some_and(|old| *old.spec == *spec));
            self.order.push(same.map(|place| unclaimed.remove(place)).unwrap_or_else(|| {
                let template = TemplateState::new(TemplateId(self.out.next_id()), spec.clone(), self.now);
                fresh.push(template);
                fresh[fresh.len() - 1].id
            }));
        }
        let reloading = !self.targets.is_empty();
        self.with_watches(|watches, templates, cx| {
            let retired: Vec<_> = unclaimed.iter().filter_map(|id| templates.remove(id)).collect();
            for mut template in fresh {
                template.edited = reloading;
                if let Some(old) = retired.iter().find(|old| old.spec.has_place_of(&template.spec)) {
                    template.succeed(old, watches, cx);
                }
                templates.insert(template.id, template);
            }
            for mut old in retired {
                cx.out.push(Effect::Forget(old.id));
                old.stop_reading(watches, cx);
            }
        });
    }

    fn regroup(&mut self) {
        self.next_groups = false;
        let groups = self.groups();
        let mut old = std::mem::take(&mut self.targets);
        for group in groups {
            let known = old.iter().position(|target| target.group.name == group.name).map(|place| old.remove(place));
            let generation = self.generations.get(&group.name).copied().unwrap_or(0);
            let mut target = known.unwrap_or_else(|| {
                let mut target = Target::new(TargetId(self.out.next_id()), group.clone(), generation);
                let started = target.templates(&self.templates).any(|template| template.live().is_some());
                target.started = started;
                target
            });
            target.group = group;
            target.output_changed(self.now, &self.templates, &self.config, self.variable_budget, &mut self.out);
            self.targets.push(target);
        }
        self.generations.extend(old.into_iter().map(|target| (target.group.name, target.generation)));
    }
}
