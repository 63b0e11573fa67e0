//! The slots as each server keeps them: keys held by Consul sessions, or locked Nomad variables.

use std::fmt;

use data_encoding::BASE64;
use serde_json::{Value, json};

use crate::client::{Client, Method, Request, Response};
use crate::client::{Fault, nomad_task};
use crate::config::{Config, LockPlace, RestartLock};
use crate::model::Server;

/// The least that either server allows. Both wait up to twice this before they free a dead holder's slot.
const TIME_TO_LIVE: &str = "10s";
const MAX_NAMED: usize = 5;

pub struct Board {
    client: Client,
    lock: RestartLock,
    /// The namespace and its kin, as parameters of every request.
    scope: Vec<(&'static str, Option<String>)>,
}

pub struct Ticket {
    /// Counted from 1.
    pub slot: usize,
    /// Of the session, or of the lock.
    id: String,
}

impl Board {
    pub fn new(config: &Config, lock: RestartLock) -> Result<Self, String> {
        let (server, connection, scope) = match lock.place {
            LockPlace::Consul { .. } => {
                let consul = &config.consul;
                let scope = vec![("ns", consul.connection.namespace.clone()), ("partition", consul.partition.clone())];
                (Server::Consul, consul.connection.clone(), scope)
            }
            LockPlace::Nomad { .. } => {
                let connection = nomad_task::connection(&config.nomad);
                let scope = vec![("namespace", connection.namespace.clone()), ("region", config.nomad.region.clone())];
                (Server::Nomad, connection, scope)
            }
        };
        Ok(Self { client: Client::new(server, &connection)?, lock, scope })
    }

    /// `None` if every slot is taken.
    pub(super) async fn take(&self) -> Result<Option<Ticket>, Fault> {
        let holder = format!("{} pid {}", nix::unistd::gethostname().unwrap_or_default().display(), std::process::id());
        match &self.lock.place {
            LockPlace::Consul { prefix } => self.take_key(prefix, &holder).await,
            LockPlace::Nomad { .. } => self.take_variable(&holder).await,
        }
    }

    /// Those who hold the first slots, as they name themselves.
    pub(super) async fn holders(&self) -> Result<Vec<String>, Fault> {
        let mut holders = Vec::new();
        for slot in 1..=self.lock.slots.min(MAX_NAMED) {
            let is_key = matches!(self.lock.place, LockPlace::Consul { .. });
            let request = Request::get(if is_key { "/v1/kv" } else { "/v1/var" }).path(&self.path(slot));
            let Some(response) = self.send(request).await? else { continue };
            let body: Value = response.json()?;
            let items = match body[0]["Value"].as_str().and_then(|value| BASE64.decode(value.as_bytes()).ok()) {
                Some(value) => serde_json::from_slice(&value).unwrap_or_default(),
                None => body["Items"].clone(),
            };
            holders.extend(items["holder"].as_str().map(|name| format!("{name:.100}")));
        }
        Ok(holders)
    }

    /// Returns whether the slot is still held.
    pub(super) async fn renew(&self, ticket: &Ticket) -> Result<bool, Fault> {
        let request = match self.lock.place {
            LockPlace::Consul { .. } => put("/v1/session/renew").segment(&ticket.id),
            LockPlace::Nomad { .. } => self.variable(ticket.slot, "lock-renew", json!({"Lock": {"ID": ticket.id}})),
        };
        Ok(self.send(request).await?.is_some())
    }

    pub(super) async fn release(&self, ticket: &Ticket) -> Result<(), Fault> {
        let request = match self.lock.place {
            LockPlace::Consul { .. } => put("/v1/session/destroy").segment(&ticket.id),
            LockPlace::Nomad { .. } => self.variable(ticket.slot, "lock-release", json!({"Lock": {"ID": ticket.id}})),
        };
        self.send(request).await.map(drop)
    }

    async fn take_key(&self, prefix: &str, holder: &str) -> Result<Option<Ticket>, Fault> {
        // Looking first spares the servers a write for each turn of each waiting replica.
        let listed = self.send(Request::get("/v1/kv").path(prefix).segment("").flag("recurse")).await?;
        let keys: Vec<Value> = listed.map(|response| response.json()).transpose()?.unwrap_or_default();
        let is_held = |slot: usize| keys.iter().any(|key| key["Key"] == self.path(slot) && key["Session"].is_string());
        let free: Vec<_> = (1..=self.lock.slots).filter(|slot| !is_held(*slot)).take(64).collect();
        let Some(slot) = fastrand::choice(free) else { return Ok(None) };

        let session = json!({"Name": "becalm restart", "TTL": TIME_TO_LIVE, "LockDelay": "0s", "Behavior": "delete"});
        let created = self.send(put("/v1/session/create").json(&session)).await?;
        let ticket = Ticket { slot, id: text_at(created, "/ID")? };
        let acquire =
            put("/v1/kv").path(&self.path(slot)).query("acquire", &ticket.id).json(&json!({"holder": holder}));
        let acquired = self.send(acquire).await.map(|answer| answer.is_some_and(|it| it.body.trim_ascii() == b"true"));
        if acquired != Ok(true) {
            let _ = self.release(&ticket).await;
        }
        Ok(acquired?.then_some(ticket))
    }

    async fn take_variable(&self, holder: &str) -> Result<Option<Ticket>, Fault> {
        let body = json!({"Lock": {"TTL": TIME_TO_LIVE, "LockDelay": "1ms"}, "Items": {"holder": holder}});
        for slot in 1..=self.lock.slots {
            if let acquired @ Some(_) = self.send(self.variable(slot, "lock-acquire", body.clone())).await? {
                return Ok(Some(Ticket { slot, id: text_at(acquired, "/Lock/ID")? }));
            }
        }
        Ok(None)
    }

    fn path(&self, slot: usize) -> String {
        let (LockPlace::Consul { prefix: folder } | LockPlace::Nomad { path: folder }) = &self.lock.place;
        format!("{folder}/slot-{slot}")
    }

    fn variable(&self, slot: usize, operation: &'static str, body: Value) -> Request {
        put("/v1/var").path(&self.path(slot)).flag(operation).json(&body)
    }

    /// `None` if the thing is not there, or is someone else's.
    async fn send(&self, request: Request) -> Result<Option<Response>, Fault> {
        let request = self.scope.iter().fold(request, |request, (name, value)| request.query_if(name, value.as_ref()));
        let response = self.client.send(&request).await?;
        match response.status {
            200 => Ok(Some(response)),
            404 | 409 => Ok(None),
            _ => Err(Fault::of(&response)),
        }
    }
}

impl fmt::Display for Board {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.lock.place {
            LockPlace::Consul { prefix } => write!(f, "consul:{prefix}"),
            LockPlace::Nomad { path } => write!(f, "nomad:{path}"),
        }
    }
}

fn put(path: &'static str) -> Request {
    Request::new(Method::PUT, path)
}

fn text_at(response: Option<Response>, pointer: &str) -> Result<String, Fault> {
    let body: Value = response.map(|response| response.json()).transpose()?.unwrap_or_default();
    let text = body.pointer(pointer).and_then(Value::as_str).filter(|text| !text.is_empty());
    text.map(str::to_owned).ok_or_else(|| Fault::Refused("the server gave no id for the lock".to_owned()))
}
