//! What is said over the control socket. A command is a POST of a [`ControlCall`] to `/control`.

use std::ffi::OsString;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::record::GenerationRecord;
use crate::engine::Plan;
use crate::engine::status::Detail;
use crate::template::Host;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ControlCall {
    pub command: Verb,
    /// Unset: every target.
    pub target: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verb {
    Pause(Option<Duration>),
    Resume,
    Rollback(Option<u64>),
    Pin { query: String, generation: Option<u64>, time: Option<Duration> },
    Unpin(Option<String>),
    Refresh(Option<String>),
    Plan,
    Exec,
}

/// The loop's answer to a call.
pub enum ControlReply {
    /// A sentence for each thing that was done.
    Done(Vec<String>),
    Plans(Vec<Plan>, Arc<Host>),
    Environment(Vec<(OsString, OsString)>),
}

/// What `plan --json` prints.
#[derive(Serialize, Deserialize)]
pub struct Plans {
    pub version: u32,
    pub targets: Vec<PlanRecord>,
}

#[derive(Serialize, Deserialize)]
pub struct PlanRecord {
    /// As it would be if it were committed now.
    #[serde(flatten)]
    pub next: GenerationRecord,
    pub waiting_for: Vec<String>,
    /// If it only waits to settle.
    pub due_in_seconds: Option<f64>,
}

impl Plans {
    /// It may take a while.
    pub fn new(plans: Vec<Plan>, host: &Arc<Host>) -> Self {
        let record = |plan: Plan| PlanRecord {
            next: GenerationRecord::new(&plan.next, host, Detail::Values),
            waiting_for: plan.waiting_for,
            due_in_seconds: plan.due_in.map(|left| left.as_secs_f64()),
        };
        Self { version: 1, targets: plans.into_iter().map(record).collect() }
    }
}
