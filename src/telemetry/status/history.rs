//! Recent generations, and the flaps that were absorbed between them. The JSON form is a released format.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tracing::Level;

use super::digest::{Digest, digest};
use super::record::{Absorbed, GenerationRecord, files};
use crate::engine::status::Detail;
use crate::engine::{Generation, Note, RenderedOutput, Topic};
use crate::template::Host;

const MAX_GENERATIONS: usize = 50;
const MAX_ABSORBED: usize = 100;

/// Cheap to clone.
#[derive(Clone, Default)]
pub struct History {
    entries: VecDeque<Arc<HistoryEntry>>,
    /// Since the last generation.
    absorbed: VecDeque<Absorbed>,
    /// Old outputs are kept, so that a diff costs nothing until it is asked for.
    max_bytes: usize,
    /// Of each target's live generation.
    digests: BTreeMap<String, Digest>,
    pub counts: Counts,
    /// For rendering with secrets masked.
    host: Arc<Host>,
}

/// Since becalm started.
#[derive(Clone, Default)]
pub struct Counts {
    pub absorbed: u64,
    pub errors: BTreeMap<&'static str, u64>,
    /// By target: how many, and when the last was.
    pub generations: BTreeMap<String, (u64, Timestamp)>,
}

struct HistoryEntry {
    time: Timestamp,
    generation: Generation,
    absorbed: Vec<Absorbed>,
    digest: Option<Digest>,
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

impl History {
    pub fn new(max_bytes: usize, host: Arc<Host>) -> Self {
        Self { max_bytes, host, ..Self::default() }
    }

    pub fn only_counts(&self) -> Self {
        Self { counts: self.counts.clone(), ..Self::default() }
    }

    /// It may take a while.
    pub fn digest(&self, target: &str) -> Option<String> {
        self.digests.get(target).map(|digest| String::clone(digest))
    }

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

    /// `live` is all of the target's output, changed or not.
    pub fn generation(&mut self, time: Timestamp, mut generation: Generation, live: Vec<RenderedOutput>) {
        // The answers only serve to mask a secret output.
        generation.outputs.iter_mut().filter(|it| it.is_public()).for_each(|it| it.rendered = Vec::new());
        let digest = (!live.is_empty()).then(|| digest(live, self.host.clone()));
        self.digests.extend(digest.clone().map(|digest| (generation.target.clone(), digest)));
        let count = self.counts.generations.entry(generation.target.clone()).or_default();
        *count = (count.0 + 1, time);
        let bytes =
            generation.outputs.iter().flat_map(|it| it.before.iter().flat_map(files)).map(|it| it.1.len()).sum();
        self.entries.push_back(Arc::new(HistoryEntry {
            time,
            generation,
            absorbed: self.absorbed.drain(..).collect(),
            digest,
            bytes,
        }));
        let size = |entries: &VecDeque<Arc<HistoryEntry>>| entries.iter().map(|entry| entry.bytes).sum::<usize>();
        while self.entries.len() > MAX_GENERATIONS || self.entries.len() > 1 && size(&self.entries) > self.max_bytes {
            self.entries.pop_front();
        }
    }

    /// Every generation that is remembered, or those with one number. It may take a while.
    pub fn why(&self, number: Option<u64>, detail: Detail) -> Why {
        let wanted = self.entries.iter().filter(|entry| number.is_none_or(|number| entry.generation.number == number));
        let absorbed = self.absorbed.iter().filter(|_| number.is_none()).cloned().collect();
        Why { version: 1, generations: wanted.map(|entry| entry.record(&self.host, detail)).collect(), absorbed }
    }
}

impl HistoryEntry {
    fn record(&self, host: &Arc<Host>, detail: Detail) -> GenerationRecord {
        let (time, digest) = (display(self.time), self.digest.as_ref().map(|digest| String::clone(digest)));
        GenerationRecord {
            time,
            digest,
            absorbed: self.absorbed.clone(),
            ..GenerationRecord::new(&self.generation, host, detail)
        }
    }
}

fn display(time: Timestamp) -> String {
    format!("{time:.3}")
}
