//! Jinja templates, run by minijinja.

mod call;
mod encode;
mod environment;
mod filters;
mod ledger;
mod lookups;
mod methods;
mod objects;
mod patterns;
mod report;
mod scan;
mod session;
mod sink;
mod source;
mod stand_in;
mod structured;
mod survey;
#[cfg(test)]
mod tests;
mod values;

use std::panic::{AssertUnwindSafe, catch_unwind};

use minijinja::{Environment, OutputSpanKind};

use self::report::report;
use self::session::{MAIN, Shared};
use self::sink::Sink;
use self::source::File;
use self::survey::Survey;
use super::envfile::{self, Fault};
use super::{Error, Inspection, Output, Pass};
use crate::config;

pub struct Program {
    environment: Environment<'static>,
    shared: Shared,
}

impl Program {
    /// Fails on a syntax error. Other mistakes may depend on included files, so each pass looks for them before it runs.
    pub fn compile(spec: &config::Template, text: &[u8]) -> Result<Self, Error> {
        let main = File::read(spec.name(), text, spec.env.is_some())?;
        let source = main.with_hooks();
        let shared = Shared::new(spec.clone(), main);
        let mut environment = environment::build(&shared);
        environment.add_template_owned(MAIN, source).map_err(|error| report(&shared.lock(), &error))?;
        Ok(Self { environment, shared })
    }

    pub fn inspect(&mut self, pass: &mut Pass) -> Inspection {
        self.during(pass, |_, survey| survey.inspection())
    }

    pub fn render(&mut self, pass: &mut Pass) -> Result<Output, Error> {
        self.during(pass, |program, survey| survey.mistakes().next().map_or_else(|| program.run(), Err))
    }

    fn during<T>(&mut self, pass: &mut Pass, work: impl FnOnce(&Self, Survey) -> T) -> T {
        let mut session = self.shared.lock();
        session.exchange(pass);
        session.drop_stale_files().iter().for_each(|name| self.environment.remove_template(name));
        // Any removal also frees what minijinja has replaced: the empty files that stood in for unanswered includes.
        self.environment.remove_template("/");
        let survey = Survey::take(&mut session);
        drop(session);
        let result = work(self, survey);
        self.shared.lock().exchange(pass);
        result
    }

    fn run(&self) -> Result<Output, Error> {
        let mut sink = Sink { bytes: Vec::new(), shared: &self.shared };
        let main = self.environment.get_template(MAIN);
        let render = || main.and_then(|main| main.render_captured_to((), &mut sink).map(drop));
        // A fault in minijinja must not end a healthy task.
        let result = catch_unwind(AssertUnwindSafe(render))
            .unwrap_or_else(|_| Err(call::Fault::new("the template engine failed on this template").into()));
        let session = self.shared.lock();
        result.map_err(|error| report(&session, &error))?;
        if !session.is_env() || session.pass.is_waiting() {
            return Ok(Output::text(sink.bytes));
        }
        let marked = session.ledger.resolve(&String::from_utf8_lossy(&sink.bytes));
        let marked = marked.map_err(|fault| report(&session, &fault.into()))?;
        let output = envfile::lines(marked.pieces()).and_then(|lines| session.env.write(lines));
        drop(session);
        output.map_err(|error| self.place(&error).unwrap_or_else(|| self.shared.lock().env.explain(&error)))
    }

    /// Finds the place in the template that wrote a bad line, by running it again with a record of what wrote what.
    fn place(&self, error: &envfile::Error) -> Option<Error> {
        let &envfile::Error::Line { line, fault } = error else { return None };
        if fault == Fault::TooMany {
            return None;
        }
        let mut aside = Pass::new(self.shared.lock().pass.inputs.clone());
        self.shared.lock().exchange(&mut aside);
        let rerun = self.environment.get_template(MAIN).and_then(|main| main.render_with_spans(()));
        let mut session = self.shared.lock();
        let ledger = std::mem::take(&mut session.ledger);
        session.exchange(&mut aside);

        let (written, spans) = rerun.ok()?;
        let at = ledger.find_line(&written, line);
        let span = spans.iter().find(|span| span.output_range().contains(&at))?;
        let file = session.files.get(span.name())?;
        let within = if span.kind() == OutputSpanKind::Raw { at - span.output_range().start } else { 0 };
        let offset = file.without_hooks(span.source_range().start + within);
        Some(match ledger.opted_out || fault == Fault::ComputedName {
            true => file.failure(offset, fault.to_string()),
            false => file.mistake(offset, fault.to_string()),
        })
    }
}
