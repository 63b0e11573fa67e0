//! A config of random shape, for the incidents, and the edits that a reload makes to it.
//!
//! The main target has `task.env`, which reads the keys `x` and `y`, the secrets `a` and `b`, the lease `db` and the
//! service `web`. The target `side` reads `z` and `web`.

use nix::sys::signal::Signal;

use super::templates::template;
use crate::config::{Command, Config, LockPlace, OnChange, OnMissing, Restart, RestartLock, Task, Template};
use crate::engine::fixtures::secs;

/// Which of `task.env`'s values comes through another template's file.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Relay {
    Nothing,
    Secret,
    Lease,
}

#[derive(Clone, Debug)]
pub struct Shape {
    pub keeps: bool,
    pub validates: bool,
    pub rolls_back: bool,
    pub has_lock: bool,
    pub has_probe: bool,
    pub has_signal: bool,
    pub relay: Relay,
    /// The relay's writer is in the main target.
    pub is_relay_near: bool,
    /// How many lookups the side target must follow before it knows to read `z`.
    pub links: usize,
    /// What reloads change.
    pub program: &'static str,
    pub command: &'static str,
    pub splay_millis: u64,
    pub has_extra: bool,
}

impl Shape {
    pub fn new(rng: &mut fastrand::Rng) -> Self {
        Self {
            keeps: rng.bool(),
            validates: rng.bool(),
            rolls_back: rng.bool(),
            has_lock: rng.bool(),
            has_probe: rng.bool(),
            has_signal: rng.bool(),
            relay: rng.choice([Relay::Nothing, Relay::Nothing, Relay::Secret, Relay::Lease]).unwrap(),
            is_relay_near: rng.bool(),
            links: if rng.u8(..8) == 0 { 40 } else { 0 },
            program: "one",
            command: "reload",
            splay_millis: 0,
            has_extra: false,
        }
    }

    pub fn edit(&mut self, rng: &mut fastrand::Rng) {
        match rng.u8(..4) {
            0 => self.program = rng.choice(["one", "two", if self.rolls_back { "crash" } else { "two" }]).unwrap(),
            1 => self.command = rng.choice(["reload", "restart"]).unwrap(),
            2 => self.splay_millis += 1,
            _ => self.has_extra = !self.has_extra,
        }
    }

    pub fn config(&self) -> Config {
        let (reads, relayed) = match self.relay {
            Relay::Nothing => ("v:a l:db", None),
            Relay::Secret => ("f:a l:db", Some(template("a", "v:a"))),
            Relay::Lease => ("v:a f:db", Some(template("db", "l:db"))),
        };
        let env = Template {
            validate: self.validates.then(|| Command::shell("validate")),
            splay: Some(std::time::Duration::from_millis(self.splay_millis)),
            ..template("task.env", &format!("s:web k:x k:y v:b {reads}"))
        };
        let side = Template {
            on_change: OnChange::Nothing,
            command: Some(Command::shell(self.command)),
            target: Some("side".into()),
            ..template("side", &format!("s:web {}>k:z", self.links))
        };
        let on_change = if self.is_relay_near { OnChange::Restart } else { OnChange::Nothing };
        let mut templates = vec![env, side];
        templates.extend(relayed.map(|writer| Template { on_change, ..writer }));
        templates.extend(self.has_extra.then(|| template("extra.conf", "k:y")));
        let on_change = OnChange::Signal(Signal::SIGHUP);
        templates.extend(self.has_signal.then(|| Template { on_change, ..template("signal.conf", "k:y l:db") }));
        for template in &mut templates {
            template.on_missing = if self.keeps { OnMissing::Keep } else { OnMissing::Freeze };
        }
        let task = Task {
            restart: Restart::Always,
            kill_timeout: secs(3.0),
            rollback: self.rolls_back.then(|| secs(5.0)),
            ready: self.has_probe.then(|| Command::shell("ready")),
            lock: self.has_lock.then(|| RestartLock { place: LockPlace::Consul { prefix: "locks".into() }, slots: 1 }),
            ..Task::new(vec![self.program.into()])
        };
        Config { templates, task: Some(task), require: vec!["x".into()], ..Config::default() }
    }
}
