//! Renders on worker threads, so that a slow template delays no signal and no other target.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, PoisonError};

use super::Reports;
use crate::config;
use crate::engine::{Event, TemplateId};
use crate::model::Snapshot;
use crate::template::{Error, Host, Inputs, Outcome, Rendered, Template};

pub struct Renderer {
    /// The engine renders a template once at a time, so no lock is ever waited for.
    compiled: HashMap<TemplateId, Arc<Mutex<Template>>>,
    host: Arc<Host>,
    seed: u64,
    reports: Reports,
}

impl Renderer {
    pub fn new(host: Host, reports: Reports) -> Self {
        Self { compiled: HashMap::new(), host: Arc::new(host), seed: fastrand::u64(..), reports }
    }

    pub fn render(&mut self, templates: Vec<(TemplateId, Arc<config::Template>)>, answers: Arc<Snapshot>) {
        let inputs = Inputs {
            answers,
            host: Arc::clone(&self.host),
            now: jiff::Timestamp::now(),
            seed: self.seed,
            ..Inputs::default()
        };
        let compiled = |(id, spec): (TemplateId, Arc<config::Template>)| {
            let template =
                self.compiled.entry(id).or_insert_with(|| Arc::new(Mutex::new(Template::new((*spec).clone()))));
            (id, spec, Arc::clone(template))
        };
        let jobs: Vec<_> = templates.into_iter().map(compiled).collect();
        let reports = self.reports.clone();
        tokio::task::spawn_blocking(move || {
            let passes = jobs.iter().map(|(id, spec, template)| (*id, pass(spec, template, &inputs))).collect();
            // The engine can then change the snapshot without copying it.
            drop(inputs);
            reports.event(Event::Rendered(passes));
        });
    }

    pub fn forget(&mut self, template: TemplateId) {
        self.compiled.remove(&template);
    }
}

/// A bug in a template function costs that render, not the task.
fn pass(spec: &config::Template, template: &Mutex<Template>, inputs: &Inputs) -> Rendered {
    let mut template = template.lock().unwrap_or_else(PoisonError::into_inner);
    catch_unwind(AssertUnwindSafe(|| template.render(inputs))).unwrap_or_else(|_| {
        *template = Template::new(spec.clone());
        let error = Error::at_run_time(spec.name(), "an internal fault in becalm");
        Rendered { reads: inputs.answers.keys().cloned().collect(), outcome: Outcome::Failed(error) }
    })
}
