//! Renders on worker threads, so that a slow template delays no signal and no other target.

use std::collections::{HashMap, HashSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use super::report::Reports;
use crate::config;
use crate::engine::{Event, PassKind, RenderRequest, RenderResult, TemplateId};
use crate::os::files;
use crate::template::{Error, Host, Inputs, Outcome, Rendered, Template};

pub struct Renderer {
    /// Only workers take these locks.
    compiled: HashMap<TemplateId, Arc<Mutex<Compiled>>>,
    /// Each ends the newest pass of its template.
    cancels: HashMap<TemplateId, Arc<AtomicBool>>,
    pub host: Arc<Host>,
    replica: String,
    seed: u64,
    reports: Reports,
}

struct Compiled {
    spec: Arc<config::Template>,
    template: Template,
    /// The paths of the last pass, whose real place the engine has been told.
    located: HashSet<PathBuf>,
}

impl Renderer {
    /// With `has_child`, a new becalm means a new task anyway, so its picks need not be those of the last.
    pub fn new(host: Host, has_child: bool, reports: Reports) -> Self {
        let replica = host.env.get("NOMAD_ALLOC_ID").cloned().unwrap_or_else(|| {
            let (name, folder) =
                (nix::unistd::gethostname().unwrap_or_default(), std::env::current_dir().unwrap_or_default());
            format!("{} {} {:?}", name.display(), folder.display(), has_child.then(std::process::id))
        });
        let (compiled, cancels) = Default::default();
        Self { compiled, cancels, host: Arc::new(host), replica, seed: fastrand::u64(..), reports }
    }

    pub fn render(&mut self, requests: Vec<RenderRequest>, inputs: Inputs) {
        let (host, now) = (Arc::clone(&self.host), jiff::Timestamp::now());
        let inputs = Inputs { host, now, seed: self.seed, replica: self.replica.clone(), ..inputs };
        let compiled = |request: RenderRequest| {
            let new = || Compiled {
                spec: Arc::clone(&request.spec),
                template: Template::new((*request.spec).clone()),
                located: HashSet::new(),
            };
            let cancelled = Arc::default();
            if request.kind != PassKind::Candidate && !self.compiled.contains_key(&request.template) {
                // A pin may hold the output of a template that has left the config.
                return (Arc::new(Mutex::new(new())), request, cancelled);
            }
            let compiled = self.compiled.entry(request.template).or_insert_with(|| Arc::new(Mutex::new(new())));
            if request.kind == PassKind::Candidate {
                self.cancels.insert(request.template, Arc::clone(&cancelled));
            }
            (Arc::clone(compiled), request, cancelled)
        };
        let jobs: Vec<_> = requests.into_iter().map(compiled).collect();
        let reports = self.reports.clone();
        tokio::task::spawn_blocking(move || {
            let results = jobs
                .into_iter()
                .map(|(compiled, request, cancelled)| run(&compiled, &request, &Inputs { cancelled, ..inputs.clone() }))
                .collect();
            // The engine can then change the snapshot without copying it.
            drop(inputs);
            reports.event(Event::Rendered(results));
        });
    }

    pub fn cancel(&mut self, template: TemplateId) {
        self.cancels.remove(&template).inspect(|flag| flag.store(true, Ordering::Relaxed));
    }

    pub fn forget(&mut self, template: TemplateId) {
        self.cancel(template);
        self.compiled.remove(&template);
    }
}

fn run(compiled: &Mutex<Compiled>, request: &RenderRequest, inputs: &Inputs) -> RenderResult {
    let Compiled { spec, template, located } = &mut *compiled.lock();
    let template =
        if Arc::ptr_eq(spec, &request.spec) { template } else { &mut Template::new((*request.spec).clone()) };
    let result = request.run(inputs, |inputs| pass(&request.spec, template, inputs));
    let (mut real_paths, mut known) = (Vec::new(), std::mem::take(located));
    if request.locates_anew {
        known.clear();
    }
    for path in result.paths(&request.spec) {
        let was_known = known.take(path);
        if was_known.is_none() && !located.contains(path) {
            real_paths.push((path.clone(), files::resolve(path)));
        }
        located.insert(was_known.unwrap_or_else(|| path.clone()));
    }
    RenderResult { real_paths, ..result }
}

/// A bug in a template function costs that render, not the task.
fn pass(spec: &config::Template, template: &mut Template, inputs: &Inputs) -> Rendered {
    catch_unwind(AssertUnwindSafe(|| template.render(inputs))).unwrap_or_else(|_| {
        *template = Template::new(spec.clone());
        let error = Error::at_run_time(spec.name(), "an internal fault in becalm");
        Rendered { reads: inputs.answers.keys().cloned().collect(), outcome: Outcome::Failed(error) }
    })
}
