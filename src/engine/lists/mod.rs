//! The lists that one caller of the agent reads: the same watches and damping as a template's, with an index on each.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use foldhash::HashSet;
use serde::{Deserialize, Serialize};

use super::cause;
use super::event::{Effect, Outbox};
use super::generation::Generation;
use super::report::query_status;
use super::status::QueryStatus;
use super::time::{Alarm, Time};
use super::watch::{Changes, Reader, WatchContext, WatchFault};
use super::watches::Watches;
use crate::config::Damping;
use crate::model::{Answer, Query, Server, Update, WatchId};

/// How long a list outlasts its last request, so that a caller which polls or restarts finds its history.
const LINGER: Duration = Duration::from_secs(60);
/// The same for a list that has no answer, and so no history.
const LINGER_UNANSWERED: Duration = Duration::from_secs(5);

pub struct Lists {
    watches: Watches,
    damping: Damping,
    /// The one that is read with the caller's token.
    callers_server: Server,
    lists: BTreeMap<Query, List>,
    /// The index that stands for the time zero. An index is a time in milliseconds, so that it rises across restarts.
    epoch: u64,
    /// Those whose [`Served`] may differ from when it was last taken.
    outdated: BTreeSet<Query>,
    wake: Option<Time>,
    changes: Changes,
    out: Outbox,
}

struct List {
    index: u64,
    /// What the index stands for.
    answer: Option<Answer>,
    requests: usize,
    idle_since: Time,
}

/// What a request for a list is answered from.
#[derive(Clone, Debug, PartialEq)]
pub struct Served {
    pub index: u64,
    pub answer: Option<Answer>,
    /// The server has not said anything yet. An `answer` is from an earlier run.
    pub is_pending: bool,
    /// Why the server gives no answer, and since when.
    pub fault: Option<(String, Time)>,
}

/// What the next run needs in order to go on with a list. This is a stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredList {
    pub query: Query,
    /// Every instance, with those that are kept in as they were.
    answer: Answer,
    /// The instances that are kept out, by node and id, and for how much longer.
    kept_out: Vec<(String, String, Duration)>,
    /// Set if the server's list is empty, and `answer` is being held.
    hold_left: Option<Duration>,
}

impl Lists {
    pub fn new(damping: Damping, callers_server: Server, epoch: u64) -> Self {
        Self {
            watches: Watches::default(),
            damping,
            callers_server,
            lists: BTreeMap::new(),
            epoch,
            outdated: BTreeSet::new(),
            wake: None,
            changes: Changes::new(),
            out: Outbox::new(0),
        }
    }

    pub fn len(&self) -> usize {
        self.lists.len()
    }

    pub fn is_empty(&self) -> bool {
        self.lists.is_empty()
    }

    pub fn contains(&self, query: &Query) -> bool {
        self.lists.contains_key(query)
    }

    /// A request has come for a list. Each is followed by `close`.
    pub fn open(&mut self, now: Time, query: &Query) {
        if let Some(list) = self.lists.get_mut(query) {
            list.requests += 1;
            return;
        }
        self.lists
            .insert(query.clone(), List { index: self.index_at(now), answer: None, requests: 1, idle_since: now });
        self.outdated.insert(query.clone());
        self.act(now, |watches, cx| _ = watches.add_reader(query, Reader::Callers, cx));
    }

    pub fn close(&mut self, now: Time, query: &Query) {
        if let Some(list) = self.lists.get_mut(query) {
            list.requests -= 1;
            list.idle_since = now;
        }
    }

    /// Goes on with the lists of an earlier run. Their timers stand still until the server answers.
    pub fn restore(&mut self, now: Time, stored: Vec<StoredList>) {
        for StoredList { query, .. } in &stored {
            self.open(now, query);
            self.close(now, query);
        }
        self.act(now, |watches, cx| {
            for StoredList { query, answer, kept_out, hold_left } in stored {
                let Some(id) = watches.id_of(&query) else { continue };
                watches.change(id, cx, |watch, cx| {
                    if watch.believed.is_none() {
                        watch.use_stored(answer, cx);
                        // With no time at all, the hold would begin anew.
                        watch.stored_hold = hold_left.map(|left| left.max(Duration::from_millis(1)));
                    }
                    watch.keep_out(&query, &kept_out, cx);
                });
            }
        });
    }

    pub fn update(&mut self, now: Time, id: WatchId, update: Update) {
        // Another server's refusal says nothing of a caller's rights.
        let is_callers = self.watches.get(id).is_some_and(|watch| watch.query.server() == self.callers_server);
        let is_lost = is_callers && matches!(update, Update::Refused(_) | Update::Invalid(_));
        self.outdated.extend(self.queries_of(id));
        self.act(now, |watches, cx| {
            if is_lost {
                watches.change(id, cx, |watch, _| watch.forget());
            }
            watches.update(id, update, cx);
        });
    }

    /// The caller may no longer read all that this list holds. It is read anew, with no history.
    pub fn read_anew(&mut self, now: Time, query: &Query) {
        let queries = self.watches.id_of(query).map(|id| self.queries_of(id)).unwrap_or_default();
        self.act(now, |watches, cx| {
            queries.iter().for_each(|query| watches.remove_reader(query, Reader::Callers, cx));
            queries.iter().for_each(|query| _ = watches.add_reader(query, Reader::Callers, cx));
        });
        self.outdated.extend(queries);
    }

    /// Call it at [`Lists::poll_timeout`].
    pub fn tick(&mut self, now: Time) {
        self.act(now, |_, _| {});
    }

    /// Ends the lists that nobody asks for any more. Call it every few seconds.
    pub fn prune(&mut self, now: Time) {
        let is_unread = |query: &Query, list: &mut List| {
            let linger = if self.watches.answer_to(query).is_some() { LINGER } else { LINGER_UNANSWERED };
            list.requests == 0 && now >= list.idle_since + linger
        };
        let unread: Vec<_> = self.lists.extract_if(.., is_unread).map(|(query, _)| query).collect();
        self.act(now, |watches, cx| unread.iter().for_each(|query| watches.remove_reader(query, Reader::Callers, cx)));
        self.outdated.extend(unread);
    }

    /// Only `Watch`, `Unwatch`, `Note`, `Health`, and a `Generation` with no number for each change of a list.
    pub fn poll_effect(&mut self) -> Option<Effect> {
        self.out.effects.pop_front()
    }

    /// A list that may have changed, with nothing if it has ended.
    pub fn poll_served(&mut self) -> Option<(Query, Option<Served>)> {
        let query = self.outdated.pop_first()?;
        let served = self.served(&query);
        Some((query, served))
    }

    pub fn poll_timeout(&self) -> Option<Time> {
        self.wake
    }

    pub fn stored(&self, now: Time) -> Vec<StoredList> {
        let mut stored = Vec::new();
        for (_, watch) in self.watches.iter() {
            let Some(known) = watch.last_known(now) else { continue };
            for view in &watch.views {
                // One that waits to be added can be a part of a last list that is being held.
                let (kept_out, kept_in): (Vec<_>, Vec<_>) =
                    watch.holds(view, now).into_iter().partition(|it| it.1.keeps_out());
                let kept_in: HashSet<_> = kept_in.into_iter().map(|(it, ..)| (&it.node, &it.id)).collect();
                let kept_out = kept_out.into_iter().filter(|(it, ..)| !kept_in.contains(&(&it.node, &it.id)));
                let kept_out = kept_out.map(|(it, _, left)| (it.node.to_string(), it.id.to_string(), left)).collect();
                let answer = match &view.answer {
                    Some(shown @ Answer::Services(_)) => shown.clone(),
                    _ => known.clone(),
                };
                stored.push(StoredList {
                    query: view.query.clone(),
                    answer,
                    kept_out,
                    hold_left: watch.hold_left(now),
                });
            }
        }
        stored
    }

    pub fn status(&self, now: Time) -> impl Iterator<Item = QueryStatus> {
        self.watches
            .iter()
            .flat_map(move |(_, watch)| watch.views.iter().map(move |view| query_status(watch, view, now)))
    }

    fn served(&self, query: &Query) -> Option<Served> {
        let (list, watch) = (self.lists.get(query)?, self.watches.of(query)?);
        Some(Served {
            index: list.index,
            answer: self.watches.answer_to(query).cloned(),
            is_pending: watch.fault.is_none() && (watch.from_store || watch.believed.is_none()),
            fault: watch.fault.as_ref().map(|fault| (WatchFault::cause(fault).to_owned(), watch.since)),
        })
    }

    fn queries_of(&self, id: WatchId) -> Vec<Query> {
        self.watches.get(id).into_iter().flat_map(|watch| &watch.views).map(|view| view.query.clone()).collect()
    }

    fn index_at(&self, now: Time) -> u64 {
        self.epoch.saturating_add(now.as_millis().try_into().unwrap_or(u64::MAX))
    }

    /// Lets `change` act on the watches, and gives each list that then differs a new index.
    fn act(&mut self, now: Time, change: impl FnOnce(&mut Watches, &mut WatchContext)) {
        let mut cx = WatchContext { now, damping: self.damping, changes: &mut self.changes, out: &mut self.out };
        let mut alarm = Alarm { now, next: None, again: false };
        change(&mut self.watches, &mut cx);
        self.watches.tick(&mut alarm, &mut cx);
        self.wake = alarm.next;
        // Taking the snapshot lets go of the changes that gather beside it.
        let (snapshot, index) = (self.watches.snapshot(), self.index_at(now));
        for (change, _) in self.changes.drain(..) {
            let (Some(list), Some(after)) = (self.lists.get_mut(&change.query), snapshot.get(&change.query)) else {
                continue;
            };
            let before = list.answer.replace(after.clone());
            if before.as_ref() == Some(after) {
                continue;
            }
            list.index = index.max(list.index + 1);
            if let Some(before) = before {
                let causes = cause::describe(&change.query, &before, after);
                let generation = Generation { target: "lists".to_owned(), causes, ..Generation::default() };
                self.out.push(Effect::Generation(Box::new(generation)));
            }
            self.outdated.insert(change.query);
        }
    }
}
