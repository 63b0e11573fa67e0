//! The listener. It is read-only, answers one request a connection, and holds no client for long.

use std::fs;
use std::io;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, UnixListener};
use tokio::sync::{Semaphore, oneshot};

use super::{History, metrics};
use crate::config::Listen;
use crate::engine::status::Status;

const MAX_CLIENTS: usize = 32;
const MAX_REQUEST: u64 = 16 << 10;
const TO_ASK: Duration = Duration::from_secs(2);
const TO_READ: Duration = Duration::from_secs(10);
const TEXT: &str = "text/plain; charset=utf-8";

/// What the listener needs from the loop.
pub enum Question {
    IsReady(oneshot::Sender<bool>),
    Everything(oneshot::Sender<(Status, History)>),
}

type Asker = Arc<dyn Fn(Question) + Send + Sync>;

/// Removes its socket when dropped.
pub struct Server {
    socket: Option<PathBuf>,
}

enum Listener {
    Tcp(TcpListener),
    Unix(UnixListener),
}

trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

struct Response {
    status: &'static str,
    kind: &'static str,
    body: String,
}

impl Server {
    pub fn start(listen: &Listen, ask: impl Fn(Question) + Send + Sync + 'static) -> Result<Self, String> {
        let (listener, socket) = match listen {
            Listen::Tcp(address) => (bind_tcp(address).map(Listener::Tcp), None),
            Listen::Unix(path) => (bind_unix(path).map(Listener::Unix), Some(path.clone())),
        };
        tokio::spawn(accept(listener.map_err(|error| format!("cannot listen at {listen}: {error}"))?, Arc::new(ask)));
        Ok(Self { socket })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.socket.iter().for_each(|path| _ = fs::remove_file(path));
    }
}

fn bind_tcp(address: &str) -> io::Result<TcpListener> {
    let listener = std::net::TcpListener::bind(address)?;
    listener.set_nonblocking(true)?;
    TcpListener::from_std(listener)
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

async fn accept(listener: Listener, ask: Asker) {
    let room = Arc::new(Semaphore::new(MAX_CLIENTS));
    while let Ok(seat) = Arc::clone(&room).acquire_owned().await {
        let stream: io::Result<Box<dyn Stream>> = match &listener {
            Listener::Tcp(listener) => listener.accept().await.map(|(stream, _)| Box::new(stream) as _),
            Listener::Unix(listener) => listener.accept().await.map(|(stream, _)| Box::new(stream) as _),
        };
        let Ok(stream) = stream else {
            // Out of descriptors, most likely.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let ask = Arc::clone(&ask);
        tokio::spawn(async move {
            let _ = tokio::time::timeout(TO_ASK + TO_READ, converse(stream, &ask)).await;
            drop(seat);
        });
    }
}

async fn converse(mut stream: Box<dyn Stream>, ask: &Asker) -> io::Result<()> {
    let request = tokio::time::timeout(TO_ASK, read_request(&mut stream)).await??;
    let Response { status, kind, body } = match &request {
        Some((method, path)) if method == "GET" || method == "HEAD" => {
            route(path, ask).await.unwrap_or_else(|| Response::text("503 Service Unavailable", "stopping"))
        }
        Some(_) => Response::text("405 Method Not Allowed", "this is read-only; use GET"),
        None => Response::text("400 Bad Request", "this is not an HTTP request"),
    };
    let length = body.len();
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Type: {kind}\r\nContent-Length: {length}\r\nAllow: GET, HEAD\r\nConnection: close\r\n\r\n"
    );
    let body = if request.is_some_and(|(method, _)| method == "HEAD") { "" } else { &body };
    stream.write_all((head + body).as_bytes()).await?;
    stream.shutdown().await
}

/// The method, and the path without its query. `None` if it makes no sense.
async fn read_request(stream: &mut Box<dyn Stream>) -> io::Result<Option<(String, String)>> {
    let (mut bytes, mut stream) = (Vec::with_capacity(512), stream.take(MAX_REQUEST));
    while stream.read_buf(&mut bytes).await? > 0 {
        let mut headers = [httparse::EMPTY_HEADER; 100];
        let mut request = httparse::Request::new(&mut headers);
        match request.parse(&bytes) {
            Ok(httparse::Status::Partial) => {}
            Ok(httparse::Status::Complete(_)) => {
                let path = request.path.and_then(|path| path.split('?').next());
                return Ok(request.method.map(str::to_owned).zip(path.map(str::to_owned)));
            }
            Err(_) => break,
        }
    }
    Ok(None)
}

async fn route(path: &str, ask: &Asker) -> Option<Response> {
    let make: Box<dyn FnOnce(Status, History) -> Response + Send> =
        match (path, path.strip_prefix("/why/").map(str::parse)) {
            ("/healthz" | "/readyz", _) => {
                let (reply, ready) = oneshot::channel();
                ask(Question::IsReady(reply));
                let is_well = ready.await.ok()? || path == "/healthz";
                return Some(if is_well {
                    Response::text("200 OK", "ok")
                } else {
                    Response::text("503 Service Unavailable", "not ready")
                });
            }
            ("/status", _) => Box::new(|status, _| Response::json(&status)),
            ("/metrics", _) => Box::new(|status, history| Response {
                status: "200 OK",
                kind: metrics::CONTENT_TYPE,
                body: metrics::page(&status, &history.counts),
            }),
            ("/why", _) => Box::new(|_, history| Response::json(&history.why(None))),
            (_, Some(Ok(number))) => Box::new(move |_, history| match history.why(Some(number)) {
                why if why.generations.is_empty() => {
                    Response::text("404 Not Found", &format!("generation {number} is not among the recent ones"))
                }
                why => Response::json(&why),
            }),
            _ => {
                return Some(Response::text(
                    "404 Not Found",
                    "try /status, /why, /why/N, /metrics, /healthz or /readyz",
                ));
            }
        };
    let (reply, everything) = oneshot::channel();
    ask(Question::Everything(reply));
    let (status, history) = everything.await.ok()?;
    tokio::task::spawn_blocking(move || make(status, history)).await.ok()
}

impl Response {
    fn text(status: &'static str, line: &str) -> Self {
        Self { status, kind: TEXT, body: format!("{line}\n") }
    }

    fn json(value: &impl serde::Serialize) -> Self {
        let body = serde_json::to_string_pretty(value).unwrap_or_default() + "\n";
        Self { status: "200 OK", kind: "application/json", body }
    }
}
