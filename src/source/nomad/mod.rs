//! Nomad's services and variables.
//!
//! Every query is one blocking watch. A service whose health is wanted passes through [`health`] as well, as Nomad's
//! list has none: check results live on each allocation's node, and must be polled.

mod allocation;
mod checks;
mod decode;
mod health;
mod hints;
mod location;
pub mod policy;
mod poller;
mod ranking;
mod schedule;
pub mod task;
mod variables;

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use tokio::sync::mpsc;

use self::decode::Registration;
use self::health::{HealthTracker, PollPolicy};
use self::hints::NomadHints;
use self::location::Location;
use self::poller::HealthInput;
use self::ranking::Ranking;
use self::variables::VariableList;
use super::budget::most_connections;
use super::report::Reporter;
use super::watch::{Fresh, ReadOptions, Refetch, Reply, Subscription, WatchKind, Watcher};
use super::{Sink, Source};
use crate::background::{OwnedTask, spawn_owned};
use crate::client::{Client, Fault, Request, nomad_task};
use crate::config::{Config, Mistakes};
use crate::model::nomad::{Item, Query};
use crate::model::{self, Answer, Server, WatchId};

const MAX_STALE: Duration = Duration::from_secs(2);
const WAIT: Duration = Duration::from_secs(60);
/// Fewer than the connections that the usual budget keeps for fetches, so that hung polls can't take them all.
const MOST_POLLS: usize = 12;

pub struct Nomad {
    sink: Sink,
    watcher: Arc<Watcher>,
    /// For queries that name none.
    usual: Location,
    watches: HashMap<WatchId, (OwnedTask, Refetch)>,
    hints: NomadHints,
    ranking: Arc<Ranking>,
    health: mpsc::UnboundedSender<HealthInput>,
    _poller: OwnedTask,
}

impl Nomad {
    pub fn client(&self) -> &Client {
        self.watcher.client()
    }

    pub fn new(config: &Config, sink: Sink) -> Result<Self, Mistakes> {
        let connection = nomad_task::connection(&config.nomad);
        let options = ReadOptions { server: Server::Nomad, max_stale: MAX_STALE, wait: WAIT, once: config.once };
        let most = most_connections(config, Server::Nomad);
        let watcher = Watcher::new(&connection, options, most.into())?;
        let job = policy::Job::from_env(config.task.as_ref().is_some_and(|task| task.external.is_some()));
        let policy = PollPolicy {
            poll: config.nomad.poll,
            concurrency: (most / 4).min(MOST_POLLS),
            require_checks: config.nomad.require_checks,
            remedy: Box::new(move |scope| policy::remedy(job.as_ref(), scope)),
        };
        let (health, inputs) = mpsc::unbounded_channel();
        let namespace = connection.namespace.unwrap_or_else(|| "default".to_owned());
        Ok(Self {
            sink,
            usual: Location { namespace, region: config.nomad.region.clone() },
            watches: HashMap::default(),
            hints: NomadHints::new(watcher.clone()),
            ranking: Ranking::new(watcher.clone()),
            health,
            _poller: spawn_owned(poller::run(HealthTracker::new(policy, fastrand::u64(..)), watcher.clone(), inputs)),
            watcher,
        })
    }
}

impl Source for Nomad {
    fn watch(&mut self, id: WatchId, query: model::Query) {
        let model::Query::Nomad(query) = query else { return };
        let Query { item, namespace, region } = Arc::unwrap_or_clone(query);
        let scope = Location {
            namespace: namespace.unwrap_or_else(|| self.usual.namespace.clone()),
            region: region.or_else(|| self.usual.region.clone()),
        };
        let watch = Subscription::new(&self.watcher, scope.apply(request(&item)), WatchKind::Plain);
        let refetch = watch.refetch();
        self.hints.add(id, scope.clone(), item.clone(), refetch.clone());
        let reporter = Reporter::new(self.sink.clone(), id);
        let task = match &item {
            Item::Service { select, .. } if select.statuses.is_any() => {
                let mut reporter = reporter;
                let report = move |listed| match listed {
                    Ok(Fresh::<Vec<_>> { value, after_upset }) => {
                        reporter.answer(decode::unfiltered(&value), after_upset)
                    }
                    Err(fault) => reporter.fault(fault),
                };
                spawn_owned(follow_registrations(watch, self.ranking.clone(), scope, report))
            }
            Item::Service { .. } => {
                let (health, region) = (self.health.clone(), scope.region.clone());
                let _ = health.send(HealthInput::Watch(id, reporter));
                let report = move |listed| {
                    let _ = health.send(match listed {
                        Ok(list) => HealthInput::Listed { watch: id, region: region.clone(), list },
                        Err(fault) => HealthInput::Faulted(id, fault),
                    });
                };
                spawn_owned(follow_registrations(watch, self.ranking.clone(), scope, report))
            }
            Item::Variables { prefix } => {
                let list = VariableList { watcher: self.watcher.clone(), prefix: prefix.clone(), scope };
                spawn_owned(follow(watch, item, Some(list), reporter))
            }
            _ => spawn_owned(follow(watch, item, None, reporter)),
        };
        self.watches.insert(id, (task, refetch));
    }

    fn refresh(&mut self, id: WatchId) {
        self.watches.get(&id).into_iter().for_each(|(_, refetch)| refetch.force());
    }

    fn is_outdated(&self, old: &Config, new: &Config) -> bool {
        old.nomad != new.nomad
    }

    fn unwatch(&mut self, id: WatchId) {
        self.watches.remove(&id);
        self.hints.remove(id);
        let _ = self.health.send(HealthInput::Unwatch(id));
    }
}

fn request(item: &Item) -> Request {
    match item {
        Item::Service { name, .. } => Request::get("/v1/service").segment(name),
        Item::Services => Request::get("/v1/services"),
        Item::Variable { path } => Request::get("/v1/var").path(path),
        Item::Variables { prefix } => Request::get("/v1/vars").query("prefix", prefix),
    }
}

async fn follow(mut watch: Subscription, item: Item, list: Option<VariableList>, mut reporter: Reporter) {
    let mut last_path = None;
    loop {
        let reply = match watch.reply().await {
            Ok(reply) => reply,
            Err(fault) => {
                reporter.fault(fault);
                continue;
            }
        };
        let mut read = answer(&item, &reply.value);
        if let (Ok(Answer::Variables(variables)), Some(list)) = (&read, &list) {
            match variables.first() {
                Some(first) => last_path = Some(first.path.clone()),
                None => {
                    read = Box::pin(list.establish_right(last_path.as_deref())).await.and(read);
                    watch.reread_later();
                }
            }
        }
        match watch.settle(read) {
            Ok(answer) => reporter.answer(answer, reply.after_upset),
            Err(fault) => reporter.fault(fault),
        }
    }
}

async fn follow_registrations(
    mut watch: Subscription,
    ranking: Arc<Ranking>,
    scope: Location,
    mut report: impl FnMut(Result<Fresh<Vec<Registration>>, Fault>),
) {
    let read = |reply: &Reply| {
        let list = decode::registrations(found(reply)?).map_err(Fault::Unreachable)?;
        if list.is_empty() { reply.require_leader().map(|()| list) } else { Ok(list) }
    };
    loop {
        let mut listed = watch.next(read).await;
        if let Ok(list) = &mut listed {
            Box::pin(ranking.mark(&scope, &mut list.value)).await;
        }
        report(listed);
    }
}

fn answer(item: &Item, reply: &Reply) -> Result<Answer, Fault> {
    let answer = match item {
        Item::Service { .. } | Item::Services => decode::services(found(reply)?),
        Item::Variable { .. } if reply.response.status == 404 => Ok(Answer::Absent),
        Item::Variable { .. } => decode::variable(found(reply)?).map(|variable| Answer::Variable(Arc::new(variable))),
        Item::Variables { .. } => decode::variables(found(reply)?).map(|list| Answer::Variables(list.into())),
    };
    let answer = answer.map_err(Fault::Unreachable)?;
    if answer.is_empty() { reply.require_leader().map(|()| answer) } else { Ok(answer) }
}

/// Nomad answers for an empty list with a 200, so a 404 is not one.
fn found(reply: &Reply) -> Result<&[u8], Fault> {
    if reply.response.status == 200 { Ok(&reply.response.body) } else { Err(Fault::of(&reply.response)) }
}
