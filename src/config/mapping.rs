//! envconsul's way to fill an environment: keys, services and secrets become variables, with no template.

use super::env_format::EnvFormat;
use crate::model::{Labels, Query, Selection, StatusSet, Vars, consul, text, vault};

/// What a service gives a variable for.
pub const SERVICE_FIELDS: [&str; 5] = ["id", "name", "address", "tag", "port"];

/// The sources apply in the order of the fields, and later wins.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Mapping {
    pub prefixes: Vec<Keys>,
    pub services: Vec<Service>,
    pub secrets: Vec<Keys>,
    /// Turn everything but letters and digits in a name into `_`.
    pub sanitize: bool,
    pub upcase: bool,
    /// Set if the variables are written or printed, and not only given to a task.
    pub written_as: Option<EnvFormat>,
}

impl Mapping {
    /// What messages call it.
    pub const NAME: &str = "environment";

    pub fn is_empty(&self) -> bool {
        self.prefixes.is_empty() && self.services.is_empty() && self.secrets.is_empty()
    }
}

/// A folder of Consul keys, or a Vault secret.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Keys {
    pub query: Query,
    /// The path as it was written, if each name begins with it.
    pub name_prefix: Option<String>,
    pub format: Option<Format>,
    /// If there are any, the only fields that are taken, each under a name of its own if it has a format.
    pub selected: Vec<(String, Option<Format>)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Service {
    pub query: Query,
    /// For each of [`SERVICE_FIELDS`].
    pub formats: [Option<Format>; SERVICE_FIELDS.len()],
}

/// `PATH[?ns=NAME&partition=NAME][@DATACENTER]`.
pub fn prefix_query(text: &str) -> Result<Query, String> {
    let (path, scope) = scoped(text)?;
    Ok(Query::from(consul::Query { item: consul::Item::Prefix { path: path.trim_matches('/').to_owned() }, scope }))
}

/// `[TAG.]NAME[?ns=NAME&partition=NAME][@DATACENTER][~NEAR][|STATUS]`. envconsul has no STATUS, and takes any.
pub fn service_query(text: &str) -> Result<Query, String> {
    let (rest, statuses) = text.split_once('|').unwrap_or((text, "any"));
    let statuses = StatusSet::parse(statuses).map_err(|word| format!("{word:?} is not a status of health"))?;
    let (rest, near) = rest.split_once('~').map_or((rest, None), |(rest, near)| (rest, Some(near.to_owned())));
    let (rest, scope) = scoped(rest)?;
    let (tag, name) = rest.rsplit_once('.').map_or((None, rest), |(tag, name)| (Some(tag.to_owned()), name));
    if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '_') {
        return Err(format!("{text:?} is not a service, as in web or primary.db@dc1"));
    }
    let select = Selection { tags: tag.into_iter().collect(), statuses, floor: None };
    let item = consul::Item::Service { name: name.to_owned(), select, near, connect: false };
    Ok(Query::from(consul::Query { item, scope }))
}

/// `PATH[?NAME=VALUE&...]`.
pub fn secret_query(text: &str) -> Result<Query, String> {
    let (path, params) = with_params(text.trim());
    let path = Some(path.trim_matches('/').to_owned()).filter(|path| !path.is_empty()).ok_or("the path is empty")?;
    Ok(Query::Vault(vault::Query::Read { path, params }))
}

fn with_params(text: &str) -> (&str, Labels) {
    let (path, params) = text.split_once('?').unwrap_or((text, ""));
    (path, params.split_terminator('&').map(|param| param.split_once('=').unwrap_or((param, ""))).collect())
}

fn scoped(text: &str) -> Result<(&str, consul::Scope), String> {
    let (rest, datacenter) = text.split_once('@').map_or((text, None), |(rest, name)| (rest, Some(name.to_owned())));
    let (rest, params) = with_params(rest);
    if let Some((name, _)) = params.iter().find(|(name, _)| !["ns", "partition"].contains(name)) {
        return Err(format!("{name:?} is not one of ns, partition"));
    }
    let [namespace, partition] = ["ns", "partition"].map(|name| params.get(name).map(str::to_owned));
    Ok((rest, consul::Scope { datacenter, namespace, partition, ..consul::Scope::default() }))
}

/// A name with gaps, as in `app_{{ key }}`: the part of Go's template language that envconsul documents.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Format(Vec<Part>);

/// A term, and the `replaceKey FROM TO` steps that it goes through.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Part {
    term: Term,
    replacements: Vec<(String, String)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Term {
    Text(String),
    Key,
    Service,
    Env(String),
}

enum Word<'a> {
    Name(&'a str),
    Quoted(String),
    Pipe,
}

impl Format {
    pub fn of_key(text: &str) -> Result<Self, String> {
        Self::parse(text, &["key", "replaceKey"])
    }

    pub fn of_service(text: &str) -> Result<Self, String> {
        Self::parse(text, &["key", "service"])
    }

    /// A path, with each `{{ env "NAME" }}` filled in.
    pub fn fill_path(text: &str, env: &Vars) -> Result<String, String> {
        let filled = Self::parse(text, &["env"])?.0.into_iter().map(|part| match part.term {
            Term::Env(name) => env.get(&name).cloned().ok_or_else(|| format!("the variable {name} is not set")),
            term => Ok(term.text("", "").to_owned()),
        });
        filled.collect()
    }

    pub fn apply(&self, key: &str, service: &str) -> String {
        let texts = self.0.iter().map(|Part { term, replacements }| {
            let start = term.text(key, service);
            replacements.iter().fold(start, |text, (from, to)| if text == from { to } else { text })
        });
        texts.collect()
    }

    fn parse(text: &str, functions: &[&str]) -> Result<Self, String> {
        let literal = |text: &str| Part { term: Term::Text(text.to_owned()), replacements: Vec::new() };
        let (mut parts, mut rest) = (Vec::new(), text);
        while let Some((before, action)) = rest.split_once("{{") {
            let trimmed = action.strip_prefix("- ");
            parts.push(literal(if trimmed.is_some() { before.trim_end() } else { before }));
            let (words, after) = action_words(trimmed.unwrap_or(action), functions)?;
            parts.push(Part::of(&words).ok_or_else(|| {
                format!("an action is one of {}, with quoted arguments and joined by |", functions.join(", "))
            })?);
            rest = after;
        }
        parts.push(literal(rest));
        Ok(Self(parts))
    }
}

impl Part {
    fn of(words: &[Word]) -> Option<Self> {
        use Word::{Name, Pipe, Quoted};
        let mut steps = words.split(|word| matches!(word, Pipe));
        let mut replacements = Vec::new();
        let term = match steps.next()? {
            [Name("key")] => Term::Key,
            [Name("service")] => Term::Service,
            [Name("env"), Quoted(name)] => Term::Env(name.clone()),
            [Quoted(text)] => Term::Text(text.clone()),
            [Name("replaceKey"), Quoted(from), Quoted(to), Name("key")] => {
                replacements.push((from.clone(), to.clone()));
                Term::Key
            }
            _ => return None,
        };
        for step in steps {
            let [Name("replaceKey"), Quoted(from), Quoted(to)] = step else { return None };
            replacements.push((from.clone(), to.clone()));
        }
        Some(Self { term, replacements })
    }
}

impl Term {
    fn text<'a>(&'a self, key: &'a str, service: &'a str) -> &'a str {
        match self {
            Self::Text(text) | Self::Env(text) => text,
            Self::Key => key,
            Self::Service => service,
        }
    }
}

/// The words up to `}}`, and what follows it.
fn action_words<'a>(mut rest: &'a str, functions: &[&str]) -> Result<(Vec<Word<'a>>, &'a str), String> {
    let mut words = Vec::new();
    loop {
        rest = rest.trim_start();
        if let Some(after) = rest.strip_prefix("-}}").map(str::trim_start).or_else(|| rest.strip_prefix("}}")) {
            return Ok((words, after));
        }
        let (word, tail) = match rest.chars().next().ok_or("a {{ is never closed")? {
            '|' => (Word::Pipe, &rest[1..]),
            quote @ ('"' | '`') => {
                let (text, tail) = rest[1..].split_once(quote).ok_or("a quote is never closed")?;
                if quote == '"' && text.contains('\\') {
                    return Err("escapes are not supported here; quote the text with backticks".to_owned());
                }
                (Word::Quoted(text.to_owned()), tail)
            }
            first => {
                let length = rest.find(|c: char| !c.is_alphanumeric()).unwrap_or(rest.len()).max(first.len_utf8());
                let (name, tail) = rest.split_at(length);
                if !functions.contains(&name) {
                    let near = text::suggestion(name, functions.iter().copied());
                    return Err(format!("{name:?} is not one of {}{near}", functions.join(", ")));
                }
                (Word::Name(name), tail)
            }
        };
        words.push(word);
        rest = tail;
    }
}
