//! The methods of Python's strings and maps that Jinja templates commonly use.

use minijinja::value::{ValueKind, from_args};
use minijinja::{Error, ErrorKind, State, Value};

use super::values::pairs;

/// With those of secrets and variables.
pub const METHODS: &[&str] = &[
    "auth",
    "endswith",
    "get",
    "items",
    "join",
    "keys",
    "lease",
    "lower",
    "metadata",
    "replace",
    "split",
    "splitlines",
    "startswith",
    "strip",
    "upper",
    "values",
];

pub fn call(state: &mut State, value: &Value, method: &str, args: &[Value]) -> Result<Value, Error> {
    let all = [std::slice::from_ref(value), args].concat();
    match (value.kind(), method) {
        (ValueKind::Map, "items") | (ValueKind::String, "lower" | "upper" | "replace" | "split") => {
            state.apply_filter(method, &all)
        }
        (ValueKind::Map, "keys") => state.apply_filter("list", &all),
        (ValueKind::Map, "values") => from_args(args).map(|()| pairs(value).map(|(_, value)| value).collect()),
        (ValueKind::Map, "get") => {
            let (key, default): (&Value, Option<Value>) = from_args(args)?;
            let found = value.get_item(key)?;
            Ok(if found.is_undefined() { default.into() } else { found })
        }
        (ValueKind::String, "strip") => state.apply_filter("trim", &all),
        (ValueKind::String, "splitlines") => state.apply_filter("lines", &all),
        (ValueKind::String, "startswith") => state.perform_test("startingwith", &all).map(Value::from),
        (ValueKind::String, "endswith") => state.perform_test("endingwith", &all).map(Value::from),
        (ValueKind::String, "join") => {
            let (items,): (Value,) = from_args(args)?;
            state.apply_filter("join", &[items, value.clone()])
        }
        _ => Err(ErrorKind::UnknownMethod.into()),
    }
}
