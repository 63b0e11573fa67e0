//! No dead credential is handed out, and no live one is given up.

use super::super::simulation::{FOREVER, World, read, write};
use super::{Offer, VaultCall, VaultErrorKind, is_fetch, spell};
use crate::config::{Retry, Token};
use crate::model::vault::OWN_TOKEN;

fn logins(world: &World) -> usize {
    world.count(|call| *call == VaultCall::LogIn)
}

/// Logged in, with an hour's lease under the first watch.
fn leasing(change: impl FnOnce(&mut World)) -> World {
    let mut world = World::new(|_| {});
    (world.lease_limits, world.login_limits) = ((3600.0, 1e6), (3600.0, 1e6));
    change(&mut world);
    world.offer(Offer::Login);
    world.watch(1, read("db"));
    world
}

fn restart(world: &mut World, away: f64) {
    world.restart(away);
    world.offer(Offer::Login);
    world.watch(1, read("db"));
    world.run_until(world.now + 1.0);
}

#[test]
fn a_rotation_that_comes_after_its_countdown_has_restarted_is_told_within_a_second() {
    let mut world = World::watching(read("scheduled"));
    world.run_until(350.0);
    assert_eq!(world.story(), "turn 0, turn 1, turn 2, turn 3");
    assert!(world.told().iter().skip(1).all(|(at, _)| at % 100.0 < 4.0), "{:?}", world.told());
    assert!(world.count(is_fetch) < 40);

    let mut world = World::new(|_| {});
    world.now = 101.0;
    world.give_token("first", FOREVER);
    world.watch(1, read("scheduled"));
    world.run_until(112.0);
    assert_eq!(world.story(), "turn 0, turn 1", "after a start between the two");
}

#[test]
fn a_revoked_lease_is_replaced_within_a_poll_or_when_a_check_is_asked_for() {
    let mut world = leasing(|_| {});
    world.run_until(70.0);
    world.revoke("lease 1");
    world.run_until(130.0);
    world.revoke("lease 2");
    world.check_leases();
    world.run_until(130.5);
    assert_eq!(world.story(), "lease 1, lease 2, lease 3");
}

#[test]
fn a_lease_that_may_not_be_looked_up_is_asked_about_once_and_kept() {
    let mut world = leasing(|_| {});
    let is_check = |call: &VaultCall| matches!(call, VaultCall::LookUpLease(_));
    spell(&mut world, 0.0, 9000.0, |call| matches!(call, VaultCall::LookUpLease(_)).then_some(VaultErrorKind::Denied));
    assert_eq!((world.story().as_str(), world.count(is_check)), ("lease 1", 1));
}

#[test]
fn a_dead_token_is_told_to_every_watch_as_soon_as_one_meets_it() {
    let mut world = World::watching(read("db"));
    world.lease_limits = (3600.0, 1e6);
    world.run_until(30.0);
    world.watch(2, read("kv"));
    world.run_until(40.0);
    world.revoke("first");
    world.run_until(61.0);
    assert_eq!(world.story(), "lease 1, one, refused, refused");
}

#[test]
fn the_own_token_follows_each_login_and_a_revocation() {
    for path in [OWN_TOKEN, "auth/token/lookup-self"] {
        let mut world = World::new(|_| {});
        world.login_limits = (100.0, 300.0);
        world.offer(Offer::Login);
        world.watch(1, read(path));
        for second in 1..1000 {
            world.run_until(f64::from(second));
            assert!(world.end_of(&world.last_secret()) > world.now + 10.0, "at {second}");
        }
        assert_eq!(world.updates.len(), logins(&world));
        world.revoke(&world.last_secret());
        world.run_until(1061.0);
        assert!(world.is_alive(&world.last_secret()));
    }
}

#[test]
fn polls_that_use_up_token_after_token_cost_no_lease_and_no_needless_use() {
    for uses in [2, 3, 5] {
        let mut world = leasing(|world| world.login_uses = Some(uses));
        world.watch(2, read("kv"));
        world.run_until(2000.0);
        assert_eq!(world.story(), "lease 1, one");
        assert!(world.is_alive("lease 1"));
        let is_spending = |call: &VaultCall| !matches!(call, VaultCall::LogIn | VaultCall::Probe);
        assert_eq!(world.count(is_spending), world.count(is_fetch));
        assert_eq!(logins(&world), world.count(is_fetch).div_ceil(uses as usize - 1));
    }
}

#[test]
fn a_given_token_keeps_its_last_use_only_while_a_lease_hangs_on_it() {
    for (path, story, is_alive) in [("db", "lease 1, one, refused", true), ("encrypt", "result 1, one, refused", false)]
    {
        let mut world = World::new(|_| {});
        world.lease_limits = FOREVER;
        world.give_token("first", FOREVER);
        world.granted.get_mut("first").unwrap().uses = Some(5);
        world.watch(1, read(path));
        world.watch(2, read("kv"));
        world.run_until(1000.0);
        assert_eq!((world.story().as_str(), world.is_alive("first")), (story, is_alive));
    }
}

#[test]
fn a_token_with_one_use_serves_a_run_that_renders_once() {
    let mut world = World::new(|config| (config.once, config.task) = (true, None));
    world.give_token("first", FOREVER);
    world.granted.get_mut("first").unwrap().uses = Some(1);
    world.watch(1, read("kv"));
    world.run_until(1.0);
    assert_eq!((world.story().as_str(), world.calls.len()), ("one", 1));
}

#[test]
fn a_certificate_that_would_end_no_later_is_not_handed_out_until_the_ca_is_rotated() {
    let mut world = World::watching(write("pki/issue/web"));
    world.ca_ends = 900.0;
    world.run_until(850.0);
    assert_eq!(world.story(), "certificate 1, refused");
    assert!(world.told()[1].0 <= 810.0 && world.count(is_fetch) <= 4, "{:?}", world.calls);
    world.ca_ends = f64::MAX;
    world.run_until(901.0);
    assert!(world.told()[2].1.starts_with("certificate"), "{}", world.story());
}

#[test]
fn a_node_that_learns_of_a_token_late_causes_no_refusal_and_no_login_loop() {
    let nodes: [fn(usize) -> bool; 2] = [|_| true, |request| request % 2 == 0];
    for (meets_lag, lag, most_logins) in nodes.into_iter().flat_map(|it| [(it, 0.5, 1), (it, 4.0, 1), (it, 30.0, 4)]) {
        let mut world = leasing(|world| (world.lag, world.meets_lag) = (lag, meets_lag));
        world.run_until(600.0);
        assert!(logins(&world) <= most_logins && world.is_alive(&world.last_secret()), "{lag}: {:?}", world.told());
        assert!(most_logins > 1 || world.story() == "lease 1", "{lag}: {}", world.story());
    }
}

#[test]
fn an_older_version_is_passed_over_unless_it_lasts() {
    let mut world = World::watching(read("versioned"));
    for (version, until) in [(5, 50.0), (4, 200.0), (5, 400.0), (4, 690.0)] {
        world.version = version;
        world.run_until(until);
    }
    assert_eq!(world.story(), "version 5");
    world.run_until(850.0);
    assert_eq!(world.story(), "version 5, version 4");
}

#[test]
fn a_failed_login_has_retries_of_its_own() {
    for (attempts, story) in [(None, "unreachable"), (Some(0), "gaveup")] {
        let mut world = World::new(|config| {
            config.vault.connection.retry.attempts = Some(2);
            config.vault.login_retry = Some(Retry { attempts, ..Retry::default() });
        });
        world.offer(Offer::Login);
        world.watch(1, read("kv"));
        spell(&mut world, 0.0, 100.0, |_| Some(VaultErrorKind::Down));
        assert_eq!(world.story(), story);
    }
}

#[test]
fn restarts_keep_the_token_and_the_lease_and_go_on_renewing_them() {
    let mut world = leasing(|_| {});
    for _ in 0..10 {
        world.run_until(world.now + 1000.0);
        restart(&mut world, 500.0);
    }
    assert_eq!((world.story(), logins(&world)), (["lease 1"; 11].join(", "), 1));
    assert!(world.is_alive("lease 1"));
}

#[test]
fn what_died_or_came_near_its_maximum_while_becalm_was_away_is_never_told() {
    for (revoked, away, tokens) in
        [(Some("lease 1"), 1.0, 1), (Some("token 1"), 1.0, 2), (None, 980.0, 1), (None, 4000.0, 2)]
    {
        let mut world = leasing(|world| world.lease_limits = (1000.0, 1000.0));
        world.run_until(10.0);
        revoked.into_iter().for_each(|name| world.revoke(name));
        restart(&mut world, away);
        assert_eq!((world.story().as_str(), logins(&world)), ("lease 1, lease 2", tokens), "{revoked:?} {away}");
    }
}

#[test]
fn a_start_during_an_outage_loses_nothing_that_was_stored() {
    let mut world = leasing(|_| {});
    world.run_until(10.0);
    world.fault = |_| Some(VaultErrorKind::Down);
    restart(&mut world, 1.0);
    world.fault = |_| None;
    restart(&mut world, 1.0);
    assert_eq!(world.story(), "lease 1, unreachable, lease 1");
}

#[test]
fn stored_leases_are_not_taken_up_with_another_token() {
    let mut world = World::watching(read("db"));
    world.lease_limits = FOREVER;
    world.grant("second", FOREVER, None);
    for token in ["first", "second"] {
        world.run_until(world.now + 1.0);
        world.restart(1.0);
        world.offer(Offer::Plain(Token::new(token)));
        world.watch(1, read("db"));
    }
    world.run_until(10.0);
    assert_eq!(world.story(), "lease 1, lease 1, lease 2");
}

#[test]
fn under_random_restarts_revocations_lags_and_limits_no_dead_lease_or_older_version_stays() {
    for seed in 0..200 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut world = leasing(|world| {
            let mut limits = || {
                let term = f64::from(rng.u32(120..2000));
                (term, term + f64::from(rng.u32(0..4000)))
            };
            (world.login_limits, world.lease_limits) = (limits(), limits());
            world.login_uses = rng.bool().then(|| rng.u64(3..12));
            (world.lag, world.meets_lag) = (f64::from(rng.u32(0..4)), |request| request % 3 == 0);
        });
        let mut newest = 1;
        world.watch(2, read("versioned"));
        for _ in 0..60 {
            world.run_until(world.now + 20.0);
            let (lease, mut excused_until) = (world.last_secret(), world.now);
            match rng.u32(0..6) {
                0 => {
                    // A restart forgets the last version, so its first read must not meet the node that lags.
                    world.version = newest;
                    restart(&mut world, f64::from(rng.u32(0..30)));
                    world.watch(2, read("versioned"));
                    excused_until = world.now + 10.0;
                }
                1 if world.login_uses.is_none() => {
                    world.revoke(&lease);
                    excused_until += 62.0;
                }
                2 => (newest, world.version) = (newest + 1, newest + 1),
                3 => world.version = newest - 1,
                _ => {}
            }
            for _ in 0..rng.u32(15..40) {
                world.run_until(world.now + 5.0);
                let lease = world.last_secret();
                assert!(world.now < excused_until || world.is_alive(&lease), "seed {seed}: {lease} at {}", world.now);
            }
            world.version = newest;
            world.run_until(world.now + 70.0);
        }
        let told = world.told();
        let versions = told.iter().filter_map(|(_, what)| what.strip_prefix("version ")?.parse::<u64>().ok());
        assert!(versions.is_sorted(), "seed {seed}");
    }
}
