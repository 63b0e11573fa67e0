//! One request to a cloud's metadata or identity service, which a login to Vault may need.

use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Limited};

use super::address::Address;
use super::error::Error;
use super::forward;
use super::route::Route;
use super::tls::Tls;
use crate::background::blocking;
use crate::config;

const TIMEOUT: Duration = Duration::from_secs(10);
const BODY_LIMIT: usize = 1 << 20;

/// Follows no redirect. The error names the host, and nothing else of the request.
pub async fn send(request: http::Request<Bytes>) -> Result<http::Response<Bytes>, String> {
    let (Some(scheme), Some(authority)) = (request.uri().scheme(), request.uri().authority()) else {
        return Err("an address of the cloud is not a URL".to_owned());
    };
    let address = Address::parse(&format!("{scheme}://{authority}"), true)?;
    let host = address.host().to_owned();
    // Only metadata services speak plain HTTP, and each answers for the machine that asks, so a proxy must not.
    let proxy = forward::choose(&address, |name| std::env::var(name).ok().filter(|_| address.tls))?;
    let is_tls = address.tls;
    let tls = blocking(move || Tls::new(is_tls.then_some(&config::Tls::default())));
    let tls = tls.await.map_err(|error| error.to_string())??;
    let route = Route::new(address, proxy, None);
    let exchange = async {
        let client = route.builder(tls.config(false))?.timeout(TIMEOUT).build();
        let client = client.map_err(|error| Error::unsendable(&error))?;
        let request = request.try_into().map_err(|error| Error::unsendable(&error))?;
        client.execute(request).await.map_err(|error| match error.is_connect() {
            true => Error::of_connect(&error, &route.first_hop().place),
            false => Error::of_exchange(&error),
        })
    };
    let response = exchange.await.map_err(|error| format!("{host}: {error}"))?;
    let (head, body) = http::Response::from(response).into_parts();
    let body = Limited::new(body, BODY_LIMIT).collect().await;
    let body = body.map_err(|_| format!("{host}: the answer was cut short or is too large"))?;
    Ok(http::Response::from_parts(head, body.to_bytes()))
}
