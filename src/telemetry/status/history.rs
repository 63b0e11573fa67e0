//! Recent generations, and the flaps that were absorbed between them. The JSON form is a released format.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, LazyLock, OnceLock};

use foldhash::HashMap;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tracing::Level;

use super::digest::{Digest, digest};
use super::record::{Absorbed, GenerationRecord};
use crate::engine::status::Detail;
use crate::engine::{Cause, Generation, Note, RenderedOutput, Topic};
use crate::template::Host;

const MAX_GENERATIONS: usize = 50;
const MAX_ABSORBED: usize = 100;
/// So many of the newest keep their answers, however large. The engine has those too, for a rollback.
const ALWAYS_MASKABLE: usize = 2;

/// Cheap to clone.
#[derive(Clone, Default)]
pub struct History {
    entries: VecDeque<Arc<HistoryEntry>>,
    /// Since the last generation.
    absorbed: VecDeque<Absorbed>,
    /// Old outputs are kept, so that a diff costs nothing until it is asked for.
    max_bytes: usize,
    /// Of each target's live generation.
    digests: HashMap<String, Digest>,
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

#[derive(Clone)]
struct HistoryEntry {
    time: Timestamp,
    generation: Generation,
    /// Why it never went live.
    rejection: Option<String>,
    absorbed: Vec<Absorbed>,
    digest: Option<Digest>,
    /// Of its causes and old outputs, and of the old answers that it keeps in order to mask secrets.
    bytes: usize,
    answer_bytes: usize,
    /// With values. It is made when it is first asked for.
    record: Arc<OnceLock<GenerationRecord>>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Why {
    pub version: u32,
    /// Oldest first, as are the next.
    pub generations: Vec<GenerationRecord>,
    /// Each has the number that it would have had.
    #[serde(default)]
    pub rejected: Vec<GenerationRecord>,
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
    pub fn generation(&mut self, time: Timestamp, generation: Generation, live: Vec<RenderedOutput>) {
        let digest = (!live.is_empty()).then(|| digest(live, self.host.clone()));
        self.digests.extend(digest.clone().map(|digest| (generation.target.clone(), digest)));
        let count = self.counts.generations.entry(generation.target.clone()).or_default();
        *count = (count.0 + 1, time);
        let absorbed = self.absorbed.drain(..).collect();
        self.push(HistoryEntry { absorbed, digest, ..HistoryEntry::new(time, generation) });
    }

    pub fn rejected(&mut self, time: Timestamp, generation: Generation, cause: String) {
        self.push(HistoryEntry { rejection: Some(cause), ..HistoryEntry::new(time, generation) });
    }

    /// Forgets all of the targets that are not among `names`.
    pub fn retain_targets(&mut self, names: &foldhash::HashSet<&str>) {
        self.entries.retain(|entry| names.contains(&*entry.generation.target));
        self.digests.retain(|name, _| names.contains(&**name));
        self.counts.generations.retain(|name, _| names.contains(&**name));
    }

    fn push(&mut self, entry: HistoryEntry) {
        self.entries.push_back(Arc::new(entry));
        let size = |entries: &VecDeque<Arc<HistoryEntry>>| entries.iter().map(|entry| entry.bytes).sum::<usize>();
        while self.entries.len() > MAX_GENERATIONS || self.entries.len() > 1 && size(&self.entries) > self.max_bytes {
            self.entries.pop_front();
        }
        let mut answer_bytes = 0;
        for entry in self.entries.iter_mut().rev().skip(ALWAYS_MASKABLE) {
            answer_bytes += entry.answer_bytes;
            if answer_bytes > self.max_bytes && entry.answer_bytes > 0 {
                Arc::make_mut(entry).drop_answers();
            }
        }
    }

    /// Every generation that is remembered, or those with one number. It may take a while.
    pub fn why(&self, number: Option<u64>, detail: Detail) -> Why {
        let wanted = self.entries.iter().filter(|entry| number.is_none_or(|number| entry.generation.number == number));
        let (rejected, generations) =
            wanted.map(|entry| entry.record(&self.host, detail)).partition(|record| record.rejection.is_some());
        let absorbed = self.absorbed.iter().filter(|_| number.is_none()).cloned().collect();
        Why { version: 1, generations, rejected, absorbed }
    }
}

impl HistoryEntry {
    fn new(time: Timestamp, mut generation: Generation) -> Self {
        let (mut bytes, mut answer_bytes) = (generation.causes.iter().map(Cause::rough_size).sum(), 0);
        for change in &mut generation.outputs {
            change.shed_if_public();
            bytes += change.before.as_ref().map_or(0, |before| before.file_size() + before.size_beside_files());
            if let (Some(before), Some(after)) = (change.rendered.first(), change.rendered.last()) {
                answer_bytes += before.answers.size_beside(&after.answers);
            }
        }
        let record = Arc::default();
        Self { time, generation, rejection: None, absorbed: Vec::new(), digest: None, bytes, answer_bytes, record }
    }

    /// What has not been asked for by now is masked as a whole, and has no digest.
    fn drop_answers(&mut self) {
        self.generation.outputs.iter_mut().for_each(|change| change.rendered = Vec::new());
        self.digest.take_if(|digest| LazyLock::get(digest).is_none());
        self.answer_bytes = 0;
    }

    fn record(&self, host: &Arc<Host>, detail: Detail) -> GenerationRecord {
        let make = || GenerationRecord::new(&self.generation, host, detail);
        let (record, rejection) = match detail {
            Detail::Values => (self.record.get_or_init(make).clone(), self.rejection.clone()),
            Detail::NamesOnly => (make(), self.rejection.as_ref().map(|_| "the log says why".to_owned())),
        };
        let (time, digest) = (display(self.time), self.digest.as_ref().map(|digest| String::clone(digest)));
        GenerationRecord { time, digest, rejection, absorbed: self.absorbed.clone(), ..record }
    }
}

fn display(time: Timestamp) -> String {
    format!("{time:.3}")
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::config::{self, TemplateSource};
    use crate::engine::{Answers, OutputChange};
    use crate::model::{Answer, Query, Secrecy};
    use crate::template::Output;

    /// A small secret output, made from a large answer. Every other one reads a new file.
    fn output(number: u8) -> (RenderedOutput, Answer) {
        let spec = config::Template::new(TemplateSource::Inline { name: String::new(), text: String::new() });
        let answer = Answer::local(vec![number; 600_000], Secrecy::Secret);
        let answers =
            Answers::new([Query::File(format!("big{}", number / 2).into())].into(), vec![Some(answer.clone())], |_| {
                false
            });
        let output = Output { secrecy: Secrecy::Secret, ..Output::text(number.to_string()) };
        (RenderedOutput { spec: spec.into(), output, answers, as_of: Duration::ZERO }, answer)
    }

    #[test]
    fn of_a_public_change_only_the_variables_that_differ_are_kept() {
        let [before, after] =
            [[("A", "1"), ("B", "1"), ("C", "1")], [("A", "1"), ("B", "2"), ("D", "1")]].map(|pairs| {
                let vars = pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).into();
                RenderedOutput { output: Output::env("", vars), ..output(0).0 }
            });
        let mut history = History::new(1 << 20, Arc::default());
        let outputs = vec![OutputChange::new(&after.spec, Some(&before), &after)];
        history.generation(Timestamp::UNIX_EPOCH, Generation { outputs, ..Generation::default() }, vec![after.clone()]);
        assert_eq!([before, after].map(|it| it.output.vars.as_ref().map(Arc::strong_count)), [Some(1); 2]);
        let record = history.why(None, Detail::Values).generations.remove(0);
        let shown = record.variables.iter().map(|it| (&*it.name, it.before.as_deref(), it.after.as_deref()));
        assert_eq!(
            Vec::from_iter(shown),
            [("B", Some("1"), Some("2")), ("C", Some("1"), None), ("D", None, Some("1"))]
        );
    }

    #[test]
    fn old_answers_are_let_go_and_so_is_all_of_a_removed_target() {
        let mut history = History::new(1 << 20, Arc::default());
        let (outputs, answers): (Vec<_>, Vec<_>) = (0..=20).map(output).unzip();
        for pair in outputs.windows(2) {
            let change = OutputChange::new(&pair[1].spec, Some(&pair[0]), &pair[1]);
            let generation = Generation { target: "a".into(), outputs: vec![change], ..Generation::default() };
            history.generation(Timestamp::UNIX_EPOCH, generation, vec![pair[1].clone()]);
        }
        drop(outputs);
        let is_kept = |answer: &&Answer| matches!(answer, Answer::Local(text) if Arc::strong_count(text) > 1);
        assert_eq!((history.entries.len(), answers.iter().filter(is_kept).count()), (20, 4));
        history.retain_targets(&["b"].into_iter().collect());
        assert_eq!(answers.iter().filter(is_kept).count(), 0);
        assert!(history.entries.is_empty() && history.counts.generations.is_empty());
    }
}
