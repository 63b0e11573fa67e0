//! What `status` and `plan` say of the task.

use super::Task;
use super::phase::{SplayEnds, TaskPhase};
use super::slot::Slot;
use crate::config::duration;
use crate::engine::time::Time;

/// The task, for people.
pub struct Summary {
    pub state: &'static str,
    pub pid: Option<u32>,
    pub since: Option<Time>,
    pub generation: Option<u64>,
    /// It needs no restart or signal to match the newest generation.
    pub current: bool,
    pub slot: &'static str,
    pub ready_failure: Option<String>,
    pub exit_status: Option<u8>,
    pub quick_exits: u32,
    pub next_start: Option<Time>,
}

impl Task {
    /// What a restart or a signal that is due waits for.
    pub fn waits_for(&self, now: Time) -> Option<String> {
        let TaskPhase::Running(_, SplayEnds { restart, signal }) = &self.phase else { return None };
        match restart.or(*signal)?.saturating_sub(now) {
            left if !left.is_zero() => Some(format!("the splay, which ends in {}", duration::display(left))),
            _ if matches!(self.slot, Slot::Asked(_)) => Some("a restart slot".to_owned()),
            _ => signal.filter(|_| !self.readiness.is_ready).map(|_| "the task to be ready".to_owned()),
        }
    }

    pub fn summary(&self) -> Summary {
        let state = match self.phase {
            TaskPhase::Down { .. } => "waiting",
            TaskPhase::Spawning(_) => "starting",
            TaskPhase::Running(..) => "running",
            TaskPhase::Draining(..) => "draining",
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
        let (pid, since) = (life.and_then(|life| life.pid), life.map(|life| life.since));
        let generation = life.filter(|life| !life.is_stale).map(|life| life.spawned_with.generation);
        let next_start =
            if let TaskPhase::Down { until } = self.phase { (self.quick_exits > 0).then_some(until) } else { None };
        Summary {
            state,
            pid,
            since,
            generation,
            current,
            slot,
            ready_failure: self.readiness.failure.clone(),
            exit_status: self.status,
            quick_exits: self.quick_exits,
            next_start,
        }
    }
}
