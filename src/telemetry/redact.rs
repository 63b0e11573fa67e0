//! Shows what can be shown of text that was made from secrets.
//!
//! A template can encode a secret in any way, so hiding its value is not enough. Text is shown only if each word of it
//! comes from the template or from an answer that is no secret.

use std::collections::HashSet;

use serde_json::Value;

use crate::config::{Template, TemplateSource};
use crate::model::{Answer, Query, Server};

pub const MASK: &str = "***";
/// A shorter secret may occur by chance, and a gap in its place would then tell what it is.
const MIN_REPLACED: usize = 8;
/// What endpoints, lists and env files add to their values.
const COMMON_SIGNS: &str = ":,[]'\"= \t\r\n";

#[derive(Default)]
pub struct Redactor {
    public_text: String,
    public_words: HashSet<String>,
    /// Longest first.
    secrets: Vec<String>,
    lowercase_secrets: String,
}

impl Redactor {
    /// Local files other than the sources of `templates`, and the output of plugins, count as secrets.
    pub fn new<'a>(templates: &[&Template], answers: impl Iterator<Item = (&'a Query, &'a Answer)>) -> Self {
        let (mut public, mut secrets, mut sources) = (Vec::new(), Vec::new(), HashSet::new());
        for template in templates {
            match &template.source {
                TemplateSource::File(path) => drop(sources.insert(path)),
                TemplateSource::Inline { text, .. } => public.push(text.clone()),
                TemplateSource::Mapping(_) => {}
            }
        }
        for (query, answer) in answers {
            let is_source = matches!(query, Query::File(path) if sources.contains(path));
            let is_secret = query.is_secret() || query.server() == Server::Local && !is_source;
            let value = match answer {
                Answer::Secret(secret) => serde_json::to_value((secret.fields(), &secret.auth, &secret.wrap_info)),
                Answer::Variable(variable) => serde_json::to_value(&variable.items),
                answer => serde_json::to_value(answer),
            };
            leaves(value.unwrap_or_default(), if is_secret { &mut secrets } else { &mut public });
        }
        secrets.sort_by(|a, b| b.len().cmp(&a.len()).then(a.cmp(b)));
        secrets.dedup();
        let public_text = public.join("\n");
        let words = public_text.split(|c| !is_in_word(c)).chain(public_text.split(|c: char| !c.is_alphanumeric()));
        let public_words = words.map(str::to_owned).collect();
        Self { lowercase_secrets: secrets.join("\n").to_lowercase(), public_words, public_text, secrets }
    }

    /// `text` with a mask for each secret in it, or a mask alone if the rest is not known to be public.
    pub fn redact(&self, text: &str) -> String {
        let replaced = |secret: &&String| {
            secret.len() >= MIN_REPLACED && text.contains(*secret) && !self.public_text.contains(*secret)
        };
        let rest =
            self.secrets.iter().filter(replaced).fold(text.to_owned(), |text, secret| text.replace(secret, "\0"));
        let is_public = |part: &str| {
            part.split(|c| !is_in_word(c)).all(|word| word.is_empty() || self.is_public(word))
                && part.split(is_in_word).all(|signs| self.are_public(signs))
        };
        if rest.split('\0').all(is_public) { rest.replace('\0', MASK) } else { MASK.to_owned() }
    }

    pub fn is_public(&self, word: &str) -> bool {
        self.public_words.contains(word) && !self.lowercase_secrets.contains(&word.to_lowercase())
    }

    fn are_public(&self, signs: &str) -> bool {
        let is_known = |sign| COMMON_SIGNS.contains(sign) || self.public_text.contains(sign);
        let signs = signs.trim();
        signs.chars().all(is_known)
            && (signs.len() < 2 || !self.lowercase_secrets.contains(signs) || self.public_text.contains(signs))
    }
}

/// An address or a host name is one word.
fn is_in_word(c: char) -> bool {
    c.is_alphanumeric() || matches!(c, '.' | '-' | '_')
}

fn leaves(value: Value, into: &mut Vec<String>) {
    match value {
        Value::Null => {}
        Value::String(text) => into.push(text),
        Value::Array(items) => items.into_iter().for_each(|item| leaves(item, into)),
        Value::Object(fields) => fields.into_iter().for_each(|(_, field)| leaves(field, into)),
        other => into.push(other.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::model::{Instance, Selection, consul, vault};

    fn redactor(password: &str) -> Redactor {
        let source = TemplateSource::Inline {
            name: String::new(),
            text: "A=redis://{{ endpoint }}/0\nB=postgres://app:{{ word }}@{{ endpoint }}".into(),
        };
        let item = consul::Item::Service { name: "db".into(), select: Selection::any(), near: None, connect: false };
        let service = Query::from(consul::Query { item, scope: consul::Scope::default() });
        let instance = Instance { address: "10.0.0.1".into(), port: 6379, ..Instance::default() };
        let read = Query::Vault(vault::Query::Read { path: "kv/app".into(), params: Default::default() });
        let secret =
            vault::Secret { data: [("word".into(), password.into())].into_iter().collect(), ..Default::default() };
        let answers = [
            (service, Answer::Instances([Arc::new(instance)].into())),
            (read, Answer::Secret(Arc::new(secret))),
            (Query::File("relayed".into()), Answer::Text("from-a-file".into())),
        ];
        Redactor::new(&[&Template::new(source)], answers.iter().map(|(query, answer)| (query, answer)))
    }

    #[test]
    fn public_values_are_shown_around_a_secret() {
        let redactor = redactor("p@ss-W0rd1");
        assert_eq!(redactor.redact("redis://10.0.0.1:6379"), "redis://10.0.0.1:6379");
        assert_eq!(redactor.redact("postgres://app:p@ss-W0rd1@10.0.0.1:6379"), "postgres://app:***@10.0.0.1:6379");
    }

    #[test]
    fn what_may_be_made_from_a_secret_is_hidden_whole() {
        for (password, text) in [
            ("p@ss-W0rd1", "app:P@SS-W0RD1"),
            ("p@ss-W0rd1", "app:p%40ss-W0rd1"),
            ("p@ss-W0rd1", "cEBzcy1XMHJkMQ=="),
            ("p@ss-W0rd1", "app:p@ss"),
            ("p@ss-W0rd1", "from-a"),
            ("1001", "1,0,0,1"),
            ("!#%", "app:%#!"),
            ("@:/", "@:/"),
            // A gap would tell what the password is.
            ("postgres", "postgres://app:postgres@10.0.0.1"),
            ("6379", "10.0.0.1:6379"),
        ] {
            assert_eq!(redactor(password).redact(text), MASK, "{text}");
        }
    }
}
