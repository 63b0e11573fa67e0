//! Reading the config again. Whatever can go wrong is tried first, so that a refusal changes nothing.

use std::ffi::OsStr;
use std::path::Path;

use nix::unistd::{AccessFlags, access};

use super::inspect::inspect;
use super::nomad_task::{self, Reach};
use crate::config::{Config, Delivery, Loaded, NomadTask};
use crate::fleet::slot;
use crate::model::Vars;
use crate::os::files::{self, Claims};
use crate::os::service::PidFile;
use crate::telemetry::log::{self, LogOutputs};

pub struct Reload {
    pub loaded: Loaded,
    pub claims: Claims,
    pub slots: slot::Settings,
    pub log: LogOutputs,
    pub reach: Option<Reach>,
    /// Set if its path has changed.
    pub pid_file: Option<Option<PidFile>>,
}

/// One reload is read at a time. A signal that comes meanwhile may be for a later edit, and gets one more.
#[derive(Default)]
pub struct ReloadQueue {
    pub reading: bool,
    pub again: bool,
}

/// Blocks.
pub fn read(running: &Loaded, env: &Vars) -> Result<Box<Reload>, String> {
    let loaded = (running.reload)().map_err(|mistakes| mistakes.message)?;
    let (old, new) = (&running.config, &loaded.config);
    if let Some(what) = fixed_difference(old, new) {
        return Err(format!("{what} takes a restart of becalm"));
    }
    let changed = new.templates.iter().filter(|template| !old.templates.contains(template));
    if let Some(mistake) = changed.flat_map(|template| inspect(template, &new.templates).mistakes).next() {
        return Err(mistake.to_string());
    }
    let [before, after] = [old, new].map(|config| config.task.as_ref().and_then(|task| task.argv.first()));
    if let Some(program) = after.filter(|program| before != after && !is_installed(program)) {
        return Err(format!("there is no program {}", program.display()));
    }
    let (slots, claims) = (slot::Settings::new(new)?, claim(new)?);
    let reach = external(new).map(|task| nomad_task::reach(new, task, env)).transpose()?;
    let log = log::open(&new.log, files::open_to_append)?;
    let path = new.process.pid_file.as_deref();
    let pid_file =
        if path == old.process.pid_file.as_deref() { None } else { Some(path.map(PidFile::create).transpose()?) };
    Ok(Box::new(Reload { loaded, claims, slots, log, reach, pid_file }))
}

fn is_installed(program: &OsStr) -> bool {
    let can_run = |path: &Path| path.is_file() && access(path, AccessFlags::X_OK).is_ok();
    match std::env::var_os("PATH") {
        _ if program.as_encoded_bytes().contains(&b'/') => can_run(Path::new(program)),
        Some(folders) => std::env::split_paths(&folders).any(|folder| can_run(&folder.join(program))),
        None => true,
    }
}

fn fixed_difference(old: &Config, new: &Config) -> Option<&'static str> {
    let differences = [
        (old.task.is_some() != new.task.is_some(), "adding or removing the task"),
        (external(old).map(|it| &it.name) != external(new).map(|it| &it.name), "changing `nomad_task`"),
        (old.once != new.once || old.delivery != new.delivery, "changing `once` or `dry`"),
        (old.listen != new.listen, "changing `listen`"),
        (old.control != new.control, "changing `control`"),
        (old.record != new.record, "changing `record`"),
        (old.task.as_ref().map(|it| &it.user) != new.task.as_ref().map(|it| &it.user), "changing `exec.user`"),
        (old.state != new.state, "changing `state_dir` or `state_secrets`"),
    ];
    differences.into_iter().find_map(|(differs, what)| differs.then_some(what))
}

pub fn external(config: &Config) -> Option<&NomadTask> {
    config.task.as_ref()?.external.as_ref()
}

pub fn claim(config: &Config) -> Result<Claims, String> {
    if config.delivery != Delivery::Write {
        return Ok(Claims::new());
    }
    files::claim_all(config.templates.iter()).map_err(|error| error.to_string())
}

/// The config that the engine is given. Where output is only shown, nothing is validated or run.
pub fn effective(config: &Config) -> Config {
    let mut config = config.clone();
    if config.delivery != Delivery::Write {
        (config.task, config.state) = (None, None);
        config.templates.iter_mut().for_each(|template| (template.command, template.validate) = (None, None));
    }
    config
}
