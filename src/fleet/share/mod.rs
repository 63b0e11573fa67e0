//! Shared reads: who the reader is, and how its answers are stored.

pub mod election;
pub mod format;
pub mod transfer;
