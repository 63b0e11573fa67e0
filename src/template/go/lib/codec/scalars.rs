//! What the encoders make of values that are not Go's plain ones.

use crate::template::go::lang::{GoFault, Value};

pub fn unsupported(value: &Value) -> GoFault {
    GoFault::new(format!("a value of type {} can't be encoded", value.type_name()))
}

/// A `json.Number` as the integer or float that it spells. Any other value is itself.
pub fn numeric(value: &Value) -> Value {
    let Value::Number(digits) = value else { return value.plain() };
    let digits = digits.text();
    digits.parse().map(Value::int64).or_else(|_| digits.parse().map(Value::Float)).unwrap_or_else(|_| value.clone())
}
