//! The functions that a Go template can call.
//!
//! Each module has a table, `FUNCTIONS`, that is named in [`LIBRARY`]. A function gets its arguments with their
//! number already checked, and with no [`Value::Unknown`] among them.

mod args;
mod builtins;
pub mod collections;
mod compare;
mod consul;
pub mod encoding;
mod grammar;
mod local;
mod math;
mod nomad;
pub mod regexes;
mod scratch;
mod spew;
pub mod text;
mod vault;

use std::sync::LazyLock;

use foldhash::HashMap;

pub use args::Args;
pub use regexes::Regexes;
pub use scratch::Scratch;

use super::{Context, Fault, Result, Value, sockaddr, sprig};

/// Those of Go's own language. No denylist applies to them.
pub static BUILTINS: LazyLock<Table> = LazyLock::new(|| Table::new(&[builtins::FUNCTIONS, compare::FUNCTIONS]));

pub static LIBRARY: LazyLock<Table> = LazyLock::new(|| {
    let own = [
        collections::FUNCTIONS,
        consul::FUNCTIONS,
        encoding::FUNCTIONS,
        local::FUNCTIONS,
        math::FUNCTIONS,
        nomad::FUNCTIONS,
        regexes::FUNCTIONS,
        scratch::FUNCTIONS,
        sockaddr::FUNCTIONS,
        spew::FUNCTIONS,
        text::FUNCTIONS,
        vault::FUNCTIONS,
    ];
    Table::new(&[&own, sprig::TABLES].concat())
});

pub struct Table(HashMap<&'static str, &'static Function>);

impl Table {
    pub fn new(parts: &[&'static [Function]]) -> Self {
        Self(parts.iter().copied().flatten().map(|function| (function.name, function)).collect())
    }

    pub fn get(&self, name: &str) -> Option<&'static Function> {
        self.0.get(name).copied()
    }

    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        self.0.keys().copied()
    }
}

pub type Run = fn(&mut Context, Args) -> Result<Value>;

pub struct Function {
    pub name: &'static str,
    least: usize,
    most: usize,
    pub run: Run,
    pub special: Trait,
}

/// What the executor and `check` must know about a function.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Trait {
    Plain,
    /// Its time does not grow with the size of its arguments.
    Cheap,
    /// It changes a map that it is given.
    Mutates,
    /// It asks a query. `check` runs it, with no answers, wherever its arguments are written out.
    Lookup,
    /// It runs a template that the file defines.
    RunsTemplate,
    /// Its arguments are evaluated only until one has this truth.
    StopsAt(bool),
}

impl Function {
    /// A function of `count` arguments, the piped one included.
    pub const fn new(name: &'static str, count: usize, run: Run) -> Self {
        Self { name, least: count, most: count, run, special: Trait::Plain }
    }

    /// It takes up to `most` arguments.
    pub const fn up_to(self, most: usize) -> Self {
        Self { most, ..self }
    }

    /// It takes any number of further arguments.
    pub const fn variadic(self) -> Self {
        self.up_to(usize::MAX)
    }

    pub const fn with(self, special: Trait) -> Self {
        Self { special, ..self }
    }

    pub const fn lookup(self) -> Self {
        self.with(Trait::Lookup)
    }

    pub fn check_count(&self, count: usize, at: usize) -> Result<()> {
        let Self { name, least, most, .. } = *self;
        if (least..=most).contains(&count) {
            return Ok(());
        }
        let wanted = match most {
            usize::MAX => format!("at least {least}"),
            _ if most == least => least.to_string(),
            _ if most == least + 1 => format!("{least} or {most}"),
            _ => format!("{least} to {most}"),
        };
        let plural = if least == 1 && matches!(most, 1 | usize::MAX) { "" } else { "s" };
        Err(Fault::mistake(at, format!("{name} takes {wanted} argument{plural}, not {count}")))
    }
}
