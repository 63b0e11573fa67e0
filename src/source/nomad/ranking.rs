//! Finds out how a Nomad ranks instances for `choose`, so that a template picks what Nomad's own would.
//!
//! Nomad hashed with MD5 until 2.0.5, and with SHA-256 since. A task's token may not read the server's version, so
//! Nomad is asked for one pick on which the two hashes disagree.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::decode::{self, Registration};
use super::location::Location;
use crate::client::Request;
use crate::model::Status;
use crate::source::watch::{Watcher, now};
use crate::template::functions::choose;

/// The servers may be upgraded meanwhile.
const BELIEVED: Duration = Duration::from_secs(600);
/// Each key has at least an even chance of telling the hashes apart.
const MOST_KEYS: usize = 32;

pub struct Ranking {
    watcher: Arc<Watcher>,
    /// By region: whether it hashes with SHA-256, and when it was asked.
    known: tokio::sync::Mutex<HashMap<Option<String>, (bool, Instant)>>,
}

impl Ranking {
    pub fn new(watcher: Arc<Watcher>) -> Arc<Self> {
        Arc::new(Self { watcher, known: Default::default() })
    }

    /// Tells each of one service's registrations how it is ranked.
    pub async fn mark(&self, scope: &Location, list: &mut [Registration]) {
        let mut known = self.known.lock().await;
        let last = known.get(&scope.region).copied();
        let mut uses_sha256 = last.is_some_and(|(uses_sha256, _)| uses_sha256);
        if list.len() > 1 && last.is_none_or(|(_, asked)| now() >= asked + BELIEVED) {
            uses_sha256 = self.ask(scope, list).await.unwrap_or(uses_sha256);
            known.insert(scope.region.clone(), (uses_sha256, now()));
        }
        for registration in list {
            registration.ranks_by_sha256 = uses_sha256;
        }
    }

    /// `None` if Nomad gives neither pick, as when the list has changed.
    async fn ask(&self, scope: &Location, list: &[Registration]) -> Option<bool> {
        let (key, picks) = telling_key(list)?;
        let request = Request::get("/v1/service").segment(&list[0].service_name).query("choose", format!("1|{key}"));
        let response = self.watcher.fetch(&scope.apply(request).flag("stale")).await.ok()?;
        let picked = decode::registrations(&response.body).ok()?.pop()?;
        picks.iter().position(|id| *id == picked.id).map(|position| position == 1)
    }
}

/// A key, and the ids that MD5 and SHA-256 pick for it, which differ.
fn telling_key(list: &[Registration]) -> Option<(String, [String; 2])> {
    let ranked = [false, true].map(|ranks_by_sha256| {
        let instance = |it: &Registration| Registration { ranks_by_sha256, ..it.clone() }.instance(Status::Passing);
        list.iter().map(instance).map(Arc::new).collect::<Vec<_>>()
    });
    (0..MOST_KEYS).map(|number| number.to_string()).find_map(|key| {
        let picks = ranked.each_ref().map(|instances| choose(instances, 1, &key)[0].id.to_string());
        (picks[0] != picks[1]).then_some((key, picks))
    })
}
