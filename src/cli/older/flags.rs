//! The flags of consul-template and envconsul, and the config keys that they set.

use crate::cli::flags as native;
use crate::config::Mode;

#[derive(Clone, Copy)]
pub struct OlderFlag {
    /// If set, it comes before the name and before each key.
    server: Option<&'static str>,
    name: &'static str,
    /// What help calls the value. Empty for a switch.
    pub value: &'static str,
    /// With spaces between. None if the flag is dealt with by name.
    keys: &'static str,
    /// For a flag with no key.
    pub help: &'static str,
    /// The switch turns its key off.
    pub negative: bool,
}

impl OlderFlag {
    pub fn is_called(&self, name: &str) -> bool {
        let rest = self.server.map_or(Some(name), |server| name.strip_prefix(server)?.strip_prefix('-'));
        rest == Some(self.name)
    }

    pub fn name(&self) -> String {
        self.qualified('-', self.name)
    }

    pub fn keys(&self) -> Vec<String> {
        self.keys.split_whitespace().map(|key| self.qualified('.', key)).collect()
    }

    fn qualified(&self, separator: char, word: &str) -> String {
        self.server.map_or_else(|| word.to_owned(), |server| format!("{server}{separator}{word}"))
    }
}

/// A name, its value, and the keys that it sets, with spaces between.
type Keyed = &'static [(&'static str, &'static str, &'static str)];
/// A name, its value, and its help.
type Named = &'static [(&'static str, &'static str, &'static str)];

const NAMED_IN_BOTH: Named = &[
    ("config", "PATH", "HCL or JSON, a file or a folder; repeatable"),
    ("exec", "CMD", "The task to keep running"),
    ("version", "", "Print the version, as -v does"),
];

const NAMED_IN_CONSUL_TEMPLATE: Named = &[
    ("template", "IN:OUT[:CMD]", "A template, its file, and a command to run after a change; repeatable"),
    ("dry", "", "Print the output, and write and run nothing"),
    ("parse-only", "", "Find mistakes in the templates, and exit"),
];

const NAMED_IN_ENVCONSUL: Named = &[
    ("prefix", "PATH", "A variable for each Consul key in this folder; repeatable"),
    ("secret", "PATH", "A variable for each text field of this Vault secret; repeatable"),
    ("no-prefix", "", "Leave the path out of the names that -prefix and -secret give"),
    ("service-query", "SERVICE", "Variables for an instance of this service; repeatable"),
    ("service-format-id", "FORMAT", "The name of the variable with its ID, after -service-query"),
    ("service-format-name", "FORMAT", "The same for its name"),
    ("service-format-address", "FORMAT", "The same for its address"),
    ("service-format-tag", "FORMAT", "The same for its tags"),
    ("service-format-port", "FORMAT", "The same for its port"),
];

const BOTH: Keyed = &[
    ("once", "", "once"),
    ("wait", "MIN[:MAX]", "wait"),
    ("exec-kill-signal", "SIGNAL", "exec.kill_signal"),
    ("exec-kill-timeout", "D", "exec.kill_timeout"),
    ("exec-splay", "D", "exec.splay"),
    ("kill-signal", "SIGNAL", "kill_signal"),
    ("reload-signal", "SIGNAL", "reload_signal"),
    ("pid-file", "FILE", "pid_file"),
    ("log-level", "LEVEL", "log_level"),
    ("syslog", "", "syslog.enabled"),
    ("syslog-facility", "NAME", "syslog.facility"),
    ("max-stale", "D", "max_stale"),
    ("consul-auth", "USER[:PASSWORD]", "consul.auth"),
    ("vault-agent-token-file", "FILE", "vault.vault_agent_token_file"),
    ("vault-renew-token", "", "vault.renew_token"),
    ("vault-unwrap-token", "", "vault.unwrap_token"),
];

/// Each follows `consul-` and `vault-`.
const EACH_SERVER: Keyed = &[
    ("addr", "ADDR", "address"),
    ("token", "TOKEN", "token"),
    ("retry", "", "retry.enabled"),
    ("retry-attempts", "N", "retry.attempts"),
    ("retry-backoff", "D", "retry.backoff"),
    ("retry-max-backoff", "D", "retry.max_backoff"),
    ("ssl", "", "ssl.enabled"),
    ("ssl-ca-cert", "FILE", "ssl.ca_cert"),
    ("ssl-ca-path", "DIR", "ssl.ca_path"),
    ("ssl-cert", "FILE", "ssl.cert"),
    ("ssl-key", "FILE", "ssl.key"),
    ("ssl-server-name", "NAME", "ssl.server_name"),
    ("ssl-verify", "", "ssl.verify"),
    ("transport-dial-keep-alive", "D", "transport.dial_keep_alive"),
    ("transport-dial-timeout", "D", "transport.dial_timeout"),
    ("transport-disable-keep-alives", "", "transport.disable_keep_alives"),
    ("transport-max-idle-conns-per-host", "N", "transport.max_idle_conns_per_host"),
    ("transport-max-conns-per-host", "N", "transport.max_conns_per_host"),
    ("transport-tls-handshake-timeout", "D", "transport.tls_handshake_timeout"),
];

const CONSUL_TEMPLATE: Keyed = &[
    ("consul-token-file", "FILE", "consul.token_file"),
    ("vault-client-user-agent", "TEXT", "vault.client_user_agent"),
    ("vault-default-lease-duration", "D", "vault.default_lease_duration"),
    ("retry", "D", "consul.retry.backoff"),
    ("dedup", "", "deduplicate.enabled"),
    ("default-left-delimiter", "TEXT", "default_delimiters.left"),
    ("default-right-delimiter", "TEXT", "default_delimiters.right"),
    ("template-error-fatal", "", "template_error_fatal"),
    ("exec-reload-signal", "SIGNAL", "exec.reload_signal"),
    ("exec-env-pristine", "", "exec.env.pristine"),
    ("exec-env-custom", "NAME=VALUE", "exec.env.custom"),
    ("exec-env-allowlist", "GLOB", "exec.env.allowlist"),
    ("exec-env-denylist", "GLOB", "exec.env.denylist"),
    ("log-file", "FILE", "log_file.path"),
    ("log-rotate-bytes", "N", "log_file.log_rotate_bytes"),
    ("log-rotate-duration", "D", "log_file.log_rotate_duration"),
    ("log-rotate-max-files", "N", "log_file.log_rotate_max_files"),
    ("syslog-name", "NAME", "syslog.name"),
];

const ENVCONSUL: Keyed = &[
    ("pristine", "", "pristine"),
    ("sanitize", "", "sanitize"),
    ("upcase", "", "upcase"),
    ("vault-namespace", "NAME", "vault.namespace"),
    ("vault-k8s-auth-role-name", "ROLE", "vault.k8s_auth_role_name"),
    ("vault-k8s-service-account-token", "TOKEN", "vault.k8s_service_account_token"),
    ("vault-k8s-service-account-token-path", "FILE", "vault.k8s_service_account_token_path"),
    ("vault-k8s-service-mount-path", "PATH", "vault.k8s_service_mount_path"),
    // The names of its early releases, which it still takes.
    ("consul", "ADDR", "consul.address"),
    ("token", "TOKEN", "consul.token"),
    ("auth", "USER[:PASSWORD]", "consul.auth"),
    ("retry", "D", RETRY_KEYS),
    ("splay", "D", "exec.splay"),
    ("timeout", "D", "exec.kill_timeout"),
    ("ssl", "", "consul.ssl.enabled vault.ssl.enabled"),
    ("ssl-verify", "", "consul.ssl.verify vault.ssl.verify"),
    ("ssl-ca-cert", "FILE", "consul.ssl.ca_cert vault.ssl.ca_cert"),
    ("ssl-cert", "FILE", "consul.ssl.cert vault.ssl.cert"),
];

const NAMED_IN_VAULT_AGENT: Named = &[("config", "PATH", "HCL or JSON, a file or a folder; repeatable")];

const VAULT_AGENT: Keyed = &[
    ("exit-after-auth", "", "once"),
    ("address", "ADDR", "vault.address"),
    ("namespace", "NAME", "vault.namespace"),
    ("ns", "NAME", "vault.namespace"),
    ("ca-cert", "FILE", "vault.ssl.ca_cert"),
    ("ca-path", "DIR", "vault.ssl.ca_path"),
    ("client-cert", "FILE", "vault.ssl.cert"),
    ("client-key", "FILE", "vault.ssl.key"),
    ("tls-server-name", "NAME", "vault.ssl.server_name"),
    ("tls-skip-verify", "", "vault.ssl.skip_verify"),
    ("log-level", "LEVEL", "log_level"),
    ("log-format", "standard|json", "log_format"),
    ("log-file", "FILE", "log_file.path"),
    ("log-rotate-bytes", "N", "log_file.log_rotate_bytes"),
    ("log-rotate-duration", "D", "log_file.log_rotate_duration"),
    ("log-rotate-max-files", "N", "log_file.log_rotate_max_files"),
];

pub const RETRY_KEYS: &str =
    "consul.retry.backoff consul.retry.max_backoff vault.retry.backoff vault.retry.max_backoff";

/// The tool's own flags.
pub fn own(mode: Mode) -> Vec<OlderFlag> {
    let (named, keyed) = match mode {
        Mode::Envconsul => (NAMED_IN_ENVCONSUL, ENVCONSUL),
        Mode::VaultAgent => (NAMED_IN_VAULT_AGENT, VAULT_AGENT),
        _ => (NAMED_IN_CONSUL_TEMPLATE, CONSUL_TEMPLATE),
    };
    let flag = |name, value, keys, help| OlderFlag { server: None, name, value, keys, help, negative: false };
    let (named_in_both, both, each_server): (Named, Keyed, Keyed) =
        if mode == Mode::VaultAgent { (&[], &[], &[]) } else { (NAMED_IN_BOTH, BOTH, EACH_SERVER) };
    let named = named.iter().chain(named_in_both).map(|&(name, value, help)| flag(name, value, "", help));
    let keyed = both.iter().chain(keyed).map(|&(name, value, keys)| flag(name, value, keys, ""));
    let of_servers = ["consul", "vault"].into_iter().flat_map(|server| {
        each_server
            .iter()
            .map(move |&(name, value, key)| OlderFlag { server: Some(server), ..flag(name, value, key, "") })
    });
    named.chain(keyed).chain(of_servers).collect()
}

/// The tool's flags, and after them those of becalm's that are not about one template. The first of a name counts.
pub fn all(mode: Mode) -> Vec<OlderFlag> {
    let becalms = native::all().filter(|flag| !flag.key.is_empty() && !flag.key.starts_with("template."));
    let becalms = becalms.map(|flag| OlderFlag {
        server: None,
        name: flag.name,
        value: flag.value,
        keys: flag.key,
        help: flag.help,
        negative: flag.is_negative(),
    });
    own(mode).into_iter().chain(becalms).collect()
}
