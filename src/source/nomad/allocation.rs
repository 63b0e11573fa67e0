//! What is known of one allocation, and so of the instances in it.

use std::time::{Duration, Instant};

use super::checks::{AllocationSpec, CheckSummary, Results};
use super::decode::Registration;
use super::location::Location;
use super::schedule::Id;
use crate::model::{Status, WatchId};

/// How long after it registers an instance that awaits a result is polled fast.
const EAGER_FOR: Duration = Duration::from_secs(60);

pub struct PolledAllocation {
    pub node: Id,
    pub scope: Location,
    /// When the poll that is out began.
    pub polling: Option<Instant>,
    /// Polls in a row that failed, and when the first of them began.
    pub failures: Option<(u32, Instant)>,
    /// It could not be reached for so long that its instances count as failing.
    pub lost: bool,
    /// When its last instance went. It is remembered for a while, to know a restart when they return.
    pub vacated: Option<Instant>,
    instances: Vec<TrackedInstance>,
    spec: AllocationSpec,
    /// The ids of the checks that ran when the spec was read. Unset: the spec must be read again.
    checks: Option<Vec<String>>,
    /// Something was registered since the poll that is out began.
    overtaken: bool,
}

struct TrackedInstance {
    registration: Registration,
    /// Those that list it now.
    watches: Vec<WatchId>,
    since: Instant,
    health: InstanceHealth,
    summary: Option<CheckSummary>,
    valid_results: ValidResults,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum InstanceHealth {
    Unknown,
    /// Its checks may not be read, so it is listed.
    Assumed,
    Passing,
    Failing,
}

/// Which successes count. Nomad keeps the old results through a restart, and they say nothing of the new process.
/// The times are all the node's, so no two clocks are compared.
#[derive(Clone, Copy)]
enum ValidResults {
    /// Those after its task's last restart, which the next poll tells.
    AfterRestart,
    /// It was seen to register again, perhaps before the restart is on record: those newer than the next poll's.
    AfterNextPoll,
    After(Option<i64>),
}

/// How soon an allocation needs its next poll.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    Now,
    Pending,
    Usual,
    /// It has no checks. The poll only finds one that is added in place, or a node that is gone.
    Idle,
}

impl PolledAllocation {
    pub fn new(node: Id, scope: Location) -> Self {
        Self {
            node,
            scope,
            polling: None,
            failures: None,
            lost: false,
            vacated: None,
            instances: Vec::new(),
            spec: AllocationSpec::default(),
            checks: None,
            overtaken: false,
        }
    }

    /// Notes that a watch lists a registration, and says whether that calls for a poll.
    pub fn register(&mut self, now: Instant, watch: WatchId, registration: &Registration) -> bool {
        self.vacated = None;
        let fresh = |valid_results, watches| TrackedInstance {
            registration: registration.clone(),
            watches,
            since: now,
            health: InstanceHealth::Unknown,
            summary: None,
            valid_results,
        };
        match self.instances.iter_mut().find(|instance| instance.registration.id == registration.id) {
            None => self.instances.push(fresh(ValidResults::AfterRestart, vec![watch])),
            Some(instance) => {
                let was_listed = !instance.watches.is_empty();
                if !instance.watches.contains(&watch) {
                    instance.watches.push(watch);
                }
                if registration.create_index > instance.registration.create_index {
                    *instance = fresh(ValidResults::AfterNextPoll, std::mem::take(&mut instance.watches));
                } else if !was_listed {
                    *instance = fresh(instance.valid_results, vec![watch]);
                } else if registration.modify_index > instance.registration.modify_index {
                    instance.registration = registration.clone();
                } else {
                    return false;
                }
            }
        }
        self.checks = None;
        self.overtaken = self.polling.is_some();
        true
    }

    pub fn deregister(&mut self, now: Instant, watch: WatchId, id: &str) {
        for instance in self.instances.iter_mut().filter(|instance| instance.registration.id == id) {
            instance.watches.retain(|other| *other != watch);
        }
        if self.listed().next().is_none() {
            (self.vacated, self.failures, self.lost) = (Some(now), None, false);
        }
    }

    /// Forgets an instance that no watch reads any more. Whatever befalls it unseen must not be taken for news later.
    pub fn forget(&mut self, id: &str) {
        self.instances.retain(|instance| instance.registration.id != id || !instance.watches.is_empty());
    }

    fn listed(&self) -> impl Iterator<Item = &TrackedInstance> {
        self.instances.iter().filter(|instance| !instance.watches.is_empty())
    }

    pub fn watches(&self) -> impl Iterator<Item = WatchId> {
        self.listed().flat_map(|instance| instance.watches.iter().copied())
    }

    /// The name of one of its services.
    pub fn service(&self) -> &str {
        self.listed().next().map_or("", |instance| &instance.registration.service_name)
    }

    pub fn known_checks(&self) -> Option<Vec<String>> {
        self.checks.clone()
    }

    /// Whether nothing is known yet of some instance's checks.
    pub fn is_unknown(&self) -> bool {
        self.listed().any(|instance| instance.health == InstanceHealth::Unknown)
    }

    /// Unset while nothing is known of the instance's checks.
    pub fn status(&self, id: &str) -> Option<Status> {
        let instance = self.instances.iter().find(|instance| instance.registration.id == id)?;
        match instance.health {
            _ if self.lost => Some(Status::Critical),
            InstanceHealth::Unknown => None,
            InstanceHealth::Assumed | InstanceHealth::Passing => Some(Status::Passing),
            InstanceHealth::Failing => Some(Status::Critical),
        }
    }

    /// Lists its instances without their checks.
    pub fn assume_passing(&mut self) {
        (self.failures, self.lost) = (None, false);
        for instance in &mut self.instances {
            (instance.health, instance.summary, instance.valid_results) =
                (InstanceHealth::Assumed, None, ValidResults::AfterRestart);
        }
    }

    pub fn begin_poll(&mut self, now: Instant) {
        (self.polling, self.overtaken) = (Some(now), false);
    }

    /// Takes in a poll's results, and says whether any instance's status may have changed.
    pub fn learn(&mut self, results: &Results, spec: Option<AllocationSpec>) -> bool {
        let mut changed = std::mem::take(&mut self.lost);
        self.failures = None;
        if self.overtaken {
            return changed;
        }
        if let Some(spec) = spec {
            (self.spec, self.checks) = (spec, Some(results.keys().cloned().collect()));
        }
        for instance in self.instances.iter_mut().filter(|instance| !instance.watches.is_empty()) {
            let restarted = || self.spec.restarted(&instance.registration, results);
            let after = match instance.valid_results {
                ValidResults::AfterRestart => restarted(),
                ValidResults::AfterNextPoll => results.values().map(|result| result.timestamp).max().max(restarted()),
                ValidResults::After(time) => time,
            };
            let summary = self.spec.summary(&instance.registration, results, after);
            // Once it has passed, no old result is left, and a clock that is set back must not fail it.
            instance.valid_results = ValidResults::After(after.filter(|_| summary != CheckSummary::Passing));
            // A check that is added in place reaches every instance at once, and has not failed yet.
            let may_wait = instance.health == InstanceHealth::Passing && !results.is_empty();
            let health = match summary {
                CheckSummary::Passing | CheckSummary::Unchecked => InstanceHealth::Passing,
                CheckSummary::Pending | CheckSummary::Incomplete if may_wait => InstanceHealth::Passing,
                CheckSummary::Pending | CheckSummary::Incomplete | CheckSummary::Failing => InstanceHealth::Failing,
            };
            if summary == CheckSummary::Incomplete {
                self.checks = None;
            }
            changed |= health != instance.health;
            (instance.health, instance.summary) = (health, Some(summary));
        }
        changed
    }

    pub fn urgency(&self, now: Instant) -> Urgency {
        let of = |instance: &TrackedInstance| match instance.summary {
            _ if self.overtaken => Urgency::Now,
            None | Some(CheckSummary::Pending | CheckSummary::Incomplete) if now < instance.since + EAGER_FOR => {
                Urgency::Pending
            }
            Some(CheckSummary::Unchecked) if self.failures.is_none() => Urgency::Idle,
            _ => Urgency::Usual,
        };
        self.listed().map(of).min().unwrap_or(Urgency::Idle)
    }
}
