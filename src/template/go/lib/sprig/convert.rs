//! How Sprig reads a value as another type. What it can't read as a number is 0, and no error.

use crate::template::go::lang::limits::check_bytes;
use crate::template::go::lang::syntax::{parse_float, parse_integer};
use crate::template::go::lang::{Result, Str, Value, format};

pub fn to_int(value: &Value) -> i64 {
    match value {
        Value::Bool(truth) => (*truth).into(),
        // For a float out of range, this is what Go gives on x86-64.
        Value::Float(number) => {
            if number.abs() < -(i64::MIN as f64) {
                *number as i64
            } else {
                i64::MIN
            }
        }
        Value::Str(text) | Value::Number(text) => {
            let text = text.text();
            let is_zero = |fraction: &str| !fraction.is_empty() && fraction.bytes().all(|digit| digit == b'0');
            let whole = text.rsplit_once('.').filter(|(_, fraction)| is_zero(fraction)).map_or(&*text, |parts| parts.0);
            parse_integer(whole).and_then(|number| number.try_into().ok()).unwrap_or(0)
        }
        // Of the named numbers, only months and weekdays count.
        Value::Object(object) if !matches!(object.type_name(), "time.Month" | "time.Weekday") => 0,
        _ => value.as_int().unwrap_or(0),
    }
}

pub fn to_float(value: &Value) -> f64 {
    match value {
        Value::Str(text) | Value::Number(text) => parse_float(&text.text()).unwrap_or(0.0),
        Value::Bool(_) | Value::Object(_) => to_int(value) as f64,
        _ => value.as_float().unwrap_or(0.0),
    }
}

/// Go's `strconv.ParseInt` with its error ignored: a number too large is the largest.
pub fn saturating_int(text: &str) -> i64 {
    use std::num::IntErrorKind::{NegOverflow, PosOverflow};
    text.parse().unwrap_or_else(|error: std::num::ParseIntError| match error.kind() {
        PosOverflow => i64::MAX,
        NegOverflow => i64::MIN,
        _ => 0,
    })
}

/// Each value as it prints, but for nils, which are left out.
pub fn printed(values: &[Value]) -> Result<Vec<Str>> {
    let mut made = 0;
    let print = |value: &Value| {
        let text = format::to_str(value)?;
        made += if value.as_str().is_some() { 0 } else { text.len() };
        check_bytes(made).map(|()| text)
    };
    values.iter().filter(|value| !matches!(value, Value::Nil)).map(print).collect()
}

/// The items of a list as they print. Any other value stands for a list of itself.
pub fn to_strings(value: &Value) -> Result<Vec<Str>> {
    match value {
        Value::List(list) => printed(list),
        _ => printed(std::slice::from_ref(value)),
    }
}
