//! Go templates: the language of Go's `text/template`, with consul-template's functions.
//!
//! `syntax` compiles the text once, and `run` walks the result. `value` has Go's types and `format` prints them.
//! `functions` is the table of what a template can call; `data` gives the model's answers their Go shapes, and
//! `codec` reads and writes JSON, YAML and TOML.

mod codec;
mod data;
mod fault;
mod format;
mod functions;
mod inspect;
mod limits;
mod run;
mod sockaddr;
mod sprig;
mod syntax;
#[cfg(test)]
mod tests;
mod time;
mod value;

use std::hash::BuildHasher;
use std::mem;

use fault::{Fault, Result};
use foldhash::quality::FixedState;
use functions::{Args, Function, Regexes};
use run::{Context, Memo, Minted};
use value::{Key, List, Map, Object, Str, Value};

use super::{Error, Inspection, Output, Pass};
use crate::config::{self, GoOptions};
use crate::model::text;

pub const NOT_JINJA: &str = "this is read as a Go template; for Jinja, name it .j2 or pass --syntax jinja";

pub struct Program {
    source: Source,
    options: GoOptions,
    tree: syntax::Tree,
    warnings: Vec<String>,
    regexes: Regexes,
    memo: Memo,
    minted: Minted,
    /// The size of the last output, which the next is likely to have too.
    last_size: usize,
}

impl Program {
    pub fn compile(spec: &config::Template, text: &[u8]) -> Result<Self, Error> {
        let source = Source { name: spec.name(), text: text.into() };
        let dialect = syntax::Dialect { options: &spec.go, functions: &functions::LIBRARY };
        let tree = syntax::parse(text, dialect).map_err(|fault| source.mistake(fault))?;
        Ok(Self {
            source,
            options: spec.go.clone(),
            tree,
            warnings: warn_of_jinja(text, &spec.go).into_iter().collect(),
            regexes: Regexes::default(),
            memo: Memo::default(),
            minted: Minted::default(),
            last_size: 0,
        })
    }

    pub fn inspect(&self) -> Inspection {
        inspect::inspect(self)
    }

    pub fn render(&mut self, pass: &mut Pass) -> Result<Output, Error> {
        let mut context = Context::new(&self.tree, &self.options, &mut self.regexes, pass);
        // Each template draws numbers of its own.
        context.chance.seed(FixedState::with_seed(context.pass.inputs.seed).hash_one(&self.source.name));
        context.out.reserve(self.last_size + self.last_size / 64);
        (context.memo, context.minted) = (mem::take(&mut self.memo), mem::take(&mut self.minted));
        let result = context.run();
        (self.memo, self.minted) = (mem::take(&mut context.memo), mem::take(&mut context.minted));
        self.memo.sweep();
        self.minted.sweep(result.is_ok() && !context.pass.is_waiting());
        let (mut out, side_files) = (mem::take(&mut context.out), mem::take(&mut context.side_files));
        let debug_text = mem::take(&mut context.debug_text);
        drop(context);
        Map::break_cycles();
        self.warnings.iter().for_each(|warning| pass.warn(warning.clone(), warning));
        let debug_text = (!debug_text.is_empty())
            .then(|| format!("debugging output: {}", String::from_utf8_lossy(&debug_text).trim_end()));
        if let Err(fault) = result {
            return Err(debug_text.iter().fold(self.source.error(fault), |error, text| error.with_more_detail(text)));
        }
        if let Some(text) = debug_text {
            pass.warn(text, "debugging output withheld, as the template reads a secret");
        }
        self.last_size = out.len();
        // The output is kept for long, so it should not hold the room that it grew in.
        out.shrink_to(out.len() + out.len() / 16);
        Ok(Output { side_files, ..Output::text(out) })
    }
}

/// Jinja that prints no value is a valid Go template, which copies itself out. One Go action shows that this is meant.
fn warn_of_jinja(text: &[u8], options: &GoOptions) -> Option<String> {
    const TAGS: [&str; 8] = ["if", "for", "set", "include", "extends", "import", "from", "macro"];
    let opening = options.left_delimiter.as_deref().unwrap_or("{{");
    let text = str::from_utf8(text).ok().filter(|text| !text.contains(opening))?;
    let (at, _) = text.match_indices("{%").find(|(at, _)| {
        let inside = text[at + 2..].trim_start_matches(['-', '+']).trim_start();
        TAGS.iter().any(|tag| inside.strip_prefix(tag).is_some_and(|rest| rest.starts_with(char::is_whitespace)))
    })?;
    Some(format!("the Jinja tag on line {} is copied out as text: {NOT_JINJA}", text::position(text, at).0))
}

/// A template's text, kept to show where a fault is.
struct Source {
    name: String,
    text: Box<[u8]>,
}

impl Source {
    fn mistake(&self, mut fault: Fault) -> Error {
        fault.0.mistake = true;
        self.error(fault)
    }

    fn error(&self, Fault(fault): Fault) -> Error {
        let new = if fault.mistake { Error::mistake } else { Error::at_run_time };
        let mut error = new(self.name.as_str(), fault.cause);
        if let Some(at) = fault.at {
            let before = String::from_utf8_lossy(&self.text[..at]);
            let (line, column) = text::position(&before, before.len());
            error = error.at(&String::from_utf8_lossy(&self.text), line, column);
        }
        match fault.detail {
            Some(detail) => error.with_detail(detail),
            None => error,
        }
    }
}
