//! Fits the engine to a config, at start and at each reload. What did not change keeps its watches and its history.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};

use super::command::CommandState;
use super::event::{Effect, Topic};
use super::id::{TargetId, TemplateId};
use super::stored::{BY_ROLLBACK, StoredPause};
use super::target::{Hold, Pause, Target};
use super::template::TemplateState;
use super::{Engine, grouping};
use crate::config::Config;

impl Engine {
    pub(super) fn reconfigure_if_due(&mut self) {
        if self.next_config.is_none() && self.next_groups {
            self.next_groups = !self.groups().iter().eq(self.targets.iter().map(|it| &it.group));
        }
        if self.targets.iter().any(Target::is_publishing) {
            return;
        }
        if let Some(config) = self.next_config.take() {
            self.reconfigure(*config);
        } else if self.next_groups {
            self.regroup();
        }
    }

    fn groups(&self) -> Vec<grouping::TemplateGroup> {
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

    /// Leaves them in the order of the config, with those that it has dropped and that still run at the end.
    fn replace_runners(&mut self) {
        let mut old: HashMap<_, _> = self.runners.drain(..).map(|it| (it.command.clone(), it)).collect();
        let mut places = HashMap::default();
        for command in self.config.templates.iter().filter_map(|spec| spec.command.as_ref()) {
            places.entry(command).or_insert_with(|| {
                self.runners.push(old.remove(command).unwrap_or_else(|| CommandState::new(command.clone())));
                self.runners.len() - 1
            });
        }
        let owed: HashSet<_> = old.values_mut().flat_map(CommandState::give_up).map(|spec| spec.place()).collect();
        for spec in self.order.iter().filter_map(|id| Some(&self.templates.get(id)?.spec)) {
            // The new command may be the correction of one that kept failing.
            if let Some(command) = spec.command.as_ref().filter(|_| owed.contains(&spec.place())) {
                self.runners[places[command]].owe(spec.clone(), self.now);
            }
        }
        self.runners.extend(old.into_values().filter(|runner| runner.running.is_some()));
    }

    fn replace_templates(&mut self) {
        let mut unclaimed: HashMap<_, Vec<_>> = HashMap::default();
        for old in std::mem::take(&mut self.order).iter().filter_map(|id| self.templates.get(id)) {
            unclaimed.entry(old.spec.place()).or_default().push(old);
        }
        let mut fresh = Vec::new();
        for spec in &self.config.templates {
            let same =
                unclaimed.get_mut(&spec.place()).and_then(|old| old.extract_if(.., |it| *it.spec == *spec).next());
            self.order.push(same.map(|old| old.id).unwrap_or_else(|| {
                let picks = self.picks.remove(&spec.place()).unwrap_or_default();
                fresh.push(TemplateState::new(TemplateId(self.out.next_id()), spec.clone(), picks, self.now));
                fresh[fresh.len() - 1].id
            }));
        }
        let unclaimed: BTreeSet<_> = unclaimed.into_values().flatten().map(|old| old.id).collect();
        let reloading = !self.targets.is_empty();
        self.with_watches(|watches, templates, cx| {
            let retired: Vec<_> = unclaimed.iter().filter_map(|id| templates.remove(id)).collect();
            let by_place: HashMap<_, _> = retired.iter().map(|old| (old.spec.place(), old)).collect();
            for mut template in fresh {
                template.edited = reloading;
                if let Some(old) = by_place.get(&template.spec.place()) {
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
        let mut old: Vec<_> = self.targets.drain(..).map(Some).collect();
        let (mut by_name, mut by_place) = (HashMap::default(), HashMap::default());
        let mut paused = HashMap::default();
        for (index, Target { group, hold, .. }) in old.iter().flatten().enumerate() {
            if let Some(Hold::Paused(pause)) = hold {
                paused.extend(group.places.iter().map(|place| (place.clone(), pause.clone())));
            }
            by_name.insert(group.name.clone(), index);
            by_place.extend(group.places.iter().map(|place| (place.clone(), index)));
        }
        // A new target joins a pause of them all.
        let all_paused =
            old.iter().flatten().map(|it| paused.get(it.group.places.first()?)).collect::<Option<Vec<_>>>();
        let common = all_paused
            .and_then(|all| Some(Pause { rolled_back_to: None, pinned: Vec::new(), ..(*all.first()?).clone() }));
        // A target is known again by its name, or else by a destination, so an edit of its command does not end it.
        let named: Vec<_> = groups.iter().map(|group| old[*by_name.get(&group.name)?].take()).collect();
        for (group, named) in groups.into_iter().zip(named) {
            let known = named.or_else(|| group.places.iter().find_map(|place| old[*by_place.get(place)?].take()));
            let mut target = known.unwrap_or_else(|| {
                let generation = [&group.name, &group.former_name].into_iter().find_map(|it| self.generations.get(it));
                let mut target = Target::new(
                    TargetId(self.out.next_id()),
                    group.clone(),
                    generation.copied().unwrap_or(0),
                    self.variable_budget,
                );
                let started = target.templates(&self.templates).any(|template| template.live().is_some());
                target.started = started;
                target
            });
            let inherited = group.places.iter().find_map(|place| paused.get(place)).cloned();
            let pause = inherited.or_else(|| common.clone()).or_else(|| self.restore_pause(&group.name));
            target.hold = target.hold.or(pause.map(Hold::Paused));
            target.regroup(group);
            target.output_changed(self.now, &self.templates, &self.config, &mut self.out);
            self.targets.push(target);
        }
        self.targets.iter().for_each(|target| _ = self.generations.remove(&target.group.former_name));
        for mut target in old.into_iter().flatten() {
            target.abandon(&mut self.templates);
            self.generations.insert(target.group.name, target.generation);
        }
        self.index_targets();
    }

    fn restore_pause(&mut self, target: &str) -> Option<Pause> {
        let StoredPause { by, left, rolled_back_to, answers } =
            self.pauses.remove(target).filter(|_| !self.config.once)?;
        // Which output failed is not stored. So the good one gets time to prove itself, and then the newest is tried.
        let left = if by == BY_ROLLBACK { Some(self.config.task.as_ref()?.rollback?.saturating_mul(2)) } else { left };
        if left.is_some_and(|left| left.is_zero()) {
            return None;
        }
        let lacks_secrets = rolled_back_to.is_some() && self.config.state.as_ref().is_some_and(|it| !it.with_secrets);
        let secrets = if lacks_secrets { "; without --state-secrets, any secret in it is read anew" } else { "" };
        let message = format!("{target} is still paused, as {by} asked before becalm was restarted{secrets}");
        self.out.warn(Topic::Control, message);
        let until = left.map(|left| self.now.saturating_add(left));
        Some(Pause { by, since: self.now, until, rolled_back_to, pinned: answers })
    }

    fn index_targets(&mut self) {
        self.target_of.clear();
        let mut by_command = HashMap::default();
        for (place, target) in self.targets.iter().enumerate() {
            for template in target.templates(&self.templates) {
                self.target_of.insert(template.id, place);
                by_command.extend(template.spec.command.as_ref().map(|command| (command, place)));
            }
        }
        self.runners.iter_mut().for_each(|runner| runner.target = by_command.get(&runner.command).copied());
    }
}
