//! When to refetch for a watch that has no blocking query of its own.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::Notify;

use crate::source::lock;

/// The least time between two fetches that have no particular cause.
pub(super) const SWEEP: Duration = Duration::from_millis(2500);
/// A hint may be ahead of the server that answers the fetch, so a fetch that finds nothing new is repeated after this.
const SECOND_LOOK: Duration = Duration::from_millis(400);

/// Tells a watch what hints have seen. A watch that has a blocking query takes no notice.
#[derive(Clone, Default)]
pub struct Nudger(Arc<(Mutex<Suspicion>, Notify)>);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Suspicion {
    level: Level,
    hinted: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Level {
    #[default]
    None,
    Possible,
    Unconfirmed,
    Changed,
}

impl Suspicion {
    /// When to fetch, and whether that is urgent. Even with hints, a watch is never older than `longest`.
    pub fn due(self, fetched: Instant, longest: Duration) -> (Instant, bool) {
        match self.level {
            Level::Changed => (fetched, true),
            Level::Unconfirmed => (fetched + SECOND_LOOK, true),
            Level::None if self.hinted => (fetched + longest.max(SWEEP), false),
            Level::None | Level::Possible => (fetched + SWEEP, false),
        }
    }
}

impl Nudger {
    /// This has changed: fetch it now.
    pub fn changed(&self) {
        self.raise(Level::Changed);
    }

    /// This may have changed: fetch it in the next sweep.
    pub fn may_have_changed(&self) {
        self.raise(Level::Possible);
    }

    /// Whether every change will bring a nudge. If not, the watch is in every sweep.
    pub fn set_hinted(&self, hinted: bool) {
        self.update(|suspicion| suspicion.hinted = hinted);
    }

    pub(super) fn raise(&self, level: Level) {
        self.update(|suspicion| suspicion.level = suspicion.level.max(level));
    }

    /// A call is starting, which will see all that has happened so far.
    pub(super) fn clear(&self) -> Level {
        std::mem::take(&mut lock(&self.0.0).level)
    }

    pub(super) fn suspicion(&self) -> Suspicion {
        *lock(&self.0.0)
    }

    /// Returns when the fetch is due at another time than `due`.
    pub(super) async fn moved(&self, due: (Instant, bool), fetched: Instant, longest: Duration) {
        while self.suspicion().due(fetched, longest) == due {
            self.0.1.notified().await;
        }
    }

    fn update(&self, change: impl FnOnce(&mut Suspicion)) {
        let mut suspicion = lock(&self.0.0);
        let before = *suspicion;
        change(&mut suspicion);
        if *suspicion != before {
            self.0.1.notify_waiters();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fetch_is_due_by_the_strongest_suspicion_and_is_always_due_at_last() {
        let (nudger, fetched, longest) = (Nudger::default(), Instant::now(), Duration::from_secs(60));
        let due = || nudger.suspicion().due(fetched, longest);
        assert_eq!(due(), (fetched + SWEEP, false));
        nudger.set_hinted(true);
        assert_eq!(due(), (fetched + longest, false));
        nudger.may_have_changed();
        assert_eq!(due(), (fetched + SWEEP, false));
        nudger.changed();
        nudger.may_have_changed();
        assert_eq!(due(), (fetched, true));
        nudger.clear();
        assert_eq!(due(), (fetched + longest, false));
    }
}
