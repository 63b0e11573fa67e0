//! What a running becalm says of itself, at `--listen` and at the control socket.

mod control;
mod digest;
mod history;
mod listener;
mod metrics;
mod record;
mod routes;
pub mod socket;

pub use control::{ControlCall, ControlReply, PlanRecord, Plans, Verb};
pub use history::{History, Why};
pub use listener::Listener;
pub use record::{Absorbed, GenerationRecord};
pub use routes::{ListenerAccess, Question, serve};
