//! `--data` and `snapshot`.

use std::fs;

use serde_json::json;

use crate::support::becalm::{Finished, Folder, until};
use crate::support::consul::Consul;

const YAML: &str = "\
services:
  redis:
    - {id: redis-1, address: 10.0.0.1, port: 6379, tags: [primary]}
    - {id: redis-2, address: 10.0.0.2, port: 6379, status: critical}
    - {id: redis-3, address: '::1', port: 6380, node: n2}
keys:
  app: {level: debug, release: 1.10}
nomad_services:
  web: [{address: 10.0.0.3, port: 8080}]
nomad_variables:
  nomad/jobs/web: {api_key: abc123}
secrets:
  secret/data/app: {password: hunter2}
datacenters:
  west: {keys: {app/level: info}}
";

const JINJA: &str = "\
{{ service('redis') | map(attribute='endpoint') | join(',') }} {{ service('redis', tag='primary')[0].id }}
{{ key('app/release') }} {{ key('app/level', dc='west') }} {{ key('none', default='-') }}
{{ nomad_service('web')[0].endpoint }} {{ nomad_var('nomad/jobs/web').api_key }} {{ secret('secret/app').password }}
";

const GO: &str = r#"{{ range service "redis|any" }}{{ .ID }}={{ .Status }} {{ end }}{{ range nodes }}{{ .Node }} {{ end }}{{ datacenters }}
{{ range ls "app" }}{{ .Key }}={{ .Value }} {{ end }}{{ key "app/level@west" }} {{ range services }}{{ .Name }}{{ end }}
{{ range nomadService "web" }}{{ .Port }}{{ end }} {{ with nomadVar "nomad/jobs/web" }}{{ .api_key }}{{ end }} {{ with secret "secret/data/app" }}{{ .Data.data.password }}{{ end }} {{ secrets "secret/metadata/" }}
"#;

const RENDERED: &str = "\
10.0.0.1:6379,[::1]:6380 redis-1
1.10 info -
10.0.0.3:8080 abc123 hunter2
redis-1=passing redis-2=critical redis-3=passing local n2 [dc1 west]
level=debug release=1.10 info redis
8080 abc123 hunter2 [app]
";

fn folder() -> Folder {
    let folder = Folder::new();
    folder.write("data.yaml", YAML).write("a.j2", JINJA).write("b.ctmpl", GO);
    folder
}

fn with_data(folder: &Folder, mode: &[&str], data: &str) -> Finished {
    folder.becalm(mode).args(["-t", "a.j2", "-t", "b.ctmpl", "--data", data]).finish()
}

#[test]
fn one_file_answers_for_all_three_servers_in_both_syntaxes() {
    assert_eq!(with_data(&folder(), &["render"], "data.yaml").expect_status(0).stdout, RENDERED);
}

#[test]
fn a_snapshot_renders_the_same_bytes_and_masks_secrets_unless_asked() {
    let folder = folder();
    folder.write("full.json", with_data(&folder, &["snapshot", "--with-secrets"], "data.yaml").expect_status(0).stdout);
    assert_eq!(with_data(&folder, &["render"], "full.json").expect_status(0).stdout, RENDERED);
    folder.write("masked.json", with_data(&folder, &["snapshot"], "data.yaml").expect_status(0).stdout);
    let masked = RENDERED.replace("hunter2", "********").replace("abc123", "********");
    assert_eq!(with_data(&folder, &["render"], "masked.json").expect_status(0).stdout, masked);
}

#[test]
fn a_snapshot_of_a_real_consul_renders_the_same_bytes() {
    let Some(consul) = Consul::start() else { return };
    let web = |id, tag| json!({"Name": "web", "ID": id, "Port": 80, "Tags": [tag], "Meta": {"v": "1"}, "Weights": {"Passing": 3, "Warning": 1}});
    consul.register_json(web("web-1", "blue"), Some("passing"));
    consul.register_json(web("web-2", "green"), Some("critical"));
    consul.put_key("app/text?flags=7", "ž\r\n");
    consul.put_key("app/folder/", "");
    consul.put_key("app/binary", [0xff, 0]);
    let folder = Folder::new();
    folder.write(
        "in.ctmpl",
        r#"{{ service "blue.web" | toJSON }} {{ service "web@dc1|critical" | toJSON }} {{ service "web~dev" | toJSON }}
{{ services | toJSON }} {{ nodes | toJSON }} {{ node | toJSON }} {{ datacenters }} {{ keyExists "none" }}
{{ tree "app" | toJSON }} {{ key "app/binary" | base64Encode }}"#,
    );
    let live = |mode| {
        folder
            .becalm([mode, "-t", "in.ctmpl"])
            .env("CONSUL_HTTP_ADDR", &consul.address)
            .finish()
            .expect_status(0)
            .stdout
    };
    // The agent passes registrations on to the catalog in its own time, so both are taken until they are of one moment.
    let mut rendered = String::new();
    until("the catalog to hold still", || {
        rendered = live("render");
        folder.write("data.json", live("snapshot"));
        rendered.contains("web-2") && rendered == live("render")
    });
    let offline = folder.becalm(["render", "-t", "in.ctmpl", "--data", "data.json"]).finish().expect_status(0);
    assert_eq!(offline.stdout, rendered, "{}", folder.read("data.json"));
    assert_eq!(
        serde_json::from_str::<serde_json::Value>(&folder.read("data.json")).unwrap()["services"]["web"][0]["id"],
        "web-1"
    );
}

#[test]
fn a_broken_file_at_start_exits_2_and_shows_the_mistake() {
    let folder = folder();
    folder.write("data.yaml", YAML.replace("port: 6380", "prot: 6380"));
    let stderr = with_data(&folder, &["render"], "data.yaml").expect_status(2).stderr;
    assert!(stderr.contains("data.yaml:5:37: unknown field \"prot\"; did you mean \"port\"?"), "{stderr}");
    assert!(
        with_data(&folder, &["render"], "none.json").expect_status(2).stderr.contains("none.json: no such data file")
    );
}

#[test]
fn a_file_that_breaks_or_vanishes_later_is_logged_once_and_keeps_the_task() {
    let folder = Folder::new();
    folder.write("env.j2", "VALUE={{ key('value', default='none') }}").set_value("one");
    let mut becalm = folder.becalm(["run", "--data", "data.json", "-e", "env.j2", "--settle", "0"]).recorder().start();
    becalm.until_starts(1);
    folder.write("data.json", r#"{"keys": {"#);
    becalm.until_logged("not valid JSON");
    fs::remove_file(folder.path("data.json")).unwrap();
    becalm.until_logged("no such data file");
    folder.set_value("two");
    becalm.until_starts(2);
    assert_eq!(becalm.stop(), 0);
    assert_eq!(becalm.saw("VALUE"), ["one", "two"]);
    assert_eq!(becalm.stderr().matches("keeping the last good data").count(), 2, "{}", becalm.stderr());
}
