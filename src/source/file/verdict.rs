//! When to read a file, and whether to believe what was read. Pure: the time is handed in.

use std::time::Duration;

use tokio::time::Instant;

use super::read::Reading;
use super::wire::Touch;

/// After a writer has closed the file, for saves that take several steps.
const QUIET: Duration = Duration::from_millis(20);
/// The longest that a run of finished saves puts off a read.
pub const MOST_QUIET: Duration = Duration::from_millis(250);
/// After a write by someone who keeps the file open.
const OPEN_QUIET: Duration = Duration::from_secs(5);
/// How long a file must stay empty, absent or unreadable. Editors and deploy tools pass through all three.
const DOUBT: Duration = Duration::from_secs(2);
/// Between reads where there are no events.
pub const POLL: Duration = Duration::from_secs(2);
/// How long a change that no event announced must hold still.
const CONFIRM: Duration = Duration::from_millis(500);
/// A one-off render asks for events only if it lasts this long, since closing inotify takes longer than rendering.
const LATE_START: Duration = Duration::from_millis(250);

pub struct Verdict {
    due: Option<Instant>,
    /// Since when events have been putting off the read.
    stirred_since: Option<Instant>,
    is_open: bool,
    wants_events: bool,
    had_events: bool,
    delivered: Option<Reading>,
    /// To be believed if the next read finds the same.
    suspect: Option<Reading>,
}

impl Verdict {
    pub fn new(now: Instant, once: bool) -> Self {
        Self {
            due: Some(now),
            stirred_since: None,
            is_open: false,
            wants_events: !once,
            had_events: false,
            delivered: None,
            suspect: None,
        }
    }

    pub fn due(&self) -> Option<Instant> {
        self.due
    }

    pub fn wants_events(&self) -> bool {
        self.wants_events
    }

    pub fn touched(&mut self, now: Instant, touch: Touch) {
        self.suspect = None;
        self.is_open = touch == Touch::Writing || (self.is_open && touch == Touch::Other);
        self.due = Some(if self.is_open {
            self.stirred_since = None;
            now + OPEN_QUIET
        } else {
            (now + QUIET).min(*self.stirred_since.get_or_insert(now) + MOST_QUIET)
        });
    }

    /// Returns the reading if it is news. `meanwhile` is what touched the file while it was being read.
    pub fn looked(
        &mut self,
        now: Instant,
        found: Reading,
        has_events: bool,
        meanwhile: Option<Touch>,
    ) -> Option<Reading> {
        let announced = std::mem::replace(&mut self.had_events, has_events) && has_events;
        let pause = if std::mem::replace(&mut self.wants_events, true) { POLL } else { LATE_START };
        let confirmed = self.suspect.take().is_some_and(|suspect| suspect == found);
        self.due = (!has_events).then(|| now + pause);
        self.stirred_since = None;
        self.is_open = false;
        if let Some(touch) = meanwhile {
            self.touched(now, touch);
            // A file that never rests must still get a first answer.
            if self.delivered.is_some() {
                return None;
            }
        }
        let doubt = match (&self.delivered, &found) {
            (Some(delivered), _) if *delivered == found => return None,
            (None, _) => None,
            _ if confirmed => None,
            (_, Reading::Text(bytes)) if !bytes.is_empty() => (!announced).then_some(CONFIRM),
            _ => Some(DOUBT),
        };
        if let Some(doubt) = doubt {
            self.suspect = Some(found);
            self.due = Some(now + doubt);
            return None;
        }
        self.delivered = Some(found.clone());
        Some(found)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn text(text: &'static str) -> Reading {
        Reading::Text(text.into())
    }

    /// A file that has delivered "old".
    fn started(has_events: bool) -> (Instant, Verdict) {
        let now = Instant::now();
        let mut verdict = Verdict::new(now, false);
        assert_eq!(verdict.looked(now, text("old"), has_events, None), Some(text("old")));
        (now, verdict)
    }

    #[test]
    fn a_file_with_events_is_not_read_at_rest() {
        assert_eq!(started(true).1.due(), None);
    }

    #[test]
    fn an_open_file_is_read_once_it_is_closed_or_long_quiet() {
        let (now, mut verdict) = started(true);
        verdict.touched(now, Touch::Writing);
        verdict.touched(now, Touch::Other);
        assert_eq!(verdict.due(), Some(now + OPEN_QUIET));
        verdict.touched(now + POLL, Touch::Finished);
        assert_eq!(verdict.due(), Some(now + POLL + QUIET));
        assert_eq!(verdict.looked(now + POLL + QUIET, text("new"), true, None), Some(text("new")));
    }

    #[test]
    fn endless_saves_do_not_put_off_the_read_for_ever() {
        let (now, mut verdict) = started(true);
        (0..25).for_each(|step| verdict.touched(now + QUIET / 2 * step, Touch::Finished));
        assert_eq!(verdict.due(), Some(now + MOST_QUIET));
    }

    #[test]
    fn a_read_that_a_write_crossed_is_thrown_away() {
        let (now, mut verdict) = started(true);
        assert_eq!(verdict.looked(now, text("ne"), true, Some(Touch::Writing)), None);
        assert_eq!(verdict.due(), Some(now + OPEN_QUIET));
    }

    #[test]
    fn a_file_that_turns_empty_absent_or_unreadable_is_believed_only_if_it_stays_so() {
        for lost in [text(""), Reading::Absent, Reading::Fault("denied".into())] {
            let (now, mut verdict) = started(true);
            assert_eq!(verdict.looked(now, lost.clone(), true, None), None);
            verdict.touched(now, Touch::Finished);
            assert_eq!(verdict.looked(now, lost.clone(), true, None), None);
            assert_eq!(verdict.due(), Some(now + DOUBT));
            assert_eq!(verdict.looked(now + DOUBT, lost.clone(), true, None), Some(lost));
            assert_eq!(verdict.looked(now + DOUBT, text("old"), true, None), Some(text("old")));
        }
    }

    #[test]
    fn without_events_a_change_must_be_seen_twice() {
        let (now, mut verdict) = started(false);
        assert_eq!(verdict.due(), Some(now + POLL));
        assert_eq!(verdict.looked(now, text("ne"), false, None), None);
        assert_eq!(verdict.looked(now, text("new"), false, None), None);
        assert_eq!(verdict.looked(now, text("new"), false, None), Some(text("new")));
        assert_eq!(verdict.due(), Some(now + POLL));
    }

    #[test]
    fn a_one_off_render_asks_for_events_only_if_it_lasts() {
        let now = Instant::now();
        let mut verdict = Verdict::new(now, true);
        assert!(!verdict.wants_events());
        assert_eq!(verdict.looked(now, Reading::Absent, false, None), Some(Reading::Absent));
        assert_eq!((verdict.wants_events(), verdict.due()), (true, Some(now + LATE_START)));
    }
}
