//! Takes query strings apart, from the right: `tag.name?ns=x@dc~near|status`.

use crate::model::consul::Scope;
use crate::model::{Floor, Selection, StatusSet};
use crate::template::functions::clean_path;
use crate::template::go::lang::{Context, GoFault, Result};

/// Stands in a query string for a name that is taken literally.
pub const LITERAL: &str = "_literal_name_";

/// Reads a query for a service with `parse`, which gives the name and the rest. A catalog may list any name, so one
/// that the grammar can't carry is taken literally if a running loop is at it, or if it is the whole of a bad query.
pub fn with_odd_name<T>(
    context: &Context,
    text: &str,
    parse: impl Fn(&str) -> Result<(String, T)>,
) -> Result<(String, T)> {
    let walked = context.call_path.items().filter_map(|item| Some(item.as_object()?.listed()?.name.as_str()));
    let mut walked = walked.peekable();
    // A dot reads as the end of a tag only where the template has written it.
    let is_odd = |name: &str| !(is_word(name, "-") || is_tagged(name) && context.pass.is_written(text));
    let unwalked =
        (walked.peek().is_none() && is_tagged(text) && is_odd(text) && context.pass.is_listed(text)).then_some(text);
    let odd = walked.filter(|name| is_odd(name)).chain(unwalked);
    let literally = |name: &str| {
        let rest = |(at, _)| parse(&[&text[..at], LITERAL, &text[at + name.len()..]].concat()).ok();
        let (_, rest) = text.match_indices(name).take(8).filter_map(rest).find(|(found, _)| found == LITERAL)?;
        Some((name.to_owned(), rest))
    };
    match odd.filter_map(literally).next() {
        Some(found) => Ok(found),
        None => {
            parse(text).or_else(|fault| context.pass.is_listed(text).then(|| literally(text)).flatten().ok_or(fault))
        }
    }
}

/// Whether `text` has the form `TAG.NAME`.
fn is_tagged(text: &str) -> bool {
    text.contains('.') && Parts::new(text, "").service(StatusSet::PASSING).is_ok()
}

fn is_word(text: &str, extra: &str) -> bool {
    let fits = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_' || extra.as_bytes().contains(&byte);
    !text.is_empty() && text.bytes().all(fits)
}

/// The path as consul-template's clients and the servers clean it. So that a value can't lead a lookup out of its
/// folder, each `..` must stand in the template, with the part before or after it.
pub fn cleaned(context: &Context, path: &str) -> Result<String> {
    let parts: Vec<_> = [""].into_iter().chain(path.split('/')).chain([""]).collect();
    let is_written = |pair: &[&str]| !pair.contains(&"") && context.pass.is_written(&pair.join("/"));
    if parts.windows(3).any(|near| near[1] == ".." && !near.windows(2).any(is_written)) {
        return Err(GoFault::new("a path may not hold a \"..\" that the template does not spell out"));
    }
    clean_path(path).ok_or_else(|| GoFault::new("the path climbs above its root").detail(format_args!("{path:?}")))
}

/// A query string, and what is left of it.
pub struct Parts<'a> {
    whole: &'a str,
    /// The grammar, as the docs write it.
    shape: &'static str,
    pub rest: &'a str,
    /// Found among the parameters, for the service.
    floor: Option<Floor>,
}

impl<'a> Parts<'a> {
    pub fn new(whole: &'a str, shape: &'static str) -> Self {
        Self { whole, shape, rest: whole, floor: None }
    }

    pub fn invalid(&self) -> GoFault {
        self.fault(format!("the query must have the form {}", self.shape))
    }

    pub fn fault(&self, cause: impl Into<std::borrow::Cow<'static, str>>) -> GoFault {
        GoFault::new(cause).detail(format_args!("{:?}", self.whole))
    }

    /// `text`, if it has only letters, digits, underscores and `extra`, and is not empty.
    pub fn word(&self, text: &'a str, extra: &str) -> Result<&'a str> {
        if is_word(text, extra) { Ok(text) } else { Err(self.invalid()) }
    }

    /// Cuts off `mark` and the word after it.
    pub fn suffix(&mut self, mark: u8, extra: &str) -> Result<Option<String>> {
        let Some(at) = self.rest.bytes().position(|byte| byte == mark) else { return Ok(None) };
        let suffix = self.word(&self.rest[at + 1..], extra)?;
        self.rest = &self.rest[..at];
        Ok(Some(suffix.to_owned()))
    }

    pub fn end(&self) -> Result<()> {
        if self.rest.is_empty() && self.floor.is_none() { Ok(()) } else { Err(self.invalid()) }
    }

    /// Cuts off `|status,status`.
    pub fn statuses(&mut self) -> Result<StatusSet> {
        let Some(filter) = self.suffix(b'|', ",")? else { return Ok(StatusSet::PASSING) };
        let words: Vec<_> = filter.split(',').filter(|word| !word.is_empty()).collect();
        StatusSet::parse(&words.join(","))
            .map_err(|_| self.fault("the statuses are any, passing, warning, critical and maintenance"))
    }

    /// Takes all that is left as `tag.name`.
    pub fn service(&self, statuses: StatusSet) -> Result<(String, Selection)> {
        let (tags, name) = match self.rest.rsplit_once('.') {
            Some((tag, name)) => (vec![self.word(tag, "=:.-")?.to_owned()], name),
            None => (Vec::new(), self.rest),
        };
        Ok((self.word(name, "-")?.to_owned(), Selection { tags, statuses, floor: self.floor }))
    }

    /// Cuts off Consul's `?name=value&name=value@datacenter`.
    pub fn scope(&mut self) -> Result<Scope> {
        let mut scope = Scope { datacenter: self.suffix(b'@', ".-")?, ..Scope::default() };
        let Some(parameters) = self.suffix(b'?', "-=&%")? else { return Ok(scope) };
        // Backwards, so that the first of two values wins.
        for parameter in parameters.rsplit('&').filter(|parameter| !parameter.is_empty()) {
            let (name, value) = parameter.split_once('=').unwrap_or((parameter, ""));
            if name == "floor" {
                self.floor = Some(Floor::parse(value).map_err(|cause| self.fault(cause))?);
                continue;
            }
            *match name {
                "ns" => &mut scope.namespace,
                "partition" => &mut scope.partition,
                "peer" => &mut scope.peer,
                "sameness-group" => &mut scope.sameness_group,
                _ => return Err(self.fault("the parameters are ns, partition, peer and sameness-group")),
            } = Some(value.to_owned()).filter(|value| !value.is_empty());
        }
        Ok(scope)
    }

    /// Like [`Parts::scope`], for Nomad, which has only namespaces.
    pub fn namespace(&mut self) -> Result<Option<String>> {
        let mut scope = self.scope()?;
        let namespace = scope.namespace.take();
        if scope == Scope::default() { Ok(namespace) } else { Err(self.invalid()) }
    }

    pub fn has_floor(&self) -> bool {
        self.floor.is_some()
    }

    /// Like [`Parts::scope`], for all that is not a service: peers and sameness groups don't apply to it.
    pub fn local_scope(&mut self) -> Result<Scope> {
        let scope = Scope { peer: None, sameness_group: None, ..self.scope()? };
        if self.floor.is_some() { Err(self.fault("only a service has a floor")) } else { Ok(scope) }
    }
}
