//! The damping table, written a second time as plainly as can be: counters that step with the clock.

use std::collections::BTreeMap;

use crate::model::Status;

/// Histories change only on whole steps of a tenth of a second. These are the default rules, in steps.
const RISE: u32 = 20;
const FALL: u32 = 20;
const HOLD: u32 = 600;
const MAX_PENALTY: u32 = 1200;
const FORGIVEN: u32 = 3000;
const ECHO: u32 = 300;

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
    /// The step at which it was deregistered while shown; then the one at which it was back, and after how many.
    left_at: Option<u32>,
    returned: Option<(u32, u32)>,
    /// The step until which it is taken to be restarting.
    restarting_until: u32,
    port: u16,
}

impl History {
    /// One that is restarting counts as passing while it is not registered.
    fn passes(&self) -> bool {
        self.shown && self.status.is_none_or(|status| status == Status::Passing)
    }
}

#[derive(Default)]
pub struct Reference {
    histories: BTreeMap<String, History>,
    now: u32,
    /// How many are in `shown`.
    listed: usize,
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
            if status.is_none() && history.status.is_some() && history.shown {
                if let Some((at, away)) = history.returned
                    && history.passes()
                    && self.now < at + ECHO
                    && self.listed > 1
                {
                    history.restarting_until = self.now + HOLD.min(2 * away);
                }
                history.shown = self.listed > 1 && self.now < history.restarting_until;
                history.left_at = if history.shown { history.left_at } else { Some(self.now) };
            }
            if kind(status) != kind(history.status) {
                if history.shown && status == Some(Status::Passing) && self.now < history.restarting_until {
                    history.returned = history.returned.map(|(_, away)| (self.now, away));
                }
                (history.age, history.came_passing) = (0, history.status.is_none());
            }
            history.shown &= status != Some(Status::Maintenance);
            history.status = status;
            history.port = registry.get(id).map_or(history.port, |(_, port)| *port);
            if history.spared.take_if(|_| status != Some(Status::Critical)).is_some() {
                recovering |= history.shown && status.is_some();
            }
        }
        for (left, grace) in self.histories.values_mut().filter_map(|it| it.spared.as_mut()).filter(|_| recovering) {
            *grace = FALL.min(*left);
        }
        self.judge();
    }

    /// Lets up to `most` steps pass, as far as the next at which a counter could reach a limit, and returns how many.
    pub fn step(&mut self, most: u32) -> u32 {
        // Every limit is a multiple of `RISE`.
        let counters = self.histories.values().map(|history| history.age).chain(self.held_for.into_iter().flatten());
        let steps = counters.map(|count| RISE - count % RISE).fold(most, u32::min);
        let graces = self.histories.values().filter_map(|it| Some(it.spared?.1)).filter(|grace| *grace > 0);
        let restarts = self.histories.values().map(|it| it.restarting_until.saturating_sub(self.now));
        let steps = graces.chain(restarts.filter(|left| *left > 0)).fold(steps, u32::min);
        self.now += steps;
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
        let now = self.now;
        for history in self.histories.values_mut() {
            if history.shown && history.status.is_none() && now >= history.restarting_until {
                (history.shown, history.left_at, history.age) = (false, Some(now), 0);
            }
            let failing = history.status.is_some_and(|status| status != Status::Passing);
            if !failing && history.age >= FORGIVEN {
                history.falls = 0;
            }
            let penalty = if history.falls < 2 { 0 } else { (RISE << (history.falls - 2).min(10)).min(MAX_PENALTY) };
            history.shown |= has_risen(history) && history.age >= penalty;
        }
        let count =
            |this: &Self, test: &dyn Fn(&History) -> bool| this.histories.values().filter(|it| test(it)).count();
        let passes = History::passes;
        let is_due = |it: &History| {
            it.shown
                && !passes(it)
                && it.age >= FALL
                && now >= it.restarting_until
                && it.spared.is_none_or(|(left, grace)| grace == 0 || grace == left)
        };
        let registered = count(self, &|it| it.status.map_or(it.shown, |status| status != Status::Maintenance));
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
        for history in self.histories.values_mut().filter(|it| it.shown && it.status == Some(Status::Passing)) {
            if let Some(away) = history.left_at.take().map(|left_at| now - left_at).filter(|away| *away < HOLD) {
                history.returned = Some((now, away));
            }
        }
        if self.histories.values().any(|history| history.shown) {
            let shown = self.histories.iter().filter(|(_, history)| history.shown);
            let shown: Vec<_> = shown.map(|(id, history)| format!("{id}:{}", history.port)).collect();
            (self.shown, self.listed) = (shown.join(","), shown.len());
        } else if !self.shown.is_empty() && *self.held_for[0].get_or_insert(0) >= HOLD {
            self.shown.clear();
            self.listed = 0;
        }
    }
}
