//! Answers one request: from a damped list, or by passing it on to Consul.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, StatusCode};
use http_body_util::{Either, Full};
use hyper::body::Incoming;

use super::callers::Callers;
use super::feed::{Page, Reading};
use super::news::Clock;
use super::peer::Peer;
use super::route::{self, ListRequest};
use crate::client::{Client, ErrorKind, RelayedBody};
use crate::config::Config;
use crate::model::Server;

/// How long a request waits for the server's first word on a list.
const FIRST_ANSWER: Duration = Duration::from_secs(8);
/// The agent's indexes are times in milliseconds, far above any of Consul's.
const LEAST_OWN_INDEX: u64 = 1_000_000_000_000;

type Request = http::Request<Incoming>;
type Response = http::Response<Either<Full<Bytes>, RelayedBody>>;

pub struct Responder {
    consul: Client,
    callers: Arc<Callers>,
    clock: Clock,
    nomad_services: bool,
    /// The agent can read more in Nomad than anyone can.
    has_nomad_rights: bool,
    /// The last request that was passed on did not reach Consul.
    is_cut_off: AtomicBool,
}

impl Responder {
    pub fn new(config: &Config, consul: Client, callers: Arc<Callers>, clock: Clock) -> Self {
        let nomad = crate::client::nomad_task::connection(&config.nomad);
        let credentials = [
            nomad.token.is_some(),
            nomad.token_file.is_some(),
            nomad.basic_auth.is_some(),
            nomad.tls.cert_file.is_some(),
        ];
        Self {
            consul,
            callers,
            clock,
            nomad_services: config.agent.as_ref().is_some_and(|agent| agent.nomad_services),
            has_nomad_rights: credentials.contains(&true),
            is_cut_off: AtomicBool::new(false),
        }
    }

    pub async fn respond(&self, mut request: Request, peer: &Peer) -> Response {
        if let Some(asked) =
            route::list_request(request.method(), request.uri(), request.headers(), self.nomad_services)
        {
            let is_nomads = asked.query.server() == Server::Nomad;
            if is_nomads && self.has_nomad_rights && !peer.is_privileged().await {
                let refusal =
                    "Nomad's services are read with the agent's own rights, so only root on this host gets them";
                return failure(StatusCode::FORBIDDEN, refusal);
            }
            match self.read_list(&asked).await {
                Ok(response) => return response,
                Err(cause) if is_nomads => return failure(StatusCode::BAD_GATEWAY, &cause),
                // Consul says for itself what is wrong. It would wait in vain for one of the agent's indexes.
                Err(_) if asked.index >= LEAST_OWN_INDEX => {
                    *request.uri_mut() = route::without_index(request.uri()).unwrap_or_default();
                }
                Err(_) => {}
            }
        }
        // Boxed, so that the many requests that wait on a list stay small.
        Box::pin(self.pass_on(request)).await
    }

    /// The error says why the list has no answer for this caller.
    async fn read_list(&self, asked: &ListRequest) -> Result<Response, String> {
        let reading = self.callers.open(asked)?;
        let mut page = first_answer(&reading).await;
        if page.body.is_some() && asked.index >= page.served.index {
            // As Consul does, so that requests which began together don't end together.
            let (wait, index) = (asked.wait + (asked.wait / 16).mul_f64(fastrand::f64()), page.served.index);
            page = reading.until(wait, |served| served.index != index).await;
        }
        if !reading.may_have(&page).await {
            page = first_answer(&reading).await;
        }
        let (Some(body), served) = (&page.body, &page.served) else {
            let cause = page.served.fault.as_ref().map_or("no answer yet", |(cause, _)| cause);
            return Err(format!("{}: {cause}", asked.query));
        };
        let away = served.fault.as_ref().map(|(_, since)| self.clock.now().saturating_sub(*since));
        let mut response = Response::new(Either::Left(Full::new(body.clone())));
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        headers.insert("x-consul-index", served.index.into());
        headers.insert("x-consul-knownleader", HeaderValue::from_static(if away.is_some() { "false" } else { "true" }));
        headers
            .insert("x-consul-lastcontact", away.unwrap_or_default().as_millis().try_into().unwrap_or(u64::MAX).into());
        Ok(response)
    }

    async fn pass_on(&self, request: Request) -> Response {
        match self.consul.relay(request).await {
            Ok(response) => {
                if self.is_cut_off.swap(false, Relaxed) {
                    tracing::info!(topic = "source", "requests reach Consul again");
                }
                response.map(Either::Right)
            }
            Err(error) if error.kind == ErrorKind::BadPath => failure(StatusCode::BAD_REQUEST, &error.to_string()),
            Err(error) => {
                if !self.is_cut_off.swap(true, Relaxed) {
                    tracing::warn!(topic = "source", "cannot pass requests on to Consul: {error}");
                }
                failure(StatusCode::BAD_GATEWAY, &format!("no answer from Consul: {error}"))
            }
        }
    }
}

async fn first_answer(reading: &Reading) -> Arc<Page> {
    reading.until(FIRST_ANSWER, |served| !served.is_pending).await
}

fn failure(status: StatusCode, cause: &str) -> Response {
    let mut response = Response::new(Either::Left(Full::from(format!("becalm agent: {cause}"))));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    response
}
