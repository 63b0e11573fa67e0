//! Env files: reading them, and writing them for each kind of reader.

mod read;
#[cfg(test)]
mod tests;
mod write;

use bytes::Bytes;

pub use read::{Line, Piece, lines, parse};
pub use write::write;

use super::Output;
use crate::config::{self, EnvFormat};
use crate::model::Vars;

/// The most that Linux passes to a program as one `NAME=value`, with its closing NUL.
const MAX_VARIABLE: usize = 128 << 10;
/// Linux passes 2 MiB in all by default. The rest is for the arguments and the inherited environment.
const MAX_ENVIRONMENT: usize = 1792 << 10;

/// Never holds a value.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("line {line}: {fault}")]
    Line { line: usize, fault: Fault },
    #[error("variable {name} {cause}")]
    Variable { name: String, cause: &'static str },
    #[error("the variables are too large to pass to a program (over 1,792 KiB in all); the largest is {largest}")]
    TooLarge { largest: String },
}

/// What is wrong with a line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("expected NAME=value")]
    NoAssignment,
    #[error("expected NAME=value; an interpolated value is data, and is read as lines only with `| safe`")]
    DataAsLine,
    #[error("a name must start with a letter or _, and hold only letters, digits, _, . and /")]
    Name,
    #[error("a computed name must start with a letter or _, and hold only letters, digits, _, . and /")]
    ComputedName,
    #[error("a {0} is not closed on this line")]
    OpenQuote(char),
    #[error(r#"inside double quotes, a backslash must start one of \" \\ \/ \b \f \n \r \t \uXXXX"#)]
    Escape,
    #[error(r#"a tab or other control character must be written as an escape in double quotes, such as "\t""#)]
    Control,
    #[error("the text is not UTF-8")]
    Encoding,
    #[error("lines must end in LF or CRLF, not in CR alone")]
    LineEnds,
    #[error("an env file can have at most a million lines")]
    TooMany,
}

/// The output of an env template whose text is an env file as it stands.
pub(super) fn from_text(spec: &config::Template, text: Bytes) -> Result<Output, Error> {
    let vars = parse(&text)?;
    match spec.env.unwrap_or_default() {
        EnvFormat::Dotenv => Ok(Output::env(text, vars)),
        format => Ok(Output::env(write(&vars, format)?, vars)),
    }
}

/// The output of an env template whose values were kept apart from its text. Dotenv keeps the order and the comments.
pub(super) fn from_lines(spec: &config::Template, lines: Vec<Line>) -> Result<Output, Error> {
    let format = spec.env.unwrap_or_default();
    // With no file to write, the limits of those who read one don't apply.
    let dotenv = (format == EnvFormat::Dotenv).then(|| write::dotenv(&lines, spec.destination.is_some()));
    let vars = collect(lines)?;
    Ok(Output::env(dotenv.unwrap_or_else(|| write(&vars, format))?, vars))
}

/// The last of a name wins.
fn collect(lines: Vec<Line>) -> Result<Vars, Error> {
    let mut vars = Vars::new();
    vars.extend(lines.into_iter().filter_map(|line| line.variable));
    check(&vars)?;
    Ok(vars)
}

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
        Some((largest, _)) if total > MAX_ENVIRONMENT => Err(Error::TooLarge { largest: shorten(largest) }),
        _ => Ok(()),
    }
}

impl Error {
    fn variable(name: &str, cause: &'static str) -> Self {
        Self::Variable { name: shorten(name), cause }
    }

    /// As a fault in the output of the template `file`.
    pub(super) fn in_template(&self, file: &str) -> super::Error {
        match self {
            Self::Line { line, fault } => {
                super::Error::at_run_time(file, format!("line {line} of the output: {fault}"))
            }
            _ => super::Error::at_run_time(file, self.to_string()),
        }
    }
}

fn shorten(name: &str) -> String {
    name.chars().take(200).flat_map(char::escape_debug).collect()
}

/// Whether `name` starts with a letter or `_`, and goes on with those, digits and `also`.
fn is_name(name: &str, also: &[char]) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || also.contains(&c))
}

/// What Nomad allows in a name beyond what a shell does.
const NAME_EXTRAS: &[char] = &['.', '/'];
