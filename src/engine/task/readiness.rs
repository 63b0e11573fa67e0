//! Whether the running task has come up: it has passed the ready command, or with none has stayed up a moment.

use std::time::Duration;

use super::inputs::TaskInputs;
use crate::config::Command;
use crate::engine::event::{Effect, Outbox, Purpose, Topic};
use crate::engine::id::JobId;
use crate::engine::time::{Alarm, Time};

const A_MOMENT: Duration = Duration::from_secs(2);
const BETWEEN_PROBES: Duration = Duration::from_millis(500);
/// A task that takes longer than this to get ready holds up its signals or the fleet, which is worth a warning.
const SLOW_TO_READY: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Readiness {
    pub is_ready: bool,
    probe: Option<JobId>,
    next_probe: Time,
    /// How the last probe ended. It outlasts a crash of the task, as `warned` does.
    pub failure: Option<String>,
    warned: bool,
}

impl Readiness {
    /// For a task that has run on `inputs` since `since`. `cost` says what its being slow holds up.
    pub fn advance(
        &mut self,
        command: Option<&Command>,
        inputs: &TaskInputs,
        since: Time,
        cost: &str,
        alarm: &mut Alarm,
        out: &mut Outbox,
    ) {
        if self.is_ready {
            return;
        }
        let Some(command) = command else {
            self.is_ready = alarm.rung(since + A_MOMENT);
            self.failure = None;
            return;
        };
        if self.probe.is_none() && alarm.rung(self.next_probe) {
            let job = *self.probe.insert(JobId(out.next_id()));
            let (command, vars, generation) = (command.clone(), inputs.vars.clone(), inputs.generation);
            out.push(Effect::Run { job, command, purpose: Purpose::Ready, vars, generation });
        }
        if !self.warned && alarm.rung(since + SLOW_TO_READY) {
            self.warned = true;
            let how = self.failure.as_deref().unwrap_or("is still running");
            out.warn(Topic::Wait, format!("the task is not ready, and {cost}: `{command}` {how}"));
        }
    }

    pub fn ran(&mut self, now: Time, job: JobId, result: &Result<(), String>) {
        if self.probe.take_if(|probe| *probe == job).is_none() {
            return;
        }
        match result {
            Ok(()) => *self = Self { is_ready: true, ..Self::default() },
            Err(cause) => {
                self.next_probe = now + BETWEEN_PROBES;
                self.failure = Some(cause.clone());
            }
        }
    }

    /// The task that this was about is on its way out.
    pub fn reset(&mut self, out: &mut Outbox) {
        self.is_ready = false;
        if let Some(job) = self.probe.take() {
            out.push(Effect::Cancel(job));
        }
    }
}
