//! Runs a compiled template.

mod blocks;
mod commands;
mod doubt;
mod memo;
pub mod minted;
mod trail;

use std::collections::BTreeSet;
use std::mem;
use std::rc::Rc;

use super::functions::{Regexes, Scratch, Table};
use super::limits::{MAX_DEPTH, MAX_HELD, MAX_QUERIES, MAX_STEPS};
use super::syntax::{self, Dialect, Tree};
use super::value::Meter;
use super::{Fault, Result, Str, Value};
use crate::config::GoOptions;
use crate::model::{Answer, Query};
use crate::template::{Pass, SideFile, Wait};

pub use commands::check_shape;
pub use memo::Memo;
pub use minted::Minted;
use trail::Trail;

/// Up to this many lookups, recording the repeats costs less than finding them.
const LOOKUPS_RECORDED_BLINDLY: usize = 20_000;
/// Making this many bytes of values counts as one step.
const BYTES_PER_STEP: usize = 64;

/// The state of one render, which is also all that a function can reach.
pub struct Context<'a> {
    pub pass: &'a mut Pass,
    pub options: &'a GoOptions,
    pub regexes: &'a mut Regexes,
    pub memo: Memo,
    pub minted: Minted,
    pub trail: Trail,
    pub scratch: Rc<Scratch>,
    pub side_files: Vec<SideFile>,
    pub out: Vec<u8>,
    /// What the debugging functions printed.
    pub debug_text: Vec<u8>,
    /// Gives the same numbers in every render, so that output holds still. They are no secret.
    pub chance: fastrand::Rng,
    tree: &'a Tree,
    /// The variables of every running template; those of the innermost start at `frame`.
    variables: Vec<Value>,
    frame: usize,
    spare_args: Vec<Vec<Value>>,
    depth: usize,
    steps: usize,
    meter: Meter,
    /// Bytes held outside values and `out`.
    set_aside: usize,
    lookups: usize,
    asked: BTreeSet<Query>,
    /// Code that changes maps was skipped for lack of data, so no map that it could reach can be believed.
    maps_in_doubt: bool,
    /// How often something was left unprinted for lack of data.
    gaps: usize,
}

impl<'a> Context<'a> {
    pub fn new(tree: &'a Tree, options: &'a GoOptions, regexes: &'a mut Regexes, pass: &'a mut Pass) -> Self {
        Self {
            chance: fastrand::Rng::with_seed(pass.inputs.seed),
            pass,
            options,
            regexes,
            memo: Memo::default(),
            minted: Minted::default(),
            trail: Trail::default(),
            scratch: Rc::default(),
            side_files: Vec::new(),
            out: Vec::new(),
            debug_text: Vec::new(),
            tree,
            variables: Vec::new(),
            frame: 0,
            spare_args: Vec::new(),
            depth: 0,
            steps: 0,
            meter: Meter::start(),
            set_aside: 0,
            lookups: 0,
            asked: BTreeSet::new(),
            maps_in_doubt: false,
            gaps: 0,
        }
    }

    /// Runs the whole template into `out`.
    pub fn run(&mut self) -> Result<()> {
        self.call_template(0, Value::Nil)
    }

    /// What the defined template `name` prints.
    pub fn capture(&mut self, name: &Str, dot: Value) -> Result<Value> {
        let definitions = &self.tree.definitions;
        self.spend(definitions.len() / 8)?;
        let index = definitions.iter().position(|definition| definition.name == *name && definition.body.is_some());
        let index = index.ok_or_else(|| Fault::new("no such template").detail(format_args!("{name:?}")))?;
        let (outer, gaps) = (mem::take(&mut self.out), self.gaps);
        self.set_aside += outer.len();
        let result =
            self.within(self.trail.call, Value::Nil, |this| this.nested(|this| this.call_template(index, dot)));
        self.set_aside -= outer.len();
        let printed = mem::replace(&mut self.out, outer);
        result.map(|()| if self.gaps == gaps { printed.into() } else { Value::Unknown })
    }

    /// Compiles and runs a template of its own, which has Go's builtins and `functions`, and gives what it prints.
    pub fn evaluate(&mut self, source: &[u8], functions: &Table, dot: Value) -> Result<Str> {
        self.spend(source.len())?;
        let options = GoOptions { error_on_missing_key: true, ..GoOptions::default() };
        let result = syntax::parse(source, Dialect { options: &options, functions }).and_then(|tree| {
            let mut inner = Context::new(&tree, &options, self.regexes, self.pass);
            (inner.depth, inner.steps, inner.meter) = (self.depth, self.steps, self.meter);
            inner.call_template(0, dot)?;
            self.steps = inner.steps;
            Ok(inner.out.into())
        });
        // The text may have come from data, and so may any cause that quotes it.
        result.map_err(|Fault(fault)| {
            let detail = fault.detail.map_or_else(String::new, |detail| format!(": {detail}"));
            Fault::new("its template failed").detail(format_args!("{}{detail}", fault.cause))
        })
    }

    /// Counts work against the render's limits. A call is charged for the size of its arguments and of the values
    /// that it makes, so a function needs this only for work beyond that, or to stop while it makes many values.
    pub fn spend(&mut self, steps: usize) -> Result<()> {
        self.step(steps)?;
        if self.steps.saturating_add(self.meter.taken() / BYTES_PER_STEP) > MAX_STEPS {
            return Err(too_many_steps());
        }
        if self.meter.held() + self.set_aside > MAX_HELD {
            return Err(Fault::new("the template holds more than 256 MiB of values"));
        }
        Ok(())
    }

    /// Counts memory that stays in use until the render ends, and is in no value.
    pub fn keep(&mut self, bytes: usize) -> Result<()> {
        self.set_aside += bytes;
        self.spend(0)
    }

    fn step(&mut self, steps: usize) -> Result<()> {
        self.steps = self.steps.saturating_add(steps);
        if self.steps > MAX_STEPS { Err(too_many_steps()) } else { Ok(()) }
    }

    fn nested<T>(&mut self, run: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth >= MAX_DEPTH {
            return Err(Fault::new("templates and blocks call one another more than 5,000 deep"));
        }
        self.depth += 1;
        let result = run(self);
        self.depth -= 1;
        result
    }

    /// The answer to a query, or `None` while there is none: the function should then give [`Value::Unknown`].
    pub fn read(&mut self, query: Query) -> Result<Option<Answer>> {
        self.lookups += 1;
        if self.lookups > LOOKUPS_RECORDED_BLINDLY {
            if !self.asked.insert(query.clone()) {
                return Ok(self.pass.inputs.answers.get(&query).cloned());
            }
            if self.asked.len() + LOOKUPS_RECORDED_BLINDLY > MAX_QUERIES {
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

    /// Holds the pass back, and gives the stand-in for what it lacks.
    pub fn wait(&mut self, wait: Wait) -> Result<Value> {
        self.pass.wait_for(wait);
        self.keep(size_of::<Wait>()).map(|()| Value::Unknown)
    }
}

#[cold]
fn too_many_steps() -> Fault {
    Fault::new("the template takes more than 50,000,000 steps")
}
