//! The main job on a real Consul, with the default settings.

use serde_json::Value;

use crate::support::becalm::{Becalm, Folder};
use crate::support::consul::Consul;

fn wrap(folder: &Folder, consul: &Consul, more: &[&str]) -> Becalm {
    folder.write("app.env.j2", "REDIS={{ service('redis') | map(attribute='endpoint') | join(',') }}\n");
    let launch = folder.becalm(["run", "--env", "app.env.j2:app.env", "--require", "REDIS"]).args(more);
    launch.env("CONSUL_HTTP_ADDR", &consul.address).recorder().start()
}

#[test]
fn the_founding_flap_costs_one_restart_and_is_explained() {
    let Some(consul) = Consul::start() else { return };
    consul.register("redis", "old", "10.0.0.1", 6379, Some("passing"));
    let folder = Folder::new();
    // A loaded machine may take a while to add the check.
    let mut becalm = wrap(&folder, &consul, &["--rise", "30s"]);
    becalm.until_starts(1);
    consul.deregister("old");
    becalm.until_logged("service redis: old was the last, and is held for 1m");
    consul.register("redis", "new", "10.0.0.2", 6379, None);
    becalm.until_logged("service redis: new is new");
    consul.add_check("new");
    becalm.until_logged("service redis: new stopped passing before it was added");
    consul.set_check("new", "passing");
    becalm.until_starts(2);
    assert_eq!(becalm.stop(), 0);

    assert_eq!(becalm.saw("REDIS"), ["10.0.0.1:6379", "10.0.0.2:6379"]);
    assert_eq!(becalm.saw("BECALM_GENERATION"), ["1", "2"]);
    assert_eq!(folder.read("app.env"), "REDIS=10.0.0.2:6379\n");
    let log = becalm.stderr();
    assert!(
        log.contains(
            "new added (10.0.0.2:6379); service redis: old removed (10.0.0.1:6379) | variables: REDIS changed"
        ),
        "{log}"
    );
    assert!(!log.to_lowercase().contains("warn") && !log.to_lowercase().contains("error"), "{log}");
}

#[test]
fn the_task_waits_for_a_required_variable_and_the_log_is_json_on_request() {
    let Some(consul) = Consul::start() else { return };
    let folder = Folder::new();
    let becalm = wrap(&folder, &consul, &["--log-format", "json"]);
    becalm.until_logged("the required REDIS");
    assert!(becalm.saw("REDIS").is_empty());
    for (starts, port) in [(1, 6379), (2, 6380)] {
        consul.register("redis", "redis-1", "10.0.0.1", port, Some("passing"));
        becalm.until_starts(starts);
    }
    becalm.until_logged("on generation 2");
    let lines: Vec<Value> = becalm.stderr().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let second = lines.iter().find(|line| line["generation"] == 2).unwrap();
    assert!(second["message"].as_str().unwrap().contains("redis-1: port 6379 -> 6380"), "{second}");
}

#[test]
fn with_a_state_folder_the_task_starts_while_consul_is_down_and_catches_up_later() {
    let Some(mut consul) = Consul::start() else { return };
    consul.register("redis", "redis-1", "10.0.0.1", 6379, Some("passing"));
    let folder = Folder::new();
    let mut first = wrap(&folder, &consul, &["--state-dir", "state"]);
    first.until_starts(1);
    assert_eq!(first.stop(), 0);

    consul.daemon.kill();
    let mut second = wrap(&folder, &consul, &["--state-dir", "state"]);
    second.until_starts(2);
    second.until_logged("Consul does not answer; using its stored answers");
    consul.restart();
    second.until_logged("the last answer stays");
    consul.register("redis", "redis-1", "10.0.0.1", 6380, Some("passing"));
    second.until_starts(3);
    second.stop();
    assert_eq!(second.saw("REDIS"), ["10.0.0.1:6379", "10.0.0.1:6379", "10.0.0.1:6380"]);
    assert_eq!(second.saw("BECALM_GENERATION"), ["1", "2", "3"]);
}

#[test]
fn a_timeout_ends_the_wait_and_lists_all_that_is_missing() {
    let folder = Folder::new();
    folder.write("in.j2", "{{ key('a') }} {{ service('b', min=2) }}").write("data.json", "{}");
    let result =
        folder.becalm(["watch", "--data", "data.json", "-t", "in.j2:out", "--timeout", "3s"]).finish().expect_status(1);
    let listed = result.stderr.split_once("still missing:").unwrap().1;
    assert!(
        listed.contains("key a, which does not exist") && listed.contains("service b, which has 0 of the 2"),
        "{listed}"
    );
}

#[test]
fn an_emptied_template_keeps_its_last_good_output() {
    let folder = Folder::new();
    folder.write("in.j2", "{{ key('value') }}").set_value("1");
    let becalm = folder.becalm(["watch", "--data", "data.json", "-t", "in.j2:out"]).start();
    becalm.until_file("out", "1");
    folder.write("in.j2", "");
    becalm.until_logged("the template is now empty");
    assert_eq!(folder.read("out"), "1");
    folder.write("in.j2", "{# nothing #}");
    becalm.until_file("out", "");
}

#[test]
fn mistakes_that_no_data_can_mend_end_becalm_at_start() {
    let folder = Folder::new();
    folder.write("plain.j2", "text").write("fails.j2", "{{ fail('set X') }}").write("jinja.tpl", "{{ key('a') }}");
    let cases =
        [("plain.j2:folder/", 2, "outside it"), ("fails.j2:out", 1, "set X"), ("jinja.tpl:out", 2, "--syntax jinja")];
    for (template, status, cause) in cases {
        let result = folder.becalm(["watch", "-t", template]).finish().expect_status(status);
        assert!(result.stderr.contains(cause), "{}", result.stderr);
    }
}

#[test]
fn a_reload_with_a_mistyped_program_leaves_the_task_running() {
    let folder = Folder::new();
    let config = |program: &str| format!("exec {{ command = [\"{program}\", \"1000\"] }}");
    folder.write("c.hcl", config("sleep")).write("in.j2", "A=1");
    let mut becalm = folder.becalm(["run", "-c", "c.hcl", "-e", "in.j2", "--reload-signal", "HUP"]).start();
    becalm.until_logged("started the task");
    folder.replace("c.hcl", config("slepe"));
    becalm.signal(nix::sys::signal::Signal::SIGHUP);
    becalm.until_logged("keeping the running config: there is no program slepe");
    assert_eq!(becalm.stop(), 143);
}
