//! Regular expressions. Each takes the pattern first, and then the text.

use std::ops::Range;

use crate::template::go::lang::limits::{check_bytes, check_items};
use crate::template::go::lang::{Args, Context, Function, List, Result, Value};
use crate::template::go::lib::{regexes, text};

pub const FUNCTIONS: &[Function] = &[
    Function::new("sprig_regexMatch", 2, |context, args| {
        let (pattern, text) = (args.str(0)?, args.str(1)?);
        Ok(regexes::is_match(context, pattern, text).unwrap_or(false).into())
    }),
    Function::new("sprig_mustRegexMatch", 2, |context, args| {
        regexes::is_match(context, args.str(0)?, args.str(1)?).map(Value::Bool)
    }),
    Function::new("sprig_regexFind", 2, find),
    Function::new("sprig_mustRegexFind", 2, find),
    Function::new("sprig_regexFindAll", 3, find_all),
    Function::new("sprig_mustRegexFindAll", 3, find_all),
    Function::new("sprig_regexReplaceAll", 3, replace),
    Function::new("sprig_mustRegexReplaceAll", 3, replace),
    Function::new("sprig_regexReplaceAllLiteral", 3, replace_literally),
    Function::new("sprig_mustRegexReplaceAllLiteral", 3, replace_literally),
    Function::new("sprig_regexSplit", 3, split),
    Function::new("sprig_mustRegexSplit", 3, split),
    Function::new("sprig_regexQuoteMeta", 1, quote),
];

/// The first `most` matches, or all of them if that is negative.
fn matches(context: &mut Context, args: Args, most: i64) -> Result<Vec<Range<usize>>> {
    let (text, most, mut found) = (args.str(1)?, usize::try_from(most).unwrap_or(usize::MAX), Vec::new());
    regexes::with_pattern(context, args.str(0)?, |pattern, spend| {
        pattern.for_each(text, spend, |one| {
            found.push(one.range);
            check_items(found.len()).map(|()| found.len() < most)
        })
    })?;
    found.truncate(most);
    Ok(found)
}

fn find(context: &mut Context, args: Args) -> Result<Value> {
    Ok(args.str(1)?.slice(matches(context, args, 1)?.pop().unwrap_or_default()).into())
}

fn find_all(context: &mut Context, args: Args) -> Result<Value> {
    let (text, found) = (args.str(1)?, matches(context, args, args.int(2)?)?);
    Ok(List::strings(found.into_iter().map(|range| text.slice(range))).or_nil().into())
}

fn replace(context: &mut Context, args: Args) -> Result<Value> {
    regexes::replace(context, args.str(0)?, args.str(1)?, args.str(2)?)
}

fn replace_literally(context: &mut Context, args: Args) -> Result<Value> {
    let replacement = text::replace(args.str(2)?, b"$", b"$$")?;
    regexes::replace(context, args.str(0)?, args.str(1)?, &replacement)
}

/// An empty match at either end makes no empty part.
fn split(context: &mut Context, args: Args) -> Result<Value> {
    let (text, most) = (args.str(1)?, args.int(2)?);
    let found = matches(context, args, most)?;
    if most == 0 {
        return Ok(List::nil(List::STRINGS).into());
    }
    let (mut parts, mut last) = (Vec::new(), 0..0);
    for gap in found {
        if parts.len() as i64 + 1 == most {
            break;
        }
        parts.extend((gap.end > 0).then(|| text.slice(last.end..gap.start)));
        last = gap;
    }
    if last.start < text.len() || (text.is_empty() && !args.str(0)?.is_empty()) {
        parts.push(text.slice(last.end..text.len()));
    }
    Ok(List::strings(parts).into())
}

fn quote(_: &mut Context, args: Args) -> Result<Value> {
    let escaped = |byte: &u8| br"\.+*?()|[]{}^$".contains(byte).then_some(b'\\').into_iter().chain([*byte]);
    let out: Vec<u8> = args.str(0)?.iter().flat_map(escaped).collect();
    check_bytes(out.len()).map(|()| out.into())
}
