//! Variables in the paths of settings. No shell has seen a config file, so `${OUT}/f` would otherwise name a folder.

use std::sync::Arc;

use crate::model::Vars;

#[derive(Default)]
pub struct PathVariables {
    pub env: Arc<Vars>,
    /// The config is only checked, perhaps on another host, so a variable that is not set stands for its own name.
    pub may_be_unset: bool,
}

impl PathVariables {
    /// Fills in each `${NAME}`, a `$NAME` that is a whole part of the path, and a leading `~`. `$${` stands for `${`.
    pub fn expand(&self, path: &str) -> Result<String, String> {
        let mut parts = Vec::new();
        for (index, part) in path.split('/').enumerate() {
            parts.push(match part.strip_prefix('$') {
                _ if index == 0 && part == "~" => self.value("HOME")?,
                Some(name) if is_name(name) => self.value(name)?,
                _ => self.expand_braces(part)?,
            });
        }
        Ok(parts.join("/"))
    }

    fn expand_braces(&self, mut rest: &str) -> Result<String, String> {
        let mut expanded = String::new();
        while let Some((before, after)) = rest.split_once("${") {
            expanded += before;
            rest = after;
            if before.ends_with('$') {
                expanded.push('{');
                continue;
            }
            let (name, tail) = after.split_once('}').ok_or("a ${ is never closed; write $${ for the two signs")?;
            expanded += &self.value(name)?;
            rest = tail;
        }
        Ok(expanded + rest)
    }

    fn value(&self, name: &str) -> Result<String, String> {
        match self.env.get(name).filter(|value| !value.is_empty()) {
            Some(value) => Ok(value.clone()),
            None if name.starts_with("var.") || name.starts_with("local.") => {
                Err(format!("only a Nomad job has {name}, so put in the value"))
            }
            None if self.may_be_unset => Ok(name.to_owned()),
            None => Err(format!("the variable {name} is not set")),
        }
    }
}

fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_variable_in_a_path_is_filled_in_or_is_an_error() {
        let env =
            [("OUT", "/srv/$X"), ("HOME", "/home/a"), ("EMPTY", "")].map(|(name, value)| (name.into(), value.into()));
        let variables = PathVariables { env: Arc::new(env.into()), may_be_unset: false };
        for (path, expanded) in [
            ("${OUT}/f", "/srv/$X/f"),
            ("$OUT/f", "/srv/$X/f"),
            ("~/f~", "/home/a/f~"),
            ("a/~/b$c.$", "a/~/b$c.$"),
            ("$${OUT}/", "${OUT}/"),
        ] {
            assert_eq!(variables.expand(path).as_deref(), Ok(expanded));
        }
        for path in ["${NONE}/f", "$NONE/f", "${EMPTY}/f", "${OUT", "${var.out}/f", "${OUT:-x}"] {
            assert!(variables.expand(path).is_err(), "{path}");
        }
    }
}
