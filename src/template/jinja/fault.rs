//! What goes wrong inside a template, before it is placed in the template's text.

use minijinja::ErrorKind;

/// A fault that becalm's own code finds in a template. It travels as the source of minijinja's error.
#[derive(Clone, Debug, thiserror::Error)]
pub enum JinjaFault {
    /// `cause` quotes no data; `detail` may.
    #[error("{cause}")]
    Data { cause: String, detail: Option<String> },
    #[error("{0}")]
    Mistake(String),
    /// A fault of an included file, which already has its place.
    #[error("{0}")]
    Placed(crate::template::Error),
}

impl JinjaFault {
    pub fn new(cause: impl Into<String>) -> Self {
        Self::Data { cause: cause.into(), detail: None }
    }

    pub fn quoting(cause: impl Into<String>, detail: impl ToString) -> Self {
        Self::Data { cause: cause.into(), detail: Some(detail.to_string()) }
    }

    /// The whole text, for a fault in arguments that the template itself spells out.
    pub fn in_full(&self) -> String {
        match self {
            Self::Data { cause, detail: Some(detail) } => format!("{cause}: {detail}"),
            _ => self.to_string(),
        }
    }
}

impl From<JinjaFault> for minijinja::Error {
    fn from(fault: JinjaFault) -> Self {
        Self::from(ErrorKind::InvalidOperation).with_source(fault)
    }
}

pub fn too_large() -> JinjaFault {
    JinjaFault::new("the template builds a value or writes output of over 64 MiB")
}

pub fn not_text() -> JinjaFault {
    JinjaFault::new("a value is not UTF-8 text; encode it, as with b64encode")
}
