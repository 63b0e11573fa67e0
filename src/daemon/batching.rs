//! The engine looks at every template after each batch of events. When many templates cause many events, the loop lets
//! the events gather, so that the cost does not grow with the square of the number of templates.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use crate::engine::Time;
use crate::model::Pacer;

/// About ten times what a look at one template takes.
const PER_TEMPLATE: Duration = Duration::from_micros(10);
/// So many batches may follow each other at once. A lone change needs fewer, and so is not delayed.
const BURST: u32 = 16;
/// A timer could not keep a shorter pause.
const SHORTEST_PAUSE: Duration = Duration::from_micros(500);

#[derive(Default)]
pub struct Batching(Pacer<Time>);

impl Batching {
    /// Counts a batch. Returns when the next may be taken in, if not now.
    pub fn count(&mut self, now: Time, templates: usize) -> Option<Time> {
        let cost = PER_TEMPLATE.saturating_mul(templates.try_into().unwrap_or(u32::MAX));
        let pause = |pacer: &Pacer<Time>| pacer.not_before(now + SHORTEST_PAUSE, cost * BURST);
        // Signals and the timer make batches during a pause too, and must not prolong it without end.
        if pause(&self.0).is_none() {
            self.0.pay(now, cost);
        }
        pause(&self.0)
    }
}

/// The end of a pause is no event itself, or each pause would cause the next.
pub async fn after<T>(pause: Option<Instant>, event: impl Future<Output = T>) -> T {
    if let Some(end) = pause {
        sleep_until(end).await;
    }
    event.await
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many batches are taken in during a second in which an event comes every 100 µs.
    fn batches(templates: usize) -> usize {
        let (mut batching, mut now, mut count) = (Batching::default(), Time::ZERO, 0);
        while now < Duration::from_secs(1) {
            now = batching.count(now, templates).unwrap_or(now + Duration::from_micros(100));
            count += 1;
        }
        count
    }

    #[test]
    fn ten_times_the_templates_get_a_tenth_of_the_batches_and_few_are_not_held_back() {
        assert_eq!([10, 1000, 10_000].map(batches), [10_000, 100 + 16, 10 + 16]);
    }

    #[test]
    fn the_steps_of_a_lone_change_are_not_delayed() {
        let mut batching = Batching::default();
        for second in 0..3 {
            assert!((0..BURST).all(|_| batching.count(Duration::from_secs(second), 5000).is_none()));
        }
    }
}
