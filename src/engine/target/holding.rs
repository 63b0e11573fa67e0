//! When a target gains and loses its pins.

use std::cell::LazyCell;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::Target;
use crate::config::Config;
use crate::engine::cause;
use crate::engine::event::{Outbox, Topic};
use crate::engine::grouping::TemplateGroup;
use crate::engine::output::{Contents, RenderedOutput};
use crate::engine::pin::{self, Doubts, Fixed, NewSecret, Pin, PinReason, Present};
use crate::engine::template::{TemplateState, Templates};
use crate::engine::time::{Alarm, Time};
use crate::engine::variables::Requirements;
use crate::model::Answer;

impl Target {
    /// Takes its part of a config. `budget` is how many bytes of variables the task can be started with.
    pub fn configure(
        &mut self,
        group: TemplateGroup,
        config: &Config,
        budget: usize,
        templates: &Templates,
        out: &mut Outbox,
    ) {
        if group.templates != self.group.templates {
            self.cancel_commit();
        }
        self.program = if group.is_main { config.task.clone().map(Arc::new) } else { None };
        self.requirements = group.is_main.then(|| Requirements { names: config.require.clone(), budget });
        self.group = group;
        if !self.group.is_main {
            self.env_error = None;
        }
        self.pins.whole.take_if(|pin| pin.reason == PinReason::Stuck);
        let own = self.group.templates.iter().filter_map(|id| templates.get(id));
        let keeping: Vec<_> = own.clone().filter(|it| it.keeps()).map(|it| it.spec.place()).collect();
        self.pins.single.retain(|pin| pin.answers.iter().flat_map(|it| &it.place).all(|place| keeping.contains(place)));
        self.pins.searches.retain(|place, _| keeping.contains(place));
        if let Some(fixed) = self.pins.fixed_mut() {
            *fixed = Fixed::new(fixed.base(), own, out);
        }
        self.effective.is_outdated = true;
    }

    /// Takes on a pin of an earlier run or of another target, unless it has such a one.
    pub fn inherit(&mut self, (pin, refused): (Pin, Vec<NewSecret>), now: Time, templates: &mut Templates) {
        if pin.reason.is_pause_or_rollback() {
            if !self.pins.is_paused() {
                refused.into_iter().for_each(|secret| self.pins.doubts.refuse(secret, None));
                self.set_whole_pin(Some(pin), now, templates);
            }
        } else if !self.pins.single.iter().any(|own| own.reason == pin.reason && own.answers == pin.answers) {
            self.pins.single.push(pin);
            self.invalidate(now, templates);
        }
    }

    /// Replaces the whole pin.
    pub fn set_whole_pin(&mut self, pin: Option<Pin>, now: Time, templates: &mut Templates) {
        let old = std::mem::replace(&mut self.pins.whole, pin);
        if old.is_some_and(|old| !old.answers.is_empty()) {
            self.invalidate(now, templates);
        }
        if self.pins.whole.is_none() {
            self.crashed_on = None;
        }
        self.timing.changed_at = now;
        self.timing.differs_since = None;
        self.effective.is_outdated = true;
    }

    /// Holds it where it is, or where a rollback is taking it.
    pub fn pause(&mut self, by: &str, until: Option<Time>, now: Time, templates: &mut Templates) {
        let mut pin = Pin { until, ..Pin::new(PinReason::Paused { by: by.to_owned() }, now) };
        match self.pins.whole.take_if(|old| old.reason != PinReason::Stuck) {
            Some(Pin { generation, answers, fixed, is_applied, .. }) => {
                pin = Pin { generation, answers, fixed, is_applied, ..pin };
            }
            None => self.cancel_commit(),
        }
        self.set_whole_pin(Some(pin), now, templates);
    }

    /// Ends a pause or a rollback. Returns whether there was one.
    pub fn resume(&mut self, now: Time, templates: &mut Templates) -> bool {
        let was_held = self.pins.hold().is_some_and(|pin| pin.reason.is_pause_or_rollback());
        if was_held {
            self.pins.doubts = Doubts::default();
            self.set_whole_pin(None, now, templates);
        }
        was_held
    }

    /// Goes back to `contents`, and stays there for as long as `pin` lasts.
    pub fn go_back(&mut self, pin: Pin, contents: Contents, now: Time, templates: &mut Templates, out: &mut Outbox) {
        let fixed = Some(Fixed::new(contents, self.templates(templates), out));
        self.cancel_commit();
        self.set_whole_pin(Some(Pin { fixed, is_applied: false, answers: Vec::new(), ..pin }), now, templates);
    }

    /// Keeps out the present values of the pinned outputs' secrets, so that a rollback undoes their changes too.
    pub fn refuse_present_secrets(&mut self) {
        let Some(fixed) = self.pins.whole.as_ref().and_then(|pin| pin.fixed.as_ref()) else { return };
        for query in fixed.credentials() {
            self.pins.doubts.refuse((query.clone(), Answer::Absent), None);
        }
    }

    /// The task has failed on `bad`, and had stayed up on `good`, which was generation `number`.
    pub fn crashed(
        &mut self,
        bad: &Contents,
        (number, good): (u64, &Contents),
        now: Time,
        templates: &mut Templates,
        out: &mut Outbox,
    ) {
        self.crashed_on = Some(bad.clone());
        let pin = match self.pins.whole.take_if(|pin| pin.reason != PinReason::Stuck) {
            Some(pin) if pin.reason.is_pause_or_rollback() => pin,
            Some(_) => {
                Pin { failed: Some(self.contents(templates, TemplateState::next)), ..Pin::new(PinReason::Crashed, now) }
            }
            None => Pin { failed: Some(bad.clone()), ..Pin::new(PinReason::Crashed, now) },
        };
        self.go_back(Pin { generation: Some(number), ..pin }, good.clone(), now, templates, out);
    }

    /// Its templates' passes would see other answers than before.
    pub fn invalidate(&self, now: Time, templates: &mut Templates) {
        templates.change(&self.group.templates, |template| template.invalidate(now));
    }

    /// Ends and begins the pins that are due, and lets credentials through. With `is_on_trial`, the task may yet fail on
    /// the live generation.
    pub fn review_pins(
        &mut self,
        templates: &mut Templates,
        present: Present,
        is_on_trial: bool,
        alarm: &mut Alarm,
        out: &mut Outbox,
    ) {
        let now = alarm.now;
        for pin in
            self.pins.single.extract_if(.., |pin| pin.until.is_some_and(|until| alarm.rung(until))).collect::<Vec<_>>()
        {
            let queries = cause::abridge(pin.query(), "");
            out.info(Topic::Control, format!("the pin on {queries} has run out"));
            self.invalidate(now, templates);
        }
        let lapsed = pin::lapse_kept(&mut self.pins, |_, conditions| {
            conditions.iter().any(|(query, seen)| present.watches.answer_to(query) != seen.as_ref())
        });
        self.invalidate_places(&lapsed, now, templates);
        self.end_whole_pin(templates, alarm, out);
        if self.started && self.commit.is_none() {
            self.begin_whole_pin(templates, now, out);
        }
        self.let_credentials_through(templates, present, is_on_trial, alarm);
        let (env_error, doubts) = (self.env_error.clone(), self.pins.doubts.clone());
        self.choose_effective(now, templates, out);
        alarm.again |= env_error != self.env_error || doubts != self.pins.doubts;
        let is_live = !self.differs(templates) && !self.is_committing() && !self.effective.is_blamed;
        if let Some(pin) = self.pins.whole.as_mut().filter(|pin| !pin.is_applied && is_live)
            && pin.fixed.as_ref().is_some_and(|fixed| !fixed.is_rendering() && !fixed.has_failed())
        {
            pin.is_applied = true;
            alarm.again = true;
        }
    }

    /// After a rollback, another value is the last good one.
    pub(super) fn lapse_kept_answers(&mut self, now: Time, templates: &mut Templates) {
        let outputs = LazyCell::new(|| self.last.by_place());
        let mut answers = HashMap::<_, HashMap<_, _>>::default();
        let lapsed = pin::lapse_kept(&mut self.pins, |pinned, _| {
            let Some((place, output)) = pinned.place.as_ref().and_then(|it| outputs.get_key_value(it)) else {
                return false;
            };
            let live = answers.entry(place).or_insert_with(|| output.answers.iter().collect());
            live.get(&pinned.query).is_some_and(|live| **live != pinned.answer)
        });
        self.invalidate_places(&lapsed, now, templates);
    }

    fn live_contents(&self, templates: &Templates) -> Contents {
        self.last.with(self.templates(templates).filter_map(TemplateState::live).cloned().collect())
    }

    fn invalidate_places(&self, places: &HashSet<String>, now: Time, templates: &mut Templates) {
        if !places.is_empty() {
            templates.change(&self.group.templates, |template| {
                if places.contains(&template.spec.place()) {
                    template.invalidate(now);
                }
            });
        }
    }

    fn end_whole_pin(&mut self, templates: &mut Templates, alarm: &mut Alarm, out: &mut Outbox) {
        let (Some(pin), name) = (&self.pins.whole, &self.group.name) else { return };
        let has_run_out = pin.until.is_some_and(|until| alarm.rung(until));
        // Under steady change, credentials would never get through a pin that ended before it was applied.
        let has_served = pin.is_applied || pin.fixed.is_some() && self.failure().is_some();
        let has_moved_on =
            || has_served && pin.failed.as_ref().is_some_and(|failed| self.has_moved_on(failed, templates));
        match pin.reason {
            PinReason::Paused { .. } if has_run_out => {
                out.info(Topic::Commit, format!("the pause of {name} has run out"));
                self.pins.doubts = Doubts::default();
            }
            PinReason::Crashed if has_run_out => {
                out.info(Topic::Commit, format!("the newest output of {name} is tried again"))
            }
            PinReason::Crashed if has_moved_on() => {
                out.info(
                    Topic::Commit,
                    format!("the output of {name} has changed since its rollback, and is tried again"),
                );
            }
            PinReason::Rejected if has_served && has_run_out || has_moved_on() => {}
            PinReason::Lacking if self.env_error.is_none() => {}
            _ => return,
        }
        self.set_whole_pin(None, alarm.now, templates);
    }

    /// Whether the candidates differ from `failed` in more than credentials that expire. A stuck template has not moved.
    fn has_moved_on(&self, failed: &Contents, templates: &Templates) -> bool {
        let before = failed.by_place();
        let next = self
            .contents(templates, |it| it.candidate().or_else(|| before.get(&it.spec.place()).copied()).or(it.live()));
        !next.matches(failed, RenderedOutput::is_renewal_of)
    }

    fn begin_whole_pin(&mut self, templates: &mut Templates, now: Time, out: &mut Outbox) {
        if self.pins.hold().is_none() && self.env_error.is_some() {
            self.set_whole_pin(Some(Pin::new(PinReason::Lacking, now)), now, templates);
        }
        match self.pins.hold() {
            Some(pin) if pin.fixed.is_none() => {
                let was_stored = !pin.answers.is_empty();
                let fixed = Fixed::new(self.live_contents(templates), self.templates(templates), out);
                if let Some(pin) = &mut self.pins.whole {
                    pin.fixed = Some(fixed);
                    pin.answers.clear();
                }
                if was_stored {
                    self.invalidate(now, templates);
                }
                self.effective.is_outdated = true;
            }
            Some(_) => {}
            None if self.pins.whole.is_none() && !self.templates(templates).any(TemplateState::is_stuck) => {}
            None => self.pin_stuck_templates(templates, now, out),
        }
    }

    fn pin_stuck_templates(&mut self, templates: &Templates, now: Time, out: &mut Outbox) {
        let pin = self.pins.whole.get_or_insert_with(|| Pin::new(PinReason::Stuck, now));
        let fixed = pin.fixed.get_or_insert_default();
        fixed.retain(|id| templates.get(&id).is_some_and(|template| template.blocker.is_set()), out);
        let own = self.group.templates.iter().filter_map(|id| templates.get(id));
        let stuck =
            own.filter(|it| it.is_stuck() && !fixed.has(it.id)).filter_map(|it| Some((it.id, it.live()?.clone())));
        fixed.add(stuck.collect(), out);
        if fixed.is_empty() {
            self.pins.whole = None;
        }
    }

    fn let_credentials_through(
        &mut self,
        templates: &Templates,
        present: Present,
        is_on_trial: bool,
        alarm: &mut Alarm,
    ) {
        let pinned: Vec<_> = self.pins.pinned_by_operators().cloned().collect();
        let (pins, last) = (&mut self.pins, &self.last);
        let Some(Pin { fixed: Some(fixed), .. }) = &mut pins.whole else { return };
        pins.doubts.follow(present.watches);
        loop {
            let has_changed = fixed.let_through(present, &pinned, &pins.doubts);
            self.effective.is_outdated |= has_changed;
            if !pins.doubts.review(|secret| !is_on_trial && !fixed.suspects().contains(secret), alarm) && !has_changed {
                break;
            }
        }
        fixed.rebase(|id, output| match templates.get(&id) {
            _ if self.effective.is_blamed => false,
            Some(template) => template.live().is_some_and(|live| live.is_same_pass(output)),
            None => last.outputs.iter().any(|live| live.has_content_of(output)),
        });
    }
}
