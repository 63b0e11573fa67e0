//! Seeded random histories: flaps, edits, slow stops, exits and faults, checked against the promises.

use std::time::Duration;

use nix::sys::signal::Signal;

use super::promises::{self, Trace};
use super::reference::{Reference, Registry};
use super::templates::{query, show, template};
use super::world::{Pace, World};
use crate::config::{Command, Config, Damping, OnChange, Restart, Task, Window};
use crate::engine::fixtures::{instance, listing, secs};
use crate::engine::{Event, StoredState};
use crate::model::{Answer, Floor, Instance, Status};

const HISTORIES: u64 = 10_000;
const STEP: Duration = Duration::from_millis(100);

struct History {
    world: World,
    rng: fastrand::Rng,
    registry: Registry,
    reference: Reference,
    keys: [String; 2],
    /// The damped list and the keys, each time that the engine could see one of them change.
    inputs: Vec<(Duration, [String; 3])>,
    crashes: usize,
}

fn config(rng: &mut fastrand::Rng) -> Config {
    let settle = rng.choice([None, None, Some((0.0, 0.0)), Some((0.3, 0.5))]).unwrap();
    let mut templates = vec![
        template("task.env", "s:web k:x"),
        template("restart.conf", "k:x"),
        template("signal.conf", "k:y"),
        template("first.conf", "s:web k:y"),
        template("second.conf", "k:y"),
    ];
    templates[2].on_change = OnChange::Signal(Signal::SIGHUP);
    for template in &mut templates[3..] {
        (template.on_change, template.command) = (OnChange::Nothing, Some(Command::shell("reload")));
    }
    templates.iter_mut().for_each(|it| it.settle = settle.map(|(min, max)| Window { min: secs(min), max: secs(max) }));
    let task = Task { restart: Restart::Always, kill_timeout: secs(3.0), ..Task::new(vec!["task".into()]) };
    let damping =
        Damping { floor: Floor::parse(rng.choice(["0", "0", "50", "100"]).unwrap()).unwrap(), ..Damping::default() };
    Config {
        damping,
        templates,
        task: Some(task),
        splay: secs(rng.choice([0.0, 0.0, 3.0]).unwrap()),
        ..Config::default()
    }
}

impl History {
    fn new(config: Config, seed: u64, mut rng: fastrand::Rng) -> Self {
        let floor = config.damping.floor.of(100);
        let mut world = World::new(config, seed, StoredState::default());
        let mut time = |options: &[f64]| secs(*rng.choice(options).unwrap());
        let (render, disk, spawn) = (time(&[0.0, 0.01, 0.4]), time(&[0.0, 0.02, 0.4]), time(&[0.0, 0.01, 0.5]));
        world.pace =
            Pace { render, disk, spawn, stop: time(&[0.0, 1.0, 5.0]), command: time(&[0.0, 2.0]), ..Pace::default() };
        let mut status = || if rng.u8(..4) == 0 { Status::Critical } else { Status::Passing };
        let registry: Registry = ["a", "b"].map(|id| (id.to_owned(), (status(), 1))).into();
        let (reference, keys) = (Reference::new(&registry, floor), ["0".to_owned(), "0".to_owned()]);
        let mut history = Self { world, rng, registry, reference, keys, inputs: Vec::new(), crashes: 0 };
        history.publish();
        // The engine's history of the service begins when its first render has asked for it.
        history.world.run_for(0.5);
        history
    }

    fn publish(&mut self) {
        let instances = self.registry.iter().map(|(id, &(status, port))| Instance { port, ..instance(id, status) });
        self.world.set("s:web", listing(instances));
        for (word, value) in ["k:x", "k:y"].into_iter().zip(&self.keys) {
            self.world.set(word, if value.is_empty() { Answer::Absent } else { Answer::Text(value.clone().into()) });
        }
        if !self.world.outage {
            self.reference.observe(&self.registry);
            self.note_inputs();
        }
    }

    fn note_inputs(&mut self) {
        let inputs = [&self.reference.shown, &self.keys[0], &self.keys[1]];
        if self.inputs.last().is_none_or(|(_, last)| last.each_ref() != inputs) {
            self.inputs.push((self.world.now, inputs.map(String::clone)));
        }
    }

    /// Lets time pass, and compares what templates see with the reference at each of its changes and at the end.
    fn wait(&mut self, steps: u32) {
        let start = self.world.now;
        let mut step = 0;
        while step < steps && !self.world.outage {
            step += self.reference.step(steps - step);
            if self.inputs.last().is_some_and(|(_, last)| last[0] != self.reference.shown) {
                let before = self.inputs.last().unwrap().1[0].clone();
                self.expect(start + STEP * step - Duration::from_nanos(1), &before);
                self.expect(start + STEP * step, &self.reference.shown.clone());
                self.note_inputs();
            }
        }
        self.expect(start + STEP * steps, &self.reference.shown.clone());
    }

    fn expect(&mut self, time: Duration, shown: &str) {
        self.world.run_until(time);
        assert_eq!(show(&self.world.engine.snapshot()[&query("s:web")]), shown, "what templates see at {time:?}");
    }

    fn change(&mut self) {
        let id = self.rng.choice(["a", "a", "b", "c"]).unwrap().to_owned();
        let key = self.rng.usize(..2);
        match self.rng.u8(..40) {
            0..2 => self.registry.values_mut().for_each(|(status, _)| *status = Status::Critical),
            2..14 => {
                let (status, _) = self.registry.entry(id).or_insert((Status::Critical, 1));
                *status = if *status == Status::Passing { Status::Critical } else { Status::Passing };
            }
            14..16 => _ = self.registry.entry(id).or_insert((Status::Passing, 1)),
            16..20 => _ = self.registry.remove(&id),
            20 => _ = self.registry.insert(id, (Status::Critical, 1)),
            21 => _ = self.registry.entry(id).and_modify(|it| it.0 = Status::Maintenance),
            22 => _ = self.registry.entry(id).and_modify(|it| it.1 = 3 - it.1),
            23..32 => self.keys[key] = self.rng.u8(..3).to_string(),
            32 => self.keys[key] = self.rng.choice(["bad", ""]).unwrap().to_owned(),
            33 => {
                self.crashes += 1;
                self.world.crash(1);
            }
            34 => self.world.failing = vec!["reload".to_owned()],
            35 => self.world.disk_full = true,
            36 => self.world.tear = true,
            37 => self.world.set_outage(true),
            _ => self.mend(),
        }
        self.publish();
    }

    fn mend(&mut self) {
        (self.world.failing, self.world.disk_full, self.world.tear) = (Vec::new(), false, false);
        self.world.set_outage(false);
    }
}

fn play(seed: u64) {
    let mut rng = fastrand::Rng::with_seed(seed);
    let config = config(&mut rng);
    let mut history = History::new(config.clone(), seed, rng);
    history.wait(20);
    for _ in 0..history.rng.u32(1..25) {
        history.change();
        let longest = match history.rng.u8(..100) {
            0 => 3500,
            1..5 => 700,
            5..50 => 50,
            _ => 8,
        };
        let steps = history.rng.u32(..longest);
        history.wait(steps);
    }
    history.keys.iter_mut().filter(|value| value.parse::<u8>().is_err()).for_each(|value| *value = "9".to_owned());
    history.mend();
    history.publish();
    history.wait(1300);
    history.world.run_for(60.0);
    assert_eq!(history.world.engine.poll_timeout(), None, "a timer at rest");
    let History { mut world, inputs, crashes, .. } = history;
    promises::check(&Trace { config: &config, diary: &world.diary, inputs: &inputs, crashes });
    assert!(world.task.is_some(), "the task is down");
    world.send(Event::Signal(Signal::SIGTERM));
    world.run_for(10.0);
    assert!(world.task.is_none() && world.diary.last().unwrap().1 == super::world::Seen::Exit(0), "no clean stop");
}

#[test]
fn random_histories_keep_the_promises() {
    super::seeds::each(HISTORIES, play);
}
