//! Seeded random histories of one task under a model of Nomad's template manager and task runner, with the guard
//! looking on. Times are in milliseconds.

use jiff::{SignedDuration, Timestamp};

use super::rules::{Block, RunFacts, TaskHistory, TemplateRestart, Verdict};

const STEP: i64 = 20;
const LOOK_EVERY: i64 = 200;

fn at(time: i64) -> Timestamp {
    Timestamp::from_millisecond(time).unwrap()
}

#[derive(Clone, Copy, PartialEq)]
enum Life {
    Running,
    Stopping {
        until: i64,
    },
    /// Its environment is made at `env_at`.
    Starting {
        began: i64,
        env_at: i64,
        until: i64,
    },
}

#[derive(Clone, Copy, PartialEq)]
enum Manager {
    Idle,
    Sleeping {
        until: i64,
    },
    AwaitingStop,
    /// It is about to look for new renders.
    Waking {
        at: i64,
    },
}

struct Node {
    rng: fastrand::Rng,
    splay: i64,
    stop_takes: i64,
    /// The version of the file: on disk, as last handled, as loaded by Nomad, and in the process.
    rendered: (u32, i64),
    handled: u32,
    loaded: u32,
    seen: u32,
    life: Life,
    manager: Manager,
    run: RunFacts,
    asked_at: Option<i64>,
}

impl Node {
    fn restart(&mut self, now: i64) -> bool {
        if self.life == Life::Running {
            self.life = Life::Stopping { until: now + self.stop_takes };
            self.run.is_restarted = true;
        }
        matches!(self.life, Life::Stopping { .. })
    }

    fn begin_start(&mut self, began: i64) {
        let env_at = began + self.rng.i64(0..3) * STEP;
        self.seen = self.loaded;
        self.life = Life::Starting { began, env_at, until: env_at + self.rng.i64(100..2000) };
    }

    fn step(&mut self, now: i64) {
        match self.life {
            Life::Stopping { until } if now >= until => {
                let restart = |asked| TemplateRestart { asked: at(asked), stopped: at(now), resumed: at(now) };
                self.run.restarts.extend(self.asked_at.take().map(restart));
                if self.manager == Manager::AwaitingStop {
                    self.manager = Manager::Waking { at: now + self.rng.i64(0..5) * STEP };
                }
                self.begin_start(now);
            }
            Life::Starting { env_at, .. } if now <= env_at => self.seen = self.loaded,
            Life::Starting { began, until, .. } if now >= until => {
                self.life = Life::Running;
                // Nomad's ten events cover about two restarts.
                let restarts = self.run.restarts.iter().rev().take(2).rev().copied().collect();
                let number = self.run.number + 1;
                self.run = RunFacts { number, began: at(began), started: at(now), restarts, ..RunFacts::default() };
            }
            _ => {}
        }
        match self.manager {
            Manager::Waking { at } if now >= at => self.manager = Manager::Idle,
            Manager::Idle if self.handled < self.rendered.0 => {
                (self.handled, self.loaded) = (self.rendered.0, self.rendered.0);
                self.manager = Manager::Sleeping { until: now + self.rng.i64(0..=self.splay) };
            }
            Manager::Sleeping { until } if now >= until => {
                self.manager = Manager::Idle;
                if self.restart(now) {
                    self.manager = Manager::AwaitingStop;
                    self.asked_at = Some(now);
                }
            }
            _ => {}
        }
    }
}

/// Whether the task ends stale, and how many restarts the guard asks for.
fn play(seed: u64, is_guarded: bool, least_gap: i64) -> (bool, u32) {
    let mut rng = fastrand::Rng::with_seed(seed);
    let (splay, stop_takes) = (rng.choice([0, 1000, 5000]).unwrap(), rng.choice([100, 1000, 6000]).unwrap());
    let block =
        Block { destination: "env".into(), is_env: true, signal: None, splay: SignedDuration::from_millis(splay) };
    let mut node = Node {
        rng: rng.fork(),
        splay,
        stop_takes,
        rendered: (0, -60_000),
        handled: 0,
        loaded: 0,
        seen: 0,
        life: Life::Running,
        manager: Manager::Idle,
        run: RunFacts { began: at(-60_000), started: at(-59_000), is_rendered_anew: true, ..RunFacts::default() },
        asked_at: None,
    };
    let (mut history, mut restarts) = (TaskHistory::default(), 0);
    let (mut changes, mut next_change) = (rng.u32(1..6), 1000);
    let mut now = 0;
    while now < next_change + 60_000 {
        if changes > 0 && now >= next_change {
            if rng.u8(..5) == 0 && node.life == Life::Running {
                node.begin_start(now + rng.choice([0, 2000]).unwrap());
            } else {
                node.rendered = (node.rendered.0 + 1, now);
            }
            (changes, next_change) = (changes - 1, now + least_gap + rng.i64(0..8000));
        }
        node.step(now);
        if is_guarded && now % LOOK_EVERY == 0 {
            history.observe([(block.clone(), Some(at(node.rendered.1)))]);
            if node.life == Life::Running && matches!(history.judge(at(now), &node.run), Verdict::Stale(_)) {
                history.note_restart(&node.run);
                node.restart(now);
                restarts += 1;
            }
        }
        now += STEP;
    }
    assert!(node.life == Life::Running, "seed {seed} does not come to rest");
    (node.seen != node.rendered.0, restarts)
}

#[test]
fn no_task_is_left_stale_where_nomad_alone_leaves_many() {
    let stale_alone = (0..500).filter(|seed| play(*seed, false, LOOK_EVERY).0).count();
    assert!(stale_alone > 25, "the model of Nomad loses only {stale_alone} updates");
    for seed in 0..5000 {
        assert!(!play(seed, true, LOOK_EVERY).0, "seed {seed} leaves the task stale");
    }
}

#[test]
fn changes_that_come_one_at_a_time_cost_no_restart_of_the_guards() {
    for seed in 0..300 {
        assert_eq!(play(seed, true, 20_000), (false, 0), "seed {seed}");
    }
}

fn file_block(signal: Option<&str>) -> Block {
    Block { destination: "conf".into(), is_env: false, signal: signal.map(str::to_owned), splay: SignedDuration::ZERO }
}

#[test]
fn a_first_start_is_stale_only_after_a_second_render_or_one_that_came_after_the_driver() {
    let run = RunFacts { began: at(0), started: at(9000), is_rendered_anew: true, ..RunFacts::default() };
    let is_stale = |renders: &[i64], run: &RunFacts| {
        let mut history = TaskHistory::default();
        renders.iter().for_each(|time| history.observe([(file_block(None), Some(at(*time)))]));
        history.judge(at(60_000), run) != Verdict::Current
    };
    assert!(!is_stale(&[3000], &run) && is_stale(&[1000, 3000], &run) && !is_stale(&[1000, 9500], &run));
    let pulling = RunFacts { driver_at: Some(at(2000)), ..run };
    assert!(!is_stale(&[1000], &pulling) && is_stale(&[3000], &pulling));
}

#[test]
fn a_signal_is_owed_until_one_is_sent_and_a_restart_takes_its_place() {
    let run = RunFacts { began: at(1000), started: at(2000), ..RunFacts::default() };
    let owed = |blocks: &[Option<&str>], run: &RunFacts| {
        let mut history = TaskHistory::default();
        history.observe(blocks.iter().map(|signal| (file_block(*signal), Some(at(1500)))));
        assert_eq!(history.judge(at(3000), run), Verdict::Current, "Nomad may still act");
        match history.judge(at(5000), run) {
            Verdict::Stale(missed) => missed.into_iter().map(|it| it.block.signal).collect(),
            _ => Vec::new(),
        }
    };
    assert_eq!(owed(&[Some("SIGHUP")], &run), [Some("SIGHUP".to_owned())]);
    assert_eq!(owed(&[Some("SIGHUP")], &RunFacts { is_signalled: true, ..run.clone() }), []);
    assert_eq!(owed(&[Some("SIGHUP"), None], &run), [None]);
}

#[test]
fn a_task_that_touches_its_own_file_at_each_start_is_given_up_on() {
    let mut history = TaskHistory::default();
    for number in 1..=4 {
        let began = 10_000 * number;
        let run = RunFacts { number: number as u64, began: at(began), started: at(began + 500), ..RunFacts::default() };
        history.observe([(file_block(None), Some(at(began + 400)))]);
        match history.judge(at(began + 5000), &run) {
            Verdict::Stale(_) if number < 4 => history.note_restart(&run),
            verdict => assert!(number == 4 && matches!(verdict, Verdict::Hopeless(_))),
        }
    }
}
