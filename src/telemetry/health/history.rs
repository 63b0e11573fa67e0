//! The recent changes of health, and the timeline that is made from them on request.
//!
//! Only changes are stored. The present lists are the engine's own, so an instance that does nothing costs nothing.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use compact_str::CompactString;
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::list::{ListKey, Millis, compare};
use crate::engine::Health;
use crate::model::{Instance, Status};

#[derive(Clone)]
pub struct HealthHistory {
    /// Nothing is known of the time before.
    since: Millis,
    lists: HashMap<ListKey, PresentList>,
    lists_seen: u64,
    changes: VecDeque<(Millis, HealthChange)>,
    max_changes: usize,
}

#[derive(Clone)]
struct PresentList {
    number: u64,
    since: Millis,
    reported: Option<Arc<[Arc<Instance>]>>,
    shown: Option<Arc<[Arc<Instance>]>>,
    is_unreachable: bool,
}

/// An instance's id and node.
type Identity = (CompactString, CompactString);

/// `list` is the number of a list.
#[derive(Clone)]
enum HealthChange {
    Reported { list: u64, instance: Identity, before: Option<Status>, after: Option<Status> },
    Listed { list: u64, instance: Identity, is_listed: bool },
    Unreachable { list: u64, is_unreachable: bool },
    Acted(Act),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Act {
    Start,
    Restart,
    /// A signal or a command.
    Reload,
}

/// What `/timeline` answers. Each series holds the times at which a value began, oldest first.
#[derive(Debug, Serialize, Deserialize)]
pub struct Timeline {
    pub version: u32,
    pub from: Millis,
    pub to: Millis,
    pub lists: Vec<ListTimeline>,
    pub acts: Vec<(Millis, Act)>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct ListTimeline {
    pub query: String,
    pub service: String,
    pub unreachable: Vec<(Millis, bool)>,
    /// Those that have changed.
    pub instances: Vec<InstanceTimeline>,
    /// How many others there are of each status.
    pub steady: BTreeMap<Status, usize>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct InstanceTimeline {
    pub id: String,
    pub node: String,
    /// Unset while it is not registered.
    pub reported: Vec<(Millis, Option<Status>)>,
    pub listed: Vec<(Millis, bool)>,
}

impl HealthHistory {
    pub fn new(now: Millis, max_changes: usize) -> Self {
        Self { since: now, lists: HashMap::default(), lists_seen: 0, changes: VecDeque::new(), max_changes }
    }

    pub fn note(&mut self, now: Millis, key: &ListKey, health: &Health) {
        if matches!(health, Health::Ended) {
            self.lists.remove(key);
            return;
        }
        let present = self.lists.entry(key.clone()).or_insert_with(|| {
            self.lists_seen += 1;
            PresentList { number: self.lists_seen, since: now, reported: None, shown: None, is_unreachable: false }
        });
        let (list, mut changes) = (present.number, Vec::new());
        let mut is_unreachable = present.is_unreachable;
        match health {
            Health::Reported { instances, .. } => {
                is_unreachable = false;
                let earlier = present.reported.replace(instances.clone());
                compare(earlier.as_ref().unwrap_or(instances), instances, |old, new| {
                    let [before, after] = [old, new].map(|it| it.filter(|it| key.selects(it)).map(|it| it.status));
                    if let Some(instance) = new.or(old).filter(|_| before != after) {
                        changes.push(HealthChange::Reported { list, instance: identity(instance), before, after });
                    }
                });
            }
            Health::Shown(instances) => {
                let earlier = present.shown.replace(instances.clone());
                compare(earlier.as_ref().unwrap_or(instances), instances, |old, new| {
                    if let Some(instance) = old.xor(new).map(identity) {
                        changes.push(HealthChange::Listed { list, instance, is_listed: new.is_some() });
                    }
                });
            }
            Health::Unreachable => is_unreachable = true,
            Health::Ended => {}
        }
        if std::mem::replace(&mut present.is_unreachable, is_unreachable) != is_unreachable {
            changes.push(HealthChange::Unreachable { list, is_unreachable });
        }
        for change in changes {
            self.push(now, change);
        }
    }

    pub fn acted(&mut self, now: Millis, act: Act) {
        self.push(now, HealthChange::Acted(act));
    }

    fn push(&mut self, now: Millis, change: HealthChange) {
        if self.changes.len() >= self.max_changes
            && let Some((time, _)) = self.changes.pop_front()
        {
            self.since = time;
        }
        // The clock may have been set back.
        let latest = self.changes.back().map_or(now, |(time, _)| *time);
        self.changes.push_back((now.max(latest), change));
    }

    /// It may take a while.
    pub fn timeline(&self, now: Millis) -> Timeline {
        let (mut by_list, mut acts) = (HashMap::<u64, Vec<_>>::default(), Vec::new());
        for entry @ (time, change) in &self.changes {
            match change {
                HealthChange::Reported { list, .. }
                | HealthChange::Listed { list, .. }
                | HealthChange::Unreachable { list, .. } => by_list.entry(*list).or_default().push(entry),
                HealthChange::Acted(act) => acts.push((*time, *act)),
            }
        }
        let mut lists = Vec::new();
        for (key, present) in &self.lists {
            let changes = by_list.remove(&present.number).unwrap_or_default();
            lists.push(present.timeline(key, present.since.max(self.since), &changes));
        }
        lists.sort_by_cached_key(|it| it.query.clone());
        Timeline { version: 1, from: self.since, to: now.max(self.since), lists, acts }
    }
}

impl PresentList {
    fn timeline(&self, key: &ListKey, since: Millis, changes: &[&(Millis, HealthChange)]) -> ListTimeline {
        let service = key.query.service().map(|(name, _)| name.to_owned()).unwrap_or_default();
        let mut list = ListTimeline { query: key.query.to_string(), service, ..ListTimeline::default() };
        let mut rows: BTreeMap<Identity, InstanceTimeline> = BTreeMap::new();
        for (time, change) in changes {
            match change {
                HealthChange::Reported { instance, before, after, .. } => {
                    extend(&mut rows.entry(instance.clone()).or_default().reported, (since, *before), (*time, *after));
                }
                HealthChange::Listed { instance, is_listed, .. } => {
                    let listed = &mut rows.entry(instance.clone()).or_default().listed;
                    extend(listed, (since, !is_listed), (*time, *is_listed));
                }
                HealthChange::Unreachable { is_unreachable, .. } => {
                    extend(&mut list.unreachable, (since, !is_unreachable), (*time, *is_unreachable));
                }
                HealthChange::Acted(_) => {}
            }
        }
        // A series with no change has had its present value all along.
        if list.unreachable.is_empty() {
            list.unreachable.push((since, self.is_unreachable));
        }
        for instance in self.reported.iter().flat_map(|all| all.iter()).filter(|it| key.selects(it)) {
            match rows.get_mut(&identity(instance)) {
                Some(row) if row.reported.is_empty() => row.reported.push((since, Some(instance.status))),
                Some(_) => {}
                None => *list.steady.entry(instance.status).or_default() += 1,
            }
        }
        for instance in self.shown.iter().flat_map(|all| all.iter()) {
            if let Some(row) = rows.get_mut(&identity(instance)).filter(|row| row.listed.is_empty()) {
                row.listed.push((since, true));
            }
        }
        for ((id, node), mut row) in rows {
            if row.reported.is_empty() {
                row.reported.push((since, None));
            }
            if row.listed.is_empty() {
                row.listed.push((since, false));
            }
            list.instances.push(InstanceTimeline { id: id.into(), node: node.into(), ..row });
        }
        list
    }
}

fn identity(instance: &Instance) -> Identity {
    (instance.id.clone(), instance.node.clone())
}

/// Adds `next` to a series, which begins with `first`.
fn extend<T>(series: &mut Vec<(Millis, T)>, first: (Millis, T), next: (Millis, T)) {
    if series.is_empty() {
        series.push(first);
    }
    series.push(next);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::mapping::service_query;

    fn reported(statuses: &[(&str, Status)]) -> Health {
        let instance =
            |(id, status): &(&str, Status)| Instance { id: (*id).into(), status: *status, ..Instance::default() };
        Health::Reported { instances: statuses.iter().map(instance).map(Arc::new).collect(), is_upset: false }
    }

    #[test]
    fn old_changes_are_forgotten_and_what_is_left_is_still_true() {
        let key = ListKey { query: service_query("web").unwrap(), caller: 0 };
        let mut history = HealthHistory::new(0, 3);
        for time in 0..=1000 {
            let status = if time % 2 == 0 { Status::Passing } else { Status::Critical };
            history.note(time, &key, &reported(&[("a", status), ("b", Status::Passing)]));
        }
        let timeline = history.timeline(2000);
        let (up, down) = (Some(Status::Passing), Some(Status::Critical));
        assert_eq!((timeline.from, history.changes.len()), (997, 3));
        assert_eq!(timeline.lists[0].instances[0].reported, [(997, down), (998, up), (999, down), (1000, up)]);
        assert_eq!(timeline.lists[0].steady, [(Status::Passing, 1)].into());
        history.note(2000, &key, &Health::Ended);
        assert!(history.lists.is_empty());
    }
}
