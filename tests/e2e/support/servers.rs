//! Finds or installs real servers, and runs them on free loopback ports.
//!
//! ```ignore
//! let Some(vault) = servers::program("vault") else { return };
//! let address = servers::free_address();
//! let mut daemon = Daemon::start(Command::new(vault).args(["server", "-dev", "-dev-listen-address", &address]));
//! let http = Http::new(&address);
//! daemon.until("Vault to answer", || http.answers("/v1/sys/health", "\"sealed\":false"));
//! ```

use std::collections::BTreeMap;
use std::env;
use std::fs::{self, File};
use std::io::{self, Write};
use std::net::Ipv4Addr;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, PoisonError, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use tempfile::NamedTempFile;

use super::becalm::{read, until};
pub use super::servers_http::Http;

/// Begins a config for nginx. Run as root, conda-forge's build otherwise takes the group `nobody`, which Debian lacks.
pub const NGINX_USER: &str = "user root;";

/// A config around the body of an `http` block, which keeps nginx to its prefix folder.
pub fn nginx_config(http: &str) -> String {
    let temp = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|kind| format!("{kind}_temp_path tmp;"));
    let temp = temp.join(" ");
    format!("{NGINX_USER} pid nginx.pid; error_log stderr; events {{}}\nhttp {{ access_log off; {temp}\n{http} }}\n")
}

/// The path of a program, installed from conda-forge if need be. Without it, the test should return at once:
/// it has been reported as skipped, or has failed if `BECALM_REQUIRE_SERVERS` is set.
pub fn program(name: &str) -> Option<PathBuf> {
    let found = on_path(name).map_or_else(|| installed(name), Ok);
    found.inspect_err(|why| skip(&format!("it needs {name}, and {why}"))).ok()
}

/// Like [`program`], but conda-forge's even if another is on `PATH`.
pub fn packaged(name: &str) -> Option<PathBuf> {
    installed(name).inspect_err(|why| skip(&format!("it needs conda-forge's {name}, and {why}"))).ok()
}

/// Says that the running test can't run here, or fails it if `BECALM_REQUIRE_SERVERS` is set.
pub fn skip(why: &str) {
    let required = env::var_os("BECALM_REQUIRE_SERVERS").is_some_and(|value| !value.is_empty());
    assert!(!required, "BECALM_REQUIRE_SERVERS is set, so this test may not be skipped: {why}");
    let mut skipped = SKIPPED.lock().unwrap();
    if skipped.is_empty() {
        // SAFETY: `report_skipped` is a plain function that does not unwind or exit.
        unsafe { nix::libc::atexit(report_skipped) };
    }
    skipped.insert(thread::current().name().unwrap_or("a test").to_owned(), why.to_owned());
}

/// The reason for each skipped test, by its name.
static SKIPPED: Mutex<BTreeMap<String, String>> = Mutex::new(BTreeMap::new());

/// Runs after the test runner's summary, which counts these tests as passed.
extern "C" fn report_skipped() {
    let skipped = SKIPPED.lock().unwrap_or_else(PoisonError::into_inner);
    let lines: String = skipped.iter().map(|(test, why)| format!("SKIPPED {test}: {why}\n")).collect();
    let _ = writeln!(io::stderr(), "{lines}{} of the tests counted as passed were SKIPPED", skipped.len());
}

fn on_path(name: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path).chain(["/usr/sbin".into()]).map(|folder| folder.join(name)).find(|path| is_program(path))
}

fn is_program(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

pub fn cache_folder() -> Option<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")))
}

fn installed(name: &str) -> Result<PathBuf, String> {
    static FAILED: Mutex<Vec<String>> = Mutex::new(Vec::new());
    let cache = cache_folder().ok_or("HOME is unset")?;
    // Anything else gets a prefix of its own, so that installing it can't disturb servers that are running.
    let (prefix, packages) = match name {
        "consul" | "nomad" | "vault" => ("hashi-dev-servers".to_owned(), vec!["consul", "nomad", "vault"]),
        "postgres" | "initdb" | "psql" | "pg_ctl" => ("hashi-dev-servers-postgresql".to_owned(), vec!["postgresql"]),
        "docker" => ("hashi-dev-servers-docker".to_owned(), vec!["docker-cli"]),
        _ => (format!("hashi-dev-servers-{name}"), vec![name]),
    };
    // The lock comes first, as a program may be there before its installation is complete.
    let lock = fs::create_dir_all(&cache).and_then(|()| File::create(cache.join(format!("{prefix}.lock"))));
    let lock = lock.and_then(|file| file.lock().map(|()| file));
    let places = ["hashi-dev-servers", &prefix].map(|prefix| cache.join(prefix).join("bin").join(name));
    let find = || places.iter().find(|path| is_program(path)).cloned();
    if let Some(path) = find() {
        return Ok(path);
    }
    let _lock = lock.map_err(|error| format!("{} can't be written: {error}", cache.display()))?;
    let micromamba = on_path("micromamba").ok_or("neither that nor micromamba is on PATH")?;
    let failed = || FAILED.lock().unwrap_or_else(PoisonError::into_inner);
    if !failed().contains(&prefix) {
        let folder = cache.join(&prefix);
        let mut install = Command::new(micromamba);
        install.arg(if folder.join("conda-meta").exists() { "install" } else { "create" });
        install.args(["-y", "-q", "-c", "conda-forge", "-p"]).arg(folder).args(packages).stdin(Stdio::null());
        if !install.status().is_ok_and(|status| status.success()) {
            failed().push(prefix);
        }
    }
    find().ok_or_else(|| "micromamba could not install it from conda-forge".to_owned())
}

/// A port that stays this process's own, also while its server is down. It lies below the ports that the kernel
/// hands out, and other test processes are kept off it by a socket named after it.
pub fn free_port() -> u16 {
    let claim = |port: u16| {
        let name = SocketAddr::from_abstract_name(format!("becalm-test-port-{port}")).ok()?;
        let claim = UnixListener::bind_addr(&name).ok()?;
        // Not listening, so that a copy in another test's child, between its fork and exec, is in nobody's way.
        let trial = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).ok()?;
        trial.set_reuse_address(true).ok()?;
        trial.bind(&std::net::SocketAddr::from((Ipv4Addr::LOCALHOST, port)).into()).ok()?;
        std::mem::forget(claim);
        Some(port)
    };
    // Nomad gives its tasks ports from 20000 up.
    (0..10_000).find_map(|_| claim(fastrand::u16(10_000..20_000))).expect("a free port")
}

/// `127.0.0.1:PORT`, for a [`free_port`].
pub fn free_address() -> String {
    format!("127.0.0.1:{}", free_port())
}

/// A server's process. Its group is killed when this is dropped, and it gets SIGTERM if the tests are killed.
pub struct Daemon {
    child: Child,
    log: NamedTempFile,
    /// The kernel sends that signal when the parent *thread* ends, so the parent is a thread that waits for this.
    _parent: mpsc::Sender<()>,
}

impl Daemon {
    /// Starts the command's program, with its arguments and folder. Of the tests' environment it gets only `PATH`
    /// and `HOME`, besides the variables that the command sets.
    pub fn start(wanted: &mut Command) -> Self {
        let log = NamedTempFile::new().unwrap();
        let mut command = Command::new(wanted.get_program());
        command.args(wanted.get_args()).current_dir(wanted.get_current_dir().unwrap_or(&env::temp_dir())).env_clear();
        command
            .envs(env::vars_os().filter(|(name, _)| name == "PATH" || name == "HOME"))
            .env("CHECKPOINT_DISABLE", "1");
        command.envs(wanted.get_envs().filter_map(|(name, value)| Some((name, value?))));
        let output = || log.as_file().try_clone().unwrap();
        command.stdin(Stdio::null()).stdout(output()).stderr(output()).process_group(0);
        // SAFETY: `prctl` is async-signal-safe.
        unsafe { command.pre_exec(|| Ok(set_pdeathsig(Signal::SIGTERM)?)) };
        let ((parent, dropped), (spawned, child)) = (mpsc::channel(), mpsc::channel());
        thread::spawn(move || {
            spawned.send(command.spawn()).unwrap();
            let _ = dropped.recv();
        });
        Self { child: child.recv().unwrap().unwrap(), log, _parent: parent }
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id().cast_signed())
    }

    /// All that it has printed.
    pub fn log(&self) -> String {
        read(self.log.path())
    }

    /// Waits for a condition, and fails at once if the server exits.
    #[track_caller]
    pub fn until(&mut self, what: &str, mut condition: impl FnMut() -> bool) {
        until(what, || {
            assert!(self.is_running(), "the server exited during the wait for {what}");
            condition()
        });
    }

    pub fn signal(&self, signal: Signal) {
        kill(self.pid(), signal).unwrap();
    }

    /// Sends a signal and gives the server up to 15 s to clean up, then kills it.
    pub fn stop(&mut self, signal: Signal) {
        let deadline = Instant::now() + Duration::from_secs(15);
        if self.is_running() {
            self.signal(signal);
        }
        while self.is_running() && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(10));
        }
        self.kill();
    }

    pub fn kill(&mut self) {
        // Once the process has been reaped, its id may be someone else's.
        if self.is_running() {
            let _ = killpg(self.pid(), Signal::SIGKILL);
            self.child.wait().unwrap();
        }
    }

    fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.kill();
        if thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            eprintln!("--- the end of a server's log\n{}", lines[lines.len().saturating_sub(15)..].join("\n"));
        }
    }
}

/// If not, the test is skipped.
pub fn is_root() -> bool {
    let is_root = nix::unistd::geteuid().is_root();
    if !is_root {
        skip("it takes root to act as another user");
    }
    is_root
}
