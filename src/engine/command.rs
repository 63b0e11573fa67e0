//! The command that follows a commit: once for all its files, never twice at once, and again until it succeeds.

use std::sync::Arc;
use std::time::Duration;

use foldhash::{HashMap, HashSet};

use super::event::{CommandChanges, Effect, Outbox, Purpose, Topic};
use super::id::JobId;
use super::output::RenderedOutput;
use super::target::Target;
use super::targets::Targets;
use super::template::Templates;
use super::time::{Alarm, ExponentialDelay, Time};
use crate::config::{self, Command, duration};

const AFTER_FAILURE: ExponentialDelay =
    ExponentialDelay { first: Duration::from_millis(500), most: Duration::from_secs(30) };

/// In the order of the config, with those that a reload has dropped and that still run at the end.
#[derive(Default)]
pub struct Commands {
    pub list: Vec<CommandState>,
    indices: HashMap<Command, usize>,
    /// The indices of each target's commands, by the index of the target.
    of_target: Vec<Vec<usize>>,
}

impl Commands {
    /// Fits them to the templates, after those or their targets have changed.
    pub fn configure(&mut self, templates: &Templates, targets: &Targets, now: Time) {
        let mut old: HashMap<_, _> = self.list.drain(..).map(|it| (it.command.clone(), it)).collect();
        let mut indices = HashMap::default();
        let with_commands = || templates.values().filter_map(|it| Some((it, it.spec.command.as_ref()?)));
        for (template, command) in with_commands() {
            indices.entry(command).or_insert_with(|| {
                let state = old.remove(command).unwrap_or_else(|| CommandState::new(command.clone()));
                self.list.push(CommandState { target: targets.index_of(template.id), ..state });
                self.list.len() - 1
            });
        }
        let unpaid = old.values_mut().filter(|it| !it.is_idle()).flat_map(|it| std::mem::take(&mut it.debts));
        let unpaid: HashSet<_> = unpaid.map(|spec| spec.place()).collect();
        // The new command may be the correction of one that kept failing.
        for (template, command) in with_commands().filter(|(it, _)| unpaid.contains(&it.spec.place())) {
            self.list[indices[command]].owe(template.spec.clone(), now);
        }
        self.list
            .extend(old.into_values().filter(|it| it.running.is_some()).map(|it| CommandState { target: None, ..it }));
        self.indices = indices.into_iter().map(|(command, index)| (command.clone(), index)).collect();
        self.of_target = vec![Vec::new(); targets.len()];
        for (index, command) in self.list.iter().enumerate() {
            if let Some(target) = command.target {
                self.of_target[target].push(index);
            }
        }
    }

    pub fn get_mut(&mut self, command: &Command) -> Option<&mut CommandState> {
        self.list.get_mut(*self.indices.get(command)?)
    }

    /// Those of the target with this index.
    pub fn of(&self, target: usize) -> impl Iterator<Item = &CommandState> + Clone {
        self.of_target.get(target).into_iter().flatten().map(|index| &self.list[*index])
    }

    pub fn is_running(&self) -> bool {
        self.list.iter().any(|command| command.running.is_some())
    }
}

pub struct CommandState {
    pub command: Command,
    /// The index of the target that holds its templates. Unset once a reload has dropped it.
    pub target: Option<usize>,
    /// Set while files have changed since the last successful run began.
    pub due: Option<Time>,
    pub running: Option<JobId>,
    /// Why the last run failed.
    pub failure: Option<String>,
    failures: u32,
    last_ended: Option<Time>,
    /// The generation and the outputs that it has last succeeded on, and those of the run under way.
    applied: Option<(u64, Vec<RenderedOutput>)>,
    applying: (u64, Vec<RenderedOutput>),
    /// The templates that are marked on disk as owing it.
    debts: Vec<Arc<config::Template>>,
}

impl CommandState {
    pub fn new(command: Command) -> Self {
        Self {
            command,
            target: None,
            due: None,
            running: None,
            failure: None,
            failures: 0,
            last_ended: None,
            applied: None,
            applying: Default::default(),
            debts: Vec::new(),
        }
    }

    /// New files may mend what made it fail, so they cut its backoff short.
    pub fn owe(&mut self, template: Arc<config::Template>, at: Time) {
        self.due = Some(self.due.map_or(at, |due| due.min(at)));
        if !self.debts.iter().any(|debt| Arc::ptr_eq(debt, &template)) {
            self.debts.push(template);
        }
    }

    pub fn debts(&self) -> impl Iterator<Item = &config::Template> {
        self.debts.iter().map(|spec| &**spec)
    }

    pub fn applied_generation(&self) -> u64 {
        self.applied.as_ref().map_or(0, |(generation, _)| *generation)
    }

    pub fn is_idle(&self) -> bool {
        self.due.is_none() && self.running.is_none()
    }

    /// `target` is the one that holds its templates. `interval` is the least time between runs; unset, nothing is run.
    pub fn advance(
        &mut self,
        target: &Target,
        templates: &Templates,
        interval: Option<Duration>,
        alarm: &mut Alarm,
        out: &mut Outbox,
    ) {
        if self.running.is_some() {
            return;
        }
        let own = || target.templates(templates).filter(|it| it.spec.command.as_ref() == Some(&self.command));
        let live = || own().filter_map(|it| it.live().cloned()).collect::<Vec<_>>();
        let due =
            self.due.zip(interval).map(|(due, interval)| self.last_ended.map_or(due, |end| due.max(end + interval)));
        if target.is_whole() && due.is_some_and(|due| alarm.rung(due)) {
            let (job, generation) = (JobId(out.next_id()), target.generation);
            self.applying = (generation, live());
            self.running = Some(job);
            self.due = None;
            let purpose = Purpose::AfterCommit(CommandChanges {
                before: self.applied.clone().map(|(_, outputs)| outputs),
                after: self.applying.1.clone(),
            });
            out.push(Effect::Run { job, command: self.command.clone(), purpose, vars: Arc::default(), generation });
        } else if self.due.is_none() && self.applied.is_none() && target.started {
            // It owes nothing at start, so an earlier run has succeeded on these files.
            self.applied = Some((target.generation, live()));
        }
        // A commit under way has made its own marks, which are not paid yet.
        if self.is_idle() && !self.debts.is_empty() && !target.is_committing() {
            out.push(Effect::ClearOwed(target.id, std::mem::take(&mut self.debts)));
        }
    }

    pub fn ran(&mut self, now: Time, result: Result<(), String>, will_retry: bool, out: &mut Outbox) {
        self.running = None;
        self.last_ended = Some(now);
        let Err(cause) = result else {
            self.applied = Some(std::mem::take(&mut self.applying));
            if self.failure.take().is_some() {
                out.info(Topic::Command, format!("`{}` succeeded", self.command));
            }
            self.failures = 0;
            return;
        };
        self.failures = self.failures.saturating_add(1);
        let pause = AFTER_FAILURE.after(self.failures);
        self.due.get_or_insert(now + pause);
        if self.failure.as_ref() != Some(&cause) {
            let next = format!("; trying again in {}, and until it succeeds", duration::display(pause));
            out.error(Topic::Command, format!("`{}` {cause}{}", self.command, if will_retry { &next } else { "" }));
        }
        self.failure = Some(cause);
    }
}
