//! What keeps a template from rendering, and how that is logged: each thing once.

use std::collections::BTreeSet;
use std::time::Duration;

use foldhash::HashSet;

use crate::config::OnMissing;
use crate::engine::cause;
use crate::engine::event::{Outbox, Topic};
use crate::engine::output::{Answers, RenderedOutput};
use crate::engine::time::{Alarm, Time};
use crate::engine::watch::WatchFault;
use crate::engine::watches::Watches;
use crate::model::{Answer, CollectSorted};
use crate::template::{Error, Wait};

/// A wait for a first answer is normal, and is only logged once it has lasted this long.
pub const SLOW_ANSWER: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Blocker {
    /// What the last pass lacked, sorted.
    pub waits: Vec<Wait>,
    /// What the last pass failed of.
    pub error: Option<Error>,
    logged: HashSet<Wait>,
    log_at: Option<Time>,
    has_warned_of_changes: bool,
}

impl Blocker {
    pub fn is_set(&self) -> bool {
        !self.waits.is_empty() || self.error.is_some()
    }

    /// Whether the last pass lacked nothing but first answers.
    pub fn awaits_answers(&self) -> bool {
        !self.waits.is_empty() && self.waits.iter().all(is_unanswered)
    }

    /// Whether it will take more than answers that are on their way.
    pub fn is_lasting(&self, watches: &Watches) -> bool {
        if self.waits.is_empty() { self.error.is_some() } else { self.waits.iter().any(|it| is_lasting(it, watches)) }
    }

    pub fn was_logged(&self) -> bool {
        self.error.is_some() || !self.logged.is_empty()
    }

    pub fn wait_for(&mut self, waits: Vec<Wait>, now: Time) {
        // Absent things are told at once, unless they would be listed with answers that are a moment away.
        let at = if waits.iter().any(is_unanswered) { now + SLOW_ANSWER } else { now };
        self.log_at = Some(self.log_at.map_or(at, |earlier| earlier.min(at)));
        self.logged.retain(|wait| waits.binary_search(wait).is_ok());
        self.waits = waits;
    }

    /// Warns once if the pass that saw `seen` would have brought other changes to `live`. Credentials get through.
    pub fn warn_of_changes(&mut self, live: &RenderedOutput, seen: &Answers, out: &mut Outbox) {
        if self.has_warned_of_changes {
            return;
        }
        let missing: BTreeSet<_> = self.waits.iter().map(Wait::query).collect_sorted();
        let changed = seen.changes_since(&live.answers).into_iter().map(|(query, ..)| query);
        let others = cause::abridge(changed.filter(|query| !query.is_credential() && !missing.contains(query)), ", ");
        if !others.is_empty() {
            self.has_warned_of_changes = true;
            let (name, missing) = (live.spec.name(), cause::abridge(missing, ", "));
            let hint = if live.spec.on_missing == OnMissing::Freeze {
                format!("; {}", cause::KEEP_HINT)
            } else {
                String::new()
            };
            out.warn(Topic::Wait, format!("{name}: changes in {others} wait behind {missing}{hint}"));
        }
    }

    pub fn fail(&mut self, error: Error, is_live: bool, out: &mut Outbox) {
        if self.error.as_ref() != Some(&error) {
            let lead = if is_live { "keeping the last good output: " } else { "" };
            out.error(Topic::Template, format!("{lead}{error}"));
        }
        *self = Self { error: Some(error), ..Self::default() };
    }

    /// What it waits for, if some of that is yet to be logged and the time for it has come.
    pub fn news(&mut self, watches: &Watches, alarm: &mut Alarm) -> Option<String> {
        self.log_at.take_if(|at| alarm.rung(*at))?;
        self.waits.iter().find(|wait| !self.logged.contains(wait) && !is_met(wait, watches))?;
        self.logged.extend(self.waits.iter().cloned());
        Some(cause::abridge(self.lacks(watches), "; "))
    }

    /// Each thing that the last pass lacked, and why.
    pub fn lacks<'a>(&'a self, watches: &'a Watches) -> impl Iterator<Item = String> + 'a {
        self.waits.iter().filter(|wait| !is_met(wait, watches)).map(|wait| describe_wait(wait, watches))
    }
}

/// Whether it will take more than an answer that is on its way.
pub fn is_lasting(wait: &Wait, watches: &Watches) -> bool {
    match wait {
        Wait::Unanswered(query) => watches.of(query).is_some_and(|it| it.fault.is_some() && it.believed.is_none()),
        _ => true,
    }
}

pub fn describe_wait(wait: &Wait, watches: &Watches) -> String {
    match wait {
        Wait::Absent(query) => format!("{query}, which does not exist"),
        Wait::TooFew { query, have: 0, need: 1 } if query.service().is_none() => format!("{query}, which is empty"),
        Wait::TooFew { query, have, need } => {
            let others = match watches.of(query).and_then(|watch| watch.believed.as_ref()) {
                Some(Answer::Instances(all)) if all.len() > *have => {
                    format!(" ({} more registered, but not healthy or not selected)", all.len() - have)
                }
                _ => String::new(),
            };
            format!("{query}, which has {have} of the {need} instances it needs{others}")
        }
        Wait::Unanswered(query) => match watches.of(query).and_then(|watch| watch.fault.as_ref()) {
            Some(WatchFault::Refused(cause) | WatchFault::Unreachable(cause)) => format!("{query} ({cause})"),
            None => format!("{query} (no answer from {} yet)", query.server()),
        },
    }
}

/// How many first answers are still to come.
pub fn awaited(waits: &[Wait], watches: &Watches) -> usize {
    waits.iter().filter(|wait| is_unanswered(wait) && !is_met(wait, watches)).count()
}

fn is_unanswered(wait: &Wait) -> bool {
    matches!(wait, Wait::Unanswered(_))
}

/// Whether a first answer has come since the pass that lacked it.
fn is_met(wait: &Wait, watches: &Watches) -> bool {
    matches!(wait, Wait::Unanswered(query) if watches.of(query).is_some_and(|watch| watch.believed.is_some()))
}
