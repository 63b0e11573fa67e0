//! Which redirects are followed. reqwest's own rule would hand the token to any host.

use super::address::{Address, Place};
use super::error::{Error, ErrorKind};
use super::stream::Stream;

pub(super) const MOST_REDIRECTS: usize = 3;

/// A 301 is how Go tidies a path, which would answer for another key, so it is not followed.
pub(super) fn location(answer: &Stream) -> Option<&str> {
    matches!(answer.status, 307 | 308).then(|| answer.headers.get("location")?.to_str().ok())?
}

pub(super) fn refuse(why: &str) -> Error {
    Error::new(ErrorKind::Unsendable, format!("the server redirects {why}"))
}

/// Where a standby sends the request: a new server if it names one, and the path and query. That server must be one
/// that may see the token: the same host by the same scheme, or one that the operator's own CA will vouch for.
pub(super) fn resolve(location: &str, home: &Address, own_ca: bool) -> Result<(Option<Address>, String), Error> {
    let uri: http::Uri = location.parse().map_err(|_| refuse("to something that is not a URL"))?;
    let target = uri.path_and_query().map_or("/", |target| target.as_str()).to_owned();
    match (uri.scheme_str(), uri.authority()) {
        (Some(scheme @ ("http" | "https")), Some(authority)) => {
            let address = Address::parse(&format!("{scheme}://{authority}"), false).map_err(|why| refuse(&why))?;
            let same_host = address.host() == home.host() && !matches!(home.place, Place::Unix(_));
            if address.tls != home.tls || !(same_host || own_ca) {
                return Err(refuse(&format!("to {scheme}://{}, which is not given the token", address.place)));
            }
            Ok((Some(address), target))
        }
        _ if location.starts_with('/') => Ok((None, target)),
        _ => Err(refuse("to something that is not an HTTP URL")),
    }
}
