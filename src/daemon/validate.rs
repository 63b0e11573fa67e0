//! Shows a staged generation to its validators.
//!
//! They run in a preview, which has the new files at their real paths. Where the kernel allows none, or a validator
//! does its work outside it, the files are put in place for as long as the validator runs.

use std::collections::{HashMap, HashSet};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tempfile::NamedTempFile;

use crate::background::blocking;
use crate::config::{Command, Template};
use crate::engine::{CommitError, StageRequest};
use crate::os::files::{self, Changes, OpenWatch, Preview, Staged};
use crate::os::process::{CommandRunner, OutputMode};
use crate::telemetry::redact::{TELLING, Words};
use crate::template;

/// Programs that have their work done by a daemon or under another user, which a preview does not reach.
const DELEGATING: [&str; 12] =
    ["sudo", "doas", "su", "docker", "podman", "nerdctl", "lxc", "incus", "kubectl", "nsenter", "ssh", "systemd-run"];

/// Runs validators, and keeps secrets out of what they are quoted with.
pub struct Validator {
    pub runner: CommandRunner,
    /// Every output that may hold a secret. A validator may read other files than the one that it is given.
    pub secrets: Vec<template::Output>,
    /// Tells the words in those that are no secret. Only a failure needs it.
    pub words: Box<dyn Fn() -> Words + Send + Sync>,
}

/// The runs that one generation takes.
pub struct Validation {
    validator: Validator,
    runs: Vec<ValidatorRun>,
    changes: Changes,
    _copies: Vec<NamedTempFile>,
}

struct ValidatorRun {
    template: Arc<Template>,
    command: Command,
    /// Staged, or the destination itself if only other files change.
    file: PathBuf,
    /// Where that file is once the generation is in place.
    placed: PathBuf,
}

pub enum Verdict {
    Passed,
    /// The validators have not seen the new files, and can only once those are in place.
    NeedsTrial,
}

impl Validation {
    pub async fn new(validator: Validator, requests: &[StageRequest], staged: &Staged) -> Result<Self, CommitError> {
        let changes = staged.changes();
        let destinations: HashMap<_, _> = changes.iter().filter_map(|(to, from)| Some((from.as_ref()?, to))).collect();
        let (mut runs, mut copies, mut complete) = (Vec::new(), Vec::new(), HashMap::new());
        for (index, request) in requests.iter().enumerate() {
            let Some(command) = &request.spec.validate else { continue };
            let mut judges_all =
                || *complete.entry(command).or_insert_with(|| judges_all(command, requests, staged, &changes));
            let mut paths = staged.paths(index).to_vec();
            match &request.spec.destination {
                // Variables that go to the task alone have no staged file, and are given one for the occasion.
                None => {
                    copies.push(private_copy(request).await.map_err(CommitError::Disk)?);
                    paths.extend(copies.last().map(|copy| copy.path().to_owned()));
                }
                // It may include what changes, unless that is judged by the same command anyway.
                Some(to) if paths.is_empty() && !to.items && !judges_all() => {
                    paths.push(files::for_writing(&to.path));
                }
                Some(_) => {}
            }
            for file in paths {
                let placed = destinations.get(&file).copied().unwrap_or(&file).clone();
                runs.push(ValidatorRun { template: request.spec.clone(), command: command.clone(), file, placed });
            }
        }
        Ok(Self { validator, runs, changes, _copies: copies })
    }

    /// Changes no destination.
    pub async fn judge_staged(&self) -> Result<Verdict, CommitError> {
        if self.changes.is_empty() || self.runs.is_empty() {
            return self.run_all(None, |run| &run.file).await.map(|()| Verdict::Passed);
        }
        let preview = self.preview().await;
        let new_files = || self.changes.values().flatten();
        let needs_proof = match &preview {
            Some(preview) => preview.has_user_namespace() && new_files().next().is_some(),
            // A validator that reads the only file that changes has seen the whole generation.
            None if self.changes.len() == 1 && new_files().next().is_some() => true,
            None => return Ok(Verdict::NeedsTrial),
        };
        let opens = needs_proof.then(|| OpenWatch::new(new_files()));
        let result = self.run_all(preview.as_ref(), |run| &run.file).await;
        let has_judged = opens.as_ref().is_none_or(OpenWatch::has_seen_open);
        let _ = blocking(move || drop((preview, opens))).await;
        if has_judged { result.map(|()| Verdict::Passed) } else { Ok(Verdict::NeedsTrial) }
    }

    pub async fn judge_in_place(&self) -> Result<(), CommitError> {
        self.run_all(None, |run| &run.placed).await
    }

    async fn preview(&self) -> Option<Preview> {
        let commands: HashSet<_> = self.runs.iter().map(|run| run.command.line()).collect();
        let mut words = commands.iter().flat_map(|line| line.split(|c: char| c.is_whitespace() || "/;&|(".contains(c)));
        if words.any(|word| DELEGATING.contains(&word)) {
            return None;
        }
        let (changes, processes) = (self.changes.clone(), self.validator.runner.processes.clone());
        let preview = blocking(move || Preview::new(&changes, |helper| processes.spawn_helper(helper))).await.ok()?;
        preview.inspect_err(|cause| tracing::debug!("validators get no mount namespace: {cause}")).ok()
    }

    async fn run_all(&self, preview: Option<&Preview>, file: fn(&ValidatorRun) -> &PathBuf) -> Result<(), CommitError> {
        for run in &self.runs {
            self.validator.run(run, file(run), preview).await.map_err(CommitError::Invalid)?;
        }
        Ok(())
    }
}

impl Validator {
    async fn run(&self, run: &ValidatorRun, file: &Path, preview: Option<&Preview>) -> Result<(), String> {
        let ValidatorRun { template, command, .. } = run;
        let destination = template.destination.as_ref().map(|destination| &destination.path);
        let env = [("BECALM_STAGED", file), ("BECALM_DESTINATION", destination.map_or(Path::new(""), |path| path))];
        let env = env.into_iter().map(|(name, path)| (name.into(), path.into())).collect();
        let Err(error) = self.runner.run_in(preview, command, env, OutputMode::Capture).await else { return Ok(()) };
        let secrets = self.secrets.iter().flat_map(|output| {
            let side_files = output.side_files.iter().map(|file| &file.bytes);
            let contents = [&output.bytes].into_iter().chain(output.items.values()).chain(side_files);
            contents.map(|bytes| String::from_utf8_lossy(bytes).into_owned()).chain(output.items.keys().cloned())
        });
        let output = mask(error.output.trim_end(), secrets.collect(), &(self.words)());
        let separator = if output.is_empty() { "" } else { ":\n" };
        Err(format!("for {}, `{command}` {error}{separator}{output}", template.place()))
    }
}

/// Whether `command` is given each file that changes.
fn judges_all(command: &Command, requests: &[StageRequest], staged: &Staged, changes: &Changes) -> bool {
    let own = requests.iter().enumerate().filter(|(_, request)| request.spec.validate.as_ref() == Some(command));
    let judged: HashSet<_> = own.flat_map(|(index, _)| staged.paths(index)).collect();
    changes.values().all(|staged| staged.as_ref().is_some_and(|staged| judged.contains(staged)))
}

async fn private_copy(request: &StageRequest) -> Result<NamedTempFile, String> {
    let bytes = request.made.output.bytes.clone();
    let written = blocking(move || {
        let mut file = NamedTempFile::with_prefix("becalm-")?;
        file.write_all(&bytes).map(|()| file)
    });
    written.await?.map_err(|error| format!("cannot write a temporary file for the validator: {error}"))
}

/// Validators quote the line that they dislike, whole or cut short, so every word of theirs that comes from a file
/// with a secret in it is hidden, along with the signs that cling to it, unless it is known to be public.
fn mask(output: &str, files: Vec<String>, words: &Words) -> String {
    let is_break = |c: char| !c.is_alphanumeric();
    let known: HashSet<&str> = files.iter().flat_map(|file| file.split(is_break)).collect();
    let is_quoted = |part: &str| {
        !words.is_public(part)
            && (known.contains(part) || part.len() >= TELLING && files.iter().any(|it| it.contains(part)))
    };
    let hide = |word: &str| {
        let bare = word.trim_end().trim_matches(['"', '\'', '`']);
        let mut parts = bare.split(is_break).filter(|part| !part.is_empty()).peekable();
        match parts.peek() {
            Some(_) => !words.is_public(bare) && parts.any(is_quoted),
            None => !bare.is_empty() && files.iter().any(|file| file.contains(bare)),
        }
    };
    output
        .split_inclusive(char::is_whitespace)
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
        assert_eq!(mask(output, vec![file], &Words::default()), "unknown directive *** on line 3\nnear *** or ***");
        assert_eq!(mask(output, Vec::new(), &Words::default()), output);
    }
}
