//! Chooses how a string is written in YAML, and writes it.

use std::fmt::Write;
use std::sync::LazyLock;

use regex::Regex;

use super::resolve::resolve;
use super::write::Writer;
use crate::template::go::lang::Result;
use crate::template::go::lang::limits::check_bytes;

/// A line is folded at the first space beyond this column.
const WIDTH: usize = 80;

#[derive(Clone, Copy, PartialEq)]
enum Style {
    Plain,
    Single,
    Double,
    Literal,
}

fn is_printable(c: char) -> bool {
    matches!(c, '\n' | ' '..='~' | '\u{a0}'..='\u{fffd}') && !matches!(c, '\u{2028}' | '\u{2029}' | '\u{feff}')
}

/// Whether a reader would take the bare text for a date, or for a number in base 60.
fn is_date_or_clock(text: &str) -> bool {
    static SHAPE: LazyLock<Option<Regex>> = LazyLock::new(|| {
        let date = "[0-9]{4}-(0?[1-9]|1[0-2])-(0?[1-9]|[12][0-9]|3[01])";
        let time = "[0-9]{1,2}:[0-9]{1,2}:[0-9]{1,2}([.,][0-9]+)?";
        let base_60 = r"[-+]?[0-9][0-9_]*(:[0-5]?[0-9])+(\.[0-9_]*)?";
        Regex::new(&format!("^({date}([Tt]{time}(Z|[-+][0-9]{{2}}:[0-9]{{2}})| +{time})?|{base_60})$")).ok()
    });
    text.starts_with(|c: char| c.is_ascii_digit() || c == '+' || c == '-')
        && text.contains([':', '-'])
        && SHAPE.as_ref().is_some_and(|shape| shape.is_match(text))
}

/// Most keys and values are such, and are written as they are.
fn is_word(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-' | b'.' | b'/'))
        && resolve(text).is_none()
}

fn style(text: &str) -> Style {
    if !text.chars().all(is_printable) {
        return Style::Double;
    }
    if text.contains('\n') {
        return if text.contains(" \n") || text.ends_with(' ') { Style::Double } else { Style::Literal };
    }
    if resolve(text).is_some() || is_date_or_clock(text) {
        return Style::Double;
    }
    let looks_like_syntax = text.starts_with(|c| " #,[]{}&*!|>'\"%@`".contains(c))
        || ["---", "...", "- ", "? "].iter().any(|start| text.starts_with(start))
        || matches!(text, "-" | "?")
        || text.ends_with([' ', ':'])
        || text.contains(": ")
        || text.contains(" #");
    if looks_like_syntax { Style::Single } else { Style::Plain }
}

impl Writer {
    /// Further lines start at `indent`. A key that stands before its colon has no further lines.
    pub(super) fn string(&mut self, text: &str, indent: Option<usize>) -> Result<()> {
        if is_word(text) {
            self.put(text);
            return Ok(());
        }
        let style = style(text);
        let mark = match style {
            Style::Literal => return self.literal(text, indent.unwrap_or_default()),
            Style::Plain => "",
            Style::Single => "'",
            Style::Double => "\"",
        };
        self.put(mark);
        for (at, c) in text.char_indices() {
            let (before, after) = (&text[..at], &text[at + c.len_utf8()..]);
            let can_fold =
                c == ' ' && self.column > WIDTH && !before.is_empty() && !before.ends_with(' ') && !after.is_empty();
            match (style, c, indent) {
                (_, _, Some(indent)) if can_fold && (style == Style::Double || !after.starts_with(' ')) => {
                    self.new_line(indent);
                    self.put(if after.starts_with(' ') { "\\" } else { "" });
                }
                (Style::Single, '\'', _) => self.put("''"),
                (Style::Double, '"' | '\\' | '\n', _) => self.put(&escape(c)),
                _ if !is_printable(c) => self.put(&escape(c)),
                _ => self.put(c.encode_utf8(&mut [0; 4])),
            }
            check_bytes(self.out.len())?;
        }
        self.put(mark);
        Ok(())
    }

    fn literal(&mut self, text: &str, indent: usize) -> Result<()> {
        self.put(if text.starts_with([' ', '\n']) { "|2" } else { "|" });
        let lines = text.strip_suffix('\n');
        self.put(match lines {
            None => "-",
            Some(lines) if lines.is_empty() || lines.ends_with('\n') => "+",
            Some(_) => "",
        });
        for line in lines.unwrap_or(text).split('\n') {
            self.new_line(if line.is_empty() { 0 } else { indent });
            self.put(line);
            check_bytes(self.out.len())?;
        }
        Ok(())
    }
}

fn escape(c: char) -> String {
    let mut escaped = "\\".to_owned();
    let _ = match (c, u32::from(c)) {
        ('"' | '\\', _) => escaped.write_char(c),
        ('\0', _) => escaped.write_char('0'),
        (_, code @ 7..=13) => escaped.write_char(char::from(b"abtnvfr"[code as usize - 7])),
        ('\x1b', _) => escaped.write_char('e'),
        ('\u{85}', _) => escaped.write_char('N'),
        ('\u{2028}', _) => escaped.write_char('L'),
        ('\u{2029}', _) => escaped.write_char('P'),
        (_, code @ ..=0xff) => write!(escaped, "x{code:02X}"),
        (_, code @ ..=0xffff) => write!(escaped, "u{code:04X}"),
        (_, code) => write!(escaped, "U{code:08X}"),
    };
    escaped
}
