//! Lists. None of these changes the list that it is given.

use std::collections::BTreeSet;

use super::convert::{to_int, to_strings};
use super::values::equal;
use crate::template::go::lang::Trait::Cheap;
use crate::template::go::lang::limits::check_items;
use crate::template::go::lang::{Args, Context, Function, GoFault, Key, List, Result, Value, format};

pub const FUNCTIONS: &[Function] = &[
    Function::new("sprig_list", 0, make).variadic().with(Cheap),
    Function::new("sprig_tuple", 0, make).variadic().with(Cheap),
    Function::new("sprig_append", 2, append),
    Function::new("sprig_mustAppend", 2, append),
    Function::new("sprig_push", 2, append),
    Function::new("sprig_mustPush", 2, append),
    Function::new("sprig_prepend", 2, prepend),
    Function::new("sprig_mustPrepend", 2, prepend),
    Function::new("sprig_first", 1, first).with(Cheap),
    Function::new("sprig_mustFirst", 1, first).with(Cheap),
    Function::new("sprig_last", 1, last).with(Cheap),
    Function::new("sprig_mustLast", 1, last).with(Cheap),
    Function::new("sprig_rest", 1, rest),
    Function::new("sprig_mustRest", 1, rest),
    Function::new("sprig_initial", 1, initial),
    Function::new("sprig_mustInitial", 1, initial),
    Function::new("sprig_reverse", 1, reverse),
    Function::new("sprig_mustReverse", 1, reverse),
    Function::new("sprig_compact", 1, compact),
    Function::new("sprig_mustCompact", 1, compact),
    Function::new("sprig_uniq", 1, unique),
    Function::new("sprig_mustUniq", 1, unique),
    Function::new("sprig_without", 1, without).variadic(),
    Function::new("sprig_mustWithout", 1, without).variadic(),
    Function::new("sprig_has", 2, has),
    Function::new("sprig_mustHas", 2, has),
    Function::new("sprig_slice", 1, slice).variadic(),
    Function::new("sprig_mustSlice", 1, slice).variadic(),
    Function::new("sprig_chunk", 2, chunk),
    Function::new("sprig_mustChunk", 2, chunk),
    Function::new("sprig_concat", 0, concat).variadic(),
    Function::new("sprig_sortAlpha", 1, sort),
];

/// Sprig does not take nil for an empty list.
fn list(args: Args, index: usize) -> Result<List> {
    if matches!(args[index], Value::Nil) { Err(args.wrong(index, "a list")) } else { args.list(index) }
}

fn joined(parts: &[&[Value]]) -> Result<List> {
    check_items(parts.iter().map(|part| part.len()).sum())?;
    Ok(List::new(parts.concat()))
}

fn make(_: &mut Context, args: Args) -> Result<Value> {
    joined(&[&args]).map(Value::List)
}

fn append(_: &mut Context, args: Args) -> Result<Value> {
    joined(&[&list(args, 0)?, &args[1..]]).map(Value::List)
}

fn prepend(_: &mut Context, args: Args) -> Result<Value> {
    joined(&[&args[1..], &list(args, 0)?]).map(Value::List)
}

fn concat(_: &mut Context, args: Args) -> Result<Value> {
    let lists = (0..args.len()).map(|index| list(args, index)).collect::<Result<Vec<_>>>()?;
    Ok(joined(&lists.iter().map(|list| &**list).collect::<Vec<_>>())?.or_nil().into())
}

fn first(_: &mut Context, args: Args) -> Result<Value> {
    Ok(list(args, 0)?.first().cloned().unwrap_or_default())
}

fn last(_: &mut Context, args: Args) -> Result<Value> {
    Ok(list(args, 0)?.last().cloned().unwrap_or_default())
}

fn remainder(split: Option<(&Value, &[Value])>) -> Value {
    split.map_or_else(|| List::nil(List::ANY), |(_, others)| List::new(others.to_vec())).into()
}

fn rest(_: &mut Context, args: Args) -> Result<Value> {
    Ok(remainder(list(args, 0)?.split_first()))
}

fn initial(_: &mut Context, args: Args) -> Result<Value> {
    Ok(remainder(list(args, 0)?.split_last()))
}

fn reverse(_: &mut Context, args: Args) -> Result<Value> {
    Ok(List::new(list(args, 0)?.iter().rev().cloned()).into())
}

fn compact(_: &mut Context, args: Args) -> Result<Value> {
    Ok(List::new(list(args, 0)?.iter().filter(|item| item.is_true()).cloned()).into())
}

fn holds(context: &mut Context, items: &[Value], wanted: &Value) -> Result<bool> {
    for item in items {
        if equal(context, item, wanted, 0)? {
            return Ok(true);
        }
    }
    Ok(false)
}

fn unique(context: &mut Context, args: Args) -> Result<Value> {
    // Most items are plain, and those need not be compared pair by pair.
    let (mut kept, mut plain, mut others) = (Vec::new(), BTreeSet::new(), Vec::new());
    for item in list(args, 0)?.iter() {
        context.spend(2 + item.as_str().map_or(0, |text| text.len() / 64))?;
        let is_odd_float = matches!(item, Value::Float(number) if !number.is_normal());
        let is_new = match Key::of(item).filter(|_| !is_odd_float) {
            Some(key) => plain.insert((key, item.type_name())),
            None if holds(context, &others, item)? => false,
            None => {
                others.push(item.clone());
                true
            }
        };
        kept.extend(is_new.then(|| item.clone()));
    }
    Ok(List::new(kept).into())
}

fn without(context: &mut Context, args: Args) -> Result<Value> {
    let mut kept = Vec::new();
    for item in list(args, 0)?.iter() {
        if !holds(context, &args[1..], item)? {
            kept.push(item.clone());
        }
    }
    Ok(List::new(kept).into())
}

fn has(context: &mut Context, args: Args) -> Result<Value> {
    holds(context, &args.list(1)?, &args[0]).map(Value::Bool)
}

fn slice(_: &mut Context, args: Args) -> Result<Value> {
    let list = list(args, 0)?;
    if list.is_empty() {
        return Ok(Value::Nil);
    }
    let (start, end) = (args.get(1).map_or(0, to_int), args.get(2).map_or(list.len() as i64, to_int));
    if ![0, start, end, list.len() as i64].is_sorted() {
        let detail = format!("{start} to {end} of {}", list.len());
        return Err(GoFault::new("the positions are out of range").detail(detail));
    }
    Ok(List::typed(list.type_name(), list[start as usize..end as usize].to_vec()).into())
}

fn chunk(_: &mut Context, args: Args) -> Result<Value> {
    let size = usize::try_from(args.int(0)?).ok().filter(|size| *size > 0);
    let (size, list) = (size.ok_or_else(|| GoFault::new("the size must be at least 1"))?, list(args, 1)?);
    Ok(List::typed("[][]interface {}", list.chunks(size).map(|chunk| List::new(chunk.to_vec()).into())).into())
}

fn sort(context: &mut Context, args: Args) -> Result<Value> {
    let mut strings = match &args[0] {
        Value::List(list) if list.is_empty() && list.type_name() == List::STRINGS => return Ok(args[0].clone()),
        Value::List(_) => to_strings(&args[0])?,
        other => vec![format::to_str(other)?],
    };
    context.spend(strings.iter().map(|text| 4 + text.len() / 16).sum())?;
    strings.sort_unstable();
    Ok(List::strings(strings).into())
}
