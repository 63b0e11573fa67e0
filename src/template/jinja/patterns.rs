//! Filters that use regular expressions.

use std::sync::Arc;

use foldhash::HashMap;
use minijinja::Value;
use regex::{Captures, Regex, RegexBuilder};

use super::call::Args;
use super::encode::text;
use super::fault::{Fault, too_large};
use crate::template::MAX_OUTPUT;

const MAX_COMPILED_SIZE: usize = 4 << 20;
const MAX_CACHED: usize = 64;
/// Compiling takes far longer than a step of the template, so it has a limit of its own.
const MAX_COMPILED_IN_PASS: usize = 20_000;
const MAX_MATCHES: usize = 1_000_000;

/// The patterns of one pass, so that a loop compiles each once.
#[derive(Default)]
pub struct Patterns {
    cached: HashMap<String, Arc<Regex>>,
    compiled: usize,
}

impl Patterns {
    pub fn get(&mut self, pattern: &str) -> Result<Arc<Regex>, Fault> {
        if let Some(regex) = self.cached.get(pattern) {
            return Ok(regex.clone());
        }
        self.compiled += 1;
        if self.compiled > MAX_COMPILED_IN_PASS {
            return Err(Fault::new("the template uses over 20,000 regular expressions"));
        }
        if self.cached.len() == MAX_CACHED {
            self.cached.clear();
        }
        let regex = Arc::new(compile(pattern)?);
        self.cached.insert(pattern.to_owned(), regex.clone());
        Ok(regex)
    }
}

pub fn compile(pattern: &str) -> Result<Regex, Fault> {
    RegexBuilder::new(pattern).size_limit(MAX_COMPILED_SIZE).build().map_err(|error| {
        let error = error.to_string();
        let cause = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
        Fault::quoting("bad regular expression", cause)
    })
}

/// The text of `group`, by number or name, in each match.
fn matches(value: &Value, args: &Args, patterns: &mut Patterns, most: usize) -> Result<Vec<Value>, Fault> {
    let regex = patterns.get(&args.required_text("pattern")?)?;
    let index = match args.text("group")? {
        None => Some(0),
        Some(group) => group.parse().ok().or_else(|| regex.capture_names().position(|name| name == Some(&group))),
    };
    let index = index.filter(|index| *index < regex.captures_len());
    let index = index.ok_or_else(|| args.wrong("group", "the number or name of a group in the pattern"))?;
    let group = |found: Captures| Value::from(found.get(index).map_or("", |group| group.as_str()));
    Ok(regex.captures_iter(&text(value)?).take(most).map(group).collect())
}

pub fn search(value: &Value, args: &Args, patterns: &mut Patterns) -> Result<Value, Fault> {
    Ok(matches(value, args, patterns, 1)?.pop().unwrap_or_else(|| Value::from("")))
}

pub fn find_all(value: &Value, args: &Args, patterns: &mut Patterns) -> Result<Value, Fault> {
    let all = matches(value, args, patterns, MAX_MATCHES + 1)?;
    if all.len() > MAX_MATCHES { Err(too_large()) } else { Ok(all.into()) }
}

pub fn replace(value: &Value, args: &Args, patterns: &mut Patterns) -> Result<Value, Fault> {
    let regex = patterns.get(&args.required_text("pattern")?)?;
    let (text, replacement) = (text(value)?, args.required_text("replacement")?);
    let groups = replacement.matches('$').count();
    let (mut result, mut done) = (String::new(), 0);
    for found in regex.captures_iter(&text) {
        let whole = found.get_match();
        if result.len() + groups * whole.len() > MAX_OUTPUT {
            return Err(too_large());
        }
        result += &text[done..whole.start()];
        found.expand(&replacement, &mut result);
        done = whole.end();
    }
    Ok((result + &text[done..]).into())
}
