//! The table of watches: who reads what, the timers, each server's faults, and the snapshot for the next render.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use foldhash::fast::RandomState;
use foldhash::{HashMap, HashSet};
use indexmap::IndexMap;

use super::event::{Effect, Health, Topic};
use super::faults::Faults;
use super::stored::StoredState;
use super::time::{Alarm, Time};
use super::watch::{Change, Reader, Watch, WatchContext, WatchFault, tell_health};
use crate::config::duration;
use crate::model::{Answer, CollectSorted, Query, Server, Snapshot, Update, WatchId};
use crate::template::Inputs;

/// How long a server has to answer before its answers from an earlier run stand in.
const USE_STORED_AFTER: Duration = Duration::from_secs(3);
/// How long a server has to come up at start, before templates that can do without it do so.
const GO_ON_AFTER: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Watches {
    /// Boxed, as ids only rise, which leaves the tree's nodes half empty.
    watches: BTreeMap<WatchId, Box<Watch>>,
    /// By the query that the source is asked.
    ids: HashMap<Query, WatchId>,
    timers: BTreeSet<(Time, WatchId)>,
    faults: Faults,
    distrust_until: HashMap<Server, Time>,
    /// Renders share it, so changes gather beside it until the next one starts. `None` removes an entry. They keep
    /// their order, which is roughly that in which a template reads them: a large one then reads through memory in turn.
    snapshot: Arc<Snapshot>,
    unshared: IndexMap<Query, Option<Answer>, RandomState>,
    /// Watches that have had no answer, and that a template may go on without.
    refused: BTreeSet<WatchId>,
    /// Until this time an outage is waited out, and from then on it counts as a refusal. Unset: it is always waited out.
    patience: Option<Time>,
    /// Watches that have met an outage before that time, and have had no answer.
    unreachable: BTreeSet<WatchId>,
    /// Catalogs that keep a service which has left them.
    keeping: BTreeSet<WatchId>,
    /// Answers from an earlier run, until the first generation.
    memory: Option<StoredAnswers>,
    /// How old they were at start.
    stored_age: Duration,
}

struct StoredAnswers {
    answers: HashMap<Query, Answer>,
    /// When those that are leases or certificates end.
    ends: HashMap<Query, Time>,
    /// Watches that could use one of the answers, by when they may.
    due: BTreeSet<(Time, WatchId)>,
    /// Servers that have been stood in for, and have not answered since.
    silent: HashSet<Server>,
    /// Unset for a run that renders once, and so would never end a hold.
    resumes_holds: bool,
}

impl Watches {
    pub fn new(memory: &mut StoredState, once: bool) -> Self {
        let answers: HashMap<_, _> = std::mem::take(&mut memory.answers).into_iter().collect();
        let stored = StoredAnswers {
            answers,
            ends: memory.lifetimes.drain(..).collect(),
            due: BTreeSet::new(),
            silent: HashSet::default(),
            resumes_holds: !once,
        };
        Self {
            memory: (!stored.answers.is_empty()).then_some(stored),
            stored_age: memory.age,
            // A single render would never make up for what it left out.
            patience: (!once).then_some(GO_ON_AFTER),
            ..Self::default()
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (WatchId, &Watch)> {
        self.watches.iter().map(|(id, watch)| (*id, &**watch))
    }

    pub fn get(&self, id: WatchId) -> Option<&Watch> {
        self.watches.get(&id).map(|watch| &**watch)
    }

    pub fn of(&self, query: &Query) -> Option<&Watch> {
        self.get(self.id_of(query)?)
    }

    pub fn id_of(&self, query: &Query) -> Option<WatchId> {
        self.ids.get(&query.unselected()).copied()
    }

    pub fn credential(&mut self, query: &Query) -> Option<&mut Watch> {
        self.watches.get_mut(self.ids.get(query)?).map(|watch| &mut **watch)
    }

    pub fn is_expiring(&self, query: &Query) -> bool {
        self.of(query).is_some_and(|watch| watch.relays_lease || watch.expiries.is_expiring())
    }

    /// What templates see of a query.
    pub fn answer_to(&self, query: &Query) -> Option<&Answer> {
        self.of(query)?.views.iter().find(|view| view.query == *query)?.answer.as_ref()
    }

    /// The last known answers, with those of an earlier run that nothing has replaced yet.
    pub fn stored(&self, now: Time) -> StoredState {
        let earlier = self.memory.iter().flat_map(|it| {
            it.answers.iter().map(|(query, answer)| (query, (answer.clone(), it.ends.get(query).copied())))
        });
        let mut known: BTreeMap<_, _> = earlier.collect_sorted();
        for watch in self.watches.values() {
            let end = watch.believed.as_ref().and_then(|answer| watch.expiries.of(answer));
            known.extend(watch.last_known(now).map(|answer| (&watch.query, (answer, end))));
        }
        let mut stored = StoredState { age: self.staleness(now), ..StoredState::default() };
        for (query, (answer, end)) in known.into_iter().filter(|(query, _)| query.server() != Server::Local) {
            stored.answers.push((query.clone(), answer));
            stored.lifetimes.extend(end.map(|end| (query.clone(), end.saturating_sub(now))));
        }
        stored
    }

    /// How long the least recently confirmed answer has stood unconfirmed.
    fn staleness(&self, now: Time) -> Duration {
        let stale = self.watches.values().filter_map(|watch| match (&watch.believed, &watch.fault) {
            _ if watch.from_store => Some(self.stored_age + now),
            (Some(_), Some(_)) if watch.query.server() != Server::Local => Some(now.saturating_sub(watch.since)),
            _ => None,
        });
        stale.max().unwrap_or_default()
    }

    /// Every target has its first generation.
    pub fn mark_started(&mut self) {
        self.memory = None;
        self.patience = self.patience.and(Some(Time::ZERO));
    }

    /// Returns whether the query has an answer or a refusal already.
    pub fn add_reader(&mut self, query: &Query, reader: Reader, cx: &mut WatchContext) -> bool {
        let id = *self.ids.entry(query.unselected()).or_insert_with_key(|whole| {
            let id = WatchId(cx.out.next_id());
            cx.out.push(Effect::Watch(id, whole.clone()));
            self.watches.insert(id, Box::new(Watch::new(whole.clone(), cx.now)));
            if let Some(memory) = self.memory.as_mut().filter(|memory| memory.answers.contains_key(whole)) {
                let patience = if memory.silent.contains(&whole.server()) { Duration::ZERO } else { USE_STORED_AFTER };
                memory.due.insert((cx.now + patience, id));
            }
            id
        });
        self.change(id, cx, |watch, cx| watch.add_reader(query, reader, cx));
        self.refused.contains(&id) || self.watches.get(&id).is_some_and(|watch| watch.believed.is_some())
    }

    pub fn remove_reader(&mut self, query: &Query, reader: Reader, cx: &mut WatchContext) {
        let whole = query.unselected();
        let Some(&id) = self.ids.get(&whole) else { return };
        let mut unread = false;
        self.change(id, cx, |watch, _| {
            watch.views.retain_mut(|view| {
                let last = view.query == *query && view.readers.remove(&reader) && view.readers.is_empty();
                unread |= last;
                !last
            });
        });
        if unread {
            self.unshared.insert(query.clone(), None);
            tell_health(query, Health::Ended, cx.out);
        }
        if self.watches.get(&id).is_some_and(|watch| watch.views.is_empty()) {
            self.set_fault(id, None);
            self.change(id, cx, |watch, cx| watch.stop_clock(cx.now));
            self.watches.remove(&id);
            self.keeping.remove(&id);
            self.refused.remove(&id);
            self.ids.remove(&whole);
            cx.out.push(Effect::Unwatch(id));
        }
    }

    pub fn update(&mut self, id: WatchId, update: Update, cx: &mut WatchContext) {
        let Some(watch) = self.watches.get(&id) else { return };
        watch.report(&update, cx.out);
        let server = watch.query.server();
        if matches!(update, Update::AfterUpset(_)) {
            self.distrust_until.insert(server, cx.now + cx.damping.hold);
        }
        match update {
            Update::Answer(answer) | Update::AfterUpset(answer) => self.answer(id, server, answer, cx),
            Update::Expires(left) => self.change(id, cx, |watch, cx| watch.expires_in(left, cx.now)),
            Update::Spare(answer) => self.change(id, cx, |watch, _| watch.spare = Some(answer)),
            Update::Refused(cause) | Update::Invalid(cause) => self.fail(id, WatchFault::Refused(cause), cx),
            Update::Unreachable(cause) | Update::GaveUp(cause) => self.fail(id, WatchFault::Unreachable(cause), cx),
        }
    }

    pub fn tick(&mut self, alarm: &mut Alarm, cx: &mut WatchContext) {
        while let Some(&(_, id)) = self.timers.first().filter(|(at, _)| alarm.rung(*at)) {
            self.change(id, cx, Watch::tick);
        }
        self.use_stored(alarm, cx);
        if !self.unreachable.is_empty() && self.patience.is_some_and(|until| alarm.rung(until)) {
            for id in std::mem::take(&mut self.unreachable) {
                self.refuse_if_unanswered(id, cx);
            }
        }
        for id in self.keeping.clone() {
            self.prune_catalog(id, cx);
        }
    }

    pub fn change_rules(&mut self, cx: &mut WatchContext) {
        for id in self.watches.keys().copied().collect::<Vec<_>>() {
            self.change(id, cx, Watch::change_rules);
        }
    }

    /// What a render knows of the watches.
    pub fn inputs(&mut self, now: Time) -> Inputs {
        let refused = self.refused.iter().filter_map(|id| self.watches.get(id));
        let refused =
            refused.flat_map(|watch| watch.views.iter().map(|view| (view.query.clone(), watch.spare.clone())));
        let holding = self.timers.iter().filter_map(|(_, id)| self.watches.get(id));
        let held = holding.flat_map(|watch| watch.views.iter().flat_map(move |view| watch.holds(view, now)));
        let failing = held.filter(|(_, reason, _)| !reason.keeps_out());
        Inputs {
            refused: Arc::new(refused.collect()),
            failing: Arc::new(
                failing.map(|(instance, ..)| (instance.node.to_string(), instance.id.to_string())).collect(),
            ),
            answers: self.snapshot(),
            ..Inputs::default()
        }
    }

    /// What templates see now.
    pub fn snapshot(&mut self) -> Arc<Snapshot> {
        if !self.unshared.is_empty() {
            let snapshot = Arc::make_mut(&mut self.snapshot);
            for (query, answer) in std::mem::take(&mut self.unshared) {
                match answer {
                    Some(answer) => snapshot.insert(query, answer),
                    None => snapshot.swap_remove(&query),
                };
            }
        }
        Arc::clone(&self.snapshot)
    }

    /// Changes a watch, and keeps the timers and the snapshot in step with it.
    pub fn change(&mut self, id: WatchId, cx: &mut WatchContext, how: impl FnOnce(&mut Watch, &mut WatchContext)) {
        let Some(watch) = self.watches.get_mut(&id) else { return };
        if let Some(at) = watch.deadline() {
            self.timers.remove(&(at, id));
        }
        let earlier = cx.changes.len();
        how(watch, cx);
        self.timers.extend(watch.deadline().map(|at| (at, id)));
        if watch.catalog.kept.is_empty() {
            self.keeping.remove(&id);
        } else {
            self.keeping.insert(id);
        }
        for (Change { query, after, .. }, _) in &cx.changes[earlier..] {
            self.unshared.insert(query.clone(), after.clone());
        }
    }

    fn answer(&mut self, id: WatchId, server: Server, answer: Answer, cx: &mut WatchContext) {
        if let Some(memory) = &mut self.memory {
            memory.silent.remove(&server);
        }
        self.refused.remove(&id);
        if let Some(fault) = self.set_fault(id, None)
            && let Some(watch) = self.watches.get(&id)
        {
            self.faults.tell_end(watch, &fault, cx.out);
        }
        let distrust = self.distrust_until.get(&server).map_or(Duration::ZERO, |until| until.saturating_sub(cx.now));
        let memory = self.memory.as_ref().filter(|it| it.resumes_holds && self.stored_age + cx.now < cx.damping.hold);
        let recent = memory.and_then(|memory| memory.answers.get(&self.get(id)?.query).cloned());
        self.change(id, cx, |watch, cx| {
            if let Some(recent) = &recent {
                watch.resume(recent, &answer, cx);
            }
            watch.answer(answer, distrust, cx);
        });
    }

    fn fail(&mut self, id: WatchId, fault: WatchFault, cx: &mut WatchContext) {
        let Some(watch) = self.watches.get_mut(&id).filter(|watch| watch.fault.as_ref() != Some(&fault)) else {
            return;
        };
        if watch.fault.is_none() {
            watch.since = cx.now;
        }
        self.faults.tell_start(watch, &fault, cx.now, cx.out);
        if matches!(fault, WatchFault::Refused(_)) {
            self.refuse_if_unanswered(id, cx);
        } else if watch.believed.is_none() && self.patience.is_some() {
            self.unreachable.insert(id);
        }
        self.set_fault(id, Some(fault));
        self.change(id, cx, |watch, cx| watch.stop_clock(cx.now));
    }

    fn refuse_if_unanswered(&mut self, id: WatchId, cx: &mut WatchContext) {
        if let Some(watch) = self.watches.get(&id)
            && watch.believed.is_none()
            && self.refused.insert(id)
        {
            watch.refuse(cx);
        }
    }

    /// Returns the fault that the watch had.
    fn set_fault(&mut self, id: WatchId, fault: Option<WatchFault>) -> Option<WatchFault> {
        let watch = self.watches.get_mut(&id)?;
        self.faults.replace(watch.query.server(), watch.fault.as_ref(), fault.as_ref());
        std::mem::replace(&mut watch.fault, fault)
    }

    fn use_stored(&mut self, alarm: &mut Alarm, cx: &mut WatchContext) {
        let Some(mut memory) = self.memory.take() else { return };
        while let Some(&(_, id)) = memory.due.first().filter(|(at, _)| alarm.rung(*at)) {
            memory.due.pop_first();
            // A refusal is an answer: data that may no longer be read is not used.
            let is_silent =
                |watch: &&Watch| watch.believed.is_none() && !matches!(watch.fault, Some(WatchFault::Refused(_)));
            let Some(query) = self.get(id).filter(is_silent).map(|watch| &watch.query) else { continue };
            let Some(answer) = memory.answers.get(query).cloned() else { continue };
            let left = memory.ends.get(query).map(|end| end.saturating_sub(cx.now));
            if left == Some(Duration::ZERO) {
                cx.out.warn(Topic::Source, format!("the stored answer for {query} has expired, and is not used"));
                continue;
            }
            if memory.silent.insert(query.server()) {
                let (server, age) = (query.server(), duration::display(self.stored_age + cx.now));
                cx.out.warn(Topic::Source, format!("{server} does not answer; using its stored answers, {age} old"));
            }
            self.change(id, cx, |watch, cx| {
                watch.use_stored(answer, cx);
                if let Some(left) = left {
                    watch.expires_in(left, cx.now);
                }
            });
        }
        self.memory = Some(memory);
    }

    /// A service that has left a catalog stays listed for as long as damping shows instances of it.
    fn prune_catalog(&mut self, id: WatchId, cx: &mut WatchContext) {
        let Some(list) = self.watches.get(&id) else { return };
        let kept: HashSet<&str> = list.catalog.kept.iter().map(|service| &*service.name).collect();
        let held = self.watches.values().filter_map(|watch| {
            let name = watch.query.name_in(&list.query)?;
            (kept.contains(name) && watch.shows_damped_instances()).then(|| name.to_owned())
        });
        let held: HashSet<String> = held.collect();
        if held.len() < kept.len() {
            self.change(id, cx, |watch, cx| {
                watch.catalog.kept.retain(|service| held.contains(&service.name));
                watch.show(None, cx);
            });
        }
    }
}
