//! The routes of both listeners.

use std::{fs, io};

use http::header::{ALLOW, CONTENT_TYPE};
use http::{HeaderValue, Method, StatusCode};
use http_body_util::{BodyExt, Limited};
use nix::unistd::{User, geteuid};
use tokio::net::unix::UCred;
use tokio::sync::oneshot;

use super::control::{ControlCall, ControlReply, Plans};
use super::history::History;
use super::listener::{Listener, Request, Response};
use super::metrics;
use crate::background::blocking;
use crate::config::Listen;
use crate::engine::status::{Detail, Status};
use crate::telemetry::health::HealthHistory;

const MAX_CALL: usize = 64 << 10;

/// What a listener needs from the loop.
pub enum Question {
    IsReady(oneshot::Sender<bool>),
    Everything(Detail, oneshot::Sender<(Status, History)>),
    Health(oneshot::Sender<HealthHistory>),
    Call { call: ControlCall, by: String, reply: oneshot::Sender<Result<ControlReply, String>> },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ListenerAccess {
    /// For anyone who can connect, so it shows no values.
    ReadOnly,
    /// Commands too, but for becalm's user and root alone.
    Control,
}

pub fn serve(
    at: &Listen,
    access: ListenerAccess,
    ask: impl Fn(Question) + Clone + Send + Sync + 'static,
) -> io::Result<Listener> {
    Listener::start(at, move |request| respond(request, access, ask.clone()))
}

async fn respond(request: Request, access: ListenerAccess, ask: impl Fn(Question)) -> Response {
    let peer = request.extensions().get::<UCred>().copied();
    let trusted = peer.filter(|peer| [0, geteuid().as_raw()].contains(&peer.uid()));
    let response = match (access, trusted, request.method(), request.uri().path()) {
        (ListenerAccess::Control, None, ..) => {
            Some(text(StatusCode::FORBIDDEN, "only becalm's user and root may use this socket"))
        }
        (ListenerAccess::Control, Some(peer), &Method::POST, "/control") => call(request, peer, &ask).await,
        (ListenerAccess::Control, _, &Method::GET | &Method::HEAD, path) => get(path, Detail::Values, &ask).await,
        (ListenerAccess::ReadOnly, _, &Method::GET | &Method::HEAD, path) => get(path, Detail::NamesOnly, &ask).await,
        _ => {
            let mut refusal =
                text(StatusCode::METHOD_NOT_ALLOWED, "this is read-only; commands go to the control socket");
            refusal.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
            Some(refusal)
        }
    };
    response.unwrap_or_else(|| text(StatusCode::SERVICE_UNAVAILABLE, "stopping"))
}

/// `None` if the loop has ended.
async fn call(request: Request, peer: UCred, ask: &impl Fn(Question)) -> Option<Response> {
    let body = Limited::new(request.into_body(), MAX_CALL).collect().await;
    let Some(call) = body.ok().and_then(|body| serde_json::from_slice(&body.to_bytes()).ok()) else {
        return Some(text(StatusCode::BAD_REQUEST, "the running becalm knows no such command"));
    };
    let by = blocking(move || describe(peer)).await.ok()?;
    let (reply, replied) = oneshot::channel();
    ask(Question::Call { call, by, reply });
    Some(match replied.await.ok()? {
        Ok(ControlReply::Done(sentences)) => json(&sentences),
        Ok(ControlReply::Environment(variables)) => json(&variables),
        Ok(ControlReply::Plans(plans, host)) => blocking(move || json(&Plans::new(plans, &host))).await.ok()?,
        Err(refusal) => text(StatusCode::CONFLICT, &refusal),
    })
}

/// The user, and who logged in if that is another, as under sudo. Blocks.
fn describe(peer: UCred) -> String {
    let name = |uid: u32| User::from_uid(uid.into()).ok().flatten().map_or_else(|| format!("user {uid}"), |it| it.name);
    // It is 0 for a process in another PID namespace.
    let Some(pid) = peer.pid().filter(|pid| *pid > 0) else { return name(peer.uid()) };
    let login = fs::read_to_string(format!("/proc/{pid}/loginuid")).ok().and_then(|uid| uid.trim().parse().ok());
    let login = login.filter(|uid| ![peer.uid(), u32::MAX].contains(uid)).map(|uid| format!("{} as ", name(uid)));
    format!("{}{} (pid {pid})", login.unwrap_or_default(), name(peer.uid()))
}

/// `None` if the loop has ended.
async fn get(path: &str, detail: Detail, ask: &impl Fn(Question)) -> Option<Response> {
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
            ("/timeline", _) if detail == Detail::Values => {
                let (reply, history) = oneshot::channel();
                ask(Question::Health(reply));
                let (history, now) = (history.await.ok()?, jiff::Timestamp::now().as_millisecond());
                return blocking(move || json(&history.timeline(now))).await.ok();
            }
            ("/status", _) => Box::new(|mut status, history| {
                status.targets.iter_mut().for_each(|target| target.digest = history.digest(&target.name));
                json(&status)
            }),
            ("/metrics", _) => Box::new(|status, history| {
                response(StatusCode::OK, metrics::CONTENT_TYPE, metrics::page(&status, &history.counts))
            }),
            ("/why", _) => Box::new(move |_, history| json(&history.why(None, detail))),
            (_, Some(Ok(number))) => Box::new(move |_, history| match history.why(Some(number), detail) {
                why if why.generations.is_empty() && why.rejected.is_empty() => {
                    text(StatusCode::NOT_FOUND, &format!("generation {number} is not among the recent ones"))
                }
                why => json(&why),
            }),
            _ => return Some(text(StatusCode::NOT_FOUND, "try /status, /why, /why/N, /metrics, /healthz or /readyz")),
        };
    let (reply, everything) = oneshot::channel();
    ask(Question::Everything(detail, reply));
    let (status, history) = everything.await.ok()?;
    blocking(move || make(status, history)).await.ok()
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
