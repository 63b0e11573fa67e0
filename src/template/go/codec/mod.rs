//! JSON, YAML and TOML, byte for byte as the Go libraries behind consul-template read and write them.

pub mod json;
pub mod toml;
pub mod yaml;

use super::{Fault, Value};

fn unsupported(value: &Value) -> Fault {
    Fault::new(format!("a value of type {} can't be encoded", value.type_name()))
}

/// A `json.Number` as the integer or float that it spells. Any other value is itself.
fn numeric(value: &Value) -> Value {
    let Value::Number(digits) = value else { return value.plain() };
    let digits = digits.text();
    digits.parse().map(Value::int64).or_else(|_| digits.parse().map(Value::Float)).unwrap_or_else(|_| value.clone())
}
