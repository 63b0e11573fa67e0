//! Notices a recursive delete that leaves a folder's blocking query asleep.
//!
//! Consul records such a delete under the prefix that was named. If that is shorter than the folder's, as `app` is than
//! `app/`, the folder's index can fall back to that of an earlier delete, and nothing wakes. The delete takes every key
//! in the folder, though, so a query on any one of them does wake.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::api;
use super::table::QueryTable;
use crate::model::consul::{Item, Query, Scope};
use crate::source::watch::{Refetch, Watcher};

/// How long either of the two queries is given to report what the other has.
const GRACE: Duration = Duration::from_millis(200);
/// The least time between two forced reads of the folder for the same key.
const PAUSE: Duration = Duration::from_secs(2);

/// `chosen` is one of the folder's keys, and is another only once that has gone. With a `table`, hints may stand in
/// for the query on the key.
pub async fn guard(
    watcher: &Arc<Watcher>,
    table: Option<&Arc<QueryTable>>,
    scope: &Scope,
    folder: Refetch,
    mut chosen: watch::Receiver<Option<String>>,
) -> Infallible {
    loop {
        folder.until_blocking().await;
        let Some(path) = chosen.borrow_and_update().clone() else {
            changed(&mut chosen).await;
            continue;
        };
        let query = Arc::new(Query { item: Item::Key { path }, scope: scope.clone() });
        let mut key = api::subscribe(watcher, &query);
        let _row = table.map(|table| table.insert(query, key.refetch()));
        let mut seen = chosen.clone();
        tokio::select! {
            () = async { while !key.next(|reply| Ok(reply.response.status == 404)).await.is_ok_and(|gone| gone.value) {} } => {}
            () = async { changed(&mut seen).await; sleep(GRACE).await } => {}
        }
        if timeout(GRACE, changed(&mut chosen)).await.is_err() {
            folder.force();
            let _ = timeout(PAUSE, changed(&mut chosen)).await;
        }
    }
}

/// Tells `guard` which of these keys to watch, each with the index of its last change. The one that has gone longest
/// without a change is the least likely to wake for nothing.
pub fn offer<'a>(chosen: &watch::Sender<Option<String>>, keys: impl Iterator<Item = (u64, &'a str)>) {
    chosen.send_if_modified(|chosen| {
        let key = keys.min_by_key(|(index, key)| (Some(*key) != chosen.as_deref(), *index)).map(|(_, key)| key);
        let is_another = chosen.as_deref() != key;
        *chosen = key.map(str::to_owned);
        is_another
    });
}

async fn changed(chosen: &mut watch::Receiver<Option<String>>) {
    if chosen.changed().await.is_err() {
        std::future::pending().await
    }
}
