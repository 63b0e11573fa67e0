//! Follows the allocations of one node.

use super::allocation::Allocation;
use crate::client::{Fault, Request, nomad_task};
use crate::config::Config;
use crate::model::Server;
use crate::source::nomad::{MAX_STALE, WAIT};
use crate::source::watch::{ReadOptions, Subscription, WatchKind, Watcher};

/// One for the blocking query, and room beside it for a fetch.
const CONNECTIONS: usize = 4;

pub struct NodeWatch(Subscription);

impl NodeWatch {
    /// The error is a mistake in the settings.
    pub fn new(config: &Config, node: &str) -> Result<Self, String> {
        let options = ReadOptions { server: Server::Nomad, max_stale: MAX_STALE, wait: WAIT, once: false };
        let watcher = Watcher::new(&nomad_task::connection(&config.nomad), options, CONNECTIONS.into())?;
        let request = Request::get("/v1/node").segment(node).segment("allocations");
        Ok(Self(Subscription::new(&watcher, request, WatchKind::Plain)))
    }

    /// Waits until they differ from the last time. Those of a namespace that the token may not read are left out.
    pub async fn next(&mut self) -> Result<Vec<Allocation>, Fault> {
        self.0.next(|reply| Ok(reply.response.json()?)).await.map(|fresh| fresh.value)
    }
}
