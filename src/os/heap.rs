//! Gives freed memory back to the system. glibc returns only what is free at the top of its heap, so one small
//! allocation above a large answer that has gone would keep all of that answer's room.

use std::pin::pin;
use std::time::Duration;

use tokio::sync::Notify;

use crate::background::{OwnedTask, blocking, spawn_owned};

/// Memory that work has just freed is likely to be needed again, so it is returned only after a rest this long.
const REST: Duration = Duration::from_secs(3);
/// Under steady work, it is returned after this many tries.
const MOST_WAITS: usize = 20;

static WORK: Notify = Notify::const_new();

/// Call it before any worker starts. The heap is trimmed for as long as the result lives.
pub fn start() -> OwnedTask {
    // glibc gives each worker a heap of its own, and each would keep the room of its largest render.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: this only sets a parameter of the allocator.
    unsafe {
        nix::libc::mallopt(nix::libc::M_ARENA_MAX, 1);
    }
    spawn_owned(async {
        loop {
            rest_after(&WORK).await;
            let _ = blocking(trim).await;
        }
    })
}

/// Something has been done that may have freed memory.
pub fn note_work() {
    WORK.notify_one();
}

async fn rest_after(work: &Notify) {
    work.notified().await;
    for _ in 0..MOST_WAITS {
        tokio::time::sleep(REST).await;
        if !pin!(work.notified()).enable() {
            return;
        }
    }
}

fn trim() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: this takes the allocator's own lock, and touches only free memory.
    unsafe {
        nix::libc::malloc_trim(0);
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::{Instant, sleep, timeout};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn memory_is_returned_after_a_rest_or_a_minute_of_work_and_never_without_work() {
        for (busy_seconds, expected) in [(0, None), (1, Some(3)), (5, Some(9)), (1000, Some(60))] {
            let (work, began) = (Notify::new(), Instant::now());
            let busy = async {
                for _ in 0..busy_seconds {
                    work.notify_one();
                    sleep(Duration::from_millis(1001)).await;
                }
                std::future::pending().await
            };
            let rested = tokio::select! {
                rested = timeout(Duration::from_secs(500), rest_after(&work)) => rested.ok(),
                () = busy => None,
            };
            assert_eq!(rested.map(|()| began.elapsed().as_secs()), expected);
        }
    }
}
