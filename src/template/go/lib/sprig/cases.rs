//! Changes the case of letters, and the way that words are joined.

use std::iter;
use std::sync::LazyLock;

use regex::Regex;

use crate::template::go::lang::limits::check_bytes;
use crate::template::go::lang::{Args, Context, Function, Result, Value};
use crate::template::go::lib::text::{lower, map_chars, to_lower, to_upper, upper};

pub const FUNCTIONS: &[Function] = &[
    Function::new("sprig_upper", 1, |_, args| Ok(upper(args.str(0)?)?.into())),
    Function::new("sprig_lower", 1, |_, args| Ok(lower(args.str(0)?)?.into())),
    Function::new("sprig_swapcase", 1, |_, args| {
        Ok(map_chars(args.str(0)?, |c| if c.is_lowercase() { to_upper(c) } else { to_lower(c) })?.into())
    }),
    Function::new("sprig_title", 1, |_, args| {
        change_initials(args, to_title, |c| c.is_whitespace() || (c.is_ascii() && !c.is_alphanumeric() && c != '_'))
    }),
    Function::new("sprig_untitle", 1, |_, args| change_initials(args, to_lower, char::is_whitespace)),
    Function::new("sprig_camelcase", 1, camel_case),
    Function::new("sprig_snakecase", 1, |_, args| joined_by('_', &args.text(0)?)),
    Function::new("sprig_kebabcase", 1, |_, args| joined_by('-', &args.text(0)?)),
];

fn checked(text: String) -> Result<Value> {
    check_bytes(text.len()).map(|()| text.into())
}

/// A few letters start a word in another form than their capital.
fn to_title(c: char) -> char {
    match c {
        'Ǆ'..='ǆ' => 'ǅ',
        'Ǉ'..='ǉ' => 'ǈ',
        'Ǌ'..='ǌ' => 'ǋ',
        'Ǳ'..='ǳ' => 'ǲ',
        '\u{10d0}'..='\u{10ff}' => c,
        _ => to_upper(c),
    }
}

fn change_initials(args: Args, change: fn(char) -> char, is_gap: fn(char) -> bool) -> Result<Value> {
    let mut after_gap = true;
    let changed = |c| if std::mem::replace(&mut after_gap, is_gap(c)) { change(c) } else { c };
    checked(args.text(0)?.chars().map(changed).collect())
}

fn is_joiner(c: char) -> bool {
    matches!(c, '-' | '_') || c.is_whitespace()
}

/// One joiner goes before each word but the first. A word's leading capitals become one.
fn camel_case(_: &mut Context, args: Args) -> Result<Value> {
    let text = args.text(0)?;
    let words = text.trim_start_matches(is_joiner);
    let mut out = text[..text.len() - words.len()].to_owned();
    if words.is_empty() {
        // Sprig doubles the last character of a text that has no word.
        out.extend(text.chars().next_back());
    }
    let (mut at_start, mut in_capitals) = (true, false);
    for (at, c) in words.char_indices() {
        if is_joiner(c) {
            out.push(c);
        } else if at_start {
            if at > 0 {
                out.pop();
            }
            in_capitals = c.is_uppercase();
            out.push(to_upper(c));
        } else {
            in_capitals &= c.is_uppercase();
            out.push(if in_capitals { to_lower(c) } else { c });
        }
        at_start = is_joiner(c);
    }
    checked(out)
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum LetterKind {
    Joiner,
    Punctuation,
    Upper,
    Lower,
    Number,
    Other,
}

fn is_punctuation(c: char) -> bool {
    static CLASS: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(r"\pP").ok());
    if c.is_ascii() {
        return c.is_ascii_punctuation() && !"$+<=>^`|~".contains(c);
    }
    CLASS.as_ref().is_some_and(|class| class.is_match(c.encode_utf8(&mut [0; 4])))
}

fn kind(c: char) -> LetterKind {
    match c {
        _ if is_joiner(c) => LetterKind::Joiner,
        '\u{3400}'..='\u{4d85}' | '\u{4e00}'..='\u{9fcc}' | '\u{20000}'..='\u{2b81d}' => LetterKind::Other,
        _ if c.is_numeric() => LetterKind::Number,
        _ if c.is_uppercase() => LetterKind::Upper,
        _ if c.is_alphabetic() => LetterKind::Lower,
        _ if is_punctuation(c) => LetterKind::Punctuation,
        _ => LetterKind::Other,
    }
}

/// Runs of one kind. A capital starts the run of small letters that follows it, so `HTTPServer` has two.
fn words(mut rest: &str) -> impl Iterator<Item = (LetterKind, &str)> {
    iter::from_fn(move || {
        let first = kind(rest.chars().next()?);
        let end_of = |from: usize, wanted: LetterKind| {
            let belongs =
                |c: char| if wanted == LetterKind::Punctuation { is_punctuation(c) } else { kind(c) == wanted };
            rest[from..].find(|c| !belongs(c)).map_or(rest.len(), |at| from + at)
        };
        let mut end = end_of(0, first);
        if first == LetterKind::Upper && rest[end..].starts_with(|c| kind(c) == LetterKind::Lower) {
            let last_capital = rest.floor_char_boundary(end - 1);
            end = if last_capital == 0 { end_of(end, LetterKind::Lower) } else { last_capital };
        }
        let word;
        (word, rest) = rest.split_at(end);
        Some((first, word))
    })
}

/// A number stays with the small letters after it, or else with the word before it: `http_2xx`, `sha256_sum`.
fn joined_by(joiner: char, text: &str) -> Result<Value> {
    let (mut out, mut words) = (String::with_capacity(text.len()), words(text).peekable());
    let (mut after_word, mut after_number) = (false, false);
    while let Some((kind, word)) = words.next() {
        let stands_apart = match kind {
            LetterKind::Joiner | LetterKind::Punctuation => false,
            LetterKind::Upper | LetterKind::Other => true,
            LetterKind::Lower => !after_number,
            LetterKind::Number => !after_number && matches!(words.peek(), Some((LetterKind::Lower, _))),
        };
        out.extend((after_word && stands_apart).then_some(joiner));
        out.extend(word.chars().map(|c| match kind {
            LetterKind::Joiner => joiner,
            _ if c.is_uppercase() => to_lower(c),
            _ => c,
        }));
        after_word = !matches!(kind, LetterKind::Joiner | LetterKind::Punctuation);
        after_number = kind == LetterKind::Number || (after_number && kind == LetterKind::Lower);
    }
    checked(out)
}
