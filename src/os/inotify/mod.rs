//! Change events for paths, through any symlinks on their way.

mod hints;
mod symlink_chain;
mod watch;

pub use hints::Hints;
pub use watch::{MAX_DEBOUNCE, POLL, PathWatch, Touch, Writers, flush, wait};
