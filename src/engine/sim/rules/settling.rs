use super::*;
use crate::config::Command;
use crate::engine::fixtures::secs;
use crate::engine::{Event, TemplateId};

fn commits(world: &World) -> Vec<f64> {
    world.times(|seen| matches!(seen, Seen::Published { .. }))
}

#[test]
fn the_first_generation_does_not_wait_and_a_later_one_waits_for_min() {
    let mut world = started(wrapper("k:x"));
    world.put_then("k:x", "1", 0.6);
    world.put_then("k:x", "2", 5.0);
    assert_eq!((world.starts(), world.saw("x")), (vec![0.0, 11.6], vec!["0", "2"]));
    assert_eq!(
        world.logged(
            "generation 2 of task: key x: changed | variables: x changed | written: task.env | action: restart"
        ),
        1
    );
}

#[test]
fn output_that_never_rests_is_committed_at_max() {
    let mut world = started(wrapper("k:x"));
    (1..30).for_each(|value| world.put_then("k:x", &value.to_string(), 0.7));
    assert_eq!(world.starts(), [0.0, 20.0]);
}

#[test]
fn files_with_no_restart_have_the_short_window() {
    let mut world = started(watcher(&[("a.conf", "k:x", None)]));
    world.put_then("k:x", "1", 1.0);
    assert_eq!(commits(&world), [0.0, 10.05]);
}

#[test]
fn a_return_to_the_live_output_cancels_the_wait() {
    let mut world = started(wrapper("k:x"));
    world.put_then("k:x", "1", 0.9);
    world.put_then("k:x", "0", 30.0);
    assert_eq!((commits(&world), world.logged("key x: changed back before it settled")), (vec![0.0], 1));
}

#[test]
fn a_stuck_target_holds_up_no_other() {
    let mut world = started(watcher(&[("a.conf", "k:x", Some("a")), ("b.conf", "k:missing", Some("b"))]));
    world.put_then("k:x", "1", 1.0);
    assert_eq!((world.runs("a").len(), world.runs("b").len()), (2, 0));
    assert_eq!(world.logged("b.conf waits for key missing, which does not exist"), 1);
}

#[test]
fn a_file_that_nothing_acts_on_is_written_though_its_neighbour_waits() {
    let world = started(watcher(&[("a.conf", "k:x", None), ("b.conf", "k:missing", None)]));
    assert_eq!(world.files.keys().collect::<Vec<_>>(), ["a.conf"]);
}

#[test]
fn a_command_waits_for_all_its_files() {
    let mut world = started(watcher(&[("a.conf", "k:x", Some("c")), ("b.conf", "k:z", Some("c"))]));
    assert!(world.files.is_empty());
    world.put_then("k:z", "1", 1.0);
    assert_eq!(world.runs("c"), [10.0]);
}

#[test]
fn templates_that_share_an_issued_secret_change_in_one_generation() {
    let mut world = world(watcher(&[("cert", "w:pki", Some("c")), ("key", "w:pki", None)]));
    world.put_then("w:pki", "1", 5.0);
    world.put_then("w:pki", "2", 5.0);
    assert_eq!(commits(&world), [0.0, 5.05]);
}

#[test]
fn a_broken_template_keeps_its_output_and_is_logged_once() {
    let mut world = started(wrapper("k:x k:y"));
    world.put_then("k:x", "bad", 5.0);
    world.put_then("k:y", "1", 5.0);
    assert_eq!((world.starts().len(), world.logged("bad value"), &*world.files["task.env"]), (1, 1, "0 0"));
    world.put_then("k:x", "2", 5.0);
    assert_eq!(world.saw("y"), ["0", "1"]);
}

#[test]
fn there_is_no_generation_without_a_required_variable() {
    let mut world = world(Config { require: vec!["x".into()], ..wrapper("k:x") });
    for value in ["", "1", "", "2"] {
        world.put_then("k:x", value, 20.0);
    }
    assert_eq!((world.starts(), world.logged("required x")), (vec![20.0, 61.0], 2));
}

#[test]
fn variables_too_large_for_exec_leave_the_task_alone() {
    let mut world = started(wrapper("k:x k:y"));
    world.put_then("k:y", &"v".repeat(1000), 20.0);
    assert_eq!((world.starts().len(), world.logged("the largest is y"), world.logged("vvv")), (1, 1, 0));
}

#[test]
fn a_rejected_generation_changes_no_file_and_the_next_good_one_goes_through() {
    let mut config = wrapper("k:x");
    config.templates[0].validate = Some(Command::shell("validate"));
    let mut world = started(config);
    world.put_then("k:x", "invalid", 1000.0);
    assert_eq!((commits(&world).len(), world.logged("not valid")), (1, 1));
    world.put_then("k:x", "1", 5.0);
    assert_eq!(world.starts(), [0.0, 1011.0]);
}

#[test]
fn a_commit_is_retried_until_the_disk_takes_it() {
    let mut world = started(wrapper("k:x"));
    world.disk_full = true;
    world.put_then("k:x", "1", 600.0);
    assert_eq!((world.starts().len(), world.logged("the disk is full")), (1, 1));
    world.disk_full = false;
    world.run_for(5.0);
    assert_eq!(world.saw("x"), ["0", "1"]);
}

#[test]
fn a_destination_that_was_tampered_with_is_restored_with_no_action() {
    let mut world = started(watcher(&[("a.conf", "k:x", Some("c"))]));
    world.files.clear();
    world.send(Event::Tampered(TemplateId(1)));
    world.run_for(5.0);
    assert_eq!((&*world.files["a.conf"], world.runs("c").len(), world.logged("restored")), ("0", 1, 1));
}

#[test]
fn the_timeout_lists_all_that_is_missing() {
    let world = started(Config { timeout: Some(secs(5.0)), ..wrapper("k:p k:q") });
    let missing = "still missing:\ntask.env: key p, which does not exist\ntask.env: key q, which does not exist";
    assert_eq!((world.exit(), world.logged(missing)), (Some(1), 1));
}

#[test]
fn one_render_ends_with_its_command_and_fails_with_it() {
    for (failing, status) in [(vec![], 0), (vec!["c".to_owned()], 1)] {
        let mut world = world(Config { once: true, ..watcher(&[("a.conf", "k:x", Some("c"))]) });
        world.failing = failing;
        world.run_for(10.0);
        assert_eq!((world.runs("c").len(), world.exit()), (1, Some(status)));
    }
}

#[test]
fn the_task_waits_for_a_file_that_nothing_acts_on_and_the_timeout_counts_it() {
    let mut config = Config { timeout: Some(secs(5.0)), ..wrapper("k:x") };
    config.templates.extend(watcher(&[("a.conf", "k:x", None), ("b.conf", "k:missing", None)]).templates);
    let world = started(config);
    assert_eq!((world.starts().len(), world.exit(), world.logged("still missing:\nb.conf")), (0, Some(1), 1));
}

#[test]
fn a_task_that_is_started_once_keeps_only_its_leases_and_outlives_a_failing_command() {
    let mut config = Config { once: true, ..wrapper("k:x v:db") };
    config.templates[0].command = Some(Command::shell("c"));
    let mut world = world(config);
    world.failing = vec!["c".into()];
    world.put_then("v:db", "password", 10.0);
    assert_eq!((world.watched.len(), world.exit(), world.task.is_some()), (1, None, true));
}

#[test]
fn a_start_that_drags_on_gets_one_warning() {
    let mut world = world(wrapper("k:typo"));
    world.run_for(1000.0);
    let warnings = world.times(|seen| matches!(seen, Seen::Note(note) if note.level == tracing::Level::WARN));
    assert_eq!((warnings, world.logged("still missing:\ntask.env: key typo")), (vec![30.0], 1));
}

#[test]
fn where_only_warnings_are_logged_a_wait_is_named_within_five_seconds() {
    let mut config = Config { timeout: Some(secs(60.0)), ..wrapper("k:typo") };
    config.log.level = tracing::Level::WARN;
    let mut world = world(config);
    world.run_for(50.0);
    let warnings = world.times(|seen| matches!(seen, Seen::Note(note) if note.level == tracing::Level::WARN));
    assert_eq!((warnings, world.logged("still missing:\ntask.env: key typo")), (vec![4.0], 1));
}

#[test]
fn steady_change_is_rendered_ten_times_a_second_and_still_committed_only_at_max() {
    let mut world = started(watcher(&[("a.conf", "k:x", None)]));
    let before = world.renders;
    (1..=1000).for_each(|value| world.put_then("k:x", &value.to_string(), 0.01));
    world.run_for(1.0);
    assert_eq!((world.renders - before, &*world.files["a.conf"]), (106, "1000"));
    assert!((10..=12).contains(&commits(&world).len()), "{:?}", commits(&world));
}

#[test]
fn a_few_changes_in_a_row_are_not_paced() {
    let mut config = watcher(&[("a.conf", "k:x", None)]);
    config.templates[0].settle = Some(crate::config::Window { min: secs(0.0), max: secs(0.0) });
    let mut world = started(config);
    (1..=4).for_each(|value| world.put_then("k:x", &value.to_string(), 0.01));
    assert_eq!(commits(&world), [0.0, 10.0, 10.01, 10.02, 10.03]);
}
