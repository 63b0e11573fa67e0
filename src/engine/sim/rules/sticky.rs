use super::*;
use crate::engine::Event;
use crate::engine::fixtures::{instance, listing};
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
