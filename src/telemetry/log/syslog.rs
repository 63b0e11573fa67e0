//! The local syslog daemon, spoken to as the C library does.

use std::io::{self, Write};
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::path::{Path, PathBuf};

use jiff::tz::TimeZone;
use nix::libc;
use tracing::Level;

use super::line::Line;
use crate::config;

pub const SOCKET: &str = "/dev/log";
/// Daemons cut longer messages, or split them.
const MAX_BODY: usize = 8000;

/// Connects when it has a line to send, so the daemon may start late or be restarted.
pub struct SyslogSocket {
    path: PathBuf,
    connection: Option<Connection>,
}

enum Connection {
    Datagram(UnixDatagram),
    Stream(UnixStream),
}

impl SyslogSocket {
    pub fn new(path: &Path) -> Self {
        Self { path: path.to_owned(), connection: None }
    }

    pub fn send(&mut self, message: &[u8]) -> io::Result<()> {
        if self.connection.as_mut().is_some_and(|connection| connection.send(message).is_ok()) {
            return Ok(());
        }
        self.connection.insert(Connection::open(&self.path)?).send(message)
    }
}

pub fn message(settings: &config::Syslog, line: &Line) -> String {
    let severity = match line.level {
        Level::ERROR => libc::LOG_ERR,
        Level::WARN => libc::LOG_WARNING,
        Level::INFO => libc::LOG_INFO,
        _ => libc::LOG_DEBUG,
    };
    let priority = i32::from(settings.facility) * 8 + severity;
    let time = TimeZone::system().to_datetime(line.time).strftime("%b %e %H:%M:%S");
    // On a stream, a newline ends the message.
    let body = line.body().replace('\n', " ");
    let body = &body[..body.floor_char_boundary(MAX_BODY)];
    format!("<{priority}>{time} {}[{}]: {body}\n", settings.name, std::process::id())
}

impl Connection {
    fn open(path: &Path) -> io::Result<Self> {
        let socket = UnixDatagram::unbound()?;
        match socket.connect(path) {
            Err(error) if error.raw_os_error() == Some(libc::EPROTOTYPE) => UnixStream::connect(path).map(Self::Stream),
            connected => connected.map(|()| Self::Datagram(socket)),
        }
    }

    fn send(&mut self, message: &[u8]) -> io::Result<()> {
        match self {
            Self::Datagram(socket) => socket.send(message).map(drop),
            Self::Stream(stream) => stream.write_all(message),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};
    use std::os::unix::net::UnixListener;

    use super::*;
    use crate::config::LogFormat;

    #[test]
    fn a_line_reaches_a_daemon_that_starts_late_or_is_replaced() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("log");
        let mut syslog = SyslogSocket::new(&path);
        let line = Line::new(LogFormat::Text, Level::WARN, "one\ntwo".to_owned());
        let line = message(&config::Syslog { facility: 16, name: "app".to_owned() }, &line).into_bytes();
        let ending = format!(" app[{}]: one     two\n", std::process::id());
        assert!(syslog.send(&line).is_err());

        let daemon = UnixDatagram::bind(&path).unwrap();
        syslog.send(&line).unwrap();
        let mut buffer = [0; 200];
        let length = daemon.recv(&mut buffer).unwrap();
        let message = str::from_utf8(&buffer[..length]).unwrap();
        assert_eq!((&message[..5], &message[20..]), ("<132>", ending.as_str()));

        daemon.shutdown(std::net::Shutdown::Both).unwrap();
        std::fs::remove_file(&path).unwrap();
        let daemon = UnixListener::bind(&path).unwrap();
        syslog.send(&line).unwrap();
        let mut streamed = String::new();
        BufReader::new(daemon.accept().unwrap().0).read_line(&mut streamed).unwrap();
        assert_eq!(streamed, message);
    }
}
