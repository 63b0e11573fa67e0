//! Consul's JSON, turned into answers.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use compact_str::CompactString;
use jiff::Timestamp;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::value::RawValue;

use super::plan;
use crate::client::{Fault, Response};
use crate::model::consul::{Check, CheckExtras, CheckIndexes, Details, Entry, Item, Node, TaggedAddress, Weights};
use crate::model::{Answer, CollectSorted, Instance, Labels, Listed, Origin, Pair, Status};

/// What decoding keeps from one answer to the next.
#[derive(Default)]
pub struct Decoder {
    /// The nodes that answers refer to, each kept once.
    known: foldhash::HashSet<Arc<Node>>,
    purge_at: usize,
    /// Each instance keeps its JSON as well.
    keeps_entries: bool,
}

impl Decoder {
    pub fn new(keeps_entries: bool) -> Self {
        Self { keeps_entries, ..Self::default() }
    }

    fn share(&mut self, node: NodeJson) -> Arc<Node> {
        let NodeJson { id, node: name, address, datacenter, tagged_addresses, meta } = node;
        let node = Node { id, name, address, datacenter, tagged_addresses, meta };
        if let Some(known) = self.known.get(&node) {
            return known.clone();
        }
        if self.known.len() >= self.purge_at {
            self.known.retain(|node| Arc::strong_count(node) > 1);
            self.purge_at = 2 * self.known.len() + 16;
        }
        let node = Arc::new(node);
        self.known.insert(node.clone());
        node
    }
}

/// `last` is the answer before. Whatever is unchanged since is shared with it.
pub fn answer(item: &Item, response: &Response, last: Option<&Answer>, decoder: &mut Decoder) -> Result<Answer, Fault> {
    let answer = read(item, response, last, decoder)?;
    Ok(match (&answer, last) {
        (Answer::Document(new), Some(last @ Answer::Document(old))) if differs_only_in_ticks(old, new) => last.clone(),
        _ => answer,
    })
}

/// Fields that change by themselves. A template sees their values as of the last change to another.
const TICKING: [&str; 4] = ["LastHeartbeat", "LastReceive", "LastSend", "DaysRemaining"];

fn differs_only_in_ticks(old: &Value, new: &Value) -> bool {
    match (old, new) {
        (Value::Array(old), Value::Array(new)) => {
            old.len() == new.len() && old.iter().zip(new).all(|(old, new)| differs_only_in_ticks(old, new))
        }
        (Value::Object(old), Value::Object(new)) => {
            let is_same = |name: &String, old, new| match name.as_str() {
                "Meta" => old == new,
                name => TICKING.contains(&name) || differs_only_in_ticks(old, new),
            };
            old.keys().eq(new.keys()) && old.iter().all(|(name, value)| is_same(name, value, &new[name]))
        }
        _ => old == new,
    }
}

fn read(item: &Item, response: &Response, last: Option<&Answer>, decoder: &mut Decoder) -> Result<Answer, Fault> {
    Ok(match item {
        Item::Key { .. } if response.status == 404 => Answer::Absent,
        Item::Prefix { .. } if response.status == 404 => Answer::Pairs(Arc::default()),
        _ if response.status != 200 => return Err(Fault::of(response)),
        Item::Service { near, .. } => {
            let mut list: Vec<_> =
                response.json::<Vec<EntryJson>>()?.into_iter().map(|entry| entry.read(decoder)).collect();
            if decoder.keeps_entries {
                keep_entries(&mut list, response)?;
            }
            if near.is_none() {
                list.sort_by(|a, b| identity(a).cmp(&identity(b)));
            }
            Answer::Instances(share(list, if let Some(Answer::Instances(last)) = last { last } else { &[] }))
        }
        Item::Services => {
            let services: BTreeMap<String, Option<Vec<String>>> = response.json()?;
            let listed = |(name, tags): (_, Option<_>)| Listed { name, tags: sorted(tags.unwrap_or_default()) };
            Answer::Services(services.into_iter().map(listed).collect())
        }
        Item::Nodes { near } => {
            let mut list: Vec<_> =
                response.json::<Vec<NodeJson>>()?.into_iter().map(|node| decoder.share(node)).collect();
            if near.is_none() {
                list.sort_by(|a, b| (&a.name, &a.address).cmp(&(&b.name, &b.address)));
            }
            Answer::Nodes(list.into())
        }
        Item::Key { .. } => {
            let [pair]: [PairJson; 1] = response.json()?;
            Answer::Text(pair.value)
        }
        Item::Prefix { path } => {
            let (folder, mut pairs) = (plan::folder(path), response.json::<Vec<PairJson>>()?);
            pairs.retain(|pair| pair.key.strip_prefix(&folder).is_some_and(|rest| !rest.is_empty()));
            pairs.sort_by(|a, b| a.key.cmp(&b.key));
            Answer::Pairs(pairs.into_iter().map(Pair::from).collect())
        }
        Item::Datacenters { .. } => Answer::Document(Arc::new(sorted(response.json()?).into())),
        Item::Node { .. } | Item::ConnectRoots | Item::ConnectLeaf { .. } => {
            let object: Option<serde_json::Map<_, _>> = response.json()?;
            object.map_or(Answer::Absent, |object| Answer::Document(Arc::new(object.into())))
        }
        Item::Peerings | Item::Partitions | Item::ExportedServices | Item::ImportedServices => {
            let (Listing::Bare(list) | Listing::Wrapped { list }) = response.json()?;
            let mut list = list.unwrap_or_default();
            list.sort_by_cached_key(|entry| {
                ["Name", "Service", "Namespace"].map(|key| entry[key].as_str().map(str::to_owned))
            });
            Answer::Document(Arc::new(list.into()))
        }
    })
}

/// `list` is in the order of the `response` that it was read from.
fn keep_entries(list: &mut [Instance], response: &Response) -> Result<(), Fault> {
    for (instance, fields) in list.iter_mut().zip(response.json::<Vec<BTreeMap<String, &RawValue>>>()?) {
        if let Origin::Consul(details) = &mut instance.origin {
            let fields = fields.into_iter().map(|(name, json)| (name, json.get().to_owned()));
            details.entry = Some(Box::new(Entry(fields.collect_sorted())));
        }
    }
    Ok(())
}

/// How long a Connect certificate has left.
pub fn certificate_life(item: &Item, answer: &Answer, now: Timestamp) -> Option<Duration> {
    let (Item::ConnectLeaf { .. }, Answer::Document(leaf)) = (item, answer) else { return None };
    let end: Timestamp = leaf["ValidBefore"].as_str()?.parse().ok()?;
    Some(end.duration_since(now).try_into().unwrap_or_default())
}

/// The name of the agent's node, from its description of itself.
pub fn node_name(response: &Response) -> Result<String, Fault> {
    let name = response.json::<Value>()?["Config"]["NodeName"].as_str().map(str::to_owned);
    name.ok_or_else(|| Fault::Unreachable("the agent does not name its node".to_owned()))
}

fn identity(instance: &Instance) -> (&str, &str) {
    (&instance.node, &instance.id)
}

fn share(list: Vec<Instance>, last: &[Arc<Instance>]) -> Arc<[Arc<Instance>]> {
    let last: foldhash::HashMap<_, _> = last.iter().map(|instance| (identity(instance), instance)).collect();
    let unchanged = |new: &Instance| last.get(&identity(new)).filter(|old| ****old == *new).map(|old| Arc::clone(old));
    list.into_iter().map(|instance| unchanged(&instance).unwrap_or_else(|| Arc::new(instance))).collect()
}

fn sorted(mut names: Vec<String>) -> Vec<String> {
    names.sort_unstable();
    names.shrink_to_fit();
    names
}

/// Go writes an empty list or map as `null`.
fn or_empty<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(from: D) -> Result<T, D::Error> {
    Ok(Option::deserialize(from)?.unwrap_or_default())
}

fn labels<'de, D: Deserializer<'de>>(from: D) -> Result<Labels, D::Error> {
    Option::deserialize(from).map(Labels::as_given)
}

/// The catalog takes any number, and one bad registration must not cost the whole list.
fn port<'de, D: Deserializer<'de>>(from: D) -> Result<u16, D::Error> {
    Ok(i64::deserialize(from)?.try_into().unwrap_or(0))
}

fn base64<'de, D: Deserializer<'de>>(from: D) -> Result<Bytes, D::Error> {
    #[derive(Default, Deserialize)]
    struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

    let Text(text) = or_empty(from)?;
    data_encoding::BASE64.decode(text.as_bytes()).map(Bytes::from).map_err(D::Error::custom)
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct EntryJson {
    node: NodeJson,
    service: ServiceJson,
    #[serde(default, deserialize_with = "or_empty")]
    checks: Vec<CheckJson>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct NodeJson {
    #[serde(default, rename = "ID")]
    id: String,
    node: String,
    #[serde(default)]
    address: String,
    #[serde(default)]
    datacenter: String,
    #[serde(default, deserialize_with = "labels")]
    tagged_addresses: Labels,
    #[serde(default, deserialize_with = "labels")]
    meta: Labels,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ServiceJson {
    #[serde(rename = "ID")]
    id: CompactString,
    service: CompactString,
    #[serde(default, deserialize_with = "or_empty")]
    tags: Vec<String>,
    #[serde(default)]
    address: CompactString,
    #[serde(default, deserialize_with = "port")]
    port: u16,
    #[serde(default, deserialize_with = "labels")]
    meta: Labels,
    #[serde(default, deserialize_with = "or_empty")]
    tagged_addresses: BTreeMap<String, AddressJson>,
    weights: Option<WeightsJson>,
    #[serde(default, deserialize_with = "or_empty")]
    ports: Vec<PortJson>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct PortJson {
    name: String,
    #[serde(deserialize_with = "port")]
    port: u16,
    default: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct AddressJson {
    address: String,
    #[serde(deserialize_with = "port")]
    port: u16,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct WeightsJson {
    passing: i64,
    warning: i64,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct CheckJson {
    #[serde(rename = "CheckID")]
    id: CompactString,
    name: CompactString,
    status: CompactString,
    notes: CompactString,
    output: CompactString,
    #[serde(rename = "Type")]
    kind: CompactString,
    #[serde(rename = "ServiceID")]
    service_id: CompactString,
    #[serde(deserialize_with = "or_empty")]
    service_tags: Vec<CompactString>,
    namespace: String,
    partition: String,
    peer_name: String,
    #[serde(deserialize_with = "port")]
    exposed_port: u16,
    #[serde(deserialize_with = "or_empty")]
    definition: serde_json::Map<String, Value>,
    create_index: u64,
    modify_index: u64,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct PairJson {
    key: String,
    #[serde(deserialize_with = "base64")]
    value: Bytes,
    #[serde(default)]
    flags: u64,
    #[serde(default)]
    create_index: u64,
    #[serde(default)]
    modify_index: u64,
    #[serde(default)]
    lock_index: u64,
    #[serde(default)]
    session: String,
}

/// The Enterprise edition wraps the list of imported services.
#[derive(Deserialize)]
#[serde(untagged)]
enum Listing {
    Bare(Option<Vec<Value>>),
    Wrapped {
        #[serde(rename = "ImportedServices")]
        list: Option<Vec<Value>>,
    },
}

impl EntryJson {
    fn read(self, decoder: &mut Decoder) -> Instance {
        let (node, service) = (decoder.share(self.node), self.service);
        let tags = sorted(service.tags);
        let mut checks: Vec<Check> = self.checks.into_iter().map(|check| check.read(&tags)).collect();
        // The server's order, which a stream does not keep: the node's checks first, and then by id in lower case.
        checks.sort_by(|a, b| a.own.cmp(&b.own).then_with(|| lowercase(&a.id).cmp(lowercase(&b.id))));
        checks.shrink_to_fit();
        let tagged = |(name, AddressJson { address, port })| TaggedAddress { name, address, port };
        let mut tagged_addresses: Vec<_> = service.tagged_addresses.into_iter().map(tagged).collect();
        tagged_addresses.shrink_to_fit();
        let weights = service.weights.map(|WeightsJson { passing, warning }| Weights { passing, warning });
        let default_port = service.ports.iter().find(|port| port.default && service.port == 0).map(|port| port.port);
        let ports = service.ports.into_iter().map(|PortJson { name, port, .. }| (name, port)).collect_sorted();
        Instance {
            id: service.id,
            name: service.service,
            node: node.name.as_str().into(),
            address: if service.address.is_empty() { node.address.as_str().into() } else { service.address },
            port: default_port.unwrap_or(service.port),
            tags,
            meta: service.meta,
            status: checks.iter().map(status).max().unwrap_or(Status::Passing),
            origin: Origin::Consul(Details {
                node,
                checks,
                weights: weights.unwrap_or_default(),
                tagged_addresses,
                ports,
                entry: None,
            }),
        }
    }
}

/// Maintenance calls itself critical, and is known by the check's id. A status that is unknown is not healthy.
fn status(check: &Check) -> Status {
    if check.id == "_node_maintenance" || check.id.starts_with("_service_maintenance:") {
        return Status::Maintenance;
    }
    Status::parse(&check.status).unwrap_or(Status::Critical)
}

fn lowercase(text: &str) -> impl Iterator<Item = char> {
    text.chars().flat_map(char::to_lowercase)
}

impl CheckJson {
    /// `tags` are its instance's.
    fn read(self, tags: &[String]) -> Check {
        let Self { id, name, status, notes, output, kind, namespace, partition, exposed_port, definition, .. } = self;
        let own = !self.service_id.is_empty();
        let has_usual_tags = self.service_tags == if own { tags } else { &[] };
        let service_tags = (!has_usual_tags).then(|| self.service_tags.into_iter().map(String::from).collect());
        let extras = CheckExtras { service_tags, namespace, partition, peer: self.peer_name, exposed_port, definition };
        let indexes = CheckIndexes { create: self.create_index, modify: self.modify_index };
        Check { id, name, status, notes, output, kind, own, indexes, extras: extras.unless_default() }
    }
}

impl From<PairJson> for Pair {
    fn from(PairJson { key, value, flags, create_index, modify_index, lock_index, session }: PairJson) -> Self {
        Self { path: key, value, flags, create_index, modify_index, lock_index, session }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::Selection;

    fn read(item: &Item, body: &Value, last: Option<&Answer>, decoder: &mut Decoder) -> Result<Answer, Fault> {
        answer(
            item,
            &Response { status: 200, headers: http::HeaderMap::new(), body: body.to_string().into() },
            last,
            decoder,
        )
    }

    fn instances(entries: &[Value], last: &[Arc<Instance>], decoder: &mut Decoder) -> Arc<[Arc<Instance>]> {
        let item = Item::Service { name: "web".into(), select: Selection::any(), near: None, connect: false };
        match read(&item, &entries.into(), Some(&Answer::Instances(last.into())), decoder) {
            Ok(Answer::Instances(list)) => list,
            other => panic!("{other:?}"),
        }
    }

    fn entry(node: &str, id: &str, checks: &[(&str, &str)]) -> Value {
        let checks: Vec<_> = checks.iter().map(|(id, status)| json!({"CheckID": id, "Status": status})).collect();
        json!({"Node": {"Node": node, "Address": "10.0.0.1", "Meta": null},
               "Service": {"ID": id, "Service": "web", "Tags": null, "Port": 70000}, "Checks": checks})
    }

    #[test]
    fn an_instance_has_the_worst_status_of_its_checks() {
        for (checks, status) in [
            (&[][..], Status::Passing),
            (&[("a", "passing"), ("b", "warning")], Status::Warning),
            (&[("a", "critical"), ("b", "warning")], Status::Critical),
            (&[("a", "unheard-of")], Status::Critical),
            (&[("a", "critical"), ("_node_maintenance", "critical")], Status::Maintenance),
            (&[("_service_maintenance:x", "critical")], Status::Maintenance),
        ] {
            assert_eq!(instances(&[entry("n", "x", checks)], &[], &mut Decoder::default())[0].status, status);
        }
    }

    #[test]
    fn nodes_and_unchanged_instances_are_shared() {
        let nodes = &mut Decoder::default();
        let before = instances(&[entry("n", "b", &[]), entry("n", "a", &[])], &[], nodes);
        let after = instances(&[entry("n", "a", &[]), entry("n", "b", &[("c", "warning")])], &before, nodes);
        assert!(Arc::ptr_eq(&before[0], &after[0]) && before[1] != after[1]);
        assert_eq!(nodes.known.len(), 1);
    }

    #[test]
    fn a_connect_certificate_says_how_long_it_has_left() {
        let leaf = Answer::Document(json!({"ValidBefore": "1970-01-01T01:01:00+01:00"}).into());
        let left = |now| {
            certificate_life(&Item::ConnectLeaf { service: "web".into() }, &leaf, Timestamp::from_second(now).unwrap())
        };
        assert_eq!([left(20), left(90)], [Some(Duration::from_secs(40)), Some(Duration::ZERO)]);
    }

    #[test]
    fn nodes_that_are_gone_are_forgotten() {
        let nodes = &mut Decoder::default();
        for number in 0..1000 {
            instances(&[entry(&number.to_string(), "a", &[])], &[], nodes);
        }
        assert!(nodes.known.len() <= 16);
    }

    #[test]
    fn json_of_another_shape_is_a_fault_and_not_an_empty_answer() {
        let service = Item::Service { name: "web".into(), select: Selection::any(), near: None, connect: false };
        for item in
            [service, Item::Key { path: "a".into() }, Item::Prefix { path: "a".into() }, Item::Nodes { near: None }]
        {
            for body in [json!(null), json!({}), json!([{}]), json!("ok")] {
                assert!(read(&item, &body, None, &mut Decoder::default()).is_err(), "{item:?} {body}");
            }
        }
    }
}
