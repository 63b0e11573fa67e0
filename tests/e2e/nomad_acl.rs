//! A real Nomad with ACLs on.

use serde_json::json;

use crate::nomad::MANY;
use crate::support::becalm::{Folder, until};
use crate::support::nomad::{Endpoint, Nomad, Options, Space, check, example, idle_job, in_pool, service};

fn start() -> Option<Space> {
    Nomad::with(Options { acl: true, ..Options::default() }).map(Nomad::into_space)
}

#[test]
fn a_default_identity_is_refused_or_if_asked_lists_unfiltered_until_the_printed_command_is_run() {
    let Some(space) = start() else { return };
    let (up, down) = (Endpoint::new(), Endpoint::new());
    down.fail(&["/"]);
    for (name, endpoint) in [("up", &up), ("down", &down)] {
        space.run(&idle_job(name, endpoint.port, &service("backend", &check("up", "/")), ""), &[]);
    }
    until("two registrations", || space.get("/v1/service/backend").as_array().unwrap().len() == 2);
    let strict = example("sidecar").replace("job \"sidecar\"", "job \"strict\"");
    let settings = r#"template {
        data        = "nomad { require_checks = false }"
        destination = "local/lenient.hcl"
      }
      config {"#;
    let lenient = example("sidecar").replace("\"watch\",", "\"watch\", \"-c\", \"local/lenient.hcl\",");
    let lenient = lenient.replacen("config {", settings, 1);
    space.run_becalm(&lenient, &[]);
    space.run_becalm(&strict, &[]);

    let listed = |job| space.read(job, "alloc/backends.txt");
    until("the unfiltered list", || listed("sidecar").lines().count() == 2);
    for job in ["sidecar", "strict"] {
        until("the advice", || space.log(job, "backends", "stderr").contains("run: "));
    }
    assert_eq!(listed("strict"), "");

    for job in ["sidecar", "strict"] {
        let log = space.log(job, "backends", "stderr");
        let command = &log[log.find("echo '").unwrap()..];
        space.nomad.shell(command.lines().next().unwrap());
    }
    for job in ["sidecar", "strict"] {
        until("the filtered list", || listed(job) == format!("127.0.0.1:{}\n", up.port));
        assert_eq!(space.log(job, "backends", "stderr").matches("WARN").count(), 1);
    }
}

#[test]
fn an_identity_that_may_not_stream_or_list_stays_current_within_a_small_budget() {
    let Some(space) = start() else { return };
    let endpoint = Endpoint::new();
    let policy = r#"namespace "*" { variables { path "many/*" { capabilities = ["read"] } } }"#;
    let binding = json!({"Namespace": space.name, "JobID": "holder"});
    space.api("PUT", "/v1/acl/policy/many", json!({"Name": "many", "Rules": policy, "JobACL": binding}));
    space.run(&idle_job("holder", Endpoint::new().port, "", "identity { file = true }"), &[]);
    until("the identity", || !space.read("holder", "idle/secrets/nomad_token").is_empty());

    let folder = Folder::new();
    folder.write("t.j2", MANY.replace("STATUS", "'any'"));
    let becalm = folder.becalm(["watch", "-t", "t.j2:out", "--no-damping", "--max-connections", "8"]);
    let becalm = becalm.with(|command| command.env_remove("NOMAD_ADDR")).env("NOMAD_NAMESPACE", &space.name);
    let secrets = space.path("holder", "idle/secrets").unwrap();
    until("the task's socket", || secrets.join("api.sock").exists());
    let becalm = becalm.env("NOMAD_SECRETS_DIR", secrets).start();
    becalm.until_file("out", "");

    space.run(&idle_job("many", endpoint.port, &(service("s30", "") + &service("s59", "")), ""), &[]);
    space.set_variable("many/58", json!({"v": "a "}));
    becalm.until_file("out", "s30 a s59 ");
    // By now the stream has been found silent.
    std::thread::sleep(std::time::Duration::from_secs(4));
    space.set_variable("many/58", json!({"v": "b "}));
    space.stop("many");
    becalm.until_file("out", "b ");
}

#[test]
fn a_revoked_token_is_no_denial_of_checks_and_a_new_one_in_the_file_is_used() {
    let Some(space) = start() else { return };
    let (up, down) = (Endpoint::new(), Endpoint::new());
    down.fail(&["/"]);
    // An agent goes on serving its own allocations' results to a token that it has seen, so one runs elsewhere.
    let _node = space.nomad.join_node("far");
    let job = |name, port| idle_job(name, port, &service("web", &check("up", "/")), "");
    space.run(&job("up", up.port), &[]);
    space.run(&in_pool("far", &job("down", down.port)), &[]);
    until("the checks", || space.has_check("up", "success") && space.has_check("down", "failure"));
    let policy = r#"namespace "*" { capabilities = ["read-job"] }"#;
    space.api("PUT", "/v1/acl/policy/reader", json!({"Name": "reader", "Rules": policy}));
    let [first, second] =
        [(); 2].map(|()| space.api("PUT", "/v1/acl/token", json!({"Type": "client", "Policies": ["reader"]})));
    let secret = |token: &serde_json::Value| token["SecretID"].as_str().unwrap().to_owned();

    let folder = Folder::new();
    folder
        .write("token", secret(&first))
        .write("t.j2", "{% for i in nomad_service('web', min=1) %}{{ i.port }} {% endfor %}");
    let flags =
        ["watch", "-t", "t.j2:out", "--no-damping", "--nomad-token-file", "token", "--command", "cat out >>seen"];
    let becalm = space.becalm(&folder, flags).start();
    becalm.until_file("seen", &format!("{} ", up.port));

    space.api("DELETE", &format!("/v1/acl/token/{}", first["AccessorID"].as_str().unwrap()), json!(null));
    becalm.until_logged("403");
    up.fail(&["/"]);
    until("the check to fail", || space.has_check("up", "failure"));
    folder.replace("token", secret(&second));
    becalm.until_logged("can be read again");
    down.fail(&[]);
    becalm.until_file("seen", &format!("{} {} ", up.port, down.port));
    let log = becalm.stderr();
    assert!(!log.contains("nomad acl policy") && !log.contains(&secret(&first)) && !log.contains(&secret(&second)));
}
