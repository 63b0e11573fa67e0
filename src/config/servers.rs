//! How to reach Consul, Nomad and Vault.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

/// What the three servers have in common.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Connection {
    /// `host:port`, an `http://` or `https://` URL, or `unix://PATH`. Unset: the server's usual local address.
    pub address: Option<String>,
    pub token: Option<Token>,
    /// Reread when it changes. Wins over `token`.
    pub token_file: Option<PathBuf>,
    /// For Consul, in place of either.
    pub login: Option<ConsulLogin>,
    /// `user` or `user:password`.
    pub basic_auth: Option<Token>,
    pub tls: Tls,
    /// For queries that name none.
    pub namespace: Option<String>,
    /// Unset: the server's own default budget.
    pub max_connections: Option<usize>,
    pub retry: Retry,
    /// Unset: becalm's name and version.
    pub user_agent: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConsulLogin {
    pub auth_method: String,
    /// Reread for each login.
    pub bearer_token_file: PathBuf,
    /// Where the auth method is. Its namespace is the connection's.
    pub partition: Option<String>,
}

/// How a failed request is repeated.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Retry {
    /// After this many failed retries in a row, becalm gives up and exits. Unset: never.
    pub attempts: Option<u32>,
    /// The first pause, and the longest. Unset: the source's own.
    pub backoff: Option<Duration>,
    pub max_backoff: Option<Duration>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tls {
    /// Whether an address with no scheme means HTTPS.
    pub enabled: bool,
    pub skip_verify: bool,
    pub ca_file: Option<PathBuf>,
    pub ca_folder: Option<PathBuf>,
    /// Certificates in PEM form, given in place of a file.
    pub ca_pem: Option<String>,
    pub cert_file: Option<PathBuf>,
    /// Unset: the key is in `cert_file`.
    pub key_file: Option<PathBuf>,
    pub server_name: Option<String>,
}

/// A credential. It has no `Display`, and its `Debug` form hides it.
#[derive(Clone, PartialEq, Eq)]
pub struct Token(String);

impl Token {
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token(..)")
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Consul {
    pub connection: Connection,
    /// For queries that name none.
    pub partition: Option<String>,
    /// How far behind the leader a follower's answer may be. Zero: always ask the leader.
    pub max_stale: Duration,
    /// How long the server may hold a blocking query.
    pub wait: Duration,
}

impl Default for Consul {
    fn default() -> Self {
        let (max_stale, wait) = (Duration::from_secs(2), Duration::from_secs(60));
        Self { connection: Connection::default(), partition: None, max_stale, wait }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Nomad {
    pub connection: Connection,
    /// For queries that name none.
    pub region: Option<String>,
    /// The task's secrets folder, where the Task API socket and the workload identity are.
    pub secrets_dir: Option<PathBuf>,
    /// How often an allocation's check results are read.
    pub poll: Duration,
    /// Treat a denial of check results as a refusal, instead of listing the instances unfiltered.
    pub require_checks: bool,
}

impl Default for Nomad {
    fn default() -> Self {
        let poll = Duration::from_secs(1);
        Self { connection: Connection::default(), region: None, secrets_dir: None, poll, require_checks: true }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Vault {
    pub connection: Connection,
    /// How often a secret without a lease is reread.
    pub poll: Duration,
    /// The token is a wrapper around the real one.
    pub unwrap_token: bool,
    pub renew_token: bool,
    pub login: Option<VaultLogin>,
    /// For getting a token. Unset: the connection's.
    pub login_retry: Option<Retry>,
    pub revoke_on_exit: bool,
}

impl Default for Vault {
    fn default() -> Self {
        let poll = Duration::from_secs(60);
        Self {
            connection: Connection::default(),
            poll,
            unwrap_token: false,
            renew_token: true,
            login: None,
            login_retry: None,
            revoke_on_exit: false,
        }
    }
}

/// How becalm gets a token of its own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct VaultLogin {
    /// The auth method's path, without `auth/`.
    pub mount: String,
    pub role: Option<String>,
    pub method: LoginMethod,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LoginMethod {
    AppRole {
        role_id: Credential,
        secret_id: Credential,
        is_wrapped: bool,
        /// Where the secret ID's wrapper must have been made.
        wrapping_path: Option<String>,
    },
    /// Kubernetes' login takes the same request.
    Jwt(Credential),
    /// By the connection's client certificate.
    Cert,
    Cloud(CloudIdentity),
}

/// Given as text or in a file, or not at all.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Credential {
    pub given: Option<Token>,
    pub file: Option<PathBuf>,
    pub removal: Removal,
}

/// What becomes of a credential's file once it has been read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Removal {
    #[default]
    Keep,
    /// If it is a symlink, only the link goes.
    Remove,
    RemoveTarget,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CloudIdentity {
    Aws {
        region: String,
        /// For the header `X-Vault-AWS-IAM-Server-ID`.
        header_value: Option<String>,
        /// An access key's ID and its secret. Unset: they are sought where AWS's own tools seek them.
        keys: Option<(Token, Token)>,
        session_token: Option<Token>,
    },
    /// The instance's own identity.
    Gce { service_account: Option<String> },
    /// A service account, for which Google signs a JWT. `credentials` is a key file's JSON.
    GcpIam { service_account: Option<String>, credentials: Option<Token> },
    Azure {
        resource: String,
        client_id: Option<String>,
        object_id: Option<String>,
        /// Set if the `AZURE_` variables come before the managed identity: the scope to ask for.
        environment_scope: Option<String>,
    },
}
