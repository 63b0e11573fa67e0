//! Destinations and the files that templates read, on a real disk.

use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use crate::support::becalm::{Becalm, Folder, Launch, PROGRAM};
use crate::support::servers::skip;

const DATA: [&str; 2] = ["--data", "data.json"];
/// Counts its runs in `runs`.
const COMMAND: [&str; 2] = ["--command", "echo ran >>runs"];

const ITEMS: &str = r#"{{ range ls "site" }}{{ emit .Key .Value }}{{ end }}"#;

/// `in.j2` prints the key `value`, which is `one`.
fn folder() -> Folder {
    let folder = Folder::new();
    folder.write("in.j2", "{{ key('value') }}").set_value("one");
    folder
}

fn watch(folder: &Folder, template: &str) -> Launch {
    folder.becalm(["watch", "-t", template]).args(DATA)
}

fn render(folder: &Folder, template: &str) -> Launch {
    folder.becalm(["render", "-t", template]).args(DATA)
}

fn list(folder: &Folder, name: &str) -> Vec<String> {
    let entries = fs::read_dir(folder.path(name)).unwrap();
    let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

/// becalm in a mount namespace of its own, after `setup` has run there. `None` where there can be none.
fn mounted(folder: &Folder, setup: &str) -> Option<Launch> {
    let shell = |line: &str| folder.program("unshare", ["--map-root-user", "--mount", "sh", "-ec", line, PROGRAM]);
    let probe = Command::new("unshare")
        .args(["--map-root-user", "--mount", "mount", "-t", "tmpfs", "none"])
        .arg(folder.path(""))
        .output();
    if !probe.is_ok_and(|probe| probe.status.success()) {
        skip("this machine allows no mount namespace");
        return None;
    }
    Some(shell(&format!("{setup}; exec \"$0\" \"$@\"")))
}

/// Runs a line of shell in the namespace of a becalm from [`mounted`], and returns what it prints.
fn inside(becalm: &Becalm, line: &str) -> String {
    let (pid, line) = (becalm.pid().to_string(), format!("cd '{}'; {line}", becalm.path("").display()));
    let args = ["--target", &pid, "--user", "--mount", "--preserve-credentials", "sh", "-ec", &line];
    becalm.program("nsenter", args).finish().expect_status(0).stdout
}

#[test]
fn an_edited_template_takes_effect_however_it_is_saved() {
    let becalm = watch(&folder(), "in.j2:out").start();
    becalm.until_file("out", "one");
    becalm.write("in.j2", "in place");
    becalm.until_file("out", "in place");
    becalm.replace("in.j2", "renamed over");
    becalm.until_file("out", "renamed over");
    fs::rename(becalm.path("in.j2"), becalm.path("in.j2~")).unwrap();
    becalm.write("in.j2", "moved aside");
    becalm.until_file("out", "moved aside");
}

#[test]
fn a_config_map_update_changes_its_files_in_one_generation() {
    let folder = folder();
    let update = |version: &str| {
        folder.write(&format!("map/..{version}/a"), version).write(&format!("map/..{version}/b"), version);
        symlink(format!("..{version}"), folder.path("map/..data_tmp")).unwrap();
        fs::rename(folder.path("map/..data_tmp"), folder.path("map/..data")).unwrap();
    };
    update("1");
    symlink("..data/a", folder.path("map/a")).unwrap();
    symlink("..data/b", folder.path("map/b")).unwrap();
    folder.write("in.j2", "{{ file('map/a') }}{{ file('map/b') }}\n");
    let mut becalm = watch(&folder, "in.j2:out").args(["--command", "cat out >>seen"]).start();
    becalm.until_file("seen", "11\n");
    update("2");
    fs::remove_dir_all(folder.path("map/..1")).unwrap();
    becalm.until_file("seen", "11\n22\n");
    update("3");
    becalm.stop_at_file("seen", "11\n22\n33\n");
}

#[test]
fn a_half_saved_template_is_never_rendered() {
    let mut becalm = watch(&folder(), "in.j2:out").args(["--command", "cat out >>seen"]).start();
    becalm.until_file("seen", "one");
    let mut file = File::create(becalm.path("in.j2")).unwrap();
    for part in [",half", " and half"] {
        sleep(Duration::from_millis(300));
        file.write_all(part.as_bytes()).unwrap();
    }
    drop(file);
    becalm.stop_at_file("seen", "one,half and half");
}

#[test]
fn a_link_swapped_out_of_the_sandbox_keeps_the_last_good_output() {
    let folder = folder();
    folder.write("box/real", "inside").write("private", "outside");
    symlink("real", folder.path("box/link")).unwrap();
    let (sandbox, link) = (folder.path("box"), folder.path("box/link"));
    let contents = format!("{{{{ file {link:?} }}}}");
    let template = serde_json::json!({"contents": contents, "destination": "out", "sandbox_path": sandbox});
    folder.write("config.json", serde_json::json!({"template": [template]}).to_string());
    let becalm = folder.becalm(["watch", "-c", "config.json"]).start();
    becalm.until_file("out", "inside");
    symlink("../private", folder.path("box/next")).unwrap();
    fs::rename(folder.path("box/next"), link).unwrap();
    becalm.until_logged("outside sandbox_path");
    assert_eq!(folder.read("out"), "inside");
}

#[test]
fn a_link_to_another_templates_file_is_followed_when_it_is_pointed_elsewhere() {
    let folder = folder();
    folder.write("reader.j2", "{{ file('link') }}").write("other", "elsewhere");
    let point = |to: &str| {
        symlink(to, folder.path("new")).unwrap();
        fs::rename(folder.path("new"), folder.path("link")).unwrap();
    };
    point("first");
    let becalm = watch(&folder, "in.j2:first").args(["-t", "reader.j2:second"]).start();
    becalm.until_file("second", "one");
    point("other");
    becalm.until_file("second", "elsewhere");
    point("first");
    folder.set_value("two");
    becalm.until_file("second", "two");
}

#[test]
fn a_template_can_come_through_a_pipe() {
    let line = "echo '{{ key \"value\" }}' | \"$0\" render --data data.json -t /dev/stdin";
    assert_eq!(folder().program("sh", ["-c", line, PROGRAM]).finish().expect_status(0).stdout, "one\n");
}

#[test]
fn a_named_pipe_as_a_template_ends_in_a_message() {
    let folder = folder();
    nix::unistd::mkfifo(&folder.path("pipe.j2"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    let finished = render(&folder, "pipe.j2").args(["--timeout", "1s"]).finish();
    assert!(finished.status > 0 && finished.stderr.contains("named pipe"), "{finished:?}");
}

#[test]
fn modes_are_private_for_env_files_kept_for_old_files_and_set_when_told() {
    let folder = folder();
    let mode = |name| folder.path(name).metadata().unwrap().mode() & 0o7777;
    folder.write("env.j2", "A=1").write("old", "");
    fs::set_permissions(folder.path("old"), Permissions::from_mode(0o664)).unwrap();
    render(&folder, "in.j2:new").args(["-t", "in.j2:old", "-e", "env.j2:env"]).finish().expect_status(0);
    assert_eq!(["new", "old", "env"].map(mode), [0o644, 0o664, 0o600]);
    render(&folder, "in.j2:old").args(["--mode", "0440"]).finish().expect_status(0);
    assert_eq!(mode("old"), 0o440);
}

#[test]
fn an_owner_is_kept_or_set_and_one_that_cannot_be_set_changes_nothing() {
    let folder = folder();
    let owner = || folder.path("out").metadata().map(|found| (found.uid(), found.gid())).unwrap();
    folder.write("out", "old");
    let give_away = || render(&folder, "in.j2:out").args(["--owner", "1234:5678"]).finish();
    if chown(folder.path("out"), Some(4321), Some(8765)).is_ok() {
        render(&folder, "in.j2:out").finish().expect_status(0);
        assert_eq!((folder.read("out"), owner()), ("one".into(), (4321, 8765)));
        give_away().expect_status(0);
        assert_eq!(owner(), (1234, 5678));
    } else {
        assert!(give_away().expect_status(1).stderr.contains("cannot set the owner"));
        assert_eq!(folder.read("out"), "old");
    }
}

#[test]
fn redirected_standard_output_is_written_to_and_not_replaced() {
    let line = "{ echo before; \"$0\" render --data data.json -t in.j2:/dev/stdout; echo after; } >log";
    let folder = folder();
    folder.program("sh", ["-ec", line, PROGRAM]).finish().expect_status(0);
    assert_eq!(folder.read("log"), "before\noneafter\n");
}

#[test]
fn a_deleted_or_edited_destination_is_restored() {
    let becalm = watch(&folder(), "in.j2:etc/out").start();
    becalm.until_file("etc/out", "one");
    becalm.write("etc/out", "by hand");
    becalm.until_file("etc/out", "one");
    fs::remove_file(becalm.path("etc/out")).unwrap();
    becalm.until_file("etc/out", "one");
    fs::rename(becalm.path("etc"), becalm.path("gone")).unwrap();
    becalm.until_file("etc/out", "one");
    becalm.set_value("two");
    becalm.until_file("etc/out", "two");
    becalm.replace("etc/out", "by an editor");
    becalm.until_file("etc/out", "two");
}

#[test]
fn a_destination_that_is_edited_where_it_is_mounted_is_restored() {
    let folder = folder();
    folder.write("container/file", "");
    let Some(launch) = mounted(&folder, "true") else { return };
    let becalm = launch.args(["watch", "-t", "in.j2:etc/out"]).args(DATA).start();
    becalm.until_file("etc/out", "one");
    folder.set_value("two");
    becalm.until_file("etc/out", "two");
    // The first look at the file is over by then, so only an event can lead to another.
    sleep(Duration::from_millis(600));
    inside(&becalm, "mount --bind etc/out container/file; echo by hand >container/file");
    becalm.until_file("etc/out", "two");
}

#[test]
fn a_second_becalm_is_refused_until_the_first_dies_even_if_its_command_lives_on() {
    let folder = folder();
    symlink("out", folder.path("link")).unwrap();
    let mut first = watch(&folder, "in.j2:out").args(["--command", "echo $$ >pid; sleep 30"]).start();
    folder.until_pid("pid");
    let second = watch(&folder, "in.j2:link").finish();
    assert!(second.status > 0 && second.stderr.contains("another becalm"), "{second:?}");
    render(&folder, "in.j2:neighbour").finish().expect_status(0);
    first.kill();
    folder.set_value("two");
    watch(&folder, "in.j2:link").start().until_file("out", "two");
}

#[test]
fn a_claim_follows_its_destination_into_a_new_folder() {
    let folder = folder();
    folder.write("blue/other", "").write("green/other", "");
    symlink("blue", folder.path("live")).unwrap();
    let first = watch(&folder, "in.j2:live/out").start();
    first.until_file("blue/out", "one");
    symlink("green", folder.path("next")).unwrap();
    fs::rename(folder.path("next"), folder.path("live")).unwrap();
    first.until_file("green/out", "one");
    assert!(render(&folder, "in.j2:green/out").finish().stderr.contains("another becalm"));
    render(&folder, "in.j2:blue/out").finish().expect_status(0);
    fs::rename(folder.path("green"), folder.path("old")).unwrap();
    first.until_file("green/out", "one");
    assert!(render(&folder, "in.j2:green/out").finish().stderr.contains("another becalm"));
}

#[test]
fn a_destination_that_another_becalm_replaces_is_restored() {
    let folder = folder();
    folder.write("side", "{{ `theirs` | writeToFile `out` `` `` `0644` }}");
    let first = watch(&folder, "in.j2:out").start();
    first.until_file("out", "one");
    render(&folder, "side:other").finish().expect_status(0);
    first.until_logged("restored");
    first.until_file("out", "one");
}

#[test]
fn what_a_killed_becalm_had_staged_is_cleared() {
    let folder = folder();
    let mut first = watch(&folder, "in.j2:etc/out.conf").args(["--validate", "echo $$ >pid; sleep 30"]).start();
    folder.until_pid("pid");
    first.kill();
    assert!(matches!(&list(&folder, "etc")[..], [name] if name.starts_with('.') && name.ends_with(".conf")));
    render(&folder, "in.j2:etc/out.conf").finish().expect_status(0);
    assert_eq!(list(&folder, "etc"), ["out.conf"]);
}

#[test]
fn a_folder_of_items_follows_the_keys_also_across_a_restart() {
    let folder = Folder::new();
    let keys = |names: &[&str]| {
        let keys: serde_json::Value = names.iter().map(|name| (format!("site/{name}"), *name)).collect();
        folder.replace("data.json", serde_json::json!({ "keys": keys }).to_string());
    };
    folder.write("in.ctmpl", ITEMS).write("out/foreign", "mine");
    keys(&["a", "b"]);
    let mut becalm = watch(&folder, "in.ctmpl:out/").args(COMMAND).start();
    becalm.until_file("runs", "ran\n");
    keys(&["b", "c"]);
    becalm.until_file("runs", "ran\nran\n");
    assert!(!folder.exists("out/a"));
    fs::remove_file(folder.path("out/c")).unwrap();
    becalm.until_file("out/c", "c");
    assert_eq!(becalm.stop(), 0);
    keys(&["c"]);
    render(&folder, "in.ctmpl:out/").args(COMMAND).finish().expect_status(0);
    assert_eq!(list(&folder, "out"), [".becalm-items", "c", "foreign"]);
}

#[test]
fn a_diff_shows_the_change_and_writes_nothing() {
    let folder = folder();
    folder.write("in.j2", "{{ key('value') }}\n").write("out", "old\n");
    let finished = render(&folder, "in.j2:out").args(["--diff"]).finish();
    assert!(finished.stdout.ends_with("@@ -1 +1 @@\n-old\n+one\n"), "{finished:?}");
    assert_eq!(folder.read("out"), "old\n");
}

/// A change that meets the fault keeps the old file and the task, and goes through once the fault ends.
fn survives(fault: &str, cause: &str, mend: &str) {
    let folder = folder();
    folder.write("in.j2", "VALUE={{ key('value') }}\n");
    let Some(launch) = mounted(&folder, "mkdir disk; mount -t tmpfs -o size=64k none disk") else { return };
    let mut becalm = launch.args(["run", "--settle", "0", "-e", "in.j2:disk/env"]).args(DATA).recorder().start();
    becalm.until_starts(1);
    inside(&becalm, fault);
    folder.set_value("two");
    becalm.until_logged(cause);
    assert_eq!((inside(&becalm, "cat disk/env"), becalm.saw("VALUE")), ("VALUE=one\n".into(), vec!["one".into()]));
    inside(&becalm, mend);
    becalm.until_starts(2);
    assert_eq!(inside(&becalm, "cat disk/env; ls -A disk"), "VALUE=two\nenv\n");
    becalm.stop();
    assert_eq!(becalm.saw("VALUE"), ["one", "two"]);
}

#[test]
fn a_full_disk_keeps_the_old_file_and_the_task_until_there_is_room() {
    survives("! head -c 1M /dev/zero >disk/filler", "No space left on device", "rm disk/filler");
}

#[test]
fn a_read_only_disk_keeps_the_old_file_and_the_task_until_it_is_writable() {
    survives("mount -o remount,bind,ro disk", "Read-only file system", "mount -o remount,bind,rw disk");
}

#[test]
fn a_mounted_file_needs_in_place() {
    let folder = folder();
    folder.write("host/file", "old").write("out", "");
    let render = |flags: &[&str]| {
        Some(
            mounted(&folder, "mount --bind host/file out")?
                .args(["render", "-t", "in.j2:out"])
                .args(DATA)
                .args(flags)
                .finish(),
        )
    };
    let Some(refused) = render(&[]) else { return };
    assert!(refused.expect_status(1).stderr.contains("--in-place"));
    assert_eq!(folder.read("host/file"), "old");
    render(&["--in-place"]).unwrap().expect_status(0);
    assert_eq!(folder.read("host/file"), "one");
}

#[test]
fn a_full_disk_leaves_the_old_content_even_in_place() {
    let folder = folder();
    folder.set_value(&"x".repeat(100_000));
    let Some(launch) = mounted(&folder, "mkdir disk; mount -t tmpfs -o size=64k none disk; echo old >disk/out") else {
        return;
    };
    let becalm = launch.args(["watch", "-t", "in.j2:disk/out", "--in-place"]).args(DATA).start();
    becalm.until_logged("No space left on device");
    assert_eq!(inside(&becalm, "cat disk/out"), "old\n");
}

#[test]
fn without_inotify_files_are_polled() {
    let folder = folder();
    // The limit is that of the new user namespace alone.
    let Some(launch) = mounted(&folder, "echo 0 >/proc/sys/user/max_inotify_instances") else { return };
    let becalm = launch.args(["watch", "-t", "in.j2:out"]).args(DATA).start();
    becalm.until_file("out", "one");
    becalm.until_logged("polled instead");
    folder.set_value("two");
    becalm.until_file("out", "two");
}

#[test]
fn a_chain_of_files_that_each_name_the_next_is_followed_to_its_end_and_through_a_shortcut() {
    let folder = folder();
    (0..=400).for_each(|link| _ = folder.write(&format!("link/{link}"), (link + 1).to_string()));
    folder.write(
        "in.tpl",
        r#"{{ $at := "0" }}{{ range loop 400 }}{{ $at = file (print "link/" $at) }}{{ end }}{{ $at }}"#,
    );
    let becalm = watch(&folder, "in.tpl:out").start();
    becalm.until_file("out", "400");
    folder.replace("link/200", "202");
    becalm.until_file("out", "401");
}

#[test]
fn with_many_templates_the_loop_still_comes_to_rest() {
    let folder = folder();
    let templates = (0..300).flat_map(|number| ["-t".to_owned(), format!("in.j2:out/{number}")]);
    let becalm = watch(&folder, "in.j2:out/last").args(templates).start();
    becalm.until_file("out/last", "one");
    folder.set_value("two");
    becalm.until_file("out/last", "two");
    let switches = || {
        let status = fs::read_to_string(format!("/proc/{}/status", becalm.pid())).unwrap();
        status.lines().filter(|line| line.contains("ctxt_switches")).collect::<String>()
    };
    becalm.until("a second in which it does not wake", || {
        let before = switches();
        sleep(Duration::from_secs(1));
        switches() == before
    });
}
