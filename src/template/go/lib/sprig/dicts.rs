//! Dicts, which are maps from strings to anything. Keys and values come in the order of the keys.

use crate::template::go::lang::Trait::{Cheap, Mutates};
use crate::template::go::lang::limits::check_items;
use crate::template::go::lang::{Args, Context, Function, GoFault, List, Map, Result, Value, format};
use crate::template::go::lib::collections;

pub const FUNCTIONS: &[Function] = &[
    Function::new("sprig_dict", 0, make).variadic(),
    Function::new("sprig_get", 2, |_, args| Ok(dict(args, 0)?.get(args.str(1)?).unwrap_or(Value::EMPTY))).with(Cheap),
    Function::new("sprig_hasKey", 2, |_, args| Ok(dict(args, 0)?.get(args.str(1)?).is_some().into())).with(Cheap),
    Function::new("sprig_set", 3, set).with(Mutates),
    Function::new("sprig_unset", 2, |_, args| {
        let dict = dict(args, 0)?;
        dict.remove(args.str(1)?);
        Ok(dict.into())
    })
    .with(Mutates),
    Function::new("sprig_pluck", 1, |_, args| {
        let key = args.str(0)?;
        Ok(List::new(dicts(args, 1)?.iter().filter_map(|dict| dict.get(key))).into())
    })
    .variadic(),
    Function::new("sprig_keys", 0, |_, args| {
        let dicts = dicts(args, 0)?;
        check_items(dicts.iter().map(Map::len).sum())?;
        Ok(List::typed(List::STRINGS, dicts.iter().flat_map(Map::entries).map(|(key, _)| key.value())).into())
    })
    .variadic(),
    Function::new("sprig_values", 1, |_, args| {
        Ok(List::new(dict(args, 0)?.entries().into_iter().map(|(_, value)| value)).into())
    }),
    Function::new("sprig_pick", 1, pick).variadic(),
    Function::new("sprig_omit", 1, omit).variadic(),
    Function::new("sprig_dig", 3, dig).variadic(),
    Function::new("sprig_merge", 1, |context, args| merge(context, args, false)).variadic().with(Mutates),
    Function::new("sprig_mustMerge", 1, |context, args| merge(context, args, false)).variadic().with(Mutates),
    Function::new("sprig_mergeOverwrite", 1, |context, args| merge(context, args, true)).variadic().with(Mutates),
    Function::new("sprig_mustMergeOverwrite", 1, |context, args| merge(context, args, true)).variadic().with(Mutates),
];

/// A dict, or nil for an empty one. As in Sprig, a map of another type, such as a service's meta, is refused.
pub fn dict(args: Args, index: usize) -> Result<Map> {
    args.map(index).ok().filter(|map| map.type_name() == Map::ANY).ok_or_else(|| args.wrong(index, "a dict"))
}

fn dicts(args: Args, first: usize) -> Result<Vec<Map>> {
    (first..args.len()).map(|index| dict(args, index)).collect()
}

fn make(context: &mut Context, args: Args) -> Result<Value> {
    let entry = |pair: &[Value]| {
        context.spend(1)?;
        Ok((format::to_str(&pair[0])?, pair.get(1).cloned().unwrap_or(Value::EMPTY)))
    };
    Ok(Map::new(args.chunks(2).map(entry).collect::<Result<Vec<_>>>()?).into())
}

fn set(_: &mut Context, args: Args) -> Result<Value> {
    let dict = dict(args, 0)?;
    if dict.is_nil() {
        return Err(GoFault::new("the dict is nil"));
    }
    dict.insert(args.str(1)?, args[2].clone());
    Ok(dict.into())
}

fn pick(_: &mut Context, args: Args) -> Result<Value> {
    let (dict, keys) = (dict(args, 0)?, (1..args.len()).map(|index| args.str(index)).collect::<Result<Vec<_>>>()?);
    Ok(Map::new(keys.into_iter().filter_map(|key| Some((key, dict.get(key)?)))).into())
}

fn omit(_: &mut Context, args: Args) -> Result<Value> {
    let kept = Map::new(dict(args, 0)?.entries());
    for index in 1..args.len() {
        kept.remove(args.str(index)?);
    }
    Ok(kept.into())
}

/// The keys come first, then the default, then the dict.
fn dig(_: &mut Context, args: Args) -> Result<Value> {
    let keys = (0..args.len() - 2).map(|index| args.str(index)).collect::<Result<Vec<_>>>()?;
    let mut reached = args[args.len() - 1].clone();
    for key in keys {
        let inner = match &reached {
            Value::Map(map) if map.type_name() == Map::ANY => map.get(key),
            other => {
                let cause = format!("it can look into a dict, but not into {}", other.type_name());
                return Err(GoFault::new(cause).detail(format_args!("for the key {key:?}")));
            }
        };
        let Some(inner) = inner else { return Ok(args[args.len() - 2].clone()) };
        reached = inner;
    }
    Ok(reached)
}

fn merge(context: &mut Context, args: Args, overwrite: bool) -> Result<Value> {
    let mut into = dict(args, 0)?;
    for from in dicts(args, 1)? {
        if into.is_nil() && !from.is_nil() {
            into = Map::empty();
        }
        collections::merge(context, &into, &from, overwrite, 0)?;
    }
    Ok(into.into())
}
