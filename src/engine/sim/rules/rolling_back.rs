use super::super::templates::query;
use super::*;
use crate::config::{LockPlace, RestartLock};
use crate::engine::fixtures::secs;
use crate::engine::{Control, Event};

fn guarded(words: &str, change: impl FnOnce(&mut Task)) -> World {
    let mut task = Task { rollback: Some(secs(5.0)), ..Task::new(vec!["task".into()]) };
    change(&mut task);
    started(Config { task: Some(task), ..wrapper(words) })
}

#[test]
fn a_task_that_fails_early_goes_back_and_is_tried_again_only_when_the_output_changes() {
    let mut world = guarded("k:x", |_| {});
    world.put_then("k:x", "crash", 1000.0);
    assert_eq!((world.saw("x"), &*world.files["task.env"]), (vec!["0", "crash", "0"], "0"));
    assert_eq!((world.logged("rolling back to generation 1"), &*world.status().targets[0].state), (1, "behind"));
    world.put_then("k:x", "1", 10.0);
    assert_eq!((world.saw("x"), world.exit()), (vec!["0", "crash", "0", "1"], None));
}

#[test]
fn a_rollback_is_stored_with_its_target_and_apart_from_the_last_known_answers() {
    let mut world = guarded("k:x", |_| {});
    world.put_then("k:x", "crash", 10.0);
    let stored = world.engine.memory(world.now);
    assert_eq!(stored.answers, [(query("k:x"), Answer::Text("crash".into()))]);
    assert_eq!(
        (&stored.pins[0].places[..], &stored.pins[0].answers[0].answer),
        (&["task.env".to_owned()][..], &Answer::Text("0".into()))
    );
}

#[test]
fn a_restart_of_becalm_starts_on_the_good_generation_and_gives_the_bad_one_a_single_try() {
    let mut earlier = guarded("k:x", |_| {});
    earlier.put_then("k:x", "crash", 10.0);
    let task = Task { rollback: Some(secs(5.0)), ..Task::new(vec!["task".into()]) };
    let mut world = World::new(Config { task: Some(task), ..wrapper("k:x") }, 1, earlier.engine.memory(earlier.now));
    world.put_then("k:x", "crash", 1000.0);
    assert_eq!((world.saw("x"), world.exit()), (vec!["0", "crash", "0"], None));
}

#[test]
fn an_operators_rollback_passes_over_what_has_failed_and_what_is_live() {
    let mut world = guarded("k:x", |_| {});
    ["1", "crash", "1", "crash"].into_iter().for_each(|value| world.put_then("k:x", value, 20.0));
    world.control(Control::Rollback(None));
    world.run_for(20.0);
    assert_eq!(world.saw("x"), ["0", "1", "crash", "1", "crash", "1", "0"]);
}

#[test]
fn a_task_that_is_not_ready_in_time_goes_back() {
    let mut world = guarded("k:x", |task| task.ready = Some(Command::shell("ready")));
    world.failing = vec!["ready".into()];
    world.put_then("k:x", "1", 100.0);
    assert_eq!((world.saw("x"), world.starts()), (vec!["0", "1", "0"], vec![0.0, 11.0, 16.0]));
}

#[test]
fn a_late_failure_is_not_blamed_on_the_data() {
    let mut world = guarded("k:x", |_| {});
    world.put_then("k:x", "1", 10.0);
    world.crash(4);
    world.run_for(10.0);
    assert_eq!((world.saw("x"), world.exit()), (vec!["0", "1"], Some(4)));
}

#[test]
fn a_generation_that_has_stayed_up_is_not_blamed_for_a_crash_loop() {
    let mut world = guarded("k:x", |task| task.restart = crate::config::Restart::Always);
    world.put_then("k:x", "1", 10.0);
    for _ in 0..2 {
        world.crash(4);
        world.run_for(2.0);
    }
    assert_eq!((world.saw("x"), world.logged("rolling back")), (vec!["0", "1", "1", "1"], 0));
}

#[test]
fn if_the_old_generation_fails_too_the_restart_policy_applies() {
    let mut world = guarded("k:x", |_| {});
    world.put_then("k:x", "crash", 3.0);
    world.crash(4);
    world.run_for(10.0);
    assert_eq!((world.saw("x"), world.exit()), (vec!["0", "crash", "0"], Some(4)));
}

#[test]
fn the_restart_slot_is_kept_until_a_later_generation_has_stayed_up() {
    let lock = RestartLock { place: LockPlace::Consul { prefix: "locks".into() }, slots: 1 };
    let mut world = guarded("k:x", |task| task.lock = Some(lock));
    world.put_then("k:x", "crash", 2.0);
    world.send(Event::SlotGranted(world.slot.unwrap()));
    world.run_for(100.0);
    world.put_then("k:x", "1", 100.0);
    assert_eq!(
        (world.starts(), world.times(|seen| *seen == Seen::SlotReleased)),
        (vec![0.0, 12.0, 13.0, 113.0], vec![118.0])
    );
}

#[test]
fn a_lease_gets_past_a_rollback_and_is_no_reason_to_try_again() {
    let task = Task { rollback: Some(secs(5.0)), ..Task::new(vec!["task".into()]) };
    let mut world = world(Config { task: Some(task), ..wrapper("k:x l:db") });
    world.lease_term = Some(secs(60.0));
    world.run_for(10.0);
    world.put_then("k:x", "crash", 60.0);
    assert_eq!([world.saw("x"), world.saw("db")], [["0", "crash", "0", "0", "0"], ["0", "0", "0", "1", "2"]]);
}

#[test]
fn a_rollback_undoes_a_change_in_a_secret_that_does_not_expire_and_lets_the_next_through() {
    let task = Task { rollback: Some(secs(5.0)), ..Task::new(vec!["task".into()]) };
    let mut world = world(Config { task: Some(task), ..wrapper("v:key") });
    ["old", "crash", "new"].into_iter().for_each(|value| world.put_then("v:key", value, 20.0));
    assert_eq!(world.saw("key"), ["old", "crash", "old", "new"]);
}
