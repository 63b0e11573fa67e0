//! A target's passes, and which of their outputs are the effective ones.

use super::Target;
use super::commit::AFTER_REJECTION;
use crate::engine::cause;
use crate::engine::event::{Outbox, Topic};
use crate::engine::id::{JobId, TemplateId};
use crate::engine::output::{Answers, Contents, RenderedOutput};
use crate::engine::pin::{self, KeptPass};
use crate::engine::render::{RenderRequest, RenderResult};
use crate::engine::template::{EndedPass, RenderReason, TemplateState, Templates};
use crate::engine::time::{Alarm, Time};
use crate::engine::variables::{EnvError, has_value};
use crate::engine::watches::Watches;
use crate::template::Outcome;

impl Target {
    /// The passes that are due, unless a render is under way.
    pub fn begin_render(
        &mut self,
        templates: &mut Templates,
        alarm: &mut Alarm,
        out: &mut Outbox,
    ) -> Vec<RenderRequest> {
        let is_renewal_due = self.pins.fixed().is_some_and(|fixed| fixed.is_due());
        let is_due = !self.templates(templates).any(|it| it.schedule.is_running())
            && (is_renewal_due || self.templates(templates).any(|it| it.schedule.is_due(it.live().is_some(), alarm)));
        let mut requests = Vec::new();
        // A pass that only takes in first answers, or goes on with a search, belongs to a change that has been paced.
        let is_paced = || {
            let has_change = |it: &TemplateState| it.schedule.staleness() > Some(RenderReason::Incomplete);
            is_renewal_due || self.templates(templates).any(has_change) && self.pins.searches.is_empty()
        };
        if is_due && (!self.started || !is_paced() || self.timing.may_render(alarm)) {
            templates.change(&self.group.templates, |template| {
                requests.extend(template.begin_pass(alarm.now, |place| self.pins.overrides(place)));
            });
            if let Some(fixed) = self.pins.fixed_mut() {
                requests.extend(fixed.begin_render(out));
            }
        }
        requests
    }

    /// Returns whether the template's next output has other content than before.
    pub fn end_pass(
        &mut self,
        (id, pass): (TemplateId, EndedPass),
        now: Time,
        templates: &mut Templates,
        watches: &Watches,
        out: &mut Outbox,
    ) -> bool {
        let Some(template) = templates.get(&id) else { return false };
        let (before, mut needs_another, mut counts) = (template.next().cloned(), false, true);
        if template.keeps() {
            let others =
                self.group.templates.iter().filter(|other| **other != id).filter_map(|id| templates.get(id)?.next());
            let required = self.requirements.iter().flat_map(|it| &it.names);
            let required = required.filter(|name| !others.clone().any(|it| has_value(&it.output, name))).collect();
            let kept = KeptPass { template, seen: &pass.answers, outcome: &pass.outcome, required };
            (needs_another, counts) = pin::review_kept_pass(&mut self.pins, kept, watches, now, out);
        }
        let Some(template) = templates.get_mut(&id) else { return false };
        if needs_another {
            // The other templates have seen data that it has yet to take in.
            template.schedule.invalidate(RenderReason::Inconsistent, now);
        }
        if counts {
            template.accept(pass, watches, now, out);
        }
        match (before, template.next()) {
            (Some(before), Some(after)) => !before.has_content_of(after),
            (before, after) => before.is_some() != after.is_some(),
        }
    }

    pub fn end_renewal(
        &mut self,
        (job, result): (JobId, RenderResult),
        now: Time,
        templates: &mut Templates,
        watches: &Watches,
    ) {
        let RenderResult { template: id, reads, outcome, answers, .. } = result;
        let Some(fixed) = self.pins.fixed_mut() else { return };
        let Some(spec) = fixed.awaits(id, job).cloned() else { return };
        let answers = Answers::new(reads.into(), answers, |query| watches.is_expiring(query));
        fixed.end_render(
            id,
            match outcome {
                Outcome::Ready(output) => Some(RenderedOutput { spec, output, answers, as_of: now }),
                _ => None,
            },
        );
        templates.change(&[id], TemplateState::drop_candidate_if_blocked);
        self.effective.is_outdated = true;
    }

    /// Gives each template its effective output, and judges them together.
    pub fn choose_effective(&mut self, now: Time, templates: &mut Templates, out: &mut Outbox) {
        let (fixed, is_held) = (self.pins.fixed(), self.pins.hold().is_some() && self.started);
        let is_renewing = fixed.is_some_and(|fixed| fixed.is_rendering());
        let mut has_changed = false;
        templates.change(&self.group.templates, |template| {
            if !(is_renewing && fixed.is_some_and(|fixed| fixed.has(template.id))) {
                has_changed |= template.choose_effective(fixed.and_then(|fixed| fixed.output(template.id)), is_held);
            }
        });
        if has_changed {
            self.timing.changed_at = now;
        }
        self.effective.is_outdated |= has_changed;
        if is_renewing || !std::mem::take(&mut self.effective.is_outdated) {
            return;
        }
        self.judge_candidates(false, templates, out);
        self.effective.env_error = self.env_error.clone();
        self.effective.is_blamed = false;
        if self.program.is_none() && self.retry.is_none() && self.pins.whole.is_none() {
            return;
        }
        let contents = self.effective_contents(templates);
        self.effective.is_new_to_task = contents.program.is_some() && !contents.has_content_of(&self.last);
        if let Some(retry) = &mut self.retry {
            retry.is_current = retry.contents.has_content_of(&contents);
        }
        if is_held {
            self.effective.env_error = self.requirements.as_ref().and_then(|it| it.check(&contents.outputs));
        }
        self.blame_secrets(&contents, now, out);
    }

    /// If the pinned outputs are known to fail, the new secrets in them are the cause.
    fn blame_secrets(&mut self, contents: &Contents, now: Time, out: &mut Outbox) {
        let Some(fixed) = self.pins.fixed() else { return };
        let is_rejected = self.retry.as_ref().is_some_and(|retry| retry.is_current && retry.is_rejection());
        let has_crashed =
            self.crashed_on.as_ref().is_some_and(|bad| contents.matches(bad, RenderedOutput::is_renewal_of));
        let has_failed = is_rejected || has_crashed || self.effective.env_error.is_some();
        let mut suspects = fixed.suspects_of_failure();
        if suspects.is_empty() && has_failed && self.pins.hold().is_some() {
            suspects = fixed.suspects();
        }
        self.effective.is_blamed = !suspects.is_empty();
        // A validator may fail for a reason that is not in the files.
        self.pins.doubts.blame(suspects, is_rejected.then(|| now + AFTER_REJECTION.most), out);
    }

    /// Looks at the variables that the next generation would have. `has_changed`: a candidate has just done so.
    pub fn judge_candidates(&mut self, has_changed: bool, templates: &Templates, out: &mut Outbox) {
        let Some(requirements) = &self.requirements else { return };
        let is_known = self.started || self.templates(templates).all(|it| it.next().is_some());
        let error =
            if is_known { requirements.check(self.templates(templates).filter_map(TemplateState::next)) } else { None };
        let is_news = self.env_error != error;
        self.has_warned_of_changes &= !is_news;
        match &error {
            Some(error @ EnvError::Missing(_))
                if !is_news && has_changed && self.started && !self.has_warned_of_changes =>
            {
                self.has_warned_of_changes = true;
                out.warn(Topic::Wait, format!("other changes wait behind {error}; {}", cause::KEEP_HINT));
            }
            _ if !is_news => {}
            Some(error) if self.started => {
                out.warn(Topic::Wait, format!("keeping the live generation; waiting for {error}"));
            }
            Some(error @ EnvError::Missing(_)) => out.info(Topic::Wait, format!("waiting for {error}")),
            Some(error) => out.error(Topic::Wait, format!("waiting for {error}")),
            None => {}
        }
        self.env_error = error;
    }
}
