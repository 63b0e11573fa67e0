//! Go's comparisons. Integers of any types compare; an integer and a float do not.

use std::cmp::Ordering;
use std::rc::Rc;
use std::sync::Arc;

use crate::template::go::lang::{Args, Function, GoFault, Result, Value, format};

pub const FUNCTIONS: &[Function] = &[
    Function::new("eq", 2, |_, args| equals_any(args).map(Value::Bool)).variadic(),
    Function::new("ne", 2, |_, args| equals_any(args).map(|equal| Value::Bool(!equal))),
    Function::new("lt", 2, |_, args| Ok(order(args)?.is_some_and(Ordering::is_lt).into())),
    Function::new("le", 2, |_, args| Ok(order(args)?.is_some_and(Ordering::is_le).into())),
    // Go defines these two as the opposites of the two above, which shows with NaN.
    Function::new("gt", 2, |_, args| Ok(order(args)?.is_none_or(Ordering::is_gt).into())),
    Function::new("ge", 2, |_, args| Ok(order(args)?.is_none_or(Ordering::is_ge).into())),
];

fn equals_any(args: Args) -> Result<bool> {
    for other in &args[1..] {
        if equals(&args[0], other)? {
            return Ok(true);
        }
    }
    Ok(false)
}

fn equals(a: &Value, b: &Value) -> Result<bool> {
    if let Some(order) = compare(a, b) {
        return Ok(order == Some(Ordering::Equal));
    }
    let is_pointer = |value: &Value| value.type_name().starts_with('*');
    Ok(match (a, b) {
        (Value::Nil, other) | (other, Value::Nil) => other.is_nil(),
        (Value::Bool(a), Value::Bool(b)) => a == b,
        (Value::Complex(a, a_i), Value::Complex(b, b_i)) => a == b && a_i == b_i,
        (Value::Channel(a), Value::Channel(b)) => Rc::ptr_eq(a, b),
        (Value::Instance(a), Value::Instance(b)) => Arc::ptr_eq(a, b) || a == b,
        (Value::List(_), Value::List(_)) | (Value::Map(_), Value::Map(_)) if a.is_nil() || b.is_nil() => {
            a.is_nil() && b.is_nil()
        }
        _ if (is_pointer(a) && is_pointer(b)) || (a.as_object().is_some() && b.as_object().is_some()) => {
            let exact = |value| format::printf(b"%#v %[1]v", std::slice::from_ref(value));
            (a.is_nil() && b.is_nil()) || exact(a)? == exact(b)?
        }
        _ => return Err(incomparable(a, b)),
    })
}

fn order(args: Args) -> Result<Option<Ordering>> {
    compare(&args[0], &args[1]).ok_or_else(|| incomparable(&args[0], &args[1]))
}

/// `None` if the two have no order by their types, and `Some(None)` if one is NaN.
fn compare(a: &Value, b: &Value) -> Option<Option<Ordering>> {
    let whole = |value: &Value| match value {
        Value::Uint(number, _) => Some(i128::from(*number)),
        _ => value.as_int().map(i128::from),
    };
    match (a, b) {
        (Value::Float(a), Value::Float(b)) => Some(a.partial_cmp(b)),
        (Value::Str(a) | Value::Number(a), Value::Str(b) | Value::Number(b)) => Some(Some(a.cmp(b))),
        _ => Some(Some(whole(a)?.cmp(&whole(b)?))),
    }
}

fn incomparable(a: &Value, b: &Value) -> GoFault {
    GoFault::new(format!("can't compare {} with {}", a.type_name(), b.type_name()))
}
