//! What an operator can ask of a running engine.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::cause;
use super::event::{Outbox, Topic};
use super::pin::{Pin, PinReason, PinnedAnswer};
use super::state::EngineState;
use super::status;
use super::target::{SAME_CHANGE, Target};
use crate::config::duration;
use crate::model::{CollectSorted, Query, Secrecy, Vars, WatchId, text};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Control {
    /// For this long, or until `Resume`.
    Pause(Option<Duration>),
    Resume,
    /// To this generation, or to before the latest change.
    Rollback(Option<u64>),
    /// The query that has these words, at its answer in that generation.
    Pin {
        query: String,
        generation: Option<u64>,
        time: Option<Duration>,
    },
    /// The queries that have these words, or all.
    Unpin(Option<String>),
}

/// Why nothing was done.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ControlError {
    #[error("there is no target {name:?}; the targets are {known}")]
    UnknownTarget { name: String, known: String },
    #[error("nothing is watched that is called {name:?}{hint}")]
    UnknownQuery { name: String, hint: String },
    #[error("{0}")]
    Impossible(String),
}

/// For each target, what was done, or else a refusal or a caveat.
type Outcomes = Vec<Result<String, String>>;

pub fn carry_out(
    state: &mut EngineState,
    control: Control,
    name: Option<&str>,
    by: &str,
    out: &mut Outbox,
) -> Result<Vec<String>, ControlError> {
    if let Control::Pause(Some(time)) | Control::Pin { time: Some(time), .. } = &control
        && *time > duration::LONGEST
    {
        return Err(ControlError::Impossible("the longest duration is 292 years".to_owned()));
    }
    let indices = targets_called(state, name)?;
    let (outcomes, failure) = match control {
        Control::Pause(time) => (indices.into_iter().map(|index| Ok(pause(state, index, time, by))).collect(), ""),
        Control::Resume => (indices.into_iter().map(|index| Ok(resume(state, index))).collect(), ""),
        Control::Rollback(number) => (roll_back(state, &indices, number, by, out), "can't go back: "),
        Control::Pin { query, generation, time } => {
            let query = one_query(state, &indices, &query)?;
            let pin = |index| pin(state, index, (&query, generation), time, by);
            (indices.into_iter().filter_map(pin).collect(), "can't pin: ")
        }
        Control::Unpin(words) => (unpin(state, &indices, words.as_deref()), ""),
    };
    let (done, refusals): (Outcomes, Outcomes) = outcomes.into_iter().partition(Result::is_ok);
    let refusals = refusals.into_iter().filter_map(Result::err);
    if done.is_empty() {
        return Err(ControlError::Impossible(format!("{failure}{}", cause::abridge(refusals, "; "))));
    }
    done.iter().flatten().for_each(|line| out.warn(Topic::Control, format!("{line}, as {by} asked")));
    Ok(done.into_iter().flatten().chain(refusals).collect())
}

fn pause(state: &mut EngineState, index: usize, time: Option<Duration>, by: &str) -> String {
    let target = &mut state.targets[index];
    let earlier = target.pins.hold().and_then(|pin| pin.reason.by());
    let earlier = earlier.map(|by| format!(", in place of the pause by {by}")).unwrap_or_default();
    target.pause(by, time.map(|time| state.now.saturating_add(time)), state.now, &mut state.templates);
    format!("paused {} {}{earlier}", target.group.name, how_long(time, "resumed"))
}

fn resume(state: &mut EngineState, index: usize) -> String {
    let target = &mut state.targets[index];
    let was_held = target.resume(state.now, &mut state.templates);
    let name = &target.group.name;
    let pinned = cause::abridge(target.pins.pinned_by_operators(), ", ");
    let rest = if pinned.is_empty() { pinned } else { format!(", and keeps its pin on {pinned}") };
    if was_held { format!("resumed {name}{rest}") } else { format!("{name} was not paused{rest}") }
}

fn roll_back(state: &mut EngineState, indices: &[usize], asked: Option<u64>, by: &str, out: &mut Outbox) -> Outcomes {
    let mut steps: Vec<_> = indices.iter().map(|index| (*index, asked)).collect();
    if asked.is_none() {
        let changes = indices.iter().filter_map(|index| {
            let target = &state.targets[*index];
            let from = target.pins.hold().and_then(|pin| pin.generation).unwrap_or(target.generation);
            Some((*index, target.history.latest_change(from)?))
        });
        // The targets that the latest change has touched, and no others.
        if let Some((kind, began)) = changes.clone().map(|(_, (change, _))| (change.kind, change.span.0)).max() {
            let touched =
                changes.filter(|(_, (change, _))| change.kind >= kind && change.span.1 + SAME_CHANGE >= began);
            steps = touched.map(|(index, (_, before))| (index, Some(before.number()))).collect();
        }
    }
    let mut outcomes = Vec::new();
    for (index, number) in steps {
        let target = &mut state.targets[index];
        let Some((number, contents)) = number.and_then(|it| Some((it, target.history.get(it)?.contents.clone())))
        else {
            let unfit = if asked.is_none() { ", and no earlier one differs and has not failed" } else { "" };
            outcomes.push(Err(out_of_reach(target, unfit)));
            continue;
        };
        let undoes_secret = contents
            .outputs
            .iter()
            .flat_map(|it| it.answers.credentials())
            .any(|(query, old)| !state.watches.is_expiring(query) && state.watches.answer_to(query) != Some(old));
        let pin = Pin { generation: Some(number), ..Pin::new(PinReason::Paused { by: by.to_owned() }, state.now) };
        target.go_back(pin, contents, state.now, &mut state.templates, out);
        target.refuse_present_secrets();
        if let Some(task) = &mut state.task {
            task.probation.blamed = None;
        }
        let (name, with_secrets) = (&target.group.name, state.config.state.as_ref().is_some_and(|it| it.with_secrets));
        outcomes.push(Ok(format!("rolling {name} back to generation {number}, and pausing there")));
        if undoes_secret && !with_secrets {
            outcomes.push(Err(format!(
                "without --state-secrets, a restart of becalm brings back the newest secrets of {name}"
            )));
        }
    }
    outcomes
}

fn out_of_reach(target: &Target, more: &str) -> String {
    match target.history.newest_first().count() {
        0 | 1 => format!("{} has had no earlier generation since becalm started", target.group.name),
        _ => format!("{} keeps generations {}{more}", target.group.name, target.history.describe()),
    }
}

/// Nothing if the target does not read the query. With no generation, it is the last that had another answer than the
/// present one. A list of instances changes all the time, and is pinned as it is.
fn pin(
    state: &mut EngineState,
    index: usize,
    (query, asked): (&Query, Option<u64>),
    time: Option<Duration>,
    by: &str,
) -> Option<Result<String, String>> {
    let target = &mut state.targets[index];
    target.templates(&state.templates).flat_map(|it| it.reads()).find(|read| *read == query)?;
    let present = state.watches.answer_to(query);
    let mut good = target.history.newest_first().filter(|it| !it.has_failed && query.selection().is_none());
    let other = good.find(|it| it.contents.answer_to(query).is_some_and(|answer| Some(answer) != present));
    let number = asked.or(other.map(|it| it.number())).unwrap_or(target.generation);
    let Some(earlier) = target.history.get(number) else { return Some(Err(out_of_reach(target, ""))) };
    let name = target.group.name.clone();
    let Some(answer) = earlier.contents.answer_to(query).cloned() else {
        return Some(Err(format!("generation {number} of {name} has no answer to {query}")));
    };
    let is_stored =
        answer.secrecy(query) == Secrecy::Public || state.config.state.as_ref().is_some_and(|it| it.with_secrets);
    target.pins.single.retain(|pin| pin.reason.by().is_none() || pin.query() != Some(query));
    target.pins.single.push(Pin {
        until: time.map(|time| state.now.saturating_add(time)),
        generation: Some(number),
        answers: vec![PinnedAnswer { place: None, query: query.clone(), answer }],
        ..Pin::new(PinReason::Pinned { by: by.to_owned() }, state.now)
    });
    target.invalidate(state.now, &mut state.templates);
    let end = how_long(time, if is_stored { "unpinned" } else { "unpinned or becalm is restarted" });
    let paused = if target.pins.is_paused() { "; the target stays paused" } else { "" };
    Some(Ok(format!("pinned {query} for {name} at its value in generation {number}, {end}{paused}")))
}

fn unpin(state: &mut EngineState, indices: &[usize], words: Option<&str>) -> Outcomes {
    let mut outcomes = Vec::new();
    let is_named = |query: &Query| words.is_none_or(|words| has_words(&query.to_string(), words));
    for index in indices {
        let target = &mut state.targets[*index];
        let lifted =
            target.pins.single.extract_if(.., |pin| pin.reason.by().is_some() && pin.query().is_some_and(is_named));
        for pin in lifted.collect::<Vec<_>>() {
            outcomes.extend(pin.query().map(|query| Ok(format!("unpinned {query} for {}", target.group.name))));
            target.invalidate(state.now, &mut state.templates);
        }
    }
    if outcomes.is_empty() {
        outcomes.push(Err(
            words.map_or("nothing is pinned".to_owned(), |it| format!("nothing is pinned that is called {it:?}"))
        ));
    }
    outcomes
}

fn how_long(time: Option<Duration>, undone: &str) -> String {
    time.map_or_else(|| format!("until it is {undone}"), |time| format!("for {}", duration::display(time)))
}

/// The one query that `words` name, if it can be pinned.
fn one_query(state: &EngineState, indices: &[usize], words: &str) -> Result<Query, ControlError> {
    let mut found = queries_called(state, indices, Some(words))?;
    if let Some(exact) = found.iter().position(|query| query.to_string() == words) {
        found = vec![found[exact]];
    }
    match found[..] {
        [query] if !state.watches.is_expiring(query) => Ok(query.clone()),
        [query] => Err(ControlError::Impossible(format!("can't pin {query}, as its answer will expire"))),
        _ => Err(ControlError::Impossible(format!("name one of these: {}", cause::abridge(found, ", ")))),
    }
}

fn queries_called<'a>(
    state: &'a EngineState,
    indices: &[usize],
    words: Option<&str>,
) -> Result<Vec<&'a Query>, ControlError> {
    let templates = indices.iter().flat_map(|index| state.targets[*index].templates(&state.templates));
    let reads: BTreeSet<_> = templates.flat_map(|template| template.reads()).collect_sorted();
    let Some(words) = words else { return Ok(Vec::from_iter(reads)) };
    let names: Vec<_> = reads.iter().map(ToString::to_string).collect();
    let found: Vec<_> =
        reads.iter().zip(&names).filter(|(_, name)| has_words(name, words)).map(|(query, _)| *query).collect();
    if found.is_empty() {
        let hint = text::suggestion(words, names.iter().flat_map(|name| name.split(' ').chain([name.as_str()])));
        return Err(ControlError::UnknownQuery { name: words.to_owned(), hint });
    }
    Ok(found)
}

fn has_words(name: &str, words: &str) -> bool {
    let has = |word| name.split(' ').any(|it| it == word || it.split_once('=').is_some_and(|it| it.1 == word));
    words.split_whitespace().all(has)
}

pub fn refreshable(
    state: &EngineState,
    words: Option<&str>,
    name: Option<&str>,
) -> Result<Vec<(WatchId, Query)>, ControlError> {
    let mut queries = queries_called(state, &targets_called(state, name)?, words)?;
    queries.retain(|query| words.is_some() || !query.is_write() && !state.watches.is_expiring(query));
    let mut watches: Vec<_> =
        queries.into_iter().filter_map(|it| Some((state.watches.id_of(it)?, it.clone()))).collect();
    watches.sort_unstable();
    watches.dedup_by_key(|(id, _)| *id);
    Ok(watches)
}

pub fn variables(state: &EngineState, name: Option<&str>) -> Result<(Arc<Vars>, u64), ControlError> {
    let indices = targets_called(state, name)?;
    if indices.iter().any(|index| state.targets[*index].group.is_main)
        && let Some(inputs) = state.task.as_ref().and_then(|task| task.running_inputs().or(task.newest()))
    {
        return Ok((Arc::clone(&inputs.vars), inputs.generation));
    }
    let own =
        state.templates.values().filter(|it| state.targets.index_of(it.id).is_some_and(|at| indices.contains(&at)));
    let vars = super::variables::merge(own.filter_map(|template| Some(&template.live()?.output)));
    Ok((Arc::new(vars), indices.iter().map(|index| state.targets[*index].generation).max().unwrap_or(0)))
}

/// The indices of the target with this name or destination, or of all.
pub fn targets_called(state: &EngineState, name: Option<&str>) -> Result<Vec<usize>, ControlError> {
    let Some(name) = name else { return Ok((0..state.targets.len()).collect()) };
    let is_called = |index: &usize| {
        let group = &state.targets[*index].group;
        status::names_target(name, &group.name, &group.places)
    };
    let indices: Vec<_> = (0..state.targets.len()).filter(is_called).collect();
    if indices.is_empty() {
        let known = cause::abridge(state.targets.iter().map(|it| &it.group.name), ", ");
        return Err(ControlError::UnknownTarget { name: name.to_owned(), known });
    }
    Ok(indices)
}
