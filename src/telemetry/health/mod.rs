//! Changes of health over time: the recent ones for `timeline`, and the file that `--record` writes.

mod history;
mod list;
pub mod recording;

pub use history::{Act, HealthHistory, InstanceTimeline, ListTimeline, Timeline};
pub use list::{ListKey, Millis};
