//! An agent that answers from a stream. Each test first shows what the agent does, and then that becalm copes.

use serde_json::json;

use crate::support::becalm::{Becalm, Folder};
use crate::support::consul::ROOT_TOKEN;
use crate::support::streaming::StreamingAgent;

const WEB: &str = r#"service "web" { policy = "read" }"#;
const MY_NODE: &str = r#"node "mine" { policy = "read" }"#;
const NOW: &str = "/v1/health/service/web?index=1&wait=300ms";

/// It has five more queries, as a becalm with only a few reads again after each wait anyway.
fn watching(agent: &StreamingAgent, token: &str, wait: &str) -> Becalm {
    let folder = Folder::new();
    let others = r#"{{ range split "," "a,b,c,d,e" }}{{ $_ := service . }}{{ end }}"#;
    let others = if token == ROOT_TOKEN { others } else { "" };
    folder.write("in.tpl", [others, r#"[{{ range service "web" }}{{ .Node }}:{{ .Port }}{{ end }}]"#].concat());
    let launch = folder.becalm(["watch", "--settle", "0", "--no-damping", "--consul-wait", wait, "-t", "in.tpl:out"]);
    launch.env("CONSUL_HTTP_ADDR", &agent.address).env("CONSUL_HTTP_TOKEN", token).start()
}

fn text(agent: &StreamingAgent, token: &str, target: &str) -> String {
    String::from_utf8(agent.get(token, target).body).unwrap()
}

#[test]
fn changes_come_by_the_stream_whose_replies_know_no_leader() {
    StreamingAgent::each(true, |agent| {
        agent.register("mine", 80);
        let backend = |target: &str| agent.get(ROOT_TOKEN, target).get("x-consul-query-backend").map(str::to_owned);
        assert_eq!(backend(NOW).as_deref(), Some("streaming"));
        assert_eq!(agent.get(ROOT_TOKEN, NOW).get("x-consul-knownleader"), Some("false"));
        for direct in ["/v1/health/service/web", &format!("{NOW}&near=nobody")] {
            assert_ne!(backend(direct).as_deref(), Some("streaming"));
        }
        assert!(text(agent, ROOT_TOKEN, NOW).contains(r#""Address":"","Meta":null"#));

        let before = agent.server_reads();
        let becalm = watching(agent, ROOT_TOKEN, "5m");
        for port in 80..100 {
            agent.register("mine", port);
            becalm.until_file("out", &format!("[mine:{port}]"));
        }
        assert!(agent.server_reads().zip(before).is_none_or(|(after, before)| after - before <= 4));
        assert!(!becalm.stderr().contains("WARN"), "{}", becalm.stderr());
    });
}

#[test]
fn each_restore_of_a_snapshot_is_seen_although_it_wakes_no_streamed_query() {
    StreamingAgent::each(true, |agent| {
        agent.register("mine", 80);
        let (becalm, snapshot) = (watching(agent, ROOT_TOKEN, "2s"), agent.server.snapshot());
        becalm.until_file("out", "[mine:80]");
        for port in [81, 82, 83] {
            agent.register("mine", port);
            becalm.until_file("out", &format!("[mine:{port}]"));
            let index = agent.get(ROOT_TOKEN, NOW).get("x-consul-index").unwrap().to_owned();
            let target = format!("/v1/health/service/web?index={index}&wait=1000ms");
            let waited = std::thread::scope(|scope| {
                scope.spawn(|| agent.server.restore(&snapshot));
                let started = std::time::Instant::now();
                agent.get(ROOT_TOKEN, &target);
                started.elapsed()
            });
            assert!(waited.as_millis() >= 1000);
            becalm.until_file("out", "[mine:80]");
        }
    });
}

#[test]
fn the_old_stream_does_not_overrule_servers_that_were_rebuilt() {
    StreamingAgent::each(true, |agent| {
        (1..=80).for_each(|port| agent.register("mine", port));
        let becalm = watching(agent, ROOT_TOKEN, "2s");
        becalm.until_file("out", "[mine:80]");
        assert!(text(agent, ROOT_TOKEN, NOW).contains(r#""Port":80"#));
        agent.rebuild_server();
        agent.register("mine", 90);
        becalm.until_file("out", "[mine:90]");
        for port in 91..95 {
            agent.register("mine", port);
            becalm.until_file("out", &format!("[mine:{port}]"));
        }
        let log = becalm.stderr();
        assert!(!log.contains("-> 80"), "{log}");
    });
}

#[test]
fn a_token_for_some_nodes_sees_its_last_instance_go_although_a_stream_does_not_say_what_acls_hid() {
    StreamingAgent::each(true, |agent| {
        agent.register("mine", 80);
        agent.register("hidden", 80);
        let token = agent.server.create_token(&format!("{WEB} {MY_NODE}"));
        let becalm = watching(agent, &token, "5m");
        for port in 80..83 {
            agent.register("mine", port);
            becalm.until_file("out", &format!("[mine:{port}]"));
        }
        let streamed = agent.get(&token, NOW);
        assert!(
            streamed.get("x-consul-results-filtered-by-acls").is_none() && !text(agent, &token, NOW).contains("hidden")
        );
        agent.deregister("mine");
        becalm.until_file("out", "[]");
    });
}

#[test]
fn a_lost_right_is_reported_and_keeps_the_file_whether_the_service_has_instances_or_not() {
    StreamingAgent::each(true, |agent| {
        agent.register("hidden", 80);
        for (port, file) in [(None, "[]"), (Some(80), "[mine:80]")] {
            agent.register("mine", 80);
            if port.is_none() {
                agent.deregister("mine");
            }
            let token = agent.server.create_token(&format!("{WEB} {MY_NODE}"));
            let becalm = watching(agent, &token, "1s");
            becalm.until_file("out", file);
            let own = crate::support::servers::Http::new(&agent.server.address).header("X-Consul-Token", &token);
            let policy = own.get("/v1/acl/token/self")["Policies"][0].clone();
            let path = format!("/v1/acl/policy/{}", policy["ID"].as_str().unwrap());
            agent.server.http.put(&path, &json!({"Name": policy["Name"], "Rules": MY_NODE}));
            becalm.until_logged("lacks `service \"web\"");
            assert_eq!(becalm.read("out"), file);
        }
    });
}

#[test]
fn a_deleted_token_is_reported_although_a_stream_gives_an_unknown_one_an_empty_list() {
    StreamingAgent::each(true, |agent| {
        agent.register("mine", 80);
        let unknown = agent.get("b0f1a7c2-0000-4000-8000-00000000dead", "/v1/health/service/web?index=5&wait=100ms");
        assert_eq!((unknown.status, unknown.body.trim_ascii()), (200, &b"[]"[..]));
        let token = agent.server.create_token(&format!("{WEB} {MY_NODE}"));
        let becalm = watching(agent, &token, "1s");
        becalm.until_file("out", "[mine:80]");
        agent.server.revoke_token(&token);
        becalm.until_logged("ACL not found");
        assert_eq!(becalm.read("out"), "[mine:80]");
    });
}

#[test]
fn changes_come_with_no_warning_when_the_servers_have_streaming_off() {
    StreamingAgent::each(false, |agent| {
        agent.register("mine", 80);
        let failed = agent.get(ROOT_TOKEN, "/v1/health/service/web?index=1&wait=30000ms");
        let said = String::from_utf8_lossy(&failed.body);
        assert!(failed.status == 500 && said.starts_with("unknown service subscribe."), "{} {said}", failed.status);
        let becalm = watching(agent, ROOT_TOKEN, "5m");
        for port in 80..85 {
            agent.register("mine", port);
            becalm.until_file("out", &format!("[mine:{port}]"));
        }
        assert!(!becalm.stderr().contains("WARN"), "{}", becalm.stderr());
    });
}
