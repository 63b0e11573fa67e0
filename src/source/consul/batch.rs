//! Keeps the answers of one transaction together while some queries have no connection of their own.
//!
//! A blocking query reports its part at once, and a sweep finds the rest seconds later, which would cost a second
//! restart. So the first such answer waits until every query has caught up, and all are reported together.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

use super::table::QueryTable;
use crate::model::Answer;

/// How long to wait for a hint to report the transaction, and after that for the other hints.
const FIRST_HINT: Duration = Duration::from_secs(1);
const OTHER_HINTS: Duration = Duration::from_millis(100);
/// A sweep of 10,000 queries takes 12.5 s.
const LONGEST: Duration = Duration::from_secs(15);

#[derive(Default)]
pub struct Batcher {
    /// A task or command follows the files. Files alone are better off with each answer as it comes.
    enabled: AtomicBool,
    /// The index of the answer that opened the batch. Zero while none is open.
    index: AtomicU64,
    opened: Notify,
    released: Notify,
    /// The highest index in a report of a hint on registrations or keys.
    hinted: watch::Sender<u64>,
}

impl Batcher {
    pub fn enable(&self, enabled: bool) {
        self.enabled.store(enabled, Relaxed);
    }

    pub fn note_hinted(&self, index: u64) {
        self.hinted.send_modify(|hinted| *hinted = index.max(*hinted));
    }

    /// Returns when an answer that has changed from `before` to `after` may be reported.
    pub async fn join(&self, before: &Answer, after: &Answer, index: u64) {
        if self.enabled.load(Relaxed) && differs_beyond_health(before, after) {
            let released = self.released.notified();
            if self.index.compare_exchange(0, index.max(1), Relaxed, Relaxed).is_ok() {
                self.opened.notify_one();
            }
            released.await;
        }
    }

    pub async fn run(self: Arc<Self>, table: Arc<QueryTable>) {
        loop {
            self.opened.notified().await;
            let _ = timeout(LONGEST, self.catch_up(&table)).await;
            self.index.store(0, Relaxed);
            self.released.notify_waiters();
        }
    }

    async fn catch_up(&self, table: &QueryTable) {
        let (index, mut hinted) = (self.index.load(Relaxed), self.hinted.subscribe());
        let _ = timeout(FIRST_HINT, hinted.wait_for(|hinted| *hinted >= index)).await.map(drop);
        sleep(OTHER_HINTS).await;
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
        let row = table.insert(Arc::new(Query { item: Item::Services, scope: Scope::default() }), other.clone());
        tokio::spawn(batcher.clone().run(table));
        let waits = async |after: Answer| {
            let start = Instant::now();
            batcher.join(&one(80, Status::Passing), &after, 7).await;
            start.elapsed()
        };
        other.set_hinted(true);
        assert_eq!(waits(one(81, Status::Passing)).await, Duration::ZERO);
        batcher.enable(true);
        assert_eq!(waits(one(81, Status::Passing)).await, FIRST_HINT + OTHER_HINTS);
        batcher.note_hinted(7);
        assert_eq!(waits(one(81, Status::Passing)).await, OTHER_HINTS);
        other.raise(Staleness::Possible);
        assert_eq!(waits(one(80, Status::Critical)).await, Duration::ZERO);
        assert_eq!(waits(one(81, Status::Passing)).await, LONGEST);
        let unwatched_after = Duration::from_secs(3);
        tokio::spawn(async move {
            sleep(unwatched_after).await;
            drop(row);
        });
        assert_eq!(waits(one(81, Status::Passing)).await, unwatched_after);
    }
}
