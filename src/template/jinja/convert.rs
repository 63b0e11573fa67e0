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
    from_pairs(map.iter().map(|(key, value)| (key, from_json(value))))
}

/// All maps are made from one type of list, as each type would add a sorting routine to the program.
pub fn from_pairs<K: Into<Value>, V: Into<Value>>(pairs: impl Iterator<Item = (K, V)>) -> Value {
    Value::from_pairs(Vec::from_iter(pairs.map(|(key, value)| (key.into(), value.into()))))
}
