//! `becalm agent` in front of a real Consul.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::thread;

use serde_json::{Value, json};

use crate::support::becalm::{Becalm, Folder, Launch, PROGRAM, STRANGER};
use crate::support::consul::{Consul, Options, ROOT_TOKEN};
use crate::support::nomad::{self, Endpoint, Nomad, Space, check, idle_job, service};
use crate::support::proxy::{Answer, Fault, Proxy};
use crate::support::servers::{self, Http, free_address};

const WEB: &str = "/v1/health/service/web?passing";

struct Agent {
    becalm: Becalm,
    address: String,
    http: Http,
}

impl Agent {
    fn launch(folder: &Folder, consul: &str, address: &str, flags: &[&str]) -> Launch {
        folder.becalm(["agent", "--bind", address, "--consul-addr", consul]).args(flags)
    }

    fn start(consul: &str, flags: &[&str]) -> Self {
        let address = free_address();
        Self::started(Self::launch(&Folder::new(), consul, &address, flags), address)
    }

    fn started(launch: Launch, address: String) -> Self {
        let becalm = launch.start();
        becalm.until_logged("serving Consul's API");
        Self { becalm, http: Http::new(&address), address }
    }

    fn get(&self, token: &str, path: &str) -> Answer {
        self.http.clone().header("X-Consul-Token", token).exchange("GET", path, b"").unwrap()
    }

    fn ids(&self, token: &str, path: &str) -> String {
        ids(&self.get(token, path))
    }
}

fn ids(answer: &Answer) -> String {
    let list: Vec<Value> =
        serde_json::from_slice(&answer.body).unwrap_or_else(|_| panic!("{}", String::from_utf8_lossy(&answer.body)));
    list.iter().map(|entry| entry["Service"]["ID"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
}

fn index(answer: &Answer) -> u64 {
    answer.get("x-consul-index").unwrap().parse().unwrap()
}

#[test]
fn a_blocked_reader_wakes_once_for_a_flap_and_never_to_an_empty_list() {
    let Some(consul) = Consul::start() else { return };
    consul.register("web", "a", "10.0.0.1", 80, Some("passing"));
    let agent = Agent::start(&consul.address, &["--rise", "1h", "--hold", "1h"]);
    let first = agent.get("", WEB);
    let timed_out = agent.get("", &format!("{WEB}&index={}&wait=50ms", index(&first)));
    assert_eq!((ids(&timed_out), index(&timed_out)), ("a".to_owned(), index(&first)));
    let services = agent.get("", "/v1/catalog/services");
    thread::scope(|scope| {
        let http = agent.http.clone();
        let path = format!("{WEB}&stale=&index={}", index(&first));
        let blocked = scope.spawn(move || http.exchange("GET", &path, b"").unwrap());
        consul.deregister("a");
        agent.becalm.until_logged("a was the last");
        assert_eq!(agent.get("", "/v1/catalog/services").body, services.body, "the service stays with its instance");
        consul.register("web", "b", "10.0.0.2", 80, None);
        agent.becalm.until_logged("b is new");
        consul.add_check("b");
        agent.becalm.until_logged("b stopped passing before it was added");
        let status = agent.becalm.becalm(["status"]).finish().stdout;
        assert!(status.contains("a was the last: held"), "{status}");
        consul.set_check("b", "passing");
        let woken = blocked.join().unwrap();
        assert!(ids(&woken) == "b" && index(&woken) > index(&first));
    });
    let why = agent.becalm.becalm(["why"]).finish().stdout;
    assert!(why.contains("service web: b added") && why.contains("b stopped passing"), "{why}");
}

#[test]
fn entries_keep_unknown_fields_and_a_failing_one_keeps_its_checks() {
    let Some(consul) = Consul::start() else { return };
    for (id, port) in [("a", 80), ("b", 81)] {
        consul.register_json(json!({"Name": "web", "ID": id, "Port": port, "Tags": [id, "all"]}), Some("passing"));
    }
    let proxy = Proxy::to(&consul.address);
    proxy.set(Fault::edit(|_, answer| {
        let text = String::from_utf8_lossy(&answer.body).replace("\"Checks\":", "\"Future\":[1.50],\"Checks\":");
        answer.body = text.replace("\"Port\":", "\"Novel\":{},\"Port\":").into();
    }));
    let agent = Agent::start(&proxy.address, &["--fall", "1h"]);
    for more in ["", "&tag=all&tag=B", "&filter=Service.Port%3D%3D80", "&near=_agent", "&node-meta=no:such"] {
        assert_eq!(
            agent.http.get(&format!("{WEB}{more}")),
            Http::new(&proxy.address).get(&format!("{WEB}{more}")),
            "{more}"
        );
    }
    let before = agent.get("", WEB);
    assert!(String::from_utf8_lossy(&before.body).contains("\"Future\":[1.50]"));
    consul.set_check("a", "critical");
    agent.becalm.until_logged("service web: a is critical");
    let during = agent.get("", WEB);
    assert_eq!((index(&during), &during.body), (index(&before), &before.body));
}

#[test]
fn everything_else_is_as_consul_gives_it() {
    let Some(consul) = Consul::with(Options { acl: true, ..Options::default() }) else { return };
    consul.register("web", "a", "10.0.0.1", 80, Some("passing"));
    consul.put_key("app/a%20b", [0, 255, 10]);
    let agent = Agent::start(&consul.address, &[]);
    let requests = "GET agent/services; GET agent/checks; GET agent/service/a; GET agent/service/none; GET agent/members; \
        GET agent/health/service/name/web; GET agent/connect/ca/roots; GET catalog/nodes; GET catalog/datacenters; \
        GET catalog/service/web; GET catalog/node/none; GET health/service/web; GET health/service/web?passing=maybe; \
        GET health/service/?passing; GET health/service/web?passing&consistent; GET health/service/web?passing&dc=none; \
        GET health/service/web?passing&filter=nonsense; GET health/service/web?passing&index=x; GET health/checks/web; \
        GET health/state/any; GET health/state/nonsense; GET kv/app/a%20b; GET kv/app/a%20b?raw; GET kv/app?recurse; \
        GET kv/?keys&separator=/; GET kv/none; GET kv/app//x; GET kv/app/a%20b?index=999999&wait=20ms; GET status/leader; \
        GET status/peers; GET session/list; GET event/list; GET query; GET acl/policies; GET acl/token/self; \
        GET config/service-defaults; GET coordinate/datacenters; GET nothing; HEAD catalog/nodes; OPTIONS kv/x; \
        PATCH kv/x; POST health/service/web?passing; PUT agent/service/register; PUT txn; PUT kv/app/a%20b?cas=1; \
        DELETE kv/none";
    for token in [ROOT_TOKEN, "11111111-2222-3333-4444-555555555555"] {
        for request in requests.split("; ") {
            let (method, path) = request.split_once(' ').unwrap();
            let send = |address: &str| {
                let body: &[u8] = if method == "PUT" { b"{not json" } else { b"" };
                let answer =
                    Http::new(address).header("X-Consul-Token", token).exchange(method, &format!("/v1/{path}"), body);
                let answer = answer.unwrap();
                let names = ["content-type", "location", "allow", "vary", "x-consul-index", "x-consul-knownleader"];
                let headers = names.map(|name| answer.get(name).map(str::to_owned));
                (answer.status, headers, String::from_utf8_lossy(&answer.body).into_owned())
            };
            // Consul's own data may move between two requests.
            let tries: Vec<_> =
                (0..3).map(|_| (send(&agent.address), send(&consul.address))).take_while(|(a, b)| a != b).collect();
            assert!(tries.len() < 3, "{request}: {:?}", tries[0]);
        }
    }

    let root = agent.http.clone().header("X-Consul-Token", ROOT_TOKEN);
    let large: Vec<u8> = (0..400_000_u32).map(|n| n.wrapping_mul(2_654_435_761).to_be_bytes()[0]).collect();
    root.bytes("PUT", "/v1/kv/large", &large);
    let snapshot = root.bytes("GET", "/v1/snapshot", b"");
    root.delete("/v1/kv/large");
    root.bytes("PUT", "/v1/snapshot", &snapshot);
    assert!(root.bytes("GET", "/v1/kv/large?raw", b"") == large);

    let mut stream = TcpStream::connect(&agent.address).unwrap();
    write!(stream, "GET /v1/agent/monitor?loglevel=debug HTTP/1.1\r\nHost: x\r\nX-Consul-Token: {ROOT_TOKEN}\r\n\r\n")
        .unwrap();
    let mut lines = BufReader::new(stream).lines().map(Result::unwrap);
    assert_eq!(lines.next().unwrap(), "HTTP/1.1 200 OK");
    consul.http.send("GET", "/v1/kv/seen-in-the-stream", b"").unwrap();
    assert!(lines.any(|line| line.contains("seen-in-the-stream")));
}

#[test]
fn consuls_own_cli_and_another_renderer_work_through_it() {
    let Some(consul) = Consul::start() else { return };
    consul.register("web", "a", "10.0.0.1", 80, Some("passing"));
    let agent = Agent::start(&consul.address, &[]);
    let folder = Folder::new();
    let cli = |line: &str| {
        let launch = folder.program(servers::program("consul").unwrap(), line.split(' '));
        launch.env("CONSUL_HTTP_ADDR", &agent.address).finish().expect_status(0).stdout
    };
    cli("kv put greeting hello");
    assert_eq!([cli("kv get greeting"), cli("catalog services")], ["hello\n", "consul\nweb\n"]);
    assert!(cli("watch -type service -service web -passingonly true").contains("10.0.0.1"));
    assert_eq!(cli("lock -shell=false locks/a /bin/echo held"), "held\n");

    folder.write("in.ctmpl", r#"{{ key "greeting" }} {{ range service "web" }}{{ .Address }}{{ end }}"#);
    let renderer = folder.becalm(["watch", "-t", "in.ctmpl:out", "--consul-addr", &agent.address]).start();
    renderer.until_file("out", "hello 10.0.0.1");
    cli("kv put greeting bye");
    renderer.until_file("out", "bye 10.0.0.1");
}

#[test]
fn each_token_sees_only_what_it_may_read_and_loses_it_at_once() {
    let Some(consul) = Consul::with(Options { acl: true, ..Options::default() }) else { return };
    consul.register("web", "a", "10.0.0.1", 80, Some("passing"));
    consul.register("db", "hidden", "10.0.0.9", 80, Some("passing"));
    let reads = |name| {
        consul.create_token(&format!(r#"service "{name}" {{ policy = "read" }} node_prefix "" {{ policy = "read" }}"#))
    };
    let (web, db, narrowed) = (reads("web"), reads("db"), reads("web"));
    let (address, listen) = (free_address(), free_address());
    let launch =
        Agent::launch(&Folder::new(), &consul.address, &address, &["--listen", &listen, "--state-dir", "state"]);
    let agent = Agent::started(launch.env("CONSUL_HTTP_TOKEN", ROOT_TOKEN), address);
    let sees = |token: &str| [WEB, "/v1/health/service/db?passing"].map(|path| agent.ids(token, path));
    assert_eq!([sees(&web), sees(&db), sees(""), sees(&narrowed)], [["a", ""], ["", "hidden"], ["", ""], ["a", ""]]);
    assert_eq!(String::from_utf8(agent.get(&web, "/v1/catalog/services").body).unwrap(), r#"{"web":[]}"#);
    assert_eq!(agent.get("", "/v1/kv/x").status, 403);

    // A hold lends nothing either.
    consul.deregister("a");
    agent.becalm.until("both holds", || agent.becalm.stderr().matches("a was the last").count() == 2);
    let open = ["/status", "/why", "/metrics"].map(|path| Http::new(&listen).bytes("GET", path, b"")).concat();
    let open = String::from_utf8(open).unwrap();
    assert!(open.contains("becalm_held_instances{reason=\"last\"} 2") && !open.contains("web"), "{open}");
    consul.revoke_token(&web);
    assert_eq!(agent.get(&web, WEB).status, 403);
    let mut token = Http::new(&consul.address).header("X-Consul-Token", &narrowed).get("/v1/acl/token/self");
    token["Policies"] = json!([]);
    consul.http.put(&format!("/v1/acl/token/{}", token["AccessorID"].as_str().unwrap()), &token);
    assert_eq!(agent.ids(&narrowed, WEB), "");

    agent.becalm.until("the state", || agent.becalm.read("state/agent.json").contains("hidden"));
    let kept = agent.becalm.read("state/agent.json") + &agent.becalm.stderr();
    assert!([&web, &db, &narrowed].iter().all(|token| !kept.contains(*token)));
}

#[test]
fn a_client_certificate_is_put_only_behind_a_private_socket() {
    let Some(consul) = Consul::with(Options { tls: true, verify_clients: true, ..Options::default() }) else { return };
    consul.register("web", "a", "10.0.0.1", 80, Some("passing"));
    let folder = Folder::new();
    let launch = |bind: &str| {
        let mut launch = Agent::launch(&folder, &consul.https_address, bind, &[]);
        for (flag, file) in [("ca-file", "ca.pem"), ("client-cert", "client.pem"), ("client-key", "client.key")] {
            launch = launch.args([format!("--consul-{flag}").into(), consul.path(file).into_os_string()]);
        }
        launch
    };
    assert!(launch(&free_address()).finish().expect_status(2).stderr.contains("client certificate"));
    let agent = launch("./consul.sock").start();
    agent.until_logged("serving");
    assert_eq!(folder.mode("consul.sock"), 0o600);
    folder.write("in.ctmpl", r#"{{ range service "web" }}{{ .ID }}{{ end }}"#);
    let through = format!("unix://{}", folder.path("consul.sock").display());
    assert_eq!(folder.becalm(["render", "-t", "in.ctmpl", "--consul-addr", &through]).finish().stdout, "a");
    assert!(folder.shell(&format!("curl -sf --unix-socket consul.sock 'http://x{WEB}'")).contains("10.0.0.1"));

    let own = free_address();
    assert!(Agent::launch(&folder, &own, &own, &[]).finish().expect_status(2).stderr.contains("the agent's own"));
}

#[test]
fn a_restart_on_systemds_socket_ends_no_hold_even_while_consul_is_away() {
    let Some(consul) = Consul::start() else { return };
    consul.register("web", "a", "10.0.0.1", 80, Some("passing"));
    let (folder, address, proxy) = (Folder::new(), free_address(), Proxy::to(&consul.address));
    let socket = TcpListener::bind(&address).unwrap();
    let start = || {
        let line = format!(
            "LISTEN_PID=$$ LISTEN_FDS=1 exec {PROGRAM} agent --rise 1h --hold 1h --consul-addr {}",
            proxy.address
        );
        let descriptor = socket.as_raw_fd();
        let pass = move || {
            // SAFETY: `dup2` and `fcntl` are async-signal-safe.
            unsafe { (nix::libc::dup2(descriptor, 3), nix::libc::fcntl(3, nix::libc::F_SETFD, 0)) };
            Ok(())
        };
        // SAFETY: see above.
        Agent::started(
            folder.program("/bin/sh", ["-c", &line]).with(|it| unsafe { it.pre_exec(pass) }),
            address.clone(),
        )
    };
    let mut agent = start();
    let before = agent.get("", WEB);
    consul.deregister("a");
    consul.register("web", "b", "10.0.0.2", 80, Some("critical"));
    consul.register("web", "c", "10.0.0.3", 80, None);
    agent.becalm.until_logged("c is new");
    assert_eq!(agent.becalm.stop(), 0);

    // The socket takes this request while no agent runs.
    let mut waiting = TcpStream::connect(&address).unwrap();
    write!(waiting, "GET {WEB} HTTP/1.0\r\n\r\n").unwrap();
    agent = start();
    let mut answer = String::new();
    waiting.read_to_string(&mut answer).unwrap();
    assert_eq!(answer.split_once("\r\n\r\n").unwrap().1.as_bytes(), before.body);

    proxy.set(Fault::edit(|_, answer| _ = answer.set(500, "No cluster leader")));
    agent.becalm.kill();
    agent = start();
    let during = agent.get("", WEB);
    assert_eq!((&during.body, during.get("x-consul-knownleader")), (&before.body, Some("false")));
    assert!(index(&during) > index(&before));
    assert_eq!(agent.get("", "/v1/health/service/other?passing").status, 500);
    proxy.set(Fault::edit(|_, _| {}));
    agent.becalm.until("Consul's answer", || agent.get("", WEB).get("x-consul-knownleader") == Some("true"));
    assert_eq!(agent.ids("", WEB), "a");
    consul.set_check("b", "passing");
    agent.becalm.until("the instance that passes", || agent.ids("", WEB) == "b");
}

#[test]
fn many_blocked_and_stalled_clients_cost_consul_one_watch_and_hold_up_nobody() {
    let Some(consul) = Consul::start() else { return };
    consul.register("web", "a", "10.0.0.1", 80, Some("passing"));
    consul.put_key("large", vec![b'x'; 500_000]);
    let proxy = Proxy::to(&consul.address);
    let agent = Agent::start(&proxy.address, &[]);
    let at = index(&agent.get("", WEB));
    let connect = |request: String| {
        let mut stream = TcpStream::connect(&agent.address).unwrap();
        stream.write_all(request.as_bytes()).unwrap();
        stream
    };
    let _stalled = [connect("GET /v1/kv/large HTTP/1.1\r\n\r\n".repeat(50)), connect("GET /v1/kv/la".to_owned())];
    let blocked: Vec<_> = (0..300).map(|_| connect(format!("GET {WEB}&index={at} HTTP/1.0\r\n\r\n"))).collect();
    assert_eq!(agent.get("", "/v1/status/leader").status, 200);
    consul.register("web", "a", "10.0.0.7", 80, Some("passing"));
    for stream in blocked {
        assert!(std::io::read_to_string(stream).unwrap().contains("10.0.0.7"));
    }
    assert!(proxy.requests().iter().filter(|request| request.target.contains("service/web")).count() < 20);
}

#[test]
fn nomads_services_are_filtered_by_health_with_no_consul_at_all() {
    let Some(space) = Space::shared() else { return };
    let endpoint = Endpoint::new();
    endpoint.fail(&["/"]);
    let body = format!("tags = [\"blue\"]\n{}", check("up", "/"));
    space.run(&idle_job("web", endpoint.port, &service("web", &body), ""), &[]);
    let nowhere = free_address();
    let agent = Agent::start(&nowhere, &["--nomad-services", "--nomad-addr", &space.nomad.url]);
    let list = |more: &str| agent.http.get(&format!("/v1/health/service/web?dc=nomad&ns={}{more}", space.name));
    agent.becalm.until("the failing instance", || list("")[0]["Checks"][0]["Status"] == "critical");
    assert_eq!(list("&passing"), json!([]));
    endpoint.fail(&[]);
    agent.becalm.until("the passing instance", || list("&passing&tag=blue")[0]["Service"]["Port"] == endpoint.port);
    assert_eq!([list("&passing&tag=green"), agent.http.get(&format!("{WEB}&dc=nomad"))], [json!([]), json!([])]);
    assert_eq!(agent.http.get(&format!("/v1/catalog/services?dc=nomad&ns={}", space.name)), json!({"web": ["blue"]}));
    assert_eq!(agent.get("", "/v1/agent/self").status, 502);
}

#[test]
fn the_guard_does_not_start_without_its_policy_and_its_token_is_lent_to_nobody() {
    let Some(nomad) = Nomad::with(nomad::Options { acl: true, ..nomad::Options::default() }) else { return };
    let (folder, address) = (Folder::new(), free_address());
    let flags = ["--guard", "--nomad-services", "--nomad-addr", &nomad.url];
    let launch = || Agent::launch(&folder, &free_address(), &address, &flags);
    let said = launch().finish().expect_status(2).stderr;
    let agent = Agent::started(launch().env("NOMAD_TOKEN", nomad.token_for_guard(&said)), address.clone());
    agent.becalm.until_logged("guarding the tasks of node");
    assert_eq!(agent.get("", &format!("{WEB}&dc=nomad")).status, 200);
    let curl = folder.program("curl", ["-s", &format!("http://{address}{WEB}&dc=nomad")]);
    assert!(curl.with(|it| it.uid(STRANGER).current_dir("/")).finish().stdout.contains("only root"));
}
