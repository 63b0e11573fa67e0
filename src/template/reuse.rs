//! Reuses what a turn of a loop printed in the last render, so that a change to one service does not print all the
//! others anew.
//!
//! A turn is reused if it starts from the same values, and every lookup that it made has the same answer. Each language
//! says which values a turn can reach. Anything else that a turn does or depends on is an effect, which the pass counts:
//! a turn that had one is run every time.

use std::sync::Arc;

use super::pass::JournalMark;
use super::turns::{Turn, TurnKey, Turns};
use super::{Host, MAX_OUTPUT, Pass};

/// Turns inside more than this many others are not kept.
pub const MAX_DEPTH: usize = 4;

#[cfg(test)]
thread_local! {
    /// How many turns were reused. While it is unset, none is.
    pub static REUSED: std::cell::Cell<Option<usize>> = const { std::cell::Cell::new(Some(0)) };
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
        if complete || self.outermost.size() > MAX_OUTPUT {
            self.outermost.keep_those_of(self.render);
        }
        self.outermost.compact();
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
        let (turn, printed) = siblings(&mut self.running, &mut self.outermost).last_found()?;
        turn.render = self.render;
        self.size += turn.size;
        for (read, answer) in turn.reads.iter().flatten() {
            pass.note_answer(read.clone(), answer);
        }
        #[cfg(test)]
        REUSED.set(REUSED.get().map(|count| count + 1));
        Some((printed, turn.steps))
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
        inner.compact();
        let printed = printed.unwrap_or_default();
        self.size += size_of::<Turn>() + 2 * key.bytes.len() + printed.len();
        self.size += reads.as_ref().map_or(0, |reads| 2 * size_of_val(reads.as_slice()));
        if self.size <= MAX_OUTPUT && (reads.is_some() || !inner.is_empty()) {
            let (steps, size, render) = (steps - start.steps, self.size - size_before, self.render);
            let turn = Turn { _instances: key.instances, reads: reads.map(Into::into), steps, inner, size, render };
            siblings(&mut self.running, &mut self.outermost).insert(&key.bytes, printed, turn);
        }
        self.key.bytes = key.bytes;
    }
}

/// The turns among which the next one is kept.
fn siblings<'a>(running: &'a mut [Option<Running>], outermost: &'a mut Turns) -> &'a mut Turns {
    running.iter_mut().flatten().next_back().map_or(outermost, |parent| &mut parent.inner)
}
