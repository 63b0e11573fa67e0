use super::*;
use crate::engine::Event;
use crate::engine::fixtures::secs;

const WITH_TOKEN: &str = "curl -H 'X-Token: abc' lb";

fn generations(world: &World) -> Vec<(String, u64)> {
    world.engine.memory(world.now).generations.into_iter().collect()
}

#[test]
fn targets_have_distinct_names_that_hold_no_token() {
    let other_token = WITH_TOKEN.replace("abc", "xyz");
    let mut config = watcher(&[
        ("a", "k:x", Some(WITH_TOKEN)),
        ("b", "k:x", Some(&other_token)),
        ("c", "k:x", Some("reload")),
        ("d", "k:x", Some("check")),
        ("e", "k:x", None),
    ]);
    config.templates[3].target = Some("proxy".into());
    let names: Vec<_> = generations(&started(config)).into_iter().map(|(name, _)| name).collect();
    assert_eq!(names, ["`curl -H ...` for a", "`curl -H ...` for b", "`reload`", "files", "proxy"]);
}

#[test]
fn a_target_keeps_its_counter_when_a_reload_edits_its_command() {
    let mut world = started(watcher(&[("a", "k:x", Some("old"))]));
    world.send(Event::Reconfigured(Box::new(watcher(&[("a", "k:x", Some("new"))]))));
    world.put_then("k:x", "1", 5.0);
    assert_eq!(generations(&world), [("`new`".to_owned(), 2)]);
}

#[test]
fn a_slow_validator_holds_up_no_other_target_across_a_reload() {
    let config = |words| {
        let mut config = watcher(&[("slow", "k:x", Some("a")), ("quick", words, Some("b"))]);
        config.templates.iter_mut().for_each(|it| it.validate = Some(Command::shell(&it.name())));
        config
    };
    let mut world = started(config("k:y"));
    world.slow_validator = Some(("slow".into(), secs(30.0)));
    world.put_then("k:x", "1", 1.0);
    world.send(Event::Reconfigured(Box::new(config("k:y k:z"))));
    world.put_then("k:z", "2", 1.0);
    assert_eq!((&*world.files["quick"], &*world.files["slow"]), ("0 2", "0"));
    world.run_for(30.0);
    assert_eq!(world.files["slow"], "1");
}

#[test]
fn a_commit_whose_template_a_reload_has_replaced_is_discarded() {
    let mut config = watcher(&[("slow", "k:x", Some("a"))]);
    config.templates[0].validate = Some(Command::shell("slow"));
    let mut world = started(config);
    world.slow_validator = Some(("slow".into(), secs(30.0)));
    world.put_then("k:x", "1", 1.0);
    world.send(Event::Reconfigured(Box::new(watcher(&[("slow", "k:x k:y", Some("a"))]))));
    world.run_for(60.0);
    assert_eq!((world.runs("a").len(), &*world.files["slow"]), (2, "1 0"));
}
