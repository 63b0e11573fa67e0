//! An HTTP listener on hyper. It answers one request a connection, and holds few clients, none for long.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use nix::sys::resource::{Resource, getrlimit};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};

use super::socket::{Connection, Remote, Socket, SocketFile};
use crate::background;
use crate::config::Listen;

const MAX_CLIENTS: u64 = 32;
const MAX_HEAD: usize = 16 << 10;
/// When every place is taken, a client that has sent no request for this long gives its place to the next.
const EVICT_AFTER: Duration = Duration::from_millis(25);
const HEAD_TIMEOUT: Duration = Duration::from_secs(2);
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(12);

pub type Request = http::Request<Incoming>;
pub type Response = http::Response<Full<Bytes>>;

/// Stops accepting, and removes its socket, when dropped.
pub struct Listener {
    accepting: JoinHandle<()>,
    _file: Option<SocketFile>,
}

struct Peer {
    accepted: Instant,
    has_asked: Arc<AtomicBool>,
    task: JoinHandle<()>,
}

impl Listener {
    /// On a unix socket, each request has the peer's `UCred` among its extensions.
    pub fn start<F>(at: &Listen, handle: impl Fn(Request) -> F + Clone + Send + 'static) -> io::Result<Self>
    where
        F: Future<Output = Response> + Send + 'static,
    {
        let (socket, file) = Socket::bind(at)?;
        Ok(Self { accepting: background::spawn(accept(socket, handle)), _file: file })
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.accepting.abort();
    }
}

async fn accept<F>(socket: Socket, handle: impl Fn(Request) -> F + Clone + Send + 'static)
where
    F: Future<Output = Response> + Send + 'static,
{
    let descriptors = getrlimit(Resource::RLIMIT_NOFILE).map_or(u64::MAX, |(soft, _)| soft);
    let places = (descriptors / 32).clamp(2, MAX_CLIENTS) as usize;
    let mut clients = Vec::new();
    loop {
        make_room(&mut clients, places).await;
        let Connection { stream, peer } = socket.accept().await;
        let has_asked = Arc::new(AtomicBool::new(false));
        let (handle, asked) = (handle.clone(), has_asked.clone());
        let service = service_fn(move |mut request: Request| {
            asked.store(true, Ordering::Relaxed);
            if let Remote::Unix(Some(peer)) = peer {
                request.extensions_mut().insert(peer);
            }
            let response = handle(request);
            async { Ok::<_, Infallible>(response.await) }
        });
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEAD_TIMEOUT)
            .max_buf_size(MAX_HEAD)
            .keep_alive(false)
            .half_close(true)
            .title_case_headers(true)
            .serve_connection(TokioIo::new(stream), service);
        let task = background::spawn(async { _ = timeout(CONNECTION_TIMEOUT, connection).await });
        clients.push(Peer { accepted: Instant::now(), has_asked, task });
    }
}

/// Returns once there are fewer clients than places. `clients` is oldest first.
async fn make_room(clients: &mut Vec<Peer>, places: usize) {
    loop {
        clients.retain(|client| !client.task.is_finished());
        if clients.len() < places {
            return;
        }
        // Lets each client read what has arrived, before it is judged idle.
        tokio::task::yield_now().await;
        let is_idle = |it: &Peer| !it.has_asked.load(Ordering::Relaxed) && it.accepted.elapsed() >= EVICT_AFTER;
        match clients.iter().position(is_idle) {
            Some(idle) => clients.remove(idle).task.abort(),
            None => sleep(EVICT_AFTER / 5).await,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::os::unix::net::UnixStream;

    use tokio::net::unix::UCred;

    use super::*;

    #[tokio::test]
    async fn idle_clients_give_way_to_one_that_asks() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("socket");
        let peer = |request: Request| async move {
            Response::new(request.extensions().get::<UCred>().unwrap().pid().unwrap().to_string().into())
        };
        let _listener = Listener::start(&Listen::Unix(path.clone()), peer).unwrap();
        let clients = move || {
            let mut clients: Vec<_> = (0..121).map(|_| UnixStream::connect(&path).unwrap()).collect();
            let (mut last, mut answer) = (clients.pop().unwrap(), String::new());
            clients.iter().step_by(2).for_each(|mut client| _ = client.write_all(b"GET / HT"));
            last.write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
            last.read_to_string(&mut answer).unwrap();
            let is_open = |mut client: &UnixStream| {
                client.set_nonblocking(true).unwrap();
                client.read(&mut [0]).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
            };
            (answer, clients.iter().filter(|client| is_open(client)).count())
        };
        let (answer, open) = tokio::task::spawn_blocking(clients).await.unwrap();
        assert!(answer.ends_with(&format!("\r\n\r\n{}", std::process::id())), "{answer}");
        assert!(open <= MAX_CLIENTS as usize, "{open} idle clients hold a descriptor");
    }

    #[tokio::test(start_paused = true)]
    async fn the_oldest_idle_client_is_evicted_long_before_its_timeout_and_a_busy_one_never() {
        let start = Instant::now();
        let client = |has_asked| Peer {
            accepted: start,
            has_asked: Arc::new(AtomicBool::new(has_asked)),
            task: tokio::spawn(std::future::pending()),
        };
        let mut clients = vec![client(true), client(false), client(false)];
        let kept = [clients[0].task.id(), clients[2].task.id()];
        make_room(&mut clients, 3).await;
        assert_eq!(clients.iter().map(|client| client.task.id()).collect::<Vec<_>>(), kept);
        assert!((EVICT_AFTER..2 * EVICT_AFTER).contains(&start.elapsed()));
    }
}
