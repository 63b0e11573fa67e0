//! Vault's HTTP API: tokens and leases, and the one way that any request is sent.

use std::time::Duration;

use serde_json::{Value, json};
use tracing::trace;

use super::call::{Outcome, Renewable, Reply};
use super::error::{Kind, VaultError};
use super::lifetime::{grant_of, seconds};
use super::ttl::Grant;
use crate::client::{self as http, Client, ErrorKind, Method, Request};
use crate::config::{Config, Token};
use crate::model::Server;

/// Vault takes no request larger than this, so stores no larger secret.
const BODY_LIMIT: usize = 32 << 20;
/// A renewal that is lost on the way should leave time for another, within these bounds.
const RENEWAL_TIMEOUT: (Duration, Duration) = (Duration::from_secs(2), Duration::from_secs(10));

pub struct Api {
    client: Client,
    namespace: Option<String>,
    may_renew_token: bool,
}

/// A response of any status. It has no `Debug` form, as its body may be secret.
pub struct Response {
    pub status: u16,
    /// Null unless it is JSON.
    pub body: Value,
}

impl Response {
    pub fn success(self) -> Result<Value, VaultError> {
        match self.status {
            200 if self.body.is_object() => Ok(self.body),
            204 => Ok(json!({"data": null})),
            200..300 => Err(VaultError::garbled()),
            status => Err(VaultError::of_response(status, &self.body)),
        }
    }
}

pub fn request(method: Method, path: &str) -> Request {
    Request::new(method, "/v1").path(path)
}

impl Api {
    pub fn new(config: &Config) -> Result<Self, String> {
        let connection = &config.vault.connection;
        let namespace = connection.namespace.as_deref().map(|name| name.trim().trim_matches('/'));
        let namespace = namespace.filter(|name| !name.is_empty()).map(str::to_owned);
        Ok(Self {
            client: Client::new(Server::Vault, connection)?,
            namespace,
            may_renew_token: config.vault.renew_token,
        })
    }

    pub async fn send(&self, request: Request, token: Option<&Token>) -> Result<Response, VaultError> {
        // A Vault proxy can be set to refuse requests that lack this header.
        let mut request = request.token(token.cloned()).limit(BODY_LIMIT).header("x-vault-request", "true");
        if let Some(namespace) = &self.namespace {
            request = request.header("x-vault-namespace", namespace);
        }
        let response = self.client.send(&request).await.map_err(fault_of)?;
        trace!("Vault answered a request with status {}", response.status);
        Ok(Response { status: response.status, body: response.json().unwrap_or_default() })
    }

    pub async fn log_in(&self, mount: &str, credentials: &Value) -> Outcome {
        let path = format!("auth/{mount}/login");
        let body = self.send(request(Method::PUT, &path).json(credentials), None).await?.success()?;
        token_in(&body)
            .ok_or_else(|| VaultError::new(Kind::Rejected, "Vault gave no token; the role may need a second factor"))
    }

    pub async fn unwrap_token(&self, wrapper: Option<&Token>) -> Outcome {
        let body = self.send(request(Method::PUT, "sys/wrapping/unwrap"), wrapper).await?.success()?;
        token_in(&body).ok_or_else(|| VaultError::new(Kind::Rejected, "the wrapper holds something other than a token"))
    }

    pub async fn look_up(&self, token: Option<&Token>) -> Outcome {
        let body = match (self.send(request(Method::GET, "auth/token/lookup-self"), token).await?.success(), token) {
            // Some policies allow renewal alone, which tells the term as well. An increment of 0 asks for the usual one.
            (Err(denial), Some(own)) if denial.kind == Kind::Denied && self.may_renew_token => {
                let renewal = self.renew(&Renewable::Token(own.clone()), Duration::ZERO, Duration::MAX, token).await;
                return renewal.map_err(|fault| if fault.is_transient() { fault } else { denial });
            }
            (outcome, _) => outcome?,
        };
        let data = body["data"].as_object().filter(|data| data.contains_key("ttl")).ok_or_else(VaultError::garbled)?;
        // In its last second a token's `ttl` is 0, as a root token's is.
        let left = seconds(data, "ttl").or_else(|| body["data"]["expire_time"].is_string().then_some(Duration::ZERO));
        let length = seconds(data, "period").or_else(|| seconds(data, "creation_ttl"));
        let renewable = body["data"]["renewable"] == true;
        Ok(Reply::Grant(left.map(|left| Grant { left, length: length.unwrap_or(left), renewable })))
    }

    pub async fn renew(&self, what: &Renewable, length: Duration, left: Duration, token: Option<&Token>) -> Outcome {
        let increment = length.as_secs();
        let (path, body) = match what {
            Renewable::Lease(id) => ("sys/leases/renew", json!({"lease_id": id.expose(), "increment": increment})),
            Renewable::Token(_) => ("auth/token/renew-self", json!({"increment": increment})),
        };
        let timeout = (left / 2).clamp(RENEWAL_TIMEOUT.0, RENEWAL_TIMEOUT.1);
        let body = self.send(request(Method::PUT, path).json(&body).timeout(timeout), token).await?.success()?;
        let fields = if matches!(what, Renewable::Token(_)) { &body["auth"] } else { &body };
        let fields = fields.as_object().filter(|fields| fields.contains_key("lease_duration"));
        Ok(Reply::Grant(grant_of(fields.ok_or_else(VaultError::garbled)?)))
    }
}

fn token_in(body: &Value) -> Option<Reply> {
    let token = body["auth"]["client_token"].as_str().filter(|token| !token.is_empty())?;
    Some(Reply::Token(Token::new(token), grant_of(body["auth"].as_object()?)))
}

fn fault_of(error: http::Error) -> VaultError {
    match error.kind {
        // Requests differ in how long they wait, and a frozen Vault must give them all one cause.
        ErrorKind::Timeout => VaultError::new(Kind::Down, "Vault does not answer"),
        ErrorKind::Unsendable | ErrorKind::TooLarge => VaultError::new(Kind::Rejected, error.to_string()),
        _ => VaultError::new(Kind::Down, error.to_string()),
    }
}
