//! Tells the engine what is new about a watch, and nothing twice.

use super::{Sink, http};
use crate::model::{Answer, Update, WatchId};

/// Why there is no answer. The kinds are those of [`Update`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fault {
    Refused(String),
    Unreachable(String),
    GaveUp(String),
}

impl Fault {
    /// For an answer whose status is not a success.
    pub fn of(response: &http::Response) -> Self {
        let cause = response.complaint();
        match response.status {
            // A mistyped name says nothing about the server.
            500 if cause.contains("No path to") => Self::Refused(cause),
            408 | 429 | 500.. => Self::Unreachable(cause),
            _ => Self::Refused(cause),
        }
    }

    pub fn cause(&self) -> &str {
        let (Self::Refused(cause) | Self::Unreachable(cause) | Self::GaveUp(cause)) = self;
        cause
    }

    /// What this becomes when the retries are used up.
    pub fn give_up(&self) -> Self {
        Self::GaveUp(self.cause().to_owned())
    }
}

impl From<http::Error> for Fault {
    fn from(error: http::Error) -> Self {
        match error.kind {
            http::ErrorKind::Unsendable | http::ErrorKind::TooLarge => Self::Refused(error.to_string()),
            _ => Self::Unreachable(error.to_string()),
        }
    }
}

pub struct Reporter {
    sink: Sink,
    id: WatchId,
    answer: Option<Answer>,
    fault: Option<Fault>,
}

impl Reporter {
    pub fn new(sink: Sink, id: WatchId) -> Self {
        Self { sink, id, answer: None, fault: None }
    }

    /// The last answer that was sent.
    pub fn last(&self) -> Option<&Answer> {
        self.answer.as_ref()
    }

    /// Sends an answer if it is new, ends a fault, or follows an upset.
    pub fn answer(&mut self, answer: Answer, after_upset: bool) {
        if self.fault.take().is_some() || after_upset || self.answer.as_ref() != Some(&answer) {
            self.answer = Some(answer.clone());
            self.sink.send(self.id, if after_upset { Update::AfterUpset(answer) } else { Update::Answer(answer) });
        }
    }

    /// Sends a fault unless it is the present one.
    pub fn fault(&mut self, fault: Fault) {
        if self.fault.replace(fault.clone()).as_ref() != Some(&fault) {
            let update = match fault {
                Fault::Refused(cause) => Update::Refused(cause),
                Fault::Unreachable(cause) => Update::Unreachable(cause),
                Fault::GaveUp(cause) => Update::GaveUp(cause),
            };
            self.sink.send(self.id, update);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_news_is_sent() {
        let (sink, mut updates) = Sink::channel();
        let mut reporter = Reporter::new(sink, WatchId(1));
        for _ in 0..2 {
            reporter.answer(Answer::Absent, false);
        }
        for cause in ["a", "a", "b"] {
            reporter.fault(Fault::Refused(cause.into()));
        }
        for after_upset in [false, false, true] {
            reporter.answer(Answer::Absent, after_upset);
        }
        let sent: Vec<_> = std::iter::from_fn(|| updates.try_recv().ok()).map(|(_, update)| update).collect();
        let (answer, refused) = (Update::Answer(Answer::Absent), |cause: &str| Update::Refused(cause.into()));
        assert_eq!(sent, [answer.clone(), refused("a"), refused("b"), answer, Update::AfterUpset(Answer::Absent)]);
    }
}
