//! Keeps the lists on disk, so that the next agent goes on with the same answers and holds.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use super::callers::{Callers, StoredCallers};
use crate::background::detach_blocking;
use crate::config::Config;
use crate::engine::Time;
use crate::model::Vars;
use crate::os::files::Claim;
use crate::os::runtime_dir;
use crate::os::state::StateFile;

const FILE: StateFile = StateFile { name: "agent.json", version: 1 };
/// The least time between two saves. It grows with their cost, so that they take at most a twentieth of the time.
const LEAST_PAUSE: Duration = Duration::from_millis(100);
const PAUSE_FACTOR: u32 = 20;
/// Lists that don't change are saved again this often, so that their age stays near the truth.
const WHEN_STILL: Duration = Duration::from_secs(60);
const LAST_SAVE: Duration = Duration::from_secs(2);

#[derive(Serialize, Deserialize)]
struct Form {
    version: u64,
    callers: StoredCallers,
}

pub struct StateSaver {
    folder: Arc<PathBuf>,
    is_outdated: bool,
    saved_at: Time,
    /// Of the save that is under way.
    saving: Option<oneshot::Receiver<Result<Duration, String>>>,
    pause: Duration,
    is_failing: bool,
    _claim: Claim,
}

impl StateSaver {
    /// Without `--state-dir` it uses a runtime folder named after the agent's `address`, and does without if it must.
    pub fn open(config: &Config, env: &Vars, address: &str) -> Result<(Option<Self>, StoredCallers), String> {
        if let Some(state) = &config.state {
            return Self::open_in(state.folder.clone());
        }
        let name = format!("agent-{:.100}", address.replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "-"));
        let usable = runtime_dir::folders(env).into_iter().find(|folder| runtime_dir::make_private(folder).is_ok());
        let opened =
            usable.ok_or("no runtime folder can be used".to_owned()).and_then(|it| Self::open_in(it.join(name)));
        Ok(opened.unwrap_or_else(|cause| {
            tracing::warn!("held instances will be lost if the agent restarts: {cause}; set --state-dir");
            (None, StoredCallers::new())
        }))
    }

    fn open_in(folder: PathBuf) -> Result<(Option<Self>, StoredCallers), String> {
        let claim = FILE.claim(&folder).map_err(|error| error.to_string())?;
        let stored = FILE.load(&folder, |form: Form| Some(form.callers)).map_err(|error| error.to_string())?;
        let saver = Self {
            folder: Arc::new(folder),
            is_outdated: false,
            saved_at: Time::ZERO,
            saving: None,
            pause: LEAST_PAUSE,
            is_failing: false,
            _claim: claim,
        };
        Ok((Some(saver), stored.unwrap_or_default()))
    }

    pub fn lists_changed(&mut self) {
        self.is_outdated = true;
    }

    /// Returns when to call it again.
    pub fn save_if_due(&mut self, now: Time, callers: &Callers) -> Time {
        match self.saving.as_mut().map(oneshot::Receiver::try_recv) {
            Some(Err(oneshot::error::TryRecvError::Empty)) => return now + LEAST_PAUSE,
            Some(Ok(outcome)) => self.take_in(outcome),
            _ => {}
        }
        self.saving = None;
        let due = self.saved_at + if self.is_outdated { self.pause } else { WHEN_STILL };
        if now < due {
            return due;
        }
        self.saved_at = now;
        self.begin(callers);
        now + LEAST_PAUSE
    }

    pub async fn close(mut self, callers: &Callers) {
        let last = async {
            self.finish().await;
            self.begin(callers);
            self.finish().await;
        };
        let _ = tokio::time::timeout(LAST_SAVE, last).await;
    }

    fn begin(&mut self, callers: &Callers) {
        let (began, (done, saving)) = (Instant::now(), oneshot::channel());
        let (folder, form) = (self.folder.clone(), Form { version: FILE.version, callers: callers.stored() });
        detach_blocking(move || {
            let _ = done.send(FILE.save(&folder, &form).map(|()| began.elapsed()).map_err(|it| it.to_string()));
        });
        self.is_outdated = false;
        self.saving = Some(saving);
    }

    async fn finish(&mut self) {
        if let Some(saving) = self.saving.take()
            && let Ok(outcome) = saving.await
        {
            self.take_in(outcome);
        }
    }

    fn take_in(&mut self, outcome: Result<Duration, String>) {
        match &outcome {
            Ok(cost) => self.pause = (*cost * PAUSE_FACTOR).clamp(LEAST_PAUSE, WHEN_STILL),
            Err(cause) if !self.is_failing => tracing::warn!("a restart will lose the held instances: {cause}"),
            Err(_) => {}
        }
        self.is_failing = outcome.is_err();
    }
}
