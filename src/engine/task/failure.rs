//! What follows when a run fails or ends unasked: a rollback, another start, or the end.

use std::time::Duration;

use super::ManagedTask;
use super::driver::OwnExit;
use super::inputs::TaskInputs;
use super::phase::{Next, Run};
use crate::config::{Restart, duration};
use crate::engine::event::Outbox;
use crate::engine::time::{Alarm, Time};

impl ManagedTask {
    /// Returns whether the run is past the time in which a failure would be blamed on its generation.
    pub(super) fn follow_probation(&mut self, life: &Run, newest: &TaskInputs, alarm: &mut Alarm) -> bool {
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

    /// Whether it may yet fail on the newest generation, and be rolled back.
    pub fn is_on_trial(&self) -> bool {
        self.spec.rollback.is_some() && self.newest.as_ref().is_some_and(|newest| self.probation.is_unproven(newest))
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
        if self.ending.is_some() {
            return Next::End;
        }
        let keeps_slot = self.slot.is_awaiting_ready();
        let wants_start = match self.spec.restart {
            // Exiting would free the slot, and the bad value would go on to the next replica.
            _ if keeps_slot && !succeeded && !self.probation.is_behind => true,
            Restart::Never => false,
            Restart::OnFailure => !succeeded,
            Restart::Always => true,
        };
        if !keeps_slot {
            self.slot.release(out);
        }
        self.driver.after_exit(OwnExit { lived, status: self.status, wants_start, keeps_slot }, out)
    }
}
