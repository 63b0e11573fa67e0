//! The methods of the named list, map and string types.

use super::variables;
use crate::template::go::lang::{Args, Result, Value, instance};
use crate::template::go::lib::encoding::parse_int;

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
