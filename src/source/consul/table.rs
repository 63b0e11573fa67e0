//! The queries that are being followed, for the tasks that act on many of them at once.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::watch;

use crate::model::Answer;
use crate::model::consul::Query;
use crate::source::watch::Refetch;

#[derive(Default)]
pub struct QueryTable {
    rows: Mutex<BTreeMap<u64, QueryRow>>,
    next_id: AtomicU64,
    changes: watch::Sender<()>,
}

pub struct QueryRow {
    pub query: Arc<Query>,
    pub refetch: Refetch,
    pub last: Option<Answer>,
}

/// Keeps a query in the table until it is dropped.
pub struct RowGuard {
    table: Arc<QueryTable>,
    id: u64,
}

impl QueryTable {
    pub fn insert(self: &Arc<Self>, query: Arc<Query>, refetch: Refetch) -> RowGuard {
        let id = self.next_id.fetch_add(1, Relaxed);
        self.rows().insert(id, QueryRow { query, refetch, last: None });
        self.changes.send_replace(());
        RowGuard { table: self.clone(), id }
    }

    pub fn rows(&self) -> MutexGuard<'_, BTreeMap<u64, QueryRow>> {
        self.rows.lock()
    }

    /// Wakes when the table gains or loses a query.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }
}

impl RowGuard {
    pub fn set_last(&self, answer: Option<Answer>) {
        self.table.rows().entry(self.id).and_modify(|row| row.last = answer);
    }
}

impl Drop for RowGuard {
    fn drop(&mut self) {
        self.table.rows().remove(&self.id).inspect(|row| row.refetch.close());
        self.table.changes.send_replace(());
    }
}
