//! Runs a compiled template.

mod blocks;
mod commands;
mod interpreter;
mod loop_cache;
mod unknown;

pub use commands::check_shape;
pub use interpreter::{evaluate, run};
pub use loop_cache::LoopCache;
