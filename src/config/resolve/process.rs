//! The keys for becalm's own process: signals, logs, state and status.

use std::time::Duration;

use nix::sys::signal::Signal;
use tracing::Level;

use super::{ConfigRequest, Mode};
use crate::config::section::Section;
use crate::config::{Config, ControlSocket, Delivery, Listen, Log, LogFile, LogFormat, Process, State, Syslog, words};

/// The older tools' exit statuses.
const INTERRUPTED: u8 = 12;
const RUNNER_FAILED: u8 = 14;

const LEVELS: [(&str, Level); 7] = [
    ("trace", Level::TRACE),
    ("debug", Level::DEBUG),
    ("info", Level::INFO),
    ("warn", Level::WARN),
    ("warning", Level::WARN),
    ("err", Level::ERROR),
    ("error", Level::ERROR),
];
const FORMATS: [(&str, LogFormat); 2] = [("text", LogFormat::Text), ("json", LogFormat::Json)];
const LOCAL0: u8 = 16;
#[rustfmt::skip]
const FACILITIES: [(&str, u8); 20] = [
    ("KERN", 0), ("USER", 1), ("MAIL", 2), ("DAEMON", 3), ("AUTH", 4), ("SYSLOG", 5), ("LPR", 6), ("NEWS", 7),
    ("UUCP", 8), ("CRON", 9), ("AUTHPRIV", 10), ("FTP", 11), ("LOCAL0", LOCAL0), ("LOCAL1", 17), ("LOCAL2", 18),
    ("LOCAL3", 19), ("LOCAL4", 20), ("LOCAL5", 21), ("LOCAL6", 22), ("LOCAL7", 23),
];
const ROTATE_AFTER: Duration = Duration::from_secs(24 * 3600);

pub fn read(top: &Section, request: &ConfigRequest, config: &mut Config) {
    let mode = request.mode;
    config.process = process(top, request, config.task.is_some());
    config.log = log(top, mode);
    config.listen = top.parsed("listen", words::listen);
    config.control = match top.path("control") {
        Some(path) if path.as_os_str().eq_ignore_ascii_case("none") => ControlSocket::Off,
        Some(path) if config.listen == Some(Listen::Unix(path.clone())) => {
            top.refuse("control", "is also the read-only socket of `listen`");
            ControlSocket::Off
        }
        Some(path) if !mode.is_one_shot() => ControlSocket::At(path),
        None if matches!(mode, Mode::Run | Mode::Watch | Mode::Agent) => ControlSocket::Usual,
        _ => ControlSocket::Off,
    };
    config.record = top.path("record").filter(|_| !mode.is_one_shot());
    let with_secrets = top.switch("state_secrets").unwrap_or(false);
    config.state = top.path("state_dir").map(|folder| State { folder, with_secrets });
    if with_secrets && config.state.is_none() {
        top.refuse("state_secrets", "needs a state folder");
    }
    // One config serves a daemon and the one-off commands beside it, which must leave the daemon's things alone.
    if mode.is_one_shot() {
        (config.listen, config.process.pid_file, config.process.reload_signal) = (None, None, None);
        for key in ["listen", "control", "record", "pid_file", "reload_signal"] {
            top.unused(key, &format!("`{}` exits when it is done", mode.name()));
        }
    }
    if request.delivery != Delivery::Write && config.state.take().is_some() {
        top.unused("state_dir", "nothing is written");
    }
}

fn process(top: &Section, request: &ConfigRequest, has_task: bool) -> Process {
    let mut process = Process { pid_file: top.path("pid_file"), ..Process::default() };
    let (kill, reload) = (top.value("kill_signal", words::own_signal), top.value("reload_signal", words::own_signal));
    if request.mode == Mode::VaultAgent {
        process.pass_stop_signal = false;
        process.stopped_status = Some(0);
        if !request.check_only {
            process.mistake_status = process.failure_status;
        }
    } else if request.mode.is_older_tool() {
        // They pass SIGTERM to the task, and exit when it does. With no task it would do nothing at all.
        process.stop_signals = kill.unwrap_or(Some(Signal::SIGINT)).into_iter().collect();
        process.stop_signals.extend((!has_task).then_some(Signal::SIGTERM));
        process.pass_stop_signal = false;
        process.reload_reads_secrets = true;
        process.stopped_status = Some(INTERRUPTED);
        (process.failure_status, process.mistake_status) = (RUNNER_FAILED, RUNNER_FAILED);
    } else {
        process.stop_signals.extend(kill.flatten());
    }
    process.stop_signals.sort_unstable_by_key(|signal| *signal as i32);
    process.stop_signals.dedup();
    let reloads = request.mode.is_older_tool() || (request.mode == Mode::Watch && !request.config_paths.is_empty());
    let usual = Some(Signal::SIGHUP).filter(|hangup| reloads && !process.stop_signals.contains(hangup));
    process.reload_signal = reload.unwrap_or(usual);
    if reload.flatten().is_some() && reload == kill {
        top.refuse("reload_signal", "is also the signal that stops becalm");
    }
    process.stop_signals.retain(|signal| Some(*signal) != process.reload_signal);
    process
}

fn log(top: &Section, mode: Mode) -> Log {
    let (name, usual_level) = match mode {
        Mode::VaultAgent => ("agent", Level::INFO),
        Mode::ConsulTemplate | Mode::Envconsul => (mode.name(), Level::WARN),
        _ => ("becalm", Level::INFO),
    };
    Log {
        level: top.parsed("log_level", words::one_of(&LEVELS)).unwrap_or(usual_level),
        format: top.parsed("log_format", words::one_of(&FORMATS)).unwrap_or(LogFormat::Text),
        file: top.block("log_file", |block| log_file(block, name)),
        syslog: top.block("syslog", |block| {
            let facility = block.parsed("facility", words::one_of(&FACILITIES)).unwrap_or(LOCAL0);
            let name = block.text("name").unwrap_or_else(|| name.to_owned());
            block.switch("enabled").unwrap_or(block.has_any()).then_some(Syslog { facility, name })
        }),
    }
}

fn log_file(block: &Section, name: &str) -> Option<LogFile> {
    let rotate_bytes = block.parsed("log_rotate_bytes", words::bounded(0, i64::MAX)).filter(|bytes| *bytes > 0);
    let rotate_after = block.parsed("log_rotate_duration", words::limit).unwrap_or(Some(ROTATE_AFTER));
    let keep = match block.parsed("log_rotate_max_files", words::bounded::<i64>(-1, 1_000_000)) {
        Some(-1) => Some(0),
        most => most.and_then(|most| usize::try_from(most).ok()).filter(|most| *most > 0),
    };
    let Some(mut path) = block.path_text("path") else {
        for key in ["log_rotate_bytes", "log_rotate_duration", "log_rotate_max_files"] {
            block.unused(key, "there is no log file");
        }
        return None;
    };
    if path.ends_with('/') {
        path += &format!("{name}.log");
    }
    Some(LogFile { path: path.into(), rotate_bytes, rotate_after, keep })
}
