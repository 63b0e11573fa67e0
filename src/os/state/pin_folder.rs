//! Where an operator's pins are stored without `--state-dir`: in a state folder of their own, beside the control socket.
//! It exists only while there is a pin, and is named after a destination, so that the next becalm with it finds them.

use std::path::{Path, PathBuf};

use data_encoding::HEXLOWER;
use sha2::{Digest, Sha256};

use crate::config::{Config, Template};
use crate::model::Vars;
use crate::os::runtime_dir;

const PREFIX: &str = "pins-";

/// The folder that an earlier becalm has left for one of this config's templates.
pub fn find(config: &Config, env: &Vars) -> Option<PathBuf> {
    for folder in runtime_dir::folders(env).into_iter().filter(|folder| runtime_dir::is_private(folder)) {
        let entries = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.file_name());
        let names: Vec<_> = entries.filter(|name| name.as_encoded_bytes().starts_with(PREFIX.as_bytes())).collect();
        if !names.is_empty()
            && let Some(name) =
                config.templates.iter().map(|it| name(it, config)).find(|name| names.contains(&name.into()))
        {
            return Some(folder.join(name));
        }
    }
    None
}

/// The folders that the pins could be put in, the best first. See [`first_usable`].
pub fn candidates(config: &Config, env: &Vars) -> Vec<PathBuf> {
    let Some(first) = config.templates.first() else { return Vec::new() };
    runtime_dir::folders(env).into_iter().map(|folder| folder.join(name(first, config))).collect()
}

pub fn first_usable(candidates: &[PathBuf]) -> Option<&PathBuf> {
    candidates.iter().find(|path| path.parent().is_some_and(|folder| runtime_dir::make_private(folder).is_ok()))
}

/// A template with no destination is known by its source, the working folder and the task.
fn name(template: &Template, config: &Config) -> String {
    let here = std::env::current_dir().unwrap_or_default();
    let identity = match &template.destination {
        Some(destination) => format!("{:?}", here.join(&destination.path)),
        None => format!("{:?}", (&here, Path::new(&template.name()), config.task.as_ref().map(|task| &task.argv))),
    };
    format!("{PREFIX}{}", HEXLOWER.encode(&Sha256::digest(identity)[..8]))
}
