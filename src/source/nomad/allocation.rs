//! What is known of one allocation, and so of the instances in it.

use std::time::{Duration, Instant};

use super::checks::{AllocationSpec, CheckSummary, Results};
use super::decode::Registration;
use super::location::Location;
use super::schedule::Id;
use crate::model::{Status, WatchId};

/// How long after it registers an instance that awaits a result is polled fast.
const EAGER_FOR: Duration = Duration::from_secs(60);

pub struct Allocation {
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
    members: Vec<Member>,
    plan: AllocationSpec,
    /// The ids of the checks that ran when the plan was read. Unset: the spec must be read again.
    checks: Option<Vec<String>>,
    /// Something was registered since the poll that is out began.
    overtaken: bool,
}

struct Member {
    registration: Registration,
    /// Those that list it now.
    watches: Vec<WatchId>,
    since: Instant,
    standing: Standing,
    summary: Option<CheckSummary>,
    proof: Proof,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Standing {
    Unknown,
    /// Its checks may not be read, so it is listed.
    Assumed,
    Passing,
    Failing,
}

/// Which successes count. Nomad keeps the old results through a restart, and they say nothing of the new process.
/// The times are all the node's, so no two clocks are compared.
#[derive(Clone, Copy)]
enum Proof {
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

impl Allocation {
    pub fn new(node: Id, scope: Location) -> Self {
        Self {
            node,
            scope,
            polling: None,
            failures: None,
            lost: false,
            vacated: None,
            members: Vec::new(),
            plan: AllocationSpec::default(),
            checks: None,
            overtaken: false,
        }
    }

    /// Notes that a watch lists a registration, and says whether that calls for a poll.
    pub fn register(&mut self, now: Instant, watch: WatchId, registration: &Registration) -> bool {
        self.vacated = None;
        let fresh = |proof, watches| Member {
            registration: registration.clone(),
            watches,
            since: now,
            standing: Standing::Unknown,
            summary: None,
            proof,
        };
        match self.members.iter_mut().find(|member| member.registration.id == registration.id) {
            None => self.members.push(fresh(Proof::AfterRestart, vec![watch])),
            Some(member) => {
                let was_listed = !member.watches.is_empty();
                if !member.watches.contains(&watch) {
                    member.watches.push(watch);
                }
                if registration.create_index > member.registration.create_index {
                    *member = fresh(Proof::AfterNextPoll, std::mem::take(&mut member.watches));
                } else if !was_listed {
                    *member = fresh(member.proof, vec![watch]);
                } else if registration.modify_index > member.registration.modify_index {
                    member.registration = registration.clone();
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
        for member in self.members.iter_mut().filter(|member| member.registration.id == id) {
            member.watches.retain(|other| *other != watch);
        }
        if self.listed().next().is_none() {
            (self.vacated, self.failures, self.lost) = (Some(now), None, false);
        }
    }

    fn listed(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|member| !member.watches.is_empty())
    }

    pub fn watches(&self) -> impl Iterator<Item = WatchId> {
        self.listed().flat_map(|member| member.watches.iter().copied())
    }

    /// The name of one of its services.
    pub fn service(&self) -> &str {
        self.listed().next().map_or("", |member| &member.registration.service_name)
    }

    pub fn known_checks(&self) -> Option<Vec<String>> {
        self.checks.clone()
    }

    /// Whether nothing is known yet of some instance's checks.
    pub fn is_unknown(&self) -> bool {
        self.listed().any(|member| member.standing == Standing::Unknown)
    }

    /// Unset while nothing is known of the instance's checks.
    pub fn status(&self, id: &str) -> Option<Status> {
        let member = self.members.iter().find(|member| member.registration.id == id)?;
        match member.standing {
            _ if self.lost => Some(Status::Critical),
            Standing::Unknown => None,
            Standing::Assumed | Standing::Passing => Some(Status::Passing),
            Standing::Failing => Some(Status::Critical),
        }
    }

    /// Lists its instances without their checks.
    pub fn assume_passing(&mut self) {
        (self.failures, self.lost) = (None, false);
        for member in &mut self.members {
            (member.standing, member.summary, member.proof) = (Standing::Assumed, None, Proof::AfterRestart);
        }
    }

    pub fn begin_poll(&mut self, now: Instant) {
        (self.polling, self.overtaken) = (Some(now), false);
    }

    /// Takes in a poll's results, and says whether any instance's status may have changed.
    pub fn learn(&mut self, results: &Results, plan: Option<AllocationSpec>) -> bool {
        let mut changed = std::mem::take(&mut self.lost);
        self.failures = None;
        if self.overtaken {
            return changed;
        }
        if let Some(plan) = plan {
            (self.plan, self.checks) = (plan, Some(results.keys().cloned().collect()));
        }
        for member in self.members.iter_mut().filter(|member| !member.watches.is_empty()) {
            let restarted = || self.plan.restarted(&member.registration, results);
            let after = match member.proof {
                Proof::AfterRestart => restarted(),
                Proof::AfterNextPoll => results.values().map(|result| result.timestamp).max().max(restarted()),
                Proof::After(time) => time,
            };
            let summary = self.plan.summary(&member.registration, results, after);
            // Once it has passed, no old result is left, and a clock that is set back must not fail it.
            member.proof = Proof::After(after.filter(|_| summary != CheckSummary::Passing));
            // A check that is added in place reaches every instance at once, and has not failed yet.
            let may_wait = member.standing == Standing::Passing && !results.is_empty();
            let standing = match summary {
                CheckSummary::Passing | CheckSummary::Unchecked => Standing::Passing,
                CheckSummary::Pending | CheckSummary::Incomplete if may_wait => Standing::Passing,
                CheckSummary::Pending | CheckSummary::Incomplete | CheckSummary::Failing => Standing::Failing,
            };
            if summary == CheckSummary::Incomplete {
                self.checks = None;
            }
            changed |= standing != member.standing;
            (member.standing, member.summary) = (standing, Some(summary));
        }
        changed
    }

    pub fn urgency(&self, now: Instant) -> Urgency {
        let of = |member: &Member| match member.summary {
            _ if self.overtaken => Urgency::Now,
            None | Some(CheckSummary::Pending | CheckSummary::Incomplete) if now < member.since + EAGER_FOR => {
                Urgency::Pending
            }
            Some(CheckSummary::Unchecked) if self.failures.is_none() => Urgency::Idle,
            _ => Urgency::Usual,
        };
        self.listed().map(of).min().unwrap_or(Urgency::Idle)
    }
}
