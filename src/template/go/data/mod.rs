//! The model's answers in the shapes that consul-template gives them: the same types, fields and order.

pub mod documents;
mod instance;
mod listings;
pub mod secrets;
pub mod variables;

pub use instance::{HEALTH_SERVICES, InstanceField, instances};
pub use listings::{KEY_PAIR, KeyPair, catalog, nodes};

use super::functions::encoding::parse_int;
use super::{Args, List, Map, Result, Value};
use crate::model::Labels;

/// Calls a method of one of the named list, map and string types, or gives `None` if there is no such method.
pub fn method(receiver: &Value, name: &str, args: Args) -> Option<Result<Value>> {
    let result = match receiver {
        Value::Map(items) if items.type_name() == variables::ITEMS => variables::items_method(items, name)?,
        Value::List(checks) if checks.type_name() == instance::CHECKS && name == "AggregatedStatus" => {
            instance::aggregated_status(checks)
        }
        Value::Number(digits) => match name {
            "String" => digits.into(),
            "Float64" => Value::Float(digits.text().parse().ok()?),
            "Int64" => return Some(args.exactly(0).and_then(|_| parse_int(digits)).map(Value::int64)),
            _ => return None,
        },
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
