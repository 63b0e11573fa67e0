//! What a release left on disk opens whole. Release 0.1.0 wrote the files in `tests/stored/0.1.0` from the templates
//! there, with a command that failed. Never edit them.

use crate::support::becalm::Folder;

/// The stored generation counter is under this command's name.
const COMMAND: &str = "echo $BECALM_GENERATION >>runs; false";

fn released() -> Folder {
    let (folder, stored) = (Folder::new(), concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stored/0.1.0/."));
    folder.program("cp", ["-R", stored, "."]).finish().expect_status(0);
    folder
}

#[test]
fn a_state_folder_gives_every_kind_of_answer_and_its_generation() {
    let folder = released();
    let flags = ["watch", "-t", "all.ctmpl:out", "--state-dir", "state", "--state-secrets", "--command", COMMAND];
    let becalm = folder.becalm(flags).env("VAULT_TOKEN", "unused").start();
    becalm.until_file("out", &folder.read("all.txt"));
    becalm.until("the command", || !folder.read("runs").is_empty());
    assert_eq!(folder.lines("runs")[0], "2");
}

#[test]
fn a_snapshot_gives_every_kind_of_answer() {
    let folder = released();
    let rendered = folder.becalm(["render", "--data", "snapshot.json", "-t", "all.ctmpl"]).finish().expect_status(0);
    assert_eq!(rendered.stdout, folder.read("all.txt"));
}

#[test]
fn an_owed_marker_runs_its_command_once() {
    let folder = released();
    let flags = ["render", "--data", "snapshot.json", "-t", "all.ctmpl:all.txt", "--command", "echo ran >>runs"];
    let before = folder.read("all.txt");
    for _ in 0..2 {
        folder.becalm(flags).finish().expect_status(0);
        assert_eq!([folder.read("runs"), folder.read("all.txt")], ["ran\n", &before]);
    }
}

#[test]
fn an_item_list_says_which_files_to_remove() {
    let folder = released();
    folder.write("items/foreign", "mine").write("data.json", r#"{"keys": {"site/kept": "a"}}"#);
    folder.becalm(["render", "--data", "data.json", "-t", "items.ctmpl:items/"]).finish().expect_status(0);
    assert_eq!(["kept", "foreign", "gone"].map(|name| folder.exists(&format!("items/{name}"))), [true, true, false]);
}
