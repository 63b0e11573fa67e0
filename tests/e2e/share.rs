//! Replicas that elect one reader, on a real Consul and a real Nomad.

use std::collections::BTreeMap;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::consul_budget::connections;
use crate::support::becalm::{Becalm, Folder, Launch, until};
use crate::support::consul::{Consul, Options};
use crate::support::nomad::{Endpoint, Space, check, idle_job, service};

/// Three replicas, each with a task that has the template's output in `VALUE`.
fn fleet(template: &str, place: &str, connect: impl Fn(&Folder, &[&str]) -> Launch) -> Vec<Becalm> {
    let flags = ["run", "-e", "e.j2", "--share", place, "--listen", "./socket", "--settle", "0", "--rise", "0"];
    let start = |_| connect(Folder::new().write("e.j2", format!("VALUE='{template}'")), &flags).recorder().start();
    (0..3).map(start).collect()
}

fn on_consul(consul: &Consul, template: &str) -> Vec<Becalm> {
    fleet(template, "consul:fleet", |folder, flags| folder.becalm(flags).env("CONSUL_HTTP_ADDR", &consul.address))
}

fn sharing(replica: &Becalm) -> Value {
    let status = replica.becalm(["status", "--json", "--listen", "./socket"]).finish().stdout;
    serde_json::from_str::<Value>(&status).unwrap_or_default()["share"].take()
}

/// Waits until one replica reads and the others follow this many queries, and takes the reader out.
#[track_caller]
fn elected(replicas: &mut Vec<Becalm>, queries: usize) -> Becalm {
    let mut reader = None;
    until("a reader and its followers", || {
        let all: Vec<_> = replicas.iter().map(sharing).collect();
        reader = all.iter().position(|share| share["role"] == "reader");
        reader.is_some() && all.iter().all(|share| share["shared_queries"] == queries)
    });
    replicas.remove(reader.unwrap())
}

#[track_caller]
fn until_all_saw(replicas: &[Becalm], values: &[&str]) {
    for replica in replicas {
        replica.until_starts(values.len());
        assert_eq!(replica.saw("VALUE"), values, "{}", replica.stderr());
    }
}

#[test]
fn followers_hold_few_connections_and_outlive_a_reader_that_stops_and_one_that_freezes() {
    let Some(consul) = Consul::start() else { return };
    consul.put_keys((0..80).map(|n| (format!("app/{n}"), String::new())));
    // Too large for one value even when it is compressed.
    let mut rng = fastrand::Rng::with_seed(1);
    consul.put_key("large", (0..480_000).map(|_| rng.alphanumeric()).collect::<String>());
    let mut replicas =
        on_consul(&consul, "{{ key('large') | length }}{% for n in range(80) %}{{ key('app/' ~ n) }}{% endfor %}");
    let mut reader = elected(&mut replicas, 81);
    replicas.iter().for_each(|it| it.until("its connections to close", || connections(it, &consul.address) <= 3));
    assert!(sharing(&replicas[0])["age_seconds"].as_f64().is_some_and(|age| age < 10.0));

    let stored = || -> BTreeMap<String, String> {
        let keys = consul.http.get("/v1/kv/fleet/shard?recurse");
        keys.as_array().unwrap().iter().map(|key| (key["Key"].to_string(), key["ModifyIndex"].to_string())).collect()
    };
    let before = stored();
    consul.put_key("app/7", "a");
    until_all_saw(&replicas, &["480000", "480000a"]);
    let written = stored().into_iter().filter(|(key, index)| before.get(key) != Some(index)).count();
    assert!(before.len() > 30 && before.keys().any(|key| key.ends_with("-1\"")) && written <= 2, "{written}");

    assert_eq!(reader.stop(), 0);
    let frozen = elected(&mut replicas, 81);
    assert!(!replicas[0].stderr().contains("WARN"), "{}", replicas[0].stderr());
    frozen.signal(Signal::SIGSTOP);
    consul.put_key("app/7", "b");
    until_all_saw(&replicas, &["480000", "480000a", "480000b"]);
    frozen.signal(Signal::SIGCONT);
    replicas.push(frozen);
    until_all_saw(&replicas, &["480000", "480000a", "480000b"]);
    consul.put_key("app/7", "c");
    until_all_saw(&replicas, &["480000", "480000a", "480000b", "480000c"]);
}

#[test]
fn data_that_is_damaged_of_another_version_or_lost_with_the_server_is_not_followed() {
    let Some(mut consul) = Consul::start() else { return };
    consul.put_key("a", "1");
    let mut replicas = on_consul(&consul, "{{ key('a', default='lost') }}");
    let reader = elected(&mut replicas, 1);
    reader.signal(Signal::SIGSTOP);
    let mut manifest: Value =
        serde_json::from_slice(&consul.http.bytes("GET", "/v1/kv/fleet/manifest?raw", b"")).unwrap();
    manifest["data"]["sequence"] = json!(1000);
    manifest["data"]["shards"].as_object_mut().unwrap().values_mut().for_each(|shard| shard["checksum"] = json!("0"));
    for (stored, cause) in [(manifest, "is damaged"), (json!({"version": 9}), "has version 9")] {
        consul.put_key("fleet/manifest", stored.to_string());
        replicas.iter().for_each(|replica| replica.until_logged(cause));
    }
    consul.put_key("a", "2");
    until_all_saw(&replicas, &["1", "2"]);

    reader.signal(Signal::SIGCONT);
    reader.until_logged("no longer the reader");
    replicas.push(reader);
    let reader = elected(&mut replicas, 1);
    replicas.push(reader);
    consul.restart();
    replicas.iter().for_each(|replica| replica.until_logged("key a: empty after Consul was away"));
    consul.put_key("a", "3");
    until_all_saw(&replicas, &["1", "2", "3"]);
}

#[test]
fn a_replica_follows_only_a_reader_whose_token_has_the_same_rights() {
    let Some(consul) = Consul::with(Options { acl: true, ..Options::default() }) else { return };
    consul.put_key("app/a", "1");
    let rights = r#"key_prefix "fleet/" { policy = "write" } session_prefix "" { policy = "write" }
                    node_prefix "" { policy = "read" } key_prefix "app/" { policy = "read" }"#;
    let narrow = consul.create_token(&format!(r#"{rights} key "app/b" {{ policy = "deny" }}"#));
    let start = |token: &str| {
        let launch = |folder: &Folder, flags: &[&str]| {
            folder.becalm(flags).env("CONSUL_HTTP_ADDR", &consul.address).env("CONSUL_HTTP_TOKEN", token)
        };
        fleet("{{ ls('app') | length }}", "consul:fleet", launch)
    };
    let mut narrow = start(&narrow);
    let _reader = elected(&mut narrow, 1);
    let wide = start(&consul.create_token(rights));
    wide.iter().for_each(|replica| replica.until_logged("has other rights"));
    consul.put_key("app/b", "2");
    until_all_saw(&wide, &["1", "2"]);
}

#[test]
fn on_nomad_health_is_shared_and_a_variable_is_not() {
    let Some(space) = Space::shared() else { return };
    let endpoint = Endpoint::new();
    space.run(&idle_job("web", endpoint.port, &service("web", &check("up", "/up")), ""), &[]);
    space.set_variable("app", json!({"password": "hunter2"}));
    until("a passing check", || space.has_check("web", "success"));
    let template = "{{ nomad_service('web') | length }} {{ nomad_var('app').password }}";
    let mut replicas = fleet(template, "nomad:fleet", |folder, flags| {
        space.becalm(folder, flags).args(["--hold", "0", "--fall", "0"])
    });
    let mut reader = elected(&mut replicas, 1);
    assert_eq!(sharing(&replicas[0])["own_queries"], 1);
    assert_eq!(space.get("/v1/vars?prefix=fleet/shard").as_array().unwrap().len(), 1);
    endpoint.fail(&["/up"]);
    until_all_saw(&replicas, &["1 hunter2", "0 hunter2"]);
    assert_eq!(reader.stop(), 0);
    let reader = elected(&mut replicas, 1);
    replicas.push(reader);
    endpoint.fail(&[]);
    until_all_saw(&replicas, &["1 hunter2", "0 hunter2", "1 hunter2"]);
}
