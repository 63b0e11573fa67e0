//! Where the token comes from, and how it is kept alive.

use std::fs;
use std::thread::sleep;
use std::time::Duration;

use data_encoding::BASE64URL_NOPAD;
use rcgen::{KeyPair, SigningKey};
use serde_json::json;

use crate::support::becalm::{Becalm, Folder, Launch};
use crate::support::proxy::{Fault, Proxy};
use crate::support::servers;
use crate::support::vault::{Vault, text};

fn scene() -> Option<(Vault, Folder)> {
    let (vault, folder) = (Vault::start()?, Folder::new());
    vault.store("app", json!({"password": "a"}));
    folder.write("a.j2", "PASSWORD={{ secret('secret/app').password }}");
    Some((vault, folder))
}

fn run(vault: &Vault, folder: &Folder) -> Launch {
    vault.becalm(folder, ["run", "-e", "a.j2", "--vault-poll", "200ms", "--settle", "50ms"]).recorder()
}

/// Shows that becalm can still read, and that nothing before cost a restart.
#[track_caller]
fn follows_a_change(vault: &Vault, mut becalm: Becalm) {
    vault.store("app", json!({"password": "b"}));
    becalm.until_starts(2);
    becalm.stop();
    assert_eq!(becalm.saw("PASSWORD"), ["a", "b"]);
}

#[test]
fn a_token_is_found_in_the_home_folder_and_in_nomads_and_its_lack_is_explained() {
    let Some((vault, folder)) = scene() else { return };
    let render = || vault.becalm(&folder, ["render", "-t", "a.j2"]);
    render().start().until_logged("no token is set");
    for (variable, name) in [("HOME", ".vault-token"), ("NOMAD_SECRETS_DIR", "vault_token")] {
        folder.write(&format!("{variable}/{name}"), format!("\u{feff}{}\r\n", vault.token(json!({}))));
        assert_eq!(render().env(variable, folder.path(variable)).finish().expect_status(0).stdout, "PASSWORD=a");
    }
    for options in [json!({"type": "batch"}), json!({"no_default_policy": true})] {
        assert_eq!(render().env("VAULT_TOKEN", vault.token(options)).finish().expect_status(0).stdout, "PASSWORD=a");
    }
}

#[test]
fn a_wrapped_token_is_opened_once_and_renewed_past_its_term_with_no_right_to_look_itself_up() {
    let Some((vault, folder)) = scene() else { return };
    vault.write(
        "sys/policies/acl/renew",
        json!({"policy": r#"path "auth/token/renew-self" { capabilities = ["update"] }"#}),
    );
    let options = json!({"policies": ["app", "renew"], "no_default_policy": true, "ttl": "4s"});
    let wrapper = text(&vault.wrapped_token(options)["token"]);
    let launch = || run(&vault, &folder).args(["--vault-unwrap-token"]).env("VAULT_TOKEN", &wrapper);
    let becalm = launch().start();
    becalm.until_starts(1);
    launch().start().until_logged("expired or was already used");
    sleep(Duration::from_secs(5));
    follows_a_change(&vault, becalm);
}

#[test]
fn a_token_file_is_awaited_and_followed_and_a_bad_one_displaces_nothing() {
    let Some((vault, folder)) = scene() else { return };
    let becalm = run(&vault, &folder).args(["--vault-token-file", "sink"]).start();
    becalm.until_logged("can't read sink");
    let first = vault.token(json!({}));
    folder.replace("sink", &first);
    becalm.until_starts(1);
    folder.replace("sink", "mistyped");
    becalm.until_logged("keeping the old Vault token");
    folder.replace("sink", vault.wrapped_token(json!({"policies": ["app"]})).to_string());
    becalm.until_logged("using a new Vault token");
    vault.revoke(&first);
    follows_a_change(&vault, becalm);
}

#[test]
fn approle_logs_in_again_after_a_revocation_and_the_task_inherits_neither_id() {
    let Some((vault, folder)) = scene() else { return };
    let (role_id, secret_id) = vault.approle(json!({}));
    let becalm = run(&vault, &folder).env("VAULT_ROLE_ID", &role_id).env("VAULT_SECRET_ID", &secret_id).start();
    becalm.until_starts(1);
    vault.write("sys/leases/revoke-prefix/auth/approle", json!({}));
    becalm.until_logged("logged in to Vault again");
    follows_a_change(&vault, becalm);
    let inherited = format!("{:?}", folder.record().starts);
    assert!(!inherited.contains(&role_id) && !inherited.contains(&secret_id) && !inherited.contains("hvs."));
}

#[test]
fn a_jwt_login_uses_the_workload_identity_that_nomad_last_wrote() {
    let Some((vault, folder)) = scene() else { return };
    let key = KeyPair::generate_for(&rcgen::PKCS_ED25519).unwrap();
    let identity = |job: &str| {
        let now = jiff::Timestamp::now().as_second();
        let claims = json!({"aud": "vault.io", "sub": job, "iat": now, "nbf": now, "exp": now + 600});
        let signed =
            [json!({"alg": "EdDSA"}), claims].map(|part| BASE64URL_NOPAD.encode(part.to_string().as_bytes())).join(".");
        format!("{signed}.{}", BASE64URL_NOPAD.encode(&key.sign(signed.as_bytes()).unwrap()))
    };
    let allow = |job: &str| {
        let role = json!({"role_type": "jwt", "user_claim": "sub", "bound_subject": job, "bound_audiences": "vault.io",
                          "token_policies": "app", "token_type": "batch", "token_ttl": "4s"});
        vault.write("auth/jwt-nomad/role/app", role);
    };
    vault.write("sys/auth/jwt-nomad", json!({"type": "jwt"}));
    vault.write(
        "auth/jwt-nomad/config",
        json!({"jwt_validation_pubkeys": key.public_key_pem(), "jwt_supported_algs": "EdDSA"}),
    );
    allow("first");
    folder.write("secrets/nomad_vault_default.jwt", identity("first"));
    let launch = run(&vault, &folder).args(["--vault-jwt-role", "app", "--vault-jwt-mount", "jwt-nomad"]);
    let becalm = launch.env("NOMAD_SECRETS_DIR", folder.path("secrets")).start();
    becalm.until_starts(1);
    allow("second");
    becalm.until_logged("can't log in");
    folder.replace("secrets/nomad_vault_default.jwt", identity("second"));
    becalm.until_logged("logged in to Vault again");
    follows_a_change(&vault, becalm);
}

#[test]
fn a_stale_secret_id_is_tried_three_times_and_a_wrapped_one_that_replaces_it_is_opened_once() {
    let Some((vault, folder)) = scene() else { return };
    let (role_id, _) = vault.approle(json!({}));
    let proxy = Proxy::to(&vault.address);
    let logins = || proxy.requests().iter().filter(|request| request.target.ends_with("/login")).count();
    folder.write("id", "stale");
    let launch = run(&vault, &folder).env("VAULT_ADDR", format!("http://{}", proxy.address));
    let becalm = launch.args(["--vault-role-id", &role_id, "--vault-secret-id-file", "id"]).start();
    becalm.until_logged("won't try again soon");
    assert_eq!(logins(), 3);
    let wrapper = || vault.wrapped("auth/approle/role/app/secret-id", json!({}));
    folder.replace("id", wrapper().to_string());
    becalm.until_starts(1);
    vault.write("sys/leases/revoke-prefix/auth/approle", json!({}));
    becalm.until_logged("logged in to Vault again");
    follows_a_change(&vault, becalm);

    let bare = vault.becalm(&folder, ["render", "-t", "a.j2", "--vault-unwrap-secret-id", "--vault-role-id", &role_id]);
    assert_eq!(bare.env("VAULT_SECRET_ID", text(&wrapper()["token"])).finish().expect_status(0).stdout, "PASSWORD=b");
}

/// The proxy makes Vault deny as OpenBao does, with no word on whether it knows the token.
#[test]
fn with_bare_denials_a_bad_token_still_displaces_nothing_and_an_agents_wrapped_sink_does() {
    let Some((vault, folder)) = scene() else { return };
    let proxy = Proxy::to(&vault.address);
    proxy.set(Fault::edit(|_, answer| {
        if answer.status == 403 {
            answer.set(403, json!({"errors": ["permission denied"]}));
        }
    }));
    let [first, second] = [(); 2].map(|()| vault.token(json!({"no_default_policy": true})));
    folder.write("sink", &first);
    let launch = folder.becalm(["run", "-e", "a.j2", "--vault-poll", "200ms", "--vault-token-file", "sink"]);
    let becalm = launch
        .args(["--settle", "50ms"])
        .env("VAULT_ADDR", "")
        .env("BAO_ADDR", format!("http://{}", proxy.address))
        .recorder()
        .start();
    becalm.until_starts(1);
    folder.replace("sink", "mistyped");
    becalm.until_logged("keeping the old Vault token");
    folder.replace("sink", vault.wrapped("sys/wrapping/wrap", json!({"token": second})).to_string());
    becalm.until_logged("using a new Vault token");
    vault.revoke(&first);
    follows_a_change(&vault, becalm);
}

#[test]
fn a_login_by_certificate_works_with_p521_keys_and_a_version_1_certificate() {
    let (Some(openssl), certificates) = (servers::program("openssl"), Folder::new()) else { return };
    let run = |line: &str| certificates.program(&openssl, line.split(' ')).finish().expect_status(0).stdout;
    let new =
        |name: &str| format!("-newkey ec -pkeyopt ec_paramgen_curve:P-521 -nodes -keyout {name}.key -subj /CN={name}");
    let sign = |name: &str| format!("x509 -req -in {name}.csr -CA ca.pem -CAkey ca.key -set_serial 2 -out {name}.pem");
    run(&format!("req -x509 {} -sha512 -out ca.pem", new("ca")));
    run(&format!("req {} -out server.csr", new("server")));
    certificates.write("names", "subjectAltName=IP:127.0.0.1");
    run(&format!("{} -extfile names", sign("server")));
    // With no extensions, openssl before 3.2 makes version 1. Later ones must be told to.
    let version = if run("version").contains(" 3.0.") || run("version").contains(" 3.1.") { "" } else { " -x509v1" };
    run(&format!("req -x509 {} -CA ca.pem -CAkey ca.key -config /dev/null -out client.pem{version}", new("client")));
    assert!(run("x509 -in client.pem -text").contains("Version: 1 "));

    let copy = |to: &std::path::Path| {
        for name in ["ca.pem", "server.pem", "server.key"] {
            fs::copy(certificates.path(name), to.join(name)).unwrap();
        }
    };
    let Some(vault) = Vault::with_certificates(copy) else { return };
    vault.store("app", json!({"password": "a"}));
    vault.write("sys/auth/cert", json!({"type": "cert"}));
    vault.write("auth/cert/certs/web", json!({"certificate": certificates.read("ca.pem"), "token_policies": "app"}));
    certificates.write("a.j2", "{{ secret('secret/app').password }}");
    let render = |key: &str| {
        let launch =
            certificates.becalm(["render", "-t", "a.j2", "--vault-cert-role", "web", "--vault-client-key", key]);
        let launch = launch.args(["--vault-ca-file", "ca.pem", "--vault-client-cert", "client.pem"]);
        launch.env("VAULT_ADDR", format!("https://{}", vault.tls_address)).finish()
    };
    assert_eq!(render("client.key").expect_status(0).stdout, "a");
    assert!(render("server.key").expect_status(2).stderr.contains("for another key"));
}
