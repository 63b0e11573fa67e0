//! One commit, from the outputs that go into it to the record of what went live, and when a failed one is tried again.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::history::ChangeKind;
use crate::config;
use crate::engine::cause::{self, Cause};
use crate::engine::event::{CommitError, Outbox, StageRequest, Topic};
use crate::engine::generation::OutputChange;
use crate::engine::id::TemplateId;
use crate::engine::output::{Contents, RenderedOutput};
use crate::engine::template::{Repair, Templates};
use crate::engine::time::{ExponentialDelay, Time};
use crate::model::Query;

pub const CONFIG_CHANGED: &str = "the config changed";

const AFTER_DISK_FAULT: ExponentialDelay =
    ExponentialDelay { first: Duration::from_millis(500), most: Duration::from_secs(5) };
/// A validator may fail for a reason that is not in the files, such as a name that does not resolve yet.
pub const AFTER_REJECTION: ExponentialDelay =
    ExponentialDelay { first: Duration::from_secs(10), most: Duration::from_secs(300) };

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CommitProgress {
    Staging,
    /// It is discarded once it is staged.
    Cancelled,
    Publishing,
}

pub struct Commit {
    /// The effective outputs when it began.
    pub contents: Contents,
    /// It only restores files, and is no generation.
    pub is_repair: bool,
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
    pub kind: ChangeKind,
    pub has_credential: bool,
}

impl Changes {
    fn add(&mut self, live: &RenderedOutput, new: &RenderedOutput) {
        self.causes.extend(cause::between(live, new));
        let changes = new.answers.changes_since(&live.answers);
        if live.spec != new.spec {
            self.add_other(CONFIG_CHANGED.to_owned());
        } else if changes.is_empty() {
            self.kind = ChangeKind::Other;
        }
        for (query, before, after) in changes {
            self.queries.insert(query.clone());
            self.has_credential |= query.is_credential() || after.relays_secret();
            if !new.answers.expires(query) {
                let kind = if cause::is_health_only(before, after) { ChangeKind::Health } else { ChangeKind::Other };
                self.kind = self.kind.max(kind);
            }
        }
    }

    /// A cause that is not in the data.
    pub fn add_other(&mut self, cause: String) {
        self.causes.insert(cause.into());
        self.kind = ChangeKind::Other;
    }
}

impl Commit {
    pub fn new(
        contents: Contents,
        is_repair: bool,
        ids: &[TemplateId],
        templates: &mut Templates,
    ) -> (Self, Vec<StageRequest>) {
        let (mut entries, mut requests) = (Vec::new(), Vec::new());
        for id in ids {
            let Some(template) = templates.get_mut(id) else { continue };
            template.take_undone();
            let changed = if template.differs() && !is_repair { template.effective() } else { None };
            // A file that has not changed may include one that has.
            let validate = if is_repair { None } else { template.spec.validate.clone() };
            let unchanged = if template.repair.is_some() || validate.is_some() { template.live() } else { None };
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
        (Self { contents, is_repair, progress: CommitProgress::Staging, entries }, requests)
    }

    /// With `torn`, some of its files may have been replaced.
    pub fn abandon(&self, torn: bool, templates: &mut Templates) {
        for entry in &self.entries {
            let Some(template) = templates.get_mut(&entry.template) else { continue };
            template.repair = template.repair.max(entry.repair).max(torn.then_some(Repair::InDoubt));
        }
    }

    /// What it would change.
    pub fn changes(&self, templates: &Templates) -> Changes {
        let mut changes = Changes::default();
        for entry in self.entries.iter().filter(|entry| entry.differs) {
            let Some(template) = templates.get(&entry.template) else { continue };
            if let Some(live) = template.live() {
                changes.add(live, &entry.output);
            }
            changes.outputs.push(OutputChange::new(&template.spec, template.live(), &entry.output));
        }
        changes
    }

    /// `touched` is as in `Event::Published`.
    pub fn finish(self, touched: Vec<bool>, templates: &mut Templates, out: &mut Outbox) -> (Contents, Changes) {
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
            match template.live() {
                Some(live) => changes.add(live, &output),
                None => changes.kind = ChangeKind::Other,
            }
            let (first, last) = changes.span.unwrap_or((Time::MAX, Time::ZERO));
            changes.span = Some((first.min(template.schedule.changed_at), last.max(output.as_of)));
            changes.outputs.push(OutputChange::new(&template.spec, template.live(), &output));
            template.went_live(output);
        }
        (self.contents, changes)
    }
}

/// A commit that has failed.
pub struct CommitRetry {
    pub error: CommitError,
    pub contents: Contents,
    /// When the same contents are tried again. Others need not wait.
    pub at: Time,
    pub failures: u32,
    /// The effective outputs are still those that failed.
    pub is_current: bool,
}

impl CommitRetry {
    pub fn after(error: CommitError, contents: Contents, earlier: Option<Self>, now: Time) -> Self {
        let (pause, is_repeat) = match &error {
            CommitError::Invalid(_) => (
                AFTER_REJECTION,
                earlier.as_ref().is_some_and(|it| it.is_rejection() && it.contents.has_content_of(&contents)),
            ),
            CommitError::Disk(_) => (AFTER_DISK_FAULT, earlier.as_ref().is_some_and(|it| it.error == error)),
        };
        let failures = match earlier {
            Some(earlier) if is_repeat => earlier.failures.saturating_add(1),
            _ => 1,
        };
        Self { error, contents, at: now + pause.after(failures), failures, is_current: true }
    }

    pub fn is_rejection(&self) -> bool {
        matches!(self.error, CommitError::Invalid(_))
    }
}
