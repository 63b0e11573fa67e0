//! Tells the engine what is new about a watch, and nothing twice.

use std::time::Duration;

use super::Sink;
use crate::client::Fault;
use crate::model::{Answer, Update, WatchId};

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

    /// Whether `answer` is the last thing that was sent.
    pub fn is_current(&self, answer: &Answer) -> bool {
        self.fault.is_none() && self.answer.as_ref() == Some(answer)
    }

    /// Sends an answer if it is new, ends a fault, or follows an upset.
    pub fn answer(&mut self, answer: Answer, after_upset: bool) {
        if after_upset || !self.is_current(&answer) {
            (self.answer, self.fault) = (Some(answer.clone()), None);
            self.sink.send(self.id, if after_upset { Update::AfterUpset(answer) } else { Update::Answer(answer) });
        }
    }

    /// Says how long the last answer stays valid.
    pub fn expires(&self, left: Duration) {
        self.sink.send(self.id, Update::Expires(left));
    }

    /// Sends a fault unless it is the present one.
    pub fn fault(&mut self, fault: Fault) {
        if self.fault.replace(fault.clone()).as_ref() != Some(&fault) {
            let update = match fault {
                Fault::Refused(cause) => Update::Refused(cause),
                Fault::Invalid(cause) => Update::Invalid(cause),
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
