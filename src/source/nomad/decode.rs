//! Nomad's JSON, and the answers that it comes to.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};

use crate::model::nomad::{Details, Variable};
use crate::model::{Answer, Instance, Labels, Listed, Origin, Status};

/// Go writes an empty list or map as `null`.
pub fn nullable<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(from: D) -> Result<T, D::Error> {
    Option::deserialize(from).map(Option::unwrap_or_default)
}

/// The error leaves out the parser's own words, which can quote a variable's items.
pub fn json<T: DeserializeOwned>(body: &[u8]) -> Result<T, String> {
    serde_json::from_slice(body).map_err(|_| "the answer is not the JSON that Nomad sends".to_owned())
}

fn decode_list<T: DeserializeOwned>(body: &[u8]) -> Result<Vec<T>, String> {
    json::<Option<Vec<T>>>(body).map(Option::unwrap_or_default)
}

/// An entry of `/v1/service/NAME`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Registration {
    #[serde(rename = "ID")]
    pub id: String,
    pub service_name: String,
    pub namespace: String,
    #[serde(rename = "NodeID")]
    pub node: String,
    #[serde(default)]
    pub datacenter: String,
    #[serde(rename = "JobID", default)]
    pub job: String,
    #[serde(rename = "AllocID")]
    pub allocation: String,
    pub address: String,
    pub port: u16,
    #[serde(default, deserialize_with = "nullable")]
    pub tags: Vec<String>,
    #[serde(default)]
    pub create_index: u64,
    #[serde(default)]
    pub modify_index: u64,
    /// See [`super::ranking`].
    #[serde(skip)]
    pub ranks_by_sha256: bool,
}

impl Registration {
    pub fn instance(&self, status: Status) -> Instance {
        let mut tags = self.tags.clone();
        tags.sort_unstable();
        Instance {
            id: self.id.as_str().into(),
            name: self.service_name.as_str().into(),
            node: self.node.as_str().into(),
            address: self.address.as_str().into(),
            port: self.port,
            tags,
            meta: Labels::default(),
            status,
            origin: Origin::Nomad(Box::new(Details {
                namespace: self.namespace.clone(),
                datacenter: self.datacenter.clone(),
                job: self.job.clone(),
                allocation: self.allocation.clone(),
                stored_tags: self.tags.clone(),
                ranks_by_sha256: self.ranks_by_sha256,
            })),
        }
    }
}

pub fn registrations(body: &[u8]) -> Result<Vec<Registration>, String> {
    let mut list: Vec<Registration> = decode_list(body)?;
    list.sort_unstable_by(|a, b| a.id.cmp(&b.id));
    Ok(list)
}

/// Nomad's own list, which knows nothing of health.
pub fn unfiltered(list: &[Registration]) -> Answer {
    Answer::Instances(list.iter().map(|entry| Arc::new(entry.instance(Status::Passing))).collect())
}

pub fn services(body: &[u8]) -> Result<Answer, String> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Namespace {
        #[serde(deserialize_with = "nullable")]
        services: Vec<Service>,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Service {
        service_name: String,
        #[serde(default, deserialize_with = "nullable")]
        tags: Vec<String>,
    }

    let mut by_name = BTreeMap::<String, BTreeSet<String>>::new();
    for service in decode_list::<Namespace>(body)?.into_iter().flat_map(|namespace| namespace.services) {
        by_name.entry(service.service_name).or_default().extend(service.tags);
    }
    Ok(Answer::Services(by_name.into_iter().map(|(name, tags)| Listed { name, tags: Vec::from_iter(tags) }).collect()))
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Stored {
    namespace: String,
    path: String,
    #[serde(default, deserialize_with = "nullable")]
    items: Labels,
    #[serde(default)]
    create_index: u64,
    #[serde(default)]
    modify_index: u64,
    #[serde(default)]
    create_time: i64,
    #[serde(default)]
    modify_time: i64,
}

impl From<Stored> for Variable {
    fn from(stored: Stored) -> Self {
        let Stored { namespace, path, items, create_index, modify_index, create_time, modify_time } = stored;
        Self { namespace, path, items, create_index, modify_index, create_time, modify_time }
    }
}

pub fn variable(body: &[u8]) -> Result<Variable, String> {
    json::<Stored>(body).map(Variable::from)
}

/// A listing is no secret, so it carries no items even if a server should send some.
pub fn variables(body: &[u8]) -> Result<Vec<Variable>, String> {
    let bare = |stored: Stored| Variable { items: Labels::default(), ..stored.into() };
    let mut list: Vec<_> = decode_list(body)?.into_iter().map(bare).collect();
    list.sort_unstable_by(|a, b| (&a.path, &a.namespace).cmp(&(&b.path, &b.namespace)));
    Ok(list)
}

/// The services named by one line of the event stream. A heartbeat names none.
pub fn changed_services(line: &[u8]) -> Result<Vec<String>, String> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Frame {
        #[serde(default, deserialize_with = "nullable")]
        events: Vec<Event>,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Event {
        payload: Payload,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Payload {
        service: Named,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Named {
        service_name: String,
    }

    Ok(json::<Frame>(line)?.events.into_iter().map(|event| event.payload.service.service_name).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn services_are_sorted_and_merged_across_namespaces() {
        let body = br#"[{"Services":[{"ServiceName":"b","Tags":["y","x"]},{"ServiceName":"a","Tags":null}]},
                        {"Services":[{"ServiceName":"b","Tags":["x","w"]}]}]"#;
        let listed = |name: &str, tags: &[&str]| Listed {
            name: name.into(),
            tags: tags.iter().map(|t| t.to_string()).collect(),
        };
        assert_eq!(services(body), Ok(Answer::Services([listed("a", &[]), listed("b", &["w", "x", "y"])].into())));
    }

    #[test]
    fn an_instance_keeps_the_stored_order_of_its_tags_beside_the_sorted_one() {
        let instance =
            Registration { tags: vec!["b".into(), "a".into()], ..Default::default() }.instance(Status::Passing);
        assert_eq!(instance.tags, ["a", "b"]);
        assert!(matches!(instance.origin, Origin::Nomad(details) if details.stored_tags == ["b", "a"]));
    }

    #[test]
    fn a_malformed_variable_is_not_quoted_in_the_error() {
        let error = variable(br#"{"Namespace":"default","Path":"p","Items":"hunter2"}"#).unwrap_err();
        assert!(!error.contains("hunter2"), "{error}");
    }

    #[test]
    fn json_of_another_shape_is_no_empty_answer() {
        for body in ["{}", "[{}]", "", "[", "\"ok\""] {
            assert!(registrations(body.as_bytes()).is_err(), "{body}");
            assert!(services(body.as_bytes()).is_err(), "{body}");
            assert!(variable(body.as_bytes()).is_err(), "{body}");
            assert!(variables(body.as_bytes()).is_err(), "{body}");
        }
    }
}
