//! `--command` and `--validate`.

mod changes;
mod generation;

use nix::sys::signal::{Signal, kill};

use crate::support::becalm::{Folder, Launch, PROGRAM, is_alive, until};
use crate::support::servers;

const FLAGS: [&str; 6] = ["--data", "data.json", "-t", "one.tmpl:one", "-t", "two.tmpl:two"];

/// Both of its templates give the line `a`.
fn folder() -> Folder {
    let folder = Folder::new();
    folder.write("one.tmpl", "{{ key `value` }}\n").write("two.tmpl", "{{ key `value` }}\n").set_value("a");
    folder
}

fn watch(folder: &Folder, command: &str) -> Launch {
    folder.becalm(["watch", "--command", command]).args(FLAGS)
}

fn render(folder: &Folder, command: &str) -> Launch {
    folder.becalm(["render", "--command", command]).args(FLAGS)
}

#[test]
fn a_command_runs_once_after_all_its_files_are_in_place() {
    let mut becalm = watch(&folder(), "echo $(cat one two) >>runs").start();
    becalm.until_file("runs", "a a\n");
    becalm.set_value("b");
    becalm.until_file("runs", "a a\nb b\n");
    assert_eq!(becalm.stop(), 0);
    assert_eq!(becalm.read("runs"), "a a\nb b\n");
}

#[test]
fn changes_during_a_run_cost_one_more_run_after_it() {
    let command = "echo start $(cat one) >>runs; until [ -e go ]; do sleep 0.01; done; echo end >>runs";
    let mut becalm = watch(&folder(), command).start();
    becalm.until_file("runs", "start a\n");
    for value in ["b", "c"] {
        becalm.set_value(value);
        becalm.until_file("two", &format!("{value}\n"));
    }
    becalm.write("go", "");
    becalm.stop_at_file("runs", "start a\nend\nstart c\nend\n");
}

#[test]
fn a_failed_command_is_retried_until_it_succeeds() {
    let becalm = watch(&folder(), "echo >>runs; [ $(wc -l <runs) = 2 ] || exit 9; touch done").start();
    becalm.until("the second run", || becalm.exists("done"));
    becalm.until_logged("exited with status 9");
}

#[test]
fn a_command_has_no_stdin() {
    let folder = folder();
    let input = std::fs::File::open(folder.write("input", "for the task").path("input")).unwrap();
    render(&folder, "cat >read").with(|command| command.stdin(input)).finish().expect_status(0);
    assert!(folder.exists("read") && folder.read("read").is_empty());
}

#[test]
fn a_command_inherits_only_what_its_settings_admit() {
    for (settings, expected) in [
        ("", ["APP_A=1", "APP_B=2"].as_slice()),
        (r#"denylist = ["*_B"]"#, &["APP_A=1"]),
        (r#"custom = ["APP_A=3"]"#, &["APP_A=3", "APP_B=2"]),
        (r#"pristine = true, custom = ["APP_C=4"]"#, &["APP_C=4"]),
    ] {
        let folder = folder();
        let exec = format!("exec {{\n command = [\"env\", \"--\"]\n env {{ {settings} }}\n}}");
        folder.write("c.hcl", format!("template {{\n source = \"one.tmpl\"\n destination = \"one\"\n {exec}\n}}"));
        let launch =
            folder.becalm(["render", "--data", "data.json", "-c", "c.hcl"]).env("APP_A", "1").env("APP_B", "2");
        let stdout = launch.finish().expect_status(0).stdout;
        assert_eq!(stdout.lines().filter(|line| line.starts_with("APP_")).collect::<Vec<_>>(), expected);
    }
}

#[test]
fn a_failed_command_leaves_no_process() {
    let folder = folder();
    // `timeout` makes a group of its own.
    let command = "sleep 600 & echo $! >child; timeout 600 sh -c 'echo $$ >grouped; exec sleep 600' &
                   until [ -s grouped ]; do sleep 0.01; done; exit 1";
    render(&folder, command).finish().expect_status(1);
    assert!(!is_alive(folder.until_pid("child")) && !is_alive(folder.until_pid("grouped")));
}

#[test]
fn a_command_that_hangs_is_killed_and_retried() {
    let folder = folder();
    let command = "[ -s child ] && exec touch done; trap '' TERM; setsid sh -c 'echo $$ >child; exec sleep 600'";
    let becalm = watch(&folder, command).args(["--command-timeout", "500ms"]).start();
    becalm.until("the second run", || folder.exists("done"));
    becalm.until_logged("timed out after 500ms");
    assert!(!is_alive(folder.until_pid("child")));
}

#[test]
fn a_daemon_that_a_successful_command_starts_lives_on() {
    let folder = folder();
    for flag in ["--command", "--validate"] {
        let daemon =
            format!("(until [ -e go{flag} ]; do sleep 0.01; done; seq 100000 && touch wrote{flag}; exec sleep 100)");
        let line = format!("[ -e pid{flag} ] || {{ {daemon} & echo $! >pid{flag}; }}");
        let mut becalm = folder.set_value(flag).becalm(["watch", flag, &line]).args(FLAGS).start();
        let daemon = folder.until_pid(&format!("pid{flag}"));
        becalm.until_file("two", &format!("{flag}\n"));
        folder.write(&format!("go{flag}"), "");
        becalm.until("the daemon to write to its stdout", || folder.exists(&format!("wrote{flag}")));
        becalm.stop();
        assert!(is_alive(daemon));
        kill(daemon, Signal::SIGKILL).unwrap();
    }
}

#[test]
fn a_validator_that_floods_holds_up_no_signal_and_is_quoted_briefly() {
    let folder = folder();
    let flags = ["watch", "--validate", "head -c 20000000 /dev/zero | tr '\\0' x; echo the end; exit 1"];
    let becalm = folder.becalm(flags).args(FLAGS).start();
    becalm.until_logged("xxthe end");
    assert!(becalm.stderr().lines().all(|line| line.len() < 10_000));
    drop(becalm);

    let mut becalm = folder.becalm(["watch", "--validate", "echo $$ >flood; exec yes"]).args(FLAGS).start();
    let flood = folder.until_pid("flood");
    assert_eq!(becalm.stop(), 0);
    until("the flood to end", || !is_alive(flood));
    assert!(!folder.exists("one"));
}

#[test]
fn a_command_dies_with_becalm_and_runs_at_the_next_start() {
    let folder = folder();
    let command = "if [ -e child ]; then cat one >>runs; else sleep 600 & echo $! >child; wait; fi";
    let mut becalm = watch(&folder, command).start();
    let child = folder.until_pid("child");
    becalm.kill();
    until("the command to die", || !is_alive(child));
    watch(&folder, command).start().stop_at_file("runs", "a\n");
}

#[test]
fn a_command_that_failed_is_owed_and_one_that_succeeded_is_not() {
    let folder = folder();
    let command = "cat one >>runs; [ -e mended ]";
    render(&folder, command).finish().expect_status(1);
    folder.write("mended", "").write("runs", "");
    render(&folder, command).finish().expect_status(0);
    render(&folder, command).finish().expect_status(0);
    assert_eq!(folder.read("runs"), "a\n");
}

#[test]
fn a_rejected_generation_changes_no_file_and_the_next_goes_through() {
    let validate = r#"case $BECALM_STAGED in *two*) ! grep bad "$BECALM_STAGED";; esac"#;
    let mut becalm = watch(&folder(), "cat one >>runs").args(["--validate", validate]).start();
    becalm.until_file("runs", "a\n");
    becalm.set_value("bad");
    becalm.until_logged("exited with status 1");
    assert_eq!([becalm.read("one"), becalm.read("two")], ["a\n", "a\n"]);
    becalm.set_value("c");
    becalm.stop_at_file("runs", "a\nc\n");
}

#[test]
fn commands_can_be_switched_off_or_run_though_nothing_changed() {
    let folder = folder();
    for (flag, runs) in [("--no-commands", ""), ("--command-at-start", "a\n")] {
        render(&folder, "cat one >>runs").args([flag]).finish().expect_status(0);
        assert_eq!([folder.read("one"), folder.read("runs")], ["a\n", runs]);
    }
}

#[test]
fn a_validators_complaint_loses_only_what_may_be_secret() {
    let folder = Folder::new();
    folder.write("in.j2", "listen on 80; password {{ secret('kv/app').word }};");
    folder.write("data.json", r#"{"secrets": {"kv/app": {"word": "hunter80on"}}}"#);
    let validate = r#"echo "error on line 1: $(cat "$BECALM_STAGED")"; exit 1"#;
    let failed = folder.becalm(["render", "--data", "data.json", "-t", "in.j2:out", "--validate", validate]).finish();
    assert!(failed.stderr.contains("error on line 1: listen on 80; password ***"), "{failed:?}");
}

#[test]
fn hundreds_of_files_need_few_threads_and_descriptors() {
    let folder = folder();
    let templates = (0..200).flat_map(|number| ["-t".to_owned(), format!("one.tmpl:out/{number}")]);
    let launch = folder.program("prlimit", ["--nofile=100:100", PROGRAM, "watch", "--data", "data.json"]);
    let becalm = launch.args(templates).args(["--command", "cat out/199 >>runs"]).start();
    becalm.until_file("runs", "a\n");
    folder.set_value("b").write("out/0", "by hand");
    becalm.until_file("runs", "a\nb\n");
    assert!(std::fs::read_dir(format!("/proc/{}/task", becalm.pid())).unwrap().count() <= 16);
}

/// `template` has a port where it says `PORT`.
fn guards_its_config(program: &str, arguments: &str, template: &str, complaint: &str) {
    let Some(program) = servers::program(program) else { return };
    let folder = Folder::new();
    folder.write("proxy.tmpl", template.replace("PORT", "{{ key `value` }}")).set_value("8001");
    let validate = format!("'{}' {arguments} \"$BECALM_STAGED\"", program.display());
    let flags = ["watch", "--data", "data.json", "-t", "proxy.tmpl:proxy.conf", "--validate", &validate];
    let becalm = folder.becalm(flags).start();
    becalm.until_file("proxy.conf", &template.replace("PORT", "8001"));
    folder.set_value("99999");
    becalm.until_logged(complaint);
    assert_eq!(folder.read("proxy.conf"), template.replace("PORT", "8001"));
    folder.set_value("8002");
    becalm.until_file("proxy.conf", &template.replace("PORT", "8002"));
}

#[test]
fn nginx_can_validate() {
    let template = servers::nginx_config("upstream app { server 127.0.0.1:PORT; }");
    guards_its_config("nginx", "-t -e stderr -p \"$PWD\" -c", &template, "invalid port");
}

#[test]
fn haproxy_can_validate() {
    let template = "defaults\n timeout connect 1s\n timeout client 1s\n timeout server 1s\n\
                    listen app\n bind unix@app.sock\n server one 127.0.0.1:PORT\n";
    guards_its_config("haproxy", "-c -f", template, "invalid port");
}
