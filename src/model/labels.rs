//! A small map of text to text.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};

use serde::{Deserialize, Serialize};

use super::CollectSorted;

/// An immutable map sorted by name. Every instance has several, and a tree's first node would outweigh their content.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(from = "BTreeMap<String, String>", into = "BTreeMap<String, String>")]
pub struct Labels(Option<Box<[(String, String)]>>);

impl Labels {
    /// Go tells an empty map from none, and prints them apart in JSON. A Consul server does too, but its streams
    /// don't, so the two compare equal.
    pub fn as_given(map: Option<BTreeMap<String, String>>) -> Self {
        Self(map.map(|map| map.into_iter().collect()))
    }

    pub fn is_given(&self) -> bool {
        self.0.is_some()
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        let at = self.pairs().binary_search_by(|(key, _)| key.as_str().cmp(name)).ok()?;
        Some(&self.pairs()[at].1)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &str)> {
        self.pairs().iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    pub fn is_empty(&self) -> bool {
        self.pairs().is_empty()
    }

    fn pairs(&self) -> &[(String, String)] {
        self.0.as_deref().unwrap_or_default()
    }
}

impl PartialEq for Labels {
    fn eq(&self, other: &Self) -> bool {
        self.pairs() == other.pairs()
    }
}

impl Eq for Labels {}

impl PartialOrd for Labels {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Labels {
    fn cmp(&self, other: &Self) -> Ordering {
        self.pairs().cmp(other.pairs())
    }
}

impl Hash for Labels {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.pairs().hash(state);
    }
}

impl From<BTreeMap<String, String>> for Labels {
    fn from(map: BTreeMap<String, String>) -> Self {
        Self::as_given(Some(map).filter(|map| !map.is_empty()))
    }
}

impl From<Labels> for BTreeMap<String, String> {
    fn from(labels: Labels) -> Self {
        labels.0.into_iter().flatten().collect_sorted()
    }
}

impl<K: Into<String>, V: Into<String>> FromIterator<(K, V)> for Labels {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        pairs.into_iter().map(|(name, value)| (name.into(), value.into())).collect_sorted::<BTreeMap<_, _>>().into()
    }
}
