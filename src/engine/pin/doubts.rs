//! Secrets that do not expire get through a whole pin, unless they are what is wrong. This finds out which are.

use crate::engine::event::{Outbox, Topic};
use crate::engine::time::{Alarm, Time};
use crate::engine::watches::Watches;
use crate::model::{Answer, Query};

pub type NewSecret = (Query, Answer);

/// Each read of a secret has a request id of its own, so one that an earlier run stored is never equal to a new one.
pub fn is_same_secret(a: &Answer, b: &Answer) -> bool {
    match (a, b) {
        (Answer::Secret(a), Answer::Secret(b)) => {
            (&a.data, &a.lease_id, &a.auth, &a.wrap_info) == (&b.data, &b.lease_id, &b.auth, &b.wrap_info)
        }
        _ => a == b,
    }
}

#[derive(Clone, Default, PartialEq)]
pub struct Doubts {
    /// Each is kept out until the secret changes again, or until its time. `Absent` stands for the next value seen.
    refused: Vec<(NewSecret, Option<Time>)>,
    /// They have failed together, and are tried one at a time. The first is being tried.
    queue: Vec<NewSecret>,
}

impl Doubts {
    pub fn admits(&self, query: &Query, answer: &Answer) -> bool {
        let mut kept_out = self.refused.iter().map(|(secret, _)| secret).chain(self.queue.iter().skip(1));
        !kept_out.any(|secret| secret.0 == *query && is_same_secret(&secret.1, answer))
    }

    pub fn refused(&self) -> impl Iterator<Item = &NewSecret> {
        self.refused.iter().map(|(secret, _)| secret)
    }

    pub fn refuse(&mut self, secret: NewSecret, until: Option<Time>) {
        self.queue.retain(|(query, _)| *query != secret.0);
        self.refused.retain(|((query, _), _)| *query != secret.0);
        self.refused.push((secret, until));
    }

    /// An output that was good has failed with these new secrets in it.
    pub fn blame(&mut self, mut suspects: Vec<NewSecret>, until: Option<Time>, out: &mut Outbox) {
        suspects.sort_by_cached_key(|(query, _)| query.clone());
        suspects.dedup_by(|a, b| a.0 == b.0);
        if let [(query, answer)] = &suspects[..] {
            if self.admits(query, answer) {
                out.warn(Topic::Wait, format!("keeping the old value of {query}, as its new value fails"));
            }
            return self.refuse(suspects.remove(0), until);
        }
        self.queue.retain(|secret| !suspects.contains(secret));
        self.queue.splice(..0, suspects);
    }

    /// Ends the refusals whose time is up. If the first of the queue `is_decided`, it moves on and returns true.
    pub fn review(&mut self, is_decided: impl Fn(&NewSecret) -> bool, alarm: &mut Alarm) -> bool {
        let before = self.refused.len() + self.queue.len();
        self.refused.retain(|(_, until)| until.is_none_or(|until| !alarm.rung(until)));
        if self.queue.first().is_some_and(is_decided) {
            self.queue.remove(0);
        }
        self.refused.len() + self.queue.len() < before
    }

    /// Forgets the refusals of values that their secrets no longer have.
    pub fn follow(&mut self, watches: &Watches) {
        self.refused.retain_mut(|((query, refused), _)| {
            let Some(present) = watches.answer_to(query) else { return true };
            if *refused == Answer::Absent {
                *refused = present.clone();
            }
            is_same_secret(refused, present)
        });
    }
}
