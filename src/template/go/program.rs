//! A compiled Go template.

use std::hash::BuildHasher;

use foldhash::quality::FixedState;

use super::inspect::inspect;
use super::lang::origins::Origins;
use super::lang::run::run;
use super::lang::{Caches, Context, GoFault, Map, Value, syntax};
use super::lib::LIBRARY;
use super::source::Source;
use crate::config::{self, GoOptions};
use crate::template::envfile::EnvTemplate;
use crate::template::reuse::TurnCache;
use crate::template::{Error, Inspection, Output, Pass};

pub const NOT_JINJA: &str = "this is read as a Go template; for Jinja, name it .j2 or pass --syntax jinja";

pub struct Program {
    source: Source,
    options: GoOptions,
    tree: syntax::Tree,
    /// Set for an env template.
    env: Option<EnvTemplate>,
    caches: Caches,
    turns: TurnCache,
    /// The size of the last output, which the next is likely to have too.
    last_size: usize,
}

impl Program {
    pub fn compile(spec: &config::Template, text: &[u8]) -> Result<Self, Error> {
        let source = Source { name: spec.name(), text: text.into() };
        let dialect = syntax::Dialect { options: &spec.go, functions: &LIBRARY };
        let tree = syntax::parse(text, dialect).map_err(|fault| source.mistake(fault))?;
        if let Some(at) = find_jinja_tag(text, &spec.go) {
            return Err(source.mistake(GoFault::mistake(at, "this Jinja tag would be copied out as text")));
        }
        Ok(Self {
            source,
            options: spec.go.clone(),
            tree,
            env: spec.env.map(|_| EnvTemplate::new(spec, text)),
            caches: Caches::default(),
            turns: TurnCache::default(),
            last_size: 0,
        })
    }

    pub fn inspect(&self) -> Inspection {
        inspect(&self.tree, &self.options, &self.source)
    }

    pub fn render(&mut self, pass: &mut Pass) -> Result<Output, Error> {
        // Each template draws numbers of its own.
        let seed = FixedState::with_seed(pass.inputs.seed).hash_one(&self.source.name);
        self.turns.start_render(pass);
        let mut context = Context::new(&self.options, &mut self.caches, pass, seed);
        let mut origins = self.env.as_ref().map(|_| Origins::default());
        let result = run(
            &self.tree,
            &mut context,
            &mut self.turns,
            origins.as_mut(),
            Value::Nil,
            self.last_size + self.last_size / 64,
        );
        let effects = std::mem::take(context.effects());
        drop(context);
        Map::break_cycles();
        let complete = result.is_ok() && !pass.is_waiting();
        self.turns.finish_render(complete);
        self.caches.finish_render(complete);

        let debug_text = (!effects.debug_text.is_empty())
            .then(|| format!("debugging output: {}", String::from_utf8_lossy(&effects.debug_text).trim_end()));
        let mut out = result.map_err(|fault| {
            debug_text.iter().fold(self.source.error(fault), |error, text| error.with_more_detail(text))
        })?;
        if let Some(text) = debug_text {
            pass.warn(text, "debugging output withheld, as the template reads a secret");
        }
        self.last_size = out.len();
        // The output is kept for long, so it should not hold the room that it grew in.
        out.shrink_to(out.len() + out.len() / 16);
        let output = match (&self.env, origins) {
            (Some(env), Some(origins)) if complete => {
                let lines = super::env::lines(origins.split(&out, &origins.printed));
                let output = lines.and_then(|lines| env.write(lines, pass)).map_err(|error| env.explain(&error))?;
                env.as_printed(output, out.into())
            }
            _ => Output::text(out),
        };
        Ok(Output { side_files: effects.side_files, ..output })
    }
}

/// Jinja that prints no value is a valid Go template, which copies itself out. One Go action shows that this is meant.
fn find_jinja_tag(text: &[u8], options: &GoOptions) -> Option<usize> {
    const TAGS: [&str; 8] = ["if", "for", "set", "include", "extends", "import", "from", "macro"];
    let opening = options.left_delimiter.as_deref().unwrap_or("{{");
    let text = str::from_utf8(text).ok().filter(|text| !text.contains(opening))?;
    let (at, _) = text.match_indices("{%").find(|(at, _)| {
        let inside = text[at + 2..].trim_start_matches(['-', '+']).trim_start();
        TAGS.iter().any(|tag| inside.strip_prefix(tag).is_some_and(|rest| rest.starts_with(char::is_whitespace)))
    })?;
    Some(at)
}
