mod round_trip;

use std::time::Duration;

use serde_json::json;

use super::*;
use crate::model::{Instance, Labels, Origin, Selection, Status, consul, nomad, vault};

fn store(name: &str, text: &str) -> Store {
    load::load(Path::new(name), text.as_bytes()).unwrap_or_else(|fault| panic!("{fault}"))
}

fn fault(name: &str, text: &str) -> String {
    load::load(Path::new(name), text.as_bytes()).err().unwrap()
}

fn ask(store: &Store, query: Query) -> Answer {
    match store.update(&query) {
        Update::Answer(answer) => answer,
        other => panic!("{other:?}"),
    }
}

fn consul(item: consul::Item) -> Query {
    Query::from(consul::Query { item, scope: consul::Scope::default() })
}

fn service(name: &str) -> Query {
    consul(consul::Item::Service { name: name.into(), select: Selection::any(), near: None, connect: false })
}

fn key(path: &str) -> Query {
    consul(consul::Item::Key { path: path.into() })
}

fn nomad(item: nomad::Item) -> Query {
    Query::from(nomad::Query { item, namespace: None, region: None })
}

fn read_secret(path: &str, version: Option<&str>) -> Query {
    let params = version.map(|version| ("version", version)).into_iter().collect();
    Query::Vault(vault::Query::Read { path: path.into(), params })
}

fn instances(store: &Store, query: Query) -> Arc<[Arc<Instance>]> {
    let Answer::Instances(list) = ask(store, query) else { panic!("no instances") };
    list
}

fn text(text: &'static str) -> Answer {
    Answer::Text(text.into())
}

const SIMPLE: &str = r#"{"version": 1,
 "services": {"redis": [{"id": "redis-1", "address": "10.0.0.1", "port": 6379, "tags": ["primary"]}]},
 "keys": {"app/log_level": "debug"}}"#;

#[test]
fn the_simple_shape_answers_services_and_keys() {
    let store = store("data.json", SIMPLE);
    let [redis] = &*instances(&store, service("redis")) else { panic!("not one instance") };
    assert_eq!((&*redis.name, redis.endpoint(), redis.status), ("redis", "10.0.0.1:6379".into(), Status::Passing));
    assert!(instances(&store, service("other")).is_empty());
    assert_eq!([ask(&store, key("app/log_level")), ask(&store, key("app"))], [text("debug"), Answer::Absent]);
    let Answer::Services(catalog) = ask(&store, consul(consul::Item::Services)) else { panic!("no catalog") };
    assert_eq!((&*catalog[0].name, &*catalog[0].tags[0]), ("redis", "primary"));
}

#[test]
fn files_as_people_save_them_read_like_clean_ones() {
    let yaml = "# data\r\nServices:\r\n  redis:\r\n  - {ID: redis-1, Address: 10.0.0.1, Port: '6379', Tags: [primary], \
                Status: PASSING, meta: }\r\nkeys:\r\n  app:\r\n    log_level: debug\r\n---\r\n";
    let wide: Vec<u8> = "\u{feff}".encode_utf16().chain(SIMPLE.encode_utf16()).flat_map(u16::to_le_bytes).collect();
    let marked = format!("\u{feff}{}", SIMPLE.replace('\n', "\r\n\t"));
    let clean = store("data.json", SIMPLE);
    for (name, bytes) in
        [("a.yml", yaml.as_bytes()), ("a", yaml.as_bytes()), ("a.JSON", &wide), ("a", marked.as_bytes())]
    {
        let other = load::load(Path::new(name), bytes).unwrap();
        for query in [service("redis"), key("app/log_level")] {
            assert_eq!(other.update(&query), clean.update(&query), "{name}");
        }
    }
}

#[test]
fn json_reads_the_same_under_any_name() {
    let long = "k".repeat(4000);
    let names = [&long, "<<", "a: b", "#", "\u{7f}\u{80}\u{9f}\u{ffff}", " \u{85} \u{2028} \u{feff}", "null"];
    for name in names.into_iter().chain([r"\ud83d\ude00 \/ \b\f\u0000"]) {
        let path: String = serde_json::from_str(&format!("\"{name}\"")).unwrap();
        for space in ["", " ", "\t", "\n", "\r\n\t\t", "\r"] {
            let source =
                r#"_{_"keys"_:_{_"NAME"_:_"NAME"_,_"n"_:_-1.0e+3_}_}_"#.replace('_', space).replace("NAME", name);
            for file in ["a.json", "a.yaml", "stdin"] {
                let store = store(file, &source);
                assert_eq!(ask(&store, key(&path)), Answer::Text(path.clone().into()), "{file}: {source:?}");
                assert_eq!(ask(&store, key("n")), text("-1.0e+3"));
            }
        }
    }
}

#[test]
fn a_bare_value_stays_as_it_was_written() {
    let yaml =
        store("a.yaml", "keys: {a: 1.10, b: no, c: 0644, d: ~}\nsecrets: {kv/a: {pin: 0123, v: 1.10, n: 5, t: true}}");
    let values = ["a", "b", "c", "d"].map(|path| ask(&yaml, key(path)));
    assert_eq!(values, ["1.10", "no", "0644", ""].map(text));
    let Answer::Secret(secret) = ask(&yaml, read_secret("kv/a", None)) else { panic!("no secret") };
    assert_eq!(json!(secret.fields()), json!({"pin": "0123", "v": "1.10", "n": 5, "t": true}));
    assert_eq!(ask(&store("a.json", r#"{"keys": {"a": 1.10}}"#), key("a")), text("1.10"));
}

#[test]
fn a_prefix_is_a_folder() {
    let store = store("a.yaml", "keys: {app: {a: 1, b/c: {$value: 2, $flags: 7}}, apple: 3}");
    let Answer::Pairs(pairs) = ask(&store, consul(consul::Item::Prefix { path: "app".into() })) else {
        panic!("no pairs")
    };
    assert_eq!(pairs.iter().map(|pair| (&*pair.path, pair.flags)).collect::<Vec<_>>(), [("app/a", 0), ("app/b/c", 7)]);
}

#[test]
fn an_instance_takes_what_it_lacks_from_its_node_and_from_merges() {
    let store = store(
        "a.yaml",
        "nodes: [{name: n1, address: 10.0.0.9, meta: {rack: a}}]
services:
  web:
  - &web {id: b, node: n1, port: 80}
  - {<<: *web, id: a, port: 81}",
    );
    let list = instances(&store, service("WEB"));
    assert_eq!(list.iter().map(|instance| instance.endpoint()).collect::<Vec<_>>(), ["10.0.0.9:81", "10.0.0.9:80"]);
    assert!(matches!(&list[0].origin, Origin::Consul(details) if details.node.meta.get("rack") == Some("a")));
}

#[test]
fn a_scoped_query_reads_its_own_section_and_an_unknown_datacenter_is_refused() {
    let store = store("a.yaml", "datacenter: east\nkeys: {a: here}\ndatacenters: {west: {keys: {a: there}}}");
    let in_datacenter = |name: &str| {
        let scope =
            consul::Scope { datacenter: Some(name.into()), namespace: Some("default".into()), ..Default::default() };
        store.update(&Query::from(consul::Query { item: consul::Item::Key { path: "a".into() }, scope }))
    };
    assert_eq!(["east", "west"].map(in_datacenter), ["here", "there"].map(text).map(Update::Answer));
    assert_eq!(in_datacenter("north"), Update::Refused("the data file has no datacenter \"north\"".into()));
}

#[test]
fn a_secret_is_found_with_or_without_data_in_its_path_and_by_version() {
    let store =
        store("a.yaml", "secrets: {kv/data/app: {pw: new}, kv/data/app?version=7: {pw: old}, kv/dir/b: {pw: b}}");
    let password = |path, version| match ask(&store, read_secret(path, version)) {
        Answer::Secret(secret) => format!("{} {}", secret.fields()["pw"].as_str().unwrap(), secret.versioned),
        other => format!("{other:?}"),
    };
    assert_eq!([password("kv/app", None), password("kv/data/app", Some("1"))], ["new true"; 2]);
    assert_eq!([password("kv/app", Some("7")), password("kv/app", Some("3"))], ["old true", "Absent"]);
    assert_eq!([password("kv/dir/b", None), password("kv/data/dir/b", None)], ["b false", "b true"]);
    let names = ask(&store, Query::Vault(vault::Query::List { path: "kv/metadata".into() }));
    assert_eq!(names, Answer::Names(["app".to_owned(), "dir/".to_owned()].into()));
}

#[test]
fn nomad_variables_are_listed_without_their_items() {
    let store = store("a.yaml", "nomad_variables: {nomad/jobs/web: {pw: x}, other: {}}");
    let Answer::Variables(list) = ask(&store, nomad(nomad::Item::Variables { prefix: "nomad/j".into() })) else {
        panic!()
    };
    assert_eq!(
        list.iter().map(|it| (&*it.path, &it.items)).collect::<Vec<_>>(),
        [("nomad/jobs/web", &Labels::default())]
    );
}

#[test]
fn a_mistake_is_shown_with_its_place_its_cause_and_the_near_name() {
    assert_eq!(
        fault("d.json", "{\"services\": {\"a\": [\n  {\"address\": \"x\", \"prot\": 1}]}}"),
        "d.json:2:20: unknown field \"prot\"; did you mean \"port\"?\n   2 |   {\"address\": \"x\", \"prot\"\n     |                    ^"
    );
    for (name, text, expected) in [
        ("d.json", "{\n\"keys\": {\"a\": 1,}}", "d.json:2:17: not valid JSON"),
        ("d.json", "{\"keys\": {\"a\": ", "the file ends inside"),
        ("d.json", "{\"keys\": {},\n}", "remove the comma"),
        ("d.json", "// data\n{}", "JSON has no comments"),
        ("d.yaml", "```yaml\nkeys: {}\n```", "Markdown fence"),
        ("d.yaml", "keys:\n  a:\u{a0}1\n  b: 2", "no-break space"),
        ("d.json", "[]", "d.json:1:1: expected a map, but found a list"),
        ("d.json", " \n", "is empty"),
        ("d.yaml", "# nothing", "is empty"),
        ("d.yaml", "keys:\n  ž: [\n", "not valid YAML"),
        ("d.yaml", "keys:\n  a: 1\n  a: 2", "d.yaml:3:3: this name appears twice"),
        ("d.yaml", "keys: {a/b: 1, a: {b: 2}}", "appears twice"),
        ("d.yaml", "keys: {}\n---\nkeys: {}", "one YAML document"),
        ("d.yaml", "version: 2\nlater: 1", "version 2 needs a newer becalm"),
        ("d.yaml", "services: {ž: [{address: x, port: 70000}]}", "d.yaml:1:35: expected a port"),
        ("d.yaml", "services: {a: [{address: x, status: pasing}]}", "did you mean \"passing\"?"),
        ("d.yaml", "services: {a: [{port: 1}]}", "needs an address"),
        ("d.yaml", "services: {a: [{address: x}, {address: x}]}", "the same id"),
    ] {
        assert!(fault(name, text).contains(expected), "{}", fault(name, text));
    }
}

#[test]
fn no_message_quotes_a_secret() {
    for (name, text) in [
        ("d.json", r#"{"secrets": {"a": {"pw": "hunter2" "b": 1}}}"#),
        ("d.json", r#"{"secrets": {"a": "hunter2"}}"#),
        ("d.json", r#"{"secerts": {"a": {"pw": "hunter2"}}}"#),
        ("d.json", r#"{"secrets": {"a": {"pw": "hunter2"}}, "services": {"a": [{"address": "x", "port": "p"}]}}"#),
        ("d.json", r#"{"answers": [{"query": {"vault": {"list": {"path": "a"}}}, "answer": {"secret": "hunter2"}}]}"#),
        ("d.yaml", "secrets:\n  a:\n    pw: *hunter2"),
        ("d.yaml", "secrets:\n  a:\n    pw: !hunter2"),
        ("d.yaml", "secrets:\n  a:\n    pw: !hunter2!x y"),
        ("d.yaml", "nomad_variables:\n  a:\n    pw: [hunter2]"),
    ] {
        assert!(!fault(name, text).contains("hunter2"), "{}", fault(name, text));
    }
}

#[test]
fn deep_nesting_and_alias_blow_up_are_refused() {
    let deep = format!("{{\"keys\": {}{}}}", "[".repeat(100_000), "]".repeat(100_000));
    assert!(fault("d.json", &deep).contains("nested more than"));
    assert!(fault("d.yaml", &format!("keys:\n {}", "- ".repeat(100_000))).contains("nested more than"));
    let levels = |line: fn(usize) -> String| (0..200).map(line).fold("a0: &a0 x\n".to_owned(), |all, line| all + &line);
    let wide = levels(|n| format!("a{0}: &a{0} [*a{n}, *a{n}, *a{n}]\n", n + 1));
    assert!(fault("d.yaml", &wide).contains("aliases expanded"));
    assert!(fault("d.yaml", &levels(|n| format!("a{0}: &a{0} [*a{n}]\n", n + 1))).contains("nested more than"));
    assert!(fault("d.yaml", "keys: &a {b: *a}").contains("inside what it stands for"));
}

#[tokio::test]
async fn an_edit_sends_its_changes_together_and_a_broken_one_sends_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("data.yaml");
    std::fs::write(&path, "keys: {a: 1, b: 1, c: 1}").unwrap();
    let (sink, mut updates) = Sink::channel();
    let mut data = Data::new(&Config { data: Some(path.clone()), ..Config::default() }, sink).unwrap();
    for (id, path) in (0..).zip(["a", "b", "c"]) {
        data.watch(WatchId(id), key(path));
        assert_eq!(updates.try_recv().unwrap(), (WatchId(id), Update::Answer(text("1"))));
    }
    std::fs::write(&path, "keys: {a: 9, b: [").unwrap();
    tokio::time::sleep(Duration::from_millis(200)).await;
    std::fs::write(&path, "keys: {a: 2, b: 1}").unwrap();
    let first = tokio::time::timeout(Duration::from_secs(30), updates.recv()).await.unwrap().unwrap();
    assert_eq!(first, (WatchId(0), Update::Answer(text("2"))));
    assert_eq!(updates.try_recv().unwrap(), (WatchId(2), Update::Answer(Answer::Absent)));
    assert!(updates.try_recv().is_err());
}
