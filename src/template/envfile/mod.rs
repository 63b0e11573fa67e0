//! Env files: reading them, and writing them for each kind of reader.

mod error;
mod read;
mod template;
#[cfg(test)]
mod tests;
mod variables;
mod write;

pub use error::{Error, LineFault};
pub use read::{Line, Piece, data_as_lines, lines, parse};
pub(super) use template::{EnvTemplate, one_variable};
pub(super) use variables::admit_computed_name;
pub use write::write;
