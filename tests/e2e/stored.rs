//! What a release left on disk opens whole. Builds of 0.1.0 wrote the files in `tests/stored` from the templates there:
//! `0.1.0` with a command that failed, and `0.1.0-pauses` after a pause and a rollback, less its private key. Their
//! `nomad convert` wrote `0.1.0-job`. Never edit them.

use crate::support::becalm::Folder;

/// The stored generation counter is under this command's name.
const COMMAND: &str = "echo $BECALM_GENERATION >>runs; false";

fn released(name: &str) -> Folder {
    let (folder, stored) = (Folder::new(), format!("{}/tests/stored/{name}/.", env!("CARGO_MANIFEST_DIR")));
    folder.program("cp", ["-R", &stored, "."]).finish().expect_status(0);
    folder
}

#[test]
fn a_state_folder_gives_every_kind_of_answer_and_its_generation() {
    let folder = released("0.1.0");
    let flags = ["watch", "-t", "all.ctmpl:out", "--state-dir", "state", "--state-secrets", "--command", COMMAND];
    let becalm = folder.becalm(flags).env("VAULT_TOKEN", "unused").start();
    becalm.until_file("out", &folder.read("all.txt"));
    becalm.until("the command", || !folder.read("runs").is_empty());
    assert_eq!(folder.lines("runs")[0], "2");
}

#[test]
fn a_snapshot_gives_every_kind_of_answer() {
    let folder = released("0.1.0");
    let rendered = folder.becalm(["render", "--data", "snapshot.json", "-t", "all.ctmpl"]).finish().expect_status(0);
    assert_eq!(rendered.stdout, folder.read("all.txt"));
}

#[test]
fn an_owed_marker_runs_its_command_once() {
    let folder = released("0.1.0");
    let flags = ["render", "--data", "snapshot.json", "-t", "all.ctmpl:all.txt", "--command", "echo ran >>runs"];
    let before = folder.read("all.txt");
    for _ in 0..2 {
        folder.becalm(flags).finish().expect_status(0);
        assert_eq!([folder.read("runs"), folder.read("all.txt")], ["ran\n", &before]);
    }
}

#[test]
fn an_item_list_says_which_files_to_remove() {
    let folder = released("0.1.0");
    folder.write("items/foreign", "mine").write("data.json", r#"{"keys": {"site/kept": "a"}}"#);
    folder.becalm(["render", "--data", "data.json", "-t", "items.ctmpl:items/"]).finish().expect_status(0);
    assert_eq!(["kept", "foreign", "gone"].map(|name| folder.exists(&format!("items/{name}"))), [true, true, false]);
}

#[test]
fn a_state_folder_keeps_its_pause_rollback_pick_and_certificate() {
    let folder = released("0.1.0-pauses");
    let files = ["paused.txt", "back.txt", "serial.txt"];
    let stored = files.map(|name| folder.read(name));
    files.iter().for_each(|name| std::fs::remove_file(folder.path(name)).unwrap());
    folder.write("note", "edited").write("part.j2", "edited");
    let flags = ["watch", "-c", "becalm.hcl", "--state-dir", "state", "--state-secrets"];
    let becalm = folder.becalm(flags).env("VAULT_TOKEN", "unused").start();
    files.iter().zip(stored).for_each(|(name, text)| becalm.until_file(name, &text));
    folder.becalm(["resume", "--target", "paused"]).finish().expect_status(0);
    becalm.until_file("paused.txt", "edited bad edited web-2\n");
    assert_eq!(folder.read("back.txt"), "10\n");
}
