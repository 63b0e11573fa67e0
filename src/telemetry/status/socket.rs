//! A listening socket, on a port or a path.

use std::net::SocketAddr;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::unix::UCred;
use tokio::net::{TcpListener, UnixListener};

use crate::config::Listen;

/// Connections wait here without costing becalm a descriptor.
const BACKLOG: i32 = 4096;

pub enum Socket {
    Tcp(TcpListener),
    Unix(UnixListener),
}

/// Removed when dropped.
pub struct SocketFile(PathBuf);

pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

pub struct Connection {
    pub stream: Box<dyn Stream>,
    pub peer: Remote,
}

/// The other end of a connection.
#[derive(Clone, Copy)]
pub enum Remote {
    Tcp { from: SocketAddr, to: SocketAddr },
    Unix(Option<UCred>),
}

impl Socket {
    /// One on a path is for becalm's user alone.
    pub fn bind(at: &Listen) -> io::Result<(Self, Option<SocketFile>)> {
        match at {
            Listen::Tcp(address) => {
                let socket = socket2::Socket::from(std::net::TcpListener::bind(address)?);
                socket.listen(BACKLOG)?;
                Ok((Self::adopt(socket)?, None))
            }
            Listen::Unix(path) => Ok((Self::Unix(bind_unix(path)?), Some(SocketFile(path.clone())))),
        }
    }

    /// Takes over a socket that listens already.
    pub fn adopt(socket: socket2::Socket) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        if socket.local_addr()?.is_unix() {
            UnixListener::from_std(socket.into()).map(Self::Unix)
        } else {
            TcpListener::from_std(socket.into()).map(Self::Tcp)
        }
    }

    /// Safe to cancel.
    pub async fn accept(&self) -> Connection {
        loop {
            match self.try_accept().await {
                Ok(connection) => return connection,
                // Out of descriptors, most likely.
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        }
    }

    async fn try_accept(&self) -> io::Result<Connection> {
        match self {
            Self::Tcp(socket) => {
                let (stream, from) = socket.accept().await?;
                let _ = stream.set_nodelay(true);
                Ok(Connection { peer: Remote::Tcp { from, to: stream.local_addr()? }, stream: Box::new(stream) })
            }
            Self::Unix(socket) => {
                let (stream, _) = socket.accept().await?;
                Ok(Connection { peer: Remote::Unix(stream.peer_cred().ok()), stream: Box::new(stream) })
            }
        }
    }
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

fn bind_unix(path: &Path) -> io::Result<UnixListener> {
    let is_socket = fs::symlink_metadata(path).is_ok_and(|found| found.file_type().is_socket());
    let refused = |error: io::Error| error.kind() == io::ErrorKind::ConnectionRefused;
    // One that was killed has left its socket behind.
    if is_socket && std::os::unix::net::UnixStream::connect(path).is_err_and(refused) {
        fs::remove_file(path)?;
    }
    let listener = UnixListener::bind(path)?;
    fs::set_permissions(path, fs::Permissions::from_mode(0o600))?;
    Ok(listener)
}
