//! becalm as the task's parent: exit statuses, signals, streams and restarts.

mod logs;
mod terminal;

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Duration, Instant};

use nix::libc;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigHandler, SigSet, Signal, kill, signal};
use nix::unistd::Pid;

use crate::support::becalm::{Folder, Launch, PROGRAM, is_alive, process_state, until};
use crate::support::servers;

const RUN: [&str; 7] = ["run", "--data", "data.json", "--settle", "0", "-e", "app.env.tmpl"];
const RUN_WITH_FILE: [&str; 7] = ["run", "--data", "data.json", "--settle", "0", "-t", "app.env.tmpl:app.conf"];

/// Its template gives `VALUE=a`.
fn folder() -> Folder {
    let folder = Folder::new();
    folder.write("app.env.tmpl", "VALUE={{ key `value` }}\n").set_value("a");
    folder
}

fn run(task: &str) -> Launch {
    folder().becalm(RUN).shell_task(task)
}

#[test]
fn the_exit_status_is_the_tasks() {
    for (task, status) in
        [("exit 0", 0), ("exit 7", 7), ("exit 255", 255), ("kill -KILL $$", 137), ("kill -40 $$", 168)]
    {
        run(task).finish().expect_status(status);
    }
}

#[test]
fn a_task_that_cannot_start_gives_a_shells_status_and_the_cause() {
    let folder = folder();
    folder.write("plain", "true").script("orphan", "");
    folder.program("sed", ["-i", "1s,.*,#!/no/such/shell,", "orphan"]).finish().expect_status(0);
    for (task, status, cause) in [
        ("no-such-program", 127, "no-such-program: not found in PATH"),
        ("./absent", 127, "./absent: no such file"),
        ("./orphan", 127, "interpreter was not found"),
        ("./plain", 126, "./plain: permission denied"),
        ("/", 126, "permission denied"),
    ] {
        let stderr = folder.becalm(RUN).args(["--", task]).finish().expect_status(status).stderr;
        assert!(stderr.contains(cause), "{stderr}");
    }
}

#[test]
fn the_task_has_becalms_streams_and_becalm_adds_nothing_to_stdout() {
    let folder = folder();
    let input = File::open(folder.write("input", "typed\n").path("input")).unwrap();
    let launch = folder.becalm(RUN).shell_task("cat; echo $VALUE $BECALM_GENERATION; echo aside >&2");
    let finished = launch.with(|command| command.stdin(input)).finish().expect_status(0);
    assert_eq!(finished.stdout, "typed\na 1\n");
    assert!(finished.stderr.lines().any(|line| line == "aside"));
}

#[test]
fn the_task_starts_with_the_signals_limits_and_descriptors_that_it_would_have_had_alone() {
    fn unusual(command: &mut Command) -> &mut Command {
        let change = || {
            for ignored in [Signal::SIGHUP, Signal::SIGPIPE] {
                // SAFETY: this installs no handler.
                unsafe { signal(ignored, SigHandler::SigIgn) }?;
            }
            SigSet::from_iter([Signal::SIGCHLD, Signal::SIGUSR1]).thread_block()?;
            Ok(setrlimit(Resource::RLIMIT_NOFILE, 200, getrlimit(Resource::RLIMIT_NOFILE)?.1)?)
        };
        // SAFETY: `change` makes system calls only.
        unsafe { command.pre_exec(change) }
    }
    let folder = folder();
    let probes: [&[&str]; 2] = [
        &["grep", "-hE", "^(SigBlk|SigIgn|Max open files)", "/proc/self/status", "/proc/self/limits"],
        &["ls", "/proc/self/fd"],
    ];
    let starts: [fn(&mut Command) -> &mut Command; 2] = [|command| command, unusual];
    for (probe, start) in probes.into_iter().flat_map(|probe| starts.map(|start| (probe, start))) {
        let alone = folder.program(probe[0], &probe[1..]).with(start).finish().expect_status(0);
        let wrapped = folder.becalm(RUN).args(["--"]).args(probe).with(start).finish().expect_status(0);
        assert_eq!(wrapped.stdout, alone.stdout);
    }
}

#[test]
fn a_task_is_never_born_deaf_to_the_signals_that_reload_and_stop_it() {
    let deafen = || {
        let signals = SigSet::from_iter([Signal::SIGHUP, Signal::SIGINT]);
        // SAFETY: this installs no handler.
        signals.iter().try_for_each(|ignored| unsafe { signal(ignored, SigHandler::SigIgn) }.map(drop))?;
        Ok(signals.thread_block()?)
    };
    let launch = folder().becalm(RUN_WITH_FILE).args(["--on-change", "HUP", "--kill-signal", "INT"]).recorder();
    // SAFETY: `deafen` makes system calls only.
    let mut becalm = launch.with(|command| unsafe { command.pre_exec(deafen) }).start();
    becalm.until_starts(1);
    becalm.set_value("b");
    becalm.until("the reload", || becalm.record().count("HUP") == 1);
    assert_eq!(becalm.stop(), 0);
    assert_eq!(becalm.record().life, ["start", "HUP", "INT", "stop"]);
}

#[test]
fn a_normal_start_and_stop_log_no_warning() {
    for stop in [Signal::SIGTERM, Signal::SIGINT, Signal::SIGQUIT] {
        let mut becalm = folder().becalm(RUN).recorder().start();
        becalm.until_starts(1);
        becalm.signal(stop);
        assert_eq!(becalm.wait(), 0);
        assert_eq!(becalm.record().life, ["start", &stop.as_str()[3..], "stop"]);
        let log = becalm.stderr().to_lowercase();
        assert!(!log.contains("warn") && !log.contains("error"));
    }
}

#[test]
fn other_signals_reach_the_leader_alone_and_a_stop_signal_the_group() {
    let folder = folder();
    folder.script(
        "member",
        r#"for signal in HUP USR1 USR2 WINCH ALRM TTIN 40; do trap "echo $signal >>$1" $signal; done
           trap "echo TERM >>$1; exit" TERM
           touch $1
           while :; do sleep 0.1 & wait $!; done"#,
    );
    let mut becalm = folder.becalm(RUN).shell_task("./member child & exec ./member leader").start();
    becalm.until("both processes", || folder.exists("leader") && folder.exists("child"));
    let signals = [libc::SIGHUP, libc::SIGUSR1, libc::SIGUSR2, libc::SIGWINCH, libc::SIGALRM, libc::SIGTTIN, 40];
    for (sent, signal) in signals.into_iter().enumerate() {
        // SAFETY: the call takes no pointers.
        unsafe { libc::kill(becalm.pid().as_raw(), signal) };
        becalm.until("the signal", || folder.lines("leader").len() > sent);
    }
    becalm.stop();
    assert_eq!(folder.lines("leader"), ["HUP", "USR1", "USR2", "WINCH", "ALRM", "TTIN", "40", "TERM"]);
    assert_eq!(folder.lines("child"), ["TERM"]);
}

#[test]
fn a_task_that_ignores_the_stop_is_killed_after_the_timeout() {
    let launch = run("trap '' TERM; sleep 600 & echo $! >child; wait");
    let mut becalm = launch.args(["--kill-timeout", "300ms"]).start();
    let child = becalm.until_pid("child");
    let start = Instant::now();
    assert_eq!(becalm.stop(), 137);
    assert!(start.elapsed() >= Duration::from_millis(300));
    assert!(!is_alive(child));
}

#[test]
fn a_stopped_task_is_woken_to_hear_the_stop() {
    let mut becalm = folder().becalm(RUN).args(["--kill-timeout", "10m"]).recorder().start();
    becalm.until_starts(1);
    let task = becalm.record().starts[0].pid;
    kill(task, Signal::SIGSTOP).unwrap();
    becalm.until("the task to stop", || process_state(task) == Some('T'));
    assert_eq!(becalm.stop(), 0);
}

#[test]
fn what_the_task_leaves_behind_is_stopped_and_its_status_kept() {
    let mut becalm = run("trap '' TERM; sleep 600 & echo $! >child; exit 3").args(["--kill-timeout", "100ms"]).start();
    assert_eq!(becalm.wait(), 3);
    assert_eq!(process_state(becalm.until_pid("child")), None);
}

#[test]
fn the_next_task_waits_for_the_whole_group() {
    let folder = folder();
    folder.script(
        "worker",
        r#"trap 'trap "" TERM; sleep 0.3; echo stop $VALUE >>life; exit' TERM
           echo start $VALUE >>life
           while :; do sleep 0.1; done"#,
    );
    let mut becalm = folder.becalm(RUN).shell_task("./worker & wait").start();
    becalm.until_file("life", "start a\n");
    folder.set_value("b");
    becalm.until_file("life", "start a\nstop a\nstart b\n");
    becalm.stop();
    assert_eq!(folder.read("life"), "start a\nstop a\nstart b\nstop b\n");
}

#[test]
fn a_child_that_began_after_the_stop_signal_gets_it_too() {
    let folder = folder();
    let task = "trap 'sleep 600 & exit' TERM; echo $VALUE >>life; sleep 600 & wait";
    let mut becalm = folder.becalm(RUN).args(["--kill-timeout", "1h"]).shell_task(task).start();
    becalm.until_file("life", "a\n");
    folder.set_value("b");
    becalm.until_file("life", "a\nb\n");
    becalm.stop();
}

#[test]
fn a_zombie_that_nobody_reaps_does_not_hold_up_the_exit() {
    // The inner shell starts a member of the group, then leaves the group and never waits.
    let task = "sh -c 'sleep 600 & exec setsid sh -c \"echo \\$\\$ >escaped; exec sleep 100\"' & wait";
    let mut becalm = run(task).args(["--kill-timeout", "100ms"]).start();
    let escaped = becalm.until_pid("escaped");
    assert_eq!(becalm.stop(), 143);
    kill(escaped, Signal::SIGKILL).unwrap();
}

#[test]
fn the_whole_group_dies_with_becalm() {
    let mut becalm = run("trap '' TERM HUP IO; (sleep 600 & echo $! >orphan); echo $$ >leader; sleep 600").start();
    let group = [becalm.until_pid("leader"), becalm.until_pid("orphan")];
    becalm.kill();
    until("the group to die", || !group.into_iter().any(is_alive));
}

/// `BECALM_KILLS` asks for a longer run.
#[test]
fn kills_at_random_moments_never_leave_two_tasks_at_once() {
    let kills = std::env::var("BECALM_KILLS").map_or(20, |kills| kills.parse().unwrap());
    let (folder, mut random) = (folder(), fastrand::Rng::with_seed(7));
    for life in 0..kills {
        let task = format!("trap '' TERM HUP; while :; do echo {life} >>beats; sleep 0.001; done & wait");
        let mut becalm = folder.becalm(RUN).shell_task(&task).start();
        if random.bool() {
            becalm.until("a beat", || folder.lines("beats").last() == Some(&life.to_string()));
        }
        std::thread::sleep(Duration::from_micros(random.u64(0..20_000)));
        becalm.kill();
    }
    let beats: Vec<usize> = folder.lines("beats").iter().map(|life| life.parse().unwrap()).collect();
    assert!(!beats.is_empty() && beats.is_sorted(), "{beats:?}");
}

#[test]
fn orphans_are_reaped_while_the_task_runs() {
    let becalm = run("(setsid sleep 600 & echo $! >stray); touch orphaned; sleep 600").start();
    let stray = becalm.until_pid("stray");
    becalm.until("its parent to exit", || becalm.exists("orphaned"));
    let status = fs::read_to_string(format!("/proc/{stray}/status")).unwrap();
    kill(stray, Signal::SIGKILL).unwrap();
    assert!(status.contains(&format!("PPid:\t{}\n", becalm.pid())));
    becalm.until("it to be reaped", || process_state(stray).is_none());
}

#[test]
fn as_pid_1_it_reaps_restarts_and_stops() {
    const UNSHARE: [&str; 5] = ["--map-root-user", "--pid", "--fork", "--kill-child", "--mount-proc"];
    let folder = folder();
    if folder.program("unshare", UNSHARE).args(["true"]).finish().status != 0 {
        return servers::skip("no PID namespace can be made here");
    }
    let task =
        "trap 'exit 5' TERM; (sleep 0.01 & echo $! >orphan); while [ -e /proc/$(cat orphan) ]; do sleep 0.01; done
                echo $PPID $VALUE >>life; while :; do sleep 0.1; done";
    let mut unshare = folder.program("unshare", UNSHARE).args([PROGRAM]).args(RUN).shell_task(task).start();
    unshare.until_file("life", "1 a\n");
    folder.set_value("b");
    unshare.until_file("life", "1 a\n1 b\n");
    let children = fs::read_to_string(format!("/proc/{0}/task/{0}/children", unshare.pid())).unwrap();
    kill(Pid::from_raw(children.trim().parse().unwrap()), Signal::SIGTERM).unwrap();
    assert_eq!(unshare.wait(), 5);
}

#[test]
fn restart_on_failure_ends_with_the_first_success() {
    let mut becalm = run("echo >>runs; [ $(wc -l <runs) = 2 ]").args(["--restart", "on-failure"]).start();
    assert_eq!(becalm.wait(), 0);
    assert_eq!(becalm.lines("runs").len(), 2);
}

#[test]
fn restart_always_goes_on_until_becalm_is_stopped() {
    let mut becalm = run("echo >>runs").args(["--restart", "always"]).start();
    becalm.until("a second run", || becalm.lines("runs").len() >= 2);
    assert!(becalm.stop() >= 0);
}

#[test]
fn a_restart_uses_the_kill_signal() {
    let mut becalm = folder().becalm(RUN).args(["--kill-signal", "SIGINT"]).recorder().start();
    becalm.until_starts(1);
    becalm.set_value("b");
    becalm.until_starts(2);
    assert_eq!(becalm.record().life, ["start", "INT", "stop", "start"]);
    becalm.stop();
    assert_eq!(becalm.saw("BECALM_GENERATION"), ["1", "2"]);
}

#[test]
fn on_change_a_signal_is_sent_after_the_file_is_written() {
    let task = "trap 'cat app.conf >>seen' HUP; cat app.conf >>seen; while :; do sleep 600 & wait $!; done";
    let mut becalm = folder().becalm(RUN_WITH_FILE).args(["--on-change", "SIGHUP"]).shell_task(task).start();
    becalm.until_file("seen", "VALUE=a\n");
    becalm.set_value("b");
    becalm.stop_at_file("seen", "VALUE=a\nVALUE=b\n");
}

#[test]
fn on_change_none_leaves_the_task_alone_and_the_default_restarts_it() {
    for (flags, life) in [(&["--on-change", "none"][..], 1), (&[], 2)] {
        let mut becalm = folder().becalm(RUN_WITH_FILE).args(flags).recorder().start();
        becalm.until_starts(1);
        becalm.set_value("b");
        becalm.until_file("app.conf", "VALUE=b\n");
        becalm.until_starts(life);
        becalm.stop();
        assert_eq!(becalm.record().life, ["start", "TERM", "stop"].repeat(life));
    }
}

#[test]
fn changes_during_the_splay_or_the_stop_cost_no_further_restart() {
    let folder = folder();
    let task = "trap 'trap \"\" TERM; until [ -e go ]; do sleep 0.01; done; exit' TERM; echo $VALUE >>life
                while :; do sleep 0.1; done";
    let flags = ["run", "--data", "data.json", "--settle", "0", "--splay", "300ms", "-e", "app.env.tmpl:app.env"];
    let mut becalm = folder.becalm(flags).shell_task(task).start();
    becalm.until_file("life", "a\n");
    for value in ["b", "c", "d"] {
        folder.set_value(value);
        becalm.until_file("app.env", &format!("VALUE={value}\n"));
    }
    folder.write("go", "");
    becalm.stop_at_file("life", "a\nd\n");
}

#[test]
fn a_stop_does_not_wait_for_the_splay() {
    let mut becalm = folder().becalm(RUN_WITH_FILE).args(["--splay", "10000h"]).recorder().start();
    becalm.until_starts(1);
    becalm.set_value("b");
    becalm.until_file("app.conf", "VALUE=b\n");
    assert_eq!(becalm.stop(), 0);
    assert_eq!(becalm.record().life, ["start", "TERM", "stop"]);
}

#[test]
fn the_wait_after_sigkill_ends_though_the_task_cannot_be_signalled() {
    const UNABLE_TO_KILL: [&str; 2] = ["--bounding-set", "-kill"];
    const AS_ANOTHER: [&str; 5] = ["setpriv", "--reuid", "54321", "--pdeathsig", "clear"];
    let folder = folder();
    if folder.program("setpriv", UNABLE_TO_KILL).args(AS_ANOTHER).args(["true"]).finish().status != 0 {
        return servers::skip("it takes root to run a task as another user");
    }
    let launch = folder.program("setpriv", UNABLE_TO_KILL).args([PROGRAM]).args(RUN).args(["--kill-timeout", "10ms"]);
    let mut becalm = launch.shell_task(&format!("echo $$ >task; exec {} sleep 100", AS_ANOTHER.join(" "))).start();
    let task = becalm.until_pid("task");
    becalm.until("the change of user", || fs::read_to_string(format!("/proc/{task}/comm")).unwrap() == "sleep\n");
    assert_eq!(becalm.stop(), 137);
    assert!(becalm.stderr().contains("outlived SIGKILL"));
    becalm.until("the kill guard, which needs no capability, to end the task", || !is_alive(task));
}

#[test]
fn a_restart_that_finds_no_descriptor_waits_for_one() {
    let folder = folder();
    let task = "trap 'touch stopping; until [ -e go ]; do sleep 0.01; done; exit' TERM; echo $VALUE >>life
                while :; do sleep 0.1; done";
    let mut becalm = folder.becalm(RUN).shell_task(task).start();
    let limit =
        |soft: &str| folder.program("prlimit", ["--pid", &becalm.pid().to_string(), soft]).finish().expect_status(0);
    becalm.until_file("life", "a\n");
    folder.set_value("b");
    becalm.until("the stop", || folder.exists("stopping"));
    limit("--nofile=3:");
    folder.write("go", "");
    becalm.until_logged("retrying until resources are free");
    limit("--nofile=200:");
    becalm.stop_at_file("life", "a\nb\n");
}

#[test]
fn a_task_whose_program_is_gone_runs_on_until_it_is_back() {
    for task in [["--", "./task"], ["-c", "line.hcl"]] {
        let folder = folder();
        folder.script("task", "echo $VALUE >>life; exec sleep 600");
        folder.write("line.hcl", "exec { command = \"./task --flag\" }");
        let mut becalm = folder.becalm(RUN).args(task).start();
        becalm.until_file("life", "a\n");
        fs::rename(folder.path("task"), folder.path("moved")).unwrap();
        folder.set_value("b");
        becalm.until_logged(
            "the task keeps running, as a new task could not be started: cannot run ./task: no such file",
        );
        fs::rename(folder.path("moved"), folder.path("task")).unwrap();
        becalm.stop_at_file("life", "a\nb\n");
    }
}

#[test]
fn a_task_runs_on_while_its_script_has_no_interpreter_or_is_closed_to_its_user() {
    let folder = folder();
    folder.script("task", "echo $VALUE; exec sleep 600");
    let user = if servers::is_root() { &["--user", "4711"][..] } else { &[] };
    let mut becalm = folder.becalm(RUN).args(user).args(["--", "./task"]).start();
    becalm.until("the first start", || becalm.stdout() == "a\n");
    folder.shell("cp task good; sed -i 's/$/\\r/' task");
    folder.set_value("b");
    becalm.until_logged("could not be started: cannot run ./task: its interpreter was not found");
    folder.set_mode("good", if user.is_empty() { 0o600 } else { 0o700 }).shell("mv good task");
    becalm.until_logged("could not be started: cannot run ./task: permission denied");
    folder.set_mode("task", 0o755);
    becalm.until("the second start", || becalm.stdout() == "a\nb\n");
    assert_eq!(becalm.stop(), 143);
}

#[test]
fn the_commands_that_probe_and_drain_the_task_get_its_own_variables() {
    let folder = Folder::new();
    folder.write("env.j2", "A=1\n");
    let flags = ["--set-env", "PORT=80", "--ready", "echo $A $PORT >ready", "--pre-stop", "echo $A $PORT >drained"];
    let mut becalm = folder.becalm(["run", "-e", "env.j2"]).args(flags).shell_task("exec sleep 1000").start();
    becalm.until_file("ready", "1 80\n");
    becalm.stop();
    assert_eq!(folder.read("drained"), "1 80\n");
}
