//! Writes TOML in the layout that consul-template gives it: plain keys first, then tables, indented by depth.

use std::io::Write;
use std::iter;

use super::scalars::{numeric, unsupported};
use crate::template::go::lang::format::{self, float_text};
use crate::template::go::lang::limits::{check_bytes, deeper};
use crate::template::go::lang::{GoFault, Key, Object, Result, Str, Value};
use crate::template::go::lib::time::Time;

pub fn write(value: &Value) -> Result<Str> {
    let mut out = Vec::new();
    if is_table(value) {
        table(&mut out, value, &[], 0)?;
    } else if tables_in(value).is_some() {
        return Err(GoFault::new("a list of tables needs a key"));
    } else {
        inline(&mut out, value, 0)?;
    }
    Ok(out.into())
}

fn is_table(value: &Value) -> bool {
    let is_struct = value.as_object().is_some_and(|object| !object.fields().is_empty());
    is_struct || matches!(value, Value::Map(_))
}

fn tables_in(value: &Value) -> Option<&[Value]> {
    match value {
        Value::List(list) if !list.is_empty() && list.iter().all(is_table) => Some(list),
        _ => None,
    }
}

/// The keys, quoted if need be, and the values, with tables last.
fn entries(table: &Value) -> Result<Vec<(Vec<u8>, Value)>> {
    let all: Vec<(Key, Value)> = match table {
        Value::Map(map) => map.entries(),
        _ => table
            .as_object()
            .into_iter()
            .flat_map(<dyn Object>::entries)
            .map(|(name, field)| (name.into(), field))
            .collect(),
    };
    let mut entries = Vec::new();
    for (key, value) in all {
        let Key::Str(key) = key else { return Err(GoFault::new("TOML's keys must be strings")) };
        let mut written = key.to_vec();
        if key.is_empty() || !key.iter().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(byte)) {
            written.clear();
            string(&mut written, &key)?;
        }
        entries.push((written, value));
    }
    entries.sort_by_cached_key(|(_, value)| is_table(value) || tables_in(value).is_some());
    Ok(entries)
}

fn table(out: &mut Vec<u8>, value: &Value, path: &[u8], depth: usize) -> Result<()> {
    let inner = deeper(depth)?;
    let line = |out: &mut Vec<u8>, gap: bool, parts: &[&[u8]]| {
        out.extend((gap && !out.is_empty()).then_some(b'\n').into_iter().chain(iter::repeat_n(b' ', 2 * depth)));
        out.extend(parts.concat());
        check_bytes(out.len())
    };
    // TOML has no null, so nils are left out.
    for (key, item) in entries(value)?.into_iter().filter(|(_, item)| !item.is_nil()) {
        let path = || if depth == 0 { key.clone() } else { [path, b".", &key].concat() };
        if is_table(&item) {
            line(out, depth == 0, &[b"[", &path(), b"]\n"])?;
            table(out, &item, &path(), inner)?;
        } else if let Some(tables) = tables_in(&item) {
            for each in tables {
                line(out, true, &[b"[[", &path(), b"]]\n"])?;
                table(out, each, &path(), inner)?;
            }
        } else {
            line(out, false, &[&key, b" = "])?;
            inline(out, &item, inner)?;
            out.push(b'\n');
        }
    }
    Ok(())
}

fn inline(out: &mut Vec<u8>, value: &Value, depth: usize) -> Result<()> {
    match &numeric(value) {
        value @ (Value::Bool(_) | Value::Int(..) | Value::Uint(..)) => format::show(out, value)?,
        Value::Float(number) if number.is_finite() => {
            let digits = float_text(*number, 'f', None);
            out.extend(digits.bytes().chain(if digits.contains('.') { "" } else { ".0" }.bytes()));
        }
        Value::Float(number) => out.extend(number.to_string().to_lowercase().bytes()),
        Value::Str(text) => string(out, text)?,
        Value::List(list) => {
            out.push(b'[');
            for (index, item) in list.iter().enumerate() {
                out.extend_from_slice(if index > 0 { b", " } else { b"" });
                inline(out, item, deeper(depth)?)?;
            }
            out.push(b']');
        }
        value if is_table(value) => {
            out.push(b'{');
            let entries = entries(value)?;
            // If the last entry is nil, a comma is left over, as it is in consul-template.
            for (index, (key, item)) in entries.iter().enumerate().filter(|(_, (_, item))| !item.is_nil()) {
                out.extend(key.iter().chain(b" = "));
                inline(out, item, deeper(depth)?)?;
                out.extend_from_slice(if index + 1 < entries.len() { b", " } else { b"" });
            }
            out.push(b'}');
        }
        value => format::show(out, &value.downcast::<Time>().and_then(Time::json).ok_or_else(|| unsupported(value))?)?,
    }
    check_bytes(out.len())
}

fn string(out: &mut Vec<u8>, text: &[u8]) -> Result<()> {
    out.push(b'"');
    for &byte in text {
        match byte {
            b'"' | b'\\' => out.extend([b'\\', byte]),
            8..=10 | 12 | 13 => out.extend([b'\\', b"btn.fr"[usize::from(byte - 8)]]),
            ..32 | 127 => _ = write!(out, "\\u{byte:04x}"),
            _ => out.push(byte),
        }
        check_bytes(out.len())?;
    }
    out.push(b'"');
    Ok(())
}
