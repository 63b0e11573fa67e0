//! Reads, writes and lists, on whichever engine holds the path.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Map, Value, json};

use super::api::{VaultApi, VaultResponse, request, unique};
use super::call::{Outcome, VaultReply};
use super::error::{VaultError, VaultErrorKind, says};
use super::lifetime::{self, Lifetime};
use super::mount::{Mount, MountRoute, SecretsEngine};
use super::stand_in;
use crate::client::Method;
use crate::config::{Token, duration};
use crate::model::Answer;
use crate::model::mask::STAND_IN;
use crate::model::vault::{OWN_TOKEN, Query, Secret};

/// Making a large key or a cloud account is slow, and a request that is given up may have made one all the same.
const MAKING_TIMEOUT: Duration = Duration::from_secs(60);

/// Remembers the mounts that it has found.
pub struct Fetcher {
    /// Nothing in Vault may change.
    is_dry: bool,
    mounts: Mutex<Vec<Mount>>,
}

impl Fetcher {
    pub fn new(is_dry: bool) -> Self {
        Self { is_dry, mounts: Mutex::default() }
    }

    pub async fn fetch(&self, api: &VaultApi, query: &Query, token: Option<&Token>) -> Outcome {
        let path = query.path();
        if let Query::Read { params, .. } = query
            && path == OWN_TOKEN
        {
            return self.own_token(api, token, params.get("wrap_ttl")).await;
        }
        if path.split('/').any(|segment| matches!(segment, "" | "." | "..")) {
            return Err(VaultError::new(VaultErrorKind::Invalid, "no part of a path may be empty, \".\" or \"..\""));
        }
        let known = self.mounts.lock().iter().find(|mount| mount.holds(path)).cloned();
        let mount = match known.clone() {
            Some(mount) => Some(mount),
            None => self.detect(api, path, token).await?,
        };
        let is_pinned =
            matches!(query, Query::Read { params, .. } if params.get("version").is_some_and(|it| it != "0"));
        let is_plain = mount.as_ref().is_some_and(|mount| mount.engine == SecretsEngine::Plain);
        if is_pinned && is_plain {
            let cause = "a version is asked for, but KV v1 keeps none; leave it out to read the latest";
            return Err(VaultError::new(VaultErrorKind::Invalid, cause));
        }
        if self.is_dry
            && let Some(secret) = stand_in::of(query, mount.as_ref())?
        {
            tracing::warn!(topic = "source", "{query}: a dry run changes nothing in Vault, so {STAND_IN} stands in");
            return Ok(VaultReply::Fetched(Answer::Secret(Arc::new(secret)), Lifetime::Lasting));
        }
        let attempt = Attempt::make(api, query, path, mount, token).await?;
        // An engine that was upgraded or replaced has its secrets at other paths, under other policies.
        if known.is_some() && matches!(attempt.response.status, 403 | 404) {
            let mount = self.detect(api, path, token).await?;
            if mount.is_some() && mount != known {
                return Attempt::make(api, query, path, mount, token).await?.read(query);
            }
        }
        attempt.read(query)
    }

    async fn own_token(&self, api: &VaultApi, token: Option<&Token>, wrap_ttl: Option<&str>) -> Outcome {
        let token = token.ok_or_else(|| VaultError::new(VaultErrorKind::Rejected, "becalm has no token of its own"))?;
        let id = match wrap_ttl {
            Some(_) if self.is_dry => STAND_IN.to_owned(),
            Some(ttl) => api.wrap_token(token, ttl).await?,
            None => token.expose().to_owned(),
        };
        let secret = Secret { data: Map::from_iter([("id".to_owned(), id.into())]), ..Secret::default() };
        Ok(VaultReply::Fetched(Answer::Secret(Arc::new(secret)), Lifetime::OF_OWN_TOKEN))
    }

    /// `None` if Vault won't say, which is not remembered: the token may be given the right, or the engine mounted.
    async fn detect(&self, api: &VaultApi, path: &str, token: Option<&Token>) -> Result<Option<Mount>, VaultError> {
        let response = api.send(request(Method::GET, "sys/internal/ui/mounts").path(path), token).await?;
        let mount = match response.success() {
            Ok(body) if body["data"].is_object() => Mount::read(path, &body["data"]),
            Ok(_) => return Err(VaultError::garbled()),
            Err(fault) if matches!(fault.kind, VaultErrorKind::Denied | VaultErrorKind::Rejected) => None,
            Err(fault) => return Err(fault),
        };
        let mut mounts = self.mounts.lock();
        mounts.retain(|known| !known.holds(path));
        mounts.extend(mount.clone());
        Ok(mount)
    }
}

struct Attempt {
    /// Where the request went, which is what a policy must name.
    path: String,
    engine: Option<SecretsEngine>,
    versioned: bool,
    response: VaultResponse,
}

impl Attempt {
    async fn make(
        api: &VaultApi,
        query: &Query,
        path: &str,
        mount: Option<Mount>,
        token: Option<&Token>,
    ) -> Result<Self, VaultError> {
        let MountRoute { path, versioned } = match &mount {
            Some(mount) => mount.route(path, matches!(query, Query::List { .. })),
            None => MountRoute { path: path.to_owned(), versioned: false },
        };
        let engine = mount.map(|mount| mount.engine);
        let mut request = match query {
            Query::Read { params, .. } => {
                params.iter().fold(request(Method::GET, &path), |request, (name, value)| request.query(name, value))
            }
            Query::List { .. } => request(Method::GET, &path).query("list", true),
            Query::Write { data, .. } if versioned => request(Method::PUT, &path).json(&json!({"data": data})),
            Query::Write { data, .. } => request(Method::PUT, &path).json(&json!(data)),
        };
        if !matches!(engine, Some(SecretsEngine::Plain | SecretsEngine::Versioned)) {
            request = request.timeout(MAKING_TIMEOUT);
        }
        Ok(Self { path, engine, versioned, response: api.send(unique(request), token).await? })
    }

    fn read(self, query: &Query) -> Outcome {
        let VaultResponse { status, body, .. } = &self.response;
        if *status == 404 && says(body, "warnings", "Invalid path for a versioned") {
            return Err(VaultError::new(
                VaultErrorKind::Rejected,
                "the engine is KV v2, and the token may not ask where it is mounted",
            ));
        }
        // A proxy's 404 says nothing about the secret.
        let is_vaults = body["errors"].is_array() || body["request_id"].is_string();
        let is_absent = *status == 404 && is_vaults && !VaultError::of_response(*status, body).is_transient();
        let answer = match query {
            Query::List { .. } if is_absent => Answer::Names(Arc::default()),
            Query::Read { .. } if is_absent || *status == 204 => Answer::Absent,
            _ if *status >= 300 => return Err(self.refusal(query)),
            Query::List { .. } => Answer::Names(names(&self.response.success()?)?),
            _ => return self.secret(query),
        };
        Ok(VaultReply::Fetched(answer, Lifetime::STATIC))
    }

    fn refusal(&self, query: &Query) -> VaultError {
        let mut error = VaultError::of_query(self.response.status, &self.response.body, &query.private_values());
        if error.kind == VaultErrorKind::Denied {
            let (is_list, capabilities) = (matches!(query, Query::List { .. }), query.capabilities());
            let (slash, part) = if is_list { ("/", "metadata") } else { ("", "data") };
            let path = format!("{}{slash}", self.path);
            error.cause += &format!(": the policy needs path {path:?} {{ capabilities = {capabilities:?} }}");
            // Vault says what is mounted only to a token with some right there.
            if self.engine.is_none() && !path.contains(&format!("/{part}/")) {
                error.cause += &format!(", with {part}/ after the mount if that is KV v2");
            }
        }
        error
    }

    fn secret(self, query: &Query) -> Outcome {
        let is_replay = self.response.is_replay;
        let mut body = self.response.success()?;
        if !["data", "auth", "wrap_info"].iter().any(|part| body.get(part).is_some()) {
            // Endpoints under `sys` answer with their fields bare. Elsewhere this is some other server's JSON.
            if self.engine != Some(SecretsEngine::Other) {
                return Err(VaultError::garbled());
            }
            body = json!({"data": body});
        }
        let is_wrapped = body["data"]["data"].is_object() && body["data"]["metadata"]["version"].is_number();
        let is_read = matches!(query, Query::Read { .. });
        if self.versioned && is_read && !is_wrapped {
            return Err(VaultError::garbled());
        }
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let secret = Secret {
            versioned: is_wrapped && (self.versioned || self.engine.is_none()),
            request_id: text(&body["request_id"]),
            lease_id: text(&body["lease_id"]),
            lease_duration: body["lease_duration"].as_u64().unwrap_or_default(),
            renewable: body["renewable"] == true,
            warnings: body["warnings"].as_array().into_iter().flatten().map(text).collect(),
            data: take_object(&mut body["data"]).unwrap_or_default(),
            auth: take_object(&mut body["auth"]),
            wrap_info: take_object(&mut body["wrap_info"]),
        };
        let is_stored =
            secret.versioned || matches!(self.engine, Some(SecretsEngine::Plain | SecretsEngine::Versioned));
        let lifetime = Lifetime::of(query, &secret, is_stored, Timestamp::now());
        if let (true, Lifetime::Expiring { grant, .. }) = (lifetime::ends_with_issuer(&secret), &lifetime) {
            let left = duration::display(grant.left);
            tracing::warn!(
                topic = "source",
                "{query}: the certificate ends with its CA, in {left}; rotate the CA before then"
            );
        }
        if is_replay && matches!(lifetime, Lifetime::Expiring { .. }) && !query.reads_own_token() {
            return Err(VaultError::new(VaultErrorKind::Failed, "a cache in front of Vault gave an old credential"));
        }
        Ok(VaultReply::Fetched(Answer::Secret(Arc::new(secret)), lifetime))
    }
}

fn take_object(value: &mut Value) -> Option<Map<String, Value>> {
    if let Value::Object(fields) = value.take() { Some(fields) } else { None }
}

/// The sorted keys of a listing.
pub fn names(body: &Value) -> Result<Arc<[String]>, VaultError> {
    let keys = body.get("data").ok_or_else(VaultError::garbled)?["keys"].as_array();
    let mut names: Vec<_> = keys.into_iter().flatten().filter_map(Value::as_str).map(str::to_owned).collect();
    names.sort_unstable();
    Ok(names.into())
}
