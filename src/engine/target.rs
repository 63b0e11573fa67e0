//! A target: its templates are rendered from one view, settle together, and are committed as one generation.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::cause;
use super::event::{CommitError, Effect, Outbox, StageRequest, Topic};
use super::generation::{Generation, OutputChange};
use super::grouping::Group;
use super::id::{TargetId, TemplateId};
use super::output::RenderedOutput;
use super::render::RenderRequest;
use super::template::{Repair, Staleness, TemplateState, Templates};
use super::time::{Alarm, ExponentialDelay, Time};
use super::variables::{self, EnvError};
use crate::config::{self, Config, OnChange, Window};

const AFTER_DISK_FAULT: ExponentialDelay =
    ExponentialDelay { first: Duration::from_millis(500), most: Duration::from_secs(5) };
/// A validator may fail for a reason that is not in the files, such as a name that does not resolve yet.
const AFTER_REJECTION: ExponentialDelay =
    ExponentialDelay { first: Duration::from_secs(10), most: Duration::from_secs(300) };
/// Whatever its window, a commit waits at least this long for a template whose first answers are on their way.
const FOR_FIRST_ANSWERS: Duration = Duration::from_secs(1);
/// Keeps two writers of one file from fighting at full speed.
const BETWEEN_REPAIRS: Duration = Duration::from_secs(1);

/// Under steady change a target is rendered this seldom, with all that came meanwhile. It may be this far ahead of that
/// pace, so a lone change, or a few in a row, are never delayed.
const RENDER_EVERY: Duration = Duration::from_millis(100);
const RENDER_CREDIT: Duration = Duration::from_millis(500);

pub struct Target {
    pub id: TargetId,
    pub group: Group,
    pub generation: u64,
    /// It has had a generation since becalm started.
    pub started: bool,
    /// A reload has changed its templates or its task, which takes a generation even if no output differs.
    pub reconfigured: bool,
    pub env_error: Option<EnvError>,
    pub retry: Option<Retry>,
    /// When its output last changed, and since when it has differed from the live generation.
    changed_at: Time,
    differs_since: Option<Time>,
    commit: Option<Commit>,
    /// A publish failed part-way, so its files may be of two generations.
    torn: bool,
    repair_after: Time,
    /// The time that its renders so far would have taken at the steady pace.
    paced_until: Time,
}

struct Commit {
    parts: Vec<CommitEntry>,
    /// Unset for a commit that only restores files.
    is_generation: bool,
    publishing: bool,
    /// The output has changed since it was staged.
    outdated: bool,
    /// A reload has changed its templates, so it is discarded once staged.
    cancelled: bool,
}

struct CommitEntry {
    template: TemplateId,
    made: RenderedOutput,
    differs: bool,
    repair: Option<Repair>,
}

pub struct Retry {
    pub error: CommitError,
    /// Unset once there is other output to try.
    at: Option<Time>,
    failures: u32,
}

/// A commit that has gone live.
pub struct Published {
    pub generation: Option<Generation>,
    /// The templates whose command must run.
    pub owed: Vec<Arc<config::Template>>,
}

impl Target {
    pub fn new(id: TargetId, group: Group, generation: u64) -> Self {
        Self {
            id,
            group,
            generation,
            started: false,
            reconfigured: false,
            env_error: None,
            retry: None,
            changed_at: Time::ZERO,
            differs_since: None,
            commit: None,
            torn: false,
            repair_after: Time::ZERO,
            paced_until: Time::ZERO,
        }
    }

    pub fn templates<'a>(&'a self, templates: &'a Templates) -> impl Iterator<Item = &'a TemplateState> + Clone {
        self.group.templates.iter().filter_map(|id| templates.get(id))
    }

    /// Whether each of its templates has been committed.
    pub fn is_complete(&self, templates: &Templates) -> bool {
        self.started && self.templates(templates).all(|template| template.live().is_some())
    }

    pub fn regroup(&mut self, group: Group) {
        self.commit.iter_mut().for_each(|commit| commit.cancelled |= group.templates != self.group.templates);
        self.group = group;
    }

    pub fn is_committing(&self) -> bool {
        self.commit.is_some()
    }

    pub fn is_publishing(&self) -> bool {
        self.commit.as_ref().is_some_and(|commit| commit.publishing)
    }

    pub fn is_settling(&self) -> bool {
        self.differs_since.is_some()
    }

    /// Whether its files are all of one generation, so that something may act on them.
    pub fn is_whole(&self) -> bool {
        !self.torn && !self.is_publishing()
    }

    /// Starts a render of the templates that are out of date, unless one is under way.
    pub fn begin_render(&mut self, templates: &mut Templates, alarm: &mut Alarm) -> Vec<RenderRequest> {
        if self.templates(templates).any(|it| it.schedule.is_running())
            || !self.templates(templates).any(|it| it.is_due(alarm))
        {
            return Vec::new();
        }
        if self.started {
            if !alarm.rung(self.paced_until.saturating_sub(RENDER_CREDIT)) {
                return Vec::new();
            }
            self.paced_until = self.paced_until.max(alarm.now) + RENDER_EVERY;
        }
        self.group.templates.iter().filter_map(|id| templates.get_mut(id)?.begin_render(alarm.now)).collect()
    }

    /// What the next generation would hold has changed. `budget` is the room for the task's variables.
    pub fn output_changed(
        &mut self,
        now: Time,
        templates: &Templates,
        config: &Config,
        budget: usize,
        out: &mut Outbox,
    ) {
        self.changed_at = now;
        self.commit.iter_mut().for_each(|commit| commit.outdated = true);
        self.retry.iter_mut().for_each(|retry| retry.at = None);
        let outputs: Option<Vec<_>> =
            self.templates(templates).map(|template| Some(&template.next()?.output)).collect();
        let env_error = outputs
            .filter(|_| self.group.is_main)
            .and_then(|outputs| variables::env_error(&outputs, &config.require, budget));
        if let Some(env_error) = env_error.as_ref().filter(|new| self.env_error.as_ref() != Some(new)) {
            match env_error {
                _ if self.started => {
                    out.warn(Topic::Wait, format!("keeping the live generation; waiting for {env_error}"))
                }
                EnvError::Missing(_) => out.info(Topic::Wait, format!("waiting for {env_error}")),
                EnvError::TooLarge { .. } => out.error(Topic::Wait, format!("waiting for {env_error}")),
            }
        }
        self.env_error = env_error;
    }

    /// Begins a commit if one is due.
    pub fn settle(&mut self, templates: &mut Templates, config: &Config, alarm: &mut Alarm, out: &mut Outbox) {
        if self.commit.is_some() {
            return;
        }
        let differs = self.templates(templates).any(TemplateState::differs);
        if !differs && self.started && !self.reconfigured {
            self.cancel(templates, out);
        }
        let complete = self.templates(templates).all(|template| template.next().is_some());
        let wanted = differs || self.reconfigured || (!self.started && complete);
        let possible = self.env_error.is_none() && (complete || !self.group.has_consumer);
        let retry = self.retry.as_ref().and_then(|retry| Some((alarm.rung(retry.at?), &retry.error)));
        if wanted && possible && retry.is_none_or(|(due, _)| due) {
            if retry.is_some() || self.has_settled(templates, config, complete, alarm) {
                self.stage(templates, true, out);
            }
            return;
        }
        self.differs_since = None;
        let disk_failed = matches!(retry, Some((false, CommitError::Disk(_))));
        let broken = self.templates(templates).any(|template| template.repair.is_some() && template.live().is_some());
        if broken && !disk_failed && alarm.rung(self.repair_after) {
            self.repair_after = alarm.now + BETWEEN_REPAIRS;
            self.stage(templates, false, out);
        }
    }

    pub fn staged(&mut self, now: Time, result: Result<(), CommitError>, templates: &mut Templates, out: &mut Outbox) {
        // The output may have gone back to the live one while a validator ran.
        let needless = self.started && !self.reconfigured && !self.templates(templates).any(TemplateState::differs);
        match (&mut self.commit, result) {
            (None, Ok(())) => out.push(Effect::Discard(self.id)),
            (None, Err(_)) => {}
            (Some(commit), result) if commit.cancelled || result.is_ok() && needless && commit.is_generation => {
                self.abandon(templates);
                out.push(Effect::Discard(self.id));
            }
            (Some(commit), Ok(())) => {
                commit.publishing = true;
                out.push(Effect::Publish(self.id));
            }
            (Some(_), Err(error)) => self.commit_failed(now, error, templates, out),
        }
    }

    /// Gives up a commit that is not yet being published.
    pub fn abandon(&mut self, templates: &mut Templates) {
        let Some(commit) = self.commit.take_if(|commit| !commit.publishing) else { return };
        for part in commit.parts {
            let Some(template) = templates.get_mut(&part.template) else { continue };
            template.repair = template.repair.max(part.repair).max(self.torn.then_some(Repair::InDoubt));
        }
    }

    pub fn published(
        &mut self,
        now: Time,
        result: Result<Vec<bool>, String>,
        templates: &mut Templates,
        out: &mut Outbox,
    ) -> Option<Published> {
        let touched = match result {
            Ok(touched) => touched,
            Err(cause) => {
                self.commit.as_mut()?.publishing = false;
                self.torn = true;
                self.commit_failed(now, CommitError::Disk(cause), templates, out);
                return None;
            }
        };
        let commit = self.commit.take()?;
        self.torn = false;
        let (mut outputs, mut owed, mut causes) = (Vec::new(), Vec::new(), BTreeSet::new());
        for (part, touched) in commit.parts.into_iter().zip(touched) {
            let Some(template) = templates.get_mut(&part.template) else { continue };
            let was_tampered = part.repair == Some(Repair::Tampered) && touched && !part.differs;
            if let Some(path) = template.spec.destination.as_ref().filter(|_| was_tampered).map(|it| it.path.display())
            {
                out.warn(Topic::Commit, format!("restored {path}, which something else had changed or deleted"));
            }
            if !part.differs {
                continue;
            }
            let (spec, before) = (Arc::clone(&template.spec), template.live().map(|live| live.output.clone()));
            if spec.command.is_some() && (touched || before.is_some()) {
                owed.push(Arc::clone(&spec));
            }
            outputs.push(OutputChange { spec, before, after: part.made.output.clone() });
            let changes = template.live().into_iter().flat_map(|live| part.made.answers.changes_since(&live.answers));
            causes.extend(changes.flat_map(|(query, before, after)| cause::describe(query, before, after)));
            template.went_live(part.made);
        }
        if !commit.is_generation {
            // Files that were restored don't show that the generation which failed can now be written.
            self.retry.take_if(|_| {
                !self.group.templates.iter().any(|id| templates.get(id).is_some_and(TemplateState::differs))
            });
            return Some(Published { generation: None, owed });
        }
        let first = !std::mem::replace(&mut self.started, true);
        if std::mem::take(&mut self.reconfigured) && !first {
            causes.insert("the config changed".to_owned());
        }
        (self.generation, self.retry) = (self.generation + 1, None);
        let causes = causes.into_iter().filter(|_| !first).collect();
        let (target, number) = (self.group.name.clone(), self.generation);
        Some(Published {
            generation: Some(Generation { target, number, first, causes, outputs, actions: Vec::new() }),
            owed,
        })
    }

    fn has_settled(&mut self, templates: &Templates, config: &Config, complete: bool, alarm: &mut Alarm) -> bool {
        let inconsistent = self.templates(templates).any(|it| it.schedule.staleness() == Some(Staleness::Inconsistent));
        if !self.started && complete && !inconsistent {
            return true;
        }
        let since = *self.differs_since.get_or_insert(alarm.now);
        let window = |template: &TemplateState| match template.spec.settle {
            Some(window) => window,
            None if config.task.is_some() && template.spec.on_change == OnChange::Restart => Window::BEFORE_RESTART,
            None => Window::OTHERWISE,
        };
        let windows = self.templates(templates).filter(|template| template.differs()).map(window);
        let (min, max) =
            windows.fold((Duration::ZERO, Duration::ZERO), |(min, max), it| (min.max(it.min), max.max(it.max)));
        if inconsistent || self.templates(templates).any(TemplateState::expects_answers) {
            alarm.rung(since + max.max(FOR_FIRST_ANSWERS))
        } else if !min.is_zero() && self.templates(templates).any(TemplateState::is_stale) {
            // Output that is still only because its render is yet to come has not settled.
            alarm.rung(since + max)
        } else {
            alarm.rung((self.changed_at + min).min(since + max))
        }
    }

    /// The output is the live one again.
    fn cancel(&mut self, templates: &mut Templates, out: &mut Outbox) {
        let mut undone = Vec::new();
        for id in &self.group.templates {
            undone.extend(templates.get_mut(id).into_iter().flat_map(|it| std::mem::take(&mut it.undone)));
        }
        if self.differs_since.take().is_some() && !undone.is_empty() {
            out.info(Topic::Absorbed, format!("{}: changed back before it settled", cause::abridge(undone, ", ")));
        }
        self.retry.take_if(|retry| matches!(retry.error, CommitError::Invalid(_)) || retry.at.is_none());
    }

    fn stage(&mut self, templates: &mut Templates, is_generation: bool, out: &mut Outbox) {
        let (mut parts, mut requests) = (Vec::new(), Vec::new());
        for id in &self.group.templates {
            let Some(template) = templates.get_mut(id) else { continue };
            let (differs, repair) = (is_generation && template.differs(), template.repair.take());
            template.undone.clear();
            let made = if differs { template.next() } else { template.live().filter(|_| repair.is_some()) };
            let Some(made) = made.cloned() else { continue };
            let mut request =
                StageRequest { template: *id, spec: Arc::clone(&template.spec), output: made.output.clone() };
            if !differs {
                // Restoring live output is no change: it is not judged, owes nothing, and adds to no file again.
                request.spec = Arc::new(config::Template { command: None, validate: None, ..(*template.spec).clone() });
                request.output.side_files.retain(|file| !file.append);
            }
            parts.push(CommitEntry { template: *id, made, differs, repair });
            requests.push(request);
        }
        self.differs_since = None;
        self.commit = Some(Commit { parts, is_generation, publishing: false, outdated: false, cancelled: false });
        out.push(Effect::Stage(self.id, requests));
    }

    fn commit_failed(&mut self, now: Time, error: CommitError, templates: &mut Templates, out: &mut Outbox) {
        let outdated = self.commit.as_ref().is_some_and(|commit| commit.outdated);
        self.abandon(templates);
        let earlier = self.retry.take();
        let (pause, known) = match (&error, &earlier) {
            (CommitError::Invalid(_), Some(Retry { error: CommitError::Invalid(_), at, .. })) => {
                (AFTER_REJECTION, at.is_some())
            }
            (CommitError::Invalid(_), _) => (AFTER_REJECTION, false),
            (CommitError::Disk(_), _) => (AFTER_DISK_FAULT, earlier.as_ref().is_some_and(|it| it.error == error)),
        };
        if !known {
            let fate = if self.torn { "is not all in place" } else { "is held back" };
            out.error(
                Topic::Commit,
                format!("generation {} of {} {fate}: {error}", self.generation + 1, self.group.name),
            );
        }
        let failures = earlier.filter(|_| known).map_or(1, |retry| retry.failures.saturating_add(1));
        self.retry = Some(Retry { error, at: (!outdated).then(|| now + pause.after(failures)), failures });
    }
}
