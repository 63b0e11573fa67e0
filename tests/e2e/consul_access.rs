//! The ways to reach Consul and to prove who is asking.

use std::fs;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use data_encoding::BASE64URL_NOPAD;
use serde_json::json;

use crate::consul::{WEB, render, rendering, watching};
use crate::support::becalm::Folder;
use crate::support::consul::{Consul, Options, write_certificates};
use crate::support::proxy::Proxy;

const KEY: &str = "{{ key('app/a') }}";
const READ_KEYS: &str = r#"key_prefix "app/" { policy = "read" }"#;

fn with_key(options: Options) -> Option<Consul> {
    Consul::with(options).inspect(|consul| consul.put_key("app/a", "one"))
}

#[test]
fn a_token_opens_a_key_and_a_denial_is_not_taken_for_absence() {
    let Some(consul) = with_key(Options { acl: true, ..Options::default() }) else { return };
    let token = consul.create_token(READ_KEYS);
    let allowed = rendering(&consul.address, KEY).env("CONSUL_HTTP_TOKEN", &token).finish();
    assert_eq!(allowed.expect_status(0).stdout, "one");
    let denied = watching(&consul.address, "{{ key('other', default='x') }}").env("CONSUL_HTTP_TOKEN", &token);
    let denied = denied.args(["--log-level", "debug"]).start();
    denied.until_logged("403 Forbidden");
    assert!(!denied.exists("out") && !denied.stderr().contains(&token));
}

#[test]
fn a_new_token_in_the_file_takes_effect_without_the_end_of_a_wait() {
    let Some(consul) = Consul::with(Options { acl: true, ..Options::default() }) else { return };
    consul.register("web", "a", "10.0.0.1", 80, None);
    let rules = r#"service "web" { policy = "read" } node_prefix "" { policy = "read" }"#;
    let (blind, sighted, path) = (consul.create_token(READ_KEYS), consul.create_token(rules), consul.path("token"));
    fs::write(&path, blind).unwrap();
    let launch = watching(&consul.address, WEB).args(["--no-damping", "--consul-wait", "10m"]);
    let becalm = launch.env("CONSUL_HTTP_TOKEN_FILE", &path).start();
    becalm.until("an empty list or a refusal", || becalm.exists("out") || becalm.stderr().contains("ACLs hide"));
    fs::write(&path, sighted + "\n").unwrap();
    becalm.until_file("out", "a ");
}

#[test]
fn a_revoked_token_keeps_the_last_output_until_it_is_replaced() {
    let Some(consul) = with_key(Options { acl: true, ..Options::default() }) else { return };
    let (first, path) = (consul.create_token(READ_KEYS), consul.path("token"));
    fs::write(&path, &first).unwrap();
    let launch =
        watching(&consul.address, "{{ key('app/a', default='lost') }}").args(["--no-damping", "--consul-wait", "1s"]);
    let becalm = launch.env("CONSUL_HTTP_TOKEN_FILE", &path).start();
    becalm.until_file("out", "one");
    consul.revoke_token(&first);
    becalm.until_logged("ACL not found");
    consul.put_key("app/a", "two");
    assert_eq!(becalm.read("out"), "one");
    fs::write(&path, consul.create_token(READ_KEYS)).unwrap();
    becalm.until_file("out", "two");
}

#[test]
fn basic_auth_comes_from_its_variable_or_from_the_address() {
    let Some(consul) = with_key(Options::default()) else { return };
    let proxy = Proxy::to(&consul.address);
    rendering(&proxy.address, KEY).env("CONSUL_HTTP_AUTH", "me:p@ss").finish().expect_status(0);
    assert_eq!(render(&format!("http://me:p%40ss@{}", proxy.address), KEY), "one");
    assert!(proxy.requests().iter().all(|request| request.header("authorization") == Some("Basic bWU6cEBzcw==")));
}

#[test]
fn a_unix_socket_is_watched_like_a_port() {
    let Some(consul) = with_key(Options { unix_socket: true, ..Options::default() }) else { return };
    let becalm = watching(&format!("unix://{}", consul.path("consul.sock").display()), KEY).start();
    becalm.until_file("out", "one");
    consul.put_key("app/a", "two");
    becalm.until_file("out", "two");
}

#[test]
fn the_servers_certificate_is_checked_against_the_ca_and_the_name() {
    let Some(consul) = with_key(Options { tls: true, ..Options::default() }) else { return };
    let address = format!("https://{}", consul.https_address);
    let (ca, folder) = (consul.path("ca.pem").display().to_string(), consul.path("").display().to_string());
    for flags in [
        &["--consul-ca-file", &ca][..],
        &["--consul-ca-path", &folder, "--consul-tls-server-name", "consul.test"],
        &["--consul-tls-skip-verify"],
    ] {
        assert_eq!(rendering(&address, KEY).args(flags).finish().expect_status(0).stdout, "one");
    }
    let plain = format!("https://{}", consul.address);
    for (address, flags, complaint) in [
        (&address, &[][..], "not signed by a trusted CA"),
        (&address, &["--consul-ca-file", &ca, "--consul-tls-server-name", "other.test"], "other.test"),
        (&plain, &["--consul-ca-file", &ca], "does not speak TLS"),
    ] {
        watching(address, KEY).args(flags).start().until_logged(complaint);
    }
}

#[test]
fn a_client_certificate_is_sent_and_reread_when_it_changes() {
    let Some(consul) = with_key(Options { tls: true, verify_clients: true, ..Options::default() }) else { return };
    let stranger = tempfile::tempdir().unwrap();
    write_certificates(&stranger);
    let [certificate, key] = ["client.pem", "client.key"].map(|name| stranger.path().join(name));
    let launch =
        watching(&format!("https://{}", consul.https_address), KEY).env("CONSUL_CACERT", consul.path("ca.pem"));
    let becalm = launch.env("CONSUL_CLIENT_CERT", &certificate).env("CONSUL_CLIENT_KEY", &key).start();
    becalm.until_logged("wants a valid client certificate");
    fs::copy(consul.path("client.pem"), certificate).unwrap();
    fs::copy(consul.path("client.key"), key).unwrap();
    becalm.until_file("out", "one");
    consul.put_key("app/a", "two");
    becalm.until_file("out", "two");
}

#[test]
fn a_server_on_another_host_is_reached_through_the_proxy_that_the_environment_names() {
    let Some(consul) = with_key(Options { tls: true, ..Options::default() }) else { return };
    for (scheme, server, target) in [
        ("http", &consul.address, "http://consul.test:8500/v1/kv/"),
        ("https", &consul.https_address, "consul.test:8500"),
    ] {
        let proxy = Proxy::to(server);
        let launch =
            rendering(&format!("{scheme}://consul.test:8500"), KEY).env("CONSUL_CACERT", consul.path("ca.pem"));
        let launch = launch.env(format!("{scheme}_proxy"), format!("http://me:p%40ss@{}", proxy.address));
        assert_eq!(launch.finish().expect_status(0).stdout, "one");
        let request = &proxy.requests()[0];
        assert!(request.target.starts_with(target), "{request:?}");
        assert_eq!(request.header("proxy-authorization"), Some("Basic bWU6cEBzcw=="));
    }
}

/// Consul 1.7 has one kind of auth method, which asks Kubernetes about the identity.
#[test]
fn a_login_waits_for_a_good_identity_is_repeated_when_its_token_is_deleted_and_is_undone_at_exit() {
    let Some(consul) = with_key(Options { acl: true, tls: true, ..Options::default() }) else { return };
    let jwt = ["{\"alg\":\"RS256\"}", "{}", "signed"].map(|part| BASE64URL_NOPAD.encode(part.as_bytes())).join(".");
    let good = jwt.clone();
    let kubernetes = Proxy::fake(move |request, answer| {
        let user = json!({"username": "system:serviceaccount:default:app", "uid": "1"});
        let status = json!({"authenticated": String::from_utf8_lossy(&request.body).contains(&good), "user": user});
        let body = match request.method.as_str() {
            "POST" => json!({"kind": "TokenReview", "apiVersion": "authentication.k8s.io/v1", "status": status}),
            _ => {
                json!({"kind": "ServiceAccount", "apiVersion": "v1", "metadata": {"name": "app", "namespace": "default"}})
            }
        };
        answer.set(200, body).header("content-type", "application/json");
    });
    let config = json!({"Host": format!("http://{}", kubernetes.address), "ServiceAccountJWT": jwt,
                        "CACert": fs::read_to_string(consul.path("ca.pem")).unwrap()});
    consul.http.put("/v1/acl/auth-method", &json!({"Name": "pods", "Type": "kubernetes", "Config": config}));
    consul.http.put("/v1/acl/policy", &json!({"Name": "keys", "Rules": READ_KEYS}));
    consul.http.put("/v1/acl/role", &json!({"Name": "app", "Policies": [{"Name": "keys"}]}));
    consul.http.put("/v1/acl/binding-rule", &json!({"AuthMethod": "pods", "BindType": "role", "BindName": "app"}));
    let tokens = || consul.http.get("/v1/acl/tokens?authmethod=pods").as_array().cloned().unwrap_or_default();

    let secrets = Folder::new();
    secrets.write("nomad_consul_default.jwt", "hunter2");
    let launch = watching(&consul.address, KEY).args(["--consul-auth-method", "pods", "--consul-wait", "1s"]);
    let mut becalm = launch.env("NOMAD_SECRETS_DIR", secrets.path("")).start();
    becalm.until_logged("can't log in by pods");
    secrets.replace("nomad_consul_default.jwt", &jwt);
    becalm.until_file("out", "one");
    consul.http.delete(&format!("/v1/acl/token/{}", tokens()[0]["AccessorID"].as_str().unwrap()));
    becalm.until("another login", || tokens().len() == 1);
    consul.put_key("app/a", "two");
    becalm.stop_at_file("out", "two");
    assert!(tokens().is_empty() && !becalm.stderr().contains("hunter2") && !becalm.stderr().contains(&jwt));
}

/// Tokens from an auth method expire only from Consul 1.8 on, and one server never lags.
#[test]
fn a_login_is_repeated_before_its_token_expires_and_no_token_is_used_before_it_is_known() {
    let reads = Mutex::new((0, 0));
    let consul = Proxy::fake(move |request, answer| {
        let (logins, checks) = &mut *reads.lock().unwrap();
        match request.target.split('?').next().unwrap() {
            "/v1/acl/login" => {
                (*logins, *checks) = (*logins + 1, 0);
                let (from, until) = ("2030-01-01T00:00:00.5+01:00", "2030-01-01T00:00:02+01:00");
                answer.set(
                    200,
                    json!({"SecretID": format!("token-{logins}"), "CreateTime": from, "ExpirationTime": until}),
                )
            }
            "/v1/acl/token/self" => {
                *checks += 1;
                answer.set(if *checks == 1 { 403 } else { 200 }, "ACL not found")
            }
            _ => answer.set(200, json!([{"Key": "app/a", "Value": "b25l"}])).header("x-consul-index", "1"),
        };
    });
    let secrets = Folder::new();
    secrets.write("jwt", "identity");
    let launch = watching(&consul.address, KEY).env("CONSUL_LOGIN_AUTH_METHOD", "jwt");
    let becalm = launch.env("CONSUL_LOGIN_BEARER_TOKEN_FILE", secrets.path("jwt")).start();
    let paths = |token: &str| -> Vec<_> {
        let requests = consul.requests().into_iter().filter(|request| request.header("x-consul-token") == Some(token));
        requests.map(|request| request.target.split('?').next().unwrap().to_owned()).collect()
    };
    becalm.until("the first token to be given up", || paths("token-1").contains(&"/v1/acl/logout".to_owned()));
    assert_eq!(paths("token-1")[..3], ["/v1/acl/token/self", "/v1/acl/token/self", "/v1/kv/app/a"]);
    becalm.until("a read with the second", || paths("token-2").len() > 2);
    assert!(paths("identity").is_empty() && !becalm.stderr().contains("WARN"), "{}", becalm.stderr());
}

#[test]
fn a_login_names_its_namespace_and_partition_and_its_token_is_kept_until_no_query_waits_on_it() {
    let (logins, waiting) = (AtomicUsize::new(0), Mutex::new(Vec::new()));
    let cut_short = Arc::new(AtomicUsize::new(0));
    let counted = cut_short.clone();
    let consul = Proxy::fake(move |request, answer| {
        let token = request.header("x-consul-token").unwrap_or_default().to_owned();
        if request.target.starts_with("/v1/acl/login?ns=team&partition=west") {
            let (from, until) = ("2030-01-01T00:00:00Z", "2030-01-01T00:00:03Z");
            let secret = format!("token-{}", logins.fetch_add(1, Relaxed));
            answer.set(200, json!({"SecretID": secret, "CreateTime": from, "ExpirationTime": until}));
            return;
        }
        if request.target == "/v1/acl/logout" && waiting.lock().unwrap().contains(&token) {
            counted.fetch_add(1, Relaxed);
        }
        if let Some((_, wait)) = request.target.split_once("wait=").filter(|_| request.target.contains("quiet")) {
            waiting.lock().unwrap().push(token.clone());
            std::thread::sleep(Duration::from_millis(wait.trim_end_matches("ms").parse().unwrap()));
            waiting.lock().unwrap().retain(|other| *other != token);
        }
        answer.set(200, json!([{"Key": "a", "Value": "b25l"}])).header("x-consul-index", "1");
    });
    let secrets = Folder::new();
    secrets.write("jwt", "identity");
    let launch = watching(&consul.address, "{{ key('quiet') }}{{ key('busy') }}");
    let launch =
        launch.args(["--consul-auth-method", "jwt", "--consul-namespace", "team", "--consul-partition", "west"]);
    let becalm = launch.env("CONSUL_LOGIN_BEARER_TOKEN_FILE", secrets.path("jwt")).start();
    becalm.until("two logouts", || consul.requests().iter().filter(|it| it.target == "/v1/acl/logout").count() >= 2);
    assert_eq!((cut_short.load(Relaxed), becalm.stderr().contains("WARN")), (0, false));
}
