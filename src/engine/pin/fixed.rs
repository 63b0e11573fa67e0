//! The outputs that a whole pin fixes. Each is rendered again, with its old answers, whenever a credential in it is
//! replaced.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::doubts::{Doubts, NewSecret};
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
    order: Vec<TemplateId>,
}

struct Part {
    base: RenderedOutput,
    /// The credentials that have got through since `base` was made.
    renewals: Vec<Renewal>,
    pass: RenewalPass,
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
    fn suspects(&self) -> impl Iterator<Item = NewSecret> {
        self.renewals.iter().filter(|it| it.is_optional).map(|it| it.credential.clone())
    }
}

impl Fixed {
    pub fn new<'a>(contents: Contents, templates: impl Iterator<Item = &'a TemplateState>, out: &mut Outbox) -> Self {
        let mut ids: BTreeMap<_, _> = templates.map(|it| ((it.spec.place(), it.spec.env.is_some()), it.id)).collect();
        let mut fixed = Self { program: contents.program, ..Self::default() };
        for output in contents.outputs {
            match ids.remove(&(output.spec.place(), output.spec.env.is_some())) {
                Some(id) => fixed.add(id, output),
                None if fixed.program.is_some() => fixed.add(TemplateId(out.next_id()), output),
                None => {}
            }
        }
        fixed
    }

    pub fn add(&mut self, id: TemplateId, base: RenderedOutput) {
        self.order.push(id);
        self.parts.insert(id, Part { pass: RenewalPass::Ready(Box::new(base.clone())), base, renewals: Vec::new() });
    }

    pub fn retain(&mut self, is_kept: impl Fn(TemplateId) -> bool) {
        self.parts.retain(|id, _| is_kept(*id));
        self.order.retain(|id| self.parts.contains_key(id));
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
        for (id, part) in &mut self.parts {
            if let RenewalPass::Ready(output) = &part.pass
                && !part.renewals.is_empty()
                && is_live(*id, output)
            {
                part.base = (**output).clone();
                part.renewals.clear();
            }
        }
    }

    /// Lets new credentials through, except those that are `pinned` or doubted. Returns whether an output has changed.
    pub fn let_through(&mut self, present: Present, pinned: &[Query], doubts: &Doubts) -> bool {
        let mut has_changed = false;
        for id in self.order.clone() {
            let Some(renewals) = self.renewals(&self.parts[&id].base, present, pinned, doubts) else { continue };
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
        base: &RenderedOutput,
        Present { watches, files }: Present,
        pinned: &[Query],
        doubts: &Doubts,
    ) -> Option<Vec<Renewal>> {
        let mut renewals = Vec::new();
        for (query, old) in base.answers.credentials().filter(|(query, _)| !pinned.contains(query)) {
            let (answer, is_optional) =
                match files.writer_of(query).and_then(|writer| self.parts.get(&writer)).map(|writer| &writer.pass) {
                    Some(RenewalPass::Ready(written)) => (files.relayed(query, old, written), false),
                    Some(RenewalPass::Failed) => continue,
                    Some(_) => return None,
                    None => (watches.answer_to(query).cloned(), !watches.is_expiring(query)),
                };
            let Some(answer) = answer.filter(|answer| answer != old && *answer != Answer::Absent) else { continue };
            if !is_optional || doubts.admits(query, &answer) {
                renewals.push(Renewal { credential: (query.clone(), answer), is_optional });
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
            });
        }
        requests
    }

    /// The settings of the template that this pass is for, if its result is still wanted.
    pub fn awaits(&self, id: TemplateId, job: JobId) -> Option<&Arc<config::Template>> {
        let part = self.parts.get(&id)?;
        matches!(part.pass, RenewalPass::Running(own) if own == job).then_some(&part.base.spec)
    }

    pub fn end_render(&mut self, id: TemplateId, output: Option<RenderedOutput>) {
        if let Some(part) = self.parts.get_mut(&id) {
            part.pass = output.map(Box::new).map_or(RenewalPass::Failed, RenewalPass::Ready);
        }
    }
}
