//! The request for each thing that can be asked.

use std::sync::Arc;
use std::time::Duration;

use super::plan::{Feed, Hint, folder};
use crate::client::Request;
use crate::model::consul::{Item, Query, Scope};
use crate::source::watch::{IndexOf, Subscription, WatchKind, Watcher};

/// How often the endpoints that can't block are read.
pub const POLL: Duration = Duration::from_secs(10);
/// A prefix that stands in for many keys may take in far more than they are.
const KEY_HINT_LIMIT: usize = 16 << 20;
/// Of the names alone.
const KEY_LIST_LIMIT: usize = 1 << 20;
/// A name that no key, tag or node has.
const PROBE: &str = "becalm-probe";

/// For a query that can block.
pub fn subscribe(watcher: &Arc<Watcher>, query: &Arc<Query>) -> Subscription {
    let (mut watch, query) = (Subscription::new(watcher, request(query), WatchKind::Plain), query.clone());
    if let Item::Service { near: None, .. } = query.item {
        // Only a server can sort by distance, and it leaves the order alone for a node that it does not know.
        watch = watch.with_stream_bypass(|request| request.query("near", PROBE));
    }
    watch.with_index_probe(move |of| match (of, &query.item) {
        // No instance has this tag, so the server has none to join with their checks and to encode.
        (IndexOf::Query, Item::Service { connect: false, .. }) => Some(request(&query).query("tag", PROBE)),
        (IndexOf::Store, Item::Key { path } | Item::Prefix { path }) => {
            Some(key_index_probe(&folder(path), &query.scope))
        }
        (IndexOf::Store, Item::Service { .. } | Item::Node { .. }) => {
            Some(within(Request::get("/v1/catalog/services"), &query.scope))
        }
        _ => None,
    })
}

/// With `index_only`, it wakes for the same changes but need not tell which they are.
pub fn subscribe_hint(watcher: &Arc<Watcher>, hint: &Hint, index_only: bool) -> Subscription {
    let request = if index_only { index_request(hint) } else { hint_request(hint) };
    let (watch, hint) = (Subscription::new(watcher, request, WatchKind::Hint), hint.clone());
    watch.with_index_probe(move |of| match (of, &hint.feed) {
        (IndexOf::Store, Feed::Keys(prefix)) => Some(key_index_probe(prefix, &hint.scope)),
        _ => None,
    })
}

pub fn request(query: &Query) -> Request {
    let request = match &query.item {
        Item::Service { name, near, connect, .. } => {
            let endpoint = if *connect { "/v1/health/connect" } else { "/v1/health/service" };
            Request::get(endpoint).path(name).query_if("near", near.as_ref())
        }
        Item::Services => Request::get("/v1/catalog/services"),
        Item::Nodes { near } => Request::get("/v1/catalog/nodes").query_if("near", near.as_ref()),
        Item::Key { path } => Request::get("/v1/kv").path(path),
        Item::Prefix { path } => keys_from(&folder(path)),
        Item::Node { name: Some(name) } => Request::get("/v1/catalog/node").segment(name),
        Item::Node { name: None } => return Request::get("/v1/agent/self"),
        Item::Datacenters { .. } => return Request::get("/v1/catalog/datacenters"),
        Item::ConnectRoots => Request::get("/v1/agent/connect/ca/roots"),
        Item::ConnectLeaf { service } => Request::get("/v1/agent/connect/ca/leaf").segment(service),
        Item::Peerings => Request::get("/v1/peerings"),
        Item::Partitions => Request::get("/v1/partitions"),
        Item::ExportedServices => Request::get("/v1/exported-services"),
        Item::ImportedServices => Request::get("/v1/imported-services"),
    };
    within(request, &query.scope)
}

fn hint_request(hint: &Hint) -> Request {
    let request = match &hint.feed {
        Feed::Critical => Request::get("/v1/health/state/critical"),
        Feed::Warning => Request::get("/v1/health/state/warning"),
        Feed::Services => Request::get("/v1/catalog/services"),
        Feed::Nodes => {
            return within(Request::get("/v1/catalog/nodes"), &Scope { namespace: None, ..hint.scope.clone() });
        }
        Feed::Keys(prefix) => keys_from(prefix).limit(KEY_HINT_LIMIT),
    };
    within(request, &hint.scope)
}

/// The least that can be asked for whose index is the hint's.
fn index_request(hint: &Hint) -> Request {
    match &hint.feed {
        Feed::Keys(prefix) => {
            within(Request::get("/v1/kv").path(prefix).flag("keys").limit(KEY_LIST_LIMIT), &hint.scope)
        }
        _ => hint_request(hint),
    }
}

/// A key that nobody writes, with the rights of the others that start with `prefix`.
pub fn absent_key(prefix: &str) -> String {
    format!("{prefix}{PROBE}")
}

/// The index of an absent key is that of the last write to any key.
fn key_index_probe(prefix: &str, scope: &Scope) -> Request {
    within(Request::get("/v1/kv").path(&absent_key(prefix)), scope)
}

/// A small read that only a datacenter with a leader answers.
pub fn probe(datacenter: &str) -> Request {
    Request::get("/v1/catalog/service/consul").query("dc", datacenter)
}

pub fn can_block(item: &Item) -> bool {
    use Item::{Datacenters, ExportedServices, ImportedServices, Partitions, Peerings};
    !matches!(item, Datacenters { .. } | Peerings | Partitions | ExportedServices | ImportedServices)
}

pub fn has_namespace(item: &Item) -> bool {
    can_block(item) && !matches!(item, Item::Nodes { .. } | Item::ConnectRoots)
}

fn keys_from(prefix: &str) -> Request {
    Request::get("/v1/kv").path(prefix).flag("recurse")
}

fn within(request: Request, scope: &Scope) -> Request {
    let Scope { datacenter, namespace, partition, peer, sameness_group, parameters } = scope;
    let request = parameters.iter().fold(request, |request, (name, value)| request.query(name, value));
    [
        ("dc", datacenter),
        ("ns", namespace),
        ("partition", partition),
        ("peer", peer),
        ("sameness-group", sameness_group),
    ]
    .into_iter()
    .fold(request, |request, (name, value)| request.query_if(name, value.as_ref()))
}
