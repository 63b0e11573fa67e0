//! Shows a staged generation to its validators.

use std::collections::{HashMap, HashSet};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Once;

use tempfile::NamedTempFile;

use super::report::blocking;
use crate::config::Command;
use crate::engine::{CommitError, StageRequest};
use crate::os::files::{self, Changes, Preview, Staged};
use crate::os::process::{CommandRunner, OutputMode};
use crate::telemetry::redact::{TELLING, Words};
use crate::template;

const STAGED: &str = "BECALM_STAGED";
const WITHOUT_NAMESPACE: &str = "becalm may not mount here, so a validator finds the new files only by way of \
    $BECALM_STAGED, and by relative paths. Validate the main config alone, and pass it that, as in `nginx -t -c \"$BECALM_STAGED\"` or \
    `haproxy -c -f \"$BECALM_STAGED\"`, and name included files and certificates relative to the config (for HAProxy, \
    with `default-path config`); or give becalm CAP_SYS_ADMIN";

/// Runs validators, and keeps secrets out of what they are quoted with.
pub struct Validator {
    pub runner: CommandRunner,
    /// Every output that may hold a secret. A validator may read other files than the one that it is given.
    pub secrets: Vec<template::Output>,
    /// Tells the words in those that are no secret. Only a failure needs it.
    pub words: Box<dyn Fn() -> Words + Send + Sync>,
}

/// One run of a validator.
struct ValidatorRun<'a> {
    request: &'a StageRequest,
    command: &'a Command,
    /// Staged, or the destination itself if only other files change.
    file: PathBuf,
}

impl Validator {
    pub async fn check(&self, requests: &[StageRequest], staged: &Staged) -> Result<(), CommitError> {
        let changes = staged.changes();
        let (mut checks, mut copies, mut complete) = (Vec::new(), Vec::new(), HashMap::new());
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
                    paths.push(files::resolve(&to.path));
                }
                Some(_) => {}
            }
            checks.extend(paths.into_iter().map(|file| ValidatorRun { request, command, file }));
        }
        let (preview, is_partial) = preview(&checks, requests, &changes).await.map_err(CommitError::Disk)?;
        if is_partial {
            static WARNED: Once = Once::new();
            WARNED.call_once(|| tracing::warn!(topic = "commit", "{WITHOUT_NAMESPACE}"));
        }
        let destinations: HashMap<_, _> = changes.iter().filter_map(|(to, from)| Some((from.as_ref()?, to))).collect();
        let mut result = Ok(());
        for check in &checks {
            let live = check.request.spec.destination.as_ref().filter(|to| !files::is_stream(&to.path));
            let live = live.map(|_| destinations.get(&check.file).copied().unwrap_or(&check.file));
            let mirrored = preview.as_ref().zip(live).and_then(|(preview, live)| preview.path_of(live));
            result = self.run(check, mirrored.as_ref().unwrap_or(&check.file), preview.as_ref()).await;
            if result.is_err() {
                break;
            }
        }
        let _ = blocking(move || drop(preview)).await;
        result.map_err(|cause| {
            CommitError::Invalid(if is_partial { format!("{cause}\n{WITHOUT_NAMESPACE}") } else { cause })
        })
    }

    async fn run(&self, check: &ValidatorRun<'_>, file: &Path, preview: Option<&Preview>) -> Result<(), String> {
        let ValidatorRun { request, command, .. } = check;
        let destination = request.spec.destination.as_ref().map(|destination| &destination.path);
        let env = [(STAGED, file), ("BECALM_DESTINATION", destination.map_or(Path::new(""), |path| path))];
        let env = env.into_iter().map(|(name, path)| (name.into(), path.into())).collect();
        let Err(error) = self.runner.run_in(preview, command, env, OutputMode::Capture).await else { return Ok(()) };
        let subject = destination.map_or_else(|| request.spec.name(), |path| path.display().to_string());
        let secrets = self.secrets.iter().flat_map(|output| {
            let side_files = output.side_files.iter().map(|file| &file.bytes);
            [&output.bytes].into_iter().chain(output.items.values()).chain(side_files)
        });
        let output = mask(
            error.output.trim_end(),
            secrets.map(|bytes| String::from_utf8_lossy(bytes).into_owned()).collect(),
            &(self.words)(),
        );
        let separator = if output.is_empty() { "" } else { ":\n" };
        Err(format!("for {subject}, `{command}` {error}{separator}{output}"))
    }
}

/// Whether `command` is given each file that changes.
fn judges_all(command: &Command, requests: &[StageRequest], staged: &Staged, changes: &Changes) -> bool {
    let own = requests.iter().enumerate().filter(|(_, request)| request.spec.validate.as_ref() == Some(command));
    let judged: HashSet<_> = own.flat_map(|(index, _)| staged.paths(index)).collect();
    changes.values().all(|staged| staged.as_ref().is_some_and(|staged| judged.contains(staged)))
}

/// The preview that the checks need, and whether one of them seems to name a new file that it can't show.
async fn preview(
    checks: &[ValidatorRun<'_>],
    requests: &[StageRequest],
    changes: &Changes,
) -> Result<(Option<Preview>, bool), String> {
    let is_alone = |check: &ValidatorRun| changes.values().all(|staged| staged.as_ref() == Some(&check.file));
    let are_alone = checks.iter().all(is_alone);
    let commands: HashSet<_> = checks.iter().map(|check| check.command.to_string()).collect();
    if changes.is_empty() || are_alone && commands.iter().all(|command| command.contains(STAGED)) {
        return Ok((None, false));
    }
    // A bare program is taken to read the variable itself.
    let ignores_staged = commands.iter().any(|command| !command.contains(STAGED) && command.contains(' '));
    let texts: Vec<_> =
        commands.into_iter().map(Into::into).chain(requests.iter().map(|it| it.output.bytes.clone())).collect();
    let (changes, judged) = (changes.clone(), checks.iter().map(|check| check.file.clone()).collect::<Vec<_>>());
    let build = move || {
        let (relative, absolute) = mentions(&texts, &changes);
        match Preview::namespace(&changes, relative) {
            Ok(preview) => return Ok((Some(preview), false)),
            Err(cause) => tracing::debug!("validators get no mount namespace: {cause}"),
        }
        let mirror = (!are_alone || relative).then(|| Preview::mirror(&changes, &judged, relative)).transpose();
        Ok((mirror.map_err(|error| error.to_string())?, ignores_staged || absolute && !are_alone))
    };
    blocking(build).await.flatten()
}

/// Whether any word of `texts` names a changing file, or its folder, or a pattern there: by a path from the working
/// folder, and by an absolute one.
fn mentions(texts: &[bytes::Bytes], changes: &Changes) -> (bool, bool) {
    let working_folder = std::env::current_dir().unwrap_or_default();
    let named: HashSet<&Path> = changes.keys().flat_map(|path| path.ancestors().take(2)).collect();
    let (mut relative, mut absolute) = (false, false);
    for text in texts {
        let text = String::from_utf8_lossy(text);
        for word in text.split(|c: char| c.is_whitespace() || "\"';,=".contains(c)).filter(|word| !word.is_empty()) {
            let path = working_folder.join(word);
            let is_pattern = word.contains('*') && word.contains(['.', '/']);
            if named.contains(path.parent().filter(|_| is_pattern).unwrap_or(&path)) {
                *if word.starts_with('/') { &mut absolute } else { &mut relative } = true;
            }
        }
    }
    (relative, absolute)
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
