//! A call's arguments, read as the types that a Go function would declare.

use std::borrow::Cow;
use std::ops::Deref;

use crate::template::go::lang::{Args, GoFault, List, Map, Result, Str, Value};

impl Deref for Args<'_> {
    type Target = [Value];

    fn deref(&self) -> &[Value] {
        self.0
    }
}

impl<'a> Args<'a> {
    pub fn new(values: &'a [Value]) -> Self {
        Self(values)
    }

    /// For a method, whose arguments nobody has counted yet.
    pub fn exactly(self, count: usize) -> Result<Self> {
        if self.len() == count {
            return Ok(self);
        }
        Err(GoFault::new(format!("takes {count} argument{}, not {}", if count == 1 { "" } else { "s" }, self.len())))
    }

    /// The fault for an argument that is not `wanted`, such as "a list".
    pub fn wrong(self, index: usize, wanted: &str) -> GoFault {
        let found = self.get(index).map_or("missing", Value::type_name);
        GoFault::new(format!("argument {} must be {wanted}, not {found}", index + 1))
    }

    pub fn str(self, index: usize) -> Result<&'a Str> {
        self.0.get(index).and_then(Value::as_str).ok_or_else(|| self.wrong(index, "a string"))
    }

    /// A string as Rust text, with U+FFFD for what is not UTF-8.
    pub fn text(self, index: usize) -> Result<Cow<'a, str>> {
        self.str(index).map(Str::text)
    }

    /// Every argument from `first` on, for `...string`.
    pub fn texts(self, first: usize) -> Result<Vec<Cow<'a, str>>> {
        (first..self.len()).map(|index| self.text(index)).collect()
    }

    pub fn bool(self, index: usize) -> Result<bool> {
        match self.get(index) {
            Some(Value::Bool(truth)) => Ok(*truth),
            _ => Err(self.wrong(index, "true or false")),
        }
    }

    /// An integer of any type, or a whole float, as Go takes the constant `2.0`.
    pub fn int(self, index: usize) -> Result<i64> {
        match self.get(index) {
            Some(Value::Float(number)) if number.fract() == 0.0 => Ok(*number as i64),
            value => value.and_then(Value::as_int).ok_or_else(|| self.wrong(index, "an integer")),
        }
    }

    pub fn float(self, index: usize) -> Result<f64> {
        self.get(index).and_then(Value::as_float).ok_or_else(|| self.wrong(index, "a number"))
    }

    /// A list of any type; nil is an empty one.
    pub fn list(self, index: usize) -> Result<List> {
        match self.get(index) {
            Some(Value::List(list)) => Ok(list.clone()),
            Some(Value::Nil) => Ok(List::nil(List::ANY)),
            _ => Err(self.wrong(index, "a list")),
        }
    }

    /// A list that holds only strings.
    pub fn strings(self, index: usize) -> Result<Vec<Str>> {
        let strings: Option<_> = self.list(index)?.iter().map(|item| item.as_str().cloned()).collect();
        strings.ok_or_else(|| self.wrong(index, "a list of strings"))
    }

    /// A map of any type; nil is an empty one.
    pub fn map(self, index: usize) -> Result<Map> {
        match self.get(index) {
            Some(Value::Map(map)) => Ok(map.clone()),
            Some(Value::Nil) => Ok(Map::empty().or_nil()),
            _ => Err(self.wrong(index, "a map")),
        }
    }
}
