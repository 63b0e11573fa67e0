//! What a task is started from, and what it takes to bring a running task from one generation to another.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use nix::sys::signal::Signal;

use crate::config::{self, OnChange};
use crate::engine::output::{Contents, RenderedOutput};
use crate::engine::variables;
use crate::model::Vars;

/// One generation, as the task sees it.
pub struct TaskInputs {
    pub generation: u64,
    pub task: Arc<config::Task>,
    pub contents: Contents,
    /// Those that reach the task.
    pub vars: Arc<Vars>,
    /// That of templates which set none. Unset: there is no splay at all.
    splay: Option<Duration>,
    /// The index among the outputs of each destination.
    places: foldhash::HashMap<String, usize>,
}

impl TaskInputs {
    /// `spec` has the task's present settings, and `contents` may have another program.
    pub fn new(generation: u64, contents: Contents, spec: &Arc<config::Task>, splay: Option<Duration>) -> Self {
        let task = Arc::clone(contents.program.as_ref().unwrap_or(spec));
        let mut vars = variables::merge(contents.outputs.iter().map(|made| &made.output));
        vars.retain(|name, _| task.inherit.admits(name));
        let places =
            contents.outputs.iter().enumerate().rev().map(|(index, made)| (made.spec.place(), index)).collect();
        Self { generation, task, contents, vars: Arc::new(vars), splay, places }
    }

    pub fn outputs(&self) -> impl Iterator<Item = &RenderedOutput> {
        self.contents.outputs.iter()
    }

    /// Each file that it is written to, and what a change in that calls for.
    pub fn files(&self) -> impl Iterator<Item = (&PathBuf, OnChange)> {
        self.outputs().flat_map(|made| {
            let side_files = made.output.side_files.iter().map(|file| &file.path);
            made.spec.destination.iter().map(|it| &it.path).chain(side_files).map(|path| (path, made.spec.on_change))
        })
    }

    /// The longest of those of the templates that call for a restart.
    pub fn restart_splay(&self) -> Duration {
        self.outputs().filter(restarts).map(|made| self.splay_of(made)).max().unwrap_or_default()
    }

    /// If a task that was started from `running` must restart to match, the most that this may be put off.
    pub fn restart_from(&self, running: &Self) -> Option<Duration> {
        if std::ptr::eq(self, running) {
            return None;
        }
        let has_changed_variable = |made: &&RenderedOutput| {
            made.output
                .vars
                .iter()
                .flat_map(|vars| vars.keys())
                .any(|name| self.vars.get(name) != running.vars.get(name))
        };
        let changed = self.outputs().filter(|made| has_changed_variable(made) || running.has_other_files_for(made));
        // Of a template that is still there, the present settings count.
        let dropped = running.outputs().filter(has_changed_variable).map(|made| self.own(made).unwrap_or(made));
        let program = self.task.argv != running.task.argv || self.task.inherit != running.task.inherit;
        changed
            .chain(dropped)
            .filter(restarts)
            .map(|made| self.splay_of(made))
            .chain(program.then_some(Duration::ZERO))
            .max()
    }

    /// The signals that a task which has read the files of `read` needs, and the most that they may be put off.
    pub fn signals_from(&self, read: &Self) -> Option<(BTreeSet<Signal>, Duration)> {
        if std::ptr::eq(self, read) {
            return None;
        }
        let due = self.outputs().filter_map(|made| {
            let OnChange::Signal(signal) = made.spec.on_change else { return None };
            let vars_differ = read.own(made).and_then(|it| it.output.vars.as_ref()) != made.output.vars.as_ref();
            (vars_differ || read.has_other_files_for(made)).then(|| (signal, self.splay_of(made)))
        });
        let (signals, splays): (BTreeSet<_>, Vec<_>) = due.unzip();
        Some((signals, splays.into_iter().max()?))
    }

    fn splay_of(&self, made: &RenderedOutput) -> Duration {
        self.splay.map_or(Duration::ZERO, |usual| made.spec.splay.unwrap_or(usual))
    }

    /// What it has for the same destination, or for the same template if there is none.
    fn own(&self, made: &RenderedOutput) -> Option<&RenderedOutput> {
        self.places.get(&made.spec.place()).map(|index| &self.contents.outputs[*index])
    }

    /// An env file counts by its variables alone, so that a comment costs nothing.
    fn has_other_files_for(&self, made: &RenderedOutput) -> bool {
        match self.own(made).map(|own| &own.output) {
            Some(own) if made.output.vars.is_some() => own.side_files != made.output.side_files,
            Some(own) => !own.has_content_of(&made.output),
            None => made.output.vars.is_none(),
        }
    }
}

fn restarts(made: &&RenderedOutput) -> bool {
    made.spec.on_change == OnChange::Restart
}
