//! What an operator can ask of a running engine.

use std::sync::Arc;
use std::time::Duration;

use super::event::Topic;
use super::generation::{Generation, OutputChange};
use super::output::RenderedOutput;
use super::target::{Hold, Pause, Target};
use super::template::TemplateState;
use super::time::Time;
use super::{Engine, cause};
use crate::config::duration;
use crate::model::{Query, Vars, WatchId, text};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Control {
    /// For this long, or until `Resume`.
    Pause(Option<Duration>),
    Resume,
    /// To this generation, or the one before.
    Rollback(Option<u64>),
}

/// Why nothing was done.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ControlError {
    #[error("there is no target {name:?}; the targets are {known}")]
    UnknownTarget { name: String, known: String },
    #[error("nothing is watched that is called {name:?}{hint}")]
    UnknownQuery { name: String, hint: String },
    #[error("{0}")]
    NoSuchGeneration(String),
}

/// What a target has not done yet.
#[derive(Debug)]
pub struct Plan {
    /// As it would be if it were committed now. It has no outputs if the live one is the newest.
    pub next: Generation,
    pub waiting_for: Vec<String>,
    /// If it only waits to settle.
    pub due_in: Option<Duration>,
}

impl Engine {
    /// For the target called `name`, or for all. Returns a sentence for each, which is also logged with who asked.
    pub fn control(
        &mut self,
        now: Time,
        control: Control,
        name: Option<&str>,
        by: &str,
    ) -> Result<Vec<String>, ControlError> {
        (self.now, self.undecided) = (now, true);
        let (mut done, mut refusals) = (Vec::new(), Vec::new());
        for place in self.targets_called(name)? {
            let target = &mut self.targets[place];
            let (name, rolled_back_to) =
                (target.group.name.clone(), target.hold.as_ref().and_then(Hold::rolled_back_to));
            let mut pause = Pause { by: by.to_owned(), since: now, rolled_back_to, ..Pause::default() };
            match control {
                Control::Pause(time) => {
                    pause.until = time.map(|time| now.saturating_add(time));
                    target.set_hold(Some(Hold::Paused(pause)), now);
                    let end =
                        time.map_or("until it is resumed".to_owned(), |it| format!("for {}", duration::display(it)));
                    done.push(format!("paused {name} {end}"));
                }
                Control::Resume if target.hold.is_none() => done.push(format!("{name} was not paused")),
                Control::Resume => {
                    target.set_hold(None, now);
                    done.push(format!("resumed {name}"));
                }
                Control::Rollback(asked) => {
                    let number = asked.or_else(|| target.earlier.before(rolled_back_to.unwrap_or(target.generation)));
                    let Some((number, outputs)) = number.and_then(|it| Some((it, target.earlier.get(it)?.to_vec())))
                    else {
                        refusals.push(match target.earlier.oldest() {
                            Some(oldest) if oldest < target.generation => {
                                let unfit = asked.map_or(", and no earlier one differs and has not failed", |_| "");
                                format!("{name} keeps generations {oldest} to {}{unfit}", target.generation)
                            }
                            _ => format!("{name} has had no earlier generation since becalm started"),
                        });
                        continue;
                    };
                    pause.rolled_back_to = Some(number);
                    self.task.iter_mut().for_each(|task| task.probation.blamed = None);
                    target.roll_back(&outputs, Hold::Paused(pause), &mut self.templates, now);
                    target.output_changed(now, &self.templates, &self.config, &mut self.out);
                    done.push(format!("rolling {name} back to generation {number}, and pausing there"));
                }
            }
        }
        if done.is_empty() {
            return Err(ControlError::NoSuchGeneration(format!("can't go back: {}", cause::abridge(refusals, "; "))));
        }
        done.iter().for_each(|line| self.out.warn(Topic::Control, format!("{line}, as {by} asked")));
        Ok(done.into_iter().chain(refusals).collect())
    }

    pub fn plan(&self, now: Time, name: Option<&str>) -> Result<Vec<Plan>, ControlError> {
        Ok(self.targets_called(name)?.into_iter().map(|place| self.plan_of(&self.targets[place], now)).collect())
    }

    /// The watches to read again for the target called `name`, or for all: those whose query has the words of `wanted`,
    /// or else all that are not leases or certificates.
    pub fn refreshable(&self, wanted: Option<&str>, name: Option<&str>) -> Result<Vec<(WatchId, Query)>, ControlError> {
        let targets = self.targets_called(name)?.into_iter().map(|place| &self.targets[place]);
        let mut reads: Vec<_> =
            targets.flat_map(|it| it.templates(&self.templates)).flat_map(|it| it.reads()).collect();
        let names: Vec<_> = reads.iter().map(ToString::to_string).collect();
        let has_words = |name: &str, wanted: &str| {
            wanted
                .split_whitespace()
                .all(|word| name.split(' ').any(|it| it == word || it.split_once('=').is_some_and(|it| it.1 == word)))
        };
        let mut each_name = names.iter();
        reads.retain(|query| match (each_name.next(), wanted) {
            (Some(name), Some(wanted)) => has_words(name, wanted),
            _ => !query.is_write() && !self.watches.is_expiring(query),
        });
        if let Some(wanted) = wanted.filter(|_| reads.is_empty()) {
            let hint = text::suggestion(wanted, names.iter().flat_map(|name| name.split(' ').chain([name.as_str()])));
            return Err(ControlError::UnknownQuery { name: wanted.to_owned(), hint });
        }
        let mut watches: Vec<_> =
            reads.into_iter().filter_map(|it| Some((self.watches.id_of(it)?, it.clone()))).collect();
        watches.sort();
        watches.dedup_by_key(|(id, _)| *id);
        Ok(watches)
    }

    /// The rendered variables that the task has now and their generation, or with no task up, the live ones.
    pub fn variables(&self, name: Option<&str>) -> Result<(Arc<Vars>, u64), ControlError> {
        let targets: Vec<_> = self.targets_called(name)?.into_iter().map(|place| &self.targets[place]).collect();
        let task = self.task.as_ref().filter(|_| targets.iter().any(|target| target.group.is_main));
        if let Some(inputs) = task.and_then(|task| task.running_inputs().or(task.newest())) {
            return Ok((Arc::clone(&inputs.vars), inputs.generation));
        }
        let mut live: Vec<_> = targets.iter().flat_map(|it| it.templates(&self.templates)).collect();
        live.sort_by_key(|template| self.order.iter().position(|id| *id == template.id));
        let vars = super::variables::merge(live.into_iter().filter_map(|it| Some(&it.live()?.output)));
        Ok((Arc::new(vars), targets.iter().map(|target| target.generation).max().unwrap_or(0)))
    }

    /// In the order of the config.
    pub fn live_outputs(&self, target: &str) -> Vec<RenderedOutput> {
        let targets = self.targets.iter().filter(|it| it.group.name == target);
        targets.flat_map(|it| it.templates(&self.templates)).filter_map(|it| it.live().cloned()).collect()
    }

    fn targets_called(&self, name: Option<&str>) -> Result<Vec<usize>, ControlError> {
        let is_called = |target: &Target, name: &str| {
            target.group.name.replace('`', "") == name.replace('`', "")
                || target.group.places.iter().any(|it| it == name)
        };
        let places = self.targets.iter().enumerate().filter(|(_, it)| name.is_none_or(|name| is_called(it, name)));
        let places: Vec<_> = places.map(|(place, _)| place).collect();
        match name.filter(|_| places.is_empty()) {
            Some(name) => {
                let known = cause::abridge(self.targets.iter().map(|it| &it.group.name), ", ");
                Err(ControlError::UnknownTarget { name: name.to_owned(), known })
            }
            None => Ok(places),
        }
    }

    fn plan_of(&self, target: &Target, now: Time) -> Plan {
        let number = target.generation + 1;
        let mut next =
            Generation { target: target.group.name.clone(), number, first: !target.started, ..Generation::default() };
        let differing = || target.templates(&self.templates).filter(|it| it.differs());
        for (template, output) in differing().filter_map(|it| Some((it, it.next()?))) {
            next.causes.extend(template.live().iter().flat_map(|live| cause::between(live, output)));
            next.outputs.push(OutputChange::new(&template.spec, template.live(), output));
        }
        next.causes.sort();
        next.causes.dedup();
        if let Some((task, inputs)) = self.task.as_ref().zip(self.task_inputs(target, number, TemplateState::next)) {
            next.actions = task.actions_for(&inputs);
        }
        let owing = self.runners_of(target).filter(|runner| runner.due.is_some()).flat_map(|runner| runner.debts());
        next.add_commands(differing().map(|it| &*it.spec).chain(owing));

        let status = self.target_status(target, now, cause::Detail::Values);
        let hold = status.hold.iter().map(|hold| match hold.paused_by {
            Some(_) => format!("`becalm resume`, as it is {hold}"),
            None => format!("other output, or `becalm resume` to try the same again, as it is {hold}"),
        });
        let errors = status.errors.into_iter().map(|error| format!("an end to this error: {error}"));
        let waiting_for = hold.chain(status.waiting_for).chain(errors);
        if next.outputs.is_empty() && target.started {
            // What is left to do is the live one's.
            next.number = target.generation;
        }
        let task = self.task.iter().filter(|_| target.group.is_main).filter_map(|task| task.waits_for(now));
        let due_in = target.settles_at().map(|at| at.saturating_sub(now));
        Plan { next, waiting_for: waiting_for.chain(task).collect(), due_in }
    }
}
