//! Writes a value as YAML in block style.

use std::iter;

use super::order;
use crate::template::go::lang::limits::{check_bytes, deeper};
use crate::template::go::lang::{Key, Object, Result, Str, Value, format};
use crate::template::go::lib::codec::scalars::{numeric, unsupported};
use crate::template::go::lib::time::Time;

/// A longer key is written on a line of its own, after a question mark.
const MAX_SIMPLE_KEY: usize = 128;
const BINARY_LINE: usize = 70;

pub fn write(value: &Value) -> Result<Str> {
    let mut writer = Writer { out: String::with_capacity(128), column: 0 };
    writer.node(value, Place::Root, 0)?;
    Ok(writer.out.into())
}

pub(super) struct Writer {
    pub out: String,
    pub column: usize,
}

/// What a node follows, and how far that is indented.
#[derive(Clone, Copy)]
enum Place {
    Root,
    /// `key:`
    Key(usize),
    /// `-`, or the `?` or `:` of a long key.
    Mark(usize),
}

impl Writer {
    pub fn put(&mut self, text: &str) {
        self.out.push_str(text);
        self.column += if text.is_ascii() { text.len() } else { text.chars().count() };
    }

    pub fn new_line(&mut self, indent: usize) {
        self.out.extend(iter::once('\n').chain(iter::repeat_n(' ', indent)));
        self.column = indent;
    }

    fn node(&mut self, value: &Value, place: Place, depth: usize) -> Result<()> {
        let (depth, value) = (deeper(depth)?, numeric(value));
        let indent = match (place, &value) {
            (Place::Root, _) => 0,
            (Place::Key(outer), Value::List(_)) => outer,
            (Place::Key(outer) | Place::Mark(outer), _) => outer + 2,
        };
        let start = |this: &mut Self, index: usize| match (place, index) {
            (Place::Root, 0) => {}
            (Place::Mark(_), 0) => this.put(" "),
            _ => this.new_line(indent),
        };
        match (&value, entries(&value)) {
            (Value::List(list), _) if !list.is_empty() => {
                for (index, item) in list.iter().enumerate() {
                    start(self, index);
                    self.put("-");
                    self.node(item, Place::Mark(indent), depth)?;
                }
            }
            (_, entries) if !entries.is_empty() => {
                for (index, (key, item)) in entries.iter().enumerate() {
                    start(self, index);
                    self.entry(&key.value(), item, indent, depth)?;
                }
            }
            _ => {
                self.put(if matches!(place, Place::Root) { "" } else { " " });
                self.scalar(&value, Some(indent.max(2)))?;
            }
        }
        check_bytes(self.out.len())
    }

    fn entry(&mut self, key: &Value, item: &Value, indent: usize, depth: usize) -> Result<()> {
        if key.as_str().is_some_and(|key| key.len() > MAX_SIMPLE_KEY || key.iter().any(|byte| b"\r\n".contains(byte))) {
            self.put("?");
            self.node(key, Place::Mark(indent), depth)?;
            self.new_line(indent);
            self.put(":");
            return self.node(item, Place::Mark(indent), depth);
        }
        self.scalar(key, None)?;
        self.put(":");
        self.node(item, Place::Key(indent), depth)
    }

    fn scalar(&mut self, value: &Value, indent: Option<usize>) -> Result<()> {
        match value {
            Value::Str(text) | Value::Number(text) => match str::from_utf8(text) {
                Ok(text) => self.string(text, indent)?,
                Err(_) => self.binary(text, indent)?,
            },
            Value::Nil | Value::NilPointer(_) => self.put("null"),
            Value::List(_) => self.put("[]"),
            Value::Float(number) if number.is_nan() => self.put(".nan"),
            Value::Float(number) if number.is_infinite() => self.put(if *number > 0.0 { ".inf" } else { "-.inf" }),
            Value::Bool(_) | Value::Int(..) | Value::Uint(..) | Value::Float(_) => {
                self.put(&format::to_str(value)?.text())
            }
            Value::Complex(..) | Value::Channel(_) | Value::Unknown => return Err(unsupported(value)),
            Value::Map(_) | Value::Instance(_) | Value::Object(_) => {
                match value.downcast::<Time>().and_then(Time::json) {
                    Some(time) => self.put(&format::to_str(&time)?.text()),
                    None => self.put("{}"),
                }
            }
        }
        Ok(())
    }

    fn binary(&mut self, bytes: &[u8], indent: Option<usize>) -> Result<()> {
        self.put("!!binary ");
        let encoded = data_encoding::BASE64.encode(bytes);
        if encoded.len() < BINARY_LINE || indent.is_none() {
            self.put(&encoded);
            return Ok(());
        }
        let lines = encoded.as_bytes().chunks(BINARY_LINE).flat_map(|line| line.iter().chain(b"\n"));
        self.string(&lines.map(|byte| char::from(*byte)).collect::<String>(), indent)
    }
}

/// A map's entries in natural order, or a struct's fields with their names in lower case.
fn entries(value: &Value) -> Vec<(Key, Value)> {
    let Value::Map(map) = value else {
        let fields = value.as_object().into_iter().flat_map(<dyn Object>::entries);
        return fields.map(|(name, field)| (name.to_lowercase().into(), field)).collect();
    };
    order::sorted(map.entries())
}
