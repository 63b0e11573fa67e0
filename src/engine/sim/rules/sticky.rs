use super::super::seeds;
use super::super::templates::query;
use super::*;
use crate::engine::fixtures::{instance, listing, secs};
use crate::engine::{Event, StoredState};
use crate::model::Status;

const STICKY: &str = "AT={{ (service('web') | sticky).id }}";
const IDS: [&str; 6] = ["a", "b", "c", "d", "e", "f"];

fn serve(world: &mut World, passing: &[&str], failing: &[&str], seconds: f64) {
    let with = |ids: &[&str], status| ids.iter().map(move |id| instance(id, status)).collect::<Vec<_>>();
    world.set("s:web", listing([with(passing, Status::Passing), with(failing, Status::Critical)].concat()));
    world.run_for(seconds);
}

#[test]
fn a_pick_stays_while_it_is_listed_across_reloads_and_restarts() {
    for first in IDS {
        let mut world = world(jinja_wrapper(STICKY));
        serve(&mut world, &[first], &[], 10.0);
        serve(&mut world, &IDS, &[], 10.0);
        world.send(Event::Reconfigured(Box::new(jinja_wrapper(&format!("{STICKY}\n")))));
        world.run_for(10.0);
        let mut later = World::new(jinja_wrapper(STICKY), 1, world.engine.memory(world.now));
        serve(&mut later, &IDS, &[], 10.0);
        assert_eq!([world.saw("AT"), later.saw("AT")], [[first]; 2]);
    }
}

#[test]
fn a_new_pick_prefers_an_instance_that_really_passes_and_its_cause_is_told() {
    for healthy in IDS {
        let mut world = world(jinja_wrapper(STICKY));
        serve(&mut world, &["old"], &[], 10.0);
        serve(&mut world, &[&IDS[..], &["old"]].concat(), &[], 10.0);
        let failing: Vec<_> = IDS.into_iter().filter(|id| *id != healthy).collect();
        serve(&mut world, &[healthy], &failing, 10.0);
        assert_eq!(world.saw("AT"), ["old", healthy]);
        assert_eq!(world.logged(&format!("moved to {healthy}, as old is no longer listed")), 1);
    }
}

#[test]
fn in_random_histories_a_pick_moves_only_once_it_has_been_unlisted() {
    seeds::each(150, |seed| {
        let (mut world, mut rng) = (world(jinja_wrapper(STICKY)), fastrand::Rng::with_seed(seed));
        serve(&mut world, &IDS[..2], &[], 10.0);
        let is_listed = |world: &mut World, id: &str| matches!(&world.engine.snapshot()[&query("s:web")], Answer::Instances(all) if all.iter().any(|it| it.id == id));
        for _ in 0..12 {
            let (starts, pick) = (world.starts().len(), world.saw("AT").pop().unwrap().to_owned());
            let mut stayed = true;
            for _ in 0..rng.u8(1..3) {
                let registered: Vec<_> = IDS.into_iter().filter(|id| *id == "a" || rng.u8(..4) > 0).collect();
                let (passing, failing): (Vec<_>, Vec<_>) = registered.into_iter().partition(|_| rng.u8(..3) > 0);
                serve(&mut world, &passing, &failing, 0.5);
                stayed &= is_listed(&mut world, &pick);
            }
            for _ in 0..100 {
                world.run_for(0.5);
                stayed &= is_listed(&mut world, &pick);
            }
            assert!(!stayed || world.starts().len() == starts, "{pick} was listed throughout");
            serve(&mut world, &IDS[..rng.usize(1..=IDS.len())], &[], 200.0);
            let pick = world.saw("AT").pop().unwrap().to_owned();
            assert!(is_listed(&mut world, &pick));
        }
    });
}

#[test]
fn a_restart_of_becalm_ends_no_hold_unless_its_state_is_old() {
    for (failing, age, seen) in [(&IDS[..2], 0.0, &["a"][..]), (&[], 0.0, &["a"]), (&IDS[..2], 100.0, &[])] {
        let mut world = world(jinja_wrapper(STICKY));
        serve(&mut world, &["a"], &[], 10.0);
        serve(&mut world, &IDS[..2], &[], 10.0);
        serve(&mut world, &[], failing, 10.0);
        let stored = StoredState { age: secs(age), ..world.engine.memory(world.now) };
        let mut later = World::new(jinja_wrapper(STICKY), 1, stored);
        serve(&mut later, &[], failing, 30.0);
        assert_eq!(later.saw("AT"), seen);
        serve(&mut later, &[], failing, 60.0);
        assert_eq!(later.logged("the list is now empty"), seen.len());
    }
}
