//! A generation as `why` and `plan` show it. The JSON form is a released format.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::engine::status::Detail;
use crate::engine::{Generation, OutputChange};
use crate::model::CollectSorted;
use crate::telemetry::diff::unified;
use crate::telemetry::redact::{MASK, Redactor};
use crate::template::{Host, Output};

const MAX_DIFF_LINES: usize = 200;
const MAX_VALUE: usize = 500;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GenerationRecord {
    pub target: String,
    pub generation: u64,
    /// Empty in a plan.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub time: String,
    #[serde(default)]
    pub digest: Option<String>,
    /// Set if it never went live.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rejection: Option<String>,
    /// Since the generation before.
    pub absorbed: Vec<Absorbed>,
    pub causes: Vec<String>,
    pub variables: Vec<VariableDiff>,
    pub files: Vec<FileDiff>,
    pub actions: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Absorbed {
    pub time: String,
    pub what: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct VariableDiff {
    pub name: String,
    /// Unset where the variable was, or is, not there. `***` stands for what may be secret.
    pub before: Option<String>,
    pub after: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FileDiff {
    pub path: String,
    /// A unified diff. Unset for a first generation, and if none of it can be shown.
    pub diff: Option<String>,
}

impl GenerationRecord {
    /// It may take a while.
    pub fn new(
        Generation { target, number, causes, outputs, actions, .. }: &Generation,
        host: &Arc<Host>,
        detail: Detail,
    ) -> Self {
        let mut record = Self {
            target: target.clone(),
            generation: *number,
            time: String::new(),
            digest: None,
            rejection: None,
            absorbed: Vec::new(),
            causes: causes.iter().map(|cause| cause.shown(detail)).collect(),
            variables: Vec::new(),
            files: Vec::new(),
            actions: actions.iter().map(ToString::to_string).collect(),
        };
        for change in outputs {
            let redactor =
                (!change.is_public() && detail == Detail::Values).then(|| Redactor::new(&change.rendered, host));
            record.variables.extend(variables(change, redactor.as_ref(), detail));
            record.files.extend(diffs(change, redactor.as_ref(), detail));
        }
        record
    }
}

fn variables(change: &OutputChange, redactor: Option<&Redactor>, detail: Detail) -> Vec<VariableDiff> {
    let show = |name, value: &str| {
        if detail == Detail::NamesOnly {
            return MASK.to_owned();
        }
        let value = redactor.map_or_else(|| value.to_owned(), |redactor| redactor.value(name, value));
        if value.len() > MAX_VALUE { format!("{}...", &value[..value.floor_char_boundary(MAX_VALUE)]) } else { value }
    };
    let changes = change.variables().into_iter();
    changes
        .map(|it| VariableDiff {
            name: it.name.to_owned(),
            before: it.before.map(|value| show(it.name, value)),
            after: it.after.map(|value| show(it.name, value)),
        })
        .collect()
}

/// An output's files, by their name within the destination.
fn files(output: &Output) -> BTreeMap<&str, &Bytes> {
    output.items.iter().map(|(name, bytes)| (name.as_str(), bytes)).chain([("", &output.bytes)]).collect_sorted()
}

fn diffs(change: &OutputChange, redactor: Option<&Redactor>, detail: Detail) -> Vec<FileDiff> {
    let Some(destination) = change.spec.destination.as_ref().filter(|_| change.spec.env.is_none()) else {
        return Vec::new();
    };
    let (before, after) = (change.before.as_ref().map(files).unwrap_or_default(), files(&change.after));
    let names: BTreeSet<&&str> = before.keys().chain(after.keys()).collect_sorted();
    let changed =
        names.into_iter().filter(|name| name.is_empty() != destination.items && before.get(*name) != after.get(*name));
    let file = |name: &&str| {
        let [old, new] =
            [&before, &after].map(|side| side.get(name).map(|it| String::from_utf8_lossy(it)).unwrap_or_default());
        let diff = if change.before.is_some() && detail == Detail::Values { diff(&old, &new, redactor) } else { None };
        let path = match redactor {
            _ if !destination.items => destination.path.clone(),
            Some(redactor) => destination.path.join(redactor.name(name)),
            None => destination.path.join(if detail == Detail::Values { name } else { MASK }),
        };
        FileDiff { path: path.display().to_string(), diff }
    };
    changed.map(file).collect()
}

fn diff(old: &str, new: &str, redactor: Option<&Redactor>) -> Option<String> {
    let whole = unified(old, new, 1, Duration::from_millis(100));
    let mut lines = whole.split_inclusive('\n');
    let mut shows_any = redactor.is_none();
    let show = |line: &str| {
        let shown = redactor.map_or_else(|| line.to_owned(), |redactor| redactor.diff_line(line));
        shows_any |= shown.strip_prefix(['+', '-', ' ']).is_some_and(|text| text.trim_end_matches('\n') != MASK);
        shown
    };
    let shown: String = lines.by_ref().take(MAX_DIFF_LINES).map(show).collect();
    shows_any.then(|| match lines.count() {
        0 => shown,
        more => format!("{shown}... and {more} more lines\n"),
    })
}
