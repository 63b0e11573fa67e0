//! The language. `syntax` compiles the text once, and `run` walks the result. `value` has Go's types and `format` prints
//! them. A function sees a render only through its `Context`.

mod budget;
mod builtins;
mod call_path;
mod compare;
mod context;
mod fault;
pub mod format;
mod function;
pub mod instance;
pub mod key_cache;
pub mod limits;
pub mod origins;
pub mod run;
mod scratch;
pub mod syntax;
pub mod value;

pub use builtins::BUILTINS;
pub use context::{Caches, Context};
pub use fault::{GoFault, Result};
pub use function::{Function, Table, Trait};
pub use value::{Args, Key, List, Map, Object, Str, Value};
