//! The task on a terminal.

use nix::sys::signal::{Signal, kill};

use super::{RUN, folder, run};
use crate::support::becalm::{Folder, PROGRAM, process_state, until};
use crate::support::becalm_terminal::{CTRL_C, CTRL_Z, Terminal};

/// Shows each line that it reads and each interrupt, and ends at the line `end`.
const ECHO: &str = r#"trap 'echo >>interrupts; echo interrupted' INT
echo $$ >task; echo $PPID >becalm; echo ready $VALUE
until [ "$line" = end ]; do read -r line && echo "got $line"; done"#;

/// An interactive shell, where `wrapped` starts becalm.
fn shell(folder: &Folder) -> Terminal {
    folder.script("wrapped", &format!("exec '{PROGRAM}' {} -- \"$@\"", RUN.join(" "))).script("echo", ECHO);
    let mut terminal = Terminal::start(folder.program("bash", ["--norc", "--noediting", "-i"]).env("PS1", "outer> "));
    terminal.expect("outer> ");
    terminal
}

#[test]
fn an_interactive_shell_has_job_control() {
    let launch = folder().becalm(RUN).args(["--", "bash", "--norc", "-i"]).env("PS1", "inner> ");
    let mut terminal = Terminal::start(launch);
    terminal.expect("inner> ").press("sh -c 'echo value=$VALUE; exec sleep 600'\n").expect("value=a");
    terminal.press(CTRL_Z).expect("Stopped").expect("inner> ").press("exit 4\nexit 4\n");
    assert_eq!(terminal.program.wait(), 4);
}

#[test]
fn ctrl_c_arrives_once_and_does_not_stop_becalm() {
    let mut terminal = Terminal::start(run(ECHO));
    terminal.expect("ready a").press(CTRL_C).expect("interrupted").press("more\n").expect("got more").press("end\n");
    assert_eq!(terminal.program.wait(), 0);
    assert_eq!(terminal.program.lines("interrupts").len(), 1);
}

#[test]
fn a_task_that_dies_of_ctrl_c_is_not_restarted() {
    let mut terminal = Terminal::start(run("echo ready; exec sleep 600").args(["--restart", "always"]));
    terminal.expect("ready\r\n").press(CTRL_C);
    assert_eq!(terminal.program.wait(), 130);
}

#[test]
fn each_new_task_gets_the_terminal_and_becalm_logs_from_the_background() {
    let launch = run(&format!("stty tostop; {ECHO}"));
    let mut terminal = Terminal::start(launch);
    terminal.expect("ready a").program.set_value("b");
    terminal.expect("INFO").expect("ready b").press("hello\n").expect("got hello");
}

#[test]
fn sigint_as_the_kill_signal_is_not_taken_for_ctrl_c() {
    let mut terminal = Terminal::start(run("echo ready $VALUE; exec sleep 600").args(["--kill-signal", "SIGINT"]));
    terminal.expect("ready a").program.set_value("b");
    terminal.expect("ready b");
}

#[test]
fn ctrl_z_suspends_the_job_and_fg_brings_it_back() {
    let folder = folder();
    let mut terminal = shell(&folder);
    terminal.press("./wrapped ./echo\n").expect("ready a");
    let pids = [folder.until_pid("task"), folder.until_pid("becalm")];
    for _ in 0..2 {
        terminal.press(CTRL_Z).expect("Stopped").expect("outer> ");
        assert_eq!(pids.map(process_state), [Some('T'); 2]);
        terminal.press("fg\n");
        until("the task to have the terminal", || terminal.foreground_group() == pids[0]);
        terminal.press("hello\n").expect("got hello");
    }
    terminal.press("end\n").expect("outer> ").press("echo status=$?\n").expect("status=0");
}

#[test]
fn ctrl_z_with_no_shell_to_return_to_does_not_strand_the_task() {
    let mut terminal = Terminal::start(run(ECHO));
    terminal.expect("ready a").press(CTRL_Z).expect("^Z").press("hello\n").expect("got hello");
}

#[test]
fn in_the_background_it_leaves_the_terminal_alone_until_fg() {
    let folder = folder();
    let mut terminal = shell(&folder);
    // `wait` returns when the job stops for input, with 128 + SIGTTIN.
    terminal.press("./wrapped ./echo & wait $!; echo status=$?\n").expect("status=149").expect("outer> ");
    assert_eq!(terminal.foreground_group(), terminal.program.pid());
    terminal.press("fg\nhello\n").expect("got hello").press("end\n").expect("outer> ");
}

#[test]
fn in_a_pipeline_the_task_gets_the_terminal_only_when_it_reads_it() {
    let folder = folder();
    let mut terminal = shell(&folder);
    let pager = r#"(read first; read key </dev/tty; echo "pager got $key"; touch go; cat)"#;
    terminal.press(&format!("./wrapped sh -c 'echo; until [ -e go ]; do sleep 0.01; done; exec ./echo' | {pager}\n"));
    terminal.press("q\n").expect("pager got q").expect("ready a");
    terminal.press("hello\n").expect("got hello").press("end\n").expect("outer> ");
}

#[test]
fn a_script_gets_its_terminal_back_as_it_was() {
    let folder = folder();
    let script =
        r#""$0" "$@" -- sh -c 'stty -echo; echo $$ >task; exec sleep 600'; echo ended; read line; echo "got $line""#;
    let mut terminal = Terminal::start(folder.program("sh", ["-c", script, PROGRAM]).args(RUN));
    let task = folder.until_pid("task");
    assert!(!terminal.echoes());
    kill(task, Signal::SIGKILL).unwrap();
    assert!(terminal.expect("ended\r\n").echoes());
    terminal.press("hello\n").expect("got hello");
}
