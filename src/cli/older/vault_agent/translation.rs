//! Reads the Agent's blocks in each of the ways that HCL and JSON can write them, and collects what they come to.

use crate::config::tree::{Entry, Origin, Value};

/// The Agent's key, and becalm's.
pub type Renames = &'static [(&'static str, &'static str)];

/// The keys that take a duration, which for the Agent may be a number of seconds or of days.
const DURATIONS: [&str; 5] =
    ["min_backoff", "max_backoff", "wrap_ttl", "static_secret_render_interval", "log_rotate_duration"];

#[derive(Clone, Copy, Default)]
pub struct Block<'a> {
    /// The entry that holds it. Unset for the top level, and for a block that is not there.
    pub start: Option<&'a Entry>,
    pub entries: &'a [Entry],
}

impl<'a> Block<'a> {
    pub fn top(entries: &'a [Entry]) -> Self {
        Self { start: None, entries }
    }

    pub fn all(&self, key: &str) -> impl DoubleEndedIterator<Item = &'a Entry> {
        self.entries.iter().filter(move |entry| entry.is(key) && !entry.value.is_blank())
    }

    pub fn get(&self, key: &str) -> Option<&'a Entry> {
        self.all(key).next_back()
    }

    pub fn text(&self, key: &str) -> Option<&'a str> {
        self.get(key)?.value.scalar().ok()
    }

    /// Where it begins. The blocks of a JSON list have one entry between them.
    pub fn origin(&self, start: &Entry) -> Origin {
        let first = self.entries.first().filter(|_| matches!(start.value, Value::List(_)));
        first.unwrap_or(start).origin.clone()
    }
}

#[derive(Default)]
pub struct Translation {
    entries: Vec<Entry>,
    warnings: Vec<String>,
    mistakes: Vec<String>,
}

impl Translation {
    pub fn finish(self) -> Result<(Vec<Entry>, Vec<String>), String> {
        if self.has_mistakes() { Err(self.mistakes.join("\n")) } else { Ok((self.entries, self.warnings)) }
    }

    pub fn has_mistakes(&self) -> bool {
        !self.mistakes.is_empty()
    }

    pub fn refuse(&mut self, entry: &Entry, cause: &str) {
        self.mistakes.push(about(entry, cause));
    }

    pub fn push(&mut self, entry: Entry) {
        self.entries.push(entry);
    }

    /// Sets becalm's key at `path`, on account of the Agent's entry `from`.
    pub fn set(&mut self, path: &str, value: Value, from: &Entry) {
        self.push(Entry::nested(path, value, from.origin.clone()));
    }

    /// What becalm's `key` in `block` has been set to.
    pub fn text_of(&self, block: &str, key: &str) -> Option<String> {
        self.entries.iter().rev().filter(|entry| entry.is(block)).find_map(|entry| match &entry.value {
            Value::Block(body) => Block::top(body).text(key).map(str::to_owned),
            _ => None,
        })
    }

    pub fn rename(&mut self, block: &Block, renames: Renames, others: &[&str]) {
        let renamed = self.renamed(block, renames, others);
        self.entries.extend(renamed);
    }

    /// The entries of `block` under becalm's keys. The Agent passes over a key that it does not know, so a key that is
    /// in neither `renames` nor `others` only gets a warning.
    pub fn renamed(&mut self, block: &Block, renames: Renames, others: &[&str]) -> Vec<Entry> {
        let mut renamed = Vec::new();
        for entry in block.entries.iter().filter(|entry| !entry.value.is_blank()) {
            if let Some((key, path)) = renames.iter().find(|(key, _)| entry.is(key)) {
                let value = DURATIONS.contains(key).then(|| whole_duration(&entry.value)).flatten();
                renamed.push(Entry::nested(path, value.unwrap_or_else(|| entry.value.clone()), entry.origin.clone()));
            } else if !others.iter().any(|key| entry.is(key)) {
                self.warnings.push(about(entry, "has no effect in becalm"));
            }
        }
        renamed
    }

    pub fn blocks<'a>(&mut self, outer: &Block<'a>, key: &str) -> Vec<Block<'a>> {
        outer.all(key).flat_map(|entry| self.bodies(entry)).collect()
    }

    fn bodies<'a>(&mut self, entry: &'a Entry) -> Vec<Block<'a>> {
        let values = if let Value::List(items) = &entry.value { items } else { std::slice::from_ref(&entry.value) };
        let mut bodies = Vec::new();
        for value in values {
            match value {
                Value::Block(entries) => bodies.push(Block { start: Some(entry), entries }),
                _ => self.refuse(entry, "must be a block"),
            }
        }
        bodies
    }

    /// The blocks of `key "label" { ... }`, each with its label.
    pub fn labelled<'a>(&mut self, entry: &'a Entry) -> Vec<(&'a str, Block<'a>)> {
        let labels = self.bodies(entry).into_iter().flat_map(|body| body.entries);
        labels.flat_map(|label| self.bodies(label).into_iter().map(|body| (label.key.as_str(), body))).collect()
    }

    /// The blocks called `key`, each with its type, which is its key `type` or else its label.
    pub fn typed<'a>(&mut self, outer: &Block<'a>, key: &str) -> Vec<(String, Block<'a>)> {
        let mut typed = Vec::new();
        for body in self.blocks(outer, key) {
            if let Some(kind) = body.text("type") {
                typed.push((kind.to_lowercase(), body));
            } else if body.entries.is_empty() || body.get("config").is_some() {
                body.start.into_iter().for_each(|start| self.refuse(start, "needs a type"));
            } else {
                for label in body.entries {
                    let kind = |inner: &Block| inner.text("type").unwrap_or(&label.key).to_lowercase();
                    let inner = self.bodies(label).into_iter();
                    typed.extend(inner.map(|inner| (kind(&inner), Block { start: body.start, ..inner })));
                }
            }
        }
        typed
    }
}

fn about(entry: &Entry, remark: &str) -> String {
    format!("{}: {:.60}: {remark}", entry.origin, entry.key.escape_debug().to_string())
}

/// For a number of seconds or days. Zero asks for the default.
fn whole_duration(value: &Value) -> Option<Value> {
    let text = value.scalar().ok()?.trim();
    let (number, unit) = text.strip_suffix('d').map_or((text, 1), |days| (days, 86_400));
    let seconds = number.parse::<u64>().ok()?.checked_mul(unit)?;
    Some(if seconds == 0 { Value::Null } else { Value::Text(format!("{seconds}s")) })
}
