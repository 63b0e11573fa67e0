//! How many connections to use on one server.
//!
//! A server caps the connections of each client address, so the host's other programs share the cap. It also goes on
//! counting a blocking query that was hung up on until its wait ends, even when the process that sent it is gone.

mod descriptors;

use std::time::{Duration, Instant};

pub use self::descriptors::{Allowance, consul_allowance, most_connections};

/// More fetches at once only queue up in the server.
const MOST_FETCHES: usize = 32;
/// Ordinary watches leave so many connections for hints and fetches.
const KEPT_SPARE: usize = 16;
/// So few watches can be left behind by many restarts without harm.
pub const HARMLESS: usize = 4;
/// How many blocking queries a process that is restarted again and again may leave on the server at any time.
const MOST_LEFT_BEHIND: usize = 96;
/// A process that has run this long is not being restarted quickly.
const YOUTH: Duration = Duration::from_secs(30);
/// A process this young may be in a crash loop, and holds no more than `INFANT_HOLDS`.
const INFANCY: Duration = Duration::from_millis(500);
const INFANT_HOLDS: usize = 16;
/// How long a lowered limit must go unchallenged before it is raised.
const LEAST_PATIENCE: Duration = Duration::from_secs(1);
const MOST_PATIENCE: Duration = Duration::from_secs(120);

/// What a connection is wanted for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Use {
    /// The blocking queries of one watch.
    Hold,
    /// The blocking queries of a watch that stands in for many.
    Hint,
    /// One request whose answer somebody waits for.
    Fetch,
    /// One request that can wait its turn: a sweep or a retry.
    Routine,
}

impl Use {
    pub fn blocks(self) -> bool {
        matches!(self, Self::Hold | Self::Hint)
    }
}

#[derive(Debug)]
pub struct ConnectionBudget {
    allowance: Allowance,
    /// In connections. Below the stretched allowance after the server turned one away.
    limit: usize,
    /// Requests per connection.
    width: usize,
    watches: usize,
    holds: usize,
    hint_holds: usize,
    fetches: usize,
    /// When the server will let go of each query that was hung up on.
    hung_up: Vec<Instant>,
    /// Since when there has been no sign of crowding. Unset while the cap is believed to be far away.
    calm_since: Option<Instant>,
    /// When the process started, or the number of its watches last leapt.
    born: Instant,
    /// The fewest watches that there have been since.
    fewest: usize,
    patience: Duration,
    raise_at: Option<Instant>,
    raised: bool,
    served: bool,
}

impl ConnectionBudget {
    /// `stock_cap` is the server's default cap. An operator who allows more than that has lifted it.
    pub fn new(now: Instant, allowance: Allowance, stock_cap: usize) -> Self {
        Self {
            allowance,
            limit: allowance.stretched,
            width: 1,
            watches: 0,
            holds: 0,
            hint_holds: 0,
            fetches: 0,
            hung_up: Vec::new(),
            calm_since: (allowance.usual <= stock_cap).then_some(now),
            born: now,
            fewest: 0,
            patience: LEAST_PATIENCE,
            raise_at: None,
            raised: false,
            served: false,
        }
    }

    /// Takes a connection if there is room. One fetch is always allowed, so that nothing starves.
    pub fn take(&mut self, now: Instant, purpose: Use) -> bool {
        self.advance(now);
        let lanes = self.capacity().saturating_sub(self.blocked()).clamp(1, MOST_FETCHES);
        let allowed = match purpose {
            Use::Fetch => self.fetches < lanes,
            Use::Routine => self.fetches < lanes - lanes / 4,
            Use::Hold if self.infancy(now).is_some() && self.holds + self.hint_holds >= INFANT_HOLDS => false,
            Use::Hold | Use::Hint => self.blocked() < self.room(purpose) && self.spare() > 0,
        };
        *self.count(purpose) += usize::from(allowed);
        allowed
    }

    /// `held_until` is the end of the wait of a blocking query that was hung up on.
    pub fn give_back(&mut self, purpose: Use, held_until: Option<Instant>) {
        *self.count(purpose) -= 1;
        self.hung_up.extend(held_until.filter(|_| self.width == 1));
    }

    /// Whether a watch may go on using the connection that it holds.
    pub fn may_keep(&mut self, now: Instant, purpose: Use, hints: usize) -> bool {
        self.advance(now);
        self.blocked() <= self.room(Use::Hint).min(self.room(purpose) + hints)
    }

    /// Whether each watch can have a blocking query of its own.
    pub fn fits(&mut self, now: Instant) -> bool {
        self.advance(now);
        self.has_room_for_all()
    }

    /// How long a blocking query may wait. That grows with the time that there has been calm, so that a process which
    /// is restarted again and again leaves only short-lived queries behind.
    pub fn wait(&self, now: Instant, full: Duration) -> Duration {
        match self.calm_since {
            Some(since) if self.width == 1 && self.watches > HARMLESS => {
                let factor = (MOST_LEFT_BEHIND / self.watches).max(if now < since + YOUTH { 1 } else { 2 });
                ((now - since).max(INFANCY) * factor as u32).min(full)
            }
            _ => full,
        }
    }

    /// The end of the time in which waits are short because the process is new, while it lasts.
    pub fn young_until(&self, now: Instant) -> Option<Instant> {
        Some(self.born + YOUTH).filter(|end| now < *end && self.calm_since.is_some() && self.width == 1)
    }

    /// How many ordinary watches there are.
    pub fn watches(&self) -> usize {
        self.watches
    }

    /// There are now this many watches. Many new ones start as warily as a new process, as they may not fit under the
    /// cap, or may not last.
    pub fn note_watches(&mut self, now: Instant, watches: usize) {
        self.watches = watches;
        self.fewest = self.fewest.min(watches);
        if watches > 2 * self.fewest + INFANT_HOLDS {
            (self.born, self.fewest, self.calm_since) = (now, watches, self.calm_since.map(|_| now));
        }
    }

    /// The server answered, on a connection that carries `width` requests at once.
    pub fn served(&mut self, width: usize) {
        (self.served, self.width) = (true, width);
    }

    /// The server turned a request away. The limit falls below what is in use, to leave room for the neighbours.
    pub fn crowded(&mut self, now: Instant) {
        self.advance(now);
        let others = (self.blocked() + self.fetches).saturating_sub(1).div_ceil(self.width);
        self.limit = self.limit.min(others * 3 / 4).max(1);
        if std::mem::take(&mut self.raised) {
            // A server that serves nothing is down, and says nothing about its cap.
            self.patience = if self.served { (self.patience * 2).min(MOST_PATIENCE) } else { LEAST_PATIENCE };
        }
        (self.calm_since, self.raise_at, self.served) = (Some(now), Some(now + self.patience), false);
    }

    /// How many connections may be open beyond those in use.
    pub fn spare(&self) -> usize {
        self.capacity().saturating_sub(self.blocked() + self.fetches)
    }

    pub fn is_fetching(&self) -> bool {
        self.fetches > 0
    }

    /// When time alone will next make room.
    pub fn next_change(&self, now: Instant) -> Option<Instant> {
        self.hung_up.iter().copied().chain(self.raise_at).chain(self.infancy(now)).min()
    }

    fn advance(&mut self, now: Instant) {
        self.hung_up.retain(|until| *until > now);
        if self.raise_at.is_some_and(|at| at <= now) {
            self.limit = self.limit.saturating_mul(2).min(self.allowance.stretched);
            // The server may not have the room, so the queries that try it are short.
            (self.raised, self.calm_since) = (true, Some(now));
            // Once a step has held, the next ones come quickly.
            self.raise_at = (self.limit < self.allowance.stretched).then_some(now + 2 * LEAST_PATIENCE);
        }
    }

    /// The end of infancy, while it lasts.
    fn infancy(&self, now: Instant) -> Option<Instant> {
        self.young_until(now).map(|_| self.born + INFANCY).filter(|end| now < *end)
    }

    fn has_room_for_all(&self) -> bool {
        self.watches + self.hung_up.len() <= room_for_watches(self.requests(self.limit))
    }

    /// How many requests fit on so many connections, within the limit.
    fn requests(&self, connections: usize) -> usize {
        connections.min(self.limit).saturating_mul(self.width)
    }

    /// When the watches outgrow a stretched budget, it shrinks only as they let go, so that hints can start at once.
    fn capacity(&self) -> usize {
        let held = if self.has_room_for_all() { self.watches } else { self.holds };
        (held + self.hung_up.len() + KEPT_SPARE).clamp(self.requests(self.allowance.usual), self.requests(self.limit))
    }

    fn blocked(&self) -> usize {
        self.holds + self.hint_holds + self.hung_up.len()
    }

    /// Hints leave some connections for fetches.
    fn room(&self, purpose: Use) -> usize {
        let capacity = self.capacity();
        match purpose {
            Use::Hint => capacity - capacity.div_ceil(4).min(KEPT_SPARE / 2),
            _ if self.has_room_for_all() => room_for_watches(capacity),
            _ => room_for_watches(self.requests(self.allowance.usual)),
        }
    }

    fn count(&mut self, purpose: Use) -> &mut usize {
        match purpose {
            Use::Hold => &mut self.holds,
            Use::Hint => &mut self.hint_holds,
            Use::Fetch | Use::Routine => &mut self.fetches,
        }
    }
}

fn room_for_watches(capacity: usize) -> usize {
    capacity - capacity.div_ceil(2).min(KEPT_SPARE)
}

#[cfg(test)]
mod tests;
