//! The rules of polling and of health, against a pretend Nomad in virtual time.

use std::collections::BTreeMap;

use tokio::sync::mpsc::UnboundedReceiver;

use super::*;
use crate::model::Status::{Critical, Passing};
use crate::model::Update;
use crate::source::Sink;
use crate::source::nomad::checks::CheckStatus::{self, Failure, Pending, Success};
use crate::source::nomad::checks::tests::{allocation, plan, results_at, service};

const WEB: WatchId = WatchId(1);
const POLL_TIMEOUT: Duration = Duration::from_secs(5);

/// What a poll of an allocation finds.
#[derive(Clone)]
enum Truth {
    /// Its one check, and the time of the result.
    Check(CheckStatus, i64),
    /// The same, in a task that was restarted at the time 100.
    Restarted(CheckStatus, i64),
    NotSetUp,
    NoChecks,
    Other(PollOutcome),
}

struct World {
    health: HealthTracker,
    now: Instant,
    truths: BTreeMap<String, Truth>,
    out: Vec<(Instant, Id, PollOutcome)>,
    most_out: usize,
    polls: Vec<Poll>,
    sink: Sink,
    sent: UnboundedReceiver<(WatchId, Update)>,
    warnings: Vec<String>,
}

/// The allocation `a1` is on the node `a`.
fn registration(allocation: &str) -> Registration {
    Registration {
        id: format!("_nomad-task-{allocation}-group-g-web-http"),
        service_name: "web".into(),
        namespace: "default".into(),
        node: allocation[..1].into(),
        allocation: allocation.into(),
        ..Default::default()
    }
}

impl World {
    fn with(require_checks: bool, truths: &[(&str, Truth)]) -> Self {
        let remedy = Box::new(|scope: &Location| format!("grant it in {scope}"));
        let (now, (sink, sent)) = (Instant::now(), Sink::channel());
        let mut world = Self {
            health: HealthTracker::new(
                PollPolicy { poll: Duration::from_secs(1), concurrency: 8, require_checks, remedy },
                7,
            ),
            now,
            truths: truths.iter().map(|(id, truth)| (id.to_string(), truth.clone())).collect(),
            out: Vec::new(),
            most_out: 0,
            polls: Vec::new(),
            sink,
            sent,
            warnings: Vec::new(),
        };
        world.watch(WEB);
        world
    }

    fn new(truths: &[(&str, Truth)]) -> Self {
        Self::with(false, truths)
    }

    fn many(nodes: &str, each: usize, truth: impl Fn(char) -> Truth) -> Self {
        let ids: Vec<_> = nodes.chars().flat_map(|node| (0..each).map(move |n| (format!("{node}{n}"), node))).collect();
        Self::new(&ids.iter().map(|(id, node)| (id.as_str(), truth(*node))).collect::<Vec<_>>())
    }

    fn watch(&mut self, watch: WatchId) {
        self.health.watch(watch, Reporter::new(self.sink.clone(), watch));
        self.list(watch);
    }

    fn list(&mut self, watch: WatchId) {
        let mut list: Vec<_> = self.truths.keys().map(|id| registration(id)).collect();
        list.sort_by(|a, b| a.id.cmp(&b.id));
        self.health.listed(self.now, watch, None, list, false);
    }

    fn set(&mut self, allocation: &str, truth: Truth) {
        self.truths.insert(allocation.into(), truth);
    }

    fn outcome(&self, poll: &Poll) -> PollOutcome {
        let away = self.truths.values().find(|truth| matches!(truth, Truth::Other(PollOutcome::Outage(_))));
        let mut body = allocation(&[service("web", "http", &["up"])], &[]);
        let results = match away.filter(|_| poll.after_outage).unwrap_or(&self.truths[&*poll.allocation]).clone() {
            Truth::Other(outcome) => return outcome,
            Truth::Check(status, time) => results_at(time, &[("", "web", "up", status)]),
            Truth::Restarted(status, time) => {
                body["TaskStates"] = serde_json::json!({"t": {"Restarts": 1, "LastRestart": "1970-01-01T00:01:40.5Z"}});
                results_at(time, &[("", "web", "up", status)])
            }
            Truth::NotSetUp => Results::new(),
            Truth::NoChecks => {
                body = allocation(&[service("web", "http", &[])], &[]);
                Results::new()
            }
        };
        let plan = poll.needs_spec(&results).then(|| plan(&body));
        PollOutcome::Read(results, plan)
    }

    fn run(&mut self, seconds: f64) -> &mut Self {
        let end = self.now + Duration::from_secs_f64(seconds);
        loop {
            while let Some(effect) = self.health.next_effect(self.now) {
                match effect {
                    HealthEffect::Poll(poll) => {
                        let outcome = self.outcome(&poll);
                        let takes =
                            if outcome == PollOutcome::Silent { POLL_TIMEOUT } else { Duration::from_millis(2) };
                        self.out.push((self.now + takes, poll.allocation.clone(), outcome));
                        self.most_out = self.most_out.max(self.out.len());
                        self.polls.push(poll);
                    }
                    HealthEffect::Warn(text) => self.warnings.push(text),
                    HealthEffect::Note(_) => {}
                }
            }
            let next = self.out.iter().map(|(when, ..)| *when).chain(self.health.next_wake(self.now)).min();
            let Some(next) = next.filter(|next| *next <= end) else {
                self.now = end;
                return self;
            };
            assert!(next > self.now, "a wake-up in the past would spin");
            self.now = next;
            for (_, id, outcome) in self.out.extract_if(.., |(when, ..)| *when <= next).collect::<Vec<_>>() {
                self.health.polled(next, &id, outcome);
            }
        }
    }

    /// The statuses in each answer sent since the last call.
    fn answers(&mut self) -> Vec<Vec<Status>> {
        let statuses = |update| match update {
            Update::Answer(Answer::Instances(list)) => list.iter().map(|instance| instance.status).collect(),
            other => panic!("not an answer: {other:?}"),
        };
        self.updates().into_iter().map(statuses).collect()
    }

    fn updates(&mut self) -> Vec<Update> {
        std::iter::from_fn(|| self.sent.try_recv().ok()).map(|(_, update)| update).collect()
    }

    fn polls_in(&mut self, seconds: f64, allocation: &str) -> usize {
        self.polls.clear();
        self.run(seconds).polls.iter().filter(|poll| poll.allocation.starts_with(allocation)).count()
    }
}

const UP: Truth = Truth::Check(Success, 100);
const DOWN: Truth = Truth::Check(Failure, 100);
const FROZEN: Truth = Truth::Other(PollOutcome::Silent);
const DENIED: Truth = Truth::Other(PollOutcome::Denied);

fn unknown() -> Truth {
    Truth::Other(PollOutcome::Failed("404 Unknown allocation".into()))
}

fn away() -> Truth {
    Truth::Other(PollOutcome::Outage(Fault::Unreachable("refused".into())))
}

#[test]
fn the_first_answer_shows_true_health() {
    let mut world =
        World::new(&[("a1", UP), ("a2", DOWN), ("a3", Truth::NoChecks), ("a4", Truth::NotSetUp), ("a5", UP)]);
    assert_eq!(world.run(60.0).answers(), [[Passing, Critical, Passing, Critical, Passing]]);
}

#[test]
fn an_empty_service_is_answered_at_once_and_costs_no_wake_up() {
    let mut world = World::new(&[]);
    assert_eq!(world.run(0.0).answers(), [[]]);
    assert_eq!(world.health.next_wake(world.now), None);
}

#[test]
fn a_frozen_node_holds_the_first_answer_only_briefly() {
    let mut world = World::new(&[("a1", UP), ("b1", FROZEN)]);
    assert_eq!(world.run(2.1).answers(), [[Passing, Critical]]);
    let mut world = World::many("a", 20, |_| FROZEN);
    assert_eq!(world.run(5.1).answers(), [[Critical; 20]]);
}

#[test]
fn a_new_instance_is_critical_until_its_checks_have_passed() {
    let mut world = World::new(&[]);
    world.run(1.0).answers();
    world.set("a1", Truth::NotSetUp);
    world.list(WEB);
    assert_eq!(world.run(1.0).answers(), [[Critical]]);
    world.set("a1", Truth::Check(Pending, 100));
    assert!(world.run(1.0).answers().is_empty());
    world.set("a1", UP);
    assert_eq!(world.run(0.3).answers(), [[Passing]]);
}

#[test]
fn a_deregistration_is_sent_at_once_even_with_a_poll_out() {
    let mut world = World::new(&[("a1", UP), ("b1", UP)]);
    world.run(1.0).answers();
    world.set("b1", FROZEN);
    world.run(2.0).truths.remove("b1");
    world.list(WEB);
    assert_eq!(world.run(0.0).answers(), [[Passing]]);
    assert_eq!(world.polls_in(60.0, "b1"), 0);
}

#[test]
fn watches_that_share_an_allocation_share_its_polls() {
    let mut world = World::new(&[("a1", UP)]);
    world.watch(WatchId(2));
    assert!((95..=105).contains(&world.polls_in(100.0, "a1")));
    assert_eq!(world.polls.iter().filter(|poll| poll.known_checks.is_none()).count(), 1, "the job is read once");
    world.health.unwatch(world.now, WEB);
    world.answers();
    world.set("a1", DOWN);
    assert_eq!(world.run(2.0).answers(), [[Critical]]);
}

#[test]
fn pending_allocations_are_polled_faster_for_a_while_and_unchecked_ones_rarely() {
    let polls = |truth: Truth, after| World::new(&[("a1", truth)]).run(after).polls_in(50.0, "a1");
    assert!((190..=210).contains(&polls(Truth::Check(Pending, 100), 1.0)));
    assert!((47..=53).contains(&polls(Truth::Check(Pending, 100), 60.0)));
    assert!((4..=6).contains(&polls(Truth::NoChecks, 1.0)));
}

#[test]
fn an_allocation_that_is_no_longer_listed_is_forgotten() {
    let mut world = World::new(&[("a1", UP), ("b1", FROZEN)]);
    world.run(7.0);
    world.health.unwatch(world.now, WEB);
    assert_eq!(world.polls_in(700.0, ""), 0);
    assert!(world.health.allocations.is_empty());
    assert_eq!(world.health.next_wake(world.now), None);
}

#[test]
fn frozen_nodes_delay_no_other_and_the_polls_out_stay_bounded() {
    let mut world = World::many("abcdefghijz", 10, |node| if node == 'z' { UP } else { FROZEN });
    world.run(30.0);
    assert!(world.polls_in(20.0, "z") >= 190);
    assert_eq!(world.most_out, 8);
    let mut world = World::many("az", 50, |node| if node == 'z' { UP } else { FROZEN });
    assert!(world.polls_in(4.0, "z") >= 190);
}

#[test]
fn a_failed_poll_is_not_a_failed_check_until_it_has_lasted() {
    for fault in [unknown(), FROZEN] {
        let mut world = World::new(&[("a1", UP), ("b1", UP)]);
        world.run(1.0).answers();
        world.set("b1", fault);
        assert!(world.run(14.0).answers().is_empty());
        assert_eq!(world.run(60.0).answers(), [[Passing, Critical]]);
        assert_eq!(world.warnings.len(), 1);
        world.set("b1", UP);
        assert_eq!(world.run(7.0).answers(), [[Passing, Passing]]);
    }
}

#[test]
fn every_instance_on_a_frozen_node_is_dropped_together() {
    let mut world = World::many("a", 30, |_| UP);
    world.run(1.0).answers();
    world.truths.values_mut().for_each(|truth| *truth = FROZEN);
    assert_eq!(world.run(22.0).answers(), [[Critical; 30]]);
}

#[test]
fn nothing_is_dropped_while_nomad_itself_is_away() {
    let mut world = World::many("ab", 10, |_| UP);
    world.run(1.0).answers();
    world.truths.values_mut().for_each(|truth| *truth = unknown());
    world.run(10.0).truths.values_mut().for_each(|truth| *truth = away());
    assert!(world.polls_in(600.0, "") < 650, "one allocation is polled for all");
    assert_eq!(world.updates(), [Update::Unreachable("refused".into())]);

    // The nodes take a while to find the servers again.
    world.truths.values_mut().for_each(|truth| *truth = unknown());
    world.run(10.0).truths.values_mut().for_each(|truth| *truth = UP);
    assert_eq!(world.run(30.0).answers(), [[Passing; 20]]);
}

#[test]
fn an_agent_that_answers_for_its_own_allocations_does_not_end_an_outage() {
    let mut world = World::new(&[("a1", UP), ("b1", UP)]);
    world.run(1.0).answers();
    world.set("b1", away());
    assert_eq!(world.run(100.0).updates(), [Update::Unreachable("refused".into())]);
}

#[test]
fn a_first_answer_outwaits_an_outage() {
    let mut world = World::new(&[("a1", away()), ("a2", away())]);
    assert_eq!(world.run(100.0).updates().len(), 1);
    world.truths.values_mut().for_each(|truth| *truth = UP);
    assert_eq!(world.run(5.0).answers(), [[Passing, Passing]]);
}

#[test]
fn after_an_outage_a_first_answer_waits_for_polls_that_are_late_or_fail() {
    for late in [FROZEN, Truth::Other(PollOutcome::Failed("connection reset".into()))] {
        let mut world = World::new(&[("a1", away()), ("b1", away())]);
        world.run(3.0).updates();
        world.set("a1", UP);
        world.set("b1", late);
        assert!(world.run(8.0).updates().iter().all(|update| !matches!(update, Update::Answer(_))));
        world.set("b1", UP);
        assert_eq!(world.run(10.0).answers(), [[Passing, Passing]]);
    }
}

#[test]
fn health_is_held_back_while_the_list_is_unreachable_and_an_upset_is_passed_on() {
    let mut world = World::new(&[("a1", UP)]);
    world.run(1.0).answers();
    world.health.faulted(WEB, Fault::Unreachable("no leader".into()));
    world.set("a1", DOWN);
    assert_eq!(world.run(5.0).updates(), [Update::Unreachable("no leader".into())]);
    world.health.listed(world.now, WEB, None, Vec::new(), true);
    assert_eq!(world.run(5.0).updates(), [Update::AfterUpset(Answer::Instances([].into()))]);
}

#[test]
fn a_result_from_before_a_restart_in_place_does_not_count() {
    for seen_gone in [false, true] {
        let mut world = World::new(&[("a1", UP)]);
        world.run(1.0).answers();
        if seen_gone {
            world.health.listed(world.now, WEB, None, Vec::new(), false);
            world.run(20.0).answers();
        }
        world.health.listed(world.now, WEB, None, vec![Registration { create_index: 9, ..registration("a1") }], false);
        assert_eq!(world.run(10.0).answers(), [[Critical]]);
        world.set("a1", Truth::Check(Success, 130));
        assert_eq!(world.run(0.3).answers(), [[Passing]]);
    }
}

#[test]
fn a_restart_from_before_the_watch_began_is_found_in_the_allocation() {
    let mut world = World::new(&[("a1", Truth::Restarted(Success, 100)), ("a2", Truth::Restarted(Success, 101))]);
    assert_eq!(world.run(1.0).answers(), [[Critical, Passing]]);
}

#[test]
fn a_restart_between_two_watches_is_judged_like_one_from_before_the_first() {
    let mut world = World::new(&[("a1", UP)]);
    world.run(1.0).answers();
    world.health.unwatch(world.now, WEB);
    world.run(60.0).set("a1", Truth::Restarted(Success, 101));
    world.health.watch(WEB, Reporter::new(world.sink.clone(), WEB));
    world.health.listed(world.now, WEB, None, vec![Registration { create_index: 9, ..registration("a1") }], false);
    assert_eq!(world.run(1.0).answers(), [[Passing]]);
}

#[test]
fn new_tags_pass_straight_on_and_keep_the_status() {
    let mut world = World::new(&[("a1", UP)]);
    world.run(1.0).answers();
    let retagged = Registration { modify_index: 9, tags: vec!["new".into()], ..registration("a1") };
    world.health.listed(world.now, WEB, None, vec![retagged], false);
    assert_eq!(world.run(10.0).answers(), [[Passing]]);
}

#[test]
fn a_check_added_in_place_counts_from_its_first_result() {
    let mut world = World::new(&[("a1", Truth::NoChecks)]);
    world.run(1.0).set("a1", Truth::Check(Pending, 100));
    assert_eq!(world.run(20.0).answers(), [[Passing]]);
    world.set("a1", DOWN);
    assert_eq!(world.run(1.0).answers(), [[Critical]]);
}

#[test]
fn results_that_vanish_fail_the_instance() {
    let mut world = World::new(&[("a1", UP)]);
    world.run(1.0).set("a1", Truth::NotSetUp);
    assert_eq!(world.run(2.0).answers(), [[Passing], [Critical]]);
}

#[test]
fn a_denial_lists_everything_warns_once_and_ends_with_a_grant() {
    let mut world = World::new(&[("a1", DENIED), ("a2", DENIED), ("b1", DENIED)]);
    assert_eq!(world.run(1.0).answers(), [[Passing; 3]]);
    world.set("b2", DENIED);
    world.list(WEB);
    assert!(world.polls_in(100.0, "") <= 21, "one allocation is polled for all");
    assert_eq!(world.answers(), [[Passing; 4]]);
    assert_eq!(world.warnings.len(), 1);
    assert!(world.warnings[0].contains("grant it in namespace default"), "{:?}", world.warnings);

    world.truths.values_mut().for_each(|truth| *truth = UP);
    world.set("a2", DOWN);
    assert_eq!(world.run(6.0).answers(), [[Passing, Critical, Passing, Passing]]);
}

#[test]
fn a_denial_is_a_refusal_when_checks_are_required() {
    let mut world = World::with(true, &[("a1", DENIED), ("a2", DENIED)]);
    assert_eq!(world.run(100.0).updates(), [Update::Refused("grant it in namespace default".into())]);
    assert!(world.warnings.is_empty());
    world.set("a1", UP);
    world.set("a2", DOWN);
    assert_eq!(world.run(6.0).answers(), [[Passing, Critical]]);
}
