//! A command, signal or restart waits for the plain files that the same change touches, though not for one that is stuck.

use std::time::Duration;

use super::commit::Changes;
use super::timing::FOR_FIRST_ANSWERS;
use crate::engine::id::TemplateId;
use crate::engine::template::{TemplateState, Templates};
use crate::engine::time::{Alarm, Time};
use crate::engine::watches::Watches;

/// Answers that come this close together are taken for one change, as those of a transaction are.
pub const SAME_CHANGE: Duration = Duration::from_millis(100);

pub struct Barrier {
    /// Those that are waited for.
    pub templates: Vec<TemplateId>,
    /// The changes up to this time are to be in their files.
    as_of: Time,
    since: Time,
}

impl Barrier {
    /// For a generation that went live at `now`. The first concerns every file of `others`.
    pub fn new<'a>(
        changes: &Changes,
        is_first: bool,
        others: impl Iterator<Item = &'a TemplateState>,
        now: Time,
    ) -> Option<Self> {
        let (first, as_of) = changes.span?;
        let is_touched = |it: &&TemplateState| {
            is_first
                || it.schedule.changed_at.abs_diff(first) <= SAME_CHANGE
                || it.reads().any(|query| changes.queries.contains(query))
        };
        let behind = others.filter(|it| !it.has_caught_up(as_of));
        Some(Self { templates: behind.filter(is_touched).map(|it| it.id).collect(), as_of, since: now })
    }

    /// Returns whether it still stands. `is_moving` tells whether a template's target is free to commit.
    pub fn review(
        &mut self,
        templates: &Templates,
        watches: &Watches,
        is_moving: impl Fn(TemplateId) -> bool,
        alarm: &mut Alarm,
    ) -> bool {
        self.templates.retain(|id| {
            templates.get(id).is_some_and(|it| {
                let is_stuck = it.blocker.is_lasting(watches)
                    || it.expects_answers() && alarm.rung(self.since + FOR_FIRST_ANSWERS);
                !it.has_caught_up(self.as_of) && !is_stuck && is_moving(*id)
            })
        });
        !self.templates.is_empty()
    }
}
