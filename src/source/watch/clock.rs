//! The runtime's clock, which tests can stop.

use std::time::Instant;

pub fn now() -> Instant {
    tokio::time::Instant::now().into_std()
}

/// Never returns if there is no such moment. A timer would round a moment that has passed up to a millisecond.
pub async fn sleep_until(moment: Option<Instant>) {
    match moment {
        Some(moment) if moment <= now() => {}
        Some(moment) => tokio::time::sleep_until(moment.into()).await,
        None => std::future::pending().await,
    }
}
