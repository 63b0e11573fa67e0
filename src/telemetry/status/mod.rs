//! `--listen`: what a running becalm says of itself, and the commands that ask it.

mod ask;
mod history;
mod metrics;
mod server;
mod text;

pub use ask::{status, why};
pub use history::History;
pub use server::{Question, Server};
