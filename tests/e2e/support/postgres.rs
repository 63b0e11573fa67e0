//! A real PostgreSQL on a unix socket of its own, which asks everyone but its owner for a password.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, User, chown, geteuid};
use tempfile::TempDir;

use super::becalm::{read, until};
use super::servers;

pub struct Postgres {
    programs: PathBuf,
    folder: TempDir,
    server: Child,
}

impl Postgres {
    /// `None`: the test is skipped.
    pub fn start() -> Option<Self> {
        let programs = programs()?;
        let folder = tempfile::Builder::new().prefix("becalm-pg-").tempdir_in("/tmp").unwrap();
        // PostgreSQL refuses to run as root.
        let user = geteuid().is_root().then(|| User::from_name("nobody").unwrap().expect("the user nobody"));
        if let Some(user) = &user {
            chown(folder.path(), Some(user.uid), Some(user.gid)).unwrap();
        }
        let command = |name: &str| {
            let mut command = Command::new(programs.join(name));
            command.env_clear().current_dir(folder.path()).args(["-D", "data"]);
            if let Some(user) = &user {
                command.uid(user.uid.as_raw()).gid(user.gid.as_raw());
            }
            command
        };
        let made = command("initdb").args(["--no-sync", "--username=owner", "--auth=trust"]).output().unwrap();
        assert!(made.status.success(), "{}", String::from_utf8_lossy(&made.stderr));
        fs::write(folder.path().join("data/pg_hba.conf"), "local all owner trust\nlocal all all password\n").unwrap();

        let mut server = command("postgres");
        server.args(["-F", "-h", "", "-c", "log_connections=on", "-c", "shared_buffers=8MB", "-k"]).arg(folder.path());
        // SAFETY: `prctl` is async-signal-safe. The server then ends with the test, however that ends.
        unsafe { server.pre_exec(|| Ok(set_pdeathsig(Signal::SIGQUIT)?)) };
        let server = server.stderr(File::create(folder.path().join("log")).unwrap()).spawn().unwrap();
        let postgres = Self { programs, folder, server };
        until("PostgreSQL to start", || postgres.log().contains("ready to accept connections"));
        Some(postgres)
    }

    pub fn psql(&self) -> PathBuf {
        self.programs.join("psql")
    }

    /// The folder of its socket.
    pub fn host(&self) -> &Path {
        self.folder.path()
    }

    pub fn sql(&self, statement: &str) {
        let mut psql = Command::new(self.psql());
        let done = psql.args(["-X", "-U", "owner", "-d", "postgres", "-c", statement, "-h"]).arg(self.host()).output();
        assert!(done.unwrap().status.success(), "{}", self.log());
    }

    /// Who has logged in with a password, in order.
    pub fn logins(&self) -> Vec<String> {
        let user = |line: &str| Some(line.split_once("connection authorized: user=")?.1.split(' ').next()?.to_owned());
        self.log().lines().filter_map(user).filter(|user| user != "owner").collect()
    }

    /// The log's line for each login that was refused.
    pub fn refusals(&self) -> Vec<String> {
        let causes = ["authentication failed", "does not exist", "is not permitted to log in"];
        let is_refusal = |line: &&str| line.contains("FATAL") && causes.iter().any(|cause| line.contains(cause));
        self.log().lines().filter(is_refusal).map(str::to_owned).collect()
    }

    fn log(&self) -> String {
        read(&self.folder.path().join("log"))
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        // Unlike SIGKILL, this takes its other processes and its shared memory with it.
        let _ = kill(Pid::from_raw(self.server.id().cast_signed()), Signal::SIGQUIT);
        let _ = self.server.wait();
    }
}

/// Debian keeps PostgreSQL's programs off the PATH.
fn programs() -> Option<PathBuf> {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let debians = versions.map(|version| version.path().join("bin/initdb")).find(|path| path.exists());
    Some(debians.or_else(|| servers::program("initdb"))?.canonicalize().unwrap().parent()?.to_owned())
}
