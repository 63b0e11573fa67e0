//! `nomad convert` as a filter, with no Nomad running.

use serde_json::{Value, json};

use crate::support::becalm::{Finished, Folder};

const SERVICE: &str = r#"{{ range service "redis" }}REDIS={{ .Address }}{{ end }}"#;
const RAW: [&str; 4] = ["--driver", "raw_exec", "--binary", "/bin/becalm"];
const EXEC: [&str; 2] = ["--binary", "/bin/becalm"];

fn job(block: Value) -> Value {
    let task = json!({
        "Name": "app", "Driver": "docker", "Config": {"image": "app", "args": ["$${x}"]}, "Templates": [block],
        "Future": {"Ratio": 0.1, "Big": u64::MAX, "None": null}, "Services": [{"Name": "web"}],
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
    let before = job(block(json!({"Envvars": true, "Perms": "400", "Wait": {"Min": 2_000_000_000}, "Future": 1})));
    let (after, said) = convert(&before, &EXEC);
    let mut app = tasks(&after)[0].clone();
    assert_eq!(app.as_object_mut().unwrap().remove("RestartPolicy").unwrap(), json!({"RenderTemplates": true}));
    let loader = std::mem::replace(&mut app["Templates"], tasks(&before)[0]["Templates"].clone());
    assert_eq!((&app, &after["Other"]), (&tasks(&before)[0], &json!(1)));
    let kept = ["DestPath", "Envvars", "Perms", "Future", "ChangeMode"].map(|key| loader[0][key].clone());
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
fn a_block_that_cannot_move_stays_as_it_is_and_the_reason_is_given() {
    let text = |more: &str| json!({"EmbeddedTmpl": format!("{SERVICE}{more}")});
    let cases = [
        (json!({"EmbeddedTmpl": r#"{{ key "a" }}"#}), "--all"),
        (json!({"EmbeddedTmpl": null, "SourcePath": "local/a.tpl"}), "not in the job"),
        (text(r#"{{ nomadVar "a" }}"#), "--shared-secrets"),
        (text(r#"{{ if false }}{{ secret (env "P") }}{{ end }}"#), "--shared-secrets"),
        (text(r#"{{ file "a" }}"#), "files or programs"),
        (text(r#"{{ env "VAULT_TOKEN" }}"#), "VAULT_TOKEN"),
        (text(r#"{{ env (printf "meta.%s" "a") }}"#), "computes the name"),
        (text("{{ servcie }}"), "unknown function"),
        (json!({"Once": true}), "only once"),
        (json!({"ChangeMode": "script"}), "change_script"),
        (json!({"ChangeMode": "signal", "ChangeSignal": "SIGNOPE"}), "not restart, none or a signal"),
        (json!({"ChangeMode": "signal"}), "can't reach the task's folder"),
        (json!({"ChangeMode": "noop", "DestPath": "${NOMAD_SECRETS_DIR}/a"}), "mounts only after"),
    ];
    for (more, reason) in cases {
        let before = job(block(more));
        let (after, said) = convert(&before, &EXEC);
        assert!(after == before && said.contains("stays with Nomad") && said.contains(reason), "{reason}: {said}");
    }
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
    let config = tasks(&convert(&before, &flags).0)[1]["Config"].to_string();
    assert!(config.contains("${attr.unique.network.ip-address}:8500") && !config.contains("network_mode"), "{config}");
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
fn a_copy_of_a_file_in_secrets_is_pointed_out() {
    for (destination, is_said) in [("secrets/app.env", true), ("local/app.env", false)] {
        let (_, said) = convert(&job(block(json!({"DestPath": destination}))), &EXEC);
        assert_eq!(said.contains("anyone with read-fs"), is_said, "{said}");
    }
}

#[test]
fn a_value_that_watch_would_refuse_is_refused_at_once() {
    for (flag, value) in [("--settle", "x"), ("--restart-lock", "foo")] {
        let folder = Folder::new();
        folder.write("job.json", job(block(json!({}))).to_string());
        let refused = folder.becalm(["nomad", "convert", "job.json", "--binary", "b", "--", flag, value]).finish();
        assert!(refused.expect_status(2).stderr.contains(&format!("after --: {flag}")));
    }
}
