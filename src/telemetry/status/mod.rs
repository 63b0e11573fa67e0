//! `--listen`: what a running becalm says of itself, and the commands that ask it.

mod ask;
mod history;
mod listener;
mod metrics;
mod routes;
mod text;

pub use ask::{status, why};
pub use history::History;
pub use routes::{Question, Server};
