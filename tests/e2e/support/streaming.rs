//! A Consul agent that answers blocking health queries from a stream, in front of a real server.
//!
//! Consul streams from 1.10. [`StreamingAgent::each`] gives a fake, and a real agent too if this Consul is new enough,
//! so that a test which passes with both shows the fake to be true.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::becalm::until;
use super::consul::{self, Consul, Options, ROOT_TOKEN};
use super::proxy::{Answer, Proxy, Request};
use super::servers::Http;

pub struct StreamingAgent {
    pub server: Consul,
    pub address: String,
    agent: Agent,
}

enum Agent {
    Fake(Proxy, Arc<Mutex<Streams>>),
    Real(Box<Consul>),
}

#[derive(Default)]
struct Streams {
    /// The index and the body of the agent's copy, by token and path.
    copies: BTreeMap<(String, String), (u64, Vec<u8>)>,
    /// No server updates the copies.
    are_cut_off: bool,
}

impl StreamingAgent {
    /// Runs `test` with each kind of agent. ACLs deny by default.
    pub fn each(servers_stream: bool, test: impl Fn(&mut Self)) {
        let Some(is_new) = consul::version().map(|version| version >= [1, 10]) else { return };
        for is_real in [false, true].into_iter().filter(|is_real| is_new || !is_real) {
            eprintln!("with a {} agent", if is_real { "real" } else { "fake" });
            test(&mut Self::start(is_real, servers_stream).unwrap());
        }
    }

    fn start(is_real: bool, servers_stream: bool) -> Option<Self> {
        let tokens = json!({"master": ROOT_TOKEN, "agent": ROOT_TOKEN});
        let acl = json!({"enabled": true, "default_policy": "deny", "token_ttl": "200ms", "policy_ttl": "200ms", "tokens": tokens});
        let options = |config| Options { persistent: true, acl: true, config, ..Options::default() };
        let streaming = json!({"rpc": {"enable_streaming": servers_stream}});
        let server = Consul::with(options(if is_real { streaming } else { Value::Null }))?;
        if is_real {
            let join = [&server.serf_addresses[0]];
            let client = Consul::with(options(json!({
                "node_name": "client", "server": false, "bootstrap": false, "acl": acl,
                "retry_join": join, "retry_interval": "200ms",
            })))?;
            return Some(Self { server, address: client.address.clone(), agent: Agent::Real(Box::new(client)) });
        }
        let (streams, upstream) = (Arc::<Mutex<Streams>>::default(), server.address.clone());
        let shared = streams.clone();
        let proxy = Proxy::fake(move |request, answer| {
            let is_health = request.target.starts_with("/v1/health/service/") && !request.target.contains("near=");
            match is_health && request.is_blocking() {
                true if servers_stream => stream(&upstream, &shared, request, answer),
                true => _ = answer.set(500, "unknown service subscribe.StateChangeSubscription"),
                false => forward(&upstream, request, &request.target, answer),
            }
        });
        Some(Self { server, address: proxy.address.clone(), agent: Agent::Fake(proxy, streams) })
    }

    /// An instance of `web`, on a node that has no agent.
    pub fn register(&self, node: &str, port: u16) {
        let service = json!({"ID": "web", "Service": "web", "Port": port, "Meta": {}});
        let body = json!({"Node": node, "Address": "10.0.0.1", "Service": service});
        self.server.http.until_put("/v1/catalog/register", &body.to_string());
    }

    pub fn deregister(&self, node: &str) {
        self.server.http.put("/v1/catalog/deregister", &json!({"Node": node, "ServiceID": "web"}));
    }

    /// A GET through the agent.
    pub fn get(&self, token: &str, target: &str) -> Answer {
        let headers = vec![("x-consul-token".to_owned(), token.to_owned())];
        let (request, mut answer) =
            (Request { method: "GET".into(), headers, ..Request::default() }, Answer::default());
        forward(&self.address, &request, target, &mut answer);
        answer
    }

    /// The server starts again with no data. The agent keeps what it had from the old one, for about a minute.
    pub fn rebuild_server(&mut self) {
        if let Agent::Fake(_, streams) = &self.agent {
            streams.lock().unwrap().are_cut_off = true;
        }
        self.server.daemon.kill();
        std::fs::remove_dir_all(self.server.path("data")).unwrap();
        self.server.restart();
        if let Agent::Real(client) = &self.agent {
            self.server.http.until_put(&format!("/v1/agent/join/{}", client.serf_addresses[0]), "");
        }
        until("the agent to reach the new server", || self.get(ROOT_TOKEN, "/v1/health/service/web").status == 200);
    }

    /// How many reads of `web` a server has had to answer, if the agent can tell.
    pub fn server_reads(&self) -> Option<usize> {
        let Agent::Fake(proxy, _) = &self.agent else { return None };
        let is_streamed = |request: &&Request| request.is_blocking() && !request.target.contains("near=");
        Some(proxy.requests().iter().filter(|it| it.target.contains("/service/web") && !is_streamed(it)).count())
    }
}

fn forward(address: &str, request: &Request, target: &str, answer: &mut Answer) {
    let http = Http::new(address).header("X-Consul-Token", request.header("x-consul-token").unwrap_or_default());
    match http.exchange(&request.method, target, &request.body) {
        Ok(forwarded) => *answer = forwarded,
        Err(_) => _ = answer.set(500, "No known Consul servers"),
    }
}

/// Answers from the copy once its index passes the one that was asked for, or the wait ends.
fn stream(server: &str, streams: &Mutex<Streams>, request: &Request, answer: &mut Answer) {
    let (path, query) = request.target.split_once('?').unwrap();
    let parameter = |name| query.split('&').find_map(|pair| pair.strip_prefix(name)).unwrap();
    let index: u64 = parameter("index=").parse().unwrap();
    let end = Instant::now() + Duration::from_millis(parameter("wait=").trim_end_matches("ms").parse().unwrap());
    let key = (request.header("x-consul-token").unwrap_or_default().to_owned(), path.to_owned());
    loop {
        let mut plain = Answer::default();
        forward(server, request, path, &mut plain);
        let mut streams = streams.lock().unwrap();
        if plain.status == 200 && !(streams.are_cut_off && streams.copies.contains_key(&key)) {
            let index = plain.get("x-consul-index").unwrap().parse().unwrap();
            let body = String::from_utf8(plain.body).unwrap().replace(r#""Meta":{}"#, r#""Meta":null"#);
            streams.copies.insert(key.clone(), (index, body.into()));
        }
        let (own_index, body) = streams.copies.get(&key).cloned().unwrap_or((1, b"[]".into()));
        drop(streams);
        if own_index > index || Instant::now() >= end {
            answer.set(200, String::from_utf8(body).unwrap()).header("x-consul-index", &own_index.to_string());
            answer.header("x-consul-query-backend", "streaming");
            answer.header("x-consul-knownleader", "false").header("x-consul-lastcontact", "0");
            return;
        }
        std::thread::sleep(Duration::from_millis(25));
    }
}
