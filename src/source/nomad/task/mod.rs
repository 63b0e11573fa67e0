//! Nomad's tasks, seen and driven from outside: by the becalm beside one, and by the agent's guard.

pub mod allocation;
mod api;
mod destination;
mod node;

pub use self::api::{TaskApi, id_of};
pub use self::destination::path_in_allocation;
pub use self::node::NodeWatch;
pub use super::checks::CheckStatus;
