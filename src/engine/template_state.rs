//! One template of a target: what it reads, when it is rendered, and its newest and its live output.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashSet;

use super::cause::{self, Causes};
use super::event::{Outbox, TemplateId, Topic};
use super::time::{Alarm, ExponentialDelay, Time};
use super::watch::{Change, Fault, Reader, WatchContext};
use super::watches::Watches;
use crate::config;
use crate::model::{Answer, Query};
use crate::template::{Error, Outcome, Output, Rendered, Wait};

/// While first answers are coming in, a template is rendered when the last arrives, or else this seldom.
const WHILE_WAITING: ExponentialDelay =
    ExponentialDelay { first: Duration::from_millis(100), most: Duration::from_secs(2) };
/// A wait for a first answer is normal, and is only logged once it has lasted this long.
const SLOW_ANSWER: Duration = Duration::from_secs(1);

/// The output of a complete pass.
#[derive(Clone, Debug)]
pub struct RenderedOutput {
    pub output: Output,
    /// The queries that went into it whose answers may be leased.
    pub leases: Arc<[Query]>,
}

pub struct TemplateState {
    pub id: TemplateId,
    pub spec: Arc<config::Template>,
    /// What the last pass lacked.
    pub waits: Vec<Wait>,
    /// What the last pass failed of.
    pub error: Option<Error>,
    /// A file that it reads has changed since start.
    pub edited: bool,
    /// Its files must be written again even if its output is the live one.
    pub repair: bool,
    /// The reason for that is that something else has touched them.
    pub tampered: bool,
    /// Unset while it can't render, so that the live output stands.
    newest: Option<RenderedOutput>,
    live: Option<RenderedOutput>,
    differs: bool,

    /// What the last complete pass read, and what an incomplete one since has read. Both stay watched.
    reads: Vec<Query>,
    partial_reads: Vec<Query>,
    /// When something that it reads first changed after the last pass began.
    stale_since: Option<Time>,
    rendering: bool,
    /// How many first answers it still waits for, and how many passes in a row have lacked some.
    awaited: usize,
    early_passes: u32,

    /// Changes on their way to the output: not yet rendered, being rendered, and rendered with some effect.
    unrendered: Vec<Arc<Change>>,
    in_render: Vec<Arc<Change>>,
    pub causes: Causes,
    explained: BTreeSet<Wait>,
    explain_at: Option<Time>,
}

impl TemplateState {
    pub fn new(id: TemplateId, spec: config::Template, now: Time) -> Self {
        Self {
            id,
            spec: Arc::new(spec),
            waits: Vec::new(),
            error: None,
            edited: false,
            repair: false,
            tampered: false,
            newest: None,
            live: None,
            differs: false,
            reads: Vec::new(),
            partial_reads: Vec::new(),
            stale_since: Some(now),
            rendering: false,
            awaited: 0,
            early_passes: 0,
            unrendered: Vec::new(),
            in_render: Vec::new(),
            causes: Causes::default(),
            explained: BTreeSet::new(),
            explain_at: None,
        }
    }

    /// Takes over from the template that had this destination before a reload. Until the first pass is done, the
    /// old one's queries stay watched.
    pub fn succeed(&mut self, old: &Self, watches: &mut Watches, cx: &mut WatchContext) {
        self.live = old.live.clone().filter(|live| live.output.vars.is_some() == self.spec.env.is_some());
        self.repair = self.live.is_some();
        self.read(old.reads().cloned().collect(), true, watches, cx);
    }

    pub fn stop_reading(&mut self, watches: &mut Watches, cx: &mut WatchContext) {
        self.read(Vec::new(), true, watches, cx);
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
        self.reads.iter().chain(&self.partial_reads)
    }

    /// Whether data has changed that its output does not reflect yet.
    pub fn is_stale(&self) -> bool {
        !self.unrendered.is_empty() || !self.in_render.is_empty()
    }

    pub fn is_rendering(&self) -> bool {
        self.rendering
    }

    /// Whether its output is about to be known: it has not been rendered yet, or lacks only first answers.
    pub fn expects_answers(&self) -> bool {
        match self.waits.as_slice() {
            [] => self.newest.is_none() && self.error.is_none(),
            waits => waits.iter().all(|wait| matches!(wait, Wait::Unanswered(_))),
        }
    }

    pub fn notice(&mut self, change: &Arc<Change>, now: Time) {
        self.stale_since.get_or_insert(now);
        if change.before.is_none() {
            self.awaited = self.awaited.saturating_sub(1);
        } else {
            self.edited |= matches!(change.query, Query::File(_));
            self.unrendered.push(Arc::clone(change));
        }
    }

    pub fn is_due(&self, alarm: &mut Alarm) -> bool {
        // A change in data that it already had may be the end of its need for the answers that it lacks.
        let eager = self.awaited == 0 || (!self.unrendered.is_empty() && self.live.is_some());
        self.stale_since.is_some_and(|since| eager || alarm.rung(since + WHILE_WAITING.after(self.early_passes)))
    }

    /// Returns whether there is anything to render.
    pub fn begin_render(&mut self) -> bool {
        self.rendering = self.stale_since.take().is_some();
        self.in_render.append(&mut self.unrendered);
        self.rendering
    }

    /// Returns whether what the next generation would hold has changed.
    pub fn end_render(
        &mut self,
        Rendered { reads, outcome }: Rendered,
        watches: &mut Watches,
        cx: &mut WatchContext,
    ) -> bool {
        self.rendering = false;
        self.read(reads, matches!(outcome, Outcome::Ready(_)), watches, cx);
        let (before, was_stuck) = (self.next().cloned(), !self.is_rendered());
        match outcome {
            Outcome::Ready(output) => self.made(output, cx.out),
            Outcome::Waiting(waits) => self.waiting(waits, watches, cx.now),
            Outcome::Failed(error) => self.failed(error, cx.out),
        }
        let changed = differ(before.as_ref(), self.next());
        let rendered = std::mem::take(&mut self.in_render);
        if changed || was_stuck || !self.is_rendered() {
            rendered.iter().for_each(|change| self.causes.add(change));
        }
        if changed {
            self.compare();
        }
        if self.is_rendered() && !self.differs {
            // The same bytes may now come from another lease.
            self.live.clone_from(&self.newest);
        }
        changed
    }

    /// Forgets the causes of a change that was undone, and returns the queries that they were in.
    pub fn drop_causes(&mut self) -> Vec<Query> {
        if self.is_rendered() { std::mem::take(&mut self.causes).into_queries() } else { Vec::new() }
    }

    pub fn went_live(&mut self, made: RenderedOutput) {
        self.live = Some(made);
        self.compare();
    }

    /// Logs what it waits for, each thing once.
    pub fn explain(&mut self, watches: &Watches, alarm: &mut Alarm, out: &mut Outbox) {
        if self.explain_at.take_if(|at| alarm.rung(*at)).is_none() {
            return;
        }
        if self.waits.iter().any(|wait| !self.explained.contains(wait) && !is_met(wait, watches)) {
            let (name, lacks) = (self.spec.name(), cause::abridge(self.lacks(watches), "; "));
            match self.live {
                Some(_) => out.warn(Topic::Wait, format!("{name} keeps its last good output, and waits for {lacks}")),
                None => out.info(Topic::Wait, format!("{name} waits for {lacks}")),
            }
            self.explained.extend(self.waits.iter().cloned());
        }
    }

    /// Each thing that the last pass lacked, and why.
    pub fn lacks<'a>(&'a self, watches: &'a Watches) -> impl Iterator<Item = String> + 'a {
        self.waits.iter().filter(|wait| !is_met(wait, watches)).map(|wait| match wait {
            Wait::Absent(query) => format!("{query}, which does not exist"),
            Wait::TooFew { query, have, need } => {
                let others = match watches.of(query).and_then(|watch| watch.believed.as_ref()) {
                    Some(Answer::Instances(all)) if all.len() > *have => {
                        format!(" ({} more registered, but not healthy or not selected)", all.len() - have)
                    }
                    _ => String::new(),
                };
                format!("{query}, which has {have} of the {need} instances it needs{others}")
            }
            Wait::Unanswered(query) => match watches.of(query).and_then(|watch| watch.fault.as_ref()) {
                Some(Fault::Refused(cause) | Fault::Unreachable(cause)) => format!("{query} ({cause})"),
                None => format!("{query} (no answer from {} yet)", query.server()),
            },
        })
    }

    /// Whether its last pass gave output.
    fn is_rendered(&self) -> bool {
        self.newest.is_some() && self.waits.is_empty()
    }

    fn compare(&mut self) {
        self.differs = differ(self.next(), self.live());
    }

    fn made(&mut self, output: Output, out: &mut Outbox) {
        if (self.error.take().is_some() || !self.explained.is_empty()) && self.live.is_some() {
            out.info(Topic::Template, format!("{} renders again", self.spec.name()));
        }
        let told: HashSet<_> = self.next().iter().flat_map(|made| &made.output.warnings).collect();
        for warning in output.warnings.iter().filter(|warning| !told.contains(warning)) {
            out.warn(Topic::Template, format!("{}: {warning}", self.spec.name()));
        }
        self.stop_waiting();
        let leases = self.reads.iter().filter(|query| query.may_be_leased()).cloned().collect();
        self.newest = Some(RenderedOutput { output, leases });
    }

    fn waiting(&mut self, waits: Vec<Wait>, watches: &Watches, now: Time) {
        let unanswered = |wait: &&Wait| matches!(wait, Wait::Unanswered(_));
        self.awaited = waits.iter().filter(unanswered).filter(|wait| !is_met(wait, watches)).count();
        self.early_passes = self.early_passes.saturating_add(1);
        if waits.iter().all(|wait| unanswered(&wait)) {
            self.explain_at.get_or_insert(now + SLOW_ANSWER);
        } else {
            self.newest = None;
            // Absent things are told at once, unless they would be listed with answers that are a moment away.
            let at = if waits.iter().any(|wait| unanswered(&wait)) { now + SLOW_ANSWER } else { now };
            self.explain_at = Some(self.explain_at.map_or(at, |earlier| earlier.min(at)));
        }
        self.explained.retain(|wait| waits.binary_search(wait).is_ok());
        self.waits = waits;
    }

    fn failed(&mut self, error: Error, out: &mut Outbox) {
        if self.error.as_ref() != Some(&error) {
            let lead = if self.live.is_some() { "keeping the last good output: " } else { "" };
            out.error(Topic::Template, format!("{lead}{error}"));
        }
        self.stop_waiting();
        (self.newest, self.error) = (None, Some(error));
    }

    fn stop_waiting(&mut self) {
        (self.waits, self.awaited, self.early_passes, self.explain_at) = (Vec::new(), 0, 0, None);
        self.explained.clear();
    }

    /// Watches what a pass read. What the last complete pass read is dropped only by another complete one, so a
    /// passing fault costs no history and no lease.
    fn read(&mut self, reads: Vec<Query>, complete: bool, watches: &mut Watches, cx: &mut WatchContext) {
        if complete && self.partial_reads.is_empty() && reads == self.reads {
            return;
        }
        let reader = Reader::Template(self.id);
        let before: HashSet<&Query> = self.reads().collect();
        let mut after: HashSet<&Query> = self.reads.iter().filter(|_| !complete).collect();
        let mut answered = false;
        for query in &reads {
            if after.insert(query) && !before.contains(query) {
                answered |= watches.add_reader(query, reader, cx);
            }
        }
        for query in self.reads().filter(|query| after.insert(query)) {
            watches.remove_reader(query, reader, cx);
        }
        // It was not yet a reader when such an answer came, so the pass may have missed it.
        if answered {
            self.stale_since.get_or_insert(cx.now);
        }
        if complete {
            (self.reads, self.partial_reads) = (reads, Vec::new());
        } else {
            self.partial_reads = reads;
        }
    }
}

/// Whether a first answer has come since the pass that lacked it.
fn is_met(wait: &Wait, watches: &Watches) -> bool {
    matches!(wait, Wait::Unanswered(query) if watches.of(query).is_some_and(|watch| watch.believed.is_some()))
}

fn differ(a: Option<&RenderedOutput>, b: Option<&RenderedOutput>) -> bool {
    a.zip(b).map_or(a.is_some() != b.is_some(), |(a, b)| !a.output.has_content_of(&b.output))
}
