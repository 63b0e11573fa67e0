//! `--state-dir`: the last known answers and the generation counters, for a start while a server is down.
//! Everything here blocks.

mod file;
mod migrate;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::file::StateFile;
use super::files::{Claim, Error};
use crate::config::State;
use crate::model::{Answer, Query, Secrecy, Server};
use crate::template::Picks;

const FILE: StateFile = StateFile { name: "state.json", version: 2 };

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Saved {
    /// By the queries that the sources were asked.
    pub answers: Vec<(Query, Answer)>,
    pub saved_at: Timestamp,
    /// The newest generation of each target, by the target's name.
    pub generations: BTreeMap<String, u64>,
    /// When the answers that are leases or certificates end, in seconds since the Unix epoch.
    pub ends: Vec<(Query, i64)>,
    pub pauses: BTreeMap<String, SavedPause>,
    /// What `sticky` has picked, by the template's destination.
    pub picks: BTreeMap<String, Picks>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SavedPause {
    pub by: String,
    /// In seconds since the Unix epoch.
    pub until: Option<i64>,
    pub rolled_back_to: Option<u64>,
    /// What the paused output was made from.
    pub answers: Vec<(Query, Answer)>,
}

#[derive(Serialize, Deserialize)]
struct Form {
    version: u64,
    saved_at: String,
    generations: BTreeMap<String, u64>,
    answers: Vec<(Query, Answer)>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    ends: Vec<(Query, i64)>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pauses: BTreeMap<String, SavedPause>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    picks: BTreeMap<String, Picks>,
}

/// See [`StateFile::claim`].
pub fn claim(state: &State) -> Result<Claim, Error> {
    FILE.claim(&state.folder)
}

/// `None` if nothing was saved, or if the file was damaged and has been set aside.
pub fn load(state: &State) -> Result<Option<Saved>, Error> {
    FILE.load(&state.folder, |mut form: Form| {
        if form.version < 2 {
            form.pauses.values_mut().for_each(|pause| migrate::local_answers(&mut pause.answers));
        }
        let Form { saved_at, generations, answers, ends, pauses, picks, .. } = form;
        Some(allowed(state, Saved { answers, saved_at: saved_at.parse().ok()?, generations, ends, pauses, picks }))
    })
}

pub fn save(state: &State, saved: &Saved) -> Result<(), Error> {
    let Saved { mut answers, saved_at, generations, ends, pauses, picks } = allowed(state, saved.clone());
    answers.sort_by(|(a, _), (b, _)| a.cmp(b));
    let form =
        Form { version: FILE.version, saved_at: saved_at.to_string(), generations, answers, ends, pauses, picks };
    FILE.save(&state.folder, &form)
}

/// What is not public is left out whole, as the arguments of a write or a plugin may be secret too. Only a pause needs a
/// copy of local files.
fn allowed(state: &State, mut saved: Saved) -> Saved {
    let is_allowed = |(query, answer): &(Query, Answer)| state.with_secrets || answer.secrecy(query) == Secrecy::Public;
    saved.answers.retain(|entry| is_allowed(entry) && entry.0.server() != Server::Local);
    saved.ends.retain(|(query, _)| state.with_secrets || !query.is_secret());
    saved.pauses.values_mut().for_each(|pause| pause.answers.retain(is_allowed));
    saved
}
