//! From a store to the text of a data file, leaving out what a reader would assume.

use std::collections::BTreeMap;
use std::sync::Arc;

use data_encoding::BASE64;
use serde_json::Value;

use super::print::Json;
use super::store::{DEFAULT_DATACENTER, DEFAULT_NODE, Place, SCOPES, Section, Services, Store, VERSION};
use crate::model::{CollectSorted, Instance, Listed, Origin, Pair, Status, consul, nomad, vault};

pub fn write(store: &Store) -> String {
    let top = Json::map([("version", Json::of(VERSION))]).unless("datacenter", &*store.datacenter, DEFAULT_DATACENTER);
    let answers = store.exact.iter().map(|(query, answer)| {
        let query = without_nulls(serde_json::to_value(query).unwrap_or_default());
        Json::map([("query", query.into()), ("answer", Json::of(answer))])
    });
    place(store, &Place::default(), 0, top).unless_empty("answers", Json::List(answers.collect())).print()
}

fn without_nulls(value: Value) -> Value {
    match value {
        Value::Object(fields) => {
            let set = fields.into_iter().filter(|(_, value)| !value.is_null());
            Value::Object(set.map(|(name, value)| (name, without_nulls(value))).collect_sorted())
        }
        other => other,
    }
}

/// Adds what is at `here`, and what lies below it through the scopes from `first` on.
fn place(store: &Store, here: &Place, first: usize, mut json: Json) -> Json {
    if let Some(section) = store.places.get(here) {
        let datacenter = here.datacenter().unwrap_or(&store.datacenter);
        json = Writer { section, datacenter, namespace: here.namespace() }.section(json);
    }
    for (index, (scope, _)) in SCOPES.into_iter().enumerate().skip(first) {
        let mut inner = BTreeMap::new();
        for other in store.places.keys().filter(|other| other.0[..index] == here.0[..index]) {
            if let Some(name) = &other.0[index] {
                inner.entry(name).or_insert_with(|| {
                    let mut below = here.clone();
                    below.0[index] = Some(name.clone());
                    place(store, &below, index + 1, empty())
                });
            }
        }
        json = json.unless_empty(scope, Json::map(inner));
    }
    json
}

fn empty() -> Json {
    Json::Map(Vec::new())
}

struct Writer<'a> {
    section: &'a Section,
    datacenter: &'a str,
    namespace: &'a str,
}

impl Writer<'_> {
    fn section(&self, json: Json) -> Json {
        let Section {
            services,
            connect,
            catalog,
            nodes,
            keys,
            nomad_services,
            nomad_catalog,
            nomad_variables,
            secrets,
        } = self.section;
        let with_catalog = |json: Json, name, catalog: &Option<Arc<[Listed]>>| match catalog {
            Some(all) => json.with(name, Json::map(all.iter().map(|listed| (&listed.name, Json::of(&listed.tags))))),
            None => json,
        };
        let mut json =
            json.unless_empty("services", self.services(services)).unless_empty("connect", self.services(connect));
        json = with_catalog(json, "catalog", catalog);
        if let Some(nodes) = nodes {
            json = json.with("nodes", Json::List(nodes.iter().map(|node| self.node(node, "")).collect()));
        }
        json = json
            .unless_empty("keys", Json::map(keys.iter().map(|(path, pair)| (path, key(pair)))))
            .unless_empty("nomad_services", self.services(nomad_services));
        with_catalog(json, "nomad_catalog", nomad_catalog)
            .unless_empty(
                "nomad_variables",
                Json::map(nomad_variables.iter().map(|(path, it)| (path, self.variable(it)))),
            )
            .unless_empty("secrets", Json::map(secrets.iter().map(|(path, it)| (path, secret(it)))))
    }

    fn services(&self, services: &Services) -> Json {
        Json::map(services.iter().map(|(name, instances)| {
            (name, Json::List(instances.iter().map(|instance| self.instance(name, instance)).collect()))
        }))
    }

    fn instance(&self, service: &str, instance: &Instance) -> Json {
        let tags = match &instance.origin {
            Origin::Nomad(details) => &details.stored_tags,
            Origin::Consul(_) => &instance.tags,
        };
        let json = Json::map([("id", Json::of(&instance.id))])
            .unless("name", &*instance.name, service)
            .with("address", Json::of(&instance.address))
            .with("port", Json::of(instance.port))
            .unless_default("status", &instance.status)
            .unless_default("tags", tags)
            .labels("meta", &instance.meta);
        match &instance.origin {
            Origin::Nomad(details) => json
                .unless("node", &*instance.node, DEFAULT_NODE)
                .unless("namespace", &*details.namespace, self.namespace)
                .unless("datacenter", &*details.datacenter, self.datacenter)
                .unless_default("job", &details.job)
                .unless_default("allocation", &details.allocation)
                .unless_default("sha256", &details.ranks_by_sha256),
            Origin::Consul(consul::Details { node, checks, weights, tagged_addresses, ports, .. }) => {
                let tagged = tagged_addresses.iter().map(|tagged| {
                    (&tagged.name, Json::map([("address", Json::of(&tagged.address)), ("port", Json::of(tagged.port))]))
                });
                let json = if self.name_suffices(node, &instance.address) {
                    json.unless("node", &*node.name, DEFAULT_NODE)
                } else {
                    json.with("node", self.node(node, &instance.address))
                };
                json.unless_default("weights", weights)
                    .unless_empty("tagged_addresses", Json::map(tagged))
                    .unless_default("ports", ports)
                    .unless_empty("checks", Json::List(checks.iter().map(check).collect()))
            }
        }
    }

    fn name_suffices(&self, node: &consul::Node, address: &str) -> bool {
        let listed = self.section.nodes.as_deref().unwrap_or_default();
        match listed.binary_search_by(|listed| listed.name.cmp(&node.name)) {
            Ok(index) => *listed[index] == *node,
            Err(_) => {
                let (name, address, datacenter) = (node.name.clone(), address.to_owned(), self.datacenter.to_owned());
                *node == consul::Node { name, address, datacenter, ..Default::default() }
            }
        }
    }

    fn node(&self, node: &consul::Node, assumed_address: &str) -> Json {
        Json::map([("name", Json::of(&node.name))])
            .unless_default("id", &node.id)
            .unless("address", &*node.address, assumed_address)
            .unless("datacenter", &*node.datacenter, self.datacenter)
            .labels("tagged_addresses", &node.tagged_addresses)
            .labels("meta", &node.meta)
    }

    fn variable(&self, variable: &nomad::Variable) -> Json {
        Json::of(&variable.items)
            .unless("$namespace", &*variable.namespace, self.namespace)
            .unless_default("$create_index", &variable.create_index)
            .unless_default("$modify_index", &variable.modify_index)
            .unless_default("$create_time", &variable.create_time)
            .unless_default("$modify_time", &variable.modify_time)
    }
}

fn check(check: &consul::Check) -> Json {
    let extras = check.extras.clone().unwrap_or_default();
    empty()
        .unless_default("id", &check.id)
        .unless_default("name", &check.name)
        .unless("status", &*check.status, Status::Passing.name())
        .unless_default("type", &check.kind)
        .unless_default("notes", &check.notes)
        .unless_default("output", &check.output)
        .unless_default("of_node", &!check.own)
        .unless_default("create_index", &check.indexes.create)
        .unless_default("modify_index", &check.indexes.modify)
        .unless_default("service_tags", &extras.service_tags)
        .unless_default("namespace", &extras.namespace)
        .unless_default("partition", &extras.partition)
        .unless_default("peer", &extras.peer)
        .unless_default("exposed_port", &extras.exposed_port)
        .unless_default("definition", &extras.definition)
}

fn key(pair: &Pair) -> Json {
    let is_plain = *pair == Pair { path: pair.path.clone(), value: pair.value.clone(), ..Pair::default() };
    let value = match str::from_utf8(&pair.value) {
        Ok(text) if is_plain => return Json::of(text),
        Ok(text) => ("$value", Json::of(text)),
        Err(_) => ("$base64", Json::of(BASE64.encode(&pair.value))),
    };
    Json::map([value])
        .unless_default("$flags", &pair.flags)
        .unless_default("$create_index", &pair.create_index)
        .unless_default("$modify_index", &pair.modify_index)
        .unless_default("$lock_index", &pair.lock_index)
        .unless_default("$session", &pair.session)
}

fn secret(secret: &vault::Secret) -> Json {
    Json::of(secret.fields())
        .unless_default(
            "$metadata",
            &secret.data.get("metadata").filter(|metadata| secret.versioned && metadata.is_object()),
        )
        .unless_default("$request_id", &secret.request_id)
        .unless_default("$lease_id", &secret.lease_id)
        .unless_default("$lease_duration", &secret.lease_duration)
        .unless_default("$renewable", &secret.renewable)
        .unless_default("$warnings", &secret.warnings)
        .unless_default("$auth", &secret.auth)
        .unless_default("$wrap_info", &secret.wrap_info)
}
