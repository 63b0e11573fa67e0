//! The record of one generation: from the changed data, to what changed in the output, to the action.

use std::fmt;
use std::sync::Arc;

use nix::sys::signal::Signal;

use super::cause::{self, Cause};
use super::output::RenderedOutput;
use crate::config;
use crate::model::Vars;
use crate::template::Output;

#[derive(Clone, Debug, Default)]
pub struct Generation {
    pub target: String,
    pub number: u64,
    /// The first since becalm started.
    pub first: bool,
    /// What changed in the data, by field. They quote no secret.
    pub causes: Vec<Cause>,
    pub outputs: Vec<OutputChange>,
    pub actions: Vec<Action>,
}

#[derive(Clone, Debug)]
pub struct OutputChange {
    pub spec: Arc<config::Template>,
    pub before: Option<Output>,
    pub after: Output,
    /// Both, with what they were made from.
    pub rendered: Vec<RenderedOutput>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    Start,
    Restart,
    Signal(Signal),
    Run(String),
}

/// A variable that one template added, changed or removed. Its values may be secret.
pub struct VariableChange<'a> {
    /// `***` if it may be made from a secret.
    pub name: &'a str,
    pub before: Option<&'a str>,
    pub after: Option<&'a str>,
}

impl OutputChange {
    pub fn new(spec: &Arc<config::Template>, before: Option<&RenderedOutput>, after: &RenderedOutput) -> Self {
        let rendered = before.into_iter().chain([after]).cloned().collect();
        Self {
            spec: Arc::clone(spec),
            before: before.map(|it| it.output.clone()),
            after: after.output.clone(),
            rendered,
        }
    }

    pub fn is_public(&self) -> bool {
        self.after.is_public() && self.before.as_ref().is_none_or(Output::is_public)
    }

    /// Drops what the record of a public change never shows: its answers, and the variables that stayed the same.
    pub fn shed_if_public(&mut self) {
        if !self.is_public() {
            return;
        }
        self.rendered = Vec::new();
        if self.before.is_none() {
            // Every variable is new.
            return;
        }
        let (mut old, mut new) = (Vars::new(), Vars::new());
        for VariableChange { name, before, after } in self.variables() {
            old.extend(before.map(|value| (name.to_owned(), value.to_owned())));
            new.extend(after.map(|value| (name.to_owned(), value.to_owned())));
        }
        for (output, vars) in [(&mut self.after, new)].into_iter().chain(self.before.as_mut().zip(Some(old))) {
            output.vars = output.vars.is_some().then(|| Arc::new(vars));
        }
    }

    pub fn variables<'a>(&'a self) -> Vec<VariableChange<'a>> {
        static NONE: Vars = Vars::new();
        let [before, after] = [self.before.as_ref(), Some(&self.after)].map(|output| output?.vars.as_deref());
        let is_public =
            |name, is_new: bool| self.before.as_ref().filter(|_| !is_new).unwrap_or(&self.after).is_public_name(name);
        let change = |(name, before, after): (&'a String, _, Option<_>)| VariableChange {
            name: if is_public(name, after.is_some()) { name } else { "***" },
            before: Option::map(before, String::as_str),
            after: Option::map(after, String::as_str),
        };
        cause::differing(before.unwrap_or(&NONE), after.unwrap_or(&NONE)).map(change).collect()
    }
}

impl Generation {
    pub(super) fn add_commands<'a>(&mut self, templates: impl Iterator<Item = &'a config::Template>) {
        let mut seen = foldhash::HashSet::default();
        let commands = templates.filter_map(|spec| spec.command.as_ref()).filter(|command| seen.insert(*command));
        self.actions.extend(commands.map(|command| Action::Run(command.to_string())));
    }

    /// Names only.
    pub fn variables(&self) -> Vec<String> {
        let changes = self.outputs.iter().flat_map(OutputChange::variables);
        changes.map(|it| format!("{} {}", it.name, cause::verb(it.before.is_some(), it.after.is_some()))).collect()
    }

    pub fn files(&self) -> Vec<String> {
        let destinations = self.outputs.iter().filter_map(|output| output.spec.destination.as_ref());
        destinations.map(|destination| destination.path.display().to_string()).collect()
    }
}

impl fmt::Display for Generation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let actions: Vec<_> = self.actions.iter().map(Action::to_string).collect();
        let parts = [
            ("", cause::abridge(&self.causes, "; ")),
            ("variables: ", cause::abridge(self.variables(), ", ")),
            ("written: ", cause::abridge(self.files(), ", ")),
            ("action: ", if self.actions.is_empty() { "none".to_owned() } else { actions.join(", ") }),
        ];
        let parts: Vec<_> =
            parts.iter().filter(|(_, text)| !text.is_empty()).map(|(label, text)| format!("{label}{text}")).collect();
        write!(f, "generation {} of {}: {}", self.number, self.target, parts.join(" | "))
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Start => f.write_str("start"),
            Self::Restart => f.write_str("restart"),
            Self::Signal(signal) => write!(f, "send {signal}"),
            Self::Run(command) => write!(f, "run `{command}`"),
        }
    }
}
