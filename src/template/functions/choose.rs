//! Rendezvous hashing, with the same picks as Nomad's `choose` parameter.

use std::sync::Arc;

use md5::{Digest, Md5};
use sha2::Sha256;

use crate::model::{Instance, Origin};

/// The `count` instances that rank first for `key`, best first. When one goes, only those who picked it pick anew.
pub fn choose(instances: &[Arc<Instance>], count: usize, key: &str) -> Vec<Arc<Instance>> {
    let mut ranked = instances.to_vec();
    ranked.sort_by_cached_key(|instance| rank(instance, key));
    ranked.truncate(count);
    ranked
}

fn rank(instance: &Instance, key: &str) -> Vec<u8> {
    let (owner, namespace, tags) = match &instance.origin {
        Origin::Nomad(details) if details.stored_tags.is_empty() => {
            (&*details.allocation, details.namespace.as_str(), &instance.tags)
        }
        Origin::Nomad(details) => (&*details.allocation, details.namespace.as_str(), &details.stored_tags),
        Origin::Consul(_) => (&*instance.node, "", &instance.tags),
    };
    let mut hashed = u64::from(instance.port).to_be_bytes().to_vec();
    let names = [owner, &instance.id, namespace, &instance.address, &instance.name];
    hashed.extend(names.into_iter().chain(tags.iter().map(String::as_str)).chain([key]).flat_map(str::bytes));
    match &instance.origin {
        Origin::Nomad(details) if details.ranks_by_sha256 => Sha256::digest(hashed).to_vec(),
        _ => Md5::digest(hashed).to_vec(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::nomad::Details;

    fn instances() -> Vec<Arc<Instance>> {
        let instance = |n: u16| Instance {
            id: format!("id-{n}").into(),
            name: "web".into(),
            address: "10.0.0.1".into(),
            port: 8000 + n,
            tags: vec!["a".into(), "z".into()],
            origin: Origin::Nomad(Box::new(Details {
                namespace: "default".into(),
                allocation: format!("alloc-{n}"),
                stored_tags: vec!["z".into(), "a".into()],
                ..Details::default()
            })),
            ..Instance::default()
        };
        (0..6).map(instance).map(Arc::new).collect()
    }

    #[test]
    fn the_rank_is_the_digest_of_the_fields_in_nomads_order() {
        let digest = Md5::digest(b"\0\0\0\0\0\0\x1f\x40alloc-0id-0default10.0.0.1webzakey");
        assert_eq!(rank(&instances()[0], "key"), digest[..]);
    }

    #[test]
    fn losing_an_instance_leaves_the_other_picks() {
        let mut all = instances();
        let picks = choose(&all, 3, "key");
        all.retain(|instance| *instance != picks[0]);
        assert_eq!(choose(&all, 3, "key")[..2], picks[1..]);
        assert_eq!(choose(&all, 99, "key").len(), 5);
    }
}
