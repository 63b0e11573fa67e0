//! Counts the work of becalm's own functions and filters against minijinja's limit on steps.
//!
//! They note their steps as they go, and whoever called them pays. A render stays on one thread, so the count is the thread's.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use minijinja::{Error, State};

use super::fault::JinjaFault;

/// Each step costs one, and so do every 64 bytes that are built or written.
pub const LIMIT: u64 = 10_000_000;

thread_local! {
    static UNPAID: Cell<u64> = const { Cell::new(0) };
    static CANCELLED: RefCell<Arc<AtomicBool>> = RefCell::default();
}

pub fn begin(cancelled: Arc<AtomicBool>) {
    UNPAID.set(0);
    CANCELLED.set(cancelled);
}

pub fn exhausted() -> JinjaFault {
    JinjaFault::new("the template runs for over 10 million steps, or builds too much text on the way")
}

/// Fails once one call has taken all the steps that a render has, or the render is cancelled.
pub fn spend(steps: usize) -> Result<(), JinjaFault> {
    UNPAID.set(UNPAID.get().saturating_add(steps as u64));
    if CANCELLED.with_borrow(|cancelled| cancelled.load(Ordering::Relaxed)) {
        return Err(JinjaFault::new("the render was cancelled"));
    }
    if UNPAID.get() > LIMIT { Err(exhausted()) } else { Ok(()) }
}

/// `result`, once the steps that it took are paid for.
pub fn pay<T>(state: &State, result: Result<T, impl Into<Error>>) -> Result<T, Error> {
    let value = result.map_err(Into::into)?;
    spend(0)?;
    state.consume_fuel(UNPAID.take()).map(|()| value)
}
