//! The words that every other layer shares: queries, their answers, and instances.

mod answer;
mod binary;
mod collect;
pub mod consul;
mod instance;
mod labels;
pub mod mask;
pub mod nomad;
mod pacer;
mod query;
mod secrecy;
mod selection;
mod task;
pub mod text;
pub mod vault;

pub use answer::{Answer, Listed, Pair, Snapshot, Update};
pub use collect::CollectSorted;
pub use instance::{Instance, Origin};
pub use labels::Labels;
pub use pacer::Pacer;
pub use query::{Query, Server};
pub use secrecy::{LocalText, Secrecy};
pub use selection::{Floor, Selection, Status, StatusSet};
pub use task::{ExternalRun, Moment, Reply, RunState, SpawnId, SupervisorEvent, SupervisorRequest, TaskEvent};

/// Environment variables, by name.
pub type Vars = std::collections::BTreeMap<String, String>;

/// Names one watch of one query. Never reused, so a late answer can't be taken for a newer watch's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct WatchId(pub u64);
