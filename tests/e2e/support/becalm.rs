//! Runs the built program in a folder of its own.
//!
//! ```ignore
//! let folder = Folder::new();
//! folder.write("app.env.j2", "LEVEL={{ key('level') }}").write("data.json", r#"{"keys": {"level": "a"}}"#);
//! let mut becalm = folder.becalm(["run", "--data", "data.json", "-e", "app.env.j2"]).recorder().start();
//! becalm.until_starts(1);
//! folder.replace("data.json", r#"{"keys": {"level": "b"}}"#);
//! becalm.until_starts(2);
//! assert_eq!(becalm.saw("LEVEL"), ["a", "b"]);
//! assert_eq!(becalm.stop(), 0);
//! ```

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::ops::Deref;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::signal::{SigHandler, Signal, kill, signal};
use nix::unistd::{Pid, setsid};
use tempfile::TempDir;

use super::becalm_recorder::{self, Record};

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_becalm");

/// A user who is not the one that runs the tests.
pub const STRANGER: u32 = 65534;

/// Generous, as the machine may be loaded.
const PATIENCE: Duration = Duration::from_secs(60);

/// A fresh working folder. The harness keeps its own files outside it.
#[derive(Clone)]
pub struct Folder {
    root: Arc<TempDir>,
}

impl Folder {
    pub fn new() -> Self {
        let root = tempfile::Builder::new().prefix("becalm-").tempdir().unwrap();
        for part in ["work", "home", "tmp", "record"] {
            fs::create_dir(root.path().join(part)).unwrap();
        }
        Self { root: Arc::new(root) }
    }

    /// The absolute path of a file in the folder; of the folder itself for `""`.
    pub fn path(&self, name: &str) -> PathBuf {
        self.root.path().join("work").join(name)
    }

    /// Writes in place, making any folders on the way.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
        self
    }

    /// Writes by an atomic rename.
    pub fn replace(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        let staged = self.aside("staged");
        fs::write(&staged, content).unwrap();
        fs::rename(staged, self.path(name)).unwrap();
        self
    }

    /// Replaces `data.json` with a data file that has one key, `value`.
    pub fn set_value(&self, value: &str) -> &Self {
        self.replace("data.json", serde_json::json!({"keys": {"value": value}}).to_string())
    }

    /// Writes an executable shell script.
    pub fn script(&self, name: &str, body: &str) -> &Self {
        // A file that this process held open could be inherited by another test's fork, and be too busy to execute.
        let source = self.aside("script");
        fs::write(&source, format!("#!/bin/sh\n{body}\n")).unwrap();
        assert!(Command::new("cp").arg(source).arg(self.path(name)).status().unwrap().success());
        fs::set_permissions(self.path(name), fs::Permissions::from_mode(0o755)).unwrap();
        self
    }

    /// The file's text; empty if there is no such file.
    pub fn read(&self, name: &str) -> String {
        read(&self.path(name))
    }

    pub fn lines(&self, name: &str) -> Vec<String> {
        self.read(name).lines().map(str::to_owned).collect()
    }

    /// The permission bits.
    pub fn mode(&self, name: &str) -> u32 {
        self.path(name).metadata().unwrap().permissions().mode() & 0o7777
    }

    pub fn set_mode(&self, name: &str, mode: u32) -> &Self {
        fs::set_permissions(self.path(name), fs::Permissions::from_mode(mode)).unwrap();
        self
    }

    /// Runs a line of shell in the folder, which must succeed.
    #[track_caller]
    pub fn shell(&self, line: &str) -> String {
        self.program("/bin/sh", ["-ec", line]).finish().expect_status(0).stdout
    }

    /// Gives the folder to the user [`STRANGER`], and launches becalm as that user. It takes root.
    pub fn becalm_as_stranger(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Launch {
        // The built program may lie in a folder that others can't enter.
        let program = self.root.path().join("becalm");
        self.shell(&format!("[ -e ../becalm ] || cp '{PROGRAM}' ../becalm; chown -hR {STRANGER}:{STRANGER} .."));
        self.program(program, args).with(|command| command.uid(STRANGER).gid(STRANGER))
    }

    pub fn exists(&self, name: &str) -> bool {
        self.path(name).exists()
    }

    /// Waits for a process to write a pid to the file, as `echo $$ >name` does.
    #[track_caller]
    pub fn until_pid(&self, name: &str) -> Pid {
        until(&format!("a pid in {name}"), || self.read(name).ends_with('\n'));
        Pid::from_raw(self.read(name).trim().parse().unwrap())
    }

    /// What the recording tasks of every becalm in this folder have noted.
    pub fn record(&self) -> Record {
        Record::read(&self.root.path().join("record"))
    }

    pub fn becalm(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Launch {
        self.program(PROGRAM, args)
    }

    /// Like [`Folder::becalm`], for a link to it or a program that starts it.
    pub fn program(&self, program: impl AsRef<OsStr>, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Launch {
        let root = self.root.path();
        let mut command = Command::new(program);
        command.args(args).current_dir(self.path("")).stdin(Stdio::null()).env_clear();
        command.env("PATH", std::env::var_os("PATH").unwrap_or_default());
        command.env("HOME", root.join("home")).env("TMPDIR", root.join("tmp"));
        // Whatever listens at a server's default address belongs to someone else.
        for variable in ["CONSUL_HTTP_ADDR", "NOMAD_ADDR", "VAULT_ADDR"] {
            command.env(variable, format!("unix://{}/no-server.sock", root.display()));
        }
        let (stdout, stderr) = (self.aside("stdout"), self.aside("stderr"));
        command.stdout(File::create(&stdout).unwrap()).stderr(File::create(&stderr).unwrap());
        // Keeps the program apart from how the tests were started: on a terminal, or in the background.
        let detach = || {
            for perhaps_ignored in [Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT] {
                // SAFETY: this installs no handler.
                unsafe { signal(perhaps_ignored, SigHandler::SigDfl) }?;
            }
            Ok(setsid().map(drop)?)
        };
        // SAFETY: `detach` makes system calls only.
        unsafe { command.pre_exec(detach) };
        Launch { folder: self.clone(), command, task: Vec::new(), stdout, stderr }
    }

    /// A new name outside the working folder.
    fn aside(&self, kind: &str) -> PathBuf {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        self.root.path().join(format!("{kind}-{}", NEXT.fetch_add(1, Ordering::Relaxed)))
    }
}

/// A becalm that is yet to start.
#[must_use]
pub struct Launch {
    folder: Folder,
    command: Command,
    task: Vec<OsString>,
    stdout: PathBuf,
    stderr: PathBuf,
}

impl Launch {
    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.args(args);
        self
    }

    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    /// For anything else, such as other standard streams.
    pub fn with(mut self, change: impl FnOnce(&mut Command) -> &mut Command) -> Self {
        change(&mut self.command);
        self
    }

    /// Ends the arguments with `--` and a task that records its life.
    pub fn recorder(self) -> Self {
        self.slow_recorder(Duration::ZERO)
    }

    pub fn slow_recorder(mut self, stop_takes: Duration) -> Self {
        self.task = becalm_recorder::argv(&self.folder.root.path().join("record"), stop_takes);
        self
    }

    /// Ends the arguments with `--` and a line of shell as the task.
    pub fn shell_task(mut self, line: &str) -> Self {
        self.task = ["/bin/sh", "-c", line].map(OsString::from).into();
        self
    }

    pub fn start(mut self) -> Becalm {
        if !self.task.is_empty() {
            self.command.arg("--").args(self.task);
        }
        let child = self.command.spawn().unwrap();
        Becalm { folder: self.folder, child, stdout: self.stdout, stderr: self.stderr }
    }

    /// Runs it to its end.
    pub fn finish(self) -> Finished {
        let mut becalm = self.start();
        Finished { status: becalm.wait(), stdout: becalm.stdout(), stderr: becalm.stderr() }
    }
}

#[derive(Debug)]
pub struct Finished {
    /// The exit status, or minus the signal that killed it.
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    #[track_caller]
    pub fn expect_status(self, status: i32) -> Self {
        assert_eq!(self.status, status, "stderr:\n{}", self.stderr);
        self
    }
}

/// A running becalm, killed when dropped. Its logs are printed if the test fails.
pub struct Becalm {
    folder: Folder,
    child: Child,
    stdout: PathBuf,
    stderr: PathBuf,
}

impl Becalm {
    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id().cast_signed())
    }

    pub fn stdout(&self) -> String {
        read(&self.stdout)
    }

    pub fn stderr(&self) -> String {
        read(&self.stderr)
    }

    #[track_caller]
    pub fn until(&self, what: &str, condition: impl FnMut() -> bool) {
        until(what, condition);
    }

    #[track_caller]
    pub fn until_logged(&self, text: &str) {
        until(&format!("{text:?} in the log"), || self.stderr().contains(text));
    }

    /// Waits until the file holds just this text.
    #[track_caller]
    pub fn until_file(&self, name: &str, text: &str) {
        let reached = holds_in_time(|| self.exists(name) && self.read(name) == text);
        assert!(reached, "waited in vain for {name} to be {text:?}; it is {:?}", self.read(name));
    }

    /// Waits until the file holds just this text, stops becalm, and checks that no late run has added to it.
    #[track_caller]
    pub fn stop_at_file(&mut self, name: &str, text: &str) {
        self.until_file(name, text);
        self.stop();
        assert_eq!(self.read(name), text);
    }

    /// Waits until the recording task has started at least so many times.
    #[track_caller]
    pub fn until_starts(&self, count: usize) {
        until(&format!("start {count} of the task"), || self.record().starts.len() >= count);
    }

    /// The variable's value at each start of the recording task; `<unset>` where it had none.
    pub fn saw(&self, variable: &str) -> Vec<String> {
        let starts = self.record().starts.into_iter();
        starts.map(|mut start| start.env.remove(variable).unwrap_or_else(|| "<unset>".to_owned())).collect()
    }

    pub fn signal(&self, signal: Signal) {
        kill(self.pid(), signal).unwrap();
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// The exit status, or minus the signal that killed it.
    #[track_caller]
    pub fn wait(&mut self) -> i32 {
        until("becalm to exit", || !self.is_running());
        let status = self.child.wait().unwrap();
        status.code().unwrap_or_else(|| -status.signal().unwrap())
    }

    /// Sends SIGTERM, and waits.
    #[track_caller]
    pub fn stop(&mut self) -> i32 {
        assert!(self.is_running(), "becalm had already exited");
        self.signal(Signal::SIGTERM);
        self.wait()
    }

    /// Sends SIGKILL, and waits.
    pub fn kill(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}

impl Deref for Becalm {
    type Target = Folder;

    fn deref(&self) -> &Folder {
        &self.folder
    }
}

impl Drop for Becalm {
    fn drop(&mut self) {
        self.kill();
        if thread::panicking() {
            eprintln!("--- becalm's stderr\n{}--- the task's life\n{:?}", self.stderr(), self.record().life);
        }
    }
}

#[track_caller]
pub fn until(what: &str, condition: impl FnMut() -> bool) {
    assert!(holds_in_time(condition), "waited {PATIENCE:?} in vain for {what}");
}

/// Whether the process exists and has not exited.
pub fn is_alive(pid: Pid) -> bool {
    process_state(pid).is_some_and(|state| state != 'Z')
}

/// The letter that `ps` shows: `T` for a stopped process, `Z` for one that waits to be reaped.
pub fn process_state(pid: Pid) -> Option<char> {
    fs::read_to_string(format!("/proc/{pid}/stat")).ok()?.rsplit_once(") ")?.1.chars().next()
}

fn holds_in_time(mut condition: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !condition() {
        if start.elapsed() > PATIENCE {
            return false;
        }
        thread::sleep((start.elapsed() / 10).clamp(Duration::from_millis(2), Duration::from_millis(50)));
    }
    true
}

pub fn read(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}
