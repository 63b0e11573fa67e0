//! Blocking queries on Consul or Nomad, within a connection budget.
//!
//! A [`Subscription`] blocks on a connection of its own while the budget has room. Otherwise it fetches when a hint
//! asks it to, and in a paced sweep. Its decisions are in [`state`], which is pure.

mod clock;
mod failures;
mod permits;
mod refetch;
mod reply;
mod state;
mod subscription;
mod throttle;
mod watcher;

pub use self::clock::{now, sleep_until};
pub use self::permits::Permit;
pub use self::refetch::{Deferral, Refetch, Staleness};
pub use self::reply::Reply;
pub use self::state::{ReadOptions, WatchKind};
pub use self::subscription::{Fresh, IndexOf, Subscription};
pub use self::watcher::Watcher;
