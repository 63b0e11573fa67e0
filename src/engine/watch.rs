//! One watch: what its source has said, how much of that is believed, and what each selection of it shows.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::catalog::Catalog;
use super::cause;
use super::damp::{Damper, Decision, Reason, Rules, Trust};
use super::event::{Effect, Health, Outbox, Topic};
use super::expiry::Expiries;
use super::id::TemplateId;
use super::time::{Stopwatch, Time};
use crate::config::{Damping, duration};
use crate::model::{Answer, CollectSorted, Instance, Query, Update};

/// Who keeps a query watched.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reader {
    Template(TemplateId),
    /// The callers of the agent.
    Callers,
    /// Live files, pins and the running task, whose leases must last even if no template reads them any more.
    Leases,
}

impl Reader {
    pub fn template(&self) -> Option<TemplateId> {
        if let Self::Template(id) = self { Some(*id) } else { None }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum WatchFault {
    Refused(String),
    Unreachable(String),
}

impl WatchFault {
    pub fn cause(&self) -> &str {
        let (Self::Refused(cause) | Self::Unreachable(cause)) = self;
        cause
    }
}

/// What templates see of a query has changed.
#[derive(Clone, Debug)]
pub struct Change {
    pub query: Query,
    pub is_first: bool,
    /// Unset if it has been refused, and never had an answer.
    pub after: Option<Answer>,
}

/// Changes, each with those who read it.
pub type Changes = Vec<(Change, Vec<Reader>)>;

pub struct Watch {
    pub query: Query,
    pub believed: Option<Answer>,
    /// `believed` is from an earlier run, and the server has not answered yet.
    pub from_store: bool,
    /// That run was holding instances, and would have for this much longer.
    pub stored_hold: Option<Duration>,
    pub fault: Option<WatchFault>,
    /// When the answer or the fault last changed.
    pub since: Time,
    pub views: Vec<View>,
    pub expiries: Expiries,
    /// It is a file that another template has made from a credential that expires.
    pub relays_lease: bool,
    /// See [`crate::model::Update::Spare`].
    pub spare: Option<Answer>,
    /// Used if this is a list of services.
    pub catalog: Catalog,
    /// An empty answer, and the reading of `clock` at which it will be believed.
    doubted: Option<(Answer, Time)>,
    /// Stands still during a fault.
    clock: Stopwatch,
}

pub struct View {
    pub query: Query,
    pub readers: BTreeSet<Reader>,
    pub answer: Option<Answer>,
    damper: Option<Damper>,
}

/// What a watch needs in order to act.
pub struct WatchContext<'a> {
    pub now: Time,
    pub damping: Damping,
    pub changes: &'a mut Changes,
    pub out: &'a mut Outbox,
}

impl Watch {
    pub fn new(query: Query, now: Time) -> Self {
        Self {
            query,
            believed: None,
            from_store: false,
            stored_hold: None,
            fault: None,
            since: now,
            views: Vec::with_capacity(1),
            expiries: Expiries::default(),
            relays_lease: false,
            spare: None,
            catalog: Catalog::default(),
            doubted: None,
            clock: Stopwatch::default(),
        }
    }

    /// What messages call it: a query as some template wrote it.
    pub fn name(&self) -> &Query {
        self.views.first().map_or(&self.query, |view| &view.query)
    }

    pub fn add_reader(&mut self, query: &Query, reader: Reader, cx: &mut WatchContext) {
        if let Some(view) = self.views.iter_mut().find(|view| view.query == *query) {
            view.readers.insert(reader);
        } else {
            self.views.push(View { query: query.clone(), readers: [reader].into(), answer: None, damper: None });
            if let Some(Answer::Instances(instances)) = self.believed.as_ref().filter(|_| !self.from_store) {
                tell_health(query, Health::Reported { instances: instances.clone(), is_upset: false }, cx.out);
            }
            self.show(None, cx);
        }
    }

    /// Passes on what the server has said of the instances, before any of it is judged.
    pub fn report(&self, update: &Update, out: &mut Outbox) {
        let health = match update {
            Update::Answer(Answer::Instances(instances)) | Update::AfterUpset(Answer::Instances(instances)) => {
                Health::Reported { instances: instances.clone(), is_upset: matches!(update, Update::AfterUpset(_)) }
            }
            Update::Refused(_) | Update::Invalid(_) | Update::Unreachable(_) | Update::GaveUp(_) => Health::Unreachable,
            _ => return,
        };
        for view in &self.views {
            tell_health(&view.query, health.clone(), out);
        }
    }

    /// `distrust` is how much longer the server's empty answers are doubted.
    pub fn answer(&mut self, answer: Answer, distrust: Duration, cx: &mut WatchContext) {
        self.clock.resume(cx.now);
        // A server that was down when becalm started may have come back with nothing.
        let resumed = self.stored_hold.take();
        let distrust = if std::mem::take(&mut self.from_store) { resumed.unwrap_or(cx.damping.hold) } else { distrust };
        self.since = cx.now;
        if answer.is_empty() && self.believed.as_ref().is_some_and(|believed| !believed.is_empty()) {
            if let Some((doubted, _)) = &mut self.doubted {
                *doubted = answer;
                return;
            }
            if !distrust.is_zero() {
                let (server, time) = (self.query.server(), duration::display(distrust));
                let why = if resumed.is_some() {
                    "still empty".to_owned()
                } else {
                    format!("empty after {server} was away or lost data")
                };
                let message = format!("{}: {why}; the last answer stays for {time}", self.name());
                cx.out.warn(Topic::Damping, message);
                self.doubted = Some((answer, self.clock.read(cx.now) + distrust));
                return;
            }
        }
        if self.doubted.take().is_some() {
            cx.out.info(Topic::Absorbed, format!("{}: the data is back", self.name()));
        }
        self.believe(answer, if distrust.is_zero() { Trust::Full } else { Trust::Shaken }, cx);
    }

    /// Stands in for a server that does not answer.
    pub fn use_stored(&mut self, answer: Answer, cx: &mut WatchContext) {
        self.clock.stop(cx.now);
        self.from_store = true;
        self.believe(answer, Trust::Full, cx);
    }

    /// See [`Damper::keep_out`]. The times are from now.
    pub fn keep_out(&mut self, query: &Query, waits: &[(String, String, Duration)], cx: &mut WatchContext) {
        let reading = self.clock.read(cx.now);
        let waits: Vec<_> = waits.iter().map(|(node, id, left)| (node.clone(), id.clone(), reading + *left)).collect();
        if let Some(View { damper: Some(damper), .. }) = self.views.iter_mut().find(|view| view.query == *query)
            && let Some(select) = query.selection()
        {
            damper.keep_out(reading, Rules { damping: cx.damping, select }, &waits);
        }
        self.show(None, cx);
    }

    /// What the next run should have: the answer, but with the instances that damping keeps in as they were.
    pub fn last_known(&self, now: Time) -> Option<Answer> {
        let Some(Answer::Instances(all)) = &self.believed else { return self.believed.clone() };
        let holds = self.views.iter().flat_map(|view| self.holds(view, now));
        let held = holds.filter(|(_, reason, _)| !reason.keeps_out());
        let mut held: BTreeMap<_, _> = held.map(|(it, ..)| ((&it.node, &it.id), Arc::new(it.clone()))).collect_sorted();
        if held.is_empty() {
            return self.believed.clone();
        }
        let listed: Vec<_> =
            all.iter().map(|it| held.remove(&(&it.node, &it.id)).unwrap_or_else(|| it.clone())).collect();
        Some(Answer::Instances(listed.into_iter().chain(held.into_values()).collect()))
    }

    /// If the `first` answer would leave a template no instance, starts from the `recent` one of an earlier run, so that
    /// a restart of becalm ends no hold.
    pub fn resume(&mut self, recent: &Answer, first: &Answer, cx: &mut WatchContext) {
        let (None, Answer::Instances(before), Answer::Instances(after)) = (&self.believed, recent, first) else {
            return;
        };
        let mut rules =
            self.views.iter().filter_map(|view| Some(Rules { damping: cx.damping, select: view.query.selection()? }));
        if rules.any(|rules| rules.apply() && rules.present(after).is_empty() && !rules.present(before).is_empty()) {
            self.believe(recent.clone(), Trust::Full, cx);
        }
    }

    pub fn expires_in(&mut self, left: Duration, now: Time) {
        if let Some(answer) = &self.believed {
            self.expiries.set(answer, left, now);
        }
    }

    /// Tells the readers of a watch with no answer that it has a fault, as a template may go on without it.
    pub fn refuse(&self, cx: &mut WatchContext) {
        for View { query, readers, .. } in &self.views {
            cx.changes.push((
                Change { query: query.clone(), is_first: true, after: None },
                readers.iter().copied().collect(),
            ));
        }
    }

    /// Drops the answer and its history.
    pub fn forget(&mut self) {
        let views = std::mem::take(&mut self.views);
        *self = Self { fault: self.fault.take(), ..Self::new(self.query.clone(), self.since) };
        self.views.extend(views.into_iter().map(|view| View { answer: None, damper: None, ..view }));
    }

    pub fn stop_clock(&mut self, now: Time) {
        self.clock.stop(now);
    }

    pub fn tick(&mut self, cx: &mut WatchContext) {
        let reading = self.clock.read(cx.now);
        match self.doubted.take_if(|(_, until)| *until <= reading) {
            Some((answer, _)) => {
                cx.out.warn(Topic::Damping, format!("{}: still empty, so the last answer is dropped", self.name()));
                self.believe(answer, Trust::Overdue, cx);
            }
            None => self.show(None, cx),
        }
    }

    /// Judges the same history by the damping that `cx` now has.
    pub fn change_rules(&mut self, cx: &mut WatchContext) {
        if cx.damping == Damping::OFF {
            self.catalog = Catalog::default();
            self.views.iter_mut().for_each(|view| view.damper = None);
        }
        let doubted = self.doubted.take_if(|_| cx.damping.hold.is_zero());
        self.believed = doubted.map(|(answer, _)| answer).or(self.believed.take());
        self.show(Some(Trust::Full), cx);
    }

    pub fn deadline(&self) -> Option<Time> {
        let dampers = self.views.iter().filter_map(|view| view.damper.as_ref()?.deadline());
        self.clock
            .when(dampers.chain(self.catalog.deadline()).chain(self.doubted.as_ref().map(|(_, until)| *until)).min()?)
    }

    pub fn is_doubted(&self) -> bool {
        self.doubted.is_some()
    }

    /// Each instance that `view` does not show as it is, why, and for how much longer.
    pub fn holds<'a>(&self, view: &'a View, now: Time) -> Vec<(&'a Instance, Reason, Duration)> {
        let Some((damper, select)) = view.damper.as_ref().zip(view.query.selection()) else { return Vec::new() };
        let reading = self.clock.read(now);
        damper
            .holds(select)
            .into_iter()
            .map(|(id, reason, until)| (id, reason, until.saturating_sub(reading)))
            .collect()
    }

    /// How much longer an empty answer, or the loss of the last instances, is kept from its readers.
    pub fn hold_left(&self, now: Time) -> Option<Duration> {
        let holds = self.views.iter().flat_map(|view| self.holds(view, now));
        let last = holds.filter(|(_, reason, _)| *reason == Reason::Last).map(|(.., left)| left);
        let doubted = self.doubted.as_ref().map(|(_, until)| until.saturating_sub(self.clock.read(now)));
        last.chain(doubted).chain(self.stored_hold).max()
    }

    pub fn shows_damped_instances(&self) -> bool {
        self.views.iter().any(|view| view.damper.as_ref().is_some_and(|damper| !damper.shown().is_empty()))
    }

    fn believe(&mut self, answer: Answer, trust: Trust, cx: &mut WatchContext) {
        if let (Some(Answer::Services(before)), Answer::Services(after)) = (&self.believed, &answer)
            && cx.damping != Damping::OFF
        {
            // After an upset, a service is more likely back than new.
            let waits = trust == Trust::Full && !cx.damping.rise.is_zero();
            let new = self.catalog.update(before, after, waits.then(|| self.clock.read(cx.now) + cx.damping.rise));
            if !new.is_empty() {
                let (new, time) = (cause::abridge(new, ", "), duration::display(cx.damping.rise));
                cx.out.info(Topic::Damping, format!("{}: new services, listed after {time}: {new}", self.query));
            }
        }
        self.believed = Some(answer);
        self.show(Some(trust), cx);
    }

    /// Brings each view up to date. `news` is set if `believed` has changed.
    pub fn show(&mut self, news: Option<Trust>, cx: &mut WatchContext) {
        let Some(believed) = &self.believed else { return };
        let reading = self.clock.read(cx.now);
        for view in &mut self.views {
            let after = match (believed, view.query.selection()) {
                (Answer::Instances(instances), Some(select)) => {
                    let rules = Rules { damping: cx.damping, select };
                    let mut decisions = Vec::new();
                    match (&mut view.damper, news) {
                        (Some(damper), Some(trust)) => damper.update(reading, instances, rules, trust, &mut decisions),
                        (Some(damper), None) => damper.tick(reading, rules, &mut decisions),
                        (None, _) => {
                            view.damper = rules.apply().then(|| Damper::start(reading, instances, rules));
                        }
                    }
                    decisions.into_iter().for_each(|decision| tell(&view.query, decision, cx.out));
                    Answer::Instances(
                        view.damper.as_ref().map_or_else(|| rules.present(instances), |d| d.shown().clone()),
                    )
                }
                (Answer::Services(listed), _) => Answer::Services(self.catalog.show(reading, listed)),
                _ => believed.clone(),
            };
            let before = view.answer.replace(after.clone());
            if before.as_ref() != Some(&after) {
                if let Answer::Instances(shown) = &after {
                    tell_health(&view.query, Health::Shown(shown.clone()), cx.out);
                }
                let change = Change { query: view.query.clone(), is_first: before.is_none(), after: Some(after) };
                cx.changes.push((change, view.readers.iter().copied().collect()));
            }
        }
    }
}

/// Does nothing unless `query` is for a service.
pub fn tell_health(query: &Query, health: Health, out: &mut Outbox) {
    if query.service().is_some() {
        out.push(Effect::Health(query.clone(), health));
    }
}

fn tell(query: &Query, news: Decision, out: &mut Outbox) {
    match news {
        Decision::Held { instance, reason, time } => {
            let time = duration::display(time);
            let what = match reason {
                Reason::Rising => format!("is new, and is added once it has passed for {time}"),
                Reason::Flapping => format!("keeps flapping, and is added once it has passed for {time}"),
                Reason::Falling(status) => format!("is {status}, and is removed if that lasts {time}"),
                Reason::Missing => format!("is missing after the server was away, and is removed if that lasts {time}"),
                Reason::Restarting => format!("left again soon after its return, and is removed if that lasts {time}"),
                Reason::Last | Reason::BelowFloor => {
                    format!("was the last, and is held for {time} or until an instance is added")
                }
            };
            out.info(Topic::Damping, format!("{query}: {instance} {what}"));
        }
        Decision::Absorbed { instance, reason } => {
            let what = match reason {
                Reason::Rising | Reason::Flapping => "stopped passing before it was added",
                Reason::Falling(_) | Reason::BelowFloor => "passes again, and was never removed",
                Reason::Missing | Reason::Restarting | Reason::Last => "is back, and was never removed",
            };
            out.info(Topic::Absorbed, format!("{query}: {instance} {what}"));
        }
        Decision::MassFailure { passing, registered, time } => {
            let how_many = match passing {
                0 => "no instance passes".to_owned(),
                _ => format!("only {passing} of {registered} instances pass, which is below the floor"),
            };
            let time = duration::display(time);
            out.warn(Topic::Damping, format!("{query}: {how_many}, so none is removed for failing, for up to {time}"));
        }
        Decision::HoldEnded { left: 0 } => {
            out.warn(Topic::Damping, format!("{query}: no instance came back, so the list is now empty"));
        }
        Decision::HoldEnded { left } => {
            out.warn(Topic::Damping, format!("{query}: too few instances came back, so the list now has only {left}"));
        }
    }
}
