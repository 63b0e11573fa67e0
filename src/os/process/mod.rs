//! The only place that spawns or reaps: the task, commands, and orphans.

mod command;
mod inherited;
mod kill_guard;
mod procfs;
mod program;
mod reaper;
mod runner;
mod stragglers;
mod task;
mod terminal;

pub use command::{OutputMode, RunOptions};
pub use program::{exec_budget, inherited_variables};
pub use reaper::Processes;
pub use runner::CommandRunner;
