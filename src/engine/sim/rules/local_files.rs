use super::*;
use crate::engine::fixtures::secs;
use crate::model::Update;

/// `reader` reads the file `pw`, which an earlier run has left on disk, and whose writer's server is slow.
fn relay(writer: &str) -> World {
    let mut world = world(watcher(&[("pw", writer, Some("a")), ("reader", "f:pw", Some("b"))]));
    world.put("f:pw", "left over");
    world.put(writer, "new");
    world.slow = vec![super::super::templates::query(writer)];
    world
}

fn is_secret(world: &World, name: &str) -> bool {
    world.engine.secret_outputs().any(|(spec, output)| spec.name() == name && output.is_secret())
}

#[test]
fn a_file_is_as_secret_as_its_writer_whichever_answer_comes_first() {
    for (writer, secret) in [("v:db", true), ("k:x", false)] {
        let mut world = relay(writer);
        world.run_for(30.0);
        assert!(world.files.is_empty());
        world.put_then(writer, "new", 5.0);
        assert_eq!((&*world.files["reader"], is_secret(&world, "reader")), ("new", secret));
    }
}

#[test]
fn a_file_whose_writer_is_stuck_is_read_from_disk_as_a_secret() {
    let mut world = relay("k:x");
    world.run_for(1.0);
    world.tell("k:x", Update::Unreachable("connection refused".into()));
    world.run_for(5.0);
    assert_eq!((&*world.files["reader"], is_secret(&world, "reader")), ("left over", true));
}

#[test]
fn a_file_and_its_reader_in_one_target_start_together_and_cost_one_restart() {
    let mut config = wrapper("f:a.conf");
    config.templates.push(template("a.conf", "k:x"));
    config
        .templates
        .iter_mut()
        .for_each(|it| it.settle = Some(crate::config::Window { min: secs(0.0), max: secs(0.0) }));
    let mut world = world(config);
    world.pace.render = secs(0.1);
    world.run_for(10.0);
    world.put_then("k:x", "1", 10.0);
    assert_eq!(world.saw("a.conf"), ["0", "1"]);
}

#[test]
fn templates_that_read_each_other_fall_back_on_the_disk() {
    let mut world = world(Config { once: true, ..watcher(&[("a", "f:b", None), ("b", "f:a", None)]) });
    ["f:a", "f:b"].into_iter().for_each(|file| world.put(file, "same"));
    world.run_for(10.0);
    assert_eq!((world.exit(), &*world.files["a"]), (Some(0), "same"));
}

#[test]
fn a_file_that_no_template_writes_is_public() {
    let mut world = world(watcher(&[("a", "v:db", None), ("b", "f:hosts", Some("b"))]));
    world.slow = vec![super::super::templates::query("v:db")];
    world.put_then("f:hosts", "1", 0.1);
    assert_eq!((&*world.files["b"], is_secret(&world, "b")), ("1", false));
}
