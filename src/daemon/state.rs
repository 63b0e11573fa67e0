//! Keeps the state folder current, off the loop and at a bounded rate.

use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;

use super::report::blocking;
use crate::config::State;
use crate::engine::{Engine, StoredPause, StoredState, Time};
use crate::model::{Answer, Query};
use crate::os::files::Claim;
use crate::os::state::{self, Saved, SavedPause};

/// How long a change in the answers may go unsaved. A new generation is saved at once, so its number is not reused.
const AFTER_CHANGE: Duration = Duration::from_secs(1);
/// Answers that don't change are saved again this often, so that their age stays near the truth.
const WHEN_STILL: Duration = Duration::from_secs(600);
/// How long an operator's answer waits for a slow disk.
const CONFIRM_WITHIN: Duration = Duration::from_secs(2);

/// The sender is dropped once the state, or a newer one, is written.
type Save = (Saved, Option<oneshot::Sender<()>>);

pub struct StateSaver {
    due: Option<Time>,
    saves: mpsc::UnboundedSender<Save>,
    worker: JoinHandle<()>,
}

impl StateSaver {
    pub fn open(settings: &State) -> Result<(Self, StoredState), String> {
        let claim = state::claim(settings).map_err(|error| error.to_string())?;
        let memory =
            state::load(settings).map_err(|error| error.to_string())?.map(|saved| from_saved(saved, Timestamp::now()));
        let (saves, received) = mpsc::unbounded_channel();
        let worker = tokio::spawn(save_each(settings.clone(), claim, received));
        Ok((Self { due: None, saves, worker }, memory.unwrap_or_default()))
    }

    pub fn due(&self) -> Option<Time> {
        self.due
    }

    pub fn answers_changed(&mut self, now: Time) {
        // Until there is a generation, the answers are not known to be enough for one.
        self.due = self.due.map(|due| due.min(now + AFTER_CHANGE));
    }

    pub fn generation_changed(&mut self, now: Time) {
        self.due = Some(now);
    }

    pub fn save_if_due(&mut self, now: Time, engine: &Engine) {
        if self.due.is_some_and(|due| due <= now) {
            let _ = self.saves.send((to_saved(engine.memory(now), Timestamp::now()), None));
            self.due = Some(now + WHEN_STILL);
        }
    }

    /// Saves now, if there has been a generation, and calls `then` when that is done.
    pub fn save_then(&mut self, now: Time, engine: &Engine, then: impl FnOnce() + Send + 'static) {
        let (pending, done) = oneshot::channel();
        if self.due.is_some() {
            let _ = self.saves.send((to_saved(engine.memory(now), Timestamp::now()), Some(pending)));
        }
        tokio::spawn(async move {
            let _ = tokio::time::timeout(CONFIRM_WITHIN, done).await;
            then();
        });
    }

    pub async fn close(mut self, now: Time, engine: &Engine) {
        self.due = self.due.map(|_| now);
        self.save_if_due(now, engine);
        drop(self.saves);
        let _ = self.worker.await;
    }
}

fn to_saved(StoredState { answers, age, lifetimes, generations, pauses, picks }: StoredState, now: Timestamp) -> Saved {
    let after = |left: Duration| now.checked_add(left).unwrap_or(Timestamp::MAX).as_second();
    let pause = |(name, StoredPause { by, left, rolled_back_to, answers })| {
        (name, SavedPause { by, until: left.map(after), rolled_back_to, answers })
    };
    Saved {
        answers,
        saved_at: now.checked_sub(age).unwrap_or_default(),
        generations,
        ends: lifetimes.into_iter().map(|(query, left)| (query, after(left))).collect(),
        pauses: pauses.into_iter().map(pause).collect(),
        picks,
    }
}

fn from_saved(Saved { answers, saved_at, generations, ends, pauses, picks }: Saved, now: Timestamp) -> StoredState {
    let until = |second: i64| {
        Duration::from_millis(second.saturating_mul(1000).saturating_sub(now.as_millisecond()).try_into().unwrap_or(0))
    };
    let pause = |(name, SavedPause { by, until: end, rolled_back_to, answers })| {
        (name, StoredPause { by, left: end.map(until), rolled_back_to, answers })
    };
    // A file may have been written with no ends in it. A lease then lasts no longer than it was granted for.
    let latest_end = |(query, answer): &(Query, Answer)| match answer {
        Answer::Secret(secret) => Some((query.clone(), secret.latest_end(saved_at.as_second())?)),
        _ => None,
    };
    StoredState {
        lifetimes: answers.iter().filter_map(latest_end).chain(ends).map(|(query, end)| (query, until(end))).collect(),
        answers,
        age: now.duration_since(saved_at).try_into().unwrap_or_default(),
        generations,
        pauses: pauses.into_iter().map(pause).collect(),
        picks,
    }
}

async fn save_each(settings: State, _claim: Claim, mut saves: mpsc::UnboundedReceiver<Save>) {
    let mut last_fault = None;
    let mut queued = Vec::new();
    while saves.recv_many(&mut queued, usize::MAX).await > 0 {
        let (mut states, _pending): (Vec<_>, Vec<_>) = queued.drain(..).unzip();
        let Some(saved) = states.pop() else { continue };
        let settings = settings.clone();
        let fault =
            blocking(move || state::save(&settings, &saved).map_err(|error| error.to_string())).await.flatten().err();
        if let Some(fault) = fault.as_ref().filter(|_| fault != last_fault) {
            tracing::warn!(topic = "state", "the state is not being saved: {fault}");
        }
        last_fault = fault;
    }
}
