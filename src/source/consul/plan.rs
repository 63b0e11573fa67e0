//! Which few coarse watches stand in for many queries, and what their reports mean for each.
//!
//! A hint only says what to fetch. Every answer still comes from the query's own request, so ACLs apply to it as ever.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use crate::model::consul::{Item, Query, Scope};
use crate::model::{Answer, CollectSorted};
use crate::source::watch::Staleness;

/// The scopes with the most queries get hints. The others are swept.
const MOST_SCOPES: usize = 4;
const MOST_PREFIXES: usize = 4;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Hint {
    pub scope: Scope,
    pub feed: Feed,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Feed {
    /// Every change of health enters or leaves one of these two states. They are usually short lists,
    /// where the list of all checks is megabytes.
    Critical,
    Warning,
    /// Wakes for any instance that is added, removed or edited, without saying which.
    Services,
    Nodes,
    /// The keys that start with this text.
    Keys(String),
}

/// What a hint has seen change.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Delta {
    /// The services whose checks changed, in lower case, or the keys that did.
    pub names: BTreeSet<String>,
    /// The nodes that changed, or whose own checks did.
    pub nodes: BTreeSet<String>,
    /// Anything else may have changed too.
    pub unplaced: bool,
}

/// The hints that these queries need. Prefixes in `current` are kept where they can be, as hanging up is costly.
pub fn plan<'a>(queries: impl Iterator<Item = &'a Query>, current: &[&Hint]) -> BTreeSet<Hint> {
    let mut scopes: BTreeMap<&Scope, Vec<&Item>> = BTreeMap::new();
    // The coarse endpoints don't follow a service to its peers, and take other parameters.
    let is_plain =
        |scope: &Scope| scope.peer.is_none() && scope.sameness_group.is_none() && scope.parameters.is_empty();
    for query in queries.filter(|query| is_plain(&query.scope)) {
        scopes.entry(&query.scope).or_default().push(&query.item);
    }
    let mut scopes: Vec<_> = scopes.into_iter().collect();
    scopes.sort_by_cached_key(|(_, items)| Reverse(items.len()));
    let mut hints = BTreeSet::new();
    for (scope, items) in scopes.into_iter().take(MOST_SCOPES) {
        let catalog: BTreeSet<_> = items.iter().flat_map(|item| catalog_feeds(item)).collect_sorted();
        let kept = current.iter().filter(|hint| hint.scope == *scope).filter_map(|hint| match &hint.feed {
            Feed::Keys(prefix) => Some(prefix.as_str()),
            _ => None,
        });
        let prefixes = cover(items.iter().filter_map(|item| key_start(item)).collect(), kept.collect());
        let feeds = catalog.into_iter().cloned().chain(prefixes.into_iter().map(Feed::Keys));
        hints.extend(feeds.map(|feed| Hint { scope: scope.clone(), feed }));
    }
    hints
}

/// Whether these hints together notice every change to the query's answer.
pub fn is_covered(query: &Query, working: &[&Hint]) -> bool {
    let serving = working.iter().filter(|hint| serves(hint, query)).count();
    serving >= catalog_feeds(&query.item).len().max(1)
}

/// What the delta means for a query whose last answer was `last`.
pub fn staleness(hint: &Hint, delta: &Delta, query: &Query, last: Option<&Answer>) -> Staleness {
    if !serves(hint, query) {
        return Staleness::None;
    }
    let named = |name: &str| !delta.names.is_empty() && delta.names.contains(&name.to_ascii_lowercase());
    let changed = match &query.item {
        Item::Service { name, connect, .. } => {
            let instances = if let Some(Answer::Instances(list)) = last { &list[..] } else { &[] };
            // A proxy's checks go by the proxy's own name.
            named(name)
                || (*connect && instances.iter().any(|instance| named(&instance.name)))
                || (!delta.nodes.is_empty() && instances.iter().any(|instance| delta.nodes.contains(&*instance.node)))
        }
        Item::Key { path } => delta.names.contains(path),
        Item::Prefix { path } => {
            let start = folder(path);
            delta.names.range(start.clone()..).next().is_some_and(|key| key.starts_with(&start))
        }
        Item::Node { name: Some(name) } => delta.nodes.iter().any(|node| node.eq_ignore_ascii_case(name)),
        Item::Services | Item::Nodes { .. } => true,
        _ => false,
    };
    match changed {
        true => Staleness::Changed,
        false if delta.unplaced => Staleness::Possible,
        false => Staleness::None,
    }
}

fn serves(hint: &Hint, query: &Query) -> bool {
    hint.scope == query.scope
        && match (&hint.feed, &query.item) {
            (Feed::Keys(prefix), Item::Key { path }) => path.starts_with(prefix),
            (Feed::Keys(prefix), Item::Prefix { path }) => folder(path).starts_with(prefix),
            (feed, item) => catalog_feeds(item).contains(feed),
        }
}

fn catalog_feeds(item: &Item) -> &'static [Feed] {
    match item {
        Item::Service { .. } => &[Feed::Critical, Feed::Warning, Feed::Services, Feed::Nodes],
        Item::Services => &[Feed::Services],
        Item::Nodes { .. } => &[Feed::Nodes],
        Item::Node { .. } => &[Feed::Services, Feed::Nodes],
        _ => &[],
    }
}

/// What every key in a folder starts with. Consul matches plain text, so without the slash `shop` takes in `shop2`.
pub fn folder(path: &str) -> String {
    if path.is_empty() { String::new() } else { format!("{path}/") }
}

/// What the keys that an item reads start with.
fn key_start(item: &Item) -> Option<String> {
    match item {
        Item::Key { path } => Some(path.clone()),
        Item::Prefix { path } => Some(folder(path)),
        _ => None,
    }
}

/// A few prefixes that take in all the keys, and little else.
fn cover(mut keys: Vec<String>, mut kept: Vec<&str>) -> Vec<String> {
    keys.sort_unstable();
    keys.dedup();
    kept.retain(|prefix| keys.iter().any(|key| key.starts_with(prefix)));
    if keys.iter().all(|key| kept.iter().any(|prefix| key.starts_with(prefix))) {
        return kept.into_iter().map(str::to_owned).collect();
    }
    // Cut the sorted keys wherever neighbours have least in common, but only if all the cuts of that depth can be made.
    let depths: Vec<_> = keys.windows(2).map(|pair| common_start(&pair[0], &pair[1]).len()).collect();
    let mut ordered = depths.clone();
    ordered.sort_unstable();
    let uncut = ordered.get(MOST_PREFIXES - 1).copied().unwrap_or(usize::MAX);
    let ends = (0..keys.len()).filter(|at| depths.get(*at).is_none_or(|depth| *depth < uncut));
    let mut first = 0;
    let mut prefixes: Vec<String> = Vec::new();
    for last in ends {
        let common = common_start(&keys[first], &keys[last]);
        // A whole folder will take in the keys that come later.
        let folder = common.rfind('/').filter(|_| first < last).map_or(common, |slash| &common[..=slash]);
        prefixes.push(folder.to_owned());
        first = last + 1;
    }
    prefixes.sort_unstable();
    prefixes.dedup_by(|later, earlier| later.starts_with(earlier.as_str()));
    prefixes
}

fn common_start<'a>(a: &'a str, b: &str) -> &'a str {
    let length = a.bytes().zip(b.bytes()).take_while(|(a, b)| a == b).count();
    // Left as it is, `a/.` of `a/.x` and `a/.y` would be a dot segment.
    let common = &a[..a.floor_char_boundary(length)];
    if common.len() < a.len().max(b.len()) { common.trim_end_matches('.') } else { common }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::model::{Instance, Selection};

    fn here(item: Item) -> Query {
        Query { item, scope: Scope::default() }
    }

    fn service(name: &str) -> Query {
        here(Item::Service { name: name.into(), select: Selection::any(), near: None, connect: false })
    }

    fn hint(feed: Feed) -> Hint {
        Hint { scope: Scope::default(), feed }
    }

    fn covering(keys: &[&str], kept: &[&str]) -> Vec<String> {
        cover(keys.iter().map(|key| (*key).to_owned()).collect(), kept.to_vec())
    }

    #[test]
    fn prefixes_stay_within_the_folders_that_are_read() {
        let keys = ["app/db/a", "app/db/b", "app/db/c", "app/db/d", "app/db/e", "web/a", "web/b", "zone"];
        assert_eq!(covering(&keys, &[]), ["app/db/", "web/a", "web/b", "zone"]);
    }

    #[test]
    fn prefixes_that_still_serve_are_kept_and_the_rest_dropped() {
        assert_eq!(covering(&["app/a", "app/b"], &["app/", "old/"]), ["app/"]);
    }

    #[test]
    fn a_service_is_covered_only_while_all_four_hints_work() {
        let query = service("web");
        let hints = plan([&query].into_iter(), &[]);
        let hints = Vec::from_iter(&hints);
        assert!(is_covered(&query, &hints) && !is_covered(&query, &hints[1..]));
        assert!(!is_covered(&here(Item::ConnectRoots), &hints));
    }

    #[test]
    fn a_service_of_a_peer_or_of_another_datacenter_is_not_covered_by_local_hints() {
        let local = plan([&service("web")].into_iter(), &[]);
        let mut query = service("web");
        query.scope.datacenter = Some("dc2".into());
        assert!(!is_covered(&query, &Vec::from_iter(&local)));
        query.scope.peer = Some("other".into());
        assert!(plan([&query].into_iter(), &[]).is_empty());
    }

    #[test]
    fn a_check_concerns_its_service_in_any_letter_case_or_the_services_on_its_node() {
        let last = Answer::Instances([Arc::new(Instance { node: "n1".into(), ..Instance::default() })].into());
        let about = |delta: Delta| staleness(&hint(Feed::Critical), &delta, &service("Web"), Some(&last));
        assert_eq!(about(Delta { names: ["web".into()].into(), ..Delta::default() }), Staleness::Changed);
        assert_eq!(about(Delta { nodes: ["n1".into()].into(), ..Delta::default() }), Staleness::Changed);
        assert_eq!(
            about(Delta { names: ["db".into()].into(), nodes: ["n2".into()].into(), unplaced: false }),
            Staleness::None
        );
        assert_eq!(about(Delta { unplaced: true, ..Delta::default() }), Staleness::Possible);
    }

    #[test]
    fn a_key_concerns_its_folder_and_not_one_with_a_shorter_name() {
        let delta = Delta { names: ["shop2/a".into()].into(), ..Delta::default() };
        let about = |path: &str| {
            staleness(&hint(Feed::Keys(String::new())), &delta, &here(Item::Prefix { path: path.into() }), None)
        };
        assert_eq!(
            [about("shop"), about("shop2"), about("")],
            [Staleness::None, Staleness::Changed, Staleness::Changed]
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_few_prefixes_cover_any_keys(keys in prop::collection::vec(prop::collection::vec(0..5_usize, 1..6), 0..40)) {
            let keys: Vec<String> = keys.iter().map(|key| key.iter().map(|at| ["a", "b", "/", "é", "è"][*at]).collect()).collect();
            let prefixes = cover(keys.clone(), Vec::new());
            prop_assert!(prefixes.len() <= MOST_PREFIXES);
            prop_assert!(keys.iter().all(|key| prefixes.iter().filter(|prefix| key.starts_with(*prefix)).count() == 1));
        }
    }
}
