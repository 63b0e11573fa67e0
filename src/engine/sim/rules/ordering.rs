use super::*;
use crate::config::Window;
use crate::engine::fixtures::secs;

/// A command on `k:x`, beside a plain file that takes five seconds to settle.
fn beside_a_slow_file(words: &str) -> Config {
    let mut config = watcher(&[("plain", words, None), ("main", "k:x", Some("reload"))]);
    config.templates[0].settle = Some(Window { min: secs(5.0), max: secs(5.0) });
    config
}

#[test]
fn a_command_waits_for_the_plain_files_of_the_same_change() {
    let mut world = started(beside_a_slow_file("k:x"));
    world.put_then("k:x", "1", 1.0);
    assert_eq!(world.status().targets[1].waiting_for, ["plain to be written"]);
    world.run_for(10.0);
    assert_eq!(world.runs("reload"), [0.0, 15.0]);
}

#[test]
fn answers_that_come_together_are_one_change() {
    let mut world = started(beside_a_slow_file("k:y"));
    world.put_then("k:x", "1", 0.01);
    world.put_then("k:y", "1", 10.0);
    assert_eq!(world.runs("reload"), [0.0, 15.01]);
}

#[test]
fn a_restart_waits_for_the_plain_files_of_the_same_change() {
    let mut config = wrapper("k:x");
    config.templates.push(beside_a_slow_file("k:x").templates.remove(0));
    let mut world = started(config);
    world.put_then("k:x", "1", 10.0);
    assert_eq!(world.starts(), [0.0, 15.0]);
}

#[test]
fn a_command_waits_for_no_file_of_another_change() {
    let mut world = started(beside_a_slow_file("k:y"));
    world.put_then("k:y", "1", 1.0);
    world.put_then("k:x", "1", 10.0);
    assert_eq!(world.runs("reload"), [0.0, 11.05]);
}

#[test]
fn a_command_waits_for_no_file_that_is_stuck() {
    let mut world = started(beside_a_slow_file("k:x k:y"));
    world.set("k:y", Answer::Absent);
    world.put_then("k:x", "1", 10.0);
    assert_eq!(world.runs("reload"), [0.0, 10.05]);
}

#[test]
fn under_steady_change_a_command_keeps_running() {
    let mut world = started(beside_a_slow_file("k:x"));
    (1..=300).for_each(|value| world.put_then("k:x", &value.to_string(), 0.1));
    assert!(world.runs("reload").len() >= 6, "{:?}", world.runs("reload"));
}

#[test]
fn serial_commands_run_one_at_a_time_in_the_order_of_the_config_after_all_files() {
    let mut config = watcher(&[("a", "k:x", Some("first")), ("b", "k:x", Some("second"))]);
    config.templates[0].settle = Some(Window { min: secs(1.0), max: secs(1.0) });
    config.commands.serial = true;
    let mut world = world(config);
    world.pace.command = secs(2.0);
    world.run_for(10.0);
    world.put_then("k:x", "1", 10.0);
    assert_eq!([world.runs("first"), world.runs("second")], [[0.0, 11.0], [2.0, 13.0]]);
}

#[test]
fn the_interval_keeps_runs_apart_and_loses_none() {
    let mut config = watcher(&[("a", "k:x", Some("reload"))]);
    config.commands.interval = secs(15.0);
    let mut world = started(config);
    ["1", "2"].into_iter().for_each(|value| world.put_then("k:x", value, 1.0));
    world.run_for(60.0);
    assert_eq!(world.runs("reload"), [0.0, 15.0]);
}

#[test]
fn a_command_is_run_at_start_with_no_change_only_on_request() {
    for at_start in [false, true] {
        let mut config = watcher(&[("a", "k:x", Some("reload"))]);
        config.commands.at_start = at_start;
        let mut world = world(config);
        world.files.insert("a".into(), "0".into());
        world.run_for(10.0);
        assert_eq!(world.runs("reload").len(), usize::from(at_start));
    }
}
