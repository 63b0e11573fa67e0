//! Spares Consul the short blocking queries of a young process, for as long as nothing changes.
//!
//! A young process may be in a crash loop, so its queries wait only briefly, and each is repeated many times. Instead,
//! a few coarse watches stand in for them. At the first change they all block, each on its own index, and lose nothing.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::api;
use super::plan::{self, Feed, Hint};
use super::table::QueryTable;
use crate::model::consul::{Item, Query};
use crate::source::watch::{Deferral, Refetch, Reply, Subscription, WatchKind, Watcher, sleep_until};

/// Fewer queries cost no more than the coarse watches would.
const FEWEST: usize = 17;
/// How long the first fetches wait for the coarse watches.
const START_LIMIT: Duration = Duration::from_secs(1);

pub async fn run(watcher: Arc<Watcher>, table: Arc<QueryTable>) {
    let (mut changes, mut groups) = (table.changes(), JoinSet::new());
    loop {
        let young_until = watcher.young_until();
        let new: Vec<_> = (table.rows().values().filter(|row| young_until.is_some() && row.refetch.is_new()))
            .map(|row| (row.query.clone(), row.refetch.clone()))
            .collect();
        if let Some(until) = young_until
            && new.len() >= FEWEST
            && !watcher.is_over_budget()
        {
            let hints = plan::plan(new.iter().map(|(query, _)| &**query), &[]);
            let working = Vec::from_iter(&hints);
            let covered = new.into_iter().filter(|(query, _)| plan::is_covered(query, &working));
            let covered: Vec<_> = covered.map(|(_, refetch)| refetch).collect();
            covered.iter().for_each(|refetch| refetch.defer(Deferral::Starting));
            groups.spawn(cover(watcher.clone(), table.clone(), Vec::from_iter(hints), covered, until));
        }
        let _ = changes.changed().await;
        while groups.try_join_next().is_some() {}
    }
}

async fn cover(watcher: Arc<Watcher>, table: Arc<QueryTable>, hints: Vec<Hint>, queries: Vec<Refetch>, until: Instant) {
    // Each watch drops its sender once it has its first answer.
    let (starting, mut started) = mpsc::channel::<()>(1);
    let watch = move |hint| until_change(watcher.clone(), hint, starting.clone());
    let mut watches: JoinSet<_> = hints.into_iter().map(watch).collect();
    if timeout(START_LIMIT, started.recv()).await.is_ok() {
        queries.iter().for_each(|refetch| refetch.defer(Deferral::Active));
        let mut changes = table.changes();
        tokio::select! {
            _ = changes.wait_for(|()| queries.iter().all(Refetch::is_orphaned)) => {}
            _ = watches.join_next() => {}
            () = sleep_until(Some(until)) => {}
        }
    }
    queries.iter().for_each(|refetch| refetch.defer(Deferral::None));
}

/// Also returns on any fault.
async fn until_change(watcher: Arc<Watcher>, hint: Hint, starting: mpsc::Sender<()>) {
    let mut watch = Subscription::new(&watcher, api::index_request(&hint), WatchKind::Hint);
    let first_key = |reply: &Reply| match hint.feed {
        Feed::Keys(_) if reply.response.status == 200 => Ok(reply.response.json::<Vec<String>>()?.into_iter().next()),
        _ => Ok(None),
    };
    let Ok(first) = watch.next(first_key).await else { return };
    drop(starting);
    // A recursive delete may wake only a query on one of the keys: see `sentinel`.
    let deleted = async {
        let Some(path) = first.value else { return std::future::pending().await };
        let request = api::request(&Query { item: Item::Key { path }, scope: hint.scope.clone() });
        let mut key = Subscription::new(&watcher, request, WatchKind::Hint);
        while key.next(|reply| Ok(reply.response.status == 200)).await.is_ok_and(|is_there| is_there.value) {}
    };
    tokio::select! {
        _ = watch.next(|_| Ok(())) => {}
        () = deleted => {}
    }
}
