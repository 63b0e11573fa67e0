//! Takes from the engine what the next run should have.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Engine;
use super::stored::{BY_ROLLBACK, StoredPause, StoredState};
use super::target::{Hold, Target};
use super::time::Time;
use crate::model::{Answer, Query, Server};

impl Engine {
    pub fn memory(&self, now: Time) -> StoredState {
        let mut stored = self.watches.stored(now);
        stored.generations.clone_from(&self.generations);
        for template in self.templates.values() {
            let picks = template.held().map_or(template.picks(), |held| &held.output.picks);
            stored.picks.extend((!picks.is_empty()).then(|| (template.spec.place(), (**picks).clone())));
        }
        let mut good = BTreeMap::new();
        for target in &self.targets {
            stored.generations.insert(target.group.name.clone(), target.generation);
            let pause = target.hold.as_ref().map(|hold| match hold {
                Hold::Paused(it) => (it.by.clone(), it.until.map(|until| until.saturating_sub(now)), &it.pinned[..]),
                Hold::Crashed { .. } => (BY_ROLLBACK.to_owned(), None, &[][..]),
            });
            if let Some((by, left, pinned)) = pause {
                let answers = pinned.iter().cloned().chain(self.held_answers(target)).collect::<BTreeMap<_, _>>();
                let rolled_back_to = target.hold.as_ref().and_then(Hold::rolled_back_to);
                let pause = StoredPause { by, left, rolled_back_to, answers: answers.into_iter().collect() };
                stored.pauses.insert(target.group.name.clone(), pause);
            }
            // The answers that a rollback has undone are not the last known good ones.
            if target.hold.as_ref().is_some_and(|hold| hold.rolled_back_to().is_some()) {
                for (query, answer) in self.held_answers(target).filter(|(query, _)| query.server() != Server::Local) {
                    good.entry(query.unselected()).and_modify(|all| join(all, &answer)).or_insert(answer);
                }
            }
        }
        if !good.is_empty() {
            stored.answers.retain(|(query, _)| !good.contains_key(query));
            stored.answers.extend(good);
        }
        stored
    }

    fn held_answers(&self, target: &Target) -> impl Iterator<Item = (Query, Answer)> {
        let answers = target.templates(&self.templates).filter_map(|it| it.held()).flat_map(|it| it.answers.iter());
        let lasting = answers.filter(|(query, answer)| !self.watches.is_expiring(query) && !answer.relays_secret());
        lasting.map(|(query, answer)| (query.clone(), answer.clone()))
    }
}

/// Adds the instances that another selection of the same service showed.
fn join(all: &mut Answer, more: &Answer) {
    if let (Answer::Instances(all), Answer::Instances(more)) = (all, more) {
        let by_identity: BTreeMap<_, _> = all.iter().chain(more.iter()).map(|it| ((&it.node, &it.id), it)).collect();
        *all = by_identity.into_values().map(Arc::clone).collect();
    }
}
