//! Reuses what a turn of a loop printed in the last render, so that a change to one service does not print all the
//! others anew.
//!
//! A turn is reused if it starts from the same values, and every lookup that it made has the same answer. Each language
//! says which values a turn can reach. Anything else that a turn does or depends on is an effect, which the pass counts:
//! a turn that had one is run every time.

use std::sync::Arc;

use foldhash::HashMap;

use super::pass::JournalMark;
use super::{Host, MAX_OUTPUT, Pass};
use crate::model::{Answer, Instance, Query};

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
        self.bytes.reserve(256usize.saturating_sub(self.bytes.len()));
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

type Turns = HashMap<Box<[u8]>, Turn>;

struct Turn {
    _instances: Vec<Arc<Instance>>,
    /// Unset if it has to be run, and is kept only for the turns inside it.
    reads: Option<Vec<(Query, Answer)>>,
    printed: Box<[u8]>,
    steps: usize,
    inner: Turns,
    /// About how many bytes it holds, with `inner`.
    size: usize,
    /// The last render that came to it.
    render: u64,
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
        if complete || self.outermost.values().map(|turn| turn.size).sum::<usize>() > MAX_OUTPUT {
            self.outermost.retain(|_, turn| turn.render == self.render);
        }
    }

    fn siblings(&mut self) -> &mut Turns {
        self.running.iter_mut().flatten().next_back().map_or(&mut self.outermost, |parent| &mut parent.inner)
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
        let mut made = TurnKey::default();
        // In a pass that waits, a value may be unknown without looking so.
        if pass.is_waiting() || pass.inputs.is_last || self.running.len() >= MAX_DEPTH || key(&mut made).is_none() {
            self.running.push(None);
            return None;
        }
        let (key, render) = (made, self.render);
        let is_current =
            |(query, was): &(Query, Answer)| pass.inputs.answers.get(query).is_some_and(|now| was.is_same(now));
        let known = self.siblings().get(&*key.bytes);
        if let Some(size) = known
            .filter(|turn| turn.reads.as_ref().is_some_and(|reads| reads.iter().all(is_current)))
            .map(|turn| turn.size)
        {
            self.size += size;
            let turn = self.siblings().get_mut(&*key.bytes)?;
            turn.render = render;
            for (query, answer) in turn.reads.iter_mut().flatten() {
                // An equal answer may be another allocation, and then the old one can go.
                *answer = pass.read(query.clone()).unwrap_or(Answer::Absent);
            }
            #[cfg(test)]
            REUSED.set(REUSED.get().map(|count| count + 1));
            return Some((&turn.printed, turn.steps));
        }
        let inner = self.siblings().remove(&*key.bytes).map(|turn| turn.inner).unwrap_or_default();
        self.running.push(Some(Running { key, inner, journal: pass.start_journal(), start, size_before: self.size }));
        None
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
        inner.retain(|_, turn| turn.render == self.render);
        let printed = printed.unwrap_or_default();
        self.size += size_of::<Turn>() + 2 * key.bytes.len() + printed.len();
        self.size += reads.as_ref().map_or(0, |reads| 2 * size_of_val(reads.as_slice()));
        if self.size <= MAX_OUTPUT && (reads.is_some() || !inner.is_empty()) {
            let (steps, size, render) = (steps - start.steps, self.size - size_before, self.render);
            let turn = Turn { _instances: key.instances, reads, printed: printed.into(), steps, inner, size, render };
            self.siblings().insert(key.bytes.as_slice().into(), turn);
        }
    }
}
