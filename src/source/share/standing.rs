//! How well a replica is placed to read. Following a reader that is placed worse would cost a follower something.

use std::time::{Duration, Instant};

use data_encoding::HEXLOWER;
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::client::{Client, Request};
use crate::source::watch::now;

const ASK_AGAIN_AFTER: Duration = Duration::from_secs(60);
const TIMEOUT: Duration = Duration::from_secs(3);
/// The fields of a token that decide what it may read.
const GRANTS: [&str; 5] = ["Policies", "Roles", "ServiceIdentities", "NodeIdentities", "TemplatedPolicies"];

/// Stands for the rights of this replica's Consul token. Two tokens that were granted the same see the same.
#[derive(Default)]
pub struct ConsulRights(Option<(Instant, String)>);

impl ConsulRights {
    /// Empty if Consul has no ACLs, or is not read.
    pub async fn get(&mut self, consul: Option<Client>) -> String {
        if let Some(consul) = consul
            && self.0.as_ref().is_none_or(|(asked, _)| now() >= *asked + ASK_AGAIN_AFTER)
            && let Ok(response) = consul.send(&Request::get("/v1/acl/token/self").flag("stale").timeout(TIMEOUT)).await
        {
            match (response.status, response.json::<Value>()) {
                (200, Ok(token)) => self.0 = Some((now(), digest(&token))),
                (401, _) => self.0 = Some((now(), String::new())),
                (400..500, _) => self.0 = Some((now(), "anonymous".to_owned())),
                _ => {}
            }
        }
        self.0.as_ref().map(|(_, rights)| rights.clone()).unwrap_or_default()
    }
}

fn digest(token: &Value) -> String {
    let each = |field: &str| {
        token[field].as_array().into_iter().flatten().map(move |grant| format!("{field} {grant}")).collect::<Vec<_>>()
    };
    let mut grants = GRANTS.map(each).concat();
    grants.sort();
    HEXLOWER.encode(&Sha256::digest(grants.join("\n"))[..16])
}

/// Both Consul and Nomad have this endpoint, and need no token for it.
pub async fn is_silent(server: &Client) -> bool {
    let response = server.send(&Request::get("/v1/status/leader").timeout(TIMEOUT)).await;
    response.map_or(true, |response| response.status >= 500)
}
