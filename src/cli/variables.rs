//! The environment variables that set a key. They lie beneath flags, and beneath any config but Vault Agent's.

use crate::config::Mode;
use crate::config::tree::{Entry, Origin, Value};
use crate::model::Vars;

pub const LISTEN: &str = "BECALM_LISTEN";

type Table = &'static [(&'static str, &'static str)];

/// Where two set one key, the later wins.
const EVERY_MODE: Table = &[
    ("CONSUL_HTTP_ADDR", "consul.address"),
    ("CONSUL_HTTP_TOKEN", "consul.token"),
    ("CONSUL_HTTP_TOKEN_FILE", "consul.token_file"),
    ("CONSUL_HTTP_AUTH", "consul.auth"),
    ("CONSUL_HTTP_SSL", "consul.ssl.enabled"),
    ("CONSUL_HTTP_SSL_VERIFY", "consul.ssl.verify"),
    ("CONSUL_CACERT", "consul.ssl.ca_cert"),
    ("CONSUL_CAPATH", "consul.ssl.ca_path"),
    ("CONSUL_CLIENT_CERT", "consul.ssl.cert"),
    ("CONSUL_CLIENT_KEY", "consul.ssl.key"),
    ("CONSUL_TLS_SERVER_NAME", "consul.ssl.server_name"),
    ("CONSUL_NAMESPACE", "consul.namespace"),
    ("CONSUL_PARTITION", "consul.partition"),
    ("NOMAD_UNIX_ADDR", "nomad.address"),
    ("NOMAD_ADDR", "nomad.address"),
    ("NOMAD_TOKEN", "nomad.token"),
    ("NOMAD_HTTP_AUTH", "nomad.auth"),
    ("NOMAD_SKIP_VERIFY", "nomad.ssl.skip_verify"),
    ("NOMAD_CACERT", "nomad.ssl.ca_cert"),
    ("NOMAD_CAPATH", "nomad.ssl.ca_path"),
    ("NOMAD_CLIENT_CERT", "nomad.ssl.cert"),
    ("NOMAD_CLIENT_KEY", "nomad.ssl.key"),
    ("NOMAD_TLS_SERVER_NAME", "nomad.ssl.server_name"),
    ("NOMAD_NAMESPACE", "nomad.namespace"),
    ("NOMAD_REGION", "nomad.region"),
    ("NOMAD_SECRETS_DIR", "nomad.secrets_dir"),
    ("VAULT_ADDR", "vault.address"),
    ("VAULT_AGENT_ADDR", "vault.address"),
    ("VAULT_TOKEN", "vault.token"),
    ("VAULT_SKIP_VERIFY", "vault.ssl.skip_verify"),
    ("VAULT_CACERT", "vault.ssl.ca_cert"),
    ("VAULT_CACERT_BYTES", "vault.ssl.ca_cert_bytes"),
    ("VAULT_CAPATH", "vault.ssl.ca_path"),
    ("VAULT_CLIENT_CERT", "vault.ssl.cert"),
    ("VAULT_CLIENT_KEY", "vault.ssl.key"),
    ("VAULT_TLS_SERVER_NAME", "vault.ssl.server_name"),
    ("VAULT_NAMESPACE", "vault.namespace"),
    ("VAULT_RENEW_TOKEN", "vault.renew_token"),
    ("VAULT_UNWRAP_TOKEN", "vault.unwrap_token"),
    (LISTEN, "listen"),
    ("BECALM_LOG_LEVEL", "log_level"),
    ("BECALM_LOG_FORMAT", "log_format"),
];

/// OpenBao's names for the `VAULT_` variables that its own CLI reads.
const OPENBAO: Table = &[
    ("BAO_ADDR", "vault.address"),
    ("BAO_AGENT_ADDR", "vault.address"),
    ("BAO_TOKEN", "vault.token"),
    ("BAO_SKIP_VERIFY", "vault.ssl.skip_verify"),
    ("BAO_CACERT", "vault.ssl.ca_cert"),
    ("BAO_CACERT_BYTES", "vault.ssl.ca_cert_bytes"),
    ("BAO_CAPATH", "vault.ssl.ca_path"),
    ("BAO_CLIENT_CERT", "vault.ssl.cert"),
    ("BAO_CLIENT_KEY", "vault.ssl.key"),
    ("BAO_TLS_SERVER_NAME", "vault.ssl.server_name"),
    ("BAO_NAMESPACE", "vault.namespace"),
];

/// The older tools pass these on to the task, whose own they may be.
const NATIVE: Table = &[
    ("CONSUL_LOGIN_AUTH_METHOD", "consul.login.auth_method"),
    ("CONSUL_LOGIN_BEARER_TOKEN_FILE", "consul.login.bearer_token_file"),
    ("VAULT_ROLE_ID", "vault.approle.role_id"),
    ("VAULT_ROLE_ID_FILE", "vault.approle.role_id_file"),
    ("VAULT_SECRET_ID", "vault.approle.secret_id"),
    ("VAULT_SECRET_ID_FILE", "vault.approle.secret_id_file"),
    ("VAULT_UNWRAP_SECRET_ID", "vault.approle.unwrap_secret_id"),
    ("VAULT_JWT", "vault.jwt.token"),
    ("VAULT_JWT_FILE", "vault.jwt.token_file"),
    ("VAULT_JWT_ROLE", "vault.jwt.role"),
];

const OLDER_TOOLS: Table = &[
    ("CONSUL_TOKEN", "consul.token"),
    ("CONSUL_TOKEN_FILE", "consul.token_file"),
    ("VAULT_K8S_AUTH_ROLE_NAME", "vault.k8s_auth_role_name"),
    ("VAULT_K8S_SERVICE_ACCOUNT_TOKEN", "vault.k8s_service_account_token"),
    ("VAULT_K8S_SERVICE_ACCOUNT_TOKEN_PATH", "vault.k8s_service_account_token_path"),
    ("VAULT_K8S_SERVICE_MOUNT_PATH", "vault.k8s_service_mount_path"),
];

const CONSUL_TEMPLATE: Table =
    &[("CONSUL_TEMPLATE_LOG_LEVEL", "log_level"), ("CONSUL_TEMPLATE_LOG", "log_level"), ("CT_LOG", "log_level")];

const ENVCONSUL: Table = &[("ENVCONSUL_LOG", "log_level"), ("CT_LOG", "log_level")];

const VAULT_AGENT: Table = &[
    ("BAO_LOG_LEVEL", "log_level"),
    ("BAO_LOG_FORMAT", "log_format"),
    ("VAULT_LOG_LEVEL", "log_level"),
    ("VAULT_LOG_FORMAT", "log_format"),
];

/// Each variable that `mode` reads, and its key.
pub fn table(mode: Mode) -> impl Iterator<Item = &'static (&'static str, &'static str)> {
    let own: &[Table] = match mode {
        Mode::ConsulTemplate => &[OLDER_TOOLS, CONSUL_TEMPLATE],
        Mode::Envconsul => &[OLDER_TOOLS, ENVCONSUL],
        Mode::VaultAgent => &[VAULT_AGENT],
        _ => &[NATIVE],
    };
    EVERY_MODE.iter().chain(own.iter().copied().flatten())
}

/// An empty variable counts as unset.
pub fn entries(mode: Mode, env: &Vars) -> Vec<Entry> {
    // An agent's address would be its own.
    let is_read = |name: &str| mode != Mode::VaultAgent || !name.ends_with("_AGENT_ADDR");
    let value = |name: &str| env.get(name).filter(|text| !text.trim().is_empty() && is_read(name));
    let entry = |&(name, key): &(&'static str, &str)| {
        Some(Entry::nested(key, Value::Text(value(name)?.clone()), Origin::Variable(name)))
    };
    let address = |names: [&str; 2]| names.into_iter().find_map(value);
    let (ours, openbaos) = (table(mode).filter_map(entry), OPENBAO.iter().filter_map(entry));
    // The names that give the address come last, to win. One server's token never goes to the other.
    match (address(["VAULT_AGENT_ADDR", "VAULT_ADDR"]), address(["BAO_AGENT_ADDR", "BAO_ADDR"])) {
        (None, Some(_)) => ours.chain(openbaos).collect(),
        (Some(vault), Some(openbao)) if vault != openbao => ours.collect(),
        _ => openbaos.chain(ours).collect(),
    }
}
