//! What the agent's parts share with its loop: the clock, and a channel back to it.

use jiff::Timestamp;
use tokio::sync::mpsc::UnboundedSender;
use tokio::time::Instant;

use crate::engine::{Generation, Health, Note, Time};
use crate::telemetry::health::ListKey;
use crate::telemetry::status::Question;

pub enum News {
    Note(Note),
    /// A list has changed, or the guard has acted. The loop gives it its number.
    Generation(Box<Generation>),
    Health(ListKey, Health),
    /// There is something new to store.
    ListsChanged,
    Asked(Question),
}

/// Sending fails only when the agent ends.
pub type NewsSender = UnboundedSender<News>;

#[derive(Clone, Copy)]
pub struct Clock {
    started: Instant,
    /// The same moment, in milliseconds since the Unix epoch.
    pub epoch: u64,
}

impl Clock {
    pub fn start() -> Self {
        Self { started: Instant::now(), epoch: Timestamp::now().as_millisecond().try_into().unwrap_or(0) }
    }

    pub fn now(&self) -> Time {
        self.started.elapsed()
    }

    /// Without a time, for ever.
    pub async fn sleep_until(&self, time: Option<Time>) {
        match time {
            Some(time) => tokio::time::sleep_until(self.started + time).await,
            None => std::future::pending().await,
        }
    }
}
