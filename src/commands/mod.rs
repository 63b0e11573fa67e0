//! What runs once and ends.

pub mod ask;
pub mod check;
pub mod convert;
pub mod demo;
mod policy;
pub mod replay;
mod request;
mod survey;
mod text;
pub mod timeline;
