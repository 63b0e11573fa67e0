//! What can be asked of Vault, and its answers.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::Labels;

/// A path that Vault does not have. Reading it gives the token that becalm uses, in the field `id`.
pub const OWN_TOKEN: &str = "auth/token/self";

/// Paths have no slash at either end.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Query {
    /// `Secret` or `Absent`. `params` go in the URL: a KV v2 `version`, for one.
    Read { path: String, params: Labels },
    /// `Secret`: what Vault answers to this write. Issuing a certificate is one.
    Write { path: String, data: Labels },
    /// `Names`, sorted.
    List { path: String },
}

/// Vault's answer to a read or a write.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Secret {
    /// The response's `data`, as sent.
    pub data: Map<String, Value>,
    /// `data` is KV v2's wrapper, with the secret under `data` and its version under `metadata`.
    pub versioned: bool,
    pub request_id: String,
    pub lease_id: String,
    /// Seconds, as first granted.
    pub lease_duration: u64,
    pub renewable: bool,
    pub warnings: Vec<String>,
    /// The response's `auth` and `wrap_info`, as sent.
    pub auth: Option<Map<String, Value>>,
    pub wrap_info: Option<Map<String, Value>>,
}

impl Secret {
    /// The latest that it can end unless it is renewed after `second`, if it is a certificate or a lease. Both are in
    /// seconds since the Unix epoch.
    pub fn latest_end(&self, second: i64) -> Option<i64> {
        let expiration =
            self.data.get("expiration").and_then(Value::as_i64).filter(|_| self.data.contains_key("certificate"));
        expiration.or((!self.lease_id.is_empty()).then(|| second.saturating_add_unsigned(self.lease_duration)))
    }

    /// The secret's own fields, on KV v1 and v2 alike.
    pub fn fields(&self) -> &Map<String, Value> {
        self.data.get("data").and_then(Value::as_object).filter(|_| self.versioned).unwrap_or(&self.data)
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Secret").finish_non_exhaustive()
    }
}

/// The one argument of a write that is shown, as it tells certificates apart.
const COMMON_NAME: &str = "common_name";

impl Query {
    pub fn path(&self) -> &str {
        let (Self::Read { path, .. } | Self::Write { path, .. } | Self::List { path }) = self;
        path
    }

    /// Whether the answer is about the token that asks.
    pub fn reads_own_token(&self) -> bool {
        matches!(self, Self::Read { path, .. } if [OWN_TOKEN, "auth/token/lookup-self"].contains(&path.as_str()))
    }

    /// Whether becalm has the answer without asking Vault.
    pub fn needs_no_request(&self) -> bool {
        matches!(self, Self::Read { path, params } if path == OWN_TOKEN && params.get("wrap_ttl").is_none())
    }

    pub fn issues_certificate(&self) -> bool {
        matches!(self, Self::Write { path, .. } if path.contains("/issue/"))
    }

    /// What a policy must allow on its path.
    pub fn capabilities(&self) -> &'static [&'static str] {
        match self {
            Self::Read { .. } => &["read"],
            Self::Write { .. } => &["create", "update"],
            Self::List { .. } => &["list"],
        }
    }

    /// The values that go with the path, less those that its `Display` form shows.
    pub fn private_values(&self) -> Vec<&str> {
        let (values, shown) = match self {
            Self::Read { params, .. } => (params, "version"),
            Self::Write { data, .. } => (data, COMMON_NAME),
            Self::List { .. } => return Vec::new(),
        };
        values.iter().filter(|(name, _)| *name != shown).map(|(_, value)| value).collect()
    }
}

impl fmt::Display for Query {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Read { path, params } => {
                write!(f, "secret {path}")?;
                params.get("version").map_or(Ok(()), |version| write!(f, " version={version}"))
            }
            // The rest of what is written may itself be a secret.
            Self::Write { path, data } => {
                write!(f, "secret {path}")?;
                data.get(COMMON_NAME).map_or(Ok(()), |name| write!(f, " {COMMON_NAME}={}", name.escape_debug()))
            }
            Self::List { path } => write!(f, "secrets under {path}/"),
        }
    }
}

impl fmt::Debug for Query {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
