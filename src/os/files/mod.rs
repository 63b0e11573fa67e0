//! Destinations on disk. Everything here blocks, so the daemon calls it on a worker thread.
//!
//! A commit has two halves. [`stage`] does all that is likely to fail, and touches no destination.
//! [`Staged::publish`] then puts the files in place.

mod access;
mod claim;
mod diff;
mod error;
mod items;
mod owed;
mod place;
mod preview;
mod publish;
mod stage;
mod stamp;
#[cfg(test)]
mod tests;
mod write;

pub use claim::{Claim, claim_all};
pub use diff::diff;
pub use error::Error;
pub use owed::{clear_owed, is_owed};
pub use place::{is_stream, is_unnamed_pipe, resolve};
pub use preview::{Changes, Preview};
pub use publish::Staged;
pub use stage::stage;
pub use stamp::Stamps;

pub(super) use claim::claim_file;
pub(super) use error::Doing;
pub(super) use write::{create_folders, replace_private, sync_folder};
