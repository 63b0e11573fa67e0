//! Keys, catalog entries and nodes. Each value points into the answer that it came from.

use std::sync::Arc;

use crate::model::consul::Node;
use crate::model::{Answer, Listed, Pair};
use crate::template::go::lang::instance::{labels, tags};
use crate::template::go::lang::{List, Object, Str, Value};

pub const KEY_PAIR: &str = "*dependency.KeyPair";

#[derive(Clone)]
pub struct KeyPair {
    pairs: Arc<[Pair]>,
    index: usize,
    /// Where in the path the key starts.
    start: usize,
}

impl KeyPair {
    /// Every pair, keyed by what follows the first `skip` bytes of its path.
    pub fn all(pairs: &Arc<[Pair]>, skip: usize) -> impl Iterator<Item = Self> {
        pairs.iter().enumerate().map(move |(index, pair)| {
            let key = pair.path.get(skip..).unwrap_or_default().trim_start_matches('/');
            Self { pairs: pairs.clone(), index, start: pair.path.len() - key.len() }
        })
    }

    /// The same pair without the first `skip` bytes of its key.
    pub fn below(&self, skip: usize) -> Self {
        Self { start: self.start + skip, ..self.clone() }
    }

    pub fn key(&self) -> &str {
        &self.pairs[self.index].path[self.start..]
    }

    pub fn value(&self) -> Str {
        self.pairs[self.index].value.clone().into()
    }
}

impl Object for KeyPair {
    fn type_name(&self) -> &'static str {
        KEY_PAIR
    }

    fn is_plain_data(&self) -> bool {
        true
    }

    fn fields(&self) -> &'static [&'static str] {
        &["Path", "Key", "Value", "CreateIndex", "ModifyIndex", "LockIndex", "Flags", "Session"]
    }

    fn field(&self, name: &str) -> Option<Value> {
        let pair = &self.pairs[self.index];
        Some(match name {
            "Key" => self.key().into(),
            "Value" => self.value().into(),
            "Path" => Value::str(&pair.path),
            "CreateIndex" => Value::uint64(pair.create_index),
            "ModifyIndex" => Value::uint64(pair.modify_index),
            "LockIndex" => Value::uint64(pair.lock_index),
            "Flags" => Value::uint64(pair.flags),
            "Session" => Value::str(&pair.session),
            _ => return None,
        })
    }
}

/// The services of a catalog, as a list of type `list_type`.
pub fn catalog(answer: Answer, list_type: &'static str) -> Value {
    let Answer::Services(services) = answer else { return List::typed(list_type, []).into() };
    let type_name = list_type.trim_start_matches("[]");
    let entry = |index| Value::object(CatalogEntry { type_name, services: services.clone(), index });
    List::typed(list_type, (0..services.len()).map(entry)).into()
}

struct CatalogEntry {
    type_name: &'static str,
    services: Arc<[Listed]>,
    index: usize,
}

impl Object for CatalogEntry {
    fn type_name(&self) -> &'static str {
        self.type_name
    }

    fn listed(&self) -> Option<&Listed> {
        self.services.get(self.index)
    }

    fn fields(&self) -> &'static [&'static str] {
        &["Name", "Tags"]
    }

    fn field(&self, name: &str) -> Option<Value> {
        let service = &self.services[self.index];
        match name {
            "Name" => Some(Value::str(&service.name)),
            "Tags" => Some(tags(&service.tags)),
            _ => None,
        }
    }
}

pub fn nodes(nodes: &[Arc<Node>]) -> Value {
    List::typed("[]*dependency.Node", nodes.iter().cloned().map(Value::object)).into()
}

impl Object for Arc<Node> {
    fn type_name(&self) -> &'static str {
        "*dependency.Node"
    }

    fn is_plain_data(&self) -> bool {
        true
    }

    fn fields(&self) -> &'static [&'static str] {
        &["ID", "Node", "Address", "Datacenter", "TaggedAddresses", "Meta"]
    }

    fn field(&self, name: &str) -> Option<Value> {
        Some(match name {
            "ID" => Value::str(&self.id),
            "Node" => Value::str(&self.name),
            "Address" => Value::str(&self.address),
            "Datacenter" => Value::str(&self.datacenter),
            "TaggedAddresses" => labels(&self.tagged_addresses),
            "Meta" => labels(&self.meta),
            _ => return None,
        })
    }
}
