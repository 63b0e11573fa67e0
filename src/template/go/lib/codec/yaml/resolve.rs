//! The type of a scalar.

use crate::template::go::lang::Value;
use crate::template::go::lang::syntax::{parse_float, parse_integer};

/// What a scalar without quotes means, unless it is a string.
pub fn resolve(text: &str) -> Option<Value> {
    Some(match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Nil,
        "y" | "Y" | "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => Value::Bool(true),
        "n" | "N" | "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => Value::Bool(false),
        ".nan" | ".NaN" | ".NAN" => Value::Float(f64::NAN),
        ".inf" | ".Inf" | ".INF" | "+.inf" | "+.Inf" | "+.INF" => Value::Float(f64::INFINITY),
        "-.inf" | "-.Inf" | "-.INF" => Value::Float(f64::NEG_INFINITY),
        _ if text.starts_with('.') => Value::Float(parse_float(text)?),
        _ if text.starts_with(|c: char| c.is_ascii_digit() || "+-".contains(c)) => {
            let digits = text.replace('_', "");
            match parse_integer(&digits).map(|whole| (whole.try_into(), whole.try_into())) {
                Some((Ok(signed), _)) => Value::int(signed),
                Some((_, Ok(unsigned))) => Value::uint64(unsigned),
                _ => Value::Float(digits.parse().ok().filter(|number: &f64| number.is_finite())?),
            }
        }
        _ => return None,
    })
}
