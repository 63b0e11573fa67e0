//! Unchanged Docker jobs on a Nomad node that reads Consul through `becalm agent`.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, sleep};
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::becalm::{Folder, until};
use crate::support::consul::{self, Consul, ROOT_TOKEN};
use crate::support::docker::{Docker, NODE_IP};
use crate::support::nomad::{Nomad, Options, Space};
use crate::support::servers::{self, Http, free_address, nginx_config};

const SECOND: u64 = 1_000_000_000;
/// The example's lines for Nomad, and the address that they name. Each test has a network of its own.
const NOMAD_CONFIG: &str = include_str!("../../examples/agent/nomad.hcl");
const BIND: &str = "127.0.0.1:8510";

/// A job of one busybox container, with more settings for its task and its group.
fn job(space: &Space, name: &str, script: &str, mut task: Value, mut group: Value) -> Value {
    task["Name"] = json!("app");
    task["Driver"] = json!("docker");
    task["Resources"] = json!({"CPU": 20, "MemoryMB": 32});
    if task["Config"].is_null() {
        task["Config"] = json!({"image": "busybox:local", "command": "sh", "args": ["-c", script]});
    }
    group["Name"] = json!("app");
    group["Tasks"] = json!([task]);
    json!({"Job": {"ID": name, "Namespace": space.name, "TaskGroups": [group]}})
}

/// A task that notes the key and the address that it was started on, and crashes when it is told to.
struct Reader {
    name: String,
    key: u32,
    address: u32,
}

impl Reader {
    fn run(space: &Space, consul: &Consul, number: u64, logs_in: bool) -> Self {
        let reader = Self { name: format!("reader{number}"), key: 0, address: 0 };
        let (name, stop_takes) = (&reader.name, [0, 2, 4][number as usize % 3]);
        consul.put_key(name, "0");
        reader.register(consul);
        let script = format!(
            "trap 'sleep {stop_takes}; exit 0' TERM; echo $KEY@$ADDRESS >>/alloc/starts
             until rm /alloc/crash 2>/dev/null; do sleep 0.5 & wait; done; echo crashed >>/alloc/starts; exit 1"
        );
        let text = format!(
            r#"KEY={{{{ key "{name}" }}}}{}ADDRESS={{{{ range service "{name}" }}}}{{{{ .Address }}}}{{{{ end }}}}"#,
            '\n'
        );
        let block =
            json!({"EmbeddedTmpl": text, "DestPath": "secrets/env", "Envvars": true, "Splay": number % 2 * 2 * SECOND});
        let restart = json!({"Attempts": 1000, "Delay": SECOND, "Interval": 3600 * SECOND, "Mode": "fail"});
        let task = json!({"Templates": [block], "KillTimeout": 10 * SECOND, "Consul": logs_in.then(|| json!({}))});
        space.api("POST", "/v1/jobs", job(space, name, &script, task, json!({"RestartPolicy": restart})));
        reader
    }

    fn register(&self, consul: &Consul) {
        let (id, address) = (format!("{}-{}", self.name, self.address), format!("10.0.0.{}", self.address));
        consul.register(&self.name, &id, &address, 80, Some("passing"));
    }

    fn change(&mut self, consul: &Consul, is_key: bool) {
        if is_key {
            self.key += 1;
            consul.put_key(&self.name, self.key.to_string());
        } else {
            consul.deregister(&format!("{}-{}", self.name, self.address));
            self.address += 1;
            self.register(consul);
        }
    }

    fn life(&self, space: &Space) -> Vec<String> {
        space.read(&self.name, "alloc/starts").lines().map(str::to_owned).collect()
    }

    fn is_current(&self, space: &Space) -> bool {
        self.life(space).last() == Some(&format!("{}@10.0.0.{}", self.key, self.address))
    }
}

/// Returns whether each task logs in for a token of its own. An old Consul has no login that Nomad could use.
fn let_tasks_read(consul: &Consul, space: &Space) -> bool {
    let rules = ["key", "service", "node"].map(|kind| format!("{kind}_prefix \"\" {{ policy = \"read\" }}")).join("\n");
    consul.http.put("/v1/acl/policy", &json!({"Name": "read", "Rules": rules}));
    let policies = json!({"Name": "tasks", "Policies": [{"Name": "read"}]});
    if consul::version().unwrap() < [1, 8] {
        consul
            .http
            .put("/v1/acl/token/00000000-0000-0000-0000-000000000002", &json!({"Policies": policies["Policies"]}));
        return false;
    }
    let keys =
        json!({"JWKSURL": format!("{}/.well-known/jwks.json", space.nomad.url), "BoundAudiences": ["consul.io"]});
    consul.http.put("/v1/acl/role", &policies);
    consul.http.put("/v1/acl/auth-method", &json!({"Name": "nomad-workloads", "Type": "jwt", "Config": keys}));
    consul.http.put(
        "/v1/acl/binding-rule",
        &json!({"AuthMethod": "nomad-workloads", "BindType": "role", "BindName": "tasks"}),
    );
    true
}

/// `BECALM_CHANGES` sets how many there are, `BECALM_SEED` their order, and `BECALM_OPEN` leaves out ACLs and TLS.
#[test]
fn every_task_ends_on_the_latest_values_through_crashes_and_kills_of_the_agent() {
    Docker::isolated(|docker| {
        let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
        let is_locked = number("BECALM_OPEN").is_none();
        let consul = Consul::with(consul::Options { acl: is_locked, tls: is_locked, ..Default::default() }).unwrap();
        let (folder, address) = (Folder::new(), BIND.to_owned());
        let identity = "task_identity { aud = [\"consul.io\"], ttl = \"1h\" }";
        let token = if is_locked { format!("consul {{ token = {ROOT_TOKEN:?}, {identity} }}") } else { String::new() };
        let settings = format!("{token}\n{}{NOMAD_CONFIG}", docker.nomad_settings());
        let options = Options { acl: is_locked, consul: Some(address.clone()), settings, ..Options::default() };
        let space = Nomad::with(options).unwrap().into_space();
        let launch = |token: &str| {
            let launch = folder.becalm(["agent", "--guard", "--bind", &address, "--nomad-addr", &space.nomad.url]);
            let upstream = if is_locked { format!("https://{}", consul.https_address) } else { consul.address.clone() };
            launch
                .env("CONSUL_HTTP_ADDR", upstream)
                .env("CONSUL_CACERT", consul.path("ca.pem"))
                .env("NOMAD_TOKEN", token)
        };
        let token = if is_locked { space.nomad.token_for_guard(&launch("").finish().stderr) } else { String::new() };
        let mut agent = launch(&token).start();
        let logs_in = is_locked && let_tasks_read(&consul, &space);
        let mut readers: Vec<_> = (0..6).map(|number| Reader::run(&space, &consul, number, logs_in)).collect();
        let (mut rng, mut log) = (fastrand::Rng::with_seed(number("BECALM_SEED").unwrap_or(1)), String::new());
        let changes = number("BECALM_CHANGES").unwrap_or(40);
        for change in 0..=changes {
            if change % 20 == 0 {
                for reader in &readers {
                    until(&format!("{} to be current", reader.name), || reader.is_current(&space));
                }
            }
            if change == changes {
                break;
            }
            let reader = &mut readers[rng.usize(..6)];
            reader.change(&consul, rng.bool());
            sleep(Duration::from_millis(rng.u64(..1400)));
            match rng.u8(..20) {
                0 => {
                    agent.kill();
                    log += &agent.stderr();
                    agent = launch(&token).start();
                }
                1 | 2 => {
                    fs::write(space.path(&reader.name, "alloc/crash").unwrap(), "").unwrap();
                }
                _ => {}
            }
        }
        // A restart that was not needed comes after the task is current.
        sleep(Duration::from_secs(10));
        let lives: Vec<_> = readers.iter().map(|reader| reader.life(&space)).collect();
        let starts = || lives.iter().flatten().filter(|line| *line != "crashed");
        assert!(starts().all(|start| start.matches("10.0.0.").count() == 1), "{lives:?}");
        until("every task to be current", || readers.iter().all(|reader| reader.is_current(&space)));
        let needless = lives.iter().flat_map(|life| life.windows(2)).filter(|pair| pair[0] == pair[1]).count();
        let by_guard = (log + &agent.stderr()).matches("action: restart").count();
        let restarts = starts().count() - readers.len();
        eprintln!("{changes} changes: {restarts} restarts, {by_guard} by the guard, {needless} not needed");
    });
}

#[test]
fn a_rolling_deploy_behind_an_unchanged_nginx_fails_no_request() {
    let Some(nginx) = servers::program("nginx") else { return };
    Docker::isolated(|docker| {
        docker.import("nginx", &[&nginx], "[]");
        let (folder, address) = (Folder::new(), BIND.to_owned());
        let settings = format!("{}{NOMAD_CONFIG}", docker.nomad_settings());
        let space = Nomad::with(Options { consul: Some(address.clone()), settings, ..Options::default() })
            .unwrap()
            .into_space();
        let flags = ["agent", "--guard", "--nomad-services", "--bind", &address, "--consul-addr", &free_address()];
        let _agent = space.becalm(&folder, flags).start();
        let deploy = |version: &str| {
            let check = json!({"Name": "up", "Type": "tcp", "Interval": SECOND, "Timeout": SECOND});
            let group = json!({
                "Count": 2,
                "ShutdownDelay": 6 * SECOND,
                "Update": {"MaxParallel": 1, "MinHealthyTime": 4 * SECOND},
                "Networks": [{"Mode": "bridge", "DynamicPorts": [{"Label": "http", "To": 80}]}],
                "Services": [{"Name": "web", "Provider": "nomad", "PortLabel": "http", "Checks": [check]}],
            });
            let script =
                format!("trap 'exit 0' TERM; printf {version} >/tmp/index.html; sleep 4; httpd -f -h /tmp & wait");
            space.api("POST", "/v1/jobs", job(&space, "web", &script, json!({}), group));
        };
        deploy("v1");
        let servers = r#"{{ range service "web@nomad" }}server {{ .Address }}:{{ .Port }} max_fails=0;{{ else }}server 127.0.0.1:1;{{ end }}"#;
        let config = nginx_config(&format!(
            "upstream web {{ {servers} }} server {{ listen 8080; location / {{ proxy_next_upstream off; proxy_pass http://web; }} }}"
        ));
        let block = json!({"EmbeddedTmpl": config, "DestPath": "local/nginx.conf", "ChangeMode": "signal", "ChangeSignal": "SIGHUP", "Splay": 0});
        let args = ["-p", "/local", "-e", "stderr", "-c", "nginx.conf", "-g", "daemon off;"];
        let container = json!({"image": "nginx:local", "command": "nginx", "args": args, "network_mode": "host"});
        until("the first deployment", || space.get("/v1/job/web/deployment")["Status"] == "successful");
        space.api(
            "POST",
            "/v1/jobs",
            job(&space, "ingress", "", json!({"Config": container, "Templates": [block]}), json!({})),
        );
        let page =
            || Http::new(&format!("{NODE_IP}:8080")).send("GET", "/", b"").ok().filter(|(status, _)| *status == 200);
        until("the ingress", || page().is_some());

        let is_done = AtomicBool::new(false);
        let pages = thread::scope(|scope| {
            let load = scope.spawn(|| {
                let mut pages = Vec::new();
                while !is_done.load(Relaxed) && pages.len() < 10_000 {
                    pages.push(page().map(|(_, body)| String::from_utf8(body).unwrap()));
                    sleep(Duration::from_millis(20));
                }
                pages
            });
            deploy("v2");
            let deployment = || space.get("/v1/job/web/deployment");
            until("the first new instance", || {
                deployment()["JobVersion"] == 1 && deployment()["TaskGroups"]["app"]["HealthyAllocs"] != 0
            });
            until("the second deployment", || deployment()["Status"] == "successful");
            is_done.store(true, Relaxed);
            load.join().unwrap()
        });
        let failed = pages.iter().filter(|page| page.is_none()).count();
        eprintln!("{failed} of {} requests failed", pages.len());
        assert_eq!((failed, pages[0].as_deref(), pages.last().unwrap().as_deref()), (0, Some("v1"), Some("v2")));
    });
}
