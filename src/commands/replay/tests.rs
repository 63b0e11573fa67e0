use std::time::Duration;

use serde_json::{Value, json};

use super::advice::UNDAMPED;
use super::play::{self, Tally, Timings};
use super::read::{RecordedRun, RecordingReader};
use crate::config::{Damping, Window};
use crate::telemetry::health::recording::HEADER;

fn usual() -> Timings {
    Timings { damping: Damping::default(), settle: Window::BEFORE_RESTART }
}

fn instance(id: &str, status: Option<&str>) -> Value {
    json!({"node": "n", "id": id, "address": id, "port": 80, "status": status})
}

/// A recording in which the instances `first` pass at the start. The times are in seconds.
fn recording(first: &[&str], changes: &[(i64, &str, Option<&str>)]) -> String {
    let about = json!({"query": "service web", "service": "web", "statuses": ["passing"]});
    let instances: Vec<_> = first.iter().map(|id| instance(id, Some("passing"))).collect();
    let mut text =
        format!("{HEADER}{}\n", json!({"time": 0, "event": "list", "list": 1, "about": about, "instances": instances}));
    for (time, id, status) in changes {
        text += &format!(
            "{}\n",
            json!({"time": time * 1000, "event": "change", "list": 1, "instances": [instance(id, *status)]})
        );
    }
    text
}

fn runs(text: &str) -> Vec<RecordedRun> {
    let mut reader = RecordingReader::default();
    reader.read(text).unwrap();
    reader.finish(i64::MAX).unwrap()
}

fn tally(restarts: u64, empty_starts: u64, failing: u64, passing: u64) -> Tally {
    let [failing_listed, passing_unlisted] = [failing, passing].map(Duration::from_secs);
    Tally { restarts, empty_starts, failing_listed, passing_unlisted }
}

fn replacement() -> String {
    recording(
        &["a"],
        &[(10, "a", None), (12, "b", Some("passing")), (13, "b", Some("critical")), (16, "b", Some("passing"))],
    )
}

#[test]
fn a_replacement_costs_four_restarts_undamped_and_one_damped() {
    let runs = runs(&replacement());
    assert_eq!(play::tally(&runs, UNDAMPED), tally(4, 2, 0, 0));
    // The task has the dead instance from 10 to 17, and lacks the new one from 12 to 13 and from 16 to 17.
    assert_eq!(play::tally(&runs, usual()), tally(1, 0, 7, 2));
}

#[test]
fn each_run_starts_anew_and_a_torn_line_before_a_start_is_passed_over() {
    let text = format!("{0}{{\"time\":17\n{{\"time\":0,\"event\":\"start\"}}\n{0}", replacement());
    assert_eq!(runs(&text).len(), 2);
    let windows = replacement().replace('\n', " \r\n\r\n");
    assert_eq!(play::tally(&runs(&windows), UNDAMPED), tally(4, 2, 0, 0));
}

#[test]
fn a_recording_with_no_stop_does_not_go_on_until_the_hold_ends() {
    let text = recording(&["a"], &[(5, "a", Some("critical"))]);
    assert_eq!(play::tally(&runs(&text), usual()), tally(0, 0, 10, 0));
    let mut reader = RecordingReader::default();
    reader.read(&format!("{text}{{\"time\":17\0\0\0")).unwrap();
    assert_eq!(play::tally(&reader.finish(8000).unwrap(), usual()), tally(0, 0, 3, 0));
}

#[test]
fn a_longer_fall_is_recommended_for_flaps_that_just_outlast_it() {
    let flap = |number: i64| [(number * 600, "a", Some("critical")), (number * 600 + 8, "a", Some("passing"))];
    let runs = runs(&recording(&["a", "b"], &(1..=10).flat_map(flap).collect::<Vec<_>>()));
    let report = super::advice::report(&runs, usual(), play::tally(&runs, usual()));
    let end = "Recommended: --rise 2s --fall 10s --hold 1m --settle 1s\nBeside the given timings:\n  \
               restarts: 0 instead of 20\n  a failing instance is listed: 80s instead of 30s\n  \
               a passing one is not: 0s instead of 10s\n";
    assert!(report.ends_with(end), "{report}");
    assert!(report.lines().all(|line| line.len() <= 80), "{report}");
}

#[test]
fn a_mistake_is_named_with_its_line() {
    let mistake = |text: &str| RecordingReader::default().read(text).unwrap_err();
    assert_eq!(mistake("hello"), (1, "it is not a recording of becalm's".to_owned()));
    assert!(mistake(&HEADER.replace('1', "2")).1.contains("version 2"));
    let unknown = format!("{HEADER}\n{}", json!({"time": 1, "event": "change", "list": 7}));
    assert_eq!(mistake(&unknown), (3, "no earlier line gives list 7".to_owned()));
    assert_eq!(mistake(&format!("{HEADER}{}", json!({"time": i64::MAX, "event": "start"}))).0, 2);
}
