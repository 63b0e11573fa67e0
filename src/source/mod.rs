//! Where answers come from. Each source turns watches into a stream of updates.

mod budget;
mod consul;
pub mod data;
pub mod file;
pub mod nomad;
mod plugin;
mod registry;
mod report;
mod share;
mod sink;
mod traits;
mod vault;
mod watch;

pub use self::consul::{Consul, Rights};
pub use self::registry::{NewSources, Sources};
pub use self::sink::Sink;
pub use self::traits::Source;
