//! What a lookup gives while it has no answer, so that the pass can go on to find its other queries.
//!
//! minijinja's operators work on its own types alone. So an unknown value for text is text and one for a number is NaN, and
//! each leaves a marker in any text that is built from it. Real data that looks like a marker is mistaken for one only in
//! a pass that is already waiting, which puts a query off and changes no output.

use std::fmt;
use std::sync::Arc;

use minijinja::value::{Object, ObjectRepr, ValueKind};
use minijinja::{Error, State, Value};

use super::{fuel, values};

/// A Unicode noncharacter.
const MARKER: char = '\u{fdd2}';
/// A value with more parts is taken to hold one.
const MAX_SEARCHED: usize = 100_000;

/// What a function or filter gives.
#[derive(Clone, Copy)]
pub enum UnknownKind {
    Text,
    Number,
    Any,
}

impl UnknownKind {
    pub fn unknown(self) -> Value {
        match self {
            // Long, so that a slice of it is still a marker.
            Self::Text => Value::from(String::from_iter([MARKER; 64])),
            Self::Number => Value::from(f64::NAN),
            Self::Any => Value::from_object(Unknown),
        }
    }
}

/// Has every attribute and method, and no items.
#[derive(Debug)]
struct Unknown;

impl Object for Unknown {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Seq
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        Some(match key.as_str() {
            Some("port" | "weight") => UnknownKind::Number.unknown(),
            Some("id" | "name" | "node" | "address" | "endpoint" | "username" | "password") => {
                UnknownKind::Text.unknown()
            }
            _ => Value::from_dyn_object(self.clone()),
        })
    }

    fn call_method(self: &Arc<Self>, _: &mut State, _: &str, _: &[Value]) -> Result<Value, Error> {
        Ok(Value::from_dyn_object(self.clone()))
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{MARKER}")
    }
}

pub fn is_in_text(text: &str) -> bool {
    // A list shows its strings escaped, and a slice of an unknown value is an empty list.
    text.contains(MARKER) || ["NaN", "fdd2", "[]"].iter().any(|marker| text.contains(marker))
}

/// Whether `value` is an unknown value, holds one, or was built from one.
pub fn is_in(value: &Value) -> bool {
    let mut budget = MAX_SEARCHED;
    search(value, 0, &mut budget) | fuel::spend((MAX_SEARCHED - budget) / 4).is_err()
}

fn search(value: &Value, depth: usize, budget: &mut usize) -> bool {
    *budget = budget.saturating_sub(1);
    if *budget == 0 || depth > values::MAX_DEPTH || value.downcast_object_ref::<Unknown>().is_some() {
        return true;
    }
    match value.kind() {
        ValueKind::String => value.as_str().is_some_and(is_in_text),
        ValueKind::Number => !value.is_integer() && f64::try_from(value.clone()).is_ok_and(f64::is_nan),
        ValueKind::Iterable if values::children(value).next().is_none() => true,
        _ => values::children(value).any(|child| search(&child, depth + 1, budget)),
    }
}
