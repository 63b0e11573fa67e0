//! Recent generations, and the flaps that were absorbed between them. The JSON form is a released format.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use similar::TextDiff;
use tracing::Level;

use crate::engine::{Generation, Note, OutputChange, Topic};
use crate::template::Output;

const MAX_GENERATIONS: usize = 50;
const MAX_ABSORBED: usize = 100;
/// Old outputs are kept, so that a diff costs nothing until it is asked for.
const MAX_BYTES: usize = 16 << 20;
const MAX_DIFF_LINES: usize = 200;
const MAX_VALUE: usize = 500;

/// Cheap to clone.
#[derive(Clone, Default)]
pub struct History {
    entries: VecDeque<Arc<Entry>>,
    /// Since the last generation.
    absorbed: VecDeque<Absorbed>,
    pub counts: Counts,
}

/// Since becalm started.
#[derive(Clone, Default)]
pub struct Counts {
    pub absorbed: u64,
    pub errors: BTreeMap<&'static str, u64>,
    /// By target: how many, and when the last was.
    pub generations: BTreeMap<String, (u64, Timestamp)>,
}

struct Entry {
    time: Timestamp,
    generation: Generation,
    absorbed: Vec<Absorbed>,
    bytes: usize,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Why {
    pub version: u32,
    /// Oldest first.
    pub generations: Vec<GenerationRecord>,
    /// Since the last generation.
    pub absorbed: Vec<Absorbed>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct GenerationRecord {
    pub target: String,
    pub generation: u64,
    pub time: String,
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

#[derive(Debug, Serialize, Deserialize)]
pub struct VariableDiff {
    pub name: String,
    /// Unset where the variable was, or is, not there. `***` if its template reads a secret.
    pub before: Option<String>,
    pub after: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct FileDiff {
    pub path: String,
    /// A unified diff. Unset for a first generation, and if the template reads a secret.
    pub diff: Option<String>,
}

impl History {
    pub fn note(&mut self, time: Timestamp, note: &Note) {
        if note.level == Level::ERROR {
            *self.counts.errors.entry(note.topic.name()).or_default() += 1;
        }
        if note.topic == Topic::Absorbed {
            self.counts.absorbed += 1;
            self.absorbed.push_back(Absorbed { time: display(time), what: note.message.clone() });
            self.absorbed.drain(..self.absorbed.len().saturating_sub(MAX_ABSORBED));
        }
    }

    pub fn generation(&mut self, time: Timestamp, generation: Generation) {
        let count = self.counts.generations.entry(generation.target.clone()).or_default();
        *count = (count.0 + 1, time);
        let bytes =
            generation.outputs.iter().flat_map(|it| it.before.iter().flat_map(files)).map(|it| it.1.len()).sum();
        self.entries.push_back(Arc::new(Entry {
            time,
            generation,
            absorbed: self.absorbed.drain(..).collect(),
            bytes,
        }));
        let size = |entries: &VecDeque<Arc<Entry>>| entries.iter().map(|entry| entry.bytes).sum::<usize>();
        while self.entries.len() > MAX_GENERATIONS || self.entries.len() > 1 && size(&self.entries) > MAX_BYTES {
            self.entries.pop_front();
        }
    }

    /// Every generation that is remembered, or those with one number. It may take a while.
    pub fn why(&self, number: Option<u64>) -> Why {
        let wanted = self.entries.iter().filter(|entry| number.is_none_or(|number| entry.generation.number == number));
        let absorbed = self.absorbed.iter().filter(|_| number.is_none()).cloned().collect();
        Why { version: 1, generations: wanted.map(|entry| entry.record()).collect(), absorbed }
    }
}

impl Entry {
    fn record(&self) -> GenerationRecord {
        let Generation { target, number, causes, outputs, actions, .. } = &self.generation;
        GenerationRecord {
            target: target.clone(),
            generation: *number,
            time: display(self.time),
            absorbed: self.absorbed.clone(),
            causes: causes.clone(),
            variables: outputs.iter().flat_map(variables).collect(),
            files: outputs.iter().flat_map(diffs).collect(),
            actions: actions.iter().map(ToString::to_string).collect(),
        }
    }
}

/// Any part of the output of a template that reads a secret may have been made from it, so all of it is hidden.
fn is_secret(change: &OutputChange) -> bool {
    change.after.secret || change.before.as_ref().is_some_and(|before| before.secret)
}

fn variables(change: &OutputChange) -> Vec<VariableDiff> {
    let show = |value: &str| match value.floor_char_boundary(MAX_VALUE) {
        _ if is_secret(change) => "***".to_owned(),
        end if end < value.len() => format!("{}...", &value[..end]),
        _ => value.to_owned(),
    };
    let changes = change.variables().into_iter();
    changes
        .map(|it| VariableDiff { name: it.name.to_owned(), before: it.before.map(show), after: it.after.map(show) })
        .collect()
}

/// An output's files, by their name within the destination.
fn files(output: &Output) -> BTreeMap<&str, &Bytes> {
    output.items.iter().map(|(name, bytes)| (name.as_str(), bytes)).chain([("", &output.bytes)]).collect()
}

fn diffs(change: &OutputChange) -> Vec<FileDiff> {
    let Some(destination) = change.spec.destination.as_ref().filter(|_| change.spec.env.is_none()) else {
        return Vec::new();
    };
    let (before, after) = (change.before.as_ref().map(files).unwrap_or_default(), files(&change.after));
    let names: std::collections::BTreeSet<_> = before.keys().chain(after.keys()).collect();
    let changed =
        names.into_iter().filter(|name| name.is_empty() != destination.items && before.get(*name) != after.get(*name));
    let file = |name: &&str| {
        let [old, new] =
            [&before, &after].map(|side| side.get(name).map(|it| String::from_utf8_lossy(it)).unwrap_or_default());
        let diff = (change.before.is_some() && !is_secret(change)).then(|| diff(&old, &new));
        let path = if destination.items { destination.path.join(name) } else { destination.path.clone() };
        FileDiff { path: path.display().to_string(), diff }
    };
    changed.map(file).collect()
}

fn diff(old: &str, new: &str) -> String {
    let whole = TextDiff::configure().timeout(Duration::from_millis(100)).diff_lines(old, new);
    let whole = whole.unified_diff().context_radius(1).to_string();
    let mut lines = whole.split_inclusive('\n');
    let shown: String = lines.by_ref().take(MAX_DIFF_LINES).collect();
    match lines.count() {
        0 => shown,
        more => format!("{shown}... and {more} more lines\n"),
    }
}

fn display(time: Timestamp) -> String {
    format!("{time:.3}")
}
