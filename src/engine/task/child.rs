//! The driver for a task that is becalm's own child.

use std::collections::BTreeSet;
use std::time::Duration;

use nix::sys::signal::Signal;

use super::driver::{Driver, OwnExit};
use super::inputs::TaskInputs;
use super::phase::{Next, Run};
use super::preflight::Preflight;
use crate::config::duration;
use crate::engine::event::{Effect, Outbox, Topic};
use crate::engine::id::JobId;
use crate::engine::time::{Alarm, ExponentialDelay, Time};
use crate::model::SpawnId;

const AFTER_EXIT: ExponentialDelay =
    ExponentialDelay { first: Duration::from_millis(250), most: Duration::from_secs(30) };
/// A task that stayed up this long was not crashing in a loop.
const STABLE_AFTER: Duration = Duration::from_secs(10);
/// This many quick exits in a row are a crash loop.
const CRASH_LOOP: u32 = 3;

#[derive(Default)]
pub struct Child {
    preflight: Preflight,
    quick_exits: u32,
}

impl Driver for Child {
    fn owns_task(&self) -> bool {
        true
    }

    fn fault(&self) -> Option<&String> {
        self.preflight.failure.as_ref()
    }

    fn can_replace(&mut self, newest: &TaskInputs, alarm: &mut Alarm, out: &mut Outbox) -> bool {
        self.preflight.take_pass(newest, alarm, out)
    }

    fn stop(&mut self, run: SpawnId, signal: Signal, out: &mut Outbox) -> bool {
        out.push(Effect::SignalGroup(run, signal));
        true
    }

    fn signal(&mut self, run: SpawnId, signals: BTreeSet<Signal>, out: &mut Outbox) {
        signals.into_iter().for_each(|signal| out.push(Effect::SignalLeader(run, signal)));
    }

    fn after_exit(&mut self, exit: OwnExit, out: &mut Outbox) -> Next {
        if !exit.wants_start {
            return Next::End;
        }
        self.quick_exits = if exit.lived < STABLE_AFTER { self.quick_exits.saturating_add(1) } else { 1 };
        if self.quick_exits == CRASH_LOOP {
            let status = exit.status.unwrap_or_default();
            let how = format!("it has exited {CRASH_LOOP} times in a row, last with status {status}");
            out.warn(Topic::Task, format!("the task is in a crash loop: {how}"));
        }
        let pause = AFTER_EXIT.after(self.quick_exits);
        let keeping = if exit.keeps_slot { ", and keeping the restart slot until it is ready" } else { "" };
        out.info(Topic::Task, format!("starting the task again in {}{keeping}", duration::display(pause)));
        Next::Spawn { pause }
    }

    fn attend(&mut self, run: &Run, _is_current: bool, alarm: &mut Alarm, _out: &mut Outbox) {
        self.preflight = Preflight::default();
        if self.quick_exits > 0 && alarm.rung(run.since + STABLE_AFTER) {
            self.quick_exits = 0;
        }
    }

    fn quick_exits(&self) -> u32 {
        self.quick_exits
    }

    fn ran(&mut self, now: Time, job: JobId, result: &Result<(), String>, out: &mut Outbox) {
        self.preflight.ran(now, job, result, out);
    }
}
