//! The connections that are open to one server.

use std::pin::Pin;
use std::sync::{Arc, Mutex, Weak};
use std::task::{Context, Waker};
use std::time::Duration;

use tokio::io::{AsyncRead, ReadBuf};
use tokio::time::Instant;

use super::dial::Io;
use super::http2;
use super::lock;

/// An idle connection counts against a cap that the host's other programs share.
const IDLE: Duration = Duration::from_secs(3);

pub(super) enum Link {
    One(Io),
    Two(Arc<http2::Shared>),
}

#[derive(Default)]
pub(super) struct Pool {
    /// Oldest first.
    idle: Vec<(Io, Instant)>,
    shared: Vec<Arc<http2::Shared>>,
    /// Whether the newest connection speaks HTTP/2. Unset before the first.
    pub multiplexed: Option<bool>,
    /// Counts the times that the pool was emptied, so that connections from before don't return to it.
    pub era: u32,
    /// The last new connection gave no answer.
    pub wary: bool,
    /// So many idle connections stay open for requests that don't block.
    pub reserve: usize,
    width: usize,
    reaping: bool,
}

impl Pool {
    pub fn take(&mut self, leave_reserve: bool) -> Option<Link> {
        self.shared.retain(|shared| shared.is_usable());
        if let Some(shared) = self.shared.iter().find(|shared| shared.has_room()) {
            return Some(Link::Two(shared.clone()));
        }
        let keep = if leave_reserve { self.reserve } else { 0 };
        std::iter::from_fn(|| (self.idle.len() > keep).then(|| self.idle.pop())?)
            .find_map(|(mut io, _)| is_silent(&mut io).then_some(Link::One(io)))
    }

    /// How many requests the newest connection carries at once.
    pub fn width(&mut self) -> usize {
        self.width = self.shared.last().map_or(self.width, |shared| shared.width());
        if self.multiplexed == Some(true) { self.width.max(1) } else { 1 }
    }

    pub fn share(&mut self, shared: Arc<http2::Shared>) {
        self.shared.push(shared);
    }

    pub fn put(pool: &Arc<Mutex<Self>>, io: Io, era: u32) {
        let mut this = lock(pool);
        if this.era == era {
            this.idle.push((io, Instant::now()));
            if !std::mem::replace(&mut this.reaping, true) {
                tokio::spawn(reap(Arc::downgrade(pool)));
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

/// Anything to read on an idle connection means that the server has closed it.
fn is_silent(io: &mut Io) -> bool {
    Pin::new(io).poll_read(&mut Context::from_waker(Waker::noop()), &mut ReadBuf::new(&mut [0])).is_pending()
}

/// Runs only while there are idle connections.
async fn reap(pool: Weak<Mutex<Pool>>) {
    loop {
        tokio::time::sleep(IDLE).await;
        let Some(pool) = pool.upgrade() else { return };
        let mut pool = lock(&pool);
        let recent = pool.idle.iter().filter(|(_, since)| since.elapsed() < IDLE).count();
        pool.trim(recent);
        if pool.idle.len() <= pool.reserve {
            pool.reaping = false;
            return;
        }
    }
}
