//! JSON to a tree. serde_json checks the syntax and decodes strings; it keeps no positions, so those are found here.

use std::ops::Range;
use std::rc::Rc;

use super::tree::{self, DataFault, Entry, MAX_DEPTH, MAX_VALUES, Node, NodeKind, Result};

pub fn parse(source: &str) -> Result<Node> {
    if let Err(error) = serde_json::from_str::<serde::de::IgnoredAny>(source) {
        let line_start: usize = source.split_inclusive('\n').take(error.line().saturating_sub(1)).map(str::len).sum();
        return Err(syntax(source.floor_char_boundary(line_start + error.column().saturating_sub(1)), &error));
    }
    Scanner { source, at: 0, values: 0 }.node(0)
}

fn syntax(offset: usize, error: &serde_json::Error) -> DataFault {
    let message = error.to_string();
    let cause =
        message.split(" at line ").next().unwrap_or_default().replace("EOF while parsing", "the file ends inside");
    DataFault::malformed(offset, "JSON", &cause)
}

/// Walks text that is known to be valid.
struct Scanner<'a> {
    source: &'a str,
    at: usize,
    values: usize,
}

impl Scanner<'_> {
    /// Moves to the next value or closing bracket.
    fn peek(&mut self) -> Option<u8> {
        self.skip(|byte| byte.is_ascii_whitespace() || matches!(byte, b',' | b':'));
        self.source.as_bytes().get(self.at).copied()
    }

    fn skip(&mut self, mut wanted: impl FnMut(u8) -> bool) {
        self.at += self.source.as_bytes().iter().skip(self.at).take_while(|byte| wanted(**byte)).count();
    }

    /// Steps over the closing bracket, if that is what comes next.
    fn closes(&mut self) -> bool {
        let closes = matches!(self.peek(), None | Some(b']' | b'}'));
        self.at += usize::from(closes);
        closes
    }

    fn node(&mut self, depth: usize) -> Result<Node> {
        let first = self.peek();
        let start = self.at;
        self.values += 1;
        if depth > MAX_DEPTH {
            return Err(DataFault::too_deep(start));
        } else if self.values > MAX_VALUES {
            return Err(DataFault::syntax(start, format!("the file has more than {MAX_VALUES} values")));
        }
        let kind = match first {
            Some(b'[') => {
                self.at += 1;
                let mut items = Vec::new();
                while !self.closes() {
                    items.push(self.node(depth + 1)?);
                }
                return Ok(Node { span: start..start + 1, kind: NodeKind::List(items.into()) });
            }
            Some(b'{') => {
                self.at += 1;
                let mut entries = Vec::new();
                while !self.closes() {
                    let (name_span, name) = self.string()?;
                    entries.push(Entry { name, name_span, value: self.node(depth + 1)? });
                }
                tree::check_unique(&entries)?;
                return Ok(Node { span: start..start + 1, kind: NodeKind::Map(entries.into()) });
            }
            Some(b'"') => NodeKind::Text(self.string()?.1),
            _ => {
                self.skip(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'-' | b'.'));
                match self.source.get(start..self.at).unwrap_or_default() {
                    "null" => NodeKind::Null,
                    word => NodeKind::Bare(word.into()),
                }
            }
        };
        Ok(Node { span: start..self.at, kind })
    }

    fn string(&mut self) -> Result<(Range<usize>, Rc<str>)> {
        let start = self.at;
        self.at += 1;
        let mut escaped = false;
        self.skip(|byte| {
            let goes_on = escaped || byte != b'"';
            escaped = !escaped && byte == b'\\';
            goes_on
        });
        self.at += 1;
        let quoted = self.source.get(start..self.at).unwrap_or_default();
        let text: String = serde_json::from_str(quoted).map_err(|error| syntax(start, &error))?;
        Ok((start..self.at, text.into()))
    }
}
