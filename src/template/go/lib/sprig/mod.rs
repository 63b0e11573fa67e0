//! The `sprig_` functions: the part of the Sprig library that consul-template offers.
//!
//! Many come in pairs, such as `first` and `mustFirst`. Where both fail the template on bad input, they are one
//! function here.

mod cases;
mod certificates;
mod convert;
mod crypto;
mod dates;
mod dicts;
mod encoding;
mod keys;
mod lists;
mod numbers;
mod paths;
mod patterns;
mod semver;
mod strings;
mod urls;
mod values;
mod x509;

use crate::template::go::lang::Function;

pub const TABLES: &[&[Function]] = &[
    cases::FUNCTIONS,
    certificates::FUNCTIONS,
    crypto::FUNCTIONS,
    dates::FUNCTIONS,
    dicts::FUNCTIONS,
    encoding::FUNCTIONS,
    lists::FUNCTIONS,
    numbers::FUNCTIONS,
    paths::FUNCTIONS,
    patterns::FUNCTIONS,
    semver::FUNCTIONS,
    strings::FUNCTIONS,
    urls::FUNCTIONS,
    values::FUNCTIONS,
];
