//! The `consul`, `nomad` and `vault` blocks.

use std::path::PathBuf;
use std::time::Duration;

use super::logins::{self, KUBERNETES_TOKEN};
use super::{ConfigRequest, Mode, sinks};
use crate::config::section::Section;
use crate::config::tree::Origin;
use crate::config::{
    Config, Connection, Consul, ConsulLogin, Delivery, LoginMethod, Nomad, Retry, Tls, Token, Vault, words,
};

const MAX_CONNECTIONS: i64 = 100_000;
/// Stands for a backoff with no upper limit.
const LONGEST_BACKOFF: Duration = Duration::from_secs(24 * 3600);
/// What Nomad calls a task's identity for Consul, in its secrets folder.
const NOMAD_IDENTITY: &str = "nomad_consul_default.jwt";
const LOGIN_VARIABLES: [&str; 8] = [
    "VAULT_ROLE_ID",
    "VAULT_ROLE_ID_FILE",
    "VAULT_SECRET_ID",
    "VAULT_SECRET_ID_FILE",
    "VAULT_JWT",
    "VAULT_JWT_FILE",
    "VAULT_JWT_ROLE",
    "VAULT_K8S_SERVICE_ACCOUNT_TOKEN",
];

pub fn read(top: &Section, request: &ConfigRequest, config: &mut Config) {
    let budget = top.parsed("max_connections", words::bounded(1, MAX_CONNECTIONS));
    let flags_budget = budget.filter(|_| matches!(top.origin("max_connections"), Some(Origin::Flag(_))));
    let usual = Consul::default();
    config.nomad = top.block("nomad", |block| nomad(block, request));
    let (connection, partition) =
        top.block("consul", |block| (consul(block, request, &config.nomad), block.text("partition")));
    config.consul = Consul {
        connection,
        partition,
        max_stale: top.duration("max_stale").unwrap_or(usual.max_stale),
        wait: top.parsed("block_query_wait", words::limit).flatten().unwrap_or(usual.wait),
    };
    let mut withheld = Vec::new();
    config.vault = top.block("vault", |block| {
        let mut vault = vault(block, request);
        if config.once && config.task.is_none() && std::mem::take(&mut vault.revoke_on_exit) {
            block.unused("revoke_on_exit", "what is rendered once is for use after becalm exits");
        }
        let sinks = sinks::read(block);
        if request.delivery == Delivery::Write && config.data.is_none() {
            config.templates.extend(sinks);
        }
        // Vault Agent reads none of these, so they are the task's own.
        if vault.login.is_some() && request.mode != Mode::VaultAgent {
            withheld.extend(LOGIN_VARIABLES.into_iter().filter(|name| request.env.contains_key(*name)));
        } else if let (true, Some(Origin::Variable(name))) = (vault.unwrap_token, block.origin("token")) {
            withheld.push(name);
        }
        vault
    });
    for connection in [&mut config.consul.connection, &mut config.nomad.connection, &mut config.vault.connection] {
        connection.max_connections = flags_budget.or(connection.max_connections).or(budget);
    }
    withhold(config, &withheld);
}

/// Keeps these variables from the task and from every command.
fn withhold(config: &mut Config, withheld: &[&str]) {
    let mut children = Vec::new();
    let mut commands: Vec<_> = config.templates.iter_mut().flat_map(|t| [&mut t.command, &mut t.validate]).collect();
    if let Some(task) = &mut config.task {
        children.push(&mut task.inherit);
        commands.push(&mut task.pre_stop);
        commands.push(&mut task.ready);
    }
    children.extend(commands.into_iter().flatten().map(|command| &mut command.inherit));
    for inherit in children {
        inherit.withheld = withheld.iter().copied().map(str::to_owned).collect();
    }
}

fn rank(block: &Section, key: &'static str) -> Option<u8> {
    block.origin(key).map(Origin::rank)
}

/// Also says whether TLS was switched on by name.
fn connection(block: &Section, request: &ConfigRequest, usually_tls: bool) -> (Connection, bool) {
    let (tls, is_tls_named) =
        block.block("ssl", |ssl| (tls(ssl, request, usually_tls), ssl.origin("enabled").is_some()));
    let own_budget = block.parsed("max_connections", words::bounded(1, MAX_CONNECTIONS));
    let connection = Connection {
        address: block.text("address").map(|address| address.trim().to_owned()),
        token: block.token("token"),
        token_file: token_file(block, "token_file"),
        login: None,
        basic_auth: block.block_or_text("auth", auth, |text| words::plain(text).map(Token::new)),
        tls,
        namespace: block.text("namespace"),
        max_connections: own_budget.or(block.block("transport", transport)),
        retry: block.block("retry", retry),
        user_agent: block.text("client_user_agent"),
    };
    (connection, is_tls_named)
}

fn is_plain_http(address: &str) -> bool {
    address.get(..7).is_some_and(|scheme| scheme.eq_ignore_ascii_case("http://"))
}

/// As in Nomad's and Vault's own clients, the scheme of the address decides.
fn connection_by_scheme(block: &Section, request: &ConfigRequest, usually_tls: bool) -> Connection {
    let (connection, is_tls_named) = connection(block, request, usually_tls);
    if is_tls_named && connection.tls.enabled && connection.address.as_deref().is_some_and(is_plain_http) {
        block.unused("ssl", "the address begins with http://, so the token is sent in plain text");
    }
    connection
}

/// A file wins over a token from the same kind of place, but not over one from a higher kind.
fn token_file(block: &Section, key: &'static str) -> Option<PathBuf> {
    block.path(key).filter(|_| rank(block, key) >= rank(block, "token"))
}

fn auth(block: &Section) -> Option<Token> {
    let enabled = block.switch("enabled") != Some(false);
    user_and_password(block, "username", "password").filter(|_| enabled)
}

fn user_and_password(block: &Section, user: &'static str, password: &'static str) -> Option<Token> {
    match (block.text(user), block.text(password)) {
        (user, Some(password)) => Some(Token::new(format!("{}:{password}", user.unwrap_or_default()))),
        (user, None) => user.map(Token::new),
    }
}

fn tls(block: &Section, request: &ConfigRequest, usually: bool) -> Tls {
    let skip_verify = match block.latest("skip_verify", "verify") {
        "verify" => block.switch("verify") == Some(false),
        key => block.switch(key) == Some(true),
    };
    // Any TLS key of a file or a flag switches TLS on. The servers' own CLIs don't read their variables that way.
    let enabled = block.switch("enabled").unwrap_or(usually) || (block.has_any() && !block.has("enabled"));
    let is_lone_key = block.origin("cert").is_none() && block.has("key");
    if is_lone_key && request.mode.is_older_tool() {
        block.unused("key", "there is no client certificate");
    } else if is_lone_key {
        block.refuse("key", "needs the client certificate too");
    }
    Tls {
        enabled,
        skip_verify,
        ca_file: block.path("ca_cert"),
        ca_folder: block.path("ca_path"),
        ca_pem: block.text("ca_cert_bytes"),
        cert_file: block.path("cert"),
        key_file: block.path("key").filter(|_| !is_lone_key),
        server_name: block.text("server_name"),
    }
}

/// The connection budget, which is all that becalm takes from this block.
fn transport(block: &Section) -> Option<usize> {
    for key in ["dial_keep_alive", "dial_timeout", "idle_conn_timeout", "tls_handshake_timeout"] {
        block.unused(key, "becalm times its connections by itself");
    }
    for key in ["disable_keep_alives", "max_idle_conns", "max_idle_conns_per_host"] {
        block.unused(key, "becalm reuses its connections, up to max_connections");
    }
    block.parsed("max_conns_per_host", words::bounded(0, MAX_CONNECTIONS)).filter(|most| *most > 0)
}

fn retry(block: &Section) -> Retry {
    let attempts = block.parsed("attempts", words::bounded(0, u32::MAX.into())).filter(|attempts| *attempts > 0);
    Retry {
        attempts: if block.switch("enabled") == Some(false) { Some(0) } else { attempts },
        backoff: block.parsed("backoff", words::limit).flatten(),
        max_backoff: block.parsed("max_backoff", words::limit).map(|most| most.unwrap_or(LONGEST_BACKOFF)),
    }
}

fn switch_off_is_unused(block: &Section) {
    if block.switch("enabled") == Some(false) {
        block.unused("enabled", "a server is contacted if, and only if, a template reads from it");
    }
}

fn consul(block: &Section, request: &ConfigRequest, nomad: &Nomad) -> Connection {
    let (mut connection, is_tls_named) = connection(block, request, false);
    // Consul's client never goes back to plain HTTP once TLS is asked for, and the older tools ask with any TLS key.
    let is_older_tool = request.mode.is_older_tool();
    let variable = request.env.get("CONSUL_HTTP_SSL").map(|text| words::switch(text));
    connection.tls.enabled |= is_older_tool && variable == Some(Ok(true));
    let is_asked = is_older_tool || is_tls_named;
    if let Some(address) = connection.address.as_mut().filter(|_| connection.tls.enabled && is_asked)
        && is_plain_http(address)
    {
        address.replace_range(..4, "https");
    }

    let partition = block.text("partition").filter(|name| !name.is_empty());
    let login = block.block("login", |login| {
        let usual = nomad.secrets_dir.as_ref().map_or(KUBERNETES_TOKEN.into(), |folder| folder.join(NOMAD_IDENTITY));
        let (auth_method, bearer_token_file) = (login.text("auth_method"), login.path("bearer_token_file"));
        if auth_method.is_none() && login.has_any() {
            login.refuse_block("a login to Consul needs an auth method");
        }
        Some(ConsulLogin {
            auth_method: auth_method?,
            bearer_token_file: bearer_token_file.unwrap_or(usual),
            partition,
        })
    });
    connection.login = login.filter(|_| rank(block, "login") >= rank(block, "token").max(rank(block, "token_file")));
    if connection.login.is_some() {
        (connection.token, connection.token_file) = (None, None);
        ["token", "token_file"].into_iter().for_each(|key| block.unused(key, "becalm logs in for a token of its own"));
    }
    connection
}

fn nomad(block: &Section, request: &ConfigRequest) -> Nomad {
    switch_off_is_unused(block);
    let mut connection = connection_by_scheme(block, request, false);
    connection.basic_auth = user_and_password(block, "auth_username", "auth_password").or(connection.basic_auth);
    if let Some(path) = connection.address.as_mut().filter(|address| address.starts_with('/')) {
        path.insert_str(0, "unix://");
    }
    Nomad {
        connection,
        region: block.text("region"),
        secrets_dir: block.path("secrets_dir"),
        poll: block.parsed("poll", words::interval).unwrap_or(Nomad::default().poll),
        require_checks: block.switch("require_checks").unwrap_or(request.mode != Mode::ConsulTemplate),
    }
}

fn vault(block: &Section, request: &ConfigRequest) -> Vault {
    switch_off_is_unused(block);
    for key in ["lease_renewal_threshold", "grace"] {
        block.unused(key, "becalm replaces a secret in time for the restart that follows");
    }
    let mut connection = connection_by_scheme(block, request, true);
    let agents_file = token_file(block, "vault_agent_token_file");
    let renew_token = block.switch("renew_token").unwrap_or(agents_file.is_none());
    connection.token_file = agents_file.or(connection.token_file);

    let token_rank = ["token", "token_file", "vault_agent_token_file"].map(|key| rank(block, key)).into_iter().max();
    let token_rank = token_rank.flatten();
    let login = logins::read(block, token_rank);
    if login.as_ref().is_some_and(|login| login.method == LoginMethod::Cert) && connection.tls.cert_file.is_none() {
        block.refuse("cert", "a login by certificate needs a client certificate");
    }
    if login.is_some() {
        (connection.token, connection.token_file) = (None, None);
        for key in ["token", "token_file", "vault_agent_token_file", "unwrap_token"] {
            block.unused(key, "becalm logs in for a token of its own");
        }
    }
    let poll = block.parsed(block.latest("poll", "default_lease_duration"), words::interval);
    let unwrap_token = block.switch("unwrap_token").unwrap_or(false) && login.is_none();
    let revoke_on_exit = block.switch("revoke_on_exit").unwrap_or(false);
    let login_retry = block.block("login_retry", |block| Some(retry(block)).filter(|_| block.start().is_some()));
    let poll = poll.unwrap_or(Vault::default().poll);
    Vault { connection, poll, unwrap_token, renew_token, login, login_retry, revoke_on_exit }
}
