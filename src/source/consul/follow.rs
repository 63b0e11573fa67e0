//! The task of one query.

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::batch::Batcher;
use super::decode::{self, Decoder};
use super::rights::{self, Grounds};
use super::table::{QueryTable, RowGuard};
use super::{api, sentinel};
use crate::background::{OwnedTask, spawn_owned};
use crate::client::{Fault, Response};
use crate::model::Answer;
use crate::model::consul::{Item, Query};
use crate::source::report::Reporter;
use crate::source::watch::{Fresh, Refetch, Reply, Subscription, WatchKind, Watcher};

/// What the tasks of all queries share.
pub struct QueryContext {
    pub watcher: Arc<Watcher>,
    pub table: Arc<QueryTable>,
    pub batcher: Arc<Batcher>,
    pub decoder: Mutex<Decoder>,
}

struct QueryTask {
    context: Arc<QueryContext>,
    query: Arc<Query>,
    watch: Subscription,
    reporter: Reporter,
    /// Set if hints may stand in for it.
    row: Option<RowGuard>,
    /// The last answer that was not empty.
    last_full: Option<Answer>,
}

/// The query counts towards the budget from now, so that hints can start before the first fetches.
pub fn start(context: Arc<QueryContext>, query: Arc<Query>, reporter: Reporter) -> (OwnedTask, Refetch) {
    let can_block = api::can_block(&query.item) && query.item != Item::Node { name: None };
    let watch = match can_block {
        true => api::subscribe(&context.watcher, &query),
        false => Subscription::new(&context.watcher, api::request(&query), WatchKind::Polled(api::POLL)),
    };
    let refetch = watch.refetch();
    let row = can_block.then(|| context.table.insert(query.clone(), refetch.clone()));
    let task = Box::new(QueryTask { context, query: query.clone(), watch, reporter, row, last_full: None });
    let task = match query.item {
        Item::Node { name: None } => spawn_owned(task.follow_own_node()),
        Item::Datacenters { skip_failing: true } => spawn_owned(task.follow_live_datacenters()),
        Item::Prefix { .. } => spawn_owned(task.follow_folder()),
        _ => spawn_owned(task.follow(|_| {})),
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
        let Some(answer) = self.watch.settle(read)? else {
            self.watch.forget();
            self.watch.refetch().force();
            return Ok(());
        };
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

    /// `None` if the reply is out of date already.
    async fn read(&mut self, reply: Reply) -> Result<Option<Answer>, Fault> {
        let answer = self.decode(&reply.response)?;
        if !rights::may_be_hidden(&self.query, &answer, self.last_full.as_ref()) {
            self.last_full = Some(answer.clone());
            return Ok(Some(answer));
        }
        reply.require_leader()?;
        let (watcher, last_full) = (&self.context.watcher, self.last_full.as_ref());
        let grounds = rights::establish(watcher, &self.query, &answer, reply.is_filtered(), last_full).await?;
        if grounds == Grounds::NothingIsHidden {
            return Ok(Some(answer));
        }
        self.watch.reread_later();
        // The right may be newer than the reply, and granting it wakes no blocking query.
        let is_known = self.reporter.is_current(&answer);
        let is_empty = is_known
            || rights::may_be_hidden(
                &self.query,
                &self.decode(&watcher.fetch(&api::request(&self.query)).await?)?,
                last_full,
            );
        Ok(is_empty.then_some(answer))
    }

    fn decode(&self, response: &Response) -> Result<Answer, Fault> {
        decode::answer(&self.query.item, response, self.reporter.last(), &mut self.context.decoder.lock())
    }

    async fn follow_folder(self: Box<Self>) {
        let (context, query, (chosen, receiver)) = (self.context.clone(), self.query.clone(), watch::channel(None));
        let guard =
            sentinel::guard(&context.watcher, Some(&context.table), &query.scope, self.watch.refetch(), receiver);
        let offer = |answer: &Answer| {
            if let Answer::Pairs(pairs) = answer {
                sentinel::offer(&chosen, pairs.iter().map(|pair| (pair.modify_index, &*pair.path)));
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
