//! All that a function can reach.

use std::collections::BTreeSet;
use std::rc::Rc;

use foldhash::HashMap;
use regex::bytes::Regex;

use super::budget::Budget;
use super::call_path::CallPath;
use super::key_cache::KeyCache;
use super::limits::MAX_QUERIES;
use super::scratch::Scratch;
use super::{Fault, Result, Value};
use crate::config::GoOptions;
use crate::model::{Answer, Query};
use crate::template::{Pass, SideFile, Wait};

/// Up to this many lookups, recording the repeats costs less than finding them.
const LOOKUPS_WITHOUT_DEDUPLICATION: usize = 20_000;

/// What a template keeps from one render to the next.
#[derive(Default)]
pub struct Caches {
    pub regexes: HashMap<Box<[u8]>, Regex>,
    pub keys: KeyCache,
}

/// What a render gives beside its output.
#[derive(Default)]
pub struct Effects {
    pub side_files: Vec<SideFile>,
    /// What the debugging functions printed.
    pub debug_text: Vec<u8>,
}

#[derive(Default)]
struct Lookups {
    count: usize,
    seen: BTreeSet<Query>,
}

pub struct Context<'a> {
    pub pass: &'a mut Pass,
    pub options: &'a GoOptions,
    pub caches: &'a mut Caches,
    pub budget: Budget,
    pub call_path: CallPath,
    pub scratch: Rc<Scratch>,
    pub effects: Effects,
    /// Gives the same numbers in every render, so that output holds still. They are no secret.
    pub rng: fastrand::Rng,
    lookups: Lookups,
}

impl<'a> Context<'a> {
    pub fn new(options: &'a GoOptions, caches: &'a mut Caches, pass: &'a mut Pass, seed: u64) -> Self {
        let (call_path, scratch, effects, lookups) = Default::default();
        let (budget, rng) = (Budget::new(), fastrand::Rng::with_seed(seed));
        Self { pass, options, caches, budget, call_path, scratch, effects, rng, lookups }
    }

    /// Counts work against the render's limits. A call is charged for the size of its arguments and of the values
    /// that it makes, so a function needs this only for work beyond that, or to stop while it makes many values.
    pub fn spend(&mut self, steps: usize) -> Result<()> {
        self.budget.spend(steps)
    }

    /// The answer to a query, or `None` while there is none: the function should then give [`Value::Unknown`].
    pub fn read(&mut self, query: Query) -> Result<Option<Answer>> {
        self.lookups.count += 1;
        if self.lookups.count > LOOKUPS_WITHOUT_DEDUPLICATION {
            if !self.lookups.seen.insert(query.clone()) {
                return Ok(self.pass.inputs.answers.get(&query).cloned());
            }
            if self.lookups.seen.len() + LOOKUPS_WITHOUT_DEDUPLICATION > MAX_QUERIES {
                self.pass.abandon();
                return Err(Fault::new("the template reads more than 200,000 things"));
            }
        }
        Ok(self.pass.read(query))
    }

    /// Like [`Context::read`], but the pass also waits while the thing is absent.
    pub fn require(&mut self, query: Query) -> Result<Option<Answer>> {
        match self.read(query.clone())? {
            Some(Answer::Absent) => self.wait(Wait::Absent(query)).map(|_| None),
            answer => Ok(answer),
        }
    }

    /// Holds the pass back, and gives the unknown value for what it lacks.
    pub fn wait(&mut self, wait: Wait) -> Result<Value> {
        self.pass.wait_for(wait);
        self.budget.reserve(size_of::<Wait>()).map(|()| Value::Unknown)
    }
}
