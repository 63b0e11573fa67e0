//! Counts the memory that values hold. A render stays on one thread, so the counts are the thread's.

use std::cell::Cell;

thread_local! {
    static TAKEN: Cell<usize> = const { Cell::new(0) };
    static RETURNED: Cell<usize> = const { Cell::new(0) };
}

pub(super) fn take(bytes: usize) {
    TAKEN.set(TAKEN.get().wrapping_add(bytes));
}

pub(super) fn give_back(bytes: usize) {
    RETURNED.set(RETURNED.get().wrapping_add(bytes));
}

/// Measures from the moment that it was started.
#[derive(Clone, Copy)]
pub struct Meter {
    taken: usize,
    returned: usize,
}

impl Meter {
    pub fn start() -> Self {
        Self { taken: TAKEN.get(), returned: RETURNED.get() }
    }

    /// Bytes taken, whether or not they were given back.
    pub fn taken(self) -> usize {
        TAKEN.get().wrapping_sub(self.taken)
    }

    pub fn held(self) -> usize {
        self.taken().saturating_sub(RETURNED.get().wrapping_sub(self.returned))
    }
}
