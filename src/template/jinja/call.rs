//! The arguments of a function or filter, checked the same way when a template is read and when it runs.

use std::cell::Cell;

use minijinja::Value;

use super::fault::JinjaFault;
use super::unknown;
use super::values::pairs;
use crate::model::text::{nearest, suggestion};

/// A parameter that ends in `=` is optional. One that ends in `:` is too, but comes last, can only be named, and is not
/// shown. `...` stands for any further named arguments.
#[derive(Clone, Copy)]
pub struct Signature {
    pub name: &'static str,
    pub params: &'static [&'static str],
}

impl Signature {
    fn names(self) -> impl Iterator<Item = &'static str> {
        self.params.iter().filter(|param| **param != "...").map(|param| param.trim_end_matches(['=', ':']))
    }

    pub fn is_open(self) -> bool {
        self.params.last() == Some(&"...")
    }

    fn required(self) -> impl Iterator<Item = &'static str> {
        self.params.iter().copied().filter(|param| !param.ends_with(['=', ':', '.']))
    }

    /// The same arguments with none of them named, and `none` in any gap.
    pub fn by_position(self, args: &[Value]) -> Result<Vec<Value>, JinjaFault> {
        let args = self.bind(args, false)?;
        let given = self.names().enumerate().filter(|(_, name)| args.raw(name).is_some()).last();
        let names = self.names().take(given.map_or(0, |(index, _)| index + 1));
        Ok(names.map(|name| args.raw(name).into()).collect())
    }

    fn lacks(self, param: &str) -> JinjaFault {
        JinjaFault::Mistake(format!("{} needs the argument \"{param}\": {self}", self.name))
    }

    fn too_many(self, count: usize) -> JinjaFault {
        JinjaFault::Mistake(format!("too many arguments for {}, which is given {count}: {self}", self.name))
    }

    /// `waiting` says that the arguments may hold unknown values.
    pub fn bind(self, args: &[Value], waiting: bool) -> Result<Args, JinjaFault> {
        let (positional, keywords) = split(args);
        if positional.len() > self.params.iter().filter(|param| !param.ends_with([':', '.'])).count() {
            return Err(self.too_many(positional.len()));
        }
        let mut named: Vec<_> = self.names().zip(positional.iter().cloned()).collect();
        let mut rest = Vec::new();
        for (key, value) in keywords.into_iter().flat_map(pairs) {
            let key = key.as_str().unwrap_or_default();
            match self.names().find(|name| *name == key) {
                Some(name) if named.iter().any(|(given, _)| *given == name) => {
                    return Err(JinjaFault::Mistake(format!("{} is given \"{name}\" twice", self.name)));
                }
                Some(name) => named.push((name, value)),
                // A misspelt `default=` must not turn a read into a write.
                None if self.is_open() && nearest(key, self.names()).is_none() => rest.push((key.to_owned(), value)),
                None => {
                    let near = suggestion(key, self.names());
                    let hint = if near.is_empty() { format!(": {self}") } else { near };
                    return Err(JinjaFault::Mistake(format!("{} has no argument \"{key}\"{hint}", self.name)));
                }
            }
        }
        match self.required().find(|param| named.iter().all(|(given, _)| given != param)) {
            Some(missing) => Err(self.lacks(missing)),
            None => Ok(Args { function: self.name, named, rest, waiting, saw_unknown: Cell::new(false) }),
        }
    }
}

impl std::fmt::Display for Signature {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name)?;
        let shown: Vec<_> = self.params.iter().copied().filter(|param| !param.ends_with(':')).collect();
        if shown.is_empty() { Ok(()) } else { write!(f, "({})", shown.join(", ")) }
    }
}

/// The positional arguments, and the map of named ones.
pub fn split(args: &[Value]) -> (&[Value], Option<&Value>) {
    match args.split_last() {
        Some((last, positional)) if last.is_kwargs() => (positional, Some(last)),
        _ => (args, None),
    }
}

/// An optional argument that is `none` counts as left out, and so does an unknown value.
pub struct Args {
    function: &'static str,
    named: Vec<(&'static str, Value)>,
    pub rest: Vec<(String, Value)>,
    waiting: bool,
    saw_unknown: Cell<bool>,
}

impl Args {
    /// Whether an argument that was asked for was an unknown value, so that what was built from it must not be used.
    pub fn has_unknown(&self) -> bool {
        self.saw_unknown.get()
    }

    /// As given, even if it is `none` or an unknown value.
    pub fn raw(&self, name: &str) -> Option<&Value> {
        self.named.iter().find(|(given, _)| *given == name).map(|(_, value)| value)
    }

    pub fn known<'a>(&self, value: &'a Value) -> Option<&'a Value> {
        let unknown = self.waiting && unknown::is_in(value);
        self.saw_unknown.set(self.saw_unknown.get() || unknown);
        (!unknown && !value.is_none() && !value.is_undefined()).then_some(value)
    }

    pub fn get(&self, name: &str) -> Option<&Value> {
        self.known(self.raw(name)?)
    }

    pub fn wrong(&self, name: &str, wanted: &str) -> JinjaFault {
        JinjaFault::new(format!("the argument \"{name}\" of {} must be {wanted}", self.function))
    }

    pub fn text(&self, name: &str) -> Result<Option<String>, JinjaFault> {
        self.get(name).map(|value| scalar(value).ok_or_else(|| self.wrong(name, "text"))).transpose()
    }

    /// Empty if it is an unknown value.
    pub fn required_text(&self, name: &str) -> Result<String, JinjaFault> {
        self.text(name)?.or_else(|| self.has_unknown().then(String::new)).ok_or_else(|| self.wrong(name, "text"))
    }

    /// Also from digits, as keys and environment variables are text.
    pub fn count(&self, name: &str) -> Result<Option<usize>, JinjaFault> {
        let count = |value| scalar(value)?.trim().parse().ok();
        self.get(name).map(|value| count(value).ok_or_else(|| self.wrong(name, "a whole number from 0"))).transpose()
    }

    pub fn flag(&self, name: &str) -> bool {
        self.get(name).is_some_and(Value::is_true)
    }
}

/// Text, or a number as text.
pub fn scalar(value: &Value) -> Option<String> {
    value.as_str().map(str::to_owned).or_else(|| value.is_number().then(|| value.to_string()))
}
