//! YAML 1.1, as consul-template has it: `yes` is true, `010` is eight, and long lines are folded.

mod order;
mod read;
mod resolve;
mod scalar;
mod write;

pub use read::read;
pub use write::write;
