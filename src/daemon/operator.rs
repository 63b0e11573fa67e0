//! What an operator reaches: the listeners, the history behind them, and the commands of the control socket.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::Timestamp;

use super::children;
use super::report::{Report, Reports};
use crate::config::{Config, ControlSocket, Listen};
use crate::engine::{Control, ControlError, Engine, Generation, Note, Time};
use crate::model::Vars;
use crate::os::runtime_dir::{self, SocketPath};
use crate::source::Sources;
use crate::telemetry::status::{ControlCall, ControlReply, History, Listener, ListenerAccess, Verb, serve};
use crate::template::Host;

/// How much old output `why` keeps.
const HISTORY_BYTES: usize = 1 << 20;

pub struct Listeners {
    _status: Option<Listener>,
    _control: Option<(Listener, SocketPath, Option<MadeFolder>)>,
    pub history: Option<History>,
}

/// Removed when dropped, unless another becalm's socket is in it.
struct MadeFolder(PathBuf);

impl Drop for MadeFolder {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}

impl Listeners {
    pub fn start(config: &Config, host: &Arc<Host>, env: &Vars, reports: &Reports) -> Result<Self, String> {
        let start = |at: &Listen, access| {
            let reports = reports.clone();
            serve(at, access, move |question| reports.send(Report::Asked(question)))
        };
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
        let history = (status.is_some() || control.is_some()).then(|| History::new(HISTORY_BYTES, host.clone()));
        Ok(Self { _status: status, _control: control, history })
    }

    pub fn note(&mut self, note: &Note) {
        self.history.iter_mut().for_each(|history| history.note(Timestamp::now(), note));
    }

    pub fn generation(&mut self, generation: Generation, engine: &Engine) {
        let Some(history) = &mut self.history else { return };
        let live = engine.live_outputs(&generation.target);
        history.generation(Timestamp::now(), generation, live);
    }
}

/// What a call can reach.
pub struct Controls<'a> {
    pub now: Time,
    pub config: &'a Config,
    pub host: &'a Arc<Host>,
    pub engine: &'a mut Engine,
    pub sources: &'a mut Sources,
}

impl Controls<'_> {
    pub fn call(self, ControlCall { command, target }: ControlCall, by: &str) -> Result<ControlReply, String> {
        let (Self { now, engine, .. }, target) = (&self, target.as_deref());
        let refusal = |error: ControlError| error.to_string();
        let control = match command {
            Verb::Pause(time) => Control::Pause(time),
            Verb::Resume => Control::Resume,
            Verb::Rollback(number) => Control::Rollback(number),
            Verb::Plan => {
                let plans = engine.plan(*now, target).map_err(refusal)?;
                tracing::info!(topic = "control", "showing the plan, as {by} asked");
                return Ok(ControlReply::Plans(plans, self.host.clone()));
            }
            Verb::Refresh(query) => {
                let watches = engine.refreshable(query.as_deref(), target).map_err(refusal)?;
                watches.iter().for_each(|(id, _)| self.sources.refresh(*id));
                let what = match &watches[..] {
                    [(_, only)] => only.to_string(),
                    all => format!("{} queries", all.len()),
                };
                tracing::info!(topic = "control", "reading {what} again, as {by} asked");
                return Ok(ControlReply::Done(vec![format!("reading {what} again")]));
            }
            Verb::Exec => {
                let (vars, generation) = engine.variables(target).map_err(refusal)?;
                if generation == 0 {
                    return Err("there is no generation yet; `becalm status` says what it waits for".to_owned());
                }
                tracing::info!(
                    topic = "control",
                    "handing over the variables of generation {generation}, as {by} asked"
                );
                let task = self.config.task.as_ref().filter(|task| task.external.is_none());
                return Ok(ControlReply::Environment(children::environment(task, &vars, generation)));
            }
        };
        self.engine.control(self.now, control, target, by).map(ControlReply::Done).map_err(refusal)
    }
}
