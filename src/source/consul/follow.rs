//! The task of one query.

use std::sync::Arc;

use serde_json::Value;
use tokio::task::JoinSet;

use super::{Entry, Shared, api, read};
use crate::model::consul::{Item, Query};
use crate::model::{Answer, WatchId};
use crate::source::watch::{Fresh, Reply, Watch, Watcher};
use crate::source::{Reporter, Task, lock};

/// The watch counts towards the budget from now, so that hints can start before the first fetches.
pub fn start(shared: Arc<Shared>, id: WatchId, query: Arc<Query>, reporter: Reporter) -> Task {
    match query.item {
        Item::Node { name: None } => Task::spawn(follow_own_node(shared, query, reporter)),
        Item::Datacenters { skip_failing: true } => Task::spawn(follow_live_datacenters(shared, query, reporter)),
        _ if api::can_block(&query.item) => {
            let watch = shared.watcher.watch(api::request(&query));
            lock(&shared.watches).insert(id, Entry { query: query.clone(), nudger: watch.nudger(), last: None });
            shared.bell.notify_one();
            Task::spawn(follow(shared, Some(id), query, Box::new(watch), reporter))
        }
        _ => {
            let watch = shared.watcher.poll(api::request(&query), api::POLL);
            Task::spawn(follow(shared, None, query, Box::new(watch), reporter))
        }
    }
}

/// `entry` names the watch among those that hints speak for.
async fn follow(
    shared: Arc<Shared>,
    entry: Option<WatchId>,
    query: Arc<Query>,
    mut watch: Box<Watch>,
    mut reporter: Reporter,
) {
    loop {
        let read = |reply: &Reply| {
            let answer = read::answer(&query.item, &reply.response, reporter.last(), &mut lock(&shared.nodes))?;
            if answer.is_empty() && !only_consul_is_visible(&answer, reply) {
                reply.vouch_for_empty()?;
            }
            Ok(answer)
        };
        match watch.next(read).await {
            Ok(Fresh { value, after_upset }) => reporter.answer(value, after_upset),
            Err(fault) => reporter.fault(fault),
        }
        let mut watches = lock(&shared.watches);
        if let Some(entry) = entry.and_then(|id| watches.get_mut(&id)) {
            entry.last = reporter.last().cloned();
        }
    }
}

/// A catalog that lists only Consul itself counts as empty, but a token may be meant to see just that.
fn only_consul_is_visible(answer: &Answer, reply: &Reply) -> bool {
    matches!(answer, Answer::Services(list) if !list.is_empty()) && reply.has_leader()
}

async fn follow_own_node(shared: Arc<Shared>, query: Arc<Query>, mut reporter: Reporter) {
    let mut agent = shared.watcher.poll(api::request(&query), api::POLL);
    let name = loop {
        match agent.next(|reply| read::node_name(&reply.response)).await {
            Ok(name) => break name.value,
            Err(fault) => reporter.fault(fault),
        }
    };
    let query = Query { item: Item::Node { name: Some(name) }, scope: query.scope.clone() };
    let watch = shared.watcher.watch(api::request(&query));
    follow(shared, None, Arc::new(query), Box::new(watch), reporter).await;
}

async fn follow_live_datacenters(shared: Arc<Shared>, query: Arc<Query>, mut reporter: Reporter) {
    let mut watch = shared.watcher.poll(api::request(&query), api::POLL);
    loop {
        match watch.next(|reply| Ok(reply.response.json::<Vec<String>>()?)).await {
            Ok(Fresh { value, after_upset }) => {
                let live = live_datacenters(&shared.watcher, value).await;
                reporter.answer(Answer::Document(Arc::new(Value::from(live))), after_upset);
            }
            Err(fault) => reporter.fault(fault),
        }
        // A datacenter fails or recovers while the list stays the same.
        watch.forget();
    }
}

async fn live_datacenters(watcher: &Watcher, names: Vec<String>) -> Vec<String> {
    let probe = |name: String| {
        let watcher = watcher.clone();
        async move { watcher.fetch(&api::probe(&name)).await.is_ok_and(|answer| answer.status == 200).then_some(name) }
    };
    let probes: JoinSet<_> = names.into_iter().map(probe).collect();
    let mut live: Vec<_> = probes.join_all().await.into_iter().flatten().collect();
    live.sort_unstable();
    live
}
