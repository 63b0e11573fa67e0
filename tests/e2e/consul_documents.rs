//! Nodes, datacenters and Connect from a real Consul, and from a fake what only later or Enterprise editions have.

use serde_json::json;

use crate::support::becalm::{Becalm, Folder};
use crate::support::consul::{Consul, Options};
use crate::support::proxy::Proxy;

fn watching(address: &str, template: &str, flags: &[&str]) -> Becalm {
    let folder = Folder::new();
    folder.write("in.tpl", template);
    let launch = folder.becalm(["watch", "--settle", "0", "--no-damping", "-t", "in.tpl:out"]);
    launch.args(flags).env("CONSUL_HTTP_ADDR", address).start()
}

#[test]
fn a_node_and_the_agents_own_are_followed() {
    let Some(consul) = Consul::start() else { return };
    let template = r#"{{ with node }}{{ .Node.Node }}:{{ range .Services }}{{ .ID }} {{ end }}{{ end }}
        {{- with node "far" }}{{ with .Node }}{{ .Address }}{{ end }}{{ end }}"#;
    let becalm = watching(&consul.address, template, &[]);
    becalm.until_file("out", "dev:consul ");
    consul.register("web", "web-1", "", 80, None);
    consul.http.put("/v1/catalog/register", &json!({"Node": "far", "Address": "10.0.0.9"}));
    becalm.until_file("out", "dev:consul web-1 10.0.0.9");
}

#[test]
fn datacenters_are_sorted_and_a_failing_one_can_be_left_out() {
    let config = json!({"datacenter": "west"});
    let Some(west) = Consul::with(Options { config, ..Options::default() }) else { return };
    let config = json!({"datacenter": "east", "retry_join_wan": [west.serf_addresses[1]]});
    let Some(mut east) = Consul::with(Options { config, ..Options::default() }) else { return };
    east.daemon.until("the datacenters to meet", || west.http.answers("/v1/catalog/nodes?dc=east", "dev"));
    let template = "{{ datacenters }} {{ datacenters true }}";
    watching(&west.address, template, &[]).until_file("out", "[east west] [east west]");
    east.daemon.kill();
    watching(&west.address, template, &[]).until_file("out", "[east west] [west]");
}

#[test]
fn connect_endpoints_roots_and_a_leaf_are_read() {
    let Some(consul) = Consul::start() else { return };
    consul.register_json(json!({"Name": "web", "ID": "native", "Port": 80, "Connect": {"Native": true}}), None);
    consul.register("web", "plain", "", 81, None);
    let template = r#"{{ range connect "web" }}{{ .ID }}{{ end }} {{ range caRoots }}{{ .Active }}{{ end }}
        {{- with caLeaf "web" }} {{ .Service }} {{ .PrivateKeyPEM | regexMatch "PRIVATE KEY" }}{{ end }}"#;
    let becalm = watching(&consul.address, template, &["--log-level", "debug"]);
    becalm.until_file("out", "native true web true");
    assert!(!becalm.stderr().contains("BEGIN"));
}

#[test]
fn peerings_partitions_and_their_services_are_read_in_order() {
    let server = Proxy::fake(|request, answer| {
        let body = match request.target.as_str() {
            "/v1/peerings" | "/v1/partitions" => json!([{"Name": "b"}, {"Name": "a"}]),
            "/v1/exported-services?partition=p" => json!([{"Service": "d"}, {"Service": "c"}]),
            "/v1/imported-services?partition=p" => json!({"Partition": "p", "ImportedServices": [{"Service": "e"}]}),
            _ => json!(null),
        };
        answer.set(200, body);
    });
    let template = r#"{{ range peerings }}{{ .Name }}{{ end }} {{ range partitions }}{{ .Name }}{{ end }}
        {{- range exportedServices "p" }} {{ .Service }}{{ end }}{{ range importedServices "p" }} {{ .Service }}{{ end }}
        {{- range exportedServices "none" }}?{{ end }}"#;
    watching(&server.address, template, &[]).until_file("out", "ab ab c d e");
}

#[test]
fn a_querys_scope_is_sent_and_its_namespace_wins_over_the_default() {
    let server = Proxy::fake(|request, answer| {
        if request.target.contains("/acl/") {
            answer.set(401, "ACL support disabled");
        } else if !request.is_blocking() {
            answer.set(200, "[]").header("x-consul-index", "7");
        }
    });
    let template = r#"{{ service "a?peer=x&partition=p" }}{{ service "b?ns=own&sameness-group=g@dc2" }}{{ nodes }}"#;
    watching(&server.address, template, &["--consul-namespace", "usual"]).until_file("out", "[][][]");
    let requests = server.requests().into_iter().filter(|request| !request.is_blocking());
    let mut targets: Vec<_> = requests.map(|request| request.target).collect();
    targets.retain(|target| !target.contains("/acl/"));
    targets.sort();
    let wanted = [
        "/v1/catalog/nodes?stale",
        "/v1/health/service/a?ns=usual&partition=p&peer=x&stale",
        "/v1/health/service/b?dc=dc2&ns=own&sameness-group=g&stale",
    ];
    assert_eq!(targets, wanted);
}

#[test]
fn a_heartbeat_of_a_peering_changes_no_file_and_a_service_with_several_ports_has_its_default() {
    let beats = std::sync::atomic::AtomicUsize::new(10);
    let server = Proxy::fake(move |request, answer| {
        let beat = format!("2027-01-01T00:00:{}Z", beats.fetch_add(1, std::sync::atomic::Ordering::Relaxed));
        let ports = json!([{"Name": "admin", "Port": 9}, {"Name": "http", "Port": 80, "Default": true}]);
        let body = match request.target.contains("peerings") {
            true => json!([{"Name": "far", "StreamStatus": {"LastHeartbeat": beat}}]),
            false => json!([{"Node": {"Node": "n"}, "Service": {"ID": "a", "Service": "web", "Ports": ports}}]),
        };
        if !request.is_blocking() {
            answer.set(200, body).header("x-consul-index", "1");
        }
    });
    let folder = Folder::new();
    folder.write("a.tpl", "{{ peerings | toJSON }}");
    folder.write("b.j2", "{% set web = service('web')[0] %}{{ web.port }} {{ web.ports.admin }}");
    let launch = folder.becalm(["watch", "--settle", "0", "-t", "a.tpl:a", "-t", "b.j2:b"]);
    let becalm = launch.env("CONSUL_HTTP_ADDR", &server.address).start();
    becalm.until_file("b", "80 9");
    for _ in 0..2 {
        let reads = || server.requests().iter().filter(|request| request.target.contains("peerings")).count();
        let before = reads();
        folder.becalm(["refresh", "peerings"]).finish().expect_status(0);
        becalm.until("another read", || reads() > before);
    }
    assert!(becalm.read("a").contains("2027-01-01T00:00:1") && !becalm.stderr().contains("generation 2"));
}

#[test]
fn a_name_from_the_store_cannot_lead_to_another_path() {
    let Some(consul) = Consul::start() else { return };
    consul.put_key("private", "hidden");
    consul.put_key("name", "../private");
    let becalm = watching(&consul.address, r#"{{ key (print "public/" (key "name")) }}"#, &[]);
    becalm.until_logged("a path may not hold");
    assert!(!becalm.exists("out"));
}
