//! The check, just before a restart, that a successor could be started.

use std::time::Duration;

use super::inputs::TaskInputs;
use crate::engine::event::{Effect, Outbox, Topic};
use crate::engine::id::JobId;
use crate::engine::time::{Alarm, ExponentialDelay, Time};

const AFTER_FAILURE: ExponentialDelay =
    ExponentialDelay { first: Duration::from_millis(500), most: Duration::from_secs(5) };

#[derive(Default)]
pub struct Preflight {
    state: PreflightState,
    failures: u32,
    /// Why the task is not restarted.
    pub failure: Option<String>,
}

#[derive(Default, PartialEq, Eq)]
enum PreflightState {
    #[default]
    Idle,
    Asked(JobId),
    Passed,
    RetryAt(Time),
}

impl Preflight {
    /// Whether a check has just passed. A pass counts once; otherwise this sees to it that a check is made.
    pub fn take_pass(&mut self, next: &TaskInputs, alarm: &mut Alarm, out: &mut Outbox) -> bool {
        match self.state {
            PreflightState::Passed => return std::mem::take(self).state == PreflightState::Passed,
            PreflightState::Asked(_) => {}
            PreflightState::RetryAt(at) if !alarm.rung(at) => {}
            PreflightState::Idle | PreflightState::RetryAt(_) => {
                let job = JobId(out.next_id());
                out.push(Effect::CheckSpawn { job, task: next.task.clone(), vars: next.vars.clone() });
                self.state = PreflightState::Asked(job);
            }
        }
        false
    }

    pub fn ran(&mut self, now: Time, job: JobId, result: &Result<(), String>, out: &mut Outbox) {
        match result {
            _ if self.state != PreflightState::Asked(job) => {}
            Ok(()) => self.state = PreflightState::Passed,
            Err(cause) => {
                let failure = format!("the task keeps running, as a new task could not be started: {cause}");
                if self.failure.as_ref() != Some(&failure) {
                    out.error(Topic::Task, failure.clone());
                }
                (self.failures, self.failure) = (self.failures.saturating_add(1), Some(failure));
                self.state = PreflightState::RetryAt(now + AFTER_FAILURE.after(self.failures));
            }
        }
    }
}
