//! Renders on worker threads, so that a slow template delays no signal and no other target.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use super::Reports;
use crate::config;
use crate::engine::{Event, RenderRequest, RenderResult, TemplateId};
use crate::model::Snapshot;
use crate::os::files;
use crate::template::{Error, Host, Inputs, Outcome, Rendered, Template};

pub struct Renderer {
    /// The engine renders a template once at a time, so no lock is ever waited for.
    compiled: HashMap<TemplateId, Arc<Mutex<Compiled>>>,
    host: Arc<Host>,
    seed: u64,
    reports: Reports,
}

struct Compiled {
    spec: Arc<config::Template>,
    template: Template,
    /// The paths whose real place the engine has been told.
    located: HashSet<PathBuf>,
}

impl Renderer {
    pub fn new(host: Host, reports: Reports) -> Self {
        Self { compiled: HashMap::new(), host: Arc::new(host), seed: fastrand::u64(..), reports }
    }

    pub fn render(&mut self, requests: Vec<RenderRequest>, answers: Arc<Snapshot>, secret_files: BTreeSet<PathBuf>) {
        let (host, now) = (Arc::clone(&self.host), jiff::Timestamp::now());
        #[allow(clippy::needless_update)]
        let inputs =
            Inputs { answers, host, now, seed: self.seed, secret_files: Arc::new(secret_files), ..Inputs::default() };
        let compiled = |request: RenderRequest| {
            let new = || Compiled {
                spec: Arc::clone(&request.spec),
                template: Template::new((*request.spec).clone()),
                located: HashSet::new(),
            };
            (Arc::clone(self.compiled.entry(request.template).or_insert_with(|| Arc::new(Mutex::new(new())))), request)
        };
        let jobs: Vec<_> = requests.into_iter().map(compiled).collect();
        let reports = self.reports.clone();
        tokio::task::spawn_blocking(move || {
            let results = jobs.iter().map(|(compiled, request)| run(compiled, request, &inputs)).collect();
            // The engine can then change the snapshot without copying it.
            drop(inputs);
            reports.event(Event::Rendered(results));
        });
    }

    pub fn forget(&mut self, template: TemplateId) {
        self.compiled.remove(&template);
    }
}

fn run(compiled: &Mutex<Compiled>, request: &RenderRequest, inputs: &Inputs) -> RenderResult {
    let Compiled { spec, template, located } = &mut *compiled.lock().unwrap_or_else(PoisonError::into_inner);
    let template =
        if Arc::ptr_eq(spec, &request.spec) { template } else { &mut Template::new((*request.spec).clone()) };
    let result = request.run(inputs, |inputs| pass(&request.spec, template, inputs));
    let new = result.paths(&request.spec).filter(|path| !located.contains(*path) && located.insert((*path).clone()));
    RenderResult { real_paths: new.map(|path| (path.clone(), files::resolve(path))).collect(), ..result }
}

/// A bug in a template function costs that render, not the task.
fn pass(spec: &config::Template, template: &mut Template, inputs: &Inputs) -> Rendered {
    catch_unwind(AssertUnwindSafe(|| template.render(inputs))).unwrap_or_else(|_| {
        *template = Template::new(spec.clone());
        let error = Error::at_run_time(spec.name(), "an internal fault in becalm");
        Rendered { reads: inputs.answers.keys().cloned().collect(), outcome: Outcome::Failed(error) }
    })
}
