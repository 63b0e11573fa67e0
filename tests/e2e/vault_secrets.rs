//! Reads, lists and writes, and what an outage does to them.

use std::os::unix::fs::PermissionsExt;
use std::sync::mpsc;
use std::thread::sleep;
use std::time::Duration;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::becalm::Folder;
use crate::support::vault::{self, Vault};

const QUICK: [&str; 4] = ["--vault-poll", "200ms", "--settle", "50ms"];

#[test]
fn kv_v1_and_v2_read_alike_with_versions_lists_and_defaults() {
    let Some(vault) = Vault::start() else { return };
    for password in ["one", "two", "three"] {
        vault.store("app", json!({"password": password}));
    }
    vault.write("secret/delete/app", json!({"versions": [2]}));
    vault.store("odd/a%20b%3F%23", json!({"password": "odd"}));
    // On v1, these names are the user's own.
    vault.write("plain/app", json!({"data": {"x": "inner"}, "metadata": {"version": 1}, "password": "plain"}));
    vault.write("sys/mounts/team/kv", json!({"type": "kv"}));
    vault.write("team/kv/app", json!({"password": "nested"}));
    let jinja = [
        (r#"secret("secret/app").password"#, "three"),
        (r#"secret("/secret/data/app").password"#, "three"),
        (r#"secret("secret/app", version=1).password"#, "one"),
        (r#"secret("secret/app", version=2, default="deleted")"#, "deleted"),
        (r#"secret("secret/nothing", default="absent")"#, "absent"),
        (r#"secret("unmounted/app", default="absent")"#, "absent"),
        (r#"secret("secret/odd/a b?#").password"#, "odd"),
        (r#"secret("secret/metadata/app").current_version"#, "3"),
        (r#"secret("plain/app").password"#, "plain"),
        (r#"secret("team/kv/app").password"#, "nested"),
        (r#"secrets("secret") | join(",")"#, "app,odd/"),
        (r#"secrets("plain/") | join(",")"#, "app"),
        (r#"secrets("secret/nothing") | length"#, "0"),
    ];
    let go = [
        (r#"(secret "secret/app").Data.data.password"#, "three"),
        (r#"(secret "secret/app?version=1").Data.metadata.version"#, "1"),
        (r#"(secret "plain/app").Data.password"#, "plain"),
        (r#"(secret "secret/made" "a=b").Data.version"#, "1"),
        (r#"secrets "secret/odd/""#, "[a b?#]"),
    ];
    let folder = Folder::new();
    for (name, cases) in [("a.j2", &jinja[..]), ("a.tmpl", &go)] {
        folder.write(name, cases.iter().map(|(call, _)| format!("{{{{ {call} }}}}\n")).collect::<String>());
        let done = vault.becalm(&folder, ["render", "-t", name]).env("VAULT_TOKEN", &vault.root_token).finish();
        let stdout = done.expect_status(0).stdout;
        assert_eq!(stdout.lines().collect::<Vec<_>>(), cases.iter().map(|(_, value)| *value).collect::<Vec<_>>());
    }
    assert_eq!(vault.get("/v1/secret/data/made")["data"]["data"], json!({"a": "b"}));
}

#[test]
fn a_static_secret_restarts_the_task_once_for_each_change_and_survives_an_upgrade_of_its_engine() {
    let Some(vault) = Vault::start() else { return };
    vault.write("plain/app", json!({"password": "a"}));
    let folder = Folder::new();
    folder.write("a.j2", r#"BOTH={{ secret("plain/app", default={"password": "gone"}).password }}{{ secret("secret/app", default={"password": "-"}).password }}"#);
    folder.write("file.j2", r#"{{ secret("plain/app").password }}"#);
    let args = ["run", "-e", "a.j2", "-t", "file.j2:file"];
    let mut becalm = vault.app(&folder, args).args(QUICK).recorder().start();
    becalm.until_starts(1);
    vault.store("app", json!({"password": "b"}));
    becalm.until_starts(2);
    vault.store("app", json!({"password": "b", "unread": "new"}));
    vault.write("sys/mounts/plain/tune", json!({"options": {"version": "2"}}));
    becalm.until("the upgrade", || vault.answers("/v1/plain/data/app", "password"));
    sleep(Duration::from_secs(1));
    vault.delete("/v1/secret/data/app");
    becalm.until_starts(3);
    vault.write("plain/data/app", json!({"data": {"password": "c"}}));
    becalm.until_starts(4);
    assert_eq!(becalm.stop(), 0);
    assert_eq!(becalm.saw("BOTH"), ["a-", "ab", "a-", "c-"]);
    assert_eq!(folder.path("file").metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn a_refusal_never_gives_the_default_and_the_secret_follows_once_it_is_allowed() {
    let Some(vault) = Vault::start() else { return };
    vault.store("app", json!({"password": "real"}));
    let folder = Folder::new();
    folder.write("a.j2", r#"PASSWORD={{ secret("secret/app", default={"password": "default"}).password }}"#);
    let token = vault.token(json!({"policies": ["none"]}));
    let mut becalm =
        vault.becalm(&folder, ["run", "-e", "a.j2"]).env("VAULT_TOKEN", token).args(QUICK).recorder().start();
    becalm.until_logged("permission denied");
    sleep(Duration::from_millis(700));
    vault.write("sys/policies/acl/none", json!({"policy": r#"path "secret/data/app" { capabilities = ["read"] }"#}));
    becalm.until_starts(1);
    becalm.stop();
    assert_eq!(becalm.saw("PASSWORD"), ["real"]);
    assert_eq!(
        becalm.stderr().matches("can't read secret secret/app: permission denied").count(),
        1,
        "{}",
        becalm.stderr()
    );
}

#[test]
fn a_sealed_frozen_or_dead_vault_is_logged_once_and_restarts_nothing() {
    let Some(mut vault) = Vault::start() else { return };
    vault.store("app", json!({"password": "a"}));
    vault.write("plain/app", json!({"password": "b"}));
    vault.write("sys/mounts/transit", json!({"type": "transit"}));
    let folder = Folder::new();
    folder.write(
        "a.j2",
        r#"BOTH={{ secret("secret/app", default={"password": "-"}).password }}{{ secret("plain/app").password }}
           ONCE={{ secret("transit/encrypt/k", write={"plaintext": "YQ=="}).ciphertext }}"#,
    );
    let mut becalm = vault.app(&folder, ["run", "-e", "a.j2:a.env"]).args(QUICK).recorder().start();
    becalm.until_starts(1);
    let file = folder.read("a.env");
    let endure = |cause: &str| {
        becalm.until_logged(cause);
        sleep(Duration::from_secs(1));
        assert_eq!(becalm.stderr().matches(cause).count(), 1, "{}", becalm.stderr());
    };
    vault.seal();
    endure("is sealed");
    let until_back =
        |times: usize| becalm.until("Vault to be back", || becalm.stderr().matches("answers again").count() == times);
    vault.unseal();
    until_back(1);
    vault.signal(Signal::SIGSTOP);
    endure("does not answer");
    vault.signal(Signal::SIGCONT);
    until_back(2);
    vault.kill();
    endure("refused");
    vault.restart();
    vault.unseal();
    sleep(Duration::from_secs(1));
    assert_eq!((folder.read("a.env"), becalm.record().life), (file, vec!["start".to_owned()]));
    vault.store("app", json!({"password": "c"}));
    becalm.until_starts(2);
    becalm.stop();
    assert_eq!(becalm.saw("BOTH"), ["ab", "cb"]);
    assert_eq!(becalm.saw("ONCE")[0], becalm.saw("ONCE")[1]);
}

#[test]
fn tls_takes_a_private_ca_a_client_certificate_and_a_server_name() {
    let Some(vault) = Vault::start() else { return };
    vault.store("app", json!({"password": "a"}));
    let folder = Folder::new();
    folder.write("a.j2", r#"{{ secret("secret/app").password }}"#);
    let render = |timeout: &str| {
        let launch = vault.app(&folder, ["render", "-t", "a.j2", "--timeout", timeout]);
        let launch = launch.env("VAULT_ADDR", format!("https://{}", vault.tls_address));
        launch.env("VAULT_CLIENT_CERT", vault.file("client.pem")).env("VAULT_CLIENT_KEY", vault.file("client.key"))
    };
    let trusting = render("30s").env("VAULT_CACERT", vault.file("ca.pem")).env("VAULT_TLS_SERVER_NAME", "consul.test");
    assert_eq!(trusting.finish().expect_status(0).stdout, "a");
    render("30s").start().until_logged("not signed by a trusted CA");
}

/// The community edition has no namespaces, and no way to fail one request in two.
#[test]
fn every_request_names_the_namespace_and_no_passing_fault_is_taken_for_an_answer() {
    let (sender, requests) = mpsc::channel();
    let mount = json!({"data": {"type": "kv", "path": "team/kv/", "options": {"version": "2"}}}).to_string();
    let secret = json!({"data": {"data": {"password": "a"}, "metadata": {"version": 1}}}).to_string();
    let mut mounts = [(500, "{}"), (429, "{}"), (200, "<html>")].into_iter();
    let mut reads = [(404, "<html>"), (200, "{}"), (200, r#"{"data": {"da"#), (412, "{}"), (502, "")].into_iter();
    let url = vault::fake(move |request| {
        sender.send(request.to_owned()).unwrap();
        let (status, body) = match request.split(' ').nth(1).unwrap() {
            "/v1/auth/token/lookup-self" => (200, r#"{"data": {"ttl": 0}}"#),
            "/v1/sys/internal/ui/mounts/kv/app" => mounts.next().unwrap_or((200, &mount)),
            "/v1/kv/data/app" => reads.next().unwrap_or((200, &secret)),
            _ => (404, r#"{"errors": []}"#),
        };
        (status, body.to_owned())
    });
    let folder = Folder::new();
    folder.write("a.j2", r#"{{ secret("kv/app", default={"password": "default"}).password }}"#);
    let launch = folder.becalm(["render", "-t", "a.j2", "--vault-retry-max-backoff", "100ms"]).env("VAULT_ADDR", url);
    let done = launch.env("VAULT_TOKEN", "t").env("VAULT_NAMESPACE", "team").finish();
    assert_eq!(done.expect_status(0).stdout, "a");
    assert!(requests.try_iter().all(|request| request.contains("x-vault-namespace: team\r\n")));
}

#[test]
fn asking_kv_v1_for_a_version_does_not_give_the_latest() {
    let Some(vault) = Vault::start() else { return };
    vault.write("plain/app", json!({"password": "one"}));
    let folder = Folder::new();
    folder.write("t.j2", "{{ secret('plain/app', version=1).password }}");
    let run = vault.app(&folder, ["render", "-t", "t.j2", "--timeout", "2s"]).finish();
    assert!(run.status != 0 && run.stdout.is_empty() && run.stderr.contains("KV v1 keeps none"), "{}", run.stderr);
}

#[test]
fn a_query_that_can_never_succeed_ends_a_one_shot_run_with_vaults_reason_and_an_empty_answer_is_false() {
    let Some(vault) = Vault::start() else { return };
    vault.pki();
    let folder = Folder::new();
    let render = |text: &str| {
        folder.write("t", text);
        vault.app(&folder, ["render", "-t", "t", "--timeout", "0"]).finish()
    };
    let stderr =
        render(r#"{{ secret "pki/issue/web" "common_name=a.test" "ip_sans=hunter2" }}"#).expect_status(1).stderr;
    assert!(stderr.contains("common_name=a.test") && stderr.contains("is not a valid IP address"), "{stderr}");
    assert!(!stderr.contains("hunter2"));
    let written = render(
        r#"{{ with secret "plain/app" "a=b" }}answer{{ else }}none{{ end }} {{ (secret "plain//app").Data.a }}"#,
    );
    assert_eq!(written.expect_status(0).stdout, "none b");
}
