//! The damping table, written a second time as plainly as can be: counters that step with the clock.

use std::collections::BTreeMap;

use crate::model::Status;

/// Histories change only on whole steps of a tenth of a second. These are the default rules, in steps.
const RISE: u32 = 20;
const FALL: u32 = 20;
const HOLD: u32 = 600;
const MAX_PENALTY: u32 = 1200;
const FORGIVEN: u32 = 3000;

/// Each registered instance's status and port, by id.
pub type Registry = BTreeMap<String, (Status, u16)>;

#[derive(Default)]
struct History {
    status: Option<Status>,
    /// Steps since it last began to pass, to fail, or to be unregistered.
    age: u32,
    shown: bool,
    came_passing: bool,
    falls: u32,
    /// Once a mass failure has spared it: the steps left of that, and those that it has to follow another's return.
    spared: Option<(u32, u32)>,
}

#[derive(Default)]
pub struct Reference {
    histories: BTreeMap<String, History>,
    registry: Registry,
    /// In percent.
    floor: usize,
    /// Steps since instances were first held because none passes, and because too few do.
    held_for: [Option<u32>; 2],
    pub shown: String,
}

impl Reference {
    pub fn new(registry: &Registry, floor: usize) -> Self {
        let mut reference = Self { floor, ..Self::default() };
        reference.observe(registry);
        reference.histories.values_mut().for_each(|history| history.shown = history.status == Some(Status::Passing));
        reference.judge();
        reference
    }

    pub fn observe(&mut self, registry: &Registry) {
        registry.keys().for_each(|id| _ = self.histories.entry(id.clone()).or_default());
        let mut recovering = false;
        for (id, history) in &mut self.histories {
            let status = registry.get(id).map(|(status, _)| *status);
            let kind = |status: Option<Status>| status.map(|status| status == Status::Passing);
            if kind(status) != kind(history.status) {
                (history.age, history.came_passing) = (0, history.status.is_none());
            }
            history.shown &= status.is_some_and(|status| status != Status::Maintenance);
            history.status = status;
            if history.spared.take_if(|_| status != Some(Status::Critical)).is_some() {
                recovering |= history.shown;
            }
        }
        for (left, grace) in self.histories.values_mut().filter_map(|it| it.spared.as_mut()).filter(|_| recovering) {
            *grace = FALL.min(*left);
        }
        self.registry.clone_from(registry);
        self.judge();
    }

    /// Lets up to `most` steps pass, as far as the next at which a counter could reach a limit, and returns how many.
    pub fn step(&mut self, most: u32) -> u32 {
        // Every limit is a multiple of `RISE`.
        let counters = self.histories.values().map(|history| history.age).chain(self.held_for.into_iter().flatten());
        let steps = counters.map(|count| RISE - count % RISE).fold(most, u32::min);
        let graces = self.histories.values().filter_map(|it| Some(it.spared?.1)).filter(|grace| *grace > 0);
        let steps = graces.fold(steps, u32::min);
        self.held_for.iter_mut().flatten().for_each(|count| *count += steps);
        for (left, grace) in self.histories.values_mut().filter_map(|it| it.spared.as_mut()) {
            (*left, *grace) = (left.saturating_sub(steps), grace.saturating_sub(steps));
        }
        self.histories.values_mut().for_each(|history| history.age += steps);
        self.judge();
        steps
    }

    fn judge(&mut self) {
        let has_risen = |it: &History| it.status == Some(Status::Passing) && (!it.came_passing || it.age >= RISE);
        for history in self.histories.values_mut() {
            let failing = history.status.is_some_and(|status| status != Status::Passing);
            if !failing && history.age >= FORGIVEN {
                history.falls = 0;
            }
            let penalty = if history.falls < 2 { 0 } else { (RISE << (history.falls - 2).min(10)).min(MAX_PENALTY) };
            history.shown |= has_risen(history) && history.age >= penalty;
        }
        let count =
            |this: &Self, test: &dyn Fn(&History) -> bool| this.histories.values().filter(|it| test(it)).count();
        let passes = |it: &History| it.shown && it.status == Some(Status::Passing);
        let is_due = |it: &History| {
            it.shown
                && !passes(it)
                && it.age >= FALL
                && it.spared.is_none_or(|(left, grace)| grace == 0 || grace == left)
        };
        let registered = count(self, &|it| it.status.is_some_and(|status| status != Status::Maintenance));
        let floor = (registered * self.floor).div_ceil(100);
        let any_due = count(self, &is_due) > 0;
        if count(self, &|it| it.shown && it.spared.is_none() && !is_due(it)) < floor.max(1)
            || any_due && count(self, &passes) < floor.max(1)
        {
            self.histories.values_mut().for_each(|history| history.shown |= has_risen(history));
        }
        let passing = count(self, &passes);
        for (held_for, applies) in self.held_for.iter_mut().zip([passing == 0, passing < floor]) {
            *held_for = held_for.or(any_due.then_some(0)).filter(|_| applies);
        }
        let left = self.held_for.iter().flatten().map(|steps| HOLD.saturating_sub(*steps)).max().unwrap_or(0);
        for history in self.histories.values_mut().filter(|history| is_due(history)) {
            history.spared = (left > 0).then_some((left, 0));
            if left == 0 {
                (history.shown, history.falls) = (false, history.falls + 1);
            }
        }
        if self.histories.values().any(|history| history.shown) {
            let shown = self.histories.iter().filter(|(_, history)| history.shown);
            self.shown = shown.map(|(id, _)| format!("{id}:{}", self.registry[id].1)).collect::<Vec<_>>().join(",");
        } else if !self.shown.is_empty() && *self.held_for[0].get_or_insert(0) >= HOLD {
            self.shown.clear();
        }
    }
}
