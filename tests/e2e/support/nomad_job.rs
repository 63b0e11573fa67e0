//! Nomad jobs for tests, and something for their checks to ask.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::{fs, thread};

use super::servers::free_port;

/// The text of a job in examples/nomad.
pub fn example(name: &str) -> String {
    fs::read_to_string(format!("{}/examples/nomad/{name}.nomad.hcl", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

/// A job whose one task, `idle`, only sleeps. Its port `http` is `port`, where an [`Endpoint`] can stand in for it.
pub fn idle_job(name: &str, port: u16, in_group: &str, in_task: &str) -> String {
    format!(
        r#"job "{name}" {{
          group "group" {{
            network {{
              port "http" {{ static = {port} }}
            }}
            {in_group}
            task "idle" {{
              driver = "raw_exec"
              config {{
                command = "sleep"
                args = ["600"]
              }}
              logs {{ disabled = true }}
              {in_task}
            }}
          }}
        }}"#
    )
}

pub fn in_pool(pool: &str, job: &str) -> String {
    job.replacen('{', &format!("{{\nnode_pool = \"{pool}\""), 1)
}

pub fn service(name: &str, body: &str) -> String {
    format!("service {{\nname = \"{name}\"\nprovider = \"nomad\"\nport = \"http\"\n{body}\n}}\n")
}

/// With an empty name, Nomad makes one up.
pub fn check(name: &str, path: &str) -> String {
    format!(
        "check {{\nname = \"{name}\"\ntype = \"http\"\npath = \"{path}\"\ninterval = \"1s\"\ntimeout = \"10s\"\n}}\n"
    )
}

/// A web server that answers 200, or 503 for the paths that it is told to fail.
pub struct Endpoint {
    pub port: u16,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    failing: Vec<String>,
    requests: usize,
}

impl Endpoint {
    pub fn new() -> Self {
        let endpoint = Self { port: free_port(), state: Arc::default() };
        let (listener, state) = (TcpListener::bind(("127.0.0.1", endpoint.port)).unwrap(), endpoint.state.clone());
        thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                let path = head.first().and_then(|line| line.split(' ').nth(1)).unwrap_or_default();
                let mut state = state.lock().unwrap();
                state.requests += 1;
                let status = if state.failing.iter().any(|failing| failing == path) { 503 } else { 200 };
                let _ = write!(stream, "HTTP/1.0 {status} \r\nContent-Length: 0\r\n\r\n");
            }
        });
        endpoint
    }

    /// From now on, just these paths fail.
    pub fn fail(&self, paths: &[&str]) {
        self.state.lock().unwrap().failing = paths.iter().map(ToString::to_string).collect();
    }

    pub fn requests(&self) -> usize {
        self.state.lock().unwrap().requests
    }
}
