//! The restart slot: taken before the task is stopped, and given back once its successor is ready.

use std::time::Duration;

use super::inputs::TaskInputs;
use crate::config::RestartLock;
use crate::engine::event::{Effect, Outbox, Purpose, Topic};
use crate::engine::id::JobId;
use crate::engine::time::{Alarm, Time};

/// With no command to ask, a task is ready once it has stayed up this long.
const A_MOMENT: Duration = Duration::from_secs(2);
const BETWEEN_PROBES: Duration = Duration::from_millis(500);
/// A task that takes longer than this to get ready holds up the fleet, which is worth a warning.
const SLOW_TO_READY: Duration = Duration::from_secs(10);

#[derive(Default)]
pub enum Slot {
    #[default]
    Free,
    Asked(JobId),
    /// Granted, and the old task has not been stopped yet.
    Granted,
    /// Used for a restart, and kept until a task is ready.
    AwaitingReady(Probe),
}

#[derive(Default)]
pub struct Probe {
    probe: Option<JobId>,
    next_probe: Time,
    /// How the last probe ended.
    failure: Option<String>,
    warned: bool,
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
            Self::Granted | Self::AwaitingReady(_) => {
                self.start_over(out);
                *self = Self::AwaitingReady(Probe::default());
                true
            }
        }
    }

    pub fn granted(&mut self, job: JobId) {
        if matches!(self, Self::Asked(asked) if *asked == job) {
            *self = Self::Granted;
        }
    }

    pub fn is_awaiting_ready(&self) -> bool {
        matches!(self, Self::AwaitingReady(_))
    }

    pub fn probe_failure(&self) -> Option<String> {
        if let Self::AwaitingReady(proof) = self { proof.failure.clone() } else { None }
    }

    /// The task that was being probed is gone.
    pub fn start_over(&mut self, out: &mut Outbox) {
        if let Self::AwaitingReady(Probe { probe, .. }) = self {
            probe.take().into_iter().for_each(|job| out.push(Effect::Cancel(job)));
        }
    }

    pub fn release(&mut self, out: &mut Outbox) {
        self.start_over(out);
        if !matches!(std::mem::take(self), Self::Free) {
            out.push(Effect::ReleaseSlot);
        }
    }

    /// For a task that has run on `inputs` since `since`, and needs no restart.
    pub fn attend(
        &mut self,
        lock: Option<&RestartLock>,
        inputs: &TaskInputs,
        since: Time,
        alarm: &mut Alarm,
        out: &mut Outbox,
    ) {
        match (&mut *self, lock.map(|lock| &lock.ready)) {
            (Self::AwaitingReady(proof), Some(Some(command))) => {
                if proof.probe.is_none() && alarm.rung(proof.next_probe) {
                    let job = *proof.probe.insert(JobId(out.next_id()));
                    let (command, vars, generation) = (command.clone(), inputs.vars.clone(), inputs.generation);
                    out.push(Effect::Run { job, command, purpose: Purpose::Ready, vars, generation });
                }
                if !proof.warned && alarm.rung(since + SLOW_TO_READY) {
                    proof.warned = true;
                    let how = proof.failure.as_deref().unwrap_or("is still running");
                    out.warn(
                        Topic::Wait,
                        format!("the task is not ready, and keeps its restart slot: `{command}` {how}"),
                    );
                }
            }
            (Self::AwaitingReady(_), Some(None)) if !alarm.rung(since + A_MOMENT) => {}
            (Self::AwaitingReady(_), Some(None)) => self.ready(out),
            _ => self.release(out),
        }
    }

    pub fn ran(&mut self, now: Time, job: JobId, result: &Result<(), String>, out: &mut Outbox) {
        let Self::AwaitingReady(proof) = self else { return };
        if proof.probe.take_if(|probe| *probe == job).is_some() {
            proof.next_probe = now + BETWEEN_PROBES;
            proof.failure = result.clone().err();
            if result.is_ok() {
                self.ready(out);
            }
        }
    }

    fn ready(&mut self, out: &mut Outbox) {
        out.info(Topic::Task, "the task is ready; giving back the restart slot".to_owned());
        self.release(out);
    }
}
