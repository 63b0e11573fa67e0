//! The one way from effective outputs to live ones: settle, stage, publish.

use super::Target;
use super::commit::{CONFIG_CHANGED, Changes, Commit, CommitProgress, CommitRetry};
use super::history::ChangeKind;
use crate::config::Config;
use crate::engine::cause;
use crate::engine::event::{CommitError, Effect, Outbox, Topic};
use crate::engine::generation::Generation;
use crate::engine::pin::{Pin, PinReason};
use crate::engine::template::{Repair, TemplateState, Templates};
use crate::engine::time::{Alarm, Time};

impl Target {
    /// Begins a commit if one is due.
    pub fn settle(&mut self, templates: &mut Templates, config: &Config, alarm: &mut Alarm, out: &mut Outbox) {
        // A key and its certificate must not be committed apart because one of them needs a pass more.
        if self.commit.is_some()
            || self.effective.is_blamed
            || self.pins.fixed().is_some_and(|fixed| fixed.is_rendering())
        {
            return;
        }
        let differs = self.differs(templates);
        if !differs && self.started {
            self.changed_back(templates, out);
        }
        let is_complete = self.started || self.templates(templates).all(|template| template.effective().is_some());
        let is_wanted = differs || !self.started && is_complete;
        let is_possible = self.effective.env_error.is_none() && (is_complete || !self.group.has_consumer);
        let is_retry_due = self.retry.as_ref().filter(|retry| retry.is_current).map(|retry| alarm.rung(retry.at));
        let is_repair = !is_wanted || !is_possible || is_retry_due == Some(false);
        let is_due = if is_repair {
            self.timing.differs_since = None;
            self.is_repair_due(templates, alarm)
        } else {
            let own = self.group.templates.iter().filter_map(|id| templates.get(id));
            let state = (!self.started, self.pins.hold().is_some());
            is_retry_due.is_some()
                || self.pins.pending_rollback().is_some()
                || self.timing.has_settled(own, state, config, alarm)
        };
        if is_due {
            let contents = self.effective_contents(templates);
            let (commit, requests) = Commit::new(contents, is_repair, &self.group.templates, templates);
            self.commit = Some(commit);
            self.timing.differs_since = None;
            out.push(Effect::Stage(self.id, requests));
        }
    }

    pub fn staged(&mut self, now: Time, result: Result<(), CommitError>, templates: &mut Templates, out: &mut Outbox) {
        // The output may have gone back to the live one while a validator ran.
        let is_needless = self.started && !self.differs(templates);
        let commit = self.commit.as_mut().filter(|commit| commit.progress != CommitProgress::Cancelled);
        match (commit, result) {
            (Some(_), Err(error)) => self.commit_failed(now, error, templates, out),
            (Some(commit), Ok(())) if commit.is_repair || !is_needless => {
                commit.progress = CommitProgress::Publishing;
                out.push(Effect::Publish(self.id));
            }
            (_, Ok(())) => {
                self.abandon(templates);
                out.push(Effect::Discard(self.id));
            }
            (None, Err(_)) => self.abandon(templates),
        }
    }

    /// Gives up a commit that is not yet being published.
    pub fn abandon(&mut self, templates: &mut Templates) {
        if let Some(commit) = self.commit.take_if(|commit| commit.progress != CommitProgress::Publishing) {
            commit.abandon(self.is_torn, templates);
        }
    }

    /// Returns the new generation, if the commit was one, with no actions yet.
    pub fn published(
        &mut self,
        now: Time,
        result: Result<Vec<bool>, CommitError>,
        templates: &mut Templates,
        out: &mut Outbox,
    ) -> Option<(Generation, Changes)> {
        let is_rejected = matches!(result, Err(CommitError::Invalid(_)));
        self.is_torn = result.is_err() && (self.is_torn || !is_rejected);
        self.effective.is_outdated = true;
        let touched = match result {
            Ok(touched) => touched,
            Err(error) => {
                self.commit_failed(now, error, templates, out);
                if is_rejected {
                    // The old files are back, and must be guarded again.
                    templates.change(&self.group.templates, |it| it.repair = it.repair.max(Some(Repair::InDoubt)));
                }
                return None;
            }
        };
        let commit = self.commit.take()?;
        let is_repair = commit.is_repair;
        let (contents, mut changes) = commit.finish(touched, templates, out);
        let differs = self.templates(templates).any(TemplateState::differs);
        // Restored files, or a new credential, don't show that the contents which failed could now be committed.
        if !(self.pins.is_held_for(&PinReason::Rejected) || is_repair && differs) {
            self.retry = None;
        }
        if is_repair {
            return None;
        }
        let first = !self.started;
        match self.pins.pending_rollback() {
            Some(number) if !differs => changes.add_other(format!("rolled back to generation {number}")),
            _ if contents.program.is_some() && !contents.matches(&self.last, |_, _| true) => {
                changes.add_other(CONFIG_CHANGED.to_owned());
            }
            _ => {}
        }
        self.generation += 1;
        self.started = true;
        if first || self.pins.fixed().is_some() || changes.has_credential {
            self.last_urgent = self.generation;
        }
        let span = changes.span.filter(|(first, last)| first <= last).unwrap_or((now, now));
        let kind = if first { ChangeKind::Other } else { changes.kind };
        self.history.push(self.generation, contents.clone(), kind, span);
        self.last = contents;
        self.lapse_kept_answers(now, templates);
        let generation = Generation {
            target: self.group.name.clone(),
            number: self.generation,
            first,
            causes: if first { Vec::new() } else { std::mem::take(&mut changes.causes).into_iter().collect() },
            outputs: std::mem::take(&mut changes.outputs),
            actions: Vec::new(),
        };
        Some((generation, changes))
    }

    /// Another target has new files, which its validator may have missed.
    pub fn retry_rejection(&mut self, now: Time) {
        if let Some(retry) = &mut self.retry
            && retry.is_rejection()
            && !self.started
        {
            retry.at = now;
        }
    }

    fn is_repair_due(&mut self, templates: &Templates, alarm: &mut Alarm) -> bool {
        let is_broken =
            self.templates(templates).any(|template| template.repair.is_some() && template.live().is_some());
        // Someone who has paused becalm may be mending a file by hand.
        is_broken
            && (self.is_torn || !self.pins.is_paused())
            && self.retry.as_ref().is_none_or(|retry| retry.is_rejection() || alarm.rung(retry.at))
            && self.timing.may_repair(alarm)
    }

    /// The effective outputs are the live ones.
    fn changed_back(&mut self, templates: &mut Templates, out: &mut Outbox) {
        let mut undone = Vec::new();
        templates.change(&self.group.templates, |template| undone.extend(template.take_undone()));
        if self.timing.differs_since.take().is_some() && !undone.is_empty() {
            out.info(Topic::Absorbed, format!("{}: changed back before it settled", cause::abridge(undone, ", ")));
        }
        if !self.pins.is_held_for(&PinReason::Rejected) && !self.is_torn {
            self.retry.take_if(|retry| retry.is_rejection() || !retry.is_current);
        }
    }

    fn commit_failed(&mut self, now: Time, error: CommitError, templates: &mut Templates, out: &mut Outbox) {
        let Some(commit) = self.commit.take() else { return };
        commit.abandon(self.is_torn, templates);
        let retry = CommitRetry::after(error, commit.contents.clone(), self.retry.take(), now);
        if retry.failures == 1 {
            let (number, fate) =
                (self.generation + 1, if self.is_torn { "is not all in place" } else { "is held back" });
            out.error(Topic::Commit, format!("generation {number} of {} {fate}: {}", self.group.name, retry.error));
            if !commit.is_repair {
                let Changes { causes, outputs, .. } = commit.changes(templates);
                let (target, causes) = (self.group.name.clone(), causes.into_iter().collect());
                let generation =
                    Generation { target, number, first: !self.started, causes, outputs, actions: Vec::new() };
                out.push(Effect::Rejected(Box::new(generation), retry.error.to_string()));
            }
        }
        if retry.is_rejection() && self.started && self.pins.hold().is_none() {
            let (until, failed) = (Some(retry.at), Some(retry.contents.clone()));
            self.set_whole_pin(Some(Pin { until, failed, ..Pin::new(PinReason::Rejected, now) }), now, templates);
        }
        self.retry = Some(retry);
        self.effective.is_outdated = true;
    }
}
