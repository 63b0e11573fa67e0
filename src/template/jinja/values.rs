//! Walking a template's values, within bounds: a template can build one that is very deep, or that holds itself.

use minijinja::Value;
use minijinja::value::ValueKind;
use serde_json::Value as Json;

use super::fault::{JinjaFault, not_text, too_large};
use super::{fuel, objects};
use crate::template::MAX_OUTPUT;

pub const MAX_DEPTH: usize = 128;
/// What a list's item or a map's entry is taken to cost, beside its text.
const NODE_SIZE: usize = 64;

/// The entries of a map.
pub fn pairs(map: &Value) -> impl Iterator<Item = (Value, Value)> + use<> {
    map.as_object().and_then(|object| object.try_iter_pairs()).into_iter().flatten()
}

/// What a list or a map that the template built holds, keys included. A server's answer holds nothing of the template's.
pub fn children(value: &Value) -> Box<dyn Iterator<Item = Value>> {
    match value.kind() {
        _ if objects::is_answer(value) => Box::new(std::iter::empty()),
        ValueKind::Map => Box::new(pairs(value).flat_map(<[Value; 2]>::from)),
        ValueKind::Seq | ValueKind::Iterable => Box::new(value.try_iter().into_iter().flatten()),
        _ => Box::new(std::iter::empty()),
    }
}

fn too_deep() -> JinjaFault {
    JinjaFault::new("a value is nested over 128 levels deep, or holds itself")
}

/// Refuses a value that could not be written out.
pub fn check(value: &Value) -> Result<(), JinjaFault> {
    measure(value, usize::MAX, 0, &mut 0, &|_| false)
}

/// Like [`check`], but it lets undefined items pass.
pub fn check_size(value: &Value) -> Result<(), JinjaFault> {
    measure(value, usize::MAX - 1, 0, &mut 0, &|_| false)
}

/// Refuses a value that shows a loop running away as it is stored in `namespace`. Every turn of the loop comes here, so
/// only the first items of each list are looked at.
pub fn check_stored(value: &Value, namespace: &Value) -> Result<(), JinjaFault> {
    measure(value, 8, 0, &mut 0, &|part| part.as_object().is_some() && minijinja::tests::is_sameas(part, namespace))
}

fn measure(
    value: &Value,
    breadth: usize,
    depth: usize,
    size: &mut usize,
    is_holder: &dyn Fn(&Value) -> bool,
) -> Result<(), JinjaFault> {
    *size += NODE_SIZE + value.as_bytes().map_or(0, <[u8]>::len);
    if *size > MAX_OUTPUT {
        return Err(too_large());
    }
    fuel::spend(usize::from(depth > 0))?;
    if depth > 0 && breadth == usize::MAX && value.is_undefined() {
        return Err(JinjaFault::new("a list or a map holds an undefined value"));
    }
    if depth > MAX_DEPTH || is_holder(value) {
        return Err(too_deep());
    }
    children(value).take(breadth).try_for_each(|child| measure(&child, breadth, depth + 1, size, is_holder))
}

pub fn to_json(value: &Value) -> Result<Json, JinjaFault> {
    check(value)?;
    convert(value, &mut 0)
}

fn convert(value: &Value, size: &mut usize) -> Result<Json, JinjaFault> {
    *size += NODE_SIZE + value.as_bytes().map_or(0, <[u8]>::len);
    fuel::spend(1)?;
    Ok(match value.kind() {
        _ if *size > MAX_OUTPUT => return Err(too_large()),
        ValueKind::Bytes => return Err(not_text()),
        ValueKind::Map => {
            let entries = pairs(value).map(|(key, value)| Ok((key.to_string(), convert(&value, size)?)));
            Json::Object(entries.collect::<Result<_, JinjaFault>>()?)
        }
        ValueKind::Seq | ValueKind::Iterable => {
            let items = value.try_iter().into_iter().flatten();
            Json::Array(items.map(|item| convert(&item, size)).collect::<Result<_, _>>()?)
        }
        _ => serde_json::to_value(value).map_err(|error| JinjaFault::quoting("a value has no form in JSON", error))?,
    })
}
