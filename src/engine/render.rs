//! A request for one pass over a template, and what comes of it.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::id::{JobId, TemplateId};
use crate::config;
use crate::model::{Answer, Query};
use crate::template::{Inputs, Outcome, Picks, Rendered};

/// How long a pass that looks ahead waits for one answer. Beside a slower answer, another pass costs little.
pub const LOOKAHEAD_WAIT: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PassKind {
    Candidate,
    /// Puts new credentials into an output that a pin has fixed.
    Renewal(JobId),
}

#[derive(Debug)]
pub struct RenderRequest {
    pub template: TemplateId,
    pub kind: PassKind,
    /// For a renewal, it may be the one from before a reload.
    pub spec: Arc<config::Template>,
    /// Seen in place of the present answers. Later wins.
    pub overrides: Vec<(Query, Answer)>,
    pub picks: Arc<Picks>,
    /// The result is to say where all its files really are.
    pub locates_anew: bool,
    /// How many answers the pass may ask for as it goes.
    pub lookahead: usize,
}

#[derive(Debug)]
pub struct RenderResult {
    pub template: TemplateId,
    pub kind: PassKind,
    /// Every query that the pass asked for, in order, perhaps with repeats.
    pub reads: Vec<Query>,
    pub outcome: Outcome,
    /// It was cut short, so its reads and its outcome say nothing.
    pub is_cancelled: bool,
    /// The answer to each read, where there was one.
    pub answers: Vec<Option<Answer>>,
    /// Where the files that it reads or writes really are, for paths that the last result has not told of.
    pub real_paths: Vec<(PathBuf, PathBuf)>,
    /// With a template's first result, the items that an earlier run has left in its folder.
    pub old_items: BTreeSet<String>,
}

impl RenderRequest {
    /// `shared` is what all passes of one render have in common.
    pub fn run(&self, shared: &Inputs, render: impl FnOnce(&Inputs) -> Rendered) -> RenderResult {
        let mut inputs = Inputs { picks: Arc::clone(&self.picks), ..shared.clone() };
        if !self.overrides.is_empty() {
            Arc::make_mut(&mut inputs.answers).extend(self.overrides.iter().cloned());
        }
        let rendered = render(&inputs);
        RenderResult {
            is_cancelled: inputs.cancelled.load(Ordering::Relaxed),
            template: self.template,
            kind: self.kind,
            answers: rendered.answers_in(&inputs.answers),
            reads: rendered.reads,
            outcome: rendered.outcome,
            real_paths: Vec::new(),
            old_items: BTreeSet::new(),
        }
    }
}

impl RenderResult {
    /// The files that the pass read, and those that it writes.
    pub fn paths<'a>(&'a self, spec: &'a config::Template) -> impl Iterator<Item = &'a PathBuf> {
        let side_files = match &self.outcome {
            Outcome::Ready(output) => output.side_files.as_slice(),
            _ => &[],
        };
        let read = self.reads.iter().filter_map(|query| query.path());
        read.chain(spec.destination.iter().map(|it| &it.path)).chain(side_files.iter().map(|it| &it.path))
    }
}
