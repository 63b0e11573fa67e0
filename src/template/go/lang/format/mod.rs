//! Prints values as Go's `fmt` does.

mod number;
mod print;
mod printer;
mod printf;
mod quote;

pub use number::{float_text, push_decimal, small_whole};
pub use print::{print, println, show, to_str};
pub use printer::{Printer, Spec};
pub use printf::{printf, printf_with};
pub use quote::{is_printable, quote};
