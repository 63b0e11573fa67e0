//! becalm's log, beside the task's output.

use std::io::{self, Write};
use std::os::unix::net::UnixDatagram;

use nix::fcntl::{FcntlArg, fcntl};
use serde_json::Value;

use super::{RUN, folder, run};

#[test]
fn each_json_line_is_an_object_with_time_level_and_message() {
    let stderr = run("true").args(["--log-format", "json"]).finish().expect_status(0).stderr;
    assert!(!stderr.is_empty());
    for line in stderr.lines() {
        let line: Value = serde_json::from_str(line).unwrap();
        assert!(line["time"].as_str().unwrap().parse::<jiff::Timestamp>().is_ok());
        assert!(line["level"] == "info" && line["message"].is_string(), "{line}");
    }
}

#[test]
fn lines_below_the_level_are_left_out() {
    assert_eq!(run("true").args(["--log-level", "warn"]).finish().expect_status(0).stderr, "");
}

#[test]
fn a_closed_or_full_stderr_holds_nothing_up() {
    for is_closed in [true, false] {
        let (reader, mut writer) = io::pipe().unwrap();
        let capacity = fcntl(&writer, FcntlArg::F_GETPIPE_SZ).unwrap();
        writer.write_all(&vec![0; capacity as usize]).unwrap();
        let _reader = (!is_closed).then_some(reader);
        let mut becalm = folder().becalm(RUN).recorder().with(|command| command.stderr(writer)).start();
        becalm.until_starts(1);
        becalm.set_value("b");
        becalm.until_starts(2);
        assert_eq!(becalm.stop(), 0);
    }
}

#[test]
fn systemd_hears_of_the_start_and_the_stop() {
    let folder = folder();
    let systemd = UnixDatagram::bind(folder.path("notify")).unwrap();
    systemd.set_nonblocking(true).unwrap();
    let hears = |word: &str| {
        let mut message = [0; 100];
        systemd.recv(&mut message).is_ok_and(|length| &message[..length] == word.as_bytes())
    };
    let mut becalm = folder.becalm(RUN).env("NOTIFY_SOCKET", folder.path("notify")).recorder().start();
    becalm.until("READY", || hears("READY=1"));
    becalm.stop();
    becalm.until("STOPPING", || hears("STOPPING=1"));
}

#[test]
fn the_watchdog_is_fed_again_and_again_though_nothing_happens() {
    let folder = folder();
    let systemd = UnixDatagram::bind(folder.path("notify")).unwrap();
    systemd.set_read_timeout(Some(std::time::Duration::from_secs(60))).unwrap();
    let launch = folder.becalm(RUN).env("NOTIFY_SOCKET", folder.path("notify")).env("WATCHDOG_USEC", "60000");
    let _becalm = launch.recorder().start();
    let messages = std::iter::repeat_with(|| {
        let mut message = [0; 100];
        let length = systemd.recv(&mut message).unwrap();
        message[..length].to_vec()
    });
    let mut after_start = messages.skip_while(|message| message != b"READY=1").skip(1).take(20);
    assert!(after_start.all(|message| message == b"WATCHDOG=1"));
}

#[test]
fn a_log_file_gets_what_stderr_gets() {
    let mut becalm = run("true").args(["--log-file", "app.log"]).start();
    assert_eq!(becalm.wait(), 0);
    assert!(!becalm.stderr().is_empty());
    assert_eq!(becalm.read("app.log"), becalm.stderr());
}

#[test]
fn a_log_file_that_cannot_be_opened_is_refused() {
    let finished = run("echo started").args(["--log-file", "absent/app.log"]).finish();
    assert!(finished.status > 0 && finished.stdout.is_empty());
    assert!(finished.stderr.contains("cannot open the log file absent/app.log"), "{}", finished.stderr);
}

#[test]
fn the_pid_file_lasts_as_long_as_becalm() {
    let mut becalm = folder().becalm(RUN).args(["--pid-file", "pid"]).recorder().start();
    assert_eq!(becalm.until_pid("pid"), becalm.pid());
    becalm.until_starts(1);
    becalm.stop();
    assert!(!becalm.exists("pid"));
}
