//! The only place that spawns or reaps: the task, commands, and orphans.

mod account;
mod command;
mod inherited;
mod kill_guard;
mod launch;
mod procfs;
mod program;
mod reaper;
mod runner;
mod stragglers;
mod task;
mod terminal;

pub use account::Account;
pub use command::{OutputMode, RunOptions};
pub use program::{exec_budget, inherited_variables};
pub use reaper::Processes;
pub use runner::CommandRunner;
pub use task::Spawn;
