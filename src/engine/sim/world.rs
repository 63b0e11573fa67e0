//! Carries out the engine's effects in virtual time, and keeps a diary of what an observer would see.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use nix::sys::signal::Signal;

use super::templates::{Worker, query};
use crate::config::{self, Config};
use crate::engine::fixtures::secs;
use crate::engine::*;
use crate::model::{Answer, Query, SpawnId, TaskEvent, Update, Vars, WatchId};

pub type Files = BTreeMap<String, String>;

/// Something that an observer would see.
#[derive(Clone, Debug, PartialEq)]
pub enum Seen {
    /// The files were being replaced until this time.
    Published {
        began: Time,
        files: Files,
    },
    Spawned {
        vars: Vars,
        generation: u64,
        files: Files,
    },
    Stop(Signal),
    Gone,
    Signal {
        signal: Signal,
        files: Files,
    },
    Run {
        command: String,
        files: Files,
    },
    Ran {
        command: String,
        passed: bool,
    },
    ClearOwed,
    SlotAsked,
    SlotReleased,
    Note(Note),
    Generation(String),
    Exit(u8),
}

/// How long things take: each time, a random part of this, or with `exact` all of it.
#[derive(Clone, Copy, Default)]
pub struct Pace {
    pub answer: Duration,
    pub render: Duration,
    pub disk: Duration,
    pub spawn: Duration,
    pub stop: Duration,
    pub command: Duration,
    pub exact: bool,
}

enum Due {
    Event(Event),
    Work(Worker),
    Answer(WatchId),
    Staged(TargetId),
    Published(TargetId, Time),
    Exit(SpawnId, u8),
    Gone(SpawnId),
    Issue(WatchId),
    Ran(JobId),
}

pub struct World {
    pub engine: Engine,
    pub now: Time,
    /// When the present engine was made, which is its time zero.
    born: Time,
    pub pace: Pace,
    pub diary: Vec<(Time, Seen)>,
    pub files: Files,
    pub renders: usize,
    /// Commands that fail while they are listed.
    pub failing: Vec<String>,
    pub disk_full: bool,
    /// The next publish fails after its first file.
    pub tear: bool,
    pub outage: bool,
    /// When each lease of `l:db` ends, by its number. The outage is not its server's.
    pub leases: Vec<Time>,
    pub lease_term: Option<Duration>,
    has_lease: bool,
    /// Queries that get no first answer until they are set again.
    pub slow: Vec<Query>,
    /// A validator, and how long it takes.
    pub slow_validator: Option<(String, Duration)>,
    pub slot: Option<JobId>,
    /// No task could be spawned.
    pub host_is_full: bool,
    pub watched: BTreeMap<WatchId, Query>,
    pub task: Option<SpawnId>,
    /// What an external supervisor has yet to take up.
    pub requests: Vec<crate::model::SupervisorRequest>,
    /// The last task whose leader has exited.
    dead: Option<SpawnId>,
    data: BTreeMap<Query, Answer>,
    staged: BTreeMap<TargetId, Vec<StageRequest>>,
    jobs: BTreeMap<JobId, String>,
    /// The paths of each template's last pass.
    located: BTreeMap<TemplateId, Vec<(PathBuf, PathBuf)>>,
    agenda: BTreeMap<(Time, u64), Due>,
    counter: u64,
    exited: bool,
    rng: fastrand::Rng,
}

impl World {
    pub fn status(&self) -> crate::engine::status::Status {
        self.engine.status(self.now - self.born, crate::engine::status::Detail::Values)
    }

    pub fn new(config: Config, seed: u64, memory: StoredState) -> Self {
        Self {
            engine: Engine::new(config, Setup { seed, variable_budget: 1000, memory }),
            now: Time::ZERO,
            born: Time::ZERO,
            pace: Pace::default(),
            diary: Vec::new(),
            files: Files::new(),
            renders: 0,
            failing: Vec::new(),
            disk_full: false,
            tear: false,
            outage: false,
            leases: Vec::new(),
            lease_term: None,
            has_lease: false,
            slow: Vec::new(),
            slow_validator: None,
            slot: None,
            host_is_full: false,
            watched: BTreeMap::new(),
            task: None,
            requests: Vec::new(),
            dead: None,
            data: BTreeMap::new(),
            staged: BTreeMap::new(),
            jobs: BTreeMap::new(),
            located: BTreeMap::new(),
            agenda: BTreeMap::new(),
            counter: 0,
            exited: false,
            rng: fastrand::Rng::with_seed(seed),
        }
    }

    pub fn send(&mut self, event: Event) {
        self.engine.handle(self.now - self.born, event);
    }

    pub fn control(&mut self, control: Control) -> bool {
        self.control_of(None, control)
    }

    pub fn control_of(&mut self, target: Option<&str>, control: Control) -> bool {
        self.engine.control(self.now - self.born, control, target, "ops").is_ok()
    }

    /// becalm and its task end at once, and a new becalm starts on what was stored.
    pub fn restart(&mut self, config: Config) {
        let memory = self.engine.memory(self.now - self.born);
        self.engine = Engine::new(config, Setup { seed: self.rng.u64(..), variable_budget: 1000, memory });
        self.born = self.now;
        (self.task, self.dead, self.slot) = (None, None, None);
        self.see(Seen::Gone);
        self.agenda.clear();
        self.watched.clear();
        self.staged.clear();
        self.jobs.clear();
        self.located.clear();
        self.has_lease = false;
    }

    pub fn set(&mut self, word: &str, answer: Answer) {
        self.data.insert(query(word).unselected(), answer.clone());
        if !self.outage {
            self.tell(word, Update::Answer(answer));
        }
    }

    pub fn tell(&mut self, word: &str, update: Update) {
        let whole = query(word).unselected();
        if let Some((id, _)) = self.watched.iter().find(|(_, query)| **query == whole) {
            self.send(Event::Update(*id, update));
        }
    }

    pub fn set_outage(&mut self, outage: bool) {
        self.outage = outage;
        self.watched.clone().into_keys().for_each(|id| self.answer(id));
    }

    /// The task exits by itself.
    pub fn crash(&mut self, status: u8) {
        if let Some(id) = self.task {
            self.after(self.pace.spawn, Due::Exit(id, status));
        }
    }

    pub fn run_for(&mut self, seconds: f64) {
        self.run_until(self.now + secs(seconds));
    }

    pub fn run_until(&mut self, end: Time) {
        for _ in 0..1_000_000 {
            while let Some(effect) = self.engine.poll_effect() {
                assert!(!self.exited, "an effect after the exit: {effect:?}");
                self.carry_out(effect);
            }
            let due = self.agenda.first_key_value().map(|((at, _), _)| *at);
            let wake = self.engine.poll_timeout().map(|wake| wake + self.born);
            assert!(wake.is_none_or(|wake| wake > self.now), "a wake-up in the past");
            let Some(next) = due.into_iter().chain(wake).min().filter(|next| *next <= end && !self.exited) else {
                self.now = end;
                return;
            };
            self.now = next;
            match self.agenda.first_entry().filter(|_| due == Some(next)) {
                Some(entry) => {
                    let due = entry.remove();
                    self.happen(due);
                }
                None => self.send(Event::Tick),
            }
        }
        panic!("the engine never comes to rest");
    }

    fn after(&mut self, most: Duration, due: Due) {
        let time = if self.pace.exact { most } else { most.mul_f64(self.rng.f64()) };
        self.at(self.now + time, due);
    }

    fn at(&mut self, time: Time, due: Due) {
        self.counter += 1;
        self.agenda.insert((time, self.counter), due);
    }

    fn see(&mut self, seen: Seen) {
        self.diary.push((self.now, seen));
    }

    fn answer(&mut self, id: WatchId) {
        let Some(query) = self.watched.get(&id).filter(|query| !self.slow.contains(query)) else { return };
        if self.lease_term.is_some() && *query == self::query("l:db") {
            if !std::mem::replace(&mut self.has_lease, true) {
                self.issue(id);
            }
            return;
        }
        let update = match self.data.get(query) {
            _ if self.outage && query.path().is_none() => Update::Unreachable("connection refused".into()),
            Some(answer) => Update::Answer(answer.clone()),
            None if query.selection().is_some() => Update::Answer(Answer::Instances([].into())),
            None => Update::Answer(Answer::Absent),
        };
        self.send(Event::Update(id, update));
    }

    /// Gives a new lease, and another when half of it is left.
    fn issue(&mut self, id: WatchId) {
        let Some(term) = self.lease_term else { return };
        self.send(Event::Update(id, Update::Answer(Answer::Text(self.leases.len().to_string().into()))));
        self.send(Event::Update(id, Update::Expires(term)));
        self.leases.push(self.now + term);
        self.at(self.now + term / 2, Due::Issue(id));
    }

    fn carry_out(&mut self, effect: Effect) {
        match effect {
            Effect::Watch(id, query) => {
                assert!(!self.watched.values().any(|other| *other == query), "{query} is watched twice");
                self.watched.insert(id, query);
                self.after(self.pace.answer, Due::Answer(id));
            }
            Effect::Unwatch(id) => assert!(self.watched.remove(&id).is_some()),
            Effect::Render { requests, inputs } => {
                self.renders += requests.len();
                self.happen(Due::Work(Worker { requests, inputs, asked: Vec::new() }));
            }
            Effect::Supply(id, answer) => {
                let waits = |due: &Due| matches!(due, Due::Work(it) if it.asked.last().is_some_and(|it| it.0 == id));
                let waiting = self.agenda.extract_if(.., |_, due| waits(due)).next();
                if let Some((_, Due::Work(mut worker))) = waiting {
                    worker.asked.last_mut().unwrap().2 = Some(answer);
                    self.happen(Due::Work(worker));
                }
            }
            Effect::CancelRender(id) => {
                let is_it = |result: &RenderResult| result.template == id && result.kind == PassKind::Candidate;
                let under_way = self
                    .agenda
                    .extract_if(.., |_, due| matches!(due, Due::Event(Event::Rendered(all)) if all.iter().any(is_it)))
                    .next();
                if let Some((_, Due::Event(Event::Rendered(mut all)))) = under_way {
                    all.iter_mut().for_each(|result| result.is_cancelled |= is_it(result));
                    self.at(self.now, Due::Event(Event::Rendered(all)));
                }
            }
            Effect::Stage(target, requests) => {
                let uses = |name| requests.iter().any(|it| it.spec.validate == Some(config::Command::shell(name)));
                let slow = self.slow_validator.as_ref().filter(|(name, _)| uses(name)).map(|(_, time)| *time);
                assert!(self.staged.insert(target, requests).is_none(), "two commits at once");
                self.after(slow.unwrap_or(self.pace.disk), Due::Staged(target));
            }
            Effect::Publish(target) => self.after(self.pace.disk, Due::Published(target, self.now)),
            Effect::Discard(target) => _ = self.staged.remove(&target),
            Effect::ClearOwed(..) => self.see(Seen::ClearOwed),
            Effect::Run { job, command, .. } => {
                let command = command.line();
                assert!(!self.jobs.values().any(|running| *running == command), "{command} runs twice at once");
                self.jobs.insert(job, command.clone());
                self.see(Seen::Run { command, files: self.files.clone() });
                self.after(self.pace.command, Due::Ran(job));
            }
            Effect::Cancel(job) => _ = self.jobs.remove(&job),
            Effect::Spawn { id, task, mut vars, generation } => {
                if task.argv != ["task"] {
                    std::sync::Arc::make_mut(&mut vars).insert("program".into(), task.argv[0].to_string_lossy().into());
                }
                assert_eq!(self.task.replace(id), None, "two tasks at once");
                if vars.values().any(|value| value == "crash") {
                    self.at(self.now + secs(1.0), Due::Exit(id, 3));
                }
                self.see(Seen::Spawned { vars: (*vars).clone(), generation, files: self.files.clone() });
                self.after(self.pace.spawn, Due::Event(Event::Task(id, TaskEvent::Spawned { pid: 1 })));
            }
            Effect::SignalLeader(_, signal) => self.see(Seen::Signal { signal, files: self.files.clone() }),
            Effect::SignalGroup(id, signal) if self.task == Some(id) => {
                self.see(Seen::Stop(signal));
                self.after(if signal == Signal::SIGKILL { Duration::ZERO } else { self.pace.stop }, Due::Gone(id));
            }
            Effect::Supervisor(request) => self.requests.push(request),
            Effect::CheckSpawn { job, .. } => {
                let result = if self.host_is_full { Err("no room".to_owned()) } else { Ok(()) };
                self.send(Event::Ran(job, result));
            }
            Effect::TakeSlot(job) => {
                self.slot = Some(job);
                self.see(Seen::SlotAsked);
            }
            Effect::ReleaseSlot => {
                self.slot = None;
                self.see(Seen::SlotReleased);
            }
            Effect::Note(note) => self.see(Seen::Note(note)),
            Effect::Generation(generation) => self.see(Seen::Generation(generation.to_string())),
            Effect::Exit(status) => {
                self.exited = true;
                self.see(Seen::Exit(status));
            }
            Effect::SignalGroup(..) | Effect::Forget(_) | Effect::Ready => {}
            Effect::Rejected(..) | Effect::Health(..) => {}
        }
    }

    fn happen(&mut self, due: Due) {
        match due {
            // A task can't exit before it has started.
            Due::Exit(id, _) | Due::Gone(id) if self.is_spawning(id) => {
                self.after(self.pace.spawn + Duration::from_millis(1), due);
            }
            Due::Event(event) => self.send(event),
            Due::Work(mut worker) => match worker.run() {
                Ok(mut passes) => {
                    for (pass, request) in passes.iter_mut().zip(&worker.requests) {
                        let known = self.located.insert(pass.template, pass.real_paths.clone()).unwrap_or_default();
                        pass.real_paths.retain(|path| request.locates_anew || !known.contains(path));
                    }
                    self.after(self.pace.render, Due::Event(Event::Rendered(passes)));
                }
                // A worker reads a file for itself.
                Err((_, query)) if query.path().is_some() => {
                    worker.asked.last_mut().unwrap().2 = Some(self.data.get(&query).cloned().unwrap_or(Answer::Absent));
                    self.happen(Due::Work(worker));
                }
                Err((template, query)) => {
                    self.send(Event::Asked(template, query));
                    self.at(self.now + LOOKAHEAD_WAIT, Due::Work(worker));
                }
            },
            Due::Answer(id) => self.answer(id),
            Due::Issue(id) => self.issue(id),
            Due::Staged(target) => {
                let invalid = |it: &StageRequest| it.spec.validate.is_some() && text(it).contains("invalid");
                let result = match () {
                    () if self.disk_full => Err(CommitError::Disk("the disk is full".into())),
                    () if self.staged[&target].iter().any(invalid) => Err(CommitError::Invalid("not valid".into())),
                    () => Ok(()),
                };
                if result.is_err() {
                    self.staged.remove(&target);
                }
                self.send(Event::Staged(target, result));
            }
            Due::Published(target, began) => {
                let (requests, torn) = (self.staged.remove(&target).unwrap(), std::mem::take(&mut self.tear));
                let written = requests.iter().take(if torn { 1 } else { usize::MAX });
                let changed = written.map(|request| self.write(request)).collect();
                self.see(Seen::Published { began, files: self.files.clone() });
                self.send(Event::Published(
                    target,
                    if torn { Err(CommitError::Disk("cannot rename".into())) } else { Ok(changed) },
                ));
            }
            Due::Gone(id) if self.task == Some(id) => {
                self.happen(Due::Exit(id, 0));
                self.task = None;
                self.see(Seen::Gone);
                self.send(Event::Task(id, TaskEvent::Gone));
            }
            Due::Exit(id, status) if self.task == Some(id) && self.dead.replace(id) != Some(id) => {
                self.send(Event::Task(id, TaskEvent::Exited { status, signal: None, from_terminal: false }));
            }
            Due::Exit(..) | Due::Gone(_) => {}
            Due::Ran(job) => {
                let Some(command) = self.jobs.remove(&job) else { return };
                let passed = !self.failing.contains(&command);
                self.see(Seen::Ran { command, passed });
                self.send(Event::Ran(job, if passed { Ok(()) } else { Err("exited with status 1".into()) }));
            }
        }
    }

    /// Returns whether a file has changed.
    fn write(&mut self, request: &StageRequest) -> bool {
        let name = request.spec.name();
        if !request.spec.destination.as_ref().is_some_and(|destination| destination.items) {
            return self.files.insert(name, text(request)) != Some(text(request));
        }
        let old: Files = self.files.extract_if(.., |path, _| path.starts_with(&format!("{name}/"))).collect();
        let items = request.made.output.items.iter();
        let new: Files =
            items.map(|(item, bytes)| (format!("{name}/{item}"), String::from_utf8_lossy(bytes).into())).collect();
        self.files.extend(new.clone());
        old != new
    }

    fn is_spawning(&self, id: SpawnId) -> bool {
        self.agenda
            .values()
            .any(|due| matches!(due, Due::Event(Event::Task(it, TaskEvent::Spawned { .. })) if *it == id))
    }
}

/// A history that is played alone shows its diary when it fails.
impl Drop for World {
    fn drop(&mut self) {
        if std::thread::panicking() && std::env::var_os("BECALM_SEED").is_some() {
            self.diary.iter().for_each(|(time, seen)| println!("{time:.1?} {seen:?}"));
        }
    }
}

fn text(request: &StageRequest) -> String {
    String::from_utf8_lossy(&request.made.output.bytes).into_owned()
}
