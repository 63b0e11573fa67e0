//! More queries than connections.

use std::fs;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::consul::watching;
use crate::support::becalm::{Becalm, Folder, Launch, PROGRAM};
use crate::support::consul::{Consul, Options};
use crate::support::proxy::Proxy;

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
pub fn connections(becalm: &Becalm, address: &str) -> usize {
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
fn services_that_fit_under_the_cap_each_get_a_connection_until_there_are_too_many() {
    let Some(consul) = Consul::start() else { return };
    register_fleet(&consul, 150);
    let becalm = patient(&consul.address, FLEET).start();
    becalm.until("the whole fleet", || becalm.lines("out").len() == 150);
    consul.apply([service(149, 81)]);
    until_line(&becalm, "s0149@10.0.0.1:81", true);
    becalm.until("a connection for each", || connections(&becalm, &consul.address) > 150);

    consul.apply((150..300).flat_map(|number| [service(number, 80), check(number, "passing")]));
    becalm.until("the larger fleet", || becalm.lines("out").len() == 300);
    consul.apply([service(299, 81)]);
    until_line(&becalm, "s0299@10.0.0.1:81", true);
    becalm.until("the usual budget", || connections(&becalm, &consul.address) <= 128);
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

#[test]
fn a_low_limit_of_open_files_leaves_room_to_restart_the_task() {
    let Some(consul) = Consul::start() else { return };
    put_numbers(&consul, 150);
    let folder = Folder::new();
    folder.write("e.j2", format!("ALL='{}'", keys_template(150)));
    let launch = folder.program("/bin/sh", ["-c", r#"ulimit -n 128; exec "$@""#, "sh", PROGRAM, "run", "-e", "e.j2"]);
    let becalm = launch.args(["--settle", "0"]).env("CONSUL_HTTP_ADDR", &consul.address).recorder().start();
    becalm.until_starts(1);
    becalm.until("its blocking queries", || connections(&becalm, &consul.address) > 16);
    consul.put_key("app/149", "changed");
    becalm.until_starts(2);
    assert!(connections(&becalm, &consul.address) <= 64 && !becalm.stderr().contains("WARN"), "{}", becalm.stderr());
}

#[test]
fn a_young_process_does_not_repeat_short_queries_for_idle_keys_and_misses_no_change() {
    let Some(consul) = Consul::start() else { return };
    consul.put_key("app/tombstone", "");
    consul.delete_key("app/tombstone");
    let mut values = put_numbers(&consul, 100);
    let proxy = Proxy::to(&consul.address);
    let [edited, emptied] = [&proxy.address, &consul.address].map(|address| patient(address, &keys_template(100)));
    let becalm = edited.start();
    until_values(&becalm, &values);
    let listings = || proxy.requests().iter().filter(|request| request.target.contains("?keys")).count();
    becalm.until("the coarse watch to be repeated", || listings() >= 4);
    assert!(proxy.requests().len() < 120, "{} requests", proxy.requests().len());
    values[99] = "changed".into();
    consul.put_key("app/99", "changed");
    until_values(&becalm, &values);
    drop(becalm);

    let becalm = emptied.start();
    until_values(&becalm, &values);
    consul.delete_key("ap?recurse");
    until_values(&becalm, &vec!["-".to_owned(); 100]);
}

#[test]
fn one_transaction_costs_one_restart_and_a_full_read_of_only_the_services_in_it() {
    let Some(consul) = Consul::start() else { return };
    register_fleet(&consul, 60);
    let (proxy, folder) = (Proxy::to(&consul.address), Folder::new());
    folder.write("e.j2", "PORTS={% for n in range(60) %}{{ service('s%04d' | format(n))[0].port }},{% endfor %}");
    let flags = ["run", "-e", "e.j2", "--max-connections", "24", "--consul-wait", "10m"];
    let mut becalm = folder.becalm(flags).env("CONSUL_HTTP_ADDR", &proxy.address).recorder().start();
    let count = |text: &str| proxy.requests().iter().filter(|request| request.target.contains(text)).count();
    becalm.until_starts(1);
    // Any registration sets off a sweep. The next is then not due for longer than the settle window.
    consul.apply([service(60, 80)]);
    becalm.until("a sweep", || count("tag=") >= 40);
    consul.apply((0..60).step_by(2).map(|number| service(number, 81)));
    becalm.until("the new ports", || becalm.saw("PORTS").contains(&"81,80,".repeat(30)));
    assert_eq!((becalm.stop(), becalm.saw("PORTS").len()), (0, 2), "{}", becalm.stderr());
    let unchanged = proxy.requests().into_iter().filter(|request| request.target.ends_with("/s0059?stale"));
    assert_eq!(unchanged.count(), 1);
}

#[test]
fn after_random_writes_deletes_and_reloads_the_files_and_the_task_match_a_fresh_render() {
    const FOLDERS: [&str; 5] = ["app", "app/db", "app/db/deep", "apple", "web"];
    let Some(consul) = Consul::start() else { return };
    let folders =
        FOLDERS.map(|folder| format!("{{{{ tree('ROOT/{folder}') | items | map('join', ':') | join(',') }}}};"));
    let keys = FOLDERS.map(|folder| format!("{{{{ key('ROOT/{folder}/k0', default='-') }}}};"));
    let play = |seed: u64, budget: &str| {
        let (mut rng, folder, root) = (fastrand::Rng::with_seed(seed), Folder::new(), format!("r{seed}"));
        let reads = |from: usize| [&folders[from..], &keys[..=from]].concat().concat().replace("ROOT", &root);
        let configure = |from: usize, wait: &str| {
            folder.replace("env.j2", format!("ALL='{}'\n", reads(from))).replace("file.j2", reads(4 - from));
            let file = r#"template { source = "file.j2" destination = "file" change_mode = "noop" }"#;
            folder.replace("c.hcl", format!("{file}\nblock_query_wait = \"{wait}\""));
        };
        configure(0, "10m");
        let flags = ["-c", "c.hcl", "-e", "env.j2", "--max-connections", budget, "--settle", "0", "--hold", "10m"];
        let launch = folder.becalm(["run", "--reload-signal", "HUP"]).args(flags);
        let becalm = launch.env("CONSUL_HTTP_ADDR", &consul.address).recorder().start();
        becalm.until_starts(1);
        for step in 0..80 {
            let path = format!("{root}/{}/k{}", FOLDERS[rng.usize(..5)], rng.usize(..2));
            match rng.usize(..20) {
                0 => {
                    configure(rng.usize(..5), ["9m", "10m"][rng.usize(..2)]);
                    becalm.signal(Signal::SIGHUP);
                }
                1..3 => consul.delete_key(&format!("{}?recurse", &path[..rng.usize(root.len()..path.len())])),
                3..7 => consul.delete_key(&path),
                _ => consul.put_key(&path, step.to_string()),
            }
            std::thread::sleep(std::time::Duration::from_millis(rng.u64(..60)));
        }
        // No later write can make up for a last delete that was missed.
        consul.delete_key(&format!("{root}/ap?recurse"));
        let fresh = |name: &str| crate::consul::render(&consul.address, &folder.read(name));
        becalm.until_file("file", &fresh("file.j2"));
        let env = fresh("env.j2");
        becalm.until("the task's variable", || format!("ALL='{}'", becalm.saw("ALL").pop().unwrap()) == env.trim_end());
        assert!(!becalm.stderr().contains("was away"), "seed {seed}: {}", becalm.stderr());
    };
    std::thread::scope(|scope| {
        for (seed, budget) in [(1, "1"), (2, "4"), (3, "12"), (4, "32")] {
            scope.spawn(move || play(seed, budget));
        }
    });
}

#[test]
fn a_chain_of_keys_that_each_name_the_next_is_followed_to_its_end_and_through_a_shortcut() {
    let Some(consul) = Consul::start() else { return };
    consul.put_keys((0..=400).map(|n| (format!("link/{n}"), (n + 1).to_string())));
    let template = "{% set at = namespace(link=0) %}{% for _ in range(400) %}\
                    {% set at.link = key('link/' ~ at.link, default='end') %}{% endfor %}{{ at.link }}";
    let becalm = patient(&consul.address, template).start();
    becalm.until_file("out", "400");
    consul.put_key("link/200", "202");
    becalm.until_file("out", "401");
}
