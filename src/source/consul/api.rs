//! The request for each thing that can be asked.

use std::time::Duration;

use super::plan::{Hint, Signal};
use crate::client::Request;
use crate::model::consul::{Item, Query, Scope};

/// How often the endpoints that can't block are read.
pub const POLL: Duration = Duration::from_secs(10);
/// A prefix that stands in for many keys may take in far more than they are.
const KEY_HINT_LIMIT: usize = 16 << 20;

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

pub fn hint_request(hint: &Hint) -> Request {
    let request = match &hint.signal {
        Signal::Critical => Request::get("/v1/health/state/critical"),
        Signal::Warning => Request::get("/v1/health/state/warning"),
        Signal::Services => Request::get("/v1/catalog/services"),
        Signal::Nodes => {
            return within(Request::get("/v1/catalog/nodes"), &Scope { namespace: None, ..hint.scope.clone() });
        }
        Signal::Keys(prefix) => keys_from(prefix).limit(KEY_HINT_LIMIT),
    };
    within(request, &hint.scope)
}

/// A small read that only a datacenter with a leader answers.
pub fn probe(datacenter: &str) -> Request {
    Request::get("/v1/catalog/service/consul").query("dc", datacenter)
}

/// What every key in a folder starts with. Consul matches plain text, so without the slash `shop` takes in `shop2`.
pub fn folder(path: &str) -> String {
    if path.is_empty() { String::new() } else { format!("{path}/") }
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
    let Scope { datacenter, namespace, partition, peer, sameness_group } = scope;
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
