//! Go's structs, and every other type with methods.

use std::any::Any;

use super::{Str, Value, meter};
use crate::template::go::{Args, Context, Result};

/// A value with fields or methods. A template must not be able to nest objects without bound, as only lists and
/// maps are freed without recursion.
pub trait Object: Any {
    /// As Go's `%T` shows it. A pointer's starts with `*`.
    fn type_name(&self) -> &'static str;

    /// The names of the fields, in the order that they are printed.
    fn fields(&self) -> &'static [&'static str] {
        &[]
    }

    fn field(&self, _name: &str) -> Option<Value> {
        None
    }

    /// Calls a method, or gives `None` if there is none of that name. `String` is answered by [`Object::string`].
    fn call(&self, _context: &mut Context, _name: &str, _args: Args) -> Option<Result<Value>> {
        None
    }

    /// What the `String` method gives, if there is one. It is then how the value prints.
    fn string(&self) -> Option<Str> {
        None
    }

    /// For a named number or string, such as `time.Duration`: the plain value, by which it is compared.
    fn scalar(&self) -> Option<Value> {
        None
    }

    /// What stands for the value in JSON, if that is not its fields.
    fn json(&self) -> Option<Value> {
        self.scalar()
    }

    /// What JSON calls a field, or `None` to leave it out.
    fn json_name(&self, name: &'static str, _value: &Value) -> Option<&'static str> {
        Some(name)
    }
}

impl dyn Object {
    pub fn entries(&self) -> impl Iterator<Item = (&'static str, Value)> {
        self.fields().iter().filter_map(|name| Some((*name, self.field(name)?)))
    }

    pub fn is_pointer(&self) -> bool {
        self.type_name().starts_with('*')
    }
}

/// A struct with no methods, whose fields are made at once.
pub struct Record {
    type_name: &'static str,
    names: &'static [&'static str],
    values: Vec<Value>,
    omitted: &'static [&'static str],
    renamed: &'static [(&'static str, &'static str)],
}

impl Record {
    pub fn new(type_name: &'static str, names: &'static [&'static str], values: Vec<Value>) -> Self {
        meter::take(size_of_val(values.as_slice()));
        Self { type_name, names, values, omitted: &[], renamed: &[] }
    }

    /// JSON leaves these fields out when they are empty.
    pub fn omit_from_json(mut self, omitted: &'static [&'static str]) -> Self {
        self.omitted = omitted;
        self
    }

    /// JSON has other names for these fields.
    pub fn rename_in_json(mut self, renamed: &'static [(&'static str, &'static str)]) -> Self {
        self.renamed = renamed;
        self
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        meter::give_back(size_of_val(self.values.as_slice()));
    }
}

impl Object for Record {
    fn type_name(&self) -> &'static str {
        self.type_name
    }

    fn fields(&self) -> &'static [&'static str] {
        self.names
    }

    fn field(&self, name: &str) -> Option<Value> {
        self.values.get(self.names.iter().position(|known| *known == name)?).cloned()
    }

    fn json_name(&self, name: &'static str, value: &Value) -> Option<&'static str> {
        let renamed = self.renamed.iter().find(|(from, _)| *from == name).map_or(name, |(_, to)| to);
        (value.is_true() || !self.omitted.contains(&name)).then_some(renamed)
    }
}

/// Makes a [`Record`]: `record!("*pkg.Type" { Name: value, ... })`. Each value goes through `Value::from`.
macro_rules! record {
    ($type_name:literal { $($name:ident: $value:expr),* $(,)? }) => {
        $crate::template::go::value::Record::new(
            $type_name,
            &[$(stringify!($name)),*],
            vec![$($crate::template::go::value::Value::from($value)),*],
        )
    };
}
pub(crate) use record;
