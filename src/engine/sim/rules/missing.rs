use super::*;
use crate::config::OnMissing;
use crate::engine::Event;
use crate::engine::fixtures::secs;
use crate::model::Update;

fn keeping(words: &str) -> Config {
    let mut config = Config { require: vec!["x".into()], ..wrapper(words) };
    config.templates[0].on_missing = OnMissing::Keep;
    config
}

#[test]
fn freeze_warns_once_when_other_changes_wait() {
    for (missing, warning) in [
        (Answer::Absent, "changes in key y wait behind key x"),
        (Answer::Text("blank".into()), "other changes wait behind"),
    ] {
        let mut world = started(Config { require: vec!["x".into()], ..wrapper("k:x k:y") });
        world.set("k:x", missing);
        world.run_for(10.0);
        assert_eq!(world.logged("--on-missing keep"), 0);
        ["1", "2"].into_iter().for_each(|value| world.put_then("k:y", value, 10.0));
        assert_eq!((world.starts().len(), world.logged(warning)), (1, 1));
    }
}

#[test]
fn keep_lets_the_rest_go_on_past_a_lookup_or_a_required_variable() {
    for missing in [Answer::Absent, Answer::Text("".into()), Answer::Text("blank".into())] {
        let mut world = started(keeping("k:x k:y"));
        world.set("k:x", missing);
        world.run_for(10.0);
        ["1", "2"].into_iter().for_each(|value| world.put_then("k:y", value, 10.0));
        assert_eq!(world.status().targets[0].kept.len(), 1);
        world.put_then("k:x", "3", 10.0);
        assert_eq!([world.saw("x"), world.saw("y")], [["0", "0", "0", "3"], ["0", "1", "2", "2"]]);
        assert_eq!((world.logged("keeps the last good value"), world.status().targets[0].kept.len()), (1, 0));
    }
}

#[test]
fn keep_finds_the_harmful_among_many_changes_in_few_passes_and_restarts_once() {
    super::super::seeds::each(100, |seed| {
        let mut rng = fastrand::Rng::with_seed(seed);
        let names: Vec<_> = (0..rng.choice([3, 20, 50]).unwrap()).map(|number| format!("n{number}")).collect();
        let mut config = keeping(&names.iter().map(|name| format!("k:{name} ")).collect::<String>());
        config.require = rng.choose_multiple(names[1..].iter().cloned(), 1 + seed as usize % 3);
        config.templates[0].settle = rng.bool().then_some(crate::config::Window { min: secs(0.0), max: secs(0.0) });
        let harmful = config.require.clone();
        let mut world = world(config);
        world.pace.render = secs(rng.choice([0.0, 0.01]).unwrap());
        names.iter().for_each(|name| world.put(&format!("k:{name}"), "old"));
        world.run_for(10.0);
        let before = world.renders;
        for name in &names {
            match harmful.contains(name) {
                true if rng.u8(..4) == 0 => world.set(&format!("k:{name}"), Answer::Absent),
                is_harmful => world.put(&format!("k:{name}"), if is_harmful { "blank" } else { "new" }),
            }
        }
        world.run_for(2.5);
        for name in &names {
            assert_eq!(world.saw(name), ["old", if harmful.contains(name) { "old" } else { "new" }]);
        }
        assert!(world.renders - before <= 25 * harmful.len(), "{} passes", world.renders - before);
        assert_eq!(world.status().targets[0].kept.len(), harmful.len());
    });
}

#[test]
fn keep_blames_no_answer_for_a_change_that_comes_during_its_search() {
    super::super::seeds::each(300, |seed| {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut names: Vec<_> = (0..30).map(|number| format!("n{number}")).collect();
        let mut config = keeping(&names.iter().map(|name| format!("k:{name} ")).collect::<String>());
        config.require = names.iter().step_by(rng.usize(2..10)).cloned().collect();
        let required = config.require.clone();
        let mut world = world(config);
        world.pace.render = secs(0.002);
        names.iter().for_each(|name| world.put(&format!("k:{name}"), "0"));
        world.run_for(10.0);
        let mut good = "0".to_owned();
        for round in 1..4 {
            let (value, is_harmful) = (round.to_string(), rng.u8(..4) > 0);
            rng.shuffle(&mut names);
            for name in &names {
                let value = if is_harmful && required.contains(name) { "blank" } else { &value };
                world.put_then(&format!("k:{name}"), value, rng.choice([0.0, 0.0, 0.001, 0.01]).unwrap());
            }
            world.run_for(10.0);
            good = if is_harmful { good } else { value.clone() };
            for name in &names {
                let wanted = if required.contains(name) { &good } else { &value };
                assert_eq!((world.saw(name).len(), world.saw(name).last()), (round + 1, Some(&&**wanted)), "{name}");
            }
        }
    });
}

#[test]
fn a_kept_lookup_that_comes_back_is_let_go_alone() {
    let mut world = started(keeping("k:x k:y"));
    ["k:x", "k:y"].into_iter().for_each(|word| world.set(word, Answer::Absent));
    world.run_for(10.0);
    world.put_then("k:y", "1", 10.0);
    assert_eq!([world.saw("x"), world.saw("y")], [["0", "0"], ["0", "1"]]);
    assert_eq!((world.logged("keeps the last good value"), world.status().targets[0].kept.len()), (2, 1));
}

#[test]
fn a_lookup_that_comes_back_during_the_render_is_not_kept() {
    let mut world = world(keeping("k:x"));
    world.pace.render = secs(1.0);
    world.run_for(10.0);
    world.set("k:x", Answer::Absent);
    world.run_for(0.5);
    world.put_then("k:x", "1", 10.0);
    assert_eq!(world.saw("x"), ["0", "1"]);
}

#[test]
fn keep_has_nothing_to_keep_at_start() {
    assert!(started(keeping("k:x k:z")).starts().is_empty());
}

#[test]
fn a_template_that_a_reload_adds_holds_up_none_that_were_running() {
    let mut world = started(wrapper("k:x"));
    let mut config = wrapper("k:x");
    config.templates.push(template("new.conf", "k:z"));
    config.task = Some(Task::new(vec!["other".into()]));
    world.send(Event::Reconfigured(Box::new(config)));
    world.run_for(10.0);
    world.put_then("k:x", "1", 10.0);
    world.put_then("k:z", "1", 10.0);
    // The new program waits for the new template.
    assert_eq!(world.starts(), [0.0, 21.0, 31.0]);
}

#[test]
fn a_template_with_once_follows_no_change() {
    let mut config = wrapper("k:x");
    config.templates.push(crate::config::Template { once: true, ..template("once.conf", "k:x k:y") });
    let mut world = started(config);
    world.put_then("k:x", "1", 10.0);
    assert_eq!((&*world.files["once.conf"], &*world.files["task.env"], world.watched.len()), ("0 0", "1", 1));
}

#[test]
fn a_template_can_go_on_without_a_lookup_that_is_refused() {
    let mut world = world(jinja_wrapper("X={{ key('x') }}\nZ={{ key('z', if_refused='none') }}"));
    world.slow = vec![super::super::templates::query("k:z")];
    world.run_for(1.0);
    for update in [Update::Refused("permission denied".into()), Update::Unreachable("away".into())] {
        world.tell("k:z", update);
        world.run_for(5.0);
    }
    world.put_then("k:x", "1", 5.0);
    world.put_then("k:z", "2", 5.0);
    assert_eq!([world.saw("X"), world.saw("Z")], [["0", "1", "1"], ["none", "none", "2"]]);
}

#[test]
fn one_render_fails_at_once_on_an_invalid_query_unless_it_can_go_on_without() {
    for (lookup, status) in [("key('z')", Some(1)), ("key('z', if_refused='none')", None)] {
        let mut world = world(Config { once: true, ..jinja_wrapper(&format!("Z={{{{ {lookup} }}}}")) });
        world.slow = vec![super::super::templates::query("k:z")];
        world.run_for(1.0);
        world.tell("k:z", Update::Invalid("no such datacenter".into()));
        world.run_for(1.0);
        assert_eq!((world.exit(), world.starts().len()), (status, usize::from(status.is_none())));
        assert_eq!(world.logged("key z can never be read: no such"), usize::from(status.is_some()));
    }
}

#[test]
fn a_template_goes_on_without_a_server_that_is_away_at_start_but_not_in_a_single_render() {
    for (once, starts) in [(false, vec![5.0]), (true, vec![])] {
        let mut world = world(Config { once, ..jinja_wrapper("Z={{ key('z', if_refused='none') }}") });
        world.outage = true;
        world.run_for(60.0);
        assert_eq!(world.starts(), starts);
    }
}

#[test]
fn keep_pins_the_answer_that_leads_to_a_lookup_which_fails_and_lets_go_when_that_works() {
    let mut config =
        jinja_wrapper("X={{ key('x') }}\nY={{ key('y') }}{% if key('x') == '1' %}{{ key('z') }}{% endif %}");
    config.templates[0].on_missing = OnMissing::Keep;
    let mut world = started(config);
    world.slow = vec![super::super::templates::query("k:z")];
    world.put("k:y", "1");
    world.put_then("k:x", "1", 0.1);
    world.tell("k:z", Update::Unreachable("away".into()));
    world.run_for(10.0);
    world.put_then("k:y", "2", 10.0);
    world.put_then("k:z", "!", 10.0);
    assert_eq!([world.saw("X"), world.saw("Y")], [["0", "0", "0", "1"], ["0", "1", "2", "2!"]]);
}
