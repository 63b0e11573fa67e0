//! The model's answers in the shapes that consul-template gives them: the same types, fields and order.

pub mod documents;
mod instance;
mod listings;
pub mod secrets;
pub mod variables;

pub use instance::{HEALTH_SERVICES, InstanceField, instances};
pub use listings::{KEY_PAIR, KeyPair, catalog, nodes};

use super::{Args, List, Map, Result, Value};
use crate::model::Labels;

/// Calls a method of one of the named list and map types, or gives `None` if there is no such method.
pub fn collection_method(receiver: &Value, name: &str, args: Args) -> Option<Result<Value>> {
    let result = match receiver {
        Value::Map(items) if items.type_name() == variables::ITEMS => variables::items_method(items, name)?,
        Value::List(checks) if checks.type_name() == instance::CHECKS && name == "AggregatedStatus" => {
            instance::aggregated_status(checks)
        }
        _ => return None,
    };
    Some(args.exactly(0).map(|_| result))
}

/// Consul sends `null` for most maps that are empty.
fn labels(labels: &Labels) -> Value {
    Map::strings(labels.iter()).or_nil().into()
}

fn tags(tags: &[String]) -> Value {
    List::typed("dependency.ServiceTags", tags.iter().map(Value::str)).into()
}
