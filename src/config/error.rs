//! Why there is no config, or no run.

/// Why there is no config.
#[derive(Debug)]
pub struct Mistakes {
    /// One a line.
    pub message: String,
    /// Among them is a flag whose value can't be read.
    pub in_flag: bool,
}

impl From<String> for Mistakes {
    fn from(message: String) -> Self {
        Self { message, in_flag: false }
    }
}

/// Why becalm ends before its work is done. The message has no prefix and no final newline, and never holds a token.
#[derive(Debug)]
pub enum Fatal {
    /// In the settings or a template.
    Mistake(String),
    Failure(String),
}

impl From<Mistakes> for Fatal {
    fn from(mistakes: Mistakes) -> Self {
        Self::Mistake(mistakes.message)
    }
}
