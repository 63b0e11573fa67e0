//! `becalm record`: watches services, and does nothing but write their changes of health to a file.

use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use crate::config::{Damping, Fatal, Loaded};
use crate::engine::{Effect, Lists};
use crate::model::{Query, Server};
use crate::os::process::Processes;
use crate::os::recorder::Recorder;
use crate::os::{files, listeners, signals};
use crate::source::{Sink, Sources};
use crate::telemetry::health::ListKey;
use crate::telemetry::log;

/// How long the exit waits for a token from a login to be given back.
const LOG_OUT: Duration = Duration::from_secs(1);
/// In the working folder.
const USUAL_FILE: &str = "becalm-recording.jsonl";

/// Runs until becalm is stopped.
pub fn run(loaded: &Loaded, services: &[Query]) -> Result<(), Fatal> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(cannot_start)?;
    let result = runtime.block_on(record(loaded, services));
    runtime.shutdown_background();
    result
}

async fn record(Loaded { config, warnings, .. }: &Loaded, services: &[Query]) -> Result<(), Fatal> {
    let mut signals = signals::listen().map_err(cannot_start)?;
    let (processes, _) = Processes::start().map_err(cannot_start)?;
    log::init(&config.log, files::open_to_append).map_err(Fatal::Failure)?;
    warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    let (sink, mut updates) = Sink::channel();
    let mut sources = Sources::new(config, sink, processes)?;
    let path = config.record.clone().unwrap_or_else(|| USUAL_FILE.into());
    let recorder = Recorder::start(&path).map_err(Fatal::Failure)?;
    tracing::info!("recording in {0}; `becalm replay {0}` plays it", path.display());

    // With no damping, the lists have no timers.
    let (started, mut lists) = (Instant::now(), Lists::new(Damping::OFF, Server::Local, 0));
    services.iter().for_each(|service| lists.open(started.elapsed(), service));
    loop {
        while let Some(effect) = lists.poll_effect() {
            match effect {
                Effect::Watch(id, query) => sources.watch(id, query)?,
                Effect::Note(note) => listeners::log(&note),
                Effect::Health(query, health) => {
                    recorder.note(Timestamp::now().as_millisecond(), &ListKey { query, caller: 0 }, &health);
                }
                _ => {}
            }
        }
        tokio::select! {
            signal = signals.recv() => if config.process.stop_signals.contains(&signal) {
                break;
            },
            Some((id, update)) = updates.recv() => lists.update(started.elapsed(), id, update),
        }
    }
    let _ = tokio::time::timeout(LOG_OUT, crate::client::log_out()).await;
    Ok(())
}

fn cannot_start(error: std::io::Error) -> Fatal {
    Fatal::Failure(format!("cannot start: {error}"))
}
