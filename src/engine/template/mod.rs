//! One template of a target: its newest and its live output, and what leads from one to the other.

mod blocker;
mod fallback;
mod keep;
mod reads;
mod schedule;

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashSet;

use self::blocker::Blocker;
use self::fallback::{Credential, Fallback};
use self::keep::Kept;
use self::reads::Reads;
pub use self::schedule::RenderReason;
use self::schedule::Schedule;
use super::event::{Outbox, Topic};
use super::id::TemplateId;
use super::output::{Answers, RenderedOutput};
use super::render::{PassKind, RenderRequest, RenderResult};
use super::time::{Alarm, Time};
use super::watch::{Change, Reader, WatchContext};
use super::watches::Watches;
use crate::config::{self, OnMissing};
use crate::model::{Answer, Query};
use crate::template::{Outcome, Picks, Rendered};

pub type Templates = BTreeMap<TemplateId, TemplateState>;

/// Why a template's files must be written again even if its output is the live one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Repair {
    /// A reload or a failed commit has left them in doubt.
    InDoubt,
    Tampered,
}

pub struct TemplateState {
    pub id: TemplateId,
    pub spec: Arc<config::Template>,
    /// It came with a reload, or a file that it reads has changed since start.
    pub edited: bool,
    pub repair: Option<Repair>,
    pub schedule: Schedule,
    pub blocker: Blocker,
    pub kept: Kept,
    pub fallback: Fallback,
    reads: Reads,
    outputs: TemplateOutputs,
}

#[derive(Default)]
struct TemplateOutputs {
    /// Unset while the template can't render.
    newest: Option<RenderedOutput>,
    live: Option<RenderedOutput>,
    /// Whether [`TemplateState::next`] has other content than `live`.
    differs: bool,
    /// The queries of the last change that was undone before its commit.
    undone: Vec<Query>,
    /// Those of an earlier run, for until there is an output.
    picks: Arc<Picks>,
}

impl TemplateState {
    pub fn new(id: TemplateId, spec: config::Template, picks: Picks, now: Time) -> Self {
        let mut schedule = Schedule::default();
        schedule.invalidate(RenderReason::Incomplete, now);
        Self {
            id,
            spec: Arc::new(spec),
            edited: false,
            repair: None,
            schedule,
            blocker: Blocker::default(),
            kept: Kept::default(),
            fallback: Fallback::default(),
            reads: Reads::default(),
            outputs: TemplateOutputs { picks: Arc::new(picks), ..TemplateOutputs::default() },
        }
    }

    /// Takes over from the template that had this destination before a reload. Until the first pass is done, the
    /// old one's queries stay watched.
    pub fn succeed(&mut self, old: &Self, watches: &mut Watches, cx: &mut WatchContext) {
        self.outputs.live = old.live().filter(|live| live.output.vars.is_some() == self.spec.env.is_some()).cloned();
        self.repair = self.live().map(|_| Repair::InDoubt);
        self.watch(old.reads().cloned().collect(), true, watches, cx);
    }

    pub fn stop_reading(&mut self, watches: &mut Watches, cx: &mut WatchContext) {
        self.watch(Vec::new(), true, watches, cx);
    }

    /// What the next generation would hold, unless its target is held.
    pub fn next(&self) -> Option<&RenderedOutput> {
        self.outputs.newest.as_ref().or(self.fallback.renewed.as_ref()).or(self.live())
    }

    /// What the next generation would hold while its target is held.
    pub fn held(&self) -> Option<&RenderedOutput> {
        self.fallback.renewed.as_ref().or(self.fallback.base.as_ref()).or(self.live())
    }

    pub fn live(&self) -> Option<&RenderedOutput> {
        self.outputs.live.as_ref()
    }

    /// Unset while it can't render.
    pub fn newest(&self) -> Option<&RenderedOutput> {
        self.outputs.newest.as_ref()
    }

    pub fn picks(&self) -> &Arc<Picks> {
        self.next().map_or(&self.outputs.picks, |next| &next.output.picks)
    }

    pub fn differs(&self) -> bool {
        self.outputs.differs
    }

    pub fn held_differs(&self) -> bool {
        (self.fallback.renewed.is_some() || self.fallback.base.is_some()) && differ(self.held(), self.live())
    }

    pub fn reads(&self) -> impl Iterator<Item = &Query> {
        self.reads.iter()
    }

    /// Whether data has changed that its output does not reflect yet.
    pub fn is_stale(&self) -> bool {
        self.schedule.staleness() >= Some(RenderReason::Changed)
    }

    /// Whether its output is about to be known: it has not been rendered yet, or lacks only first answers.
    pub fn expects_answers(&self) -> bool {
        self.blocker.awaits_answers() || !self.blocker.is_set() && self.outputs.newest.is_none()
    }

    /// Whether its files reflect every change up to `time`.
    pub fn has_caught_up(&self, time: Time) -> bool {
        self.live()
            .is_some_and(|live| live.as_of >= time || !self.differs() && !self.is_stale() && !self.expects_answers())
    }

    pub fn notice(&mut self, change: &Change, now: Time) {
        if change.is_first {
            return self.schedule.first_answer(now);
        }
        if !self.differs() && !self.is_stale() {
            self.schedule.changed_at = now;
        }
        self.edited |= change.query.path().is_some();
        self.schedule.invalidate(RenderReason::Changed, now);
    }

    /// Sees to it that new credentials get through while it is stuck, or its target `is_held`. Returns whether what
    /// the next generation would hold has changed.
    pub fn review_fallback(&mut self, is_held: bool, watches: &Watches) -> bool {
        let TemplateOutputs { newest, live: Some(live), differs, .. } = &self.outputs else { return false };
        // A template that has just got stuck first commits what it had.
        if !is_held && (self.fallback.base.is_some() || !self.blocker.is_set() || newest.is_some() && *differs) {
            let before = self.fallback.renewed.as_ref().and(self.next()).cloned();
            self.fallback = Fallback::default();
            return before.is_some() && self.compare_with(before);
        }
        let present = |query: &Query| {
            let answer = watches.answer_to(query)?;
            Some(Credential { answer, expires: answer.relays_secret() || watches.is_expiring(query) })
        };
        let answers = self.fallback.base.as_ref().unwrap_or(live).answers.clone();
        let before = self.fallback.renewed.clone().filter(|_| newest.is_none());
        self.fallback.review(answers.credentials(), present);
        before.is_some() && self.fallback.renewed.is_none() && self.compare_with(before)
    }

    /// Makes `base` what [`Self::held`] goes back to.
    pub fn roll_back(&mut self, base: RenderedOutput) {
        self.fallback = Fallback::back_to(base);
        self.outputs.differs = differ(self.next(), self.live());
    }

    /// Makes [`Self::held`] the live output if it has the same content.
    pub fn adopt_held(&mut self) {
        let held = self.fallback.renewed.as_ref().or(self.fallback.base.as_ref());
        if let Some(same) = held.filter(|_| !self.held_differs()).cloned() {
            self.went_live(same);
        }
    }

    /// Whether it is one that follows no change, and has been committed.
    pub fn is_done(&self) -> bool {
        self.spec.once && self.live().is_some_and(|live| Arc::ptr_eq(&live.spec, &self.spec))
    }

    pub fn is_rendering(&self) -> bool {
        self.schedule.is_running() || self.schedule.fallback_is_running
    }

    pub fn is_due(&self, alarm: &mut Alarm) -> bool {
        self.fallback.is_due() || self.schedule.is_due(self.live().is_some(), alarm)
    }

    /// `pinned` stands in for the present answers until the template is live.
    pub fn begin_render(&mut self, now: Time, pinned: &[(Query, Answer)], watches: &Watches) -> Vec<RenderRequest> {
        let mut requests = Vec::new();
        if self.schedule.begin(now) && self.is_done() {
            self.schedule.end(None);
        } else if self.schedule.is_running() {
            let overrides = if self.live().is_none() { pinned.to_vec() } else { self.kept.overrides(watches) };
            let (spec, picks) = (Arc::clone(&self.spec), Arc::clone(self.picks()));
            requests.push(RenderRequest { template: self.id, kind: PassKind::Newest, spec, overrides, picks });
        }
        if let Some(live) = self.outputs.live.as_ref().filter(|_| self.fallback.is_due()) {
            let base = self.fallback.base.as_ref().unwrap_or(live);
            let (spec, picks) = (Arc::clone(&base.spec), Arc::clone(&base.output.picks));
            let overrides = self.fallback.begin(live);
            self.schedule.fallback_is_running = true;
            requests.push(RenderRequest { template: self.id, kind: PassKind::Fallback, spec, overrides, picks });
        }
        requests
    }

    /// Returns whether what the next generation would hold has changed.
    pub fn end_render(
        &mut self,
        result: RenderResult,
        required: &[String],
        watches: &mut Watches,
        cx: &mut WatchContext,
    ) -> bool {
        let before = self.next().cloned();
        let required = if self.spec.on_missing == OnMissing::Keep { required } else { &[] };
        match result.kind {
            PassKind::Newest if result.is_cancelled => self.schedule.end_cancelled(cx.now),
            PassKind::Newest => self.end_pass(result, required, watches, cx),
            PassKind::Fallback => self.end_fallback_pass(result, required, cx.now),
        }
        self.compare_with(before)
    }

    pub fn went_live(&mut self, output: RenderedOutput) {
        self.fallback.went_live(&output);
        self.outputs.live = Some(output);
        self.outputs.differs = differ(self.next(), self.live());
    }

    /// The queries of a change that was undone before its commit, once.
    pub fn take_undone(&mut self) -> Vec<Query> {
        std::mem::take(&mut self.outputs.undone)
    }

    /// Only before becalm `is_ready` is a wait normal.
    pub fn log_waits(&mut self, is_ready: bool, watches: &Watches, alarm: &mut Alarm, out: &mut Outbox) {
        let Some(lacks) = self.blocker.news(watches, alarm) else { return };
        let name = self.spec.name();
        match self.live() {
            Some(_) => out.warn(Topic::Wait, format!("{name} keeps its last good output, and waits for {lacks}")),
            None if is_ready => out.warn(Topic::Wait, format!("{name} waits for {lacks}")),
            None => out.info(Topic::Wait, format!("{name} waits for {lacks}")),
        }
    }

    fn end_pass(&mut self, result: RenderResult, required: &[String], watches: &mut Watches, cx: &mut WatchContext) {
        let RenderResult { rendered: Rendered { reads, outcome, .. }, answers, .. } = result;
        let complete = matches!(outcome, Outcome::Ready(_));
        let answers = Answers::new(self.watch(reads, complete, watches, cx), answers);
        let as_of = self.schedule.end(match &outcome {
            Outcome::Waiting(waits) => Some(blocker::awaited(waits, watches)),
            _ => None,
        });
        let last = self.next().filter(|_| self.spec.on_missing == OnMissing::Keep && self.live().is_some()).cloned();
        let again = match outcome {
            Outcome::Ready(output) => {
                let mut new = RenderedOutput { spec: Arc::clone(&self.spec), output, answers, as_of };
                let again = last.is_some_and(|last| self.kept.restore(required, &mut new, &last, cx.out));
                if !again {
                    self.rendered(new, cx.out);
                }
                again
            }
            Outcome::Waiting(waits)
                if last.is_some_and(|last| self.kept.cover(&waits, &answers, &last, watches, cx.out)) =>
            {
                true
            }
            Outcome::Waiting(waits) => {
                self.blocker.wait_for(waits, cx.now);
                self.outputs.newest.take_if(|_| !self.blocker.awaits_answers());
                if let Some(live) = self.outputs.live.as_ref().filter(|_| self.blocker.is_lasting(watches)) {
                    self.blocker.warn_of_changes(live, &answers, cx.out);
                }
                false
            }
            Outcome::Failed(error) => {
                self.blocker.fail(error, self.outputs.live.is_some(), cx.out);
                self.outputs.newest = None;
                false
            }
        };
        if again {
            self.schedule.invalidate(RenderReason::Changed, cx.now);
        }
    }

    fn end_fallback_pass(&mut self, result: RenderResult, required: &[String], now: Time) {
        let RenderResult { rendered: Rendered { reads, outcome, .. }, answers, .. } = result;
        let output = self.fallback.base.as_ref().or(self.live()).and_then(|base| {
            let Outcome::Ready(output) = outcome else { return None };
            let answers = Answers::new(reads.into(), answers);
            let mut renewed = RenderedOutput { spec: Arc::clone(&base.spec), output, answers, as_of: now };
            keep::carry_variables(required, &mut renewed, base);
            Some(renewed)
        });
        self.schedule.fallback_is_running = false;
        // A stuck template's last complete output has the older credentials.
        if self.fallback.end(output) && self.blocker.is_set() {
            self.outputs.newest = None;
        }
        self.adopt_held();
    }

    fn rendered(&mut self, new: RenderedOutput, out: &mut Outbox) {
        if std::mem::take(&mut self.blocker).was_logged() && self.live().is_some() {
            out.info(Topic::Template, format!("{} renders again", self.spec.name()));
        }
        let logged: HashSet<_> = self.next().iter().flat_map(|it| &it.output.warnings).collect();
        for warning in new.output.warnings.iter().filter(|warning| !logged.contains(warning)) {
            out.warn(Topic::Template, format!("{}: {warning}", self.spec.name()));
        }
        self.outputs.newest = Some(new);
    }

    /// Returns whether [`Self::next`] has changed from `before`.
    fn compare_with(&mut self, before: Option<RenderedOutput>) -> bool {
        let changed = differ(before.as_ref(), self.next());
        if changed {
            self.outputs.differs = differ(self.next(), self.live());
        }
        if let TemplateOutputs { newest: Some(newest), live, differs: false, undone, .. } = &mut self.outputs {
            if let Some(before) = before.filter(|_| changed) {
                let changes = newest.answers.changes_since(&before.answers);
                *undone = changes.into_iter().map(|(query, ..)| query.clone()).collect();
            }
            if newest.output.is_secret() && live.as_ref().is_some_and(|live| !live.output.is_secret()) {
                // Its files may need a tighter mode.
                self.repair = self.repair.max(Some(Repair::InDoubt));
            }
            // The same bytes may now come from another lease.
            *live = Some(newest.clone());
        }
        changed
    }

    /// Returns `reads`, as a list that the outputs of equal passes share.
    fn watch(
        &mut self,
        reads: Vec<Query>,
        complete: bool,
        watches: &mut Watches,
        cx: &mut WatchContext,
    ) -> Arc<[Query]> {
        if self.reads.replace(reads, complete, Reader::Template(self.id), watches, cx) {
            self.schedule.invalidate(RenderReason::Incomplete, cx.now);
        }
        Arc::clone(if complete { &self.reads.complete } else { &self.reads.partial })
    }
}

fn differ(a: Option<&RenderedOutput>, b: Option<&RenderedOutput>) -> bool {
    a.zip(b).map_or(a.is_some() != b.is_some(), |(a, b)| !a.has_content_of(b))
}
