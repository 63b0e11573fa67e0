//! An instance of a service: `HealthService` from Consul, `NomadService` from Nomad.

use std::sync::Arc;

use serde_json::Value as Json;

use crate::model::consul::{Check, CheckExtras, Details};
use crate::model::{Instance, Labels, Origin, Status};
use crate::template::go::lang::format::push_decimal;
use crate::template::go::lang::value::{Record, record};
use crate::template::go::lang::{List, Map, Object, Value};

pub const HEALTH_SERVICES: &str = "[]*dependency.HealthService";
pub const CHECKS: &str = "api.HealthChecks";

pub fn instances(type_name: &'static str, instances: &[Arc<Instance>]) -> Value {
    List::typed(type_name, instances.iter().cloned().map(Value::Instance)).into()
}

/// A field of an instance, told from its name when the template is compiled.
#[derive(Clone, Copy)]
pub enum InstanceField {
    Address,
    AllocId,
    Checks,
    Datacenter,
    Id,
    JobId,
    Name,
    Node,
    NodeAddress,
    NodeId,
    NodeMeta,
    NodeTaggedAddresses,
    Port,
    ServiceMeta,
    ServiceTaggedAddresses,
    Status,
    Tags,
    Weights,
}

impl InstanceField {
    pub fn named(name: &str) -> Option<Self> {
        Some(match name {
            "Address" => Self::Address,
            "AllocID" => Self::AllocId,
            "Checks" => Self::Checks,
            "Datacenter" => Self::Datacenter,
            "ID" => Self::Id,
            "JobID" => Self::JobId,
            "Name" => Self::Name,
            "Node" => Self::Node,
            "NodeAddress" => Self::NodeAddress,
            "NodeID" => Self::NodeId,
            "NodeMeta" => Self::NodeMeta,
            "NodeTaggedAddresses" => Self::NodeTaggedAddresses,
            "Port" => Self::Port,
            "ServiceMeta" => Self::ServiceMeta,
            "ServiceTaggedAddresses" => Self::ServiceTaggedAddresses,
            "Status" => Self::Status,
            "Tags" => Self::Tags,
            "Weights" => Self::Weights,
            _ => return None,
        })
    }

    #[inline]
    fn text(self, instance: &Instance) -> Option<&str> {
        Some(match (self, &instance.origin) {
            (Self::Address, _) => &instance.address,
            (Self::Id, _) => &instance.id,
            (Self::Name, _) => &instance.name,
            (Self::Node, _) => &instance.node,
            (Self::Status, _) => instance.status.name(),
            (Self::NodeAddress, Origin::Consul(details)) => &details.node.address,
            (Self::NodeId, Origin::Consul(details)) => &details.node.id,
            (Self::AllocId, Origin::Nomad(details)) => &details.allocation,
            (Self::Datacenter, Origin::Nomad(details)) => &details.datacenter,
            (Self::JobId, Origin::Nomad(details)) => &details.job,
            _ => return None,
        })
    }

    /// Prints the field without making a value of it, if it is a string or the port.
    #[inline]
    pub fn print(self, instance: &Instance, out: &mut Vec<u8>) -> bool {
        match (self, self.text(instance)) {
            (_, Some(text)) => out.extend_from_slice(text.as_bytes()),
            (Self::Port, _) => push_decimal(out, instance.port.into()),
            _ => return false,
        }
        true
    }

    pub fn get(self, instance: &Instance) -> Option<Value> {
        Some(match (self, &instance.origin) {
            (Self::Port, _) => Value::int(instance.port.into()),
            (Self::Tags, _) => tags(&instance.tags),
            (Self::ServiceMeta, Origin::Consul(_)) => labels(&instance.meta),
            (Self::NodeMeta, Origin::Consul(details)) => labels(&details.node.meta),
            (Self::NodeTaggedAddresses, Origin::Consul(details)) => labels(&details.node.tagged_addresses),
            (Self::ServiceTaggedAddresses, Origin::Consul(details)) => tagged_addresses(details),
            (Self::Checks, Origin::Consul(details)) => {
                List::typed(CHECKS, details.checks.iter().map(|each| check(instance, each))).into()
            }
            (Self::Weights, Origin::Consul(Details { weights, .. })) => {
                record!("api.AgentWeights" { Passing: Value::int(weights.passing), Warning: Value::int(weights.warning) }).into()
            }
            _ => self.text(instance)?.into(),
        })
    }
}

impl Object for Instance {
    fn type_name(&self) -> &'static str {
        match self.origin {
            Origin::Consul(_) => "*dependency.HealthService",
            Origin::Nomad(_) => "*dependency.NomadService",
        }
    }

    fn fields(&self) -> &'static [&'static str] {
        match self.origin {
            Origin::Consul(_) => &[
                "Node",
                "NodeID",
                "NodeAddress",
                "NodeTaggedAddresses",
                "NodeMeta",
                "ServiceMeta",
                "Address",
                "ServiceTaggedAddresses",
                "ID",
                "Name",
                "Tags",
                "Checks",
                "Status",
                "Port",
                "Weights",
            ],
            Origin::Nomad(_) => &["ID", "Name", "Node", "Address", "Port", "Datacenter", "Tags", "JobID", "AllocID"],
        }
    }

    fn field(&self, name: &str) -> Option<Value> {
        InstanceField::named(name)?.get(self)
    }
}

fn tagged_addresses(details: &Details) -> Value {
    let address = |address: &str, port: u16| {
        Value::from(record!("api.ServiceAddress" { Address: address, Port: Value::int(port.into()) }))
    };
    let entries = details.tagged_addresses.iter().map(|tagged| (&tagged.name, address(&tagged.address, tagged.port)));
    Map::typed("map[string]api.ServiceAddress", address("", 0), entries).or_nil().into()
}

fn check(instance: &Instance, check: &Check) -> Value {
    let own = |text: &str| Value::str(if check.own { text } else { "" });
    let none = CheckExtras::default();
    let extras = check.extras.as_deref().unwrap_or(&none);
    let usual_tags = if check.own { &instance.tags[..] } else { &[] };
    record!("*api.HealthCheck" {
        Node: &*instance.node,
        CheckID: &*check.id,
        Name: &*check.name,
        Status: &*check.status,
        Notes: &*check.notes,
        Output: &*check.output,
        ServiceID: own(&instance.id),
        ServiceName: own(&instance.name),
        ServiceTags: List::strings(extras.service_tags.as_deref().unwrap_or(usual_tags)),
        Type: &*check.kind,
        Namespace: &extras.namespace,
        Partition: &extras.partition,
        ExposedPort: Value::int(extras.exposed_port.into()),
        PeerName: &extras.peer,
        Definition: definition(&extras.definition),
        CreateIndex: Value::uint64(check.indexes.create),
        ModifyIndex: Value::uint64(check.indexes.modify),
    })
    .omit_from_json(&["Namespace", "Partition", "PeerName"])
    .into()
}

fn definition(fields: &serde_json::Map<String, Json>) -> Record {
    let text = |name| fields.get(name).and_then(Json::as_str).unwrap_or_default();
    let duration = |name| fields.get(name).and_then(Json::as_str).unwrap_or("0s");
    let is_set = |name| fields.get(name) == Some(&Json::Bool(true));
    let values = |json: &Json| List::strings(json.as_array().into_iter().flatten().filter_map(Json::as_str)).into();
    let headers = fields.get("Header").and_then(Json::as_object).into_iter().flatten();
    let headers = headers.map(|(name, json)| (name, values(json)));
    record!("api.HealthCheckDefinition" {
        Interval: duration("Interval"),
        Timeout: duration("Timeout"),
        DeregisterCriticalServiceAfter: duration("DeregisterCriticalServiceAfter"),
        HTTP: text("HTTP"),
        Header: Map::typed("map[string][]string", List::nil(List::STRINGS).into(), headers).or_nil(),
        Method: text("Method"),
        Body: text("Body"),
        TLSServerName: text("TLSServerName"),
        TLSSkipVerify: is_set("TLSSkipVerify"),
        TCP: text("TCP"),
        TCPUseTLS: is_set("TCPUseTLS"),
        UDP: text("UDP"),
        GRPC: text("GRPC"),
        OSService: text("OSService"),
        GRPCUseTLS: is_set("GRPCUseTLS"),
        SessionName: text("SessionName"),
    })
    .omit_from_json(&["SessionName"])
}

pub fn aggregated_status(checks: &List) -> Value {
    let status = |check: &Value| {
        let text = |name| check.as_object()?.field(name)?.as_str().cloned();
        let id = text("CheckID")?;
        if *id == *b"_node_maintenance" || id.starts_with(b"_service_maintenance:") {
            return Some(Status::Maintenance);
        }
        Status::parse(&text("Status")?.text())
    };
    let worst = checks.iter().try_fold(Status::Passing, |worst, check| Some(worst.max(status(check)?)));
    worst.map_or("", Status::name).into()
}

pub fn labels(labels: &Labels) -> Value {
    let map = Map::strings(labels.iter());
    if labels.is_given() { map } else { map.or_nil() }.into()
}

pub fn tags(tags: &[String]) -> Value {
    List::typed("dependency.ServiceTags", tags.iter().map(Value::str)).into()
}
