//! Prints values with no format.

use super::{Printer, Spec};
use crate::template::go::lang::{GoFault, Result, Str, Value};

/// Prints a value as an action does.
pub fn show(out: &mut Vec<u8>, value: &Value) -> Result<()> {
    match value {
        Value::Str(text) => out.extend_from_slice(text),
        Value::Nil => out.extend_from_slice(b"<no value>"),
        Value::Unknown => {}
        Value::Channel(_) => return Err(GoFault::new("the result of loop can only be ranged over")),
        _ => {
            let mut printer = Printer::new(out, Spec::default());
            match value.as_object() {
                Some(object) if object.is_pointer() && object.string().is_none() => printer.fields(object, 'v', 0)?,
                _ => printer.value(value, 'v', 0)?,
            }
        }
    }
    Ok(())
}

/// Go's `fmt.Sprint`: a space goes between two values when neither is a string.
pub fn print(values: &[Value]) -> Result<Str> {
    let mut out = Vec::with_capacity(64);
    for (index, value) in values.iter().enumerate() {
        if index > 0 && value.as_str().is_none() && values[index - 1].as_str().is_none() {
            out.push(b' ');
        }
        Printer::new(&mut out, Spec::default()).value(value, 'v', 0)?;
    }
    Ok(out.into())
}

/// Go's `fmt.Sprintln`.
pub fn println(values: &[Value]) -> Result<Str> {
    let mut out = Vec::new();
    for (index, value) in values.iter().enumerate() {
        if index > 0 {
            out.push(b' ');
        }
        Printer::new(&mut out, Spec::default()).value(value, 'v', 0)?;
    }
    out.push(b'\n');
    Ok(out.into())
}

/// A value as `%v` prints it.
pub fn to_str(value: &Value) -> Result<Str> {
    value.as_str().map_or_else(|| print(std::slice::from_ref(value)), |text| Ok(text.clone()))
}
