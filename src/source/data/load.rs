//! From the bytes of a data file to its store, or to a message that shows the mistake and no secret.

use std::path::Path;

use super::store::Store;
use super::tree::{DataFault, Node, Result, Safe};
use super::{json, sections, yaml};
use crate::model::text;

/// A file with none of these, in any letter case, has no section of secrets.
const SECRET_WORDS: [&str; 4] = ["secret", "variable", "vault", "private"];

pub fn load(path: &Path, bytes: &[u8]) -> std::result::Result<Store, String> {
    let file = path.display();
    let source =
        text::decode(bytes).map_err(|at| format!("{file}:{}: the text is not UTF-8; save it as that", at.line))?;
    let empty = || format!("{file}: the data file is empty; write {{}} for one with no data");
    if source.trim().is_empty() {
        return Err(empty());
    }
    let store = parse(path, &source).and_then(|root| (!root.is_null()).then(|| sections::store(&root)).transpose());
    let store = store.map_err(|fault| {
        let (line, column) = text::position(&source, fault.span.start);
        let hint = if fault.is_malformed { hint(&source, fault.span.start) } else { "" };
        format!("{file}:{line}:{column}: {}{hint}{}", fault.cause, excerpt(&source, &fault, line, column))
    });
    store?.ok_or_else(empty)
}

/// YAML 1.2 also reads JSON, but for a few control characters. So it gets every file that is not plainly JSON.
fn parse(path: &Path, source: &str) -> Result<Node> {
    let only_in_json = |c| matches!(c, '\u{7f}'..='\u{84}' | '\u{86}'..='\u{9f}' | '\u{fffe}' | '\u{ffff}');
    let is_json = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json"))
        || source.trim_start().starts_with('{') && source.contains(only_in_json);
    if is_json { json::parse(source) } else { yaml::parse(source) }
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
fn excerpt(source: &str, fault: &DataFault, line: usize, column: usize) -> String {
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
