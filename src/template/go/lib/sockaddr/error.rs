//! The fault for a word that the language does not have.

use crate::template::go::lang::Fault;

pub fn unknown(what: &str, name: &str, known: &str) -> Fault {
    Fault::new(format!("there is no such {what}")).detail(format_args!("{name:?} is not among {known}"))
}
