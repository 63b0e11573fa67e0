//! What a task is started from, and what it takes to bring a running task from one generation to another.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use nix::sys::signal::Signal;

use crate::config::{self, OnChange};
use crate::engine::output::RenderedOutput;
use crate::engine::variables;
use crate::model::Vars;
use crate::template::Output;

/// One generation, as the task sees it.
pub struct TaskInputs {
    pub generation: u64,
    pub task: Arc<config::Task>,
    /// Those that reach the task.
    pub vars: Arc<Vars>,
    parts: Vec<TemplateInput>,
    /// The place in `parts` of each destination.
    places: foldhash::HashMap<String, usize>,
}

#[derive(Clone)]
pub struct TemplateInput {
    pub spec: Arc<config::Template>,
    pub made: RenderedOutput,
    pub splay: Duration,
}

impl TaskInputs {
    pub fn new(generation: u64, task: Arc<config::Task>, parts: Vec<TemplateInput>) -> Self {
        let mut vars = variables::merge(parts.iter().map(|part| &part.made.output));
        vars.retain(|name, _| task.inherit.admits(name));
        let places = parts.iter().enumerate().rev().map(|(index, part)| (part.spec.place(), index)).collect();
        Self { generation, task, vars: Arc::new(vars), parts, places }
    }

    /// The next generation, with `parts` in place of their counterparts, and all else as it is.
    pub fn with_parts(&self, generation: u64, parts: Vec<TemplateInput>) -> Self {
        let places: foldhash::HashSet<_> = parts.iter().map(|part| part.spec.place()).collect();
        let kept = self.parts.iter().filter(|part| !places.contains(&part.spec.place())).cloned();
        Self::new(generation, Arc::clone(&self.task), kept.chain(parts).collect())
    }

    pub fn outputs(&self) -> impl Iterator<Item = &RenderedOutput> {
        self.parts.iter().map(|part| &part.made)
    }

    /// Each file that it is written to, and what a change in that calls for.
    pub fn files(&self) -> impl Iterator<Item = (&PathBuf, OnChange)> {
        self.parts.iter().flat_map(|part| {
            let side_files = part.made.output.side_files.iter().map(|file| &file.path);
            part.spec.destination.iter().map(|it| &it.path).chain(side_files).map(|path| (path, part.spec.on_change))
        })
    }

    /// The longest of those of the templates that call for `on_change`.
    pub fn splay(&self, on_change: OnChange) -> Duration {
        self.parts.iter().filter(|it| it.spec.on_change == on_change).map(|it| it.splay).max().unwrap_or_default()
    }

    /// If a task that was started from `running` must restart to match, the most that this may be put off.
    pub fn restart_from(&self, running: &Self) -> Option<Duration> {
        if std::ptr::eq(self, running) {
            return None;
        }
        let restarts = |part: &&TemplateInput| part.spec.on_change == OnChange::Restart;
        let changed_var = |part: &TemplateInput| part.names().any(|name| self.vars.get(name) != running.vars.get(name));
        let changed = self.parts.iter().filter(restarts).filter(|part| changed_var(part) || part.files_differ(running));
        let dropped = running.parts.iter().filter(restarts).filter(|part| changed_var(part));
        let program = self.task.argv != running.task.argv || self.task.inherit != running.task.inherit;
        changed.chain(dropped).map(|part| part.splay).chain(program.then_some(Duration::ZERO)).max()
    }

    /// The signals that a task which has read the files of `read` needs, and the most that they may be put off.
    pub fn signals_from(&self, read: &Self) -> Option<(BTreeSet<Signal>, Duration)> {
        if std::ptr::eq(self, read) {
            return None;
        }
        let due = self.parts.iter().filter_map(|part| match part.spec.on_change {
            OnChange::Signal(signal) if part.files_differ(read) || part.vars_differ(read) => Some((signal, part.splay)),
            _ => None,
        });
        let (signals, splays): (BTreeSet<_>, Vec<_>) = due.unzip();
        Some((signals, splays.into_iter().max()?))
    }
}

impl TemplateInput {
    fn names(&self) -> impl Iterator<Item = &String> {
        self.made.output.vars.iter().flat_map(|vars| vars.keys())
    }

    /// What `other` has for the same destination, or for the same template if there is none.
    fn counterpart<'a>(&self, other: &'a TaskInputs) -> Option<&'a Output> {
        other.places.get(&self.spec.place()).map(|index| &other.parts[*index].made.output)
    }

    fn vars_differ(&self, other: &TaskInputs) -> bool {
        self.counterpart(other).and_then(|output| output.vars.as_ref()) != self.made.output.vars.as_ref()
    }

    /// An env file counts by its variables alone, so that a comment costs nothing.
    fn files_differ(&self, other: &TaskInputs) -> bool {
        let output = &self.made.output;
        match self.counterpart(other) {
            Some(other) if output.vars.is_some() => other.side_files != output.side_files,
            Some(other) => !other.has_content_of(output),
            None => output.vars.is_none(),
        }
    }
}
