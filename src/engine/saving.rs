//! Takes from the engine what the next run should have.

use super::pin::{KeptState, PinReason};
use super::state::EngineState;
use super::stored::{StoredPin, StoredState};
use super::template::TemplateState;
use super::time::Time;

pub fn memory(state: &EngineState, now: Time) -> StoredState {
    let mut stored =
        StoredState { generations: state.targets.counters(), pins: pins(state, now), ..state.watches.stored(now) };
    for template in state.templates.values() {
        let picks = template.picks(template.effective());
        if !picks.is_empty() {
            stored.picks.insert(template.spec.place(), (**picks).clone());
        }
    }
    stored
}

/// Those that a later becalm could not work out again from the data.
pub fn pins(state: &EngineState, now: Time) -> Vec<StoredPin> {
    let mut stored = Vec::new();
    for target in state.targets.iter() {
        for pin in target.pins.iter() {
            let places = match &pin.reason {
                PinReason::Paused { .. } | PinReason::Pinned { .. } | PinReason::Crashed => target.group.places.clone(),
                PinReason::Kept { state: KeptState::Needed | KeptState::Lapsed, .. } => {
                    pin.answers.iter().filter_map(|pinned| pinned.place.clone()).collect()
                }
                _ => continue,
            };
            stored.push(StoredPin {
                places,
                target: target.group.name.clone(),
                reason: pin.reason.as_stored(),
                until: pin.until.map(|until| until.saturating_sub(now)),
                generation: pin.generation,
                answers: pin.lasting_answers(target.templates(&state.templates).filter_map(TemplateState::live)),
                refused: if pin.reason.is_pause_or_rollback() {
                    target.pins.doubts.refused().cloned().collect()
                } else {
                    Vec::new()
                },
            });
        }
    }
    stored
}
