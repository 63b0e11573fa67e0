//! Opens a connection.

use std::io;
use std::time::Duration;

use nix::errno::Errno;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio::time::timeout;

use super::address::{Address, Place};
use super::error::describe_io;
use super::tls::Tls;
use super::{Error, ErrorKind, http1};

/// The kernel tries a lost SYN again after 1 s and 3 s, then not until 7 s. A new attempt does better than that.
const CONNECT_TIMEOUT: Duration = Duration::from_millis(3500);
/// Some servers wait for the client to speak.
const GREETING_TIMEOUT: Duration = Duration::from_millis(500);

pub(super) trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

pub(super) type Io = Box<dyn Duplex>;

/// A connection, and whether the server chose HTTP/2 for it.
///
/// TLS 1.3 rejects a client certificate only after the handshake, and the HTTP/2 layer loses the reason.
/// A `wary` dial therefore lets the server speak first.
pub(super) async fn dial(
    address: &Address,
    proxy: Option<&Address>,
    tls: Option<&Tls>,
    wary: bool,
) -> Result<(Io, bool), Error> {
    let mut io = open(&proxy.unwrap_or(address).place).await?;
    let Some(tls) = tls.filter(|_| address.tls) else { return Ok((io, false)) };
    if let Some(proxy) = proxy {
        io = http1::tunnel(io, proxy, &address.place).await?;
    }
    let name = tls.name_for(address.host()).map_err(|cause| Error::new(ErrorKind::Unsendable, cause))?;
    let stream = tokio_rustls::TlsConnector::from(tls.config()).connect(name, io).await;
    let mut stream = stream.map_err(|error| Error::from_io(&error))?;
    let http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
    if wary
        && http2
        && let Ok(Err(error)) = timeout(GREETING_TIMEOUT, stream.fill_buf()).await
    {
        return Err(Error::from_io(&error));
    }
    Ok((Box::new(stream), http2))
}

async fn open(place: &Place) -> Result<Io, Error> {
    let opened = match place {
        Place::Tcp { host, port } => open_tcp(host, *port).await.map(|stream| Box::new(stream) as Io),
        Place::Unix(path) => UnixStream::connect(path).await.map(|stream| Box::new(stream) as Io),
    };
    opened.map_err(|error| {
        let kind = match error.raw_os_error().map(Errno::from_raw) {
            Some(Errno::EMFILE | Errno::ENFILE | Errno::EAGAIN | Errno::ECONNRESET) => ErrorKind::TurnedAway,
            _ => ErrorKind::Connect,
        };
        Error::new(kind, format!("cannot connect to {place}: {}", describe_io(&error)))
    })
}

/// The name is looked up for each connection, so a server that moves is followed.
async fn open_tcp(host: &str, port: u16) -> io::Result<TcpStream> {
    let mut failure = io::Error::other("the name has no address");
    for address in tokio::net::lookup_host((host, port)).await? {
        match timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await {
            Ok(Ok(stream)) => {
                // A blocking query is silent, so only probes show that its server's host has gone or rebooted.
                let (idle, interval) = (Duration::from_secs(4), Duration::from_secs(2));
                let probes = socket2::TcpKeepalive::new().with_time(idle).with_interval(interval).with_retries(5);
                // Neither option is needed for a right answer.
                let _ = socket2::SockRef::from(&stream).set_tcp_keepalive(&probes);
                let _ = stream.set_nodelay(true);
                return Ok(stream);
            }
            Ok(Err(error)) => failure = error,
            Err(_) => failure = io::ErrorKind::TimedOut.into(),
        }
    }
    Err(failure)
}
