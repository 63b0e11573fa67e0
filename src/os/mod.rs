//! The operating system: files, processes and signals.

pub mod files;
pub mod heap;
pub mod host;
pub mod inotify;
pub mod listeners;
pub mod process;
pub mod recorder;
pub mod runtime_dir;
pub mod service;
pub mod signals;
pub mod state;
pub mod stdout;
