//! One template of a target: its newest and its live output, and what leads from one to the other.

mod blocker;
mod reads;
mod schedule;

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashSet;

use self::blocker::Blocker;
use self::reads::Reads;
use self::schedule::Schedule;
pub use self::schedule::Staleness;
use super::event::{Outbox, Topic};
use super::id::TemplateId;
use super::output::{Answers, RenderedOutput};
use super::render::{RenderRequest, RenderResult};
use super::time::{Alarm, Time};
use super::watch::{Change, Reader, WatchContext};
use super::watches::Watches;
use crate::config;
use crate::model::Query;
use crate::template::{Outcome, Rendered};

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
    reads: Reads,
    /// Unset while it can't render, so that the live output stands.
    newest: Option<RenderedOutput>,
    live: Option<RenderedOutput>,
    /// Set while [`Self::next`] is not the live output.
    differs: bool,
    /// The queries of the last change that was undone before its commit.
    pub undone: Vec<Query>,
}

impl TemplateState {
    pub fn new(id: TemplateId, spec: config::Template, now: Time) -> Self {
        let mut schedule = Schedule::default();
        schedule.invalidate(Staleness::Incomplete, now);
        Self {
            id,
            spec: Arc::new(spec),
            edited: false,
            repair: None,
            schedule,
            blocker: Blocker::default(),
            reads: Reads::default(),
            newest: None,
            live: None,
            differs: false,
            undone: Vec::new(),
        }
    }

    /// Takes over from the template that had this destination before a reload. Until the first pass is done, the
    /// old one's queries stay watched.
    pub fn succeed(&mut self, old: &Self, watches: &mut Watches, cx: &mut WatchContext) {
        self.live = old.live.clone().filter(|live| live.output.vars.is_some() == self.spec.env.is_some());
        self.repair = self.live.as_ref().map(|_| Repair::InDoubt);
        self.watch(old.reads().cloned().collect(), true, watches, cx);
    }

    pub fn stop_reading(&mut self, watches: &mut Watches, cx: &mut WatchContext) {
        self.watch(Vec::new(), true, watches, cx);
    }

    /// What the next generation would hold.
    pub fn next(&self) -> Option<&RenderedOutput> {
        self.newest.as_ref().or(self.live.as_ref())
    }

    pub fn live(&self) -> Option<&RenderedOutput> {
        self.live.as_ref()
    }

    pub fn differs(&self) -> bool {
        self.differs
    }

    pub fn reads(&self) -> impl Iterator<Item = &Query> {
        self.reads.iter()
    }

    /// Whether data has changed that its output does not reflect yet.
    pub fn is_stale(&self) -> bool {
        self.schedule.staleness() >= Some(Staleness::Changed)
    }

    /// Whether its output is about to be known: it has not been rendered yet, or lacks only first answers.
    pub fn expects_answers(&self) -> bool {
        self.blocker.awaits_answers()
            || self.blocker.waits.is_empty() && self.newest.is_none() && self.blocker.error.is_none()
    }

    pub fn notice(&mut self, change: &Change, now: Time) {
        if change.is_first {
            self.schedule.first_answer(now);
        } else {
            self.edited |= matches!(change.query, Query::File(_));
            self.schedule.invalidate(Staleness::Changed, now);
        }
    }

    pub fn is_due(&self, alarm: &mut Alarm) -> bool {
        self.schedule.is_due(self.live.is_some(), alarm)
    }

    pub fn begin_render(&mut self, now: Time) -> Option<RenderRequest> {
        self.schedule.begin(now).then(|| RenderRequest { template: self.id, spec: Arc::clone(&self.spec) })
    }

    /// Returns whether what the next generation would hold has changed.
    pub fn end_render(&mut self, result: RenderResult, watches: &mut Watches, cx: &mut WatchContext) -> bool {
        let RenderResult { rendered: Rendered { reads, outcome, .. }, answers, .. } = result;
        self.watch(reads, matches!(outcome, Outcome::Ready(_)), watches, cx);
        let as_of = self.schedule.end(match &outcome {
            Outcome::Waiting(waits) => Some(blocker::awaited(waits, watches)),
            _ => None,
        });
        let before = self.next().cloned();
        match outcome {
            Outcome::Ready(output) => {
                let answers = Answers::new(Arc::clone(&self.reads.complete), answers);
                self.rendered(RenderedOutput { spec: Arc::clone(&self.spec), output, answers, as_of }, cx.out);
            }
            Outcome::Waiting(waits) => {
                self.blocker.wait_for(waits, cx.now);
                self.newest.take_if(|_| !self.blocker.awaits_answers());
            }
            Outcome::Failed(error) => {
                self.blocker.fail(error, self.live.is_some(), cx.out);
                self.newest = None;
            }
        }
        self.compare_with(before)
    }

    pub fn went_live(&mut self, output: RenderedOutput) {
        self.live = Some(output);
        self.differs = differ(self.next(), self.live());
    }

    pub fn log_waits(&mut self, watches: &Watches, alarm: &mut Alarm, out: &mut Outbox) {
        let Some(lacks) = self.blocker.news(watches, alarm) else { return };
        let name = self.spec.name();
        match self.live {
            Some(_) => out.warn(Topic::Wait, format!("{name} keeps its last good output, and waits for {lacks}")),
            None => out.info(Topic::Wait, format!("{name} waits for {lacks}")),
        }
    }

    fn rendered(&mut self, new: RenderedOutput, out: &mut Outbox) {
        if std::mem::take(&mut self.blocker).was_logged() && self.live.is_some() {
            out.info(Topic::Template, format!("{} renders again", self.spec.name()));
        }
        let logged: HashSet<_> = self.next().iter().flat_map(|it| &it.output.warnings).collect();
        for warning in new.output.warnings.iter().filter(|warning| !logged.contains(warning)) {
            out.warn(Topic::Template, format!("{}: {warning}", self.spec.name()));
        }
        self.newest = Some(new);
    }

    /// Returns whether [`Self::next`] has changed from `before`.
    fn compare_with(&mut self, before: Option<RenderedOutput>) -> bool {
        let changed = differ(before.as_ref(), self.next());
        if changed {
            self.differs = differ(self.next(), self.live());
        }
        if let Some(newest) = self.newest.as_ref().filter(|_| !self.differs) {
            if let Some(before) = before.filter(|_| changed) {
                let changes = newest.answers.changes_since(&before.answers);
                self.undone = changes.into_iter().map(|(query, ..)| query.clone()).collect();
            }
            // The same bytes may now come from another lease.
            self.live = Some(newest.clone());
        }
        changed
    }

    fn watch(&mut self, reads: Vec<Query>, complete: bool, watches: &mut Watches, cx: &mut WatchContext) {
        if self.reads.replace(reads, complete, Reader::Template(self.id), watches, cx) {
            self.schedule.invalidate(Staleness::Incomplete, cx.now);
        }
    }
}

fn differ(a: Option<&RenderedOutput>, b: Option<&RenderedOutput>) -> bool {
    a.zip(b).map_or(a.is_some() != b.is_some(), |(a, b)| !a.has_content_of(b))
}
