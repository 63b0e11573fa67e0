//! JSON for people: fields in the order given, and whatever is short on one line.

use serde_json::Value;

use crate::model::Labels;

const WIDTH: usize = 116;

pub enum Json {
    /// As it is printed.
    Scalar(String),
    List(Vec<Json>),
    Map(Vec<(String, Json)>),
}

impl Json {
    pub fn map<K: Into<String>>(entries: impl IntoIterator<Item = (K, Self)>) -> Self {
        Self::Map(entries.into_iter().map(|(name, value)| (name.into(), value)).collect())
    }

    pub fn of(value: impl serde::Serialize) -> Self {
        serde_json::to_value(value).unwrap_or_default().into()
    }

    /// Adds a field to a map, unless it has that one.
    pub fn with(mut self, name: &str, value: Self) -> Self {
        if let Self::Map(entries) = &mut self
            && entries.iter().all(|(known, _)| known != name)
        {
            entries.push((name.to_owned(), value));
        }
        self
    }

    /// Adds a field, unless a reader would assume that value.
    pub fn unless<T: serde::Serialize + PartialEq + ?Sized>(self, name: &str, value: &T, assumed: &T) -> Self {
        if value == assumed { self } else { self.with(name, Self::of(value)) }
    }

    pub fn unless_default<T: serde::Serialize + PartialEq + Default>(self, name: &str, value: &T) -> Self {
        self.unless(name, value, &T::default())
    }

    pub fn labels(self, name: &str, labels: &Labels) -> Self {
        if labels.is_given() { self.with(name, Self::of(labels)) } else { self }
    }

    pub fn unless_empty(self, name: &str, value: Self) -> Self {
        if value.children().next().is_none() { self } else { self.with(name, value) }
    }

    pub fn print(&self) -> String {
        let mut out = String::new();
        self.write(&mut out, 0, 0);
        out + "\n"
    }

    fn children(&self) -> impl Iterator<Item = (Option<&str>, &Self)> {
        let (items, entries): (&[Self], &[(String, Self)]) = match self {
            Self::Scalar(_) => (&[], &[]),
            Self::List(items) => (items, &[]),
            Self::Map(entries) => (&[], entries),
        };
        items.iter().map(|item| (None, item)).chain(entries.iter().map(|(name, value)| (Some(&**name), value)))
    }

    /// What is left of `room` after printing this on one line.
    fn fit(&self, room: usize) -> Option<usize> {
        let own = if let Self::Scalar(text) = self { text.len() } else { 0 };
        self.children().try_fold(room.checked_sub(own)?, |room, (name, child)| {
            child.fit(room.checked_sub(name.map_or(2, |name| name.len() + 6))?)
        })
    }

    fn write(&self, out: &mut String, depth: usize, taken: usize) {
        let (open, close) = match self {
            Self::Scalar(text) => return out.push_str(text),
            Self::List(_) => ('[', ']'),
            Self::Map(_) => ('{', '}'),
        };
        // The sections, and the entries of each, always get lines of their own, which keeps diffs small.
        let one_line =
            self.children().next().is_none() || (depth > 1 && self.fit(WIDTH.saturating_sub(taken)).is_some());
        let break_line = |out: &mut String, depth: usize| {
            out.push('\n');
            out.extend(std::iter::repeat_n("  ", depth));
        };
        out.push(open);
        for (index, (name, child)) in self.children().enumerate() {
            if index > 0 {
                out.push_str(if one_line { ", " } else { "," });
            }
            if !one_line {
                break_line(out, depth + 1);
            }
            let label = name.map_or_else(String::new, |name| format!("{}: ", Value::from(name)));
            out.push_str(&label);
            child.write(out, depth + 1, if one_line { 0 } else { 2 * (depth + 1) + label.len() });
        }
        if !one_line {
            break_line(out, depth);
        }
        out.push(close);
    }
}

impl From<Value> for Json {
    fn from(value: Value) -> Self {
        match value {
            Value::Array(items) => Self::List(items.into_iter().map(Self::from).collect()),
            Value::Object(entries) => Self::map(entries.into_iter().map(|(name, value)| (name, value.into()))),
            scalar => Self::Scalar(scalar.to_string()),
        }
    }
}
