//! The model's answers in the shapes that consul-template gives them: the same types, fields and order.

pub mod documents;
mod listings;
mod methods;
pub mod secrets;
pub mod variables;

pub use listings::{KEY_PAIR, KeyPair, catalog, nodes};
pub use methods::method;
