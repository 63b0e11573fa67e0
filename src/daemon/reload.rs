//! Reading the config again. Whatever can go wrong is tried first, so that a refusal changes nothing.

use std::ffi::OsStr;
use std::path::Path;

use nix::unistd::{AccessFlags, access};
use tracing::Level;

use super::{Daemon, Report, blocking, claim, effective, external, inspect};
use crate::config::{Config, Loaded};
use crate::engine::{Event, Note, Topic};
use crate::fleet::slot;
use crate::os::files::Claim;
use crate::os::service::{self, Phase, PidFile};
use crate::telemetry::log;

pub struct Reload {
    loaded: Loaded,
    claims: Vec<Claim>,
    slots: slot::Settings,
}

/// One reload is read at a time. A signal that comes meanwhile may be for a later edit, and gets one more.
#[derive(Default)]
pub struct Queue {
    reading: bool,
    again: bool,
}

impl Daemon {
    pub(super) fn reload(&mut self) {
        self.reloads.again = std::mem::replace(&mut self.reloads.reading, true);
        if self.reloads.again {
            return;
        }
        if self.ready {
            service::notify(Phase::Reloading);
        }
        let (running, reports) = (self.loaded.clone(), self.reports.clone());
        tokio::spawn(async move { reports.send(Report::Reloaded(blocking(move || read(&running)).await.flatten())) });
    }

    pub(super) fn reloaded(&mut self, result: Result<Box<Reload>, String>) {
        self.reload_fault = result.and_then(|reload| self.adopt(*reload)).err();
        let (level, message) = match &self.reload_fault {
            None => (Level::INFO, "reloaded the config".to_owned()),
            Some(cause) => (Level::ERROR, format!("keeping the running config: {cause}")),
        };
        self.note(&Note { level, topic: Topic::Config, message });
        if self.ready {
            service::notify(Phase::Ready);
        }
        if std::mem::take(&mut self.reloads).again {
            self.reload();
        }
    }

    fn adopt(&mut self, Reload { loaded, claims, slots }: Reload) -> Result<(), String> {
        let (old, config) = (&self.loaded.config, effective(&loaded.config));
        let moved = (config.process.pid_file != old.process.pid_file).then_some(config.process.pid_file.as_deref());
        let pid_file = moved.map(|path| path.map(PidFile::create).transpose()).transpose()?;
        log::init(&config.log)?;
        if let Err(mistakes) = self.sources.reconfigure(&config, self.engine.watched()) {
            let _ = log::init(&old.log);
            return Err(mistakes.message);
        }

        loaded.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        self.slots.reconfigure(slots);
        self.children.reconfigure(&config);
        self.pid_file = pid_file.unwrap_or_else(|| self.pid_file.take());
        (self.loaded, self.claims) = (loaded, claims);
        self.handle(Event::Reconfigured(Box::new(config)));
        Ok(())
    }
}

/// Blocks.
fn read(running: &Loaded) -> Result<Box<Reload>, String> {
    let loaded = (running.reload)().map_err(|mistakes| mistakes.message)?;
    let (old, new) = (&running.config, &loaded.config);
    if let Some(what) = fixed_difference(old, new) {
        return Err(format!("{what} takes a restart of becalm"));
    }
    let changed = new.templates.iter().filter(|template| !old.templates.contains(template));
    if let Some(mistake) = changed.flat_map(|template| inspect(template).mistakes).next() {
        return Err(mistake.to_string());
    }
    let [before, after] = [old, new].map(|config| config.task.as_ref().and_then(|task| task.argv.first()));
    if let Some(program) = after.filter(|program| before != after && !is_installed(program)) {
        return Err(format!("there is no program {}", program.display()));
    }
    Ok(Box::new(Reload { slots: slot::Settings::new(new)?, claims: claim(new)?, loaded }))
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
        (old.state != new.state, "changing `state_dir` or `state_secrets`"),
    ];
    differences.into_iter().find_map(|(differs, what)| differs.then_some(what))
}
