//! Plays a recording through the engine, in virtual time.
//!
//! The engine is given one task, which has the address and port of every listed instance in its environment. Renders,
//! commits and restarts take no time.

use std::collections::{BTreeMap, VecDeque};
use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use foldhash::quality::FixedState;

use super::read::RecordedRun;
use crate::config::{self, Config, Damping, EnvFormat, TemplateSource, Window};
use crate::engine::{Effect, Engine, Event, Health, RenderRequest, Setup, StoredState, Time};
use crate::model::{Answer, Instance, Query, Selection, Status, StatusSet, TaskEvent, Update, WatchId, consul};
use crate::telemetry::health::recording::{LineKind, RecordedInstance, RecordedLine, RecordedQuery};
use crate::telemetry::health::{Act, HealthHistory, ListKey, Millis, Timeline};
use crate::template::{Inputs, Outcome, Output, Rendered, Wait};

/// Lists whose first answers come this close together at the beginning are those that the first start waited for.
const FIRST_ANSWERS: Millis = 5000;
/// Stands for the tags that a query asked for.
const SELECTED: &str = "selected";

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Timings {
    pub damping: Damping,
    pub settle: Window,
}

/// What some timings cost. The times are summed over the lists.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tally {
    pub restarts: u64,
    /// Starts on a list that had become empty.
    pub empty_starts: u64,
    /// The task had an instance that failed or was gone.
    pub failing_listed: Duration,
    /// The task lacked an instance that passed.
    pub passing_unlisted: Duration,
}

pub fn tally(runs: &[RecordedRun], timings: Timings) -> Tally {
    let mut tally = Tally::default();
    for run in runs {
        Player::new(run, timings, &mut tally, None).play();
    }
    tally
}

pub fn with_timeline(runs: &[RecordedRun], timings: Timings) -> (Tally, Timeline) {
    let from = runs.first().and_then(|run| run.lines.first()).map_or(0, |line| line.time);
    let (mut tally, mut history, mut to) = (Tally::default(), HealthHistory::new(from, usize::MAX), from);
    let mut names = HashMap::default();
    for run in runs {
        let player = Player::new(run, timings, &mut tally, Some(&mut history));
        names.extend(player.lists.iter().zip(&run.lists).map(|(list, about)| (list.query.to_string(), about)));
        to = player.play();
    }
    let mut timeline = history.timeline(to);
    for list in &mut timeline.lists {
        if let Some(about) = names.get(&list.query) {
            list.query.clone_from(&about.query);
            list.service.clone_from(&about.service);
        }
    }
    (tally, timeline)
}

struct Player<'a> {
    run: &'a RecordedRun,
    engine: Engine,
    /// The recorded time that the engine's zero stands for.
    began: Millis,
    now: Time,
    events: VecDeque<Event>,
    lists: Vec<PlayedList>,
    /// By the query that the template reads, and by the one that the engine watches for it.
    places: HashMap<Query, usize>,
    /// A key that the template reads, and that changes when it is to read other lists.
    roster: (Query, Option<WatchId>),
    /// Sums up the endpoints that the template sees, and is all that it prints.
    digest: u64,
    /// The lists that the template sees otherwise than the task has them.
    unapplied: Vec<usize>,
    empty_lists: usize,
    has_started: bool,
    tally: &'a mut Tally,
    history: Option<&'a mut HealthHistory>,
}

struct PlayedList {
    query: Query,
    is_read: bool,
    watch: Option<WatchId>,
    instances: BTreeMap<(String, String), Arc<Instance>>,
    /// Those that pass, that the template sees, and that the task has.
    passing: Endpoints,
    shown: Endpoints,
    applied: Option<Endpoints>,
    /// The task has had an instance of it, and now has none.
    is_emptied: bool,
    counted_until: Time,
}

/// Their hashes, sorted.
type Endpoints = Vec<u64>;

impl<'a> Player<'a> {
    fn new(
        run: &'a RecordedRun,
        timings: Timings,
        tally: &'a mut Tally,
        history: Option<&'a mut HealthHistory>,
    ) -> Self {
        let source = TemplateSource::Inline { name: "replay".to_owned(), text: String::new() };
        let template = config::Template {
            env: Some(EnvFormat::Dotenv),
            settle: Some(timings.settle),
            ..config::Template::new(source)
        };
        let task = Some(config::Task::new(vec!["replay".into()]));
        let config = Config { templates: vec![template], task, damping: timings.damping, ..Config::default() };
        let (mut lists, mut places, mut seen) = (Vec::new(), HashMap::default(), HashMap::default());
        for (place, about) in run.lists.iter().enumerate() {
            let twins = seen.entry(&about.query).and_modify(|count| *count += 1).or_insert(0);
            let list = PlayedList::new(about, *twins);
            places.extend([(list.query.unselected(), place), (list.query.clone(), place)]);
            lists.push(list);
        }
        Self {
            run,
            engine: Engine::new(config, Setup { seed: 0, variable_budget: usize::MAX, memory: StoredState::default() }),
            began: run.lines.first().map_or(0, |line| line.time),
            now: Time::ZERO,
            events: VecDeque::new(),
            lists,
            places,
            roster: (consul_query(consul::Item::Key { path: "lists".to_owned() }), None),
            digest: 0,
            unapplied: Vec::new(),
            empty_lists: 0,
            has_started: false,
            tally,
            history,
        }
    }

    /// Returns the recorded time at which it ended.
    fn play(mut self) -> Millis {
        let mut is_starting = true;
        let mut previous = self.began;
        for line in &self.run.lines {
            is_starting &= line.event == LineKind::List && line.time - previous <= FIRST_ANSWERS;
            previous = line.time;
            // What was read together is rendered together.
            if !is_starting && self.time_of(line.time) > self.now {
                self.advance(self.time_of(line.time));
            }
            self.take(line);
        }
        self.advance(self.time_of(self.run.ended));
        (0..self.lists.len()).for_each(|place| self.count(place));
        self.recorded_time()
    }

    fn time_of(&self, time: Millis) -> Time {
        Duration::from_millis(time.abs_diff(self.began))
    }

    fn recorded_time(&self) -> Millis {
        self.began.saturating_add(self.now.as_millis().try_into().unwrap_or(Millis::MAX))
    }

    fn advance(&mut self, until: Time) {
        self.drain();
        while let Some(wake) = self.engine.poll_timeout().filter(|wake| *wake <= until) {
            self.now = wake;
            self.events.push_back(Event::Tick);
            self.drain();
        }
        self.now = until;
    }

    fn take(&mut self, line: &RecordedLine) {
        let place = line.list as usize;
        self.count(place);
        let list = &mut self.lists[place];
        let is_read = line.event != LineKind::End;
        if std::mem::replace(&mut list.is_read, is_read) != is_read {
            let change = Answer::Text(format!("{place} {is_read}").into());
            self.events.extend(self.roster.1.map(|id| Event::Update(id, Update::Answer(change))));
        }
        let update = match line.event {
            LineKind::List | LineKind::Change => {
                list.apply(line);
                if line.upset { Update::AfterUpset(list.answer()) } else { Update::Answer(list.answer()) }
            }
            LineKind::Unreachable => Update::Unreachable("as recorded".to_owned()),
            LineKind::End | LineKind::Start | LineKind::Stop => return,
        };
        self.events.extend(list.watch.map(|id| Event::Update(id, update)));
    }

    fn drain(&mut self) {
        loop {
            while let Some(event) = self.events.pop_front() {
                self.engine.handle(self.now, event);
            }
            while let Some(effect) = self.engine.poll_effect() {
                self.carry_out(effect);
            }
            if self.events.is_empty() {
                return;
            }
        }
    }

    fn carry_out(&mut self, effect: Effect) {
        let event = match effect {
            Effect::Watch(id, query) => match self.places.get(&query) {
                Some(&place) => {
                    self.lists[place].watch = Some(id);
                    Event::Update(id, Update::Answer(self.lists[place].answer()))
                }
                None => {
                    self.roster.1 = Some(id);
                    Event::Update(id, Update::Answer(Answer::Text("".into())))
                }
            },
            Effect::Health(query, health) => return self.note(query, &health),
            Effect::Render { requests, inputs } => {
                let render = |request: &RenderRequest| request.run(&inputs, |inputs| self.render(inputs));
                Event::Rendered(requests.iter().map(render).collect())
            }
            Effect::Stage(target, _) => Event::Staged(target, Ok(())),
            Effect::Publish(target) => Event::Published(target, Ok(vec![true])),
            Effect::CheckSpawn { job, .. } => Event::Ran(job, Ok(())),
            Effect::Spawn { id, .. } => {
                self.started();
                Event::Task(id, TaskEvent::Spawned { pid: 1 })
            }
            Effect::SignalGroup(id, _) => {
                self.events
                    .push_back(Event::Task(id, TaskEvent::Exited { status: 0, signal: None, from_terminal: false }));
                Event::Task(id, TaskEvent::Gone)
            }
            _ => return,
        };
        self.events.push_back(event);
    }

    fn render(&self, inputs: &Inputs) -> Rendered {
        let lists = self.lists.iter().filter(|list| list.is_read).map(|list| &list.query);
        let reads: Vec<_> = lists.chain([&self.roster.0]).cloned().collect();
        let waits: Vec<_> =
            reads.iter().filter(|query| !inputs.answers.contains_key(*query)).cloned().map(Wait::Unanswered).collect();
        if !waits.is_empty() {
            return Rendered::new(reads, Outcome::Waiting(waits));
        }
        let digest = self.digest.to_string();
        Rendered::new(reads, Outcome::Ready(Output::env(digest.clone(), [("LISTS".to_owned(), digest)].into())))
    }

    fn note(&mut self, query: Query, health: &Health) {
        let Some(&place) = self.places.get(&query) else { return };
        let shown = match health {
            Health::Shown(instances) => Some(endpoints(instances.iter())),
            Health::Ended => Some(Endpoints::new()),
            Health::Reported { .. } | Health::Unreachable => None,
        };
        if let Some(shown) = shown {
            let sum = |endpoints: &Endpoints| endpoints.iter().fold(0, |sum, it| hash((place, it)).wrapping_add(sum));
            self.digest = self.digest.wrapping_sub(sum(&self.lists[place].shown)).wrapping_add(sum(&shown));
            self.lists[place].shown = shown;
            self.unapplied.push(place);
        }
        let now = self.recorded_time();
        // A list that has ended stays in the picture.
        if let Some(history) = self.history.as_mut().filter(|_| !matches!(health, Health::Ended)) {
            history.note(now, &ListKey { query, caller: 0 }, health);
        }
    }

    fn started(&mut self) {
        for place in std::mem::take(&mut self.unapplied) {
            self.count(place);
            let list = &mut self.lists[place];
            let had_any = list.is_emptied || list.applied.as_ref().is_some_and(|applied| !applied.is_empty());
            self.empty_lists -= usize::from(list.is_emptied);
            list.is_emptied = list.is_read && had_any && list.shown.is_empty();
            self.empty_lists += usize::from(list.is_emptied);
            list.applied = Some(list.shown.clone());
        }
        let act = if std::mem::replace(&mut self.has_started, true) { Act::Restart } else { Act::Start };
        self.tally.restarts += u64::from(act == Act::Restart);
        self.tally.empty_starts += u64::from(self.empty_lists > 0);
        let now = self.recorded_time();
        if let Some(history) = &mut self.history {
            history.acted(now, act);
        }
    }

    /// Adds the time since the list was last counted. Call it before the list changes.
    fn count(&mut self, place: usize) {
        let list = &mut self.lists[place];
        let passed = self.now - std::mem::replace(&mut list.counted_until, self.now);
        let Some(applied) = list.applied.as_ref().filter(|_| list.is_read) else { return };
        // A template that asks for failing instances is not wronged by them, so `passing` holds all that it accepts.
        if !is_within(applied, &list.passing) {
            self.tally.failing_listed += passed;
        }
        if !is_within(&list.passing, applied) {
            self.tally.passing_unlisted += passed;
        }
    }
}

impl PlayedList {
    /// `twins` is how many earlier lists of the run have the same query.
    fn new(about: &RecordedQuery, twins: usize) -> Self {
        let names: Vec<_> = about.statuses.iter().copied().map(Status::name).collect();
        let statuses = StatusSet::parse(&names.join(",")).unwrap_or(StatusSet::PASSING);
        let select = Selection { tags: vec![SELECTED.to_owned()], statuses, floor: about.floor };
        let name = format!("{} {twins}", about.query);
        Self {
            query: consul_query(consul::Item::Service { name, select, near: None, connect: false }),
            is_read: false,
            watch: None,
            instances: BTreeMap::new(),
            passing: Endpoints::new(),
            shown: Endpoints::new(),
            applied: None,
            is_emptied: false,
            counted_until: Time::ZERO,
        }
    }

    fn apply(&mut self, line: &RecordedLine) {
        if line.event == LineKind::List {
            self.instances.clear();
        }
        for RecordedInstance { node, id, address, port, status, unselected } in &line.instances {
            let identity = (node.to_string(), id.to_string());
            let Some(status) = *status else {
                self.instances.remove(&identity);
                continue;
            };
            let (node, id, address) = (node.clone(), id.clone(), address.clone());
            let tags = if *unselected { Vec::new() } else { vec![SELECTED.to_owned()] };
            let instance = Instance { node, id, address, port: *port, status, tags, ..Instance::default() };
            self.instances.insert(identity, Arc::new(instance));
        }
        let accepts = |it: &&Arc<Instance>| {
            !it.tags.is_empty() && self.query.selection().is_some_and(|select| select.statuses.contains(it.status))
        };
        self.passing = endpoints(self.instances.values().filter(accepts));
    }

    fn answer(&self) -> Answer {
        Answer::Instances(self.instances.values().cloned().collect())
    }
}

fn consul_query(item: consul::Item) -> Query {
    Query::from(consul::Query { item, scope: consul::Scope::default() })
}

fn hash(value: impl std::hash::Hash) -> u64 {
    FixedState::default().hash_one(value)
}

fn endpoints<'a>(instances: impl Iterator<Item = &'a Arc<Instance>>) -> Endpoints {
    let mut hashes: Vec<_> = instances.map(|instance| hash((&instance.address, instance.port))).collect();
    hashes.sort_unstable();
    hashes
}

/// Whether `whole` has each of `part`, and as often.
fn is_within(part: &Endpoints, whole: &Endpoints) -> bool {
    let mut rest = whole.iter();
    part.iter().all(|wanted| rest.any(|endpoint| endpoint == wanted))
}
