//! Says how two answers differ, by field. The values of keys, files, variables and secrets are never quoted.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use super::output::RenderedOutput;
use crate::model::{Answer, CollectSorted, Instance, Labels, Query};
use crate::template::InstanceId;

pub const KEEP_HINT: &str = "--on-missing keep would let those changes through";

/// How much a listener is told.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    /// All but secrets.
    Values,
    /// What has changed or failed, and never what it holds.
    NamesOnly,
}

/// One thing that has changed.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cause {
    what: String,
    /// Reads on from `what`.
    values: String,
}

impl Cause {
    pub fn shown(&self, detail: Detail) -> String {
        if detail == Detail::Values { self.to_string() } else { self.what.clone() }
    }

    /// In bytes.
    pub fn rough_size(&self) -> usize {
        size_of::<Self>() + self.what.len() + self.values.len()
    }

    fn within(self, subject: impl Display) -> Self {
        Self { what: format!("{subject}: {}", self.what), ..self }
    }
}

impl From<String> for Cause {
    fn from(what: String) -> Self {
        Self { what, values: String::new() }
    }
}

impl Display for Cause {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}{}", self.what, self.values)
    }
}

/// Why one output of a template differs from an earlier one.
pub fn between(before: &RenderedOutput, after: &RenderedOutput) -> Vec<Cause> {
    let changes = after.answers.changes_since(&before.answers).into_iter();
    let moved = differing(&before.output.picks, &after.output.picks).filter_map(|(list, before, after)| {
        let only_in = |own: &[InstanceId], other: &[InstanceId]| {
            let other: foldhash::HashSet<_> = other.iter().collect();
            abridge(own.iter().filter(|it| !other.contains(it)).map(|it| &it.1), ", ")
        };
        let (left, joined) = (only_in(before?, after?), only_in(after?, before?));
        Some(match (left.is_empty(), joined.is_empty()) {
            (true, _) => format!("sticky pick of {list}: {joined} fills a free place"),
            (_, true) => format!("sticky pick of {list}: {left} is no longer listed"),
            _ => format!("sticky pick of {list}: moved to {joined}, as {left} is no longer listed"),
        })
    });
    changes.flat_map(|(query, before, after)| describe(query, before, after)).chain(moved.map(Cause::from)).collect()
}

/// Whether instances have only come, gone or changed their health.
pub fn is_health_only(before: &Answer, after: &Answer) -> bool {
    let (Answer::Instances(before), Answer::Instances(after)) = (before, after) else { return false };
    let [before, after] = without_equal_ends(before, after);
    let before: foldhash::HashMap<_, _> = before.iter().map(|it| ((&it.node, &it.id), it)).collect();
    after.iter().all(|new| {
        before.get(&(&new.node, &new.id)).is_none_or(|old| {
            (&old.address, old.port, &old.tags, &old.meta) == (&new.address, new.port, &new.tags, &new.meta)
        })
    })
}

/// A change mostly touches few items of a long list.
fn without_equal_ends<'a, T: PartialEq>(before: &'a [T], after: &'a [T]) -> [&'a [T]; 2] {
    let head = before.iter().zip(after).take_while(|(old, new)| old == new).count();
    let (before, after) = (&before[head..], &after[head..]);
    let tail = before.iter().rev().zip(after.iter().rev()).take_while(|(old, new)| old == new).count();
    [before, after].map(|list| &list[..list.len() - tail])
}

/// One line for each thing that differs.
pub fn describe(query: &Query, before: &Answer, after: &Answer) -> Vec<Cause> {
    let mut lines = match (before, after) {
        _ if before == after => return Vec::new(),
        (Answer::Absent, _) => vec!["created".to_owned().into()],
        (_, Answer::Absent) => vec!["deleted".to_owned().into()],
        (Answer::Instances(before), Answer::Instances(after)) => {
            let identity = |instance: &Instance| (instance.id.clone(), instance.node.clone());
            let [before, after] =
                without_equal_ends(before, after).map(|list| list.iter().map(|i| (identity(i), &**i)).collect_sorted());
            differing(&before, &after)
                .flat_map(|(_, before, after)| instance(before.copied(), after.copied()))
                .collect()
        }
        (Answer::Services(before), Answer::Services(after)) => {
            by_name([before, after].map(|list| list.iter().map(|service| (&service.name, service)).collect_sorted()))
        }
        (Answer::Nodes(before), Answer::Nodes(after)) => {
            by_name([before, after].map(|list| list.iter().map(|node| (&node.name, node)).collect_sorted()))
        }
        (Answer::Pairs(before), Answer::Pairs(after)) => by_name(
            without_equal_ends(before, after)
                .map(|list| list.iter().map(|pair| (&pair.path, &pair.value)).collect_sorted()),
        ),
        (Answer::Variables(before), Answer::Variables(after)) => {
            by_name([before, after].map(|list| list.iter().map(|variable| (&variable.path, variable)).collect_sorted()))
        }
        (Answer::Names(before), Answer::Names(after)) => {
            by_name([before, after].map(|list| list.iter().map(|name| (name, ())).collect_sorted()))
        }
        (Answer::Variable(before), Answer::Variable(after)) => {
            by_name([before, after].map(|variable| variable.items.iter().collect_sorted()))
        }
        (Answer::Secret(before), Answer::Secret(after)) => {
            by_name([before, after].map(|secret| secret.fields().iter().collect_sorted()))
        }
        _ => Vec::new(),
    };
    if lines.is_empty() {
        lines.push("changed".to_owned().into());
    }
    lines.into_iter().map(|line| line.within(query)).collect()
}

/// The entries that are in only one of two maps, or differ between them, in order.
pub fn differing<'a, K: Ord, V: PartialEq>(
    before: &'a BTreeMap<K, V>,
    after: &'a BTreeMap<K, V>,
) -> impl Iterator<Item = (&'a K, Option<&'a V>, Option<&'a V>)> {
    let keys: BTreeSet<&K> = before.keys().chain(after.keys()).collect_sorted();
    keys.into_iter().map(|key| (key, before.get(key), after.get(key))).filter(|(_, before, after)| before != after)
}

pub fn verb(was_there: bool, is_there: bool) -> &'static str {
    match (was_there, is_there) {
        (false, _) => "added",
        (_, false) => "removed",
        _ => "changed",
    }
}

/// The first few items, and how many more there are.
pub fn abridge(items: impl IntoIterator<Item = impl Display>, separator: &str) -> String {
    const SHOWN: usize = 8;
    let mut items = items.into_iter();
    let shown: Vec<_> = items.by_ref().take(SHOWN).map(|item| item.to_string()).collect();
    match items.count() {
        0 => shown.join(separator),
        more => format!("{}{separator}and {more} more", shown.join(separator)),
    }
}

fn by_name<K: Ord + Display, V: PartialEq>([before, after]: [BTreeMap<K, V>; 2]) -> Vec<Cause> {
    differing(&before, &after)
        .map(|(name, was, is)| format!("{name} {}", verb(was.is_some(), is.is_some())).into())
        .collect()
}

fn instance(before: Option<&Instance>, after: Option<&Instance>) -> Vec<Cause> {
    let (Some(before), Some(after)) = (before, after) else {
        let verb = verb(before.is_some(), after.is_some());
        return before
            .or(after)
            .map(|it| Cause { what: format!("{} {verb}", it.id), values: format!(" ({})", it.endpoint()) })
            .into_iter()
            .collect();
    };
    let mut lines = Vec::new();
    let mut field = |name: &str, before: String, after: String| {
        if before != after {
            lines.push(Cause { what: name.to_owned(), values: format!(" {before} -> {after}") });
        }
    };
    field("address", before.address.to_string(), after.address.to_string());
    field("port", before.port.to_string(), after.port.to_string());
    field("status", before.status.to_string(), after.status.to_string());
    field("tags", format!("[{}]", before.tags.join(", ")), format!("[{}]", after.tags.join(", ")));
    let value = |meta: &Labels, name: &str| meta.get(name).unwrap_or("(none)").to_owned();
    for name in before.meta.iter().chain(after.meta.iter()).map(|(name, _)| name).collect_sorted::<BTreeSet<_>>() {
        field(&format!("meta.{name}"), value(&before.meta, name), value(&after.meta, name));
    }
    if lines.is_empty() {
        lines.push(format!("{} changed", before.origin.differing_part(&after.origin)).into());
    }
    lines.into_iter().map(|line| line.within(&after.id)).collect()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::engine::fixtures::{instance, key, listing, service};
    use crate::model::{Status, vault};

    fn describe(query: &Query, before: &Answer, after: &Answer) -> Vec<String> {
        super::describe(query, before, after).iter().map(ToString::to_string).collect()
    }

    #[test]
    fn an_instance_change_is_told_by_field() {
        let old = Instance { port: 6379, ..instance("redis-1", Status::Passing) };
        let new = Instance { port: 6380, meta: [("role", "primary")].into_iter().collect(), ..old.clone() };
        let gone = Instance { port: 1, address: "::1".into(), ..instance("redis-2", Status::Passing) };
        assert_eq!(
            describe(&service("redis"), &listing([old, gone]), &listing([new])),
            [
                "service redis: redis-1: port 6379 -> 6380",
                "service redis: redis-1: meta.role (none) -> primary",
                "service redis: redis-2 removed ([::1]:1)",
            ]
        );
    }

    #[test]
    fn values_are_not_quoted() {
        let text = |text: &'static str| Answer::Text(text.into());
        assert_eq!(describe(&key("a"), &text("hunter2"), &text("hunter3")), ["key a: changed"]);
        let secret = |password: &str| {
            let data = [("password".to_owned(), password.into()), ("user".to_owned(), "app".into())];
            Answer::Secret(Arc::new(vault::Secret { data: data.into_iter().collect(), ..Default::default() }))
        };
        let query = Query::Vault(vault::Query::Read { path: "kv/app".into(), params: Labels::default() });
        assert_eq!(describe(&query, &secret("hunter2"), &secret("hunter3")), ["secret kv/app: password changed"]);
    }

    #[test]
    fn a_long_list_is_cut_short() {
        assert_eq!(abridge(1..=2, ", "), "1, 2");
        assert_eq!(abridge(1..=11, ", "), "1, 2, 3, 4, 5, 6, 7, 8, and 3 more");
    }
}
