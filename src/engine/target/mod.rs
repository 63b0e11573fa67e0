//! A target: its templates are rendered from one view, settle together, and are committed as one generation.

mod commit;
mod hold;
mod timing;

pub use self::commit::Changes;
use self::commit::{Commit, CommitKind, CommitProgress, CommitRetry};
use self::hold::Generations;
pub use self::hold::{Hold, Pause};
pub use self::timing::FOR_FIRST_ANSWERS;
use self::timing::TargetTiming;
use super::cause;
use super::event::{CommitError, Effect, Outbox, Topic};
use super::generation::Generation;
use super::grouping::TemplateGroup;
use super::id::TargetId;
use super::output::RenderedOutput;
use super::render::RenderRequest;
use super::template::{RenderReason, Repair, TemplateState, Templates};
use super::time::{Alarm, Time};
use super::variables::{self, EnvError};
use super::watches::Watches;
use crate::config::Config;
use crate::model::Query;
use crate::template::Output;

pub struct Target {
    pub id: TargetId,
    pub group: TemplateGroup,
    pub generation: u64,
    /// The last generation that no pause holds back: the first, a rollback, or one with a new credential.
    last_urgent: u64,
    /// It has had a generation since becalm started.
    pub started: bool,
    /// A reload has changed its templates or its task, which takes a generation even if no output differs.
    pub reconfigured: bool,
    pub hold: Option<Hold>,
    pub earlier: Generations,
    pub obstacles: Obstacles,
    timing: TargetTiming,
    commit: Option<Commit>,
    /// How many bytes of variables its task can be started with.
    variable_budget: usize,
}

/// What keeps its output from going live.
#[derive(Default)]
pub struct Obstacles {
    pub env_error: Option<EnvError>,
    /// It has been logged that other changes wait behind `env_error`.
    env_error_holds_changes: bool,
    retry: Option<CommitRetry>,
    fallback_retry: Option<CommitRetry>,
    /// A publish failed part-way, so its files may be of two generations.
    torn: bool,
}

impl Obstacles {
    pub fn commit_errors(&self) -> impl Iterator<Item = &CommitError> {
        self.retry.iter().chain(&self.fallback_retry).map(|retry| &retry.error)
    }
}

impl Target {
    pub fn new(id: TargetId, group: TemplateGroup, generation: u64, variable_budget: usize) -> Self {
        Self {
            id,
            group,
            generation,
            last_urgent: 0,
            started: false,
            reconfigured: false,
            hold: None,
            earlier: Generations::default(),
            obstacles: Obstacles::default(),
            timing: TargetTiming::default(),
            commit: None,
            variable_budget,
        }
    }

    pub fn templates<'a>(&self, templates: &'a Templates) -> impl Iterator<Item = &'a TemplateState> + Clone {
        self.group.templates.iter().filter_map(|id| templates.get(id))
    }

    pub fn regroup(&mut self, group: TemplateGroup) {
        if group.templates != self.group.templates {
            self.cancel_commit();
        }
        self.group = group;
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

    /// While its output is settling, when that will be done if it holds still.
    pub fn settles_at(&self) -> Option<Time> {
        self.timing.differs_since.map(|_| self.timing.due)
    }

    /// Whether its files are all of one generation, so that something may act on them.
    pub fn is_whole(&self) -> bool {
        !self.obstacles.torn && !self.is_publishing()
    }

    /// Whether a pause holds back the restart, signal or command that would bring something from generation `applied`
    /// to the live one.
    pub fn is_paused_for(&self, applied: u64) -> bool {
        matches!(self.hold, Some(Hold::Paused(_))) && applied >= self.last_urgent
    }

    /// Whether something other than a template keeps its newest output from going live.
    pub fn is_held(&self) -> bool {
        let Obstacles { env_error, retry, .. } = &self.obstacles;
        self.started
            && (self.hold.is_some() || env_error.is_some() || retry.as_ref().is_some_and(CommitRetry::is_rejection))
    }

    pub fn set_hold(&mut self, hold: Option<Hold>, now: Time) {
        if hold.is_some() && self.commit.as_ref().is_some_and(|commit| commit.kind != CommitKind::Fallback) {
            self.cancel_commit();
        }
        (self.hold, self.timing.changed_at, self.timing.differs_since) = (hold, now, None);
    }

    /// `hold` keeps it there. Templates that had no part in `outputs` stay as they are.
    pub fn roll_back(&mut self, outputs: &[RenderedOutput], hold: Hold, templates: &mut Templates, now: Time) {
        let by_place: foldhash::HashMap<_, _> = outputs.iter().map(|it| (it.spec.place(), it)).collect();
        for id in &self.group.templates {
            let Some(template) = templates.get_mut(id) else { continue };
            let base = by_place.get(&template.spec.place()).filter(|it| it.spec.env == template.spec.env);
            base.into_iter().for_each(|base| template.roll_back((*base).clone()));
        }
        self.cancel_commit();
        self.set_hold(Some(hold), now);
        (self.timing.fallback_due, self.obstacles.fallback_retry) = (Some(now), None);
    }

    /// The passes that are due, unless a render is under way.
    pub fn begin_render(
        &mut self,
        templates: &mut Templates,
        watches: &Watches,
        alarm: &mut Alarm,
    ) -> Vec<RenderRequest> {
        let is_due = !self.templates(templates).any(TemplateState::is_rendering)
            && self.templates(templates).any(|it| it.is_due(alarm));
        if !is_due || self.started && !self.timing.may_render(alarm) {
            return Vec::new();
        }
        let pinned = if let Some(Hold::Paused(pause)) = &self.hold { pause.pinned.as_slice() } else { &[] };
        let begin = |id| Some(templates.get_mut(id)?.begin_render(alarm.now, pinned, watches));
        self.group.templates.iter().filter_map(begin).flatten().collect()
    }

    /// What the next generation would hold has changed.
    pub fn output_changed(&mut self, now: Time, templates: &Templates, config: &Config, out: &mut Outbox) {
        self.timing.changed_at = now;
        if let Some(commit) = self.commit.as_mut().filter(|it| it.progress == CommitProgress::Staging) {
            commit.progress = CommitProgress::Outdated;
        }
        self.obstacles.retry.iter_mut().for_each(|retry| retry.at = None);
        let is_known = self.started || self.templates(templates).all(|it| it.next().is_some());
        let outputs = self.templates(templates).filter_map(TemplateState::next);
        let error = self.env_error(outputs, config).filter(|_| is_known);
        let Obstacles { env_error: before, env_error_holds_changes: logged, .. } = &mut self.obstacles;
        *logged &= *before == error;
        match &error {
            Some(error @ EnvError::Missing(_)) if before.as_ref() == Some(error) && self.started && !*logged => {
                *logged = true;
                out.warn(Topic::Wait, format!("other changes wait behind {error}; {}", cause::KEEP_HINT));
            }
            _ if *before == error => {}
            Some(error) if self.started => {
                out.warn(Topic::Wait, format!("keeping the live generation; waiting for {error}"));
            }
            Some(error @ EnvError::Missing(_)) => out.info(Topic::Wait, format!("waiting for {error}")),
            Some(error) => out.error(Topic::Wait, format!("waiting for {error}")),
            None => {}
        }
        *before = error;
    }

    /// The output that stands in while it is held has changed.
    pub fn fallback_changed(&mut self) {
        self.obstacles.fallback_retry.iter_mut().for_each(|retry| retry.at = None);
    }

    /// Another target has new files, which its validator may have missed.
    pub fn retry_rejection(&mut self, now: Time) {
        let rejection = self.obstacles.retry.as_mut().filter(|retry| retry.is_rejection() && !self.started);
        rejection.into_iter().for_each(|retry| retry.at = retry.at.map(|_| now));
    }

    /// Whether the files of a rollback are yet to be put in place.
    pub fn is_rolling_back(&self, templates: &Templates) -> bool {
        self.hold.is_some()
            && self.obstacles.fallback_retry.is_none()
            && self.templates(templates).any(|it| it.fallback.base.is_some())
    }

    /// Ends a hold whose time is up. A task that crashed is tried again once the output changes, and not merely in
    /// credentials that expire.
    pub fn review_hold(&mut self, templates: &Templates, watches: &Watches, alarm: &mut Alarm, out: &mut Outbox) {
        let name = &self.group.name;
        let message = match &self.hold {
            Some(Hold::Paused(Pause { until: Some(until), .. })) if alarm.rung(*until) => {
                format!("the pause of {name} has run out")
            }
            Some(Hold::Crashed { rejected, .. }) if !self.templates(templates).any(|it| it.fallback.base.is_some()) => {
                let is_new = |next: &RenderedOutput| match rejected.iter().find(|it| it.spec.has_place_of(&next.spec)) {
                    Some(old) if next.has_content_of(old) => false,
                    Some(old) => !next.is_renewal_of(old, |query| watches.is_expiring(query)),
                    None => true,
                };
                if !self.templates(templates).filter_map(TemplateState::newest).any(is_new) {
                    return;
                }
                format!("the output of {name} has changed since its rollback, and is tried again")
            }
            _ => return,
        };
        out.info(Topic::Commit, message);
        self.set_hold(None, alarm.now);
    }

    /// Begins a commit if one is due.
    pub fn settle(&mut self, templates: &mut Templates, config: &Config, alarm: &mut Alarm, out: &mut Outbox) {
        // A key and its certificate must not be committed apart because one of them needs a pass more.
        if self.commit.is_some() || self.templates(templates).any(|it| it.fallback.is_pending()) {
            return;
        }
        let kind = match self.is_held() && self.is_fallback_due(templates, config, alarm) {
            true => Some(CommitKind::Fallback),
            false => self.due_commit(templates, config, alarm, out),
        };
        let Some(kind) = kind else { return };
        let (commit, requests) = Commit::new(kind, &self.group.templates, templates);
        (self.commit, self.timing.differs_since, self.timing.fallback_due) = (Some(commit), None, None);
        out.push(Effect::Stage(self.id, requests));
    }

    pub fn staged(&mut self, now: Time, result: Result<(), CommitError>, templates: &mut Templates, out: &mut Outbox) {
        // The output may have gone back to the live one while a validator ran.
        let needless = self.started && !self.reconfigured && !self.templates(templates).any(TemplateState::differs);
        match (&mut self.commit, result) {
            (Some(commit), Err(error)) if commit.progress != CommitProgress::Cancelled => {
                self.commit_failed(now, error, templates, out)
            }
            (Some(commit), Ok(()))
                if commit.progress != CommitProgress::Cancelled && !(needless && commit.kind == CommitKind::Newest) =>
            {
                commit.progress = CommitProgress::Publishing;
                out.push(Effect::Publish(self.id));
            }
            (_, result) => {
                self.abandon(templates);
                result.into_iter().for_each(|()| out.push(Effect::Discard(self.id)));
            }
        }
    }

    /// Gives up a commit that is not yet being published.
    pub fn abandon(&mut self, templates: &mut Templates) {
        if let Some(commit) = self.commit.take_if(|commit| commit.progress != CommitProgress::Publishing) {
            commit.abandon(self.obstacles.torn, templates);
        }
    }

    /// Returns the new generation, if the commit was one, with no actions yet.
    pub fn published(
        &mut self,
        now: Time,
        result: Result<Vec<bool>, CommitError>,
        templates: &mut Templates,
        watches: &Watches,
        out: &mut Outbox,
    ) -> Option<(Generation, Changes)> {
        let is_rejected = matches!(result, Err(CommitError::Invalid(_)));
        self.obstacles.torn = result.is_err() && (self.obstacles.torn || !is_rejected);
        let touched = match result {
            Ok(touched) => touched,
            Err(error) => {
                self.commit.as_mut()?.progress = CommitProgress::Staging;
                self.commit_failed(now, error, templates, out);
                if is_rejected {
                    // The old files are back, and must be guarded again.
                    for id in &self.group.templates {
                        templates.entry(*id).and_modify(|it| it.repair = it.repair.max(Some(Repair::InDoubt)));
                    }
                }
                return None;
            }
        };
        let commit = self.commit.take()?;
        let (kind, rolls_back) = (commit.kind, self.templates(templates).any(|it| it.fallback.base.is_some()));
        let mut changes = commit.finish(touched, templates, out);
        let first = !self.started;
        match kind {
            CommitKind::Repair => {
                // Files that were restored don't show that the generation which failed can now be written.
                let differs = self.templates(templates).any(TemplateState::differs);
                self.obstacles.retry.take_if(|_| !differs);
                return None;
            }
            CommitKind::Fallback => {
                let number = self.hold.as_ref().and_then(Hold::rolled_back_to).filter(|_| rolls_back);
                changes.causes.extend(number.map(|number| format!("rolled back to generation {number}").into()));
                self.obstacles.fallback_retry = None;
            }
            CommitKind::Newest => {
                changes
                    .causes
                    .extend(std::mem::take(&mut self.reconfigured).then(|| "the config changed".to_owned().into()));
                (self.obstacles.retry, self.obstacles.fallback_retry) = (None, None);
            }
        }
        (self.generation, self.started) = (self.generation + 1, true);
        if first || kind == CommitKind::Fallback || changes.queries.iter().any(Query::is_credential) {
            self.last_urgent = self.generation;
        }
        self.unpin(templates, now);
        let is_renewal = !changes.queries.is_empty() && changes.queries.iter().all(|query| watches.is_expiring(query));
        let live = self.templates(templates).filter_map(TemplateState::live).cloned().collect();
        self.earlier.push(self.generation, live, is_renewal && !rolls_back);
        let generation = Generation {
            target: self.group.name.clone(),
            number: self.generation,
            first,
            causes: std::mem::take(&mut changes.causes).into_iter().filter(|_| !first).collect(),
            outputs: std::mem::take(&mut changes.outputs),
            actions: Vec::new(),
        };
        Some((generation, changes))
    }

    /// The output that a stored pause was on is live again, so later passes see the present.
    fn unpin(&mut self, templates: &mut Templates, now: Time) {
        let Some(Hold::Paused(pause)) = &mut self.hold else { return };
        if std::mem::take(&mut pause.pinned).is_empty() {
            return;
        }
        for id in &self.group.templates {
            let Some(template) = templates.get_mut(id) else { continue };
            template.schedule.invalidate(RenderReason::Changed, now);
            if let Some(live) = template.live().filter(|_| pause.rolled_back_to.is_some()).cloned() {
                template.roll_back(live);
            }
        }
    }

    fn cancel_commit(&mut self) {
        if let Some(commit) = self.commit.as_mut().filter(|commit| commit.progress != CommitProgress::Publishing) {
            commit.progress = CommitProgress::Cancelled;
        }
    }

    fn env_error<'a>(&self, outputs: impl Iterator<Item = &'a RenderedOutput>, config: &Config) -> Option<EnvError> {
        let outputs: Vec<&Output> = outputs.map(|it| &it.output).collect();
        self.group.is_main.then(|| variables::env_error(&outputs, &config.require, self.variable_budget))?
    }

    fn is_fallback_due(&mut self, templates: &mut Templates, config: &Config, alarm: &mut Alarm) -> bool {
        if !self.templates(templates).any(TemplateState::held_differs) {
            (self.timing.fallback_due, self.obstacles.fallback_retry) = (None, None);
            // A rollback to the output that is live is done.
            for id in &self.group.templates {
                templates.entry(*id).and_modify(TemplateState::adopt_held);
            }
            return false;
        }
        // If nothing but credentials has changed, a validator has judged this very output.
        let is_newest =
            |it: &TemplateState| it.held().zip(it.next()).is_none_or(|(held, next)| held.has_content_of(next));
        let rejected = self.obstacles.retry.as_ref().is_some_and(|it| it.is_rejection() && it.at.is_some())
            && self.templates(templates).all(is_newest);
        if rejected || self.env_error(self.templates(templates).filter_map(TemplateState::held), config).is_some() {
            alarm.again |= self.reject_fallback(templates);
            return false;
        }
        let window = timing::window(self.templates(templates).filter(|it| it.held_differs()), config);
        let due = *self.timing.fallback_due.get_or_insert(alarm.now + window.min);
        alarm.rung(self.obstacles.fallback_retry.as_ref().and_then(|retry| retry.at).unwrap_or(due))
    }

    /// Returns whether that is news.
    fn reject_fallback(&self, templates: &mut Templates) -> bool {
        let rejected =
            self.group.templates.iter().filter(|id| templates.get_mut(id).is_some_and(|it| it.fallback.reject()));
        rejected.count() > 0
    }

    fn due_commit(
        &mut self,
        templates: &mut Templates,
        config: &Config,
        alarm: &mut Alarm,
        out: &mut Outbox,
    ) -> Option<CommitKind> {
        let differs = self.templates(templates).any(TemplateState::differs);
        if !differs && self.started && !self.reconfigured {
            self.changed_back(templates, out);
        }
        let complete = self.started || self.templates(templates).all(|template| template.next().is_some());
        let wanted = differs || self.reconfigured || !self.started && complete;
        let held = self.hold.is_some() && self.started;
        let possible = !held && self.obstacles.env_error.is_none() && (complete || !self.group.has_consumer);
        let retry = self.obstacles.retry.as_ref().and_then(|retry| Some((alarm.rung(retry.at?), retry)));
        if wanted && possible && retry.is_none_or(|(due, _)| due) {
            let own = self.group.templates.iter().filter_map(|id| templates.get(id));
            return (retry.is_some() || self.timing.has_settled(own, !self.started, config, alarm))
                .then_some(CommitKind::Newest);
        }
        self.timing.differs_since = None;
        let disk_failed = retry.is_some_and(|(due, retry)| !due && !retry.is_rejection());
        // Someone who has paused becalm may be mending a file by hand.
        let may = !disk_failed && (self.obstacles.torn || !matches!(self.hold, Some(Hold::Paused(_))));
        let broken = self.templates(templates).any(|template| template.repair.is_some() && template.live().is_some());
        (broken && may && self.timing.may_repair(alarm)).then_some(CommitKind::Repair)
    }

    /// The output is the live one again.
    fn changed_back(&mut self, templates: &mut Templates, out: &mut Outbox) {
        let undone = self.group.templates.iter().filter_map(|id| Some(templates.get_mut(id)?.take_undone()));
        let undone: Vec<_> = undone.flatten().collect();
        if self.timing.differs_since.take().is_some() && !undone.is_empty() {
            out.info(Topic::Absorbed, format!("{}: changed back before it settled", cause::abridge(undone, ", ")));
        }
        self.obstacles.retry.take_if(|retry| retry.is_rejection() || retry.at.is_none());
    }

    fn commit_failed(&mut self, now: Time, error: CommitError, templates: &mut Templates, out: &mut Outbox) {
        let Some((kind, progress)) = self.commit.as_ref().map(|commit| (commit.kind, commit.progress)) else { return };
        self.abandon(templates);
        if kind == CommitKind::Fallback && matches!(error, CommitError::Invalid(_)) {
            self.reject_fallback(templates);
        }
        let Obstacles { retry, fallback_retry, torn, .. } = &mut self.obstacles;
        let (slot, is_outdated) = match kind {
            CommitKind::Fallback => (fallback_retry, false),
            _ => (retry, progress == CommitProgress::Outdated),
        };
        let retry = CommitRetry::after(error, slot.take(), is_outdated, now);
        if retry.failures == 1 {
            let (number, fate) = (self.generation + 1, if *torn { "is not all in place" } else { "is held back" });
            out.error(Topic::Commit, format!("generation {number} of {} {fate}: {}", self.group.name, retry.error));
        }
        *slot = Some(retry);
    }
}
