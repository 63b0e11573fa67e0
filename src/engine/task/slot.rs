//! The restart slot: taken before the task is stopped, and given back once its successor is ready.

use crate::engine::event::{Effect, Outbox, Topic};
use crate::engine::id::JobId;

#[derive(Default, PartialEq, Eq)]
pub enum Slot {
    #[default]
    Free,
    Asked(JobId),
    /// Granted, and the old task has not been stopped yet.
    Granted,
    /// Used for a restart, and kept until a task is ready.
    AwaitingReady,
}

impl Slot {
    /// Returns whether the task may be restarted now.
    pub fn take(&mut self, is_needed: bool, out: &mut Outbox) -> bool {
        if !is_needed {
            self.release(out);
            return true;
        }
        match self {
            Self::Free => {
                let job = JobId(out.next_id());
                out.info(Topic::Wait, "waiting for a restart slot".to_owned());
                out.push(Effect::TakeSlot(job));
                *self = Self::Asked(job);
                false
            }
            Self::Asked(_) => false,
            Self::Granted | Self::AwaitingReady => {
                *self = Self::AwaitingReady;
                true
            }
        }
    }

    pub fn granted(&mut self, job: JobId) {
        if *self == Self::Asked(job) {
            *self = Self::Granted;
        }
    }

    pub fn is_awaiting_ready(&self) -> bool {
        *self == Self::AwaitingReady
    }

    pub fn release(&mut self, out: &mut Outbox) {
        if std::mem::take(self) != Self::Free {
            out.push(Effect::ReleaseSlot);
        }
    }

    /// For a running task that needs no restart.
    pub fn attend(&mut self, is_needed: bool, is_ready: bool, out: &mut Outbox) {
        if self.is_awaiting_ready() && is_needed {
            if !is_ready {
                return;
            }
            out.info(Topic::Task, "the task is ready; giving back the restart slot".to_owned());
        }
        self.release(out);
    }
}
