//! Destinations on disk. Everything here blocks, so the daemon calls it on a worker thread.
//!
//! A commit has two halves. [`stage`] does all that is likely to fail, and touches no destination.
//! [`Staged::publish`] then puts the files in place.

mod access;
mod claim;
mod diff;
mod error;
mod issued;
mod items;
mod nofollow;
mod opened;
mod owed;
mod place;
mod preview;
mod publish;
mod stage;
mod stamp;
#[cfg(test)]
mod tests;
mod trial;
mod write;

pub use access::UMASK;
pub use claim::{Claim, Claims, claim_again, claim_all, release};
pub use diff::diff;
pub use error::Error;
pub use issued::issue_paths;
pub use items::item_names;
pub use opened::OpenWatch;
pub use owed::{clear_owed, is_owed};
#[cfg(test)]
pub use place::Naming;
pub use place::{for_writing, is_staged_here, is_stream, is_unnamed_pipe, resolve};
pub use preview::{PREVIEW_HELPER, Preview, serve_preview};
pub use publish::{Changes, Published, Staged};
pub use stage::{CommitPart, stage};
pub use stamp::Stamps;
pub use write::open_to_append;

pub(super) use claim::claim_file;
pub(super) use error::Doing;
pub(super) use nofollow::rename;
pub(super) use write::{create_folders, overwrite, replace_private, sync_folder};
