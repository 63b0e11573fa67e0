//! A Consul that is down, restarted, restored or lying, and a faulty proxy in front of it.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::consul::{WEB, watching};
use crate::support::becalm::Becalm;
use crate::support::consul::{Consul, Options};
use crate::support::proxy::{Fault, Proxy};

const KEY: &str = "{{ key('a', default='lost') }}";

/// Its blocking queries outlast any test, so whatever it shows did not come with the end of a wait.
fn patient(address: &str, template: &str, flags: &[&str]) -> Becalm {
    watching(address, template).args(["--consul-wait", "10m"]).args(flags).start()
}

/// A becalm that shows `before`, and is blocked on the key behind a proxy.
fn behind_proxy(consul: &Consul, key: &str) -> (Proxy, Becalm) {
    consul.put_key(key, "before");
    let proxy = Proxy::to(&consul.address);
    let becalm = patient(&proxy.address, &KEY.replace("'a'", &format!("'{key}'")), &["--no-damping"]);
    becalm.until_file("out", "before");
    proxy.until_blocking();
    (proxy, becalm)
}

#[test]
fn every_fault_of_a_proxy_keeps_the_output_and_the_change_arrives_after_it() {
    let Some(consul) = Consul::start() else { return };
    let not_found = Fault::edit(|_, answer| _ = answer.set(404, "no route").header("x-consul-index", ""));
    let faults = [
        (Fault::Reset, "closes new connections"),
        (Fault::Cut, "closed before the answer was complete"),
        (Fault::Hang, "stopped halfway"),
        (Fault::Garble, "not the JSON"),
        (Fault::Flood, "larger than the limit of 64 MiB"),
        (Fault::Status(429), "429 Too Many Requests"),
        (Fault::Status(500), "500 Internal Server Error: proxy trouble"),
        (Fault::Status(503), "503 Service Unavailable"),
        (not_found, "404 Not Found: no route"),
    ];
    thread::scope(|scope| {
        for (number, (fault, cause)) in faults.into_iter().enumerate() {
            let (consul, key) = (&consul, format!("key{number}"));
            scope.spawn(move || {
                let (proxy, becalm) = behind_proxy(consul, &key);
                proxy.set(fault);
                consul.put_key(&key, "after");
                becalm.until_logged(cause);
                assert_eq!(becalm.read("out"), "before");
                proxy.set(Fault::None);
                becalm.until_file("out", "after");
                assert_eq!(becalm.stderr().matches(cause).count(), 1, "{}", becalm.stderr());
            });
        }
    });
}

#[test]
fn a_blocking_query_that_is_never_answered_is_abandoned() {
    let Some(consul) = Consul::start() else { return };
    consul.put_key("a", "before");
    let proxy = Proxy::to(&consul.address);
    let becalm = watching(&proxy.address, KEY).args(["--consul-wait", "200ms"]).start();
    becalm.until_file("out", "before");
    proxy.set(Fault::Stall);
    proxy.until_faults(1);
    proxy.set(Fault::None);
    consul.put_key("a", "after");
    becalm.until_file("out", "after");
}

#[test]
fn one_dropped_connection_is_mended_without_a_warning() {
    let Some(consul) = Consul::start() else { return };
    let (proxy, becalm) = behind_proxy(&consul, "a");
    proxy.hang_up();
    consul.put_key("a", "after");
    becalm.until_file("out", "after");
    assert!(!becalm.stderr().contains("WARN"), "{}", becalm.stderr());
}

#[test]
fn an_empty_answer_is_not_believed_from_a_server_without_a_leader() {
    let Some(consul) = Consul::start() else { return };
    let (proxy, becalm) = behind_proxy(&consul, "a");
    proxy.set(Fault::edit(|_, answer| _ = answer.set(404, "").header("x-consul-knownleader", "false")));
    consul.put_key("a", "after");
    becalm.until_logged("no leader");
    assert_eq!(becalm.read("out"), "before");
    proxy.set(Fault::None);
    becalm.until_file("out", "after");
}

#[test]
fn a_real_server_without_a_leader_renders_nothing() {
    let config = json!({"bootstrap": false, "bootstrap_expect": 3});
    let Some(mut consul) = Consul::spawn(Options { persistent: true, config, ..Options::default() }) else { return };
    consul.daemon.until("Consul to listen", || consul.http.answers("/v1/agent/self", "Config"));
    let becalm = patient(&consul.address, KEY, &["--no-damping"]);
    becalm.until_logged("leader");
    assert!(!becalm.exists("out"));
}

#[test]
fn a_follower_that_lags_more_than_max_stale_is_passed_over_for_the_leader() {
    let Some(consul) = Consul::start() else { return };
    consul.put_key("a", "fresh");
    let proxy = Proxy::to(&consul.address);
    proxy.set(Fault::edit(|request, answer| {
        if request.target.contains("stale") {
            answer.set(404, "").header("x-consul-lastcontact", "5000");
        }
    }));
    for (max_stale, shown) in [("0", "fresh"), ("2s", "fresh"), ("1m", "lost")] {
        let rendered = crate::consul::rendering(&proxy.address, KEY).args(["--consul-max-stale", max_stale]).finish();
        assert_eq!(rendered.expect_status(0).stdout, shown);
    }
}

#[test]
fn a_server_that_comes_back_empty_blanks_nothing_and_its_new_data_is_followed() {
    let Some(mut consul) = Consul::start() else { return };
    consul.register("web", "old", "10.0.0.1", 80, Some("passing"));
    for count in 0..50 {
        consul.put_key("a", format!("{count} "));
    }
    let template = ["{{ key('a', default='lost') }}{{ key('b', default='') }}", WEB].concat();
    let becalm = patient(&consul.address, &template, &["--rise", "0", "--hold", "10m"]);
    becalm.until_file("out", "49 old ");
    consul.daemon.kill();
    becalm.until_logged("connection refused");
    consul.restart();
    becalm.until_logged("answers again");
    consul.put_key("b", "back ");
    becalm.until_file("out", "49 back old ");
    consul.put_key("a", "new ");
    consul.register("web", "fresh", "10.0.0.2", 80, Some("passing"));
    becalm.until("the new data", || becalm.read("out").starts_with("new back fresh "));
}

#[test]
fn a_restored_snapshot_shows_without_the_end_of_a_wait() {
    let Some(consul) = Consul::with(Options { persistent: true, ..Options::default() }) else { return };
    consul.put_key("a", "saved");
    let snapshot = consul.snapshot();
    let (_proxy, becalm) = behind_proxy(&consul, "a");
    consul.restore(&snapshot);
    becalm.until_file("out", "saved");
    consul.put_key("a", "after");
    becalm.until_file("out", "after");
}

#[test]
fn becalm_ends_when_the_retries_that_it_was_given_are_used_up() {
    let server = Proxy::fake(|_, answer| _ = answer.set(500, "broken"));
    let flags = ["--consul-retry-attempts", "2", "--consul-retry-backoff", "10ms"];
    let finished = watching(&server.address, KEY).args(flags).finish().expect_status(1);
    assert!(finished.stderr.contains("broken"));
    assert_eq!(server.requests().len(), 3);
}

#[test]
fn a_recursive_delete_by_any_prefix_empties_a_folder_and_casts_no_doubt() {
    let Some(consul) = Consul::start() else { return };
    let proxy = Proxy::to(&consul.address);
    for prefix in ["app/db", "app/", "a", ""] {
        // With the tombstone of an earlier delete beneath it, the folder's index goes back.
        consul.put_key("app/db/old", "");
        consul.delete_key("app/db/old");
        consul.put_key("app/db/flag", "on");
        consul.put_key("other", "kept");
        let earlier = proxy.requests().len();
        let template = "{{ tree('app/db') | length }} {{ key('other', default='gone') }}";
        let becalm = patient(&proxy.address, template, &["--hold", "10m"]);
        becalm.until_file("out", "1 kept");
        let is_blocked =
            || proxy.requests()[earlier..].iter().any(|it| it.is_blocking() && it.target.contains("recurse"));
        becalm.until("the folder's blocking query", is_blocked);
        consul.delete_key(&format!("{prefix}?recurse"));
        becalm.until("the folder to be empty", || becalm.read("out").starts_with('0'));
        consul.delete_key("other");
        becalm.until_file("out", "0 gone");
        assert!(!becalm.stderr().contains("WARN"), "{}", becalm.stderr());
    }
}

#[test]
fn under_a_rate_limit_few_requests_are_refused_and_the_blocking_queries_stay() {
    let config = json!({"limits": {"rpc_rate": 20, "rpc_max_burst": 10}});
    let Some(consul) = Consul::with(Options { config, ..Options::default() }) else { return };
    let (proxy, refused) = (Proxy::to(&consul.address), Arc::new(AtomicUsize::new(0)));
    let count = refused.clone();
    proxy.set(Fault::edit(move |_, answer| _ = count.fetch_add(usize::from(answer.status == 429), SeqCst)));
    let template = "{% for n in range(40) %}{{ key('k' ~ n, default='') }}{% endfor %}.";
    let becalm = patient(&proxy.address, template, &[]);
    becalm.until_file("out", ".");
    becalm.until_logged("limits the rate of requests");
    let before = (refused.load(SeqCst), proxy.requests().len());
    consul.http.until_put("/v1/kv/k39", "edited");
    becalm.until_file("out", "edited.");
    becalm.until("a further round of requests", || proxy.requests().len() >= before.1 + 40);
    let later = proxy.requests().split_off(before.1);
    assert!((refused.load(SeqCst) - before.0) * 3 < later.len(), "{refused:?} after {before:?}");
    assert!(later.iter().filter(|request| request.is_blocking()).count() * 2 > later.len());
}

#[test]
fn retry_after_holds_back_the_next_request() {
    let times = Arc::new(Mutex::new(Vec::new()));
    let noted = times.clone();
    let server = Proxy::fake(move |_, answer| {
        noted.lock().unwrap().push(Instant::now());
        answer.set(429, "slow down").header("retry-after", "1");
    });
    let becalm = patient(&server.address, KEY, &[]);
    becalm.until("a second request", || times.lock().unwrap().len() >= 2);
    let times = times.lock().unwrap();
    assert!(times[1] - times[0] >= Duration::from_secs(1));
}

#[test]
fn a_narrow_token_sees_its_last_key_go_but_a_lost_right_is_a_refusal() {
    let Some(consul) = Consul::with(Options { acl: true, ..Options::default() }) else { return };
    consul.put_keys(["app/hidden", "app/open/a"].map(|key| (key.to_owned(), String::new())));
    // Consul marks such answers from 1.11 on.
    let proxy = Proxy::to(&consul.address);
    proxy.set(Fault::edit(|request, answer| {
        if request.target.contains("recurse") {
            answer.header("x-consul-results-filtered-by-acls", "true");
        }
    }));
    let launch = watching(&proxy.address, "{{ tree('app') | length }}").args(["--consul-token-file", "token"]);
    let launch = launch.with(|command| {
        let token = consul.create_token(r#"key_prefix "app/open/" { policy = "read" }"#);
        std::fs::write(command.get_current_dir().unwrap().join("token"), token).unwrap();
        command
    });
    let becalm = launch.start();
    becalm.until_file("out", "1");
    consul.delete_key("app/open/a");
    becalm.until_file("out", "0");
    consul.put_key("app/open/b", "");
    becalm.until_file("out", "1");
    becalm.replace("token", consul.create_token(r#"key_prefix "elsewhere/" { policy = "read" }"#));
    becalm.until_logged("ACLs hide");
    assert_eq!(becalm.read("out"), "1");
}

#[test]
fn a_query_that_can_never_succeed_is_refused_and_is_no_outage() {
    let config = json!({"connect": {"enabled": false}});
    let Some(consul) = Consul::with(Options { config, ..Options::default() }) else { return };
    let start = |template: &str| {
        let folder = crate::support::becalm::Folder::new();
        folder.write("odd.ctmpl", r#"{{ caLeaf "a//b" }}"#).write("in.ctmpl", "{{ caRoots }}");
        folder.becalm(["watch", "-t", &format!("{template}:out")]).env("CONSUL_HTTP_ADDR", &consul.address).start()
    };
    // Older releases redirect such a path, and newer ones take it as it is.
    start("odd.ctmpl").until_logged("can't read Connect certificate of a//b: ");
    start("in.ctmpl").until_logged("can't read Connect roots: 500");
}
