//! A target: its templates are rendered from one view, settle together, and are committed as one generation.

mod barrier;
mod commit;
mod committing;
mod history;
mod holding;
mod rendering;
mod timing;

use std::sync::Arc;

pub use self::barrier::{Barrier, SAME_CHANGE};
use self::commit::{Commit, CommitProgress, CommitRetry};
use self::history::History;
use self::timing::TargetTiming;
use super::event::CommitError;
use super::grouping::TemplateGroup;
use super::id::TargetId;
use super::output::{Contents, RenderedOutput};
use super::pin::Pins;
use super::template::{TemplateState, Templates};
use super::time::Time;
use super::variables::{EnvError, Requirements};
use crate::config;

pub struct Target {
    pub id: TargetId,
    pub group: TemplateGroup,
    pub generation: u64,
    /// It has had a generation since becalm started.
    pub started: bool,
    pub pins: Pins,
    pub history: History,
    /// What its actions wait for.
    pub barrier: Option<Barrier>,
    /// What is wrong with the variables of its candidates.
    pub env_error: Option<EnvError>,
    /// From the config, for the main target.
    program: Option<Arc<config::Task>>,
    requirements: Option<Requirements>,
    /// What the last generation consisted of.
    last: Contents,
    /// The last generation whose actions no pause holds back: the first, a rollback, or one with a new credential.
    last_urgent: u64,
    effective: EffectiveState,
    timing: TargetTiming,
    commit: Option<Commit>,
    retry: Option<CommitRetry>,
    /// What the task last failed on, while it is rolled back.
    crashed_on: Option<Contents>,
    /// A publish failed part-way, so its files may be of two generations.
    is_torn: bool,
    /// It has been logged that other changes wait behind `env_error`.
    has_warned_of_changes: bool,
}

/// What is known of the effective outputs as a whole.
#[derive(Default)]
struct EffectiveState {
    /// A pin, a pass or a reload may have changed the rest of this.
    is_outdated: bool,
    /// The task needs a generation, even if no file does.
    is_new_to_task: bool,
    /// What is wrong with their variables.
    env_error: Option<EnvError>,
    /// They are known to fail, and a secret is about to be left out of them.
    is_blamed: bool,
}

impl Target {
    pub fn new(id: TargetId, group: TemplateGroup, generation: u64) -> Self {
        Self {
            id,
            group,
            generation,
            started: false,
            pins: Pins::default(),
            history: History::default(),
            barrier: None,
            env_error: None,
            program: None,
            requirements: None,
            last: Contents::default(),
            last_urgent: 0,
            effective: EffectiveState::default(),
            timing: TargetTiming::default(),
            commit: None,
            retry: None,
            crashed_on: None,
            is_torn: false,
            has_warned_of_changes: false,
        }
    }

    pub fn templates<'a>(&self, templates: &'a Templates) -> impl Iterator<Item = &'a TemplateState> + Clone {
        self.group.templates.iter().filter_map(|id| templates.get(id))
    }

    /// Whether each of its templates has been committed.
    pub fn is_complete(&self, templates: &Templates) -> bool {
        self.started && self.templates(templates).all(|template| template.live().is_some())
    }

    pub fn is_committing(&self) -> bool {
        self.commit.is_some()
    }

    pub fn is_publishing(&self) -> bool {
        self.commit.as_ref().is_some_and(|commit| commit.progress == CommitProgress::Publishing)
    }

    /// Why its last commit failed.
    pub fn commit_error(&self) -> Option<&CommitError> {
        self.retry.as_ref().map(|retry| &retry.error)
    }

    /// While its output is settling, when that will be done if it holds still.
    pub fn settles_at(&self) -> Option<Time> {
        self.timing.differs_since.map(|_| self.timing.due)
    }

    /// Whether its files are all of one generation, so that something may act on them.
    pub fn is_whole(&self) -> bool {
        !self.is_torn && !self.is_publishing()
    }

    /// Whether a pause holds back the restart, signal or command that would bring something from generation `applied`
    /// to the live one.
    pub fn is_paused_for(&self, applied: u64) -> bool {
        self.pins.is_paused() && applied >= self.last_urgent
    }

    /// Why the outputs that it should have can't be committed.
    pub fn failure(&self) -> Option<String> {
        if self.effective.is_blamed {
            return None;
        }
        if let Some(retry) = self.retry.as_ref().filter(|retry| retry.is_current) {
            return Some(retry.error.to_string());
        }
        if self.pins.fixed().is_some_and(|fixed| fixed.has_failed()) {
            return Some("its pinned output does not render with the present credentials".to_owned());
        }
        self.effective.env_error.as_ref().map(|error| format!("it waits for {error}"))
    }

    /// What a generation would consist of if it held `output` of each template. Until each template that a reload has
    /// added has one, the task keeps its program and whatever else the reload takes from it.
    pub fn contents<'a>(
        &self,
        templates: &'a Templates,
        output: impl Fn(&'a TemplateState) -> Option<&'a RenderedOutput>,
    ) -> Contents {
        let outputs: Vec<_> = self.templates(templates).filter_map(output).cloned().collect();
        if outputs.len() < self.group.templates.len() && self.started {
            return self.last.with(outputs);
        }
        Contents { program: self.program.clone(), outputs }
    }

    pub fn last_contents(&self) -> &Contents {
        &self.last
    }

    /// What the next commit would make live.
    fn effective_contents(&self, templates: &Templates) -> Contents {
        match self.pins.hold().and_then(|pin| pin.fixed.as_ref()) {
            Some(fixed) => fixed.contents(|id| templates.get(&id)?.live()),
            None => self.contents(templates, TemplateState::effective),
        }
    }

    fn differs(&self, templates: &Templates) -> bool {
        self.effective.is_new_to_task || self.templates(templates).any(TemplateState::differs)
    }

    fn cancel_commit(&mut self) {
        if let Some(commit) = &mut self.commit
            && commit.progress != CommitProgress::Publishing
        {
            commit.progress = CommitProgress::Cancelled;
        }
    }
}
