//! Joins Nomad's service lists to polled check results. Pure: lists and poll outcomes go in, polls and reports
//! come out, and the time is handed in.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};

use super::allocation::{PolledAllocation, Urgency};
use super::checks::{AllocationSpec, Results};
use super::decode::Registration;
use super::location::Location;
use super::schedule::{Id, PollSchedule};
use crate::client::Fault;
use crate::model::{Answer, Status, WatchId};
use crate::source::report::Reporter;

/// How long an allocation may be out of reach, while Nomad itself answers, before its instances count as failing.
const LOST_AFTER: Duration = Duration::from_secs(15);
/// The longest pause after a poll that failed, and the pause between polls while Nomad is away.
const RETRY: Duration = Duration::from_secs(1);
/// The pause between polls that look for a denied right having been granted.
const GRANT_PROBE: Duration = Duration::from_secs(5);
/// How long a first answer that has a passing instance waits for the next of its first polls.
const PATIENCE: Duration = Duration::from_secs(2);
/// The longest that a first answer waits.
const FIRST_ANSWER_LIMIT: Duration = Duration::from_secs(15);
/// How long an allocation is remembered after its last instance went.
const MEMORY: Duration = Duration::from_secs(300);
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(86_400);

pub struct PollPolicy {
    /// The usual pause between two polls of an allocation.
    pub poll: Duration,
    /// How many polls may be out at once.
    pub concurrency: usize,
    pub require_checks: bool,
    /// What to tell the operator when a namespace's check results are denied.
    pub remedy: Box<dyn Fn(&Location) -> String + Send>,
}

/// A request to read one allocation's check results.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Poll {
    pub allocation: Id,
    pub scope: Location,
    /// One of its services, which Nomad can be asked about without the node's help.
    pub service: String,
    /// Nomad was away at the last poll. An agent answers for its own allocations regardless, so results don't end that.
    pub after_outage: bool,
    /// Unless the results have exactly these ids, the spec must be read too.
    pub known_checks: Option<Vec<String>>,
}

impl Poll {
    pub fn needs_spec(&self, results: &Results) -> bool {
        self.known_checks.as_ref().is_none_or(|known| !known.iter().eq(results.keys()))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum PollOutcome {
    Read(Results, Option<AllocationSpec>),
    /// The token may list services, but not read check results.
    Denied,
    /// Nomad answers, but gave no results for this allocation, for this reason.
    Failed(String),
    /// Nomad answers, but the allocation's node did not in time.
    Silent,
    /// Nomad itself is away or refuses the token, so nothing follows about the allocation.
    Outage(Fault),
}

#[derive(Clone, Debug, PartialEq)]
pub enum HealthEffect {
    Poll(Poll),
    Warn(String),
    Note(String),
}

struct WatchedService {
    reporter: Reporter,
    /// Whether a list has ever come.
    listed: bool,
    /// By id.
    list: Vec<Registration>,
    /// Why the list can't be read now.
    fault: Option<Fault>,
    after_upset: bool,
}

/// A first answer that is held back until it can show true health.
struct FirstAnswerWait {
    /// When one of the polls that it waits for last ended.
    progress: Instant,
    limit: Instant,
    wake: Instant,
    /// Nomad has failed meanwhile, so a poll that is late or fails may say nothing of its allocation.
    saw_fault: bool,
}

/// How polls fare in one namespace. While it is denied or away, one allocation is polled for all.
#[derive(Default)]
struct NamespaceAccess {
    denied: bool,
    outage: Option<Fault>,
    last_outage: Option<Instant>,
    next_probe: Option<Instant>,
}

pub struct HealthTracker {
    policy: PollPolicy,
    services: HashMap<WatchId, WatchedService>,
    waits: HashMap<WatchId, FirstAnswerWait>,
    allocations: HashMap<Id, PolledAllocation>,
    access: HashMap<Location, NamespaceAccess>,
    schedule: PollSchedule,
    /// Services whose report may differ from the last one sent.
    dirty: BTreeSet<WatchId>,
    notices: VecDeque<HealthEffect>,
    next_sweep: Option<Instant>,
}

impl HealthTracker {
    pub fn new(mut policy: PollPolicy, seed: u64) -> Self {
        policy.poll = policy.poll.clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        Self {
            schedule: PollSchedule::new(policy.concurrency, seed),
            policy,
            services: HashMap::default(),
            waits: HashMap::default(),
            allocations: HashMap::default(),
            access: HashMap::default(),
            dirty: BTreeSet::new(),
            notices: VecDeque::new(),
            next_sweep: None,
        }
    }

    pub fn watch(&mut self, watch: WatchId, reporter: Reporter) {
        let service = WatchedService { reporter, listed: false, list: Vec::new(), fault: None, after_upset: false };
        self.services.insert(watch, service);
    }

    pub fn unwatch(&mut self, now: Instant, watch: WatchId) {
        self.waits.remove(&watch);
        for registration in self.services.remove(&watch).map(|service| service.list).unwrap_or_default() {
            self.deregister(now, watch, &registration);
            if let Some(allocation) = self.allocations.get_mut(&*registration.allocation) {
                allocation.forget(&registration.id);
            }
        }
    }

    /// Takes in a service's registrations, sorted by id.
    pub fn listed(&mut self, now: Instant, watch: WatchId, region: Option<&str>, list: Vec<Registration>, upset: bool) {
        let Some(mut service) = self.services.remove(&watch) else { return };
        for registration in &list {
            self.register(now, watch, region, registration);
        }
        let is_gone = |old: &&Registration| list.binary_search_by(|new| new.id.cmp(&old.id)).is_err();
        for registration in service.list.iter().filter(is_gone) {
            self.deregister(now, watch, registration);
        }
        // Nomad has just answered, and a deregistration must not wait for a poll to say so.
        for registration in &list {
            if let Some(access) = self.access.get_mut(&Location::of(region, registration)) {
                self.dirty.extend(access.outage.take().iter().flat_map(|_| self.services.keys()));
            }
        }
        if !service.listed {
            let limit = now + FIRST_ANSWER_LIMIT;
            self.waits.insert(watch, FirstAnswerWait { progress: now, limit, wake: limit, saw_fault: false });
        }
        (service.listed, service.list, service.fault) = (true, list, None);
        service.after_upset |= upset;
        self.services.insert(watch, service);
        self.dirty.insert(watch);
    }

    /// Takes in why a service's list can't be read.
    pub fn faulted(&mut self, watch: WatchId, fault: Fault) {
        if let Some(service) = self.services.get_mut(&watch) {
            service.fault = Some(fault);
            self.dirty.insert(watch);
        }
    }

    fn register(&mut self, now: Instant, watch: WatchId, region: Option<&str>, registration: &Registration) {
        let id = Id::from(registration.allocation.as_str());
        let new = || PolledAllocation::new(registration.node.as_str().into(), Location::of(region, registration));
        let allocation = self.allocations.entry(id.clone()).or_insert_with(new);
        if allocation.register(now, watch, registration) {
            if self.access.get(&allocation.scope).is_some_and(|access| access.denied) && !self.policy.require_checks {
                allocation.assume_passing();
            }
            if allocation.polling.is_none() {
                self.schedule.plan(&id, &allocation.node, now);
            }
            self.dirty.extend(allocation.watches());
        }
    }

    fn deregister(&mut self, now: Instant, watch: WatchId, registration: &Registration) {
        let id = Id::from(registration.allocation.as_str());
        let Some(allocation) = self.allocations.get_mut(&id) else { return };
        allocation.deregister(now, watch, &registration.id);
        if allocation.vacated.is_some() {
            self.schedule.cancel(&id, &allocation.node);
            self.next_sweep.get_or_insert(now + MEMORY);
        }
    }

    /// Takes in how a poll ended. Every poll must end.
    pub fn polled(&mut self, now: Instant, id: &Id, outcome: PollOutcome) {
        let Some(allocation) = self.allocations.get_mut(id) else { return };
        let Some(began) = allocation.polling.take() else { return };
        let (node, scope) = (allocation.node.clone(), allocation.scope.clone());
        self.schedule.finished(&node, (outcome == PollOutcome::Silent).then_some(began));
        for watch in allocation.watches().filter(|_| allocation.is_unknown()) {
            if let Some(wait) = self.waits.get_mut(&watch) {
                wait.progress = now;
                self.dirty.insert(watch);
            }
        }

        let failed = !matches!(outcome, PollOutcome::Read(..) | PollOutcome::Denied);
        let last_outage = self.access.get(&scope).and_then(|access| access.last_outage);
        // A poll that was already out when an outage was found does not show that it is over.
        if last_outage.is_none_or(|found| found <= began) {
            self.note_access(now, &scope, &outcome);
        }
        let Some(allocation) = self.allocations.get_mut(id) else { return };
        // Time during which Nomad was away does not count against an allocation.
        let is_long = |since: Instant| now >= since.max(last_outage.unwrap_or(since)) + LOST_AFTER;
        match outcome {
            PollOutcome::Read(results, plan) => {
                if allocation.learn(&results, plan) {
                    self.dirty.extend(allocation.watches());
                }
            }
            PollOutcome::Failed(cause) if allocation.vacated.is_none() => {
                let (count, since) = allocation.failures.get_or_insert((0, began));
                *count = count.saturating_add(1);
                if is_long(*since) {
                    self.lose(
                        |other, _| other == id,
                        format!("the checks of Nomad allocation {id} can't be read: {cause}"),
                    );
                }
            }
            PollOutcome::Silent if self.schedule.silent_since(&node).is_some_and(is_long) => {
                self.lose(|_, other| other.node == node, format!("Nomad node {node} does not answer"));
            }
            PollOutcome::Failed(_) | PollOutcome::Silent | PollOutcome::Denied | PollOutcome::Outage(_) => {}
        }
        self.plan_next(now, id, failed);
    }

    fn plan_next(&mut self, now: Instant, id: &Id, failed: bool) {
        let Some(allocation) = self.allocations.get(id).filter(|allocation| allocation.vacated.is_none()) else {
            return;
        };
        let poll = self.policy.poll;
        let pause = match allocation.urgency(now) {
            Urgency::Now => Duration::ZERO,
            Urgency::Pending => (poll / 4).clamp(SHORTEST_PAUSE, RETRY),
            _ if failed && !allocation.lost => poll.min(RETRY),
            Urgency::Usual => poll,
            Urgency::Idle => poll * 10,
        };
        let when = now + self.schedule.jittered(pause);
        self.schedule.plan(id, &allocation.node, when);
    }

    fn note_access(&mut self, now: Instant, scope: &Location, outcome: &PollOutcome) {
        let access = self.access.entry(scope.clone()).or_default();
        let outage = if let PollOutcome::Outage(fault) = outcome { Some(fault.clone()) } else { None };
        let denied = match outcome {
            PollOutcome::Denied => true,
            PollOutcome::Read(..) => false,
            _ => access.denied,
        };
        let (was_denied, was_away) = (access.denied, access.outage.is_some());
        if denied != was_denied || outage != access.outage {
            self.dirty.extend(self.services.keys());
        }
        access.last_outage = outage.as_ref().map(|_| now).or(access.last_outage);
        access.next_probe =
            (denied || outage.is_some()).then(|| now + if outage.is_some() { RETRY } else { GRANT_PROBE });
        (access.denied, access.outage) = (denied, outage);

        let reopened = (was_denied || was_away) && access.next_probe.is_none();
        if reopened || denied != was_denied {
            for (id, allocation) in self.allocations.iter_mut().filter(|(_, allocation)| allocation.scope == *scope) {
                if denied && !self.policy.require_checks {
                    allocation.assume_passing();
                } else if !denied && allocation.vacated.is_none() && allocation.polling.is_none() {
                    self.schedule.plan(id, &allocation.node, now);
                }
            }
        }
        if denied && !was_denied && !self.policy.require_checks {
            let remedy = (self.policy.remedy)(scope);
            self.notices
                .push_back(HealthEffect::Warn(format!("listing Nomad instances without regard to health: {remedy}")));
        } else if was_denied && !denied {
            self.notices.push_back(HealthEffect::Note(format!("check results in Nomad {scope} can now be read")));
        }
    }

    fn lose(&mut self, which: impl Fn(&Id, &PolledAllocation) -> bool, cause: String) {
        let mut any = false;
        for (id, allocation) in &mut self.allocations {
            let denied = self.access.get(&allocation.scope).is_some_and(|access| access.denied);
            if which(id, allocation) && !allocation.lost && allocation.vacated.is_none() && !denied {
                (allocation.lost, any) = (true, true);
                self.dirty.extend(allocation.watches());
            }
        }
        if any {
            self.notices.push_back(HealthEffect::Warn(format!("{cause}; its instances count as failing")));
        }
    }

    /// The next thing to do. Call it until it gives nothing, after every input and at [`Self::next_wake`].
    pub fn next_effect(&mut self, now: Instant) -> Option<HealthEffect> {
        if let Some(notice) = self.notices.pop_front() {
            return Some(notice);
        }
        if self.dirty.is_empty() {
            self.dirty.extend(self.waits.iter().filter(|(_, wait)| wait.wake <= now).map(|(watch, _)| watch));
        }
        while let Some(watch) = self.dirty.pop_first() {
            self.report(now, watch);
        }
        if self.next_sweep.take_if(|when| *when <= now).is_some() {
            self.sweep(now);
        }
        self.next_poll(now).map(HealthEffect::Poll)
    }

    pub fn next_wake(&self, now: Instant) -> Option<Instant> {
        self.waits.values().map(|wait| wait.wake).chain(self.schedule.next_due(now)).chain(self.next_sweep).min()
    }

    fn next_poll(&mut self, now: Instant) -> Option<Poll> {
        loop {
            let id = self.schedule.take(now)?;
            let Some(allocation) = self.allocations.get_mut(&id) else { continue };
            if let Some(probe) = self.access.get_mut(&allocation.scope).and_then(|access| access.next_probe.as_mut()) {
                if *probe > now {
                    // The jitter passes the turn around, so that no one broken allocation keeps it.
                    let when = *probe + self.schedule.jittered(SHORTEST_PAUSE);
                    self.schedule.plan(&id, &allocation.node, when);
                    continue;
                }
                *probe = now + GRANT_PROBE;
            }
            allocation.begin_poll(now);
            self.schedule.started(&allocation.node);
            let (scope, service) = (allocation.scope.clone(), allocation.service().to_owned());
            let after_outage = self.access.get(&scope).is_some_and(|access| access.outage.is_some());
            return Some(Poll {
                allocation: id,
                scope,
                service,
                after_outage,
                known_checks: allocation.known_checks(),
            });
        }
    }

    fn sweep(&mut self, now: Instant) {
        self.allocations
            .retain(|_, kept| kept.polling.is_some() || kept.vacated.is_none_or(|since| now < since + MEMORY));
        let nodes: HashSet<_> = self.allocations.values().map(|allocation| &allocation.node).collect();
        self.schedule.retain_nodes(|node| nodes.contains(node));
        self.next_sweep = self.allocations.values().any(|kept| kept.vacated.is_some()).then(|| now + MEMORY);
    }

    fn report(&mut self, now: Instant, watch: WatchId) {
        let Some((outcome, service)) = self.assess(now, watch).zip(self.services.get_mut(&watch)) else { return };
        match outcome {
            Ok(answer) => service.reporter.answer(answer, std::mem::take(&mut service.after_upset)),
            Err(fault) => service.reporter.fault(fault),
        }
    }

    /// How a service stands, unless it is too early to say.
    fn assess(&mut self, now: Instant, watch: WatchId) -> Option<Result<Answer, Fault>> {
        let service = self.services.get(&watch)?;
        let allocations =
            || service.list.iter().filter_map(|entry| Some((entry, self.allocations.get(&*entry.allocation)?)));
        let fault =
            service.fault.clone().or_else(|| allocations().find_map(|(_, allocation)| self.fault(&allocation.scope)));
        if let Some(wait) = self.waits.get_mut(&watch) {
            if fault.is_some() {
                (wait.limit, wait.saw_fault) = (now + FIRST_ANSWER_LIMIT, true);
            }
            let awaited = |(entry, allocation): (&Registration, &PolledAllocation)| {
                let is_out_of_reach = allocation.failures.is_some_and(|(count, _)| count >= 2)
                    || self.schedule.silent_since(&allocation.node).is_some();
                allocation.status(&entry.id).is_none() && (wait.saw_fault || !is_out_of_reach)
            };
            let usable = allocations().any(|(entry, allocation)| allocation.status(&entry.id) == Some(Status::Passing));
            let is_awaited = allocations().any(awaited);
            wait.wake = if usable && !wait.saw_fault { wait.limit.min(wait.progress + PATIENCE) } else { wait.limit };
            if fault.is_none() {
                if now < wait.wake && is_awaited {
                    return None;
                }
                self.waits.remove(&watch);
            }
        }
        let instance = |(entry, allocation): (&Registration, &PolledAllocation)| {
            Arc::new(entry.instance(allocation.status(&entry.id).unwrap_or(Status::Critical)))
        };
        fault.map(Err).or_else(|| service.listed.then(|| Ok(Answer::Instances(allocations().map(instance).collect()))))
    }

    /// Why there is no answer about the instances of a namespace.
    fn fault(&self, scope: &Location) -> Option<Fault> {
        let access = self.access.get(scope)?;
        let refusal =
            || (access.denied && self.policy.require_checks).then(|| Fault::Refused((self.policy.remedy)(scope)));
        access.outage.clone().or_else(refusal)
    }
}

#[cfg(test)]
mod tests;
