//! `--state-dir`: the last known answers for a start while a server is down, the generation counters and the pins.
//! Everything here blocks.

mod file;
mod migrate;
pub mod pin_folder;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::file::StateFile;
use super::files::{Claim, Error};
use crate::config::State;
use crate::engine::StoredPin;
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
    pub pins: Vec<SavedPin>,
    /// What `sticky` has picked, by the template's destination.
    pub picks: BTreeMap<String, Picks>,
}

/// Its end is in seconds since the Unix epoch.
pub type SavedPin = StoredPin<i64>;

#[derive(Serialize, Deserialize)]
struct Form {
    version: u64,
    saved_at: String,
    generations: BTreeMap<String, u64>,
    answers: Vec<(Query, Answer)>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    ends: Vec<(Query, i64)>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pins: Vec<SavedPin>,
    /// Only version 1 has them.
    #[serde(default, skip_serializing)]
    pauses: BTreeMap<String, migrate::Pause>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    picks: BTreeMap<String, Picks>,
}

/// See [`StateFile::claim`].
pub fn claim(state: &State) -> Result<Claim, Error> {
    FILE.claim(&state.folder)
}

/// `None` if nothing was saved, or if the file was damaged and has been set aside.
pub fn load(state: &State) -> Result<Option<Saved>, Error> {
    FILE.load(&state.folder, |form: Form| {
        let Form { version, saved_at, generations, answers, ends, pins, pauses, picks } = form;
        let mut saved = Saved { answers, saved_at: saved_at.parse().ok()?, generations, ends, pins, picks };
        if version == 1 {
            migrate::from_version_1(&mut saved.generations, &saved.answers, &mut saved.ends, saved.saved_at);
            saved.pins.extend(pauses.into_iter().map(migrate::pin));
        }
        Some(allowed(state, saved))
    })
}

pub fn save(state: &State, saved: &Saved) -> Result<(), Error> {
    let Saved { mut answers, saved_at, generations, ends, pins, picks } = allowed(state, saved.clone());
    answers.sort_by_cached_key(|(query, _)| query.clone());
    let (version, saved_at, pauses) = (FILE.version, saved_at.to_string(), BTreeMap::new());
    FILE.save(&state.folder, &Form { version, saved_at, generations, answers, ends, pins, pauses, picks })
}

/// Takes away the file and its folder.
pub fn remove(state: &State, claim: Claim) {
    let _ = std::fs::remove_file(state.folder.join(FILE.name));
    drop(claim);
    let _ = std::fs::remove_dir(&state.folder);
}

/// What is not public is left out whole, as the arguments of a write or a plugin may be secret too. Only a pin needs a
/// copy of local files.
fn allowed(state: &State, mut saved: Saved) -> Saved {
    let is_allowed = |query: &Query, answer: &Answer| state.with_secrets || answer.secrecy(query) == Secrecy::Public;
    saved.answers.retain(|(query, answer)| is_allowed(query, answer) && query.server() != Server::Local);
    saved.ends.retain(|(query, _)| state.with_secrets || !query.is_secret());
    for pin in &mut saved.pins {
        pin.answers.retain(|pinned| is_allowed(&pinned.query, &pinned.answer));
        if !state.with_secrets {
            pin.refused.clear();
        }
    }
    saved
}
