//! Runs a compiled template.

mod blocks;
mod commands;
mod interpreter;
mod reach;
mod reuse;
mod unknown;

pub use commands::check_shape;
pub use interpreter::{evaluate, run};
