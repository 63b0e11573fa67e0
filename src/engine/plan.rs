//! What a target has not done yet.

use std::time::Duration;

use super::cause::{self, Detail};
use super::generation::{Generation, OutputChange};
use super::report;
use super::state::EngineState;
use super::task::TaskInputs;
use super::template::TemplateState;
use super::time::Time;

#[derive(Debug)]
pub struct Plan {
    /// As it would be if the candidates were committed now. It has no outputs if they are live.
    pub next: Generation,
    pub waiting_for: Vec<String>,
    /// If it only waits to settle.
    pub due_in: Option<Duration>,
}

pub fn of(state: &EngineState, index: usize, now: Time) -> Plan {
    let target = &state.targets[index];
    let mut next = Generation { target: target.group.name.clone(), first: !target.started, ..Generation::default() };
    for template in target.templates(&state.templates) {
        let live = template.live();
        if let Some(output) = template.next().filter(|next| live.is_none_or(|live| !live.has_content_of(next))) {
            next.causes.extend(live.iter().flat_map(|live| cause::between(live, output)));
            next.outputs.push(OutputChange::new(&template.spec, live, output));
        }
    }
    next.causes.sort_unstable();
    next.causes.dedup();
    // With no new output, what is left to do is the live generation's.
    next.number = target.generation + u64::from(!next.outputs.is_empty() || !target.started);
    let task = if target.group.is_main { state.task.as_ref() } else { None };
    if let Some(task) = task {
        let contents = target.contents(&state.templates, TemplateState::next);
        next.actions = task.actions_for(&TaskInputs::new(next.number, contents, &task.spec, None));
    }
    let changed: Vec<_> = next.outputs.iter().map(|output| output.spec.clone()).collect();
    let owing = state.commands.of(index).filter(|command| command.due.is_some()).flat_map(|command| command.debts());
    next.add_commands(changed.iter().map(|spec| &**spec).chain(owing));

    let status = report::target_status(state, index, now, Detail::Values);
    let hold = status.hold.iter().map(|hold| match hold.paused_by {
        Some(_) if hold.seconds_left.is_some() => format!("the pause to run out, or `becalm resume`, as it is {hold}"),
        Some(_) => format!("`becalm resume`, as it is {hold}"),
        None => format!("other output, or `becalm resume` to try the same again, as it is {hold}"),
    });
    let errors = status.errors.into_iter().map(|error| format!("an end to this error: {error}"));
    let waiting_for = hold.chain(status.waiting_for).chain(errors).chain(task.and_then(|task| task.waits_for(now)));
    Plan { next, waiting_for: waiting_for.collect(), due_in: target.settles_at().map(|at| at.saturating_sub(now)) }
}
