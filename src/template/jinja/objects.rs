//! Answers as a template sees them. Each shares the answer's memory and makes a field's value when it is asked for.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use minijinja::value::{Enumerator, Object, ObjectRepr, ValueKind};
use minijinja::{Error, ErrorKind, State, Value, context};

use super::convert::{from_json, from_json_map, from_pairs};
use crate::model::{self, Labels, Origin, consul, nomad, vault};
use crate::template::turns::TurnKey;

pub const INSTANCE_FIELDS: &[&str] =
    &["id", "name", "node", "address", "port", "endpoint", "tags", "meta", "status", "datacenter", "weight", "ports"];

pub fn is_answer(value: &Value) -> bool {
    value.downcast_object_ref::<Instance>().is_some() || value.downcast_object_ref::<Instances>().is_some()
}

/// Adds one of these objects to `key`, as far as it can. `None` for any other value.
pub fn identify(value: &Value, key: &mut TurnKey) -> Option<Option<()>> {
    if let Some(Listed(catalog, index)) = value.downcast_object_ref() {
        Some(key.listed(&catalog[*index]))
    } else if let Some(Instance(instance)) = value.downcast_object_ref() {
        Some(key.instance(instance))
    } else if let Some(Instances(all)) = value.downcast_object_ref() {
        Some(key.number(b'I', all.len()).and_then(|()| all.iter().try_for_each(|instance| key.instance(instance))))
    } else {
        // Their methods tell more than their fields.
        (value.downcast_object_ref::<Secret>().is_some() || value.downcast_object_ref::<Variable>().is_some())
            .then_some(None)
    }
}

/// The instances in a list that holds nothing else.
pub fn instances_in(list: &Value) -> Option<Arc<[Arc<model::Instance>]>> {
    if let Some(Instances(all)) = list.downcast_object_ref() {
        return Some(all.clone());
    }
    let items = list.try_iter().ok().filter(|_| matches!(list.kind(), ValueKind::Seq | ValueKind::Iterable))?;
    items.map(|item| item.downcast_object_ref().map(|Instance(instance)| instance.clone())).collect()
}

#[derive(Debug)]
pub struct Instances(pub Arc<[Arc<model::Instance>]>);

impl Object for Instances {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Seq
    }

    fn get_value(self: &Arc<Self>, index: &Value) -> Option<Value> {
        Some(Value::from_object(Instance(self.0.get(index.as_usize()?)?.clone())))
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Seq(self.0.len())
    }
}

#[derive(Debug)]
struct Instance(Arc<model::Instance>);

impl Object for Instance {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.get_value_by_str(key.as_str()?)
    }

    fn get_value_by_str(self: &Arc<Self>, key: &str) -> Option<Value> {
        let instance = &*self.0;
        Some(match (key, &instance.origin) {
            ("id", _) => Value::from(&*instance.id),
            ("name", _) => Value::from(&*instance.name),
            ("node", _) => Value::from(&*instance.node),
            ("address", _) => Value::from(&*instance.address),
            ("port", _) => Value::from(instance.port),
            ("endpoint", _) => Value::from(instance.endpoint()),
            ("tags", _) => tags(&instance.tags),
            ("meta", _) => labels(&instance.meta),
            ("status", _) => Value::from(instance.status.name()),
            ("datacenter", Origin::Consul(details)) => Value::from(&details.node.datacenter),
            ("datacenter", Origin::Nomad(details)) => Value::from(&details.datacenter),
            ("weight", Origin::Consul(details)) => Value::from(match instance.status {
                model::Status::Warning => details.weights.warning,
                _ => details.weights.passing,
            }),
            ("weight", Origin::Nomad(_)) => Value::from(1),
            ("ports", Origin::Consul(details)) => Value::from(details.ports.clone()),
            ("ports", Origin::Nomad(_)) => Value::from(BTreeMap::<String, u16>::new()),
            _ => return None,
        })
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Str(INSTANCE_FIELDS)
    }
}

fn labels(labels: &Labels) -> Value {
    from_pairs(labels.iter())
}

pub fn services(catalog: &Arc<[model::Listed]>) -> Value {
    (0..catalog.len()).map(|index| Value::from_object(Listed(catalog.clone(), index))).collect()
}

/// A service of a catalog, by its index.
#[derive(Debug)]
struct Listed(Arc<[model::Listed]>, usize);

impl Object for Listed {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.get_value_by_str(key.as_str()?)
    }

    fn get_value_by_str(self: &Arc<Self>, key: &str) -> Option<Value> {
        match key {
            "name" => Some(Value::from(&self.0[self.1].name)),
            "tags" => Some(tags(&self.0[self.1].tags)),
            _ => None,
        }
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Str(&["name", "tags"])
    }
}

fn tags(tags: &[String]) -> Value {
    static NONE: LazyLock<Value> = LazyLock::new(|| Vec::<Value>::new().into());
    if tags.is_empty() { NONE.clone() } else { tags.iter().collect() }
}

pub fn node(node: &consul::Node) -> Value {
    context! {
        id => &node.id,
        name => &node.name,
        address => &node.address,
        datacenter => &node.datacenter,
        meta => labels(&node.meta),
        tagged_addresses => labels(&node.tagged_addresses),
    }
}

/// A map of the secret's own fields. What is known about it comes from methods, so that no field is hidden.
#[derive(Debug)]
pub struct Secret(pub Arc<vault::Secret>);

impl Object for Secret {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.0.fields().get(key.as_str()?).map(from_json)
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Values(self.0.fields().keys().map(Value::from).collect())
    }

    fn call_method(self: &Arc<Self>, _: &mut State, method: &str, args: &[Value]) -> Result<Value, Error> {
        let secret = &*self.0;
        let value = match method {
            "metadata" => secret.data.get("metadata").filter(|_| secret.versioned).map_or(context! {}, from_json),
            "lease" => {
                context! { id => &secret.lease_id, duration => secret.lease_duration, renewable => secret.renewable }
            }
            "auth" => secret.auth.as_ref().map_or(context! {}, from_json_map),
            _ => return Err(ErrorKind::UnknownMethod.into()),
        };
        without_arguments(value, args)
    }
}

/// A map of the variable's items.
#[derive(Debug)]
pub struct Variable(pub Arc<nomad::Variable>);

impl Object for Variable {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.0.items.get(key.as_str()?).map(Value::from)
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Values(self.0.items.iter().map(|(name, _)| Value::from(name)).collect())
    }

    fn call_method(self: &Arc<Self>, _: &mut State, method: &str, args: &[Value]) -> Result<Value, Error> {
        if method != "metadata" {
            return Err(ErrorKind::UnknownMethod.into());
        }
        let nomad::Variable { path, namespace, modify_index, create_time, modify_time, .. } = &*self.0;
        let (modify_index, create_time, modify_time) = (*modify_index, *create_time, *modify_time);
        without_arguments(context! { path, namespace, modify_index, create_time, modify_time }, args)
    }
}

fn without_arguments(value: Value, args: &[Value]) -> Result<Value, Error> {
    if args.is_empty() { Ok(value) } else { Err(ErrorKind::TooManyArguments.into()) }
}
