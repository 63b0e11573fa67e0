//! Jinja templates, run by minijinja.

mod call;
mod convert;
mod encode;
mod env_values;
mod environment;
mod fault;
mod files;
mod filters;
mod inspect;
mod lookups;
mod methods;
mod names;
mod objects;
mod patterns;
mod program;
mod report;
mod scan;
mod session;
mod shared;
mod sink;
mod source;
mod structured;
#[cfg(test)]
mod tests;
mod unknown;
mod values;

pub use program::Program;
