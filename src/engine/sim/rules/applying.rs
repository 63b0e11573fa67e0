use nix::sys::signal::Signal;
use tracing::Level;

use super::*;
use crate::config::{Command, LockPlace, OnChange, Restart, RestartLock, Window};
use crate::engine::Event;
use crate::engine::fixtures::secs;

fn eager(change: impl FnOnce(&mut Config, &mut Task)) -> Config {
    let mut config = wrapper("k:x");
    let mut task = config.task.take().unwrap();
    change(&mut config, &mut task);
    config.templates.iter_mut().for_each(|it| it.settle = Some(Window { min: secs(0.0), max: secs(0.0) }));
    Config { task: Some(task), ..config }
}

fn signalling(config: &mut Config, _: &mut Task) {
    config
        .templates
        .push(crate::config::Template { on_change: OnChange::Signal(Signal::SIGHUP), ..template("a.conf", "k:y") });
}

fn locking(_: &mut Config, task: &mut Task) {
    let place = LockPlace::Consul { prefix: "lock".into() };
    (task.lock, task.ready) = (Some(RestartLock { place, slots: 1 }), Some(Command::shell("ready")));
}

impl World {
    fn signals(&self) -> Vec<f64> {
        self.times(|seen| matches!(seen, Seen::Signal { .. }))
    }

    fn grant(&mut self) {
        self.send(Event::SlotGranted(self.slot.unwrap()));
        self.run_for(5.0);
    }
}

#[test]
fn changes_during_the_stop_are_absorbed() {
    let mut world = started(eager(|_, _| {}));
    world.pace.stop = secs(5.0);
    ["1", "2", "3"].into_iter().for_each(|value| world.put_then("k:x", value, 1.0));
    world.run_for(20.0);
    assert_eq!(world.saw("x"), ["0", "3"]);
}

#[test]
fn a_change_during_the_spawn_gives_one_more_restart() {
    let mut world = started(eager(|_, _| {}));
    world.pace.spawn = secs(5.0);
    ["1", "2", "3"].into_iter().for_each(|value| world.put_then("k:x", value, 1.0));
    world.run_for(20.0);
    assert_eq!(world.saw("x"), ["0", "1", "3"]);
}

#[test]
fn a_return_to_the_running_content_during_splay_gives_no_restart() {
    let mut world = started(eager(|config, _| config.splay = secs(1000.0)));
    world.put_then("k:x", "1", 0.1);
    world.put_then("k:x", "0", 2000.0);
    assert_eq!(world.starts(), [0.0]);
}

#[test]
fn a_comment_changes_the_file_and_restarts_nothing() {
    let mut world = world(wrapper("k:x k:comment"));
    ["a", "b"].into_iter().for_each(|value| world.put_then("k:comment", value, 10.0));
    assert_eq!((world.starts().len(), &*world.files["task.env"]), (1, "b 0"));
}

#[test]
fn a_task_that_outstays_the_kill_timeout_is_killed() {
    let mut world = started(eager(|_, _| {}));
    world.pace.stop = secs(100.0);
    world.put_then("k:x", "1", 50.0);
    assert_eq!(
        (world.times(|seen| *seen == Seen::Stop(Signal::SIGKILL)), world.starts()),
        (vec![40.0], vec![0.0, 40.0])
    );
}

#[test]
fn a_restart_replaces_a_signal_and_a_signal_waits_for_a_second_of_uptime() {
    let mut world = started(eager(signalling));
    world.put("k:y", "1");
    world.put_then("k:x", "1", 0.2);
    assert_eq!(world.signals(), [0.0; 0]);
    world.put_then("k:y", "2", 5.0);
    assert_eq!(world.signals(), [11.0]);
}

#[test]
fn a_file_that_changed_and_changed_back_while_the_task_was_starting_is_still_signalled() {
    let mut world = world(eager(signalling));
    world.run_for(0.1);
    world.put_then("k:y", "1", 0.1);
    world.put_then("k:y", "0", 5.0);
    assert_eq!(world.signals(), [1.0]);
}

#[test]
fn a_signal_waits_until_the_task_is_ready_even_with_no_lock() {
    let mut world = world(eager(|config, task| {
        signalling(config, task);
        task.ready = Some(Command::shell("ready"));
    }));
    world.failing = vec!["ready".into()];
    world.run_for(2.0);
    world.put_then("k:y", "1", 1.0);
    world.put_then("k:y", "0", 17.2);
    assert_eq!(world.logged("is not ready, and gets no reload signal: `ready` exited with status 1"), 1);
    world.failing.clear();
    world.run_for(10.0);
    assert_eq!((world.signals(), world.runs("ready").pop()), (vec![20.5], Some(20.5)));
}

#[test]
fn the_restart_policy_decides_what_follows_an_exit() {
    let cases = [
        (Restart::Never, 3, Some(3)),
        (Restart::OnFailure, 0, Some(0)),
        (Restart::OnFailure, 3, None),
        (Restart::Always, 0, None),
    ];
    for (restart, status, exit) in cases {
        let mut world = started(eager(|_, task| task.restart = restart));
        world.crash(status);
        world.run_for(5.0);
        assert_eq!((world.exit(), world.task.is_some()), (exit, exit.is_none()), "{restart:?} {status}");
    }
}

#[test]
fn a_normal_start_and_stop_log_no_warning() {
    let mut world = started(wrapper("k:x"));
    world.send(Event::Signal(Signal::SIGTERM));
    world.run_for(1.0);
    assert_eq!(world.exit(), Some(0));
    assert!(world.times(|seen| matches!(seen, Seen::Note(note) if note.level <= Level::WARN)).is_empty());
}

#[test]
fn a_stop_during_a_restart_starts_nothing() {
    let mut world = started(eager(|_, _| {}));
    world.pace.stop = secs(5.0);
    world.put_then("k:x", "1", 1.0);
    world.send(Event::Signal(Signal::SIGINT));
    world.run_for(10.0);
    assert_eq!((world.starts().len(), world.exit()), (1, Some(0)));
}

#[test]
fn a_failing_command_is_retried_with_backoff_and_logged_once() {
    let mut world = world(eager(|config, _| config.templates[0].command = Some(Command::shell("c"))));
    world.failing = vec!["c".into()];
    world.run_for(5.0);
    world.failing.clear();
    world.run_for(100.0);
    assert_eq!((world.runs("c"), world.logged("exited with status 1")), (vec![0.0, 0.5, 1.5, 3.5, 7.5], 1));
    assert_eq!(world.times(|seen| *seen == Seen::ClearOwed), [7.5]);
}

#[test]
fn a_first_generation_that_changes_no_file_runs_no_command() {
    let mut world = world(eager(|config, _| config.templates[0].command = Some(Command::shell("c"))));
    world.files.insert("task.env".into(), "0".into());
    world.run_for(5.0);
    assert_eq!((world.runs("c").len(), world.starts().len()), (0, 1));
}

#[test]
fn the_task_is_drained_before_it_is_stopped() {
    let mut world = started(eager(|_, task| task.pre_stop = Some(Command::shell("drain"))));
    world.pace.command = secs(3.0);
    world.put_then("k:x", "1", 10.0);
    assert_eq!((world.runs("drain"), world.times(|seen| matches!(seen, Seen::Stop(_)))), (vec![10.0], vec![13.0]));
}

#[test]
fn a_replica_that_waited_for_a_slot_starts_on_the_newest_generation() {
    let mut world = started(eager(locking));
    assert_eq!(world.slot, None);
    ["1", "2"].into_iter().for_each(|value| world.put_then("k:x", value, 100.0));
    assert_eq!(world.saw("x"), ["0"]);
    world.grant();
    assert_eq!((world.saw("x"), world.slot), (vec!["0", "2"], None));
}

#[test]
fn a_request_for_a_slot_is_withdrawn_when_the_change_is_undone() {
    let mut world = started(eager(locking));
    ["1", "0"].into_iter().for_each(|value| world.put_then("k:x", value, 100.0));
    assert_eq!((world.times(|seen| *seen == Seen::SlotReleased), world.starts().len()), (vec![110.0], 1));
}

#[test]
fn a_task_that_never_gets_ready_keeps_its_slot_until_a_newer_generation_does() {
    let mut world = started(eager(locking));
    world.failing = vec!["ready".into()];
    world.put_then("k:x", "1", 1.0);
    world.grant();
    world.crash(1);
    world.run_for(1000.0);
    assert!(world.slot.is_some() && world.exit().is_none());
    world.put_then("k:x", "2", 0.1);
    world.failing.clear();
    world.run_for(5.0);
    assert_eq!((world.saw("x"), world.slot), (vec!["0", "1", "1", "2"], None));
}

#[test]
fn a_sigterm_that_is_meant_for_the_task_ends_becalm_while_there_is_none() {
    for (words, exit, forwarded) in [("k:x", None, 1), ("k:missing", Some(143), 0)] {
        let mut config = wrapper(words);
        config.process.stop_signals = vec![Signal::SIGINT];
        let mut world = started(config);
        world.send(Event::Signal(Signal::SIGTERM));
        world.run_for(1.0);
        assert_eq!((world.exit(), world.signals().len()), (exit, forwarded));
    }
}

#[test]
fn what_outlives_an_interrupted_leader_is_terminated() {
    let mut world = started(wrapper("k:x"));
    world.pace.stop = secs(5.0);
    world.send(Event::Signal(Signal::SIGINT));
    world.run_for(1.0);
    world.crash(130);
    world.run_for(1.0);
    assert_eq!(world.times(|seen| *seen == Seen::Stop(Signal::SIGTERM)), [11.0]);
}

#[test]
fn a_task_that_could_not_be_replaced_is_not_stopped() {
    let mut world = started(eager(|_, _| {}));
    world.host_is_full = true;
    ["1", "2"].into_iter().for_each(|value| world.put_then("k:x", value, 100.0));
    assert_eq!(
        (world.times(|seen| matches!(seen, Seen::Stop(_))).len(), world.logged("a new task could not be started")),
        (0, 1)
    );
    world.host_is_full = false;
    world.run_for(6.0);
    assert_eq!(world.saw("x"), ["0", "2"]);
}

#[test]
fn a_task_that_could_not_be_replaced_gives_its_restart_slot_back() {
    let mut world = started(eager(locking));
    world.put_then("k:x", "1", 1.0);
    world.host_is_full = true;
    world.grant();
    assert_eq!((world.starts().len(), world.slot), (1, None));
    world.host_is_full = false;
    world.run_for(6.0);
    world.grant();
    assert_eq!(world.saw("x"), ["0", "1"]);
}
