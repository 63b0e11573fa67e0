//! Cuts, pads, joins and splits strings. As in Go, lengths and positions count bytes.

use memchr::{memchr, memchr_iter, memmem, memrchr};

use super::convert::{printed, to_strings};
use crate::template::go::lang::limits::{check_bytes, check_items};
use crate::template::go::lang::value::runes;
use crate::template::go::lang::{Args, Context, Function, GoFault, List, Map, Result, Str, Value, format};
use crate::template::go::lib::text::{self, join, replace, trim_any, trim_space};

pub const FUNCTIONS: &[Function] = &[
    Function::new("sprig_hello", 0, |_, _| Ok("Hello!".into())),
    Function::new("sprig_abbrev", 2, |_, args| Ok(abbreviate(args.str(1)?, 0, args.int(0)?))),
    Function::new("sprig_abbrevboth", 3, |_, args| Ok(abbreviate(args.str(2)?, args.int(0)?, args.int(1)?))),
    Function::new("sprig_trunc", 2, truncate),
    Function::new("sprig_substr", 3, substring),
    Function::new("sprig_trim", 1, |_, args| Ok(trim_space(args.str(0)?).into())),
    Function::new("sprig_trimAll", 2, trim_all),
    Function::new("sprig_trimall", 2, trim_all),
    Function::new("sprig_trimPrefix", 2, |_, args| {
        let text: &[u8] = args.str(1)?;
        Ok(text.strip_prefix(&**args.str(0)?).unwrap_or(text).into())
    }),
    Function::new("sprig_trimSuffix", 2, |_, args| {
        let text: &[u8] = args.str(1)?;
        Ok(text.strip_suffix(&**args.str(0)?).unwrap_or(text).into())
    }),
    Function::new("sprig_nospace", 1, no_space),
    Function::new("sprig_initials", 1, |_, args| {
        Ok(from_latin1(args.str(0)?.split(is_latin1_space).filter_map(<[u8]>::first)))
    }),
    Function::new("sprig_repeat", 2, |_, args| {
        let (count, text) = (count(args, 0)?, args.str(1)?);
        check_bytes(count.saturating_mul(text.len()))?;
        Ok(if text.is_empty() { Value::EMPTY } else { text.repeat(count).into() })
    }),
    Function::new("sprig_wrap", 2, |_, args| wrap(args.str(1)?, args.int(0)?, b"\n", false)),
    Function::new("sprig_wrapWith", 3, |_, args| wrap(args.str(2)?, args.int(0)?, args.str(1)?, true)),
    Function::new("sprig_contains", 2, |_, args| Ok(memmem::find(args.str(1)?, args.str(0)?).is_some().into())),
    Function::new("sprig_hasPrefix", 2, |_, args| Ok(args.str(1)?.starts_with(args.str(0)?).into())),
    Function::new("sprig_hasSuffix", 2, |_, args| Ok(args.str(1)?.ends_with(args.str(0)?).into())),
    Function::new("sprig_quote", 0, |_, args| spaced(args, |out, text| format::quote(out, text, '"', false)))
        .variadic(),
    Function::new("sprig_squote", 0, |_, args| spaced(args, |out, text| out.extend([b"'", text, b"'"].concat())))
        .variadic(),
    Function::new("sprig_cat", 0, |_, args| spaced(args, Vec::extend_from_slice)).variadic(),
    Function::new("sprig_indent", 2, |_, args| indent(args, b"")),
    Function::new("sprig_nindent", 2, |_, args| indent(args, b"\n")),
    Function::new("sprig_replace", 3, |_, args| Ok(replace(args.str(2)?, args.str(0)?, args.str(1)?)?.into())),
    Function::new("sprig_plural", 3, |_, args| {
        let (one, many) = (args.str(0)?, args.str(1)?);
        Ok(if args.int(2)? == 1 { one } else { many }.into())
    }),
    Function::new("sprig_shuffle", 1, shuffle),
    Function::new("sprig_toString", 1, |_, args| Ok(format::to_str(&args[0])?.into())),
    Function::new("sprig_toStrings", 1, |_, args| match &args[0] {
        Value::List(list) if list.type_name() == List::STRINGS => Ok(args[0].clone()),
        value => Ok(List::strings(to_strings(value)?).into()),
    }),
    Function::new("sprig_join", 2, |_, args| Ok(join(args.str(0)?, &to_strings(&args[1])?)?.into())),
    Function::new("sprig_splitList", 2, |_, args| Ok(List::strings(text::split(args.str(1)?, args.str(0)?)?).into())),
    Function::new("sprig_split", 2, |_, args| split(args.str(1)?, args.str(0)?, -1)),
    Function::new("sprig_splitn", 3, |_, args| split(args.str(2)?, args.str(0)?, args.int(1)?)),
];

fn count(args: Args, index: usize) -> Result<usize> {
    usize::try_from(args.int(index)?).map_err(|_| GoFault::new("the count can't be negative"))
}

fn trim_all(_: &mut Context, args: Args) -> Result<Value> {
    Ok(trim_any(args.str(1)?, &args.text(0)?).into())
}

/// At most `width` bytes that show the text at `offset`, with dots for what is left out.
fn abbreviate(text: &Str, offset: i64, width: i64) -> Value {
    const DOTS: &[u8] = b"...";
    if width < if offset > 0 { 7 } else { 4 } || width >= text.len() as i64 {
        return text.into();
    }
    let room = width as usize - DOTS.len();
    let last = text.len() - room;
    match (offset.max(0) as usize).min(last) {
        ..=4 => [&text[..room], DOTS].concat(),
        start if start == last => [DOTS, &text[start..]].concat(),
        start => [DOTS, &text[start..start + room - DOTS.len()], DOTS].concat(),
    }
    .into()
}

fn truncate(_: &mut Context, args: Args) -> Result<Value> {
    let (count, text) = (args.int(0)?, args.str(1)?);
    let kept = count.unsigned_abs().min(text.len() as u64) as usize;
    Ok(text.slice(if count < 0 { text.len() - kept..text.len() } else { 0..kept }).into())
}

fn substring(_: &mut Context, args: Args) -> Result<Value> {
    let (start, end, text) = (args.int(0)?, args.int(1)?, args.str(2)?);
    let len = text.len() as i64;
    let (from, to) = if start < 0 { (0, end) } else { (start, if (0..=len).contains(&end) { end } else { len }) };
    if ![from, to, len].is_sorted() {
        return Err(GoFault::new("the positions are out of range").detail(format_args!("{start} to {end} of {len}")));
    }
    Ok(text.slice(from as usize..to as usize).into())
}

/// Sprig's `nospace` and `initials` take each byte for a character, which garbles all but ASCII.
fn from_latin1<'a>(bytes: impl Iterator<Item = &'a u8>) -> Value {
    bytes.map(|byte| char::from(*byte)).collect::<String>().into()
}

fn is_latin1_space(byte: &u8) -> bool {
    char::from(*byte).is_whitespace()
}

fn no_space(_: &mut Context, args: Args) -> Result<Value> {
    let text = args.str(0)?;
    if !text.iter().any(is_latin1_space) {
        return Ok(text.into());
    }
    check_bytes(text.iter().map(|byte| char::from(*byte).len_utf8()).sum())?;
    Ok(from_latin1(text.iter().filter(|byte| !is_latin1_space(byte))))
}

fn wrap(text: &[u8], width: i64, line_end: &[u8], cut_words: bool) -> Result<Value> {
    let (width, line_end) = (width.max(1) as usize, if line_end.is_empty() { b"\n" } else { line_end });
    let (mut out, mut rest) = (Vec::with_capacity(text.len()), text);
    while rest.len() > width {
        if rest[0] == b' ' {
            rest = &rest[1..];
            continue;
        }
        let (end, next) = match memrchr(b' ', &rest[..=width]) {
            None if cut_words => (width, width),
            within => match within.or_else(|| memchr(b' ', rest)) {
                Some(space) => (space, space + 1),
                None => break,
            },
        };
        out.extend_from_slice(&rest[..end]);
        out.extend_from_slice(line_end);
        check_bytes(out.len())?;
        rest = &rest[next..];
    }
    out.extend_from_slice(rest);
    Ok(out.into())
}

/// The arguments that are not nil, each as `write` has it, with spaces between them.
fn spaced(args: Args, write: fn(&mut Vec<u8>, &[u8])) -> Result<Value> {
    let mut out = Vec::new();
    for text in printed(&args)? {
        write(&mut out, &text);
        check_bytes(out.len())?;
        out.push(b' ');
    }
    out.pop();
    Ok(out.into())
}

/// Unlike consul-template's own `indent`, this pads empty lines too.
fn indent(args: Args, before: &[u8]) -> Result<Value> {
    let (width, text) = (count(args, 0)?, args.str(1)?);
    check_bytes(width.saturating_mul(1 + memchr_iter(b'\n', text).count()).saturating_add(text.len()))?;
    let new_line = [b"\n".to_vec(), vec![b' '; width]].concat();
    Ok([before, &new_line[1..], &replace(text, b"\n", &new_line)?].concat().into())
}

fn shuffle(context: &mut Context, args: Args) -> Result<Value> {
    check_items(runes(args.str(0)?).count())?;
    let mut chars: Vec<char> = args.text(0)?.chars().collect();
    context.rng().shuffle(&mut chars);
    Ok(String::from_iter(chars).into())
}

/// A map from `_0`, `_1` and so on to the parts, of which there are at most `most` unless that is negative.
fn split(text: &Str, separator: &[u8], most: i64) -> Result<Value> {
    let mut parts = if most == 0 { Vec::new() } else { text::split(text, separator)? };
    if most > 0 && parts.len() > most as usize {
        parts.truncate(most as usize - 1);
        let taken: usize = parts.iter().map(|part| part.len() + separator.len()).sum();
        parts.push(text.slice(taken..text.len()));
    }
    Ok(Map::strings(parts.into_iter().enumerate().map(|(index, part)| (format!("_{index}"), part))).into())
}
