//! What `status` and `plan` say of the task.

use super::ManagedTask;
use super::phase::{SplayEnds, TaskPhase};
use super::slot::Slot;
use crate::config::duration;
use crate::engine::status::{TaskStatus, seconds};
use crate::engine::time::Time;

impl ManagedTask {
    /// What a restart or a signal that is due waits for.
    pub fn waits_for(&self, now: Time) -> Option<String> {
        let TaskPhase::Running(_, SplayEnds { restart, signal }) = &self.phase else { return None };
        match restart.or(*signal)?.saturating_sub(now) {
            left if !left.is_zero() => Some(format!("the splay, which ends in {}", duration::display(left))),
            _ if matches!(self.slot, Slot::Asked(_)) => Some("a restart slot".to_owned()),
            _ if signal.is_some() && !self.readiness.is_ready => Some("the task to be ready".to_owned()),
            _ => None,
        }
    }

    pub fn status(&self, now: Time) -> TaskStatus {
        let state = match self.phase {
            TaskPhase::Down { .. } => "waiting",
            TaskPhase::Spawning(_) => "starting",
            TaskPhase::Running(..) => "running",
            TaskPhase::Draining(..) => "draining",
            // Its supervisor can't be got to restart it.
            TaskPhase::Stopping { .. } if !self.driver.owns_task() && self.fault().is_some() => "running",
            TaskPhase::Stopping { .. } => "stopping",
            TaskPhase::Ended => "ended",
        };
        let slot = match self.slot {
            Slot::Free => "none",
            Slot::Asked(_) => "awaited",
            Slot::Granted | Slot::AwaitingReady => "held",
        };
        let life = self.life();
        let current = life.zip(self.newest.as_ref()).is_some_and(|(life, newest)| {
            life.restart_for(newest).is_none() && newest.signals_from(&life.has_read).is_none() && life.owed.is_empty()
        });
        let quick_exits = self.driver.quick_exits();
        let next_start = match self.phase {
            TaskPhase::Down { until } if quick_exits > 0 => Some(until),
            _ => None,
        };
        TaskStatus {
            state: state.to_owned(),
            pid: life.and_then(|life| life.pid),
            uptime_seconds: life.map(|life| seconds(now.saturating_sub(life.since))),
            generation: life.filter(|life| !life.is_stale).map(|life| life.spawned_with.generation),
            current,
            starts: self.starts,
            restart_slot: slot.to_owned(),
            ready_failure: self.readiness.failure.clone(),
            exit_status: self.status,
            quick_exits,
            next_start_seconds: next_start.map(|at| seconds(at.saturating_sub(now))),
        }
    }
}
