//! A folder of values and locks: Consul keys and sessions, or Nomad variables and their locks.

use std::fmt;
use std::time::Duration;

use data_encoding::BASE64;
use serde_json::{Value, json};

use crate::client::{Client, ErrorKind, Fault, Method, Request, Response, nomad_task};
use crate::config::{Config, Connection, LockPlace};
use crate::model::Server;

/// The least that either server allows. Both wait up to twice this before they free a dead holder's lock.
const TIME_TO_LIVE: &str = "10s";
/// In milliseconds, before each new try at a server that has no connection to spare. Budgets shrink within that.
const CROWDED_PAUSES: [u64; 4] = [100, 200, 400, 800];

#[derive(Clone)]
pub struct FleetStore {
    client: Client,
    server: Server,
    folder: String,
    /// The namespace and its kin, as parameters of every request.
    scope: [(&'static str, Option<String>); 2],
}

/// A lock that is held.
pub struct HeldLock {
    /// Which of its set, counted from 1.
    pub number: usize,
    name: String,
    /// Of the session, or of the lock.
    id: String,
}

pub struct StoredValue {
    pub bytes: Vec<u8>,
    /// For `write_if`.
    pub index: u64,
}

/// The server of a place, and how to reach it.
pub fn connection(config: &Config, place: &LockPlace) -> (Server, Connection) {
    match place {
        LockPlace::Consul { .. } => (Server::Consul, config.consul.connection.clone()),
        LockPlace::Nomad { .. } => (Server::Nomad, nomad_task::connection(&config.nomad)),
    }
}

/// What this process calls itself to the other replicas.
pub fn own_name() -> String {
    format!("{} pid {}", nix::unistd::gethostname().unwrap_or_default().display(), std::process::id())
}

impl FleetStore {
    /// `client` is for the place's [`connection`].
    pub fn new(config: &Config, place: &LockPlace, client: Client) -> Self {
        let (server, Connection { namespace, .. }) = connection(config, place);
        let (folder, scope) = match place {
            LockPlace::Consul { prefix } => {
                (prefix, [("ns", namespace), ("partition", config.consul.partition.clone())])
            }
            LockPlace::Nomad { path } => (path, [("namespace", namespace), ("region", config.nomad.region.clone())]),
        };
        Self { client, server, folder: folder.clone(), scope }
    }

    pub fn server(&self) -> Server {
        self.server
    }

    /// The most bytes in one value. Consul takes 512 KiB by default, and Nomad 64 KiB of text.
    pub fn value_limit(&self) -> usize {
        if self.is_consul() { 256 << 10 } else { 45 << 10 }
    }

    /// A request that reads a value, and can block.
    pub fn read_request(&self, name: &str) -> Request {
        self.scoped(self.at(Method::GET, name))
    }

    /// Reads the answer to a `read_request`. A value that something else wrote may come out empty.
    pub fn decode(&self, response: &Response) -> Result<Option<StoredValue>, Fault> {
        if response.status == 404 {
            return Ok(None);
        }
        let body: Value = response.json()?;
        let (entry, text) =
            if self.is_consul() { (&body[0], &body[0]["Value"]) } else { (&body, &body["Items"]["data"]) };
        let bytes = text.as_str().and_then(|text| BASE64.decode(text.as_bytes()).ok()).unwrap_or_default();
        Ok(Some(StoredValue { bytes, index: entry["ModifyIndex"].as_u64().unwrap_or(0) }))
    }

    /// From the leader.
    pub async fn read(&self, name: &str) -> Result<Option<StoredValue>, Fault> {
        self.send(self.at(Method::GET, name)).await?.map_or(Ok(None), |response| self.decode(&response))
    }

    pub async fn write(&self, name: &str, bytes: &[u8]) -> Result<(), Fault> {
        let written = self.write_if(name, bytes, None).await?;
        written.map(drop).ok_or_else(|| Fault::Refused(format!("{name} can't be written")))
    }

    /// With `index`, writes only if the value's index is still that, or if that is 0 and there is no value. Gives the
    /// new index.
    pub async fn write_if(&self, name: &str, bytes: &[u8], index: Option<u64>) -> Result<Option<u64>, Fault> {
        let text = BASE64.encode(bytes);
        // Only in a transaction does Consul say what the new index is.
        let (request, pointer) = if self.is_consul() {
            let verb = if index.is_some() { "cas" } else { "set" };
            let mut write = json!({"Verb": verb, "Key": self.path(name), "Value": text, "Index": index.unwrap_or(0)});
            for (field, (_, value)) in ["Namespace", "Partition"].into_iter().zip(&self.scope) {
                value.iter().for_each(|value| write[field] = json!(value));
            }
            (put("/v1/txn").json(&json!([{"KV": write}])), "/Results/0/KV/ModifyIndex")
        } else {
            (self.at(Method::PUT, name).query_if("cas", index).json(&json!({"Items": {"data": text}})), "/ModifyIndex")
        };
        let Some(response) = self.send(request).await? else { return Ok(None) };
        Ok(response.json::<Value>()?.pointer(pointer).and_then(Value::as_u64))
    }

    /// Takes one of the locks `STEM-1` to `STEM-COUNT`, unless all are taken. `purpose` names a Consul session.
    pub async fn lock(&self, stem: &str, count: usize, purpose: &str) -> Result<Option<HeldLock>, Fault> {
        if self.is_consul() { self.lock_key(stem, count, purpose).await } else { self.lock_variable(stem, count).await }
    }

    /// Who holds a lock, as they name themselves.
    pub async fn holder(&self, stem: &str, number: usize) -> Result<Option<String>, Fault> {
        let Some(response) = self.send(self.at(Method::GET, &lock_name(stem, number))).await? else { return Ok(None) };
        let items = match self.decode(&response)?.filter(|_| self.is_consul()) {
            Some(value) => serde_json::from_slice(&value.bytes).unwrap_or_default(),
            None => response.json::<Value>()?["Items"].clone(),
        };
        Ok(items["holder"].as_str().map(|name| format!("{name:.100}")))
    }

    /// Returns whether the lock is still held.
    pub async fn renew(&self, lock: &HeldLock) -> Result<bool, Fault> {
        Ok(self.send(self.lock_request(lock, "/v1/session/renew", "lock-renew")).await?.is_some())
    }

    pub async fn release(&self, lock: &HeldLock) -> Result<(), Fault> {
        self.send(self.lock_request(lock, "/v1/session/destroy", "lock-release")).await.map(drop)
    }

    async fn lock_key(&self, stem: &str, count: usize, purpose: &str) -> Result<Option<HeldLock>, Fault> {
        // Looking first spares the servers a write for each turn of each waiting replica.
        let listed = self.send(self.at(Method::GET, &format!("{stem}-")).flag("recurse")).await?;
        let keys: Vec<Value> = listed.map(|response| response.json()).transpose()?.unwrap_or_default();
        let is_held = |number| {
            keys.iter().any(|key| key["Key"] == self.path(&lock_name(stem, number)) && key["Session"].is_string())
        };
        let free: Vec<_> = (1..=count).filter(|number| !is_held(*number)).take(64).collect();
        let Some(number) = fastrand::choice(free) else { return Ok(None) };

        let session = json!({"Name": purpose, "TTL": TIME_TO_LIVE, "LockDelay": "0s", "Behavior": "delete"});
        let created = self.send(put("/v1/session/create").json(&session)).await?;
        let lock = HeldLock { number, name: lock_name(stem, number), id: text_at(created, "/ID")? };
        let acquire = self.at(Method::PUT, &lock.name).query("acquire", &lock.id).json(&json!({"holder": own_name()}));
        let acquired = self.send(acquire).await.map(|answer| answer.is_some_and(|it| it.body.trim_ascii() == b"true"));
        if acquired != Ok(true) {
            let _ = self.release(&lock).await;
        }
        Ok(acquired?.then_some(lock))
    }

    async fn lock_variable(&self, stem: &str, count: usize) -> Result<Option<HeldLock>, Fault> {
        let body = json!({"Lock": {"TTL": TIME_TO_LIVE, "LockDelay": "1ms"}, "Items": {"holder": own_name()}});
        for number in 1..=count {
            let name = lock_name(stem, number);
            if let acquired @ Some(_) = self.send(self.at(Method::PUT, &name).flag("lock-acquire").json(&body)).await? {
                return Ok(Some(HeldLock { number, name, id: text_at(acquired, "/Lock/ID")? }));
            }
        }
        Ok(None)
    }

    fn lock_request(&self, lock: &HeldLock, in_consul: &'static str, in_nomad: &'static str) -> Request {
        match self.is_consul() {
            true => put(in_consul).segment(&lock.id),
            false => self.at(Method::PUT, &lock.name).flag(in_nomad).json(&json!({"Lock": {"ID": lock.id}})),
        }
    }

    fn is_consul(&self) -> bool {
        self.server == Server::Consul
    }

    fn path(&self, name: &str) -> String {
        format!("{}/{name}", self.folder)
    }

    fn at(&self, method: Method, name: &str) -> Request {
        Request::new(method, if self.is_consul() { "/v1/kv" } else { "/v1/var" }).path(&self.path(name))
    }

    fn scoped(&self, request: Request) -> Request {
        self.scope.iter().fold(request, |request, (name, value)| request.query_if(name, value.as_ref()))
    }

    /// `None` if the thing is not there, or is someone else's.
    async fn send(&self, request: Request) -> Result<Option<Response>, Fault> {
        let (request, mut pauses) = (self.scoped(request), CROWDED_PAUSES.into_iter());
        let response = loop {
            let outcome = self.client.send(&request).await;
            let is_crowded = match &outcome {
                Ok(response) => response.status == 429 && response.says("concurrent connections"),
                Err(error) => error.kind == ErrorKind::TurnedAway,
            };
            match pauses.next().filter(|_| is_crowded) {
                Some(pause) => tokio::time::sleep(Duration::from_millis(pause)).await,
                None => break outcome?,
            }
        };
        match response.status {
            200 => Ok(Some(response)),
            404 | 409 => Ok(None),
            _ => Err(Fault::of(&response)),
        }
    }
}

impl fmt::Display for FleetStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", if self.is_consul() { "consul" } else { "nomad" }, self.folder)
    }
}

fn lock_name(stem: &str, number: usize) -> String {
    format!("{stem}-{number}")
}

fn put(path: &'static str) -> Request {
    Request::new(Method::PUT, path)
}

fn text_at(response: Option<Response>, pointer: &str) -> Result<String, Fault> {
    let body: Value = response.map(|response| response.json()).transpose()?.unwrap_or_default();
    let text = body.pointer(pointer).and_then(Value::as_str).filter(|text| !text.is_empty());
    text.map(str::to_owned).ok_or_else(|| Fault::Refused("the server gave no id for the lock".to_owned()))
}
