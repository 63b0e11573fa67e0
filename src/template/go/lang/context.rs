//! All that a function can reach.

use std::rc::Rc;

use super::budget::Budget;
use super::call_path::CallPath;
use super::key_cache::KeyCache;
use super::limits::MAX_QUERIES;
use super::scratch::Scratch;
use super::{GoFault, Result, Value};
use crate::config::GoOptions;
use crate::model::{Answer, Query};
use crate::template::functions::Patterns;
use crate::template::{Pass, SideFile, Wait};

const STEPS_PER_LOOKUP: usize = 8;

/// What a template keeps from one render to the next.
#[derive(Default)]
pub struct Caches {
    pub regexes: Patterns,
    keys: KeyCache,
}

impl Caches {
    /// A render that is `complete` has made every call that is still wanted.
    pub fn finish_render(&mut self, complete: bool) {
        self.keys.sweep(complete);
    }
}

/// What a render gives beside its output.
#[derive(Default)]
pub struct Effects {
    pub side_files: Vec<SideFile>,
    /// What the debugging functions printed.
    pub debug_text: Vec<u8>,
}

pub struct Context<'a> {
    pub pass: &'a mut Pass,
    pub options: &'a GoOptions,
    pub caches: &'a mut Caches,
    pub budget: Budget,
    pub call_path: CallPath,
    pub(super) scratch: Rc<Scratch>,
    effects: Effects,
    rng: fastrand::Rng,
}

impl<'a> Context<'a> {
    pub fn new(options: &'a GoOptions, caches: &'a mut Caches, pass: &'a mut Pass, seed: u64) -> Self {
        let (call_path, scratch, effects) = Default::default();
        let (budget, rng) = (Budget::new(pass.inputs.cancelled.clone()), fastrand::Rng::with_seed(seed));
        Self { pass, options, caches, budget, call_path, scratch, effects, rng }
    }

    /// Gives the same numbers in every render, so that output holds still. They are no secret.
    pub fn rng(&mut self) -> &mut fastrand::Rng {
        self.pass.note_effect();
        &mut self.rng
    }

    pub fn scratch(&self) -> Rc<Scratch> {
        self.pass.note_effect();
        self.scratch.clone()
    }

    pub fn keys(&mut self) -> &mut KeyCache {
        self.pass.note_effect();
        &mut self.caches.keys
    }

    pub fn effects(&mut self) -> &mut Effects {
        self.pass.note_effect();
        &mut self.effects
    }

    /// Counts work against the render's limits. A call is charged for the size of its arguments and of the values
    /// that it makes, so a function needs this only for work beyond that, or to stop while it makes many values.
    pub fn spend(&mut self, steps: usize) -> Result<()> {
        self.budget.spend(steps)
    }

    /// The answer to a query, or `None` while there is none: the function should then give [`Value::Unknown`].
    pub fn read(&mut self, query: Query) -> Result<Option<Answer>> {
        self.spend(STEPS_PER_LOOKUP)?;
        let answer = self.pass.read(query);
        if self.pass.has_read_more_than(MAX_QUERIES) {
            self.pass.abandon();
            return Err(GoFault::new("the template reads more than 200,000 things"));
        }
        Ok(answer)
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
