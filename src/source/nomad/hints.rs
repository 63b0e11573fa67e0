//! Keeps the watches prompt that the budget has no connection for, by telling them when to fetch.
//!
//! One connection serves all the services of a namespace, and one all its variables.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::decode;
use super::location::Location;
use crate::background::{OwnedTask, spawn_owned};
use crate::client::{Fault, Request, Stream};
use crate::model::nomad::Item;
use crate::model::{CollectSorted, WatchId};
use crate::source::watch::{Permit, Refetch, Staleness, Subscription, WatchKind, Watcher};

/// A stream that is allowed says something at once. One that is denied gets a 200 too, and then silence.
const GREETING: Duration = Duration::from_secs(3);
/// Nomad sends a heartbeat every 30 s.
const SILENCE: Duration = Duration::from_secs(40);
const REOPEN_PAUSE: Duration = Duration::from_secs(1);
/// How often a stream that could not be had is tried again, and the need for hints is looked at.
const REVIEW: Duration = Duration::from_secs(30);
const LONGEST_LINE: usize = 16 << 20;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum HintTopic {
    Services,
    Variables,
}

pub struct NomadHints {
    watcher: Arc<Watcher>,
    wanted: watch::Receiver<bool>,
    groups: HashMap<(Location, HintTopic), (HintGroup, OwnedTask)>,
    _supervisor: OwnedTask,
}

/// The watches that one hint stands in for.
#[derive(Clone, Default)]
struct HintGroup(Arc<Mutex<Members>>);

#[derive(Default)]
struct Members {
    watches: HashMap<WatchId, (Item, Refetch)>,
    hinted: bool,
}

impl NomadHints {
    pub fn new(watcher: Arc<Watcher>) -> Self {
        let (sender, wanted) = watch::channel(false);
        Self {
            _supervisor: spawn_owned(supervise(watcher.clone(), sender)),
            watcher,
            wanted,
            groups: HashMap::default(),
        }
    }

    pub fn add(&mut self, id: WatchId, scope: Location, item: Item, refetch: Refetch) {
        let topic = match item {
            Item::Service { .. } | Item::Services => HintTopic::Services,
            Item::Variable { .. } | Item::Variables { .. } => HintTopic::Variables,
        };
        let (group, _) = self.groups.entry((scope.clone(), topic)).or_insert_with(|| {
            let group = HintGroup::default();
            (group.clone(), spawn_owned(serve(self.watcher.clone(), self.wanted.clone(), scope, topic, group)))
        });
        let mut members = group.0.lock();
        refetch.set_hinted(members.hinted);
        members.watches.insert(id, (item, refetch));
    }

    pub fn remove(&mut self, id: WatchId) {
        self.groups.retain(|_, (group, _)| {
            let mut members = group.0.lock();
            members.watches.remove(&id);
            !members.watches.is_empty()
        });
    }
}

impl HintGroup {
    fn each(&self, action: impl Fn(&Item, &Refetch)) {
        self.0.lock().watches.values().for_each(|(item, refetch)| action(item, refetch));
    }

    /// When hints begin, whatever happened before them is still to be found.
    fn set_hinted(&self, hinted: bool) {
        if std::mem::replace(&mut self.0.lock().hinted, hinted) != hinted {
            self.each(|_, refetch| {
                refetch.raise(Staleness::Possible);
                refetch.set_hinted(hinted);
            });
        }
    }
}

/// Says whether hints are worth their connections.
async fn supervise(watcher: Arc<Watcher>, wanted: watch::Sender<bool>) {
    loop {
        watcher.squeezed().await;
        while watcher.is_over_budget() {
            wanted.send_replace(true);
            sleep(REVIEW).await;
        }
        wanted.send_replace(false);
    }
}

async fn serve(
    watcher: Arc<Watcher>,
    mut wanted: watch::Receiver<bool>,
    scope: Location,
    topic: HintTopic,
    group: HintGroup,
) {
    while wanted.wait_for(|wanted| *wanted).await.is_ok() {
        let hint = Box::pin(async {
            match topic {
                HintTopic::Services => hint_services(&watcher, &scope, &group).await,
                HintTopic::Variables => hint_variables(&watcher, &scope, &group).await,
            }
        });
        tokio::select! {
            _ = hint => {}
            _ = wanted.wait_for(|wanted| !wanted) => group.set_hinted(false),
        }
    }
}

/// The event stream names the service that changed. Without it, the list of services tells only that one did.
async fn hint_services(watcher: &Arc<Watcher>, scope: &Location, group: &HintGroup) -> Infallible {
    loop {
        let retry = async {
            loop {
                sleep(REVIEW).await;
                if let Some(events) = EventStream::open(watcher, scope).await {
                    return events;
                }
            }
        };
        let mut events = match EventStream::open(watcher, scope).await {
            Some(events) => events,
            None => tokio::select! {
                events = retry => events,
                never = hint_coarsely(watcher, scope, group) => return never,
            },
        };
        group.set_hinted(false);
        group.set_hinted(true);
        while let Ok(Some(names)) = timeout(SILENCE, events.next()).await {
            group.each(|item, refetch| match item {
                Item::Service { name, .. } if names.contains(name) => refetch.raise(Staleness::Changed),
                Item::Services if !names.is_empty() => refetch.raise(Staleness::Changed),
                _ => {}
            });
        }
        drop(events);
        group.set_hinted(false);
        sleep(REOPEN_PAUSE).await;
    }
}

async fn hint_coarsely(watcher: &Arc<Watcher>, scope: &Location, group: &HintGroup) -> Infallible {
    let mut watch = Subscription::new(watcher, scope.apply(Request::get("/v1/services")), WatchKind::Hint);
    loop {
        group.set_hinted(watch.next(|_| Ok(())).await.is_ok());
        group.each(|_, refetch| refetch.raise(Staleness::Possible));
    }
}

/// The listing has each variable's index. It leaves out those that the token may not list, but wakes for them too.
async fn hint_variables(watcher: &Arc<Watcher>, scope: &Location, group: &HintGroup) -> Infallible {
    let mut watch = Subscription::new(watcher, scope.apply(Request::get("/v1/vars")), WatchKind::Hint);
    let mut last = None;
    loop {
        let listing = watch.next(|reply| decode::variables(&reply.response.body).map_err(Fault::Unreachable)).await;
        let now: Option<BTreeMap<_, _>> = listing
            .ok()
            .map(|fresh| fresh.value.into_iter().map(|entry| (entry.path, entry.modify_index)).collect_sorted());
        group.set_hinted(now.is_some());
        if let Some((now, last)) = now.as_ref().zip(last.as_ref()) {
            let changed = differences(last, now);
            group.each(|item, refetch| match item {
                Item::Variable { path } if changed.contains(path) => refetch.raise(Staleness::Changed),
                Item::Variable { path } if !now.contains_key(path) => refetch.raise(Staleness::Possible),
                Item::Variables { prefix } if changed.iter().any(|path| path.starts_with(prefix)) => {
                    refetch.raise(Staleness::Changed)
                }
                _ => {}
            });
        }
        last = now;
    }
}

fn differences<'a>(old: &'a BTreeMap<String, u64>, new: &'a BTreeMap<String, u64>) -> BTreeSet<&'a String> {
    old.keys().chain(new.keys()).filter(|path| old.get(*path) != new.get(*path)).collect_sorted()
}

/// An event stream that is known to be allowed.
struct EventStream {
    stream: Stream,
    unread: Vec<u8>,
    _permit: Permit,
}

impl EventStream {
    async fn open(watcher: &Arc<Watcher>, scope: &Location) -> Option<Self> {
        let request = scope.apply(Request::get("/v1/event/stream")).query("topic", "Service");
        let open = async {
            let permit = watcher.reserve().await;
            let stream = watcher.client().stream(&request).await.ok().filter(|stream| stream.status == 200)?;
            let mut events = Self { stream, unread: Vec::new(), _permit: permit };
            events.next().await.map(|_| events)
        };
        timeout(GREETING, open).await.ok()?
    }

    /// The services named by the next lines. Nothing once the stream ends or can't be understood.
    async fn next(&mut self) -> Option<BTreeSet<String>> {
        loop {
            let piece = self.stream.piece().await.ok()??;
            self.unread.extend_from_slice(&piece);
            if let Some(after) = piece.iter().rev().position(|byte| *byte == b'\n') {
                let rest = self.unread.split_off(self.unread.len() - after);
                let whole = std::mem::replace(&mut self.unread, rest);
                let lines = whole.split(|byte| *byte == b'\n').filter(|line| !line.trim_ascii().is_empty());
                let named: Result<Vec<_>, _> = lines.map(decode::changed_services).collect();
                return Some(named.ok()?.into_iter().flatten().collect_sorted());
            }
            if self.unread.len() > LONGEST_LINE {
                return None;
            }
        }
    }
}
