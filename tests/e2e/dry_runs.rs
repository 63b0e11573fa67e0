//! A dry run changes nothing, and shows no secret that is on disk.

use serde_json::json;

use crate::support::becalm::{Folder, until};
use crate::support::postgres::Postgres;
use crate::support::vault::Vault;

const DRY: [&[&str]; 4] = [
    &["render", "--diff", "-t", "in:out"],
    &["consul-template", "-once", "-dry", "-template", "in:out"],
    &["snapshot", "--with-secrets", "-t", "in"],
    &["check", "-t", "in:out"],
];

#[test]
fn a_dry_run_writes_no_secret_issues_no_certificate_and_makes_no_user() {
    let Some((vault, postgres)) = Vault::start().zip(Postgres::start()) else { return };
    vault.pki();
    vault.database(&postgres, "1h", "1h");
    vault.store("app", json!({"p": "kept"}));
    let folder = Folder::new();
    folder.write(
        "in",
        "{{ with secret `secret/app` `p=lost` }}{{ end }}{{ (secret `pki/issue/web` `common_name=a`).Data.certificate }}\
         {{ (secret `database/creds/app`).Data.username }}{{ (secret `auth/token/create` `ttl=1h`).Auth.ClientToken }}",
    );
    let state = || {
        let leases = vault.send("GET", "/v1/sys/leases/lookup/?list=true", b"").unwrap().0;
        (vault.get("/v1/secret/data/app")["data"].clone(), vault.issued(), leases)
    };
    let before = state();
    for flags in DRY {
        vault.becalm(&folder, flags).env("VAULT_TOKEN", &vault.root_token).finish().expect_status(0);
        assert_eq!((state(), folder.exists("out")), (before.clone(), false), "{flags:?}");
    }
}

#[test]
fn a_dry_run_gives_up_the_token_that_it_logged_in_for() {
    let Some(vault) = Vault::start() else { return };
    vault.store("app", json!({"p": "x"}));
    let ((role_id, secret_id), folder) = (vault.approle(json!({})), Folder::new());
    folder.write("in", "{{ (secret `secret/app`).Data.data.p }}").write("secret-id", secret_id);
    let tokens = || vault.get("/v1/auth/token/accessors?list=true")["data"]["keys"].as_array().unwrap().len();
    let before = tokens();
    let login = ["--vault-role-id", &role_id, "--vault-secret-id-file", "secret-id"];
    vault.becalm(&folder, DRY[0]).args(login).finish().expect_status(0);
    until("the token to be revoked", || tokens() == before);
}

#[test]
fn a_version_given_as_an_argument_is_refused_and_overwrites_nothing() {
    let Some(vault) = Vault::start() else { return };
    vault.store("app", json!({"p": "kept"}));
    let folder = Folder::new();
    folder.write("in", "{{ with secret `secret/app` `version=1` }}{{ .Data.data.p }}{{ end }}");
    for flags in [&["render", "-t", "in:out"], DRY[0], DRY[3]] {
        let refused = vault.becalm(&folder, flags).env("VAULT_TOKEN", &vault.root_token).finish();
        assert!(refused.status != 0 && refused.stderr.contains("?version=N"), "{refused:?}");
    }
    assert_eq!(vault.get("/v1/secret/data/app")["data"]["data"], json!({"p": "kept"}));
}

#[test]
fn a_diff_shows_neither_the_old_side_of_a_private_file_nor_what_a_local_file_holds() {
    let folder = Folder::new();
    folder.set_value("new").write("mounted", "hunter3").set_mode("mounted", 0o644);
    let diff = |template: &str, old: &str, mode| {
        folder.write("in", template).write("out", old).set_mode("out", mode);
        folder.becalm(DRY[0]).args(["--data", "data.json"]).finish().expect_status(0).stdout
    };
    for shown in [
        diff("a={{ key `value` }}\n", "a=old\npw=hunter2\n", 0o600),
        diff("a={{ key `value` }}\npw={{ file `mounted` }}\n", "a=old\npw=hunter2\n", 0o644),
    ] {
        assert!(shown.contains("+a=new\n") && !shown.contains("hunter"), "{shown}");
    }
}
