//! Where a blocking query stands: which index to send next, and how soon.

use std::time::{Duration, Instant};

use crate::model::Pacer;

/// Enough that a lone change is never delayed.
const CREDIT: Duration = Duration::from_millis(300);
const COST: Duration = Duration::from_millis(25);
/// A watch on something absent is woken by unrelated writes.
const FRUITLESS_COST: Duration = Duration::from_millis(100);
const COST_PER_BYTE: Duration = Duration::from_nanos(250);
/// The cost of a very large answer, and of one from a server that doesn't block.
const HIGHEST_COST: Duration = Duration::from_secs(1);
/// After a wait this short, a lower index shows soon enough by itself.
const SHORT_WAIT: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Default)]
pub struct Cursor {
    last: Option<u64>,
    /// The next call may block on `last`.
    trusted: bool,
    woke_idle: bool,
    pacer: Pacer<Instant>,
}

/// A successful call.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub started: Instant,
    /// How long it was allowed to block, if at all.
    pub wait: Option<Duration>,
    /// Whether the end of a long wait is worth a call that does not block. A snapshot restore wakes a call with the
    /// old body and index, which can look like that end. Among many queries, another will be woken early and tell.
    pub recheck: bool,
    pub index: Option<u64>,
    /// Whether the body differs from the one before. The index doesn't tell: either can change alone.
    pub changed: bool,
    pub bytes: usize,
}

impl Cursor {
    /// The index to block on. With none, the next call must answer at once.
    pub fn index(&self) -> Option<u64> {
        self.last.filter(|_| self.trusted)
    }

    pub fn last(&self) -> Option<u64> {
        self.last
    }

    /// Whether the last blocking call came back early with its own index, as it does when a snapshot is restored.
    pub fn woke_early(&self) -> bool {
        self.woke_idle
    }

    /// Whether the server gives an index at all.
    pub fn can_block(&self) -> bool {
        self.last.is_some()
    }

    /// When the next call may start, if not now.
    pub fn not_before(&self, now: Instant) -> Option<Instant> {
        self.pacer.not_before(now, CREDIT)
    }

    /// After a failure or a change of token. A server that was replaced would hold a call on the old index in full.
    pub fn distrust(&mut self) {
        self.trusted = false;
    }

    /// Takes in a call.
    pub fn advance(&mut self, now: Instant, call: Call) {
        // Sending 0 would never block.
        let index = call.index.map(|index| index.max(1));
        let mut woke_idle_again = false;
        self.trusted = true;
        if let Some(wait) = call.wait {
            let (idle, early) = (index == self.last, now < call.started + wait);
            self.trusted = !(idle && (early || (call.recheck && wait > SHORT_WAIT)));
            woke_idle_again = std::mem::replace(&mut self.woke_idle, idle && early) && self.woke_idle;
        }
        if woke_idle_again {
            self.pacer.pay(call.started, HIGHEST_COST);
        } else {
            self.pace(call);
        }
        self.last = index;
    }

    /// Counts a call towards the pause before the next, and takes no notice of its index.
    pub fn pace(&mut self, call: Call) {
        let cost = if call.changed { COST } else { FRUITLESS_COST };
        let by_size = COST_PER_BYTE.saturating_mul(call.bytes.try_into().unwrap_or(u32::MAX));
        self.pacer.pay(call.started, cost.max(by_size).min(HIGHEST_COST));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WAIT: Duration = Duration::from_secs(60);
    const MS: Duration = Duration::from_millis(1);

    struct Client {
        cursor: Cursor,
        now: Instant,
    }

    impl Client {
        fn at(index: u64) -> Self {
            let mut client = Self { cursor: Cursor::default(), now: Instant::now() };
            client.call(MS, index, true);
            client
        }

        /// Says whether the index went back.
        fn call(&mut self, takes: Duration, index: u64, changed: bool) -> bool {
            let started = self.cursor.not_before(self.now).unwrap_or(self.now);
            self.now = started + takes;
            let wait = self.cursor.index().map(|_| WAIT);
            let before = self.cursor.last();
            self.cursor
                .advance(self.now, Call { started, wait, recheck: true, index: Some(index), changed, bytes: 100 });
            self.cursor.last() < before
        }

        fn calls_in_a_minute(mut self, mut next: impl FnMut() -> (u64, bool)) -> usize {
            let end = self.now + WAIT;
            let call = || (self.now < end).then(&mut next).map(|(index, changed)| self.call(MS, index, changed));
            std::iter::from_fn(call).count()
        }
    }

    #[test]
    fn an_index_of_zero_is_sent_as_one() {
        assert_eq!(Client::at(0).cursor.index(), Some(1));
    }

    #[test]
    fn a_few_quick_changes_are_not_delayed() {
        let mut client = Client::at(1);
        for index in 2..10 {
            client.call(MS, index, true);
            assert_eq!((client.cursor.not_before(client.now), client.cursor.index()), (None, Some(index)));
        }
    }

    #[test]
    fn a_wake_with_the_old_index_is_followed_by_a_call_that_does_not_block() {
        for takes in [MS, WAIT + MS] {
            let mut client = Client::at(9);
            assert!(!client.call(takes, 9, false));
            assert_eq!((client.cursor.index(), client.cursor.not_before(client.now)), (None, None));
            assert!(client.call(MS, 4, true));
            assert_eq!(client.cursor.index(), Some(4));
        }
    }

    #[test]
    fn an_index_that_went_back_is_seen_across_a_failure() {
        let mut client = Client::at(9);
        client.cursor.distrust();
        assert_eq!(client.cursor.index(), None);
        assert!(client.call(MS, 3, true));
    }

    #[test]
    fn no_server_causes_a_busy_loop() {
        assert!(Client::at(7).calls_in_a_minute(|| (7, false)) < 130);
        let mut index = 1;
        let mut rising = |changed| {
            index += 1;
            (index, changed)
        };
        assert!(Client::at(1).calls_in_a_minute(|| rising(false)) < 610);
        assert!(Client::at(1).calls_in_a_minute(|| rising(true)) < 2420);
    }
}
