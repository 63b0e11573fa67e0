//! The templates: what each reads, when it is rendered, and what comes of that.

mod blocker;
mod reads;
mod schedule;
mod state;
mod table;

pub use self::blocker::{describe_wait, is_lasting};
pub use self::schedule::RenderReason;
pub use self::state::{EndedPass, Repair, TemplateState};
pub use self::table::Templates;
