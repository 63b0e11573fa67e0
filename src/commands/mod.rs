//! What runs once and ends.

pub mod check;
pub mod convert;
pub mod demo;
