//! `check --policy`: a token with nothing but the printed policy can render the templates.

use serde_json::json;

use crate::support::becalm::Folder;
use crate::support::consul::{self, Consul};
use crate::support::nomad::{self, Nomad};
use crate::support::vault::{Vault, text};

fn policy(folder: &Folder, server: &str) -> String {
    folder.becalm(["check", "-t", "in", &format!("--policy={server}")]).finish().expect_status(0).stdout
}

#[test]
fn each_server_gets_its_own_rules_and_a_computed_lookup_a_warning() {
    let folder = Folder::new();
    folder.write("in", "{{ key `a` }}{{ nomadVar `b` }}{{ secret `database/creds/c` }}\n{{ key (env `X`) }}");
    let printed = folder.becalm(["check", "-t", "in", "--policy"]).finish().expect_status(0);
    let expected = r#"# Consul
key "a" { policy = "read" }

# Nomad
namespace "default" {
  variables {
    path "b" { capabilities = ["read"] }
  }
}

# Vault
path "database/creds/c" { capabilities = ["read"] }
"#;
    assert_eq!(printed.stdout, expected);
    assert!(printed.stderr.contains("in:2: no rule covers key(...)"), "{}", printed.stderr);
    folder.becalm(["check", "-t", "in", "--policy=other"]).finish().expect_status(2);
}

#[test]
fn the_policy_for_vault_is_enough() {
    let (Some(vault), folder) = (Vault::start(), Folder::new()) else { return };
    vault.pki();
    vault.store("apps/a", json!({"v": "2"}));
    vault.write("plain/apps/a", json!({"v": "1"}));
    folder.write("in", "{{ (secret `plain/apps/a`).Data.v }} {{ (secret `secret/apps/a`).Data.data.v }} {{ secrets `plain/apps` }} \
                        {{ secrets `secret/apps` }} {{ (secret `pki/issue/web` `common_name=a`).Data.private_key_type }}");
    vault.write("sys/policies/acl/printed", json!({"policy": policy(&folder, "vault")}));
    let launch =
        vault.becalm(&folder, ["render", "-t", "in"]).env("VAULT_TOKEN", vault.token(json!({"policies": ["printed"]})));
    assert_eq!(launch.finish().expect_status(0).stdout, "1 2 [a] [a] ec");
}

#[test]
fn the_policy_for_consul_is_enough() {
    let Some(consul) = Consul::with(consul::Options { acl: true, ..Default::default() }) else { return };
    consul.register("web", "web-1", "10.0.0.1", 80, None);
    ["app/a", "other"].into_iter().for_each(|key| consul.put_key(key, "v"));
    let folder = Folder::new();
    for (lookups, output) in [
        ("{{ len (service `web`) }} {{ len (ls `app`) }} {{ key `other` }}", "1 1 v"),
        ("{{ len services }} {{ len nodes }} {{ len (node).Services }}", "2 1 2"),
    ] {
        folder.write("in", lookups);
        let launch = folder.becalm(["render", "-t", "in"]).env("CONSUL_HTTP_ADDR", &consul.address);
        let launch = launch.env("CONSUL_HTTP_TOKEN", consul.create_token(&policy(&folder, "consul")));
        assert_eq!(launch.finish().expect_status(0).stdout, output);
    }
}

#[test]
fn the_policy_for_nomad_is_enough() {
    let options = nomad::Options { acl: true, server_only: true, ..Default::default() };
    let (Some(space), folder) = (Nomad::with(options).map(Nomad::into_space), Folder::new()) else { return };
    ["shop/a", "other"].into_iter().for_each(|path| space.set_variable(path, json!({"k": "v"})));
    folder.write("in", "{{ len (nomadVarList `shop`) }} {{ (nomadVar `other`).k }} {{ len nomadServices }}");
    let rules = space.becalm(&folder, ["check", "-t", "in", "--policy=nomad"]).finish().expect_status(0).stdout;
    space.api("POST", "/v1/acl/policy/printed", json!({"Name": "printed", "Rules": rules}));
    let token = space.api("POST", "/v1/acl/token", json!({"Type": "client", "Policies": ["printed"]}));
    let launch = space.becalm(&folder, ["render", "-t", "in"]).env("NOMAD_TOKEN", text(&token["SecretID"]));
    assert_eq!(launch.finish().expect_status(0).stdout, "1 v 0");
}
