//! The note beside a destination that says at which paths its certificates were issued. A certificate does not show
//! its role, so the next run could not tell otherwise that a template now asks for another.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::place::{self, Naming};
use super::write::Temporary;
use crate::config::Destination;

const VERSION: u64 = 1;
const LARGEST: u64 = 1 << 20;

#[derive(Serialize, Deserialize)]
struct Form {
    version: u64,
    paths: BTreeSet<String>,
}

fn path_of(destination: &Destination) -> PathBuf {
    place::hidden(&place::for_writing(&destination.path), "issued")
}

/// `None` if there is no note that can be read, as when another program wrote the destination.
pub fn issue_paths(destination: &Destination) -> Option<BTreeSet<String>> {
    let path = path_of(destination);
    fs::symlink_metadata(&path).ok().filter(|found| found.is_file() && found.len() <= LARGEST)?;
    let form: Form = serde_json::from_slice(&fs::read(path).ok()?).ok()?;
    (form.version == VERSION).then_some(form.paths)
}

/// The staged note and its place, if it has changed. A commit goes on without a note that can't be written.
pub(super) fn stage(destination: &Destination, paths: &BTreeSet<String>) -> Option<(Temporary, PathBuf)> {
    if paths.is_empty() || place::is_stream(&destination.path) || issue_paths(destination).as_ref() == Some(paths) {
        return None;
    }
    let path = path_of(destination);
    let bytes = serde_json::to_vec(&Form { version: VERSION, paths: paths.clone() }).ok()?;
    let (temporary, _) = Temporary::write(place::folder_of(&path), Naming::File, &path, &bytes).ok()?;
    Some((temporary, path))
}
