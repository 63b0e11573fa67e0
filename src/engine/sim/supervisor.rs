//! An external supervisor beside the made-up world. It shows the task's state late, forgets a restart that is asked of
//! a starting task, and drops other requests at random.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use nix::sys::signal::Signal;

use super::templates::template;
use super::world::{Files, Seen, World};
use crate::config::{Command, Config, LockPlace, NomadTask, OnChange, RestartLock, Task, Window};
use crate::engine::fixtures::secs;
use crate::engine::{Event, StoredState, Time};
use crate::model::{Answer, ExternalRun, Moment, Reply, RunState, SpawnId, SupervisorEvent, SupervisorRequest};

const STEP: Duration = Duration::from_millis(50);
const RESTART_FILES: [&str; 2] = ["task.env", "restart.conf"];

/// Its times are on the supervisor's clock, which outlasts a becalm.
#[derive(Clone)]
struct Run {
    began: Time,
    reads_at: Time,
    started: Time,
    /// Unset until it has read them.
    files: Option<Files>,
    /// When its process is gone, and the pause before the next run.
    ends: Option<(Time, Duration)>,
}

#[derive(Clone, Copy, PartialEq)]
struct View {
    run: usize,
    state: RunState,
}

struct Node {
    world: World,
    config: Config,
    /// When the present becalm started.
    epoch: Time,
    keys: BTreeMap<&'static str, String>,
    rng: fastrand::Rng,
    /// The most that a start or a stop takes, and that the view lags.
    slowness: Duration,
    lag: Duration,
    /// The share of requests that are dropped.
    losses: f64,
    away: bool,
    stopping_for_good: bool,

    runs: Vec<Run>,
    on_the_way: VecDeque<(Time, View)>,
    view: Option<View>,
    told: Option<Option<View>>,
    /// The files as last seen, and when each changed.
    files: Files,
    changed: BTreeMap<String, Time>,
    /// When a commit last failed part-way, which may have left anything in any file.
    torn: Time,
    diary_read: usize,
    checkpoint: Option<(SpawnId, Time)>,
    restarts_asked: Vec<Time>,
    signals: usize,
}

fn config() -> Config {
    let mut templates =
        vec![template("task.env", "k:x k:comment"), template("restart.conf", "k:x"), template("signal.conf", "k:y")];
    templates[2].on_change = OnChange::Signal(Signal::SIGHUP);
    templates.iter_mut().for_each(|it| it.settle = Some(Window { min: secs(0.0), max: secs(0.0) }));
    let external = Some(NomadTask { name: "app".into(), allocation: "a".into(), shared_secrets: false });
    Config { templates, task: Some(Task { external, ..Task::new(Vec::new()) }), ..Config::default() }
}

impl Node {
    fn new(config: Config, seed: u64) -> Self {
        let mut node = Self {
            world: World::new(config.clone(), seed, StoredState::default()),
            config,
            epoch: Time::ZERO,
            keys: ["k:x", "k:y", "k:comment"].map(|key| (key, "0".to_owned())).into(),
            rng: fastrand::Rng::with_seed(seed),
            slowness: secs(1.0),
            lag: secs(0.2),
            losses: 0.0,
            away: false,
            stopping_for_good: false,
            runs: Vec::new(),
            on_the_way: VecDeque::new(),
            view: None,
            told: None,
            files: Files::new(),
            changed: BTreeMap::new(),
            torn: Time::ZERO,
            diary_read: 0,
            checkpoint: None,
            restarts_asked: Vec::new(),
            signals: 0,
        };
        node.kill_becalm();
        node
    }

    fn started(config: Config) -> Self {
        let mut node = Self::new(config, 1);
        node.run_for(10.0);
        node
    }

    fn now(&self) -> Time {
        self.epoch + self.world.now
    }

    fn moment(&self, time: Time) -> Moment {
        Moment::try_from(time).unwrap() - Moment::try_from(self.epoch).unwrap()
    }

    fn up_to(&mut self, most: Duration) -> Duration {
        most.mul_f64(self.rng.f64())
    }

    fn put(&mut self, key: &'static str, value: impl ToString) {
        self.keys.insert(key, value.to_string());
        self.world.set(key, Answer::Text(value.to_string().into()));
    }

    /// Another takes its place at once, and knows only what is on disk.
    fn kill_becalm(&mut self) {
        let next = World::new(self.config.clone(), self.rng.u64(..), StoredState::default());
        self.epoch = self.now();
        let old = std::mem::replace(&mut self.world, next);
        (self.world.files, self.world.pace, self.told, self.diary_read) = (old.files.clone(), old.pace, None, 0);
        self.keys.clone().into_iter().for_each(|(key, value)| self.put(key, value));
    }

    fn running(&mut self) -> Option<&mut Run> {
        let now = self.now();
        self.runs.last_mut().filter(|run| run.started <= now && run.ends.is_none())
    }

    /// Returns whether there was a process to end.
    fn end_run(&mut self, pause: Duration) -> bool {
        let gone = self.now() + self.up_to(self.slowness);
        self.running().map(|run| run.ends = Some((gone, pause))).is_some()
    }

    fn begin_run(&mut self, began: Time) {
        let reads_at = began + self.up_to(self.slowness);
        let started = reads_at + STEP + self.up_to(self.slowness);
        self.runs.push(Run { began, reads_at, started, files: None, ends: None });
    }

    fn run_for(&mut self, seconds: f64) {
        for _ in 0..secs(seconds).as_millis() / STEP.as_millis() {
            self.world.run_until(self.world.now + STEP);
            self.note_files();
            std::mem::take(&mut self.world.requests).into_iter().for_each(|request| self.serve(request));
            self.advance_task();
            self.show();
        }
    }

    fn note_files(&mut self) {
        for (time, seen) in &self.world.diary[self.diary_read..] {
            match seen {
                Seen::Published { files, .. } => {
                    let changed = files.iter().filter(|(name, text)| self.files.get(*name) != Some(text));
                    self.changed.extend(changed.map(|(name, _)| (name.clone(), self.epoch + *time)));
                    self.files = files.clone();
                }
                Seen::Note(note) if note.message.contains("is not all in place") => self.torn = Time::MAX,
                Seen::Generation(_) => self.torn = self.torn.min(self.epoch + *time),
                _ => {}
            }
        }
        self.diary_read = self.world.diary.len();
    }

    fn advance_task(&mut self) {
        let now = self.now();
        let Some(run) = self.runs.last_mut() else { return };
        if run.reads_at <= now {
            run.files.get_or_insert_with(|| self.files.clone());
        }
        if let Some((_, pause)) = run.ends.filter(|(gone, _)| *gone <= now) {
            self.begin_run(now + pause);
        }
    }

    fn show(&mut self) {
        let now = self.now();
        if let Some(run) = self.runs.iter().rposition(|run| run.started <= now) {
            let state = match self.runs[run].ends {
                Some((gone, pause)) if gone <= now => RunState::Exited { failed: !pause.is_zero() },
                None if !self.stopping_for_good => RunState::Running,
                _ => RunState::Stopping,
            };
            if self.on_the_way.back().map(|(_, view)| *view).or(self.view) != Some(View { run, state }) {
                let at = now + self.up_to(self.lag);
                self.on_the_way.push_back((at, View { run, state }));
            }
        }
        while let Some((_, view)) = self.on_the_way.pop_front_if(|(at, _)| *at <= now) {
            self.view = Some(view);
        }
        if self.away {
            self.told = None;
            self.tell(SupervisorEvent::Unavailable("the agent is away".into()));
        } else if self.told.replace(self.view) != Some(self.view) {
            self.tell(SupervisorEvent::Observed(self.view.map(|View { run, state }| ExternalRun {
                id: SpawnId(run as u64),
                began: self.moment(self.runs[run].began),
                started: self.moment(self.runs[run].started),
                state,
            })));
        }
    }

    fn tell(&mut self, event: SupervisorEvent) {
        self.world.send(Event::Supervisor(event));
    }

    fn serve(&mut self, request: SupervisorRequest) {
        let is_lost = self.away || self.rng.f64() < self.losses;
        let reply = match request {
            SupervisorRequest::Admit(_) => {
                if self.runs.is_empty() {
                    self.begin_run(self.now());
                }
                let changed = self.changed.iter().map(|(name, at)| (name.into(), self.moment(*at))).collect();
                let checkpoint = self.checkpoint.map(|(run, at)| (run, self.moment(at)));
                return self.tell(SupervisorEvent::Admitted { changed, checkpoint });
            }
            // The request was made at some time in the last step.
            SupervisorRequest::Checkpoint(run) => return self.checkpoint = Some((run, self.now() - STEP)),
            SupervisorRequest::Restart(run) => {
                let changed = RESTART_FILES.iter().map(|name| self.changed[*name]).max().unwrap();
                let began = self.runs[run.0 as usize].began;
                assert!(changed.max(self.torn) >= began, "a needless restart at {:?}", self.now());
                self.restarts_asked.push(self.now());
                match () {
                    () if is_lost && self.rng.bool() => Reply::Failed("no answer".into()),
                    () if is_lost || self.end_run(Duration::ZERO) => Reply::Accepted,
                    () => Reply::NotRunning,
                }
            }
            SupervisorRequest::Signal(..) if is_lost => Reply::Failed("no answer".into()),
            SupervisorRequest::Signal(..) => {
                let text = self.files["signal.conf"].clone();
                let read = self.running().and_then(|run| run.files.as_mut()?.insert("signal.conf".into(), text));
                self.signals += usize::from(read.is_some());
                if read.is_some() { Reply::Accepted } else { Reply::NotRunning }
            }
        };
        self.tell(SupervisorEvent::Replied(reply));
    }

    /// What each run read from a file.
    fn saw(&self, name: &str) -> Vec<&str> {
        self.runs.iter().filter_map(|run| Some(&*run.files.as_ref()?[name])).collect()
    }

    fn logged(&self, text: &str) -> usize {
        self.world.diary.iter().filter(|(_, it)| matches!(it, Seen::Note(note) if note.message.contains(text))).count()
    }
}

fn play(seed: u64) {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut time = |options: &[f64]| secs(*rng.choice(options).unwrap());
    let mut node = Node::new(Config { splay: time(&[0.0, 0.0, 2.0]), ..config() }, seed);
    (node.slowness, node.lag, node.world.pace.disk) =
        (time(&[0.0, 1.0, 3.0]), time(&[0.0, 0.3, 4.0]), time(&[0.0, 0.3]));
    node.losses = rng.f64() / 2.0;
    node.run_for(1.0);
    for _ in 0..rng.u32(1..20) {
        match rng.u8(..20) {
            0..8 => node.put("k:x", rng.u8(..3)),
            8..12 => node.put("k:y", rng.u8(..3)),
            12 => node.put("k:comment", rng.u8(..3)),
            13 => _ = node.end_run(secs(0.5)),
            14 => _ = node.end_run(Duration::ZERO),
            15 | 16 => node.kill_becalm(),
            17 => node.world.tear = true,
            _ => node.away = !node.away,
        }
        node.run_for(rng.f64() * rng.choice([0.3, 2.0, 6.0]).unwrap());
    }
    (node.away, node.losses) = (false, 0.0);
    node.run_for(70.0);
    let last = |name| node.saw(name).pop().unwrap().rsplit(' ').next().unwrap();
    assert_eq!(RESTART_FILES.map(last), [&node.keys["k:x"]; 2], "the task is stale");
    assert_eq!(last("signal.conf"), node.keys["k:y"], "a signal was lost");
    assert_eq!(node.world.engine.poll_timeout(), None, "a timer at rest");
    assert!(node.world.status().task.unwrap().current);

    let before = (node.runs.len(), node.signals);
    node.kill_becalm();
    node.run_for(5.0);
    assert_eq!((node.runs.len(), node.signals), before, "a new becalm disturbed a task that was current");
}

/// `BECALM_SEED` plays that history alone.
#[test]
fn a_supervised_task_ends_on_the_latest_files_in_random_histories() {
    let only = std::env::var("BECALM_SEED").ok().map(|seed| seed.parse::<u64>().unwrap());
    for seed in only.map_or(0..2000, |seed| seed..seed + 1) {
        assert!(std::panic::catch_unwind(|| play(seed)).is_ok(), "BECALM_SEED={seed} breaks a promise");
    }
}

#[test]
fn a_change_costs_a_supervised_task_one_restart_or_one_signal() {
    let mut node = Node::started(config());
    for key in ["k:x", "k:y", "k:comment"] {
        node.put(key, 1);
        node.run_for(30.0);
    }
    assert_eq!((node.saw("restart.conf"), node.restarts_asked.len(), node.signals), (vec!["0", "1"], 1, 1));
}

#[test]
fn a_restart_that_was_accepted_and_never_came_is_asked_for_again() {
    let mut node = Node::started(config());
    node.losses = 1.0;
    node.put("k:x", 1);
    node.run_for(60.0);
    assert!((5..20).contains(&node.restarts_asked.len()), "{:?}", node.restarts_asked);
    node.losses = 0.0;
    node.run_for(15.0);
    assert_eq!(node.saw("restart.conf"), ["0", "1"]);
}

#[test]
fn a_task_that_restarts_by_itself_on_the_newest_files_is_left_alone() {
    let mut node = Node::started(Config { splay: secs(1000.0), ..config() });
    node.put("k:x", 1);
    node.run_for(0.5);
    node.end_run(secs(1.0));
    node.run_for(1100.0);
    assert_eq!((node.saw("restart.conf"), node.restarts_asked.len()), (vec!["0", "1"], 0));
}

#[test]
fn a_task_that_is_being_stopped_is_not_restarted() {
    let mut node = Node::started(config());
    node.stopping_for_good = true;
    node.run_for(1.0);
    ["k:x", "k:y"].into_iter().for_each(|key| node.put(key, 1));
    node.run_for(60.0);
    assert_eq!((node.restarts_asked.len(), node.signals), (0, 0));
}

#[test]
fn an_outage_of_the_supervisor_is_told_once_and_shows_in_the_status() {
    let mut node = Node::started(config());
    node.away = true;
    node.run_for(1.0);
    node.put("k:x", 1);
    node.run_for(60.0);
    assert_eq!(node.world.status().targets[0].errors, ["the agent is away"]);
    node.away = false;
    node.run_for(10.0);
    assert_eq!((node.saw("restart.conf"), node.logged("the agent is away")), (vec!["0", "1"], 1));
}

#[test]
fn a_supervised_restart_takes_a_slot_drains_and_keeps_the_slot_until_the_task_is_ready() {
    let mut config = config();
    let task = config.task.as_mut().unwrap();
    (task.pre_stop, task.ready) = (Some(Command::shell("drain")), Some(Command::shell("ready")));
    task.lock = Some(RestartLock { place: LockPlace::Consul { prefix: "lock".into() }, slots: 1 });
    let mut node = Node::started(config);
    (node.world.failing, node.world.pace.command, node.world.pace.exact) = (vec!["ready".into()], secs(3.0), true);
    node.put("k:x", 1);
    node.run_for(10.0);
    node.world.send(Event::SlotGranted(node.world.slot.unwrap()));
    node.run_for(20.0);
    assert_eq!(node.restarts_asked, [secs(23.0)]);
    node.end_run(secs(1.0));
    node.run_for(20.0);
    assert!(node.world.slot.is_some() && node.logged("the task has failed") == 1);
    node.world.failing.clear();
    node.run_for(10.0);
    assert_eq!((node.saw("restart.conf"), node.world.slot), (vec!["0", "1", "1"], None));
}

#[test]
fn becalm_ends_without_its_supervised_task() {
    let mut node = Node::started(config());
    node.world.send(Event::Signal(Signal::SIGTERM));
    node.world.run_for(1.0);
    assert!(node.world.diary.last().unwrap().1 == Seen::Exit(0) && node.world.requests.is_empty());
}
