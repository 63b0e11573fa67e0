//! Settings as they were written. Variables, files and flags all become entries of one list, where later wins.

use std::fmt;
use std::sync::Arc;

/// One key and its value. A key may repeat.
#[derive(Clone)]
pub struct Entry {
    pub key: String,
    pub value: Value,
    pub origin: Origin,
}

/// It has no `Debug` form, as it may be a token.
#[derive(Clone)]
pub enum Value {
    Null,
    Bool(bool),
    /// As it was written, since the base of a file mode matters.
    Number(String),
    Text(String),
    List(Vec<Value>),
    Block(Vec<Entry>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    Variable(&'static str),
    File {
        name: Arc<str>,
        line: usize,
    },
    /// With its dashes.
    Flag(String),
}

impl Entry {
    /// `value` inside the blocks that `path` names, as in `consul.ssl.verify`.
    pub fn nested(path: &str, value: Value, origin: Origin) -> Self {
        match path.split_once('.') {
            Some((key, rest)) => {
                let inner = Self::nested(rest, value, origin.clone());
                Self { key: key.to_owned(), value: Value::Block(vec![inner]), origin }
            }
            None => Self { key: path.to_owned(), value, origin },
        }
    }

    pub fn is(&self, key: &str) -> bool {
        self.key.eq_ignore_ascii_case(key)
    }
}

impl Value {
    /// A single value as text, so that `8500` and `"8500"` mean the same.
    pub fn scalar(&self) -> Result<&str, String> {
        match self {
            Self::Text(text) | Self::Number(text) => Ok(text),
            Self::Bool(on) => Ok(if *on { "true" } else { "false" }),
            Self::Null => Ok(""),
            Self::List(_) => Err("takes one value, not a list".to_owned()),
            Self::Block(_) => Err("takes a value, not a block".to_owned()),
        }
    }

    pub fn is_blank(&self) -> bool {
        self.scalar().is_ok_and(str::is_empty)
    }
}

impl Origin {
    /// Flags outrank files, and files outrank variables.
    pub fn rank(&self) -> u8 {
        match self {
            Self::Variable(_) => 0,
            Self::File { .. } => 1,
            Self::Flag(_) => 2,
        }
    }

    pub fn is_variable(&self) -> bool {
        matches!(self, Self::Variable(_))
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Variable(name) => f.write_str(name),
            Self::File { name, line } => write!(f, "{name}:{line}"),
            Self::Flag(name) => f.write_str(name),
        }
    }
}
