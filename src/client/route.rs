//! How reqwest is set up to reach one address.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use reqwest::dns::Resolve;
use reqwest::{ClientBuilder, Proxy};

use super::address::{Address, Place};
use super::error::{Error, ErrorKind};
use super::resolver::Resolver;
use super::token::basic;

/// The kernel tries a lost SYN again after 1 s and 3 s, then not until 7 s. A new attempt does better than that.
const CONNECT_TIMEOUT: Duration = Duration::from_millis(3500);
/// Covers a lookup that waits 5 s for a dead name server. A name's addresses are tried in turn, for equal shares of it.
const CONNECT_BY_NAME_TIMEOUT: Duration = Duration::from_millis(6500);

pub(super) struct Route {
    pub address: Address,
    pub proxy: Option<Address>,
    /// The scheme, host and port of each URL.
    pub origin: String,
    resolver: Arc<Resolver>,
}

impl Route {
    /// `server_name` is the name to ask for in the TLS handshake.
    pub fn new(address: Address, proxy: Option<Address>, server_name: Option<&str>) -> Self {
        // reqwest takes that name from the URL, which also can't hold the zone of an IPv6 address.
        let alias = server_name.or(address.host().contains('%').then_some("localhost")).filter(|_| proxy.is_none());
        let authority = match (&address.place, alias) {
            (Place::Unix(_), _) => address.host().to_owned(),
            (Place::Tcp { port, .. }, Some(alias)) => format!("{alias}:{port}"),
            (place, None) => place.to_string(),
        };
        let alias = (alias.unwrap_or_default().to_owned(), address.host().to_owned());
        let resolver = Arc::new(Resolver::new(alias));
        Self { origin: format!("{}://{authority}", address.scheme()), address, proxy, resolver }
    }

    /// What is connected to: the proxy, or else the server.
    pub fn first_hop(&self) -> &Address {
        self.proxy.as_ref().unwrap_or(&self.address)
    }

    pub fn prefer(&self, peer: Option<IpAddr>) {
        self.resolver.prefer(peer);
    }

    /// For a client that keeps one connection until it is dropped, and neither repeats nor redirects a request.
    pub fn builder(&self, tls: rustls::ClientConfig) -> Result<ClientBuilder, Error> {
        let by_name = self.first_hop().host().parse::<IpAddr>().is_err();
        let builder = ClientBuilder::new()
            .tls_backend_preconfigured(tls)
            .dns_resolver(self.resolver.clone() as Arc<dyn Resolve>)
            .connect_timeout(if by_name { CONNECT_BY_NAME_TIMEOUT } else { CONNECT_TIMEOUT })
            .pool_max_idle_per_host(1)
            .pool_idle_timeout(None)
            .redirect(reqwest::redirect::Policy::none())
            .retry(reqwest::retry::never().max_retries_per_request(0))
            // A blocking query is silent, so only probes show that its server's host has gone or rebooted.
            .tcp_keepalive(Duration::from_secs(4))
            .tcp_keepalive_interval(Duration::from_secs(2))
            .tcp_user_timeout(Duration::from_secs(14))
            .http2_max_header_list_size(64 << 10)
            .no_proxy();
        Ok(match (&self.address.place, &self.proxy) {
            (Place::Unix(path), _) => builder.unix_socket(path.as_path()),
            (_, None) => builder,
            (_, Some(Address { place, user, .. })) => {
                let unusable = || Error::new(ErrorKind::Unsendable, format!("the proxy {place} can't be used"));
                let proxy = Proxy::all(format!("http://{place}")).map_err(|_| unusable())?;
                builder.proxy(match user {
                    Some(user) => proxy.custom_http_auth(basic(user).expose().parse().map_err(|_| unusable())?),
                    None => proxy,
                })
            }
        })
    }
}
