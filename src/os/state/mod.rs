//! `--state-dir`: the last known answers and the generation counters, for a start while a server is down.
//! Everything here blocks.

mod migrate;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::files::{self, Claim, Doing, Error};
use crate::config::State;
use crate::model::{Answer, Query, Secrecy, Server};
use crate::template::Picks;

const VERSION: u64 = 2;
const FILE: &str = "state.json";
const MAX_SIZE: u64 = 1 << 30;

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

/// All that is read of a file before its version is known.
#[derive(Deserialize)]
struct Versioned {
    version: u64,
}

/// Creates the folder, refuses one that another becalm uses, and clears what a crash left in it.
pub fn claim(state: &State) -> Result<Claim, Error> {
    files::claim_file(&prepare(state)?)
}

/// `None` if nothing was saved, or if the file was damaged and has been set aside.
pub fn load(state: &State) -> Result<Option<Saved>, Error> {
    let path = files::for_writing(&state.folder).join(FILE);
    let found = match fs::symlink_metadata(&path) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(None),
        found => found.doing("read", &path)?,
    };
    // Its content becomes the task's environment.
    if ![0, nix::unistd::geteuid().as_raw()].contains(&found.uid()) {
        return Err(Error::new("use", &path, "it belongs to another user"));
    }
    let bytes =
        if found.is_file() && found.len() <= MAX_SIZE { fs::read(&path).doing("read", &path)? } else { Vec::new() };
    if let Ok(Versioned { version }) = serde_json::from_slice(&bytes)
        && version > VERSION
    {
        let cause = format!("a newer becalm wrote it, in version {version} of the format; this one reads {VERSION}");
        return Err(Error::new("use", &path, cause));
    }
    let saved = serde_json::from_slice(&bytes).ok().and_then(|mut form: Form| {
        if form.version < 2 {
            form.pauses.values_mut().for_each(|pause| migrate::local_answers(&mut pause.answers));
        }
        let Form { saved_at, generations, answers, ends, pauses, picks, .. } = form;
        Some(Saved { answers, saved_at: saved_at.parse().ok()?, generations, ends, pauses, picks })
    });
    let saved = saved.map(|saved| allowed(state, saved));
    if saved.is_none() {
        set_aside(&path);
    }
    Ok(saved)
}

/// Replaces what was saved, atomically and durably.
pub fn save(state: &State, saved: &Saved) -> Result<(), Error> {
    let path = prepare(state)?;
    let Saved { mut answers, saved_at, generations, ends, pauses, picks } = allowed(state, saved.clone());
    answers.sort_by(|(a, _), (b, _)| a.cmp(b));
    let form = Form { version: VERSION, saved_at: saved_at.to_string(), generations, answers, ends, pauses, picks };
    let bytes = serde_json::to_vec(&form).doing("write", &path)?;
    files::replace_private(&path, &bytes)?;
    files::sync_folder(&state.folder)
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

/// Returns the file's path, in a folder that exists.
fn prepare(state: &State) -> Result<PathBuf, Error> {
    let folder = files::for_writing(&state.folder);
    let mut created = Vec::new();
    files::create_folders(folder.parent().unwrap_or(&folder), 0o755, &mut created)?;
    files::create_folders(&folder, 0o700, &mut created)?;
    created.iter().filter_map(|folder| folder.parent()).try_for_each(files::sync_folder)?;
    Ok(folder.join(FILE))
}

fn set_aside(path: &Path) {
    let aside = path.with_added_extension("damaged");
    match files::rename(path, &aside).doing("move", path) {
        Ok(()) => {
            tracing::warn!("{} is damaged; it is now {}, and becalm starts afresh", path.display(), aside.display())
        }
        Err(error) => tracing::warn!("{} is damaged, so becalm starts afresh; {error}", path.display()),
    }
}
