//! Why text is no env file, or variables can't be passed on.

/// Never holds a value.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("line {line}: {fault}")]
    Line { line: usize, fault: LineFault },
    #[error("variable {name} {cause}")]
    Variable { name: String, cause: &'static str },
    #[error("the variables are too large to pass to a program (over 1,792 KiB in all); the largest is {largest}")]
    TooLarge { largest: String },
}

/// What is wrong with a line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LineFault {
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

impl Error {
    pub(super) fn variable(name: &str, cause: &'static str) -> Self {
        Self::Variable { name: shorten(name), cause }
    }

    pub(super) fn too_large(largest: &str) -> Self {
        Self::TooLarge { largest: shorten(largest) }
    }

    /// The message, with a variable's name left out unless `is_public` is true of it.
    pub fn redacted(&self, is_public: impl Fn(&str) -> bool) -> String {
        const WITHHELD: &str = "(name withheld, as it may come from a secret)";
        match self {
            Self::Variable { name, cause } if !is_public(name) => Self::variable(WITHHELD, cause).to_string(),
            Self::TooLarge { largest } if !is_public(largest) => Self::too_large(WITHHELD).to_string(),
            _ => self.to_string(),
        }
    }
}

fn shorten(name: &str) -> String {
    name.chars().take(200).flat_map(char::escape_debug).collect()
}
