//! The limits that keep any template, on any data, from exhausting the stack, the memory or the operator's patience.

use super::{GoFault, Result};
use crate::template::MAX_OUTPUT;

pub const MAX_SOURCE: usize = 8 << 20;
/// Blocks and parentheses inside one another, in the text.
pub const MAX_NESTING: usize = 200;
/// Blocks, parentheses and template calls inside one another, while running.
pub const MAX_DEPTH: usize = 5_000;
/// Lists and maps inside one another, wherever a value is walked. A value that holds itself ends here too.
pub const MAX_VALUE_DEPTH: usize = 500;
pub const MAX_STEPS: usize = 50_000_000;
pub const MAX_ITEMS: usize = 2_000_000;
/// What the values of one render may hold at a time.
pub const MAX_HELD: usize = 256 << 20;
pub const MAX_QUERIES: usize = 200_000;

/// Call it before making, or while growing, a string whose size a template controls.
pub fn check_bytes(len: usize) -> Result<()> {
    if len > MAX_OUTPUT { Err(GoFault::new("the text would be larger than 64 MiB")) } else { Ok(()) }
}

/// Call it before making, or while growing, a list whose length a template controls.
pub fn check_items(len: usize) -> Result<()> {
    if len > MAX_ITEMS { Err(GoFault::new("the list would have more than 2,000,000 items")) } else { Ok(()) }
}

/// The depth of a value's items, given its own. Call it in everything that walks a value.
pub fn deeper(depth: usize) -> Result<usize> {
    if depth >= MAX_VALUE_DEPTH {
        return Err(GoFault::new("the value is nested more than 500 deep, or holds itself"));
    }
    Ok(depth + 1)
}
