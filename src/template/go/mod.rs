//! Go templates: the language of Go's `text/template` in `lang`, and consul-template's functions in `lib`.

mod env;
mod fields;
mod inspect;
mod lang;
mod lib;
mod program;
mod source;
#[cfg(test)]
mod tests;

pub use program::{NOT_JINJA, Program};
