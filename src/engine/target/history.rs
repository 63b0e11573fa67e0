//! The earlier generations that a target can go back to.

use std::ops::RangeInclusive;

use crate::engine::output::{Answers, Contents};
use crate::engine::time::Time;

const MAX_GENERATIONS: usize = 10;
/// These may be the good one, the bad one and a change of health since. The limits on size are for the others.
const ALWAYS_KEPT: usize = 3;
const MAX_FILE_BYTES: usize = 1 << 20;
const MAX_OTHER_BYTES: usize = 8 << 20;

/// What set a generation apart from the one before, from the least to the most.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum ChangeKind {
    /// Credentials that expire.
    #[default]
    Renewal,
    /// Instances that came, went or changed their health.
    Health,
    Other,
}

/// Oldest first. Generations that differ only in credentials that expire count as one.
#[derive(Default)]
pub struct History(Vec<Earlier>);

pub struct Earlier {
    numbers: RangeInclusive<u64>,
    pub contents: Contents,
    pub kind: ChangeKind,
    /// From the first change in the data to the last that it holds.
    pub span: (Time, Time),
    pub has_failed: bool,
    /// Of its variables and picks, and of the answers that the next generation no longer had.
    other_bytes: usize,
}

impl Earlier {
    pub fn number(&self) -> u64 {
        *self.numbers.end()
    }
}

impl History {
    pub fn push(&mut self, number: u64, contents: Contents, kind: ChangeKind, span: (Time, Time)) {
        match self.0.last_mut() {
            Some(last) if kind == ChangeKind::Renewal => {
                last.numbers = *last.numbers.start()..=number;
                last.contents = contents;
            }
            last => {
                if let Some(last) = last {
                    last.other_bytes = other_bytes(&last.contents, &contents);
                }
                let numbers = number..=number;
                self.0.push(Earlier { numbers, contents, kind, span, has_failed: false, other_bytes: 0 });
            }
        }
        while self.is_too_large() {
            // A change of health that another has followed is missed the least.
            let passing = self.0.windows(2).position(|pair| pair.iter().all(|it| it.kind == ChangeKind::Health));
            self.0.remove(passing.unwrap_or(0));
        }
    }

    fn is_too_large(&self) -> bool {
        let older = || self.0.iter().rev().skip(ALWAYS_KEPT);
        self.0.len() > MAX_GENERATIONS
            || older().flat_map(|it| &it.contents.outputs).map(|it| it.output.file_size()).sum::<usize>()
                > MAX_FILE_BYTES
            || older().map(|it| it.other_bytes).sum::<usize>() > MAX_OTHER_BYTES
    }

    pub fn get(&self, number: u64) -> Option<&Earlier> {
        self.0.iter().find(|it| it.numbers.contains(&number))
    }

    pub fn newest_first(&self) -> impl Iterator<Item = &Earlier> {
        self.0.iter().rev()
    }

    /// The task has failed on it.
    pub fn blame(&mut self, number: u64) {
        for earlier in &mut self.0 {
            earlier.has_failed |= earlier.numbers.contains(&number);
        }
    }

    /// The latest change up to generation `number`, and the generation that undoes it. Changes of health count only if
    /// there is no other.
    pub fn latest_change(&self, number: u64) -> Option<(&Earlier, &Earlier)> {
        let present = self.get(number)?;
        let undo = |change: &Earlier| {
            let unwanted: Vec<_> = self.0.iter().filter(|it| it.has_failed).chain([change, present]).collect();
            let is_wanted = |it: &&Earlier| !unwanted.iter().any(|other| other.contents.has_content_of(&it.contents));
            self.newest_first().filter(|it| it.number() < change.number()).find(is_wanted)
        };
        let other = self.newest_first().find(|it| it.number() <= present.number() && it.kind == ChangeKind::Other);
        other.into_iter().chain([present]).find_map(|change| Some((change, undo(change)?)))
    }

    /// Its numbers, such as "1, 4 to 6".
    pub fn describe(&self) -> String {
        let mut runs: Vec<(u64, u64)> = Vec::new();
        for Earlier { numbers, .. } in &self.0 {
            match runs.last_mut() {
                Some((_, last)) if *last + 1 == *numbers.start() => *last = *numbers.end(),
                _ => runs.push((*numbers.start(), *numbers.end())),
            }
        }
        let show =
            |(first, last): (u64, u64)| if first == last { first.to_string() } else { format!("{first} to {last}") };
        runs.into_iter().map(show).collect::<Vec<_>>().join(", ")
    }
}

/// Outputs are compared in order. Where a reload has moved them, that counts too much.
fn other_bytes(old: &Contents, new: &Contents) -> usize {
    let none = Answers::default();
    let sizes = old.outputs.iter().enumerate().map(|(index, old)| match new.outputs.get(index) {
        Some(new) if new.is_same_pass(old) => 0,
        new => old.output.size_beside_files() + old.answers.size_beside(new.map_or(&none, |it| &it.answers)),
    });
    sizes.sum()
}
