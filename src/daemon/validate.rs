//! Shows staged files to their template's validator.

use std::collections::HashSet;
use std::io::Write;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use super::blocking;
use crate::engine::{CommitError, StageRequest};
use crate::os::process::{CommandRunner, Output};
use crate::template;

/// Runs validators, and keeps secrets out of what they are quoted with.
pub struct Validator {
    pub runner: CommandRunner,
    /// Every output that may hold a secret. A validator may read other files than the one that it is given.
    pub secrets: Vec<template::Output>,
}

pub async fn check(
    request: &StageRequest,
    staged: &[PathBuf],
    Validator { runner, secrets }: &Validator,
) -> Result<(), CommitError> {
    let Some(command) = &request.spec.validate else { return Ok(()) };
    let destination = request.spec.destination.as_ref().map(|destination| &destination.path);
    // Variables that go to the task alone have no staged file, and are given one for the occasion.
    let stand_in = match destination {
        Some(_) => None,
        None => Some(private_copy(request).await.map_err(CommitError::Disk)?),
    };
    for path in staged.iter().map(PathBuf::as_path).chain(stand_in.as_ref().map(NamedTempFile::path)) {
        let env = [("BECALM_STAGED", path), ("BECALM_DESTINATION", destination.map_or(Path::new(""), |path| path))];
        let env = env.into_iter().map(|(name, path)| (name.into(), path.into())).collect();
        let Err(error) = runner.run(command, env, Output::Capture).await else { continue };
        let subject = destination.map_or_else(|| request.spec.name(), |path| path.display().to_string());
        let secrets = secrets.iter().flat_map(|output| {
            let side_files = output.side_files.iter().map(|file| &file.bytes);
            [&output.bytes].into_iter().chain(output.items.values()).chain(side_files)
        });
        let output =
            mask(error.output.trim_end(), secrets.map(|bytes| String::from_utf8_lossy(bytes).into_owned()).collect());
        let separator = if output.is_empty() { "" } else { ":\n" };
        return Err(CommitError::Invalid(format!("for {subject}, `{command}` {error}{separator}{output}")));
    }
    Ok(())
}

async fn private_copy(request: &StageRequest) -> Result<NamedTempFile, String> {
    let bytes = request.output.bytes.clone();
    let written = blocking(move || {
        let mut file = NamedTempFile::with_prefix("becalm-")?;
        file.write_all(&bytes).map(|()| file)
    });
    written.await?.map_err(|error| format!("cannot write a temporary file for the validator: {error}"))
}

/// Validators quote the line that they dislike, whole or cut short, so every word of theirs that comes from a file
/// with a secret in it is hidden, along with the signs that cling to it.
fn mask(output: &str, files: Vec<String>) -> String {
    const TELLING: usize = 4;
    let is_break = |c: char| !c.is_alphanumeric();
    let known: HashSet<&str> = files.iter().flat_map(|file| file.split(is_break)).collect();
    let is_quoted =
        |part: &str| known.contains(part) || part.len() >= TELLING && files.iter().any(|it| it.contains(part));
    let hide = |word: &str| {
        let bare = word.trim_end().trim_matches(['"', '\'', '`']);
        let mut parts = bare.split(is_break).filter(|part| !part.is_empty()).peekable();
        match parts.peek() {
            Some(_) => parts.any(is_quoted),
            None => !bare.is_empty() && files.iter().any(|file| file.contains(bare)),
        }
    };
    let words = output.split_inclusive(char::is_whitespace);
    words
        .map(|word| if hide(word) { format!("***{}", &word[word.trim_end().len()..]) } else { word.to_owned() })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_from_a_secret_file_are_hidden_whole_or_cut_short() {
        let file = "auth_password p@ss-W0rd9xyz !#%;".to_owned();
        let output = "unknown directive \"p@ss-W0rd9xyz\" on line 3\nnear W0rd9... or '!#%'";
        assert_eq!(mask(output, vec![file]), "unknown directive *** on line 3\nnear *** or ***");
        assert_eq!(mask(output, Vec::new()), output);
    }
}
