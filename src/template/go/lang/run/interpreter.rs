//! The state of a running template.

use std::mem;

use super::reach::Reach;
use crate::config::GoOptions;
use crate::template::go::lang::origins::Origins;
use crate::template::go::lang::syntax::{self, Dialect, Tree};
use crate::template::go::lang::{Args, Context, GoFault, Result, Str, Table, Value};
use crate::template::reuse::TurnCache;

pub struct Interpreter<'a, 'c> {
    pub context: &'a mut Context<'c>,
    pub tree: &'a Tree,
    pub turns: &'a mut TurnCache,
    pub out: Vec<u8>,
    /// The variables of every running template; those of the innermost start at `frame`.
    pub variables: Vec<Value>,
    pub frame: usize,
    pub spare_args: Vec<Vec<Value>>,
    /// Code that changes maps was skipped for lack of data, so every map that it could reach is unknown.
    pub maps_unknown: bool,
    /// What any defined template could do, once a call of one has been skipped.
    pub definitions_reach: Option<Reach>,
    /// How often something was left unprinted for lack of data.
    pub gaps: usize,
    /// Set for an env template.
    pub origins: Option<&'a mut Origins>,
}

/// What the template prints. `size` is about how much that will be.
pub fn run(
    tree: &Tree,
    context: &mut Context,
    turns: &mut TurnCache,
    origins: Option<&mut Origins>,
    dot: Value,
    size: usize,
) -> Result<Vec<u8>> {
    let (variables, frame, spare_args, maps_unknown, definitions_reach, gaps) = Default::default();
    let out = Vec::with_capacity(size);
    let mut interpreter = Interpreter {
        context,
        tree,
        turns,
        out,
        variables,
        frame,
        spare_args,
        maps_unknown,
        definitions_reach,
        gaps,
        origins,
    };
    interpreter.call_template(0, dot).map(|()| interpreter.out)
}

/// Compiles and runs a template of a function's own, which has Go's builtins and `functions`.
pub fn evaluate(context: &mut Context, source: &[u8], functions: &'static Table, dot: Value) -> Result<Str> {
    context.spend(source.len())?;
    let options = GoOptions { error_on_missing_key: true, ..GoOptions::default() };
    let tree = syntax::parse(source, Dialect { options: &options, functions });
    // The text may have come from data, and so may any cause that quotes it.
    tree.and_then(|tree| run(&tree, context, &mut TurnCache::default(), None, dot, 0)).map(Str::from).map_err(
        |GoFault(fault)| {
            let detail = fault.detail.map_or_else(String::new, |detail| format!(": {detail}"));
            GoFault::new("its template failed").detail(format_args!("{}{detail}", fault.cause))
        },
    )
}

impl Interpreter<'_, '_> {
    /// What the defined template that the first argument names prints, with the second as its dot.
    pub fn capture(&mut self, at: usize, args: Args) -> Result<Value> {
        let (name, dot) = (args.str(0)?, args.get(1).cloned().unwrap_or_default());
        let index = self.tree.indexes.get(name).copied().filter(|index| self.tree.definitions[*index].body.is_some());
        let index = index.ok_or_else(|| GoFault::new("no such template").detail(format_args!("{name:?}")))?;
        self.context.budget.reserve(self.out.len())?;
        let (outer, gaps) = (mem::take(&mut self.out), self.gaps);
        let outer_data = self.origins.as_mut().map(|origins| mem::take(&mut origins.printed));
        let result = self.within(at, Value::Nil, |this| this.nested(|this| this.call_template(index, dot)));
        self.context.budget.release(outer.len());
        let printed = Str::from(mem::replace(&mut self.out, outer));
        if let (Some(origins), Some(outer_data)) = (&mut self.origins, outer_data) {
            let data = mem::replace(&mut origins.printed, outer_data);
            origins.note_capture(&printed, &data);
        }
        result.map(|()| if self.gaps == gaps { printed.into() } else { Value::Unknown })
    }

    #[inline]
    pub fn step(&mut self, steps: usize) -> Result<()> {
        self.context.budget.step(steps)
    }

    pub fn nested<T>(&mut self, run: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.context.budget.descend()?;
        let result = run(self);
        self.context.budget.ascend();
        result
    }

    /// Runs one turn of the loop at `at`, or the call of a template there.
    #[inline]
    pub fn within<T>(&mut self, at: usize, item: Value, run: impl FnOnce(&mut Self) -> T) -> T {
        self.context.call_path.frames.push((at, item));
        let result = run(self);
        self.context.call_path.frames.pop();
        result
    }
}
