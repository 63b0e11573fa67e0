//! The outputs that a whole pin fixes. Each is rendered again, with its old answers, whenever a credential in it is
//! replaced. A file that another template has made from a credential is renewed in the same way, so that nothing else
//! comes through it.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;

use super::doubts::{Doubts, NewSecret, is_same_secret};
use crate::config;
use crate::engine::event::Outbox;
use crate::engine::id::{JobId, TemplateId};
use crate::engine::local_files::LocalFiles;
use crate::engine::output::{Contents, RenderedOutput};
use crate::engine::render::{PassKind, RenderRequest};
use crate::engine::template::TemplateState;
use crate::engine::watches::Watches;
use crate::model::{Answer, Query};

/// The answers as they are now.
#[derive(Clone, Copy)]
pub struct Present<'a> {
    pub watches: &'a Watches,
    pub files: &'a LocalFiles,
}

#[derive(Default)]
pub struct Fixed {
    program: Option<Arc<config::Task>>,
    /// An output whose template has left the config has an id of its own.
    parts: BTreeMap<TemplateId, Part>,
    /// Those that go into a generation. The other parts are the files that these read.
    order: Vec<TemplateId>,
}

struct Part {
    base: RenderedOutput,
    /// The credentials that have got through since `base` was made.
    renewals: Vec<Renewal>,
    pass: RenewalPass,
    /// The part that makes each file that it reads.
    writers: Vec<(Query, TemplateId)>,
}

#[derive(PartialEq)]
struct Renewal {
    credential: NewSecret,
    /// It is kept out if the output fails with it.
    is_optional: bool,
}

enum RenewalPass {
    Due,
    Running(JobId),
    Ready(Box<RenderedOutput>),
    Failed,
}

impl Part {
    fn new(base: RenderedOutput) -> Self {
        Self { pass: RenewalPass::Ready(Box::new(base.clone())), base, renewals: Vec::new(), writers: Vec::new() }
    }

    fn suspects(&self) -> impl Iterator<Item = NewSecret> {
        self.renewals.iter().filter(|it| it.is_optional).map(|it| it.credential.clone())
    }
}

impl Fixed {
    pub fn new<'a>(contents: Contents, templates: impl Iterator<Item = &'a TemplateState>, out: &mut Outbox) -> Self {
        let mut ids: HashMap<_, _> = templates.map(|it| ((it.spec.place(), it.spec.env.is_some()), it.id)).collect();
        let mut own = Vec::new();
        for output in contents.outputs {
            match ids.remove(&(output.spec.place(), output.spec.env.is_some())) {
                Some(id) => own.push((id, output)),
                None if contents.program.is_some() => own.push((TemplateId(out.next_id()), output)),
                None => {}
            }
        }
        let mut fixed = Self { program: contents.program, ..Self::default() };
        fixed.add(own, out);
        fixed
    }

    pub fn add(&mut self, outputs: Vec<(TemplateId, RenderedOutput)>, out: &mut Outbox) {
        let mut unlinked: Vec<_> = outputs.iter().map(|(id, _)| *id).collect();
        self.order.extend(&unlinked);
        self.parts.extend(outputs.into_iter().map(|(id, base)| (id, Part::new(base))));
        while let Some(reader) = unlinked.pop() {
            for (query, written) in self.parts[&reader].base.answers.relays().cloned().collect::<Vec<_>>() {
                let known = self
                    .parts
                    .iter()
                    .find(|(_, part)| part.base.spec.has_place_of(&written.spec) && part.base.has_content_of(&written));
                let writer = known.map(|(id, _)| *id).unwrap_or_else(|| {
                    let id = TemplateId(out.next_id());
                    self.parts.insert(id, Part::new(written));
                    unlinked.push(id);
                    id
                });
                self.parts.entry(reader).and_modify(|part| part.writers.push((query, writer)));
            }
        }
    }

    /// Keeps these of the outputs, and the files that they read.
    pub fn retain(&mut self, is_kept: impl Fn(TemplateId) -> bool, out: &mut Outbox) {
        if !self.order.iter().all(|id| is_kept(*id)) {
            let kept =
                self.order.iter().filter(|id| is_kept(**id)).map(|id| (*id, self.parts[id].base.clone())).collect();
            *self = Self::default();
            self.add(kept, out);
        }
    }

    pub fn has(&self, id: TemplateId) -> bool {
        self.parts.contains_key(&id)
    }

    pub fn is_empty(&self) -> bool {
        self.parts.is_empty()
    }

    /// Unset while a renewal is being rendered, or has failed.
    pub fn output(&self, id: TemplateId) -> Option<&RenderedOutput> {
        match &self.parts.get(&id)?.pass {
            RenewalPass::Ready(output) => Some(output),
            _ => None,
        }
    }

    /// As they were before any renewal that is not live yet.
    pub fn outputs(&self) -> impl Iterator<Item = &RenderedOutput> {
        self.order.iter().map(|id| &self.parts[id].base)
    }

    /// All that it has been made from, also through other templates' files.
    pub fn credentials(&self) -> impl Iterator<Item = &Query> {
        self.parts.values().flat_map(|part| part.base.answers.credentials()).map(|(query, _)| query)
    }

    pub fn base(&self) -> Contents {
        Contents { program: self.program.clone(), outputs: self.outputs().cloned().collect() }
    }

    /// With the credentials that have got through. `live` stands in where that has failed.
    pub fn contents<'a>(&'a self, live: impl Fn(TemplateId) -> Option<&'a RenderedOutput>) -> Contents {
        let output = |id: &TemplateId| self.output(*id).or_else(|| live(*id)).unwrap_or(&self.parts[id].base).clone();
        Contents { program: self.program.clone(), outputs: self.order.iter().map(output).collect() }
    }

    pub fn is_rendering(&self) -> bool {
        self.parts.values().any(|part| matches!(part.pass, RenewalPass::Due | RenewalPass::Running(_)))
    }

    pub fn is_due(&self) -> bool {
        self.parts.values().any(|part| matches!(part.pass, RenewalPass::Due))
    }

    pub fn has_failed(&self) -> bool {
        self.parts.values().any(|part| matches!(part.pass, RenewalPass::Failed))
    }

    /// The new secrets that are on their way to the files, and could be kept out.
    pub fn suspects(&self) -> Vec<NewSecret> {
        self.parts.values().flat_map(Part::suspects).collect()
    }

    /// Those of them that a failed renewal has seen, itself or perhaps through a file.
    pub fn suspects_of_failure(&self) -> Vec<NewSecret> {
        let Some(failed) = self.parts.values().find(|part| matches!(part.pass, RenewalPass::Failed)) else {
            return Vec::new();
        };
        let has_new_file = failed.renewals.iter().any(|it| it.credential.0.path().is_some());
        if has_new_file { self.suspects() } else { failed.suspects().collect() }
    }

    /// The renewed outputs are live, so they are what later renewals start from.
    pub fn rebase(&mut self, is_live: impl Fn(TemplateId, &RenderedOutput) -> bool) {
        let is_done =
            |id: &TemplateId| self.parts[id].renewals.is_empty() || self.output(*id).is_some_and(|it| is_live(*id, it));
        if self.is_rendering() || self.parts.values().all(|part| part.renewals.is_empty()) {
            return;
        }
        let (done, pending): (Vec<TemplateId>, Vec<_>) = self.order.iter().copied().partition(is_done);
        for (id, part) in &mut self.parts {
            if let RenewalPass::Ready(output) = &part.pass
                && (pending.is_empty() || done.contains(id))
            {
                part.base = (**output).clone();
                part.renewals.clear();
            }
        }
    }

    /// Lets new credentials through, except those that are `pinned` or doubted. Returns whether an output has changed.
    pub fn let_through(&mut self, present: Present, pinned: &[Query], doubts: &Doubts) -> bool {
        let mut has_changed = false;
        for id in self.parts.keys().copied().collect::<Vec<_>>() {
            let Some(renewals) = self.renewals(&self.parts[&id], present, pinned, doubts) else { continue };
            if let Some(part) = self.parts.get_mut(&id).filter(|part| part.renewals != renewals) {
                part.pass = if renewals.is_empty() {
                    RenewalPass::Ready(Box::new(part.base.clone()))
                } else {
                    RenewalPass::Due
                };
                part.renewals = renewals;
                has_changed = true;
            }
        }
        has_changed
    }

    /// Unset while a file that `base` reads is being renewed itself.
    fn renewals(
        &self,
        Part { base, writers, .. }: &Part,
        Present { watches, files }: Present,
        pinned: &[Query],
        doubts: &Doubts,
    ) -> Option<Vec<Renewal>> {
        let mut renewals = Vec::new();
        for (query, old) in base.answers.credentials().filter(|(query, _)| !pinned.contains(query)) {
            let (answer, is_optional) =
                match writers.iter().find(|(file, _)| file == query).map(|(_, writer)| &self.parts[writer].pass) {
                    Some(RenewalPass::Ready(written)) => (files.relayed(query, old, written), false),
                    Some(RenewalPass::Failed) => continue,
                    Some(_) => return None,
                    None => (watches.answer_to(query).cloned(), !watches.is_expiring(query)),
                };
            let Some(answer) = answer.filter(|answer| !is_same_secret(answer, old) && *answer != Answer::Absent) else {
                continue;
            };
            if !is_optional || doubts.admits(query, &answer) {
                renewals.push(Renewal { credential: (query.clone(), answer), is_optional });
            }
        }
        // The template went on without these.
        for query in base.answers.unanswered().filter(|query| query.is_credential()) {
            if let Some(answer) = watches.answer_to(query).filter(|answer| doubts.admits(query, answer)) {
                renewals.push(Renewal { credential: (query.clone(), answer.clone()), is_optional: true });
            }
        }
        Some(renewals)
    }

    pub fn begin_render(&mut self, out: &mut Outbox) -> Vec<RenderRequest> {
        let mut requests = Vec::new();
        for (id, part) in self.parts.iter_mut().filter(|(_, part)| matches!(part.pass, RenewalPass::Due)) {
            let job = JobId(out.next_id());
            part.pass = RenewalPass::Running(job);
            let old = part.base.answers.iter().map(|(query, answer)| (query.clone(), answer.clone()));
            requests.push(RenderRequest {
                template: *id,
                kind: PassKind::Renewal(job),
                spec: Arc::clone(&part.base.spec),
                overrides: old.chain(part.renewals.iter().map(|it| it.credential.clone())).collect(),
                picks: Arc::clone(&part.base.output.picks),
                locates_anew: false,
                lookahead: 0,
            });
        }
        requests
    }

    /// The settings of the template that this pass is for, if its result is still wanted.
    pub fn awaits(&self, id: TemplateId, job: JobId) -> Option<&Arc<config::Template>> {
        let part = self.parts.get(&id)?;
        matches!(part.pass, RenewalPass::Running(own) if own == job).then_some(&part.base.spec)
    }

    pub fn end_render(&mut self, id: TemplateId, mut output: Option<RenderedOutput>) {
        if let (Some(output), Some(part)) = (&mut output, self.parts.get(&id)) {
            let written = |query: &Query, _: &Answer| {
                self.output(part.writers.iter().find(|(file, _)| file == query)?.1).cloned()
            };
            output.answers = output.answers.clone().with_relays(written);
        }
        if let Some(part) = self.parts.get_mut(&id) {
            part.pass = output.map(Box::new).map_or(RenewalPass::Failed, RenewalPass::Ready);
        }
    }
}
