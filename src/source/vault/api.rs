//! Vault's HTTP API: tokens and leases, and the one way that any request is sent.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tracing::debug;

use super::call::{Outcome, TokenFacts, VaultReply};
use super::error::{VaultError, VaultErrorKind, says};
use super::lifetime::{Renewable, grant_of, seconds};
use super::ttl::Grant;
use crate::client::{self as http, Client, ErrorKind, Method, Request};
use crate::config::{Config, Delivery, Token};
use crate::model::{CollectSorted, Server};

/// Vault takes no request larger than this, so stores no larger secret.
const BODY_LIMIT: usize = 32 << 20;
/// A renewal that is lost on the way should leave time for another, within these bounds.
const RENEWAL_TIMEOUT: (Duration, Duration) = (Duration::from_secs(2), Duration::from_secs(10));
/// The fields of a login that no message may quote.
const SECRET_FIELDS: [&str; 4] = ["role_id", "secret_id", "jwt", "iam_request_headers"];

pub struct VaultApi {
    client: Client,
    namespace: Option<String>,
    may_renew_token: bool,
    is_dry: bool,
}

/// A response of any status. It has no `Debug` form, as its body may be secret.
pub struct VaultResponse {
    pub status: u16,
    /// Null unless it is JSON.
    pub body: Value,
    /// It is from the cache of a Vault Agent or Proxy, so its times to live are out of date.
    pub is_replay: bool,
}

impl VaultResponse {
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

/// A caching Agent or Proxy answers a request that it has seen before with the lease or token that it got then, however
/// near its end. Headers are part of what it compares, except for static secrets, which it keeps current.
pub fn unique(request: Request) -> Request {
    request.header("x-becalm-request", &format!("{:016x}", fastrand::u64(..)))
}

impl VaultApi {
    pub fn new(config: &Config) -> Result<Self, String> {
        let connection = &config.vault.connection;
        let namespace = connection.namespace.as_deref().map(|name| name.trim().trim_matches('/'));
        let namespace = namespace.filter(|name| !name.is_empty()).map(str::to_owned);
        Ok(Self {
            client: Client::new(Server::Vault, connection)?,
            namespace,
            may_renew_token: config.vault.renew_token,
            is_dry: config.delivery != Delivery::Write,
        })
    }

    pub async fn send(&self, request: Request, token: Option<&Token>) -> Result<VaultResponse, VaultError> {
        // A Vault proxy can be set to refuse requests that lack this header.
        let mut request = request.token(token.cloned()).limit(BODY_LIMIT).header("x-vault-request", "true");
        if let Some(namespace) = &self.namespace {
            request = request.header("x-vault-namespace", namespace);
        }
        let response = self.client.send(&request).await.map_err(fault_of)?;
        debug!("Vault answered a request with status {}", response.status);
        let is_replay = response.header("x-cache").is_some_and(|word| word.eq_ignore_ascii_case("hit"));
        Ok(VaultResponse { status: response.status, body: response.json().unwrap_or_default(), is_replay })
    }

    pub async fn log_in(&self, mount: &str, credentials: &Value) -> Outcome {
        let path = format!("auth/{mount}/login");
        let response = self.send(unique(request(Method::PUT, &path).json(credentials)), None).await?;
        if response.status == 400 {
            let sent: Vec<_> = SECRET_FIELDS.iter().filter_map(|name| credentials[name].as_str()).collect();
            return Err(VaultError::explained(response.status, &response.body, &sent));
        }
        let body = response.success()?;
        token_in(&body).ok_or_else(|| {
            VaultError::new(VaultErrorKind::Rejected, "Vault gave no token; the role may need a second factor")
        })
    }

    /// Vault Agent wraps a token as data, where Vault itself wraps the response that made it.
    pub async fn unwrap_token(&self, wrapper: &Token) -> Result<Token, VaultError> {
        let body = self.unwrap(wrapper).await?;
        let other = || VaultError::new(VaultErrorKind::Rejected, "the wrapper holds something other than a token");
        body["auth"]["client_token"].as_str().or(body["data"]["token"].as_str()).map(Token::new).ok_or_else(other)
    }

    /// A wrapper that was not made at `made_at` may be a forgery, put in the place of one that was stolen.
    pub async fn unwrap_secret_id(&self, wrapper: &Token, made_at: Option<&str>) -> Result<Token, VaultError> {
        let wrong = |cause: String| VaultError::new(VaultErrorKind::BadCredential, cause);
        if let Some(path) = made_at {
            let lookup = request(Method::PUT, "sys/wrapping/lookup").json(&json!({"token": wrapper.expose()}));
            if self.send(lookup, None).await?.success()?["data"]["creation_path"] != path {
                return Err(wrong(format!("the secret ID's wrapper was not made at {path}")));
            }
        }
        let other = || wrong("the wrapper holds something other than a secret ID".to_owned());
        self.unwrap(wrapper).await?["data"]["secret_id"].as_str().map(Token::new).ok_or_else(other)
    }

    async fn unwrap(&self, wrapper: &Token) -> Result<Value, VaultError> {
        self.send(request(Method::PUT, "sys/wrapping/unwrap"), Some(wrapper)).await?.success()
    }

    pub async fn look_up(&self, token: Option<&Token>) -> Outcome {
        let body = match (self.send(request(Method::GET, "auth/token/lookup-self"), token).await?.success(), token) {
            (Err(denial), Some(own)) if denial.kind == VaultErrorKind::Denied => {
                return self.look_up_denied(own, denial).await;
            }
            (outcome, _) => outcome?,
        };
        let data = body["data"].as_object().filter(|data| data.contains_key("ttl")).ok_or_else(VaultError::garbled)?;
        // In its last second a token's `ttl` is 0, as a root token's is.
        let left = seconds(data, "ttl").or_else(|| body["data"]["expire_time"].is_string().then_some(Duration::ZERO));
        let length = seconds(data, "period").or_else(|| seconds(data, "creation_ttl"));
        let renewable = body["data"]["renewable"] == true;
        let grant = left.map(|left| Grant { left, length: length.unwrap_or(left), renewable });
        Ok(VaultReply::Lookup(facts_of(&body["data"], grant)))
    }

    /// OpenBao and older Vaults deny an unknown token in the same words as one that lacks a right. This needs none.
    pub async fn probe(&self, token: Option<&Token>) -> Outcome {
        let response = self.send(request(Method::GET, "sys/internal/ui/mounts"), token).await?;
        let is_unknown = response.status == 403 && says(&response.body, "errors", "permission denied");
        match response.success() {
            _ if is_unknown => Err(VaultError::bad_token()),
            Err(error) if error.kind == VaultErrorKind::Down => Err(error),
            _ => Ok(VaultReply::Nothing),
        }
    }

    pub async fn look_up_lease(&self, id: &Token, token: Option<&Token>) -> Outcome {
        let left = self.time_left(&Renewable::Lease(id.clone()), token).await?;
        Ok(VaultReply::Grant(Some(Grant::new(Duration::from_secs(left), false))))
    }

    /// In seconds.
    async fn time_left(&self, what: &Renewable, token: Option<&Token>) -> Result<u64, VaultError> {
        let lookup = match what {
            Renewable::Lease(id) => request(Method::PUT, "sys/leases/lookup").json(&json!({"lease_id": id.expose()})),
            Renewable::Token(_) => request(Method::GET, "auth/token/lookup-self"),
        };
        let ttl = self.send(lookup, token).await?.success()?["data"]["ttl"].as_i64().ok_or_else(VaultError::garbled)?;
        Ok(ttl.try_into().unwrap_or(0))
    }

    /// The token in a wrapper, as JSON in the form of Vault Agent's sinks.
    pub async fn wrap_token(&self, token: &Token, ttl: &str) -> Result<String, VaultError> {
        let wrap = request(Method::PUT, "sys/wrapping/wrap").json(&json!({"token": token.expose()}));
        let body = self.send(wrap.header("x-vault-wrap-ttl", ttl), Some(token)).await?.success()?;
        body["wrap_info"].is_object().then(|| body["wrap_info"].to_string()).ok_or_else(VaultError::garbled)
    }

    async fn look_up_denied(&self, token: &Token, denial: VaultError) -> Outcome {
        // Some policies allow renewal alone, which tells the term as well. An increment of 0 asks for the usual one.
        if self.may_renew_token {
            let renewal =
                self.renew(&Renewable::Token(token.clone()), Duration::ZERO, Duration::MAX, Some(token)).await;
            if renewal.as_ref().err().is_none_or(VaultError::is_transient) {
                return renewal;
            }
        }
        self.probe(Some(token)).await.and(Err(denial))
    }

    pub async fn renew(&self, what: &Renewable, length: Duration, left: Duration, token: Option<&Token>) -> Outcome {
        let increment = length.as_secs();
        let (path, body) = match what {
            Renewable::Lease(id) => ("sys/leases/renew", json!({"lease_id": id.expose(), "increment": increment})),
            Renewable::Token(_) => ("auth/token/renew-self", json!({"increment": increment})),
        };
        let timeout = (left / 2).clamp(RENEWAL_TIMEOUT.0, RENEWAL_TIMEOUT.1);
        let renewal = request(Method::PUT, path).json(&body).timeout(timeout);
        let response = self.send(renewal.clone(), token).await?;
        if response.is_replay {
            return self.renew_past_cache(renewal, what, length, token).await;
        }
        let body = response.success()?;
        let fields = if matches!(what, Renewable::Token(_)) { &body["auth"] } else { &body };
        let fields = fields.as_object().filter(|fields| fields.contains_key("lease_duration"));
        Ok(VaultReply::Grant(grant_of(fields.ok_or_else(VaultError::garbled)?)))
    }

    /// A cache would keep renewing each `unique` renewal by itself, for as long as it can. It lets a wrapped response
    /// pass, so that is asked for and left unopened, and a lookup tells what was granted.
    async fn renew_past_cache(
        &self,
        renewal: Request,
        what: &Renewable,
        length: Duration,
        token: Option<&Token>,
    ) -> Outcome {
        let asked = Instant::now();
        self.send(renewal.header("x-vault-wrap-ttl", "1"), token).await?.success()?;
        let left = self.time_left(what, token).await?;
        let granted = Duration::from_secs(left.saturating_add(asked.elapsed().as_secs_f64().round() as u64));
        Ok(VaultReply::Grant(Some(Grant::new(if length.is_zero() { granted } else { granted.min(length) }, true))))
    }

    /// Vault takes the request at once, and does the work afterwards.
    pub async fn revoke(&self, what: &Renewable, token: Option<&Token>) -> Result<(), VaultError> {
        let revocation = match what {
            Renewable::Lease(id) => {
                request(Method::PUT, "sys/leases/revoke").json(&json!({"lease_id": id.expose(), "sync": false}))
            }
            Renewable::Token(_) => request(Method::PUT, "auth/token/revoke-self"),
        };
        let response = self.send(revocation, token).await?;
        match (response.status, what) {
            (202, _) => Ok(()),
            // Vault's default policy allows no revocation, but it does allow a renewal for a single second.
            (403, Renewable::Lease(_)) if self.is_dry => {
                self.renew(what, Duration::from_secs(1), Duration::ZERO, token).await.map(drop)
            }
            _ => response.success().map(drop),
        }
    }
}

fn token_in(body: &Value) -> Option<VaultReply> {
    let token = body["auth"]["client_token"].as_str().filter(|token| !token.is_empty())?;
    Some(VaultReply::Token(Token::new(token), facts_of(&body["auth"], grant_of(body["auth"].as_object()?))))
}

/// From the `auth` of a login, or the `data` of a lookup.
fn facts_of(fields: &Value, grant: Option<Grant>) -> TokenFacts {
    const MOST_POLICIES: usize = 10;
    let shown = |name: &Value| Some(format!("{:.60}", name.as_str()?.escape_debug().to_string()));
    let roles = ["metadata", "meta"].into_iter().flat_map(|part| ["role_name", "role"].map(|key| &fields[part][key]));
    let role = roles.chain([&fields["role"]]).find_map(shown).filter(|role| !role.is_empty());
    let name = role
        .map(|role| format!("of the role {role}"))
        .or_else(|| shown(&fields["display_name"]).map(|name| format!("\"{name}\"")));
    let policies = ["policies", "identity_policies"].into_iter().filter_map(|key| fields[key].as_array()).flatten();
    let policies: BTreeSet<_> = policies.filter_map(shown).take(MOST_POLICIES).collect_sorted();
    let holder = fields["policies"].is_array().then(|| {
        let name = name.map(|name| format!(" {name}")).unwrap_or_default();
        format!("the token{name}, whose policies are [{}]", Vec::from_iter(policies).join(", "))
    });
    TokenFacts {
        grant,
        // The request that spends the last use is told -1.
        uses: fields["num_uses"].as_i64().filter(|uses| *uses != 0).map(|uses| uses.try_into().unwrap_or(0)),
        created: fields["creation_time"].as_u64().unwrap_or_default(),
        holder,
    }
}

fn fault_of(error: http::Error) -> VaultError {
    match error.kind {
        // Requests differ in how long they wait, and a frozen Vault must give them all one cause.
        ErrorKind::Timeout => VaultError::new(VaultErrorKind::Down, "Vault does not answer"),
        ErrorKind::BadPath => VaultError::new(VaultErrorKind::Invalid, error.to_string()),
        ErrorKind::Unsendable | ErrorKind::TooLarge => VaultError::new(VaultErrorKind::Rejected, error.to_string()),
        _ => VaultError::new(VaultErrorKind::Down, error.to_string()),
    }
}
