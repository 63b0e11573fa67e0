//! Jinja templates, run by minijinja.

mod call;
mod checks;
mod compare;
mod convert;
mod encode;
mod env_values;
mod environment;
mod fault;
mod files;
mod filters;
mod fuel;
mod inspect;
mod lint;
mod lookups;
mod loops;
mod methods;
mod names;
mod objects;
mod patterns;
mod program;
mod report;
mod reuse;
mod scan;
mod session;
mod shared;
mod sink;
mod source;
mod structured;
#[cfg(test)]
mod tests;
mod types;
mod unknown;
mod values;

pub use program::Program;
