//! Debugging functions, which show values with their types.

use std::iter;

use crate::template::go::lang::format::{Printer, Spec, printf_with, quote};
use crate::template::go::lang::limits::{check_bytes, deeper};
use crate::template::go::lang::{Args, Context, Function, Result, Str, Value};

pub const FUNCTIONS: &[Function] = &[
    Function::new("spew_sdump", 0, |_, args| dump_all(args).map(Value::Str)).variadic(),
    Function::new("spew_sprintf", 1, |_, args| sprintf(args).map(Value::Str)).variadic(),
    Function::new("spew_dump", 0, |context, args| log(context, &dump_all(args)?)).variadic(),
    Function::new("spew_printf", 1, |context, args| log(context, &sprintf(args)?)).variadic(),
];

/// Standard output belongs to the task, so the text is kept for the log.
fn log(context: &mut Context, text: &Str) -> Result<Value> {
    context.budget.reserve(text.len())?;
    context.effects().debug_text.extend_from_slice(text);
    Ok(Value::EMPTY)
}

fn dump_all(args: Args) -> Result<Str> {
    let mut out = Vec::new();
    for value in args.iter() {
        dump(&mut Printer::new(&mut out, Spec::default()), value, 0)?;
        out.push(b'\n');
    }
    Ok(out.into())
}

fn dump(printer: &mut Printer, value: &Value, depth: usize) -> Result<()> {
    printer.put(&format!("({})", type_name(value)));
    let pointer = value.type_name().starts_with('*');
    printer.put(if pointer { "(" } else { " " });
    let len = match value {
        Value::Str(text) | Value::Number(text) => text.len(),
        Value::List(list) => list.len(),
        Value::Map(map) => map.len(),
        _ => 0,
    };
    match value {
        _ if len == 0 => {}
        Value::List(_) => printer.put(&format!("(len={len} cap={len}) ")),
        _ => printer.put(&format!("(len={len}) ")),
    }
    match (value, value.as_object()) {
        _ if value.is_nil() => printer.put("<nil>"),
        (Value::Str(text), _) => quote(printer.out, text, '"', false),
        (Value::List(list), _) => lines(printer, list.iter(), depth, dump)?,
        (Value::Map(map), _) => lines(printer, map.entries(), depth, |printer, (key, item), depth| {
            dump(printer, &key.value(), depth)?;
            printer.put(": ");
            dump(printer, &item, depth)
        })?,
        (_, Some(object)) if object.string().is_none() => {
            lines(printer, object.entries(), depth, |printer, (name, field), depth| {
                printer.put(&format!("{name}: "));
                dump(printer, &field, depth)
            })?
        }
        _ => printer.value(value, 'v', 0)?,
    }
    printer.put(if pointer { ")" } else { "" });
    check_bytes(printer.out.len())
}

fn type_name(value: &Value) -> &'static str {
    if matches!(value, Value::Nil) { "interface {}" } else { value.type_name() }
}

fn lines<T>(
    printer: &mut Printer,
    items: impl IntoIterator<Item = T>,
    depth: usize,
    line: impl Fn(&mut Printer, T, usize) -> Result<()>,
) -> Result<()> {
    let inner = deeper(depth)?;
    printer.put("{");
    for (index, item) in items.into_iter().enumerate() {
        printer.put(if index == 0 { "\n" } else { ",\n" });
        printer.out.extend(iter::repeat_n(b' ', inner));
        line(printer, item, inner)?;
    }
    printer.put("\n");
    printer.out.extend(iter::repeat_n(b' ', depth).chain(*b"}"));
    Ok(())
}

fn sprintf(args: Args) -> Result<Str> {
    printf_with(args.str(0)?, &args[1..], |printer, value, verb| {
        if verb != 'v' {
            return printer.value(value, verb, 0);
        }
        let spec = std::mem::take(&mut printer.spec);
        inline(printer, value, spec, true, 0)
    })
}

/// With `#`, a value shows its type wherever that of its container does not already tell it.
fn inline(printer: &mut Printer, value: &Value, spec: Spec, typed: bool, depth: usize) -> Result<()> {
    let inner = deeper(depth)?;
    if spec.go_syntax && typed {
        printer.put(&format!("({})", type_name(value)));
    } else if value.type_name().starts_with('*') && !value.is_nil() {
        printer.put("<*>");
    }
    let (any_items, any_keys) =
        (value.type_name().ends_with("interface {}"), value.type_name().starts_with("map[interface"));
    match (value, value.as_object()) {
        _ if value.is_nil() => printer.put("<nil>"),
        (Value::List(list), _) => printer
            .enclose("", ("[", "]"), list.iter(), |printer, item| inline(printer, item, spec, any_items, inner))?,
        (Value::Map(map), _) => printer.enclose("", ("map[", "]"), map.entries(), |printer, (key, item)| {
            inline(printer, &key.value(), spec, any_keys, inner)?;
            printer.put(":");
            inline(printer, &item, spec, any_items, inner)
        })?,
        (_, Some(object)) if object.string().is_none() => {
            printer.enclose("", ("{", "}"), object.entries(), |printer, (name, field)| {
                if spec.go_syntax || spec.field_names {
                    printer.put(&format!("{name}:"));
                }
                inline(printer, &field, spec, true, inner)
            })?
        }
        _ => printer.value(value, 'v', 0)?,
    }
    check_bytes(printer.out.len())
}
