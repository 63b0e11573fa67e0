//! Reads config files and folders, and lays them between the variables and the flags.

use std::borrow::Cow;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::invocation::Refusal;
use super::older::{values, vault_agent};
use super::{paths, variables};
use crate::commands::convert::advice_for_job;
use crate::config::tree::Entry;
use crate::config::{self, Config, ConfigRequest, Loaded, Mistakes, Mode, hcl};
use crate::model::text;

const MAX_FILE: u64 = 16 << 20;
const MAX_FILES: usize = 10_000;
const MAX_FOLDER_DEPTH: usize = 32;

/// All that stays the same over a reload.
pub(super) struct Layers {
    pub request: ConfigRequest,
    pub flags: Vec<Entry>,
}

impl Layers {
    pub fn load(self) -> Result<Loaded, Refusal> {
        let layers = Arc::new(self);
        layers.read().map_err(|Mistakes { message, in_flag }| Refusal::in_mode(layers.request.mode, in_flag, message))
    }

    fn read(self: &Arc<Self>) -> Result<Loaded, Mistakes> {
        let ((config, warnings), layers) = (self.resolve()?, Arc::clone(self));
        Ok(Loaded { config, warnings, reload: Arc::new(move || layers.read_again()) })
    }

    fn read_again(self: &Arc<Self>) -> Result<Loaded, Mistakes> {
        // A pipe has given all it had, and opening it again would wait for a writer.
        let is_spent = |path: &&PathBuf| fs::metadata(path).is_ok_and(|about| !about.is_file() && !about.is_dir());
        match self.request.config_paths.iter().find(is_spent) {
            Some(path) => Err(format!("{} is not a file, so it can't be read again", path.display()).into()),
            None => self.read(),
        }
    }

    fn resolve(&self) -> Result<(Config, Vec<String>), Mistakes> {
        let mut request = self.request.clone();
        let (mut files, mut written) = (Vec::new(), Vec::new());
        for path in &request.config_paths {
            find_files(path, request.mode, &mut files)?;
        }
        for file in &files {
            let name = file.display().to_string();
            let text = read(file).map_err(|cause| format!("{name}: {cause}"))?;
            let parsed = hcl::parse(&name, &text);
            // A config may hold a job as a template's text.
            let is_config =
                parsed.as_ref().is_ok_and(|entries| !entries.iter().any(|it| it.is("job") || it.is("taskgroups")));
            if !is_config && let Some(advice) = advice_for_job(&text) {
                return Err(format!("{name}: {advice}").into());
            }
            written.extend(parsed?);
        }
        if let Some(sign) = vault_agent::sign_in(&written).filter(|_| request.mode != Mode::VaultAgent) {
            if request.mode != Mode::Check {
                let advice = "belongs to Vault Agent's config, which `becalm vault-agent -config` takes";
                return Err(format!("{}: {} {advice}", sign.origin, sign.key).into());
            }
            request.mode = Mode::VaultAgent;
        }
        let variables = variables::entries(request.mode, &request.env);
        let (mut entries, mut translated) = if request.mode == Mode::VaultAgent {
            let (entries, warnings) = vault_agent::translate(&written, &self.flags)?;
            ([entries, variables].concat(), warnings)
        } else {
            ([variables, written].concat(), Vec::new())
        };
        entries.extend(self.flags.iter().cloned());
        translated.extend(values::translate(request.mode, &mut entries));
        let (config, warnings) = config::resolve(&entries, &request)?;
        paths::check(&config, &files)?;
        Ok((config, [translated, warnings].concat()))
    }
}

fn find_files(path: &Path, mode: Mode, files: &mut Vec<PathBuf>) -> Result<(), String> {
    if !path.is_dir() {
        files.push(path.to_owned());
        return Ok(());
    }
    let before = files.len();
    walk(path, mode, 0, files)?;
    if files.len() == before && !mode.is_older_tool() {
        return Err(format!("{}: this folder has no .hcl or .json file", path.display()));
    }
    Ok(())
}

/// In the order of names, and through subfolders. Hidden names are passed over: they are an editor's swap files,
/// or the second copy that Kubernetes keeps in a mounted volume.
fn walk(folder: &Path, mode: Mode, depth: usize, files: &mut Vec<PathBuf>) -> Result<(), String> {
    if depth > MAX_FOLDER_DEPTH {
        return Err(format!("{}: config folders can be nested at most {MAX_FOLDER_DEPTH} deep", folder.display()));
    }
    let listed = fs::read_dir(folder).and_then(Iterator::collect::<io::Result<Vec<_>>>);
    let mut listed = listed.map_err(|error| format!("{}: {}", folder.display(), cause(&error)))?;
    listed.sort_unstable_by_key(fs::DirEntry::file_name);
    for entry in listed {
        let (path, name) = (entry.path(), entry.file_name().to_string_lossy().to_ascii_lowercase());
        // These two read every file, whatever it is called.
        let is_config =
            matches!(mode, Mode::ConsulTemplate | Mode::Envconsul) || name.ends_with(".hcl") || name.ends_with(".json");
        if name.starts_with('.') || name.ends_with('~') {
            continue;
        } else if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            if mode != Mode::VaultAgent {
                walk(&path, mode, depth + 1, files)?;
            }
        } else if is_config && (path.is_file() || !path.exists()) {
            files.push(path);
        }
        if files.len() > MAX_FILES {
            return Err(format!("{}: there can be at most {MAX_FILES} config files", folder.display()));
        }
    }
    Ok(())
}

fn read(file: &Path) -> Result<String, String> {
    let mut bytes = Vec::new();
    File::open(file).and_then(|file| file.take(MAX_FILE + 1).read_to_end(&mut bytes)).map_err(|error| cause(&error))?;
    if bytes.len() as u64 > MAX_FILE {
        return Err(format!("a config file can have at most {} MiB", MAX_FILE >> 20));
    }
    text::decode(&bytes).map(Cow::into_owned).map_err(|error| error.to_string())
}

fn cause(error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::NotFound => "no such config file or folder".to_owned(),
        kind => format!("can't be read: {kind}"),
    }
}
