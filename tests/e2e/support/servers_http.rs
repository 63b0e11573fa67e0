//! A small blocking HTTP client, for setting servers up.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use serde_json::Value;
use socket2::{Domain, Socket, Type};

use super::becalm::until;
use super::proxy::Answer;

#[derive(Clone)]
pub struct Http {
    address: SocketAddr,
    headers: String,
}

impl Http {
    /// `address` is `127.0.0.1:PORT`.
    pub fn new(address: &str) -> Self {
        Self { address: address.parse().unwrap(), headers: String::new() }
    }

    /// Adds a header, such as a token, to every request.
    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers += &format!("{name}: {value}\r\n");
        self
    }

    /// The status and the body, whatever the status.
    pub fn send(&self, method: &str, path: &str, body: &[u8]) -> io::Result<(u16, Vec<u8>)> {
        self.exchange(method, path, body).map(|answer| (answer.status, answer.body))
    }

    pub fn exchange(&self, method: &str, path: &str, body: &[u8]) -> io::Result<Answer> {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
        // Servers cap connections by client address, and becalm's share should stay whole.
        socket.bind(&SocketAddr::from(([127, 0, 0, 2], 0)).into())?;
        socket.connect(&self.address.into())?;
        let mut stream = TcpStream::from(socket);
        stream.set_read_timeout(Some(Duration::from_secs(60)))?;
        let Self { address, headers } = self;
        // An answer to HTTP/1.0 is never in chunks.
        let head =
            format!("{method} {path} HTTP/1.0\r\nHost: {address}\r\nContent-Length: {}\r\n{headers}\r\n", body.len());
        stream.write_all(&[head.as_bytes(), body].concat())?;
        let mut answer = Vec::new();
        stream.read_to_end(&mut answer)?;
        let mut fields = [httparse::EMPTY_HEADER; 64];
        let mut head = httparse::Response::new(&mut fields);
        let (Ok(httparse::Status::Complete(length)), Some(status)) = (head.parse(&answer), head.code) else {
            return Err(io::Error::other("the answer is not HTTP"));
        };
        let mut parsed = Answer::default();
        (parsed.status, parsed.body) = (status, answer[length..].to_vec());
        for field in head.headers {
            parsed.header(&field.name.to_lowercase(), &String::from_utf8_lossy(field.value));
        }
        Ok(parsed)
    }

    /// The body of an answer that must be a success.
    #[track_caller]
    pub fn bytes(&self, method: &str, path: &str, body: &[u8]) -> Vec<u8> {
        let (status, answer) = self.send(method, path, body).unwrap_or_else(|error| panic!("{method} {path}: {error}"));
        assert!((200..300).contains(&status), "{method} {path}: {status} {}", String::from_utf8_lossy(&answer));
        answer
    }

    /// Sends JSON and reads JSON. `Null` stands for no body, both ways.
    #[track_caller]
    pub fn json(&self, method: &str, path: &str, body: &Value) -> Value {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let answer = self.bytes(method, path, body.as_bytes());
        if answer.trim_ascii().is_empty() { Value::Null } else { serde_json::from_slice(&answer).unwrap() }
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.json("GET", path, &Value::Null)
    }

    #[track_caller]
    pub fn put(&self, path: &str, body: &Value) -> Value {
        self.json("PUT", path, body)
    }

    #[track_caller]
    pub fn delete(&self, path: &str) -> Value {
        self.json("DELETE", path, &Value::Null)
    }

    /// Tries a PUT until it succeeds. A cluster that has just chosen a leader refuses or drops requests for a while.
    #[track_caller]
    pub fn until_put(&self, path: &str, body: &str) {
        until(path, || self.send("PUT", path, body.as_bytes()).is_ok_and(|(status, _)| status == 200));
    }

    /// Waits until one of these Consul or Nomad servers leads, and gives its place.
    #[track_caller]
    pub fn until_leader(servers: impl Iterator<Item = Self>) -> usize {
        let (servers, mut leader): (Vec<_>, _) = (servers.collect(), None);
        until("a leader", || {
            leader = servers.iter().position(|server| server.answers("/v1/agent/self", "\"leader\":\"true\""));
            leader.is_some()
        });
        leader.unwrap()
    }

    /// Whether a GET succeeds with this text in its body. For waiting on a server.
    pub fn answers(&self, path: &str, text: &str) -> bool {
        self.send("GET", path, b"")
            .is_ok_and(|(status, body)| status == 200 && String::from_utf8_lossy(&body).contains(text))
    }
}
