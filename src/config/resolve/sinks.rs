//! Token sinks. Each is a template that reads becalm's own token, so its file is kept like any other secret file.

use super::pasted;
use crate::config::section::Section;
use crate::config::{Destination, OnChange, Template, TemplateSource, words};
use crate::model::vault::OWN_TOKEN;

pub fn read(vault: &Section) -> Vec<Template> {
    let sinks = vault.blocks("sink", |block| {
        let mode = block.value("perms", |value| pasted::mode(block, value));
        let (user, group) = (block.text("user"), block.text("group"));
        let wrap_ttl = block.parsed("wrap_ttl", words::limit).flatten();
        if !block.has("path") {
            block.refuse_block("a token sink needs a path");
        }
        let destination = Destination { mode, user, group, ..Destination::new(block.path("path")?) };
        Some((format!("the token sink ({})", block.start()?), destination, wrap_ttl))
    });
    let templates = sinks.into_iter().enumerate().map(|(index, (name, destination, wrap_ttl))| {
        // A wrapper opens once, so no two sinks may share a query.
        let params = wrap_ttl.map(|ttl| format!("?wrap_ttl={}&sink={index}", ttl.as_secs().max(1))).unwrap_or_default();
        let text = format!("{{{{ (secret \"{OWN_TOKEN}{params}\").Data.id }}}}");
        Template {
            target: Some("token".to_owned()),
            destination: Some(destination),
            on_change: OnChange::Nothing,
            ..Template::new(TemplateSource::Inline { name, text })
        }
    });
    templates.collect()
}
