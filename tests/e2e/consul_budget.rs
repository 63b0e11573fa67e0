//! More queries than connections.

use std::fs;

use serde_json::{Value, json};

use crate::consul::watching;
use crate::support::becalm::{Becalm, Launch};
use crate::support::consul::{Consul, Options};

const FLEET: &str = "{% for name in services() %}{% for each in service(name.name) if name.name != 'consul' %}\
                     {{ each.id }}@{{ each.endpoint }}\n{% endfor %}{% endfor %}";

fn capped(cap: u32) -> Options {
    Options { config: json!({"limits": {"http_max_conns_per_client": cap}}), ..Options::default() }
}

/// With so long a wait, a change that nothing reports is not swept up within a test either.
fn patient(address: &str, template: &str) -> Launch {
    watching(address, template).args(["--no-damping", "--consul-wait", "10m"])
}

fn keys_template(count: usize) -> String {
    format!("{{% for n in range({count}) %}}{{{{ key('app/' ~ n, default='-') }}}} {{% endfor %}}")
}

fn put_numbers(consul: &Consul, count: usize) -> Vec<String> {
    consul.put_keys((0..count).map(|n| (format!("app/{n}"), n.to_string())));
    (0..count).map(|n| n.to_string()).collect()
}

#[track_caller]
fn until_values(becalm: &Becalm, values: &[String]) {
    let text = values.join(" ") + " ";
    becalm.until("every key to be right", || becalm.read("out") == text);
}

fn name(number: usize) -> String {
    format!("s{number:04}")
}

fn node(name: &str, address: &str) -> Value {
    json!({"Node": {"Verb": "set", "Node": {"Node": name, "Address": address}}})
}

/// The last service has a node to itself.
fn node_of(number: usize) -> &'static str {
    if number == 999 { "lone" } else { "shared" }
}

fn service(number: usize, port: u16) -> Value {
    let service = json!({"ID": name(number), "Service": name(number), "Port": port});
    json!({"Service": {"Verb": "set", "Node": node_of(number), "Service": service}})
}

fn check(number: usize, status: &str) -> Value {
    let check = json!({"Node": node_of(number), "CheckID": name(number), "ServiceID": name(number), "Status": status});
    json!({"Check": {"Verb": "set", "Check": check}})
}

fn register_fleet(consul: &Consul, count: usize) {
    consul.apply([node("shared", "10.0.0.1"), node("lone", "10.0.0.2")]);
    consul.apply((0..count).flat_map(|number| [service(number, 80), check(number, "passing")]));
}

#[track_caller]
fn until_line(becalm: &Becalm, text: &str, present: bool) {
    becalm.until(&format!("{text} to be present: {present}"), || becalm.read("out").contains(text) == present);
}

/// How many of its sockets are connected to the address.
fn connections(becalm: &Becalm, address: &str) -> usize {
    let port = format!(":{:04X}", address.rsplit(':').next().unwrap().parse::<u16>().unwrap());
    let links =
        fs::read_dir(format!("/proc/{}/fd", becalm.pid())).unwrap().flatten().flat_map(|fd| fs::read_link(fd.path()));
    let own: Vec<_> = links.map(|link| link.display().to_string()).collect();
    let table = fs::read_to_string("/proc/net/tcp").unwrap();
    let rows = table.lines().map(|row| row.split_whitespace().collect::<Vec<_>>());
    let sockets = rows.filter(|row| row[2].ends_with(&port)).map(|row| format!("socket:[{}]", row[9]));
    sockets.filter(|socket| own.contains(socket)).collect::<std::collections::BTreeSet<_>>().len()
}

#[test]
fn a_thousand_services_stay_right_on_a_stock_server() {
    let Some(consul) = Consul::start() else { return };
    register_fleet(&consul, 1000);
    let becalm = patient(&consul.address, FLEET).start();
    becalm.until("the whole fleet", || becalm.lines("out").len() == 1000);
    for (change, text, present) in [
        (check(900, "critical"), "s0900@", false),
        (check(901, "warning"), "s0901@", false),
        (check(900, "passing"), "s0900@", true),
        (service(902, 81), "s0902@10.0.0.1:81", true),
        (node("lone", "10.0.0.3"), "s0999@10.0.0.3:80", true),
        (
            json!({"Check": {"Verb": "set", "Check": {"Node": "lone", "CheckID": "disk", "Status": "critical"}}}),
            "s0999@",
            false,
        ),
        (service(1000, 80), "s1000@", true),
    ] {
        consul.apply([change]);
        until_line(&becalm, text, present);
        assert!(connections(&becalm, &consul.address) <= 128);
    }
    assert!(!becalm.stderr().contains("WARN"), "{}", becalm.stderr());
}

#[test]
fn five_thousand_keys_stay_right_on_a_stock_server() {
    let Some(consul) = Consul::start() else { return };
    let mut values = put_numbers(&consul, 4999);
    values.push("-".into());
    let becalm = patient(&consul.address, &keys_template(5000)).start();
    until_values(&becalm, &values);
    for (number, value) in [(4000, "changed"), (4999, "new"), (3000, "-")] {
        let path = format!("app/{number}");
        if value == "-" {
            consul.delete_key(&path)
        } else {
            consul.put_key(&path, value)
        }
        values[number] = value.into();
        until_values(&becalm, &values);
    }
    assert!(connections(&becalm, &consul.address) <= 128);
}

#[test]
fn a_denied_key_among_many_is_still_a_refusal_and_a_denied_listing_stops_nothing() {
    let config = json!({"acl": {"enabled": true, "default_policy": "deny", "enable_key_list_policy": true,
                                "tokens": {"master": crate::support::consul::ROOT_TOKEN, "agent": crate::support::consul::ROOT_TOKEN}}});
    let Some(consul) = Consul::with(Options { acl: true, config, ..Options::default() }) else { return };
    let mut values = put_numbers(&consul, 40);
    let start = |rules: &str| {
        let launch = patient(&consul.address, &keys_template(40)).args(["--max-connections", "8"]);
        launch.env("CONSUL_HTTP_TOKEN", consul.create_token(rules)).start()
    };
    let one_denied = start(r#"key_prefix "app/" { policy = "list" } key "app/33" { policy = "deny" }"#);
    let no_listing = start(r#"key_prefix "app/" { policy = "read" }"#);
    until_values(&no_listing, &values);
    values[39] = "changed".into();
    consul.put_key("app/39", "changed");
    until_values(&no_listing, &values);
    one_denied.until_logged("app/33: 403");
    assert!(!one_denied.exists("out"));
}

#[test]
fn a_server_with_a_low_cap_is_followed_within_it() {
    let Some(consul) = Consul::with(capped(12)) else { return };
    register_fleet(&consul, 150);
    let becalm = patient(&consul.address, FLEET).start();
    becalm.until("the whole fleet", || becalm.lines("out").len() == 150);
    for number in [0, 70, 149] {
        consul.apply([check(number, "critical")]);
        until_line(&becalm, &name(number), false);
    }
}

#[test]
fn changes_still_arrive_when_neighbours_take_every_free_connection() {
    let Some(consul) = Consul::with(capped(30)) else { return };
    let mut values = put_numbers(&consul, 60);
    let becalm = patient(&consul.address, &keys_template(60)).args(["--max-connections", "16"]).start();
    until_values(&becalm, &values);
    // Longer than an ordinary idle connection is kept.
    std::thread::sleep(std::time::Duration::from_secs(7));
    let _neighbours: Vec<_> = (0..30).map(|_| std::net::TcpStream::connect(&consul.address)).collect();
    values.iter_mut().for_each(|value| value.push('x'));
    consul.put_keys(values.iter().enumerate().skip(50).map(|(n, value)| (format!("app/{n}"), value.clone())));
    let changed = values[50..].join(" ") + " ";
    becalm.until("the last keys to change", || becalm.read("out").ends_with(&changed));
}

#[test]
fn one_connection_is_enough() {
    let Some(consul) = Consul::start() else { return };
    let mut values = put_numbers(&consul, 30);
    let becalm = patient(&consul.address, &keys_template(30)).args(["--max-connections", "1"]).start();
    until_values(&becalm, &values);
    values[7] = "changed".into();
    consul.put_key("app/7", "changed");
    until_values(&becalm, &values);
    assert!(connections(&becalm, &consul.address) <= 1);
}

#[test]
fn ten_quick_restarts_do_not_lock_the_next_start_out() {
    let Some(consul) = Consul::start() else { return };
    let mut values = put_numbers(&consul, 150);
    for round in 0..11 {
        let becalm = patient(&consul.address, &keys_template(150)).start();
        until_values(&becalm, &values);
        if round % 4 == 0 {
            becalm.until("many blocking queries", || connections(&becalm, &consul.address) > 50);
        }
        values[round] = "changed".into();
        consul.put_key(&format!("app/{round}"), "changed");
        until_values(&becalm, &values);
    }
}

#[test]
fn over_tls_hundreds_of_watches_share_a_few_connections() {
    let Some(consul) = Consul::with(Options { tls: true, ..capped(8) }) else { return };
    let mut values = put_numbers(&consul, 600);
    let launch = patient(&format!("https://{}", consul.https_address), &keys_template(600));
    let becalm = launch.env("CONSUL_CACERT", consul.path("ca.pem")).start();
    until_values(&becalm, &values);
    becalm.until("a blocking query for each key", || connections(&becalm, &consul.https_address) >= 3);
    values.iter_mut().for_each(|value| value.push('x'));
    consul.put_keys(values.iter().enumerate().map(|(n, value)| (format!("app/{n}"), value.clone())));
    until_values(&becalm, &values);
    assert!(connections(&becalm, &consul.https_address) <= 4);
}

#[test]
fn many_watches_all_recover_from_a_restart_of_the_server() {
    let Some(mut consul) = Consul::start() else { return };
    let values = put_numbers(&consul, 400);
    let becalm = patient(&consul.address, &keys_template(400)).start();
    until_values(&becalm, &values);
    consul.restart();
    consul.put_keys((0..400).map(|n| (format!("app/{n}"), "back".to_owned())));
    until_values(&becalm, &vec!["back".to_owned(); 400]);
}
