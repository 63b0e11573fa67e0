//! A list, in the JSON of Consul's API.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde_json::{Value, json};

use crate::model::{Answer, CollectSorted, Instance, Origin, nomad};

pub fn body(answer: &Answer) -> Bytes {
    match answer {
        Answer::Instances(list) => {
            format!("[{}]", list.iter().map(|it| entry(it)).collect::<Vec<_>>().join(",")).into()
        }
        Answer::Services(list) => {
            let tags: BTreeMap<_, _> = list.iter().map(|service| (&service.name, &service.tags)).collect_sorted();
            json!(tags).to_string().into()
        }
        _ => Bytes::from_static(b"[]"),
    }
}

fn entry(instance: &Instance) -> String {
    match &instance.origin {
        Origin::Consul(details) => {
            let fields = details.entry.iter().flat_map(|entry| &entry.0);
            let fields: Vec<_> = fields.map(|(name, value)| format!("{}:{value}", json!(name))).collect();
            format!("{{{}}}", fields.join(","))
        }
        Origin::Nomad(details) => nomad_entry(instance, details).to_string(),
    }
}

/// Its one check stands for all of the allocation's checks of this service.
fn nomad_entry(instance: &Instance, details: &nomad::Details) -> Value {
    let Instance { id, name, node, address, port, tags, status, .. } = instance;
    json!({
        "Node": {
            "ID": node, "Node": node, "Address": address, "Datacenter": details.datacenter,
            "TaggedAddresses": {}, "Meta": {},
        },
        "Service": {
            "ID": id, "Service": name, "Tags": tags, "Address": address, "Port": port,
            "Meta": {"namespace": details.namespace, "job": details.job, "allocation": details.allocation},
            "Weights": {"Passing": 1, "Warning": 1},
        },
        "Checks": [{
            "Node": node, "CheckID": format!("nomad:{id}"), "Name": "Nomad's checks", "Status": status.name(),
            "ServiceID": id, "ServiceName": name, "ServiceTags": tags,
        }],
    })
}
