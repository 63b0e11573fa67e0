//! The flags that say how to reach Consul, Nomad and Vault.

use super::flag::{ANY, EVERY, FlagGroup, LASTING, READING, WRITING, flag};

/// The flags that all three servers have, by the server's name and the prefix of its variables. Then come the
/// subcommands that reach the server, and those that do so with credentials of their own.
#[rustfmt::skip]
macro_rules! connection {
    ($heading:literal, $server:literal, $tls:literal, $http:literal, $reaching:expr, $acting:expr) => {
        FlagGroup { heading: $heading, common: false, flags: &[
            flag(concat!($server, "-token"), "TOKEN", concat!($server, ".token"), $acting, concat!("The token. Other users can see a flag, so prefer a file or the variable [env: ", $http, "_TOKEN]")),
            flag(concat!($server, "-token-file"), "FILE", concat!($server, ".token_file"), $acting, "A file with the token, reread when it changes"),
            flag(concat!($server, "-auth"), "USER[:PASSWORD]", concat!($server, ".auth"), $acting, "HTTP basic authentication"),
            flag(concat!($server, "-namespace"), "NAME", concat!($server, ".namespace"), $acting, concat!("The default namespace for queries [env: ", $tls, "_NAMESPACE]")),
            flag(concat!($server, "-tls"), "", concat!($server, ".ssl.enabled"), $reaching, "Use HTTPS for an address with no scheme, as any other TLS flag does"),
            flag(concat!($server, "-ca-file"), "FILE", concat!($server, ".ssl.ca_cert"), $reaching, concat!("The CA to trust [env: ", $tls, "_CACERT]")),
            flag(concat!($server, "-ca-path"), "DIR", concat!($server, ".ssl.ca_path"), $reaching, concat!("A folder of CAs to trust [env: ", $tls, "_CAPATH]")),
            flag(concat!($server, "-client-cert"), "FILE", concat!($server, ".ssl.cert"), $reaching, concat!("The client certificate [env: ", $tls, "_CLIENT_CERT]")),
            flag(concat!($server, "-client-key"), "FILE", concat!($server, ".ssl.key"), $reaching, concat!("Its key [env: ", $tls, "_CLIENT_KEY]")),
            flag(concat!($server, "-tls-server-name"), "NAME", concat!($server, ".ssl.server_name"), $reaching, concat!("The name in the server's certificate [env: ", $tls, "_TLS_SERVER_NAME]")),
            flag(concat!($server, "-tls-skip-verify"), "", concat!($server, ".ssl.skip_verify"), $reaching, "Accept any certificate from the server"),
            flag(concat!($server, "-user-agent"), "TEXT", concat!($server, ".client_user_agent"), ANY, "The User-Agent header [default: becalm and its version]"),
            flag(concat!($server, "-retry-attempts"), "N", concat!($server, ".retry.attempts"), ANY, "Exit after this many failed retries in a row [default: never]"),
            flag(concat!($server, "-retry-backoff"), "D", concat!($server, ".retry.backoff"), ANY, "The first pause before a retry"),
            flag(concat!($server, "-retry-max-backoff"), "D", concat!($server, ".retry.max_backoff"), ANY, "The longest pause before a retry"),
        ]}
    };
}

#[rustfmt::skip]
pub const GROUPS: &[FlagGroup] = &[
    FlagGroup { heading: "Servers", common: true, flags: &[
        flag("consul-addr", "ADDR", "consul.address", EVERY, "HOST:PORT, a URL, or unix://PATH [env: CONSUL_HTTP_ADDR]"),
        flag("nomad-addr", "ADDR", "nomad.address", EVERY, "The same for Nomad [env: NOMAD_ADDR, NOMAD_UNIX_ADDR]"),
        flag("vault-addr", "ADDR", "vault.address", ANY, "The same for Vault [env: VAULT_AGENT_ADDR, VAULT_ADDR]"),
        flag("max-connections", "N", "max_connections", EVERY, "The most connections to each server [default: 128 to 184 for Consul, 64 for Nomad, 8 for Vault]"),
        flag("share", "consul:PREFIX|nomad:PATH", "share", LASTING, "Elect one replica to read Consul and Nomad for all, and publish its answers under this prefix or path"),
        flag("nomad-poll", "D", "nomad.poll", EVERY, "How often an allocation's check results are read [default: 1s]"),
        flag("nomad-require-checks", "", "nomad.require_checks", READING, "If the token may not read check results, fail the query instead of listing every instance. This is the default, except under `becalm consul-template`"),
        flag("vault-poll", "D", "vault.poll", ANY, "How often a secret with no lease is reread [default: 1m]"),
    ]},
    connection!("Consul", "consul", "CONSUL", "CONSUL_HTTP", EVERY, READING),
    FlagGroup { heading: "Consul", common: false, flags: &[
        flag("consul-partition", "NAME", "consul.partition", READING, "The default admin partition for queries [env: CONSUL_PARTITION]"),
        flag("consul-auth-method", "NAME", "consul.login.auth_method", READING, "Log in by this auth method [env: CONSUL_LOGIN_AUTH_METHOD]"),
        flag("consul-bearer-token-file", "FILE", "consul.login.bearer_token_file", READING, "The identity to log in with [default: the Nomad task's or the pod's] [env: CONSUL_LOGIN_BEARER_TOKEN_FILE]"),
        flag("consul-max-stale", "D", "max_stale", EVERY, "How far behind the leader an answer may be; 0 always asks the leader [default: 2s]"),
        flag("consul-wait", "D", "block_query_wait", EVERY, "How long the server may hold a blocking query [default: 1m]"),
    ]},
    connection!("Nomad", "nomad", "NOMAD", "NOMAD", EVERY, EVERY),
    FlagGroup { heading: "Nomad", common: false, flags: &[
        flag("nomad-region", "NAME", "nomad.region", EVERY, "The default region for queries [env: NOMAD_REGION]"),
        flag("nomad-secrets-dir", "DIR", "nomad.secrets_dir", READING, "Where the Task API socket and the workload identity are [env: NOMAD_SECRETS_DIR]"),
    ]},
    connection!("Vault", "vault", "VAULT", "VAULT", ANY, ANY),
    FlagGroup { heading: "Vault", common: false, flags: &[
        flag("vault-unwrap-token", "", "vault.unwrap_token", ANY, "The token is a response-wrapping token; unwrap it to get the real token [env: VAULT_UNWRAP_TOKEN]"),
        flag("vault-no-renew-token", "", "vault.renew_token", ANY, "Leave the token's renewal to something else"),
        flag("vault-revoke-on-exit", "", "vault.revoke_on_exit", ANY, "At exit, once the task has stopped, revoke the leases and any token that becalm got by logging in"),
        flag("vault-token-sink", "FILE", "vault.sink.path", WRITING, "Keep the token that becalm uses in this file, for other programs. Repeatable"),
        flag("vault-role-id", "ID", "vault.approle.role_id", ANY, "Log in by AppRole, with $VAULT_SECRET_ID or a file [env: VAULT_ROLE_ID]"),
        flag("vault-role-id-file", "FILE", "vault.approle.role_id_file", ANY, "The same, with the role ID in a file [env: VAULT_ROLE_ID_FILE]"),
        flag("vault-secret-id-file", "FILE", "vault.approle.secret_id_file", ANY, "A file with the secret ID [env: VAULT_SECRET_ID_FILE]"),
        flag("vault-unwrap-secret-id", "", "vault.approle.unwrap_secret_id", ANY, "The secret ID is a response-wrapping token; unwrap it to get the real secret ID [env: VAULT_UNWRAP_SECRET_ID]"),
        flag("vault-approle-mount", "PATH", "vault.approle.mount", ANY, "Where AppRole is mounted [default: approle]"),
        flag("vault-jwt-role", "ROLE", "vault.jwt.role", ANY, "Log in by JWT, with $VAULT_JWT, a file, or the Nomad task's identity [env: VAULT_JWT_ROLE]"),
        flag("vault-jwt-file", "FILE", "vault.jwt.token_file", ANY, "A file with the JWT [env: VAULT_JWT_FILE]"),
        flag("vault-jwt-mount", "PATH", "vault.jwt.mount", ANY, "Where the JWT method is mounted [default: jwt]"),
        flag("vault-cert-login", "", "vault.cert.enabled", ANY, "Log in by the client certificate"),
        flag("vault-cert-role", "ROLE", "vault.cert.role", ANY, "The same, as this role"),
        flag("vault-cert-mount", "PATH", "vault.cert.mount", ANY, "Where the certificate method is mounted [default: cert]"),
        flag("vault-kubernetes-role", "ROLE", "vault.kubernetes.role", ANY, "Log in by the pod's service account"),
        flag("vault-kubernetes-token-file", "FILE", "vault.kubernetes.token_file", ANY, "The service account's token [default: where Kubernetes mounts it]"),
        flag("vault-kubernetes-mount", "PATH", "vault.kubernetes.mount", ANY, "Where the Kubernetes method is mounted [default: kubernetes]"),
        flag("vault-aws-role", "ROLE", "vault.aws.role", ANY, "Log in by AWS IAM, with the credentials that AWS's own tools would find"),
        flag("vault-aws-region", "NAME", "vault.aws.region", ANY, "The region of the STS endpoint that Vault asks [default: us-east-1]"),
        flag("vault-aws-header-value", "TEXT", "vault.aws.header_value", ANY, "The server ID, if the AWS method demands one"),
        flag("vault-aws-mount", "PATH", "vault.aws.mount", ANY, "Where the AWS method is mounted [default: aws]"),
        flag("vault-gcp-role", "ROLE", "vault.gcp.role", ANY, "Log in by a Google Cloud identity"),
        flag("vault-gcp-type", "gce|iam", "vault.gcp.type", ANY, "The role's type: an instance, or a service account [default: gce]"),
        flag("vault-gcp-service-account", "EMAIL", "vault.gcp.service_account", ANY, "The service account [default: that of the instance or the key file]"),
        flag("vault-gcp-mount", "PATH", "vault.gcp.mount", ANY, "Where the GCP method is mounted [default: gcp]"),
        flag("vault-azure-role", "ROLE", "vault.azure.role", ANY, "Log in by an Azure managed identity"),
        flag("vault-azure-resource", "URL", "vault.azure.resource", ANY, "The resource that the Azure method is set up with [default: https://management.azure.com/]"),
        flag("vault-azure-client-id", "ID", "vault.azure.client_id", ANY, "Which identity, if the machine has several"),
        flag("vault-azure-mount", "PATH", "vault.azure.mount", ANY, "Where the Azure method is mounted [default: azure]"),
    ]},
];
