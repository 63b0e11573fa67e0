//! The fault for a word that the language does not have.

use crate::template::go::lang::GoFault;

pub fn unknown(what: &str, name: &str, known: &str) -> GoFault {
    GoFault::new(format!("there is no such {what}")).detail(format_args!("{name:?} is not among {known}"))
}
