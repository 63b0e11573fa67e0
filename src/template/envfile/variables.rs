//! What a variable's name and size can be.

use super::Error;
use crate::model::Vars;
use crate::template::Pass;

/// The most that Linux passes to a program as one `NAME=value`, with its closing NUL.
pub const MAX_VARIABLE: usize = 128 << 10;
/// Linux passes 2 MiB in all by default. The rest is for the arguments and the inherited environment.
const MAX_ENVIRONMENT: usize = 1792 << 10;

/// Whether a program can be started with these variables.
pub fn check(vars: &Vars) -> Result<(), Error> {
    let size = |(name, value): &(&String, &String)| name.len() + value.len() + 2;
    for variable @ (name, value) in vars {
        if value.contains('\0') {
            return Err(Error::variable(name, "holds a NUL, which can't be passed to a program"));
        }
        if size(&variable) > MAX_VARIABLE {
            return Err(Error::variable(name, "is too large to pass to a program (over 128 KiB)"));
        }
    }
    let total: usize = vars.iter().map(|variable| size(&variable) + size_of::<usize>()).sum();
    match vars.iter().max_by_key(size) {
        Some((largest, _)) if total > MAX_ENVIRONMENT => Err(Error::too_large(largest)),
        _ => Ok(()),
    }
}

/// Whether `name` starts with a letter or `_`, and goes on with those, digits and `also`.
pub fn is_name(name: &str, also: &[char]) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || also.contains(&c))
}

/// What Nomad allows in a name beyond what a shell does.
pub const NAME_EXTRAS: &[char] = &['.', '/'];

/// Variables that start so make the dynamic linker load other code.
pub const LINKER_PREFIX: &str = "LD_";

/// For a name that comes from data. Warns of one that it does not admit.
pub fn admit_computed_name(name: &str, allowed: &[String], pass: &mut Pass) -> bool {
    if !name.starts_with(LINKER_PREFIX) || allowed.iter().any(|allowed| allowed == name) {
        return true;
    }
    let warning = |name: &str| format!("{name} is left out, as its name comes from data; --allow-name lets it through");
    pass.warn(warning(&format!("{:.200}", name.escape_debug().to_string())), warning("an LD_ variable"));
    false
}
