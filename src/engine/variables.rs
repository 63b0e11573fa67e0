//! The variables of a generation, and what can keep them from the task.

use std::collections::BTreeMap;

use super::output::RenderedOutput;
use crate::model::{CollectSorted, Vars, text};
use crate::template::Output;

/// Later outputs win.
pub fn merge<'a>(outputs: impl IntoIterator<Item = &'a Output>) -> Vars {
    let each = outputs.into_iter().filter_map(|output| output.vars.as_deref()).flatten();
    each.map(|(name, value)| (name.clone(), value.clone())).collect_sorted()
}

pub fn has_value(output: &Output, name: &str) -> bool {
    output.vars.as_ref().and_then(|vars| vars.get(name)).is_some_and(|value| !value.is_empty())
}

/// Why these variables can't make a generation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum EnvError {
    /// Each name, and a hint if the templates have one much like it.
    Missing(Vec<String>),
    TooLarge {
        largest: String,
        budget: usize,
    },
}

/// What the variables of the main target must meet.
pub struct Requirements {
    /// Those that must have a value.
    pub names: Vec<String>,
    /// How many bytes of environment the task can be started with.
    pub budget: usize,
}

impl Requirements {
    pub fn check<'a>(&self, outputs: impl IntoIterator<Item = &'a RenderedOutput>) -> Option<EnvError> {
        let outputs: Vec<_> = outputs.into_iter().map(|it| &it.output).collect();
        env_error(&outputs, &self.names, self.budget)
    }
}

fn env_error(outputs: &[&Output], require: &[String], budget: usize) -> Option<EnvError> {
    let mut vars = BTreeMap::new();
    vars.extend(outputs.iter().filter_map(|output| output.vars.as_deref()).flatten());
    let is_public = |name: &str| {
        outputs.iter().any(|it| it.vars.as_ref().is_some_and(|vars| vars.contains_key(name)) && it.is_public_name(name))
    };
    let missing: Vec<_> = require
        .iter()
        .filter(|name| vars.get(*name).is_none_or(|value| value.is_empty()))
        .map(|name| {
            let others = vars.keys().filter(|other| !require.contains(other)).map(|other| other.as_str());
            let near = text::nearest(name, others).filter(|near| !vars.contains_key(name) && is_public(near));
            near.map_or_else(|| name.clone(), |near| format!("{name} (there is a {near})"))
        })
        .collect();
    if !missing.is_empty() {
        return Some(EnvError::Missing(missing));
    }
    // Each also takes an equals sign, a NUL and a pointer.
    let size = |(name, value): (&&String, &&String)| name.len() + value.len() + 2 + size_of::<usize>();
    let largest = vars.iter().max_by_key(|var| size(*var))?.0;
    let largest = if is_public(largest) { largest.as_str() } else { "***" };
    (vars.iter().map(size).sum::<usize>() > budget).then(|| EnvError::TooLarge { largest: largest.to_owned(), budget })
}

impl std::fmt::Display for EnvError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Missing(names) => write!(f, "a value for the required {}", names.join(", ")),
            Self::TooLarge { largest, budget } => {
                let room = budget / 1024;
                write!(
                    f,
                    "variables that are small enough together to start a program with (the limit is {room} KiB, and the largest is {largest})"
                )
            }
        }
    }
}
