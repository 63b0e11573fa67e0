//! Keeps the connections countable, for the budget.
//!
//! reqwest's own pool can't be capped or trimmed, and puts all HTTP/2 requests on one connection, where those past the
//! server's limit queue behind blocking queries. So each connection is a reqwest client of its own: a channel.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::background;

/// An idle connection counts against a cap that the host's other programs share.
const IDLE: Duration = Duration::from_secs(3);
/// Go serves 250 requests on a connection. The rest is room for those that were hung up on, which it still counts.
const GO_STREAMS: usize = 200;
const MOST_ABANDONED: usize = 40;
/// The fewest that HTTP/2 asks a server to allow, and about what reverse proxies do.
const LEAST_STREAMS: usize = 100;

/// Its connection closes when the last reference is dropped. Each request under way holds one.
pub(super) struct Channel {
    pub client: reqwest::Client,
    /// The requests that were dropped before their answers began.
    pub abandoned: AtomicUsize,
    /// The highest load at which one more request was seen to get through. Unset once one did not.
    pub proven_load: tokio::sync::Mutex<Option<usize>>,
    era: u32,
}

impl Channel {
    /// The requests under way on a shared channel, if they may be more than its server allows.
    pub fn excess_load(self: &Arc<Self>) -> Option<usize> {
        Some(Arc::strong_count(self) - 1).filter(|load| *load > LEAST_STREAMS)
    }

    pub fn retire(&self) {
        self.abandoned.store(MOST_ABANDONED, Relaxed);
    }
}

#[derive(Default)]
pub(super) struct Channels {
    /// HTTP/1.1, oldest first.
    idle: Vec<(Arc<Channel>, Instant)>,
    /// HTTP/2.
    shared: Vec<Arc<Channel>>,
    /// Whether the server speaks HTTP/2. Unset before its first answer, and after a new connection gave none.
    pub multiplexed: Option<bool>,
    /// The server allows fewer requests on a connection than Go does.
    pub narrow: bool,
    /// So many idle connections stay open for requests that don't block.
    pub reserve: usize,
    /// Counts the calls of `clear`, so that channels from before one are not kept.
    era: u32,
    expiring: bool,
}

impl Channels {
    /// A channel that has room for a request.
    pub fn take(&mut self, leave_reserve: bool) -> Option<Arc<Channel>> {
        self.shared.retain(|channel| channel.abandoned.load(Relaxed) < MOST_ABANDONED);
        let shared = self.shared.iter().find(|channel| Arc::strong_count(channel) <= self.streams()).cloned();
        let keep = if leave_reserve { self.reserve } else { 0 };
        shared.or_else(|| (self.idle.len() > keep).then(|| self.idle.pop())?.map(|(channel, _)| channel))
    }

    pub fn adopt(&self, client: reqwest::Client) -> Arc<Channel> {
        Arc::new(Channel { client, abandoned: AtomicUsize::new(0), proven_load: Some(0).into(), era: self.era })
    }

    /// How many requests a connection carries at once.
    pub fn width(&self) -> usize {
        if self.multiplexed == Some(true) { self.streams() } else { 1 }
    }

    fn streams(&self) -> usize {
        if self.narrow { LEAST_STREAMS } else { GO_STREAMS }
    }

    /// Offers an HTTP/2 channel to other requests, unless they have room already.
    pub fn share(&mut self, channel: &Arc<Channel>) {
        let is_needless = |other| Arc::ptr_eq(other, channel) || Arc::strong_count(other) <= self.streams();
        if channel.era == self.era && !self.shared.iter().any(is_needless) {
            self.shared.push(channel.clone());
        }
    }

    /// Keeps an HTTP/1.1 channel whose answer has ended.
    pub fn put_back(channels: &Arc<Mutex<Self>>, channel: Arc<Channel>) {
        let mut this = channels.lock();
        if channel.era == this.era {
            this.idle.push((channel, Instant::now()));
            if !std::mem::replace(&mut this.expiring, true) {
                background::spawn(expire(Arc::downgrade(channels)));
            }
        }
    }

    pub fn trim(&mut self, keep: usize) {
        self.idle.drain(..self.idle.len().saturating_sub(keep.max(self.reserve)));
    }

    /// Requests under way go on, and later ones get new connections.
    pub fn clear(&mut self) {
        self.idle.clear();
        self.shared.clear();
        self.era = self.era.wrapping_add(1);
    }
}

/// Runs only while there are idle connections.
async fn expire(channels: Weak<Mutex<Channels>>) {
    loop {
        tokio::time::sleep(IDLE).await;
        let Some(channels) = channels.upgrade() else { return };
        let mut channels = channels.lock();
        let recent = channels.idle.iter().filter(|(_, since)| since.elapsed() < IDLE).count();
        channels.trim(recent);
        if channels.idle.len() <= channels.reserve {
            channels.expiring = false;
            return;
        }
    }
}
