//! From a template's text to a tree in which variables, functions, fields and templates are already resolved.

mod blocks;
mod lex;
pub(super) mod literal;
mod pipelines;
mod scope;
mod tree;

pub use blocks::{Dialect, parse};
pub use literal::{parse_float, parse_integer};
pub use tree::{Arm, Body, Command, Definition, Literal, Loop, Name, Node, Part, Pipeline, Term, Tree, walk};
