use std::fs::{self, Permissions};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::*;
use crate::config::{Command, Destination, EnvFormat, Template, TemplateSource};
use crate::engine::RenderedOutput;
use crate::model::Secrecy;
use crate::template::{Output, SideFile};

struct Folder(tempfile::TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.path(name), text).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    fn mode(&self, name: &str) -> u32 {
        self.path(name).metadata().unwrap().mode() & 0o7777
    }

    fn list(&self, name: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(name)).unwrap();
        let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    fn to(&self, name: &str) -> Template {
        self.to_with(name, |_| {})
    }

    fn to_with(&self, name: &str, change: impl FnOnce(&mut Destination)) -> Template {
        let mut destination = Destination::new(self.path(name));
        change(&mut destination);
        Template { destination: Some(destination), ..Template::new(TemplateSource::File("in.j2".into())) }
    }
}

fn text(text: &'static str) -> Output {
    Output::text(text)
}

fn items(files: &[(&str, &'static str)]) -> Output {
    let items = files.iter().map(|(name, content)| (name.to_string(), (*content).into())).collect();
    Output { items: Arc::new(items), ..Output::default() }
}

fn side(path: PathBuf, content: &'static str, append: bool) -> SideFile {
    SideFile { path, bytes: content.into(), append, mode: None, user: None, group: None }
}

fn stage(outputs: &[(Arc<Template>, Output)]) -> Result<Staged, Error> {
    let part = |(template, output)| CommitPart { template, output, left: Stamps::default(), removable: None };
    super::stage(&outputs.iter().cloned().map(part).collect::<Vec<_>>())
}

fn diff(template: &Template, output: &Output) -> String {
    let (spec, output) = (Arc::new(template.clone()), output.clone());
    super::diff(
        &RenderedOutput { spec, output, answers: Default::default(), as_of: Default::default() },
        None,
        &Arc::default(),
    )
}

fn stage_one(template: &Template, output: Output) -> Result<Staged, Error> {
    stage(&[(Arc::new(template.clone()), output)])
}

/// Returns whether anything changed.
fn commit(template: &Template, output: Output) -> bool {
    let staged = stage_one(template, output).unwrap();
    let changed = staged.changed(0);
    assert!(staged.publish().unwrap().stamps(0).intact());
    changed
}

fn refusal(template: &Template, output: Output) -> String {
    stage_one(template, output).and_then(Staged::publish).err().unwrap().to_string()
}

#[test]
fn a_staged_file_is_hidden_beside_its_destination_under_its_extension_and_final_mode() {
    let folder = Folder::new();
    let staged = stage_one(&folder.to_with("site.conf", |to| to.mode = Some(0o640)), text("new")).unwrap();
    let [name] = &folder.list("")[..] else { panic!("not one file") };
    assert!(name.starts_with('.') && name.ends_with(".conf"), "{name}");
    assert_eq!(staged.paths(0), [resolve(&folder.path(name))]);
    assert_eq!((folder.read(name), folder.mode(name)), ("new".into(), 0o640));
    staged.publish().unwrap();
    assert_eq!(folder.list(""), ["site.conf"]);
}

#[test]
fn a_generation_that_is_dropped_or_fails_leaves_nothing() {
    let folder = Folder::new();
    drop(stage_one(&folder.to("a/b/file"), text("new")).unwrap());
    assert!(folder.list("").is_empty());

    folder.write("first", "old");
    fs::create_dir(folder.path("second")).unwrap();
    let outputs = ["first", "second"].map(|name| (Arc::new(folder.to(name)), text("new")));
    assert!(stage(&outputs).err().unwrap().to_string().ends_with("second: it is a folder"));
    assert_eq!((folder.list(""), folder.read("first")), (vec!["first".into(), "second".into()], "old".into()));
}

#[test]
fn a_new_file_is_private_if_it_is_an_env_file_or_holds_a_secret() {
    let folder = Folder::new();
    commit(&folder.to("plain"), text("x"));
    commit(&Template { env: Some(EnvFormat::Dotenv), ..folder.to("env") }, text("A=1"));
    commit(&folder.to("secret"), Output { secrecy: Secrecy::Secret, ..text("x") });
    assert_eq!(["plain", "env", "secret"].map(|name| folder.mode(name)), [0o644, 0o600, 0o600]);
}

#[test]
fn an_existing_file_keeps_its_mode_unless_told() {
    let folder = Folder::new();
    folder.write("file", "old");
    fs::set_permissions(folder.path("file"), Permissions::from_mode(0o751)).unwrap();
    commit(&folder.to("file"), text("new"));
    assert_eq!(folder.mode("file"), 0o751);
    assert!(!commit(&folder.to_with("file", |to| to.mode = Some(0o440)), text("new")));
    assert_eq!(folder.mode("file"), 0o440);
}

#[test]
fn an_unknown_owner_is_named() {
    let template = Folder::new().to_with("file", |to| to.group = Some("no-such-group".into()));
    assert!(refusal(&template, text("x")).ends_with("there is no group \"no-such-group\""));
}

#[test]
fn an_unchanged_file_is_not_touched() {
    let folder = Folder::new();
    folder.write("file", "same");
    let identity = || folder.path("file").metadata().map(|found| (found.ino(), found.ctime_nsec())).unwrap();
    let before = identity();
    assert!(!commit(&folder.to_with("file", |to| to.backup = true), text("same")));
    assert_eq!((identity(), folder.list("")), (before, vec!["file".into()]));
}

#[test]
fn a_symlink_is_written_through_even_if_it_dangles() {
    let folder = Folder::new();
    symlink("real/file", folder.path("link")).unwrap();
    commit(&folder.to("link"), text("new"));
    assert!(folder.path("link").is_symlink());
    assert_eq!(folder.read("real/file"), "new");
    assert_eq!(resolve(&folder.path("real/../link")), resolve(&folder.path("real/./file")));
}

#[test]
fn a_loop_of_links_is_refused() {
    let folder = Folder::new();
    symlink("loop", folder.path("loop")).unwrap();
    assert!(refusal(&folder.to("loop"), text("x")).contains("symbolic links"));
}

#[test]
fn a_missing_folder_is_refused_if_it_may_not_be_created() {
    let template = Folder::new().to_with("missing/file", |to| to.create_folders = false);
    assert!(refusal(&template, text("x")).ends_with("missing: there is no such folder"));
}

#[test]
fn a_name_of_the_greatest_length_works() {
    let folder = Folder::new();
    let name = "ž".repeat(125) + ".conf";
    let template = Template { command: Some(Command::shell("true")), ..folder.to(&name) };
    assert!(commit(&template, text("x")) && is_owed(&template));
    assert_eq!(folder.read(&name), "x");
}

#[test]
fn a_backup_holds_the_previous_content_and_is_as_private() {
    let folder = Folder::new();
    let template = folder.to_with("app.env", |to| to.backup = true);
    commit(&template, Output { secrecy: Secrecy::Secret, ..text("one") });
    commit(&template, text("two"));
    assert_eq!((folder.read("app.env.bak"), folder.mode("app.env.bak")), ("one".into(), 0o600));
}

#[test]
fn in_place_keeps_the_file_itself_and_still_shows_the_validator_a_copy() {
    let folder = Folder::new();
    folder.write("file", "a longer old text");
    fs::hard_link(folder.path("file"), folder.path("twin")).unwrap();
    let template =
        Template { validate: Some(Command::shell("true")), ..folder.to_with("file", |to| to.in_place = true) };
    let staged = stage_one(&template, text("new")).unwrap();
    assert_eq!(fs::read(&staged.paths(0)[0]).unwrap(), b"new");
    assert_eq!(folder.read("twin"), "a longer old text");
    assert!(staged.publish().unwrap().stamps(0).intact());
    assert_eq!((folder.read("twin"), folder.list("").len()), ("new".into(), 2));
}

#[test]
fn a_pipe_is_neither_replaced_nor_waited_for() {
    let folder = Folder::new();
    nix::unistd::mkfifo(&folder.path("pipe"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    assert!(refusal(&folder.to("pipe"), text("x")).ends_with("nothing reads from it"));
    let reader = nofollow::open(&folder.path("pipe"), rustix::fs::OFlags::RDONLY, 0).unwrap();
    commit(&folder.to("pipe"), text("x"));
    let mut received = [0; 8];
    assert_eq!(std::io::Read::read(&mut &reader, &mut received).unwrap(), 1);
    assert!(folder.path("pipe").metadata().unwrap().file_type().is_fifo());
}

#[test]
fn a_file_behind_an_open_descriptor_is_added_to() {
    let folder = Folder::new();
    folder.write("log", "earlier\n");
    let log = fs::File::open(folder.path("log")).unwrap();
    commit(&folder.to(&format!("/dev/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&log))), text("output\n"));
    assert_eq!(folder.read("log"), "earlier\noutput\n");
    assert!(is_stream(Path::new("/dev/null")) && is_stream(Path::new("/dev/stdout")));
}

#[test]
fn stamps_tell_an_edit_and_a_removal() {
    let folder = Folder::new();
    let publish = || stage_one(&folder.to("file"), text("x")).unwrap().publish().unwrap().stamps(0);
    let stamps = publish();
    folder.write("file", "edited");
    assert!(!stamps.intact());
    let stamps = publish();
    assert!(stamps.intact());
    fs::remove_file(folder.path("file")).unwrap();
    assert!(!stamps.intact());
}

#[test]
fn a_command_is_owed_from_the_publishing_of_a_change_until_it_is_cleared() {
    let folder = Folder::new();
    let template = Template { command: Some(Command::shell("true")), ..folder.to("file") };
    drop(stage_one(&template, text("x")).unwrap());
    assert!(!is_owed(&template));
    commit(&template, text("x"));
    commit(&template, text("x"));
    assert!(is_owed(&template));
    clear_owed(&template);
    commit(&template, text("x"));
    assert!(!is_owed(&template));
    assert_eq!(folder.list(""), ["file"]);
}

#[test]
fn a_command_is_owed_when_the_set_is_left_half_published() {
    let folder = Folder::new();
    let templates = ["a", "b"].map(|name| Template { command: Some(Command::shell("true")), ..folder.to(name) });
    let staged = stage(&templates.clone().map(|template| (Arc::new(template), text("x")))).unwrap();
    fs::create_dir(folder.path("b")).unwrap();
    assert!(staged.publish().is_err());
    assert!(templates.iter().all(is_owed));
}

#[test]
fn a_claim_clears_only_its_own_leftovers() {
    let folder = Folder::new();
    let (mine, other, many) = (folder.to("a.conf"), folder.to("b.a.conf"), folder.to_with("", |to| to.items = true));
    std::mem::forget(stage_one(&mine, text("x")).unwrap());
    std::mem::forget(stage_one(&many, items(&[("one", "1")])).unwrap());
    let in_flight = stage_one(&other, text("x")).unwrap();
    let _claims = claim_all([&mine, &many]).unwrap();
    in_flight.publish().unwrap();
    assert_eq!(folder.list(""), ["b.a.conf"]);
}

#[test]
fn only_the_files_of_items_that_are_gone_are_removed() {
    let folder = Folder::new();
    let template = folder.to_with("out", |to| to.items = true);
    commit(&template, items(&[("a", "1"), ("b", "2")]));
    folder.write("out/foreign", "mine");
    assert!(commit(&template, items(&[("b", "2")])));
    assert_eq!(folder.list("out"), [".becalm-items", "b", "foreign"]);
    folder.write("out/a", "mine now");
    assert!(!commit(&template, items(&[("b", "2")])));
    commit(&template, items(&[]));
    assert_eq!(folder.list("out"), [".becalm-items", "a", "foreign"]);
}

#[test]
fn a_commit_may_have_more_files_than_a_process_has_descriptors() {
    let folder = Folder::new();
    let names: Vec<_> = (0..1100).map(|number| number.to_string()).collect();
    let files: Vec<_> = names.iter().map(|name| (name.as_str(), "x")).collect();
    commit(&folder.to_with("", |to| to.items = true), items(&files));
    assert_eq!((folder.list("").len(), folder.read("1099")), (1101, "x".into()));
}

#[test]
fn an_item_never_leads_out_of_its_folder() {
    let folder = Folder::new();
    let template = folder.to_with("out", |to| to.items = true);
    folder.write("outside", "safe");
    fs::create_dir(folder.path("out")).unwrap();
    symlink("../outside", folder.path("out/a")).unwrap();
    folder.write("out/.becalm-items", r#"{"version": 1, "files": ["../outside"]}"#);
    commit(&template, items(&[("a", "1")]));
    assert!(refusal(&template, items(&[("../outside", "1")])).contains("not a plain file name"));
    assert_eq!([folder.read("outside"), folder.read("out/a")], ["safe", "1"]);
}

#[test]
fn a_manifest_of_version_1_is_read_and_a_newer_one_refused() {
    let folder = Folder::new();
    let template = folder.to_with("", |to| to.items = true);
    folder.write("old", "x");
    folder.write(".becalm-items", r#"{"version": 2}"#);
    assert!(refusal(&template, items(&[])).contains("a newer becalm"));
    folder.write(".becalm-items", r#"{"version": 1, "files": ["old"]}"#);
    commit(&template, items(&[]));
    assert_eq!(folder.list(""), [".becalm-items"]);
}

#[test]
fn writes_to_one_side_file_are_joined_and_an_addition_is_not_repeated() {
    let folder = Folder::new();
    folder.write("log", "0");
    let (key, log) = (folder.path("keys/key"), folder.path("log"));
    let side_files = vec![side(key.clone(), "a", false), side(key, "b", true), side(log, "1", true)];
    let output = Output { side_files, secrecy: Secrecy::Secret, ..text("x") };
    assert!(commit(&folder.to("file"), output.clone()));
    assert!(!commit(&folder.to("file"), output));
    assert_eq!(
        (folder.read("keys/key"), folder.mode("keys/key"), folder.read("log")),
        ("ab".into(), 0o600, "01".into())
    );
}

#[test]
fn a_diff_shows_changed_lines_but_no_secret() {
    let folder = Folder::new();
    folder.write("file", "a\nold\n");
    let (template, path) = (folder.to("file"), folder.path("file").display().to_string());
    assert_eq!(diff(&template, &text("a\nold\n")), "");
    assert_eq!(
        diff(&template, &text("a\nnew\n")),
        format!("--- {path}\n+++ {path}\n@@ -1,2 +1,2 @@\n a\n-old\n+new\n")
    );
    let hidden = diff(&template, &Output { secrecy: Secrecy::Secret, ..text("a\nhunter2\n") });
    assert!(hidden.contains("not shown") && !hidden.contains("hunter2") && !hidden.contains("old\n"), "{hidden}");
}

#[test]
fn a_diff_shows_items_that_come_and_go() {
    let folder = Folder::new();
    let template = folder.to_with("out", |to| to.items = true);
    commit(&template, items(&[("a", "1\n")]));
    let shown = diff(&template, &items(&[("b", "2\n")]));
    assert!(shown.contains("a\n+++ /dev/null\n@@ -1 +0,0 @@\n-1\n--- /dev/null\n"), "{shown}");
    assert_eq!(folder.list("out"), [".becalm-items", "a"]);
}
