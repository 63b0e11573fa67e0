//! Data as values.

use minijinja::Value;
use serde_json::Value as Json;

/// Text if the bytes are UTF-8.
pub fn from_bytes(bytes: &[u8]) -> Value {
    str::from_utf8(bytes).map_or_else(|_| Value::from_bytes(bytes.to_vec()), Value::from)
}

pub fn from_json(json: &Json) -> Value {
    match json {
        Json::Null => Value::from(()),
        Json::Bool(flag) => Value::from(*flag),
        Json::Number(number) => {
            let whole = number.as_i64().map(Value::from).or_else(|| number.as_u64().map(Value::from));
            whole.unwrap_or_else(|| Value::from(number.as_f64()))
        }
        Json::String(text) => Value::from(text),
        Json::Array(items) => items.iter().map(from_json).collect(),
        Json::Object(map) => from_json_map(map),
    }
}

pub fn from_json_map(map: &serde_json::Map<String, Json>) -> Value {
    Value::from_pairs(map.iter().map(|(key, value)| (key, from_json(value))))
}
