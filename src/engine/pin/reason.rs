//! The parts of a pin that can be stored: why it is there, and the answers that it fixes.

use serde::{Deserialize, Serialize};

use crate::model::{Answer, Query};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PinReason {
    /// An operator has paused the target, or rolled it back.
    Paused { by: String },
    /// An operator has pinned one answer.
    Pinned { by: String },
    /// With `on_missing = "keep"`, a template can't do with the present answer to one query.
    Kept {
        /// The required variable that would have no value.
        variable: Option<String>,
        #[serde(skip)]
        state: KeptState,
        /// The answers that the template could not do with. The pin lapses when one of them changes.
        #[serde(skip)]
        conditions: Vec<(Query, Option<Answer>)>,
        /// What is kept and why, once that has been logged.
        #[serde(skip)]
        description: Option<String>,
    },
    /// Some templates can't render. The others go ahead.
    Stuck,
    /// The candidates lack a required variable, or their variables are too large.
    Lacking,
    /// A validator has rejected the candidates.
    Rejected,
    /// The task has failed soon after its start.
    Crashed,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum KeptState {
    Needed,
    /// It is one of several answers that changed together, and may not be the one that did the harm.
    Suspected,
    /// It is lifted for one pass, perhaps with others, to find that out.
    OnTrial,
    /// It is lifted because the data has changed, and is dropped if the next pass does without it.
    #[default]
    Lapsed,
}

impl PinReason {
    /// The operator who asked for it.
    pub fn by(&self) -> Option<&str> {
        match self {
            Self::Paused { by } | Self::Pinned { by } => Some(by),
            _ => None,
        }
    }

    /// Without what only this run knows.
    pub fn as_stored(&self) -> Self {
        match self {
            Self::Kept { variable, .. } => Self::lapsed(variable.clone()),
            other => other.clone(),
        }
    }

    pub fn lapsed(variable: Option<String>) -> Self {
        Self::Kept { variable, state: KeptState::Lapsed, conditions: Vec::new(), description: None }
    }

    pub fn is_pause_or_rollback(&self) -> bool {
        matches!(self, Self::Paused { .. } | Self::Crashed)
    }

    pub fn kept_state(&self) -> Option<KeptState> {
        match self {
            Self::Kept { state, .. } => Some(*state),
            _ => None,
        }
    }

    pub fn is_in_force(&self) -> bool {
        !matches!(self.kept_state(), Some(KeptState::OnTrial | KeptState::Lapsed))
    }

    pub fn conditions(&self) -> impl Iterator<Item = &Query> {
        let conditions = if let Self::Kept { conditions, .. } = self { conditions.as_slice() } else { &[] };
        conditions.iter().map(|(query, _)| query)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PinnedAnswer {
    /// The destination of the one template that sees it. Unset: all of the target's do.
    pub place: Option<String>,
    pub query: Query,
    pub answer: Answer,
}
