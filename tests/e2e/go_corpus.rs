//! The cases in tests/corpus give the same bytes as in consul-template's own engine.

use std::fs;
use std::path::Path;

use serde_json::json;

use crate::support::becalm::until;
use crate::support::consul::Consul;
use crate::support::engine::{Case, Engine};
use crate::support::nomad::{Space, idle_job};
use crate::support::servers::free_port;

const SERVERS: [&str; 3] = ["consul", "nomad", "vault"];

/// The cases of the files whose names pass `wanted`.
fn cases(wanted: impl Fn(&str) -> bool) -> Vec<Case> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/corpus");
    let mut cases: Vec<Case> = Vec::new();
    for entry in fs::read_dir(&folder).unwrap() {
        let file = entry.unwrap().file_name().into_string().unwrap();
        if !file.ends_with(".ctmpl") || !wanted(&file) {
            continue;
        }
        for (index, line) in fs::read_to_string(folder.join(&file)).unwrap().lines().enumerate() {
            if let Some(more) = line.strip_prefix(' ') {
                cases.last_mut().unwrap().text.extend(["\n", more]);
            } else if !line.is_empty() && !line.starts_with('#') {
                let (text, renders) = line.strip_prefix("! ").map_or((line, true), |text| (text, false));
                cases.push(Case {
                    name: format!("{file}:{}", index + 1),
                    text: text.to_owned(),
                    renders: Some(renders),
                });
            }
        }
    }
    assert!(!cases.is_empty());
    cases
}

fn engine() -> Option<Engine> {
    let mut engine = Engine::start()?;
    engine.set("GREETING", "hello");
    engine.set("EMPTY", "");
    engine.set("TZ", "UTC");
    engine.folder.write("note.txt", " a note\n").script("shout", r#"printf ' <%s>' "$@" | tr a-z A-Z; echo"#);
    Some(engine)
}

#[test]
fn the_language_and_its_helpers_match_the_real_engine() {
    let Some(engine) = engine() else { return };
    engine.compare(&cases(|file| !SERVERS.iter().any(|server| file.starts_with(server))));
}

#[test]
fn consuls_functions_match_the_real_engine() {
    let (Some(mut engine), Some(consul)) = (engine(), Consul::start()) else { return };
    engine.set("CONSUL_HTTP_ADDR", &consul.address);
    let wan = json!({"wan": {"Address": "198.51.100.1", "Port": 443}});
    let services = [
        (
            "n1",
            "web-1",
            "passing",
            json!({"Tags": ["h2", "edge"], "Meta": {"zone": "a b", "shard": "7"}, "TaggedAddresses": wan}),
        ),
        ("n1", "web-10", "passing", json!({"Tags": ["edge", "v1.2"], "Address": "2001:db8::1"})),
        ("n2", "web-2", "warning", json!({"Meta": {"zone": "c"}, "Weights": {"Passing": 5, "Warning": 2}})),
        ("n2", "web-3", "critical", json!({"Tags": ["v1.2"], "Port": 81})),
        ("n2", "_service_maintenance:web-4", "critical", json!({"ID": "web-4"})),
    ];
    let register = |node: &str, service, check| {
        let address = format!("10.0.0.{}", &node[1..]);
        let meta = json!({"rack": node});
        let entry = json!({"Node": node, "Address": address, "NodeMeta": meta, "Service": service, "Check": check});
        consul.http.put("/v1/catalog/register", &entry);
    };
    for (node, id, status, extra) in services {
        let mut service = json!({"ID": id, "Service": "web", "Port": 80});
        service.as_object_mut().unwrap().extend(extra.as_object().cloned().unwrap());
        let check = json!({"CheckID": id, "Name": "alive", "Status": status, "Notes": "n", "Output": "o", "ServiceID": service["ID"]});
        register(node, service, check);
    }
    register("n3", json!({"Service": "bare"}), json!(null));
    let proxy = json!({"DestinationServiceName": "web"});
    register(
        "n3",
        json!({"Service": "web-proxy", "Kind": "connect-proxy", "Port": 21000, "Proxy": proxy}),
        json!(null),
    );
    let keys = [
        ("app/name", "shop"),
        ("app/empty", ""),
        ("app/db/", ""),
        ("app/db/host", "db: main"),
        ("app/db/pool/size", "10"),
        ("clash/a", "1"),
        ("clash/a/b", "2"),
        ("odd/a b%é#", "odd"),
        ("pointer", "app/name"),
    ];
    consul.put_keys(keys.map(|(path, value)| (path.to_owned(), value.to_owned())));
    consul.put_key("app/binary", b"\x00\xff\xfe");
    until("a Connect certificate", || consul.http.answers("/v1/agent/connect/ca/leaf/web", "CertPEM"));
    engine.compare(&cases(|file| file.starts_with("consul")));
}

#[test]
fn nomads_functions_match_the_real_engine() {
    let (Some(mut engine), Some(space)) = (engine(), Space::shared()) else { return };
    engine.set("NOMAD_ADDR", &space.nomad.url);
    engine.set("NOMAD_NAMESPACE", &space.name);
    for (job, tags) in [("one", r#""red", "blue""#), ("two", r#""blue""#), ("three", "")] {
        let service = crate::support::nomad::service("api", &format!("tags = [{tags}]"));
        space.run(&idle_job(job, free_port(), &service, ""), &[]);
    }
    space.set_variable("app/db", json!({"user": "shop", "pass word": "a\"b"}));
    space.set_variable("app/mail", json!({"host": "mx"}));
    until("three instances", || space.get("/v1/service/api").as_array().is_some_and(|list| list.len() == 3));
    engine.compare(&cases(|file| file.starts_with("nomad")));
}

#[test]
fn vaults_functions_match_the_real_engine() {
    let Some(engine) = engine() else { return };
    let vault = &engine.vault;
    vault.store("app", json!({"user": "old"}));
    vault.store("app", json!({"user": "shop", "n": 12_345_678, "ratio": 0.5, "nested": {"list": [true, null]}}));
    vault.store("team/a", json!({"k": "1"}));
    vault.store("team/b", json!({"k": "2"}));
    vault.write("plain/app", json!({"port": 5432, "password": "p<\"w"}));
    vault.pki();
    engine.compare(&cases(|file| file.starts_with("vault")));
}
