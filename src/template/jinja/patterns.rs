//! Filters that use regular expressions.

use minijinja::Value;

use super::call::Args;
use super::convert::from_bytes;
use super::encode::text;
use super::fault::{JinjaFault, too_large};
use super::fuel::spend;
use crate::template::MAX_OUTPUT;
use crate::template::functions::{Pattern, Patterns};

const MAX_MATCHES: usize = 1_000_000;

pub fn compile(pattern: &str) -> Result<Pattern, JinjaFault> {
    Pattern::new(pattern, false).map_err(|reason| JinjaFault::quoting("bad regular expression", reason))
}

fn get<'a>(patterns: &'a mut Patterns, pattern: &str) -> Result<&'a mut Pattern, JinjaFault> {
    spend(pattern.len() / 64)?;
    patterns.get(pattern.as_bytes(), &mut spend, || compile(pattern))
}

pub fn is_match(value: &Value, pattern: &Value, patterns: &mut Patterns) -> Result<bool, JinjaFault> {
    get(patterns, &text(pattern)?)?.is_match(text(value)?.as_bytes(), &mut spend)
}

/// The text of `group`, by number or name, in each match.
fn matches(value: &Value, args: &Args, patterns: &mut Patterns, most: usize) -> Result<Vec<Value>, JinjaFault> {
    let pattern = get(patterns, &args.required_text("pattern")?)?;
    let index = args.text("group")?.map_or(Some(0), |group| group.parse().ok().or_else(|| pattern.group_named(&group)));
    let index = index.filter(|index| *index < pattern.group_count());
    let index = index.ok_or_else(|| args.wrong("group", "the number or name of a group in the pattern"))?;
    let mut found = Vec::new();
    pattern.for_each(text(value)?.as_bytes(), &mut spend, |one| {
        found.push(from_bytes(one.group(index).unwrap_or_default()));
        Ok(found.len() < most)
    })?;
    Ok(found)
}

pub fn search(value: &Value, args: &Args, patterns: &mut Patterns) -> Result<Value, JinjaFault> {
    Ok(matches(value, args, patterns, 1)?.pop().unwrap_or_else(|| Value::from("")))
}

pub fn find_all(value: &Value, args: &Args, patterns: &mut Patterns) -> Result<Value, JinjaFault> {
    let all = matches(value, args, patterns, MAX_MATCHES + 1)?;
    if all.len() > MAX_MATCHES { Err(too_large()) } else { Ok(all.into()) }
}

pub fn replace(value: &Value, args: &Args, patterns: &mut Patterns) -> Result<Value, JinjaFault> {
    let pattern = get(patterns, &args.required_text("pattern")?)?;
    let (text, replacement) = (text(value)?, args.required_text("replacement")?);
    if !pattern.has_groups_of(&replacement) {
        let wanted =
            "text whose groups are in the pattern; write ${1}a for group 1 before a letter, and $$ for a dollar";
        return Err(args.wrong("replacement", wanted));
    }
    let (text, references) = (text.as_bytes(), replacement.matches('$').count());
    let (mut result, mut done) = (Vec::new(), 0);
    pattern.for_each(text, &mut spend, |found| {
        if result.len() + references * found.range.len() > MAX_OUTPUT {
            return Err(too_large());
        }
        result.extend_from_slice(&text[done..found.range.start]);
        found.expand(replacement.as_bytes(), &mut result);
        done = found.range.end;
        spend(references / 4).map(|()| true)
    })?;
    result.extend_from_slice(&text[done..]);
    Ok(from_bytes(&result))
}
