//! Why a target's newest output is not committed, and the earlier generations that it can go back to.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use crate::engine::output::RenderedOutput;
use crate::engine::time::Time;
use crate::model::{Answer, Query};

const MAX_GENERATIONS: usize = 10;
/// For all but the live generation and the one before.
const MAX_BYTES: usize = 1 << 20;

pub enum Hold {
    Paused(Pause),
    /// The task failed on `rejected`. It lasts until the output changes.
    Crashed {
        rolled_back_to: u64,
        since: Time,
        rejected: Vec<RenderedOutput>,
    },
}

#[derive(Clone, Debug, Default)]
pub struct Pause {
    /// Who asked for it.
    pub by: String,
    pub since: Time,
    pub until: Option<Time>,
    pub rolled_back_to: Option<u64>,
    /// After a restart of becalm, what the output that it is paused on was made from, until that is live again.
    pub pinned: Vec<(Query, Answer)>,
}

impl Hold {
    pub fn rolled_back_to(&self) -> Option<u64> {
        match self {
            Self::Paused(pause) => pause.rolled_back_to,
            Self::Crashed { rolled_back_to, .. } => Some(*rolled_back_to),
        }
    }
}

/// Recent generations, oldest first. Those that differ only in expiring credentials count as one.
#[derive(Default)]
pub struct Generations(VecDeque<Earlier>);

struct Earlier {
    numbers: RangeInclusive<u64>,
    outputs: Vec<RenderedOutput>,
    has_failed: bool,
}

impl Generations {
    pub fn push(&mut self, number: u64, outputs: Vec<RenderedOutput>, is_renewal: bool) {
        let first = self.0.pop_back_if(|_| is_renewal).map_or(number, |renewed| *renewed.numbers.start());
        self.0.push_back(Earlier { numbers: first..=number, outputs, has_failed: false });
        let size =
            |it: &RenderedOutput| it.output.items.values().chain([&it.output.bytes]).map(|it| it.len()).sum::<usize>();
        while self.0.len() > MAX_GENERATIONS
            || self.0.iter().rev().skip(2).flat_map(|it| &it.outputs).map(size).sum::<usize>() > MAX_BYTES
        {
            self.0.pop_front();
        }
    }

    pub fn get(&self, number: u64) -> Option<&[RenderedOutput]> {
        self.0.iter().find(|it| it.numbers.contains(&number)).map(|it| it.outputs.as_slice())
    }

    /// The task has failed on it.
    pub fn blame(&mut self, number: u64) {
        self.0.iter_mut().for_each(|it| it.has_failed |= it.numbers.contains(&number));
    }

    /// The last one before `number` that has other output, and that the task has not failed on.
    pub fn before(&self, number: u64) -> Option<u64> {
        let is_same = |a: &[RenderedOutput], b: &[RenderedOutput]| {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a.has_content_of(b))
        };
        let failed = self.0.iter().filter(|it| it.has_failed).map(|it| it.outputs.as_slice());
        let unwanted: Vec<_> = failed.chain(self.get(number)).collect();
        let others = self.0.iter().filter(|it| !unwanted.iter().any(|outputs| is_same(outputs, &it.outputs)));
        others.map(|it| *it.numbers.end()).rfind(|last| *last < number)
    }

    pub fn oldest(&self) -> Option<u64> {
        self.0.front().map(|it| *it.numbers.start())
    }
}
