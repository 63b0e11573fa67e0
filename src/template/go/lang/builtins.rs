//! The functions of Go's own template language, but for comparisons.

use std::io::Write;
use std::sync::LazyLock;

use crate::template::go::lang::limits::check_bytes;
use crate::template::go::lang::value::{Width, runes};
use crate::template::go::lang::{
    Args, Function, GoFault, Key, List, Result, Str, Table, Trait, Value, compare, format,
};

/// No denylist applies to them.
pub static BUILTINS: LazyLock<Table> = LazyLock::new(|| Table::new(&[FUNCTIONS, compare::FUNCTIONS]));

const FUNCTIONS: &[Function] = &[
    Function::new("and", 1, |_, args| Ok(first_with(false, args))).variadic().with(Trait::StopsAt(false)),
    Function::new("or", 1, |_, args| Ok(first_with(true, args))).variadic().with(Trait::StopsAt(true)),
    Function::new("not", 1, |_, args| Ok((!args[0].is_true()).into())).with(Trait::Cheap),
    Function::new("len", 1, |_, args| len(args)).with(Trait::Cheap),
    Function::new("index", 1, |_, args| index(args)).variadic().with(Trait::Cheap),
    Function::new("slice", 1, |_, args| slice(args)).up_to(4).with(Trait::Cheap),
    // No value is a function, so there is nothing that it could call.
    Function::new("call", 1, |_, args| Err(args.wrong(0, "a function"))).variadic(),
    Function::new("print", 0, |_, args| Ok(format::print(&args)?.into())).variadic(),
    Function::new("println", 0, |_, args| Ok(format::println(&args)?.into())).variadic(),
    Function::new("printf", 1, |_, args| Ok(format::printf(args.str(0)?, &args[1..])?.into())).variadic(),
    Function::new("html", 0, |_, args| escape(args, html)).variadic(),
    Function::new("js", 0, |_, args| escape(args, js)).variadic(),
    Function::new("urlquery", 0, |_, args| escape(args, urlquery)).variadic(),
];

fn first_with(truth: bool, args: Args) -> Value {
    args.iter().find(|arg| arg.is_true() == truth).or(args.last()).cloned().unwrap_or_default()
}

fn len(args: Args) -> Result<Value> {
    Ok(Value::from(match &args[0] {
        Value::Str(text) | Value::Number(text) => text.len(),
        Value::List(list) => list.len(),
        Value::Map(map) => map.len(),
        Value::Channel(_) => 0,
        _ => return Err(args.wrong(0, "a string, a list or a map")),
    }))
}

/// The argument at `at`, as a position below `end`.
fn position(args: Args, at: usize, end: usize) -> Result<usize> {
    let number = args[at].as_int().ok_or_else(|| args.wrong(at, "an integer"))?;
    let position = usize::try_from(number).ok().filter(|position| *position < end);
    position.ok_or_else(|| GoFault::new("the position is out of range").detail(number))
}

fn index(args: Args) -> Result<Value> {
    let unfit = |item: &Value| GoFault::new(format!("can't index a value of type {}", item.type_name()));
    if matches!(args[0], Value::Nil) {
        return Err(unfit(&args[0]));
    }
    (1..args.len()).try_fold(args[0].clone(), |item, at| match &item {
        Value::Str(text) | Value::Number(text) => {
            Ok(Value::Uint(text[position(args, at, text.len())?].into(), Width::Bits8))
        }
        Value::List(list) => Ok(list[position(args, at, list.len())?].clone()),
        Value::Map(map) => {
            let key = match (map.type_name().split([']', '[']).nth(1), Key::of(&args[at])) {
                (Some("interface {}"), Some(key)) | (Some("int"), Some(key @ Key::Int(_))) => key,
                (Some("int"), _) => return Err(args.wrong(at, "an integer")),
                _ => args.str(at)?.into(),
            };
            Ok(map.get(key).unwrap_or_else(|| map.zero()))
        }
        _ => Err(unfit(&item)),
    })
}

fn slice(args: Args) -> Result<Value> {
    let bounds = |len: usize| {
        let mut bounds = [0, len, len];
        for at in 1..args.len() {
            bounds[at - 1] = position(args, at, len + 1)?;
        }
        if bounds.is_sorted() { Ok(bounds[0]..bounds[1]) } else { Err(GoFault::new("the positions are out of order")) }
    };
    match &args[0] {
        Value::Str(text) | Value::Number(text) if args.len() < 4 => Ok(text.slice(bounds(text.len())?).into()),
        Value::List(list) if list.is_nil() => bounds(0).map(|_| args[0].clone()),
        Value::List(list) => Ok(List::typed(list.type_name(), list[bounds(list.len())?].iter().cloned()).into()),
        _ => Err(args.wrong(0, if args.len() < 4 { "a string or a list" } else { "a list" })),
    }
}

type Escaper = fn(&mut Vec<u8>, Option<char>, &[u8]) -> std::io::Result<()>;

fn escape(args: Args, escaper: Escaper) -> Result<Value> {
    let shown = |arg: &Value| if matches!(arg, Value::Nil) { Value::str("<no value>") } else { arg.clone() };
    let text: Str = format::print(&args.iter().map(shown).collect::<Vec<_>>())?;
    let mut out = Vec::with_capacity(text.len());
    for (c, bytes) in runes(&text) {
        let _ = escaper(&mut out, c, bytes);
        check_bytes(out.len())?;
    }
    Ok(out.into())
}

fn html(out: &mut Vec<u8>, c: Option<char>, bytes: &[u8]) -> std::io::Result<()> {
    out.write_all(match c {
        Some('\0') => "\u{fffd}".as_bytes(),
        Some('"') => b"&#34;",
        Some('\'') => b"&#39;",
        Some('&') => b"&amp;",
        Some('<') => b"&lt;",
        Some('>') => b"&gt;",
        _ => bytes,
    })
}

fn js(out: &mut Vec<u8>, c: Option<char>, bytes: &[u8]) -> std::io::Result<()> {
    match c {
        Some(c @ ('\\' | '\'' | '"')) => write!(out, "\\{c}"),
        Some(c) if "<>&=".contains(c) || (c != '\x7f' && !format::is_printable(c)) => {
            write!(out, "\\u{:04X}", u32::from(c))
        }
        _ => out.write_all(bytes),
    }
}

fn urlquery(out: &mut Vec<u8>, c: Option<char>, bytes: &[u8]) -> std::io::Result<()> {
    match c {
        Some(' ') => out.write_all(b"+"),
        Some(c) if c.is_ascii_alphanumeric() || "-_.~".contains(c) => out.write_all(bytes),
        _ => bytes.iter().try_for_each(|byte| write!(out, "%{byte:02X}")),
    }
}
