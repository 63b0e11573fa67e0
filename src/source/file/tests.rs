use std::fs::{self, File};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::sync::mpsc::UnboundedReceiver;

use super::*;
use crate::model::Answer;

const PATIENCE: Duration = Duration::from_secs(30);

struct Watched {
    files: Files,
    updates: UnboundedReceiver<(WatchId, Update)>,
}

impl Watched {
    fn new(path: &Path) -> Self {
        Self::with(path, &Config::default())
    }

    fn with(path: &Path, config: &Config) -> Self {
        let (sink, updates) = Sink::channel();
        let mut files = Files::new(config, sink);
        files.watch(WatchId(0), Query::File(path.to_owned()));
        Self { files, updates }
    }

    async fn next(&mut self) -> String {
        match tokio::time::timeout(PATIENCE, self.updates.recv()).await.unwrap().unwrap().1 {
            Update::Answer(Answer::Local(text)) => String::from_utf8(text.bytes.to_vec()).unwrap(),
            other => format!("{other:?}"),
        }
    }
}

fn write(path: PathBuf, text: &str) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
}

#[tokio::test]
async fn every_way_of_saving_is_heard() {
    let folder = tempfile::tempdir().unwrap();
    let at = |name| folder.path().join(name);
    write(at("file"), "first");
    let mut watched = Watched::new(&at("file"));
    assert_eq!(watched.next().await, "first");
    write(at("file"), "in place");
    assert_eq!(watched.next().await, "in place");
    write(at("new"), "renamed over");
    fs::rename(at("new"), at("file")).unwrap();
    assert_eq!(watched.next().await, "renamed over");
    fs::rename(at("file"), at("file~")).unwrap();
    write(at("file"), "moved aside");
    assert_eq!(watched.next().await, "moved aside");
    // As the host writes a file that is mounted alone.
    fs::create_dir(at("elsewhere")).unwrap();
    fs::hard_link(at("file"), at("elsewhere/file")).unwrap();
    write(at("elsewhere/file"), "by another name");
    assert_eq!(watched.next().await, "by another name");
    fs::remove_file(at("file")).unwrap();
    assert_eq!(watched.next().await, "Answer(Absent)");
}

#[tokio::test]
async fn a_swap_of_a_link_on_the_way_is_heard_each_time() {
    let folder = tempfile::tempdir().unwrap();
    let at = |name: &str| folder.path().join(name);
    symlink("..data/file", at("file")).unwrap();
    let mut watched = Watched::new(&at("file"));
    assert_eq!(watched.next().await, "Answer(Absent)");
    for version in ["..1", "..2", "..3"] {
        write(at(version).join("file"), version);
        symlink(version, at("..data_tmp")).unwrap();
        fs::rename(at("..data_tmp"), at("..data")).unwrap();
        assert_eq!(watched.next().await, version);
    }
}

#[tokio::test]
async fn folders_may_appear_later_and_be_replaced() {
    let folder = tempfile::tempdir().unwrap();
    let at = |name| folder.path().join(name);
    let mut watched = Watched::new(&at("a/b/c/file"));
    assert_eq!(watched.next().await, "Answer(Absent)");
    write(at("a/b/c/file"), "appeared");
    assert_eq!(watched.next().await, "appeared");
    write(at("new/b/c/file"), "swapped");
    fs::rename(at("a"), at("old")).unwrap();
    fs::rename(at("new"), at("a")).unwrap();
    assert_eq!(watched.next().await, "swapped");
    fs::remove_dir_all(at("a")).unwrap();
    write(at("a/b/c/file"), "made again");
    assert_eq!(watched.next().await, "made again");
    write(at("a/b/c/file"), "edited");
    assert_eq!(watched.next().await, "edited");
}

#[tokio::test]
async fn a_half_saved_file_is_not_delivered() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("file");
    write(path.clone(), "old");
    let mut watched = Watched::new(&path);
    assert_eq!(watched.next().await, "old");
    let mut file = File::create(&path).unwrap();
    file.write_all(b"half").unwrap();
    tokio::time::sleep(Duration::from_millis(300)).await;
    file.write_all(b" and half").unwrap();
    drop(file);
    assert_eq!(watched.next().await, "half and half");
}

#[tokio::test]
async fn ending_one_watch_leaves_its_neighbours() {
    let folder = tempfile::tempdir().unwrap();
    let at = |name| folder.path().join(name);
    let mut watched = Watched::new(&at("a"));
    watched.files.watch(WatchId(1), Query::File(at("b")));
    assert_eq!([watched.next().await, watched.next().await], ["Answer(Absent)"; 2]);
    watched.files.unwatch(WatchId(0));
    write(at("a"), "a");
    write(at("b"), "b");
    assert_eq!(watched.next().await, "b");
}

#[tokio::test]
async fn a_one_off_render_still_hears_of_a_file_that_it_waits_for() {
    let folder = tempfile::tempdir().unwrap();
    let mut watched = Watched::with(&folder.path().join("file"), &Config { once: true, ..Config::default() });
    assert_eq!(watched.next().await, "Answer(Absent)");
    write(folder.path().join("file"), "there");
    assert_eq!(watched.next().await, "there");
}

#[tokio::test]
async fn what_is_no_ordinary_file_is_refused_with_the_cause() {
    let folder = tempfile::tempdir().unwrap();
    let at = |name| folder.path().join(name);
    nix::unistd::mkfifo(&at("pipe"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    File::create(at("huge")).unwrap().set_len(1 << 30).unwrap();
    symlink("loop", at("loop")).unwrap();
    for (name, cause) in [("pipe", "named pipe"), ("huge", "64 MiB"), ("loop", "symbolic links"), ("", "a folder")] {
        let update = Watched::new(&at(name)).next().await;
        assert!(update.starts_with("Refused") && update.contains(cause), "{update}");
    }
}

#[test]
fn no_link_leads_out_of_a_sandbox() {
    let folder = tempfile::tempdir().unwrap();
    let at = |name| folder.path().join(name);
    write(at("box/inside"), "in");
    write(at("boxed"), "out");
    symlink("inside", at("box/near")).unwrap();
    symlink("../boxed", at("box/far")).unwrap();
    let found =
        ["box/near", "box/far", "box/../boxed", "box/none"].map(|name| read::read_inside(&at(name), &at("box")));
    let outside = Reading::Fault("it is outside sandbox_path".into());
    assert!(matches!(&found[0], Reading::Text { bytes, .. } if bytes == "in"));
    assert_eq!(found[1..], [outside.clone(), outside, Reading::Absent]);
}

#[test]
fn an_unnamed_pipe_is_read_to_its_end_and_remembered() {
    let (reader, mut writer) = std::io::pipe().unwrap();
    let path = PathBuf::from(format!("/dev/fd/{}", reader.as_raw_fd()));
    std::thread::spawn(move || writer.write_all(&[b'x'; 200_000]).unwrap());
    assert_eq!(
        [read(&path), read(&path)],
        [(); 2].map(|()| Reading::Text { bytes: vec![b'x'; 200_000].into(), closed: Some(read::Closed::File) })
    );
}

#[tokio::test]
async fn a_hint_follows_a_watch_and_a_touch_inside_a_watched_folder() {
    let folder = tempfile::tempdir().unwrap();
    let (mut hints, mut receiver) = crate::os::inotify::Hints::new();
    hints.watch(folder.path(), Writers::All);
    for _ in 0..2 {
        assert_eq!(tokio::time::timeout(PATIENCE, receiver.recv()).await.unwrap().unwrap(), folder.path());
        write(folder.path().join("item"), "x");
    }
}

#[test]
fn a_watch_for_other_writers_misses_only_the_renames_of_files_that_this_process_has_staged() {
    let folder = tempfile::tempdir().unwrap();
    let out = folder.path().join("out");
    let watches = [Writers::All, Writers::Others].map(|writers| PathWatch::new(out.clone(), writers, Arc::default()));
    assert!(watches.iter().all(PathWatch::arm));
    let heard_of_rename = |name: &str| {
        write(folder.path().join(name), "x");
        fs::rename(folder.path().join(name), &out).unwrap();
        inotify::flush();
        watches.each_ref().map(|watch| watch.take().is_some())
    };
    let own = crate::os::files::Naming::File.fresh(&out).into_string().unwrap();
    let heard = [&own, "out.new", ".becalm-a1b2c3d4.out", &own].map(heard_of_rename);
    assert_eq!(heard, [[true, false], [true, true], [true, true], [true, false]]);
}
