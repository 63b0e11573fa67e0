//! One commit, from the outputs that go into it to the record of what went live, and when a failed one is tried again.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use crate::config;
use crate::engine::cause::{self, Cause};
use crate::engine::event::{CommitError, Outbox, StageRequest, Topic};
use crate::engine::generation::OutputChange;
use crate::engine::id::TemplateId;
use crate::engine::output::RenderedOutput;
use crate::engine::template::{Repair, Templates};
use crate::engine::time::{ExponentialDelay, Time};
use crate::model::Query;

const AFTER_DISK_FAULT: ExponentialDelay =
    ExponentialDelay { first: Duration::from_millis(500), most: Duration::from_secs(5) };
/// A validator may fail for a reason that is not in the files, such as a name that does not resolve yet.
const AFTER_REJECTION: ExponentialDelay =
    ExponentialDelay { first: Duration::from_secs(10), most: Duration::from_secs(300) };

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CommitKind {
    Newest,
    /// A rollback, or new credentials in output that is otherwise held back.
    Fallback,
    /// It only restores files, and is no generation.
    Repair,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CommitProgress {
    Staging,
    /// The output has changed since it was staged.
    Outdated,
    /// It is discarded once it is staged.
    Cancelled,
    Publishing,
}

pub struct Commit {
    pub kind: CommitKind,
    pub progress: CommitProgress,
    entries: Vec<CommitEntry>,
}

struct CommitEntry {
    template: TemplateId,
    output: RenderedOutput,
    differs: bool,
    repair: Option<Repair>,
}

/// What a commit has changed.
#[derive(Default)]
pub struct Changes {
    pub outputs: Vec<OutputChange>,
    /// The templates whose command must run.
    pub owed: Vec<Arc<config::Template>>,
    pub causes: BTreeSet<Cause>,
    /// Those whose answers have changed.
    pub queries: BTreeSet<Query>,
    /// From the first change in the data to the last that the commit holds.
    pub span: Option<(Time, Time)>,
}

impl Commit {
    pub fn new(kind: CommitKind, ids: &[TemplateId], templates: &mut Templates) -> (Self, Vec<StageRequest>) {
        let (mut entries, mut requests) = (Vec::new(), Vec::new());
        for id in ids {
            let Some(template) = templates.get_mut(id) else { continue };
            template.take_undone();
            let changed = match kind {
                CommitKind::Newest if template.differs() => template.next(),
                CommitKind::Fallback if template.held_differs() => template.held(),
                _ => None,
            };
            // A file that has not changed may include one that has.
            let validate = template.spec.validate.clone().filter(|_| kind != CommitKind::Repair);
            let unchanged = template.live().filter(|_| template.repair.is_some() || validate.is_some());
            let Some(output) = changed.or(unchanged).cloned() else { continue };
            let differs = changed.is_some();
            let removable = output.removable_items(template.live());
            let mut request =
                StageRequest { template: *id, spec: Arc::clone(&template.spec), made: output.clone(), removable };
            if !differs {
                // Live output owes nothing, and adds to no file again.
                request.spec = Arc::new(config::Template { command: None, validate, ..(*template.spec).clone() });
                request.made.output.side_files.retain(|file| !file.append);
            }
            entries.push(CommitEntry { template: *id, output, differs, repair: template.repair.take() });
            requests.push(request);
        }
        (Self { kind, progress: CommitProgress::Staging, entries }, requests)
    }

    /// With `torn`, some of its files may have been replaced.
    pub fn abandon(self, torn: bool, templates: &mut Templates) {
        for entry in self.entries {
            let Some(template) = templates.get_mut(&entry.template) else { continue };
            template.repair = template.repair.max(entry.repair).max(torn.then_some(Repair::InDoubt));
        }
    }

    /// `touched` is as in `Event::Published`.
    pub fn finish(self, touched: Vec<bool>, templates: &mut Templates, out: &mut Outbox) -> Changes {
        let mut changes = Changes::default();
        for (CommitEntry { template, output, differs, repair }, touched) in self.entries.into_iter().zip(touched) {
            let Some(template) = templates.get_mut(&template) else { continue };
            if !differs {
                if touched && repair == Some(Repair::Tampered) {
                    let path = template.spec.place();
                    out.warn(Topic::Commit, format!("restored {path}, which something else had changed or deleted"));
                }
                continue;
            }
            if template.spec.command.is_some() && (touched || template.live().is_some()) {
                changes.owed.push(Arc::clone(&template.spec));
            }
            if let Some(live) = template.live() {
                changes.causes.extend(cause::between(live, &output));
                changes
                    .queries
                    .extend(output.answers.changes_since(&live.answers).into_iter().map(|(query, ..)| query.clone()));
            }
            let (first, last) = changes.span.unwrap_or((Time::MAX, Time::ZERO));
            changes.span = Some((first.min(template.schedule.changed_at), last.max(output.as_of)));
            changes.outputs.push(OutputChange::new(&template.spec, template.live(), &output));
            template.went_live(output);
        }
        changes
    }
}

pub struct CommitRetry {
    pub error: CommitError,
    /// Unset once there is other output to try.
    pub at: Option<Time>,
    pub failures: u32,
}

impl CommitRetry {
    /// Without `is_outdated`, the output that failed is still the one to commit.
    pub fn after(error: CommitError, earlier: Option<Self>, is_outdated: bool, now: Time) -> Self {
        let (pause, is_repeat) = match (&error, &earlier) {
            (CommitError::Invalid(_), earlier) => {
                (AFTER_REJECTION, earlier.as_ref().is_some_and(|it| it.is_rejection() && it.at.is_some()))
            }
            (CommitError::Disk(_), earlier) => (AFTER_DISK_FAULT, earlier.as_ref().is_some_and(|it| it.error == error)),
        };
        let failures = earlier.filter(|_| is_repeat).map_or(1, |retry| retry.failures.saturating_add(1));
        Self { error, at: (!is_outdated).then(|| now + pause.after(failures)), failures }
    }

    pub fn is_rejection(&self) -> bool {
        matches!(self.error, CommitError::Invalid(_))
    }
}
