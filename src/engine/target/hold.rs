//! Why a target's newest output is not committed, and the earlier generations that it can go back to.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use crate::engine::output::RenderedOutput;
use crate::engine::time::Time;
use crate::model::{Answer, Query};

const MAX_GENERATIONS: usize = 10;
/// For all but the live generation and the one before.
const MAX_BYTES: usize = 2 << 20;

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
pub struct Generations(VecDeque<(RangeInclusive<u64>, Vec<RenderedOutput>)>);

impl Generations {
    pub fn push(&mut self, number: u64, outputs: Vec<RenderedOutput>, is_renewal: bool) {
        let renewed = self.0.pop_back_if(|_| is_renewal);
        self.0.push_back((renewed.map_or(number, |(numbers, _)| *numbers.start())..=number, outputs));
        let size =
            |it: &RenderedOutput| it.output.items.values().chain([&it.output.bytes]).map(|it| it.len()).sum::<usize>();
        while self.0.len() > MAX_GENERATIONS
            || self.0.iter().rev().skip(2).flat_map(|(_, outputs)| outputs).map(size).sum::<usize>() > MAX_BYTES
        {
            self.0.pop_front();
        }
    }

    pub fn get(&self, number: u64) -> Option<&[RenderedOutput]> {
        self.0.iter().find(|(numbers, _)| numbers.contains(&number)).map(|(_, outputs)| outputs.as_slice())
    }

    pub fn before(&self, number: u64) -> Option<u64> {
        self.0.iter().map(|(numbers, _)| *numbers.end()).rfind(|last| *last < number)
    }

    pub fn oldest(&self) -> Option<u64> {
        self.0.front().map(|(numbers, _)| *numbers.start())
    }
}
