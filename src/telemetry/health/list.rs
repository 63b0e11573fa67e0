//! What names a list of instances, and how two states of a list differ.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::model::{CollectSorted, Instance, Query};

/// Since the Unix epoch.
pub type Millis = i64;

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ListKey {
    pub query: Query,
    /// Tells apart the agent's tokens, as each reads lists of its own. It is 0 for templates.
    pub caller: u64,
}

impl ListKey {
    pub fn selects(&self, instance: &Instance) -> bool {
        self.query.selection().is_none_or(|select| instance.has_tags(&select.tags))
    }
}

/// Calls `each` with the two states of every instance that may have changed.
pub fn compare<'a>(
    before: &'a [Arc<Instance>],
    after: &'a [Arc<Instance>],
    mut each: impl FnMut(Option<&'a Instance>, Option<&'a Instance>),
) {
    let is_same = |(old, new): &(&Arc<Instance>, &Arc<Instance>)| old.id == new.id && old.node == new.node;
    // Most changes leave most instances in their places, and those need no table.
    let head = before.iter().zip(after).take_while(is_same).count();
    let tail = before[head..].iter().rev().zip(after[head..].iter().rev()).take_while(is_same).count();
    let in_place = before.iter().zip(after).take(head).chain(before.iter().rev().zip(after.iter().rev()).take(tail));
    for (old, new) in in_place.filter(|(old, new)| !Arc::ptr_eq(old, new)) {
        each(Some(old), Some(new));
    }
    let mut left: BTreeMap<_, &Instance> =
        before[head..before.len() - tail].iter().map(|old| ((&old.node, &old.id), &**old)).collect_sorted();
    for new in &after[head..after.len() - tail] {
        each(left.remove(&(&new.node, &new.id)), Some(new));
    }
    for old in left.into_values() {
        each(Some(old), None);
    }
}
