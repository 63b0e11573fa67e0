use super::*;
use crate::config::Restart;
use crate::engine::fixtures::secs;
use crate::engine::{Control, Event, TemplateId};

#[test]
fn a_pause_holds_every_change_and_resuming_costs_one_restart() {
    let mut world = started(wrapper("k:x"));
    world.control(Control::Pause(None));
    ["1", "2"].into_iter().for_each(|value| world.put_then("k:x", value, 10.0));
    let plan = world.engine.plan(world.now, Some("task")).unwrap().remove(0);
    assert_eq!(
        plan.next.to_string(),
        "generation 2 of task: key x: changed | variables: x changed | written: task.env | action: restart"
    );
    assert_eq!(plan.waiting_for, ["`becalm resume`, as it is paused by ops"]);
    assert_eq!((&*world.files["task.env"], &*world.engine.variables(None).unwrap().0["x"]), ("0", "0"));
    world.control(Control::Resume);
    world.run_for(10.0);
    assert_eq!((world.saw("x"), world.logged("as ops asked")), (vec!["0", "2"], 2));
}

#[test]
fn a_pause_for_a_time_runs_out() {
    let mut world = started(wrapper("k:x"));
    world.control(Control::Pause(Some(secs(30.0))));
    world.put_then("k:x", "1", 100.0);
    assert_eq!(world.starts(), [0.0, 41.0]);
}

#[test]
fn a_pause_holds_a_restart_and_a_command_that_were_due_but_not_the_start_after_a_crash() {
    let mut config = Config { splay: secs(1000.0), ..wrapper("k:x") };
    config.templates.extend(watcher(&[("a", "k:x", Some("reload"))]).templates);
    config.task.iter_mut().for_each(|task| task.restart = Restart::Always);
    let mut world = started(config);
    world.put_then("k:x", "1", 1.1);
    world.control(Control::Pause(None));
    world.run_for(2000.0);
    assert_eq!((world.starts().len(), world.runs("reload").len()), (1, 1));
    world.crash(1);
    world.run_for(10.0);
    world.control(Control::Resume);
    world.run_for(10.0);
    assert_eq!((world.starts().len(), world.runs("reload").len()), (2, 2));
}

#[test]
fn a_file_that_is_mended_by_hand_stays_until_the_pause_ends() {
    let mut world = started(watcher(&[("a", "k:x", None)]));
    world.control(Control::Pause(None));
    world.files.insert("a".into(), "by hand".into());
    world.send(Event::Tampered(TemplateId(1)));
    world.run_for(100.0);
    assert_eq!(world.files["a"], "by hand");
    world.control(Control::Resume);
    world.run_for(10.0);
    assert_eq!(world.files["a"], "0");
}

#[test]
fn each_rollback_goes_one_further_back_and_pauses_there() {
    let mut world = started(wrapper("k:x"));
    assert!(!world.control(Control::Rollback(None)));
    ["1", "2"].into_iter().for_each(|value| world.put_then("k:x", value, 10.0));
    for number in [None, None, Some(3)] {
        assert!(world.control(Control::Rollback(number)));
        world.put_then("k:x", "3", 10.0);
    }
    assert_eq!((world.saw("x"), world.logged("rolled back to generation 1")), (vec!["0", "1", "2", "1", "0", "2"], 1));
}

#[test]
fn few_generations_are_kept_of_a_small_output_that_is_made_from_large_answers() {
    for (size, oldest) in [(10, 2), (5 << 20, 8)] {
        let mut world = started(jinja_wrapper("X={{ key('x')[:2] }}"));
        (10..20).for_each(|number| world.put_then("k:x", &format!("{number}{}", " ".repeat(size)), 10.0));
        assert_eq!([oldest - 1, oldest].map(|number| world.control(Control::Rollback(Some(number)))), [false, true]);
    }
}

#[test]
fn a_rollback_passes_over_generations_that_only_renewed_a_lease() {
    let mut world = world(wrapper("k:x l:db"));
    world.lease_term = Some(secs(60.0));
    world.run_for(10.0);
    world.put_then("k:x", "1", 60.0);
    world.control(Control::Rollback(None));
    world.run_for(5.0);
    assert_eq!(world.files["task.env"], "2 0");
}

#[test]
fn a_pause_survives_a_reload_that_edits_the_command() {
    let mut world = started(watcher(&[("a", "k:x", Some("old"))]));
    world.control(Control::Pause(None));
    world.send(Event::Reconfigured(Box::new(watcher(&[("a", "k:x k:y", Some("new"))]))));
    world.put_then("k:x", "1", 100.0);
    assert_eq!((&*world.files["a"], world.runs("new").len()), ("0", 0));
}

#[test]
fn a_rollback_survives_a_restart_of_becalm() {
    let mut earlier = started(wrapper("k:x"));
    earlier.put_then("k:x", "1", 10.0);
    earlier.control(Control::Rollback(None));
    earlier.run_for(10.0);
    let mut world = World::new(wrapper("k:x"), 1, earlier.engine.memory(earlier.now));
    world.put_then("k:x", "1", 100.0);
    assert_eq!((world.saw("x"), world.logged("still paused")), (vec!["0"], 1));
    world.control(Control::Resume);
    world.run_for(10.0);
    assert_eq!(world.saw("x"), ["0", "1"]);
}

#[test]
fn a_crash_loop_is_warned_of_once_and_shows_its_status_and_next_try() {
    let task = Task { restart: Restart::Always, ..Task::new(vec!["task".into()]) };
    let mut world = world(Config { task: Some(task), ..wrapper("k:x") });
    world.put_then("k:x", "crash", 6.0);
    let task = world.status().task.unwrap();
    assert_eq!((task.exit_status, task.quick_exits, task.next_start_seconds), (Some(3), 4, Some(1.75)));
    world.run_for(100.0);
    assert_eq!(world.logged("crash loop"), 1);
}

#[test]
fn a_target_that_a_reload_adds_joins_a_pause_of_them_all() {
    let mut world = started(watcher(&[("a.conf", "k:x", Some("a"))]));
    world.control(Control::Pause(None));
    let both = watcher(&[("a.conf", "k:x", Some("a")), ("b.conf", "k:x", Some("b"))]);
    world.send(Event::Reconfigured(Box::new(both)));
    world.run_for(10.0);
    world.put_then("k:x", "1", 10.0);
    assert!(world.files.values().all(|text| text == "0"), "{:?}", world.files);
    world.control(Control::Resume);
    world.run_for(10.0);
    assert_eq!([&world.files["a.conf"], &world.files["b.conf"]], ["1"; 2]);
}

fn pin(query: &str, generation: Option<u64>, seconds: Option<f64>) -> Control {
    Control::Pin { query: query.into(), generation, time: seconds.map(secs) }
}

#[test]
fn a_pin_keeps_one_key_at_its_old_value_while_the_rest_goes_on() {
    let mut world = started(wrapper("k:x k:y"));
    world.put_then("k:x", "1", 10.0);
    assert!(!world.control(pin("key", None, None)) && !world.control(pin("x", Some(9), None)));
    assert!(world.control(pin("x", None, Some(60.0))));
    world.run_for(10.0);
    world.put_then("k:y", "1", 10.0);
    assert_eq!(world.status().targets[0].pins[0].seconds_left, Some(40.0));
    world.run_for(50.0);
    assert_eq!([world.saw("x"), world.saw("y")], [["0", "1", "0", "0", "1"], ["0", "0", "0", "1", "1"]]);
}

#[test]
fn a_lease_cannot_be_pinned() {
    let mut world = world(wrapper("l:db"));
    world.lease_term = Some(secs(60.0));
    world.run_for(10.0);
    assert!(!world.control(pin("db", None, None)));
}

#[test]
fn a_bare_rollback_takes_every_target_that_the_latest_change_touched_and_no_other() {
    let mut world = started(watcher(&[("a", "k:x", Some("a")), ("b", "k:x", Some("b")), ("c", "k:y", Some("c"))]));
    world.put_then("k:y", "1", 10.0);
    world.put_then("k:x", "1", 10.0);
    world.control(Control::Rollback(None));
    assert_eq!(world.status().targets[0].hold.as_ref().unwrap().progress, "pending");
    world.run_for(10.0);
    assert_eq!(Vec::from_iter(world.files.values()), ["0", "0", "1"]);
    assert_eq!(world.status().targets[0].hold.as_ref().unwrap().progress, "done");
}

#[test]
fn a_pause_renews_the_lease_of_a_template_that_a_reload_has_removed() {
    let mut config = wrapper("k:x");
    config.templates.push(template("more.env", "l:db"));
    let mut world = world(config);
    world.lease_term = Some(secs(60.0));
    world.run_for(10.0);
    world.control(Control::Pause(None));
    world.run_for(1.0);
    world.send(Event::Reconfigured(Box::new(wrapper("k:x"))));
    world.run_for(60.0);
    assert_eq!(world.saw("db"), ["0", "1", "2"]);
}
