//! The HTTP client for Consul, Nomad and Vault.

mod address;
pub mod backoff;
pub mod cursor;
mod dial;
mod error;
mod fault;
mod forward;
mod http1;
mod http2;
mod message;
pub mod nomad_task;
mod pool;
#[cfg(test)]
mod tests;
mod tls;
mod token;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use base64::Engine;
use bytes::Bytes;
pub use http::Method;
use http::{HeaderMap, HeaderValue};
use tokio::time::{Instant, timeout};

use self::address::Address;
pub use self::error::{Error, ErrorKind};
pub use self::fault::Fault;
pub use self::message::{Request, Response};
use self::pool::{Link, Pool};
use crate::config::{Connection, Token, duration};
use crate::model::Server;

/// How long a body that has begun may take to end.
const BODY_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a body that has begun may pause.
const BODY_PAUSE: Duration = Duration::from_secs(5);
/// A new connection that ends sooner than this, with no answer, was never served.
const AT_ONCE: Duration = Duration::from_millis(500);
const MOST_REDIRECTS: usize = 3;
const USER_AGENT: &str = concat!("becalm/", env!("CARGO_PKG_VERSION"));

/// A client of one server. Clones share its connections.
#[derive(Clone)]
pub struct Client(Arc<Inner>);

struct Inner {
    address: Address,
    authority: String,
    proxy: Option<Address>,
    token_header: &'static str,
    tokens: token::Tokens,
    basic_auth: Option<Token>,
    user_agent: Option<String>,
    tls: Option<tls::Tls>,
    pool: Arc<Mutex<Pool>>,
    /// Held while dialling a connection that others may be able to share.
    dialling: tokio::sync::Mutex<()>,
}

/// A request as it goes on the wire.
struct Outgoing<'a> {
    request: &'a Request,
    target: String,
    authority: String,
    headers: Vec<(&'static str, HeaderValue)>,
    /// Set if the request is addressed to a proxy, and not sent through a tunnel.
    proxy: Option<&'a Address>,
}

/// An answer whose body is read as it arrives.
pub struct Stream {
    pub status: u16,
    pub headers: HeaderMap,
    body: Body,
    limit: usize,
    token: Option<Token>,
    /// The pool's era when the connection was taken. Unset for one that is not the pool's.
    era: Option<u32>,
    client: Client,
}

enum Body {
    One(http1::Body),
    Two(http2::Body),
}

/// Finds a mistake in the address, if one is set. It reads no file.
pub fn check_address(server: Server, connection: &Connection) -> Result<(), String> {
    let text = connection.address.as_deref().filter(|text| !text.trim().is_empty());
    text.map_or(Ok(()), |text| parse_address(server, text, connection).map(drop))
}

fn parse_address(server: Server, text: &str, connection: &Connection) -> Result<Address, String> {
    Address::parse(text, connection.tls.enabled).map_err(|cause| format!("the {server} address can't be used: {cause}"))
}

impl Client {
    /// Connects to nothing yet. The error is a mistake in the settings.
    pub fn new(server: Server, connection: &Connection) -> Result<Self, String> {
        let (usual, token_header) = match server {
            Server::Nomad => ("127.0.0.1:4646", "x-nomad-token"),
            Server::Vault => ("https://127.0.0.1:8200", "x-vault-token"),
            Server::Consul | Server::Local => ("127.0.0.1:8500", "x-consul-token"),
        };
        let text = connection.address.as_deref().filter(|text| !text.trim().is_empty()).unwrap_or(usual);
        let address = parse_address(server, text, connection)?;
        let tls = address.tls.then(|| tls::Tls::new(&connection.tls)).transpose();
        Ok(Self(Arc::new(Inner {
            authority: address.authority(),
            proxy: forward::choose(&address, |name| std::env::var(name).ok())?,
            token_header,
            user_agent: connection.user_agent.clone(),
            tokens: token::Tokens::new(connection),
            basic_auth: connection.basic_auth.as_ref().or(address.user.as_ref()).map(basic),
            tls: tls.map_err(|cause| format!("the {server} TLS settings can't be used: {cause}"))?,
            address,
            pool: Arc::default(),
            dialling: tokio::sync::Mutex::default(),
        })))
    }

    /// The token that a request would carry now. A token file is read each time.
    pub fn token(&self) -> Result<Option<Token>, Error> {
        self.0.tokens.current()
    }

    /// How many requests one connection carries at once.
    pub fn requests_per_connection(&self) -> usize {
        lock(&self.0.pool).width()
    }

    /// Keeps one connection open for requests that don't block, which then get through even when the server is full.
    pub fn keep_one_idle(&self, keep: bool) {
        lock(&self.0.pool).reserve = usize::from(keep);
    }

    /// Closes the idle connections beyond `keep`.
    pub fn trim(&self, keep: usize) {
        lock(&self.0.pool).trim(keep);
    }

    /// Sends a request and reads the whole answer, whatever its status. Dropping the call hangs up.
    pub async fn send(&self, request: &Request) -> Result<Response, Error> {
        self.stream(request).await?.finish().await
    }

    /// Sends a request and waits for the head of its answer.
    pub async fn stream(&self, request: &Request) -> Result<Stream, Error> {
        let token = request.token.clone().map_or_else(|| self.token(), Ok)?;
        let target = request.target(&self.0.address.prefix)?;
        let headers = self.headers(request, token.as_ref())?;
        let outgoing = Outgoing {
            request,
            target,
            authority: self.0.authority.clone(),
            headers,
            proxy: self.0.proxy.as_ref().filter(|_| !self.0.address.tls),
        };
        if self.0.tls.as_ref().is_some_and(tls::Tls::refresh) {
            lock(&self.0.pool).clear();
        }
        let answer = async {
            let stream = self.exchange(&outgoing).await?;
            if stream.redirect().is_some() { Box::pin(self.follow(stream, outgoing)).await } else { Ok(stream) }
        };
        let stream = timeout(request.timeout, answer).await.map_err(|_| match request.blocking {
            true => self.timed_out("a blocking query was never answered"),
            false => self.timed_out(&format!("no answer within {}", duration::display(request.timeout))),
        })??;
        Ok(Stream { token, ..stream })
    }

    fn headers(&self, request: &Request, token: Option<&Token>) -> Result<Vec<(&'static str, HeaderValue)>, Error> {
        let credentials = [(self.0.token_header, token), ("authorization", self.0.basic_auth.as_ref())];
        let credentials = credentials.into_iter().filter_map(|(name, value)| Some((name, value?.expose())));
        let given = request.headers.iter().map(|(name, value)| (*name, value.as_str()));
        let all = [("user-agent", self.0.user_agent.as_deref().unwrap_or(USER_AGENT))].into_iter().chain(credentials);
        let bad = |name| Error::new(ErrorKind::Unsendable, format!("the value for {name} holds a control character"));
        all.chain(given).map(|(name, value)| Ok((name, value.try_into().map_err(|_| bad(name))?))).collect()
    }

    /// The other connections are likely to be as dead as the one that was silent.
    fn timed_out(&self, message: &str) -> Error {
        lock(&self.0.pool).clear();
        Error::new(ErrorKind::Timeout, message)
    }

    async fn exchange(&self, outgoing: &Outgoing<'_>) -> Result<Stream, Error> {
        let (link, era) = {
            let mut pool = lock(&self.0.pool);
            (pool.take(outgoing.request.leave_reserve), Some(pool.era))
        };
        if let Some(link) = link {
            // The server may close an idle connection just as it is used. A blocking query is not repeated,
            // as its index may mean nothing to the server that answers next.
            let repeatable = outgoing.request.method == Method::GET && !outgoing.request.blocking;
            match self.exchange_on(link, outgoing, era).await {
                Err(error) if repeatable && error.kind == ErrorKind::Cut => {}
                outcome => return outcome,
            }
        }
        // Boxed, so that a request that waits doesn't carry the state of a handshake.
        let outcome = Box::pin(self.exchange_anew(outgoing, era)).await;
        lock(&self.0.pool).wary = outcome.is_err();
        outcome
    }

    async fn exchange_anew(&self, outgoing: &Outgoing<'_>, era: Option<u32>) -> Result<Stream, Error> {
        let turn_away = |error: Error| if error.kind == ErrorKind::Cut { Error::turned_away() } else { error };
        let link = Box::pin(self.connect()).await.map_err(turn_away)?;
        let opened = Instant::now();
        let outcome = self.exchange_on(link, outgoing, era).await;
        outcome.map_err(|error| if opened.elapsed() < AT_ONCE { turn_away(error) } else { error })
    }

    async fn connect(&self) -> Result<Link, Error> {
        let may_share = || self.0.tls.is_some() && lock(&self.0.pool).multiplexed != Some(false);
        let mut turn = None;
        if may_share() {
            turn = Some(self.0.dialling.lock().await).filter(|_| may_share());
            if let Some(link @ Link::Two(_)) = turn.as_ref().and_then(|_| lock(&self.0.pool).take(true)) {
                return Ok(link);
            }
        }
        let link = self.open(&self.0.address).await?;
        let mut pool = lock(&self.0.pool);
        pool.multiplexed = Some(matches!(link, Link::Two(_)));
        if let Link::Two(shared) = &link {
            pool.share(shared.clone());
        }
        drop(turn);
        Ok(link)
    }

    async fn open(&self, address: &Address) -> Result<Link, Error> {
        let wary = lock(&self.0.pool).wary;
        match dial::dial(address, self.0.proxy.as_ref(), self.0.tls.as_ref(), wary).await? {
            (io, false) => Ok(Link::One(io)),
            (io, true) => http2::Shared::start(io).await.map(Link::Two),
        }
    }

    async fn exchange_on(&self, link: Link, outgoing: &Outgoing<'_>, era: Option<u32>) -> Result<Stream, Error> {
        let (status, headers, body) = match link {
            Link::One(io) => http1::exchange(io, outgoing).await.map(|(s, h, body)| (s, h, Body::One(body)))?,
            Link::Two(shared) => {
                Box::pin(http2::exchange(shared, outgoing)).await.map(|(s, h, body)| (s, h, Body::Two(body)))?
            }
        };
        Ok(Stream { status, headers, body, limit: outgoing.request.limit, token: None, era, client: self.clone() })
    }

    /// Follows a standby's redirect, but only to a server that may see the token: the same host by the same
    /// scheme, or one that the operator's own CA vouches for.
    async fn follow(&self, mut stream: Stream, mut outgoing: Outgoing<'_>) -> Result<Stream, Error> {
        let refuse = |why: &str| Error::new(ErrorKind::Unsendable, format!("the server redirects {why}"));
        let (home, mut address) = (&self.0.address, self.0.address.clone());
        for _ in 0..MOST_REDIRECTS {
            let Some(location) = stream.redirect() else { break };
            let uri: http::Uri = location.parse().map_err(|_| refuse("to something that is not a URL"))?;
            if let (Some(scheme @ ("http" | "https")), Some(authority)) = (uri.scheme_str(), uri.authority()) {
                address = Address::parse(&format!("{scheme}://{authority}"), false).map_err(|why| refuse(&why))?;
                let vouched_for = self.0.tls.as_ref().is_some_and(tls::Tls::is_private);
                let same_host = address.host() == home.host() && !matches!(home.place, address::Place::Unix(_));
                if address.tls != home.tls || !(same_host || vouched_for) {
                    return Err(refuse(&format!("to {scheme}://{}, which is not given the token", address.place)));
                }
            } else if !location.starts_with('/') {
                return Err(refuse("to something that is not an HTTP URL"));
            }
            outgoing.target = uri.path_and_query().map_or("/", |target| target.as_str()).to_owned();
            outgoing.authority = address.authority();
            drop(stream);
            stream = self.exchange_on(self.open(&address).await?, &outgoing, None).await?;
        }
        if stream.redirect().is_some() { Err(refuse("again and again")) } else { Ok(stream) }
    }
}

/// The value of an authorization header for `user` or `user:password`.
fn basic(user: &Token) -> Token {
    let colon = if user.expose().contains(':') { "" } else { ":" };
    Token::new(format!("Basic {}", base64::prelude::BASE64_STANDARD.encode([user.expose(), colon].concat())))
}

impl Stream {
    /// A 301 is how Go tidies a path, which would answer for another key, so it is not followed.
    fn redirect(&self) -> Option<&str> {
        matches!(self.status, 307 | 308).then(|| self.headers.get("location")?.to_str().ok())?
    }

    /// The next piece of the body, or nothing at its end. It has no time or size limit, and can be dropped safely.
    pub async fn piece(&mut self) -> Result<Option<Bytes>, Error> {
        match &mut self.body {
            Body::One(body) => body.piece().await,
            Body::Two(body) => body.piece().await,
        }
    }

    /// Reads the rest of the body, within the request's limit.
    pub async fn finish(mut self) -> Result<Response, Error> {
        let (mut body, deadline) = (Vec::new(), Instant::now() + BODY_TIMEOUT);
        loop {
            let piece = tokio::time::timeout_at(deadline.min(Instant::now() + BODY_PAUSE), self.piece()).await;
            let Some(piece) = piece.map_err(|_| self.client.timed_out("the answer stopped halfway"))?? else { break };
            if body.len() + piece.len() > self.limit {
                let message = format!("the answer is larger than the limit of {} MiB", self.limit.div_ceil(1 << 20));
                return Err(Error::new(ErrorKind::TooLarge, message));
            }
            body.extend_from_slice(&piece);
        }
        if let (Body::One(rest), Some(era)) = (self.body, self.era)
            && let Some(io) = rest.into_idle()
        {
            Pool::put(&self.client.0.pool, io, era);
        }
        // A complaint gets logged, and some quote the token. A very short token would match ordinary words.
        if let Some(token) = self.token.filter(|token| self.status >= 400 && token.expose().len() >= 6) {
            body = String::from_utf8_lossy(&body).replace(token.expose(), "(token)").into();
        }
        Ok(Response { status: self.status, headers: self.headers, body: body.into() })
    }
}

/// These locks guard plain data on one thread, and are never held across an `await`.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
