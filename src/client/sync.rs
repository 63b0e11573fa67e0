use std::sync::{Mutex, MutexGuard, PoisonError};

/// These locks guard plain data, and are never held across an `await`.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
