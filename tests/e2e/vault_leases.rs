//! Credentials from the database engine, tried on a real PostgreSQL.

use std::thread::sleep;
use std::time::Duration;

use serde_json::json;

use crate::support::becalm::{Becalm, Folder, Launch, until};
use crate::support::consul::Consul;
use crate::support::postgres::Postgres;
use crate::support::vault::Vault;

/// Notes its user, and logs in five times a second. Asked to stop, it goes on for `LINGER` more logins.
const TASK: &str = r#"
echo "$PGUSER" >>starts
left=-1
trap 'left=${LINGER:-0}' TERM
while [ $left != 0 ]; do
    (trap '' TERM; exec "$PSQL" -X -w -d postgres -c '' 2>/dev/null) &
    sleep 0.2
    left=$((left > 0 ? left - 1 : left))
done
wait
"#;

struct Scene {
    folder: Folder,
    vault: Vault,
    postgres: Postgres,
}

impl Scene {
    fn new(term: &str, maximum: &str) -> Option<Self> {
        let (vault, postgres, folder) = (Vault::start()?, Postgres::start()?, Folder::new());
        vault.database(&postgres, term, maximum);
        let template =
            "{% set db = secret('database/creds/app') %}\nPGUSER={{ db.username }}\nPGPASSWORD={{ db.password }}";
        folder.write("db.j2", template);
        Some(Self { folder, vault, postgres })
    }

    fn launch(&self) -> Launch {
        let launch = self.vault.becalm(&self.folder, ["run", "-e", "db.j2"]);
        launch.env("PSQL", self.postgres.psql()).env("PGHOST", self.postgres.host()).shell_task(TASK)
    }

    fn until_users(&self, becalm: &Becalm, count: usize) {
        becalm.until("a login by the next user", || {
            self.folder.lines("starts").get(count - 1).is_some_and(|user| self.postgres.logins().contains(user))
        });
    }

    /// Stops becalm, checks that no login was refused and that no start was needless, and counts the starts.
    #[track_caller]
    fn finish(&self, mut becalm: Becalm) -> usize {
        assert_eq!(becalm.stop(), 0);
        assert_eq!(self.postgres.refusals(), [""; 0]);
        let mut users = self.folder.lines("starts");
        let starts = users.len();
        users.dedup();
        assert_eq!(users.len(), starts, "a restart on the same credentials");
        starts
    }
}

#[test]
fn a_task_that_logs_in_for_a_minute_is_never_refused_and_restarts_once_for_each_credential() {
    let Some(scene) = Scene::new("6s", "20s") else { return };
    let becalm = scene.launch().env("VAULT_TOKEN", scene.vault.token(json!({}))).start();
    becalm.until("the first login", || !scene.postgres.logins().is_empty());
    sleep(Duration::from_secs(55));
    becalm.until("a minute's logins", || scene.postgres.logins().len() >= 300);
    // Ends just after a restart, if one is under way.
    let fetched = || 1 + becalm.stderr().matches("fetched anew").count();
    becalm.until("a start for each credential", || scene.folder.lines("starts").len() == fetched());
    let log = becalm.stderr().to_lowercase();
    assert!(!log.contains("warn") && !log.contains("error"), "{log}");
    // A credential lasts at most 20 seconds, and is replaced at most 4 before that.
    assert!((4..=6).contains(&scene.finish(becalm)));
}

#[test]
fn a_lease_outlives_its_term_while_the_task_stops_even_after_its_token_was_replaced() {
    let Some(scene) = Scene::new("4s", "1h") else { return };
    let token = || scene.vault.token(json!({"period": "4s"}));
    scene.folder.write("token", token());
    let becalm = scene.launch().args(["--vault-token-file", "token"]).env("LINGER", "25").start();
    scene.until_users(&becalm, 1);
    scene.folder.replace("token", token());
    scene.until_users(&becalm, 2);
    assert_eq!(scene.finish(becalm), 2);
}

#[test]
fn a_login_is_repeated_and_its_leases_replaced_before_its_token_ends() {
    let Some(scene) = Scene::new("1h", "1h") else { return };
    let (role_id, secret_id) = scene.vault.approle(json!({"token_ttl": "6s", "token_max_ttl": "10s"}));
    let launch = scene.launch().args(["--settle", "50ms"]);
    let becalm = launch.env("VAULT_ROLE_ID", role_id).env("VAULT_SECRET_ID", secret_id).start();
    scene.until_users(&becalm, 3);
    assert_eq!(scene.finish(becalm), 3);
}

#[test]
fn a_seal_within_the_term_costs_nothing_and_a_revoked_lease_is_replaced() {
    let Some(scene) = Scene::new("12s", "1h") else { return };
    let becalm = scene.launch().env("VAULT_TOKEN", scene.vault.token(json!({}))).start();
    scene.until_users(&becalm, 1);
    scene.vault.seal();
    becalm.until_logged("is sealed");
    scene.vault.unseal();
    sleep(Duration::from_secs(3));
    assert_eq!((scene.folder.lines("starts").len(), scene.postgres.refusals().len()), (1, 0));
    scene.vault.write("sys/leases/revoke-prefix/database/creds/app", json!({}));
    scene.until_users(&becalm, 2);
}

#[test]
fn a_rotated_password_arrives_just_after_its_rotation_and_its_countdown_restarts_nothing() {
    let Some(scene) = Scene::new("1h", "1h") else { return };
    scene.postgres.sql("CREATE ROLE fixed WITH LOGIN");
    let role = json!({"db_name": "db", "username": "fixed", "rotation_period": "5s"});
    scene.vault.write("database/static-roles/fixed", role);
    scene.folder.write(
        "db.j2",
        "{% set db = secret('database/static-creds/fixed') %}PASSWORD={{ db.password }}\nTTL={{ db.ttl }}",
    );
    let mut becalm = scene
        .vault
        .app(&scene.folder, ["run", "-e", "db.j2", "--vault-poll", "1h", "--settle", "0"])
        .recorder()
        .start();
    becalm.until_starts(2);
    let current = scene.vault.get("/v1/database/static-creds/fixed");
    becalm.stop();
    let saw = becalm.saw("PASSWORD");
    assert!(saw[0] != saw[1] && current["data"]["password"] == saw[1]);
}

#[test]
fn behind_a_caching_proxy_leases_are_renewed_and_replaced_in_time() {
    let Some(scene) = Scene::new("4s", "12s") else { return };
    let (_proxy, address) = scene.vault.caching_proxy(json!({}));
    let becalm = scene.launch().args(["--settle", "50ms"]).env("VAULT_ADDR", address).start();
    scene.until_users(&becalm, 2);
    assert!(becalm.stderr().contains("fetched anew, as the last one ends in"), "{}", becalm.stderr());
    assert_eq!(scene.finish(becalm), 2);
}

#[test]
fn leases_are_revoked_at_exit_only_on_request_and_after_the_task_has_stopped() {
    let Some(scene) = Scene::new("1h", "1h") else { return };
    let (role_id, secret_id) = scene.vault.approle(json!({}));
    let policy = json!({"policy": r#"path "sys/leases/revoke" { capabilities = ["update"] }"#});
    scene.vault.write("sys/policies/acl/revoke", policy);
    let [plain, allowed] =
        [json!(["app"]), json!(["app", "revoke"])].map(|list| scene.vault.token(json!({"policies": list})));
    let leases = || {
        scene.vault.get("/v1/sys/leases/lookup/database/creds/app?list=true")["data"]["keys"].as_array().unwrap().len()
    };
    let revoking = || scene.launch().args(["--vault-revoke-on-exit"]).env("LINGER", "2");
    let runs = [
        (scene.launch().env("VAULT_TOKEN", &allowed), 1, ""),
        (revoking().env("VAULT_TOKEN", &allowed), 1, "revoked every Vault lease"),
        (revoking().env("VAULT_ROLE_ID", role_id).env("VAULT_SECRET_ID", secret_id), 1, "revoked every Vault lease"),
        (revoking().env("VAULT_TOKEN", plain), 2, "the policy must allow sys/leases/revoke"),
    ];
    for (at, (launch, left, logged)) in runs.into_iter().enumerate() {
        let mut becalm = launch.start();
        scene.until_users(&becalm, at + 1);
        assert_eq!(becalm.stop(), 0);
        assert!(becalm.stderr().contains(logged), "{}", becalm.stderr());
        until("the leases to go", || leases() == left);
    }
    assert_eq!(scene.postgres.refusals(), [""; 0]);
}

#[test]
fn with_redis_gone_for_three_terms_no_login_is_refused() {
    let (Some(scene), Some(consul)) = (Scene::new("6s", "6s"), Consul::start()) else { return };
    consul.register("redis", "a", "10.0.0.1", 6379, None);
    let redis = "\nREDIS={{ (service('redis', min=1) | first).endpoint }}";
    scene.folder.write("db.j2", scene.folder.read("db.j2") + redis);
    let launch = scene.launch().args(["--no-damping", "--settle", "50ms", "--consul-addr", &consul.address]);
    let becalm = launch.env("VAULT_TOKEN", scene.vault.token(json!({}))).start();
    scene.until_users(&becalm, 1);
    consul.deregister("a");
    sleep(Duration::from_secs(18));
    let users = scene.folder.lines("starts").len() + 1;
    scene.until_users(&becalm, users);
    assert!(scene.finish(becalm) > 3);
}

#[test]
fn a_stored_lease_is_started_on_only_while_it_lasts() {
    let Some(scene) = Scene::new("1h", "1h") else { return };
    let token = scene.vault.token(json!({}));
    let start =
        |state: &str| scene.launch().args(["--state-dir", state, "--state-secrets"]).env("VAULT_TOKEN", &token).start();
    let run = |state: &str, users: usize| {
        let mut becalm = start(state);
        scene.until_users(&becalm, users);
        becalm.stop();
    };
    run("long", 1);
    scene.vault.write("database/roles/app", json!({"default_ttl": "4s", "max_ttl": "1h"}));
    run("short", 2);
    sleep(Duration::from_secs(4));
    scene.vault.seal();
    let mut becalm = start("short");
    becalm.until_logged("is sealed");
    // Longer than becalm waits before it starts on what it stored.
    sleep(Duration::from_secs(4));
    becalm.stop();
    assert_eq!(scene.folder.lines("starts").len(), 2);
    run("long", 3);
    let users = scene.folder.lines("starts");
    assert_eq!(users[2], users[0]);
}
