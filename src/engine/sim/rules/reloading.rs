use super::*;
use crate::config::Damping;
use crate::engine::Event;
use crate::engine::fixtures::{instance, listing, secs};
use crate::model::Status;

#[test]
fn a_reload_keeps_the_watches_and_the_task_that_did_not_change() {
    let mut world = started(wrapper("k:x"));
    let watched = world.watched.clone();
    let mut config = wrapper("k:x");
    config.templates[0].splay = Some(secs(1.0));
    config.templates.extend(watcher(&[("b.conf", "k:x", None)]).templates);
    world.send(Event::Reconfigured(Box::new(config)));
    world.run_for(20.0);
    assert_eq!((&world.watched, world.starts().len(), world.files.len()), (&watched, 1, 2));
}

#[test]
fn a_reload_restarts_the_task_only_once_its_new_template_renders() {
    let mut world = started(wrapper("k:x"));
    world.send(Event::Reconfigured(Box::new(wrapper("k:x k:z"))));
    world.run_for(20.0);
    assert_eq!(world.starts().len(), 1);
    world.put_then("k:z", "1", 5.0);
    assert_eq!(world.starts(), [0.0, 31.0]);
}

#[test]
fn a_reload_that_changes_the_program_restarts_it() {
    let mut world = started(wrapper("k:x"));
    world.send(Event::Reconfigured(Box::new(Config { task: Some(Task::new(vec!["other".into()])), ..wrapper("k:x") })));
    world.run_for(20.0);
    assert_eq!((world.starts().len(), world.logged("the config changed")), (2, 1));
}

#[test]
fn a_command_that_is_corrected_takes_over_what_was_owed() {
    let mut world = world(watcher(&[("a.conf", "k:x", Some("typo"))]));
    world.failing = vec!["typo".into()];
    world.run_for(10.0);
    world.send(Event::Reconfigured(Box::new(watcher(&[("a.conf", "k:x", Some("right"))]))));
    world.run_for(100.0);
    assert_eq!((world.runs("right"), world.times(|seen| *seen == Seen::ClearOwed)), (vec![10.0], vec![10.0]));
}

#[test]
fn a_longer_hold_extends_the_one_that_is_running() {
    let mut world = world(wrapper("s:web"));
    for answer in [listing([instance("a", Status::Passing)]), listing([])] {
        world.set("s:web", answer);
        world.run_for(10.0);
    }
    let damping = Damping { hold: secs(600.0), ..Damping::default() };
    world.send(Event::Reconfigured(Box::new(Config { damping, ..wrapper("s:web") })));
    world.run_for(1000.0);
    assert_eq!(world.starts(), [0.0, 611.0]);
}

#[test]
fn a_reload_that_turns_restarts_off_holds_for_the_very_next_change() {
    let mut world = started(wrapper("k:x"));
    let mut config = wrapper("k:x");
    config.templates[0].on_change = crate::config::OnChange::Nothing;
    world.send(crate::engine::Event::Reconfigured(Box::new(config)));
    world.run_for(5.0);
    world.put_then("k:x", "1", 10.0);
    assert_eq!((world.saw("x"), &*world.files["task.env"]), (vec!["0"], "1"));
}
