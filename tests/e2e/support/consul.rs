//! A real Consul for one test.
//!
//! ```ignore
//! let Some(consul) = Consul::start() else { return };
//! consul.register("redis", "redis-1", "10.0.0.1", 6379, Some("passing"));
//! let becalm = folder.becalm(["watch", "-t", "in.j2:out"]).env("CONSUL_HTTP_ADDR", &consul.address).start();
//! consul.set_check("redis-1", "critical");
//! ```

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::OnceLock;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::becalm::until;
use super::servers::{self, Daemon, Http, free_port};

/// May do anything, when ACLs are on.
pub const ROOT_TOKEN: &str = "b0f1a7c2-0000-4000-8000-000000000001";

#[derive(Clone, Default)]
pub struct Options {
    /// Deny by default. The helpers use [`ROOT_TOKEN`].
    pub acl: bool,
    /// Also serve HTTPS, at `https_address`, with a certificate for `consul.test` and 127.0.0.1 that `ca.pem` signed.
    pub tls: bool,
    /// HTTPS needs `client.pem` and `client.key`.
    pub verify_clients: bool,
    /// Serve HTTP on `consul.sock` too.
    pub unix_socket: bool,
    /// Keep the data across restarts. Such a server takes a second or two longer to start.
    pub persistent: bool,
    /// More of the agent's settings, as a JSON object. Each replaces the default of its name.
    pub config: Value,
}

pub struct Consul {
    /// `127.0.0.1:PORT`.
    pub address: String,
    pub https_address: String,
    /// Where other agents join it, on the LAN and the WAN.
    pub serf_addresses: [String; 2],
    pub http: Http,
    pub daemon: Daemon,
    command: Command,
    folder: TempDir,
}

impl Consul {
    /// A server with one node, `dev`, in `dc1`. Nothing if the test must be skipped.
    pub fn start() -> Option<Self> {
        Self::with(Options::default())
    }

    pub fn with(options: Options) -> Option<Self> {
        let mut consul = Self::spawn(options)?;
        consul.until_ready();
        Some(consul)
    }

    /// Like `with`, without the wait for a leader.
    pub fn spawn(options: Options) -> Option<Self> {
        let mut command = Command::new(servers::program("consul")?);
        let folder = tempfile::Builder::new().prefix("consul-").tempdir().unwrap();
        let [http, https, server, lan, wan] = [(); 5].map(|()| free_port());
        let mut config = json!({
            "node_name": "dev", "bind_addr": "127.0.0.1", "log_level": "warn", "disable_update_check": true,
            "data_dir": "data",
            "ports": {"http": http, "server": server, "serf_lan": lan, "serf_wan": wan, "dns": -1, "grpc": -1},
        });
        let mut add =
            |settings: Value| config.as_object_mut().unwrap().extend(settings.as_object().cloned().unwrap_or_default());
        if options.persistent {
            add(json!({"server": true, "bootstrap": true, "performance": {"raft_multiplier": 1}}));
        }
        if options.acl {
            let tokens = json!({"master": ROOT_TOKEN, "agent": ROOT_TOKEN});
            add(
                json!({"primary_datacenter": "dc1", "acl": {"enabled": true, "default_policy": "deny", "tokens": tokens}}),
            );
        }
        if options.tls {
            write_certificates(&folder);
            add(json!({"ca_file": "ca.pem", "cert_file": "server.pem", "key_file": "server.key"}));
            add(json!({"verify_incoming_https": options.verify_clients}));
        }
        if options.unix_socket {
            add(json!({"addresses": {"http": format!("127.0.0.1 unix://{}/consul.sock", folder.path().display())}}));
        }
        add(options.config);
        if options.tls {
            config["ports"]["https"] = https.into();
        }
        // From 1.14 a development server also listens on a fixed port for gRPC over TLS. Earlier ones refuse the setting.
        if version()? >= [1, 14] {
            config["ports"]["grpc_tls"] = (-1).into();
        }
        fs::write(folder.path().join("config.json"), config.to_string()).unwrap();
        command.args(["agent", "-config-file", "config.json"]).args((!options.persistent).then_some("-dev"));
        command.current_dir(folder.path());
        let [address, https_address, lan, wan] = [http, https, lan, wan].map(|port| format!("127.0.0.1:{port}"));
        let http = Http::new(&address);
        let http = if options.acl { http.header("X-Consul-Token", ROOT_TOKEN) } else { http };
        let daemon = Daemon::start(&mut command);
        Some(Self { address, https_address, serf_addresses: [lan, wan], http, daemon, command, folder })
    }

    pub fn until_ready(&mut self) {
        self.daemon.until("Consul to list itself", || self.http.answers("/v1/health/service/consul", "passing"));
    }

    /// Starts it again on the same ports, killing it first if it runs. It comes back empty unless it is persistent.
    pub fn restart(&mut self) {
        self.respawn();
        self.until_ready();
    }

    /// Like `restart`, without the wait for a leader.
    pub fn respawn(&mut self) {
        self.daemon.kill();
        if self.command.get_args().any(|arg| arg == "-dev") {
            let _ = fs::remove_dir_all(self.path("data"));
        }
        self.daemon = Daemon::start(&mut self.command);
    }

    /// A file in the server's folder, such as `ca.pem` or `consul.sock`.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Registers an instance with the agent. With a `status`, it comes with a check.
    pub fn register(&self, name: &str, id: &str, address: &str, port: u16, status: Option<&str>) {
        self.register_json(json!({"Name": name, "ID": id, "Address": address, "Port": port}), status);
    }

    /// Like `register`, for a definition with more to it. It needs an `ID`.
    pub fn register_json(&self, mut service: Value, status: Option<&str>) {
        if let Some(status) = status {
            let id = format!("{}:main", service["ID"].as_str().unwrap());
            service["Check"] = json!({"CheckID": id, "TTL": "1h", "Status": status});
        }
        self.http.put("/v1/agent/service/register", &service);
    }

    pub fn deregister(&self, id: &str) {
        self.http.put(&format!("/v1/agent/service/deregister/{id}"), &Value::Null);
    }

    /// Gives a check to an instance that has none. It starts critical.
    pub fn add_check(&self, id: &str) {
        let check = json!({"ID": format!("{id}:main"), "Name": "main", "ServiceID": id, "TTL": "1h"});
        self.http.put("/v1/agent/check/register", &check);
    }

    pub fn set_check(&self, id: &str, status: &str) {
        self.http.put(&format!("/v1/agent/check/update/{id}:main"), &json!({"Status": status}));
    }

    pub fn set_maintenance(&self, id: &str, enable: bool) {
        self.http.put(&format!("/v1/agent/service/maintenance/{id}?enable={enable}"), &Value::Null);
    }

    /// `path` goes into the URL as it is.
    pub fn put_key(&self, path: &str, value: impl AsRef<[u8]>) {
        self.http.bytes("PUT", &format!("/v1/kv/{path}"), value.as_ref());
    }

    pub fn delete_key(&self, path: &str) {
        self.http.delete(&format!("/v1/kv/{path}"));
    }

    pub fn put_keys(&self, pairs: impl IntoIterator<Item = (String, String)>) {
        let encode = |value: String| data_encoding::BASE64.encode(value.as_bytes());
        self.apply(
            pairs.into_iter().map(|(key, value)| json!({"KV": {"Verb": "set", "Key": key, "Value": encode(value)}})),
        );
    }

    /// Applies operations of the transaction API, as many to a call as it takes.
    pub fn apply(&self, operations: impl IntoIterator<Item = Value>) {
        for some in operations.into_iter().collect::<Vec<_>>().chunks(64) {
            self.http.put("/v1/txn", &some.into());
        }
    }

    /// The secret of a new token with these ACL rules.
    pub fn create_token(&self, rules: &str) -> String {
        let policy = json!({"Name": format!("p{}", fastrand::u64(..)), "Rules": rules});
        let policy = acl(&self.http, "PUT", "policy", &policy.to_string());
        let token = acl(&self.http, "PUT", "token", &json!({"Policies": [{"ID": policy["ID"]}]}).to_string());
        token["SecretID"].as_str().unwrap().to_owned()
    }

    pub fn revoke_token(&self, secret: &str) {
        let token = acl(&Http::new(&self.address).header("X-Consul-Token", secret), "GET", "token/self", "");
        acl(&self.http, "DELETE", &format!("token/{}", token["AccessorID"].as_str().unwrap()), "");
    }

    pub fn snapshot(&self) -> Vec<u8> {
        self.http.bytes("GET", "/v1/snapshot", b"")
    }

    /// Needs a persistent server.
    pub fn restore(&self, snapshot: &[u8]) {
        self.http.bytes("PUT", "/v1/snapshot", snapshot);
    }
}

/// A call of the ACL API that must succeed. A server that has just started refuses these until it leaves "legacy mode",
/// which can be after it serves everything else.
#[track_caller]
fn acl(http: &Http, method: &str, path: &str, body: &str) -> Value {
    let (mut status, mut answer) = (0, String::new());
    until("Consul's ACLs to leave legacy mode", || {
        let reply = http.send(method, &format!("/v1/acl/{path}"), body.as_bytes()).unwrap();
        (status, answer) = (reply.0, String::from_utf8_lossy(&reply.1).into_owned());
        !answer.contains("legacy mode")
    });
    assert_eq!(status, 200, "{method} {path}: {answer}");
    serde_json::from_str(&answer).unwrap()
}

/// The major and minor version of the Consul that the tests run. Nothing if they must be skipped.
pub fn version() -> Option<[u32; 2]> {
    static VERSION: OnceLock<[u32; 2]> = OnceLock::new();
    let program = servers::program("consul")?;
    Some(*VERSION.get_or_init(|| {
        let banner = String::from_utf8(Command::new(program).arg("version").output().unwrap().stdout).unwrap();
        let mut numbers = banner.split(|c: char| !c.is_ascii_digit()).filter_map(|number| number.parse().ok());
        [(); 2].map(|()| numbers.next().unwrap())
    }))
}

/// Writes `ca.pem`, and `server` and `client` as `.pem` and `.key`.
pub fn write_certificates(folder: impl AsRef<std::path::Path>) {
    let write = |name: &str, pem: String| fs::write(folder.as_ref().join(name), pem).unwrap();
    let mut authority = rcgen::CertificateParams::new([]).unwrap();
    authority.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    authority.distinguished_name.push(rcgen::DnType::CommonName, "Test CA");
    let authority = rcgen::CertifiedIssuer::self_signed(authority, rcgen::KeyPair::generate().unwrap()).unwrap();
    write("ca.pem", authority.pem());
    for name in ["server", "client"] {
        let key = rcgen::KeyPair::generate().unwrap();
        let params = rcgen::CertificateParams::new(["consul.test".to_owned(), "127.0.0.1".to_owned()]).unwrap();
        write(&format!("{name}.pem"), params.signed_by(&key, &authority).unwrap().pem());
        write(&format!("{name}.key"), key.serialize_pem());
    }
}
