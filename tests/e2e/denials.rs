//! A denial is never an empty list.

use serde_json::json;

use crate::support::becalm::Folder;
use crate::support::consul::{Consul, Options, ROOT_TOKEN};
use crate::support::nomad::{self, Nomad};
use crate::support::proxy::{Fault, Proxy};

const ALL_NODES: &str = r#"node_prefix "" { policy = "read" }"#;
const WEB: &str = r#"service "web" { policy = "read" }"#;

fn consul() -> Option<Consul> {
    let consul = Consul::with(Options { acl: true, ..Options::default() })?;
    consul.register("web", "web-1", "10.0.0.1", 80, None);
    consul.put_key("app/level", "info");
    Some(consul)
}

/// What a render of `lookup` prints, or the warning that it is refused.
fn length(address: &str, token: &str, lookup: &str) -> String {
    let folder = Folder::new();
    folder.write("in.j2", format!("{{{{ {lookup} | length }}}}"));
    let launch = folder.becalm(["watch", "-t", "in.j2:out"]);
    let becalm = launch.env("CONSUL_HTTP_ADDR", address).env("CONSUL_HTTP_TOKEN", token).start();
    becalm.until("an answer or a refusal", || folder.exists("out") || becalm.stderr().contains("can't read"));
    if folder.exists("out") { folder.read("out") } else { becalm.stderr() }
}

#[test]
fn an_empty_answer_is_believed_only_if_the_token_may_read_there() {
    let Some(consul) = consul() else { return };
    let [nodes, web, both, one_node, folder] = [
        ALL_NODES,
        WEB,
        &format!("{ALL_NODES} service_prefix \"\" {{ policy = \"read\" }}"),
        r#"node "dev" { policy = "read" } service "none" { policy = "read" }"#,
        r#"key_prefix "other/" { policy = "read" }"#,
    ]
    .map(|rules| consul.create_token(rules));
    for (token, lookup, expected) in [
        ("", "services()", r#"service_prefix """#),
        ("", "service('web')", r#"service "web""#),
        ("", "nodes()", r#"node_prefix """#),
        ("", "tree('app')", r#"key_prefix "app/""#),
        (&nodes, "service('web')", r#"service "web""#),
        (&web, "service('web')", r#"node_prefix """#),
        (&folder, "ls('app')", r#"key_prefix "app/""#),
    ] {
        let said = length(&consul.address, token, lookup);
        assert!(said.contains(&format!("lacks `{expected}")), "{lookup}: {said}");
    }
    for (token, lookup) in [(&both, "service('none')"), (&one_node, "service('none')"), (&folder, "ls('other')")] {
        assert_eq!(length(&consul.address, token, lookup), "0", "{lookup}");
    }
}

#[test]
fn a_denial_is_told_from_an_empty_list_behind_a_proxy_that_passes_only_the_documented_api() {
    let Some(consul) = consul() else { return };
    let proxy = Proxy::to(&consul.address);
    proxy.set(Fault::edit(|request, answer| {
        if request.target.starts_with("/v1/internal") {
            answer.set(404, "no route");
        }
    }));
    for (denied, empty) in [("service('web')", "service('none')"), ("ls('app')", "ls('other')")] {
        assert!(length(&proxy.address, "", denied).contains("ACLs hide"), "{denied}");
        assert_eq!(length(&proxy.address, ROOT_TOKEN, empty), "0");
    }
}

#[test]
fn a_start_with_no_token_removes_no_item_runs_no_command_and_starts_no_task() {
    let Some(consul) = consul() else { return };
    let folder = Folder::new();
    folder.write("in.j2", "{% for s in services() %}{{ s.name | emit(s.name) }}{% endfor %}");
    folder.write("env.hcl", r#"prefix { path = "app" }"#);
    let launch = |args: &[&str]| folder.becalm(args).env("CONSUL_HTTP_ADDR", &consul.address);
    launch(&["render", "-t", "in.j2:sites/"]).env("CONSUL_HTTP_TOKEN", ROOT_TOKEN).finish().expect_status(0);
    launch(&["watch", "-t", "in.j2:sites/", "--command", "touch ran", "--timeout", "1s"]).finish().expect_status(1);
    launch(&["run", "-c", "env.hcl", "--timeout", "1s"]).shell_task("touch ran").finish().expect_status(1);
    assert!(folder.exists("sites/web") && !folder.exists("ran"));
}

#[test]
fn a_narrow_token_sees_the_last_of_its_own_things_go() {
    let Some(consul) = consul() else { return };
    let token = consul
        .create_token(&format!(r#"{WEB} node "dev" {{ policy = "read" }} key "app/level" {{ policy = "read" }}"#));
    let folder = Folder::new();
    folder.write("in.j2", "{{ services() | length }} {{ service('web') | length }} {{ ls('app') | length }}");
    let launch = folder.becalm(["watch", "-t", "in.j2:out", "--no-damping"]);
    let becalm = launch.env("CONSUL_HTTP_ADDR", &consul.address).env("CONSUL_HTTP_TOKEN", token).start();
    becalm.until_file("out", "1 1 1");
    consul.deregister("web-1");
    consul.delete_key("app/level");
    becalm.until_file("out", "0 0 0");
}

#[test]
fn a_node_keeps_its_services_when_the_token_loses_the_right_to_them() {
    let Some(consul) = consul() else { return };
    let folder = Folder::new();
    folder.write("in.ctmpl", r#"{{ with node "dev" }}{{ range .Services }}{{ .Service }}{{ end }}{{ end }}."#);
    // Older releases go by an instance's id here.
    let rights = format!(r#"service_prefix "web" {{ policy = "read" }} {ALL_NODES}"#);
    folder.write("token", consul.create_token(&rights));
    let launch = folder.becalm(["watch", "-t", "in.ctmpl:out", "--consul-token-file", "token", "--consul-wait", "1s"]);
    let becalm = launch.env("CONSUL_HTTP_ADDR", &consul.address).start();
    becalm.until_file("out", "web.");
    folder.write("token", consul.create_token(ALL_NODES));
    becalm.until_logged("lacks `service \"web\"");
    assert_eq!(folder.read("out"), "web.");
    consul.deregister("web-1");
    folder.write("token", consul.create_token(&rights));
    becalm.until_file("out", ".");
}

#[test]
fn a_list_of_nomad_variables_that_the_token_may_not_see_is_refused() {
    let options = nomad::Options { acl: true, server_only: true, ..nomad::Options::default() };
    let Some(space) = Nomad::with(options).map(Nomad::into_space) else { return };
    space.set_variable("shop/a", json!({"k": "v"}));
    let rules =
        format!(r#"namespace "{}" {{ variables {{ path "other/*" {{ capabilities = ["read"] }} }} }}"#, space.name);
    space.api("POST", "/v1/acl/policy/other", json!({"Name": "other", "Rules": rules}));
    let token = space.api("POST", "/v1/acl/token", json!({"Type": "client", "Policies": ["other"]}));
    let folder = Folder::new();
    let render = |prefix: &str| {
        folder.write("in", format!("{{{{ len (nomadVarList `{prefix}`) }}}}"));
        let launch = space.becalm(&folder, ["render", "-t", "in", "--timeout", "3s"]);
        launch.env("NOMAD_TOKEN", token["SecretID"].as_str().unwrap()).finish()
    };
    assert!(render("shop").expect_status(1).stderr.contains("may read no variable there"));
    assert_eq!(render("other").expect_status(0).stdout, "0");
}
