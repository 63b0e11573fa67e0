//! The agent's listener: where it may be, and its connections.

use std::convert::Infallible;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::sync::watch;

use super::peer::Peer;
use super::respond::Responder;
use crate::background::{self, OwnedTask, spawn_owned};
use crate::client::Client;
use crate::config::{Config, Fatal};
use crate::telemetry::status::socket::{Connection, Socket, SocketFile};

/// Longer than Go's clients keep an idle connection, so that they close it first and lose no request to it.
const IDLE: Duration = Duration::from_secs(120);
/// The most that a connection holds of a head or a body that its other end is slow to take.
const MAX_BUFFER: usize = 128 << 10;
/// How long the requests under way get at the end. Blocking queries are then cut, and their clients ask again.
const LAST_REQUESTS: Duration = Duration::from_secs(1);

/// A socket that has been found fit to serve at.
pub struct Door {
    socket: Socket,
    file: Option<SocketFile>,
    pub address: String,
}

pub struct Front {
    pub address: String,
    accepting: Option<(OwnedTask, Option<SocketFile>)>,
    /// Each connection holds a receiver, and is asked to end by a change.
    ending: watch::Sender<()>,
}

/// `passed` is systemd's socket, which takes the place of `--bind`.
pub fn open(config: &Config, passed: Option<socket2::Socket>, consul: &Client) -> Result<Door, Fatal> {
    let (socket, file) = match (passed, config.agent.as_ref().and_then(|agent| agent.bind.as_ref())) {
        (Some(passed), _) => {
            (Socket::adopt(passed).map_err(|error| Fatal::Failure(format!("systemd's socket: {error}")))?, None)
        }
        (None, Some(at)) => {
            Socket::bind(at).map_err(|error| Fatal::Failure(format!("cannot listen at {at}: {error}")))?
        }
        (None, None) => {
            return Err(Fatal::Mistake("give the agent an address, as in --bind 127.0.0.1:8510".to_owned()));
        }
    };
    let unknown = |error| Fatal::Failure(format!("cannot tell the agent's own address: {error}"));
    let upstream = &config.consul.connection;
    let upstream_path = upstream.address.as_deref().and_then(|address| address.strip_prefix("unix://"));
    let (address, is_private, is_circular) = match &socket {
        Socket::Tcp(socket) => {
            let own = socket.local_addr().map_err(unknown)?;
            if !own.ip().is_loopback() {
                tracing::warn!("whoever can reach {own} now reaches Consul as if from this host");
            }
            (own.to_string(), false, consul.leads_to(own))
        }
        Socket::Unix(socket) => {
            let own = socket.local_addr().map_err(unknown)?;
            let path = own.as_pathname().and_then(|path| path.canonicalize().ok());
            let mode = path.as_ref().and_then(|path| path.metadata().ok()).map(|about| about.permissions().mode());
            let is_circular = path.is_some() && path == upstream_path.and_then(|it| std::fs::canonicalize(it).ok());
            let address = path.map_or("a socket with no path".to_owned(), |path| path.display().to_string());
            (address, mode.is_some_and(|mode| mode & 0o002 == 0), is_circular)
        }
    };
    if is_circular {
        let message = format!("Consul's address is the agent's own, {address}; name the real one with --consul-addr");
        return Err(Fatal::Mistake(message));
    }
    let is_closed = |path| std::fs::metadata(path).is_ok_and(|about| about.permissions().mode() & 0o002 == 0);
    let lent = match upstream_path {
        Some(path) => is_closed(path).then_some("socket, which is closed to others,"),
        None => upstream.tls.cert_file.is_some().then_some("client certificate"),
    };
    match lent {
        Some(lent) if !is_private => Err(Fatal::Mistake(format!(
            "anyone on this host can reach {address}, and would get the use of Consul's {lent} through it; \
             bind a socket that is closed to others, as in --bind /run/becalm-agent/consul.sock"
        ))),
        _ => Ok(Door { socket, file, address }),
    }
}

impl Front {
    pub fn start(Door { socket, file, address }: Door, responder: Responder) -> Self {
        let (ending, responder) = (watch::Sender::new(()), Arc::new(responder));
        let for_connections = ending.clone();
        let accepting = spawn_owned(async move {
            loop {
                let connection = socket.accept().await;
                background::spawn(serve(connection, responder.clone(), for_connections.subscribe()));
            }
        });
        Self { address, accepting: Some((accepting, file)), ending }
    }

    pub fn connections(&self) -> usize {
        self.ending.receiver_count()
    }

    pub async fn close(&mut self) {
        self.accepting = None;
        self.ending.send_replace(());
        let _ = tokio::time::timeout(LAST_REQUESTS, self.ending.closed()).await;
    }
}

async fn serve(Connection { stream, peer }: Connection, responder: Arc<Responder>, mut ending: watch::Receiver<()>) {
    let peer = Arc::new(Peer::new(peer));
    let service = service_fn(move |request| {
        let (responder, peer) = (responder.clone(), peer.clone());
        // Boxed, so that an idle connection stays small.
        Box::pin(async move { Ok::<_, Infallible>(responder.respond(request, &peer).await) })
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(IDLE)
        .max_buf_size(MAX_BUFFER)
        .title_case_headers(true)
        .serve_connection(TokioIo::new(stream), service);
    tokio::pin!(connection);
    tokio::select! {
        _ = connection.as_mut() => return,
        _ = ending.changed() => connection.as_mut().graceful_shutdown(),
    }
    let _ = connection.await;
}
