//! Credentials that die early, or can't be made to last, beside a real Vault.

use serde_json::json;

use crate::support::becalm::Folder;
use crate::support::proxy::{Fault, Proxy};
use crate::support::vault::Vault;

const LEASE: &str = r#"{{ (secret "ssh/creds/app" "ip=127.0.0.1").LeaseID }}"#;

#[test]
fn a_revoked_lease_is_replaced_within_a_poll_and_on_refresh() {
    let (Some(vault), folder) = (Vault::start(), Folder::new()) else { return };
    vault.one_time_passwords();
    folder.write("a", LEASE);
    for poll in ["200ms", "1h"] {
        let becalm = vault
            .app(&folder, ["watch", "-t", &format!("a:{poll}"), "--vault-poll", poll, "--control", "control"])
            .start();
        becalm.until("a lease", || folder.exists(poll));
        let first = folder.read(poll);
        vault.write("sys/leases/revoke", json!({"lease_id": first, "sync": true}));
        if poll == "1h" {
            folder.becalm(["refresh", "--control", "control"]).finish().expect_status(0);
        }
        becalm.until("another", || folder.read(poll) != first);
        becalm.until_logged("has expired or was revoked");
    }
}

#[test]
fn a_sink_and_a_template_follow_each_login_and_a_revocation() {
    let (Some(vault), folder) = (Vault::start(), Folder::new()) else { return };
    let (role_id, secret_id) = vault.approle(json!({"token_ttl": "6s", "token_max_ttl": "6s"}));
    folder.write("a", r#"{{ (secret "auth/token/lookup-self").Data.id }}"#);
    let launch = vault.becalm(&folder, ["watch", "-t", "a:own", "--vault-token-sink", "sink", "--vault-poll", "200ms"]);
    let becalm = launch.env("VAULT_ROLE_ID", role_id).env("VAULT_SECRET_ID", secret_id).start();
    let mut last = String::new();
    for round in 0..3 {
        becalm
            .until("a new token in both", || folder.read("sink") != last && folder.read("own") == folder.read("sink"));
        last = folder.read("sink");
        if round == 1 {
            vault.write("auth/approle/role/app", json!({"token_ttl": "1h", "token_max_ttl": "1h"}));
            vault.revoke(&last);
        }
    }
    assert_eq!((vault.look_up(&last).is_some(), folder.mode("sink")), (true, 0o600));
    assert!(!becalm.stderr().contains(&last));
}

#[test]
fn a_token_with_no_policy_at_all_is_kept_in_its_sink() {
    let (Some(vault), folder) = (Vault::start(), Folder::new()) else { return };
    let (proxy, token) =
        (Proxy::to(&vault.address), vault.token(json!({"policies": ["none"], "no_default_policy": true})));
    let launch =
        folder.becalm(["watch", "--vault-token-sink", "sink", "--vault-poll", "100ms"]).env("VAULT_TOKEN", &token);
    let becalm = launch.env("VAULT_ADDR", format!("http://{}", proxy.address)).start();
    becalm.until("some checks", || proxy.requests().len() > 8);
    assert!(folder.read("sink") == token && !becalm.stderr().contains("WARN"), "{}", becalm.stderr());
}

#[test]
fn polls_that_use_up_tokens_leave_the_lease_alive() {
    let (Some(vault), folder) = (Vault::start(), Folder::new()) else { return };
    vault.one_time_passwords();
    vault.store("app", json!({"password": "a"}));
    let (role_id, secret_id) = vault.approle(json!({"token_num_uses": 3}));
    folder.write("a", format!("{LEASE}{{{{ if secret `secret/app` }}}}{{{{ end }}}}"));
    let launch = vault.becalm(&folder, ["watch", "-t", "a:out", "--vault-poll", "100ms"]);
    let becalm = launch.env("VAULT_ROLE_ID", role_id).env("VAULT_SECRET_ID", secret_id).start();
    becalm.until("several logins", || vault.leases("auth/approle/login").len() > 4);
    assert_eq!(vault.leases("ssh/creds/app"), [folder.read("out")]);
    assert!(!becalm.stderr().contains("WARN"), "{}", becalm.stderr());

    folder.write("b.j2", "{{ secret('secret/app').password }}");
    let once = vault.becalm(&folder, ["render", "-t", "b.j2"]).env("VAULT_TOKEN", vault.token(json!({"num_uses": 1})));
    assert_eq!(once.finish().expect_status(0).stdout, "a");
}

#[test]
fn a_certificate_that_ends_with_its_ca_is_warned_of_at_once_and_not_swapped_for_its_like() {
    let (Some(vault), folder) = (Vault::start(), Folder::new()) else { return };
    vault.write("sys/mounts/pki", json!({"type": "pki"}));
    vault.write("pki/roles/web", json!({"allow_any_name": true, "key_type": "ec"}));
    vault.write("pki/root/generate/internal", json!({"common_name": "CA", "key_type": "ec", "ttl": "24s"}));
    vault.write("pki/issuer/default", json!({"leaf_not_after_behavior": "truncate"}));
    folder.write("a.j2", "{{ secret('pki/issue/web', common_name='a.test', ttl='1h').serial_number }}");
    let becalm = vault.app(&folder, ["watch", "-t", "a.j2:out"]).start();
    becalm.until("a certificate", || folder.exists("out"));
    becalm.until_logged("ends with its CA");
    let first = folder.read("out");
    becalm.until_logged("ends no later than the one in use");
    assert_eq!((folder.read("out"), vault.issued()), (first, 2));
}

#[test]
fn a_certificate_on_disk_is_reused_in_any_format_but_not_for_another_role() {
    let (Some(vault), folder) = (Vault::start(), Folder::new()) else { return };
    vault.pki();
    vault.write("pki/roles/other", json!({"allow_any_name": true, "key_type": "ec", "ttl": "1h"}));
    let steps = [
        ("web", "pem", "", 1),
        ("other", "pem", "", 2),
        ("other", "pem", " | base64Encode", 2),
        ("web", "der", "", 3),
        ("other", "der", " | base64Decode", 4),
    ];
    for (role, format, filter, issued) in steps {
        for field in ["certificate", "private_key"] {
            let call = format!("secret `pki/issue/{role}` `common_name=a.test` `format={format}`");
            folder.write(field, format!("{{{{ ({call}).Data.{field}{filter} }}}}"));
        }
        let render = || {
            vault.app(&folder, ["render", "-t", "certificate:cert", "-t", "private_key:key"]).finish().expect_status(0);
            ["cert", "key"].map(|name| std::fs::read(folder.path(name)).unwrap())
        };
        assert!(render() == render(), "{role} {format}{filter}");
        assert_eq!(vault.issued(), issued, "{role} {format}{filter}");
    }
}

#[test]
fn a_node_that_lags_causes_no_second_login_and_no_step_back() {
    let (Some(vault), folder) = (Vault::start(), Folder::new()) else { return };
    vault.store("app", json!({"password": "old"}));
    let old = vault.get("/v1/secret/data/app");
    vault.store("app", json!({"password": "new"}));
    let ((role_id, secret_id), proxy) = (vault.approle(json!({})), Proxy::to(&vault.address));
    proxy.set(Fault::edit(|request, answer| {
        if !request.target.ends_with("/login") {
            answer.set(403, json!({"errors": ["permission denied"]}));
        }
    }));
    folder.write("a.j2", "{{ secret('secret/app').password }}");
    let launch = folder.becalm(["watch", "-t", "a.j2:out", "--vault-poll", "100ms", "--command", "cat out >> seen"]);
    let launch = launch.env("VAULT_ROLE_ID", role_id).env("VAULT_SECRET_ID", secret_id);
    let becalm = launch.env("VAULT_ADDR", format!("http://{}", proxy.address)).start();
    becalm.until("the token to be unknown", || proxy.requests().iter().any(|it| it.target.ends_with("/ui/mounts")));
    proxy.set(Fault::None);
    becalm.until_file("seen", "new");
    proxy.set(Fault::edit(move |request, answer| {
        if request.target.ends_with("/data/app") {
            answer.set(200, &old);
        }
    }));
    let before = proxy.requests().len();
    becalm.until("some reads", || proxy.requests().len() > before + 10);
    assert_eq!((folder.read("seen").as_str(), vault.leases("auth/approle/login").len()), ("new", 1));
}

#[test]
fn a_denial_names_the_path_for_the_policy_and_who_was_denied() {
    let (Some(vault), folder) = (Vault::start(), Folder::new()) else { return };
    let (role_id, secret_id) = vault.approle(json!({}));
    vault.write("sys/policies/acl/app", json!({"policy": r#"path "secret/data/other" { capabilities = ["read"] }"#}));
    folder.write("a.j2", "{{ secret('secret/app').password }}");
    let launch = || vault.becalm(&folder, ["render", "-t", "a.j2"]);
    let rule =
        r#"the policy needs path "secret/data/app" { capabilities = ["read"] }; the request was made with the token"#;
    let by_login = launch().env("VAULT_ROLE_ID", role_id).env("VAULT_SECRET_ID", secret_id).start();
    by_login.until_logged(&format!("{rule} of the role app, whose policies are [app, default]"));
    let given = launch().env("VAULT_TOKEN", vault.token(json!({"display_name": "ci"}))).start();
    given.until_logged(&format!("{rule} \"token-ci\", whose policies are [app, default]"));
}
