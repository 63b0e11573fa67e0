//! Passes a request on to the server as it came, with none of the client's own credentials, limits or redirects.

use std::net::ToSocketAddrs;

use http::header::{CONNECTION, EXPECT, HOST, PROXY_AUTHENTICATE, PROXY_AUTHORIZATION, TE, TRANSFER_ENCODING, UPGRADE};
use http::uri::PathAndQuery;
use http::{HeaderMap, HeaderName};
use hyper::body::{Body, Incoming};
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;

use super::address::Place;
use super::endpoint::Endpoint;
use super::error::{Error, ErrorKind};
use super::message::Request;
use super::stream::RelayedBody;
use super::transport::Outgoing;

/// They concern one connection, and not the message.
const HOP_BY_HOP: [HeaderName; 9] = [
    CONNECTION,
    EXPECT,
    HOST,
    HeaderName::from_static("keep-alive"),
    PROXY_AUTHENTICATE,
    PROXY_AUTHORIZATION,
    TE,
    TRANSFER_ENCODING,
    UPGRADE,
];

pub(super) async fn relay(
    endpoint: &Endpoint,
    incoming: http::Request<Incoming>,
) -> Result<http::Response<RelayedBody>, Error> {
    let (head, body) = incoming.into_parts();
    let path = head.uri.path();
    // reqwest would resolve them, and so ask for another path than the caller did.
    let is_dots = |part: &str| matches!(&*percent_decode_str(part).decode_utf8_lossy(), "." | "..");
    if !path.starts_with('/') || path.split('/').any(is_dots) {
        return Err(Error::new(ErrorKind::BadPath, "a path may not hold \".\" or \"..\" between its slashes"));
    }
    let transport = endpoint.transport();
    let target = head.uri.path_and_query().map_or("/", PathAndQuery::as_str).replace('\\', "%5C");
    let mut request = Request::new(head.method, "");
    let has_body = !body.is_end_stream();
    request.blocking = !has_body && head.uri.query().is_some_and(|query| query.contains("index="));
    let outgoing = Outgoing {
        request: &request,
        target: format!("{}{target}", transport.route.address.prefix),
        headers: end_to_end(head.headers),
        upload: Mutex::new(has_body.then(|| reqwest::Body::wrap(body))),
    };
    endpoint.reload().await;
    let mut response = transport.exchange(&outgoing).await?.relayed();
    *response.headers_mut() = end_to_end(std::mem::take(response.headers_mut()));
    *response.version_mut() = http::Version::HTTP_11;
    Ok(response)
}

fn end_to_end(mut headers: HeaderMap) -> HeaderMap {
    let named = headers.get_all(CONNECTION).iter().filter_map(|value| value.to_str().ok());
    let named: Vec<HeaderName> =
        named.flat_map(|list| list.split(',')).filter_map(|it| it.trim().parse().ok()).collect();
    for name in named.into_iter().chain(HOP_BY_HOP) {
        headers.remove(name);
    }
    headers
}

/// Whether requests to the server would come to a listener at `own`. It looks the server's name up, and so blocks.
pub(super) fn leads_to(endpoint: &Endpoint, own: std::net::SocketAddr) -> bool {
    let Place::Tcp { host, port } = &endpoint.transport().route.address.place else { return false };
    let is_own = |it: std::net::SocketAddr| it.ip() == own.ip() || own.ip().is_unspecified() && it.ip().is_loopback();
    *port == own.port() && (&**host, *port).to_socket_addrs().is_ok_and(|mut found| found.any(is_own))
}
