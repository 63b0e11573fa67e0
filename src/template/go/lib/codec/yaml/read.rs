//! Reads the first document of a YAML text.

use foldhash::HashMap;
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, Tag};

use super::resolve::resolve;
use crate::model::text::decode;
use crate::template::go::lang::limits::{MAX_HELD, check_items, deeper};
use crate::template::go::lang::value::Meter;
use crate::template::go::lang::{GoFault, Key, List, Map, Result, Str, Value};
use crate::template::go::lib::codec::base64::{self, STANDARD};

const MAP: &str = "map[interface {}]interface {}";

/// A list or a map whose end has not been read yet. A map's keys and values alternate.
struct Open {
    anchor: usize,
    items: Vec<Value>,
}

/// An alias shares its anchor's value, so a document can't grow by them.
pub fn read(text: &Str) -> Result<Value> {
    let invalid = || GoFault::new("this is not YAML that can be read");
    let text = decode(text).map_err(|error| invalid().detail(error))?;
    let (mut open, mut anchors, meter) = (Vec::<Open>::new(), HashMap::default(), Meter::start());
    let (end, unended_line) = (text.chars().count(), text.rsplit('\n').next().unwrap_or_default().trim_start());
    for event in Parser::new_from_str(&text) {
        let (event, span) = event.map_err(|error| invalid().detail(error))?;
        let (anchor, value) = match event {
            Event::SequenceStart { anchor_id, .. } | Event::MappingStart { anchor_id, .. } => {
                deeper(open.len())?;
                open.push(Open { anchor: anchor_id, items: Vec::new() });
                continue;
            }
            Event::SequenceEnd { .. } => {
                open.pop().map(|list| (list.anchor, List::new(list.items).into())).ok_or_else(invalid)?
            }
            Event::MappingEnd { .. } => {
                let Open { anchor, items } = open.pop().ok_or_else(invalid)?;
                (anchor, mapping(&items)?)
            }
            Event::Scalar { value, style, anchor_id, tag, .. } => {
                // The parser ends a block with a line break even if the text has none there, as a key's often hasn't.
                let is_last_block = span.end.index() >= end
                    && !unended_line.is_empty()
                    && matches!(style, ScalarStyle::Literal { .. } | ScalarStyle::Folded { .. });
                let as_written =
                    value.strip_suffix('\n').filter(|lines| is_last_block && lines.ends_with(unended_line));
                (anchor_id, scalar(as_written.unwrap_or(&value), style, tag.as_deref())?)
            }
            Event::Alias { anchor_id, .. } => {
                (0, anchors.get(&anchor_id).cloned().ok_or_else(|| GoFault::new("an anchor holds itself"))?)
            }
            _ => continue,
        };
        if anchor != 0 {
            anchors.insert(anchor, value.clone());
        }
        let Some(parent) = open.last_mut() else { return Ok(value) };
        parent.items.push(value);
        check_items(parent.items.len())?;
        if meter.held() > MAX_HELD {
            return Err(GoFault::new("the document is too large"));
        }
    }
    Ok(Value::Nil)
}

fn scalar(text: &str, style: ScalarStyle, tag: Option<&Tag>) -> Result<Value> {
    let mismatch = || GoFault::new("a value does not fit its tag").detail(text);
    Ok(match (tag.map(|tag| tag.core_suffix().unwrap_or(tag.suffix())), resolve(text)) {
        (None, Some(value)) if matches!(style, ScalarStyle::Plain { .. }) => value,
        (Some("binary"), _) => base64::decode(text.as_bytes(), &STANDARD)?.into(),
        (Some("float"), value) => Value::Float(value.and_then(|value| value.as_float()).ok_or_else(mismatch)?),
        (Some("int"), Some(value @ (Value::Int(..) | Value::Uint(..))))
        | (Some("bool"), Some(value @ Value::Bool(_)))
        | (Some("null"), Some(value @ Value::Nil)) => value,
        (Some("int" | "bool" | "null"), _) => return Err(mismatch()),
        _ => text.into(),
    })
}

/// Later keys win. The key `<<` merges in a map, or a list of maps of which the first wins.
fn mapping(items: &[Value]) -> Result<Value> {
    let mut entries = Vec::new();
    for [key, value] in items.as_chunks().0 {
        if key.as_str().is_none_or(|key| **key != *b"<<") {
            entries.push((Key::of(key).ok_or_else(|| GoFault::new("a key can't be a list or a map"))?, value.clone()));
            continue;
        }
        let sources = if let Value::List(list) = value { list } else { std::slice::from_ref(value) };
        for source in sources.iter().rev() {
            let Value::Map(source) = source else { return Err(GoFault::new("only maps can be merged with <<")) };
            entries.extend(source.entries());
            check_items(entries.len())?;
        }
    }
    Ok(Map::typed(MAP, Value::Nil, entries).into())
}
