//! Who may read what becalm writes, and where a write may lead.

use std::os::unix::fs::MetadataExt;

use serde_json::json;

use crate::support::becalm::{Folder, PROGRAM, STRANGER};
use crate::support::servers::is_root;

const SECRET: &str = "{{ (secret `secret/app`).Data.p }}";

fn folder() -> Folder {
    let folder = Folder::new();
    folder.write("data.json", json!({"keys": {"a": "1"}, "secrets": {"secret/app": {"p": "hunter2"}}}).to_string());
    folder
}

fn render(folder: &Folder, template: &str, more: &[&str]) {
    folder.write("in", template);
    folder.becalm(["render", "--data", "data.json", "-t", "in:out"]).args(more).finish().expect_status(0);
}

#[test]
fn a_file_and_its_backup_are_closed_to_others_once_it_holds_a_secret_unless_a_mode_is_given() {
    for (before, flags, after) in
        [(0o644, &[][..], 0o600), (0o640, &[], 0o640), (0o755, &[], 0o700), (0o600, &["--mode", "644"], 0o644)]
    {
        for old in ["public", "hunter2"] {
            let folder = folder();
            folder.write("out", old).set_mode("out", before).write("out.bak", "hunter1").set_mode("out.bak", before);
            render(&folder, SECRET, &[flags, &["--backup"]].concat());
            assert_eq!((folder.mode("out"), folder.mode("out.bak") & 0o007), (after, 0), "{before:o} with {old}");
        }
    }
}

#[test]
fn the_older_tools_close_a_new_file_with_a_secret_too() {
    let folder = folder();
    folder.write("secret", SECRET).write("public", "x");
    let flags = ["-once", "-data", "data.json", "-template", "secret:a", "-template", "public:b"];
    folder
        .program("/bin/sh", ["-c", r#"umask 022; exec "$0" consul-template "$@""#, PROGRAM])
        .args(flags)
        .finish()
        .expect_status(0);
    assert_eq!([folder.mode("a"), folder.mode("b")], [0o600, 0o644]);
}

#[test]
fn a_new_file_respects_the_umask() {
    let folder = folder();
    folder.write("in", "x").shell(&format!("umask 027; '{PROGRAM}' render -t in:new/out"));
    assert_eq!([folder.mode("new"), folder.mode("new/out")], [0o750, 0o640]);
}

#[test]
fn output_is_closed_when_a_file_that_it_reads_is() {
    let folder = folder();
    folder
        .write("in", "{{ file `key` }}")
        .write("key", "k")
        .set_mode("key", 0o644)
        .write("out", "")
        .set_mode("out", 0o644);
    let becalm = folder.becalm(["watch", "-t", "in:out"]).start();
    becalm.until_file("out", "k");
    assert_eq!(folder.mode("out"), 0o644);
    folder.set_mode("key", 0o600);
    becalm.until("the tighter mode", || folder.mode("out") == 0o600);
}

#[test]
fn a_restored_file_gets_its_mode_and_owner_back_but_a_new_mode_alone_is_kept() {
    if !is_root() {
        return;
    }
    let folder = folder();
    folder.write("in", "x").write("out", "").shell(&format!("chmod 660 out; chown {STRANGER}:{STRANGER} out"));
    let becalm = folder.becalm(["watch", "-t", "in:out"]).start();
    becalm.until_file("out", "x");
    for harm in ["rm out", "echo y >new; chmod 666 new; mv new out"] {
        folder.shell(harm);
        becalm.until_file("out", "x");
        let found = folder.path("out").metadata().unwrap();
        assert_eq!((folder.mode("out"), found.uid(), found.gid()), (0o660, STRANGER, STRANGER), "{harm}");
    }
    folder.set_mode("out", 0o640).write("in", "z");
    becalm.until_file("out", "z");
    assert_eq!(folder.mode("out"), 0o640);
}

#[test]
fn no_write_follows_another_users_symlink() {
    if !is_root() {
        return;
    }
    let side = |path: &str, flags: &str| format!("{{{{ writeToFile `{path}` `` `` `0666` `{flags}` `new` }}}}");
    for (template, flags, succeeds) in [
        ("new", "-t in:app/file", true),
        ("new", "-t in:app/file --in-place --backup --mode 666", true),
        ("new", "-t in:app/old --backup --command true", true),
        ("new", "-t in:app/dangling", true),
        ("new", "-t in:app/moved", true),
        ("new", "-t in:app/folder/file", false),
        ("new", "-t in:app/folder/deeper/file", false),
        ("{{ emit `file` `new` }}", "-t in:app/folder/", false),
        (&side("app/file", ""), "-t in:out", true),
        (&side("app/file", "append"), "-t in:out", true),
        (&side("app/folder/file", "append"), "-t in:out", false),
        ("new", "-t in:out --state-dir app/folder", false),
        ("new", "-t in:out --state-dir app", false),
        ("new", "-t in:out --log-file app/file", false),
    ] {
        let folder = folder();
        folder.write("in", template).write("roots/file", "kept").write("app/old", "old");
        folder.shell(&format!(
            "cd app; ln -s ../roots folder; ln -s ../roots/none dangling
             for name in file old.bak .old.becalm-owed state.json; do ln -s ../roots/file $name; done
             chown -hR {STRANGER} .; ln -s ../roots/file moved"
        ));
        let listing = || folder.shell("ls -lAn --full-time roots; cat roots/file; grep -rl kept app || true");
        let before = listing();
        let result = folder.becalm(["render"]).args(flags.split(' ')).finish();
        assert_eq!((listing(), result.status == 0), (before, succeeds), "{flags}: {}", result.stderr);
        assert!(succeeds || result.stderr.contains("another user"), "{}", result.stderr);
    }
}

#[test]
fn a_secret_does_not_go_into_a_file_that_a_stranger_made_in_a_shared_folder() {
    if !is_root() {
        return;
    }
    let folder = folder();
    folder.write("out", "").shell(&format!("chmod 1777 .; chown {STRANGER} out"));
    render(&folder, SECRET, &[]);
    assert_eq!((folder.path("out").metadata().unwrap().uid(), folder.mode("out")), (0, 0o600));
}

#[test]
fn a_file_that_an_item_replaced_comes_back_when_the_item_goes() {
    let folder = folder();
    folder.write("sites/default", "by hand").write("in", "{{ emit (key `value`) `item` }}");
    for (item, expected) in [("default", "item"), ("other", "by hand")] {
        folder.set_value(item).becalm(["render", "--data", "data.json", "-t", "in:sites/"]).finish().expect_status(0);
        assert_eq!(folder.read("sites/default"), expected);
    }
    assert_eq!(folder.shell("LC_ALL=C ls -A sites"), ".becalm-items\ndefault\nother\n");
}

#[test]
fn the_task_can_read_neither_becalms_memory_nor_its_first_environment() {
    let folder = folder();
    folder.write("env", "A=1");
    let flags = ["run", "-e", "env", "--deny-env", "VAULT_TOKEN"];
    let launch = if nix::unistd::geteuid().is_root() { folder.becalm_as_stranger(flags) } else { folder.becalm(flags) };
    let task = "for file in $PPID/environ $PPID/mem $$/environ; do (: </proc/$file) && echo opened; done";
    assert_eq!(launch.env("VAULT_TOKEN", "hunter2").shell_task(task).finish().stdout, "opened\n");
}

#[test]
fn a_file_in_a_closed_folder_is_a_secret_to_a_destination_outside_that_folder() {
    let folder = folder();
    folder.write("closed/value", "hush").set_mode("closed", 0o700).write("in", "{{ file `closed/value` }}");
    for (destination, mode) in [("closed/copy", 0o644), ("copy", 0o600)] {
        folder.becalm(["render", "-t", &format!("in:{destination}")]).finish().expect_status(0);
        assert_eq!(folder.mode(destination), mode);
    }
    let diff = folder.set_mode("copy", 0o644).becalm(["render", "--diff", "-t", "in:copy"]).finish().stdout;
    assert!(diff.contains("copy holds a secret, so it will be closed"), "{diff}");
    let log = folder.becalm(["render", "-t", "in:copy"]).finish().stderr;
    assert!(log.contains("its mode goes from 0644 to 0600"), "{log}");
}
