use super::super::templates::query;
use super::*;
use crate::engine::fixtures::secs;
use crate::engine::{Control, Event};
use crate::model::Update;

/// A task on a lease of a minute, which is replaced at 30 s, 60 s and so on. Ten seconds have passed.
fn leased(change: impl FnOnce(&mut Config)) -> World {
    let mut config = wrapper("k:x k:y l:db");
    change(&mut config);
    let mut world = world(config);
    world.lease_term = Some(secs(60.0));
    world.run_for(10.0);
    world
}

#[track_caller]
fn only_the_lease_gets_through(mut world: World, x: Answer) {
    world.set("k:x", x);
    world.put_then("k:y", "1", 60.0);
    assert_eq!([world.saw("db"), world.saw("x"), world.saw("y")], [["0", "1", "2"], ["0"; 3], ["0"; 3]]);
    assert_eq!(world.logged("secret db: changed"), 2);
    world.control(Control::Resume);
    world.put_then("k:x", "1", 5.0);
    assert_eq!(&world.files["task.env"], "2 1 1");
}

#[test]
fn a_lease_gets_past_a_lookup_that_waits() {
    only_the_lease_gets_through(leased(|_| {}), Answer::Absent);
}

#[test]
fn a_lease_gets_past_an_error_on_data() {
    only_the_lease_gets_through(leased(|_| {}), Answer::Text("bad".into()));
}

#[test]
fn a_lease_gets_past_a_missing_required_variable() {
    only_the_lease_gets_through(leased(|config| config.require = vec!["x".into()]), Answer::Text("blank".into()));
}

#[test]
fn a_lease_gets_past_a_validator_that_rejects() {
    let world = leased(|config| config.templates[0].validate = Some(Command::shell("validate")));
    only_the_lease_gets_through(world, Answer::Text("invalid".into()));
}

#[test]
fn a_lease_gets_past_a_pause() {
    let mut world = leased(|_| {});
    world.control(Control::Pause(None));
    only_the_lease_gets_through(world, Answer::Text("2".into()));
}

#[test]
fn a_lease_gets_past_a_refused_lookup_that_a_reload_brought() {
    let mut world = leased(|_| {});
    world.slow = vec![query("k:z")];
    world.send(Event::Reconfigured(Box::new(wrapper("k:x k:y k:z l:db"))));
    world.run_for(1.0);
    world.tell("k:z", Update::Refused("permission denied".into()));
    world.run_for(70.0);
    assert_eq!(world.saw("db"), ["0", "1", "2"]);
}

#[test]
fn a_secret_that_breaks_the_template_does_not_keep_out_a_lease() {
    let mut world = world(wrapper("v:static l:db"));
    world.lease_term = Some(secs(60.0));
    world.put_then("v:static", "good", 10.0);
    world.put_then("v:static", "bad", 60.0);
    assert_eq!([world.saw("db"), world.saw("static")], [["0", "1", "2"], ["good"; 3]]);
}

#[test]
fn a_lease_that_cannot_be_renewed_is_warned_of_once_with_a_third_of_its_term_left() {
    let mut world = leased(|_| {});
    world.lease_term = None;
    world.tell("l:db", Update::Unreachable("sealed".into()));
    world.run_for(20.0);
    let left = |world: &World| world.status().queries.iter().find_map(|it| it.expires_in_seconds);
    assert_eq!(left(&world), Some(30.0));
    world.run_for(100.0);
    let warned = world.times(
        |seen| matches!(seen, Seen::Note(note) if note.message.contains("ends in 20s, and it can't be renewed")),
    );
    assert_eq!((warned, left(&world), world.logged("has ended, and")), (vec![40.0], Some(0.0), 1));
}

#[test]
fn the_end_that_is_shown_is_that_of_the_lease_in_use() {
    let mut world = leased(|_| {});
    world.disk_full = true;
    world.run_for(49.0);
    assert_eq!(world.status().queries.iter().find_map(|it| it.expires_in_seconds), Some(1.0));
    assert_eq!(world.logged("ends in 3s, and its replacement has not reached"), 1);
}

#[test]
fn no_start_is_on_a_stored_lease_that_has_ended() {
    let earlier = leased(|_| {});
    // It has ended at start, or ends while another answer is awaited, or lasts.
    for (left, starts) in [(0.0, 0), (5.0, 0), (50.0, 1)] {
        let mut stored = earlier.engine.memory(earlier.now);
        assert_eq!(stored.lifetimes, [(query("l:db"), secs(50.0))]);
        stored.lifetimes[0].1 = secs(left);
        let mut world = World::new(wrapper("k:z l:db"), 1, stored);
        world.slow = vec![query("l:db")];
        world.run_for(10.0);
        world.put_then("k:z", "1", 10.0);
        assert_eq!(world.starts().len(), starts);
        world.put_then("l:db", "new", 10.0);
        assert_eq!(world.saw("db").last(), Some(&"new"));
    }
}

#[test]
fn only_the_credential_comes_through_another_targets_file_to_one_that_is_paused_or_rolled_back() {
    for control in [Control::Pause(None), Control::Rollback(Some(1))] {
        let mut world = world(watcher(&[("a", "k:x v:word l:db", Some("a")), ("b", "f:a", Some("b"))]));
        world.lease_term = Some(secs(60.0));
        world.put("k:x", "0");
        world.put_then("v:word", "old", 5.0);
        assert!(world.control_of(Some("b"), control));
        world.run_for(1.0);
        world.put_then("k:x", "1", 30.0);
        world.put_then("v:word", "new", 5.0);
        assert_eq!([&world.files["a"], &world.files["b"]], ["1 new 1", "1 new 0"]);
    }
}

#[test]
fn a_secret_that_a_template_went_on_without_gets_past_a_pause() {
    let mut world = world(jinja_wrapper("X={{ key('x') }}\nS={{ secret('word', if_refused=none) is not none }}"));
    world.slow = vec![query("v:word")];
    world.put_then("k:x", "0", 1.0);
    world.tell("v:word", Update::Unreachable("sealed".into()));
    world.run_for(10.0);
    world.control(Control::Pause(None));
    world.put_then("k:x", "1", 5.0);
    world.set("v:word", Answer::Secret(Default::default()));
    world.run_for(10.0);
    assert_eq!((world.saw("X"), world.saw("S")[0] != world.saw("S")[1]), (vec!["0", "0"], true));
}
