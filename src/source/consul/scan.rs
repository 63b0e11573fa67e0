//! Finds out which services a registration has changed.
//!
//! No endpoint lists the instances of all services. But where nodes are far fewer than services, reading each node's
//! instances costs much less than reading each service's.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;
use std::sync::Arc;

use serde::Deserialize;
use tokio::task::JoinSet;

use super::api;
use crate::client::Request;
use crate::model::consul::Scope;
use crate::source::watch::Watcher;

/// A scan is made only if it takes this many times fewer requests than a sweep.
const LEAST_GAIN: usize = 4;

/// For each service, by its name in lower case, a hash of the versions of its instances.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct CatalogScan(BTreeMap<Box<str>, u64>);

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct NodeName {
    node: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct NodeServices {
    services: Option<foldhash::HashMap<Box<str>, ServiceVersion>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ServiceVersion {
    service: Box<str>,
    modify_index: u64,
}

impl CatalogScan {
    /// Gives nothing if that fails, or if a sweep of `services` queries would do as well. The leader is asked, as
    /// a change that a server has not heard of yet would not be looked for again.
    pub async fn read(watcher: &Arc<Watcher>, scope: &Scope, services: usize) -> Option<Self> {
        let nodes: Vec<NodeName> = get(watcher.clone(), api::nodes(scope)).await?;
        if nodes.len() * LEAST_GAIN > services {
            return None;
        }
        let read = |NodeName { node }| {
            let listing = get::<Option<NodeServices>>(watcher.clone(), api::node(scope, &node));
            async move { Some((node, listing.await?.and_then(|listing| listing.services).unwrap_or_default())) }
        };
        let (mut reads, mut scan) = (nodes.into_iter().map(read).collect::<JoinSet<_>>(), Self::default());
        while let Some(read) = reads.join_next().await {
            let (node, instances) = read.ok()??;
            instances.into_iter().for_each(|(id, version)| scan.add(&node, &id, version));
        }
        Some(scan)
    }

    /// The services that differ between the two.
    pub fn changed_since(&self, before: &Self) -> BTreeSet<String> {
        let names = self.0.keys().chain(before.0.keys());
        names.filter(|name| self.0.get(*name) != before.0.get(*name)).map(ToString::to_string).collect()
    }

    fn add(&mut self, node: &str, id: &str, ServiceVersion { mut service, modify_index }: ServiceVersion) {
        service.make_ascii_lowercase();
        let sum = self.0.entry(service).or_default();
        *sum = sum.wrapping_add(foldhash::quality::FixedState::default().hash_one((node, id, modify_index)));
    }
}

async fn get<T: serde::de::DeserializeOwned>(watcher: Arc<Watcher>, request: Request) -> Option<T> {
    watcher.fetch_in_turn(&request).await.ok().filter(|response| response.status == 200)?.json().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scan(instances: &[(&str, &str, u64)]) -> CatalogScan {
        let mut scan = CatalogScan::default();
        for (node, service, modify_index) in instances {
            scan.add(node, "id", ServiceVersion { service: (*service).into(), modify_index: *modify_index });
        }
        scan
    }

    #[test]
    fn a_service_has_changed_if_an_instance_was_added_removed_edited_or_moved() {
        let before =
            scan(&[("a", "same", 1), ("b", "same", 2), ("a", "Edited", 3), ("a", "moved", 4), ("a", "gone", 5)]);
        let after = scan(&[("b", "same", 2), ("a", "same", 1), ("a", "Edited", 6), ("b", "moved", 4), ("a", "new", 7)]);
        assert_eq!(Vec::from_iter(after.changed_since(&before)), ["edited", "gone", "moved", "new"]);
    }
}
