//! The ways to reach Consul and to prove who is asking.

use std::fs;

use crate::consul::{WEB, render, rendering, watching};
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
