//! The driver for an external supervisor, which starts the task whenever it sees fit and may drop a request. So nothing is taken for
//! done: a run has the newest files only if it began after they were in place.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use nix::sys::signal::Signal;

use super::driver::{Driver, News, OwnExit};
use super::inputs::TaskInputs;
use super::phase::{Next, Run};
use crate::config::OnChange;
use crate::engine::event::{Effect, Outbox, Topic};
use crate::engine::time::{Alarm, ExponentialDelay, Time};
use crate::model::{CollectSorted, ExternalRun, Moment, Reply, RunState, SpawnId, SupervisorEvent, SupervisorRequest};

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

impl Driver for Supervisor {
    fn owns_task(&self) -> bool {
        false
    }

    fn fault(&self) -> Option<&String> {
        self.unavailable.as_ref().or(self.failure.as_ref())
    }

    fn can_replace(&mut self, _newest: &TaskInputs, _alarm: &mut Alarm, _out: &mut Outbox) -> bool {
        true
    }

    /// The request itself goes out with `insist`.
    fn stop(&mut self, _run: SpawnId, _signal: Signal, out: &mut Outbox) -> bool {
        out.info(Topic::Task, "asking for a restart of the task".to_owned());
        false
    }

    fn insist(&mut self, run: SpawnId, out: &mut Outbox) {
        self.ask(SupervisorRequest::Restart(run), out);
    }

    fn signal(&mut self, run: SpawnId, signals: BTreeSet<Signal>, out: &mut Outbox) {
        self.ask(SupervisorRequest::Signal(run, signals), out);
    }

    /// It is for the supervisor to say whether and when.
    fn after_exit(&mut self, _exit: OwnExit, _out: &mut Outbox) -> Next {
        Next::Spawn { pause: Duration::ZERO }
    }

    /// Leaves word for a later becalm that the run needs nothing for the files as they are.
    fn attend(&mut self, run: &Run, is_current: bool, alarm: &mut Alarm, out: &mut Outbox) {
        let is_due = is_current && self.checkpointed != Some(run.id) && self.request.is_none();
        if self.whole_since.is_some_and(|since| is_due && alarm.rung(since + BEFORE_CHECKPOINT)) {
            self.checkpointed = Some(run.id);
            out.push(Effect::Supervisor(SupervisorRequest::Checkpoint(run.id)));
        }
    }

    fn files_changed(&mut self, before: &TaskInputs, after: Option<&TaskInputs>) {
        let actions: Vec<_> = match after {
            Some(after) => {
                let signals = after.signals_from(before).into_iter().flat_map(|(signals, _)| signals);
                signals.map(Some).chain(after.restart_from(before).map(|_| None)).collect()
            }
            None => before.files().filter_map(|(_, on_change)| action(on_change)).collect(),
        };
        self.changes.extend(actions.into_iter().map(|action| (action, Moment::MAX)));
    }

    fn news(
        &mut self,
        run: Option<SpawnId>,
        whole: Option<&Arc<TaskInputs>>,
        now: Time,
        out: &mut Outbox,
    ) -> Option<News> {
        self.track(now, whole.map(|inputs| &**inputs), out);
        let (Some(latest), Some(newest), Admission::Open) = (self.latest, whole, &self.admission) else { return None };
        match (run, latest.state) {
            (Some(id), _) if id != latest.id => Some(News::Exited { has_failed: false }),
            (Some(_), RunState::Exited { failed }) => Some(News::Exited { has_failed: failed }),
            _ if self.adopted == Some(latest.id) => None,
            _ => Some(News::Began(self.adopt(latest, Arc::clone(newest), now))),
        }
    }

    /// None goes out for a task that is being stopped.
    fn is_open(&self, alarm: &mut Alarm) -> bool {
        let is_running = self.latest.is_some_and(|run| run.state == RunState::Running);
        let is_known = self.admission == Admission::Open && self.whole_since.is_some() && self.unavailable.is_none();
        is_running && is_known && self.request.is_none() && alarm.rung(self.next_request)
    }

    fn handle(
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
                    out.info(Topic::Task, "the task's state can be read again".to_owned());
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
}

impl Supervisor {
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

    /// Notes the state of the files, which hold `whole` if it is set.
    fn track(&mut self, now: Time, whole: Option<&TaskInputs>, out: &mut Outbox) {
        let Some(inputs) = whole else {
            self.whole_since = None;
            self.checkpointed = None;
            return;
        };
        self.whole_since.get_or_insert(now);
        let now = Moment::try_from(now).unwrap_or(Moment::MAX);
        self.changes.values_mut().for_each(|at| *at = now.min(*at));
        if self.admission == Admission::Closed {
            self.admission = Admission::Asked;
            let files = inputs.files().map(|(path, _)| path.clone()).collect();
            out.push(Effect::Supervisor(SupervisorRequest::Admit(files)));
        }
    }

    /// Takes up a run that was not known before, with what it needs in order to match `newest`.
    fn adopt(&mut self, run: ExternalRun, newest: Arc<TaskInputs>, now: Time) -> Run {
        self.adopted = Some(run.id);
        self.next_request = Time::ZERO;
        self.failures = 0;
        self.failure = None;
        self.is_restarting = false;
        let checkpoint = self.inherited.filter(|(id, _)| *id == run.id).map_or(run.began, |(_, at)| at.max(run.began));
        let missed = || self.changes.iter().filter(|(_, at)| **at > checkpoint).map(|(action, _)| *action);
        let since = Time::try_from(run.started).unwrap_or_default().min(now);
        Run {
            is_stale: missed().any(|action| action.is_none()),
            owed: missed().flatten().collect_sorted(),
            ..Run::new(run.id, since, newest)
        }
    }

    fn ask(&mut self, request: SupervisorRequest, out: &mut Outbox) {
        out.push(Effect::Supervisor(self.request.insert(request).clone()));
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
