//! Tells an empty answer from a denial, which Consul gives as an empty list too.
//!
//! Any token may ask Consul what it is allowed to read. A token with narrow rights is not allowed everything that a
//! list could hold, so it is also asked about what the list last held.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{api, plan};
use crate::client::{Fault, Method, Request};
use crate::model::consul::{Item, Query, Scope};
use crate::model::{Answer, CollectSorted};
use crate::source::watch::Watcher;

/// Consul takes 64 questions at once.
const MOST_WITNESSES: usize = 60;
/// Turning ACLs on takes a restart of Consul, so it need not be asked often.
const ACLS_STAY_OFF: Duration = Duration::from_secs(10);

/// A kind of resource, and a name. An empty name stands for all.
type Right = (&'static str, String);

/// Why an empty answer is believed.
#[derive(PartialEq, Eq)]
pub enum Grounds {
    NothingIsHidden,
    /// The token has the right now, though perhaps not yet when the answer was made.
    TokenMayRead,
}

enum Allowed {
    /// ACLs are off.
    All,
    These(BTreeSet<Right>),
    /// The endpoint is not a documented one, and a proxy may not pass it on.
    Unknown,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Decision {
    allow: bool,
}

/// The rights to what `answer` holds.
fn witnesses(answer: &Answer) -> BTreeSet<Right> {
    match answer {
        Answer::Instances(list) => list.iter().map(|it| ("node", it.node.to_string())).collect_sorted(),
        Answer::Services(list) => {
            list.iter().filter(|it| it.name != "consul").map(|it| ("service", it.name.clone())).collect_sorted()
        }
        Answer::Nodes(list) => list.iter().map(|it| ("node", it.name.clone())).collect_sorted(),
        Answer::Pairs(list) => list.iter().map(|it| ("key", it.path.clone())).collect_sorted(),
        Answer::Document(node) => services_on(node).map(|name| ("service", name.to_owned())).collect_sorted(),
        _ => BTreeSet::new(),
    }
}

/// Consul lists its own service on a server.
fn services_on(node: &Value) -> impl Iterator<Item = &str> {
    let services = node["Services"].as_object().into_iter().flat_map(|services| services.values());
    services.filter_map(|service| service["Service"].as_str()).filter(|name| *name != "consul")
}

/// Whether a lost right could be why `answer` holds nothing. A node is still shown when its services are hidden.
pub fn may_be_hidden(query: &Query, answer: &Answer, last_full: Option<&Answer>) -> bool {
    match (&query.item, answer, last_full) {
        (Item::Node { .. }, Answer::Document(node), Some(Answer::Document(before))) => {
            services_on(node).next().is_none() && services_on(before).next().is_some()
        }
        _ => answer.is_empty(),
    }
}

/// Asks whether a token may still read an answer that it was given earlier.
pub struct Rights {
    watcher: Arc<Watcher>,
    /// Until when Consul is taken to have no ACLs.
    unguarded_until: Mutex<Option<Instant>>,
}

impl Rights {
    pub(super) fn new(watcher: Arc<Watcher>) -> Self {
        Self { watcher, unguarded_until: Mutex::default() }
    }

    /// False only if Consul says so. Where it can't tell, the answer stands as it does in an outage.
    pub async fn may_read(&self, query: &Query, answer: &Answer) -> bool {
        if self.unguarded_until.lock().is_some_and(|until| Instant::now() < until) {
            return true;
        }
        let mut needed = witnesses(answer);
        if let Answer::Instances(list) = answer {
            needed.extend(list.iter().map(|instance| ("service", instance.name.to_string())));
        }
        // With nothing to ask about, one question still shows whether the token exists.
        let asked: Vec<_> = needed.iter().cloned().chain([("node", String::new())]).collect();
        for part in asked.chunks(MOST_WITNESSES) {
            match ask(&self.watcher, &query.scope, part.to_vec()).await {
                Ok(Allowed::These(allowed)) if query.scope.peer.is_none() => {
                    if part.iter().any(|right| needed.contains(right) && !allowed.contains(right)) {
                        return false;
                    }
                }
                Ok(Allowed::All) => {
                    *self.unguarded_until.lock() = Some(Instant::now() + ACLS_STAY_OFF);
                    break;
                }
                Err(Fault::Refused(_)) => return false,
                _ => break,
            }
        }
        true
    }
}

/// For an `empty` answer to `query`. `is_filtered`: Consul has marked it as having something hidden.
/// `last_full` is the last answer that was not empty.
pub async fn establish(
    watcher: &Watcher,
    query: &Query,
    empty: &Answer,
    is_filtered: bool,
    last_full: Option<&Answer>,
) -> Result<Grounds, Fault> {
    // What it takes in any case, and what takes in all that the answer could hold.
    let (needed, whole): (Option<Right>, Right) = match &query.item {
        Item::Service { name, .. } => (Some(("service", name.clone())), ("node", String::new())),
        Item::Services => (None, ("service", String::new())),
        Item::Nodes { .. } => (None, ("node", String::new())),
        Item::Node { name: Some(name) } => (None, ("node", name.clone())),
        Item::Prefix { path } => (None, ("key", plan::folder(path))),
        // A denial of anything else is a 403.
        _ => return Ok(Grounds::NothingIsHidden),
    };
    let witnesses: Vec<_> = last_full.into_iter().flat_map(witnesses).take(MOST_WITNESSES).collect();
    let asked: Vec<_> = needed.iter().chain([&whole]).chain(&witnesses).cloned().collect();
    let allowed = match ask(watcher, &query.scope, asked).await? {
        Allowed::All => return Ok(Grounds::NothingIsHidden),
        // A peer's services are read under other rules than the local ones of their names.
        Allowed::These(allowed) if query.scope.peer.is_none() => allowed,
        _ => return guess(watcher, query, is_filtered).await,
    };
    if let Some(right) = needed.filter(|right| !allowed.contains(right)) {
        return Err(denial(&right));
    }
    let lists_consul = matches!(empty, Answer::Services(list) if !list.is_empty());
    let may_read = match witnesses.iter().find(|right| !allowed.contains(right)) {
        Some(lost) => return Err(denial(lost)),
        None if allowed.contains(&whole) || !witnesses.is_empty() || lists_consul => true,
        None => matches!(query.item, Item::Service { .. }) && sees_a_node(watcher, &query.scope).await?,
    };
    if may_read { Ok(Grounds::TokenMayRead) } else { Err(denial(&whole)) }
}

fn denial((resource, name): &Right) -> Fault {
    let rule = match *resource {
        _ if name.is_empty() || name.ends_with('/') => format!("{resource}_prefix"),
        _ => (*resource).to_owned(),
    };
    Fault::Refused(format!("ACLs hide it: the token, if there is one, lacks `{rule} {name:?} {{ policy = \"read\" }}`"))
}

async fn ask(watcher: &Watcher, scope: &Scope, rights: Vec<Right>) -> Result<Allowed, Fault> {
    let question = |(resource, name): &Right| {
        let mut question = json!({"Resource": resource, "Segment": name, "Access": "read"});
        for (field, value) in [("Namespace", &scope.namespace), ("Partition", &scope.partition)] {
            if let Some(value) = value {
                question[field] = value.as_str().into();
            }
        }
        question
    };
    let request = Request::new(Method::POST, "/v1/internal/acl/authorize").query_if("dc", scope.datacenter.as_ref());
    let response = watcher.fetch(&request.json(&rights.iter().map(question).collect())).await?;
    Ok(match (response.status, response.json::<Vec<Decision>>()) {
        (200, Ok(decisions)) if decisions.len() == rights.len() => Allowed::These(
            rights.into_iter().zip(decisions).filter(|(_, it)| it.allow).map(|(right, _)| right).collect_sorted(),
        ),
        (401, _) if response.says("ACL support disabled") => Allowed::All,
        (403, _) if response.says("ACL not found") => return Err(Fault::of(&response)),
        (429 | 500 | 502..=504, _) => return Err(Fault::of(&response)),
        _ => Allowed::Unknown,
    })
}

/// Goes by what the documented API shows.
async fn guess(watcher: &Watcher, query: &Query, is_filtered: bool) -> Result<Grounds, Fault> {
    let is_denied = match &query.item {
        // Unlike a listing, a read of one key is refused outright.
        Item::Prefix { path } => {
            let key =
                Query { item: Item::Key { path: api::absent_key(&plan::folder(path)) }, scope: query.scope.clone() };
            watcher.fetch(&api::request(&key)).await?.status == 403
        }
        _ => is_filtered || !sees_a_node(watcher, &query.scope).await?,
    };
    if is_denied {
        Err(Fault::Refused("ACLs hide every result from this token".to_owned()))
    } else {
        Ok(Grounds::NothingIsHidden)
    }
}

/// A cluster always has a node, so a token that sees none sees no instance either.
async fn sees_a_node(watcher: &Watcher, scope: &Scope) -> Result<bool, Fault> {
    let scope = Scope { datacenter: scope.datacenter.clone(), partition: scope.partition.clone(), ..Scope::default() };
    let response =
        watcher.fetch(&api::request(&Query { item: Item::Nodes { near: None }, scope }).flag("stale")).await?;
    match response.status {
        200 => Ok(!response.json::<Vec<Value>>().is_ok_and(|nodes| nodes.is_empty())),
        429 | 500.. => Err(Fault::of(&response)),
        _ => Ok(true),
    }
}
