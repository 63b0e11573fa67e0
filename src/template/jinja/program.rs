//! A compiled Jinja template.

use std::panic::{AssertUnwindSafe, catch_unwind};

use minijinja::{Environment, OutputSpanKind};

use super::files::Files;
use super::inspect::Inspector;
use super::names::MAIN;
use super::report::report;
use super::session::Session;
use super::shared::Shared;
use super::sink::Sink;
use super::source::File;
use super::{environment, fault};
use crate::config;
use crate::template::envfile::{self, EnvTemplate, LineFault};
use crate::template::{Error, Inspection, Output, Pass};

pub struct Program {
    environment: Environment<'static>,
    shared: Shared,
    /// The size of the last output, which the next is likely to have too.
    last_size: usize,
}

impl Program {
    /// Fails on a syntax error. Other mistakes may depend on included files, so each pass looks for them before it runs.
    pub fn compile(spec: &config::Template, text: &[u8]) -> Result<Self, Error> {
        let main = File::read(spec.name(), text, spec.env.is_some(), false)?;
        let source = main.with_hooks();
        let env = spec.env.map(|_| EnvTemplate::new(spec, main.text.as_bytes()));
        let shared = Shared::new(Session::new(env), Files::new(spec.clone(), main));
        let mut environment = environment::new(spec.env.is_some());
        environment.add_template_owned(MAIN, source).map_err(|error| report(&shared.files(), &error))?;
        Ok(Self { environment, shared, last_size: 0 })
    }

    pub fn inspect(&mut self, pass: &mut Pass) -> Inspection {
        self.during(pass, |_, inspector| inspector.inspection())
    }

    pub fn render(&mut self, pass: &mut Pass) -> Result<Output, Error> {
        self.during(pass, |program, inspector| {
            inspector.warnings().for_each(|warning| program.shared.lock().pass.warn(warning.clone(), warning));
            inspector.mistakes().next().map_or_else(|| program.run(), Err)
        })
    }

    fn during<T>(&mut self, pass: &mut Pass, work: impl FnOnce(&mut Self, Inspector) -> T) -> T {
        let stale = self.shared.files().drop_stale(&pass.inputs.answers);
        self.shared.lock().exchange(pass);
        stale.iter().for_each(|name| self.environment.remove_template(name));
        // Any removal also frees what minijinja has replaced: the empty files that stood in for unanswered includes.
        self.environment.remove_template("/");
        let inspector = Inspector::new(&self.shared);
        let result = self.shared.clone().enter(|| work(self, inspector));
        self.shared.lock().exchange(pass);
        result
    }

    fn run(&mut self) -> Result<Output, Error> {
        let mut sink = Sink::with_capacity(self.last_size + self.last_size / 64);
        {
            let (files, session) = (self.shared.files(), &mut *self.shared.lock());
            let loops = files.iter().map(|(name, file)| (name, &file.analysis.loops));
            session.reuse.start_render(files.version(), loops, &session.pass);
        }
        let main = self.environment.get_template(MAIN);
        let render = || main.and_then(|main| main.render_captured_to((), &mut sink).map(drop));
        // A fault in minijinja must not end a healthy task.
        let result = catch_unwind(AssertUnwindSafe(render))
            .unwrap_or_else(|_| Err(fault::JinjaFault::new("the template engine failed on this template").into()));
        let (mut session, mut bytes) = (self.shared.lock(), sink.into_bytes());
        let complete = result.is_ok() && !session.pass.is_waiting();
        session.reuse.turns.finish_render(complete);
        self.last_size = if complete { bytes.len() } else { self.last_size };
        // The output is kept for long, so it should not hold the room that it grew in.
        bytes.shrink_to(bytes.len() + bytes.len() / 16);
        result.map_err(|error| report(&self.shared.files(), &error))?;
        let Session { env, env_values, pass, .. } = &mut *session;
        let Some(env) = env.as_ref().filter(|_| !pass.is_waiting()) else {
            return Ok(Output::text(bytes));
        };
        let marked = env_values.resolve(&String::from_utf8_lossy(&bytes));
        let marked = marked.map_err(|fault| report(&self.shared.files(), &fault.into()))?;
        let output = envfile::lines(marked.pieces()).and_then(|lines| env.write(lines, pass));
        let output = output.map_err(|error| (env.explain(&error), error));
        drop(session);
        output.map_err(|(unplaced, error)| self.place(&error).unwrap_or(unplaced))
    }

    /// Finds the place in the template that wrote a bad line, by running it again with a record of what wrote what.
    fn place(&self, error: &envfile::Error) -> Option<Error> {
        let &envfile::Error::Line { line, fault } = error else { return None };
        if fault == LineFault::TooMany {
            return None;
        }
        let mut aside = Pass::new(self.shared.lock().pass.inputs.clone());
        self.shared.lock().exchange(&mut aside);
        let rerun = self.environment.get_template(MAIN).and_then(|main| main.render_with_spans(()));
        let mut session = self.shared.lock();
        let env_values = std::mem::take(&mut session.env_values);
        session.exchange(&mut aside);

        let (written, spans) = rerun.ok()?;
        let at = env_values.find_line(&written, line);
        let span = spans.iter().find(|span| span.output_range().contains(&at))?;
        let file = self.shared.files().get(span.name())?.clone();
        let within = if span.kind() == OutputSpanKind::Raw { at - span.output_range().start } else { 0 };
        let offset = file.without_hooks(span.source_range().start + within);
        Some(match env_values.opted_out || fault == LineFault::ComputedName {
            true => file.failure(offset, fault.to_string()),
            false => file.mistake(offset, fault.to_string()),
        })
    }
}
