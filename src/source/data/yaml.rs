//! YAML to a tree. Aliases are weighed before anything expands them.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use serde_saphyr::granit_parser::{ErrorKind, Event, Marker, Parser, ScalarStyle, ScanError, options};

use super::tree::{self, DataFault, Entry, MAX_DEPTH, MAX_VALUES, Node, NodeKind, Result};

/// Of text, with every alias expanded.
const MAX_TEXT: usize = 128 << 20;
/// YAML's own limit of 1024 characters would refuse JSON with a long key's path, even more so an escaped one.
const MAX_NAME: usize = 64 << 10;

/// What a node comes to with every alias expanded.
#[derive(Clone, Copy, Default)]
struct Weight {
    values: usize,
    text: usize,
    depth: usize,
}

/// A list or a map whose end has not come. A map's children are its names and values in turn.
struct Open {
    start: usize,
    anchor: usize,
    children: Vec<Node>,
    weight: Weight,
}

pub fn parse(source: &str) -> Result<Node> {
    let offset = |marker: &Marker| {
        marker.byte_offset().or_else(|| Some(source.char_indices().nth(marker.index())?.0)).unwrap_or(source.len())
    };
    let mut anchors = HashMap::<usize, (Node, Weight)>::new();
    let mut stack = Vec::<Open>::new();
    let mut total = Weight::default();
    let mut root = None::<Node>;
    for event in Parser::new_from_str_with_options(source, options! { simple_key_max_lookahead: MAX_NAME }) {
        let (event, span) =
            event.map_err(|error| DataFault::malformed(offset(error.marker()), "YAML", &cause(&error)))?;
        let span = offset(&span.start)..offset(&span.end);
        let (node, weight, anchor) = match event {
            Event::SequenceStart { anchor_id, .. } | Event::MappingStart { anchor_id, .. } => {
                if stack.len() >= MAX_DEPTH {
                    return Err(DataFault::too_deep(span.start));
                }
                let weight = Weight { values: 1, text: 0, depth: 1 };
                total.values += 1;
                stack.push(Open { start: span.start, anchor: anchor_id, children: Vec::new(), weight });
                continue;
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                let Some(Open { start, anchor, children, weight }) = stack.pop() else { continue };
                let kind = if matches!(event, Event::MappingEnd { .. }) {
                    map(children)?
                } else {
                    NodeKind::List(children.into())
                };
                (Node { span: start..start, kind }, weight, anchor)
            }
            Event::Scalar { value, style, anchor_id, tag, .. } => {
                let kind = match &*value {
                    _ if tag.as_ref().is_some_and(|tag| tag.is_custom() || tag.is_yaml_core_schema_tag("binary")) => {
                        return Err(DataFault::syntax(
                            span.start,
                            "YAML tags are not supported; quote text that starts with !",
                        ));
                    }
                    text if !matches!(style, ScalarStyle::Plain { .. })
                        || tag.is_some_and(|tag| tag.is_yaml_core_schema_tag("str")) =>
                    {
                        NodeKind::Text(text.into())
                    }
                    "" | "~" | "null" | "Null" | "NULL" => NodeKind::Null,
                    text => NodeKind::Bare(text.into()),
                };
                let weight = Weight { values: 1, text: value.len(), depth: 0 };
                total.count(weight, &span)?;
                (Node { span: span.clone(), kind }, weight, anchor_id)
            }
            Event::Alias { anchor_id, .. } => {
                let inside = || DataFault::syntax(span.start, "an alias can't be inside what it stands for");
                let (node, weight) = anchors.get(&anchor_id).cloned().ok_or_else(inside)?;
                if stack.len() + weight.depth > MAX_DEPTH {
                    return Err(DataFault::too_deep(span.start));
                }
                total.count(weight, &span)?;
                (Node { span: span.clone(), ..node }, weight, 0)
            }
            _ => continue,
        };
        if anchor != 0 {
            anchors.insert(anchor, (node.clone(), weight));
        }
        match stack.last_mut() {
            Some(parent) => {
                parent.weight.count(weight, &span)?;
                parent.children.push(node);
            }
            None if node.is_null() => {}
            None if root.is_some() => {
                return Err(DataFault::syntax(node.span.start, "a data file holds one YAML document"));
            }
            None => root = Some(node),
        }
    }
    Ok(root.unwrap_or(Node { span: 0..0, kind: NodeKind::Null }))
}

/// The parser's message, short of any name that it quotes: a bare secret that starts with `*` is read as an alias.
fn cause(error: &ScanError) -> String {
    match error.kind() {
        ErrorKind::UnknownAnchor | ErrorKind::MissingAnchorOrAliasName => {
            "an anchor or alias is unknown or malformed; quote text that starts with * or &".to_owned()
        }
        _ => error.info(),
    }
}

impl Weight {
    fn count(&mut self, child: Self, span: &Range<usize>) -> Result<()> {
        self.values += child.values;
        self.text += child.text;
        self.depth = self.depth.max(child.depth + 1);
        if self.values > MAX_VALUES || self.text > MAX_TEXT {
            let limits = format!("{MAX_VALUES} values or {} MiB", MAX_TEXT >> 20);
            return Err(DataFault::syntax(
                span.start,
                format!("with its aliases expanded, the file has more than {limits}"),
            ));
        }
        Ok(())
    }
}

/// Pairs names with values, and applies `<<`: the map's own entries win, then those merged first.
fn map(children: Vec<Node>) -> Result<NodeKind> {
    let (mut entries, mut merged) = (Vec::new(), Vec::new());
    let mut children = children.into_iter();
    while let (Some(name), Some(value)) = (children.next(), children.next()) {
        match name.kind {
            NodeKind::Bare(word) if &*word == "<<" => {
                let maps = if let NodeKind::List(maps) = &value.kind { maps } else { std::slice::from_ref(&value) };
                for map in maps {
                    merged.extend_from_slice(map.entries().map_err(DataFault::near_secrets)?);
                }
            }
            NodeKind::Bare(text) | NodeKind::Text(text) => {
                entries.push(Entry { name: text, name_span: name.span, value })
            }
            _ => return Err(DataFault::syntax(name.span.start, "a name must be text; quote it")),
        }
    }
    tree::check_unique(&entries)?;
    if !merged.is_empty() {
        let mut seen: HashSet<_> = entries.iter().map(|entry| entry.name.clone()).collect();
        entries.extend(merged.into_iter().filter(|entry| seen.insert(entry.name.clone())));
    }
    Ok(NodeKind::Map(entries.into()))
}
