//! A parsed JSON or YAML document that remembers where each value was, and how it was spelled.

use std::collections::HashSet;
use std::ops::Range;
use std::rc::Rc;
use std::str::FromStr;

use serde_json::{Number, Value};

use crate::model::{CollectSorted, Labels, text};

/// Above the 128 levels that a server's JSON may have, so that any snapshot can be read.
pub const MAX_DEPTH: usize = 150;
/// Counted with every alias expanded.
pub const MAX_VALUES: usize = 4_000_000;

/// Cheap to clone, so an alias costs nothing until it is used.
#[derive(Clone)]
pub struct Node {
    /// In bytes. For a list or a map, just its start.
    pub span: Range<usize>,
    pub kind: NodeKind,
}

#[derive(Clone)]
pub enum NodeKind {
    Null,
    /// Without quotes: a number, a boolean, or in YAML any word. As text it stays as written, so `1.10` keeps its zero.
    Bare(Rc<str>),
    Text(Rc<str>),
    List(Rc<[Node]>),
    Map(Rc<[Entry]>),
}

#[derive(Clone)]
pub struct Entry {
    pub name: Rc<str>,
    pub name_span: Range<usize>,
    pub value: Node,
}

/// A mistake in the file. Its cause quotes no value.
pub struct DataFault {
    pub span: Range<usize>,
    pub cause: String,
    pub safe: Safe,
    /// The parser could not read the text.
    pub is_malformed: bool,
}

/// How much of the file may be shown with a fault.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Safe {
    /// The span is no secret, and neither is its line unless the file has secrets.
    Span,
    /// Nothing is known about the span.
    Unknown,
    /// The span is a name that means nothing here, so what follows it may be anything.
    Name,
}

pub type Result<T> = std::result::Result<T, DataFault>;

impl DataFault {
    pub fn new(span: &Range<usize>, cause: impl Into<String>) -> Self {
        Self { span: span.clone(), cause: cause.into(), safe: Safe::Span, is_malformed: false }
    }

    pub fn syntax(offset: usize, cause: impl Into<String>) -> Self {
        Self::new(&(offset..offset), cause).near_secrets()
    }

    pub fn malformed(offset: usize, language: &str, cause: &str) -> Self {
        Self { is_malformed: true, ..Self::syntax(offset, format!("not valid {language}: {cause}")) }
    }

    pub fn too_deep(offset: usize) -> Self {
        Self::syntax(offset, format!("lists and maps are nested more than {MAX_DEPTH} deep"))
    }

    pub fn near_secrets(self) -> Self {
        Self { safe: Safe::Unknown, ..self }
    }
}

/// Refuses a name that a map has twice, as one of its values would be lost.
pub fn check_unique(entries: &[Entry]) -> Result<()> {
    let mut seen = HashSet::with_capacity(entries.len());
    entries.iter().find(|entry| !seen.insert(&*entry.name)).map_or(Ok(()), |entry| Err(entry.twice().near_secrets()))
}

impl Entry {
    pub fn twice(&self) -> DataFault {
        DataFault::new(&self.name_span, "this name appears twice")
    }
}

impl Node {
    pub fn is_null(&self) -> bool {
        matches!(self.kind, NodeKind::Null)
    }

    pub fn fault(&self, cause: impl Into<String>) -> DataFault {
        DataFault::new(&self.span, cause)
    }

    fn expected(&self, wanted: &str) -> DataFault {
        let found = match self.kind {
            NodeKind::Null => "nothing",
            NodeKind::Bare(_) | NodeKind::Text(_) => "a single value",
            NodeKind::List(_) => "a list",
            NodeKind::Map(_) => "a map",
        };
        self.fault(format!("expected {wanted}, but found {found}"))
    }

    pub fn text(&self) -> Result<&str> {
        match &self.kind {
            NodeKind::Null => Ok(""),
            NodeKind::Bare(text) | NodeKind::Text(text) => Ok(text),
            _ => Err(self.expected("text")),
        }
    }

    pub fn string(&self) -> Result<String> {
        self.text().map(str::to_owned)
    }

    /// Quoted or not, and perhaps with a `.0` from a program that has only floats.
    pub fn number<T: FromStr>(&self, wanted: &str) -> Result<T> {
        let text = self.text().map_err(|_| self.expected(wanted))?.trim();
        text.strip_suffix(".0").unwrap_or(text).parse().map_err(|_| self.fault(format!("expected {wanted}")))
    }

    pub fn whole<T: FromStr>(&self) -> Result<T> {
        self.number("a whole number")
    }

    pub fn boolean(&self) -> Result<bool> {
        self.text()?.trim().to_ascii_lowercase().parse().map_err(|_| self.fault("expected true or false"))
    }

    pub fn list(&self) -> Result<&[Node]> {
        match &self.kind {
            NodeKind::Null => Ok(&[]),
            NodeKind::List(items) => Ok(items),
            _ => Err(self.expected("a list")),
        }
    }

    pub fn entries(&self) -> Result<&[Entry]> {
        match &self.kind {
            NodeKind::Null => Ok(&[]),
            NodeKind::Map(entries) => Ok(entries),
            _ => Err(self.expected("a map")),
        }
    }

    pub fn strings(&self) -> Result<Vec<String>> {
        self.list()?.iter().map(Self::string).collect()
    }

    pub fn labels(&self) -> Result<Labels> {
        let pairs = self.entries()?.iter().map(|entry| Ok((entry.name.to_string(), entry.value.string()?)));
        Ok(Labels::as_given(Some(pairs.collect::<Result<_>>()?)))
    }

    /// A map that may have only these fields, in any letter case and with or without `_` or `-` between words.
    pub fn fields(&self, known: &[&'static str]) -> Result<Fields<'_>> {
        let letters = |name: &str| name.replace(['_', '-', ' '], "").to_ascii_lowercase();
        let mut fields = Fields::default();
        for entry in self.entries()? {
            let exact = known.iter().find(|name| **name == &*entry.name);
            let Some(name) = exact.or_else(|| known.iter().find(|name| letters(name) == letters(&entry.name))) else {
                let mut hint = text::suggestion(&entry.name, known.iter().copied());
                if hint.is_empty() {
                    hint = format!("; the fields here are {}", known.join(", "));
                }
                let name: String = entry.name.chars().take(60).collect();
                let fault = DataFault::new(&entry.name_span, format!("unknown field {name:?}{hint}"));
                return Err(DataFault { safe: Safe::Name, ..fault });
            };
            if fields.0.iter().any(|(seen, _)| seen == name) {
                return Err(entry.twice());
            }
            fields.0.push((name, &entry.value));
        }
        Ok(fields)
    }

    /// Parts a map into the given `$` fields, which describe a thing, and the rest, which are its content.
    pub fn details(&self, known: &[&'static str]) -> Result<(Fields<'_>, Vec<&Entry>)> {
        let (mut details, mut rest) = (Fields::default(), Vec::new());
        for entry in self.entries()? {
            match known.iter().find(|name| **name == &*entry.name) {
                Some(name) => details.0.push((name, &entry.value)),
                None => rest.push(entry),
            }
        }
        Ok((details, rest))
    }

    /// A bare value is a number only if it would be printed back as it was written.
    pub fn value(&self) -> Value {
        match &self.kind {
            NodeKind::Null => Value::Null,
            NodeKind::Text(text) => Value::from(&**text),
            NodeKind::Bare(text) => {
                let whole = || text.parse::<i64>().map(Number::from).or_else(|_| text.parse::<u64>().map(Number::from));
                let float = text.parse().ok().and_then(Number::from_f64);
                match whole().ok().or(float).filter(|number| number.to_string() == **text) {
                    Some(number) => Value::Number(number),
                    None => text.parse().map_or_else(|_| Value::from(&**text), Value::Bool),
                }
            }
            NodeKind::List(items) => items.iter().map(Self::value).collect(),
            NodeKind::Map(entries) => Value::Object(
                entries.iter().map(|entry| (entry.name.to_string(), entry.value.value())).collect_sorted(),
            ),
        }
    }
}

/// The fields of a map. One that is null counts as left out.
#[derive(Default)]
pub struct Fields<'a>(Vec<(&'static str, &'a Node)>);

impl<'a> Fields<'a> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, name: &str) -> Option<&'a Node> {
        self.0.iter().find(|(known, node)| *known == name && !node.is_null()).map(|(_, node)| *node)
    }

    pub fn optional<T>(&self, name: &str, read: impl FnOnce(&'a Node) -> Result<T>) -> Result<Option<T>> {
        self.get(name).map(read).transpose()
    }

    pub fn or_default<T: Default>(&self, name: &str, read: impl FnOnce(&'a Node) -> Result<T>) -> Result<T> {
        Ok(self.optional(name, read)?.unwrap_or_default())
    }

    pub fn string(&self, name: &str) -> Result<String> {
        self.or_default(name, Node::string)
    }

    pub fn string_or(&self, name: &str, default: &str) -> Result<String> {
        Ok(self.optional(name, Node::text)?.unwrap_or(default).to_owned())
    }

    pub fn entries(&self, name: &str) -> Result<&'a [Entry]> {
        self.or_default(name, Node::entries)
    }

    pub fn each<T>(&self, name: &str, read: impl FnMut(&'a Node) -> Result<T>) -> Result<Vec<T>> {
        self.or_default(name, Node::list)?.iter().map(read).collect()
    }
}
