//! The handle by which others tell a subscription when to fetch, and see what it is doing.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Notify;

/// The least time between two fetches that have no particular cause.
pub(super) const SWEEP: Duration = Duration::from_millis(2500);
/// A sweep that a hint has called for is repeated no sooner than this for each query in it, nor than the least.
const SWEEP_EACH: Duration = Duration::from_micros(2500);
const LEAST_SWEEP: Duration = Duration::from_millis(250);
/// A hint may be ahead of the server that answers the fetch, so a fetch that finds nothing new is repeated after this.
const SECOND_LOOK: Duration = Duration::from_millis(400);

#[derive(Clone, Default)]
pub struct Refetch(Arc<(Mutex<RefetchState>, Notify)>);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct RefetchState {
    pub staleness: Staleness,
    /// Hints report every change.
    pub hinted: bool,
    /// How many queries the hints stand in for, if that is known.
    pub swept: Option<u32>,
    pub deferral: Deferral,
    /// Even a blocking query is to be abandoned for a fetch.
    pub forced: bool,
    activity: Activity,
    /// How many calls have started.
    calls: u32,
}

/// What is known of changes since the last call began. A subscription with a blocking query takes no notice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Staleness {
    #[default]
    None,
    /// It has just changed. If that were undone between two answers of a hint, the hint would report nothing.
    JustChanged,
    /// Fetch it in the next sweep.
    Possible,
    /// A hint reported a change, and the fetch found none.
    Unconfirmed,
    /// Fetch it now.
    Changed,
}

/// A young process puts off its blocking queries while a few others show that nothing changes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Deferral {
    #[default]
    None,
    /// Those others must answer before the first fetch, or a change could fall between the two.
    Starting,
    Active,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Activity {
    #[default]
    Waiting,
    Fetching,
    Blocking,
    /// It is failing, or its owner is busy with its last answer.
    Suspended,
}

impl RefetchState {
    /// When to fetch, and whether that is urgent. Even with hints, an answer is never older than `longest`.
    pub fn due(self, fetched: Instant, longest: Duration) -> (Instant, bool) {
        match self.staleness {
            Staleness::Changed => (fetched, true),
            Staleness::Unconfirmed => (fetched + SECOND_LOOK, true),
            Staleness::None if self.is_covered() => (fetched + longest.max(SWEEP), false),
            Staleness::Possible if let Some(swept) = self.swept => {
                (fetched + (SWEEP_EACH * swept).clamp(LEAST_SWEEP, SWEEP), false)
            }
            Staleness::None | Staleness::JustChanged | Staleness::Possible => (fetched + SWEEP, false),
        }
    }

    fn is_covered(self) -> bool {
        self.hinted || self.deferral == Deferral::Active
    }
}

impl Refetch {
    /// Reads it again now, even if that means hanging up on a blocking query.
    pub fn force(&self) {
        self.update(|state| state.forced = true);
    }

    pub fn raise(&self, staleness: Staleness) {
        self.update(|state| state.staleness = state.staleness.max(staleness));
    }

    /// Whether hints report every change. If not, the subscription is in every sweep.
    pub fn set_hinted(&self, hinted: bool) {
        self.update(|state| state.hinted = hinted);
    }

    /// The fewer queries a sweep has, the sooner it may be repeated.
    pub fn set_sweep_size(&self, queries: usize) {
        self.0.0.lock().swept = queries.try_into().ok();
    }

    pub fn defer(&self, deferral: Deferral) {
        self.update(|state| state.deferral = deferral);
    }

    /// It has made no call yet, and nothing holds it back.
    pub fn is_new(&self) -> bool {
        let state = self.get();
        state.calls == 0 && state.deferral == Deferral::None
    }

    pub fn is_deferred(&self) -> bool {
        self.get().deferral != Deferral::None
    }

    /// Its query has ended, so nothing waits for it to catch up.
    pub fn close(&self) {
        self.set_activity(Activity::Suspended);
    }

    pub async fn until_blocking(&self) {
        self.until(|state| state.activity == Activity::Blocking).await;
    }

    /// Ends once the subscription has seen every change that may have happened before this was called.
    pub fn caught_up(&self) -> impl Future<Output = ()> + use<> {
        let (this, then) = (self.clone(), self.get());
        let needed = u32::from(then.staleness >= Staleness::Possible || !then.is_covered());
        async move {
            let is_done = |now: RefetchState| match now.activity {
                Activity::Blocking | Activity::Suspended => true,
                Activity::Waiting => now.calls.wrapping_sub(then.calls) >= needed,
                Activity::Fetching => now.calls.wrapping_sub(then.calls) > needed,
            };
            this.until(is_done).await;
        }
    }

    /// A call is starting, which will see all that has happened so far. Gives what was known before.
    pub(super) fn begin_call(&self, blocking: bool) -> Staleness {
        let known = self.get().staleness;
        let activity = if blocking { Activity::Blocking } else { Activity::Fetching };
        self.update(|state| {
            (state.staleness, state.activity, state.calls) = (Staleness::None, activity, state.calls.wrapping_add(1));
        });
        known
    }

    pub(super) fn set_activity(&self, activity: Activity) {
        self.update(|state| state.activity = activity);
    }

    pub(super) async fn until_forced(&self) {
        self.until(|state| state.forced).await;
        self.update(|state| state.forced = false);
    }

    pub(super) fn get(&self) -> RefetchState {
        *self.0.0.lock()
    }

    pub(super) async fn until(&self, condition: impl Fn(RefetchState) -> bool) {
        while !condition(self.get()) {
            self.0.1.notified().await;
        }
    }

    fn update(&self, change: impl FnOnce(&mut RefetchState)) {
        let mut state = self.0.0.lock();
        let before = *state;
        change(&mut state);
        if *state != before {
            self.0.1.notify_waiters();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;
    use std::task::{Context, Waker};

    use super::*;

    #[test]
    fn a_fetch_is_due_by_the_strongest_report_and_is_always_due_at_last() {
        let (refetch, fetched, longest) = (Refetch::default(), Instant::now(), Duration::from_secs(60));
        let due = || refetch.get().due(fetched, longest);
        assert_eq!(due(), (fetched + SWEEP, false));
        refetch.set_hinted(true);
        assert_eq!(due(), (fetched + longest, false));
        refetch.raise(Staleness::Possible);
        assert_eq!(due(), (fetched + SWEEP, false));
        refetch.raise(Staleness::Changed);
        refetch.raise(Staleness::Possible);
        assert_eq!(due(), (fetched, true));
        refetch.begin_call(false);
        assert_eq!(due(), (fetched + longest, false));
    }

    #[test]
    fn a_fetch_that_was_already_under_way_does_not_catch_up() {
        let (refetch, context) = (Refetch::default(), &mut Context::from_waker(Waker::noop()));
        refetch.set_hinted(true);
        assert!(pin!(refetch.caught_up()).poll(context).is_ready());
        refetch.begin_call(false);
        refetch.raise(Staleness::Possible);
        let mut caught_up = pin!(refetch.caught_up());
        refetch.set_activity(Activity::Waiting);
        assert!(caught_up.as_mut().poll(context).is_pending());
        refetch.begin_call(false);
        assert!(caught_up.as_mut().poll(context).is_pending());
        refetch.set_activity(Activity::Waiting);
        assert!(caught_up.poll(context).is_ready());
    }

    #[test]
    fn a_sweep_is_repeated_the_sooner_the_fewer_queries_it_has() {
        let (refetch, fetched) = (Refetch::default(), Instant::now());
        refetch.raise(Staleness::Possible);
        for (queries, millis) in [(10, 250), (200, 500), (1000, 2500), (50_000, 2500)] {
            refetch.set_sweep_size(queries);
            assert_eq!(refetch.get().due(fetched, Duration::MAX).0, fetched + Duration::from_millis(millis));
        }
    }
}
