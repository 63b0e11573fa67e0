//! Three Nomad servers and a node.

use nix::unistd::geteuid;

use super::becalm::until;
use super::nomad::{Agent, Nomad, Options, Space};
use super::servers::{self, Http};

pub struct Cluster {
    /// Reached through the node's agent. It is dropped first, so that the node can still end its tasks.
    pub space: Space,
    pub servers: Vec<Agent>,
}

impl Cluster {
    /// Nothing if the test must be skipped.
    pub fn start() -> Option<Self> {
        if !geteuid().is_root() {
            servers::skip("a Nomad client needs root");
            return None;
        }
        let mut servers: Vec<Agent> = Vec::new();
        for n in 0..3 {
            let known: Vec<_> = servers.iter().map(|server| format!("127.0.0.1:{}", server.serf_port)).collect();
            let join = format!("server_join {{\nretry_join = {known:?}\nretry_interval = \"500ms\"\n}}");
            let settings = format!("name = \"server-{n}\"\nserver {{\nheartbeat_grace = \"10m\"\n{join}\n}}");
            servers.push(Agent::start(&["-server", "-bootstrap-expect", "3"], &settings, None)?);
        }
        until("a leader", || servers.iter().all(|server| api(server).answers("/v1/status/leader", "127.0.0.1")));
        let addresses: Vec<_> = servers.iter().map(|server| format!("127.0.0.1:{}", server.rpc_port)).collect();
        let drain = "drain_on_shutdown { deadline = \"10s\", force = true }";
        let settings = format!("leave_on_interrupt = true\nclient {{\nservers = {addresses:?}\n{drain}\n}}");
        let node = Agent::start(&["-client"], &settings, None)?;
        Some(Self { space: Nomad::through(node, Options::default()).into_space(), servers })
    }

    /// Kills the leader, once there is one, and gives its place in `servers`.
    pub fn kill_leader(&mut self) -> usize {
        let leader = Http::until_leader(self.servers.iter().map(api));
        self.servers[leader].daemon.kill();
        leader
    }
}

fn api(agent: &Agent) -> Http {
    Http::new(&format!("127.0.0.1:{}", agent.http_port))
}
