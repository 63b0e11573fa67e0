//! The command line, as a user meets it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::process::Command;

use crate::support::becalm::Folder;

#[test]
fn help_goes_to_stdout_with_examples() {
    for args in
        [&["--help"][..], &["run", "-h"], &["help", "render"], &["consul-template", "-h"], &["envconsul", "--help"]]
    {
        let finished = Folder::new().becalm(args).finish().expect_status(0);
        assert!(finished.stdout.contains("Example") && finished.stderr.is_empty(), "{finished:?}");
    }
}

#[test]
fn a_mistake_in_a_flag_exits_2_before_anything_is_written_or_run() {
    let folder = Folder::new();
    folder.write("a.j2", "a");
    for (flags, cause) in [(["--setle", "1s"], "did you mean --settle?"), (["-t", "a.j2:./out"], "same destination")] {
        let finished =
            folder.becalm(["run", "-t", "a.j2:out"]).args(flags).shell_task("touch ran").finish().expect_status(2);
        assert!(finished.stderr.contains(cause) && finished.stdout.is_empty(), "{finished:?}");
        assert!(!folder.exists("out") && !folder.exists("ran"));
    }
}

#[test]
fn the_tasks_arguments_reach_it_byte_for_byte() {
    let folder = Folder::new();
    folder.write("a.env.j2", "A=1").script("task", "printf '%s|' \"$@\" >args");
    let args = [b"--help".as_slice(), b"", b"a b", b"\xff", b"--", b"-consul-addr"].map(OsStr::from_bytes);
    folder.becalm(["run", "-e", "a.env.j2", "--", "./task"]).args(args).finish().expect_status(0);
    assert_eq!(std::fs::read(folder.path("args")).unwrap(), b"--help||a b|\xff|--|-consul-addr|");
}

#[test]
fn flags_filter_and_add_to_the_tasks_environment() {
    let folder = Folder::new();
    folder.write("a.env.j2", "KEPT=rendered\nDROP_RENDERED=x\nSET=rendered");
    let launch = folder.becalm(["run", "-e", "a.env.j2", "--deny-env", "DROP_*", "--set-env", "SET=a=b,c"]);
    let task = "echo $KEPT $OWN $SET ${DROP_RENDERED-none} ${DROP_OWN-none}";
    let finished = launch.env("OWN", "inherited").env("DROP_OWN", "x").shell_task(task).finish().expect_status(0);
    assert_eq!(finished.stdout, "rendered inherited a=b,c none none\n");
}

#[test]
fn a_command_does_not_inherit_a_login_credential() {
    let folder = Folder::new();
    folder.write("a.j2", "a");
    let launch = folder.becalm(["render", "-t", "a.j2:out", "--command", "echo ${VAULT_SECRET_ID-none} >seen"]);
    launch.env("VAULT_ROLE_ID", "role").env("VAULT_SECRET_ID", "hunter2").finish().expect_status(0);
    assert_eq!(folder.read("seen"), "none\n");
}

#[test]
fn bash_completes_a_flag_from_the_printed_script() {
    let folder = Folder::new();
    folder.write("script", folder.becalm(["completions", "bash"]).finish().expect_status(0).stdout);
    let line = "source ./script
        COMP_WORDS=(becalm watch --sett); COMP_CWORD=2; _becalm becalm --sett watch; echo $COMPREPLY
        COMP_WORDS=(becalm run --restart on); COMP_CWORD=3; _becalm becalm on --restart; echo $COMPREPLY";
    let output = Command::new("bash").args(["-c", line]).current_dir(folder.path("")).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stdout), "--settle\non-failure\n");
}
