//! Renders on worker threads, so that a slow template delays no signal and no other target.

use std::collections::{HashMap, HashSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};

use parking_lot::Mutex;

use super::report::Reports;
use crate::background::detach_blocking;
use crate::config;
use crate::engine::{Event, LOOKAHEAD_WAIT, PassKind, RenderRequest, RenderResult, TemplateId};
use crate::model::{Answer, Query};
use crate::os::files;
use crate::source::file;
use crate::template::{Error, Host, Inputs, Lookahead, Outcome, Rendered, Template};

pub struct Renderer {
    /// The loop takes one of these locks only for a template that `is_quick`, which no worker holds for long.
    compiled: HashMap<TemplateId, Arc<Mutex<Compiled>>>,
    /// The newest pass of each template.
    passes: HashMap<TemplateId, PassHandle>,
    pub host: Arc<Host>,
    replica: String,
    seed: u64,
    reports: Reports,
}

struct PassHandle {
    cancelled: Arc<AtomicBool>,
    /// Set if it looks ahead.
    answers: Option<mpsc::Sender<Answer>>,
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
        let (compiled, passes) = Default::default();
        Self { compiled, passes, host: Arc::new(host), replica, seed: fastrand::u64(..), reports }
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
            let mut inputs = Inputs { cancelled: Arc::default(), ..inputs.clone() };
            if request.kind != PassKind::Candidate && !self.compiled.contains_key(&request.template) {
                // A pin may hold the output of a template that has left the config.
                return (Arc::new(Mutex::new(new())), request, inputs);
            }
            let compiled = self.compiled.entry(request.template).or_insert_with(|| Arc::new(Mutex::new(new())));
            if request.kind == PassKind::Candidate {
                let (answers, lookahead) = lookahead(&request, &self.reports).unzip();
                inputs.lookahead = lookahead;
                self.passes.insert(request.template, PassHandle { cancelled: Arc::clone(&inputs.cancelled), answers });
            }
            (Arc::clone(compiled), request, inputs)
        };
        let is_quick = requests.iter().all(|request| is_quick(&request.spec));
        let jobs: Vec<_> = requests.into_iter().map(compiled).collect();
        let reports = self.reports.clone();
        let work = move || {
            // With all inputs dropped by the end, the engine can change the snapshot without copying it.
            let results =
                jobs.into_iter().map(|(compiled, request, inputs)| run(&compiled, &request, &inputs)).collect();
            reports.event(Event::Rendered(results));
        };
        if is_quick { work() } else { detach_blocking(work) }
    }

    pub fn supply(&self, template: TemplateId, answer: Answer) {
        if let Some(PassHandle { answers: Some(answers), .. }) = self.passes.get(&template) {
            let _ = answers.send(answer);
        }
    }

    pub fn cancel(&mut self, template: TemplateId) {
        if let Some(pass) = self.passes.remove(&template) {
            pass.cancelled.store(true, Ordering::Relaxed);
        }
    }

    pub fn forget(&mut self, template: TemplateId) {
        self.cancel(template);
        self.compiled.remove(&template);
    }
}

/// A mapping runs no template, and takes less time than decoding its answers took. Waking a worker would cost more.
fn is_quick(spec: &config::Template) -> bool {
    matches!(spec.source, config::TemplateSource::Mapping(_)) && spec.destination.is_none()
}

/// A pass asks no more once an answer has not come, so a late one is never taken for another's.
fn lookahead(request: &RenderRequest, reports: &Reports) -> Option<(mpsc::Sender<Answer>, Lookahead)> {
    if request.lookahead == 0 || is_quick(&request.spec) {
        return None;
    }
    let (sender, answers) = mpsc::channel();
    let (template, reports, answers) = (request.template, reports.clone(), Mutex::new(answers));
    let ask = move |query: &Query| {
        if query.path().is_some() {
            return file::read_for(query).answer(query, None).ok();
        }
        reports.event(Event::Asked(template, query.clone()));
        answers.lock().recv_timeout(LOOKAHEAD_WAIT).ok()
    };
    Some((sender, Lookahead { lookups: request.lookahead, ask: Arc::new(ask) }))
}

fn run(compiled: &Mutex<Compiled>, request: &RenderRequest, inputs: &Inputs) -> RenderResult {
    let Compiled { spec, template, located } = &mut *compiled.lock();
    let template =
        if Arc::ptr_eq(spec, &request.spec) { template } else { &mut Template::new((*request.spec).clone()) };
    let result = request.run(inputs, |inputs| pass(&request.spec, template, inputs));
    let (mut real_paths, mut known) = (Vec::new(), std::mem::take(located));
    let folder = request.spec.destination.as_ref().filter(|to| to.items && known.is_empty());
    let old_items = folder.map(|to| files::item_names(&to.path)).unwrap_or_default();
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
    RenderResult { real_paths, old_items, ..result }
}

/// A bug in a template function costs that render, not the task.
fn pass(spec: &config::Template, template: &mut Template, inputs: &Inputs) -> Rendered {
    catch_unwind(AssertUnwindSafe(|| template.render(inputs))).unwrap_or_else(|_| {
        *template = Template::new(spec.clone());
        let error = Error::at_run_time(spec.name(), "an internal fault in becalm");
        Rendered::new(inputs.answers.keys().cloned().collect(), Outcome::Failed(error))
    })
}
