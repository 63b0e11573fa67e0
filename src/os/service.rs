//! What a service manager expects: a pid file, and word of each phase.

use std::ffi::OsStr;
use std::os::fd::{FromRawFd, RawFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs, io, process};

use nix::errno::Errno;
use nix::libc;

use crate::model::Vars;

/// Removes the file when dropped, unless another process has taken it over.
#[derive(Debug)]
pub struct PidFile(PathBuf);

impl PidFile {
    pub fn create(path: &Path) -> Result<Self, String> {
        match super::files::overwrite(path, own_line().as_bytes()) {
            Ok(()) => Ok(Self(path.to_owned())),
            Err(error) => Err(format!("cannot write the pid file {}: {error}", path.display())),
        }
    }
}

impl Drop for PidFile {
    fn drop(&mut self) {
        if self.0.is_file() && fs::read_to_string(&self.0).is_ok_and(|line| line == own_line()) {
            let _ = fs::remove_file(&self.0);
        }
    }
}

fn own_line() -> String {
    format!("{}\n", process::id())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ServicePhase {
    /// Also ends `Reloading`, whether or not the reload succeeded.
    Ready,
    Reloading,
    Stopping,
    /// For the watchdog.
    Alive,
}

/// systemd's `WatchdogSec`.
pub struct Watchdog {
    interval: Duration,
    due: Duration,
}

impl Watchdog {
    pub fn from_env() -> Option<Self> {
        let is_own = env::var("WATCHDOG_PID").map_or(true, |pid| pid.parse() == Ok(process::id()));
        let limit = env::var("WATCHDOG_USEC").ok()?.parse().ok().filter(|limit| is_own && *limit > 0)?;
        Some(Self { interval: Duration::from_micros(limit) / 3, due: Duration::ZERO })
    }

    /// Returns when to call it again.
    pub fn feed_if_due(&mut self, now: Duration) -> Duration {
        if now >= self.due {
            notify(ServicePhase::Alive);
            self.due = now + self.interval;
        }
        self.due
    }
}

/// The listening socket of a systemd socket unit, if one was passed. Call it once.
pub fn passed_socket(env: &Vars) -> io::Result<Option<socket2::Socket>> {
    const FIRST: RawFd = 3;
    if env.get("LISTEN_PID").is_none_or(|pid| pid.parse() != Ok(process::id())) {
        return Ok(None);
    }
    if env.get("LISTEN_FDS").is_none_or(|count| count != "1") {
        return Err(io::Error::other("the socket unit must listen at just one address"));
    }
    // SAFETY: this only asks about a descriptor's flags.
    Errno::result(unsafe { libc::fcntl(FIRST, libc::F_GETFD) })?;
    // SAFETY: it is open, and the service manager has given it to this process, in which nothing else uses it.
    let socket = unsafe { socket2::Socket::from_raw_fd(FIRST) };
    if !socket.is_listener()? {
        return Err(io::Error::other("it is not listening; the socket unit needs ListenStream and Accept=no"));
    }
    Ok(Some(socket))
}

/// Tells systemd, if it is listening. Never blocks.
pub fn notify(phase: ServicePhase) {
    if let Some(socket) = env::var_os("NOTIFY_SOCKET").filter(|socket| !socket.is_empty())
        && let Err(error) = send(&socket, phase)
    {
        tracing::warn!("cannot notify the service manager at {}: {error}", socket.display());
    }
}

fn send(socket: &OsStr, phase: ServicePhase) -> io::Result<()> {
    let address = match socket.as_encoded_bytes().strip_prefix(b"@") {
        Some(name) => SocketAddr::from_abstract_name(name)?,
        None => SocketAddr::from_pathname(socket)?,
    };
    let message = match phase {
        ServicePhase::Ready => "READY=1".to_owned(),
        // `Type=notify-reload` uses the time to tell which reload this answers.
        ServicePhase::Reloading => format!("RELOADING=1\nMONOTONIC_USEC={}", monotonic_microseconds()),
        ServicePhase::Stopping => "STOPPING=1".to_owned(),
        ServicePhase::Alive => "WATCHDOG=1".to_owned(),
    };
    let sender = UnixDatagram::unbound()?;
    sender.set_nonblocking(true)?;
    sender.send_to_addr(message.as_bytes(), &address).map(drop)
}

fn monotonic_microseconds() -> i128 {
    // SAFETY: all zeroes are a valid `timespec`, and the pointer is to a live one.
    let now = unsafe {
        let mut now: libc::timespec = std::mem::zeroed();
        libc::clock_gettime(libc::CLOCK_MONOTONIC, &raw mut now);
        now
    };
    i128::from(now.tv_sec) * 1_000_000 + i128::from(now.tv_nsec) / 1_000
}

#[cfg(test)]
mod tests {
    use super::*;

    fn received(socket: &UnixDatagram) -> String {
        let mut buffer = [0; 100];
        let length = socket.recv(&mut buffer).unwrap();
        String::from_utf8_lossy(&buffer[..length]).into_owned()
    }

    #[test]
    fn a_pid_file_is_removed_only_while_it_names_this_process() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("pid");
        let guard = PidFile::create(&path).unwrap();
        assert_eq!(fs::read_to_string(&path).unwrap().trim().parse(), Ok(process::id()));
        drop(guard);
        assert!(!path.exists());

        let guard = PidFile::create(&path).unwrap();
        fs::write(&path, "0\n").unwrap();
        drop(guard);
        assert!(path.exists());
        assert!(PidFile::create(&path.join("below")).unwrap_err().contains("pid/below"));
    }

    #[test]
    fn phases_reach_a_socket_by_path_or_by_abstract_name() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("notify");
        let by_path = UnixDatagram::bind(&path).unwrap();
        send(path.as_os_str(), ServicePhase::Ready).unwrap();
        assert_eq!(received(&by_path), "READY=1");

        let name = path.display().to_string();
        let by_name = UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
        send(OsStr::new(&format!("@{name}")), ServicePhase::Reloading).unwrap();
        let time = received(&by_name).strip_prefix("RELOADING=1\nMONOTONIC_USEC=").unwrap().parse().unwrap();
        assert!((1..=monotonic_microseconds()).contains(&time));
    }
}
