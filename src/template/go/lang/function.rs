//! A function that a template can call, and a table of them.
//!
//! A function gets its arguments with their number already checked, and with no [`Value::Unknown`] among them.

use foldhash::HashMap;

use super::{Args, Context, GoFault, Result, Value};

/// Calls a method of one of the named list, map and string types, or gives `None` if there is no such method.
type Methods = fn(&Value, &str, Args) -> Option<Result<Value>>;

pub struct Table {
    functions: HashMap<&'static str, &'static Function>,
    pub methods: Methods,
}

impl Table {
    pub fn new(parts: &[&'static [Function]]) -> Self {
        let functions = parts.iter().copied().flatten().map(|function| (function.name, function)).collect();
        Self { functions, methods: |_, _, _| None }
    }

    pub fn with_methods(self, methods: Methods) -> Self {
        Self { methods, ..self }
    }

    pub fn get(&self, name: &str) -> Option<&'static Function> {
        self.functions.get(name).copied()
    }

    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        self.functions.keys().copied()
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

/// What the interpreter and `check` must know about a function.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Trait {
    Plain,
    /// Its time does not grow with the size of its arguments.
    Cheap,
    /// It changes a map that it is given.
    Mutates,
    /// It asks a query. `check` runs it, with no answers, wherever its arguments are written out.
    Lookup,
    /// The interpreter itself runs the template that its first argument names.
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

    #[inline]
    pub fn check_count(&self, count: usize, at: usize) -> Result<()> {
        if (self.least..=self.most).contains(&count) { Ok(()) } else { Err(self.wrong_count(count, at)) }
    }

    #[cold]
    fn wrong_count(&self, count: usize, at: usize) -> GoFault {
        let Self { name, least, most, .. } = *self;
        let wanted = match most {
            usize::MAX => format!("at least {least}"),
            _ if most == least => least.to_string(),
            _ if most == least + 1 => format!("{least} or {most}"),
            _ => format!("{least} to {most}"),
        };
        let plural = if least == 1 && matches!(most, 1 | usize::MAX) { "" } else { "s" };
        GoFault::mistake(at, format!("{name} takes {wanted} argument{plural}, not {count}"))
    }
}
