//! Keeps the answers of one transaction together while some queries have no connection of their own.
//!
//! A blocking query reports its part at once, and a sweep finds the rest seconds later, which would cost a second
//! restart. So the first such answer waits until every query has caught up, and all are reported together.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::table::QueryTable;
use crate::model::Answer;

/// How long a hint is given to wake, and to pass on what it found.
const HINT_DELAY: Duration = Duration::from_millis(40);
/// A sweep of 10,000 queries takes 12.5 s.
const LONGEST: Duration = Duration::from_secs(15);

#[derive(Default)]
pub struct Batcher {
    /// A task or command follows the files. Files alone are better off with each answer as it comes.
    enabled: AtomicBool,
    open: AtomicBool,
    opened: Notify,
    released: Notify,
    /// Held by a hint that has woken, while it finds out which queries that concerns.
    pub locating: tokio::sync::RwLock<()>,
}

impl Batcher {
    pub fn enable(&self, enabled: bool) {
        self.enabled.store(enabled, Relaxed);
    }

    /// Returns when an answer that has changed from `before` to `after` may be reported.
    pub async fn join(&self, before: &Answer, after: &Answer) {
        if self.enabled.load(Relaxed) && differs_beyond_health(before, after) {
            let released = self.released.notified();
            if !self.open.swap(true, Relaxed) {
                self.opened.notify_one();
            }
            released.await;
        }
    }

    pub async fn run(self: Arc<Self>, table: Arc<QueryTable>) {
        loop {
            self.opened.notified().await;
            let _ = timeout(LONGEST, self.catch_up(&table)).await;
            self.open.store(false, Relaxed);
            self.released.notify_waiters();
        }
    }

    async fn catch_up(&self, table: &QueryTable) {
        // A hint that is at work now may have begun before the transaction, and then wakes once more.
        for _ in 0..2 {
            sleep(HINT_DELAY).await;
            drop(self.locating.write().await);
        }
        sleep(HINT_DELAY).await;
        let queries: Vec<_> = table.rows().values().map(|row| row.refetch.caught_up()).collect();
        for caught_up in queries {
            caught_up.await;
        }
    }
}

/// Hints name the services whose health has changed, so those are fetched at once and need no batch.
fn differs_beyond_health(before: &Answer, after: &Answer) -> bool {
    match (before, after) {
        (Answer::Instances(before), Answer::Instances(after)) if before.len() == after.len() => {
            before.iter().zip(after.iter()).any(|(old, new)| !Arc::ptr_eq(old, new) && new.with_health_of(old) != **old)
        }
        _ => before != after,
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::Instant;

    use super::*;
    use crate::model::consul::{Item, Query, Scope};
    use crate::model::{Instance, Status};
    use crate::source::watch::{Refetch, Staleness};

    fn one(port: u16, status: Status) -> Answer {
        Answer::Instances([Arc::new(Instance { port, status, ..Instance::default() })].into())
    }

    #[tokio::test(start_paused = true)]
    async fn a_change_of_health_passes_and_another_waits_for_stale_queries_but_not_for_ever() {
        let (batcher, table, other) = (Arc::new(Batcher::default()), Arc::<QueryTable>::default(), Refetch::default());
        let _row = table.insert(Arc::new(Query { item: Item::Services, scope: Scope::default() }), other.clone());
        tokio::spawn(batcher.clone().run(table));
        let waits = async |after: Answer| {
            let start = Instant::now();
            batcher.join(&one(80, Status::Passing), &after).await;
            start.elapsed()
        };
        other.set_hinted(true);
        assert_eq!(waits(one(81, Status::Passing)).await, Duration::ZERO);
        batcher.enable(true);
        assert_eq!(waits(one(81, Status::Passing)).await, 3 * HINT_DELAY);
        other.raise(Staleness::Possible);
        assert_eq!(waits(one(80, Status::Critical)).await, Duration::ZERO);
        assert_eq!(waits(one(81, Status::Passing)).await, LONGEST);
    }
}
