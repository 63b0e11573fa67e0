use super::*;
use crate::config::Damping;
use crate::engine::fixtures::{instance, secs};
use crate::model::{Floor, StatusSet};

/// A damper with the default rules. Instances are written `a` (passing), `a!` (critical) and `a~` (in maintenance).
struct Scene {
    damper: Damper,
    select: Selection,
    news: Vec<Decision>,
}

fn parse(text: &str) -> Instances {
    let one = |word: &str| match word.split_at(1) {
        (id, "!") => instance(id, Status::Critical),
        (id, "~") => instance(id, Status::Maintenance),
        (id, "?") => instance(id, Status::Warning),
        (id, _) => instance(id, Status::Passing),
    };
    text.split_whitespace().map(one).map(Arc::new).collect()
}

impl Scene {
    fn new(text: &str) -> Self {
        Self::of(Selection::passing(), parse(text))
    }

    fn of(select: Selection, instances: Instances) -> Self {
        let damper = Damper::start(Time::ZERO, &instances, Rules { damping: Damping::default(), select: &select });
        Self { damper, select, news: Vec::new() }
    }

    fn at(&mut self, time: f64) -> String {
        let rules = Rules { damping: Damping::default(), select: &self.select };
        while let Some(deadline) = self.damper.deadline().filter(|deadline| *deadline <= secs(time)) {
            self.damper.tick(deadline, rules, &mut self.news);
        }
        self.damper.shown().iter().map(|instance| &*instance.id).collect::<Vec<_>>().join(" ")
    }

    fn give(&mut self, time: f64, instances: Instances, trust: Trust) -> String {
        self.at(time);
        let rules = Rules { damping: Damping::default(), select: &self.select };
        self.damper.update(secs(time), &instances, rules, trust, &mut self.news);
        self.at(time)
    }

    fn set(&mut self, time: f64, text: &str) -> String {
        self.give(time, parse(text), Trust::Full)
    }

    /// Fails `b` for long enough to be removed, lets it pass at `time`, and tells how long its return takes.
    fn wait_after_fall(&mut self, time: f64) -> f64 {
        self.set(time - 3.0, "a b!");
        self.set(time, "a b");
        (0..).map(f64::from).find(|wait| self.at(time + wait) == "a b").unwrap()
    }
}

#[test]
fn instances_at_start_show_their_present_health() {
    assert_eq!(Scene::new("a b! c~ d").at(0.0), "a d");
}

#[test]
fn a_failing_instance_that_passes_is_added_at_once() {
    assert_eq!(Scene::new("a b!").set(1.0, "a b"), "a b");
    assert_eq!(Scene::new("a b~").set(1.0, "a b"), "a b");
}

#[test]
fn an_instance_that_appears_passing_waits_for_rise() {
    let mut scene = Scene::new("a");
    assert_eq!(scene.set(1.0, "a b"), "a");
    assert_eq!(scene.set(2.0, "a b"), "a");
    assert_eq!(scene.at(2.999), "a");
    assert_eq!(scene.at(3.0), "a b");
}

#[test]
fn a_failing_instance_stays_for_fall() {
    let mut scene = Scene::new("a b");
    assert_eq!(scene.set(1.0, "a b!"), "a b");
    assert_eq!(scene.set(2.0, "a b?"), "a b");
    assert_eq!(scene.at(2.999), "a b");
    assert_eq!(scene.at(3.0), "a");
}

#[test]
fn a_short_failure_is_not_seen_at_all() {
    let mut scene = Scene::new("a b");
    let before = scene.damper.shown().clone();
    scene.set(1.0, "a b!");
    assert_eq!(*scene.damper.shown(), before);
    scene.set(2.9, "a b");
    assert_eq!(scene.at(100.0), "a b");
    assert_eq!(
        scene.news.last(),
        Some(&Decision::Absorbed { instance: "b".into(), reason: Reason::Falling(Status::Critical) })
    );
}

#[test]
fn deregistration_and_maintenance_remove_at_once() {
    assert_eq!(Scene::new("a b").set(1.0, "a"), "a");
    assert_eq!(Scene::new("a b").set(1.0, "a b~"), "a");
}

#[test]
fn the_last_list_is_held_until_hold_ends() {
    let mut scene = Scene::new("a b");
    assert_eq!(scene.set(1.0, ""), "a b");
    assert_eq!(scene.set(30.0, "c!"), "a b");
    assert_eq!(scene.at(60.999), "a b");
    assert_eq!(scene.at(61.0), "");
}

#[test]
fn the_founding_flap_shows_the_old_instance_and_then_its_successor() {
    let mut scene = Scene::new("a");
    let seen = [(1.0, ""), (5.0, "b"), (6.0, "b!"), (12.0, "b")].map(|(time, text)| scene.set(time, text));
    assert_eq!(seen, ["a", "a", "a", "b"]);
}

#[test]
fn each_further_fall_doubles_the_wait_up_to_two_minutes() {
    let mut scene = Scene::new("a b");
    let waits = (1..=9).map(|round| scene.wait_after_fall(f64::from(round) * 200.0)).collect::<Vec<_>>();
    assert_eq!(waits, [0.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0, 120.0, 120.0]);
}

#[test]
fn five_minutes_of_health_clear_the_penalty() {
    let mut scene = Scene::new("a b");
    assert_eq!([10.0, 20.0, 322.0, 625.0].map(|time| scene.wait_after_fall(time)), [0.0, 2.0, 4.0, 0.0]);
}

#[test]
fn a_flapping_instance_does_not_wait_when_no_other_is_left() {
    let mut scene = Scene::new("a b");
    assert_eq!([10.0, 20.0, 30.0].map(|time| scene.wait_after_fall(time)), [0.0, 2.0, 4.0]);
    scene.set(40.0, "a b!");
    assert_eq!(scene.set(50.0, "a b"), "a");
    assert_eq!(scene.set(51.0, "b"), "b");
}

#[test]
fn registering_anew_does_not_clear_the_penalty() {
    let mut scene = Scene::new("a b");
    assert_eq!([10.0, 20.0, 30.0].map(|time| scene.wait_after_fall(time)), [0.0, 2.0, 4.0]);
    scene.set(40.0, "a");
    scene.set(41.0, "a b");
    assert_eq!([scene.at(44.9), scene.at(45.0)], ["a", "a b"]);
}

#[test]
fn a_change_of_address_passes_straight_on_even_while_failing() {
    let mut scene = Scene::new("a");
    for (time, port, status) in [(1.0, 1, Status::Passing), (2.0, 2, Status::Critical)] {
        scene.give(time, [Arc::new(Instance { port, ..instance("a", status) })].into(), Trust::Full);
        assert_eq!(*scene.damper.shown()[0], Instance { port, ..instance("a", Status::Passing) });
    }
}

#[test]
fn a_tag_selects_at_once_among_instances_with_a_history() {
    let tagged = |primary: &str| -> Instances {
        let tags = |id| if id == primary { vec!["primary".to_owned()] } else { Vec::new() };
        ["a", "b"].map(|id| Arc::new(Instance { tags: tags(id), ..instance(id, Status::Passing) })).into()
    };
    let mut scene = Scene::of(Selection { tags: vec!["primary".into()], ..Selection::passing() }, tagged("a"));
    assert_eq!(scene.give(1.0, tagged("nobody"), Trust::Full), "a");
    assert_eq!(scene.give(2.0, tagged("b"), Trust::Full), "b");
}

#[test]
fn only_a_wish_for_healthy_instances_is_damped() {
    let applies = |statuses: &str| {
        let select = Selection { tags: Vec::new(), statuses: StatusSet::parse(statuses).unwrap(), floor: None };
        Rules { damping: Damping::default(), select: &select }.apply()
    };
    assert_eq!(["passing", "passing,warning", "any", "critical"].map(applies), [true, true, false, false]);
}

#[test]
fn a_server_that_gets_its_instances_back_one_by_one_causes_no_change() {
    let mut scene = Scene::new("a b c");
    assert_eq!(scene.give(1.0, parse("b"), Trust::Shaken), "a b c");
    assert_eq!(scene.give(2.0, parse("a b"), Trust::Shaken), "a b c");
    assert_eq!(scene.at(3.0), "a b");
    assert_eq!(scene.give(9.0, parse("a b c"), Trust::Shaken), "a b c");
}

#[test]
fn an_empty_answer_that_was_doubted_is_not_held_again() {
    assert_eq!(Scene::new("a").give(1.0, parse(""), Trust::Overdue), "");
}

#[test]
fn instances_with_one_id_keep_their_own_histories() {
    let mut scene = Scene::new("a a!");
    assert_eq!(scene.set(1.0, "a a"), "a a");
}

#[test]
fn while_no_instance_passes_none_is_removed_for_failing_until_hold_ends() {
    let mut scene = Scene::new("a b c");
    for (time, text) in [(1.0, "a! b c"), (1.5, "a! b! c"), (2.0, "a! b! c!")] {
        scene.set(time, text);
    }
    assert_eq!([scene.at(62.999), scene.at(63.0)], ["a b c", ""]);
    assert_eq!(scene.news.iter().filter(|it| matches!(it, Decision::MassFailure { .. })).count(), 1);
}

#[test]
fn each_return_from_a_mass_failure_gives_the_others_fall_to_follow() {
    let mut scene = Scene::new("a b c");
    let seen = [(1.0, "a! b! c!"), (10.0, "a b! c!"), (11.5, "a b c!")].map(|(time, text)| scene.set(time, text));
    assert_eq!(
        (seen, scene.at(13.499), scene.at(13.5)),
        (["a b c"; 3].map(str::to_owned), "a b c".into(), "a b".into())
    );
}

#[test]
fn a_successor_ends_a_mass_failure_at_once() {
    let mut scene = Scene::new("a b!");
    scene.set(1.0, "a! b!");
    assert_eq!(scene.set(10.0, "a! b"), "b");
}

fn with_floor(percent: &str, text: &str) -> Scene {
    Scene::of(Selection { floor: Floor::parse(percent).ok(), ..Selection::passing() }, parse(text))
}

#[test]
fn failing_checks_cannot_take_the_list_below_the_floor_for_up_to_hold() {
    let mut scene = with_floor("50%", "a b c d");
    scene.set(1.0, "a b c! d!");
    assert_eq!(scene.at(10.0), "a b");
    scene.set(10.0, "a b! c! d!");
    assert_eq!(scene.at(71.999), "a b");
    assert_eq!(scene.damper.holds(&scene.select)[0].1, Reason::BelowFloor);
    assert_eq!(scene.at(72.0), "a");
}

#[test]
fn deregistration_and_maintenance_remove_below_the_floor_too() {
    let mut scene = with_floor("100%", "a b c d");
    scene.set(1.0, "a b! c! d!");
    assert_eq!([scene.set(10.0, "b! c! d!"), scene.set(11.0, "b~ c! d!")], ["b c d", "c d"]);
}

#[test]
fn an_instance_that_passes_is_listed_below_the_floor() {
    let mut scene = with_floor("100%", "a b c!");
    scene.set(1.0, "a b! c!");
    assert_eq!(scene.set(10.0, "a b! c"), "a b c");
}

#[test]
fn an_instance_that_leaves_again_soon_after_its_return_stays_for_twice_its_absence() {
    let mut scene = Scene::new("a b");
    assert_eq!(scene.set(1.0, "a"), "a");
    scene.set(4.0, "a b");
    assert_eq!(scene.at(6.0), "a b");
    // It was away for 5 s. Whatever its checks say as it comes up is a part of the restart.
    assert_eq!([scene.set(10.0, "a"), scene.set(13.0, "a b!"), scene.set(19.0, "a b")], ["a b", "a b", "a b"]);
    assert_eq!([scene.set(40.0, "a"), scene.at(49.9), scene.at(50.0)], ["a b", "a b", "a"]);

    scene.set(51.0, "a b");
    assert_eq!([scene.at(53.0), scene.set(83.0, "a")], ["a b", "a"], "long after its return, it goes at once");
}

/// Each member restarts a while after its own list has changed. That deregisters it, until it is up again.
#[test]
fn members_that_list_their_own_service_come_to_rest() {
    struct Member {
        id: char,
        view: Scene,
        started_on: String,
        /// In tenths of a second, as the times below are.
        restart_at: Option<u32>,
        up_at: u32,
    }
    for seed in 0..300 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (stop, check, splay) = (rng.u32(1..120), rng.choice([0, 0, 10, 50]).unwrap(), rng.u32(1..50));
        let new = |id| Member { id, view: Scene::new(""), started_on: String::new(), restart_at: None, up_at: 0 };
        let mut members: Vec<_> = ('a'..='f').take(rng.usize(1..=6)).map(new).collect();
        let (mut last_restart, mut registered) = (0, String::new());
        for now in 0..3000 {
            let up = members.iter().filter(|it| it.up_at <= now);
            let listed: String =
                up.map(|it| format!("{}{} ", it.id, if now < it.up_at + check { "!" } else { "" })).collect();
            for member in &mut members {
                let time = f64::from(now) / 10.0;
                let shown = if listed == registered { member.view.at(time) } else { member.view.set(time, &listed) };
                let mut shown: Vec<_> = shown.split_whitespace().collect();
                shown.sort_unstable();
                if now <= member.up_at {
                    member.started_on = shown.concat();
                } else if shown.concat() == member.started_on {
                    member.restart_at = None;
                } else if *member.restart_at.get_or_insert_with(|| now + 10 + rng.u32(..splay)) <= now {
                    (member.restart_at, member.up_at, last_restart) = (None, now + stop, now);
                }
            }
            registered = listed;
        }
        let all: String = members.iter().map(|it| it.id).collect();
        assert!(last_restart < 1500, "seed {seed}: a restart after {last_restart} tenths of a second");
        assert!(members.iter().all(|it| it.started_on == all), "seed {seed}");
    }
}
