//! What a commit writes to stdout.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::config::Delivery;
use crate::engine::StageRequest;
use crate::model::{CollectSorted, Snapshot, Vars};
use crate::os::{files, stdout};
use crate::source::data;
use crate::template::{Host, envfile};

pub struct Printer {
    pub delivery: Delivery,
    /// A task takes the variables that have no destination.
    pub has_task: bool,
    /// Set for a snapshot.
    pub answers: Option<Arc<Snapshot>>,
    /// For masking a diff.
    pub host: Arc<Host>,
    /// Set here once a diff is not empty.
    pub has_diff: Arc<AtomicBool>,
}

impl Printer {
    pub fn is_silent(&self, requests: &[StageRequest]) -> bool {
        self.delivery == Delivery::Write && (self.has_task || requests.iter().all(|it| it.spec.destination.is_some()))
    }

    /// Blocks.
    pub fn print(&self, requests: &[StageRequest]) -> Result<(), String> {
        let text = match self.delivery {
            Delivery::Write => without_destination(requests)?,
            Delivery::Dry => requests.iter().flat_map(labelled).collect(),
            Delivery::Diff => requests
                .iter()
                .flat_map(|it| files::diff(&it.made, it.removable.as_ref(), &self.host).into_bytes())
                .collect(),
            Delivery::Snapshot { with_secrets } => {
                self.answers.iter().flat_map(|answers| data::snapshot(answers, with_secrets).into_bytes()).collect()
            }
        };
        self.has_diff.fetch_or(self.delivery == Delivery::Diff && !text.is_empty(), Ordering::Relaxed);
        if text.is_empty() { Ok(()) } else { stdout::write(&text) }
    }
}

/// The outputs that have no destination, in order. Several env templates become one file, in the first one's place.
fn without_destination(requests: &[StageRequest]) -> Result<Vec<u8>, String> {
    let without_destination = || requests.iter().filter(|request| request.spec.destination.is_none());
    let envs: Vec<_> = without_destination().filter_map(|request| request.made.output.vars.as_deref()).collect();
    let mut merged: Option<Vars> =
        Some(envs.iter().copied().flatten().map(|(k, v)| (k.clone(), v.clone())).collect_sorted());
    let is_public = |name: &str| {
        let mut defining =
            requests.iter().filter(|it| it.made.output.vars.as_ref().is_some_and(|vars| vars.contains_key(name)));
        defining.all(|request| request.made.output.is_public_name(name))
    };
    let mut text = Vec::new();
    for request in without_destination() {
        match request.spec.env.filter(|_| envs.len() > 1) {
            None => text.extend_from_slice(&request.made.output.bytes),
            Some(format) => {
                let Some(vars) = merged.take() else { continue };
                text.extend_from_slice(
                    envfile::write(&vars, format).map_err(|error| error.redacted(is_public))?.as_ref(),
                );
            }
        }
    }
    Ok(text)
}

fn labelled(StageRequest { spec, made, .. }: &StageRequest) -> Vec<u8> {
    let output = &made.output;
    let path = spec.destination.as_ref().map(|destination| destination.path.clone()).unwrap_or_default();
    let items = output.items.iter().map(|(name, bytes)| (path.join(name), bytes));
    let whole = spec.destination.as_ref().is_none_or(|destination| !destination.items);
    let files = whole.then(|| (path.clone(), &output.bytes)).into_iter().chain(items);
    files.flat_map(|(path, bytes)| [format!("> {}\n", path.display()).as_bytes(), bytes].concat()).collect()
}
