//! Seeded random incidents: a lease keeps turning over while everything else goes wrong, and an operator steps in.

use nix::sys::signal::Signal;

use super::world::{Pace, Seen, World, template};
use crate::config::{Command, Config, OnChange, OnMissing, Restart, Task};
use crate::engine::fixtures::{instance, listing, secs};
use crate::engine::{Control, StoredState, Time};
use crate::model::{Answer, Status, Vars};

const HISTORIES: u64 = 1_500;
/// Long enough for any change to have had its effect.
const CALM: f64 = 45.0;

struct Incident {
    world: World,
    rng: fastrand::Rng,
    keeps: bool,
    has_probe: bool,
    /// The keys `x` and `y`. An empty one is absent.
    keys: [&'static str; 2],
    statuses: [Status; 4],
    /// Since when the operator has held the output, if they do.
    paused: Option<Time>,
}

fn config(on_missing: OnMissing, has_probe: bool) -> Config {
    let mut templates = vec![template("task.env", "s:web k:x k:y l:db"), template("signal.conf", "k:y k:z l:db")];
    templates[0].validate = Some(Command::shell("validate"));
    templates[1].on_change = OnChange::Signal(Signal::SIGHUP);
    templates.iter_mut().for_each(|template| template.on_missing = on_missing);
    let task = Task {
        restart: Restart::Always,
        kill_timeout: secs(3.0),
        rollback: Some(secs(5.0)),
        ready: has_probe.then(|| Command::shell("ready")),
        ..Task::new(vec!["task".into()])
    };
    Config { templates, task: Some(task), require: vec!["x".into()], ..Config::default() }
}

impl Incident {
    fn new(seed: u64) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let keeps = rng.bool();
        let (on_missing, has_probe) = (if keeps { OnMissing::Keep } else { OnMissing::Freeze }, rng.bool());
        let mut world = World::new(config(on_missing, has_probe), seed, StoredState::default());
        world.set("k:z", Answer::Text("0".into()));
        let mut time = |options: &[f64]| secs(*rng.choice(options).unwrap());
        world.pace =
            Pace { render: time(&[0.0, 0.3]), disk: time(&[0.0, 0.3]), stop: time(&[0.0, 2.0]), ..Pace::default() };
        world.pace.command = time(&[0.0, 3.0]);
        world.lease_term = Some(secs(60.0));
        let mut incident =
            Self { world, rng, keeps, has_probe, keys: ["0"; 2], statuses: [Status::Passing; 4], paused: None };
        incident.publish();
        incident.world.run_for(10.0);
        incident
    }

    fn publish(&mut self) {
        self.world.set(
            "s:web",
            listing(["a", "b", "c", "d"].into_iter().zip(self.statuses).map(|(id, it)| instance(id, it))),
        );
        for (word, value) in ["k:x", "k:y"].into_iter().zip(self.keys) {
            self.world.set(word, if value.is_empty() { Answer::Absent } else { Answer::Text(value.into()) });
        }
    }

    fn change(&mut self) {
        let status = self.rng.choice([Status::Passing, Status::Critical]).unwrap();
        match self.rng.u8(..23) {
            0..6 => self.keys[0] = self.rng.choice(["", "bad", "invalid", "blank", "crash", "1", "2"]).unwrap(),
            6..11 => self.keys[1] = self.rng.choice(["1", "2", "3"]).unwrap(),
            11..13 => self.statuses = [status; 4],
            13 => self.statuses[self.rng.usize(..4)] = status,
            14 => self.world.set_outage(!self.world.outage),
            15 | 16 => {
                let control = self.rng.choice([Control::Pause(None), Control::Rollback(None)]).unwrap();
                if self.world.control(control) {
                    self.paused = Some(self.world.now);
                }
            }
            17..20 => self.world.set("k:z", Answer::Text(self.rng.u8(..).to_string().into())),
            _ => self.resume(),
        }
        self.publish();
    }

    fn resume(&mut self) {
        self.check_pause();
        self.world.control(Control::Resume);
        self.paused = None;
    }

    fn starts(&self) -> impl DoubleEndedIterator<Item = (Time, &Vars)> {
        self.world
            .diary
            .iter()
            .filter_map(|(at, seen)| if let Seen::Spawned { vars, .. } = seen { Some((*at, vars)) } else { None })
    }

    /// Once the pause or rollback has taken effect, every start has the same data but for the lease.
    fn check_pause(&self) {
        let Some(since) = self.paused else { return };
        let data = |(_, vars): (Time, &Vars)| ["web", "x", "y"].map(|name| vars[name].clone());
        let before = self.starts().rfind(|(at, _)| *at <= since + secs(15.0)).map(data);
        let mut during = self.starts().filter(|(at, _)| *at > since + secs(15.0)).map(data);
        assert!(during.all(|data| Some(data) == before), "a change got through a pause");
    }

    /// What must hold after a calm spell.
    fn check_calm(&self) {
        let (_, vars) = self.starts().next_back().unwrap();
        let [x, y] = self.keys;
        let is_flowing = x.parse::<u8>().is_ok() || self.keeps && ["", "blank"].contains(&x) && vars["x"] != "crash";
        let is_rolled_back = self.world.status().targets[0].hold.is_some();
        assert!(
            x.parse::<u8>().is_err() || self.paused.is_some() || self.world.outage || !is_rolled_back,
            "still behind"
        );
        if is_flowing && !is_rolled_back && !self.world.outage && self.world.status().targets[0].errors.is_empty() {
            assert_eq!(vars["y"], y, "a change is stuck");
            assert!(x.parse::<u8>().is_err() || vars["x"] == x, "the task is stale");
        }
        assert!(vars["x"] != "crash" || self.is_restarting(), "the task is left on a value that crashes it");
    }

    fn is_restarting(&self) -> bool {
        let recent = self.world.diary.iter().rev().take_while(|(at, _)| *at + secs(5.0) > self.world.now);
        recent.into_iter().any(|(_, seen)| matches!(seen, Seen::Generation(_)))
    }

    /// With a probe, no task gets a reload signal before it has passed.
    fn check_signals(&self) {
        let mut is_ready = false;
        for (at, seen) in self.world.diary.iter().filter(|_| self.has_probe) {
            match seen {
                Seen::Spawned { .. } => is_ready = false,
                Seen::Ran { command, passed } => is_ready |= command == "ready" && *passed,
                Seen::Signal { .. } => assert!(is_ready, "a signal at {at:?}, before the task was ready"),
                _ => {}
            }
        }
    }

    /// No task holds a lease past its end, and none is started on a value that was held back.
    fn check_leases(&self) {
        let (mut in_task, mut on_disk) = (None::<usize>, None::<usize>);
        let end = (self.world.now, Seen::Gone);
        for (at, seen) in self.world.diary.iter().chain([&end]) {
            for lease in in_task.into_iter().chain(on_disk) {
                assert!(*at <= self.world.leases[lease], "lease {lease} was in use at {at:?}, after its end");
            }
            match seen {
                Seen::Spawned { vars, .. } => {
                    assert!(!["", "bad", "invalid"].contains(&&*vars["x"]), "started on {vars:?}");
                    in_task = vars["db"].parse().ok();
                }
                Seen::Gone => in_task = None,
                Seen::Published { files, .. } => on_disk = files["signal.conf"].split(' ').next().unwrap().parse().ok(),
                Seen::Note(note) => assert!(!note.message.contains("the credential in use"), "a false alarm: {note:?}"),
                Seen::Exit(_) => panic!("becalm ended"),
                _ => {}
            }
        }
    }
}

fn play(seed: u64) {
    let mut incident = Incident::new(seed);
    for _ in 0..incident.rng.u32(1..20) {
        incident.change();
        let seconds = incident.rng.choice([0.0, 0.2, 1.1, 3.0, 8.0, CALM, 2.0 * CALM]).unwrap();
        incident.world.run_for(seconds);
        if seconds >= CALM {
            incident.check_calm();
        }
    }
    incident.resume();
    incident.world.set_outage(false);
    (incident.keys[0], incident.statuses) = ("9", [Status::Passing; 4]);
    incident.publish();
    incident.world.run_for(CALM);
    incident.check_calm();
    assert_eq!(incident.starts().next_back().unwrap().1["x"], "9");
    incident.check_leases();
    incident.check_signals();
}

#[test]
fn random_incidents_never_leave_a_task_on_an_ended_lease() {
    super::seeds::each(HISTORIES, play);
}
