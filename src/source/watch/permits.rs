//! Queues for the connections that the budget allows.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::clock::{now, sleep_until};
use crate::client::Client;
use crate::source::budget::{ConnectionBudget, Use};

pub(super) struct ConnectionPermits {
    pub budget: Mutex<ConnectionBudget>,
    client: Client,
    /// One queue for each use, first come, first served. Only the head of a queue waits for `freed`.
    queues: [tokio::sync::Mutex<()>; 4],
    freed: Notify,
}

/// The right to one connection, given back when dropped.
pub struct Permit {
    permits: Arc<ConnectionPermits>,
    pub(super) purpose: Use,
    /// Set while the server holds a blocking query: the latest that it will let go.
    pub(super) held_until: Option<Instant>,
}

impl ConnectionPermits {
    pub fn new(budget: ConnectionBudget, client: Client) -> Arc<Self> {
        Arc::new(Self { budget: Mutex::new(budget), client, queues: Default::default(), freed: Notify::new() })
    }

    pub async fn take(self: &Arc<Self>, purpose: Use) -> Permit {
        let _head = self.queues[purpose as usize].lock().await;
        // Boxed, so that the many that queue stay small.
        Box::pin(self.take_when_free(purpose)).await
    }

    async fn take_when_free(self: &Arc<Self>, purpose: Use) -> Permit {
        loop {
            let freed = self.freed.notified();
            let next_change = {
                let mut budget = self.budget.lock();
                if budget.take(now(), purpose) {
                    return Permit { permits: self.clone(), purpose, held_until: None };
                }
                budget.next_change(now())
            };
            tokio::select! {
                () = freed => {}
                () = sleep_until(next_change) => {}
            }
        }
    }

    /// Returns once the fetches that are queued now have started.
    pub async fn let_fetches_pass(&self) {
        drop(self.queues[Use::Fetch as usize].lock().await);
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut budget = self.permits.budget.lock();
        budget.give_back(self.purpose, self.held_until);
        self.permits.client.trim(budget.spare());
        self.permits.freed.notify_waiters();
    }
}
