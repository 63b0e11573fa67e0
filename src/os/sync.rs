//! Locks that outlive a panic.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Ignores poisoning: a panic on a worker thread must not spread to the loop.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
