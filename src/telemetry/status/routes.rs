//! The read-only routes.

use http::header::{ALLOW, CONTENT_TYPE};
use http::{HeaderValue, Method, StatusCode};
use tokio::sync::oneshot;

use super::history::History;
use super::listener::{Listener, Request, Response};
use super::metrics;
use crate::config::Listen;
use crate::engine::status::Status;

/// What the listener needs from the loop.
pub enum Question {
    IsReady(oneshot::Sender<bool>),
    Everything(oneshot::Sender<(Status, History)>),
}

pub struct Server {
    _listener: Listener,
}

impl Server {
    pub fn start(listen: &Listen, ask: impl Fn(Question) + Clone + Send + Sync + 'static) -> Result<Self, String> {
        let started = Listener::start(listen, move |request| respond(request, ask.clone()));
        Ok(Self { _listener: started.map_err(|error| format!("cannot listen at {listen}: {error}"))? })
    }
}

async fn respond(request: Request, ask: impl Fn(Question)) -> Response {
    let mut response = match *request.method() {
        Method::GET | Method::HEAD => {
            get(request.uri().path(), &ask).await.unwrap_or_else(|| text(StatusCode::SERVICE_UNAVAILABLE, "stopping"))
        }
        _ => text(StatusCode::METHOD_NOT_ALLOWED, "this is read-only; use GET"),
    };
    response.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
    response
}

/// `None` if the loop has ended.
async fn get(path: &str, ask: &impl Fn(Question)) -> Option<Response> {
    let make: Box<dyn FnOnce(Status, History) -> Response + Send> =
        match (path, path.strip_prefix("/why/").map(str::parse)) {
            ("/healthz" | "/readyz", _) => {
                let (reply, ready) = oneshot::channel();
                ask(Question::IsReady(reply));
                return Some(match ready.await.ok()? || path == "/healthz" {
                    true => text(StatusCode::OK, "ok"),
                    false => text(StatusCode::SERVICE_UNAVAILABLE, "not ready"),
                });
            }
            ("/status", _) => Box::new(|status, _| json(&status)),
            ("/metrics", _) => Box::new(|status, history| {
                response(StatusCode::OK, metrics::CONTENT_TYPE, metrics::page(&status, &history.counts))
            }),
            ("/why", _) => Box::new(|_, history| json(&history.why(None))),
            (_, Some(Ok(number))) => Box::new(move |_, history| match history.why(Some(number)) {
                why if why.generations.is_empty() => {
                    text(StatusCode::NOT_FOUND, &format!("generation {number} is not among the recent ones"))
                }
                why => json(&why),
            }),
            _ => return Some(text(StatusCode::NOT_FOUND, "try /status, /why, /why/N, /metrics, /healthz or /readyz")),
        };
    let (reply, everything) = oneshot::channel();
    ask(Question::Everything(reply));
    let (status, history) = everything.await.ok()?;
    tokio::task::spawn_blocking(move || make(status, history)).await.ok()
}

fn text(status: StatusCode, line: &str) -> Response {
    response(status, "text/plain; charset=utf-8", format!("{line}\n"))
}

fn json(value: &impl serde::Serialize) -> Response {
    response(StatusCode::OK, "application/json", serde_json::to_string_pretty(value).unwrap_or_default() + "\n")
}

fn response(status: StatusCode, content_type: &'static str, body: String) -> Response {
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
