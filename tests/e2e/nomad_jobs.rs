//! becalm inside jobs on a real Nomad: the examples, and what an upstream's troubles cost its consumer.

mod convert;
mod driving;
mod shapes;

use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use serde_json::json;

use crate::support::becalm::until;
use crate::support::consul::Consul;
use crate::support::nomad::{Endpoint, Nomad, Options, Space, check, example, idle_job, service};
use crate::support::servers::{Http, free_port, skip};

/// Longer than `fall` and the settle window together, so that a restart that was coming has come.
const QUIET: Duration = Duration::from_secs(4);

const PYTHON: &str = "/usr/bin/python3";
const NGINX: &str = "/usr/sbin/nginx";

/// Whether the programs that the examples name are there. If not, the test is skipped.
fn has(programs: &[&str]) -> bool {
    let missing = programs.iter().find(|program| !Path::new(program).exists());
    missing.inspect(|program| skip(&format!("it needs {program}"))).is_none()
}

/// What the task of the `wrap` example has printed: one line for each start.
fn starts(space: &Space) -> Vec<String> {
    space.log("wrap", "app", "stdout").lines().map(str::to_owned).collect()
}

fn endpoints(space: &Space) -> Vec<String> {
    let list = space.get("/v1/service/backend");
    list.as_array().unwrap().iter().map(|entry| format!("127.0.0.1:{}", entry["Port"])).collect()
}

fn assert_stops_cleanly(space: &Space, job: &str, task: &str) {
    let allocation = space.allocations(job).remove(0);
    space.stop(job);
    let state = || space.get(&format!("/v1/allocation/{allocation}"))["TaskStates"][task].clone();
    until("the task to end", || state()["State"] == "dead");
    let state = state();
    let exit = state["Events"].as_array().unwrap().iter().find(|event| event["Type"] == "Terminated").unwrap();
    // On a loaded machine Nomad sometimes ends its executor before that has reported the status.
    let unreported =
        exit["Message"].as_str().is_some_and(|text| text.starts_with("executor: error waiting on process"));
    let code = json!(if unreported { -1 } else { 0 });
    assert_eq!((&state["Restarts"], &exit["ExitCode"], &exit["Signal"]), (&json!(0), &code, &json!(0)), "{state}");
    let log = space.log(job, task, "stderr").to_lowercase();
    assert!(!log.contains("warn") && !log.contains("error"), "{log}");
}

#[test]
fn the_prestart_example_holds_the_task_back_until_it_has_its_variable() {
    let Some(space) = Space::shared().filter(|_| has(&[PYTHON])) else { return };
    space.run_becalm(&example("prestart"), &[]);
    until("becalm to wait", || space.log("prestart", "env", "stderr").contains("backend"));
    assert_eq!(space.log("prestart", "app", "stdout"), "");
    space.run(&example("backend"), &[("count", "1")]);
    until("the task to start", || space.log("prestart", "app", "stdout").ends_with('\n'));
    assert_eq!(space.log("prestart", "app", "stdout"), format!("started with {}\n", endpoints(&space)[0]));
}

#[test]
fn the_sidecar_example_keeps_its_file_current_and_stops_cleanly() {
    let Some(space) = Space::shared().filter(|_| has(&[PYTHON])) else { return };
    space.run_becalm(&example("sidecar"), &[]);
    for count in [2, 1] {
        space.run(&example("backend"), &[("count", &count.to_string())]);
        until("the file to list the backends", || {
            let (file, listed) = (space.read("sidecar", "alloc/backends.txt"), endpoints(&space));
            listed.len() == count && file.lines().eq(&listed)
        });
    }
    until("the main task to read it", || space.log("sidecar", "app", "stdout").contains(&endpoints(&space)[0]));
    assert_stops_cleanly(&space, "sidecar", "backends");
}

#[test]
fn the_ingress_example_follows_a_rolling_deploy_without_a_failed_request() {
    let Some(space) = Space::shared().filter(|_| has(&[PYTHON, NGINX])) else { return };
    let port = free_port();
    let proxy = Http::new(&format!("127.0.0.1:{port}"));
    // A loaded machine may be slow to reload nginx. Without a second try, nginx hides nothing.
    let backend = example("backend").replace("shutdown_delay = \"2s\"", "shutdown_delay = \"5s\"");
    let ingress = example("ingress").replace("proxy_pass ", "proxy_next_upstream off; proxy_pass ");
    space.run(&backend, &[]);
    space.run_becalm(&ingress, &[("port", &port.to_string())]);
    until("the first deployment", || space.get("/v1/job/backend/deployment")["Status"] == "successful");
    until("the ingress", || page(&proxy).is_some());

    space.run(&backend, &[("version", "v2")]);
    for _ in 0..2 {
        let before = endpoints(&space);
        until("a backend to be replaced", || {
            assert!(page(&proxy).is_some(), "a request failed");
            let config = space.read("ingress", "nginx/local/nginx.conf");
            endpoints(&space).iter().any(|new| !before.contains(new) && config.contains(new))
        });
    }
    until("the new version", || (0..4).all(|_| page(&proxy).unwrap() == "v2"));
    assert_stops_cleanly(&space, "ingress", "nginx");
}

/// The body of a 200.
fn page(server: &Http) -> Option<String> {
    let (status, body) = server.send("GET", "/", b"").ok()?;
    (status == 200).then(|| String::from_utf8(body).unwrap())
}

#[test]
fn an_upstream_that_check_restart_restarts_costs_its_consumer_no_restart() {
    let Some(space) = Space::shared() else { return };
    let endpoint = Endpoint::new();
    let restarting = check("up", "/").replacen('{', "{\ncheck_restart {\nlimit = 2\ngrace = \"1s\"\n}", 1);
    let policy = "restart {\nattempts = 100\ndelay = \"4s\"\nmode = \"delay\"\ninterval = \"1h\"\n}";
    space.run(&idle_job("backend", endpoint.port, policy, &service("backend", &restarting)), &[]);
    space.run_becalm(&example("wrap"), &[]);
    until("the first start", || !starts(&space).is_empty());

    endpoint.fail(&["/"]);
    until("the deregistration", || endpoints(&space).is_empty());
    endpoint.fail(&[]);
    until("the new registration", || !endpoints(&space).is_empty() && space.has_check("backend", "success"));
    sleep(QUIET);
    assert_eq!(starts(&space), [format!("started with http://127.0.0.1:{}", endpoint.port)]);
}

/// Kills the one backend, which Nomad replaces by an allocation with another port.
fn assert_a_killed_upstream_costs_one_restart(space: &Space, backend: &str, consumer: &str) {
    let policy = "restart {\nattempts = 0\nmode = \"fail\"\n}\n\
                  reschedule {\ndelay = \"5s\"\ndelay_function = \"constant\"\nunlimited = true\n}\nnetwork {";
    space.run(&backend.replace("network {", policy), &[("count", "1")]);
    space.run_becalm(consumer, &[]);
    until("the first start", || !starts(space).is_empty());
    until("the deployment", || space.get("/v1/job/backend/deployment")["Status"] == "successful");

    let killed = space.allocations("backend").remove(0);
    space.api("POST", &format!("/v1/client/allocation/{killed}/signal"), json!({"Signal": "SIGKILL"}));
    until("the second start", || starts(space).len() >= 2);
    sleep(QUIET);
    let start = |allocation: &String| {
        let ports = &space.get(&format!("/v1/allocation/{allocation}"))["AllocatedResources"]["Shared"]["Ports"];
        format!("started with http://127.0.0.1:{}", ports[0]["Value"])
    };
    assert_eq!(starts(space), space.allocations("backend").iter().map(start).collect::<Vec<_>>());
    assert_stops_cleanly(space, "wrap", "app");
}

#[test]
fn a_killed_upstream_that_returns_on_another_port_costs_one_restart() {
    let Some(space) = Space::shared().filter(|_| has(&[PYTHON])) else { return };
    assert_a_killed_upstream_costs_one_restart(&space, &example("backend"), &example("wrap"));
}

#[test]
fn a_killed_upstream_that_nomad_registers_in_consul_costs_one_restart() {
    let Some(consul) = Consul::start().filter(|_| has(&[PYTHON])) else { return };
    let Some(nomad) = Nomad::with(Options { consul: Some(consul.address.clone()), ..Options::default() }) else {
        return;
    };
    let space = nomad.into_space();
    // Without a constraint of its own, the group would ask for a newer Consul than the tests may have.
    let constraint =
        "constraint {\nattribute = \"${attr.consul.version}\"\noperator = \"semver\"\nvalue = \">= 1.0.0\"\n}\n";
    let backend = example("backend").replace("provider = \"nomad\"", "provider = \"consul\"");
    let backend = backend.replace("network {", &format!("{constraint}network {{"));
    let flags = format!("\"run\", \"--consul-addr\", \"{}\",", consul.address);
    let consumer = example("wrap").replace("nomad_service(", "service(").replace("\"run\",", &flags);
    assert_a_killed_upstream_costs_one_restart(&space, &backend, &consumer);
}
