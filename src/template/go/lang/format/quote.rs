//! Quotes strings and characters as Go does.

use std::io::Write;
use std::sync::LazyLock;

use regex::Regex;

use crate::template::go::lang::value::{push_char, runes};

/// Go's `strconv.IsPrint`: letters, marks, numbers, punctuation, symbols, and the ASCII space.
pub fn is_printable(c: char) -> bool {
    static UNPRINTABLE: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(r"[\pC\pZ]").ok());
    match c {
        ' '..='~' | '\u{ae}'..='\u{377}' => true,
        '\0'..='\u{a0}' => false,
        _ => !UNPRINTABLE.as_ref().is_some_and(|class| class.is_match(c.encode_utf8(&mut [0; 4]))),
    }
}

/// Writes `text` between two of `mark`, with Go's escapes. With `ascii`, every other character is escaped too.
pub fn quote(out: &mut Vec<u8>, text: &[u8], mark: char, ascii: bool) {
    push_char(out, mark);
    for (c, bytes) in runes(text) {
        let _ = match c {
            Some(c) if c == mark || c == '\\' => write!(out, "\\{c}"),
            Some(c) if (c.is_ascii() || !ascii) && is_printable(c) => out.write_all(bytes),
            Some('\x07'..='\r') => out.write_all(&[b'\\', b"abtnvfr"[usize::from(bytes[0] - 7)]]),
            None | Some('\0'..='\x7f') => write!(out, "\\x{:02x}", bytes[0]),
            Some(c @ ..='\u{ffff}') => write!(out, "\\u{:04x}", u32::from(c)),
            Some(c) => write!(out, "\\U{:08x}", u32::from(c)),
        };
    }
    push_char(out, mark);
}

/// Whether `text` can stand between backquotes, on one line.
pub fn can_backquote(text: &[u8]) -> bool {
    runes(text).all(|(c, _)| c.is_some_and(|c| c == '\t' || !(c.is_ascii_control() || c == '`' || c == '\u{feff}')))
}
