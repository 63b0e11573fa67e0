//! What follows a commit: the task's restart or signal, and the commands.

use std::time::Duration;

use super::event::{CommitError, Effect, Outbox, Topic};
use super::generation::Action;
use super::id::TargetId;
use super::pin::PinReason;
use super::state::EngineState;
use super::target::{Barrier, Target};
use super::task::{self, Gate, TaskInputs};
use super::time::Alarm;

pub fn published(state: &mut EngineState, id: TargetId, result: Result<Vec<bool>, CommitError>, out: &mut Outbox) {
    let Some(index) = state.targets.index_with_id(id) else { return };
    let (now, target) = (state.now, &mut state.targets[index]);
    let mut task = if target.group.is_main { state.task.as_mut() } else { None };
    if let (Some(task), Err(_)) = (&mut task, &result) {
        task.files_torn();
    }
    let Some((mut generation, mut changes)) = target.published(now, result, &mut state.templates, out) else { return };
    if let Some(task) = task {
        // A task that has crashed is down already.
        let splay = (!target.pins.is_held_for(&PinReason::Crashed)).then_some(state.config.splay);
        generation.actions =
            task.offer(TaskInputs::new(generation.number, target.last_contents().clone(), &task.spec, splay));
    }
    let (own, settings) = (target.group.templates.clone(), state.config.commands);
    if generation.first && settings.at_start {
        changes.owed = target.templates(&state.templates).map(|it| it.spec.clone()).collect();
    }
    generation.add_commands(changes.owed.iter().map(|spec| &**spec));
    state.with_watches(out, |watches, templates, cx| {
        templates.change(&own, |template| {
            if template.is_done() {
                template.stop_reading(watches, cx);
            }
        });
    });
    state.targets.has_new_files = true;
    if generation.actions.iter().any(|action| *action != Action::Start) {
        let mut others: Vec<_> =
            if settings.serial { state.targets.iter().collect() } else { state.targets.plain().collect() };
        others.retain(|other| other.id != id);
        // A validator may take any time.
        let quick = others
            .iter()
            .map(|it| it.templates(&state.templates))
            .filter(|all| all.clone().all(|it| it.spec.validate.is_none()));
        let barrier = Barrier::new(&changes, generation.first, quick.flatten(), now);
        state.targets[index].barrier = barrier;
    }
    let is_first = generation.first;
    out.push(Effect::Generation(Box::new(generation)));
    for spec in changes.owed {
        let Some(command) = spec.command.as_ref().and_then(|command| state.commands.get_mut(command)) else {
            continue;
        };
        let splay = if is_first { Duration::ZERO } else { spec.splay.unwrap_or(state.config.splay) };
        let at = match command.due {
            Some(due) if command.failure.is_none() => due,
            _ => task::put_off("the command", splay, now, out),
        };
        command.owe(spec, at);
    }
}

/// Runs the commands that are owed and due. Without `may_run`, none is begun.
pub fn advance_commands(state: &mut EngineState, may_run: bool, alarm: &mut Alarm, out: &mut Outbox) {
    let settings = state.config.commands;
    let mut is_busy = settings.serial && state.commands.is_running();
    for command in &mut state.commands.list {
        let Some(target) = command.target.map(|index| &state.targets[index]) else { continue };
        let is_open =
            may_run && !is_busy && target.barrier.is_none() && !target.is_paused_for(command.applied_generation());
        command.advance(target, &state.templates, is_open.then_some(settings.interval), alarm, out);
        is_busy |= settings.serial && command.running.is_some();
    }
}

/// Brings the task in line with the live generation. Without `may_start`, it stays down.
pub fn advance_task(state: &mut EngineState, may_start: bool, alarm: &mut Alarm, out: &mut Outbox) {
    let (Some(task), Some(target)) = (&mut state.task, state.targets.main()) else { return };
    let is_rolling_back = target.pins.pending_rollback().is_some() && target.failure().is_none();
    let gate = if !may_start || !target.is_whole() || is_rolling_back {
        Gate::Closed
    } else if target.is_paused_for(task.applied_generation()) {
        Gate::Paused
    } else if target.barrier.is_some() {
        Gate::StartOnly
    } else {
        Gate::Open
    };
    let is_leaving = task.probation.is_behind && (target.settles_at().is_some() || target.is_committing());
    task.probation.is_behind = is_leaving || target.pins.is_held_for(&PinReason::Crashed);
    task.advance(gate, alarm, out);
    alarm.again |= task.probation.failure.is_some() && !task.is_ending();
}

/// Puts back the last generation that stayed up, if the task has failed on a later one.
pub fn roll_back_if_failed(state: &mut EngineState, out: &mut Outbox) {
    let Some(failure) = state.task.as_mut().and_then(|task| task.probation.failure.take()) else { return };
    let Some(target) = state.targets.iter_mut().find(|target: &&mut Target| target.group.is_main) else { return };
    let (how, bad, good) = (failure.how, failure.bad.generation, failure.good.generation);
    let message = format!(
        "the task {how} on generation {bad}; rolling back to generation {good}, and staying behind until the output changes"
    );
    out.error(Topic::Task, message);
    target.history.blame(bad);
    target.crashed(&failure.bad.contents, (good, &failure.good.contents), state.now, &mut state.templates, out);
}
