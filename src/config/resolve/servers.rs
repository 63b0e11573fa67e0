//! The `consul`, `nomad` and `vault` blocks.

use std::path::PathBuf;
use std::time::Duration;

use super::Request;
use crate::config::section::Section;
use crate::config::tree::Origin;
use crate::config::{Config, Connection, Consul, Nomad, Retry, Tls, Token, Vault, VaultLogin, words};

const MAX_CONNECTIONS: i64 = 100_000;
/// Stands for a backoff with no upper limit.
const LONGEST_BACKOFF: Duration = Duration::from_secs(24 * 3600);
const KUBERNETES_TOKEN: &str = "/run/secrets/kubernetes.io/serviceaccount/token";
const LOGIN_VARIABLES: [&str; 7] = [
    "VAULT_ROLE_ID",
    "VAULT_SECRET_ID",
    "VAULT_SECRET_ID_FILE",
    "VAULT_JWT",
    "VAULT_JWT_FILE",
    "VAULT_JWT_ROLE",
    "VAULT_K8S_SERVICE_ACCOUNT_TOKEN",
];

pub fn read(top: &Section, request: &Request, config: &mut Config) {
    let budget = top.parsed("max_connections", words::bounded(1, MAX_CONNECTIONS));
    let flags_budget = budget.filter(|_| matches!(top.origin("max_connections"), Some(Origin::Flag(_))));
    let usual = Consul::default();
    let (connection, partition) = top.block("consul", |block| (connection(block, false), block.text("partition")));
    config.consul = Consul {
        connection,
        partition,
        max_stale: top.duration("max_stale").unwrap_or(usual.max_stale),
        wait: top.parsed("block_query_wait", words::limit).flatten().unwrap_or(usual.wait),
    };
    config.nomad = top.block("nomad", nomad);
    let mut withheld = Vec::new();
    config.vault = top.block("vault", |block| {
        let vault = vault(block);
        if vault.login.is_some() {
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

fn connection(block: &Section, usually_tls: bool) -> Connection {
    let own_budget = block.parsed("max_connections", words::bounded(1, MAX_CONNECTIONS));
    Connection {
        address: block.text("address").map(|address| address.trim().to_owned()),
        token: block.token("token"),
        token_file: token_file(block, "token_file"),
        basic_auth: block.block_or_text("auth", auth, |text| words::plain(text).map(Token::new)),
        tls: block.block("ssl", |ssl| tls(ssl, usually_tls)),
        namespace: block.text("namespace"),
        max_connections: own_budget.or(block.block("transport", transport)),
        retry: block.block("retry", retry),
        user_agent: block.text("client_user_agent"),
    }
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

fn tls(block: &Section, usually: bool) -> Tls {
    let skip_verify = match block.latest("skip_verify", "verify") {
        "verify" => block.switch("verify") == Some(false),
        key => block.switch(key) == Some(true),
    };
    // Any TLS key of a file or a flag switches TLS on. The servers' own CLIs don't read their variables that way.
    let enabled = block.switch("enabled").unwrap_or(usually) || (block.has_any() && !block.has("enabled"));
    if block.origin("cert").is_none() && block.has("key") {
        block.refuse("key", "needs the client certificate too");
    }
    Tls {
        enabled,
        skip_verify,
        ca_file: block.path("ca_cert"),
        ca_folder: block.path("ca_path"),
        ca_pem: block.text("ca_cert_bytes"),
        cert_file: block.path("cert"),
        key_file: block.path("key"),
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

fn nomad(block: &Section) -> Nomad {
    switch_off_is_unused(block);
    let mut connection = connection(block, false);
    connection.basic_auth = user_and_password(block, "auth_username", "auth_password").or(connection.basic_auth);
    if let Some(path) = connection.address.as_mut().filter(|address| address.starts_with('/')) {
        path.insert_str(0, "unix://");
    }
    Nomad {
        connection,
        region: block.text("region"),
        secrets_dir: block.path("secrets_dir"),
        poll: block.parsed("poll", words::interval).unwrap_or(Nomad::default().poll),
        require_checks: block.switch("require_checks").unwrap_or(false),
    }
}

fn vault(block: &Section) -> Vault {
    switch_off_is_unused(block);
    for key in ["lease_renewal_threshold", "grace"] {
        block.unused(key, "becalm replaces a secret in time for the restart that follows");
    }
    let mut connection = connection(block, true);
    let agents_file = token_file(block, "vault_agent_token_file");
    let renew_token = block.switch("renew_token").unwrap_or(agents_file.is_none());
    connection.token_file = agents_file.or(connection.token_file);

    let token_rank = ["token", "token_file", "vault_agent_token_file"].map(|key| rank(block, key)).into_iter().max();
    let token_rank = token_rank.flatten();
    let kubernetes = kubernetes(block, token_rank.is_some());
    let logins = [block.block("approle", approle), block.block("jwt", jwt)];
    let login = match logins {
        [Some(_), Some(_)] if rank(block, "approle") == rank(block, "jwt") => {
            block.refuse("jwt", "can't go with a login by AppRole");
            None
        }
        [_, Some(login)] if rank(block, "jwt") >= rank(block, "approle").max(token_rank) => Some(login),
        [Some(login), _] if rank(block, "approle") >= token_rank => Some(login),
        _ => kubernetes,
    };
    if login.is_some() {
        (connection.token, connection.token_file) = (None, None);
        for key in ["token", "token_file", "vault_agent_token_file", "unwrap_token"] {
            block.unused(key, "becalm logs in for a token of its own");
        }
    }
    let poll = block.parsed(block.latest("poll", "default_lease_duration"), words::interval);
    let unwrap_token = block.switch("unwrap_token").unwrap_or(false) && login.is_none();
    Vault { connection, poll: poll.unwrap_or(Vault::default().poll), unwrap_token, renew_token, login }
}

fn mount(block: &Section, key: &'static str, usual: &str) -> String {
    let path = block.text(key).unwrap_or_else(|| usual.to_owned());
    let path = path.trim_matches('/');
    path.strip_prefix("auth/").unwrap_or(path).to_owned()
}

fn approle(block: &Section) -> Option<VaultLogin> {
    let mount = mount(block, "mount", "approle");
    let (secret_id, secret_id_file) = given_or_filed(block, "secret_id", "secret_id_file");
    let role_id = block.token("role_id");
    if role_id.is_none() && block.has_any() {
        block.refuse_block("a login by AppRole needs a role ID");
    }
    Some(VaultLogin::AppRole { mount, role_id: role_id?, secret_id, secret_id_file })
}

fn jwt(block: &Section) -> Option<VaultLogin> {
    let (mount, role) = (mount(block, "mount", "jwt"), block.text("role"));
    let (jwt, jwt_file) = given_or_filed(block, "token", "token_file");
    block.start().map(|_| VaultLogin::Jwt { mount, role, jwt, jwt_file })
}

/// Kubernetes' login takes the same request as JWT's. To the older tools, any token wins over it.
fn kubernetes(block: &Section, has_token: bool) -> Option<VaultLogin> {
    let mount = mount(block, "k8s_service_mount_path", "kubernetes");
    let (jwt, path) = (block.token("k8s_service_account_token"), block.path("k8s_service_account_token_path"));
    let jwt_file = jwt.is_none().then(|| path.unwrap_or_else(|| KUBERNETES_TOKEN.into()));
    let role = block.text("k8s_auth_role_name")?;
    if has_token {
        block.unused("k8s_auth_role_name", "a token is set");
        return None;
    }
    Some(VaultLogin::Jwt { mount, role: Some(role), jwt, jwt_file })
}

fn given_or_filed(block: &Section, given: &'static str, filed: &'static str) -> (Option<Token>, Option<PathBuf>) {
    if block.latest(given, filed) == filed { (None, block.path(filed)) } else { (block.token(given), None) }
}
