//! One server's address and credentials, and what each request to it is given.

use std::sync::Arc;
use std::time::Instant;

use http::{HeaderMap, HeaderValue, Method};
use parking_lot::Mutex;
use tokio::time::timeout;

use super::address::Address;
use super::error::{Error, ErrorKind};
use super::message::Request;
use super::route::Route;
use super::stream::Stream;
use super::tls::Tls;
use super::token::{Tokens, basic};
use super::transport::{Outgoing, Transport};
use super::{forward, redirect};
use crate::background::blocking;
use crate::config::{Connection, Token, duration};
use crate::model::Server;

const USER_AGENT: &str = concat!("becalm/", env!("CARGO_PKG_VERSION"));

#[derive(Clone)]
pub(super) struct Endpoint(Arc<Inner>);

struct Inner {
    transport: Transport,
    token_header: &'static str,
    tokens: Tokens,
    basic_auth: Option<Token>,
    user_agent: Option<String>,
    /// When the last reading of the token and TLS files began. Locked during one.
    reloaded: Arc<tokio::sync::Mutex<Option<Instant>>>,
}

/// Finds a mistake in the address, if one is set. It reads no file.
pub fn check_address(server: Server, connection: &Connection) -> Result<(), String> {
    let text = connection.address.as_deref().filter(|text| !text.trim().is_empty());
    text.map_or(Ok(()), |text| parse_address(server, text, connection).map(drop))
}

fn parse_address(server: Server, text: &str, connection: &Connection) -> Result<Address, String> {
    Address::parse(text, connection.tls.enabled).map_err(|cause| format!("the {server} address can't be used: {cause}"))
}

impl Endpoint {
    pub fn new(server: Server, connection: &Connection) -> Result<Self, String> {
        let (usual, token_header) = match server {
            Server::Nomad => ("127.0.0.1:4646", "x-nomad-token"),
            Server::Vault => ("https://127.0.0.1:8200", "x-vault-token"),
            Server::Consul | Server::Local => ("127.0.0.1:8500", "x-consul-token"),
        };
        let text = connection.address.as_deref().filter(|text| !text.trim().is_empty()).unwrap_or(usual);
        let address = parse_address(server, text, connection)?;
        let proxy = forward::choose(&address, |name| std::env::var(name).ok().filter(|_| server != Server::Local))?;
        let tls = Tls::new(address.tls.then_some(&connection.tls))
            .map_err(|cause| format!("the {server} TLS settings can't be used: {cause}"))?;
        Ok(Self(Arc::new(Inner {
            token_header,
            user_agent: connection.user_agent.clone(),
            tokens: Tokens::new(connection),
            basic_auth: connection.basic_auth.as_ref().or(address.user.as_ref()).map(basic),
            transport: Transport::new(Route::new(address, proxy, tls.host_name()), Arc::new(tls)),
            reloaded: Arc::default(),
        })))
    }

    pub async fn current_token(&self) -> Result<Option<Token>, Error> {
        self.reload().await;
        self.0.tokens.current()
    }

    pub fn transport(&self) -> &Transport {
        &self.0.transport
    }

    pub fn trim(&self, keep: usize) {
        self.0.transport.channels.lock().trim(keep);
    }

    /// `token` is set to send that one, or none, in place of the endpoint's own.
    pub async fn stream(&self, request: &Request, token: Option<Option<Token>>) -> Result<Stream, Error> {
        timeout(request.timeout, self.exchange(request, token)).await.unwrap_or_else(|_| {
            // The other connections are likely to be as dead as the one that was silent.
            self.0.transport.channels.lock().clear();
            self.0.transport.route.prefer(None);
            Err(match request.blocking {
                true => Error::new(ErrorKind::Timeout, "a blocking query was never answered"),
                false => {
                    Error::new(ErrorKind::Timeout, format!("no answer within {}", duration::display(request.timeout)))
                }
            })
        })
    }

    async fn exchange(&self, request: &Request, token: Option<Option<Token>>) -> Result<Stream, Error> {
        let current = self.current_token().await;
        let token = token.map_or(current, Ok)?;
        let target = request.target(&self.0.transport.route.address.prefix)?;
        let headers = self.headers(request, token.as_ref())?;
        let mut outgoing = Outgoing { request, target, headers, upload: Mutex::default() };
        let mut stream = self.0.transport.exchange(&outgoing).await?;
        if redirect::location(&stream).is_some() {
            // Boxed, as is whatever else is rare, so that the many requests that only wait stay small.
            stream = Box::pin(self.follow(stream, &mut outgoing)).await?;
        }
        (stream.token, stream.limit) = (token, request.limit);
        Ok(stream)
    }

    /// Takes up a changed token file or TLS files, off the loop's thread. Calls that come together share one reading.
    pub async fn reload(&self) {
        if !(self.0.tokens.has_file() || self.0.transport.tls.has_files()) {
            return;
        }
        let (called, inner) = (Instant::now(), self.0.clone());
        let mut reloaded = Box::pin(self.0.reloaded.clone().lock_owned()).await;
        if *reloaded <= Some(called) {
            let read = move || {
                *reloaded = Some(Instant::now());
                inner.tokens.reload();
                if inner.transport.tls.reload() {
                    inner.transport.channels.lock().clear();
                }
                drop(reloaded);
            };
            // It fails only when the runtime is ending.
            let _ = blocking(read).await;
        }
    }

    fn headers(&self, request: &Request, token: Option<&Token>) -> Result<HeaderMap, Error> {
        let credentials = [(self.0.token_header, token), ("authorization", self.0.basic_auth.as_ref())];
        let credentials = credentials.into_iter().filter_map(|(name, value)| Some((name, value?.expose())));
        let given = request.headers.iter().map(|(name, value)| (*name, value.as_str()));
        let agent = ("user-agent", self.0.user_agent.as_deref().unwrap_or(USER_AGENT));
        let length = (request.method != Method::GET && request.body.is_empty()).then_some(("content-length", "0"));
        let mut headers = HeaderMap::new();
        for (name, value) in [agent].into_iter().chain(credentials).chain(given).chain(length) {
            let bad = |_| Error::new(ErrorKind::Unsendable, format!("the value for {name} holds a control character"));
            headers.append(name, HeaderValue::try_from(value).map_err(bad)?);
        }
        Ok(headers)
    }

    /// Each hop has a connection of its own, which is not kept.
    async fn follow(&self, mut stream: Stream, outgoing: &mut Outgoing<'_>) -> Result<Stream, Error> {
        let Transport { route: home, tls, .. } = &self.0.transport;
        let mut address = home.address.clone();
        for _ in 0..redirect::MOST_REDIRECTS {
            let Some(location) = redirect::location(&stream) else { break };
            let (elsewhere, target) = redirect::resolve(location, &home.address, tls.is_private())?;
            (address, outgoing.target) = (elsewhere.unwrap_or(address), target);
            drop(stream);
            let route = Route::new(address.clone(), home.proxy.clone(), tls.host_name());
            stream = Transport::new(route, tls.clone()).exchange(outgoing).await?;
        }
        if redirect::location(&stream).is_some() { Err(redirect::refuse("again and again")) } else { Ok(stream) }
    }
}
