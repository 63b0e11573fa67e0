//! Filters that read, write and reshape structured data.

use minijinja::Value;
use minijinja::value::ValueKind;
use serde::Serialize;
use serde_json::{Map, Value as Json};

use super::call::Args;
use super::convert;
use super::encode::bytes;
use super::fault::{JinjaFault, not_text};
use super::fuel;
use super::values::pairs;
use super::values::{self, MAX_DEPTH};
use crate::model::text;

/// Parsed data takes many times the memory of its text.
const MAX_DOCUMENT: usize = 16 << 20;

fn parse<T, E: ToString>(
    value: &Value,
    format: &str,
    parse: impl FnOnce(&str) -> Result<T, E>,
) -> Result<T, JinjaFault> {
    let bytes = bytes(value)?;
    if bytes.len() > MAX_DOCUMENT {
        return Err(JinjaFault::new(format!("at most 16 MiB can be read as {format}")));
    }
    fuel::spend(bytes.len() / if format == "JSON" { 16 } else { 4 })?;
    parse(&text::decode(&bytes).map_err(|_| not_text())?).map_err(|error| {
        JinjaFault::quoting(format!("the text is not {format}"), error.to_string().lines().next().unwrap_or_default())
    })
}

pub fn from_json(value: &Value) -> Result<Value, JinjaFault> {
    Ok(convert::from_json(&parse(value, "JSON", |text| serde_json::from_str(text))?))
}

pub fn from_yaml(value: &Value) -> Result<Value, JinjaFault> {
    // Otherwise a mode such as 0644 would be the float 644.0.
    let options = serde_saphyr::options! { legacy_octal_numbers: true };
    Ok(convert::from_json(&parse(value, "YAML", |text| serde_saphyr::from_str_with_options(text, options))?))
}

pub fn from_toml(value: &Value) -> Result<Value, JinjaFault> {
    fn convert(value: toml::Value) -> Value {
        match value {
            toml::Value::String(text) => text.into(),
            toml::Value::Integer(number) => number.into(),
            toml::Value::Float(number) => number.into(),
            toml::Value::Boolean(flag) => flag.into(),
            toml::Value::Datetime(time) => time.to_string().into(),
            toml::Value::Array(items) => items.into_iter().map(convert).collect(),
            toml::Value::Table(table) => {
                convert::from_pairs(table.into_iter().map(|(key, value)| (key, convert(value))))
            }
        }
    }
    let table = parse(value, "TOML", |text| {
        text.parse().map_err(|error: toml::de::Error| {
            let (line, _) = text::position(text, error.span().unwrap_or_default().start);
            format!("{} at line {line}", error.message())
        })
    })?;
    Ok(convert(toml::Value::Table(table)))
}

pub fn to_json(value: &Value, args: &Args) -> Result<Value, JinjaFault> {
    let json = values::to_json(value)?;
    let indent = match args.count("indent")? {
        None => return Ok(json.to_string().into()),
        Some(width @ ..=16) => " ".repeat(width),
        Some(_) => return Err(args.wrong("indent", "at most 16")),
    };
    let formatter = serde_json::ser::PrettyFormatter::with_indent(indent.as_bytes());
    let mut serializer = serde_json::Serializer::with_formatter(Vec::new(), formatter);
    json.serialize(&mut serializer).map_err(|error| JinjaFault::quoting("the value has no form in JSON", error))?;
    Ok(convert::from_bytes(&serializer.into_inner()))
}

/// Without the final newline, which the template's own line has.
pub fn to_yaml(value: &Value) -> Result<Value, JinjaFault> {
    let yaml = serde_saphyr::to_string(&values::to_json(value)?);
    let yaml = yaml.map_err(|error| JinjaFault::quoting("the value has no form in YAML", error))?;
    Ok(yaml.strip_suffix('\n').unwrap_or(&yaml).into())
}

/// A map gives a document, and anything else a value for the right of an `=`.
pub fn to_toml(value: &Value) -> Result<Value, JinjaFault> {
    let unfit = |error| JinjaFault::quoting("the value has no form in TOML", error);
    Ok(match toml::Value::try_from(values::to_json(value)?).map_err(unfit)? {
        toml::Value::Table(table) => toml::to_string(&table).map_err(unfit)?.trim_end().into(),
        other => other.to_string().into(),
    })
}

/// Keys and variables are text, and Jinja's own filter would take `"false"` for true.
pub fn boolean(value: &Value) -> Result<Value, JinjaFault> {
    let Some(text) = value.as_str() else { return Ok(value.is_true().into()) };
    match text.trim().to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Ok(true.into()),
        "false" | "no" | "off" | "0" | "" => Ok(false.into()),
        _ => Err(JinjaFault::quoting("expected true, false, yes, no, on, off, 1 or 0", format!("{text:.80?}"))),
    }
}

pub fn combine(value: &Value, args: &Args) -> Result<Value, JinjaFault> {
    fn merge(base: &Value, over: &Value, deep: bool) -> Value {
        let over = pairs(over).map(|(key, new)| match base.get_item(&key) {
            Ok(old) if deep && old.kind() == ValueKind::Map && new.kind() == ValueKind::Map => {
                (key, merge(&old, &new, deep))
            }
            _ => (key, new),
        });
        convert::from_pairs(pairs(base).chain(over))
    }
    let other = args.get("other").filter(|other| other.kind() == ValueKind::Map && value.kind() == ValueKind::Map);
    let other = other.ok_or_else(|| JinjaFault::new("combine needs two maps"))?;
    if args.flag("deep") {
        values::check(other)?;
        values::check_size(value)?;
    }
    fuel::spend(value.len().unwrap_or(0) + other.len().unwrap_or(0))?;
    Ok(merge(value, other, args.flag("deep")))
}

/// From `{"a/b": 1}` to `{"a": {"b": 1}}`.
pub fn explode(value: &Value) -> Result<Value, JinjaFault> {
    let Json::Object(flat) = values::to_json(value)? else { return Err(JinjaFault::new("explode needs a map")) };
    let mut root = Map::new();
    for (path, value) in flat {
        let clash = || JinjaFault::quoting("a key is both a value and a folder", format!("{path:?}"));
        if path.matches('/').count() >= MAX_DEPTH {
            return Err(JinjaFault::new("a key has over 128 parts"));
        }
        let mut parts = path.split('/');
        let name = parts.next_back().unwrap_or_default();
        let folder =
            parts.try_fold(&mut root, |map, part| map.entry(part).or_insert(Map::new().into()).as_object_mut());
        if folder.ok_or_else(clash)?.insert(name.to_owned(), value).is_some() {
            return Err(clash());
        }
    }
    Ok(convert::from_json_map(&root))
}
