//! Picks among a service's instances that stay put for as long as they are listed.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use md5::{Digest, Md5};

use super::functions::service_name;
use super::{Inputs, InstanceId, Picks};
use crate::model::{Instance, Query};

/// The picks of one pass.
#[derive(Default)]
pub struct Picker {
    pub picks: Picks,
    /// The latest lookup of each service, by its name in lower case.
    lookups: HashMap<String, Query>,
    /// What was picked for a count and a list, by the addresses of its instances.
    done: HashMap<(usize, Vec<usize>), Vec<Arc<Instance>>>,
    /// How many different lists have had each key.
    lists: HashMap<String, usize>,
    /// All that was picked before this pass, from any list.
    earlier: Option<HashSet<InstanceId>>,
}

fn identity(instance: &Instance) -> InstanceId {
    (instance.node.to_string(), instance.id.to_string())
}

impl Picker {
    pub fn note_lookups<'a>(&mut self, reads: impl Iterator<Item = &'a Query>) {
        self.lookups.extend(reads.filter_map(|query| Some((service_name(query)?.to_lowercase(), query.clone()))));
    }

    /// At most `count` of `list`. An instance that stays keeps its position, so the first stays the first.
    /// Without `spread`, a new pick goes by the order of the list.
    pub fn pick(&mut self, list: &[Arc<Instance>], count: usize, spread: bool, inputs: &Inputs) -> Vec<Arc<Instance>> {
        let occasion = (count, list.iter().map(|instance| Arc::as_ptr(instance).addr()).collect());
        if let Some(picked) = self.done.get(&occasion) {
            return picked.clone();
        }
        let key = self.key(list, count);
        let mut others: HashMap<_, _> = list.iter().map(|each| ((&*each.node, &*each.id), each)).collect();
        let before = inputs.picks.get(&key).into_iter().flatten().take(count);
        let kept: Vec<_> = before.map(|(node, id)| others.remove(&(&**node, &**id))).collect();

        // An edit or a change in the data can give a list another key, so what was picked under any key comes first.
        let earlier = self.earlier.get_or_insert_with(|| inputs.picks.values().flatten().cloned().collect());
        let is_full = kept.iter().flatten().count() == count;
        let mut others: Vec<_> =
            list.iter().filter(|each| !is_full && others.remove(&(&*each.node, &*each.id)).is_some()).collect();
        others.sort_by_cached_key(|instance| {
            let id = identity(instance);
            let rank: Option<[u8; 16]> =
                spread.then(|| Md5::digest([&*inputs.replica, &id.0, &id.1].join("\0")).into());
            (inputs.failing.contains(&id), instance.status, !earlier.contains(&id), rank)
        });
        let mut others = others.into_iter();
        let mut picked: Vec<_> = kept.into_iter().filter_map(|kept| kept.or_else(|| others.next())).cloned().collect();
        picked.extend(others.take(count - picked.len()).cloned());

        self.picks.insert(key, picked.iter().map(|instance| identity(instance)).collect());
        self.done.insert(occasion, picked.clone());
        picked
    }

    /// Names a list by the latest lookup of its service, which it may be only a part of.
    fn key(&mut self, list: &[Arc<Instance>], count: usize) -> String {
        let name = list.first().map_or("", |first| &first.name);
        let lookup = self.lookups.get(&name.to_lowercase());
        let key = format!("{count} of {}", lookup.map_or_else(|| name.escape_debug().to_string(), Query::to_string));
        match self.lists.entry(key.clone()).and_modify(|lists| *lists += 1).or_insert(1) {
            1 => key,
            number => format!("{key}, list {number}"),
        }
    }
}
