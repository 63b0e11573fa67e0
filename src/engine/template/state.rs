//! One template of a target: its candidate, effective and live outputs.

use std::sync::Arc;

use foldhash::HashSet;

use super::blocker::{self, Blocker};
use super::reads::Reads;
use super::schedule::{RenderReason, Schedule};
use crate::config;
use crate::engine::event::{Effect, Outbox, Topic};
use crate::engine::id::TemplateId;
use crate::engine::output::{Answers, RenderedOutput};
use crate::engine::render::{PassKind, RenderRequest, RenderResult};
use crate::engine::time::{Alarm, Time};
use crate::engine::watch::{Change, Reader, WatchContext};
use crate::engine::watches::Watches;
use crate::model::{Answer, Query};
use crate::template::{Outcome, Picks};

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
    reads: Reads,
    /// What the pass under way waits for, if it looks ahead.
    asking: Option<Query>,
    /// Its next pass is to find out again where its files are.
    locates_anew: bool,
    /// What the present answers give, with the pins on single answers under them. Unset while it can't render.
    candidate: Option<RenderedOutput>,
    /// What should be in its files: the output that a whole pin fixes, else the candidate, else the live one.
    effective: Option<RenderedOutput>,
    live: Option<RenderedOutput>,
    /// Whether `effective` has other content than `live`.
    differs: bool,
    /// The queries of the last change that was undone before its commit.
    undone: Vec<Query>,
    /// Those of an earlier run, for until there is an output.
    stored_picks: Arc<Picks>,
}

/// A pass for a candidate that has ended, and whose reads are watched.
pub struct EndedPass {
    pub answers: Answers,
    pub outcome: Outcome,
    began: Time,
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
            reads: Reads::default(),
            asking: None,
            locates_anew: false,
            candidate: None,
            effective: None,
            live: None,
            differs: false,
            undone: Vec::new(),
            stored_picks: Arc::new(picks),
        }
    }

    /// Takes over from the template that had this destination before a reload. Until the first pass is done, the
    /// old one's queries stay watched.
    pub fn succeed(&mut self, old: &Self, watches: &mut Watches, cx: &mut WatchContext) {
        self.live = old.live().filter(|live| live.output.vars.is_some() == self.spec.env.is_some()).cloned();
        self.effective = self.live.clone();
        self.repair = self.live().map(|_| Repair::InDoubt);
        self.watch(old.reads().cloned().collect(), true, watches, cx);
    }

    pub fn stop_reading(&mut self, watches: &mut Watches, cx: &mut WatchContext) {
        self.watch(Vec::new(), true, watches, cx);
    }

    pub fn candidate(&self) -> Option<&RenderedOutput> {
        self.candidate.as_ref()
    }

    pub fn effective(&self) -> Option<&RenderedOutput> {
        self.effective.as_ref()
    }

    pub fn live(&self) -> Option<&RenderedOutput> {
        self.live.as_ref()
    }

    /// What the next generation would hold if nothing held the target.
    pub fn next(&self) -> Option<&RenderedOutput> {
        self.candidate().or(self.effective())
    }

    /// What `sticky` has picked for `output`, or for an earlier run.
    pub fn picks<'a>(&'a self, output: Option<&'a RenderedOutput>) -> &'a Arc<Picks> {
        output.map_or(&self.stored_picks, |it| &it.output.picks)
    }

    pub fn differs(&self) -> bool {
        self.differs
    }

    pub fn reads(&self) -> impl Iterator<Item = &Query> {
        self.reads.iter()
    }

    /// Whether data has changed that its output does not reflect yet.
    pub fn is_stale(&self) -> bool {
        self.schedule.staleness() >= Some(RenderReason::Changed)
    }

    /// Whether what goes missing keeps its last good value.
    pub fn keeps(&self) -> bool {
        self.spec.on_missing == config::OnMissing::Keep
    }

    /// Whether it can't render, and has committed what it had.
    pub fn is_stuck(&self) -> bool {
        self.blocker.is_set() && self.live.is_some() && (self.candidate.is_none() || !self.differs)
    }

    /// Whether its output is about to be known: it has not been rendered yet, or lacks only first answers.
    pub fn expects_answers(&self) -> bool {
        self.blocker.awaits_answers() || !self.blocker.is_set() && self.candidate.is_none()
    }

    /// Whether its files reflect every change up to `time`.
    pub fn has_caught_up(&self, time: Time) -> bool {
        self.live()
            .is_some_and(|live| live.as_of >= time || !self.differs && !self.is_stale() && !self.expects_answers())
    }

    /// Whether it is one that follows no change, and has been committed.
    pub fn is_done(&self) -> bool {
        self.spec.once && self.live().is_some_and(|live| Arc::ptr_eq(&live.spec, &self.spec))
    }

    pub fn notice(&mut self, change: &Change, now: Time) {
        if change.is_first {
            return self.schedule.first_answer(now);
        }
        self.edited |= change.query.path().is_some();
        self.invalidate(now);
    }

    /// An answer that it has read, or a pin on one, has changed.
    pub fn invalidate(&mut self, now: Time) {
        if !self.differs && !self.is_stale() {
            self.schedule.changed_at = now;
        }
        self.schedule.invalidate(RenderReason::Changed, now);
    }

    pub fn locate_anew(&mut self, now: Time) {
        self.locates_anew = true;
        self.invalidate(now);
    }

    /// A candidate that is left from before the template got stuck would bring back older credentials.
    pub fn drop_candidate_if_blocked(&mut self) {
        if self.blocker.is_set() {
            self.candidate = None;
        }
    }

    /// `pinned` is the output that a whole pin has for it. With `is_held`, its candidate does not count. Returns whether
    /// the effective output has other content than before.
    pub fn choose_effective(&mut self, pinned: Option<&RenderedOutput>, is_held: bool) -> bool {
        let candidate = if is_held { None } else { self.candidate() };
        let Some(chosen) = pinned.or(candidate).or(self.live()) else { return self.drop_effective() };
        if self.effective().is_some_and(|it| it.is_same_pass(chosen)) {
            return false;
        }
        let chosen = chosen.clone();
        let before = self.effective.replace(chosen.clone());
        let has_changed = before.as_ref().is_none_or(|before| !before.has_content_of(&chosen));
        self.compare_with_live();
        if let Some(before) = before
            && has_changed
            && !self.differs
        {
            self.undone = chosen.answers.changes_since(&before.answers).into_iter().map(|it| it.0.clone()).collect();
        }
        has_changed
    }

    fn drop_effective(&mut self) -> bool {
        self.differs = false;
        self.effective.take().is_some()
    }

    pub fn went_live(&mut self, output: RenderedOutput) {
        self.live = Some(output);
        self.compare_with_live();
    }

    fn compare_with_live(&mut self) {
        let Some(effective) = &self.effective else { return };
        self.differs = self.live().is_none_or(|live| !live.is_same_pass(effective) && !live.has_content_of(effective));
        if !self.differs {
            if effective.output.is_secret() && self.live().is_some_and(|live| !live.output.is_secret()) {
                // Its files may need a tighter mode.
                self.repair = self.repair.max(Some(Repair::InDoubt));
            }
            // The same bytes may now come from another lease.
            self.live = Some(effective.clone());
        }
    }

    /// The queries of a change that was undone before its commit, once.
    pub fn take_undone(&mut self) -> Vec<Query> {
        std::mem::take(&mut self.undone)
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

    /// The pass for a candidate, if one is due. `overrides` gives the answers that are pinned for it.
    pub fn begin_pass(&mut self, now: Time, overrides: impl Fn(&str) -> Vec<(Query, Answer)>) -> Option<RenderRequest> {
        if !self.schedule.begin(now) {
            return None;
        }
        if self.is_done() {
            self.schedule.end(0, None);
            return None;
        }
        Some(RenderRequest {
            template: self.id,
            kind: PassKind::Candidate,
            spec: Arc::clone(&self.spec),
            overrides: overrides(&self.spec.place()),
            picks: Arc::clone(self.picks(self.next())),
            locates_anew: std::mem::take(&mut self.locates_anew),
            lookahead: self.schedule.lookahead,
        })
    }

    /// The pass under way waits for the answer to `query`.
    pub fn ask(&mut self, query: Query, watches: &mut Watches, cx: &mut WatchContext) {
        if watches.add_reader(&query, Reader::Template(self.id), cx) {
            self.schedule.invalidate(RenderReason::Incomplete, cx.now);
        }
        self.reads.asked.push(query.clone());
        self.asking = Some(query);
    }

    /// Gives the pass under way the answer that it waits for, once there is one.
    pub fn supply(&mut self, watches: &Watches, out: &mut Outbox) {
        if let Some(answer) = self.asking.as_ref().and_then(|query| watches.answer_to(query)) {
            out.push(Effect::Supply(self.id, answer.clone()));
            self.asking = None;
        }
    }

    /// Nothing if the pass was cut short.
    pub fn end_pass(
        &mut self,
        result: RenderResult,
        watches: &mut Watches,
        cx: &mut WatchContext,
    ) -> Option<EndedPass> {
        self.asking = None;
        if result.is_cancelled {
            self.schedule.end_cancelled(cx.now);
            return None;
        }
        let RenderResult { reads, outcome, answers, .. } = result;
        let queries = self.watch(reads, matches!(outcome, Outcome::Ready(_)), watches, cx);
        let awaited = match &outcome {
            Outcome::Waiting(waits) => Some(blocker::awaited(waits, watches)),
            _ => None,
        };
        let began = self.schedule.end(queries.len(), awaited);
        Some(EndedPass { answers: Answers::new(queries, answers, |query| watches.is_expiring(query)), outcome, began })
    }

    /// Makes the result of a pass its candidate, or what it is blocked by.
    pub fn accept(&mut self, pass: EndedPass, watches: &Watches, now: Time, out: &mut Outbox) {
        let EndedPass { answers, outcome, began } = pass;
        match outcome {
            Outcome::Ready(output) => {
                if std::mem::take(&mut self.blocker).was_logged() && self.live.is_some() {
                    out.info(Topic::Template, format!("{} renders again", self.spec.name()));
                }
                let logged: HashSet<_> = self.next().iter().flat_map(|it| &it.output.warnings).collect();
                for warning in output.warnings.iter().filter(|warning| !logged.contains(warning)) {
                    out.warn(Topic::Template, format!("{}: {warning}", self.spec.name()));
                }
                self.candidate = Some(RenderedOutput { spec: Arc::clone(&self.spec), output, answers, as_of: began });
            }
            Outcome::Waiting(waits) => {
                self.blocker.wait_for(waits, now);
                if !self.blocker.awaits_answers() {
                    self.candidate = None;
                }
                if let Some(live) = &self.live
                    && self.blocker.is_lasting(watches)
                {
                    self.blocker.warn_of_changes(live, &answers, out);
                }
            }
            Outcome::Failed(error) => {
                self.blocker.fail(error, self.live.is_some(), out);
                self.candidate = None;
            }
        }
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
