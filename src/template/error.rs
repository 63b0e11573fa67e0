//! Why a template gave no output.

use std::fmt;

use crate::model::text;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(Box<Parts>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Parts {
    mistake: bool,
    file: String,
    position: Option<(usize, usize)>,
    cause: String,
    redacted_cause: Option<String>,
    detail: Option<String>,
    excerpt: String,
}

impl Error {
    /// A fault in the template's own text, which no data could mend.
    pub fn mistake(file: impl Into<String>, cause: impl Into<String>) -> Self {
        let mut error = Self::at_run_time(file, cause);
        error.0.mistake = true;
        error
    }

    /// A fault that depends on the data. `cause` must quote none of it: see [`Error::with_detail`].
    pub fn at_run_time(file: impl Into<String>, cause: impl Into<String>) -> Self {
        let (file, cause) = (file.into(), cause.into());
        let (redacted_cause, detail, excerpt) = Default::default();
        Self(Box::new(Parts { mistake: false, file, position: None, cause, redacted_cause, detail, excerpt }))
    }

    /// Places the error in the template's `source`. Lines and columns count from 1.
    pub fn at(mut self, source: &str, line: usize, column: usize) -> Self {
        self.0.position = Some((line, column));
        self.0.excerpt = text::excerpt(source, line, column);
        self
    }

    /// Adds text that may quote data. It is withheld if the pass has read a secret.
    pub fn with_detail(mut self, detail: impl Into<String>) -> Self {
        self.0.detail = Some(detail.into());
        self
    }

    /// For a cause that does quote data: what is said in its place if the pass has read a secret.
    pub(super) fn redacted_as(mut self, cause: String) -> Self {
        self.0.redacted_cause = Some(cause);
        self
    }

    /// Adds lines that may quote data, after any detail.
    pub(super) fn with_more_detail(mut self, lines: &str) -> Self {
        let detail = self.0.detail.take().map_or_else(String::new, |detail| detail + "; ");
        self.with_detail(detail + lines)
    }

    pub fn is_mistake(&self) -> bool {
        self.0.mistake
    }

    /// For a pass that has read something which may not be shown.
    pub(super) fn without_data(mut self) -> Self {
        if let Some(cause) = self.0.redacted_cause.take() {
            self.0.cause = cause;
        }
        if let Some(detail) = &mut self.0.detail {
            "details withheld, as the template reads a secret or a local file".clone_into(detail);
        }
        self
    }

    /// The place and the cause, with nothing that quotes data or the template's text.
    pub fn without_values(&self) -> Self {
        let mut error = self.clone().without_data();
        (error.0.detail, error.0.excerpt) = Default::default();
        error
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Parts { file, position, cause, detail, excerpt, .. } = &*self.0;
        f.write_str(file)?;
        if let Some((line, column)) = position {
            write!(f, ":{line}:{column}")?;
        }
        write!(f, ": {cause}")?;
        if let Some(detail) = detail {
            write!(f, ": {detail}")?;
        }
        if excerpt.is_empty() { Ok(()) } else { write!(f, "\n{excerpt}") }
    }
}
