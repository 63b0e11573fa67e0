//! The output of an env template, and which of its names are safe to show.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;

use super::read::collect;
use super::variables::{NAME_EXTRAS, admit_computed_name, is_name};
use super::write::dotenv;
use super::{Error, Line, parse, write};
use crate::config::{self, EnvFormat};
use crate::model::{CollectSorted, Vars};
use crate::template::{Error as TemplateError, Output, Pass};

pub struct EnvTemplate {
    name: String,
    format: EnvFormat,
    has_destination: bool,
    allowed_names: Vec<String>,
    pub public_names: Arc<BTreeSet<String>>,
}

impl EnvTemplate {
    /// `text` is the template's own, without what it includes: another template may have written that.
    pub fn new(spec: &config::Template, text: &[u8]) -> Self {
        let is_part = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '$' || NAME_EXTRAS.contains(&c);
        let text = String::from_utf8_lossy(text);
        let before_signs = text.split_inclusive('=').filter_map(|part| part.strip_suffix('='));
        let words = before_signs.filter_map(|part| part.trim_end_matches([' ', '\t']).rsplit(|c| !is_part(c)).next());
        Self {
            name: spec.name(),
            format: spec.env.unwrap_or_default(),
            has_destination: spec.destination.is_some(),
            allowed_names: spec.allowed_names.clone(),
            public_names: Arc::new(words.filter(|word| is_name(word, NAME_EXTRAS)).map(str::to_owned).collect_sorted()),
        }
    }

    /// For output whose values were kept apart from its text. Dotenv keeps the order and the comments.
    pub fn write(&self, mut lines: Vec<Line>, pass: &mut Pass) -> Result<Output, Error> {
        lines.retain(|line| match &line.variable {
            Some((name, _)) if line.is_computed => admit_computed_name(name, &self.allowed_names, pass),
            _ => true,
        });
        // With no file to write, the limits of those who read one don't apply.
        let text = (self.format == EnvFormat::Dotenv).then(|| dotenv(&lines, self.has_destination));
        let vars = collect(lines)?;
        let text = text.unwrap_or_else(|| write(&vars, self.format))?;
        Ok(Output { public_names: self.public_names.clone(), ..Output::env(text, vars) })
    }

    /// Gives `output` the bytes that the template printed, if a reader would take the same variables from those.
    pub fn as_printed(&self, output: Output, printed: Bytes) -> Output {
        let is_alike = || parse(&printed).is_ok_and(|vars| Some(&vars) == output.vars.as_deref());
        if self.format == EnvFormat::Dotenv && is_alike() { Output { bytes: printed, ..output } } else { output }
    }

    /// `error` as a fault in the template's output.
    pub fn explain(&self, error: &Error) -> TemplateError {
        match error {
            Error::Line { line, fault } => {
                TemplateError::at_run_time(&self.name, format!("line {line} of the output: {fault}"))
            }
            _ => TemplateError::at_run_time(&self.name, error.to_string())
                .redacted_as(error.redacted(|name| self.public_names.contains(name))),
        }
    }
}

/// Makes all that a template printed the value of the variable `name`.
pub fn one_variable(spec: &config::Template, name: &str, printed: Output) -> Result<Output, TemplateError> {
    let explain = |error: Error| TemplateError::at_run_time(spec.name(), error.to_string());
    let value = str::from_utf8(&printed.bytes).map_err(|_| explain(Error::variable(name, "is not UTF-8 text")))?;
    let vars = Vars::from([(name.to_owned(), value.to_owned())]);
    // Of the formats, only JSON carries every value.
    let format = spec.env.filter(|_| spec.destination.is_some()).unwrap_or(EnvFormat::Json);
    let text = write(&vars, format).map_err(explain)?;
    let public_names = Arc::new([name.to_owned()].into());
    Ok(Output { public_names, side_files: printed.side_files, ..Output::env(text, vars) })
}
