//! An external supervisor, which starts the task whenever it sees fit and may drop a request. So nothing is taken for
//! done: a run has the newest files only if it began after they were in place.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use nix::sys::signal::Signal;

use super::inputs::TaskInputs;
use crate::config::OnChange;
use crate::engine::event::{Effect, Outbox, Topic};
use crate::engine::time::{Alarm, ExponentialDelay, Time};
use crate::model::{ExternalRun, Moment, Reply, RunState, SpawnId, SupervisorEvent, SupervisorRequest};

const AFTER_FAILURE: ExponentialDelay =
    ExponentialDelay { first: Duration::from_secs(1), most: Duration::from_secs(10) };
/// A run that is still there this long after its restart was accepted is not merely shown late.
const RESTART_SHOWS_WITHIN: Duration = Duration::from_secs(10);
/// File times are coarse, so a checkpoint must be this much younger than the files to be seen as later.
const BEFORE_CHECKPOINT: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Supervisor {
    admission: Admission,
    /// When the files last changed in a way that calls for each signal, or under `None` for a restart. A change
    /// counts as being in the future until the files are whole.
    changes: BTreeMap<Option<Signal>, Moment>,
    whole_since: Option<Time>,
    /// What an earlier becalm left.
    inherited: Option<(SpawnId, Moment)>,
    checkpointed: Option<SpawnId>,

    latest: Option<ExternalRun>,
    /// The last run that was taken up.
    adopted: Option<SpawnId>,
    unavailable: Option<String>,

    request: Option<SupervisorRequest>,
    next_request: Time,
    /// The supervisor has said that the adopted run is over.
    is_restarting: bool,
    failures: u32,
    failure: Option<String>,
}

#[derive(Default, PartialEq, Eq)]
enum Admission {
    #[default]
    Closed,
    Asked,
    Open,
}

/// A run that was not known before, and what it takes to bring it to the newest generation.
pub struct NewRun {
    pub run: ExternalRun,
    pub needs_restart: bool,
    pub signals: BTreeSet<Signal>,
}

impl Supervisor {
    /// Why the task can't be kept current just now.
    pub fn fault(&self) -> Option<&String> {
        self.unavailable.as_ref().or(self.failure.as_ref())
    }

    pub fn files_changed(&mut self, before: &TaskInputs, after: &TaskInputs) {
        let signals = after.signals_from(before).into_iter().flat_map(|(signals, _)| signals).map(Some);
        let restart = after.restart_from(before).map(|_| None);
        self.changes.extend(signals.chain(restart).map(|action| (action, Moment::MAX)));
    }

    /// Any of the files may hold anything.
    pub fn files_torn(&mut self, inputs: &TaskInputs) {
        self.changes.extend(inputs.files().filter_map(|(_, on_change)| Some((action(on_change)?, Moment::MAX))));
    }

    /// Returns the signals that were not delivered, and the run that they were for.
    pub fn handle(
        &mut self,
        now: Time,
        event: SupervisorEvent,
        newest: Option<&TaskInputs>,
        out: &mut Outbox,
    ) -> Option<(SpawnId, BTreeSet<Signal>)> {
        match event {
            SupervisorEvent::Observed(run) => {
                self.latest = run;
                if self.unavailable.take().is_some() {
                    out.info(Topic::Task, "the task can be followed again".to_owned());
                    // What happened meanwhile may be slow to show.
                    self.next_request =
                        now + if self.is_restarting { RESTART_SHOWS_WITHIN } else { AFTER_FAILURE.first };
                }
            }
            SupervisorEvent::Unavailable(cause) => {
                if self.unavailable.as_ref() != Some(&cause) {
                    out.warn(Topic::Task, format!("the task gets no restart or signal for now: {cause}"));
                }
                self.unavailable = Some(cause);
            }
            SupervisorEvent::Admitted { changed, checkpoint } => {
                (self.admission, self.inherited) = (Admission::Open, checkpoint);
                for (path, on_change) in newest.into_iter().flat_map(TaskInputs::files) {
                    let Some(action) = action(on_change) else { continue };
                    let at = changed.get(path).copied().unwrap_or(Moment::MAX);
                    self.changes.entry(action).and_modify(|last| *last = at.max(*last)).or_insert(at);
                }
            }
            SupervisorEvent::Replied(reply) => return self.replied(now, reply, out),
        }
        None
    }

    fn replied(&mut self, now: Time, reply: Reply, out: &mut Outbox) -> Option<(SpawnId, BTreeSet<Signal>)> {
        let request = self.request.take()?;
        if let Reply::Failed(cause) = &reply {
            if self.failure.as_ref() != Some(cause) {
                out.error(Topic::Task, format!("{cause}; trying again until it works"));
            }
            (self.failure, self.failures) = (Some(cause.clone()), self.failures.saturating_add(1));
        } else {
            (self.failure, self.failures) = (None, 0);
        }
        let pause = match (&request, &reply) {
            (SupervisorRequest::Restart(id), Reply::Accepted | Reply::NotRunning) if self.adopted == Some(*id) => {
                self.is_restarting = true;
                Some(RESTART_SHOWS_WITHIN)
            }
            (SupervisorRequest::Restart(_), Reply::NotRunning) | (_, Reply::Accepted) => None,
            _ => Some(AFTER_FAILURE.after(self.failures)),
        };
        self.next_request = pause.map_or(Time::ZERO, |pause| now + pause);
        match request {
            SupervisorRequest::Signal(id, signals) if reply != Reply::Accepted => Some((id, signals)),
            _ => None,
        }
    }

    /// Notes the state of the files, which hold `whole` if it is set. Returns whether runs can be judged against them.
    pub fn track(&mut self, now: Time, whole: Option<&TaskInputs>, out: &mut Outbox) -> bool {
        let Some(inputs) = whole else {
            (self.whole_since, self.checkpointed) = (None, None);
            return false;
        };
        self.whole_since.get_or_insert(now);
        let now = Moment::try_from(now).unwrap_or(Moment::MAX);
        self.changes.values_mut().for_each(|at| *at = now.min(*at));
        if self.admission == Admission::Closed {
            self.admission = Admission::Asked;
            let files = inputs.files().map(|(path, _)| path.clone()).collect();
            out.push(Effect::Supervisor(SupervisorRequest::Admit(files)));
        }
        self.admission == Admission::Open
    }

    /// If the run is over, whether it is known to have failed.
    pub fn has_exited(&self, id: SpawnId) -> Option<bool> {
        match self.latest? {
            run if run.id != id => Some(false),
            ExternalRun { state: RunState::Exited { failed }, .. } => Some(failed),
            _ => None,
        }
    }

    pub fn adopt(&mut self) -> Option<NewRun> {
        let run = self.latest.filter(|run| self.adopted != Some(run.id))?;
        (self.adopted, self.next_request, self.failures, self.failure) = (Some(run.id), Time::ZERO, 0, None);
        self.is_restarting = false;
        let checkpoint = self.inherited.filter(|(id, _)| *id == run.id).map_or(run.began, |(_, at)| at.max(run.began));
        let missed = || self.changes.iter().filter(|(_, at)| **at > checkpoint).map(|(action, _)| *action);
        Some(NewRun {
            run,
            needs_restart: missed().any(|action| action.is_none()),
            signals: missed().flatten().collect(),
        })
    }

    /// Whether a request may go out now. None does for a task that is being stopped.
    pub fn is_open(&self, alarm: &mut Alarm) -> bool {
        let is_running = self.latest.is_some_and(|run| run.state == RunState::Running);
        is_running && self.unavailable.is_none() && self.request.is_none() && alarm.rung(self.next_request)
    }

    pub fn ask(&mut self, request: SupervisorRequest, out: &mut Outbox) {
        out.push(Effect::Supervisor(self.request.insert(request).clone()));
    }

    /// The run needs nothing for the files as they are.
    pub fn checkpoint(&mut self, id: SpawnId, alarm: &mut Alarm, out: &mut Outbox) {
        let is_due = self.checkpointed != Some(id) && self.request.is_none();
        if self.whole_since.is_some_and(|since| is_due && alarm.rung(since + BEFORE_CHECKPOINT)) {
            self.checkpointed = Some(id);
            out.push(Effect::Supervisor(SupervisorRequest::Checkpoint(id)));
        }
    }
}

/// The key in [`Supervisor::changes`].
fn action(on_change: OnChange) -> Option<Option<Signal>> {
    match on_change {
        OnChange::Restart => Some(None),
        OnChange::Signal(signal) => Some(Some(signal)),
        OnChange::Nothing => None,
    }
}
