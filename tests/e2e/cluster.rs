//! Three Consul servers and a client agent, under steady changes, through each of their bad days.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};
use std::{fs, thread};

use serde_json::json;

use crate::support::becalm::{Becalm, Folder, until};
use crate::support::consul::{Consul, Options, ROOT_TOKEN};
use crate::support::servers::Http;

const RULES: &str =
    r#"key_prefix "" { policy = "read" } service_prefix "" { policy = "read" } node_prefix "" { policy = "read" }"#;
const STEADY: &str = "{{ service('web') | map(attribute='id') | join(',') }}/{{ key('steady', default='') }}";

struct Cluster {
    servers: Vec<Consul>,
    client: Consul,
}

impl Cluster {
    fn start() -> Option<Self> {
        let agent = |name: String, server: bool, join: &[&String]| {
            let expect = if server { 3 } else { 0 };
            let config = json!({
                "node_name": name, "server": server, "bootstrap": false, "bootstrap_expect": expect,
                "retry_join": join, "retry_interval": "500ms",
                // An agent also remembers, for this long, that a token was unknown while the cluster was forming.
                "acl": {"enabled": true, "default_policy": "deny", "token_ttl": "200ms", "tokens": {"master": ROOT_TOKEN, "agent": ROOT_TOKEN}},
            });
            Consul::spawn(Options { persistent: true, acl: true, config, ..Options::default() })
        };
        let first = agent("server-0".into(), true, &[])?;
        let seed = [&first.serf_addresses[0]];
        let mut servers = vec![agent("server-1".into(), true, &seed)?, agent("server-2".into(), true, &seed)?];
        let mut client = agent("client".into(), false, &seed)?;
        servers.insert(0, first);
        client.until_ready();
        for id in ["a", "b"] {
            // The agent remembers a check's status over a restart only if it was reported.
            client.register("web", id, "10.0.0.1", 80, Some("critical"));
            client.set_check(id, "passing");
        }
        until("both instances", || client.http.answers("/v1/health/service/web?passing", "\"ID\":\"b\""));
        Some(Self { servers, client })
    }

    /// Writes what an operator would have to write again after a loss of all data.
    fn seed(&self, folder: &Folder) {
        self.client.http.until_put("/v1/kv/steady", "same");
        self.issue_token(folder);
    }

    fn issue_token(&self, folder: &Folder) {
        let token = self.servers[self.leader()].create_token(RULES);
        folder.replace("token", token);
    }

    fn leader(&self) -> usize {
        Http::until_leader(self.servers.iter().map(|server| server.http.clone()))
    }
}

/// Counts up in a key, as far as the cluster lets it.
#[derive(Default)]
struct Writer {
    written: AtomicU64,
    done: AtomicBool,
}

impl Writer {
    fn write(&self, address: &str) {
        let http = Http::new(address).header("X-Consul-Token", ROOT_TOKEN);
        for count in (1u64..).take_while(|_| !self.done.load(SeqCst)) {
            if http.send("PUT", "/v1/kv/count", count.to_string().as_bytes()).is_ok_and(|(status, _)| status == 200) {
                self.written.store(count, SeqCst);
            }
            thread::sleep(Duration::from_millis(100));
        }
    }

    /// Waits for the cluster to take a write, then for the file to show it. The time is reported, not judged: with a
    /// wait of ten minutes, a becalm that did not notice the recovery by itself would run out of the test's patience.
    fn until_recovered(&self, from: &str, becalm: &Becalm) {
        let before = self.written.load(SeqCst);
        becalm.until("the cluster to take a write", || self.written.load(SeqCst) > before + 1);
        let (wanted, since) = (self.written.load(SeqCst), Instant::now());
        let shown = || becalm.read("count").split(' ').next().unwrap().parse::<u64>().unwrap_or(0);
        becalm.until(&format!("the file to recover from {from}"), || shown() >= wanted);
        eprintln!("right {:.2?} after {from}", since.elapsed());
    }
}

/// Stops the writer, also when the test fails.
struct Finish<'a>(&'a Writer);

impl Drop for Finish<'_> {
    fn drop(&mut self) {
        self.0.done.store(true, SeqCst);
    }
}

#[test]
fn no_fault_of_a_cluster_blanks_a_file_or_restarts_the_task() {
    let Some(mut cluster) = Cluster::start() else { return };
    let (folder, writer, address) = (Folder::new(), Writer::default(), cluster.client.address.clone());
    cluster.seed(&folder);
    folder.write("app.env.j2", format!("STEADY={STEADY}\n"));
    folder.write("count.j2", format!("{{{{ key('count', default='') }}}} {STEADY}\n"));
    let config = r#"template { source = "count.j2" destination = "count" change_mode = "noop" command = "cat count >>renders" wait = "0s" }"#;
    folder.write("becalm.hcl", config);

    thread::scope(|scope| {
        let _finish = Finish(&writer);
        scope.spawn(|| writer.write(&address));
        let is_replicated = |server: &Consul| server.http.answers("/v1/kv/count?stale", "count");
        until("a first count on every server", || cluster.servers.iter().all(is_replicated));
        // On a loaded machine, the agent may take a while to bring its instances back one by one.
        let flags = ["--consul-token-file", "token", "--consul-wait", "10m", "--hold", "10m", "--fall", "20s"];
        let launch = folder.becalm(["run", "-c", "becalm.hcl", "-e", "app.env.j2"]).args(flags);
        let becalm = launch.env("CONSUL_HTTP_ADDR", &address).recorder().start();
        becalm.until_starts(1);
        let snapshot = cluster.servers[cluster.leader()].snapshot();

        let lost = cluster.leader();
        cluster.servers[lost].daemon.kill();
        writer.until_recovered("the loss of the leader", &becalm);

        let also_lost = cluster.leader();
        cluster.servers[also_lost].daemon.kill();
        let last = &cluster.servers[3 - lost - also_lost];
        until("the loss of quorum", || last.http.answers("/v1/status/leader", "\"\""));
        [lost, also_lost].into_iter().for_each(|server| cluster.servers[server].respawn());
        writer.until_recovered("the loss of quorum", &becalm);

        cluster.client.daemon.kill();
        becalm.until_logged("no answer from Consul");
        cluster.client.respawn();
        writer.until_recovered("a restart of the agent", &becalm);

        cluster.servers[cluster.leader()].restore(&snapshot);
        writer.until_recovered("the restore of a snapshot", &becalm);

        cluster.client.revoke_token(&folder.read("token"));
        becalm.until_logged("ACL not found");
        cluster.issue_token(&folder);
        writer.until_recovered("a revoked token", &becalm);

        cluster.servers.iter_mut().for_each(|server| server.daemon.kill());
        for server in &mut cluster.servers {
            fs::remove_dir_all(server.path("data")).unwrap();
            server.respawn();
        }
        cluster.leader();
        cluster.client.http.until_put(&format!("/v1/agent/join/{}", cluster.servers[0].serf_addresses[0]), "");
        // becalm may read before the data is back, and so sees the empty answers.
        cluster.client.http.until_put("/v1/kv/probe", "");
        cluster.issue_token(&folder);
        becalm.until_logged("key steady: empty after Consul was away");
        cluster.seed(&folder);
        writer.until_recovered("a restart with empty state", &becalm);

        assert_eq!(becalm.saw("STEADY"), ["a,b/same"], "{}", becalm.stderr());
        let is_whole =
            |line: &&String| line.strip_suffix(" a,b/same").is_some_and(|count| count.parse::<u64>().is_ok());
        let renders = folder.lines("renders");
        assert_eq!(renders.iter().find(|line| !is_whole(line)), None, "{}", becalm.stderr());
        assert!(renders.len() > 6);
    });
}
