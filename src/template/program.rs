//! A template of any kind, from its text to the outcome of a pass.

use bytes::Bytes;

use super::{Error, Inputs, Inspection, Output, Pass, Rendered, envconsul, envfile, go, jinja};
use crate::config::{self, Syntax, TemplateSource};
use crate::model::{Answer, Query};

/// The stack that a thread needs to compile and render the deepest template that the limits allow.
pub const STACK_SIZE: usize = 64 << 20;

/// A template, compiled again only when its text changes.
pub struct Template {
    spec: config::Template,
    /// It outlives a broken edit, so that undoing one loses nothing that the program remembers.
    compiled: Option<(Bytes, Program)>,
    /// The latest text, if that does not compile.
    broken: Option<(Bytes, Error)>,
}

enum Program {
    Jinja(Box<jinja::Program>),
    Go(Box<go::Program>),
    Mapping(Box<config::mapping::Mapping>),
}

impl Template {
    pub fn new(spec: config::Template) -> Self {
        Self { spec, compiled: None, broken: None }
    }

    pub fn render(&mut self, inputs: &Inputs) -> Rendered {
        let mut pass = Pass::new(inputs.clone());
        let result = self.run(&mut pass);
        pass.finish(result)
    }

    /// The template's own file and its includes are read through `pass`. While that is waiting, the result is partial.
    pub fn inspect(&mut self, pass: &mut Pass) -> Inspection {
        match self.program(pass) {
            Ok(Program::Jinja(program)) => program.inspect(pass),
            Ok(Program::Go(program)) => program.inspect(),
            Ok(Program::Mapping(mapping)) => envconsul::inspect(mapping),
            Err(error) => Inspection { mistakes: vec![error], ..Inspection::default() },
        }
    }

    fn run(&mut self, pass: &mut Pass) -> Result<Output, Error> {
        let allowed_names = self.spec.allowed_names.clone();
        let output = match self.program(pass)? {
            Program::Jinja(program) => program.render(pass),
            Program::Go(program) => program.render(pass),
            Program::Mapping(mapping) => envconsul::render(mapping, &allowed_names, pass),
        }?;
        if pass.is_waiting() {
            return Ok(output);
        }
        if let Some(name) = &self.spec.variable {
            return envfile::one_variable(&self.spec, name, output);
        }
        let is_folder = self.spec.destination.as_ref().is_some_and(|destination| destination.items);
        if is_folder && !output.bytes.trim_ascii().is_empty() {
            let cause =
                "a destination that ends in a slash takes only what `emit` is given, and there is text outside it";
            return Err(Error::mistake(self.spec.name(), cause));
        }
        if pass.has_items() && !is_folder {
            let cause = "the template emits files, so its destination must be a folder: end it with a slash";
            return Err(Error::mistake(self.spec.name(), cause));
        }
        if is_folder {
            return Ok(Output { skipped: pass.take_skipped().into(), ..output });
        }
        Ok(output)
    }

    fn program(&mut self, pass: &mut Pass) -> Result<&mut Program, Error> {
        let text = match &self.spec.source {
            TemplateSource::File(path) => match pass.read(Query::Template(path.clone())) {
                Some(Answer::Local(text)) => text.bytes.clone(),
                _ => return Err(Error::mistake(self.spec.name(), "no such template file")),
            },
            TemplateSource::Inline { text, .. } => Bytes::copy_from_slice(text.as_bytes()),
            TemplateSource::Mapping(_) => Bytes::new(),
        };
        pass.text = text.clone();
        // A save that failed half-way looks just like this.
        if text.is_empty()
            && (self.broken.is_some() || self.compiled.as_ref().is_some_and(|(before, _)| !before.is_empty()))
        {
            return Err(Error::mistake(
                self.spec.name(),
                "the template is now empty; if that is meant, put a comment in it",
            ));
        }
        self.broken.take_if(|(before, _)| *before != text);
        if let Some((_, error)) = &self.broken {
            return Err(error.clone());
        }
        let current = match self.compiled.take_if(|(before, _)| *before == text) {
            Some(current) => current,
            None => match compile(&self.spec, &text) {
                Ok(program) => (text, program),
                Err(error) => return Err(self.broken.insert((text, error)).1.clone()),
            },
        };
        Ok(&mut self.compiled.insert(current).1)
    }
}

fn compile(spec: &config::Template, text: &[u8]) -> Result<Program, Error> {
    if let TemplateSource::Mapping(mapping) = &spec.source {
        return Ok(Program::Mapping(mapping.clone()));
    }
    // The value of one variable is rendered as plain text.
    let spec = &config::Template { env: spec.env.filter(|_| spec.variable.is_none()), ..spec.clone() };
    Ok(match spec.syntax {
        Syntax::Jinja => Program::Jinja(Box::new(jinja::Program::compile(spec, text)?)),
        Syntax::Go => {
            Program::Go(Box::new(go::Program::compile(spec, text).map_err(|error| hint_at_jinja(error, text))?))
        }
    })
}

fn hint_at_jinja(error: Error, text: &[u8]) -> Error {
    let has = |sign: &&[u8; 2]| text.windows(2).any(|pair| pair == *sign);
    if [b"{%", b"(\"", b"('"].iter().any(has) { error.with_detail(go::NOT_JINJA) } else { error }
}
