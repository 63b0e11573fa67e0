//! When a target is rendered, and when its output has settled.

use std::time::Duration;

use crate::config::{Config, OnChange, Window};
use crate::engine::template::{RenderReason, TemplateState};
use crate::engine::time::{Alarm, Time};
use crate::model::Pacer;

/// Whatever its window, a commit waits at least this long for a template whose first answers are on their way.
pub const FOR_FIRST_ANSWERS: Duration = Duration::from_secs(1);
/// Keeps two writers of one file from fighting at full speed.
const BETWEEN_REPAIRS: Duration = Duration::from_secs(1);
/// Under steady change a target is rendered this seldom, with all that came meanwhile. It may be this far ahead of that
/// pace, so a lone change, or a few in a row, are never delayed.
const RENDER_EVERY: Duration = Duration::from_millis(100);
const RENDER_CREDIT: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct TargetTiming {
    /// When the output last changed, and since when it has differed from the live generation.
    pub changed_at: Time,
    pub differs_since: Option<Time>,
    /// When it will have settled, if it holds still.
    pub due: Time,
    repair_after: Time,
    renders: Pacer<Time>,
}

impl TargetTiming {
    /// If it may, the render is counted.
    pub fn may_render(&mut self, alarm: &mut Alarm) -> bool {
        let may = self.renders.not_before(alarm.now, RENDER_CREDIT).is_none_or(|at| alarm.rung(at));
        if may {
            self.renders.pay(alarm.now, RENDER_EVERY);
        }
        may
    }

    pub fn may_repair(&mut self, alarm: &mut Alarm) -> bool {
        let may = alarm.rung(self.repair_after);
        if may {
            self.repair_after = alarm.now + BETWEEN_REPAIRS;
        }
        may
    }

    /// With `is_first`, the target has had no generation. With `is_held`, the passes for candidates do not count.
    pub fn has_settled<'a>(
        &mut self,
        mut templates: impl Iterator<Item = &'a TemplateState> + Clone,
        (is_first, is_held): (bool, bool),
        config: &Config,
        alarm: &mut Alarm,
    ) -> bool {
        let inconsistent = templates.clone().any(|it| it.schedule.staleness() == Some(RenderReason::Inconsistent));
        if is_first && !inconsistent && templates.clone().all(|it| it.effective().is_some()) {
            return true;
        }
        let since = *self.differs_since.get_or_insert(alarm.now);
        let Window { min, max } = window(templates.clone().filter(|it| it.differs()), config);
        let expecting = || templates.clone().filter(|it| it.expects_answers());
        self.due = if is_held {
            (self.changed_at + min).min(since + max)
        } else if inconsistent || expecting().any(|it| is_first || it.live().is_some()) {
            since + max.max(FOR_FIRST_ANSWERS)
        } else if !min.is_zero() && templates.any(TemplateState::is_stale) {
            // Output that is still only because its render is yet to come has not settled.
            since + max
        } else {
            (self.changed_at + min).min(since + max)
        };
        alarm.rung(self.due)
    }
}

/// The longest of the templates' settle windows.
fn window<'a>(templates: impl Iterator<Item = &'a TemplateState>, config: &Config) -> Window {
    let windows = templates.map(|template| match template.spec.settle {
        Some(window) => window,
        None if config.task.is_some() && template.spec.on_change == OnChange::Restart => Window::BEFORE_RESTART,
        None => Window::OTHERWISE,
    });
    let none = Window { min: Duration::ZERO, max: Duration::ZERO };
    windows.fold(none, |all, it| Window { min: all.min.max(it.min), max: all.max.max(it.max) })
}
