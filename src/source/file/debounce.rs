//! When to read a file, and whether what was read is stable. Pure: the time is handed in.

use std::time::Duration;

use tokio::time::Instant;

use super::read::Reading;
use crate::os::inotify::{MAX_DEBOUNCE, POLL, Touch};

/// After a writer has closed the file, for saves that take several steps.
const QUIET: Duration = Duration::from_millis(20);
/// After a write by someone who keeps the file open.
const OPEN_QUIET: Duration = Duration::from_secs(5);
/// How long a file must stay empty, absent or unreadable. Editors and deploy tools pass through all three.
const LOSS_DELAY: Duration = Duration::from_secs(2);
/// How long a change that no event announced must hold still.
const CONFIRM: Duration = Duration::from_millis(500);
/// A one-off render asks for events only if it lasts this long, since closing inotify takes longer than rendering.
const LATE_START: Duration = Duration::from_millis(250);

pub struct Debounce {
    due: Option<Instant>,
    /// Since when events have been putting off the read.
    deferred_since: Option<Instant>,
    is_open: bool,
    wants_events: bool,
    had_events: bool,
    delivered: Option<Reading>,
    /// To be delivered if the next read finds the same.
    unconfirmed: Option<Reading>,
}

impl Debounce {
    pub fn new(now: Instant, once: bool) -> Self {
        Self {
            due: Some(now),
            deferred_since: None,
            is_open: false,
            wants_events: !once,
            had_events: false,
            delivered: None,
            unconfirmed: None,
        }
    }

    pub fn due(&self) -> Option<Instant> {
        self.due
    }

    pub fn wants_events(&self) -> bool {
        self.wants_events
    }

    pub fn touched(&mut self, now: Instant, touch: Touch) {
        self.unconfirmed = None;
        self.is_open = touch == Touch::Writing || (self.is_open && touch == Touch::Other);
        self.due = Some(if self.is_open {
            self.deferred_since = None;
            now + OPEN_QUIET
        } else {
            (now + QUIET).min(*self.deferred_since.get_or_insert(now) + MAX_DEBOUNCE)
        });
    }

    /// Returns the reading if it is new and stable. `meanwhile` is what touched the file while it was being read.
    pub fn read(
        &mut self,
        now: Instant,
        found: Reading,
        has_events: bool,
        meanwhile: Option<Touch>,
    ) -> Option<Reading> {
        let announced = std::mem::replace(&mut self.had_events, has_events) && has_events;
        let pause = if std::mem::replace(&mut self.wants_events, true) { POLL } else { LATE_START };
        let confirmed = self.unconfirmed.take().is_some_and(|unconfirmed| unconfirmed == found);
        self.due = (!has_events).then(|| now + pause);
        self.deferred_since = None;
        self.is_open = false;
        if let Some(touch) = meanwhile {
            self.touched(now, touch);
            // A file that never rests must still get a first answer.
            if self.delivered.is_some() {
                return None;
            }
        }
        let delay = match (&self.delivered, &found) {
            (Some(delivered), _) if *delivered == found => return None,
            (None, _) => None,
            _ if confirmed => None,
            (_, Reading::Text { bytes, .. }) if !bytes.is_empty() => (!announced).then_some(CONFIRM),
            _ => Some(LOSS_DELAY),
        };
        if let Some(delay) = delay {
            self.unconfirmed = Some(found);
            self.due = Some(now + delay);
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
        Reading::Text { bytes: text.into(), closed: None }
    }

    /// A file that has delivered "old".
    fn started(has_events: bool) -> (Instant, Debounce) {
        let now = Instant::now();
        let mut debounce = Debounce::new(now, false);
        assert_eq!(debounce.read(now, text("old"), has_events, None), Some(text("old")));
        (now, debounce)
    }

    #[test]
    fn a_file_with_events_is_not_read_at_rest() {
        assert_eq!(started(true).1.due(), None);
    }

    #[test]
    fn an_open_file_is_read_once_it_is_closed_or_long_quiet() {
        let (now, mut debounce) = started(true);
        debounce.touched(now, Touch::Writing);
        debounce.touched(now, Touch::Other);
        assert_eq!(debounce.due(), Some(now + OPEN_QUIET));
        debounce.touched(now + POLL, Touch::Finished);
        assert_eq!(debounce.due(), Some(now + POLL + QUIET));
        assert_eq!(debounce.read(now + POLL + QUIET, text("new"), true, None), Some(text("new")));
    }

    #[test]
    fn endless_saves_do_not_put_off_the_read_for_ever() {
        let (now, mut debounce) = started(true);
        (0..25).for_each(|step| debounce.touched(now + QUIET / 2 * step, Touch::Finished));
        assert_eq!(debounce.due(), Some(now + MAX_DEBOUNCE));
    }

    #[test]
    fn a_read_that_a_write_crossed_is_thrown_away() {
        let (now, mut debounce) = started(true);
        assert_eq!(debounce.read(now, text("ne"), true, Some(Touch::Writing)), None);
        assert_eq!(debounce.due(), Some(now + OPEN_QUIET));
    }

    #[test]
    fn a_file_that_turns_empty_absent_or_unreadable_is_believed_only_if_it_stays_so() {
        for lost in [text(""), Reading::Absent, Reading::Fault("denied".into())] {
            let (now, mut debounce) = started(true);
            assert_eq!(debounce.read(now, lost.clone(), true, None), None);
            debounce.touched(now, Touch::Finished);
            assert_eq!(debounce.read(now, lost.clone(), true, None), None);
            assert_eq!(debounce.due(), Some(now + LOSS_DELAY));
            assert_eq!(debounce.read(now + LOSS_DELAY, lost.clone(), true, None), Some(lost));
            assert_eq!(debounce.read(now + LOSS_DELAY, text("old"), true, None), Some(text("old")));
        }
    }

    #[test]
    fn without_events_a_change_must_be_seen_twice() {
        let (now, mut debounce) = started(false);
        assert_eq!(debounce.due(), Some(now + POLL));
        assert_eq!(debounce.read(now, text("ne"), false, None), None);
        assert_eq!(debounce.read(now, text("new"), false, None), None);
        assert_eq!(debounce.read(now, text("new"), false, None), Some(text("new")));
        assert_eq!(debounce.due(), Some(now + POLL));
    }

    #[test]
    fn a_one_off_render_asks_for_events_only_if_it_lasts() {
        let now = Instant::now();
        let mut debounce = Debounce::new(now, true);
        assert!(!debounce.wants_events());
        assert_eq!(debounce.read(now, Reading::Absent, false, None), Some(Reading::Absent));
        assert_eq!((debounce.wants_events(), debounce.due()), (true, Some(now + LATE_START)));
    }
}
