//! `nomad convert` as a filter, with no Nomad running.

use serde_json::{Value, json};

use crate::support::becalm::{Finished, Folder};

const SERVICE: &str = r#"{{ range service "redis" }}REDIS={{ .Address }}{{ end }}"#;
const RAW: [&str; 4] = ["--driver", "raw_exec", "--binary", "/bin/becalm"];
const EXEC: [&str; 2] = ["--binary", "/bin/becalm"];

fn job(block: Value) -> Value {
    let task = json!({
        "Name": "app", "Driver": "docker", "Config": {"image": "app", "args": ["$${x}"]}, "Templates": [block],
        "Future": null, "Resources": {"Ratio": 0.1, "Big": u64::MAX}, "Services": [{"Name": "web"}],
    });
    json!({"Job": {"ID": "shop", "Namespace": "prod", "TaskGroups": [{"Name": "web", "Tasks": [task]}]}, "Other": 1})
}

fn block(more: Value) -> Value {
    let mut block = json!({"EmbeddedTmpl": SERVICE, "DestPath": "local/app.conf"});
    block.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    block
}

fn run(input: impl AsRef<[u8]>, flags: &[&str]) -> Finished {
    let folder = Folder::new();
    folder.write("job", input);
    folder.becalm(["nomad", "convert", "job"]).args(flags).env("VAULT_ADDR", "").finish()
}

fn convert(job: &Value, flags: &[&str]) -> (Value, String) {
    let result = run(job.to_string(), flags).expect_status(0);
    (serde_json::from_str(&result.stdout).unwrap(), result.stderr)
}

fn tasks(job: &Value) -> &Vec<Value> {
    job["Job"]["TaskGroups"][0]["Tasks"].as_array().unwrap()
}

/// The config of the becalm that was added.
fn config(job: &Value) -> Value {
    let files = tasks(job)[1]["Templates"].as_array().unwrap();
    serde_json::from_str(files.last().unwrap()["EmbeddedTmpl"].as_str().unwrap()).unwrap()
}

#[test]
fn only_the_block_and_the_restart_policy_change_and_a_second_pass_changes_nothing() {
    let before = job(block(json!({"Envvars": true, "Perms": "400", "Wait": {"Min": 2_000_000_000}, "Uid": 1})));
    let (after, said) = convert(&before, &EXEC);
    let mut app = tasks(&after)[0].clone();
    assert_eq!(app.as_object_mut().unwrap().remove("RestartPolicy").unwrap(), json!({"RenderTemplates": true}));
    let loader = std::mem::replace(&mut app["Templates"], tasks(&before)[0]["Templates"].clone());
    assert_eq!((&app, &after["Other"]), (&tasks(&before)[0], &json!(1)));
    let kept = ["DestPath", "Envvars", "Perms", "Uid", "ChangeMode"].map(|key| loader[0][key].clone());
    assert_eq!(json!(kept), json!(["local/app.conf", true, "400", 1, "noop"]));
    let moved = &config(&after)["template"][0];
    assert_eq!(
        json!([moved["wait"], moved["splay"], moved["on_change"]]),
        json!([{"min": "2000ms"}, "5000ms", "restart"])
    );
    assert!(tasks(&after)[1]["Config"]["args"].to_string().contains(r#""--on-missing","keep""#));
    for text in ["local/app.conf moved", "-namespace prod -job shop -group web -task becalm-app", "web (task app)"] {
        assert!(said.contains(text), "{said}");
    }
    assert_eq!(convert(&after, &EXEC).0, after);
}

#[test]
fn a_task_with_anything_unknown_is_left_whole_and_the_reason_is_given() {
    let text = |more: &str| json!(format!("{SERVICE}{more}"));
    let second = |more| json!([block(json!({})), block(more)]);
    let with_other =
        |other: Value| json!([tasks(&job(block(json!({"EmbeddedTmpl": text(r#"{{ key "a" }}"#)}))))[0], other]);
    let (group, task, first) = ("/TaskGroups/0", "/TaskGroups/0/Tasks/0", "/TaskGroups/0/Tasks/0/Templates/0");
    let cases = [
        (first, "EmbeddedTmpl", json!(r#"{{ key "a" }}"#), "--all"),
        (first, "SourcePath", json!("local/a.tpl"), "sets `source`"),
        (first, "EmbeddedTmpl", text(r#"{{ nomadVar "a" }}"#), "--shared-secrets"),
        (first, "EmbeddedTmpl", text(r#"{{ if false }}{{ secret (env "P") }}{{ end }}"#), "--shared-secrets"),
        (first, "EmbeddedTmpl", text(r#"{{ file "a" }}"#), "calls file"),
        (first, "EmbeddedTmpl", text(r#"{{ sockaddr "GetPrivateIP" }}"#), "calls sockaddr"),
        (first, "EmbeddedTmpl", text(r#"{{ env "VAULT_TOKEN" }}"#), "VAULT_TOKEN"),
        (first, "EmbeddedTmpl", text(r#"{{ env (printf "meta.%s" "a") }}"#), "computes the name"),
        (first, "EmbeddedTmpl", text("{{ servcie }}"), "unknown function"),
        (first, "Once", json!(true), "sets `once`"),
        (first, "ChangeScript", json!({"Command": "a"}), "sets `change_script`"),
        (first, "ChangeMode", json!("signal"), "can't reach the task's folder"),
        (first, "DestPath", json!("${NOMAD_SECRETS_DIR}/a"), "a copy in the shared folder"),
        (task, "Templates", second(json!({"EmbeddedTmpl": r#"{{ secret "a" }}"#})), "--shared-secrets"),
        (task, "Templates", second(json!({"EmbeddedTmpl": "{{ print timestamp }}"})), "calls timestamp"),
        (task, "Future", json!(1), "sets `future`"),
        (task, "Artifacts", json!([{"GetterSource": "a"}]), "sets `artifact`"),
        (task, "Lifecycle", json!({"Hook": "poststart"}), "sets `lifecycle`"),
        (task, "Driver", json!("qemu"), "the Driver \"qemu\""),
        (task, "Vault", json!({"Cluster": "other"}), "the Cluster \"other\""),
        (task, "Services", json!([{"Name": "redis", "Checks": [{}]}]), "its own group's service"),
        (group, "Services", json!([{"Name": "a", "Connect": {}}]), "sets `connect`"),
        (group, "Networks", json!([{"Mode": "bridge"}]), "does not reach the node's loopback"),
        (group, "Networks", json!([{"Mode": "bridge", "Hostname": "a"}]), "sets `hostname`"),
        (
            group,
            "Tasks",
            with_other(json!({"Name": "migrate", "Lifecycle": {"Hook": "prestart"}})),
            "before the task migrate",
        ),
        (group, "Tasks", with_other(json!({"Name": "writer"})), "before the task writer"),
        ("", "Periodic", json!({"Spec": "@daily"}), "sets `periodic`"),
    ];
    for (place, key, value, reason) in cases {
        let mut before = job(block(json!({})));
        before["Job"].pointer_mut(place).unwrap()[key] = value;
        let (after, said) = convert(&before, &EXEC);
        let is_told = ["stays with Nomad", reason, "becalm agent"].iter().all(|text| said.contains(text));
        assert!(after == before && is_told, "{reason}: {said}");
        let strict = run(before.to_string(), &[&EXEC[..], &["--strict"]].concat());
        assert_eq!((strict.status, strict.stdout.is_empty()), if reason == "--all" { (0, false) } else { (1, true) });
    }
    let mut mounted = job(block(json!({"ChangeMode": "signal"})));
    mounted["Job"].pointer_mut(task).unwrap()["Config"]["volumes"] = json!(["local/app.conf:/etc/app.conf"]);
    assert!(convert(&mounted, &RAW).1.contains("mounted by itself"));
}

#[test]
fn a_file_that_changes_while_the_task_runs_is_written_where_each_driver_can_reach_it() {
    let cases: [(&[&str], _, _); 3] = [
        (&RAW, "/local/a", "${NOMAD_ALLOC_DIR}/../app/local/a"),
        (&["--image", "becalm"], "${NOMAD_TASK_DIR}/a", "/nomad-task/local/a"),
        (&EXEC, "../alloc/data/a", "${NOMAD_ALLOC_DIR}/data/a"),
    ];
    for (flags, destination, written) in cases {
        let (after, _) = convert(&job(block(json!({"ChangeMode": "signal", "DestPath": destination}))), flags);
        let moved = &config(&after)["template"][0];
        assert_eq!(
            json!([moved["destination"], moved["on_change"], moved["perms"]]),
            json!([written, "SIGHUP", "0644"])
        );
        assert_eq!(tasks(&after)[0]["Templates"], json!([]));
        assert_eq!(tasks(&after)[1]["Config"]["volumes"] == json!(["../app:/nomad-task"]), flags[0] == "--image");
    }
}

#[test]
fn becalm_gets_the_network_and_the_identities_of_the_task() {
    let mut before = job(block(json!({"EmbeddedTmpl": format!("{SERVICE}{{{{ secret \"kv/a\" }}}}")})));
    let group = &mut before["Job"]["TaskGroups"][0];
    let identities = json!([{"Name": "consul_default"}, {"Name": "vault_default"}, {"Name": "cloud"}]);
    for (key, value) in
        [("Consul", json!({"Namespace": "c"})), ("Vault", json!({"Role": "r"})), ("Identities", identities)]
    {
        group["Tasks"][0][key] = value;
    }
    let flags = ["--image", "becalm", "--shared-secrets", "--", "--vault-addr", "https://vault:8200"];
    assert!(convert(&before, &flags[..3]).1.contains("-- --vault-addr"));
    let (after, _) = convert(&before, &flags);
    let becalm = &tasks(&after)[1];
    let copied = json!([
        becalm["Config"]["network_mode"],
        becalm["Vault"]["Role"],
        config(&after)["consul"],
        becalm["Identities"]
    ]);
    assert_eq!(
        copied,
        json!(["host", "r", {"namespace": "c"}, [{"Name": "consul_default"}, {"Name": "vault_default"}]])
    );

    before["Job"]["TaskGroups"][0]["Networks"] = json!([{"Mode": "bridge"}]);
    assert_eq!(tasks(&convert(&before, &flags).0)[1]["Config"]["network_mode"], "host");
    assert_eq!(tasks(&convert(&before, &flags).0)[1]["User"], "0");
}

#[test]
fn keys_in_any_case_and_a_job_with_no_wrapper_are_read_as_nomad_reads_them() {
    let before = job(block(json!({})))["Job"].to_string().to_lowercase().replace(".address", ".Address");
    let result = run(format!("\u{feff}{before}\r\n"), &EXEC).expect_status(0);
    let after: Value = serde_json::from_str(&result.stdout).unwrap();
    assert_eq!(after["taskgroups"][0]["tasks"][0]["templates"][0]["embeddedtmpl"], Value::Null);
    assert_eq!(after["taskgroups"][0]["tasks"][1]["Name"], "becalm-app");
}

#[test]
fn what_is_no_job_gets_an_error_and_no_output() {
    let wrong_type = job(block(json!({"Splay": "5s"}))).to_string();
    let cases: [(&str, &[&str], &str); 9] = [
        (" \n", &EXEC, "is empty"),
        ("{\"Job\":\n{", &EXEC, "line 2"),
        ("[]", &EXEC, "is not a Nomad job"),
        ("{\"Job\": {}}", &EXEC, "no TaskGroups"),
        (&wrong_type, &EXEC, "the key \"splay\": invalid type"),
        ("hello", &EXEC, "job: is not"),
        ("{}", &[], "--binary"),
        ("{}", &["--binary", "b", "--driver", "docker"], "needs --image"),
        ("{}", &["--binary", "b", "--", "--splai", "1s"], "did you mean --splay?"),
    ];
    for (input, flags, cause) in cases {
        let result = run(input, flags).expect_status(2);
        assert!(result.stdout.is_empty() && result.stderr.contains(cause), "{cause}: {}", result.stderr);
    }
}

#[test]
fn each_flag_for_watch_takes_effect() {
    let before = job(block(json!({"ChangeMode": "signal", "Wait": {"Min": 1}})));
    let flags = "--image becalm -- --validate check --in-place --splay 0 --settle 3s --pre-stop %{${A}${NOMAD_JOB_ID} \
                 --consul-ca-file /etc/consul/ca.pem --listen ${NOMAD_ADDR_status}";
    let (after, said) = convert(&before, &flags.split(' ').collect::<Vec<_>>());
    let moved = &config(&after)["template"][0];
    let settings = ["validate", "in_place", "splay", "settle", "wait"].map(|key| moved[key].clone());
    assert_eq!(json!(settings), json!(["check", true, "0", "3s", null]));
    let container = &tasks(&after)[1]["Config"];
    let words = [
        "--pre-stop=%%{$${A}${NOMAD_JOB_ID}",
        "--consul-ca-file=/node/etc/consul/ca.pem",
        "--listen=${NOMAD_ADDR_status}",
    ];
    assert!(container["args"].as_array().unwrap().ends_with(&words.map(Value::from)), "{container}");
    assert_eq!(container["volumes"], json!(["../app:/nomad-task", "/etc/consul:/node/etc/consul:ro"]));
    assert!(!said.contains("has a splay") && convert(&before, &RAW).1.contains("has a splay of 5s"));
}

#[test]
fn a_flag_that_would_fail_or_do_nothing_is_refused_at_once() {
    let cases = [
        ("--settle x", "after --: --settle"),
        ("--restart-lock foo", "after --: --restart-lock"),
        ("--max-parallel 2", "needs a restart lock"),
        ("--listen 9100", "one port for all allocations"),
        ("--state-dir /var/lib/becalm", "one path for all allocations"),
        ("--consul-ca-file /opt/ca.pem", "the exec driver does not see"),
        ("--mode 600", "template blocks decide"),
        ("--in-place", "would do nothing"),
        ("--require REDIS", "needs an env template"),
    ];
    for (flags, cause) in cases {
        let flags: Vec<_> = EXEC.into_iter().chain(["--"]).chain(flags.split(' ')).collect();
        let refused = run(job(block(json!({}))).to_string(), &flags).expect_status(2);
        assert!(refused.stderr.contains(cause), "{cause}: {}", refused.stderr);
    }
}

#[test]
fn the_policy_is_for_the_namespace_that_the_job_will_land_in() {
    let mut unplaced = job(block(json!({})));
    unplaced["Job"]["Namespace"] = Value::Null;
    let folder = Folder::new();
    folder.write("job", unplaced.to_string());
    let run = |flags: &[&str]| {
        folder.becalm(["nomad", "convert", "job"]).args(EXEC).args(flags).env("NOMAD_NAMESPACE", "shell").finish()
    };
    assert!(run(&[]).stderr.contains("-namespace shell -job shop"));
    let placed = run(&["--namespace", "flag"]);
    assert!(placed.stderr.contains("-namespace flag -job shop") && placed.stdout.contains(r#""Namespace": "flag""#));
}
