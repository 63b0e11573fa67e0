//! JSON, as Go's `encoding/json` has it.

use std::fmt;
use std::io::Write;
use std::iter;

use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};

use super::scalars::unsupported;
use crate::template::go::lang::format::{self, float_text};
use crate::template::go::lang::limits::{MAX_HELD, MAX_ITEMS, check_bytes, deeper};
use crate::template::go::lang::value::{Meter, runes};
use crate::template::go::lang::{GoFault, Key, List, Map, Result, Str, Value};

/// Every number becomes a float.
pub fn read(text: &Str) -> Result<Value> {
    let text = text.text();
    let mut parser = serde_json::Deserializer::from_str(&text);
    let value = JsonReader(Meter::start()).deserialize(&mut parser).and_then(|value| parser.end().map(|()| value));
    value.map_err(|error| GoFault::new("this is not JSON that can be read").detail(error))
}

#[derive(Clone, Copy)]
struct JsonReader(Meter);

impl JsonReader {
    fn check<E: de::Error>(self, items: usize) -> Result<(), E> {
        if items > MAX_ITEMS || self.0.held() > MAX_HELD { Err(E::custom("the document is too large")) } else { Ok(()) }
    }
}

impl<'de> DeserializeSeed<'de> for JsonReader {
    type Value = Value;

    fn deserialize<D: de::Deserializer<'de>>(self, parser: D) -> Result<Value, D::Error> {
        parser.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for JsonReader {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("any value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Nil)
    }

    fn visit_bool<E>(self, truth: bool) -> Result<Value, E> {
        Ok(Value::Bool(truth))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Value, E> {
        Ok(Value::Float(number as f64))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Value, E> {
        Ok(Value::Float(number as f64))
    }

    fn visit_f64<E>(self, number: f64) -> Result<Value, E> {
        Ok(Value::Float(number))
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        Ok(text.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut source: A) -> Result<Value, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = source.next_element_seed(self)? {
            items.push(item);
            self.check(items.len())?;
        }
        Ok(List::new(items).into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut source: A) -> Result<Value, A::Error> {
        let map = Map::empty();
        while let Some(Value::Str(key)) = source.next_key_seed(self)? {
            map.insert_fresh(key, source.next_value_seed(self)?);
            self.check(map.len())?;
        }
        Ok(map.into())
    }
}

#[derive(Clone, Copy)]
pub struct Style {
    /// Indented by two spaces.
    pub pretty: bool,
    /// `<`, `>` and `&` are written as escapes.
    pub escape_html: bool,
}

pub fn write(value: &Value, style: Style) -> Result<Str> {
    let mut writer = Writer { out: Vec::with_capacity(128), style };
    writer.value(value, 0)?;
    Ok(writer.out.into())
}

struct Writer {
    out: Vec<u8>,
    style: Style,
}

impl Writer {
    fn value(&mut self, value: &Value, depth: usize) -> Result<()> {
        match value {
            _ if value.is_nil() => self.out.extend_from_slice(b"null"),
            Value::Bool(_) | Value::Int(..) | Value::Uint(..) | Value::Number(_) => format::show(&mut self.out, value)?,
            Value::Float(number) => self.float(*number)?,
            Value::Str(text) => self.string(text)?,
            Value::List(list) => self.items(*b"[]", list.iter().map(|item| (None, item)), depth)?,
            Value::Map(map) => {
                // Keys that are numbers sort as text.
                let mut entries = map.entries();
                for (key, _) in entries.iter_mut().filter(|(key, _)| !matches!(key, Key::Str(_))) {
                    *key = format::to_str(&key.value())?.into();
                }
                entries.sort_by(|(a, _), (b, _)| a.cmp(b));
                self.items(*b"{}", entries.iter().map(|(key, item)| (key.as_str(), item)), depth)?;
            }
            _ => {
                let object = value.as_object().ok_or_else(|| unsupported(value))?;
                if let Some(stand_in) = object.json() {
                    return self.value(&stand_in, deeper(depth)?);
                }
                let named = |(name, field)| Some((Str::from(object.json_name(name, &field)?), field));
                let fields: Vec<_> = object.entries().filter_map(named).collect();
                self.items(*b"{}", fields.iter().map(|(name, field)| (Some(name), field)), depth)?;
            }
        }
        check_bytes(self.out.len())
    }

    fn items<'a>(
        &mut self,
        [open, close]: [u8; 2],
        items: impl Iterator<Item = (Option<&'a Str>, &'a Value)>,
        depth: usize,
    ) -> Result<()> {
        let (inner, mut any) = (deeper(depth)?, false);
        self.out.push(open);
        for (key, item) in items {
            if std::mem::replace(&mut any, true) {
                self.out.push(b',');
            }
            self.new_line(inner);
            if let Some(key) = key {
                self.string(key)?;
                self.out.extend_from_slice(if self.style.pretty { b": " } else { b":" });
            }
            self.value(item, inner)?;
        }
        if any {
            self.new_line(depth);
        }
        self.out.push(close);
        Ok(())
    }

    fn new_line(&mut self, depth: usize) {
        if self.style.pretty {
            self.out.push(b'\n');
            self.out.extend(iter::repeat_n(b' ', 2 * depth));
        }
    }

    fn float(&mut self, number: f64) -> Result<()> {
        if !number.is_finite() {
            return Err(GoFault::new("JSON has no infinity or NaN"));
        }
        if let Some(whole) = format::small_whole(number) {
            format::push_decimal(&mut self.out, whole);
            return Ok(());
        }
        let plain = number == 0.0 || (1e-6..1e21).contains(&number.abs());
        self.out.extend(float_text(number, if plain { 'f' } else { 'e' }, None).replace("e-0", "e-").bytes());
        Ok(())
    }

    fn string(&mut self, text: &[u8]) -> Result<()> {
        let out = &mut self.out;
        out.push(b'"');
        let is_plain = |byte: &&u8| matches!(byte, b' '..=b'~') && !matches!(byte, b'"' | b'\\' | b'<' | b'>' | b'&');
        let (plain, rest) = text.split_at(text.iter().take_while(is_plain).count());
        out.extend_from_slice(plain);
        for (c, bytes) in runes(rest) {
            let _ = match c {
                Some(c @ ('"' | '\\')) => write!(out, "\\{c}"),
                Some('\x08'..='\n' | '\x0c' | '\r') => out.write_all(&[b'\\', b"btn.fr"[usize::from(bytes[0] - 8)]]),
                Some('<' | '>' | '&') if !self.style.escape_html => out.write_all(bytes),
                Some(c @ (..' ' | '<' | '>' | '&' | '\u{2028}' | '\u{2029}')) => write!(out, "\\u{:04x}", u32::from(c)),
                Some(_) => out.write_all(bytes),
                None => out.write_all(br"\ufffd"),
            };
            check_bytes(out.len())?;
        }
        out.push(b'"');
        Ok(())
    }
}
