//! Keeps the state folder current, off the loop and at a bounded rate. Without one, it stores an operator's pins alone.

use std::path::PathBuf;
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::oneshot::error::TryRecvError;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;

use crate::background::{self, blocking};
use crate::config::{Config, ControlSocket, State};
use crate::engine::{Engine, StoredState, Time};
use crate::model::Vars;
use crate::os::files::Claim;
use crate::os::state::{self, Saved, pin_folder};

/// How long a change in the answers may go unsaved. A new generation is saved at once, so its number is not reused.
const AFTER_CHANGE: Duration = Duration::from_secs(1);
/// Answers that don't change are saved again this often, so that their age stays near the truth.
const WHEN_STILL: Duration = Duration::from_secs(600);
/// While a save is being written, the next is put off by this long, so that copies of the state don't pile up.
const WHILE_WRITING: Duration = Duration::from_millis(20);
/// How long an operator's answer waits for a slow disk.
const CONFIRM_WITHIN: Duration = Duration::from_secs(2);

/// The sender is dropped once the state, or a newer one, is written.
type Save = (Saved, oneshot::Sender<()>);

pub struct StateSaver {
    due: Option<Time>,
    /// Without a state folder: whether a pin is stored.
    has_pins: Option<bool>,
    saves: mpsc::UnboundedSender<Save>,
    /// For the last save that was due.
    written: Option<oneshot::Receiver<()>>,
    worker: JoinHandle<()>,
}

/// Where the state goes.
enum Store {
    Everything(State, Claim),
    /// The folders that could be used, and the one that is while there is a pin.
    Pins(Vec<PathBuf>, Option<(State, Claim)>),
}

impl StateSaver {
    /// Nothing if there is neither a state folder nor a way to set a pin. Blocks.
    pub fn open(config: &Config, env: &Vars) -> Result<Option<(Self, StoredState)>, String> {
        let open = |settings: &State| Ok((state::claim(settings)?, state::load(settings)?));
        let (store, saved) = if let Some(settings) = &config.state {
            let (claim, saved) = open(settings).map_err(|error: crate::os::files::Error| error.to_string())?;
            (Store::Everything(settings.clone(), claim), saved)
        } else if config.once || config.control == ControlSocket::Off {
            return Ok(None);
        } else {
            // A folder that can't be claimed is that of a twin which still runs.
            let found = pin_folder::find(config, env).map(|folder| State { folder, with_secrets: false });
            let opened = found.and_then(|settings| Some((open(&settings).ok()?, settings)));
            let (in_use, saved) = opened.map(|((claim, saved), settings)| ((settings, claim), saved)).unzip();
            (Store::Pins(pin_folder::candidates(config, env), in_use), saved.flatten())
        };
        let has_pins = config.state.is_none().then_some(saved.is_some());
        let (saves, received) = mpsc::unbounded_channel();
        let worker = background::spawn(save_each(store, received));
        let saver = Self { due: None, has_pins, saves, written: None, worker };
        Ok(Some((saver, saved.map(|saved| from_saved(saved, Timestamp::now())).unwrap_or_default())))
    }

    pub fn due(&self) -> Option<Time> {
        self.due
    }

    pub fn answers_changed(&mut self, now: Time) {
        // Until there is a generation, the answers are not known to be enough for one.
        if self.has_pins.is_none() {
            self.due = self.due.map(|due| due.min(now + AFTER_CHANGE));
        }
    }

    pub fn generation_changed(&mut self, now: Time) {
        if self.has_pins != Some(false) {
            self.due = Some(now);
        }
    }

    pub fn save_if_due(&mut self, now: Time, engine: &Engine) {
        if self.due.is_none_or(|due| due > now) {
            return;
        }
        if self.written.as_mut().is_some_and(|written| written.try_recv() == Err(TryRecvError::Empty)) {
            self.due = Some(now + WHILE_WRITING);
        } else {
            self.written = Some(self.save(now, engine));
        }
    }

    /// Saves now, and calls `then` when that is done.
    pub fn save_then(&mut self, now: Time, engine: &Engine, then: impl FnOnce() + Send + 'static) {
        let done = self.save(now, engine);
        background::spawn(async move {
            let _ = tokio::time::timeout(CONFIRM_WITHIN, done).await;
            then();
        });
    }

    pub async fn close(mut self, now: Time, engine: &Engine) {
        if self.due.is_some() {
            self.save(now, engine);
        }
        drop(self.saves);
        let _ = self.worker.await;
    }

    /// The result ends once the state is written.
    fn save(&mut self, now: Time, engine: &Engine) -> oneshot::Receiver<()> {
        let stored = if self.has_pins.is_some() { engine.operators_pins(now) } else { engine.memory(now) };
        self.has_pins = self.has_pins.and(Some(!stored.pins.is_empty()));
        self.due = (self.has_pins != Some(false)).then(|| now + WHEN_STILL);
        let (pending, written) = oneshot::channel();
        let _ = self.saves.send((to_saved(stored, Timestamp::now()), pending));
        written
    }
}

impl Store {
    /// Blocks.
    fn write(&mut self, saved: &Saved) -> Result<(), String> {
        let settings = match self {
            Self::Everything(settings, _claim) => settings,
            Self::Pins(_, in_use) if saved.pins.is_empty() => {
                if let Some((settings, claim)) = in_use.take() {
                    state::remove(&settings, claim);
                }
                return Ok(());
            }
            Self::Pins(_, Some((settings, _))) => settings,
            Self::Pins(candidates, in_use) => {
                let folder =
                    pin_folder::first_usable(candidates).ok_or("no folder can be written; give --state-dir")?;
                let settings = State { folder: folder.clone(), with_secrets: false };
                let claim = state::claim(&settings).map_err(|error| error.to_string())?;
                &in_use.insert((settings, claim)).0
            }
        };
        state::save(settings, saved).map_err(|error| error.to_string())
    }
}

fn to_saved(StoredState { answers, age, lifetimes, generations, pins, picks }: StoredState, now: Timestamp) -> Saved {
    let after = |left: Duration| now.checked_add(left).unwrap_or(Timestamp::MAX).as_second();
    Saved {
        answers,
        saved_at: now.checked_sub(age).unwrap_or_default(),
        generations,
        ends: lifetimes.into_iter().map(|(query, left)| (query, after(left))).collect(),
        pins: pins.into_iter().map(|pin| pin.map_end(after)).collect(),
        picks,
    }
}

fn from_saved(Saved { answers, saved_at, generations, ends, pins, picks }: Saved, now: Timestamp) -> StoredState {
    let left = |second: i64| {
        Duration::from_millis(second.saturating_mul(1000).saturating_sub(now.as_millisecond()).try_into().unwrap_or(0))
    };
    StoredState {
        lifetimes: ends.into_iter().map(|(query, end)| (query, left(end))).collect(),
        answers,
        age: now.duration_since(saved_at).try_into().unwrap_or_default(),
        generations,
        pins: pins.into_iter().map(|pin| pin.map_end(left)).collect(),
        picks,
    }
}

async fn save_each(mut store: Store, mut saves: mpsc::UnboundedReceiver<Save>) {
    let mut last_fault = None;
    let mut queued = Vec::new();
    while saves.recv_many(&mut queued, usize::MAX).await > 0 {
        let (mut states, _pending): (Vec<_>, Vec<_>) = queued.drain(..).unzip();
        let Some(saved) = states.pop() else { continue };
        let Ok((fault, returned)) = blocking(move || (store.write(&saved).err(), store)).await else { return };
        store = returned;
        if fault != last_fault
            && let Some(fault) = &fault
        {
            tracing::warn!(topic = "state", "the state is not being saved: {fault}");
        }
        last_fault = fault;
    }
}
