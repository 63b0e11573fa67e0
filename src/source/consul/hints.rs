//! Runs hints while there are more queries than connections, and passes on what they report.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, sleep_until};

use super::batch::Batcher;
use super::plan::{self, Delta, Feed, Hint};
use super::table::QueryTable;
use super::{api, sentinel};
use crate::client::{Fault, Response};
use crate::source::BackgroundTask;
use crate::source::watch::{Fresh, Subscription, Watcher};

/// How often it is asked whether the hints are still needed.
const REVIEW: Duration = Duration::from_secs(10);
/// A hint that is denied or too large won't soon be otherwise, and costs the server each time.
const REFUSED_PAUSE: Duration = Duration::from_secs(300);
/// A process that renders once has usually ended by then.
const ONCE_DELAY: Duration = Duration::from_secs(2);

/// No delta means that the hint has stopped working.
type HintReport = (Hint, Option<Delta>);

#[derive(Clone)]
pub struct ConsulHints {
    pub watcher: Arc<Watcher>,
    pub table: Arc<QueryTable>,
    pub batcher: Arc<Batcher>,
}

struct RunningHint {
    _task: BackgroundTask,
    working: bool,
}

impl ConsulHints {
    pub async fn supervise(self, once: bool) {
        if once {
            sleep(ONCE_DELAY).await;
        }
        let mut changes = self.table.changes();
        loop {
            while !self.watcher.is_over_budget() {
                tokio::select! {
                    _ = changes.changed() => {}
                    () = self.watcher.squeezed() => {}
                }
            }
            tracing::debug!("Consul has more queries than connections, so a few coarse watches stand in for the rest");
            self.run().await;
            self.mark_covered(&BTreeMap::new());
        }
    }

    /// Returns once the queries fit in the budget again.
    async fn run(&self) {
        let ((sender, mut reports), mut changes) = (mpsc::unbounded_channel(), self.table.changes());
        let (mut running, mut review) = (BTreeMap::new(), Instant::now() + REVIEW);
        self.replan(&mut running, &sender);
        loop {
            tokio::select! {
                _ = changes.changed() => self.replan(&mut running, &sender),
                Some((hint, delta)) = reports.recv() => self.pass_on(&mut running, &hint, delta),
                () = sleep_until(review) => {
                    if !self.watcher.is_over_budget() {
                        return;
                    }
                    review = Instant::now() + REVIEW;
                }
            }
        }
    }

    fn replan(&self, running: &mut BTreeMap<Hint, RunningHint>, reports: &mpsc::UnboundedSender<HintReport>) {
        let wanted = plan::plan(self.table.rows().values().map(|row| &*row.query), &Vec::from_iter(running.keys()));
        running.retain(|hint, _| wanted.contains(hint));
        for hint in wanted {
            running.entry(hint).or_insert_with_key(|hint| {
                let watch = api::subscribe_hint(&self.watcher, hint);
                let task = BackgroundTask::spawn(self.clone().follow(hint.clone(), watch, reports.clone()));
                RunningHint { _task: task, working: false }
            });
        }
        self.mark_covered(running);
    }

    fn mark_covered(&self, running: &BTreeMap<Hint, RunningHint>) {
        let working: Vec<_> = running.iter().filter(|(_, running)| running.working).map(|(hint, _)| hint).collect();
        for row in self.table.rows().values() {
            row.refetch.set_hinted(plan::is_covered(&row.query, &working));
        }
    }

    fn pass_on(&self, running: &mut BTreeMap<Hint, RunningHint>, hint: &Hint, delta: Option<Delta>) {
        let Some(RunningHint { working, .. }) = running.get_mut(hint) else { return };
        if std::mem::replace(working, delta.is_some()) != delta.is_some() {
            self.mark_covered(running);
        }
        let Some(delta) = delta.filter(|delta| *delta != Delta::default()) else { return };
        for row in self.table.rows().values() {
            row.refetch.raise(plan::staleness(hint, &delta, &row.query, row.last.as_ref()));
        }
    }

    async fn follow(self, hint: Hint, mut watch: Subscription, reports: mpsc::UnboundedSender<HintReport>) {
        let (oldest, receiver) = watch::channel(None);
        let guard = sentinel::guard(&self.watcher, None, &hint.scope, watch.refetch(), receiver);
        let report = async {
            let mut last = None::<BTreeSet<Version>>;
            loop {
                match watch.next(|reply| Ok((versions(&hint.feed, &reply.response)?, reply.index()))).await {
                    Ok(Fresh { value: (value, index), after_upset }) => {
                        if let Feed::Keys(_) = hint.feed {
                            sentinel::offer(&oldest, value.iter().map(|key| (key.create_index, &*key.name)));
                        }
                        // What was fetched before the hint began may have changed since.
                        // The list of services never says whose instances have.
                        let delta = match last.filter(|_| !after_upset && hint.feed != Feed::Services) {
                            Some(last) => compare(&last, &value),
                            None => Delta { unplaced: true, ..Delta::default() },
                        };
                        last = Some(value);
                        let _ = reports.send((hint.clone(), Some(delta)));
                        if !matches!(hint.feed, Feed::Critical | Feed::Warning) {
                            self.batcher.note_hinted(index);
                        }
                    }
                    Err(fault) => {
                        tracing::debug!("the coarse watch {:?} on Consul is not working: {}", hint.feed, fault.cause());
                        last = None;
                        let _ = reports.send((hint.clone(), None));
                        if matches!(fault, Fault::Refused(_) | Fault::Invalid(_)) {
                            sleep(REFUSED_PAUSE).await;
                        }
                    }
                }
            }
        };
        tokio::select! {
            never = guard => match never {},
            never = report => never,
        }
    }
}

/// One version of a check, a node or a key.
#[derive(Default, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(default, rename_all = "PascalCase")]
struct Version {
    /// Empty for a node, and for a node's own check.
    #[serde(rename = "ServiceName", alias = "Key")]
    name: Box<str>,
    node: Box<str>,
    #[serde(rename = "CheckID")]
    check: Box<str>,
    create_index: u64,
    modify_index: u64,
}

fn versions(feed: &Feed, response: &Response) -> Result<BTreeSet<Version>, Fault> {
    if response.status == 404 || *feed == Feed::Services {
        return Ok(BTreeSet::new());
    }
    let mut versions: Vec<Version> = response.json()?;
    if !matches!(feed, Feed::Keys(_)) {
        versions.iter_mut().for_each(|version| version.name.make_ascii_lowercase());
    }
    Ok(versions.into_iter().collect())
}

fn compare(before: &BTreeSet<Version>, after: &BTreeSet<Version>) -> Delta {
    let mut delta = Delta::default();
    for version in before.symmetric_difference(after) {
        match &*version.name {
            "" => delta.nodes.insert(version.node.to_string()),
            name => delta.names.insert(name.to_owned()),
        };
    }
    delta
}
