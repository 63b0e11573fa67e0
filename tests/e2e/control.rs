//! The control socket and its commands.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::becalm::{Becalm, Folder, Launch, PROGRAM};
use crate::support::becalm_terminal::Terminal;
use crate::support::servers::{Http, free_port, skip};
use crate::support::vault::Vault;

/// Its template gives `V=a`.
fn folder() -> Folder {
    let folder = Folder::new();
    folder.write("env.j2", "V={{ key('value') }}\n").set_value("a");
    folder
}

fn run(folder: &Folder, more: &[&str]) -> Launch {
    folder.becalm(["run", "--data", "data.json", "--settle", "0", "-e", "env.j2"]).args(more)
}

fn started(launch: Launch) -> Becalm {
    let becalm = launch.recorder().start();
    becalm.until_logged("started the task");
    becalm.until_starts(1);
    becalm
}

#[track_caller]
fn ask(folder: &Folder, words: &[&str]) -> String {
    folder.becalm(words).finish().expect_status(0).stdout
}

#[test]
fn a_pause_holds_changes_which_plan_shows_and_resuming_costs_one_restart() {
    let (folder, port) = (folder(), free_port().to_string());
    folder.write("c.hcl", "");
    let mut becalm =
        started(run(&folder, &["--listen", &port, "-c", "c.hcl", "--reload-signal", "HUP"]).env("OWN", "x"));
    assert_eq!(ask(&folder, &["plan"]), "nothing is waiting\n");
    assert_eq!(ask(&folder, &["pause"]), "paused task until it is resumed\n");
    becalm.until_logged("paused task until it is resumed, as ");
    becalm.signal(Signal::SIGHUP);
    becalm.until_logged("reloaded the config");
    for value in ["b", "c"] {
        folder.set_value(value);
        becalm.until("the plan", || ask(&folder, &["plan"]).contains(&format!("V: \"a\" -> \"{value}\"")));
    }
    let plan: Value = serde_json::from_str(&ask(&folder, &["plan", "--json"])).unwrap();
    let plan = &plan["targets"][0];
    assert_eq!(plan["actions"], json!(["restart"]));
    assert!(
        plan["causes"].to_string().contains("key value") && plan["waiting_for"].to_string().contains("becalm resume")
    );
    assert!(ask(&folder, &["status"]).starts_with("task was paused by "));
    assert!(Http::new(&format!("127.0.0.1:{port}")).answers("/metrics", "becalm_paused{target=\"task\"} 1"));

    let exec =
        folder.becalm(["exec", "--", "sh", "-c", "echo $V $OWN $MINE $BECALM_GENERATION; exit 7"]).env("MINE", "y");
    assert_eq!(exec.finish().expect_status(7).stdout, "a x y 1\n");
    folder.becalm(["exec", "no-such-program"]).finish().expect_status(127);

    ask(&folder, &["resume"]);
    becalm.until_starts(2);
    becalm.stop();
    assert_eq!(becalm.saw("V"), ["a", "c"]);
}

#[test]
fn a_rollback_goes_back_and_outlasts_a_kill() {
    let folder = folder();
    let mut first = started(run(&folder, &["--state-dir", "state"]));
    assert!(folder.becalm(["rollback"]).finish().expect_status(1).stderr.contains("no earlier generation"));
    folder.set_value("b");
    first.until_starts(2);
    ask(&folder, &["rollback"]);
    first.until_starts(3);
    first.until("the state", || folder.read("state/state.json").contains("\"task\":3"));
    first.kill();

    let mut second = run(&folder, &["--state-dir", "state"]).recorder().start();
    second.until_starts(4);
    assert!(ask(&folder, &["status"]).starts_with("task was rolled back to generation 1 and paused by "));
    ask(&folder, &["resume"]);
    second.until_starts(5);
    second.stop();
    assert_eq!(second.saw("V"), ["a", "b", "a", "a", "b"]);
}

#[test]
fn a_pin_and_a_rollback_outlast_a_kill_with_no_flag_and_leave_nothing_once_they_end() {
    let folder = Folder::new();
    let set = |a: &str, b: &str| _ = folder.write("data.json", json!({"keys": {"a": a, "b": b}}).to_string());
    let watch = || {
        folder
            .becalm(["watch", "--data", "data.json", "-t", "in.j2:out", "--command", "sleep 0.3; cp out applied"])
            .start()
    };
    let stored = || {
        fs::read_dir(folder.path("../tmp"))
            .unwrap()
            .flatten()
            .flat_map(|it| fs::read_dir(it.path()))
            .flatten()
            .flatten()
    };
    let is_stored = || stored().any(|entry| entry.file_name().to_string_lossy().starts_with("pins-"));
    folder.write("in.j2", "{{ key('a') }} {{ key('b') }}");
    set("good", "1");
    let mut becalm = watch();
    becalm.until_file("applied", "good 1");
    set("bad", "1");
    becalm.until_file("applied", "bad 1");
    assert!(folder.becalm(["pin", "key"]).finish().expect_status(1).stderr.contains("name one of these: key a, key b"));
    assert!(!is_stored() && ask(&folder, &["pin", "key", "a"]).contains("at its value in generation 1"));
    becalm.until_file("applied", "good 1");
    becalm.kill();

    set("bad", "2");
    let mut becalm = watch();
    becalm.until_file("applied", "good 2");
    assert!(ask(&folder, &["status"]).starts_with("key a was pinned for "));
    ask(&folder, &["unpin"]);
    becalm.until_file("applied", "bad 2");
    ask(&folder, &["rollback"]);
    assert_eq!(folder.read("applied"), "good 2", "a rollback returns when it is done");
    becalm.kill();

    let becalm = watch();
    becalm.until_logged("generation");
    assert_eq!(folder.read("out"), "good 2");
    ask(&folder, &["resume"]);
    becalm.until_file("out", "bad 2");
    assert!(!is_stored());
}

#[test]
fn the_rollback_of_a_secret_outlasts_a_restart_and_lets_the_next_value_through() {
    let (Some(vault), folder) = (Vault::start(), Folder::new()) else { return };
    folder.write("in.j2", "{{ secret('secret/app').word }}");
    let flags = ["watch", "-t", "in.j2:out", "--vault-poll", "100ms", "--state-dir", "state", "--state-secrets"];
    let store = |word: &str| vault.store("app", json!({"word": word}));
    store("good");
    let mut first = vault.app(&folder, flags).start();
    // A file is in place a moment before becalm counts its generation, so it is the log that is waited for.
    first.until_logged("generation 1 of");
    store("wrong");
    first.until_logged("generation 2 of");
    ask(&folder, &["rollback"]);
    first.stop();

    let second = vault.app(&folder, flags).start();
    second.until_logged("generation 4 of");
    second.until("the new value to wait", || ask(&folder, &["plan"]).contains("secret/app: word changed"));
    assert_eq!(folder.read("out"), "good");
    store("next");
    second.until_logged("generation 5 of");
    assert_eq!(folder.read("out"), "next");
}

#[test]
fn a_rollback_that_cannot_be_done_says_why() {
    let folder = folder();
    let becalm = started(run(&folder, &["-t", "env.j2:out", "--validate", "test ! -e refuse"]));
    folder.set_value("b");
    becalm.until_starts(2);
    folder.write("refuse", "");
    assert!(folder.becalm(["rollback"]).finish().expect_status(1).stderr.contains("the rollback of task has failed"));
}

#[test]
fn one_target_can_be_paused_for_a_time() {
    let folder = folder();
    let block =
        |name| json!({"source": "env.j2", "destination": name, "name": name, "command": format!("true {name}")});
    folder.write("c.json", json!({"template": [block("one"), block("two")]}).to_string());
    let becalm = folder.becalm(["watch", "--data", "data.json", "-c", "c.json"]).start();
    ["one", "two"].iter().for_each(|name| becalm.until_logged(&format!("generation 1 of {name}")));
    let unknown = folder.becalm(["pause", "--target", "three"]).finish().expect_status(1);
    assert!(unknown.stderr.contains("the targets are one, two"), "{unknown:?}");
    ask(&folder, &["pause", "--target", "one", "--for", "1h"]);
    folder.set_value("b");
    becalm.until_file("two", "V=b\n");
    becalm.until("the plan", || ask(&folder, &["plan", "--target", "one"]).contains("+V=b"));
    assert_eq!(folder.read("one"), "V=a\n");
    assert!(ask(&folder, &["plan", "--target", "one"]).contains("waits for the pause to run out, or `becalm resume`"));
    assert!(ask(&folder, &["pause", "--target", "one", "--for", "10ms"]).contains(", in place of the pause by "));
    becalm.until_file("one", "V=b\n");
}

#[test]
fn a_client_finds_the_one_becalm_or_lists_them() {
    let folder = folder();
    let refusal = || folder.becalm(["status"]).finish().expect_status(2).stderr;
    let _hidden = [["--control", "none"], ["--control", "absent/socket"]].map(|flags| started(run(&folder, &flags)));
    assert!(refusal().contains("--listen ADDR or BECALM_LISTEN"));
    let (mut first, mut second) = (started(run(&folder, &[])), started(run(&folder, &[])));
    assert_eq!(ask(&folder, &["status"]).matches("task env.j2").count(), 2);
    assert_eq!(folder.becalm(["pause"]).finish().expect_status(2).stderr.matches("(task env.j2)").count(), 2);
    first.kill();
    let status: Value = serde_json::from_str(&ask(&folder, &["status", "--json"])).unwrap();
    assert!(second.stderr().contains(&format!("(pid {})", status["task"]["pid"])));
    second.stop();
    refusal();
}

#[test]
fn the_socket_lies_in_a_nomad_tasks_secrets_however_long_their_path() {
    let folder = folder();
    let secrets = folder.path(&"long".repeat(30));
    fs::create_dir(&secrets).unwrap();
    let mut becalm = started(run(&folder, &[]).env("NOMAD_SECRETS_DIR", &secrets));
    assert_eq!(secrets.join("becalm").metadata().unwrap().mode() & 0o777, 0o700);
    folder.becalm(["status"]).env("NOMAD_SECRETS_DIR", &secrets).finish().expect_status(0);
    becalm.stop();
    assert_eq!(secrets.read_dir().unwrap().count(), 0);
}

#[test]
fn a_runtime_folder_that_others_can_write_is_not_used() {
    let folder = folder();
    let open = folder.path(&format!("../tmp/becalm-{}", nix::unistd::geteuid()));
    fs::create_dir(&open).unwrap();
    fs::set_permissions(&open, Permissions::from_mode(0o777)).unwrap();
    let _usual = started(run(&folder, &[]));
    assert_eq!(open.read_dir().unwrap().count(), 0);
    let _placed = started(run(&folder, &["--control", open.join("a.sock").to_str().unwrap()]));
    folder.becalm(["exec", "true"]).finish().expect_status(2);
}

#[test]
fn another_user_is_refused_even_where_the_mode_would_allow_it() {
    let folder = folder();
    let as_another = |words: &[&str]| folder.program("setpriv", ["--reuid", "54321"]).args(words).finish();
    if as_another(&["true"]).status != 0 {
        return skip("it takes root to be another user");
    }
    let becalm = started(run(&folder, &["--control", "socket"]));
    folder.program("cp", [PROGRAM, "client"]).finish().expect_status(0);
    fs::set_permissions(folder.path(".."), Permissions::from_mode(0o755)).unwrap();
    for (mode, cause) in [(None, "ermission denied"), (Some(0o666), "only becalm's user and root")] {
        mode.inspect(|mode| fs::set_permissions(folder.path("socket"), Permissions::from_mode(*mode)).unwrap());
        for command in ["pause", "status"] {
            let refused = as_another(&["./client", command, "--control", "socket"]).expect_status(1);
            assert!(refused.stderr.contains(cause), "{refused:?}");
        }
    }
    assert!(!becalm.stderr().contains("paused"));
}

#[test]
fn nothing_is_changed_or_handed_over_through_listen() {
    let folder = folder();
    let becalm = started(run(&folder, &["--listen", "./status.sock"]));
    for command in [&["pause"][..], &["resume"], &["rollback"], &["refresh"], &["plan"], &["exec"]] {
        let launch =
            folder.becalm(command).args(["--control", "status.sock"]).args((command == ["exec"]).then_some("env"));
        assert!(launch.finish().expect_status(1).stderr.contains("read-only"));
    }
    assert!(!becalm.stderr().contains("asked"));
}

#[test]
fn refresh_and_consul_templates_sighup_read_a_secret_now() {
    let Some(vault) = Vault::start() else { return };
    let folder = Folder::new();
    folder.write("in", "{{ (secret `secret/app`).Data.data.word }}");
    vault.store("app", json!({"word": "1"}));
    let flags = ["consul-template", "-template", "in:out", "-control", "socket", "-vault-poll", "1h"];
    let becalm = vault.becalm(&folder, flags).env("VAULT_TOKEN", &vault.root_token).start();
    becalm.until_file("out", "1");
    let refresh = |words: &[&str]| folder.becalm(["refresh", "--control", "socket"]).args(words).finish();
    assert!(refresh(&["secret/ap"]).expect_status(1).stderr.contains("did you mean \"secret/app\""));
    let ways: [&dyn Fn(); 3] =
        [&|| drop(refresh(&[]).expect_status(0)), &|| drop(refresh(&["secret/app"]).expect_status(0)), &|| {
            becalm.signal(Signal::SIGHUP)
        }];
    for (way, word) in ways.into_iter().zip(["2", "3", "4"]) {
        vault.store("app", json!({"word": word}));
        way();
        becalm.until_file("out", word);
    }
}

#[test]
fn status_sums_up_what_is_well_and_shows_a_crash_loop() {
    let folder = folder();
    folder.write("env.j2", "{% for n in range(50) %}S{{ n }}={{ service('s' ~ n) | length }}\n{% endfor %}");
    let becalm = run(&folder, &["--restart", "always"]).shell_task("exit 3").start();
    becalm.until_logged("the task exited");
    let mut status = String::new();
    becalm.until("the crash loop", || {
        status = ask(&folder, &["status"]);
        status.contains("in a crash loop") && status.contains("last exited with status 3, next try in ")
    });
    assert!(
        status.lines().count() <= 5 && status.contains("51 queries are fresh") && !status.contains('\x1b'),
        "{status}"
    );
    assert_eq!(ask(&folder, &["status", "--all"]).matches("service s").count(), 50);
    Terminal::start(folder.program("env", ["TERM=xterm", PROGRAM, "status"])).expect("\x1b[3");
}

#[test]
fn public_values_show_beside_a_secret_and_the_digest_follows_them_alone() {
    let data = |port: u16, password: &str| json!({"services": {"db": [{"id": "a", "address": "10.0.0.1", "port": port}]}, "secrets": {"kv/app": {"password": password}}});
    let replica = |port, password| {
        let folder = Folder::new();
        let env = "{% set at = service('db')[0].endpoint %}REDIS_URL=redis://{{ at }}\n\
                   DB_URL=postgres://app:{{ secret('kv/app').password }}@{{ at }}\n";
        started(run(folder.write("env.j2", env).write("data.json", data(port, password).to_string()), &[]))
    };
    let digest = |becalm: &Becalm| {
        let status: Value = serde_json::from_str(&ask(becalm, &["status", "--json"])).unwrap();
        status["targets"][0]["digest"].as_str().unwrap().to_owned()
    };
    let (one, two) = (replica(6379, "hunter-one"), replica(6380, "hunter-number-two"));
    assert_ne!(digest(&one), digest(&two));
    one.replace("data.json", data(6380, "hunter-one").to_string());
    one.until_starts(2);
    assert_eq!(digest(&one), digest(&two));
    let why = ask(&one, &["why", "2"]);
    for part in [
        "REDIS_URL: \"redis://10.0.0.1:6379\" -> \"redis://10.0.0.1:6380\"",
        "-> \"postgres://app:***@10.0.0.1:6380\"",
        &digest(&one),
    ] {
        assert!(why.contains(part), "{part} in:\n{why}");
    }
}

#[test]
fn status_only_counts_absent_queries_if_there_are_many() {
    let folder = folder();
    folder.write("many.j2", "{% for n in range(30) %}{{ key('no/' ~ n, default='') }}{% endfor %}done");
    let becalm = folder.becalm(["watch", "--data", "data.json", "-t", "many.j2:out"]).start();
    becalm.until_file("out", "done");
    let status = ask(&folder, &["status"]);
    assert!(status.contains("30 queries are absent") && !status.contains("key no/"), "{status}");
    assert_eq!(ask(&folder, &["status", "--all"]).matches("key no/").count(), 30);
}
