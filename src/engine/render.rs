//! A request for one pass over a template, and what comes of it.

use std::path::PathBuf;
use std::sync::Arc;

use super::id::TemplateId;
use crate::config;
use crate::model::Answer;
use crate::template::{Inputs, Outcome, Rendered};

#[derive(Debug)]
pub struct RenderRequest {
    pub template: TemplateId,
    pub spec: Arc<config::Template>,
}

#[derive(Debug)]
pub struct RenderResult {
    pub template: TemplateId,
    pub rendered: Rendered,
    /// The answer to each read of a complete pass.
    pub answers: Vec<Answer>,
    /// Where the files that it reads or writes really are, for paths that no earlier result has told of.
    pub real_paths: Vec<(PathBuf, PathBuf)>,
}

impl RenderRequest {
    /// `shared` is what all passes of one render have in common.
    pub fn run(&self, shared: &Inputs, render: impl FnOnce(&Inputs) -> Rendered) -> RenderResult {
        let rendered = render(shared);
        let answer = |query| shared.answers.get(query).cloned().unwrap_or(Answer::Absent);
        let reads = rendered.reads.iter().filter(|_| matches!(rendered.outcome, Outcome::Ready(_)));
        RenderResult { template: self.template, answers: reads.map(answer).collect(), rendered, real_paths: Vec::new() }
    }
}

impl RenderResult {
    /// The files that the pass read, and those that it writes.
    pub fn paths<'a>(&'a self, spec: &'a config::Template) -> impl Iterator<Item = &'a PathBuf> {
        let side_files = match &self.rendered.outcome {
            Outcome::Ready(output) => output.side_files.as_slice(),
            _ => &[],
        };
        let read = self.rendered.reads.iter().filter(|query| !spec.is_read_by(query)).filter_map(|query| query.path());
        read.chain(spec.destination.iter().map(|it| &it.path)).chain(side_files.iter().map(|it| &it.path))
    }
}
