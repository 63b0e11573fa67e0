//! A real Vault with its data on disk, so that it can be sealed and restarted, and a fake for what a real one can't show.

use std::ffi::OsStr;
use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;

use data_encoding::BASE64URL_NOPAD;
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::becalm::{Folder, Launch};
use super::consul::write_certificates;
use super::postgres::Postgres;
use super::servers::{self, Daemon, Http};

/// It has KV v2 at `secret` and KV v1 at `plain`. The policy `app` may use every engine, and `none` nothing.
pub struct Vault {
    pub address: String,
    /// Where it speaks TLS, and wants a client certificate. See [`Vault::file`].
    pub tls_address: String,
    pub root_token: String,
    pub program: PathBuf,
    unseal_key: String,
    http: Http,
    daemon: Daemon,
    folder: TempDir,
}

impl Vault {
    /// `None`: the test is skipped.
    pub fn start() -> Option<Self> {
        Self::with_certificates(|folder| write_certificates(folder))
    }

    /// `write` puts `ca.pem`, `server.pem` and `server.key` in a folder.
    pub fn with_certificates(write: impl FnOnce(&Path)) -> Option<Self> {
        let (program, folder) = (servers::program("vault")?, tempfile::tempdir().unwrap());
        let (address, tls_address) = (servers::free_address(), servers::free_address());
        write(folder.path());
        let tls = json!({"address": tls_address, "tls_cert_file": "server.pem", "tls_key_file": "server.key",
                         "tls_client_ca_file": "ca.pem", "tls_require_and_verify_client_cert": true});
        let config = json!({
            "storage": {"file": {"path": "data"}},
            "listener": [{"tcp": {"address": address, "tls_disable": true}}, {"tcp": tls}],
            "api_addr": format!("http://{address}"),
            "disable_mlock": true,
            "disable_clustering": true,
        });
        fs::write(folder.path().join("vault.json"), config.to_string()).unwrap();
        let daemon = launch(&program, folder.path(), &address);
        let keys = Http::new(&address).put("/v1/sys/init", &json!({"secret_shares": 1, "secret_threshold": 1}));
        let (root_token, unseal_key) = (text(&keys["root_token"]), text(&keys["keys"][0]));
        let http = Http::new(&address).header("X-Vault-Token", &root_token);
        let mut vault = Self { address, tls_address, root_token, program, unseal_key, http, daemon, folder };
        vault.unseal();
        vault.write("sys/mounts/secret", json!({"type": "kv", "options": {"version": "2"}}));
        vault.write("sys/mounts/plain", json!({"type": "kv"}));
        let rule =
            |path| format!("path \"{path}/*\" {{ capabilities = [\"create\", \"read\", \"update\", \"list\"] }}\n");
        let policy = ["secret", "plain", "database", "pki", "ssh", "transit"].map(rule).concat();
        vault.write("sys/policies/acl/app", json!({"policy": policy}));
        vault.write("sys/policies/acl/none", json!({"policy": "# nothing"}));
        vault.daemon.until("KV v2 to be ready", || vault.http.answers("/v1/secret/config", "max_versions"));
        Some(vault)
    }

    /// One of `ca.pem`, `client.pem` and `client.key`.
    pub fn is_openbao(&self) -> bool {
        Command::new(&self.program).arg("version").output().unwrap().stdout.starts_with(b"OpenBao")
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    #[track_caller]
    pub fn write(&self, path: &str, body: Value) -> Value {
        self.json("POST", &format!("/v1/{path}"), &body)
    }

    /// Writes a secret under `secret`.
    pub fn store(&self, name: &str, fields: Value) {
        self.write(&format!("secret/data/{name}"), json!({"data": fields}));
    }

    /// A token with the policy `app`, unless `options` say otherwise.
    pub fn token(&self, mut options: Value) -> String {
        options.as_object_mut().unwrap().entry("policies").or_insert(json!(["app"]));
        text(&self.write("auth/token/create", options)["auth"]["client_token"])
    }

    pub fn wrapped_token(&self, options: Value) -> Value {
        self.wrapped("auth/token/create", options)
    }

    /// The wrapper of the response to a write.
    pub fn wrapped(&self, path: &str, body: Value) -> Value {
        self.http.clone().header("X-Vault-Wrap-TTL", "5m").put(&format!("/v1/{path}"), &body)["wrap_info"].take()
    }

    /// A Vault Proxy that logs in by AppRole, adds its token and caches leases, and its URL.
    pub fn caching_proxy(&self, role: Value) -> (Daemon, String) {
        let ((role_id, secret_id), address) = (self.approle(role), servers::free_address());
        fs::write(self.file("role_id"), role_id).unwrap();
        fs::write(self.file("secret_id"), secret_id).unwrap();
        let files = json!({"role_id_file_path": "role_id", "secret_id_file_path": "secret_id"});
        let config = json!({
            "vault": {"address": format!("http://{}", self.address)},
            "auto_auth": {"method": [{"type": "approle", "config": files}]},
            "api_proxy": {"use_auto_auth_token": true},
            "cache": {},
            "listener": [{"tcp": {"address": address, "tls_disable": true}}],
        });
        fs::write(self.file("proxy.json"), config.to_string()).unwrap();
        let mut command = Command::new(&self.program);
        let mut daemon = Daemon::start(command.args(["proxy", "-config=proxy.json"]).current_dir(self.folder.path()));
        daemon.until("the proxy to log in", || Http::new(&address).answers("/v1/auth/token/lookup-self", "policies"));
        (daemon, format!("http://{address}"))
    }

    pub fn revoke(&self, token: &str) {
        self.write("auth/token/revoke", json!({"token": token}));
    }

    /// The role ID and a secret ID of a role with the policy `app`.
    pub fn approle(&self, mut role: Value) -> (String, String) {
        role["token_policies"] = json!(["app"]);
        self.write("sys/auth/approle", json!({"type": "approle"}));
        self.write("auth/approle/role/app", role);
        let secret_id = self.write("auth/approle/role/app/secret-id", json!({}));
        (text(&self.get("/v1/auth/approle/role/app/role-id")["data"]["role_id"]), text(&secret_id["data"]["secret_id"]))
    }

    /// Sets up the Kubernetes method with the role `app`, beside a fake of the one API that it asks. Gives the pod's JWT.
    pub fn kubernetes(&self) -> String {
        const ACCOUNT: &str = "system:serviceaccount:shop:app";
        let account = json!({"namespace": "shop", "serviceaccount": {"name": "app", "uid": "1"}});
        let claims = json!({"sub": ACCOUNT, "kubernetes.io": account, "exp": 4_000_000_000u32, "iat": 1});
        let parts = [json!({"alg": "RS256"}), claims, json!("unchecked")];
        let jwt = parts.map(|part| BASE64URL_NOPAD.encode(part.to_string().as_bytes())).join(".");
        let known = jwt.clone();
        let host = fake(move |request| {
            let status = json!({"authenticated": request.contains(&known), "user": {"username": ACCOUNT, "uid": "1"}});
            (201, json!({"status": status}).to_string())
        });
        self.write("sys/auth/kubernetes", json!({"type": "kubernetes"}));
        let ca = fs::read_to_string(self.file("ca.pem")).unwrap();
        self.write(
            "auth/kubernetes/config",
            json!({"kubernetes_host": host, "kubernetes_ca_cert": ca, "disable_local_ca_jwt": true}),
        );
        let role = json!({"bound_service_account_names": "app", "bound_service_account_namespaces": "shop",
                          "token_policies": "app"});
        self.write("auth/kubernetes/role/app", role);
        jwt
    }

    /// What Vault says of a token, if it lives.
    pub fn look_up(&self, token: &str) -> Option<Value> {
        let (status, body) =
            self.send("POST", "/v1/auth/token/lookup", json!({"token": token}).to_string().as_bytes()).unwrap();
        (status == 200).then(|| serde_json::from_slice::<Value>(&body).unwrap()["data"].take())
    }

    /// The IDs of the leases that a path has given, and that still live.
    pub fn leases(&self, path: &str) -> Vec<String> {
        let (_, body) = self.send("GET", &format!("/v1/sys/leases/lookup/{path}/?list=true"), b"").unwrap();
        let listing: Value = serde_json::from_slice(&body).unwrap();
        listing["data"]["keys"].as_array().into_iter().flatten().map(|key| format!("{path}/{}", text(key))).collect()
    }

    /// Mounts an engine whose leases need no other server: a write to `ssh/creds/app` with `ip=127.0.0.1` makes one.
    pub fn one_time_passwords(&self) {
        self.write("sys/mounts/ssh", json!({"type": "ssh"}));
        self.write("ssh/roles/app", json!({"key_type": "otp", "default_user": "app", "cidr_list": "127.0.0.0/8"}));
    }

    /// Mounts a new CA at `pki`, with the roles `web`, for EC keys, and `rsa`.
    pub fn pki(&self) {
        self.write("sys/mounts/pki", json!({"type": "pki"}));
        self.write("pki/root/generate/internal", json!({"common_name": "Test CA", "key_type": "ec", "ttl": "48h"}));
        for (role, key_type) in [("web", "ec"), ("rsa", "rsa")] {
            self.write(
                &format!("pki/roles/{role}"),
                json!({"allow_any_name": true, "key_type": key_type, "ttl": "1h"}),
            );
        }
    }

    /// How many certificates were issued, beside the CA's own.
    pub fn issued(&self) -> usize {
        self.get("/v1/pki/certs?list=true")["data"]["keys"].as_array().unwrap().len() - 1
    }

    /// Mounts the database engine, with the role `app`. Its users are dropped when their leases end.
    pub fn database(&self, postgres: &Postgres, term: &str, maximum: &str) {
        self.write("sys/mounts/database", json!({"type": "database"}));
        let url = format!("host={} user=owner dbname=postgres", postgres.host().display());
        let plugin = "postgresql-database-plugin";
        self.write("database/config/db", json!({"plugin_name": plugin, "connection_url": url, "allowed_roles": "*"}));
        let create = "CREATE ROLE \"{{name}}\" WITH LOGIN PASSWORD '{{password}}' VALID UNTIL '{{expiration}}';";
        let role = json!({"db_name": "db", "creation_statements": create, "default_ttl": term, "max_ttl": maximum});
        self.write("database/roles/app", role);
    }

    /// becalm with this Vault's address, and no token.
    pub fn becalm(&self, folder: &Folder, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Launch {
        folder.becalm(args).env("VAULT_ADDR", format!("http://{}", self.address))
    }

    /// becalm with a lasting token for the policy `app`.
    pub fn app(&self, folder: &Folder, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Launch {
        self.becalm(folder, args).env("VAULT_TOKEN", self.token(json!({})))
    }

    pub fn seal(&self) {
        self.write("sys/seal", json!({}));
    }

    pub fn unseal(&self) {
        self.write("sys/unseal", json!({"key": self.unseal_key}));
    }

    pub fn signal(&self, signal: Signal) {
        self.daemon.signal(signal);
    }

    pub fn kill(&mut self) {
        self.daemon.kill();
    }

    /// It comes back sealed.
    pub fn restart(&mut self) {
        self.daemon = launch(&self.program, self.folder.path(), &self.address);
    }
}

impl Deref for Vault {
    type Target = Http;

    fn deref(&self) -> &Http {
        &self.http
    }
}

fn launch(program: &Path, folder: &Path, address: &str) -> Daemon {
    let mut daemon = Daemon::start(Command::new(program).args(["server", "-config=vault.json"]).current_dir(folder));
    daemon.until("Vault to answer", || Http::new(address).answers("/v1/sys/seal-status", "sealed"));
    daemon
}

#[track_caller]
pub fn text(value: &Value) -> String {
    value.as_str().expect("text").to_owned()
}

/// Serves a status and a body for each request, which is given whole, as text. Returns its URL.
pub fn fake(mut answer: impl FnMut(&str) -> (u16, String) + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            serve_one(&mut stream, &mut answer);
        }
    });
    url
}

/// Answers one request of HTTP/1.1. See [`fake`].
pub fn serve_one(stream: &mut (impl Read + Write), answer: impl FnOnce(&str) -> (u16, String)) {
    let (mut reader, mut request) = (BufReader::new(&mut *stream), String::new());
    while reader.read_line(&mut request).is_ok_and(|length| length > 2) {}
    let head = request.to_lowercase();
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let _ = reader.take(length.unwrap_or(0)).read_to_string(&mut request);
    let (status, body) = answer(&request);
    let kind = match body.chars().next() {
        Some('{') => "Content-Type: application/json\r\n",
        Some('<') => "Content-Type: text/xml\r\n",
        _ => "",
    };
    let _ = write!(
        stream,
        "HTTP/1.1 {status} X\r\nConnection: close\r\n{kind}Content-Length: {}\r\n\r\n{body}",
        body.len()
    );
}
