//! From the bytes of a data file to its store, or to a message that shows the mistake and no secret.

use std::borrow::Cow;
use std::path::Path;

use super::store::Store;
use super::tree::{Fault, Node, Result, Safe};
use super::{json, sections, yaml};
use crate::model::text;

/// A file with none of these, in any letter case, has no section of secrets.
const SECRET_WORDS: [&str; 4] = ["secret", "variable", "vault", "private"];

pub fn load(path: &Path, bytes: &[u8]) -> std::result::Result<Store, String> {
    let file = path.display();
    let source = decode(bytes).map_err(|line| format!("{file}:{line}: the text is not UTF-8; save it as that"))?;
    let empty = || format!("{file}: the data file is empty; write {{}} for one with no data");
    if source.trim().is_empty() {
        return Err(empty());
    }
    let store = parse(path, &source).and_then(|root| (!root.is_null()).then(|| sections::store(&root)).transpose());
    let store = store.map_err(|fault| {
        let (line, column) = text::position(&source, fault.span.start);
        let hint = if fault.cause.starts_with("not valid") { hint(&source, fault.span.start) } else { "" };
        format!("{file}:{line}:{column}: {}{hint}{}", fault.cause, excerpt(&source, &fault, line, column))
    });
    store?.ok_or_else(empty)
}

/// UTF-8, or UTF-16 with a byte order mark, as PowerShell writes it. The error is a line number.
fn decode(bytes: &[u8]) -> std::result::Result<Cow<'_, str>, usize> {
    let wide = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let units = bytes.as_chunks().0.iter().copied().map(unit);
        char::decode_utf16(units).collect::<std::result::Result<String, _>>().map(Cow::from).map_err(|_| 1)
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => wide(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => wide(rest, u16::from_be_bytes),
        _ => match str::from_utf8(bytes) {
            Ok(text) => Ok(text.trim_start_matches('\u{feff}').into()),
            Err(error) => Err(bytes[..error.valid_up_to()].split(|byte| *byte == b'\n').count()),
        },
    }
}

fn parse(path: &Path, source: &str) -> Result<Node> {
    let is = |extension: &str| path.extension().is_some_and(|own| own.eq_ignore_ascii_case(extension));
    if is("json") {
        json::parse(source)
    } else if source.trim_start().starts_with('{') {
        // JSON is nearly all YAML, but not quite.
        json::parse(source)
            .or_else(|fault| yaml::parse(source).map_err(|other| if is("yaml") || is("yml") { other } else { fault }))
    } else {
        yaml::parse(source)
    }
}

/// Names the slips that a parser's message does not, or that can't be seen.
fn hint(source: &str, offset: usize) -> &'static str {
    let (before, after) = source.split_at(source.floor_char_boundary(offset));
    let mut lines_so_far = before.rsplit('\n').take(2).chain(after.lines().next());
    if after.starts_with("```") {
        "; remove the Markdown fence"
    } else if after.starts_with(['/', '#']) {
        "; JSON has no comments, but YAML does"
    } else if after.starts_with(['}', ']']) && before.trim_end().ends_with(',') {
        "; remove the comma before the closing bracket"
    } else if lines_so_far.any(|line| line.contains('\u{a0}')) {
        "; there is a no-break space on this line or the one before"
    } else {
        ""
    }
}

/// The line of the fault, after a line break. Where that may hold a secret, only what is known to be none.
fn excerpt(source: &str, fault: &Fault, line: usize, column: usize) -> String {
    let lower = source.to_ascii_lowercase();
    let has_secrets = SECRET_WORDS.iter().any(|word| lower.contains(word));
    let span = source.get(fault.span.clone()).unwrap_or_default().lines().next().unwrap_or_default();
    let shown = match fault.safe {
        Safe::Span | Safe::Unknown if !has_secrets => text::excerpt(source, line, column),
        Safe::Unknown => return " (the line is not shown, as the file may hold secrets)".to_owned(),
        Safe::Span | Safe::Name if span.is_empty() => String::new(),
        Safe::Span | Safe::Name => {
            let start = source[..fault.span.start].rfind('\n').map_or(0, |at| at + 1);
            let before = &source[start..fault.span.start];
            let before = if has_secrets { &" ".repeat(column - 1) } else { before };
            text::excerpt(&["\n".repeat(line - 1).as_str(), before, span].concat(), line, column)
        }
    };
    if shown.is_empty() { shown } else { format!("\n{shown}") }
}
