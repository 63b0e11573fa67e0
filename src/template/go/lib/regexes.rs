//! Regular expressions, in Go's syntax.

use foldhash::HashMap;

use crate::template::functions::{Pattern, Spend};
use crate::template::go::lang::limits::{check_bytes, check_items};
use crate::template::go::lang::{Args, Context, Function, GoFault, Result, Str, Value};

pub const FUNCTIONS: &[Function] = &[
    Function::new("regexMatch", 2, |context, args| is_match(context, args.str(0)?, args.str(1)?).map(Value::Bool)),
    Function::new("regexReplaceAll", 3, replace_all),
];

const MAX_PATTERN: usize = 256 << 10;

/// Lends `search` the compiled pattern, and the way to count its work.
pub fn with_pattern<T>(
    context: &mut Context,
    pattern: &Str,
    search: impl FnOnce(&mut Pattern, Spend<GoFault>) -> Result<T>,
) -> Result<T> {
    if pattern.len() > MAX_PATTERN {
        return Err(GoFault::new("the regular expression is longer than 256 KiB"));
    }
    let invalid =
        |reason| GoFault::new("this is not a valid regular expression").detail(format_args!("{reason} in {pattern:?}"));
    let compile = || Pattern::new(&translate(&pattern.text()), true).map_err(invalid);
    let mut spend = |steps| context.budget.step(steps);
    search(context.caches.regexes.get(pattern, &mut spend, compile)?, &mut spend)
}

pub fn is_match(context: &mut Context, pattern: &Str, text: &[u8]) -> Result<bool> {
    with_pattern(context, pattern, |pattern, spend| pattern.is_match(text, spend))
}

/// Rewrites what Go and the regex crate read differently: Go's `\d`, `\s`, `\w` and `\b` are ASCII, its classes have
/// no nesting or operators, a brace that is no repetition is a brace, it has `\Q...\E`, and groups may share
/// a name.
fn translate(pattern: &str) -> String {
    let (mut out, mut rest) = (String::with_capacity(pattern.len()), pattern);
    let mut names = HashMap::<&str, usize>::default();
    while let Some(c) = rest.chars().next() {
        rest = &rest[c.len_utf8()..];
        match c {
            '(' if let Some((name, after)) = group_name(rest) => {
                let count = names.entry(name).or_default();
                out += &format!("(?<{}>", unique_name(name, *count));
                *count += 1;
                rest = after;
            }
            '\\' => rest = translate_escape(rest, &mut out),
            '[' => rest = translate_class(rest, &mut out),
            '{' if !near(rest).split_once('}').is_some_and(|(inside, _)| is_repetition(inside)) => out.push_str(r"\{"),
            _ => out.push(c),
        }
    }
    out
}

/// The name of the group whose bracket `inside` follows, and the rest.
fn group_name(inside: &str) -> Option<(&str, &str)> {
    let named = inside.strip_prefix("?P<").or_else(|| inside.strip_prefix("?<"))?;
    let (name, after) = named.split_at(named.find(|c: char| !c.is_ascii_alphanumeric() && c != '_')?);
    after.strip_prefix('>').filter(|_| !name.is_empty()).map(|after| (name, after))
}

/// What the crate calls a group of this name that has so many namesakes before it.
fn unique_name(name: &str, earlier: usize) -> String {
    format!("_{earlier}.{name}")
}

/// As much of `text` as a repetition or the name of a class can take.
fn near(text: &str) -> &str {
    &text[..text.floor_char_boundary(24)]
}

/// Translates what follows the `[` of a class, and gives the rest.
fn translate_class<'a>(class: &'a str, out: &mut String) -> &'a str {
    let mut rest = class.strip_prefix('^').unwrap_or(class);
    out.push_str(if rest.len() < class.len() { "[^" } else { "[" });
    while !rest.is_empty() {
        let is_set = matches!(rest.as_bytes(), [b'\\', b'd' | b'D' | b's' | b'S' | b'w' | b'W' | b'p' | b'P', ..]);
        if let Some(end) = near(rest).find(":]").filter(|end| *end > 1 && rest.starts_with("[:")) {
            out.push_str(&rest[..end + 2]);
            rest = &rest[end + 2..];
        } else {
            rest = translate_member(rest, out);
            if let Some(last) = rest.strip_prefix('-').filter(|last| !is_set && !last.starts_with(']')) {
                out.push('-');
                rest = translate_member(last, out);
            }
        }
        if let Some(after) = rest.strip_prefix(']') {
            out.push(']');
            return after;
        }
    }
    rest
}

fn translate_member<'a>(member: &'a str, out: &mut String) -> &'a str {
    let (first, rest) = member.split_at(member.chars().next().map_or(0, char::len_utf8));
    if first == "\\" {
        return translate_escape(rest, out);
    }
    out.push_str(&regex::escape(first));
    rest
}

fn is_repetition(inside: &str) -> bool {
    let (least, most) = inside.split_once(',').unwrap_or((inside, ""));
    !least.is_empty() && least.bytes().chain(most.bytes()).all(|byte| byte.is_ascii_digit())
}

/// Translates what follows a backslash, and gives the rest.
fn translate_escape<'a>(escaped: &'a str, out: &mut String) -> &'a str {
    let mut chars = escaped.chars();
    let (first, rest) = (chars.next(), chars.as_str());
    out.push_str(match first {
        Some('d') => "[0-9]",
        Some('D') => "[^0-9]",
        Some('s') => r"[\t\n\f\r ]",
        Some('S') => r"[^\t\n\f\r ]",
        Some('w') => "[0-9A-Za-z_]",
        Some('W') => "[^0-9A-Za-z_]",
        Some('b') => r"(?-u:\b)",
        Some('B') => r"(?-u:\B)",
        Some('<') => "<",
        Some('>') => ">",
        Some('Q') => {
            let (literal, after) = rest.split_once(r"\E").unwrap_or((rest, ""));
            out.push_str(&regex::escape(literal));
            return after;
        }
        // A backreference, which neither has. It must not pass for an octal code.
        Some('1'..='7') if !rest.starts_with(|c: char| c.is_digit(8)) => r"\8",
        _ => {
            let braced = matches!(first, Some('p' | 'P' | 'x')) && rest.starts_with('{');
            let digits = |radix, most| rest.chars().take(most).take_while(|c| c.is_digit(radix)).count();
            let argument = match first {
                _ if braced => rest.find('}').map_or(rest.len(), |at| at + 1),
                Some('p' | 'P') => rest.chars().next().map_or(0, char::len_utf8),
                Some('x') => digits(16, 2),
                Some('0'..='7') => digits(8, 2),
                _ => 0,
            };
            out.push('\\');
            out.push_str(&escaped[..escaped.len() - rest.len() + argument]);
            return &rest[argument..];
        }
    });
    rest
}

fn replace_all(context: &mut Context, args: Args) -> Result<Value> {
    replace(context, args.str(0)?, args.str(2)?, args.str(1)?)
}

/// Go's `Regexp.ReplaceAllString`: `$1`, `$name` and `${name}` in `replacement` stand for groups.
pub fn replace(context: &mut Context, pattern: &Str, text: &[u8], replacement: &[u8]) -> Result<Value> {
    check_items(memchr::memchr_iter(b'$', replacement).count())?;
    let (mut out, mut copied, mut work) = (Vec::with_capacity(text.len()), 0, 0);
    with_pattern(context, pattern, |pattern, spend| {
        let pieces = pieces(pattern, replacement, spend)?;
        pattern.for_each(text, spend, |found| {
            out.extend_from_slice(&text[copied..found.range.start]);
            for (literal, groups) in &pieces {
                out.extend_from_slice(literal);
                out.extend_from_slice(groups.iter().find_map(|group| found.group(*group)).unwrap_or_default());
                // A group that is empty counts as a byte, or endless numbers of them would be free.
                work += groups.len().max(1);
                check_bytes(out.len().max(work))?;
            }
            copied = found.range.end;
            Ok(true)
        })
    })?;
    context.spend(work / 8)?;
    out.extend_from_slice(&text[copied..]);
    check_bytes(out.len()).map(|()| out.into())
}

/// A run of text in a replacement, and the groups that the name or number after it stands for.
type Piece<'a> = (&'a [u8], Vec<usize>);

fn pieces<'a>(pattern: &Pattern, replacement: &'a [u8], spend: Spend<GoFault>) -> Result<Vec<Piece<'a>>> {
    let (mut pieces, mut rest) = (Vec::new(), replacement);
    while let Some(dollar) = memchr::memchr(b'$', rest) {
        let after = &rest[dollar + 1..];
        let brace = usize::from(after.starts_with(b"{"));
        let until = memchr::memchr(b'$', after).unwrap_or(after.len());
        let word = after[brace..until].utf8_chunks().next().map_or("", |chunk| chunk.valid());
        let name = word.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap_or_default();
        if name.is_empty() || (brace == 1 && !word[name.len()..].starts_with('}')) {
            pieces.push((&rest[..=dollar], Vec::new()));
            rest = after.strip_prefix(b"$").unwrap_or(after);
            continue;
        }
        let number = name.parse().ok().filter(|_| name == "0" || !name.starts_with('0'));
        let named = (0..).map_while(|earlier| pattern.group_named(&unique_name(name, earlier)));
        let groups = number.map_or_else(|| named.collect(), |number| vec![number]);
        spend(4 * groups.len())?;
        pieces.push((&rest[..dollar], groups));
        rest = &after[name.len() + 2 * brace..];
    }
    pieces.push((rest, Vec::new()));
    Ok(pieces)
}
