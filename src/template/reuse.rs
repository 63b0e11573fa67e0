//! Reuses what a turn of a loop printed in the last render, so that a change to one service does not print all the
//! others anew.
//!
//! A turn is reused if it starts from the same values, and every lookup that it made has the same answer. Each language
//! says which values a turn can reach. Anything else that a turn does or depends on is an effect, which the pass counts:
//! a turn that had one is run every time.

use std::sync::Arc;

use indexmap::IndexMap;

use super::pass::JournalMark;
use super::read::Read;
use super::{Host, MAX_OUTPUT, Pass};
use crate::model::{Answer, Instance};

/// With larger values, telling that they are the same could take longer than the turn.
const MAX_KEY: usize = 4096;
/// Turns inside more than this many others are not kept.
pub const MAX_DEPTH: usize = 4;

/// A turn's place in the template, and the values that it starts from. Each method gives `None` once it is too long.
#[derive(Default)]
pub struct TurnKey {
    bytes: Vec<u8>,
    /// An instance that has not changed keeps its address. These are held so that no other can come to have it.
    instances: Vec<Arc<Instance>>,
}

impl TurnKey {
    /// `kind` tells this from the same number with another meaning.
    pub fn number(&mut self, kind: u8, number: usize) -> Option<()> {
        self.bytes.push(kind);
        self.bytes.extend_from_slice(&number.to_le_bytes());
        (self.bytes.len() <= MAX_KEY).then_some(())
    }

    pub fn text(&mut self, kind: u8, text: impl AsRef<[u8]>) -> Option<()> {
        let text = text.as_ref();
        self.number(kind, text.len()).filter(|()| text.len() <= MAX_KEY).map(|()| self.bytes.extend_from_slice(text))
    }

    pub fn texts(&mut self, kind: u8, texts: &[String]) -> Option<()> {
        self.number(kind, texts.len())?;
        texts.iter().try_for_each(|text| self.text(kind, text))
    }

    pub fn instance(&mut self, instance: &Arc<Instance>) -> Option<()> {
        self.instances.push(instance.clone());
        self.number(b'@', Arc::as_ptr(instance).addr())
    }
}

#[cfg(test)]
thread_local! {
    /// How many turns were reused. While it is unset, none is.
    pub static REUSED: std::cell::Cell<Option<usize>> = const { std::cell::Cell::new(Some(0)) };
}

/// The turns at one level, by their keys, in the order in which they first ran.
#[derive(Default)]
struct Turns {
    known: IndexMap<Box<[u8]>, Turn, foldhash::fast::RandomState>,
    /// The index of the turn that is likely to come next.
    next: usize,
}

impl Turns {
    fn find(&mut self, key: &[u8]) -> Option<&mut Turn> {
        let is_next = self.known.get_index(self.next).is_some_and(|(known, _)| **known == *key);
        let index = if is_next { self.next } else { self.known.get_index_of(key)? };
        self.next = index + 1;
        Some(&mut self.known[index])
    }

    fn keep_those_of(&mut self, render: u64) {
        self.known.retain(|_, turn| turn.render == render);
    }
}

#[derive(Default)]
struct Turn {
    _instances: Vec<Arc<Instance>>,
    /// Unset if it has to be run, and is kept only for the turns inside it.
    reads: Option<Vec<(Read, Answer)>>,
    printed: Box<[u8]>,
    steps: usize,
    inner: Turns,
    /// About how many bytes it holds, with `inner`.
    size: usize,
    /// The last render that came to it.
    render: u64,
}

impl Turn {
    /// Whether each of its lookups has the same answer as when it ran.
    fn is_current(&mut self, pass: &Pass) -> bool {
        let Some(reads) = &mut self.reads else { return false };
        for (read, was) in reads {
            match read.find(&pass.inputs.answers) {
                Some(now) if now.shares_data_with(was) => {}
                // The old copy can go.
                Some(now) if now == was => *was = now.clone(),
                _ => return false,
            }
        }
        true
    }
}

/// A turn that is being run.
struct Running {
    key: TurnKey,
    inner: Turns,
    journal: JournalMark,
    start: Progress,
    size_before: usize,
}

/// How far a render has come.
#[derive(Clone, Copy)]
pub struct Progress {
    pub printed: usize,
    pub steps: usize,
}

#[derive(Default)]
pub struct TurnCache {
    outermost: Turns,
    /// Outermost first. `None` for a turn that has no key.
    running: Vec<Option<Running>>,
    /// That of the turn which is starting. Kept for its room.
    key: TurnKey,
    host: Arc<Host>,
    render: u64,
    /// Of the turns that this render has come to.
    size: usize,
}

impl TurnCache {
    pub fn start_render(&mut self, pass: &Pass) {
        if !Arc::ptr_eq(&self.host, &pass.inputs.host) {
            *self = Self { host: pass.inputs.host.clone(), ..Self::default() };
        }
        (self.render, self.size) = (self.render + 1, 0);
    }

    /// A render that is `complete` has come to every turn that is still wanted.
    pub fn finish_render(&mut self, complete: bool) {
        self.running.clear();
        if complete || self.outermost.known.values().map(|turn| turn.size).sum::<usize>() > MAX_OUTPUT {
            self.outermost.keep_those_of(self.render);
        }
    }

    /// Gives what the turn printed and the steps that it took, and makes its lookups again. Or else gives `None`: the
    /// turn must then be run, and [`TurnCache::finish_turn`] called.
    pub fn start_turn(
        &mut self,
        pass: &mut Pass,
        start: Progress,
        key: impl FnOnce(&mut TurnKey) -> Option<()>,
    ) -> Option<(&[u8], usize)> {
        #[cfg(test)]
        let key = |made: &mut TurnKey| REUSED.get().and_then(|_| key(made));
        self.key.bytes.clear();
        self.key.instances.clear();
        // In a pass that waits, a value may be unknown without looking so.
        if pass.is_waiting() || pass.inputs.is_last || self.running.len() >= MAX_DEPTH || key(&mut self.key).is_none() {
            self.running.push(None);
            return None;
        }
        let turns = siblings(&mut self.running, &mut self.outermost);
        let inner = match turns.find(&self.key.bytes) {
            Some(turn) => (!turn.is_current(pass)).then(|| std::mem::take(turn).inner),
            None => Some(Turns::default()),
        };
        if let Some(inner) = inner {
            let (key, journal) = (std::mem::take(&mut self.key), pass.start_journal());
            self.running.push(Some(Running { key, inner, journal, start, size_before: self.size }));
            return None;
        }
        let turns = siblings(&mut self.running, &mut self.outermost);
        let turn = &mut turns.known[turns.next - 1];
        turn.render = self.render;
        self.size += turn.size;
        for (read, answer) in turn.reads.iter().flatten() {
            pass.note_answer(read.clone(), answer);
        }
        #[cfg(test)]
        REUSED.set(REUSED.get().map(|count| count + 1));
        Some((&turn.printed, turn.steps))
    }

    /// How much had been printed when the innermost running turn began.
    pub fn printed_before(&self) -> Option<usize> {
        Some(self.running.last()?.as_ref()?.start.printed)
    }

    /// `output` is all that has been printed where the turn began. It is `None` if printing again what the turn
    /// printed would not be the same as running it.
    pub fn finish_turn(&mut self, pass: &mut Pass, output: Option<&[u8]>, steps: usize) {
        let Some(Running { key, mut inner, journal, start, size_before }) = self.running.pop().flatten() else {
            return;
        };
        let (printed, reads) =
            output.and_then(|output| output.get(start.printed..)).zip(pass.finish_journal(journal)).unzip();
        inner.keep_those_of(self.render);
        let printed = printed.unwrap_or_default();
        self.size += size_of::<Turn>() + 2 * key.bytes.len() + printed.len();
        self.size += reads.as_ref().map_or(0, |reads| 2 * size_of_val(reads.as_slice()));
        if self.size <= MAX_OUTPUT && (reads.is_some() || !inner.known.is_empty()) {
            let (steps, size, render) = (steps - start.steps, self.size - size_before, self.render);
            let turn = Turn { _instances: key.instances, reads, printed: printed.into(), steps, inner, size, render };
            siblings(&mut self.running, &mut self.outermost).known.insert(key.bytes.as_slice().into(), turn);
        }
        self.key.bytes = key.bytes;
    }
}

/// The turns among which the next one is kept.
fn siblings<'a>(running: &'a mut [Option<Running>], outermost: &'a mut Turns) -> &'a mut Turns {
    running.iter_mut().flatten().next_back().map_or(outermost, |parent| &mut parent.inner)
}
