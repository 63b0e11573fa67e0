//! `--rollback`: which generation the task has last stayed up on, and whether a failure is the fault of a later one.

use std::sync::Arc;

use super::inputs::TaskInputs;
use crate::engine::output::RenderedOutput;

#[derive(Default)]
pub struct Probation {
    good: Option<Arc<TaskInputs>>,
    /// The last generation that was blamed. It is blamed only once, unless an operator goes back to it.
    pub blamed: Option<u64>,
    /// For the engine to take, and roll back.
    pub failure: Option<EarlyFailure>,
    /// Set by the engine while the files are those of such a rollback.
    pub is_behind: bool,
}

pub struct EarlyFailure {
    pub bad: Arc<TaskInputs>,
    pub good: Arc<TaskInputs>,
    /// Reads on from "the task".
    pub how: String,
}

impl Probation {
    pub fn passed(&mut self, inputs: &Arc<TaskInputs>) {
        self.good = Some(Arc::clone(inputs));
    }

    /// A healthy task is stopped before its time is up. It is the best that is known if no other has stayed up.
    pub fn cut_short(&mut self, inputs: &Arc<TaskInputs>) {
        self.good.get_or_insert_with(|| Arc::clone(inputs));
    }

    /// A task that was started on `inputs` has failed early. Returns whether another generation is to be tried.
    pub fn failed(&mut self, inputs: &Arc<TaskInputs>, newest: &TaskInputs, how: String) -> bool {
        let Some(good) = self.good.as_ref().filter(|good| inputs.restart_from(good).is_some()) else { return false };
        if newest.restart_from(inputs).is_some() {
            return true;
        }
        if self.blamed.replace(inputs.generation) == Some(inputs.generation) {
            return false;
        }
        // An old lease is nothing to go back to, but the task gets one more try.
        if !self.is_unproven(inputs) {
            return !self.is_behind;
        }
        self.failure = Some(EarlyFailure { bad: Arc::clone(inputs), good: Arc::clone(good), how });
        true
    }

    /// Whether `inputs` differ from the generation that has stayed up in more than credentials that expire.
    pub fn is_unproven(&self, inputs: &Arc<TaskInputs>) -> bool {
        self.good.as_ref().is_some_and(|good| {
            !Arc::ptr_eq(good, inputs) && !inputs.contents.matches(&good.contents, RenderedOutput::is_renewal_of)
        })
    }
}
