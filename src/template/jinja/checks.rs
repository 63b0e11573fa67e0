//! Whether the filters and tests that a file names exist, and can take their arguments.

use minijinja::Value;

use super::call::Signature;
use super::fault::JinjaFault;
use super::filters::{FILTERS, Filter, tests};
use super::patterns;
use crate::model::text::suggestion;

pub fn check_filter(name: &str, args: Option<&[Value]>) -> Result<(), JinjaFault> {
    let unknown = || unknown("filter", name, FILTERS.iter().map(|filter| filter.signature));
    let filter = Filter::named(name).ok_or_else(unknown)?;
    let Some(args) = args else { return Ok(()) };
    if !filter.signature.is_open() || args.is_empty() {
        return check_arguments(filter.signature, args);
    }
    let named_at = |index: usize| args.get(index).and_then(Value::as_str).map(|name| (name, &args[index + 1..]));
    match (name, named_at(usize::from(name.ends_with("attr")))) {
        ("map", Some((inner, rest))) => check_filter(inner, Some(rest)),
        ("select" | "reject" | "selectattr" | "rejectattr", Some((test, rest))) => check_test(test, Some(rest)),
        _ => Ok(()),
    }
}

pub fn check_test(name: &str, args: Option<&[Value]>) -> Result<(), JinjaFault> {
    let signature = tests().find(|test| test.name == name).ok_or_else(|| unknown("test", name, tests()))?;
    args.map_or(Ok(()), |args| check_arguments(signature, args))
}

fn check_arguments(signature: Signature, args: &[Value]) -> Result<(), JinjaFault> {
    signature.bind(args, true)?.text("pattern")?.map_or(Ok(()), |pattern| patterns::compile(&pattern).map(drop))
}

fn unknown(what: &str, name: &str, known: impl Iterator<Item = Signature>) -> JinjaFault {
    JinjaFault::Mistake(format!("unknown {what} \"{name}\"{}", suggestion(name, known.map(|known| known.name))))
}
