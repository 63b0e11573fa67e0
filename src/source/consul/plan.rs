//! Which few coarse watches stand in for many queries, and what their news means for each.
//!
//! A hint only says what to fetch. Every answer still comes from the query's own request, so ACLs apply to it as ever.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::api;
use crate::model::Answer;
use crate::model::consul::{Item, Query, Scope};

/// The scopes with the most queries get hints. The others are swept.
const MOST_SCOPES: usize = 4;
const MOST_PREFIXES: usize = 4;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Hint {
    pub scope: Scope,
    pub signal: Signal,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Signal {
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
pub struct News {
    /// The services whose checks changed, in lower case, or the keys that did.
    pub names: BTreeSet<String>,
    /// The nodes whose own checks changed.
    pub nodes: BTreeSet<String>,
    /// Anything else may have changed too.
    pub unplaced: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Concern {
    Changed,
    Possible,
}

/// The hints that these queries need. Prefixes in `current` are kept where they can be, as hanging up is costly.
pub fn plan<'a>(queries: impl Iterator<Item = &'a Query>, current: &[&Hint]) -> BTreeSet<Hint> {
    let mut scopes: BTreeMap<&Scope, Vec<&Item>> = BTreeMap::new();
    // The coarse endpoints don't follow a service to its peers.
    for query in queries.filter(|query| query.scope.peer.is_none() && query.scope.sameness_group.is_none()) {
        scopes.entry(&query.scope).or_default().push(&query.item);
    }
    let mut scopes: Vec<_> = scopes.into_iter().collect();
    scopes.sort_by_key(|(_, items)| Reverse(items.len()));
    let mut hints = BTreeSet::new();
    for (scope, items) in scopes.into_iter().take(MOST_SCOPES) {
        let catalog: BTreeSet<_> = items.iter().flat_map(|item| catalog_signals(item)).collect();
        let kept = current.iter().filter(|hint| hint.scope == *scope).filter_map(|hint| match &hint.signal {
            Signal::Keys(prefix) => Some(prefix.as_str()),
            _ => None,
        });
        let prefixes = cover(items.iter().filter_map(|item| key_start(item)).collect(), kept.collect());
        let signals = catalog.into_iter().cloned().chain(prefixes.into_iter().map(Signal::Keys));
        hints.extend(signals.map(|signal| Hint { scope: scope.clone(), signal }));
    }
    hints
}

/// Whether these hints together notice every change to the query's answer.
pub fn is_covered(query: &Query, working: &[&Hint]) -> bool {
    let serving = working.iter().filter(|hint| serves(hint, query)).count();
    serving >= catalog_signals(&query.item).len().max(1)
}

/// What the news means for a query whose last answer was `last`.
pub fn concern(hint: &Hint, news: &News, query: &Query, last: Option<&Answer>) -> Option<Concern> {
    if !serves(hint, query) {
        return None;
    }
    let named = |name: &str| !news.names.is_empty() && news.names.contains(&name.to_ascii_lowercase());
    let changed = match &query.item {
        Item::Service { name, connect, .. } => {
            let instances = if let Some(Answer::Instances(list)) = last { &list[..] } else { &[] };
            // A proxy's checks go by the proxy's own name.
            named(name)
                || (*connect && instances.iter().any(|instance| named(&instance.name)))
                || (!news.nodes.is_empty() && instances.iter().any(|instance| news.nodes.contains(&instance.node)))
        }
        Item::Key { path } => news.names.contains(path),
        Item::Prefix { path } => {
            let folder = api::folder(path);
            news.names.range(folder.clone()..).next().is_some_and(|key| key.starts_with(&folder))
        }
        Item::Services | Item::Nodes { .. } => true,
        _ => false,
    };
    if changed { Some(Concern::Changed) } else { news.unplaced.then_some(Concern::Possible) }
}

fn serves(hint: &Hint, query: &Query) -> bool {
    hint.scope == query.scope
        && match (&hint.signal, &query.item) {
            (Signal::Keys(prefix), Item::Key { path }) => path.starts_with(prefix),
            (Signal::Keys(prefix), Item::Prefix { path }) => api::folder(path).starts_with(prefix),
            (signal, item) => catalog_signals(item).contains(signal),
        }
}

fn catalog_signals(item: &Item) -> &'static [Signal] {
    match item {
        Item::Service { .. } => &[Signal::Critical, Signal::Warning, Signal::Services, Signal::Nodes],
        Item::Services => &[Signal::Services],
        Item::Nodes { .. } => &[Signal::Nodes],
        Item::Node { .. } => &[Signal::Services, Signal::Nodes],
        _ => &[],
    }
}

/// What the keys that an item reads start with.
fn key_start(item: &Item) -> Option<String> {
    match item {
        Item::Key { path } => Some(path.clone()),
        Item::Prefix { path } => Some(api::folder(path)),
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

    fn hint(signal: Signal) -> Hint {
        Hint { scope: Scope::default(), signal }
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
        let about = |news: News| concern(&hint(Signal::Critical), &news, &service("Web"), Some(&last));
        assert_eq!(about(News { names: ["web".into()].into(), ..News::default() }), Some(Concern::Changed));
        assert_eq!(about(News { nodes: ["n1".into()].into(), ..News::default() }), Some(Concern::Changed));
        assert_eq!(about(News { names: ["db".into()].into(), nodes: ["n2".into()].into(), unplaced: false }), None);
        assert_eq!(about(News { unplaced: true, ..News::default() }), Some(Concern::Possible));
    }

    #[test]
    fn a_key_concerns_its_folder_and_not_one_with_a_shorter_name() {
        let news = News { names: ["shop2/a".into()].into(), ..News::default() };
        let about = |path: &str| {
            concern(&hint(Signal::Keys(String::new())), &news, &here(Item::Prefix { path: path.into() }), None)
        };
        assert_eq!([about("shop"), about("shop2"), about("")], [None, Some(Concern::Changed), Some(Concern::Changed)]);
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
