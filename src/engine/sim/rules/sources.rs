use super::super::templates::query;
use super::*;
use crate::engine::Event;
use crate::engine::fixtures::{instance, listing, secs};
use crate::model::{Listed, Status, Update};

fn passing(ids: &[&str]) -> Answer {
    listing(ids.iter().map(|id| instance(id, Status::Passing)))
}

fn catalog(names: impl IntoIterator<Item = impl ToString>) -> Answer {
    Answer::Services(names.into_iter().map(|name| Listed { name: name.to_string(), tags: Vec::new() }).collect())
}

fn serving(ids: &[&str]) -> World {
    let mut world = world(wrapper("s:web k:x"));
    world.set("s:web", passing(ids));
    world.run_for(10.0);
    world
}

#[test]
fn twenty_founding_flaps_cost_twenty_restarts_each_a_second_after_the_check_passes() {
    let mut world = serving(&["0"]);
    let mut expected = vec![0.0];
    for round in 1..=20 {
        let successor = |status| listing([instance(&round.to_string(), status)]);
        for answer in [passing(&[]), successor(Status::Passing), successor(Status::Critical)] {
            world.set("s:web", answer);
            world.run_for(1.5);
        }
        world.set("s:web", successor(Status::Passing));
        expected.push(world.now.as_secs_f64() + 1.0);
        world.run_for(5.5);
    }
    assert_eq!(world.starts(), expected);
    assert!(!world.saw("web").contains(&""));
}

#[test]
fn a_week_of_outage_changes_nothing_stops_the_timers_and_is_logged_once() {
    let mut world = serving(&["a"]);
    world.set("s:web", passing(&[]));
    world.run_for(50.0);
    world.set_outage(true);
    world.run_for(7.0 * 86_400.0);
    assert_eq!((world.engine.poll_timeout(), world.logged("connection refused")), (None, 1));
    world.set_outage(false);
    world.run_for(10.9);
    assert_eq!((world.saw("web"), world.logged("Consul answers again")), (vec!["a:0"], 1));
    world.run_for(0.1);
    assert_eq!(world.saw("web"), ["a:0", ""]);
}

#[test]
fn after_an_upset_every_answer_that_turns_empty_is_doubted_for_hold() {
    let mut world = serving(&["a"]);
    world.tell("k:x", Update::AfterUpset(Answer::Absent));
    world.tell("s:web", Update::Answer(passing(&[])));
    world.run_for(59.0);
    assert_eq!((world.saw("web"), world.logged("does not exist")), (vec!["a:0"], 0));
    world.put_then("k:x", "0", 2.0);
    assert_eq!(world.saw("web"), ["a:0", ""]);
}

#[test]
fn a_refusal_never_counts_as_absent() {
    let mut world = serving(&["a"]);
    world.tell("s:web", Update::Refused("permission denied".into()));
    world.run_for(1000.0);
    assert_eq!((world.starts().len(), world.logged("permission denied")), (1, 1));
    assert!(world.status().queries.iter().any(|query| query.state == "refused"));
}

#[test]
fn a_service_stays_in_the_catalog_while_its_last_instance_is_held() {
    let mut world = world(wrapper("all"));
    world.set("all", catalog(["web"]));
    world.set("s:web", passing(&["a"]));
    world.run_for(10.0);
    world.set("all", catalog([""; 0]));
    world.run_for(0.1);
    world.set("s:web", passing(&[]));
    world.run_for(100.0);
    assert_eq!((world.starts(), world.watched.len()), (vec![0.0, 71.1], 1));
}

#[test]
fn first_answers_are_rendered_together() {
    let mut world = world(wrapper("all"));
    world.pace = super::super::world::Pace { answer: secs(1.0), ..Default::default() };
    world.set("all", catalog(0..20));
    world.run_for(10.0);
    assert_eq!(world.starts().len(), 1);
    assert!(world.renders <= 6, "{} renders", world.renders);
}

#[test]
fn only_the_templates_that_read_a_change_are_rendered() {
    let mut config = wrapper("k:x");
    config.templates.push(template("a.conf", "k:y"));
    let mut world = started(config);
    let before = world.renders;
    world.put_then("k:x", "0", 5.0);
    world.put_then("k:y", "1", 5.0);
    assert_eq!(world.renders, before + 1);
}

#[test]
fn a_lease_that_no_template_reads_lasts_until_its_task_has_stopped() {
    let mut world = world(wrapper("k:x v:db"));
    world.pace.stop = secs(5.0);
    world.put_then("v:db", "password", 10.0);
    world.send(Event::Reconfigured(Box::new(wrapper("k:x"))));
    let is_leased = |world: &World| world.watched.values().any(|watched| *watched == query("v:db"));
    world.run_for(5.9);
    assert!(is_leased(&world));
    world.run_for(0.2);
    assert!(!is_leased(&world));
}

#[test]
fn stored_answers_stand_in_for_a_silent_server_and_generations_go_on_counting() {
    let earlier = serving(&["a"]);
    let memory = StoredState { age: secs(3600.0), ..earlier.engine.memory(earlier.now) };
    let mut world = World::new(wrapper("s:web k:x"), 1, memory);
    world.set_outage(true);
    world.run_for(100.0);
    assert_eq!((world.starts(), world.logged("1h old"), world.logged("on generation 2")), (vec![3.0], 1, 1));
    assert_eq!(world.engine.memory(world.now).age, secs(3700.0));
    // It comes back with nothing, and gets its data later.
    world.set_outage(false);
    world.run_for(30.0);
    world.put("k:x", "0");
    world.set("s:web", passing(&["a"]));
    world.run_for(100.0);
    assert_eq!(world.starts().len(), 1);
}

#[test]
fn an_outage_with_changing_symptoms_is_one_warning_and_one_recovery() {
    let mut world = serving(&["a"]);
    for (word, cause) in [("s:web", "reset"), ("k:x", "refused"), ("s:web", "no leader")] {
        world.tell(word, Update::Unreachable(cause.into()));
        world.run_for(1.0);
    }
    world.set_outage(false);
    world.run_for(1.0);
    let warnings = world.times(|seen| matches!(seen, Seen::Note(note) if note.level == tracing::Level::WARN));
    assert_eq!((warnings, world.logged("for service web: reset"), world.logged("answers again")), (vec![10.0], 1, 1));
}

#[test]
fn a_slow_render_is_not_reported_as_a_wait_for_an_answer() {
    let mut world = world(wrapper("k:x"));
    world.pace.render = secs(5.0);
    world.run_for(20.0);
    assert_eq!((world.starts().len(), world.logged("waits for")), (1, 0));
}

#[test]
fn a_new_service_is_listed_after_rise_so_its_first_flap_is_not_seen() {
    let mut world = world(wrapper("all"));
    world.set("all", catalog([""; 0]));
    world.run_for(10.0);
    world.set("all", catalog(["web"]));
    for status in [Status::Passing, Status::Critical] {
        world.set("s:web", listing([instance("a", status)]));
        world.run_for(1.5);
    }
    world.run_for(10.0);
    assert_eq!((world.starts(), &*world.files["task.env"]), (vec![0.0, 13.0], "web "));
    assert_eq!(world.logged("generation 2 of task: services: web added"), 1);
}

#[test]
fn a_slow_render_shows_in_the_status_and_is_dropped_once_its_data_is_outdated() {
    let mut world = started(wrapper("k:x"));
    world.pace.render = secs(100.0);
    world.put_then("k:x", "1", 5.0);
    assert_eq!(world.status().targets[0].state, "rendering");
    world.pace.render = secs(0.0);
    world.put_then("k:x", "2", 5.0);
    assert_eq!((world.saw("x"), world.starts()), (vec!["0", "2"], vec![0.0, 16.0]));
}

#[test]
fn under_steady_change_a_slow_render_still_ends() {
    let mut world = started(wrapper("k:x"));
    world.pace.render = secs(5.0);
    (1..=60).for_each(|value| world.put_then("k:x", &value.to_string(), 0.5));
    assert!(world.starts().len() > 1);
}

#[test]
fn a_long_chain_of_lookups_takes_few_passes_and_then_follows_changes() {
    let mut world = world(wrapper("500>k:x"));
    world.pace.answer = secs(0.001);
    world.run_for(10.0);
    assert!(world.renders < 45, "{}", world.renders);
    world.put_then("k:x", "1", 10.0);
    assert_eq!((world.saw("x"), world.watched.len()), (vec!["0", "1"], 501));
}

#[test]
fn a_slow_answer_in_a_chain_is_logged_as_any_other_and_the_chain_goes_on_after_it() {
    let mut world = world(wrapper("100>k:x"));
    world.slow.push(query("k:link70"));
    world.run_for(10.0);
    assert_eq!((world.starts().len(), world.logged("waits for key link70")), (0, 1));
    world.put_then("k:link70", "", 10.0);
    assert_eq!(world.saw("x"), ["0"]);
}

#[test]
fn a_pass_that_looks_ahead_is_never_committed() {
    let mut world = world(wrapper("40>k:x k:y"));
    world.pace.answer = secs(0.05);
    // By now the pass that will reach the end of the chain has read `y`.
    world.run_for(1.8);
    world.put_then("k:y", "1", 10.0);
    assert_eq!(world.saw("y"), ["1"]);
}

#[test]
fn a_timeout_during_a_slow_render_names_the_template() {
    let mut world = world(Config { timeout: Some(secs(5.0)), ..wrapper("k:x") });
    world.pace.render = secs(4.0);
    world.run_for(20.0);
    assert_eq!(world.logged("still missing:\ntask.env: it is still being rendered"), 1);
}

#[test]
fn the_lookups_that_a_change_leads_to_are_not_paced_as_further_changes() {
    let mut world = started(wrapper("30>k:x"));
    world.pace.answer = secs(0.001);
    world.put_then("k:link0", "elsewhere", 0.05);
    assert!(world.watched.values().any(|it| *it == query("k:link29elsewhere")));
}
