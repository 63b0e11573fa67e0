use std::time::Duration;

use super::RouterEffect::{Send, Start, Stop};
use super::*;
use crate::model::consul;

const ID: WatchId = WatchId(1);

fn key(path: &str) -> Query {
    Query::from(consul::Query { item: consul::Item::Key { path: path.into() }, scope: consul::Scope::default() })
}

fn text(number: u32) -> Answer {
    Answer::Text(number.to_string().into())
}

fn effects(router: &mut Router) -> Vec<RouterEffect> {
    router.take_effects().into_iter().filter(|effect| !matches!(effect, RouterEffect::Announce(_))).collect()
}

fn publish(router: &mut Router, now: Instant, answer: Option<Answer>) -> Vec<RouterEffect> {
    router.follow(now, "reader", |_, _| answer.as_ref());
    effects(router)
}

/// Has read 1 for itself.
fn reading() -> Router {
    let mut router = Router::new();
    router.watch(ID, key("a"), true);
    router.own_update(ID, Update::Answer(text(1)));
    assert_eq!(effects(&mut router), [Start(ID, key("a")), Send(ID, Update::Answer(text(1)))]);
    router
}

fn following(now: Instant) -> Router {
    let mut router = reading();
    assert_eq!(publish(&mut router, now, Some(text(1))), [Stop(ID)]);
    router
}

#[test]
fn a_query_is_handed_over_only_when_the_reader_has_the_same_answer() {
    let (mut router, now) = (reading(), Instant::now());
    assert_eq!([publish(&mut router, now, Some(text(0))), publish(&mut router, now, None)], [[], []]);
    assert_eq!(publish(&mut router, now, Some(text(1))), [Stop(ID)]);
    assert_eq!(publish(&mut router, now, Some(text(2))), [Send(ID, Update::Answer(text(2)))]);
    router.own_update(ID, Update::Answer(text(1)));
    assert_eq!((publish(&mut router, now, Some(text(2))), router.counts()), (vec![], (1, 0)));
}

#[test]
fn a_query_that_this_replica_may_not_read_is_never_handed_over() {
    let mut router = reading();
    router.own_update(ID, Update::Refused("403".into()));
    effects(&mut router);
    assert_eq!(publish(&mut router, Instant::now(), Some(text(1))), []);
}

#[test]
fn what_the_reader_lacks_is_read_here_again() {
    let now = Instant::now();
    assert_eq!(publish(&mut following(now), now, None), [Start(ID, key("a"))]);
}

#[test]
fn data_that_is_not_confirmed_in_time_is_read_here_again_with_no_word_to_the_engine() {
    let now = Instant::now();
    let mut router = following(now);
    router.tick(now + STALE_AFTER - Duration::from_millis(1));
    assert_eq!(effects(&mut router), []);
    router.tick(now + STALE_AFTER);
    assert_eq!((effects(&mut router), router.deadline()), (vec![Start(ID, key("a"))], None));
}

#[test]
fn an_upset_reaches_the_engine_with_the_answer_that_it_has() {
    let mut router = following(Instant::now());
    [Server::Nomad, Server::Consul].into_iter().for_each(|server| router.note_upset(server));
    assert_eq!(effects(&mut router), [Send(ID, Update::AfterUpset(text(1)))]);
}

#[test]
fn a_new_reader_publishes_only_what_it_has_read_itself_and_then_only_what_changes() {
    let mut router = following(Instant::now());
    router.lead();
    assert!(effects(&mut router) == [Start(ID, key("a"))] && !router.is_complete());
    let first = router.take_unpublished().shards;
    assert!(first.len() == usize::from(SHARDS) && first.values().all(Shard::is_empty) && !router.has_unpublished());
    router.own_update(ID, Update::Answer(text(2)));
    let QueryKey { shard, text: name } = QueryKey::of(&key("a"));
    assert_eq!(router.take_unpublished().shards, [(shard, [(name, text(2))].into())].into());
}

#[test]
fn a_reader_withdraws_a_query_that_fails_and_publishes_none_that_is_private() {
    let mut router = reading();
    router.lead();
    router.watch(WatchId(2), key("private"), false);
    router.own_update(WatchId(2), Update::Answer(text(7)));
    router.own_update(ID, Update::Unreachable("down".into()));
    let Unpublished { shards, upsets } = router.take_unpublished();
    assert!(shards.values().all(Shard::is_empty) && upsets == [Server::Consul]);
}

/// The server's value only rises. The reader lags by any amount, dies and returns.
#[test]
fn a_follower_never_steps_back_and_is_current_soon_after_its_reader_dies() {
    for seed in 0..300 {
        let (mut rng, mut router, mut now) = (fastrand::Rng::with_seed(seed), reading(), Instant::now());
        let (mut server, mut reader, mut shown, mut is_reading) = (1, 1, 1, true);
        for step in 0..200 {
            now += Duration::from_millis(if step < 190 { rng.u64(..3000) } else { 2000 });
            match rng.u32(..6) {
                _ if step >= 190 => {}
                0 | 1 => server += 1,
                2 | 3 => {
                    reader = rng.u32(reader..=server);
                    let answer = text(reader);
                    let has_it = rng.u32(..10) > 0;
                    router.follow(now, "reader", |_, _| has_it.then_some(&answer));
                }
                4 if rng.u32(..10) == 0 => router.fall_back("damaged".into()),
                _ => {}
            }
            router.tick(now);
            if is_reading && (step >= 190 || rng.bool()) {
                router.own_update(ID, Update::Answer(text(server)));
            }
            for effect in effects(&mut router) {
                match effect {
                    Send(_, update) => {
                        let next = (shown..=server).find(|number| update == Update::Answer(text(*number)));
                        shown = next.unwrap_or_else(|| panic!("seed {seed}: {update:?} after {shown}"));
                    }
                    effect => is_reading = matches!(effect, Start(..)),
                }
            }
        }
        assert_eq!(shown, server, "seed {seed}");
    }
}

#[test]
fn a_reader_publishes_nothing_from_a_server_that_is_silent() {
    let mut router = reading();
    router.lead();
    let published = |router: &mut Router| router.take_unpublished().shards.values().flatten().count();
    assert_eq!(published(&mut router), 1);
    router.set_silent(Server::Consul, true);
    assert!(router.has_unpublished() && published(&mut router) == 0);
    router.set_silent(Server::Consul, false);
    assert_eq!(published(&mut router), 1);
}
