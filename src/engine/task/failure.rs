//! What follows when a run fails or ends unasked: a rollback, another start, or the end.

use std::time::Duration;

use super::Task;
use super::inputs::TaskInputs;
use super::phase::{Next, Run};
use crate::config::{Restart, duration};
use crate::engine::event::{Outbox, Topic};
use crate::engine::time::{Alarm, ExponentialDelay, Time};

const AFTER_EXIT: ExponentialDelay =
    ExponentialDelay { first: Duration::from_millis(250), most: Duration::from_secs(30) };
/// A task that stayed up this long was not crashing in a loop.
const STABLE_AFTER: Duration = Duration::from_secs(10);

/// This many quick exits in a row are a crash loop.
const CRASH_LOOP: u32 = 3;

impl Task {
    /// Returns whether the run is past the time in which a failure would be blamed on its generation.
    pub(super) fn follow_probation(&mut self, life: &Run, newest: &TaskInputs, alarm: &mut Alarm) -> bool {
        if self.quick_exits > 0 && alarm.rung(life.since + STABLE_AFTER) {
            self.quick_exits = 0;
        }
        let Some(limit) = self.spec.rollback else { return true };
        let is_over = alarm.rung(life.since + limit);
        if is_over && !life.is_stale {
            // Probes stop once a restart is due, so that says nothing of the generation.
            if self.spec.ready.is_none() || self.readiness.is_ready {
                self.probation.passed(&life.has_read);
            } else if life.restart_for(newest).is_none() {
                self.probation.failed(
                    &life.spawned_with,
                    newest,
                    format!("was not ready within {}", duration::display(limit)),
                );
            }
        }
        is_over
    }

    pub(super) fn after_own_exit(&mut self, life: &Run, now: Time, succeeded: bool, out: &mut Outbox) -> Next {
        let lived = now.saturating_sub(life.since);
        let is_early = !succeeded
            && !life.is_stale
            && self.ending.is_none()
            && self.spec.rollback.is_some_and(|limit| lived < limit);
        let how = || format!("failed after {}", duration::display(lived));
        if is_early
            && self.newest.as_ref().is_some_and(|newest| self.probation.failed(&life.spawned_with, newest, how()))
        {
            return Next::Spawn { pause: Duration::ZERO };
        }
        let again = match self.spec.restart {
            _ if self.supervisor.is_some() => true,
            // Exiting would free the slot, and the bad value would go on to the next replica.
            _ if self.slot.is_awaiting_ready() && !succeeded && !self.probation.is_behind => true,
            Restart::Never => false,
            Restart::OnFailure => !succeeded,
            Restart::Always => true,
        };
        if !again || self.ending.is_some() {
            return Next::End;
        }
        if !self.slot.is_awaiting_ready() {
            self.slot.release(out);
        }
        if self.supervisor.is_some() {
            return Next::Spawn { pause: Duration::ZERO };
        }
        self.quick_exits = if lived < STABLE_AFTER { self.quick_exits.saturating_add(1) } else { 1 };
        let pause = AFTER_EXIT.after(self.quick_exits);
        let keeping =
            if self.slot.is_awaiting_ready() { ", and keeping the restart slot until it is ready" } else { "" };
        if self.quick_exits == CRASH_LOOP {
            let status = self.status.unwrap_or_default();
            out.warn(
                Topic::Task,
                format!(
                    "the task is in a crash loop: it has exited {CRASH_LOOP} times in a row, last with status {status}"
                ),
            );
        }
        out.info(Topic::Task, format!("starting the task again in {}{keeping}", duration::display(pause)));
        Next::Spawn { pause }
    }
}
