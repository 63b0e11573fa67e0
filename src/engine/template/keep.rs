//! `on_missing = "keep"`: a lookup or a required variable that has gone missing keeps its own last good value.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::blocker;
use super::fallback::Overrides;
use crate::engine::event::{Outbox, Topic};
use crate::engine::output::{Answers, RenderedOutput};
use crate::engine::watches::Watches;
use crate::model::{Answer, Query, Snapshot};
use crate::template::{Output, Wait, envfile};

#[derive(Default)]
pub struct Kept {
    lookups: BTreeMap<Query, KeptLookup>,
    variables: BTreeSet<String>,
}

struct KeptLookup {
    /// The answer that won't do. The good one stands in for as long as this is the present one.
    missing: Answer,
    good: Answer,
    description: String,
}

impl Kept {
    /// Each thing that is kept, and why.
    pub fn describe(&self) -> impl Iterator<Item = String> {
        let variables = self.variables.iter().map(|name| format!("the required {name}, which has no value"));
        self.lookups.values().map(|lookup| lookup.description.clone()).chain(variables)
    }

    /// What the next pass sees in place of the present answers.
    pub fn overrides(&mut self, watches: &Watches) -> Overrides {
        self.lookups.retain(|query, lookup| watches.answer_to(query) == Some(&lookup.missing));
        self.lookups.iter().map(|(query, lookup)| (query.clone(), lookup.good.clone())).collect()
    }

    /// For a pass that saw `seen` and lacked `waits`. Returns whether another pass will now get further.
    pub fn cover(
        &mut self,
        waits: &[Wait],
        seen: &Answers,
        last: &RenderedOutput,
        watches: &Watches,
        out: &mut Outbox,
    ) -> bool {
        let missing = waits.iter().filter(|wait| !matches!(wait, Wait::Unanswered(_)));
        let missing = missing.map(|wait| (wait.query(), blocker::describe(wait, watches)));
        self.keep(missing.collect(), seen, last, out)
    }

    /// For a complete pass whose output may have lost some of the `required` variables. Returns whether another pass is
    /// needed. If not, `new` has them again.
    pub fn restore(
        &mut self,
        required: &[String],
        new: &mut RenderedOutput,
        last: &RenderedOutput,
        out: &mut Outbox,
    ) -> bool {
        let lost: BTreeSet<_> = lost(required, &new.output, &last.output).cloned().collect();
        let fresh: Vec<_> = lost.difference(&self.variables).cloned().collect();
        if let Some(name) = fresh.first() {
            // Keeping the lookup is better than keeping the value, as that may hold a credential that is renewed.
            let is_blank = |answer: &Answer| answer.is_empty() || answer.text().is_some_and(|text| text.is_empty());
            let emptied = new.answers.changes_since(&last.answers).into_iter().filter(|(.., after)| is_blank(after));
            let emptied = emptied.map(|(query, ..)| (query, format!("{query}, without which {name} has no value")));
            if self.keep(emptied.collect(), &new.answers, last, out) {
                return true;
            }
        }
        for name in fresh {
            let message = format!("{} keeps the last good value of the required {name}", new.spec.name());
            out.warn(Topic::Wait, message);
        }
        carry_variables(required, new, last);
        self.variables = lost;
        false
    }

    fn keep(
        &mut self,
        mut missing: Vec<(&Query, String)>,
        seen: &Answers,
        last: &RenderedOutput,
        out: &mut Outbox,
    ) -> bool {
        missing.retain(|(query, _)| !self.lookups.contains_key(query));
        if missing.is_empty() {
            return false;
        }
        let [seen, good] =
            [seen, &last.answers].map(|it| it.iter().map(|(q, a)| (q.clone(), a.clone())).collect::<Snapshot>());
        let before = self.lookups.len();
        for (query, description) in missing {
            if let Some((missing, good)) = seen.get(query).zip(good.get(query)).filter(|(seen, good)| seen != good) {
                out.warn(Topic::Wait, format!("{} keeps the last good value of {description}", last.spec.name()));
                self.lookups
                    .insert(query.clone(), KeptLookup { missing: missing.clone(), good: good.clone(), description });
            }
        }
        self.lookups.len() > before
    }
}

/// Gives `new` the `required` variables that it has lost since `last`.
pub fn carry_variables(required: &[String], new: &mut RenderedOutput, last: &RenderedOutput) {
    let (Some(format), Some(vars), Some(old)) = (new.spec.env, &new.output.vars, &last.output.vars) else { return };
    let carried: Vec<_> =
        lost(required, &new.output, &last.output).map(|name| (name.clone(), old[name].clone())).collect();
    if carried.is_empty() {
        return;
    }
    let vars = (**vars).clone().into_iter().chain(carried).collect();
    // They were written in this format before. If a reload has changed it, the variable stays missing.
    if let Ok(text) = envfile::write(&vars, format) {
        (new.output.bytes, new.output.vars) = (text.into(), Some(Arc::new(vars)));
        new.output.secrecy = new.output.secrecy.max(last.output.secrecy);
    }
}

fn lost<'a>(required: &'a [String], new: &'a Output, last: &'a Output) -> impl Iterator<Item = &'a String> {
    let has =
        |output: &Output, name| output.vars.as_ref().and_then(|vars| vars.get(name)).is_some_and(|it| !it.is_empty());
    required.iter().filter(move |name| has(last, *name) && !has(new, *name))
}
