//! Where the token comes from, and how it is kept alive.

use std::thread::sleep;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use rcgen::{KeyPair, SigningKey};
use serde_json::json;

use crate::support::becalm::{Becalm, Folder, Launch};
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
fn follows_a_change(vault: &Vault, becalm: &Becalm) {
    vault.store("app", json!({"password": "b"}));
    becalm.until_starts(2);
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
    follows_a_change(&vault, &becalm);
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
    follows_a_change(&vault, &becalm);
}

#[test]
fn approle_logs_in_again_after_a_revocation_and_the_task_inherits_neither_id() {
    let Some((vault, folder)) = scene() else { return };
    let (role_id, secret_id) = vault.approle(json!({}));
    let becalm = run(&vault, &folder).env("VAULT_ROLE_ID", &role_id).env("VAULT_SECRET_ID", &secret_id).start();
    becalm.until_starts(1);
    vault.write("sys/leases/revoke-prefix/auth/approle", json!({}));
    becalm.until_logged("logged in to Vault again");
    follows_a_change(&vault, &becalm);
    let inherited = format!("{:?}", becalm.record().starts);
    assert!(!inherited.contains(&role_id) && !inherited.contains(&secret_id) && !inherited.contains("hvs."));
}

#[test]
fn a_jwt_login_uses_the_workload_identity_that_nomad_last_wrote() {
    let Some((vault, folder)) = scene() else { return };
    let key = KeyPair::generate_for(&rcgen::PKCS_ED25519).unwrap();
    let identity = |job: &str| {
        let now = jiff::Timestamp::now().as_second();
        let claims = json!({"aud": "vault.io", "sub": job, "iat": now, "nbf": now, "exp": now + 600});
        let signed = [json!({"alg": "EdDSA"}), claims].map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
        format!("{signed}.{}", URL_SAFE_NO_PAD.encode(key.sign(signed.as_bytes()).unwrap()))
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
    follows_a_change(&vault, &becalm);
}
