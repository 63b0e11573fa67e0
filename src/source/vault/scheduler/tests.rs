mod liveness;

use std::time::Duration;

use super::super::call::VaultCall;
use super::super::error::VaultErrorKind;
use super::super::lifetime::Renewable;
use super::super::session::Offer;
use super::simulation::{FOREVER, MOST_REQUESTS, World, read, write};
use crate::config::{Config, Template, TemplateSource, Token};
use crate::model::{Update, WatchId};

fn is_fetch(call: &VaultCall) -> bool {
    matches!(call, VaultCall::Fetch(_))
}

fn renews_lease(call: &VaultCall) -> bool {
    matches!(call, VaultCall::Renew { what: Renewable::Lease(_), .. })
}

/// Runs with a fault from one time to another.
fn spell(world: &mut World, from: f64, until: f64, fault: fn(&VaultCall) -> Option<VaultErrorKind>) {
    world.run_until(from);
    world.fault = fault;
    world.run_until(until);
    world.fault = |_| None;
}

/// The least time that any lease had left when its successor came.
fn least_overlap(world: &World) -> f64 {
    let told = world.told();
    told.windows(2).map(|pair| world.end_of(&pair[0].1) - pair[1].0).fold(f64::MAX, f64::min)
}

#[test]
fn a_static_secret_is_reread_every_poll_and_told_only_when_it_changes() {
    let mut world = World::watching(read("kv"));
    world.run_until(590.0);
    world.stored = Some("two");
    world.run_until(650.0);
    assert_eq!((world.story().as_str(), world.count(is_fetch)), ("one, two", 11));
}

#[test]
fn an_absent_secret_is_looked_for_often_at_first_and_then_every_poll() {
    let mut world = World::watching(read("kv"));
    world.stored = None;
    world.run_until(10.0);
    world.stored = Some("one");
    world.run_until(13.0);
    world.stored = None;
    world.run_until(6000.0);
    assert_eq!(world.story(), "absent, one, absent");
    assert!(world.count(is_fetch) < 150);
}

#[test]
fn a_rotating_secret_is_told_just_after_each_rotation_and_never_for_its_countdown() {
    let mut world = World::watching(read("rotating"));
    world.run_until(350.0);
    assert_eq!(world.story(), "turn 0, turn 1, turn 2, turn 3");
    assert!(world.told().iter().skip(1).all(|(at, _)| at % 100.0 < 4.5), "{:?}", world.told());
}

#[test]
fn a_lease_is_renewed_in_silence_and_replaced_ahead_of_its_maximum() {
    for (limits, overlap) in
        [((6.0, 20.0), 3.0), ((6.0, 6.0), 2.0), ((120.0, 500.0), 49.0), ((3600.0, 86_400.0), 350.0)]
    {
        let mut world = World::watching(read("db"));
        world.lease_limits = limits;
        world.run_until(limits.1 * 10.0);
        let told = world.told();
        assert!(least_overlap(&world) >= overlap, "{limits:?}: {}", least_overlap(&world));
        assert!(told.windows(2).all(|pair| pair[1].0 - pair[0].0 >= limits.1 * 0.4), "{limits:?}: {told:?}");
        assert_eq!(told.len(), world.count(is_fetch));
    }
}

#[test]
fn an_outage_within_a_term_is_told_once_and_replaces_nothing() {
    let mut world = World::watching(read("db"));
    world.lease_limits = (120.0, 1e6);
    spell(&mut world, 1.0, 115.0, |_| Some(VaultErrorKind::Down));
    world.run_until(1000.0);
    assert_eq!(world.story(), "lease 1, unreachable, lease 1");
    assert!(world.end_of("lease 1") > 1000.0);
}

#[test]
fn a_passing_renewal_fault_is_retried_and_a_lasting_one_brings_new_credentials_in_time() {
    for (until, story) in [(60.0, "lease 1, unreachable, lease 1"), (100.0, "lease 1, unreachable, lease 2")] {
        let mut world = World::watching(read("db"));
        world.lease_limits = (120.0, 1e6);
        spell(&mut world, 1.0, until, |call| renews_lease(call).then_some(VaultErrorKind::Failed));
        world.run_until(110.0);
        assert_eq!(world.story(), story);
        assert!(world.told()[2].0 < 71.0);
    }
}

#[test]
fn a_lease_that_may_not_be_renewed_is_replaced_within_its_term() {
    let mut world = World::watching(read("db"));
    spell(&mut world, 0.0, 30.0, |call| renews_lease(call).then_some(VaultErrorKind::Denied));
    assert!(least_overlap(&world) > 2.5);
    assert!(world.count(renews_lease) <= world.count(is_fetch));
}

#[test]
fn a_revoked_lease_is_replaced_as_soon_as_it_is_noticed() {
    let mut world = World::watching(read("db"));
    world.run_until(1.0);
    world.granted.get_mut("lease 1").unwrap().ends = 0.0;
    world.run_until(2.8);
    assert_eq!(world.story(), "lease 1, lease 2");
}

#[test]
fn a_week_of_outage_is_told_once_and_ends_within_seconds() {
    let mut world = World::watching(read("kv"));
    spell(&mut world, 1.0, 604_800.0, |_| Some(VaultErrorKind::Down));
    world.run_until(604_805.0);
    assert_eq!(world.story(), "one, unreachable, one");
}

#[test]
fn a_refusal_is_never_absence_and_limited_retries_run_out() {
    let mut world = World::new(|config| config.vault.connection.retry.attempts = Some(2));
    world.give_token("first", FOREVER);
    world.watch(1, read("kv"));
    spell(&mut world, 0.0, 1.0, |call| is_fetch(call).then_some(VaultErrorKind::Denied));
    assert_eq!((world.story().as_str(), world.count(is_fetch)), ("refused, gaveup", 3));
}

#[test]
fn a_write_is_not_repeated_for_a_new_watch_while_its_result_is_valid() {
    for (path, story) in
        [("encrypt", "result 1, result 1, result 1"), ("pki/issue/web", "certificate 1, certificate 1, certificate 2")]
    {
        let mut world = World::watching(write(path));
        // The first watch goes while its write is under way.
        world.run_until(0.03);
        for (id, at) in [(1, 1.0), (2, 500.0), (3, 2000.0)] {
            world.unwatch(id);
            world.run_until(at);
            world.watch(id + 1, write(path));
            world.run_until(at + 1.0);
        }
        assert_eq!(world.story(), story);
    }
}

#[test]
fn a_longer_splay_moves_the_replacement_of_a_lease_that_is_already_held() {
    let mut world = World::watching(read("db"));
    world.lease_limits = (1000.0, 1000.0);
    world.run_until(1.0);
    let templates = vec![Template::new(TemplateSource::File("a".into()))];
    world.retime(&Config { templates, splay: Duration::from_secs(400), ..Config::default() });
    world.run_until(600.0);
    assert_eq!(world.story(), "lease 1, lease 2");
}

#[test]
fn a_lease_with_no_watch_is_left_to_lapse() {
    let mut world = World::watching(read("db"));
    world.run_until(1.0);
    world.unwatch(1);
    world.run_until(100.0);
    world.watch(2, read("db"));
    world.run_until(101.0);
    assert_eq!((world.story().as_str(), world.count(renews_lease)), ("lease 1, lease 2", 0));
}

#[test]
fn remembered_results_are_bounded() {
    let mut world = World::watching(read("kv"));
    for id in 2..1100 {
        let data = [("n", id.to_string())].into_iter().collect();
        world.watch(id, crate::model::vault::Query::Write { path: "encrypt".into(), data });
    }
    world.run_until(10.0);
    for id in 2..1100 {
        world.now += 0.001;
        world.unwatch(id);
    }
    world.run_until(20.0);
    assert_eq!((world.updates.len(), world.scheduler.entries.len()), (1099, 1 + super::MOST_UNWATCHED));
    assert!(world.most_under_way <= MOST_REQUESTS);
}

#[test]
fn a_new_token_brings_new_leases_and_the_old_of_both_live_on() {
    let mut world = World::new(|_| {});
    world.lease_limits = (6.0, 100.0);
    world.give_token("first", (6.0, 1e6));
    world.watch(1, read("db"));
    world.watch(2, write("pki/issue/web"));
    world.run_until(10.0);
    world.give_token("second", FOREVER);
    world.run_until(11.0);
    assert_eq!(world.story(), "lease 1, certificate 2, lease 2");
    world.run_until(200.0);
    assert!(world.end_of("lease 1") > 99.0);
    assert!(world.end_of("first") < 110.0, "kept with no lease on it");
}

#[test]
fn a_bad_or_missing_new_token_does_not_displace_a_good_one() {
    for offer in [Offer::Plain(Token::new("typo")), Offer::Missing("gone".into()), Offer::Anonymous] {
        let mut world = World::watching(read("db"));
        world.run_until(1.0);
        world.offer(offer);
        world.run_until(20.0);
        assert_eq!(world.story(), "lease 1, lease 2");
        assert!(world.told()[1].0 > 15.0);
    }
}

#[test]
fn a_login_is_repeated_in_time_for_the_leases_that_end_with_its_token() {
    let mut world = World::new(|_| {});
    (world.login_limits, world.lease_limits) = ((6.0, 20.0), (3600.0, 1e6));
    world.offer(Offer::Login);
    world.watch(1, read("db"));
    world.run_until(200.0);
    assert!(least_overlap(&world) >= 3.0, "{}", least_overlap(&world));
    assert!((11..=14).contains(&world.updates.len()), "{}", world.story());
}

#[test]
fn a_token_that_dies_in_an_outage_is_replaced_with_no_refusal() {
    let mut world = World::new(|_| {});
    world.login_limits = (60.0, 1e6);
    world.offer(Offer::Login);
    world.watch(1, read("kv"));
    spell(&mut world, 1.0, 500.0, |_| Some(VaultErrorKind::Down));
    world.run_until(510.0);
    assert_eq!(world.story(), "one, unreachable, one");
}

#[test]
fn tokens_that_never_work_do_not_make_a_storm_of_logins() {
    let mut world = World::new(|_| {});
    world.offer(Offer::Login);
    world.watch(1, read("kv"));
    spell(&mut world, 0.0, 600.0, |call| (*call != VaultCall::LogIn).then_some(VaultErrorKind::BadToken));
    assert_eq!(world.story(), "refused");
    assert!(world.count(|call| *call == VaultCall::LogIn) < 80);
}

#[test]
fn a_dead_token_is_a_refusal_until_another_comes() {
    let mut world = World::new(|_| {});
    world.lease_limits = (3600.0, 1e6);
    world.give_token("first", (10.0, 30.0));
    world.watch(1, read("db"));
    world.run_until(100.0);
    world.give_token("second", FOREVER);
    world.run_until(101.0);
    assert_eq!(world.story(), "lease 1, refused, lease 2");
    assert!((29.0..33.0).contains(&world.told()[1].0), "{:?}", world.told());
}

#[test]
fn a_token_that_someone_else_renews_is_not_given_up() {
    let mut world = World::new(|config| config.vault.renew_token = false);
    world.lease_limits = (3600.0, 1e6);
    world.give_token("agent's", (10.0, 1e6));
    world.watch(1, read("db"));
    for step in 1..50 {
        world.run_until(f64::from(step) * 7.0);
        world.granted.get_mut("agent's").unwrap().ends = world.now + 10.0;
    }
    assert_eq!((world.story().as_str(), world.count(|call| matches!(call, VaultCall::Renew { .. }))), ("lease 1", 0));
}

#[test]
fn a_wrapper_is_opened_once_and_its_token_renewed() {
    let mut world = World::new(|_| {});
    world.offer(Offer::Wrapped(Token::new("wrapper")));
    world.watch(1, read("kv"));
    world.run_until(100.0);
    // One that was used already is tried once, too.
    world.offer(Offer::Wrapped(Token::new("used")));
    world.run_until(200.0);
    assert_eq!((world.story().as_str(), world.count(|call| *call == VaultCall::Unwrap)), ("one", 2));
}

#[test]
fn under_random_short_outages_the_last_answer_is_always_alive() {
    for seed in 0..40 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut world = World::new(|_| {});
        let mut limits = || {
            let term = f64::from(rng.u32(60..300));
            (term, term + f64::from(rng.u32(0..1000)))
        };
        (world.login_limits, world.lease_limits) = (limits(), limits());
        world.offer(Offer::Login);
        world.watch(1, read("db"));
        for _ in 0..60 {
            let from = world.now + f64::from(rng.u32(30..90));
            spell(&mut world, from, from + f64::from(rng.u32(1..15)), |_| Some(VaultErrorKind::Down));
        }
        world.updates.retain(|(_, _, update)| matches!(update, Update::Answer(_)));
        assert!(least_overlap(&world) > 5.0, "seed {seed}: {}", least_overlap(&world));
    }
}

#[test]
fn a_wrong_secret_id_is_tried_three_times_and_then_not_until_vault_has_forgotten_it_or_it_changes() {
    let mut world = World::new(|_| {});
    world.offer(Offer::Login);
    world.watch(1, read("kv"));
    spell(&mut world, 0.0, 86_400.0, |_| Some(VaultErrorKind::BadCredential));
    assert!(world.calls.len() > 4 && world.calls[2].0 < 10.0);
    assert!(world.calls[2..].windows(2).all(|pair| pair[1].0 - pair[0].0 > 15.0 * 60.0));
    world.offer(Offer::Login);
    world.run_until(86_403.0);
    assert_eq!(world.story(), "refused, one");
}

#[test]
fn a_secret_id_or_a_wrapper_that_a_standby_learns_of_late_leads_to_no_refusal() {
    for (offer, lag) in [(Offer::Login, 0.5), (Offer::Login, 5.0), (Offer::Wrapped(Token::new("wrapper")), 5.0)] {
        let mut world = World::new(|_| {});
        world.offer(offer);
        world.watch(1, read("kv"));
        spell(&mut world, 0.0, lag, |_| Some(VaultErrorKind::BadCredential));
        world.run_until(8.0);
        assert_eq!(world.story(), "one");
    }
}

#[test]
fn refused_writes_hold_up_no_other_renewal() {
    let mut world = World::watching(write("pki/issue/web"));
    (2..100).for_each(|id| world.watch(id, write(&format!("refused/{id}"))));
    spell(&mut world, 0.0, 3000.0, |call| format!("{call:?}").contains("refused").then_some(VaultErrorKind::Invalid));
    assert_eq!(world.updates.iter().filter(|(_, id, _)| *id != WatchId(1)).count(), 98);
    assert!(
        world.ends.len() == 4 && world.ends.windows(2).all(|pair| pair[1].0 + 50.0 < pair[0].1),
        "{:?}",
        world.ends
    );
}

#[test]
fn the_end_that_is_told_follows_renewals_and_the_token_and_a_static_secret_has_none() {
    let mut world = World::new(|_| {});
    world.lease_limits = (60.0, 1e6);
    world.give_token("first", (200.0, 200.0));
    world.watch(1, read("db"));
    world.watch(2, read("kv"));
    for step in 1..40 {
        world.run_until(f64::from(step) * 5.0);
        assert!((0.0..1.5).contains(&(world.end_of("lease 1") - world.ends.last().unwrap().1)), "{:?}", world.ends);
    }
    let mut world = World::watching(read("kv"));
    world.run_until(200.0);
    assert_eq!(world.ends, []);
}

#[test]
fn after_a_suspend_what_has_ended_is_told_so_and_replaced_at_once() {
    let mut world = World::watching(read("db"));
    world.lease_limits = (600.0, 1e6);
    world.run_until(1.0);
    world.now = 5000.0;
    world.scheduler.resumed();
    world.run_until(5000.1);
    assert_eq!((world.story().as_str(), world.ends[1]), ("lease 1, lease 2", (5000.0, 5000.0)));
}

#[test]
fn a_refresh_fetches_once_even_if_it_comes_during_a_fetch_or_an_outage() {
    let mut world = World::watching(read("db"));
    world.lease_limits = FOREVER;
    world.run_until(0.03);
    world.refresh(1);
    world.run_until(1.0);
    world.refresh(1);
    spell(&mut world, 1.0, 5.0, |_| Some(VaultErrorKind::Down));
    world.run_until(100.0);
    assert_eq!(world.story(), "lease 1, lease 2, unreachable, lease 3");
}

#[test]
fn leases_are_replaced_when_a_proxy_replaces_the_token_that_it_adds() {
    let mut world = World::new(|_| {});
    (world.lease_limits, world.proxy_token) = ((3600.0, 1e6), "first");
    world.grant("first", (100.0, 100.0), None);
    world.offer(Offer::Anonymous);
    world.watch(1, read("db"));
    world.run_until(85.0);
    world.grant("second", FOREVER, None);
    world.proxy_token = "second";
    world.run_until(200.0);
    assert_eq!(world.story(), "lease 1, lease 2");
    assert!(least_overlap(&world) > 5.0);
}
