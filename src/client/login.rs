//! A Consul token from an auth method, in exchange for a workload's identity.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use http::Method;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::sync::{OwnedRwLockReadGuard, RwLock};
use tokio::time::Instant;

use super::endpoint::Endpoint;
use super::error::{Error, ErrorKind};
use super::message::{Request, Response};
use crate::background;
use crate::config::{Connection, ConsulLogin, Token};
use crate::model::Server;

/// The pause after a failed login doubles from the first to the second, unless the bearer token changes.
const AFTER_REFUSAL: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(30));
/// So that the requests that waited for one login share its failure.
const AFTER_OUTAGE: Duration = Duration::from_millis(500);
/// A token that Consul does not know at this age may still be on its way to a server, and is not replaced yet.
const YOUNG: Duration = Duration::from_secs(5);
const REPLICATION_POLL: (u32, Duration) = (20, Duration::from_millis(100));

/// One for each distinct set of settings, so that all clients, and those after a reload, share a token.
static LOGINS: Mutex<Vec<(Connection, Arc<ConsulSession>)>> = Mutex::new(Vec::new());

pub(super) struct ConsulSession {
    /// Its token is the bearer token, which is never sent as one.
    endpoint: Endpoint,
    settings: ConsulLogin,
    namespace: Option<String>,
    state: tokio::sync::Mutex<LoginState>,
    /// Of the newest token, if it expires.
    term: Mutex<Option<Term>>,
    /// The tokens that have been replaced, and that requests still wait on.
    retiring: Mutex<Vec<Token>>,
}

/// A token for one request. Logging out of it would fail that request, so that waits until this is dropped.
pub(super) struct LentToken {
    pub token: Token,
    _user: Option<OwnedRwLockReadGuard<()>>,
}

#[derive(Clone, Copy)]
struct Term {
    /// By the wall clock, which runs through a suspend. Consul renews no token.
    replace_at: SystemTime,
    life: Duration,
}

#[derive(Default)]
struct LoginState {
    held: Option<HeldLogin>,
    failure: Option<LoginFailure>,
}

struct HeldLogin {
    token: Token,
    since: Instant,
    term: Option<Term>,
    users: Arc<RwLock<()>>,
}

struct LoginFailure {
    error: Error,
    bearer: Result<Option<Token>, Error>,
    pause: Duration,
    at: Instant,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Granted {
    #[serde(rename = "SecretID")]
    secret_id: String,
    create_time: Option<String>,
    expiration_time: Option<String>,
}

/// Deletes the tokens that becalm logged in for, as Consul would keep them.
pub async fn log_out() {
    let logins = std::mem::take(&mut *LOGINS.lock());
    for (_, login) in logins {
        let held = login.state.lock().await.held.take();
        let retiring = std::mem::take(&mut *login.retiring.lock());
        for token in held.map(|held| held.token).into_iter().chain(retiring) {
            login.delete(token).await;
        }
    }
}

/// Whether Consul says that it does not know the request's token.
pub(super) fn is_unknown_token(response: &Response) -> bool {
    response.status == 403 && response.says("ACL not found")
}

impl ConsulSession {
    pub fn shared(connection: &Connection, settings: &ConsulLogin) -> Result<Arc<Self>, String> {
        let token_file = Some(settings.bearer_token_file.clone());
        let key = Connection { token_file, max_connections: None, retry: Default::default(), ..connection.clone() };
        let mut logins = LOGINS.lock();
        if let Some((_, login)) = logins.iter().find(|(known, _)| *known == key) {
            return Ok(login.clone());
        }
        let login = Arc::new(Self {
            endpoint: Endpoint::new(Server::Consul, &key)?,
            settings: settings.clone(),
            namespace: connection.namespace.clone().filter(|name| !name.is_empty()),
            state: Default::default(),
            term: Mutex::default(),
            retiring: Mutex::default(),
        });
        logins.push((key, login.clone()));
        Ok(login)
    }

    /// How long a blocking query that starts now may wait, so that it ends well before its token does.
    pub fn longest_wait(&self) -> Option<Duration> {
        let Term { replace_at, life } = (*self.term.lock())?;
        Some(replace_at.duration_since(SystemTime::now()).map_or(life / 3 * 2, |left| left + life / 6))
    }

    /// Logs in if there is no token, if two thirds of its life have passed, or if it is the `unknown` one.
    pub async fn token(self: &Arc<Self>, unknown: Option<Token>) -> Result<LentToken, Error> {
        let state = self.state.lock().await;
        if let Some(held) = state.held.as_ref().filter(|held| held.is_good(unknown.as_ref())) {
            return Ok(held.lend());
        }
        drop(state);
        // In a task of its own, as a login that is dropped halfway would leave a token behind.
        let login = self.clone();
        let ended = |_| Err(Error::new(ErrorKind::Connect, "the login was cut short"));
        tokio::spawn(async move { login.replace(unknown).await }).await.unwrap_or_else(ended)
    }

    async fn replace(self: Arc<Self>, unknown: Option<Token>) -> Result<LentToken, Error> {
        let mut state = self.state.lock().await;
        if let Some(held) = state.held.as_ref().filter(|held| held.is_good(unknown.as_ref())) {
            return Ok(held.lend());
        }
        state.held.take_if(|held| Some(&held.token) == unknown.as_ref());
        let bearer = self.endpoint.current_token().await;
        let last = state.failure.take().filter(|failure| failure.bearer == bearer);
        let failure = match last {
            Some(failure) if failure.at.elapsed() < failure.pause => failure,
            _ => match self.log_in(bearer.clone()).await {
                Ok(held) => {
                    tracing::info!("logged in to Consul by the auth method {}", self.settings.auth_method);
                    let token = held.lend();
                    *self.term.lock() = held.term;
                    if let Some(old) = state.held.replace(held) {
                        self.retiring.lock().push(old.token.clone());
                        background::spawn(self.clone().retire(old));
                    }
                    return Ok(token);
                }
                Err(error) => {
                    let again = last.as_ref().filter(|last| last.error == error);
                    if state.held.is_some() && again.is_none() {
                        tracing::warn!("keeping the old Consul token, as there is no new one: {error}");
                    }
                    let refusal = again.map_or(AFTER_REFUSAL.0, |last| (last.pause * 2).min(AFTER_REFUSAL.1));
                    let pause = if error.kind == ErrorKind::Unsendable { refusal } else { AFTER_OUTAGE };
                    LoginFailure { error, bearer, pause, at: Instant::now() }
                }
            },
        };
        let error = state.failure.insert(failure).error.clone();
        state.held.as_ref().map(HeldLogin::lend).ok_or(error)
    }

    async fn log_in(&self, bearer: Result<Option<Token>, Error>) -> Result<HeldLogin, Error> {
        let bearer = bearer?.map_or_else(String::new, |bearer| bearer.expose().to_owned());
        let body = serde_json::json!({"AuthMethod": self.settings.auth_method, "BearerToken": bearer});
        let asked = SystemTime::now();
        let request = Request::new(Method::POST, "/v1/acl/login").query_if("ns", self.namespace.as_ref());
        let request = request.query_if("partition", self.settings.partition.as_ref());
        let mut response = self.send(request.json(&body), None).await?;
        if response.status != 200 {
            // Consul answers 500 for a bearer token that it rejects, and may quote it.
            let is_outage = matches!(response.status, 429 | 502..) || response.says("No cluster leader");
            response.body = String::from_utf8_lossy(&response.body).replace(&bearer, "(token)").into();
            let kind = if is_outage { ErrorKind::Connect } else { ErrorKind::Unsendable };
            return Err(Error::new(
                kind,
                format!("can't log in by {}: {}", self.settings.auth_method, response.complaint()),
            ));
        }
        let granted: Granted = response.json()?;
        let time = |text: Option<String>| text?.parse::<Timestamp>().ok();
        let life = time(granted.expiration_time).zip(time(granted.create_time));
        let life = life.map(|(end, start)| end.duration_since(start).unsigned_abs());
        let token = Token::new(granted.secret_id);
        // An agent remembers that a token was unknown, so it is not used before a server that may lag can read it.
        for _ in 0..REPLICATION_POLL.0 {
            let read = self.send(Request::get("/v1/acl/token/self").flag("stale"), Some(token.clone())).await;
            if !read.is_ok_and(|response| is_unknown_token(&response)) {
                break;
            }
            tokio::time::sleep(REPLICATION_POLL.1).await;
        }
        self.endpoint.trim(0);
        let term = life.and_then(|life| Some(Term { replace_at: asked.checked_add(life / 3 * 2)?, life }));
        Ok(HeldLogin { token, since: Instant::now(), term, users: Arc::default() })
    }

    /// Logs out of a replaced token once its last request has ended.
    async fn retire(self: Arc<Self>, old: HeldLogin) {
        drop(old.users.write().await);
        self.delete(old.token.clone()).await;
        self.retiring.lock().retain(|token| *token != old.token);
    }

    /// If this fails, the token stays until it expires or an operator deletes it.
    async fn delete(&self, token: Token) {
        let _ = self.send(Request::new(Method::POST, "/v1/acl/logout"), Some(token)).await;
    }

    async fn send(&self, request: Request, token: Option<Token>) -> Result<Response, Error> {
        self.endpoint.stream(&request, Some(token)).await?.finish().await
    }
}

impl HeldLogin {
    fn is_good(&self, unknown: Option<&Token>) -> bool {
        let is_dead = unknown == Some(&self.token) && self.since.elapsed() >= YOUNG;
        !is_dead && self.term.is_none_or(|term| SystemTime::now() < term.replace_at)
    }

    fn lend(&self) -> LentToken {
        LentToken { token: self.token.clone(), _user: self.users.clone().try_read_owned().ok() }
    }
}
