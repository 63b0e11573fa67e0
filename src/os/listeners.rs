//! What an operator sees of a running becalm: `--listen`, the control socket, the history behind both, and `--record`.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use jiff::Timestamp;
use tracing::Level;

use super::recorder::Recorder;
use super::runtime_dir::{self, SocketPath};
use crate::config::{Config, ControlSocket, Listen};
use crate::engine::{Action, Generation, Health, Note, RenderedOutput};
use crate::model::Vars;
use crate::telemetry::health::{Act, HealthHistory, ListKey};
use crate::telemetry::status::{History, Listener, ListenerAccess, Question, serve};
use crate::template::Host;

/// How much old output `why` keeps.
const HISTORY_BYTES: usize = 1 << 20;
/// How many changes `timeline` keeps.
const HEALTH_CHANGES: usize = 4096;

pub struct Listeners {
    _status: Option<Listener>,
    _control: Option<(Listener, SocketPath, Option<MadeFolder>)>,
    pub history: Option<History>,
    /// Kept while there is a control socket to ask at.
    pub health: Option<HealthHistory>,
    recorder: Option<Recorder>,
}

/// Removed when dropped, unless another becalm's socket is in it.
struct MadeFolder(PathBuf);

impl Drop for MadeFolder {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}

impl Listeners {
    pub fn start(
        config: &Config,
        host: &Arc<Host>,
        env: &Vars,
        ask: impl Fn(Question) + Clone + Send + Sync + 'static,
    ) -> Result<Self, String> {
        let start = |at: &Listen, access| serve(at, access, ask.clone());
        let status = config
            .listen
            .as_ref()
            .map(|at| start(at, ListenerAccess::ReadOnly).map_err(|error| format!("cannot listen at {at}: {error}")));
        let status = status.transpose()?;
        let control_at = |path: &Path, folder| -> io::Result<_> {
            let path = SocketPath::new(path)?;
            Ok((start(&Listen::Unix(path.usable.clone()), ListenerAccess::Control)?, path, folder))
        };
        let control = match &config.control {
            ControlSocket::Off => None,
            ControlSocket::At(path) => control_at(path, None)
                .inspect_err(|error| {
                    tracing::warn!("there is no control socket: cannot listen at {}: {error}", path.display())
                })
                .ok(),
            // Twice, as a becalm that exits may remove the folder meanwhile.
            ControlSocket::Usual => runtime_dir::folders(env).iter().flat_map(|it| [it, it]).find_map(|folder| {
                let made = runtime_dir::new_socket(folder)
                    .and_then(|path| control_at(&path, Some(MadeFolder(folder.clone()))));
                made.inspect_err(|error| tracing::debug!("no control socket in {}: {error}", folder.display())).ok()
            }),
        };
        if control.is_none() && config.control == ControlSocket::Usual {
            tracing::info!("there is no control socket, as no usual folder can be written; name a path with --control");
        }
        let history = (status.is_some() || control.is_some()).then(|| History::new(HISTORY_BYTES, host.clone()));
        let health = control.is_some().then(|| HealthHistory::new(Timestamp::now().as_millisecond(), HEALTH_CHANGES));
        let recorder = config.record.as_deref().map(Recorder::start).transpose()?;
        Ok(Self { _status: status, _control: control, history, health, recorder })
    }

    pub fn health_changed(&mut self, key: &ListKey, health: &Health) {
        let now = Timestamp::now().as_millisecond();
        if let Some(history) = &mut self.health {
            history.note(now, key, health);
        }
        if let Some(recorder) = &self.recorder {
            recorder.note(now, key, health);
        }
    }

    pub fn acted(&mut self, act: Act) {
        if let Some(history) = &mut self.health {
            history.acted(Timestamp::now().as_millisecond(), act);
        }
    }

    /// Logs it too.
    pub fn note(&mut self, note: &Note) {
        log(note);
        if let Some(history) = &mut self.history {
            history.note(Timestamp::now(), note);
        }
    }

    pub fn rejected(&mut self, generation: Generation, cause: String) {
        if let Some(history) = &mut self.history {
            history.rejected(Timestamp::now(), generation, cause);
        }
    }

    /// `live` gives all of a target's output.
    pub fn generation(&mut self, generation: Generation, live: impl FnOnce(&str) -> Vec<RenderedOutput>) {
        if !generation.first && generation.actions.iter().any(|it| matches!(it, Action::Signal(_) | Action::Run(_))) {
            self.acted(Act::Reload);
        }
        let Some(history) = &mut self.history else { return };
        let live = live(&generation.target);
        history.generation(Timestamp::now(), generation, live);
    }
}

pub fn log(note: &Note) {
    let (topic, message) = (note.topic.name(), &note.message);
    match note.level {
        Level::ERROR => tracing::error!(topic, "{message}"),
        Level::WARN => tracing::warn!(topic, "{message}"),
        Level::INFO => tracing::info!(topic, "{message}"),
        _ => tracing::debug!(topic, "{message}"),
    }
}
