//! Runs the few coarse watches that stand in for many queries, and passes on what they report.
//!
//! They are needed while there are more queries than connections. They also spare Consul the queries of a young process,
//! which may be in a crash loop and so waits only briefly. That lasts until the first change: then the queries block,
//! each on its own index, and lose nothing.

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
use crate::background::{OwnedTask, spawn_owned};
use crate::client::{Fault, Response};
use crate::source::watch::{Deferral, Fresh, Subscription, Watcher};

/// How often it is asked whether the hints are still needed.
const REVIEW: Duration = Duration::from_secs(10);
/// A hint that is denied or too large won't soon be otherwise, and costs the server each time.
const REFUSED_PAUSE: Duration = Duration::from_secs(300);
/// A process that renders once has usually ended by then.
const ONCE_DELAY: Duration = Duration::from_secs(2);

/// A plan looks at every query. While queries come and go one by one, the next plan waits this long for each.
const PLAN_PAUSE: Duration = Duration::from_micros(20);

/// Fewer new queries cost a young process no more than the coarse watches would.
const FEWEST: usize = 17;
/// How long their first fetches wait for the coarse watches.
const START_LIMIT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Need {
    Budget,
    /// All that matters is whether anything changes.
    Youth,
}

/// No delta means that the hint has stopped working.
type HintReport = (Hint, Option<Delta>);

#[derive(Clone)]
pub struct ConsulHints {
    pub watcher: Arc<Watcher>,
    pub table: Arc<QueryTable>,
    pub batcher: Arc<Batcher>,
}

struct RunningHint {
    _task: OwnedTask,
    working: bool,
}

impl ConsulHints {
    pub async fn supervise(self, once: bool) {
        if once {
            sleep(ONCE_DELAY).await;
        }
        let mut changes = self.table.changes();
        loop {
            if self.watcher.is_over_budget() {
                tracing::debug!(
                    "Consul has more queries than connections, so a few coarse watches stand in for the rest"
                );
                self.run(Need::Budget).await;
            } else if !once && self.defer_new_queries() {
                self.run(Need::Youth).await;
            } else {
                tokio::select! {
                    _ = changes.changed() => {}
                    () = self.watcher.squeezed() => {}
                }
            }
        }
    }

    /// Returns once the need is over.
    async fn run(&self, need: Need) {
        let ((sender, mut reports), mut changes) = (mpsc::unbounded_channel(), self.table.changes());
        let (mut running, is_young) = (BTreeMap::new(), need == Need::Youth);
        let mut review = Instant::now() + if is_young { START_LIMIT } else { REVIEW };
        let mut next_plan = Instant::now();
        self.replan(need, &mut running, &sender);
        while !is_young || !running.is_empty() && !self.watcher.is_over_budget() {
            tokio::select! {
                _ = async {
                    if next_plan > Instant::now() {
                        sleep_until(next_plan).await;
                    }
                    changes.changed().await
                } => {
                    if is_young && self.defer_new_queries() {
                        review = Instant::now() + START_LIMIT;
                    }
                    self.replan(need, &mut running, &sender);
                    if !is_young {
                        next_plan = Instant::now() + PLAN_PAUSE * self.table.rows().len() as u32;
                    }
                }
                () = self.watcher.squeezed(), if is_young => {}
                Some((hint, delta)) = reports.recv() => {
                    if is_young && running.get(&hint).is_some_and(|hint| hint.working || delta.is_none()) {
                        break;
                    }
                    self.pass_on(&mut running, &hint, delta);
                }
                () = sleep_until(review) => {
                    let next = match need {
                        Need::Budget if self.watcher.is_over_budget() => Some(Instant::now() + REVIEW),
                        Need::Youth if running.values().all(|hint| hint.working) => self.watcher.young_until().map(Into::into),
                        _ => None,
                    };
                    let Some(next) = next else { break };
                    review = next;
                }
            }
        }
        for row in self.table.rows().values() {
            row.refetch.set_hinted(false);
            row.refetch.defer(Deferral::None);
        }
    }

    /// Holds back the first fetches of a young process's new queries, if there are enough. Returns whether it did.
    fn defer_new_queries(&self) -> bool {
        if self.watcher.young_until().is_none() {
            return false;
        }
        let rows = self.table.rows();
        let mut new: Vec<_> = rows.values().filter(|row| row.refetch.is_new()).collect();
        if new.len() >= FEWEST {
            let hints = plan::plan(new.iter().map(|row| &*row.query), &[]);
            let hints = Vec::from_iter(&hints);
            new.retain(|row| plan::is_covered(&row.query, &hints));
        }
        if new.len() < FEWEST {
            return false;
        }
        new.iter().for_each(|row| row.refetch.defer(Deferral::Starting));
        true
    }

    fn replan(
        &self,
        need: Need,
        running: &mut BTreeMap<Hint, RunningHint>,
        reports: &mpsc::UnboundedSender<HintReport>,
    ) {
        let wanted = {
            let rows = self.table.rows();
            let served = rows.values().filter(|row| need == Need::Budget || row.refetch.is_deferred());
            plan::plan(served.map(|row| &*row.query), &Vec::from_iter(running.keys()))
        };
        running.retain(|hint, _| wanted.contains(hint));
        for hint in wanted {
            running.entry(hint).or_insert_with_key(|hint| {
                let watch = api::subscribe_hint(&self.watcher, hint, need == Need::Youth);
                let task = spawn_owned(self.clone().follow(hint.clone(), watch, reports.clone()));
                RunningHint { _task: task, working: false }
            });
        }
        self.mark_covered(running);
    }

    fn mark_covered(&self, running: &BTreeMap<Hint, RunningHint>) {
        let working: Vec<_> = running.iter().filter(|(_, running)| running.working).map(|(hint, _)| hint).collect();
        let rows = self.table.rows();
        for row in rows.values() {
            row.refetch.set_sweep_size(rows.len());
            let is_covered = plan::is_covered(&row.query, &working);
            row.refetch.set_hinted(is_covered);
            if is_covered && row.refetch.is_deferred() {
                row.refetch.defer(Deferral::Active);
            }
        }
    }

    fn pass_on(&self, running: &mut BTreeMap<Hint, RunningHint>, hint: &Hint, delta: Option<Delta>) {
        let Some(RunningHint { working, .. }) = running.get_mut(hint) else { return };
        let has_switched = std::mem::replace(working, delta.is_some()) != delta.is_some();
        if let Some(delta) = delta.filter(|delta| *delta != Delta::default()) {
            for row in self.table.rows().values() {
                row.refetch.raise(plan::staleness(hint, &delta, &row.query, row.last.as_ref()));
            }
        }
        if has_switched {
            self.mark_covered(running);
        }
    }

    async fn follow(self, hint: Hint, mut watch: Subscription, reports: mpsc::UnboundedSender<HintReport>) {
        let (chosen, receiver) = watch::channel(None);
        let guard = sentinel::guard(&self.watcher, None, &hint.scope, watch.refetch(), receiver);
        let report = async {
            let mut last = None::<BTreeSet<Version>>;
            loop {
                match watch.next(|reply| Ok((versions(&hint.feed, &reply.response)?, reply.index()))).await {
                    Ok(Fresh { value: (value, index), after_upset }) => {
                        if let Feed::Keys(_) = hint.feed {
                            sentinel::offer(&chosen, value.iter().map(|key| (key.modify_index, &*key.name)));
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
    modify_index: u64,
}

fn versions(feed: &Feed, response: &Response) -> Result<BTreeSet<Version>, Fault> {
    if response.status == 404 || *feed == Feed::Services {
        return Ok(BTreeSet::new());
    }
    if let (Feed::Keys(_), Ok(names)) = (feed, response.json::<Vec<Box<str>>>()) {
        return Ok(names.into_iter().map(|name| Version { name, ..Version::default() }).collect());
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
