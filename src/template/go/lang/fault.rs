//! What goes wrong inside a template, before it is placed in the template's text.

use std::borrow::Cow;
use std::fmt::Display;

pub type Result<T, E = GoFault> = std::result::Result<T, E>;

/// The most of a detail that is kept, as it may quote a whole document.
const MAX_DETAIL: usize = 300;

#[derive(Debug)]
pub struct GoFault(pub Box<Parts>);

#[derive(Debug)]
pub struct Parts {
    pub cause: Cow<'static, str>,
    pub detail: Option<String>,
    /// A byte offset in the template.
    pub at: Option<usize>,
    pub mistake: bool,
}

impl GoFault {
    /// `cause` is always shown, so it must quote no data: that goes in [`Fault::detail`].
    pub fn new(cause: impl Into<Cow<'static, str>>) -> Self {
        Self(Box::new(Parts { cause: cause.into(), detail: None, at: None, mistake: false }))
    }

    /// A fault in the template's own text, at a byte offset.
    pub fn mistake(at: usize, cause: impl Into<Cow<'static, str>>) -> Self {
        Self(Box::new(Parts { cause: cause.into(), detail: None, at: Some(at), mistake: true }))
    }

    /// Adds text that may quote data. It is withheld if the template has read a secret.
    pub fn detail(mut self, detail: impl Display) -> Self {
        let mut detail = detail.to_string().replace(char::is_control, " ");
        if detail.len() > MAX_DETAIL {
            detail.truncate(detail.floor_char_boundary(MAX_DETAIL));
            detail.push_str("...");
        }
        self.0.detail = Some(detail);
        self
    }

    /// Places the fault, unless something nearer to its cause already has.
    pub fn at(mut self, at: usize) -> Self {
        self.0.at.get_or_insert(at);
        self
    }

    /// Like [`Fault::at`], and names the function or method that failed.
    pub fn in_call(mut self, name: &str, at: usize) -> Self {
        if self.0.at.is_none() {
            self.0.cause = format!("{name}: {}", self.0.cause).into();
        }
        self.at(at)
    }
}
