//! HCL 1 and JSON, read into entries that know their line. No error quotes the text, which may hold a token.

mod strings;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use self::strings::StringError;
use super::tree::{Entry, Origin, Value};
use super::words;
use crate::model::text;

const MAX_DEPTH: usize = 32;

/// Reads a config. As in HCL 1, it is JSON if it begins with `{`.
pub fn parse(name: &str, text: &str) -> Result<Vec<Entry>, String> {
    let line_end = if text.contains('\n') { "\r\n" } else { "\r" };
    let text = text.replace(line_end, "\n");
    let mut parser = Parser { name: name.into(), text: &text, at: 0, json: false, counted: (0, 1) };
    parser.document().map_err(|(offset, cause)| {
        let (line, column) = text::position(&text, offset);
        format!("{name}:{line}:{column}: {cause}")
    })
}

struct Parser<'a> {
    name: Arc<str>,
    text: &'a str,
    at: usize,
    json: bool,
    /// An offset, and its line.
    counted: (usize, usize),
}

impl<'a> Parser<'a> {
    fn document(&mut self) -> Result<Vec<Entry>, StringError> {
        self.json = self.peek()? == Some('{');
        let entries = if self.json { self.block(0)? } else { self.entries(0)? };
        match self.peek()? {
            None => Ok(entries),
            Some('}') => Err((self.at, "this } closes nothing")),
            Some(_) => Err((self.at, "there is more after the end of the JSON object")),
        }
    }

    fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }

    /// Passes spaces and comments, and shows the next character.
    fn peek(&mut self) -> Result<Option<char>, StringError> {
        loop {
            let rest = self.rest().trim_start();
            self.at = self.text.len() - rest.len();
            if rest.starts_with('#') || rest.starts_with("//") {
                self.at += rest.find('\n').unwrap_or(rest.len());
            } else if let Some(comment) = rest.strip_prefix("/*") {
                self.at += comment.find("*/").ok_or((self.at, "this comment is never closed"))? + 4;
            } else {
                return Ok(rest.chars().next());
            }
        }
    }

    fn take(&mut self, wanted: char) -> Result<bool, StringError> {
        let found = self.peek()? == Some(wanted);
        self.at += usize::from(found);
        Ok(found)
    }

    fn origin(&mut self) -> Origin {
        let (offset, line) = self.counted;
        self.counted = (self.at, line + self.text[offset..self.at].matches('\n').count());
        Origin::File { name: self.name.clone(), line: self.counted.1 }
    }

    /// Reads `{ ... }`, from its brace.
    fn block(&mut self, depth: usize) -> Result<Vec<Entry>, StringError> {
        let start = self.at;
        self.at += 1;
        let entries = self.entries(depth + 1)?;
        if self.take('}')? { Ok(entries) } else { Err((start, "this { is never closed")) }
    }

    fn entries(&mut self, depth: usize) -> Result<Vec<Entry>, StringError> {
        let mut entries = Vec::new();
        while !matches!(self.peek()?, None | Some('}')) {
            entries.push(self.entry(depth, false)?);
            if !self.take(',')? && self.json && !matches!(self.peek()?, None | Some('}')) {
                return Err((self.at, "expected a comma or }"));
            }
        }
        Ok(entries)
    }

    /// Reads `key = value` or `key { ... }`. In `key label { ... }` the label is a key inside the first.
    fn entry(&mut self, depth: usize, is_label: bool) -> Result<Entry, StringError> {
        self.check_depth(depth)?;
        let (start, origin) = (self.at, self.origin());
        let key = match self.peek()? {
            Some('"') => self.string()?,
            Some(c) if (c.is_alphabetic() || c == '_') && !self.json => self.word().to_owned(),
            _ if self.json => return Err((self.at, "expected a key in double quotes")),
            _ => return Err((self.at, "expected a key")),
        };
        let value = match self.peek()? {
            Some(':') if self.json => self.value_after_sign(depth)?,
            _ if self.json => return Err((self.at, "expected a colon after the key")),
            Some('=') if !is_label => self.value_after_sign(depth)?,
            Some('{') => Value::Block(self.block(depth)?),
            Some(c) if c == '"' || c.is_alphabetic() || c == '_' => match self.entry(depth + 1, true) {
                Err((_, NO_VALUE)) => return Err((start, NO_VALUE)),
                label => Value::Block(vec![label?]),
            },
            _ => return Err((start, NO_VALUE)),
        };
        Ok(Entry { key, value, origin })
    }

    fn check_depth(&self, depth: usize) -> Result<(), StringError> {
        if depth > MAX_DEPTH { Err((self.at, "blocks and lists can be nested at most 32 deep")) } else { Ok(()) }
    }

    fn value_after_sign(&mut self, depth: usize) -> Result<Value, StringError> {
        self.at += 1;
        self.value(depth)
    }

    fn value(&mut self, depth: usize) -> Result<Value, StringError> {
        self.check_depth(depth)?;
        let next = self.peek()?;
        let start = self.at;
        match next {
            Some('{') => self.block(depth).map(Value::Block),
            Some('[') => self.list(depth),
            Some('"') => self.string().map(Value::Text),
            Some('<') if !self.json => self.advance(strings::heredoc).map(Value::Text),
            Some('\'') => Err((start, "text goes in double quotes")),
            _ => match self.word() {
                "" => Err((start, "expected a value")),
                word if word.eq_ignore_ascii_case("true") => Ok(Value::Bool(true)),
                word if word.eq_ignore_ascii_case("false") => Ok(Value::Bool(false)),
                "null" => Ok(Value::Null),
                word if is_number(word) => Ok(Value::Number(word.to_owned())),
                _ if self.rest().starts_with('(') => Err((
                    start,
                    "a function such as file() is HCL 2, and this is HCL 1; give a template's file as source",
                )),
                word if word.starts_with("var.") || word.starts_with("local.") => {
                    Err((start, "only a Nomad job has variables and locals; put in the value"))
                }
                _ => Err((start, "expected a value; text and durations go in double quotes")),
            },
        }
    }

    fn list(&mut self, depth: usize) -> Result<Value, StringError> {
        let start = self.at;
        self.at += 1;
        let mut items = Vec::new();
        while !self.take(']')? {
            self.peek()?.ok_or((start, "this [ is never closed"))?;
            let is_heredoc = self.rest().starts_with('<');
            items.push(self.value(depth + 1)?);
            if !self.take(',')? && !is_heredoc && !matches!(self.peek()?, None | Some(']')) {
                return Err((self.at, "expected a comma or ]"));
            }
        }
        Ok(Value::List(items))
    }

    /// A name or a number.
    fn word(&mut self) -> &'a str {
        let rest = self.rest();
        let length = rest.find(|c: char| !c.is_alphanumeric() && !"_-.+".contains(c)).unwrap_or(rest.len());
        self.at += length;
        &rest[..length]
    }

    fn string(&mut self) -> Result<String, StringError> {
        self.advance(if self.json { strings::json } else { strings::quoted })
    }

    fn advance(&mut self, read: fn(&str) -> strings::Read) -> Result<String, StringError> {
        let (text, length) = read(self.rest()).map_err(|(offset, cause)| (self.at + offset, cause))?;
        self.at += length;
        Ok(text)
    }
}

const NO_VALUE: &str = "expected = or { after this key";

fn is_number(word: &str) -> bool {
    words::integer(word).is_ok() || (word.contains(['.', 'e', 'E']) && word.parse::<f64>().is_ok_and(f64::is_finite))
}
