use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const WAIT: Duration = Duration::from_secs(60);
const SECOND: Duration = Duration::from_secs(1);
const TICK: Duration = Duration::from_millis(50);

fn take_all(budget: &mut ConnectionBudget, now: Instant, purpose: Use) -> usize {
    (0..100_000).take_while(|_| budget.take(now, purpose)).count()
}

fn budget(born: Instant, allowance: impl Into<Allowance>, watches: usize) -> ConnectionBudget {
    let mut budget = ConnectionBudget::new(born, allowance.into(), 200);
    budget.note_watches(born, watches);
    budget
}

/// A stock budget that is past its infancy, with as many watches as it has room for.
fn grown() -> (ConnectionBudget, Instant) {
    let born = Instant::now();
    (budget(born, 128, 112), born + WAIT)
}

/// A server that counts each blocking query until its wait ends, whoever is still listening.
struct Server {
    cap: usize,
    held: Vec<Instant>,
    turned_away: usize,
}

impl Server {
    /// Runs a process with a thousand watches for `life`, and kills it. Gives the queries that it held at its end.
    fn serve(&mut self, now: &mut Instant, life: Duration) -> usize {
        let (mut budget, mut own, end) = (budget(*now, 128, 1000), Vec::new(), *now + life);
        while *now < end {
            self.held.retain(|until| until > now);
            for _ in own.extract_if(.., |until| *until <= *now) {
                budget.give_back(Use::Hold, None);
            }
            while budget.take(*now, Use::Hold) {
                if self.held.len() < self.cap {
                    let until = *now + budget.wait(*now, WAIT);
                    self.held.push(until);
                    own.push(until);
                    budget.served(1);
                } else {
                    self.turned_away += 1;
                    budget.crowded(*now);
                    budget.give_back(Use::Hold, None);
                }
            }
            *now += TICK;
        }
        own.len()
    }
}

#[test]
fn hints_and_fetches_find_room_when_watches_have_taken_all_they_may() {
    let (mut budget, now) = grown();
    let taken = [Use::Hold, Use::Hint, Use::Routine, Use::Fetch].map(|purpose| take_all(&mut budget, now, purpose));
    assert_eq!(taken, [112, 8, 6, 2]);
    assert!(budget.may_keep(now, Use::Hold, 8));
}

fn stretchable(watches: usize) -> (ConnectionBudget, Instant) {
    let born = Instant::now();
    (budget(born, Allowance { usual: 128, stretched: 184 }, watches), born + WAIT)
}

#[test]
fn a_budget_stretches_only_as_far_as_gives_every_watch_its_own_connection() {
    for (watches, holds, fits) in [(50, 112, true), (150, 150, true), (168, 168, true), (169, 112, false)] {
        let (mut budget, now) = stretchable(watches);
        let taken = [Use::Hold, Use::Hint, Use::Fetch].map(|purpose| take_all(&mut budget, now, purpose));
        assert_eq!((taken, budget.fits(now)), ([holds, 8, 8], fits), "{watches}");
    }
}

#[test]
fn watches_that_outgrow_a_stretched_budget_leave_room_for_hints_and_go_back_to_the_usual_one() {
    let (mut budget, now) = stretchable(168);
    take_all(&mut budget, now, Use::Hold);
    budget.note_watches(now, 200);
    assert_eq!(take_all(&mut budget, now, Use::Hint), 8);
    let mut holds = 168;
    while !budget.may_keep(now, Use::Hold, 8) {
        budget.give_back(Use::Hold, None);
        holds -= 1;
    }
    assert_eq!((holds, take_all(&mut budget, now, Use::Fetch)), (112, 8));
}

#[test]
fn a_query_that_was_hung_up_on_keeps_its_place_until_its_wait_ends() {
    let (mut budget, now) = grown();
    take_all(&mut budget, now, Use::Hold);
    budget.give_back(Use::Hold, Some(now + WAIT));
    assert!(!budget.take(now, Use::Hold) && !budget.fits(now));
    assert_eq!(budget.next_change(now), Some(now + WAIT));
    assert!(budget.take(now + WAIT, Use::Hold));
}

#[test]
fn being_turned_away_lowers_the_limit_below_what_is_in_use_and_calm_restores_it() {
    let (mut budget, mut now) = grown();
    (0..41).for_each(|_| assert!(budget.take(now, Use::Hold)));
    budget.crowded(now);
    budget.give_back(Use::Hold, None);
    assert!(!budget.take(now, Use::Hold) && !budget.may_keep(now, Use::Hold, 0));
    assert_eq!(take_all(&mut budget, now, Use::Fetch), 1);
    while let Some(next) = budget.next_change(now) {
        now = next;
        budget.fits(now);
    }
    assert!(budget.fits(now));
}

#[test]
fn a_long_outage_behind_a_proxy_does_not_slow_the_return_of_the_budget() {
    let (mut budget, mut now) = grown();
    for _ in 0..1000 {
        now += 3 * SECOND;
        assert!(budget.take(now, Use::Routine));
        budget.crowded(now);
        budget.give_back(Use::Routine, None);
    }
    assert!((0..15).any(|seconds| budget.fits(now + seconds * SECOND)));
}

#[test]
fn a_low_cap_is_probed_ever_more_rarely() {
    let (mut server, mut now) = (Server { cap: 40, held: Vec::new(), turned_away: 0 }, Instant::now());
    assert!((8..40).contains(&server.serve(&mut now, 3600 * SECOND)));
    assert!(server.turned_away < 45, "{}", server.turned_away);
}

#[test]
fn ten_quick_restarts_leave_room_for_the_next_start() {
    for life in [TICK, 4 * TICK, 11 * TICK, SECOND, 3 * SECOND] {
        let (mut server, mut now) = (Server { cap: 200, held: Vec::new(), turned_away: 0 }, Instant::now());
        assert_eq!(server.serve(&mut now, 5 * WAIT + SECOND), 112);
        for _ in 0..10 {
            server.serve(&mut now, life);
        }
        let moment = now + life.max(INFANCY);
        assert!(server.held.iter().filter(|until| **until > moment).count() <= 112, "{life:?}");
        assert!(server.serve(&mut now, 2 * SECOND) > 0, "{life:?}");
    }
}

#[test]
fn few_watches_and_a_lifted_cap_get_the_full_wait_from_the_start() {
    let now = Instant::now();
    let (few, many, mut lifted) = (budget(now, 128, 1), budget(now, 128, 50), budget(now, 2000, 1000));
    assert_eq!([&few, &many, &lifted].map(|budget| budget.wait(now, WAIT)), [WAIT, INFANCY, WAIT]);
    assert!(take_all(&mut lifted, now, Use::Hold) > 1900);
}

#[test]
fn a_process_that_has_outlived_its_youth_waits_in_full_and_fewer_watches_do_so_sooner() {
    let born = Instant::now();
    let (many, few) = (budget(born, 128, 100), budget(born, 128, 8));
    assert_eq!([many.young_until(born), many.young_until(born + YOUTH)], [Some(born + YOUTH), None]);
    assert_eq!([many.wait(born + YOUTH, WAIT), few.wait(born + 5 * SECOND, WAIT)], [WAIT; 2]);
}

#[test]
fn a_leap_in_the_number_of_watches_makes_waits_short_again_and_a_drift_does_not() {
    let born = Instant::now();
    let mut budget = ConnectionBudget::new(born, 128.into(), 200);
    let mut wait_after = |seconds: u32, counts: [usize; 2]| {
        let now = born + seconds * SECOND;
        counts.into_iter().for_each(|watches| budget.note_watches(now, watches));
        budget.wait(now, WAIT)
    };
    assert_eq!(
        [wait_after(0, [0, 80]), wait_after(100, [60, 100]), wait_after(200, [2, 100])],
        [INFANCY, WAIT, INFANCY]
    );
}

#[test]
fn a_connection_that_carries_many_requests_counts_once() {
    let (mut budget, now) = stretchable(10_000);
    assert!(!budget.fits(now));
    budget.served(200);
    assert!(budget.fits(now));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::with_cases(100) })]

    #[test]
    fn the_limit_is_never_passed_and_a_fetch_never_starves(usual in 1..40_usize, extra in 0..30_usize, steps in prop::collection::vec(0..64_usize, 500)) {
        let (mut now, mut taken, mut hung_up) = (Instant::now(), Vec::new(), Vec::new());
        let most = usual + extra;
        let mut budget = ConnectionBudget::new(now, Allowance { usual, stretched: most }, 200);
        for step in steps {
            let purpose = [Use::Hold, Use::Hint, Use::Fetch, Use::Routine][step % 4];
            match step {
                0..40 if budget.take(now, purpose) => taken.push(purpose),
                0..40 => prop_assert!(purpose.blocks() || taken.iter().any(|other| !other.blocks())),
                40..56 if !taken.is_empty() => {
                    let purpose = taken.swap_remove(step % taken.len());
                    let until = Some(now + 5 * SECOND).filter(|_| purpose.blocks() && step % 2 == 0);
                    hung_up.extend(until);
                    budget.give_back(purpose, until);
                }
                61 | 62 => budget.note_watches(now, taken.len() * (step - 60)),
                63 => budget.crowded(now),
                _ => now += SECOND,
            }
            hung_up.retain(|until| *until > now);
            prop_assert!(taken.len() + hung_up.len() <= most);
        }
    }
}
