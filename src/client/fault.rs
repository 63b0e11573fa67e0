//! What a failed request means for the query that made it.

use super::error::{Error, ErrorKind};
use super::message::Response;

/// Why there is no answer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fault {
    Refused(String),
    /// A refusal of the query itself, which a later try is not expected to get past.
    Invalid(String),
    Unreachable(String),
    GaveUp(String),
}

impl Fault {
    /// For an answer whose status is not a success.
    pub fn of(response: &Response) -> Self {
        let cause = response.complaint();
        match response.status {
            // A mistyped name says nothing about the server.
            500 if response.says("No path to") => Self::Invalid(cause),
            400 | 405 | 414 => Self::Invalid(cause),
            408 | 429 | 500.. => Self::Unreachable(cause),
            _ => Self::Refused(cause),
        }
    }

    pub fn cause(&self) -> &str {
        let (Self::Refused(cause) | Self::Invalid(cause) | Self::Unreachable(cause) | Self::GaveUp(cause)) = self;
        cause
    }

    /// What this becomes when the retries are used up.
    pub fn give_up(&self) -> Self {
        Self::GaveUp(self.cause().to_owned())
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        match error.kind {
            ErrorKind::BadPath => Self::Invalid(error.to_string()),
            ErrorKind::Unsendable | ErrorKind::TooLarge => Self::Refused(error.to_string()),
            _ => Self::Unreachable(error.to_string()),
        }
    }
}
