//! The content of a data file, and how it answers a query.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::{Map, Value, json};

use crate::model::{Answer, CollectSorted, Instance, Listed, Origin, Pair, Query, Update, consul, nomad, vault};

pub const VERSION: u64 = 1;
pub const DEFAULT_DATACENTER: &str = "dc1";
pub const DEFAULT_NAMESPACE: &str = "default";
/// The node of an instance that names none.
pub const DEFAULT_NODE: &str = "local";

/// The sections that hold what lies elsewhere, each with the name that means "here".
pub const SCOPES: [(&str, &str); 6] = [
    ("datacenters", DEFAULT_DATACENTER),
    ("regions", "global"),
    ("partitions", "default"),
    ("namespaces", DEFAULT_NAMESPACE),
    ("peers", ""),
    ("sameness_groups", ""),
];

/// A name, or none, for each of [`SCOPES`].
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place(pub [Option<String>; 6]);

impl Place {
    pub fn of(query: &Query) -> Self {
        match query {
            Query::Consul(query) => {
                let consul::Scope { datacenter, namespace, partition, peer, sameness_group, .. } = query.scope.clone();
                Self([datacenter, None, partition, namespace, peer, sameness_group])
            }
            Query::Nomad(query) => Self([None, query.region.clone(), None, query.namespace.clone(), None, None]),
            _ => Self::default(),
        }
    }

    pub fn datacenter(&self) -> Option<&str> {
        self.0[0].as_deref()
    }

    pub fn namespace(&self) -> &str {
        self.0[3].as_deref().unwrap_or(DEFAULT_NAMESPACE)
    }
}

pub struct Store {
    /// The one that the top level describes.
    pub datacenter: String,
    pub places: BTreeMap<Place, Section>,
    /// Answers that are spelled out whole. They win over the sections.
    pub exact: BTreeMap<Query, Answer>,
}

impl Default for Store {
    fn default() -> Self {
        Self { datacenter: DEFAULT_DATACENTER.to_owned(), places: BTreeMap::new(), exact: BTreeMap::new() }
    }
}

pub type Services = BTreeMap<String, Arc<[Arc<Instance>]>>;

/// What one place holds. A catalog or a list of nodes that is left out follows from the services.
#[derive(Default)]
pub struct Section {
    pub services: Services,
    pub connect: Services,
    pub catalog: Option<Arc<[Listed]>>,
    pub nodes: Option<Arc<[Arc<consul::Node>]>>,
    pub keys: BTreeMap<String, Pair>,
    pub nomad_services: Services,
    pub nomad_catalog: Option<Arc<[Listed]>>,
    pub nomad_variables: BTreeMap<String, Arc<nomad::Variable>>,
    /// By path, with `?version=N` after it for a version that is not the newest.
    pub secrets: BTreeMap<String, Arc<vault::Secret>>,
}

impl Store {
    pub fn update(&self, query: &Query) -> Update {
        self.answer(query).map_or_else(Update::Refused, Update::Answer)
    }

    fn answer(&self, query: &Query) -> Result<Answer, String> {
        if let Some(answer) = self.exact.get(query) {
            return Ok(answer.clone());
        }
        let nothing = Section::default();
        let section = self.section(Place::of(query))?.unwrap_or(&nothing);
        match query {
            Query::Consul(query) => Ok(self.consul(section, &query.item)),
            Query::Nomad(query) => Ok(section.nomad(&query.item)),
            Query::Vault(query) => Ok(section.vault(query)),
            _ => Err("a data file answers only for servers".to_owned()),
        }
    }

    /// As in Consul, an unknown datacenter is an error, where another unknown place is just empty.
    fn section(&self, mut place: Place) -> Result<Option<&Section>, String> {
        if let Some(section) = self.places.get(&place) {
            return Ok(Some(section));
        }
        for (index, (name, (_, here))) in place.0.iter_mut().zip(SCOPES).enumerate() {
            name.take_if(|name| name == if index == 0 { &self.datacenter } else { here });
        }
        match place.datacenter() {
            Some(name) if !self.datacenters().contains(name) => {
                Err(format!("the data file has no datacenter \"{name}\""))
            }
            _ => Ok(self.places.get(&place)),
        }
    }

    fn datacenters(&self) -> BTreeSet<&str> {
        self.places.keys().filter_map(Place::datacenter).chain([&*self.datacenter]).collect_sorted()
    }

    fn consul(&self, section: &Section, item: &consul::Item) -> Answer {
        use consul::Item;
        let document = |value| Answer::Document(Arc::new(value));
        match item {
            Item::Service { name, connect, .. } => {
                let services = if *connect { &section.connect } else { &section.services };
                let any_case = || services.iter().find(|(own, _)| own.eq_ignore_ascii_case(name)).map(|(_, list)| list);
                Answer::Instances(services.get(name).or_else(any_case).cloned().unwrap_or_default())
            }
            Item::Services => Answer::Services(section.catalog.clone().unwrap_or_else(|| catalog(&section.services))),
            Item::Nodes { .. } => Answer::Nodes(section.all_nodes()),
            Item::Key { path } => section.keys.get(path).map_or(Answer::Absent, |key| Answer::Text(key.value.clone())),
            Item::Prefix { path } => {
                let folder = folder(path);
                Answer::Pairs(starting(&section.keys, &folder).filter(|key| key.path != folder).cloned().collect())
            }
            Item::Node { name } => section.node(name.as_deref()).map_or(Answer::Absent, document),
            Item::Datacenters { .. } => document(json!(self.datacenters())),
            Item::Peerings | Item::Partitions | Item::ExportedServices | Item::ImportedServices => document(json!([])),
            Item::ConnectRoots | Item::ConnectLeaf { .. } => Answer::Absent,
        }
    }
}

impl Section {
    fn instances(&self) -> impl Iterator<Item = &Arc<Instance>> {
        self.services.values().flat_map(|list| list.iter())
    }

    fn all_nodes(&self) -> Arc<[Arc<consul::Node>]> {
        self.nodes.clone().unwrap_or_else(|| {
            let mut nodes = BTreeMap::new();
            for instance in self.instances() {
                if let Origin::Consul(details) = &instance.origin {
                    nodes.entry(&instance.node).or_insert(&details.node);
                }
            }
            nodes.into_values().cloned().collect()
        })
    }

    /// A node and its services as Consul's API gives them. The first node stands for the agent's own.
    fn node(&self, name: Option<&str>) -> Option<Value> {
        let nodes = self.all_nodes();
        let node = nodes.iter().find(|node| name.is_none_or(|name| name == node.name))?;
        let services = self.instances().filter(|instance| instance.node == node.name).map(|instance| {
            let Instance { id, name, address, port, tags, meta, .. } = &**instance;
            (
                id.as_str(),
                json!({"ID": id, "Service": name, "Address": address, "Port": port, "Tags": tags, "Meta": meta}),
            )
        });
        let consul::Node { id, name, address, datacenter, tagged_addresses, meta } = &**node;
        let node = json!({
            "ID": id, "Node": name, "Address": address, "Datacenter": datacenter,
            "TaggedAddresses": tagged_addresses, "Meta": meta,
        });
        Some(json!({"Node": node, "Services": services.collect::<Value>()}))
    }

    fn nomad(&self, item: &nomad::Item) -> Answer {
        use nomad::Item;
        match item {
            Item::Service { name, .. } => Answer::Instances(self.nomad_services.get(name).cloned().unwrap_or_default()),
            Item::Services => {
                Answer::Services(self.nomad_catalog.clone().unwrap_or_else(|| catalog(&self.nomad_services)))
            }
            Item::Variable { path } => self.nomad_variables.get(path).cloned().map_or(Answer::Absent, Answer::Variable),
            Item::Variables { prefix } => {
                let listed =
                    |full: &Arc<nomad::Variable>| nomad::Variable { items: Default::default(), ..(**full).clone() };
                Answer::Variables(starting(&self.nomad_variables, prefix).map(listed).collect())
            }
        }
    }

    fn vault(&self, query: &vault::Query) -> Answer {
        let secret = match query {
            vault::Query::Write { path, .. } => self.secrets.get(path).cloned(),
            vault::Query::Read { path, params } => match params.get("version").filter(|version| *version != "0") {
                None => self.secret(path, ""),
                Some(version) => self.secret(path, &format!("?version={version}")).or_else(|| {
                    let has_it = |secret: &Arc<vault::Secret>| match secret.data.get("metadata") {
                        Some(metadata) if secret.versioned => metadata["version"].as_u64() == version.parse().ok(),
                        _ => version == "1",
                    };
                    self.secret(path, "").filter(has_it)
                }),
            },
            vault::Query::List { path } => {
                let folder = folder(&without(path, "metadata").unwrap_or_else(|| path.clone()));
                let names = self.secrets.keys().filter_map(|path| {
                    let path = without(path, "data").unwrap_or_else(|| path.clone());
                    let below = path.split('?').next()?.strip_prefix(&folder)?;
                    Some(below.split_inclusive('/').next()?.to_owned())
                });
                return Answer::Names(names.collect_sorted::<BTreeSet<_>>().into_iter().collect());
            }
        };
        secret.map_or(Answer::Absent, Answer::Secret)
    }

    /// As with KV v2, `mount/name` and `mount/data/name` are one secret.
    fn secret(&self, path: &str, suffix: &str) -> Option<Arc<vault::Secret>> {
        let get = |path: &str| self.secrets.get(&format!("{path}{suffix}")).cloned();
        get(path).or_else(|| match without(path, "data") {
            Some(short) => get(&short).map(|secret| Arc::new(versioned((*secret).clone(), None))),
            None => get(&path.replacen('/', "/data/", 1)),
        })
    }
}

/// Puts a secret in KV v2's wrapper, unless it is in one.
pub fn versioned(secret: vault::Secret, metadata: Option<Value>) -> vault::Secret {
    if secret.versioned {
        return secret;
    }
    let metadata = metadata.unwrap_or_else(|| json!({"version": 1}));
    let data = Map::from_iter([("data".to_owned(), Value::Object(secret.data)), ("metadata".to_owned(), metadata)]);
    vault::Secret { data, versioned: true, ..secret }
}

/// A Vault path without `word`, if that follows the mount.
pub fn without(path: &str, word: &str) -> Option<String> {
    let (mount, rest) = path.split_once('/')?;
    let rest = rest.strip_prefix(word).filter(|rest| rest.is_empty() || rest.starts_with('/'))?;
    Some(format!("{mount}{rest}"))
}

fn folder(path: &str) -> String {
    if path.is_empty() { String::new() } else { format!("{path}/") }
}

fn starting<'a, T>(map: &'a BTreeMap<String, T>, prefix: &'a str) -> impl Iterator<Item = &'a T> {
    map.range(prefix.to_owned()..).take_while(move |(path, _)| path.starts_with(prefix)).map(|(_, value)| value)
}

fn catalog(services: &Services) -> Arc<[Listed]> {
    let listed = services.iter().filter(|(_, instances)| !instances.is_empty()).map(|(name, instances)| {
        let tags: BTreeSet<_> = instances.iter().flat_map(|instance| &instance.tags).collect_sorted();
        Listed { name: name.clone(), tags: tags.into_iter().cloned().collect() }
    });
    listed.collect()
}
