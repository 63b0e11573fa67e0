//! Functions of strings.

use std::ops::Range;

use memchr::memmem;

use crate::template::go::lang::limits::{check_bytes, check_items};
use crate::template::go::lang::value::{push_char, runes};
use crate::template::go::lang::{Args, Context, Function, GoFault, List, Map, Result, Str, Value};

pub const FUNCTIONS: &[Function] = &[
    Function::new("indent", 2, indent),
    Function::new("join", 2, |_, args| Ok(join(args.str(0)?, &args.strings(1)?)?.into())),
    Function::new("replaceAll", 3, |_, args| Ok(replace(args.str(2)?, args.str(0)?, args.str(1)?)?.into())),
    Function::new("split", 2, |_, args| Ok(List::strings(split_trimmed(args.str(1)?, args.str(0)?)?).into())),
    Function::new("splitToMap", 3, split_to_map),
    Function::new("toLower", 1, |_, args| Ok(lower(args.str(0)?)?.into())),
    Function::new("toUpper", 1, |_, args| Ok(upper(args.str(0)?)?.into())),
    Function::new("toTitle", 1, |_, args| to_title(args.str(0)?)),
    Function::new("trim", 2, |_, args| Ok(trim_any(args.str(1)?, &args.text(0)?).into())),
    Function::new("trimSpace", 1, |_, args| Ok(trim_space(args.str(0)?).into())),
    Function::new("trimPrefix", 2, |_, args| {
        let (prefix, text) = (args.str(0)?, args.str(1)?);
        Ok(text.slice(if text.starts_with(prefix) { prefix.len() } else { 0 }..text.len()).into())
    }),
    Function::new("trimSuffix", 2, |_, args| {
        let (suffix, text) = (args.str(0)?, args.str(1)?);
        Ok(text.slice(0..text.len() - if text.ends_with(suffix) { suffix.len() } else { 0 }).into())
    }),
];

/// Empty lines stay empty.
fn indent(_: &mut Context, args: Args) -> Result<Value> {
    let width = usize::try_from(args.int(0)?).map_err(|_| GoFault::new("the width can't be negative"))?;
    let mut out = Vec::with_capacity(args.str(1)?.len() + 64);
    for line in args.str(1)?.split_inclusive(|byte| *byte == b'\n') {
        let width = if line == b"\n" { 0 } else { width };
        check_bytes(width.saturating_add(out.len() + line.len()))?;
        out.resize(out.len() + width, b' ');
        out.extend_from_slice(line);
    }
    Ok(out.into())
}

/// Go's `strings.Join`.
pub fn join(separator: &[u8], parts: &[Str]) -> Result<Str> {
    check_bytes(parts.iter().map(|part| part.len() + separator.len()).sum())?;
    Ok(parts.join(separator).into())
}

/// Go's `strings.ReplaceAll`.
pub fn replace(text: &[u8], old: &[u8], new: &[u8]) -> Result<Str> {
    let (mut out, mut copied) = (Vec::with_capacity(text.len()), 0);
    let mut replace_at = |start: usize| {
        out.extend_from_slice(&text[copied..start]);
        out.extend_from_slice(new);
        copied = start + old.len();
        check_bytes(out.len())
    };
    if old.is_empty() {
        rune_ranges(text).map(|range| range.start).chain([text.len()]).try_for_each(&mut replace_at)?;
    } else {
        memmem::find_iter(text, old).try_for_each(&mut replace_at)?;
    }
    out.extend_from_slice(&text[copied..]);
    Ok(out.into())
}

fn rune_ranges(text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    runes(text).scan(0, |end, (_, bytes)| {
        *end += bytes.len();
        Some(*end - bytes.len()..*end)
    })
}

/// Go's `strings.Split`.
pub fn split(text: &Str, separator: &[u8]) -> Result<Vec<Str>> {
    let mut parts = Vec::new();
    let mut take = |range: Range<usize>| {
        parts.push(text.slice(range));
        check_items(parts.len())
    };
    if separator.is_empty() {
        rune_ranges(text).try_for_each(take)?;
    } else {
        let mut start = 0;
        for end in memmem::find_iter(text, separator).chain([text.len()]) {
            take(start..end)?;
            start = end + separator.len();
        }
    }
    Ok(parts)
}

fn split_trimmed(text: &Str, separator: &[u8]) -> Result<Vec<Str>> {
    let text = trim_space(text);
    if text.is_empty() { Ok(Vec::new()) } else { split(&text, separator) }
}

fn split_to_map(_: &mut Context, args: Args) -> Result<Value> {
    let between = args.str(1)?;
    let (finder, parts) = (memmem::Finder::new(&**between), split_trimmed(args.str(2)?, args.str(0)?)?);
    let cut = |part: &Str| finder.find(part).map(|at| (part.slice(0..at), part.slice(at + between.len()..part.len())));
    Ok(Map::strings(parts.iter().filter_map(cut)).into())
}

/// Go's `strings.TrimSpace`.
pub fn trim_space(text: &Str) -> Str {
    if text.first().is_some_and(u8::is_ascii_graphic) && text.last().is_some_and(u8::is_ascii_graphic) {
        return text.clone();
    }
    trim_with(text, char::is_whitespace)
}

/// Go's `strings.Trim`.
pub fn trim_any(text: &Str, cutset: &str) -> Str {
    let mut cutset: Vec<char> = cutset.chars().collect();
    cutset.sort_unstable();
    trim_with(text, |c| cutset.binary_search(&c).is_ok())
}

fn trim_with(text: &Str, goes: impl Fn(char) -> bool) -> Str {
    let head = text.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    let start = head.len() - head.trim_start_matches(&goes).len();
    let last = text[start..].utf8_chunks().last().filter(|chunk| chunk.invalid().is_empty());
    let tail = last.map_or("", |chunk| chunk.valid());
    text.slice(start..text.len() - (tail.len() - tail.trim_end_matches(&goes).len()))
}

/// Go's `strings.Map`.
pub fn map_chars(text: &[u8], change: fn(char) -> char) -> Result<Str> {
    let mut out = String::with_capacity(text.len());
    for (c, _) in runes(text) {
        out.push(change(c.unwrap_or(char::REPLACEMENT_CHARACTER)));
    }
    check_bytes(out.len()).map(|()| out.into())
}

pub fn upper(text: &[u8]) -> Result<Str> {
    change_case(text, <[u8]>::to_ascii_uppercase, to_upper)
}

pub fn lower(text: &[u8]) -> Result<Str> {
    change_case(text, <[u8]>::to_ascii_lowercase, to_lower)
}

fn change_case(text: &[u8], of_ascii: fn(&[u8]) -> Vec<u8>, of_char: fn(char) -> char) -> Result<Str> {
    if !text.is_ascii() {
        return map_chars(text, of_char);
    }
    check_bytes(text.len()).map(|()| of_ascii(text).into())
}

/// Go changes case one character for one, so `ß` stays as it is.
pub fn to_upper(c: char) -> char {
    if c.is_ascii() {
        return c.to_ascii_uppercase();
    }
    let mut upper = c.to_uppercase();
    if upper.len() == 1 { upper.next().unwrap_or(c) } else { c }
}

pub fn to_lower(c: char) -> char {
    if c.is_ascii() { c.to_ascii_lowercase() } else { c.to_lowercase().next().unwrap_or(c) }
}

/// Capitalises the first letter of each word. Digits, underscores and a lone `'`, `.` or `:` don't end a word.
fn to_title(text: &[u8]) -> Result<Value> {
    let is_joiner = |c: char| "'.:·‘’".contains(c);
    let (mut out, mut in_word, mut after_joiner) = (Vec::with_capacity(text.len()), false, false);
    for (c, bytes) in runes(text) {
        let c = c.unwrap_or(char::REPLACEMENT_CHARACTER);
        let is_cased = c.is_lowercase() || c.is_uppercase();
        if is_cased && !in_word {
            let mut upper = c.to_uppercase();
            upper.next().into_iter().chain(upper.map(to_lower)).for_each(|c| push_char(&mut out, c));
        } else {
            out.extend_from_slice(bytes);
        }
        let is_ideograph = matches!(c, '\u{3040}'..='\u{309f}' | '\u{3400}'..='\u{9fff}');
        let continues = (c.is_alphanumeric() && !is_ideograph) || matches!(c, '_' | '\u{300}'..='\u{36f}');
        in_word = is_cased || (in_word && (continues || (is_joiner(c) && !after_joiner)));
        after_joiner = is_joiner(c);
    }
    check_bytes(out.len()).map(|()| out.into())
}
