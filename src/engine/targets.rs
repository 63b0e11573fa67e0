//! The table of targets, and how each is known again after a reload or a restart of becalm.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};

use foldhash::HashMap;

use super::event::{Outbox, Topic};
use super::grouping::{self, TemplateGroup};
use super::id::{TargetId, TemplateId};
use super::pin::{Pin, PinReason};
use super::stored::StoredPin;
use super::target::Target;
use super::template::Templates;
use super::time::{Alarm, Time};
use super::watches::Watches;
use crate::config::Config;
use crate::model::CollectSorted;

/// Of targets that have left the config, and may come back.
const MOST_COUNTERS: usize = 1000;

#[derive(Default)]
pub struct Targets {
    list: Vec<Target>,
    /// The index in `list` of each template's target.
    indices: HashMap<TemplateId, usize>,
    by_id: HashMap<TargetId, usize>,
    by_name: HashMap<String, usize>,
    /// The indices of those whose files nothing acts on.
    plain: Vec<usize>,
    /// Some target has new files, which the validator of one that has not started may have missed.
    pub has_new_files: bool,
    /// The last generation of targets that are not in `list`, by name.
    counters: BTreeMap<String, u64>,
    /// Those of an earlier run, until the targets are made.
    stored_pins: Vec<StoredPin>,
    /// How many bytes of rendered variables the task can be started with.
    variable_budget: usize,
}

impl Targets {
    pub fn new(counters: BTreeMap<String, u64>, stored_pins: Vec<StoredPin>, variable_budget: usize) -> Self {
        Self { counters, stored_pins, variable_budget, ..Self::default() }
    }

    pub fn index_with_id(&self, id: TargetId) -> Option<usize> {
        self.by_id.get(&id).copied()
    }

    pub fn named(&self, name: &str) -> Option<&Target> {
        self.by_name.get(name).map(|index| &self.list[*index])
    }

    /// Those whose files nothing acts on.
    pub fn plain(&self) -> impl Iterator<Item = &Target> {
        self.plain.iter().map(|index| &self.list[*index])
    }

    pub fn index_of(&self, template: TemplateId) -> Option<usize> {
        self.indices.get(&template).copied()
    }

    pub fn main(&self) -> Option<&Target> {
        self.iter().find(|target| target.group.is_main)
    }

    /// The last generation of each target that there is or has been.
    pub fn counters(&self) -> BTreeMap<String, u64> {
        let present = self.iter().map(|target| (target.group.name.clone(), target.generation));
        self.counters.clone().into_iter().chain(present).collect_sorted()
    }

    /// Whether a pass has shown that templates belong together in another way.
    pub fn needs_regrouping(&self, config: &Config, templates: &Templates) -> bool {
        !grouping::group(config, templates).iter().eq(self.iter().map(|target| &target.group))
    }

    pub fn regroup(&mut self, config: &Config, templates: &mut Templates, now: Time, out: &mut Outbox) {
        let groups = grouping::group(config, templates);
        let mut pins: Vec<_> = groups.iter().map(|_| Vec::new()).collect();
        let finder = GroupFinder::new(&groups);
        for stored in std::mem::take(&mut self.stored_pins) {
            for index in finder.find(&stored.places, &stored.target) {
                let pin = restore(&stored, &groups[index].name, config, now, out);
                pins[index].extend(pin.map(|pin| (pin, stored.refused.clone())));
            }
        }
        // An operator's pins follow the templates. A new target joins a pause of all the others.
        let are_all_paused = self.iter().all(|target| target.pins.is_paused());
        let common = if are_all_paused { self.first().and_then(|target| target.pins.whole.as_ref()) } else { None };
        for target in self.iter() {
            for pin in target.pins.iter().filter(|pin| pin.reason.by().is_some()) {
                for index in finder.find(&target.group.places, "") {
                    pins[index].push((pin.copy(), target.pins.doubts.refused().cloned().collect()));
                }
            }
        }
        for pins in &mut pins {
            pins.extend(common.map(|pin| (Pin { generation: None, answers: Vec::new(), ..pin.copy() }, Vec::new())));
        }
        // A target is known again by its name, or else by a destination, so an edit of its command does not end it.
        let mut known: Vec<Option<Target>> = groups.iter().map(|_| None).collect();
        let mut old: Vec<_> = std::mem::take(&mut self.list);
        old.sort_by_cached_key(|target| !finder.by_name.contains_key(&*target.group.name));
        for mut target in old {
            let by_name = finder.by_name.get(&*target.group.name).copied();
            match by_name.into_iter().chain(finder.find(&target.group.places, "")).find(|index| known[*index].is_none())
            {
                Some(index) => known[index] = Some(target),
                None => {
                    target.abandon(templates);
                    self.counters.insert(target.group.name, target.generation);
                }
            }
        }
        self.indices.clear();
        while self.counters.len() > groups.len() + MOST_COUNTERS {
            self.counters.pop_first();
        }
        for ((group, known), pins) in groups.into_iter().zip(known).zip(pins) {
            let mut target = known.unwrap_or_else(|| {
                let generation = self.counters.get(&group.name).copied().unwrap_or(0);
                let mut target = Target::new(TargetId(out.next_id()), group.clone(), generation);
                let started = target.templates(templates).any(|template| template.live().is_some());
                target.started = started;
                target
            });
            self.indices.extend(group.templates.iter().map(|id| (*id, self.list.len())));
            for pin in pins {
                target.inherit(pin, now, templates);
            }
            target.configure(group, config, self.variable_budget, templates, out);
            self.list.push(target);
        }
        self.by_id = self.list.iter().enumerate().map(|(index, target)| (target.id, index)).collect();
        self.by_name = self.list.iter().enumerate().map(|(index, target)| (target.group.name.clone(), index)).collect();
        self.plain = (0..self.list.len()).filter(|index| !self.list[*index].group.has_consumer).collect();
    }

    /// Lifts the barriers that no longer stand.
    pub fn review_barriers(&mut self, templates: &Templates, watches: &Watches, alarm: &mut Alarm) {
        if self.iter().all(|target| target.barrier.is_none()) {
            return;
        }
        // A target behind a barrier has committed its part, and commits no more until that falls.
        let is_moving = |it: &Target| {
            (it.pins.hold().is_none() || !it.started) && it.commit_error().is_none() && it.barrier.is_none()
        };
        let moving: Vec<_> = self.iter().map(is_moving).collect();
        let is_moving = |template| self.indices.get(&template).is_some_and(|index| moving[*index]);
        for target in &mut self.list {
            alarm.again |=
                target.barrier.take_if(|barrier| !barrier.review(templates, watches, is_moving, alarm)).is_some();
        }
    }
}

impl Deref for Targets {
    type Target = [Target];

    fn deref(&self) -> &[Target] {
        &self.list
    }
}

impl DerefMut for Targets {
    fn deref_mut(&mut self) -> &mut [Target] {
        &mut self.list
    }
}

/// Gives the indices of groups.
struct GroupFinder<'a> {
    by_name: HashMap<&'a str, usize>,
    by_place: HashMap<&'a str, usize>,
}

impl<'a> GroupFinder<'a> {
    fn new(groups: &'a [TemplateGroup]) -> Self {
        let mut finder = Self { by_name: HashMap::default(), by_place: HashMap::default() };
        for (index, group) in groups.iter().enumerate() {
            finder.by_name.insert(&group.name, index);
            finder.by_place.extend(group.places.iter().map(|place| (place.as_str(), index)));
        }
        finder
    }

    /// Those that have one of `places`, or else the one called `name`.
    fn find(&self, places: &[String], name: &str) -> Vec<usize> {
        let mut found: Vec<_> = places.iter().filter_map(|place| self.by_place.get(place.as_str()).copied()).collect();
        found.sort_unstable();
        found.dedup();
        if found.is_empty() { self.by_name.get(name).copied().into_iter().collect() } else { found }
    }
}

fn restore(stored: &StoredPin, name: &str, config: &Config, now: Time, out: &mut Outbox) -> Option<Pin> {
    let StoredPin { reason, generation, answers, .. } = stored.clone();
    // Which output failed is not stored. So the good one gets time to prove itself, and then the newest is tried.
    let left = if reason == PinReason::Crashed {
        Some(config.task.as_ref()?.rollback?.saturating_mul(2))
    } else {
        stored.until
    };
    if config.once || left.is_some_and(|left| left.is_zero()) {
        return None;
    }
    let lacks_secrets = generation.is_some() && config.state.as_ref().is_none_or(|it| !it.with_secrets);
    let secrets = if lacks_secrets { "; without --state-secrets, any secret in it is read anew" } else { "" };
    let message = match (&reason, answers.first()) {
        (PinReason::Paused { by }, _) => {
            format!("{name} is still paused, as {by} asked before becalm was restarted{secrets}")
        }
        (PinReason::Crashed, _) => {
            format!("{name} is still rolled back, as its task failed before becalm was restarted{secrets}")
        }
        (PinReason::Pinned { by }, Some(pinned)) => {
            format!("{} is still pinned for {name}, as {by} asked before becalm was restarted", pinned.query)
        }
        (PinReason::Pinned { by }, None) => {
            out.warn(
                Topic::Control,
                format!("the pin that {by} set for {name} has ended, as only --state-secrets stores a secret"),
            );
            return None;
        }
        (PinReason::Kept { .. }, Some(_)) => String::new(),
        _ => return None,
    };
    if !message.is_empty() {
        out.warn(Topic::Control, message);
    }
    Some(Pin { until: left.map(|left| now.saturating_add(left)), generation, answers, ..Pin::new(reason, now) })
}
