//! What stands in for a template's newest output while that is held back: its last good output, rendered again with
//! the same answers whenever a credential in it is replaced.

use foldhash::HashMap;

use crate::engine::output::RenderedOutput;
use crate::model::{Answer, Query};

/// Queries, each with the answer that a pass is to see in place of the present one.
pub type Overrides = Vec<(Query, Answer)>;

/// A credential as it is now.
pub struct Credential<'a> {
    pub answer: &'a Answer,
    /// The one before it will stop working.
    pub expires: bool,
}

#[derive(Default)]
pub struct Fallback {
    /// An earlier output to go back to, in place of the live one.
    pub base: Option<RenderedOutput>,
    /// The base with the credentials of `renewal`.
    pub renewed: Option<RenderedOutput>,
    /// The credentials that differ from those of the base.
    renewal: Overrides,
    state: FallbackState,
    /// Secrets that don't expire, and may be what is wrong. `None` stands for whatever the answer now is.
    suspects: HashMap<Query, Option<Answer>>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum FallbackState {
    #[default]
    Idle,
    Due,
    Rendering,
    /// The renewal did not render, or its output was rejected.
    Failed,
}

impl Fallback {
    /// For a rollback to `base`, which also undoes the changes in secrets that don't expire.
    pub fn back_to(base: RenderedOutput) -> Self {
        let suspects = base.answers.credentials().map(|(query, _)| (query.clone(), None)).collect();
        Self { base: Some(base), suspects, ..Self::default() }
    }

    pub fn is_pending(&self) -> bool {
        matches!(self.state, FallbackState::Due | FallbackState::Rendering)
    }

    pub fn is_due(&self) -> bool {
        self.state == FallbackState::Due
    }

    pub fn has_failed(&self) -> bool {
        self.state == FallbackState::Failed
    }

    /// Compares the credentials that the base was made from with the `present` ones.
    pub fn review<'a>(
        &mut self,
        used: impl Iterator<Item = (&'a Query, &'a Answer)>,
        present: impl Fn(&Query) -> Option<Credential<'a>>,
    ) {
        if self.state == FallbackState::Rendering {
            return;
        }
        let expires = |query: &Query| present(query).is_some_and(|it| it.expires);
        // A secret that is merely new must not keep out one that replaces an expiring one.
        if self.has_failed() && self.renewal.iter().any(|(query, _)| expires(query)) {
            let optional = self.renewal.iter().filter(|(query, _)| !expires(query));
            self.suspects.extend(optional.map(|(query, answer)| (query.clone(), Some(answer.clone()))));
        }
        let mut renewal = Overrides::new();
        for (query, old) in used {
            let Some(Credential { answer, expires }) = present(query) else { continue };
            let suspect = self.suspects.get_mut(query).map(|it| it.get_or_insert_with(|| answer.clone()));
            if answer != old && *answer != Answer::Absent && (expires || suspect.is_none_or(|it| it != answer)) {
                renewal.push((query.clone(), answer.clone()));
            }
        }
        if renewal != self.renewal {
            self.state = if renewal.is_empty() { FallbackState::Idle } else { FallbackState::Due };
            self.renewed.take_if(|_| renewal.is_empty());
            self.renewal = renewal;
        }
    }

    /// The answers for a pass that is due.
    pub fn begin(&mut self, live: &RenderedOutput) -> Overrides {
        self.state = FallbackState::Rendering;
        let answers = self.base.as_ref().unwrap_or(live).answers.iter();
        answers.map(|(query, answer)| (query.clone(), answer.clone())).chain(self.renewal.iter().cloned()).collect()
    }

    /// Returns whether the pass was still wanted.
    pub fn end(&mut self, output: Option<RenderedOutput>) -> bool {
        if self.state != FallbackState::Rendering {
            return false;
        }
        self.state = if output.is_some() { FallbackState::Idle } else { FallbackState::Failed };
        self.renewed = output.or(self.renewed.take());
        true
    }

    /// Returns whether that is news.
    pub fn reject(&mut self) -> bool {
        let is_news = self.state == FallbackState::Idle && self.renewed.is_some();
        if is_news {
            self.state = FallbackState::Failed;
        }
        is_news
    }

    /// `output` is now the live one, and so the base of any later renewal.
    pub fn went_live(&mut self, output: &RenderedOutput) {
        if self.base.as_ref().is_none_or(|base| self.renewed.as_ref().unwrap_or(base).has_content_of(output)) {
            *self = Self { suspects: std::mem::take(&mut self.suspects), ..Self::default() };
        }
    }
}
