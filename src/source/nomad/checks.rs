//! Which check results speak for a registration.
//!
//! Nomad links the two only loosely. A registration names its allocation, and the allocation's job declares the
//! checks, under names that may still hold `${...}`. Results are filed by service name, but identical checks of one
//! group run once, under whichever service declared the check first.

use std::collections::BTreeMap;

use foldhash::HashMap;
use serde::Deserialize;

use super::decode::{self, Registration, nullable};

/// The latest result of each of an allocation's checks, by the check's opaque id.
pub type Results = BTreeMap<String, CheckResult>;

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct CheckResult {
    pub check: String,
    pub service: String,
    #[serde(default)]
    pub task: String,
    pub status: CheckStatus,
    /// Seconds since the Unix epoch, by the node's clock.
    pub timestamp: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CheckStatus {
    Success,
    Pending,
    #[serde(other)]
    Failure,
}

/// `null` gives no results. It may mean no checks, none yet or none any more, and only the [`AllocationSpec`] can tell.
pub fn results(body: &[u8]) -> Result<Results, String> {
    decode::json::<Option<Results>>(body).map(Option::unwrap_or_default)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CheckSummary {
    /// The job declares no check for it.
    Unchecked,
    Passing,
    /// No check fails, but one has not run yet.
    Pending,
    /// The job declares a check that has no result, so one of the two is out of date.
    Incomplete,
    Failing,
}

/// What an allocation's job says about its services, and how far the allocation has got.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AllocationSpec {
    /// In Nomad's order: the group's, then each task's.
    services: Vec<Declared>,
    ended: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Declared {
    /// As in a registration's id: the task's name, or `group-NAME`.
    owner: String,
    /// When what serves it was last restarted, in seconds by the node's clock.
    restarted: Option<i64>,
    service: Service,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
struct Service {
    name: String,
    task_name: String,
    port_label: String,
    provider: String,
    #[serde(deserialize_with = "nullable")]
    checks: Vec<Check>,
}

/// The fields by which Nomad takes two checks for one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
struct Check {
    name: String,
    task_name: String,
    r#type: String,
    port_label: String,
    on_update: String,
    address_mode: String,
    interval: i64,
    timeout: i64,
    protocol: String,
    path: String,
    method: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct AllocationBody {
    task_group: String,
    job: Job,
    #[serde(default)]
    client_status: String,
    #[serde(default, deserialize_with = "nullable")]
    task_states: BTreeMap<String, TaskState>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Job {
    task_groups: Vec<Group>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Group {
    name: String,
    #[serde(default, deserialize_with = "nullable")]
    services: Vec<Service>,
    #[serde(default, deserialize_with = "nullable")]
    tasks: Vec<CheckedTask>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct CheckedTask {
    name: String,
    #[serde(default, deserialize_with = "nullable")]
    services: Vec<Service>,
    /// Set on every task but the group's main ones.
    #[serde(default)]
    lifecycle: Option<HashMap<String, serde::de::IgnoredAny>>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
struct TaskState {
    restarts: u64,
    last_restart: Option<String>,
}

impl AllocationBody {
    fn restarted(&self, task: &str) -> Option<i64> {
        let state = self.task_states.get(task).filter(|state| state.restarts > 0)?;
        Some(state.last_restart.as_ref()?.parse::<jiff::Timestamp>().ok()?.as_second())
    }
}

impl AllocationSpec {
    /// Reads the body of `/v1/allocation/ID`.
    pub fn decode(body: &[u8]) -> Result<Self, String> {
        let body: AllocationBody = decode::json(body)?;
        let ended = matches!(body.client_status.as_str(), "complete" | "failed" | "lost");
        let mut services = Vec::new();
        for group in body.job.task_groups.iter().filter(|group| group.name == body.task_group) {
            let main_tasks = group.tasks.iter().filter(|task| task.lifecycle.is_none());
            let main_restarted = main_tasks.filter_map(|task| body.restarted(&task.name)).max();
            services.extend(group.services.iter().map(|service| Declared {
                owner: format!("group-{}", group.name),
                restarted: if service.task_name.is_empty() {
                    main_restarted
                } else {
                    body.restarted(&service.task_name)
                },
                service: service.clone(),
            }));
            for task in &group.tasks {
                services.extend(task.services.iter().map(|service| Declared {
                    owner: task.name.clone(),
                    restarted: body.restarted(&task.name),
                    service: Service { task_name: task.name.clone(), ..service.clone() },
                }));
            }
        }
        services.retain(|declared| declared.service.provider == "nomad");
        Ok(Self { services, ended })
    }

    /// When the task behind a registration was last restarted, in seconds by the node's clock.
    pub fn restarted(&self, registration: &Registration, results: &Results) -> Option<i64> {
        self.declarations(registration, results).iter().filter_map(|declared| declared.restarted).max()
    }

    /// A success counts only if it came later than `after`. Readiness checks count like any other.
    pub fn summary(&self, registration: &Registration, results: &Results, after: Option<i64>) -> CheckSummary {
        // Nomad can leave a dead allocation's services registered.
        if self.ended {
            return CheckSummary::Failing;
        }
        let name = &registration.service_name;
        let declarations = self.declarations(registration, results);
        let mut found = Vec::new();
        let mut missing = false;
        if declarations.is_empty() {
            found.extend(results.values().filter(|result| result.service == *name));
        }
        for declared in declarations {
            for check in &declared.service.checks {
                let own = self.results_of(check, declared, name, results);
                missing |= own.is_empty();
                found.extend(own);
            }
        }

        let is_old = |result: &CheckResult| after.is_some_and(|after| result.timestamp <= after);
        if found.iter().any(|result| result.status == CheckStatus::Failure) {
            CheckSummary::Failing
        } else if missing {
            CheckSummary::Incomplete
        } else if found.iter().any(|result| result.status == CheckStatus::Pending || is_old(result)) {
            CheckSummary::Pending
        } else if found.is_empty() {
            CheckSummary::Unchecked
        } else {
            CheckSummary::Passing
        }
    }

    /// The service block that made a registration. Several remain only if nothing tells them apart.
    fn declarations(&self, registration: &Registration, results: &Results) -> Vec<&Declared> {
        let name = &registration.service_name;
        let tail = registration.id.split_once(&format!("{}-", registration.allocation)).map_or("", |(_, tail)| tail);
        let port = |declared: &Declared| tail.strip_prefix(&format!("{}-{name}-", declared.owner));

        let mut left: Vec<_> = self.services.iter().filter(|declared| fits(&declared.service.name, name)).collect();
        narrow(&mut left, |declared| port(declared).is_some());
        narrow(&mut left, |declared| port(declared).is_some_and(|port| fits(&declared.service.port_label, port)));
        narrow(&mut left, |declared| declared.service.name == *name);
        narrow(&mut left, |declared| port(declared) == Some(&declared.service.port_label));
        let filed = |check: &Check| results.values().any(|r| r.service == *name && fits(&check.name, &r.check));
        narrow(&mut left, |declared| declared.service.checks.iter().any(filed));
        if !results.is_empty() && !results.values().any(|result| result.service == *name) {
            narrow(&mut left, |declared| declared.service.checks.is_empty());
        }
        left
    }

    /// The results that may be this check's. `name` is what `declared` was registered as.
    fn results_of<'r>(
        &self,
        check: &Check,
        declared: &Declared,
        name: &str,
        results: &'r Results,
    ) -> Vec<&'r CheckResult> {
        let first = self.services.iter().find(|other| other.service.checks.contains(check)).unwrap_or(declared);
        let mut left: Vec<_> = results.values().filter(|result| fits(&check.name, &result.check)).collect();
        narrow(&mut left, |result| result.task == first.service.task_name);
        // A result keeps the name that it was first filed under, even after the service is renamed in place.
        narrow(&mut left, |result| fits(&first.service.name, &result.service));
        if std::ptr::eq(first, declared) {
            narrow(&mut left, |result| result.service == name);
        }
        // A variable that only the task knows stays as it is in a result.
        narrow(&mut left, |result| result.service == first.service.name);
        left
    }
}

/// Keeps the items that pass, unless none does.
fn narrow<T: ?Sized>(items: &mut Vec<&T>, keep: impl Fn(&T) -> bool) {
    if items.len() > 1 && items.iter().any(|item| keep(item)) {
        items.retain(|item| keep(item));
    }
}

/// Whether `text` can be what `pattern` became when each `${...}` in it was filled in.
fn fits(pattern: &str, text: &str) -> bool {
    let variable = |pattern| -> Option<(&str, &str)> {
        let (before, rest) = str::split_once(pattern, "${")?;
        Some((before, rest.split_once('}')?.1))
    };
    let Some((head, mut pattern)) = variable(pattern) else { return pattern == text };
    let Some(mut text) = text.strip_prefix(head) else { return false };
    while let Some((literal, rest)) = variable(pattern) {
        let Some((_, after)) = text.split_once(literal) else { return false };
        (pattern, text) = (rest, after);
    }
    text.ends_with(pattern)
}

#[cfg(test)]
pub mod tests;
