//! What becalm tells of itself: logs, status and metrics.

pub mod diff;
pub mod health;
pub mod log;
pub mod redact;
pub mod status;
