//! Reads typed settings from entries. A key is known because something asks for it: the rest are reported.

use std::cell::{Cell, RefCell};
use std::path::PathBuf;
use std::time::Duration;

use super::paths::PathVariables;
use super::tree::{Entry, Origin, Value};
use super::{Mistakes, Token, duration, words};
use crate::model::text;

const MAX_MISTAKES_SHOWN: usize = 10;

/// What reading has found to say.
#[derive(Default)]
pub struct Diagnostics {
    pub variables: PathVariables,
    unknown: RefCell<Vec<String>>,
    mistakes: RefCell<Vec<String>>,
    warnings: RefCell<Vec<String>>,
    in_flag: Cell<bool>,
    /// The path of every key that was asked for.
    #[cfg(test)]
    pub asked: RefCell<std::collections::BTreeSet<String>>,
}

impl Diagnostics {
    pub fn new(variables: PathVariables) -> Self {
        Self { variables, ..Self::default() }
    }

    /// The warnings, or else the mistakes. A misspelt key causes other mistakes, so it hides them.
    pub fn finish(self) -> Result<Vec<String>, Mistakes> {
        let unknown = self.unknown.into_inner();
        let mut mistakes = if unknown.is_empty() { self.mistakes.into_inner() } else { unknown };
        mistakes.dedup();
        if mistakes.is_empty() {
            return Ok(self.warnings.into_inner());
        }
        let hidden = mistakes.len().saturating_sub(MAX_MISTAKES_SHOWN);
        mistakes.truncate(MAX_MISTAKES_SHOWN);
        mistakes.extend((hidden > 0).then(|| format!("and {hidden} more")));
        Err(Mistakes { message: mistakes.join("\n"), in_flag: self.in_flag.get() })
    }
}

/// One block, merged from every place that sets it. A value that can't be read is reported and counts as unset.
pub struct Section<'a> {
    /// Empty, or the names of the blocks that lead here, each followed by a dot.
    path: String,
    start: Option<&'a Origin>,
    entries: Vec<&'a Entry>,
    asked: RefCell<Vec<&'static str>>,
    report: &'a Diagnostics,
}

impl<'a> Section<'a> {
    pub fn read<T>(entries: &'a [Entry], report: &'a Diagnostics, read: impl FnOnce(&Self) -> T) -> T {
        let entries = entries.iter().collect();
        Self { path: String::new(), start: None, entries, asked: RefCell::default(), report }.visit(read)
    }

    fn visit<T>(mut self, read: impl FnOnce(&Self) -> T) -> T {
        self.entries.retain(|entry| !matches!(entry.value, Value::Null));
        let result = read(&self);
        let asked = self.asked.borrow();
        let mut unknown = self.report.unknown.borrow_mut();
        for entry in self.entries.iter().filter(|entry| !asked.iter().any(|key| entry.is(key))) {
            let key: String = entry.key.chars().take(60).flat_map(char::escape_debug).collect();
            let place = self.path.strip_suffix('.').map_or_else(String::new, |block| format!(" in {block}"));
            let shown = unknown.len() < MAX_MISTAKES_SHOWN;
            let near = if shown { text::suggestion(&key, asked.iter().copied()) } else { String::new() };
            unknown.push(format!("{}: unknown key \"{key}\"{place}{near}", entry.origin));
        }
        result
    }

    fn all(&self, key: &'static str) -> Vec<&'a Entry> {
        #[cfg(test)]
        self.report.asked.borrow_mut().insert(format!("{}{key}", self.path));
        self.asked.borrow_mut().push(key);
        self.entries.iter().copied().filter(|entry| entry.is(key)).collect()
    }

    /// The entry that decides `key`. Empty text unsets a key, and leaves it to its variable.
    fn deciding(&self, key: &'static str) -> Option<&'a Entry> {
        let mut all = self.all(key);
        if all.last()?.value.is_blank() {
            all.retain(|entry| entry.origin.is_variable());
        }
        all.pop()
    }

    pub fn origin(&self, key: &'static str) -> Option<&'a Origin> {
        self.deciding(key).map(|entry| &entry.origin)
    }

    /// Whether a file or a flag sets `key`.
    pub fn has(&self, key: &'static str) -> bool {
        self.origin(key).is_some_and(|origin| !origin.is_variable())
    }

    /// Whether a file or a flag sets anything here.
    pub fn has_any(&self) -> bool {
        self.entries.iter().any(|entry| !entry.origin.is_variable() && !entry.value.is_blank())
    }

    /// Where the block begins.
    pub fn start(&self) -> Option<&'a Origin> {
        self.start
    }

    /// Of keys that set the same thing, the one that was set last, or the first if none is set.
    pub fn latest(&self, first: &'static str, second: &'static str) -> &'static str {
        let place = |key| {
            let entry = self.deciding(key)?;
            self.entries.iter().position(|other| std::ptr::eq(*other, entry))
        };
        if place(second) > place(first) { second } else { first }
    }

    /// The last value of `key`, even if it is empty.
    pub fn value<T>(&self, key: &'static str, parse: impl FnOnce(&Value) -> Result<T, String>) -> Option<T> {
        let entry = self.all(key).pop()?;
        self.checked(entry, parse(&entry.value))
    }

    pub fn parsed<T>(&self, key: &'static str, parse: impl FnOnce(&str) -> Result<T, String>) -> Option<T> {
        let entry = self.deciding(key)?;
        self.checked(entry, entry.value.scalar().and_then(parse))
    }

    pub fn text(&self, key: &'static str) -> Option<String> {
        self.parsed(key, words::plain)
    }

    pub fn path(&self, key: &'static str) -> Option<PathBuf> {
        self.path_text(key).map(PathBuf::from)
    }

    /// A path, with its variables filled in.
    pub fn path_text(&self, key: &'static str) -> Option<String> {
        self.parsed(key, |text| words::plain(&self.report.variables.expand(text)?))
    }

    pub fn token(&self, key: &'static str) -> Option<Token> {
        self.text(key).map(|text| Token::new(text.trim()))
    }

    pub fn switch(&self, key: &'static str) -> Option<bool> {
        self.parsed(key, words::switch)
    }

    pub fn duration(&self, key: &'static str) -> Option<Duration> {
        self.parsed(key, duration::parse)
    }

    /// The items of every entry for `key`, joined. In a file, text with commas is a list too.
    pub fn list<T>(&self, key: &'static str, parse: impl Fn(&str) -> Result<T, String>) -> Vec<T> {
        let items = |entry: &'a Entry| match (&entry.value, &entry.origin) {
            (Value::List(items), _) => items.iter().map(|item| item.scalar().and_then(&parse)).collect(),
            (Value::Text(text), Origin::File { .. }) => text.split_terminator(',').map(&parse).collect(),
            (value, _) => value.scalar().and_then(&parse).map(|item| vec![item]),
        };
        self.all(key).into_iter().filter_map(|entry| self.checked(entry, items(entry))).flatten().collect()
    }

    /// Reads every block called `key` as one. `read` is called even if there is none.
    pub fn block<T>(&self, key: &'static str, read: impl FnOnce(&Self) -> T) -> T {
        self.merged(key, self.all(key), read)
    }

    /// Reads each block called `key` by itself.
    pub fn blocks<T>(&self, key: &'static str, read: impl Fn(&Self) -> Option<T>) -> Vec<T> {
        let bodies = self.all(key).into_iter().flat_map(|entry| self.bodies(entry));
        bodies.filter_map(|(start, body)| self.inner(key, Some(start), body.iter().collect()).visit(&read)).collect()
    }

    /// Reads a key that is a block, or text that stands for all of it.
    pub fn block_or_text<T>(
        &self,
        key: &'static str,
        read: impl FnOnce(&Self) -> Option<T>,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Option<T> {
        let mut all = self.all(key);
        let text_is_last = all.last().is_some_and(|entry| entry.value.scalar().is_ok());
        all.retain(|entry| entry.value.scalar().is_err());
        let from_blocks = self.merged(key, all, read);
        if text_is_last { self.parsed(key, parse) } else { from_blocks }
    }

    fn merged<T>(&self, key: &str, entries: Vec<&'a Entry>, read: impl FnOnce(&Self) -> T) -> T {
        let start = entries.last().map(|entry| &entry.origin);
        let inner = entries.into_iter().flat_map(|entry| self.bodies(entry)).flat_map(|(_, body)| body).collect();
        self.inner(key, start, inner).visit(read)
    }

    /// JSON writes repeated blocks as a list.
    fn bodies(&self, entry: &'a Entry) -> Vec<(&'a Origin, &'a [Entry])> {
        let body = |value: &'a Value| match value {
            Value::Block(body) => Ok(body.as_slice()),
            _ => Err(format!("is a block, as in {} {{ ... }}", entry.key)),
        };
        let listed = |body: &'a [Entry]| (body.first().map_or(&entry.origin, |first| &first.origin), body);
        let bodies = match &entry.value {
            Value::List(items) => items.iter().map(|item| body(item).map(listed)).collect(),
            value => body(value).map(|body| vec![(&entry.origin, body)]),
        };
        self.checked(entry, bodies).unwrap_or_default()
    }

    fn inner(&self, key: &str, start: Option<&'a Origin>, entries: Vec<&'a Entry>) -> Self {
        Self { path: format!("{}{key}.", self.path), start, entries, asked: RefCell::default(), report: self.report }
    }

    fn checked<T>(&self, entry: &Entry, result: Result<T, String>) -> Option<T> {
        if result.is_err() && matches!(entry.origin, Origin::Flag(_)) {
            self.report.in_flag.set(true);
        }
        result.map_err(|cause| self.report.mistakes.borrow_mut().push(self.about(entry, &cause))).ok()
    }

    fn about(&self, entry: &Entry, remark: &str) -> String {
        match &entry.origin {
            origin @ Origin::File { .. } => format!("{origin}: {}{}: {remark}", self.path, entry.key),
            origin => format!("{origin}: {remark}"),
        }
    }

    /// Reports a mistake in `key`, if it is set.
    pub fn refuse(&self, key: &'static str, cause: &str) {
        self.report.mistakes.borrow_mut().extend(self.deciding(key).map(|entry| self.about(entry, cause)));
    }

    /// Reports a mistake in the block as a whole.
    pub fn refuse_block(&self, cause: &str) {
        self.report.mistakes.borrow_mut().push(self.about_block(cause));
    }

    pub fn warn_block(&self, remark: &str) {
        self.report.warnings.borrow_mut().push(self.about_block(remark));
    }

    fn about_block(&self, remark: &str) -> String {
        self.start.map_or_else(|| remark.to_owned(), |start| format!("{start}: {remark}"))
    }

    /// Warns that `key` has no effect, if a file or a flag sets it.
    pub fn unused(&self, key: &'static str, reason: &str) {
        if let Some(entry) = self.deciding(key).filter(|entry| !entry.origin.is_variable()) {
            self.report.warnings.borrow_mut().push(self.about(entry, &format!("has no effect: {reason}")));
        }
    }
}
