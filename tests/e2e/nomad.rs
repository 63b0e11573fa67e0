//! Services, health and variables from a real Nomad.

use std::collections::BTreeSet;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::becalm::{Becalm, Folder, until};
use crate::support::nomad::{Endpoint, Nomad, Options, Space, check, idle_job, in_pool, service};
use crate::support::proxy::Proxy;

const PORTS: &str = "{% for i in nomad_service('web') | sort(attribute='port') %}{{ i.port }} {% endfor %}";

fn render(space: &Space, template: &str) -> String {
    let folder = Folder::new();
    space.becalm(folder.write("t.j2", template), ["render", "-t", "t.j2"]).finish().expect_status(0).stdout
}

fn watch(space: &Space, template: &str, flags: &[&str]) -> Becalm {
    let folder = Folder::new();
    space.becalm(folder.write("t.j2", template), ["watch", "-t", "t.j2:out", "--no-damping"]).args(flags).start()
}

/// What [`PORTS`] renders.
fn ports(endpoints: &[&Endpoint]) -> String {
    let sorted: BTreeSet<_> = endpoints.iter().map(|endpoint| endpoint.port).collect();
    sorted.iter().map(|port| format!("{port} ")).collect()
}

#[test]
fn a_service_is_listed_only_while_every_check_that_its_job_declares_succeeds() {
    let Some(space) = Space::shared() else { return };
    let endpoint = Endpoint::new();
    let ready = r#"check {
      type = "http"
      path = "/ready"
      on_update = "ignore"
      interval = "1s"
      timeout = "10s"
    }"#;
    let of_group = [
        service("bare", ""),
        service("plain", &check("plain", "/plain")),
        service("readiness", &(check("alive", "/alive") + ready)),
        service("first", &check("shared", "/shared")),
        service("second", &check("shared", "/shared")),
        service("indexed-${NOMAD_ALLOC_INDEX}", &check("", "/indexed")),
    ];
    let of_task =
        [service("plain-task", &check("plain", "/task")), service("${NOMAD_TASK_NAME}-own", &check("", "/own"))];
    space.run(&idle_job("all", endpoint.port, &of_group.concat(), &of_task.concat()), &[]);

    let template = "{% for s in nomad_services() if nomad_service(s.name) %}{{ s.name }} {% endfor %}";
    let becalm = watch(&space, template, &[]);
    becalm.until_file("out", "bare first idle-own indexed-0 plain plain-task readiness second ");
    endpoint.fail(&["/ready", "/shared", "/task"]);
    becalm.until_file("out", "bare idle-own indexed-0 plain ");
    endpoint.fail(&["/plain", "/indexed", "/own"]);
    becalm.until_file("out", "bare first plain-task readiness second ");

    // With no history, the first answer alone must be right.
    assert_eq!(render(&space, template), "bare first plain-task readiness second ");
    assert_eq!(render(&space, "{{ nomad_service('plain', status='any') | length }}"), "1");
    space.stop("all");
    becalm.until_file("out", "");
}

#[test]
fn a_restart_in_place_waits_for_a_result_of_the_new_process() {
    let Some(space) = Space::shared() else { return };
    let endpoint = Endpoint::new();
    let slow = check("up", "/").replace("\"1s\"", "\"6s\"");
    space.run(&idle_job("web", endpoint.port, &service("web", &slow), ""), &[]);
    let becalm = watch(&space, PORTS, &["--settle", "0"]);
    becalm.until_file("out", &ports(&[&endpoint]));

    let allocation = space.allocations("web").remove(0);
    let checks_before = endpoint.requests();
    space.api("POST", &format!("/v1/client/allocation/{allocation}/restart"), json!({}));
    becalm.until_file("out", "");
    becalm.until_file("out", &ports(&[&endpoint]));
    assert!(endpoint.requests() > checks_before, "it was listed on the strength of the old result");
}

#[test]
fn choosing_gives_nomads_own_picks_but_only_among_the_healthy() {
    let Some(space) = Space::shared() else { return };
    let endpoints: Vec<_> = (0..4).map(|_| Endpoint::new()).collect();
    for (n, endpoint) in endpoints.iter().enumerate() {
        let body = format!("tags = [\"z\", \"a{n}\"]\n{}", check("up", "/"));
        space.run(&idle_job(&format!("web{n}"), endpoint.port, &service("web", &body), ""), &[]);
    }
    let nomads_picks = |count: usize, key: usize| -> Vec<u64> {
        let picks = space.get(&format!("/v1/service/web?choose={count}%7Ckey{key}"));
        picks.as_array().unwrap().iter().map(|pick| pick["Port"].as_u64().unwrap()).collect()
    };
    let template = "{% for k in range(12) %}{% for i in nomad_service('web', choose=2, key='key' ~ k) %}\
                    {{ i.port }} {% endfor %}{% endfor %}";
    until("four registrations", || nomads_picks(4, 0).len() == 4);
    let becalm = watch(&space, template, &[]);
    let picks = (0..12).flat_map(|key| nomads_picks(2, key));
    becalm.until_file("out", &picks.map(|port| format!("{port} ")).collect::<String>());

    endpoints[0].fail(&["/"]);
    let is_healthy = |port: &u64| *port != u64::from(endpoints[0].port);
    let picks = (0..12).flat_map(|key| nomads_picks(4, key).into_iter().filter(is_healthy).take(2));
    becalm.until_file("out", &picks.map(|port| format!("{port} ")).collect::<String>());
    assert_eq!(render(&space, "{{ nomad_service('web', tag='a1')[0].port }}"), endpoints[1].port.to_string());
}

/// Nomad hashes with SHA-256 from 2.0.5.
#[test]
fn choosing_follows_a_newer_nomads_hash_in_the_namespace_that_a_go_template_names() {
    let pick = |key: &str| {
        let rank = |port: &u64| {
            let text = format!("alloc-{port}id-{port}team10.0.0.1web{key}");
            ring::digest::digest(&ring::digest::SHA256, &[&port.to_be_bytes(), text.as_bytes()].concat())
                .as_ref()
                .to_vec()
        };
        (1..=5_u64).min_by_key(rank).unwrap()
    };
    let nomad = Proxy::fake(move |request, answer| {
        let entry = |port: u64| {
            json!({"ID": format!("id-{port}"), "ServiceName": "web", "Namespace": "team", "NodeID": "n",
                   "AllocID": format!("alloc-{port}"), "Address": "10.0.0.1", "Port": port})
        };
        let key = request.target.split_once("choose=1%7C").map(|(_, rest)| rest.split('&').next().unwrap());
        let list: Vec<_> = key.map_or((1..=5).collect(), |key| vec![pick(key)]).into_iter().map(entry).collect();
        if request.target.contains("namespace=team") && !request.is_blocking() {
            answer.set(200, json!(list)).header("x-nomad-index", "1");
        }
    });
    let folder = Folder::new();
    folder.write(
        "in",
        r#"{{ range loop 12 }}{{ range nomadService 1 (print .) "web?ns=team|any" }}{{ .Port }}{{ end }}{{ end }}"#,
    );
    let run = folder.becalm(["render", "-t", "in"]).env("NOMAD_ADDR", &nomad.address).finish().expect_status(0);
    assert_eq!(run.stdout, (0..12).map(|key| pick(&key.to_string()).to_string()).collect::<String>());
}

#[test]
fn variables_are_followed_through_their_life_and_never_logged() {
    let Some(space) = Space::shared() else { return };
    let other = Space::new(space.nomad.clone());
    other.set_variable("app/db", json!({"password": "elsewhere"}));
    let template = format!(
        "{{{{ nomad_var('app/db', default={{'password': 'none'}}).password }}}} \
         {{{{ nomad_var('app/db', ns='{}', region='global').password }}}} \
         {{{{ nomad_vars('app/') | join(',') }}}}",
        other.name
    );
    let mut becalm = watch(&space, &template, &["--log-level", "trace"]);
    becalm.until_file("out", "none elsewhere ");
    space.set_variable("app/db", json!({"password": "hunter2"}));
    space.set_variable("app/cache", json!({"size": "1"}));
    space.set_variable("apple", json!({"size": "1"}));
    becalm.until_file("out", "hunter2 elsewhere app/cache,app/db");
    space.set_variable("app/db", json!({"password": "hunter3"}));
    becalm.until_file("out", "hunter3 elsewhere app/cache,app/db");
    space.api("DELETE", "/v1/var/app/db", json!(null));
    becalm.until_file("out", "none elsewhere app/cache");
    assert_eq!(becalm.stop(), 0);
    assert!(!becalm.stderr().contains("hunter") && !becalm.stderr().contains("elsewhere"));
}

#[test]
fn an_unknown_region_is_named_and_never_taken_for_an_empty_list() {
    let Some(space) = Space::shared() else { return };
    let folder = Folder::new();
    let flags = ["render", "-t", "t.j2", "--nomad-region", "mars", "--timeout", "3s"];
    let finished = space.becalm(folder.write("t.j2", PORTS), flags).finish().expect_status(1);
    assert!(finished.stderr.contains("No path to region"), "{}", finished.stderr);
}

/// Reads 60 services and 60 variables. The last of each are the least likely to get a connection of their own.
pub const MANY: &str = "{% for n in range(60) %}{% for i in nomad_service('s' ~ n, status=STATUS) %}s{{ n }} {% endfor %}\
                        {{ nomad_var('many/' ~ n, default={'v': ''}).v }}{% endfor %}";

#[test]
fn many_queries_stay_current_within_a_small_budget() {
    let Some(space) = Space::shared() else { return };
    let endpoint = Endpoint::new();
    let becalm = watch(&space, &MANY.replace("STATUS", "'passing'"), &["--max-connections", "8"]);
    becalm.until_file("out", "");
    let services = ["s0", "s31", "s59"].map(|name| service(name, &check(name, &format!("/{name}"))));
    space.run(&idle_job("many", endpoint.port, &services.concat(), ""), &[]);
    becalm.until_file("out", "s0 s31 s59 ");
    endpoint.fail(&["/s31"]);
    space.set_variable("many/58", json!({"v": "a "}));
    becalm.until_file("out", "s0 a s59 ");
    assert!((1..=8).contains(&space.nomad.connections_of(becalm.pid())));
    space.set_variable("many/58", json!({"v": "b "}));
    space.stop("many");
    becalm.until_file("out", "b ");
}

#[test]
fn a_server_that_comes_back_empty_blanks_nothing() {
    let Some(mut nomad) = Nomad::with(Options { server_only: true, ..Options::default() }) else { return };
    nomad.http.put("/v1/var/app", &json!({"Items": {"v": "kept"}}));
    let folder = Folder::new();
    folder.write("t.j2", "{{ nomad_var('app', default={'v': 'gone'}).v }}");
    let becalm = folder.becalm(["watch", "-t", "t.j2:out", "--settle", "0", "--command", "cat out >>seen"]);
    let becalm = becalm.env("NOMAD_ADDR", &nomad.url).start();
    becalm.until_file("seen", "kept");

    nomad.restart_empty();
    becalm.until_logged("empty after Nomad was away");
    nomad.http.put("/v1/var/app", &json!({"Items": {"v": "back"}}));
    becalm.until_file("seen", "keptback");
}

#[test]
fn a_frozen_node_delays_no_other_and_is_dropped_in_the_end() {
    let Some(space) = Space::shared() else { return };
    let node = space.nomad.join_node(&space.name);
    let (near, far) = (Endpoint::new(), Endpoint::new());
    let job = |name, port| idle_job(name, port, &service("web", &check("up", "/")), "");
    space.run(&job("near", near.port), &[]);
    space.run(&in_pool(&space.name, &job("far", far.port)), &[]);
    let becalm = watch(&space, PORTS, &[]);
    becalm.until_file("out", &ports(&[&near, &far]));

    node.daemon.signal(Signal::SIGSTOP);
    near.fail(&["/"]);
    becalm.until_file("out", &ports(&[&far]));
    near.fail(&[]);
    becalm.until_file("out", &ports(&[&near]));
    assert_eq!(space.get("/v1/service/web").as_array().unwrap().len(), 2, "Nomad itself still lists it");
    node.daemon.signal(Signal::SIGCONT);
    becalm.until_file("out", &ports(&[&near, &far]));
}

#[test]
fn tls_verifies_the_server_and_presents_a_client_certificate() {
    let Some(nomad) = Nomad::with(Options { server_only: true, tls: true, ..Options::default() }) else { return };
    let folder = Folder::new();
    folder.write("t.j2", "{{ nomad_services() | length }} {{ nomad_var('app', default='absent') }}");
    let render = |variables: &[(&str, &str)]| {
        let retries = if variables.len() == 3 { "100" } else { "1" };
        let launch =
            folder.becalm(["render", "-t", "t.j2", "--nomad-retry-attempts", retries]).env("NOMAD_ADDR", &nomad.url);
        let launch = launch.env("NOMAD_TLS_SERVER_NAME", "consul.test");
        variables.iter().fold(launch, |launch, (name, file)| launch.env(name, nomad.agent.path(file))).finish()
    };
    let all = [("NOMAD_CACERT", "ca.pem"), ("NOMAD_CLIENT_CERT", "client.pem"), ("NOMAD_CLIENT_KEY", "client.key")];
    assert_eq!(render(&all).expect_status(0).stdout, "0 absent");
    assert!(render(&all[1..]).expect_status(1).stderr.contains("not signed by a trusted CA"));
    assert_eq!(render(&all[..1]).expect_status(1).stdout, "");
}
