//! The values that a template computes with. They keep their Go types, since printing and comparing depend on them.

mod args;
mod collections;
mod meter;
mod record;
mod string;
mod types;

pub use meter::Meter;
pub use record::Record;
pub(crate) use record::record;
pub use string::{Str, push_char, runes};
pub use types::{Args, Key, List, Map, Object, Value, Width};
