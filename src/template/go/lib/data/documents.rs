//! What Consul answers in its API's own JSON. A field that is missing has its zero value, as in Go.

use serde_json::Value as Json;

use crate::template::go::lang::instance::tags;
use crate::template::go::lang::value::{Record, record};
use crate::template::go::lang::{List, Map, Value};
use crate::template::go::lib::time::Time;

pub(super) fn text(json: &Json) -> &str {
    json.as_str().unwrap_or_default()
}

pub(super) fn int(json: &Json) -> Value {
    Value::int(json.as_i64().unwrap_or(0))
}

fn index(json: &Json) -> Value {
    Value::uint64(json.as_u64().unwrap_or(0))
}

pub(super) fn strings(json: &Json) -> List {
    json.as_array().map_or_else(|| List::nil(List::STRINGS), |items| List::strings(items.iter().map(text)))
}

pub(super) fn string_map(json: &Json) -> Map {
    let map = Map::strings(json.as_object().into_iter().flatten().map(|(name, value)| (name, text(value))));
    if json.is_object() { map } else { map.or_nil() }
}

pub(super) fn time(json: &Json) -> Value {
    Value::object(Time::from_rfc3339(text(json)).unwrap_or_default())
}

fn optional_time(json: &Json) -> Value {
    if json.is_null() { Value::NilPointer("*time.Time") } else { time(json) }
}

/// The items of an array or an object, sorted by the fields `order`.
fn sorted(type_name: &'static str, json: &Json, order: &[&str], shape: fn(&Json) -> Record) -> List {
    let values = json.as_object().into_iter().flat_map(|object| object.values());
    let mut items: Vec<_> = json.as_array().into_iter().flatten().chain(values).collect();
    items.sort_by_cached_key(|item| order.iter().map(|field| text(&item[field])).collect::<Vec<_>>());
    List::typed(type_name, items.into_iter().map(|item| shape(item).into()))
}

fn sorted_texts(json: &Json) -> Vec<String> {
    let mut texts: Vec<_> = json.as_array().into_iter().flatten().map(|item| text(item).to_owned()).collect();
    texts.sort();
    texts
}

pub fn datacenters(json: &Json) -> Value {
    List::strings(sorted_texts(json)).into()
}

pub fn node(json: &Json) -> Value {
    const SERVICES: &str = "[]*dependency.CatalogNodeService";
    let node = &json["Node"];
    if node.is_null() {
        let (node, services) = (Value::NilPointer("*dependency.Node"), List::nil(SERVICES));
        return record!("*dependency.CatalogNode" { Node: node, Services: services }).into();
    }
    let node = record!("*dependency.Node" {
        ID: text(&node["ID"]),
        Node: text(&node["Node"]),
        Address: text(&node["Address"]),
        Datacenter: text(&node["Datacenter"]),
        TaggedAddresses: string_map(&node["TaggedAddresses"]),
        Meta: string_map(&node["Meta"]),
    });
    let services = sorted(SERVICES, &json["Services"], &["Service", "ID"], |service| {
        record!("*dependency.CatalogNodeService" {
            ID: text(&service["ID"]),
            Service: text(&service["Service"]),
            Tags: tags(&sorted_texts(&service["Tags"])),
            Meta: string_map(&service["Meta"]),
            Port: int(port(service)),
            Address: text(&service["Address"]),
            EnableTagOverride: service["EnableTagOverride"] == true,
        })
    });
    record!("*dependency.CatalogNode" { Node: node, Services: services }).into()
}

/// A service with several ports has one that is the default.
fn port(service: &Json) -> &Json {
    let default = service["Ports"].as_array().into_iter().flatten().find(|port| port["Default"] == true);
    &default.filter(|_| service["Port"].as_i64().unwrap_or(0) == 0).unwrap_or(service)["Port"]
}

pub fn roots(json: &Json) -> Value {
    let roots = sorted("[]*api.CARoot", &json["Roots"], &[], |root| {
        record!("*api.CARoot" {
            ID: text(&root["ID"]),
            Name: text(&root["Name"]),
            RootCertPEM: text(&root["RootCert"]),
            Active: root["Active"] == true,
            NotBefore: optional_time(&root["NotBefore"]),
            NotAfter: optional_time(&root["NotAfter"]),
            DaysRemaining: root["DaysRemaining"].as_i64().map_or(Value::NilPointer("*int"), Value::int),
            CreateIndex: index(&root["CreateIndex"]),
            ModifyIndex: index(&root["ModifyIndex"]),
        })
        .rename_in_json(&[("RootCertPEM", "RootCert")])
        .omit_from_json(&["NotBefore", "NotAfter", "DaysRemaining"])
    });
    roots.into()
}

pub fn leaf(json: &Json) -> Value {
    record!("*api.LeafCert" {
        SerialNumber: text(&json["SerialNumber"]),
        CertPEM: text(&json["CertPEM"]),
        PrivateKeyPEM: text(&json["PrivateKeyPEM"]),
        Service: text(&json["Service"]),
        ServiceURI: text(&json["ServiceURI"]),
        ValidAfter: time(&json["ValidAfter"]),
        ValidBefore: time(&json["ValidBefore"]),
        CreateIndex: index(&json["CreateIndex"]),
        ModifyIndex: index(&json["ModifyIndex"]),
    })
    .omit_from_json(&["CertPEM", "PrivateKeyPEM"])
    .into()
}

pub fn peerings(json: &Json) -> Value {
    let peerings = sorted("[]*dependency.Peering", json, &["Name"], |peering| {
        let (stream, remote) = (&peering["StreamStatus"], &peering["Remote"]);
        record!("*dependency.Peering" {
            ID: text(&peering["ID"]),
            Name: text(&peering["Name"]),
            Partition: text(&peering["Partition"]),
            Meta: string_map(&peering["Meta"]),
            PeeringState: text(&peering["State"]),
            PeerID: text(&peering["PeerID"]),
            PeerServerName: text(&peering["PeerServerName"]),
            PeerServerAddresses: strings(&peering["PeerServerAddresses"]),
            StreamStatus: record!("dependency.PeeringStreamStatus" {
                ImportedServices: strings(&stream["ImportedServices"]),
                ExportedServices: strings(&stream["ExportedServices"]),
                LastHeartbeat: optional_time(&stream["LastHeartbeat"]),
                LastReceive: optional_time(&stream["LastReceive"]),
                LastSend: optional_time(&stream["LastSend"]),
            }),
            Remote: record!("dependency.PeeringRemoteInfo" {
                Partition: text(&remote["Partition"]),
                Datacenter: text(&remote["Datacenter"]),
            }),
        })
    });
    peerings.into()
}

pub fn partitions(json: &Json) -> Value {
    let partitions = sorted(
        "[]*dependency.Partition",
        json,
        &["Name"],
        |partition| record!("*dependency.Partition" { Name: text(&partition["Name"]), Description: text(&partition["Description"]) }),
    );
    partitions.into()
}

pub fn exported_services(json: &Json) -> Value {
    let services = sorted("[]dependency.ExportedService", json, &["Service"], |service| {
        let consumers = |kind: &str| List::typed(List::STRINGS, strings(&service["Consumers"][kind]).iter().cloned());
        record!("dependency.ExportedService" {
            Service: text(&service["Service"]),
            Partition: text(&service["Partition"]),
            Namespace: text(&service["Namespace"]),
            Consumers: record!("dependency.ResolvedConsumers" { Peers: consumers("Peers"), Partitions: consumers("Partitions") }),
        })
    });
    services.into()
}

pub fn imported_services(json: &Json) -> Value {
    let list = json.get("ImportedServices").unwrap_or(json);
    let services = sorted("[]dependency.ImportedService", list, &["Service"], |service| {
        record!("dependency.ImportedService" {
            Service: text(&service["Service"]),
            Namespace: text(&service["Namespace"]),
            SourcePartition: text(&service["SourcePartition"]),
        })
    });
    services.into()
}
