//! The shape of a data file: from its tree to a store.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use data_encoding::BASE64;
use serde_json::{Map, Value};

use super::store::{self, DEFAULT_DATACENTER, DEFAULT_NODE, Place, SCOPES, Services, Store, VERSION};
use super::tree::{DataFault, Entry, Fields, Node, NodeKind, Result};
use crate::model::{Answer, CollectSorted, Instance, Listed, Origin, Pair, Query, Status, consul, nomad, text, vault};

const ANYWHERE: [&str; 8] =
    ["services", "connect", "catalog", "nodes", "keys", "nomad_services", "nomad_catalog", "nomad_variables"];
const TOP_ONLY: [&str; 4] = ["secrets", "answers", "version", "datacenter"];
const INSTANCE: [&str; 8] = ["id", "name", "node", "address", "port", "tags", "meta", "status"];
const PORT: &str = "a port from 0 to 65535";

pub fn store(root: &Node) -> Result<Store> {
    // Before the other fields, which a newer version may have added to.
    let entries = root.entries().map_err(DataFault::near_secrets)?;
    if let Some(Entry { value, .. }) = entries.iter().find(|entry| entry.name.eq_ignore_ascii_case("version")) {
        match value.number::<u64>("a version such as 1")? {
            VERSION => {}
            0 => return Err(value.fault("versions start at 1")),
            newer => return Err(value.fault(format!("version {newer} needs a newer becalm; this one reads {VERSION}"))),
        }
    }
    let place = Place::default();
    let fields = root.fields(&[&known_in(&place)[..], &TOP_ONLY].concat())?;
    let mut store = Store { datacenter: fields.string_or("datacenter", DEFAULT_DATACENTER)?, ..Store::default() };
    section(&mut store, &place, &fields)?;
    let secrets = fields.entries("secrets").and_then(|entries| by_path(entries, secret));
    store.places.entry(place).or_default().secrets = secrets.map_err(DataFault::near_secrets)?;
    store.exact = fields.each("answers", exact).map_err(DataFault::near_secrets)?.into_iter().collect_sorted();
    Ok(store)
}

fn known_in(place: &Place) -> Vec<&'static str> {
    let open_scopes = SCOPES.iter().zip(&place.0).filter(|(_, name)| name.is_none()).map(|((scope, _), _)| *scope);
    ANYWHERE.into_iter().chain(open_scopes).collect()
}

fn section(store: &mut Store, place: &Place, fields: &Fields) -> Result<()> {
    let datacenter = place.datacenter().unwrap_or(&store.datacenter);
    let mut nodes = BTreeMap::new();
    for listed in fields.or_default("nodes", Node::list)? {
        let node = node(listed, "", datacenter)?;
        if nodes.insert(node.name.clone(), Arc::new(node)).is_some() {
            return Err(listed.fault("two nodes have this name"));
        }
    }
    let around = Around { datacenter, namespace: place.namespace(), nodes: &nodes };
    let section = store.places.entry(place.clone()).or_default();
    section.services.extend(services(fields.entries("services")?, &|name, at| around.consul(name, at))?);
    section.connect.extend(services(fields.entries("connect")?, &|name, at| around.consul(name, at))?);
    section.nomad_services.extend(services(fields.entries("nomad_services")?, &|name, at| around.nomad(name, at))?);
    section.catalog = fields.optional("catalog", catalog)?.or(section.catalog.take());
    section.nomad_catalog = fields.optional("nomad_catalog", catalog)?.or(section.nomad_catalog.take());
    keys(&mut section.keys, "", fields.entries("keys")?)?;
    let variables =
        fields.entries("nomad_variables").and_then(|all| by_path(all, |path, at| around.variable(path, at)));
    section.nomad_variables.extend(variables.map_err(DataFault::near_secrets)?);
    if fields.get("nodes").is_some() {
        section.nodes = Some(nodes.into_values().collect());
    }

    for (index, (scope, _)) in SCOPES.into_iter().enumerate() {
        for Entry { name, value, .. } in fields.entries(scope)? {
            let mut inner = place.clone();
            inner.0[index] = Some(name.to_string());
            self::section(store, &inner, &value.fields(&known_in(&inner))?)?;
        }
    }
    Ok(())
}

fn services(entries: &[Entry], read: &dyn Fn(&str, &Node) -> Result<Instance>) -> Result<Services> {
    let service = |Entry { name, value, .. }: &Entry| {
        let mut seen = HashSet::new();
        let mut instances = Vec::new();
        for listed in value.list()? {
            let instance = read(name, listed)?;
            if !seen.insert((instance.node.clone(), instance.id.clone())) {
                return Err(listed.fault("an earlier instance has the same id and node; give each its own id"));
            }
            instances.push(Arc::new(instance));
        }
        instances.sort_by(|a, b| a.order().cmp(&b.order()));
        Ok((name.to_string(), instances.into()))
    };
    entries.iter().map(service).collect()
}

/// What a section gives to the things in it that don't say otherwise.
struct Around<'a> {
    datacenter: &'a str,
    namespace: &'a str,
    nodes: &'a BTreeMap<String, Arc<consul::Node>>,
}

impl Around<'_> {
    fn consul(&self, service: &str, at: &Node) -> Result<Instance> {
        let fields = at.fields(&[&INSTANCE[..], &["checks", "weights", "tagged_addresses", "ports"]].concat())?;
        let address = fields.string("address")?;
        let node = match fields.get("node") {
            Some(inline @ Node { kind: NodeKind::Map(_), .. }) => Arc::new(node(inline, &address, self.datacenter)?),
            _ => {
                let (name, datacenter) = (fields.string_or("node", DEFAULT_NODE)?, self.datacenter.to_owned());
                let known = self.nodes.get(&name).cloned();
                known.unwrap_or_else(|| Arc::new(consul::Node { name, address, datacenter, ..Default::default() }))
            }
        };
        let tagged = fields.entries("tagged_addresses")?.iter().map(tagged_address);
        let mut tagged_addresses = tagged.collect::<Result<Vec<_>>>()?;
        tagged_addresses.sort_by_cached_key(|it| it.name.clone());
        let instance = instance(service, at, &fields, node.name.clone(), &node.address)?;
        let (checks, weights) = (fields.each("checks", check)?, fields.or_default("weights", weights)?);
        let ports = fields.entries("ports")?.iter().map(|entry| Ok((entry.name.to_string(), entry.value.whole()?)));
        let details = consul::Details {
            node,
            checks,
            weights,
            tagged_addresses,
            ports: ports.collect::<Result<_>>()?,
            entry: None,
        };
        Ok(Instance { origin: Origin::Consul(details), ..instance })
    }

    fn nomad(&self, service: &str, at: &Node) -> Result<Instance> {
        let fields =
            at.fields(&[&INSTANCE[..], &["namespace", "datacenter", "job", "allocation", "sha256"]].concat())?;
        let details = nomad::Details {
            namespace: fields.string_or("namespace", self.namespace)?,
            datacenter: fields.string_or("datacenter", self.datacenter)?,
            job: fields.string("job")?,
            allocation: fields.string("allocation")?,
            stored_tags: fields.or_default("tags", Node::strings)?,
            ranks_by_sha256: fields.or_default("sha256", Node::boolean)?,
        };
        let instance = instance(service, at, &fields, fields.string_or("node", DEFAULT_NODE)?, "")?;
        Ok(Instance { origin: Origin::Nomad(details.into()), ..instance })
    }

    fn variable(&self, path: &str, at: &Node) -> Result<nomad::Variable> {
        let (details, items) =
            at.details(&["$namespace", "$create_index", "$modify_index", "$create_time", "$modify_time"])?;
        Ok(nomad::Variable {
            namespace: details.string_or("$namespace", self.namespace)?,
            path: path.to_owned(),
            items: items.iter().map(|item| Ok((&*item.name, item.value.text()?))).collect::<Result<_>>()?,
            create_index: details.or_default("$create_index", Node::whole)?,
            modify_index: details.or_default("$modify_index", Node::whole)?,
            create_time: details.or_default("$create_time", Node::whole)?,
            modify_time: details.or_default("$modify_time", Node::whole)?,
        })
    }
}

/// The fields that Consul's and Nomad's instances share.
fn instance(service: &str, at: &Node, fields: &Fields, node: String, node_address: &str) -> Result<Instance> {
    if fields.get("address").is_none() && node_address.is_empty() {
        return Err(at.fault("an instance needs an address"));
    }
    let mut instance = Instance {
        name: fields.string_or("name", service)?.into(),
        node: node.into(),
        address: fields.string_or("address", node_address)?.into(),
        port: fields.or_default("port", |port| port.number(PORT))?,
        tags: fields.or_default("tags", Node::strings)?,
        meta: fields.or_default("meta", Node::labels)?,
        status: fields.or_default("status", status)?,
        ..Instance::default()
    };
    instance.tags.sort();
    instance.id = fields.string_or("id", &format!("{service}-{}", instance.endpoint()))?.into();
    Ok(instance)
}

fn status(at: &Node) -> Result<Status> {
    let word = at.text()?;
    Status::parse(word).ok_or_else(|| {
        let hint = text::suggestion(word, Status::ALL.map(Status::name));
        at.fault(format!("a status is passing, warning, critical or maintenance{hint}"))
    })
}

fn node(at: &Node, address: &str, datacenter: &str) -> Result<consul::Node> {
    let fields = at.fields(&["name", "id", "address", "datacenter", "tagged_addresses", "meta"])?;
    Ok(consul::Node {
        id: fields.string("id")?,
        name: fields.optional("name", Node::string)?.ok_or_else(|| at.fault("a node needs a name"))?,
        address: fields.string_or("address", address)?,
        datacenter: fields.string_or("datacenter", datacenter)?,
        tagged_addresses: fields.or_default("tagged_addresses", Node::labels)?,
        meta: fields.or_default("meta", Node::labels)?,
    })
}

fn check(at: &Node) -> Result<consul::Check> {
    let usual = ["id", "name", "status", "type", "notes", "output", "of_node", "create_index", "modify_index"];
    let rare = ["service_tags", "namespace", "partition", "peer", "exposed_port", "definition"];
    let fields = at.fields(&[&usual[..], &rare].concat())?;
    let definition = fields.entries("definition")?.iter().map(|entry| (entry.name.to_string(), entry.value.value()));
    let extras = consul::CheckExtras {
        service_tags: fields.optional("service_tags", Node::strings)?,
        namespace: fields.string("namespace")?,
        partition: fields.string("partition")?,
        peer: fields.string("peer")?,
        exposed_port: fields.or_default("exposed_port", Node::whole)?,
        definition: definition.collect_sorted(),
    };
    Ok(consul::Check {
        id: fields.string("id")?.into(),
        name: fields.string("name")?.into(),
        status: fields.string_or("status", Status::Passing.name())?.into(),
        notes: fields.string("notes")?.into(),
        output: fields.string("output")?.into(),
        kind: fields.string("type")?.into(),
        own: !fields.or_default("of_node", Node::boolean)?,
        indexes: consul::CheckIndexes {
            create: fields.or_default("create_index", Node::whole)?,
            modify: fields.or_default("modify_index", Node::whole)?,
        },
        extras: extras.unless_default(),
    })
}

fn weights(at: &Node) -> Result<consul::Weights> {
    let fields = at.fields(&["passing", "warning"])?;
    let weight = |name| Ok(fields.optional(name, Node::whole)?.unwrap_or(1));
    Ok(consul::Weights { passing: weight("passing")?, warning: weight("warning")? })
}

fn tagged_address(entry: &Entry) -> Result<consul::TaggedAddress> {
    let fields = entry.value.fields(&["address", "port"])?;
    let port = fields.or_default("port", |port| port.number(PORT))?;
    Ok(consul::TaggedAddress { name: entry.name.to_string(), address: fields.string("address")?, port })
}

fn catalog(at: &Node) -> Result<Arc<[Listed]>> {
    let mut services = Vec::new();
    for Entry { name, value, .. } in at.entries()? {
        let mut tags = value.strings()?;
        tags.sort();
        services.push(Listed { name: name.to_string(), tags });
    }
    services.sort_by_cached_key(|it| it.name.clone());
    Ok(services.into())
}

/// A map is a folder of keys, unless it has `$` fields.
fn keys(all: &mut BTreeMap<String, Pair>, folder: &str, entries: &[Entry]) -> Result<()> {
    const DETAILS: [&str; 7] =
        ["$value", "$base64", "$flags", "$create_index", "$modify_index", "$lock_index", "$session"];
    /// Above what Consul takes in a URL. Nested maps would otherwise multiply a long name.
    const MAX_PATH: usize = 4096;
    for entry @ Entry { name, name_span, value } in entries {
        let path = format!("{folder}{}", name.trim_start_matches('/'));
        if path.len() > MAX_PATH {
            return Err(DataFault::new(name_span, format!("a key's path can have at most {MAX_PATH} bytes")));
        }
        let pair = match &value.kind {
            NodeKind::List(_) => return Err(value.fault("a key holds text; to store a list, put it in quotes")),
            NodeKind::Map(below) => match value.details(&DETAILS)? {
                (details, _) if details.is_empty() => {
                    keys(all, &format!("{}/", path.trim_end_matches('/')), below)?;
                    continue;
                }
                _ => detailed_key(&value.fields(&DETAILS)?)?,
            },
            _ => Pair { value: value.string()?.into(), ..Pair::default() },
        };
        if all.insert(path.clone(), Pair { path, ..pair }).is_some() {
            return Err(entry.twice());
        }
    }
    Ok(())
}

fn detailed_key(fields: &Fields) -> Result<Pair> {
    let decode = |at: &Node| {
        BASE64
            .decode(at.text()?.split_whitespace().collect::<String>().as_bytes())
            .map_err(|_| at.fault("expected base64"))
    };
    Ok(Pair {
        path: String::new(),
        value: fields.optional("$base64", decode)?.unwrap_or(fields.string("$value")?.into_bytes()).into(),
        flags: fields.or_default("$flags", Node::whole)?,
        create_index: fields.or_default("$create_index", Node::whole)?,
        modify_index: fields.or_default("$modify_index", Node::whole)?,
        lock_index: fields.or_default("$lock_index", Node::whole)?,
        session: fields.string("$session")?,
    })
}

fn by_path<T>(entries: &[Entry], read: impl Fn(&str, &Node) -> Result<T>) -> Result<BTreeMap<String, Arc<T>>> {
    let mut all = BTreeMap::new();
    for entry in entries {
        let path = entry.name.trim_matches('/');
        if all.insert(path.to_owned(), Arc::new(read(path, &entry.value)?)).is_some() {
            return Err(entry.twice());
        }
    }
    Ok(all)
}

fn secret(path: &str, at: &Node) -> Result<vault::Secret> {
    const DETAILS: [&str; 8] =
        ["$metadata", "$request_id", "$lease_id", "$lease_duration", "$renewable", "$warnings", "$auth", "$wrap_info"];
    let object = |entries: Vec<&Entry>| -> Map<_, _> {
        entries.into_iter().map(|entry| (entry.name.to_string(), entry.value.value())).collect_sorted()
    };
    let inner = |at: &Node| Ok(object(at.entries()?.iter().collect()));
    let (details, fields) = at.details(&DETAILS)?;
    let secret = vault::Secret {
        data: object(fields),
        versioned: false,
        request_id: details.string("$request_id")?,
        lease_id: details.string("$lease_id")?,
        lease_duration: details.or_default("$lease_duration", Node::whole)?,
        renewable: details.or_default("$renewable", Node::boolean)?,
        warnings: details.or_default("$warnings", Node::strings)?,
        auth: details.optional("$auth", inner)?,
        wrap_info: details.optional("$wrap_info", inner)?,
    };
    let metadata = details.optional("$metadata", inner)?.map(Value::Object);
    let is_versioned = metadata.is_some() || store::without(path, "data").is_some();
    Ok(if is_versioned { store::versioned(secret, metadata) } else { secret })
}

/// serde's messages quote values, so they are not passed on.
fn exact(at: &Node) -> Result<(Query, Answer)> {
    let fields = at.fields(&["query", "answer"])?;
    let (Some(query), Some(answer)) = (fields.get("query"), fields.get("answer")) else {
        return Err(at.fault("an entry of answers needs a query and an answer"));
    };
    let malformed = |at: &Node, what: &str| at.fault(format!("this is not {what} as becalm snapshot writes it"));
    // As bytes, so that the state file's decoder serves here too.
    let json = |at: &Node| at.value().to_string().into_bytes();
    let query: Query = serde_json::from_slice(&json(query)).map_err(|_| malformed(query, "a query"))?;
    Ok((query.unselected(), serde_json::from_slice(&json(answer)).map_err(|_| malformed(answer, "an answer"))?))
}
