//! Seeded random incidents: a lease keeps turning over while data breaks, disks fail, configs are reloaded, becalm is
//! restarted and an operator steps in. The promises are checked against a model that sees only files and tasks.

use std::collections::BTreeMap;

use super::shape::Shape;
use super::world::{Pace, Seen, World};
use crate::engine::fixtures::{instance, listing, secs};
use crate::engine::{Control, Event, StoredState};
use crate::model::{Answer, Status, Vars};

const HISTORIES: u64 = 400;
/// Long enough for any change to have had its effect.
const CALM: f64 = 45.0;
const LEASE_TERM: f64 = 90.0;
/// What a pause holds still.
const PLAIN: [&str; 4] = ["x", "y", "web", "program"];

struct Incident {
    world: World,
    rng: fastrand::Rng,
    shape: Shape,
    /// The keys and secrets. A number is a good value, and is never used twice. An empty one is absent.
    data: BTreeMap<&'static str, String>,
    counter: u32,
    passing: Vec<&'static str>,
    /// Set while the operator holds the main target: the values that it must then keep, as far as they are known.
    held: Option<Vars>,
    /// The task's variables at calm moments since becalm started, by their generation.
    generations: BTreeMap<u64, Vars>,
    /// The value that the operator has pinned `y` at.
    pinned: Option<String>,
    /// Other replicas have all restart slots.
    is_fleet_busy: bool,
}

fn is_good(value: &str) -> bool {
    value.parse::<u32>().is_ok()
}

impl Incident {
    fn new(seed: u64) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let shape = Shape::new(&mut rng);
        let mut world = World::new(shape.config(), seed, StoredState::default());
        let mut time = |options: &[f64]| secs(*rng.choice(options).unwrap());
        let (render, disk, stop) = (time(&[0.0, 0.3]), time(&[0.0, 0.3]), time(&[0.0, 2.0]));
        world.pace = Pace { render, disk, stop, command: time(&[0.0, 2.0]), ..Pace::default() };
        world.lease_term = Some(secs(LEASE_TERM));
        let (data, generations) = (BTreeMap::new(), BTreeMap::new());
        let passing = vec!["p", "q"];
        let mut incident = Self {
            world,
            rng,
            shape,
            data,
            counter: 0,
            passing,
            held: None,
            pinned: None,
            generations,
            is_fleet_busy: false,
        };
        ["x", "y", "z", "a", "b"].into_iter().for_each(|name| incident.renew(name));
        incident.set_health();
        incident.calm();
        incident
    }

    fn set(&mut self, name: &'static str, value: &str) {
        let word = format!("{}:{name}", if ["a", "b"].contains(&name) { "v" } else { "k" });
        self.world.set(&word, if value.is_empty() { Answer::Absent } else { Answer::Text(value.to_owned().into()) });
        self.data.insert(name, value.to_owned());
        // A secret that is changed after a rollback is no longer one that the rollback undoes.
        if let Some(held) = self.held.as_mut().filter(|_| word.starts_with('v')) {
            held.remove(name);
        }
    }

    fn renew(&mut self, name: &'static str) {
        self.counter += 1;
        self.set(name, &self.counter.to_string());
    }

    fn set_health(&mut self) {
        let status = |id| if self.passing.contains(&id) { Status::Passing } else { Status::Maintenance };
        self.world.set("s:web", listing(["p", "q", "r"].map(|id| instance(id, status(id)))));
    }

    fn wait(&mut self, seconds: f64) {
        let end = self.world.now + secs(seconds);
        while self.world.now < end {
            self.world.run_until(end.min(self.world.now + secs(0.5)));
            if let Some(job) = self.world.slot.filter(|_| !self.is_fleet_busy) {
                self.world.send(Event::SlotGranted(job));
            }
        }
    }

    fn spoil(&mut self, name: &'static str) {
        let mut kinds = if name == "x" { vec!["bad", "", "blank"] } else { vec!["bad"] };
        kinds.extend(self.shape.validates.then_some("invalid"));
        kinds.extend(self.shape.rolls_back.then_some("crash"));
        let value = self.rng.choice(kinds).unwrap();
        self.set(name, value);
    }

    fn step(&mut self) {
        match self.rng.u8(..34) {
            0..4 => self.spoil("x"),
            4..6 => self.spoil("a"),
            6..15 => {
                let name = self.rng.choice(["x", "x", "y", "y", "z", "a", "a", "b", "b"]).unwrap();
                self.renew(name);
            }
            15 => {
                self.passing = self.rng.choice([vec!["p"], vec!["p", "q"], vec!["p", "r"]]).unwrap();
                self.set_health();
            }
            16..19 => {
                self.shape.edit(&mut self.rng);
                self.world.send(Event::Reconfigured(Box::new(self.shape.config())));
            }
            19 => self.brief_fault(),
            20 | 21 => self.pause(),
            22 | 23 => self.roll_back(),
            24 => self.undo_the_latest_change(),
            25 | 26 => self.restart(),
            27 | 28 => self.pin(),
            29 => self.unpin(),
            30 => self.churn(),
            _ => self.resume(),
        }
    }

    /// Each is over long before a lease could end.
    fn brief_fault(&mut self) {
        match self.rng.u8(..4) {
            0 => self.world.disk_full = true,
            1 => self.world.tear = true,
            2 => self.world.set_outage(true),
            _ => self.is_fleet_busy = true,
        }
        self.renew("y");
        self.wait(4.0);
        if self.rng.bool() {
            self.pause();
        }
        (self.world.disk_full, self.world.tear, self.is_fleet_busy) = (false, false, false);
        self.world.set_outage(false);
        self.wait(6.0);
    }

    fn pause(&mut self) {
        assert!(self.world.control_of(Some("task"), Control::Pause(None)));
        self.held.get_or_insert_default();
    }

    fn resume(&mut self) {
        self.world.control(Control::Resume);
        self.held = None;
    }

    fn pin(&mut self) {
        self.calm();
        let (number, vars) = self.rng.choice(self.generations.clone()).unwrap();
        let pin = Control::Pin { query: "key y".into(), generation: Some(number), time: None };
        if self.world.control_of(Some("task"), pin) {
            self.pinned = Some(vars["y"].clone());
        }
    }

    fn unpin(&mut self) {
        assert_eq!(
            self.world.control(Control::Unpin(None)),
            self.pinned.take().is_some(),
            "[pin] it was lost, or never set"
        );
    }

    /// More changes of health than generations are kept.
    fn churn(&mut self) {
        self.calm();
        if self.held.is_some() || !self.is_flowing() || self.pinned.is_some() {
            return;
        }
        let good = self.data["y"].clone();
        self.renew("y");
        self.calm();
        for round in 0..12 {
            self.passing = if round % 2 == 0 { vec!["p", "r"] } else { vec!["p", "q"] };
            self.set_health();
            self.wait(20.0);
        }
        let pin = Control::Pin { query: "y".into(), generation: None, time: None };
        assert!(self.world.control_of(Some("task"), pin), "[reach] changes of health have pushed out a generation");
        self.pinned = Some(good);
    }

    fn is_flowing(&self) -> bool {
        self.held.is_none() && self.has_good_rest() && (is_good(&self.data["x"]) || self.is_kept())
    }

    fn roll_back(&mut self) {
        self.calm();
        let (number, vars) = self.rng.choice(self.generations.clone()).unwrap();
        if self.world.control_of(Some("task"), Control::Rollback(Some(number))) {
            let is_undone =
                |name: &str| PLAIN.contains(&name) || is_good(self.data.get(name).map_or("", String::as_str));
            self.held = Some(vars.into_iter().filter(|(name, _)| is_undone(name)).collect());
            self.calm();
        }
    }

    fn undo_the_latest_change(&mut self) {
        self.calm();
        let (side, task) = (self.world.files["side"].clone(), self.plain());
        self.renew("z");
        self.calm();
        assert!(self.world.control(Control::Rollback(None)));
        self.wait(CALM);
        assert_eq!(self.world.files["side"], side, "[latest] a bare rollback leaves the latest change");
        assert_eq!(self.plain(), task, "[unrelated] a bare rollback undoes another target's earlier change");
        self.world.control_of(Some("side"), Control::Resume);
    }

    /// Only where the new becalm has what it needs in order to start.
    fn restart(&mut self) {
        self.calm();
        let is_kept = self.is_kept() && self.held.is_none();
        let can_start = (is_good(&self.data["x"]) || is_kept || self.held.is_some()) && self.has_good_rest();
        if !can_start || self.held.is_some() && self.task()["program"] != self.shape.program {
            return;
        }
        if self.is_flowing() && self.rng.bool() {
            // The state is saved at once, with a change on its way.
            self.renew("y");
            self.pause();
            self.held = Some(self.plain());
        }
        let (side, is_cut_off) = (self.world.files["side"].clone(), self.rng.bool());
        self.world.outage = is_cut_off;
        self.world.restart(self.shape.config());
        self.generations.clear();
        self.wait(10.0 + self.world.pace.render.as_secs_f64() * self.shape.links as f64);
        assert!(self.world.task.is_some(), "[restart] the task does not start on what was stored");
        assert_eq!(self.world.files["side"], side, "[poisoned] a target that was not held has gone back");
        self.world.set_outage(false);
        self.calm();
    }

    fn is_kept(&self) -> bool {
        self.shape.keeps && ["", "blank"].contains(&&*self.data["x"])
    }

    fn has_good_rest(&self) -> bool {
        is_good(&self.data["a"]) && self.shape.program != "crash"
    }

    /// The variables of the task's last start.
    fn task(&self) -> &Vars {
        self.last_start().1
    }

    fn last_start(&self) -> (u64, &Vars) {
        let start = self.world.diary.iter().rev().find_map(|(_, seen)| match seen {
            Seen::Spawned { generation, vars, .. } => Some((*generation, vars)),
            _ => None,
        });
        start.unwrap()
    }

    fn plain(&self) -> Vars {
        PLAIN.into_iter().map(|name| (name.to_owned(), self.task()[name].clone())).collect()
    }

    /// Lets things come to rest, and checks what must hold then, whatever is still broken.
    fn calm(&mut self) {
        self.wait(CALM);
        let (task, data) = (self.task().clone(), &self.data);
        let web: Vec<_> = self.passing.iter().map(|id| format!("{id}:0")).collect();
        assert!(task.values().all(|value| value != "crash"), "[crash] the task is left on what crashes it: {task:?}");
        assert_eq!(
            self.world.files["side"],
            format!("{} {}", web.join(","), data["z"]),
            "[side] another target is held up"
        );
        let held = self.held.clone().unwrap_or_default();
        for (name, value) in &held {
            assert_eq!(&task[name], value, "[held] {name} has got past a pause or a rollback");
        }
        for name in ["a", "b"].into_iter().filter(|name| is_good(&data[name]) && !held.contains_key(*name)) {
            assert_eq!(task[name], data[name], "[rotation] a new secret {name} has not arrived");
        }
        let is_flowing = self.is_flowing();
        if is_flowing {
            let seen = [&task["y"], &task["web"], &task["program"]];
            assert_eq!(
                seen,
                [self.pinned.as_ref().unwrap_or(&data["y"]), &web.join(","), self.shape.program],
                "[stuck] a change has not arrived"
            );
            assert!(task["x"] == data["x"] || self.is_kept(), "[stuck] the task is stale");
        }
        let is_behind = self.held.is_none() && !is_flowing;
        assert!(
            self.world.slot.is_none() || is_behind || self.is_renewing(),
            "[slot] the fleet's slot is kept for nothing"
        );
        let plain = self.plain();
        self.held.iter_mut().for_each(|held| held.extend(plain.clone()));
        self.generations.insert(self.last_start().0, task);
    }

    /// Whether the newest lease has only just been issued.
    fn is_renewing(&self) -> bool {
        self.world.leases.last().is_some_and(|end| *end + secs(15.0) > self.world.now + secs(LEASE_TERM))
    }

    /// What must hold at every moment.
    fn check_diary(&self) {
        let (mut lease, mut is_ready) = (None::<usize>, false);
        let end = (self.world.now, Seen::Gone);
        for (at, seen) in self.world.diary.iter().chain([&end]) {
            assert!(
                lease.is_none_or(|lease| *at <= self.world.leases[lease]),
                "[lease] one was in use at {at:?}, after its end"
            );
            match seen {
                Seen::Spawned { vars, .. } => {
                    assert!(
                        vars.values().all(|it| !["", "bad", "invalid"].contains(&&**it)),
                        "[bad] a start on {vars:?}"
                    );
                    (lease, is_ready) = (vars["db"].parse().ok(), false);
                }
                Seen::Gone => lease = None,
                Seen::Ran { command, passed } => is_ready |= command == "ready" && *passed,
                Seen::Signal { .. } => {
                    assert!(is_ready || !self.shape.has_probe, "[signal] at {at:?}, before the task was ready")
                }
                Seen::Note(note) => {
                    assert!(!note.message.contains("the credential in use"), "[alarm] a false one: {note:?}")
                }
                Seen::Exit(_) => panic!("[exit] becalm has ended"),
                _ => {}
            }
        }
    }
}

fn play(seed: u64) {
    let mut incident = Incident::new(seed);
    for _ in 0..incident.rng.u32(1..16) {
        incident.step();
        match incident.rng.choice([0.0, 0.2, 1.1, 3.0, 8.0, CALM, CALM, CALM]).unwrap() {
            CALM => incident.calm(),
            seconds => incident.wait(seconds),
        }
    }
    incident.calm();
    incident.resume();
    incident.unpin();
    incident.shape.program = "one";
    incident.world.send(Event::Reconfigured(Box::new(incident.shape.config())));
    ["x", "a"].into_iter().for_each(|name| incident.renew(name));
    incident.calm();
    incident.check_diary();
}

#[test]
fn random_incidents_keep_the_promises_while_things_are_broken() {
    super::seeds::each(HISTORIES, play);
}
