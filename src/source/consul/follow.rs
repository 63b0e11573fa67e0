//! The task of one query.

use std::sync::{Arc, Mutex};

use serde_json::Value;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::batch::Batcher;
use super::decode::{self, NodeCache};
use super::table::{QueryTable, RowGuard};
use super::{api, plan, sentinel};
use crate::client::{Fault, lock};
use crate::model::Answer;
use crate::model::consul::{Item, Query};
use crate::source::BackgroundTask;
use crate::source::report::Reporter;
use crate::source::watch::{Fresh, Refetch, Reply, Subscription, WatchKind, Watcher};

/// What the tasks of all queries share.
pub struct QueryContext {
    pub watcher: Arc<Watcher>,
    pub table: Arc<QueryTable>,
    pub batcher: Arc<Batcher>,
    pub nodes: Mutex<NodeCache>,
}

struct QueryTask {
    context: Arc<QueryContext>,
    query: Arc<Query>,
    watch: Subscription,
    reporter: Reporter,
    /// Set if hints may stand in for it.
    row: Option<RowGuard>,
    /// ACLs hid something from the last answer.
    was_filtered: bool,
}

/// The query counts towards the budget from now, so that hints can start before the first fetches.
pub fn start(context: Arc<QueryContext>, query: Arc<Query>, reporter: Reporter) -> (BackgroundTask, Refetch) {
    let can_block = api::can_block(&query.item) && query.item != Item::Node { name: None };
    let watch = match can_block {
        true => api::subscribe(&context.watcher, &query),
        false => Subscription::new(&context.watcher, api::request(&query), WatchKind::Polled(api::POLL)),
    };
    let refetch = watch.refetch();
    let row = can_block.then(|| context.table.insert(query.clone(), refetch.clone()));
    let task = Box::new(QueryTask { context, query: query.clone(), watch, reporter, row, was_filtered: false });
    let task = match query.item {
        Item::Node { name: None } => BackgroundTask::spawn(task.follow_own_node()),
        Item::Datacenters { skip_failing: true } => BackgroundTask::spawn(task.follow_live_datacenters()),
        Item::Prefix { .. } => BackgroundTask::spawn(task.follow_folder()),
        _ => BackgroundTask::spawn(task.follow(|_| {})),
    };
    (task, refetch)
}

impl QueryTask {
    async fn follow(mut self: Box<Self>, on_answer: impl Fn(&Answer)) {
        loop {
            let outcome = match self.watch.reply().await {
                // Boxed, so that a query that waits stays small.
                Ok(reply) => Box::pin(self.take_in(reply, &on_answer)).await,
                Err(fault) => Err(fault),
            };
            outcome.unwrap_or_else(|fault| self.reporter.fault(fault));
        }
    }

    async fn take_in(&mut self, reply: Fresh<Reply>, on_answer: impl Fn(&Answer)) -> Result<(), Fault> {
        let index = reply.value.index();
        let read = self.read(reply.value).await;
        let answer = self.watch.settle(read)?;
        on_answer(&answer);
        if let Some(row) = &self.row {
            row.set_last(Some(answer.clone()));
            if let Some(before) = self.reporter.last().filter(|_| self.context.watcher.is_over_budget()) {
                self.context.batcher.join(before, &answer, index).await;
            }
        }
        let left = decode::certificate_life(&self.query.item, &answer, jiff::Timestamp::now());
        self.reporter.answer(answer, reply.after_upset);
        left.into_iter().for_each(|left| self.reporter.expires(left));
        Ok(())
    }

    async fn read(&mut self, reply: Reply) -> Result<Answer, Fault> {
        let last = self.reporter.last();
        let answer = decode::answer(&self.query.item, &reply.response, last, &mut lock(&self.context.nodes))?;
        if answer.is_empty() {
            reply.require_leader()?;
            // A catalog that lists only Consul itself counts as empty, but a token may be meant to see just that.
            let lists_consul = matches!(&answer, Answer::Services(list) if !list.is_empty());
            if reply.is_filtered() && !lists_consul && !self.is_truly_empty().await? {
                return Err(Fault::Refused("ACLs hide every result from this token".to_owned()));
            }
        }
        self.was_filtered = reply.is_filtered();
        Ok(answer)
    }

    /// Whether an empty answer from which ACLs hid something is what the token would see anyway. A narrow token gets
    /// that mark on every answer, so it shows a lost right only where it is new.
    async fn is_truly_empty(&self) -> Result<bool, Fault> {
        let path = match (&self.query.item, self.reporter.last()) {
            (_, Some(last)) if last.is_empty() => return Ok(true),
            (_, Some(Answer::Pairs(pairs))) => pairs.first().map(|pair| pair.path.clone()),
            (Item::Prefix { path }, _) => Some(api::absent_key(&plan::folder(path))),
            (Item::Key { path }, _) => Some(path.clone()),
            _ => None,
        };
        let Some(path) = path else { return Ok(self.was_filtered) };
        // Unlike a listing, a read of one key is refused outright if the token lacks the right.
        let request = api::request(&Query { item: Item::Key { path }, scope: self.query.scope.clone() });
        let response = self.context.watcher.fetch(&request).await?;
        let is_marked_anew = response.header("x-consul-results-filtered-by-acls").is_some() && !self.was_filtered;
        match response.status {
            200 | 404 => Ok(!is_marked_anew || self.reporter.last().is_none()),
            403 => Ok(false),
            _ => Err(Fault::of(&response)),
        }
    }

    async fn follow_folder(self: Box<Self>) {
        let (context, query, (oldest, receiver)) = (self.context.clone(), self.query.clone(), watch::channel(None));
        let guard =
            sentinel::guard(&context.watcher, Some(&context.table), &query.scope, self.watch.refetch(), receiver);
        let offer = |answer: &Answer| {
            if let Answer::Pairs(pairs) = answer {
                sentinel::offer(&oldest, pairs.iter().map(|pair| (pair.create_index, &*pair.path)));
            }
        };
        tokio::select! {
            never = guard => match never {},
            () = self.follow(offer) => {}
        }
    }

    async fn follow_own_node(mut self: Box<Self>) {
        let name = loop {
            match self.watch.next(|reply| decode::node_name(&reply.response)).await {
                Ok(name) => break name.value,
                Err(fault) => self.reporter.fault(fault),
            }
        };
        self.query = Arc::new(Query { item: Item::Node { name: Some(name) }, scope: self.query.scope.clone() });
        self.watch = api::subscribe(&self.context.watcher, &self.query).with_refetch(self.watch.refetch());
        self.follow(|_| {}).await;
    }

    async fn follow_live_datacenters(mut self: Box<Self>) {
        loop {
            match self.watch.next(|reply| Ok(reply.response.json::<Vec<String>>()?)).await {
                Ok(Fresh { value, after_upset }) => {
                    let live = live_datacenters(&self.context.watcher, value).await;
                    self.reporter.answer(Answer::Document(Arc::new(Value::from(live))), after_upset);
                }
                Err(fault) => self.reporter.fault(fault),
            }
            // A datacenter fails or recovers while the list stays the same.
            self.watch.forget();
        }
    }
}

async fn live_datacenters(watcher: &Arc<Watcher>, names: Vec<String>) -> Vec<String> {
    let probe = |name: String| {
        let watcher = watcher.clone();
        async move { watcher.fetch(&api::probe(&name)).await.is_ok_and(|answer| answer.status == 200).then_some(name) }
    };
    let probes: JoinSet<_> = names.into_iter().map(probe).collect();
    let mut live: Vec<_> = probes.join_all().await.into_iter().flatten().collect();
    live.sort_unstable();
    live
}
