//! With `--state-secrets`, the login and its leases outlast becalm.

use std::os::unix::net::UnixDatagram;
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::becalm::{Folder, PROGRAM, until};
use crate::support::postgres::Postgres;
use crate::support::vault::{Vault, text};

const STATE: [&str; 3] = ["--state-dir", "state", "--state-secrets"];
const CREDENTIALS: &str = "database/creds/app";

fn scene(term: &str) -> Option<(Vault, Postgres, Folder)> {
    let (vault, postgres) = (Vault::start()?, Postgres::start()?);
    vault.database(&postgres, term, "24h");
    Some((vault, postgres, Folder::new()))
}

fn wrapped_secret_id(vault: &Vault) -> String {
    text(&vault.wrapped("auth/approle/role/app/secret-id", json!({}))["token"])
}

fn lease(vault: &Vault) -> Value {
    let [id] = &vault.leases(CREDENTIALS)[..] else { panic!("{:?}", vault.leases(CREDENTIALS)) };
    vault.write("sys/leases/lookup", json!({"lease_id": id}))["data"].take()
}

#[test]
fn ten_restarts_leave_one_lease_and_one_password_and_need_one_wrapped_secret_id() {
    let Some((vault, postgres, folder)) = scene("1h") else { return };
    let (role_id, _) = vault.approle(json!({"token_ttl": "1h"}));
    folder.write("role-id", role_id).write("secret-id", wrapped_secret_id(&vault));
    folder.write(
        "a.j2",
        "{% set db = secret('database/creds/app') %}PGUSER={{ db.username }}\nPGPASSWORD={{ db.password }}",
    );
    let task = format!(
        "{} -Xc '' -h {} postgres && echo $PGPASSWORD >> seen; exec sleep 1000",
        postgres.psql().display(),
        postgres.host().display()
    );
    let start = |count: usize| {
        let launch = vault.becalm(&folder, ["run", "-e", "a.j2", "--vault-token-sink", "token"]).args(STATE);
        let login =
            ["--vault-role-id-file", "role-id", "--vault-secret-id-file", "secret-id", "--vault-unwrap-secret-id"];
        let becalm = launch.args(login).shell_task(&task).start();
        becalm.until("a login to the database", || folder.lines("seen").len() == count);
        becalm
    };
    for count in 1..=11 {
        let mut becalm = start(count);
        becalm.until("the lease to be stored", || folder.read("state/vault.json").contains(CREDENTIALS));
        if count % 2 == 0 { becalm.kill() } else { _ = becalm.stop() }
    }
    let (mut passwords, mut users) = (folder.lines("seen"), postgres.logins());
    passwords.dedup();
    users.dedup();
    assert_eq!((passwords.len(), users.len(), vault.leases(CREDENTIALS).len()), (1, 1, 1));
    assert_eq!((vault.leases("auth/approle/login").len(), folder.mode("state/vault.json")), (1, 0o600));

    // The next login takes the secret ID that the wrapper held.
    vault.revoke(&folder.read("token"));
    start(12).stop();
    assert!(folder.lines("seen")[11] != passwords[0] && postgres.refusals().is_empty());
}

#[test]
fn a_wrapped_token_is_kept_too_but_goes_to_no_other_server_and_is_not_stored_unasked() {
    let (Some(vault), folder) = (Vault::start(), Folder::new()) else { return };
    vault.one_time_passwords();
    folder.write("a.j2", "{{ secret('ssh/creds/app', write={'ip': '127.0.0.1'}).key }}");
    let wrapper = text(&vault.wrapped_token(json!({"policies": ["app"]}))["token"]);
    let render = || {
        vault.becalm(&folder, ["render", "-t", "a.j2", "--vault-unwrap-token"]).args(STATE).env("VAULT_TOKEN", &wrapper)
    };
    let first = render().finish().expect_status(0).stdout;
    assert_eq!(render().finish().expect_status(0).stdout, first);
    let elsewhere = format!("http://{}", vault.address.replace("127.0.0.1", "localhost"));
    render().env("VAULT_ADDR", elsewhere).start().until_logged("is for another server or role");

    let plain = Folder::new();
    plain.write("a.j2", folder.read("a.j2"));
    vault.app(&plain, ["render", "-t", "a.j2", "--state-dir", "state"]).finish().expect_status(0);
    assert!(!plain.exists("state/vault.json"));
}

#[test]
fn in_the_pod_example_the_sidecar_renews_the_lease_of_the_init_container() {
    let Some((vault, _postgres, folder)) = scene("10s") else { return };
    let pod: Value = serde_saphyr::from_str(include_str!("../../examples/vault-pod/pod.yaml")).unwrap();
    let here = |text: &str| text.replace("/etc/becalm/", "").replace("/secrets", "secrets").replace("/state", "state");
    folder
        .write("becalm.hcl", here(include_str!("../../examples/vault-pod/becalm.hcl")))
        .write("pod", vault.kubernetes());
    let container = |list: &str| {
        let words = pod["spec"][list][0]["command"].as_array().unwrap().iter().skip(1).map(|word| here(&text(word)));
        let address = format!("http://{}", vault.address);
        folder.becalm(words).args(["--vault-addr", &address, "--vault-kubernetes-token-file", "pod"])
    };
    container("initContainers").finish().expect_status(0);
    let url = folder.read("secrets/database-url");
    assert!(url.starts_with("postgres://v-") && lease(&vault)["last_renewal"].is_null(), "{url}");
    let sidecar = container("containers").start();
    sidecar.until("a renewal", || lease(&vault)["last_renewal"].is_string());
    assert_eq!((folder.read("secrets/database-url"), vault.leases("auth/kubernetes/login").len()), (url, 1));
}

#[test]
fn the_unit_from_vault_agent_restarts_and_logs_in_again_with_no_second_secret_id() {
    let Some((vault, _postgres, folder)) = scene("1h") else { return };
    let unit =
        include_str!("../../examples/vault-systemd/vault-agent.service").replace("/usr/local/bin/becalm", PROGRAM);
    let here =
        |text: &str| text.replace("/etc/vault.d/", "").replace("/run/vault-agent", "run").replace("/var/lib/", "");
    folder.write("agent.hcl", here(include_str!("../../examples/vault-systemd/agent.hcl")));
    folder.write("role-id", vault.approle(json!({})).0).write("secret-id", wrapped_secret_id(&vault));
    let line = here(unit.lines().find_map(|line| line.strip_prefix("ExecStart=")).unwrap());
    let manager = UnixDatagram::bind(folder.path("notify")).unwrap();
    manager.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    let run = || {
        let launch = vault.becalm(&folder, line.split(' ').skip(1));
        let mut becalm = launch.env("NOTIFY_SOCKET", folder.path("notify")).start();
        let mut message = [0; 7];
        while &message != b"READY=1" {
            manager.recv(&mut message).unwrap();
        }
        let files = (folder.read("run/database.env"), folder.read("run/token"));
        assert!(files.0.starts_with("PGUSER=v-") && vault.look_up(&files.1).is_some());
        assert_eq!((becalm.stop(), folder.exists("secret-id")), (0, false));
        files
    };
    let first = run();
    assert_eq!(run(), first);
    vault.revoke(&first.1);
    until("the lease to go with its token", || vault.leases(CREDENTIALS).is_empty());
    assert_ne!(run().0, first.0);
}
