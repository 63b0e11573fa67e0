//! How a task's runs are begun, signalled and ended: by becalm itself, or by an external supervisor.

use std::collections::BTreeSet;
use std::sync::Arc;

use nix::sys::signal::Signal;

use super::inputs::TaskInputs;
use super::phase::{Next, Run};
use crate::engine::event::Outbox;
use crate::engine::id::JobId;
use crate::engine::time::{Alarm, Time};
use crate::model::{SpawnId, SupervisorEvent};

/// What has happened to the task without becalm's doing.
pub enum News {
    Exited { has_failed: bool },
    Began(Run),
}

/// How a run has ended by itself.
pub struct OwnExit {
    pub lived: Time,
    pub status: Option<u8>,
    /// becalm's settings call for another start.
    pub wants_start: bool,
    pub keeps_slot: bool,
}

/// The methods that have a body concern only one of the two drivers.
pub trait Driver {
    /// Whether the task starts and ends with becalm.
    fn owns_task(&self) -> bool;

    /// Why the task can't be brought up to date.
    fn fault(&self) -> Option<&String>;

    /// Whether the task may be stopped now, as far as its successor is concerned.
    fn can_replace(&mut self, newest: &TaskInputs, alarm: &mut Alarm, out: &mut Outbox) -> bool;

    /// Begins to stop the run. Returns whether it is to be killed if that takes too long.
    fn stop(&mut self, run: SpawnId, signal: Signal, out: &mut Outbox) -> bool;

    fn signal(&mut self, run: SpawnId, signals: BTreeSet<Signal>, out: &mut Outbox);

    fn after_exit(&mut self, exit: OwnExit, out: &mut Outbox) -> Next;

    /// The run needs no restart. With `is_current`, it needs no signal either.
    fn attend(&mut self, run: &Run, is_current: bool, alarm: &mut Alarm, out: &mut Outbox);

    /// How many times in a row the task has exited soon after its start.
    fn quick_exits(&self) -> u32 {
        0
    }

    fn ran(&mut self, _now: Time, _job: JobId, _result: &Result<(), String>, _out: &mut Outbox) {}

    /// `before` were the files' contents. Without `after`, a commit has failed part-way.
    fn files_changed(&mut self, _before: &TaskInputs, _after: Option<&TaskInputs>) {}

    /// Returns the signals that were not delivered, and the run that they were for.
    fn handle(
        &mut self,
        _now: Time,
        _event: SupervisorEvent,
        _newest: Option<&TaskInputs>,
        _out: &mut Outbox,
    ) -> Option<(SpawnId, BTreeSet<Signal>)> {
        None
    }

    /// The next thing that is new about the present `run`. `whole` is set while the files hold one generation.
    fn news(
        &mut self,
        _run: Option<SpawnId>,
        _whole: Option<&Arc<TaskInputs>>,
        _now: Time,
        _out: &mut Outbox,
    ) -> Option<News> {
        None
    }

    /// Whether a request may go out now.
    fn is_open(&self, _alarm: &mut Alarm) -> bool {
        true
    }

    /// The run that it began to stop is still there.
    fn insist(&mut self, _run: SpawnId, _out: &mut Outbox) {}
}
