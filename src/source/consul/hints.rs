//! Runs hints while there are more queries than connections, and passes their news on.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};

use super::plan::{self, Concern, Hint, News, Signal};
use super::{Shared, api};
use crate::client::Response;
use crate::source::watch::{Fresh, Reply, Watch};
use crate::source::{Fault, Task, lock};

/// How often it is asked whether the hints are still needed.
const REVIEW: Duration = Duration::from_secs(10);
/// A hint that is denied or too large won't soon be otherwise, and costs the server each time.
const REFUSED_PAUSE: Duration = Duration::from_secs(300);
/// A process that renders once has usually ended by then.
const ONCE_DELAY: Duration = Duration::from_secs(2);

/// No news means that the hint has stopped working.
type Report = (Hint, Option<News>);

struct Running {
    _task: Task,
    working: bool,
}

pub async fn supervise(shared: Arc<Shared>, once: bool) {
    if once {
        sleep(ONCE_DELAY).await;
    }
    loop {
        while !shared.watcher.is_over_budget() {
            tokio::select! {
                () = shared.bell.notified() => {}
                () = shared.watcher.squeezed() => {}
            }
        }
        tracing::debug!("Consul has more queries than connections, so a few coarse watches stand in for the rest");
        run_hints(&shared).await;
        mark_covered(&shared, &BTreeMap::new());
    }
}

/// Returns once the queries fit in the budget again.
async fn run_hints(shared: &Shared) {
    let (sender, mut reports) = mpsc::unbounded_channel();
    let (mut running, mut review) = (BTreeMap::new(), Instant::now() + REVIEW);
    replan(shared, &mut running, &sender);
    loop {
        tokio::select! {
            () = shared.bell.notified() => replan(shared, &mut running, &sender),
            Some((hint, news)) = reports.recv() => pass_on(shared, &mut running, &hint, news),
            () = sleep_until(review) => {
                if !shared.watcher.is_over_budget() {
                    return;
                }
                review = Instant::now() + REVIEW;
            }
        }
    }
}

fn replan(shared: &Shared, running: &mut BTreeMap<Hint, Running>, reports: &mpsc::UnboundedSender<Report>) {
    let wanted = plan::plan(lock(&shared.watches).values().map(|entry| &*entry.query), &Vec::from_iter(running.keys()));
    running.retain(|hint, _| wanted.contains(hint));
    for hint in wanted {
        running.entry(hint).or_insert_with_key(|hint| {
            let watch = shared.watcher.hint(api::hint_request(hint));
            Running { _task: Task::spawn(follow(hint.clone(), watch, reports.clone())), working: false }
        });
    }
    mark_covered(shared, running);
}

fn mark_covered(shared: &Shared, running: &BTreeMap<Hint, Running>) {
    let working: Vec<_> = running.iter().filter(|(_, running)| running.working).map(|(hint, _)| hint).collect();
    for entry in lock(&shared.watches).values() {
        entry.nudger.set_hinted(plan::is_covered(&entry.query, &working));
    }
}

fn pass_on(shared: &Shared, running: &mut BTreeMap<Hint, Running>, hint: &Hint, news: Option<News>) {
    let Some(Running { working, .. }) = running.get_mut(hint) else { return };
    if std::mem::replace(working, news.is_some()) != news.is_some() {
        mark_covered(shared, running);
    }
    let Some(news) = news.filter(|news| *news != News::default()) else { return };
    for entry in lock(&shared.watches).values() {
        match plan::concern(hint, &news, &entry.query, entry.last.as_ref()) {
            Some(Concern::Changed) => entry.nudger.changed(),
            Some(Concern::Possible) => entry.nudger.may_have_changed(),
            None => {}
        }
    }
}

async fn follow(hint: Hint, mut watch: Watch, reports: mpsc::UnboundedSender<Report>) {
    let mut last: Option<BTreeSet<Mark>> = None;
    loop {
        let outcome = watch.next(|reply: &Reply| marks(&hint.signal, &reply.response)).await;
        let refused = matches!(outcome, Err(Fault::Refused(_)));
        let news = match outcome {
            Ok(Fresh { value, after_upset }) => {
                let mut news = last.as_ref().map_or_else(News::default, |last| compare(last, &value));
                // What was fetched before the hint began may have changed since.
                news.unplaced =
                    last.is_none() || after_upset || matches!(hint.signal, Signal::Services | Signal::Nodes);
                last = Some(value);
                Some(news)
            }
            Err(fault) => {
                tracing::debug!("the coarse watch {:?} on Consul is not working: {}", hint.signal, fault.cause());
                last = None;
                None
            }
        };
        if reports.send((hint.clone(), news)).is_err() {
            return;
        }
        if refused {
            sleep(REFUSED_PAUSE).await;
        }
    }
}

/// One version of a check or a key.
#[derive(Default, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(default, rename_all = "PascalCase")]
struct Mark {
    /// Empty for a node's own check.
    #[serde(rename = "ServiceName", alias = "Key")]
    name: Box<str>,
    node: Box<str>,
    #[serde(rename = "CheckID")]
    check: Box<str>,
    modify_index: u64,
}

fn marks(signal: &Signal, response: &Response) -> Result<BTreeSet<Mark>, Fault> {
    if response.status == 404 || matches!(signal, Signal::Services | Signal::Nodes) {
        return Ok(BTreeSet::new());
    }
    let mut marks: Vec<Mark> = response.json()?;
    if !matches!(signal, Signal::Keys(_)) {
        marks.iter_mut().for_each(|mark| mark.name.make_ascii_lowercase());
    }
    Ok(marks.into_iter().collect())
}

fn compare(before: &BTreeSet<Mark>, after: &BTreeSet<Mark>) -> News {
    let mut news = News::default();
    for mark in before.symmetric_difference(after) {
        match &*mark.name {
            "" => news.nodes.insert(mark.node.to_string()),
            name => news.names.insert(name.to_owned()),
        };
    }
    news
}
