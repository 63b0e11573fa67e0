//! `--listen`, `status` and `why`.

use std::io::Write;
use std::net::TcpStream;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::becalm::{Becalm, Folder};
use crate::support::servers::{Http, free_port};

const ENV: &str = "WEB={{ service('web') | map(attribute='endpoint') | join(',') }}\n";

fn data(web: Value, password: &str) -> String {
    json!({"services": {"web": web}, "secrets": {"kv/app": {"password": password}}}).to_string()
}

fn web(port: u16, status: &str) -> Value {
    json!([{"id": "web-1", "address": "10.0.0.1", "port": port, "status": status}])
}

fn start(folder: &Folder, listen: &str, more: &[&str]) -> Becalm {
    let common =
        ["run", "--data", "data.json", "--listen", listen, "-e", "app.env.j2", "--settle", "0", "--fall", "1h"];
    folder.becalm(common).args(more).recorder().start()
}

fn ask(folder: &Folder, words: &[&str]) -> String {
    folder.becalm(words).args(["--listen", "./status.sock"]).finish().expect_status(0).stdout
}

#[test]
fn status_and_why_tell_what_is_held_what_was_absorbed_and_what_caused_a_restart() {
    let folder = Folder::new();
    folder.write("app.env.j2", ENV).write("up.conf.j2", "top\n{{ service('web')[0].port }}\n");
    folder.write("data.json", data(web(80, "passing"), ""));
    let mut becalm = start(&folder, "./status.sock", &["-t", "up.conf.j2:up.conf"]);
    becalm.until_starts(1);

    folder.replace("data.json", data(web(80, "critical"), ""));
    becalm.until_logged("web-1 is critical");
    let status: Value = serde_json::from_str(&ask(&folder, &["status", "--json"])).unwrap();
    let service = status["queries"].as_array().unwrap().iter().find(|query| query["query"] == "service web").unwrap();
    assert_eq!((&service["state"], &service["held"][0]["reason"]), (&json!("fresh"), &json!("falling")));
    assert!((3000.0..=3600.0).contains(&service["held"][0]["seconds_left"].as_f64().unwrap()));
    assert_eq!((&status["task"]["generation"], &status["targets"][0]["generation"]), (&json!(1), &json!(1)));
    assert!(ask(&folder, &["status"]).contains("web-1 is failing: kept in for "));

    folder.replace("data.json", data(web(81, "passing"), ""));
    becalm.until_starts(2);
    let why = folder.becalm(["why", "2"]).finish().expect_status(0).stdout;
    let chain = [
        "web-1 passes again",
        "web-1: port 80 -> 81",
        "WEB: \"10.0.0.1:80\" -> \"10.0.0.1:81\"",
        "-80",
        "+81",
        "restart",
    ];
    let places: Vec<_> =
        chain.iter().map(|part| why.find(part).unwrap_or_else(|| panic!("{part} in:\n{why}"))).collect();
    assert!(places.is_sorted() && !why.contains("generation 1"), "{why}");

    let unknown = folder.becalm(["why", "9", "--listen", "./status.sock"]).finish().expect_status(1);
    assert!(unknown.stderr.contains("generation 9 is not among"), "{}", unknown.stderr);
    assert_eq!(becalm.stop(), 0);
    assert!(!folder.exists("status.sock"));
}

#[test]
fn why_masks_secrets_and_all_that_is_made_from_them() {
    let folder = Folder::new();
    let derived = "{% set word = secret('kv/app').password %}A={{ word }}\nB={{ word | upper }}\n";
    folder.write("app.env.j2", derived).write("data.json", data(json!([]), "first-hush"));
    folder.write("second.j2", "{{ file('copy.conf') }}");
    let more = ["--on-change", "none", "-t", "app.env.j2:copy.conf", "-t", "second.j2:second.conf"];
    let becalm = start(&folder, "./status.sock", &more);
    becalm.until_starts(1);
    folder.replace("data.json", data(json!([]), "second-hush"));
    becalm.until_starts(2);
    becalm.until("the second file", || folder.read("second.conf").contains("second-hush"));
    let said = [&["why"][..], &["why", "--json"], &["status"], &["status", "--json"]].map(|words| ask(&folder, words));
    assert!(said[0].contains("secret kv/app: password changed") && said[0].contains("B: *** -> ***"), "{}", said[0]);
    assert!(!said.concat().to_lowercase().contains("hush"), "{said:?}");
}

#[test]
fn readiness_and_metrics_follow_the_first_generation() {
    let (folder, port) = (Folder::new(), free_port().to_string());
    folder.write("app.env.j2", "A={{ key('value') }}\n").write("data.json", "{}");
    let becalm = start(&folder, &port, &[]);
    let http = Http::new(&format!("127.0.0.1:{port}"));
    becalm
        .until("the absent key in the metrics", || http.answers("/metrics", "{server=\"consul\",state=\"absent\"} 1"));
    let code = |method: &str, path: &str| http.send(method, path, b"").unwrap().0;
    assert_eq!(
        [code("GET", "/healthz"), code("GET", "/readyz"), code("GET", "/x"), code("POST", "/status")],
        [200, 503, 404, 405]
    );

    // Clients that say nothing, or nonsense, hold up no other.
    let mut idle: Vec<_> = (0..5).map(|_| TcpStream::connect(format!("127.0.0.1:{port}")).unwrap()).collect();
    idle[0].write_all(b"\x00\xff nonsense\r\n\r\n").unwrap();
    folder.set_value("1");
    becalm.until("readiness", || code("GET", "/readyz") == 200);
    let metrics = String::from_utf8(http.bytes("GET", "/metrics", b"")).unwrap();
    for line in ["becalm_ready 1.0", "becalm_generation{target=\"task\"} 1.0", "becalm_task_starts_total 1", "# EOF"] {
        assert!(metrics.lines().any(|found| found == line), "{line} in:\n{metrics}");
    }
    let docs = include_str!("../../docs/reference/status.md");
    for name in metrics.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()) {
        assert!(
            docs.contains(&format!("`{name}`")) || docs.contains(&format!("`{name}_total`")),
            "{name} is not documented"
        );
    }
}

#[test]
fn a_refused_reload_or_data_file_shows_until_it_is_mended() {
    let (folder, port) = (Folder::new(), free_port().to_string());
    folder.write("app.env.j2", ENV).write("data.json", "{}").write("c.hcl", "");
    let becalm = start(&folder, &port, &["-c", "c.hcl", "--reload-signal", "HUP"]);
    let http = Http::new(&format!("127.0.0.1:{port}"));
    let until_refused = |file: &str, value: u8| {
        let line = format!("becalm_edit_refused{{file=\"{file}\"}} {value}");
        becalm.until(&line, || http.answers("/metrics", &line));
    };
    let status = || folder.becalm(["status"]).finish().expect_status(0).stdout;
    becalm.until_starts(1);

    folder.replace("data.json", r#"{"secrets": {"kv/app": {"password": "hush" "#);
    until_refused("data", 1);
    until_refused("config", 0);
    assert!(http.answers("/metrics", "becalm_errors_total{topic=\"config\"} 0"));
    folder.replace("c.hcl", "consul { token = \"hush\"");
    becalm.signal(Signal::SIGHUP);
    until_refused("config", 1);
    assert!(http.answers("/metrics", "becalm_errors_total{topic=\"config\"} 1"));
    let shown = status();
    assert!(shown.contains("data.json:1:") && shown.contains("c.hcl:1:") && !shown.contains("hush"), "{shown}");

    folder.replace("data.json", "{}").replace("c.hcl", "");
    becalm.signal(Signal::SIGHUP);
    ["data", "config"].into_iter().for_each(|file| until_refused(file, 0));
    assert!(!status().contains("refused"));
}

#[test]
fn a_socket_is_taken_over_from_a_dead_becalm_but_not_from_a_live_one() {
    let folder = Folder::new();
    folder.write("app.env.j2", ENV).write("data.json", "{}");
    let mut first = start(&folder, "./status.sock", &[]);
    first.until_starts(1);
    assert_eq!(start(&folder, "./status.sock", &[]).wait(), 1);
    first.kill();
    let nobody = folder.becalm(["status", "--listen", "./status.sock"]).finish().expect_status(1);
    assert!(nobody.stderr.contains("no becalm answers at"), "{}", nobody.stderr);
    let second = start(&folder, "./status.sock", &[]);
    second.until_starts(2);
    assert!(ask(&folder, &["status"]).contains("target task: generation 1"));
}
