//! Templates: a snapshot goes in; output, and the queries that were read, come out.

mod envconsul;
pub mod envfile;
mod error;
pub mod functions;
mod go;
mod inputs;
mod jinja;
mod outcome;
mod output;
mod pass;
mod program;
mod read;
mod reuse;
mod sticky;
#[cfg(test)]
mod tests;
mod turns;

pub use error::Error;
pub use inputs::{Host, Inputs, InstanceId, Interface, Lookahead, Picks};
pub use outcome::{Inspection, Outcome, Rendered, Wait};
pub use output::{MAX_OUTPUT, Output, SideFile};
pub use pass::Pass;
pub use program::{STACK_SIZE, Template};
