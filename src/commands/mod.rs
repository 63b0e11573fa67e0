//! What runs once and ends.

pub mod ask;
pub mod check;
pub mod convert;
pub mod demo;
mod policy;
mod text;
