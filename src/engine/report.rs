//! Makes the status from the engine's state.

use super::cause::Detail;
use super::damp::Reason;
use super::pin::{KeptState, Pin, PinReason};
use super::state::EngineState;
use super::status::{Held, HoldStatus, PinStatus, QueryStatus, Status, TargetStatus, seconds};
use super::time::Time;
use super::watch::{View, Watch, WatchFault};
use crate::model::Answer;

pub fn status(state: &EngineState, ready: bool, now: Time, detail: Detail) -> Status {
    let views = state.watches.iter().flat_map(|(_, watch)| watch.views.iter().map(move |view| (watch, view)));
    let mut queries: Vec<_> = views.map(|(watch, view)| query_status(watch, view, now)).collect();
    queries.sort_by_cached_key(|it| it.query.clone());
    Status {
        version: 1,
        ready,
        uptime_seconds: seconds(now),
        task: state.task.as_ref().map(|task| task.status(now)),
        targets: (0..state.targets.len()).map(|index| target_status(state, index, now, detail)).collect(),
        queries,
        refused: Vec::new(),
        share: None,
        agent: None,
    }
}

pub fn target_status(state: &EngineState, index: usize, now: Time, detail: Detail) -> TargetStatus {
    let (target, commands) = (&state.targets[index], state.commands.of(index));
    let templates = target.templates(&state.templates);
    let task = if target.group.is_main { state.task.as_ref() } else { None };
    let mut waiting_for: Vec<_> =
        templates.clone().flat_map(|template| template.blocker.lacks(&state.watches)).collect();
    waiting_for.extend(target.env_error.iter().map(ToString::to_string));
    let siblings =
        target.barrier.iter().flat_map(|barrier| &barrier.templates).filter_map(|id| state.templates.get(id));
    waiting_for.extend(siblings.map(|template| format!("{} to be written", template.spec.place())));

    let mut errors = Vec::new();
    for error in templates.clone().filter_map(|template| template.blocker.error.as_ref()) {
        errors.push(if detail == Detail::Values { error.to_string() } else { error.without_values().to_string() });
    }
    let pin_failure = target.pins.whole.as_ref().and_then(|_| target.failure());
    if let Some(error) = target.commit_error().map(ToString::to_string).or_else(|| pin_failure.clone()) {
        // What a validator has printed follows the first line.
        errors.push(match error.split_once(":\n") {
            Some((headline, _)) if detail == Detail::NamesOnly => headline.to_owned(),
            _ => error,
        });
    }
    let before_actions = errors.len();
    errors.extend(commands.clone().filter_map(|it| Some(format!("`{}` {}", it.command, it.failure.as_ref()?))));
    errors.extend(task.and_then(|task| task.fault()));
    let owed_commands: Vec<_> = commands.filter(|it| !it.is_idle()).map(|it| it.command.to_string()).collect();

    let age_seconds = |pin: &Pin| seconds(now.saturating_sub(pin.since));
    let seconds_left = |pin: &Pin| pin.until.map(|until| seconds(until.saturating_sub(now)));
    let hold = target.pins.hold().filter(|pin| pin.reason.is_pause_or_rollback());
    let hold = hold.map(|pin| {
        let is_done = pin.is_applied
            && owed_commands.is_empty()
            && task.is_none_or(|it| it.is_running() && it.status(now).current);
        let has_failed = pin_failure.is_some() || pin.is_applied && errors.len() > before_actions;
        let progress = if is_done {
            "done"
        } else if has_failed {
            "failed"
        } else {
            "pending"
        };
        HoldStatus {
            paused_by: pin.reason.by().map(str::to_owned),
            rolled_back_to: pin.generation,
            age_seconds: age_seconds(pin),
            seconds_left: seconds_left(pin),
            progress: progress.to_owned(),
        }
    });
    let (mut kept, mut pins) = (Vec::new(), Vec::new());
    for pin in &target.pins.single {
        match (&pin.reason, pin.query()) {
            (PinReason::Kept { state: KeptState::Needed, description, .. }, _) => kept.extend(description.clone()),
            (PinReason::Pinned { by }, Some(query)) => pins.push(PinStatus {
                query: query.to_string(),
                by: by.clone(),
                generation: pin.generation,
                age_seconds: age_seconds(pin),
                seconds_left: seconds_left(pin),
            }),
            _ => {}
        }
    }
    if target.pins.whole.as_ref().is_some_and(|pin| pin.generation.is_none()) {
        kept.extend(target.pins.doubts.refused().map(|(query, _)| format!("{query}, whose new value fails")));
    }
    let name = match () {
        () if target.pins.is_paused() => "paused",
        () if hold.is_some() => "behind",
        () if !errors.is_empty() => "failing",
        () if templates.clone().any(|template| template.schedule.is_slow(now)) => "rendering",
        () if target.is_committing() => "committing",
        () if target.settles_at().is_some() => "settling",
        () if !waiting_for.is_empty() || !target.started => "waiting",
        () => "current",
    };
    TargetStatus {
        name: target.group.name.clone(),
        generation: target.started.then_some(target.generation),
        state: name.to_owned(),
        templates: templates.map(|template| template.spec.name()).collect(),
        destinations: target.group.places.clone(),
        waiting_for,
        errors,
        owed_commands,
        kept,
        pins,
        hold,
        digest: None,
    }
}

pub fn query_status(watch: &Watch, view: &View, now: Time) -> QueryStatus {
    let state = match (&watch.fault, &view.answer) {
        (Some(WatchFault::Refused(_)), _) => "refused",
        _ if watch.from_store => "stored",
        (Some(WatchFault::Unreachable(_)), _) => "unreachable",
        _ if watch.is_doubted() => "doubted",
        (None, None) => "waiting",
        (None, Some(Answer::Absent)) => "absent",
        (None, Some(_)) => "fresh",
    };
    let held = watch.holds(view, now).into_iter().map(|(instance, reason, left)| {
        let reason = match reason {
            Reason::Rising => "rising",
            Reason::Flapping => "flapping",
            Reason::Falling(_) => "falling",
            Reason::Missing => "missing",
            Reason::Restarting => "restarting",
            Reason::Last => "last",
            Reason::BelowFloor => "floor",
        };
        Held { instance: instance.id.to_string(), reason: reason.to_owned(), seconds_left: seconds(left) }
    });
    QueryStatus {
        query: view.query.to_string(),
        server: format!("{:?}", view.query.server()).to_lowercase(),
        state: state.to_owned(),
        age_seconds: seconds(now.saturating_sub(watch.since)),
        cause: watch.fault.as_ref().map(|fault| fault.cause().to_owned()),
        instances: if let Some(Answer::Instances(list)) = &view.answer { Some(list.len()) } else { None },
        held: held.collect(),
        expires_in_seconds: watch.expiries.first_in_use().map(|end| seconds(end.saturating_sub(now))),
    }
}
