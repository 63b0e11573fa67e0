use serde_json::{Value, json};

use super::CheckStatus::{Failure, Pending, Success};
use super::*;

pub fn service(name: &str, port: &str, checks: &[&str]) -> Value {
    let checks: Vec<_> = checks.iter().map(|name| json!({"Name": name, "Type": "tcp"})).collect();
    json!({"Name": name, "PortLabel": port, "Provider": "nomad", "Checks": checks})
}

/// An allocation of the group `g`, whose one task is `t`.
pub fn allocation(of_group: &[Value], of_task: &[Value]) -> Value {
    let group =
        json!({"Name": "g", "Services": of_group, "Tasks": [{"Name": "t", "Services": of_task, "Lifecycle": null}]});
    let other = json!({"Name": "other", "Services": [service("web", "http", &["elsewhere"])], "Tasks": null});
    json!({"TaskGroup": "g", "ClientStatus": "running", "TaskStates": null, "Job": {"TaskGroups": [other, group]}})
}

pub fn plan(allocation: &Value) -> AllocationSpec {
    AllocationSpec::decode(allocation.to_string().as_bytes()).unwrap()
}

fn registered(owner: &str, name: &str, port: &str) -> Registration {
    let id = format!("_nomad-task-a1-{owner}-{name}-{port}");
    Registration { id, allocation: "a1".into(), service_name: name.into(), ..Default::default() }
}

/// Each entry is a task, a service, a check and its status.
pub fn results_at(timestamp: i64, entries: &[(&str, &str, &str, CheckStatus)]) -> Results {
    let result = |&(task, service, check, status): &(&str, &str, &str, CheckStatus)| CheckResult {
        check: check.into(),
        service: service.into(),
        task: task.into(),
        status,
        timestamp,
    };
    entries.iter().enumerate().map(|(id, entry)| (id.to_string(), result(entry))).collect()
}

fn judge(
    plan: &AllocationSpec,
    registration: &Registration,
    entries: &[(&str, &str, &str, CheckStatus)],
) -> CheckSummary {
    plan.summary(registration, &results_at(100, entries), None)
}

#[test]
fn every_declared_check_must_have_succeeded() {
    let plan = plan(&allocation(&[service("web", "http", &["alive", "ready"])], &[]));
    let web = registered("group-g", "web", "http");
    for (ready, summary) in
        [(Success, CheckSummary::Passing), (Pending, CheckSummary::Pending), (Failure, CheckSummary::Failing)]
    {
        assert_eq!(judge(&plan, &web, &[("", "web", "alive", Success), ("", "web", "ready", ready)]), summary);
    }
    assert_eq!(judge(&plan, &web, &[("", "web", "alive", Success)]), CheckSummary::Incomplete);
}

#[test]
fn null_means_healthy_only_where_the_job_declares_no_check() {
    let plan = plan(&allocation(&[service("web", "http", &["alive"]), service("bare", "http", &[])], &[]));
    let none = results(b"null").unwrap();
    assert_eq!(plan.summary(&registered("group-g", "web", "http"), &none, None), CheckSummary::Incomplete);
    assert_eq!(plan.summary(&registered("group-g", "bare", "http"), &none, None), CheckSummary::Unchecked);
}

#[test]
fn a_neighbours_failing_check_does_not_count() {
    let plan = plan(&allocation(&[service("web", "http", &["a"]), service("admin", "admin", &["b"])], &[]));
    let results = [("", "web", "a", Success), ("", "admin", "b", Failure)];
    assert_eq!(judge(&plan, &registered("group-g", "web", "http"), &results), CheckSummary::Passing);
    assert_eq!(judge(&plan, &registered("group-g", "admin", "admin"), &results), CheckSummary::Failing);
}

#[test]
fn identical_checks_share_the_result_filed_under_the_first_service() {
    let mut other = service("other", "x", &["alive"]);
    other["Checks"][0]["Path"] = json!("/other");
    let plan = plan(&allocation(&[other, service("one", "a", &["alive"]), service("two", "b", &["alive"])], &[]));
    let two = registered("group-g", "two", "b");
    assert_eq!(
        judge(&plan, &two, &[("", "other", "alive", Failure), ("", "one", "alive", Success)]),
        CheckSummary::Passing
    );
    assert_eq!(
        judge(&plan, &two, &[("", "other", "alive", Success), ("", "one", "alive", Failure)]),
        CheckSummary::Failing
    );
}

#[test]
fn a_group_service_and_a_task_service_of_one_name_are_told_apart() {
    let mut of_task = service("web", "http", &["alive"]);
    of_task["Checks"][0]["TaskName"] = json!("t");
    let plan = plan(&allocation(&[service("web", "http", &["alive"])], &[of_task]));
    let results = [("", "web", "alive", Failure), ("t", "web", "alive", Success)];
    assert_eq!(judge(&plan, &registered("group-g", "web", "http"), &results), CheckSummary::Failing);
    assert_eq!(judge(&plan, &registered("t", "web", "http"), &results), CheckSummary::Passing);
}

#[test]
fn services_of_one_name_are_told_apart_by_their_ports() {
    let plan = plan(&allocation(&[service("web", "a", &["first"]), service("web", "b", &["second"])], &[]));
    let results = [("", "web", "first", Success), ("", "web", "second", Failure)];
    assert_eq!(judge(&plan, &registered("group-g", "web", "a"), &results), CheckSummary::Passing);
    assert_eq!(judge(&plan, &registered("group-g", "web", "b"), &results), CheckSummary::Failing);
}

#[test]
fn an_interpolated_name_finds_its_checks() {
    let plan = plan(&allocation(&[service("web-${NOMAD_ALLOC_INDEX}", "http", &["${meta.x} up"])], &[]));
    let web = registered("group-g", "web-3", "http");
    assert_eq!(judge(&plan, &web, &[]), CheckSummary::Incomplete);
    assert_eq!(judge(&plan, &web, &[("", "web-3", "rack up", Success)]), CheckSummary::Passing);
}

#[test]
fn a_name_that_only_the_task_can_fill_in_finds_its_checks() {
    let plan = plan(&allocation(&[], &[service("${NOMAD_TASK_NAME}-api", "http", &["up"])]));
    let results = [("t", "${NOMAD_TASK_NAME}-api", "up", Failure)];
    assert_eq!(judge(&plan, &registered("t", "t-api", "http"), &results), CheckSummary::Failing);
}

#[test]
fn names_that_are_all_variable_are_told_apart_by_the_results() {
    let plan = plan(&allocation(&[service("${meta.a}", "http", &["up"]), service("${meta.b}", "http", &[])], &[]));
    let results = [("", "checked", "up", Failure)];
    assert_eq!(judge(&plan, &registered("group-g", "checked", "http"), &results), CheckSummary::Failing);
    assert_eq!(judge(&plan, &registered("group-g", "bare", "http"), &results), CheckSummary::Unchecked);
    assert_eq!(judge(&plan, &registered("group-g", "checked", "http"), &[]), CheckSummary::Incomplete);
}

#[test]
fn a_service_renamed_in_place_keeps_its_result() {
    let plan = plan(&allocation(&[service("new", "http", &["up"])], &[]));
    assert_eq!(
        judge(&plan, &registered("group-g", "new", "http"), &[("", "old", "up", Success)]),
        CheckSummary::Passing
    );
}

#[test]
fn a_consul_service_of_the_same_name_declares_nothing() {
    let mut in_consul = service("web", "http", &["up"]);
    in_consul["Provider"] = json!("consul");
    let plan = plan(&allocation(&[in_consul, service("web", "http", &[])], &[]));
    assert_eq!(judge(&plan, &registered("group-g", "web", "http"), &[]), CheckSummary::Unchecked);
}

#[test]
fn a_registration_that_outlives_its_allocation_fails() {
    let mut dead = allocation(&[service("web", "http", &[])], &[]);
    dead["ClientStatus"] = json!("failed");
    assert_eq!(judge(&plan(&dead), &registered("group-g", "web", "http"), &[]), CheckSummary::Failing);
}

#[test]
fn a_status_that_is_not_known_is_a_failure() {
    let results = results(br#"{"x":{"Check":"c","Service":"s","Status":"odd","Timestamp":1}}"#).unwrap();
    assert_eq!(results["x"].status, Failure);
}

#[test]
fn a_variable_stands_for_any_text() {
    for (pattern, text) in [("a", "a"), ("${x}", ""), ("a-${x}", "a-1"), ("${x}-a-${y}-b", "1-a-a-2-b"), ("${x", "${x")]
    {
        assert!(fits(pattern, text), "{pattern} {text}");
    }
    for (pattern, text) in [("a", "ab"), ("a-${x}", "b-1"), ("ab${x}ba", "aba"), ("${x}-a-${y}", "1-b-2")] {
        assert!(!fits(pattern, text), "{pattern} {text}");
    }
}
