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
}

#[derive(Default)]
pub struct Reference {
    histories: BTreeMap<String, History>,
    registry: Registry,
    empty_for: Option<u32>,
    pub shown: String,
}

impl Reference {
    pub fn new(registry: &Registry) -> Self {
        let mut reference = Self::default();
        reference.observe(registry);
        reference.histories.values_mut().for_each(|history| history.shown = history.status == Some(Status::Passing));
        reference.judge();
        reference
    }

    pub fn observe(&mut self, registry: &Registry) {
        registry.keys().for_each(|id| _ = self.histories.entry(id.clone()).or_default());
        for (id, history) in &mut self.histories {
            let status = registry.get(id).map(|(status, _)| *status);
            let kind = |status: Option<Status>| status.map(|status| status == Status::Passing);
            if kind(status) != kind(history.status) {
                (history.age, history.came_passing) = (0, history.status.is_none());
            }
            history.shown &= status.is_some_and(|status| status != Status::Maintenance);
            history.status = status;
        }
        self.registry.clone_from(registry);
        self.judge();
    }

    /// Lets up to `most` steps pass, as far as the next at which a counter could reach a limit, and returns how many.
    pub fn step(&mut self, most: u32) -> u32 {
        // Every limit is a multiple of `RISE`.
        let counters = self.histories.values().map(|history| history.age).chain(self.empty_for);
        let steps = counters.map(|count| RISE - count % RISE).fold(most, u32::min);
        self.empty_for.iter_mut().for_each(|count| *count += steps);
        self.histories.values_mut().for_each(|history| history.age += steps);
        self.judge();
        steps
    }

    fn judge(&mut self) {
        let has_risen = |it: &History| it.status == Some(Status::Passing) && (!it.came_passing || it.age >= RISE);
        for history in self.histories.values_mut() {
            let failing = history.status.is_some_and(|status| status != Status::Passing);
            if failing && history.shown && history.age >= FALL {
                (history.shown, history.falls) = (false, history.falls + 1);
            }
            if !failing && history.age >= FORGIVEN {
                history.falls = 0;
            }
            let penalty = if history.falls < 2 { 0 } else { (RISE << (history.falls - 2).min(10)).min(MAX_PENALTY) };
            history.shown |= has_risen(history) && history.age >= penalty;
        }
        if !self.histories.values().any(|history| history.shown) {
            self.histories.values_mut().for_each(|history| history.shown = has_risen(history));
        }
        if self.histories.values().any(|history| history.shown) {
            let shown = self.histories.iter().filter(|(_, history)| history.shown);
            self.shown = shown.map(|(id, _)| format!("{id}:{}", self.registry[id].1)).collect::<Vec<_>>().join(",");
            self.empty_for = None;
        } else if *self.empty_for.get_or_insert(0) >= HOLD {
            self.shown.clear();
        }
    }
}
