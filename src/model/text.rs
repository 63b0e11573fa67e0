//! Helpers for text that people write, and for telling them about it.

use std::borrow::Cow;
use std::fmt::{self, Write};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line} is not UTF-8 text")]
pub struct NotText {
    pub line: usize,
    pub column: usize,
}

/// The text of a file that a person saved: UTF-8, or what a byte order mark names. The mark is taken off.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, NotText> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    match malformed.then(|| text.find(char::REPLACEMENT_CHARACTER)).flatten().map(|at| position(&text, at)) {
        Some((line, column)) => Err(NotText { line, column }),
        None => Ok(text),
    }
}

/// The candidate that `word` most likely was meant to be, if any is close.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    let most = (word.chars().count() / 3).clamp(1, 3);
    candidates
        .into_iter()
        .map(|candidate| (strsim::damerau_levenshtein(&word, &candidate.to_lowercase()), candidate))
        .filter(|(distance, _)| *distance <= most)
        .min()
        .map(|(_, candidate)| candidate)
}

/// `; did you mean "NAME"?`, or nothing when no candidate is close.
pub fn suggestion<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    nearest(word, candidates).map_or_else(String::new, |near| format!("; did you mean \"{near}\"?"))
}

/// Whether `name` fits a pattern with `*`, `?` and `[a-z]`. A malformed pattern fits only itself.
pub fn glob_matches(pattern: &str, name: &str) -> bool {
    glob::Pattern::new(pattern).map_or(pattern == name, |pattern| pattern.matches(name))
}

/// Whether the name of a flag, a header or a variable suggests that its value is a credential.
pub fn names_credential(name: &str) -> bool {
    const LABELS: [&str; 8] = ["token", "secret", "pass", "pwd", "auth", "bearer", "credential", "key"];
    let name = name.to_ascii_lowercase();
    LABELS.iter().any(|label| name.contains(label))
}

/// The line and column of a byte offset, both counted from 1.
pub fn position(source: &str, offset: usize) -> (usize, usize) {
    let before = &source[..source.floor_char_boundary(offset)];
    let line_start = before.rfind('\n').map_or(0, |at| at + 1);
    (before.matches('\n').count() + 1, before[line_start..].chars().count() + 1)
}

/// Two lines that show a place in `source`: the text around it, and a caret beneath. Empty if there is no such line.
pub fn excerpt(source: &str, line: usize, column: usize) -> String {
    const WIDTH: usize = 100;
    let Some(text) = source.lines().nth(line.saturating_sub(1)) else { return String::new() };
    let skipped = column.saturating_sub(WIDTH * 3 / 4);
    let shown: String = text.chars().skip(skipped).take(WIDTH).map(|c| if c.is_control() { ' ' } else { c }).collect();
    let mut out = format!("{line:>4} | {}\n", shown.trim_end());
    let _ = write!(out, "     | {:>width$}", "^", width = column.max(1) - skipped);
    out
}

/// Writes ` name=value` for each qualifier that is set.
pub(super) fn write_qualifiers(f: &mut fmt::Formatter<'_>, qualifiers: &[(&str, &Option<String>)]) -> fmt::Result {
    qualifiers.iter().try_for_each(|(name, value)| value.as_ref().map_or(Ok(()), |value| write!(f, " {name}={value}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_byte_order_mark_names_the_encoding_and_is_taken_off() {
        for saved in [&b"a\xc5\xbe"[..], b"\xef\xbb\xbfa\xc5\xbe", b"\xff\xfea\0\x7e\x01", b"\xfe\xff\0a\x01\x7e"] {
            assert_eq!(decode(saved).unwrap(), "až");
        }
        assert_eq!(decode(b"a\nb\xe9"), Err(NotText { line: 2, column: 2 }));
    }

    #[test]
    fn only_a_close_name_is_suggested() {
        assert_eq!(nearest("servcie", ["key", "service", "services"]), Some("service"));
        assert_eq!(nearest("KEY", ["key", "env"]), Some("key"));
        assert_eq!(nearest("banana", ["key", "service"]), None);
    }

    #[test]
    fn a_place_is_counted_in_characters() {
        assert_eq!(position("a\nžž x", 7), (2, 4));
        assert_eq!(position("ab", 99), (1, 3));
        assert_eq!(excerpt("a\nžž x", 2, 4), "   2 | žž x\n     |    ^");
    }
}
