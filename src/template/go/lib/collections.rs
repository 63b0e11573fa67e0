//! Functions that search, group, nest and merge lists and maps.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use memchr::memmem;

use super::encoding::parse_int;
use crate::template::go::lang::instance::HEALTH_SERVICES;
use crate::template::go::lang::limits::{check_bytes, deeper};
use crate::template::go::lang::{Args, Context, Function, GoFault, Key, List, Map, Result, Str, Trait, Value};
use crate::template::go::lib::data::{KEY_PAIR, KeyPair};

pub const FUNCTIONS: &[Function] = &[
    Function::new("in", 2, |context, args| holds(context, &args[0], &args[1]).map(Value::Bool)),
    Function::new("contains", 2, |context, args| holds(context, &args[1], &args[0]).map(Value::Bool)),
    Function::new("containsAll", 2, |context, args| Ok((!some_needle(context, args, false)?).into())),
    Function::new("containsAny", 2, |context, args| Ok(some_needle(context, args, true)?.into())),
    Function::new("containsNone", 2, |context, args| Ok((!some_needle(context, args, true)?).into())),
    Function::new("containsNotAll", 2, |context, args| Ok(some_needle(context, args, false)?.into())),
    Function::new("loop", 1, count).up_to(2),
    Function::new("sticky", 1, |context, args| {
        Ok(sticky(context, args, 1)?.and_then(|picked| picked.first().cloned()).unwrap_or(Value::Unknown))
    }),
    Function::new("stickyN", 2, |context, args| {
        let count = usize::try_from(args.int(0)?).map_err(|_| GoFault::new("the count can't be negative"))?;
        Ok(sticky(context, args, count)?.map_or(Value::Unknown, Value::List))
    }),
    Function::new("byKey", 1, by_key),
    Function::new("byMeta", 2, by_meta),
    Function::new("byPort", 1, by_port),
    Function::new("byTag", 1, by_tag),
    Function::new("explode", 1, |context, args| {
        explode(context, pairs(args, &args.list(0)?)?.into_iter().map(|pair| (pair.key().into(), pair.value().into())))
    }),
    Function::new("explodeMap", 1, |context, args| explode(context, args.map(0)?.entries())).with(Trait::Mutates),
    Function::new("mergeMap", 2, |context, args| merge_args(context, args, false)).with(Trait::Mutates),
    Function::new("mergeMapWithOverride", 2, |context, args| merge_args(context, args, true)).with(Trait::Mutates),
];

/// Only signed integers, floats and strings are ever found, each among its own kind.
fn holds(context: &mut Context, haystack: &Value, needle: &Value) -> Result<bool> {
    if let (Value::List(list), Some(text)) = (haystack, needle.as_str()) {
        context.budget.step(list.len() * (text.len() / 1024))?;
    }
    Ok(match (haystack, needle) {
        (Value::Str(text), Value::Str(part)) => memmem::find(text, part).is_some(),
        (Value::List(list), _) => list.iter().any(|item| match (item, needle) {
            (Value::Int(a, _), Value::Int(b, _)) => a == b,
            (Value::Float(a), Value::Float(b)) => a == b,
            (Value::Str(a), Value::Str(b)) | (Value::Number(a), Value::Number(b)) => a == b,
            _ => false,
        }),
        _ => false,
    })
}

/// Whether some needle is `found`, or is not.
fn some_needle(context: &mut Context, args: Args, found: bool) -> Result<bool> {
    let needles = args.list(0)?;
    let size = args[1].as_str().map_or_else(|| args.list(1).map_or(0, |list| list.len()), |text| text.len() / 8);
    context.spend(needles.len() * size / 8)?;
    for needle in needles.iter() {
        if holds(context, &args[1], needle)? == found {
            return Ok(true);
        }
    }
    Ok(false)
}

/// `None` while the last argument has no instances.
fn sticky(context: &mut Context, args: Args, count: usize) -> Result<Option<List>> {
    let (last, instance) = (args.len() - 1, |item: &Value| match item {
        Value::Instance(instance) => Some(instance.clone()),
        _ => None,
    });
    let list = args.list(last)?;
    let instances: Option<Vec<_>> = list.iter().map(instance).collect();
    let instances = instances.ok_or_else(|| args.wrong(last, "a list of instances"))?;
    context.spend(16 * (1 + instances.len()))?;
    let picked = context.pass.sticky(&instances, count, true).map_err(GoFault::new)?;
    Ok(picked.map(|picked| List::typed(list.type_name(), picked.into_iter().map(Value::Instance))))
}

fn count(_: &mut Context, args: Args) -> Result<Value> {
    let bound = |at: usize| match args[at].as_str() {
        Some(text) => parse_int(text),
        None => args[at].as_int().ok_or_else(|| args.wrong(at, "an integer")),
    };
    let numbers = if args.len() == 1 { 0..bound(0)? } else { bound(0)?..bound(1)? };
    Ok(Value::Channel(Rc::new(RefCell::new(numbers))))
}

fn pairs<'a>(args: Args, list: &'a List) -> Result<Vec<&'a KeyPair>> {
    list.iter().map(Value::downcast).collect::<Option<_>>().ok_or_else(|| args.wrong(0, "the result of ls or tree"))
}

fn by_key(_: &mut Context, args: Args) -> Result<Value> {
    let folder = |entries: Vec<(&str, Value)>| {
        Map::typed("map[string]*dependency.KeyPair", Value::NilPointer(KEY_PAIR), entries)
    };
    let list = args.list(0)?;
    let mut folders: BTreeMap<&str, Vec<_>> = BTreeMap::new();
    for pair in pairs(args, &list)? {
        if let Some((top, key)) = pair.key().split_once('/').filter(|(_, key)| !key.is_empty()) {
            folders.entry(top).or_default().push((key, Value::object(pair.below(top.len() + 1))));
        }
    }
    let folders = folders.into_iter().map(|(top, entries)| (top, folder(entries).into()));
    Ok(Map::typed("map[string]map[string]*dependency.KeyPair", folder(Vec::new()).or_nil().into(), folders).into())
}

/// Groups the services in the last argument by the keys that `keys_of` makes of their field `field`.
fn group(
    context: &mut Context,
    args: Args,
    field: &str,
    (map_type, list_type): (&'static str, &'static str),
    keys_of: impl Fn(Value) -> Result<Vec<Key>>,
) -> Result<Value> {
    let last = args.len() - 1;
    let mut groups: BTreeMap<Key, Vec<Value>> = BTreeMap::new();
    for service in args.list(last)?.iter() {
        let value = service.as_object().and_then(|service| service.field(field));
        for key in keys_of(value.ok_or_else(|| args.wrong(last, "a list of services"))?)? {
            context.spend(8)?;
            groups.entry(key).or_default().push(service.clone());
        }
    }
    let groups = groups.into_iter().map(|(key, members)| (key, List::typed(list_type, members).into()));
    Ok(Map::typed(map_type, List::nil(list_type).into(), groups).into())
}

fn by_tag(context: &mut Context, args: Args) -> Result<Value> {
    group(context, args, "Tags", ("map[string][]interface {}", List::ANY), |tags| {
        Ok(Args::new(&[tags]).list(0)?.iter().filter_map(Key::of).collect())
    })
}

fn by_port(context: &mut Context, args: Args) -> Result<Value> {
    group(context, args, "Port", ("map[int][]interface {}", List::ANY), |port| Ok(Vec::from_iter(Key::of(&port))))
}

fn by_meta(context: &mut Context, args: Args) -> Result<Value> {
    let names = args.text(0)?;
    context.spend(names.len() * args.list(1)?.len() / 8)?;
    group(context, args, "ServiceMeta", ("map[string][]*dependency.HealthService", HEALTH_SERVICES), |meta| {
        let (meta, mut key) = (Args::new(&[meta]).map(0)?, String::new());
        for name in names.split(',') {
            let plain = name.strip_suffix("|int").unwrap_or(name);
            let value = meta.get(plain).and_then(|value| value.as_str().cloned()).unwrap_or(Str::EMPTY);
            let part = match (plain == name, value.is_empty()) {
                (false, _) => format!("{:05}", parse_int(&value)?),
                (true, true) => format!("_no_{name}_"),
                (true, false) => value.text().into_owned(),
            };
            key.extend(part.chars().map(|c| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' }).chain(['_']));
            check_bytes(key.len())?;
        }
        key.pop();
        Ok(vec![key.into()])
    })
}

/// Turns paths with slashes into maps inside maps.
fn explode(context: &mut Context, entries: impl IntoIterator<Item = (Key, Value)>) -> Result<Value> {
    let root = Map::empty();
    for (path, value) in entries {
        let Key::Str(path) = path else { return Err(GoFault::new("the keys must be strings")) };
        let mut parts = path.split(|byte| *byte == b'/');
        let (name, mut folder) = (parts.next_back().unwrap_or_default(), root.clone());
        for part in parts {
            context.spend(1)?;
            folder = match folder.get(part) {
                Some(Value::Map(inner)) => inner,
                Some(_) => {
                    return Err(GoFault::new("a key has a value and is a folder too").detail(format_args!("{path:?}")));
                }
                None => {
                    let inner = Map::empty();
                    folder.insert(part, inner.clone().into());
                    inner
                }
            };
        }
        if !name.is_empty() {
            folder.insert(name, value);
        }
    }
    Ok(root.into())
}

fn merge_args(context: &mut Context, args: Args, overwrite: bool) -> Result<Value> {
    let into = args.map(0)?;
    merge(context, &into, &args.map(1)?, overwrite, 0)?;
    Ok(into.into())
}

/// Merges `from` into `into`, map by map. Without `overwrite`, only what is missing or empty is filled.
pub fn merge(context: &mut Context, into: &Map, from: &Map, overwrite: bool, depth: usize) -> Result<()> {
    let depth = deeper(depth)?;
    for (key, new) in from.entries() {
        context.spend(1)?;
        match (into.get(key.clone()), &new) {
            (Some(Value::Map(old)), Value::Map(new)) if !old.is_empty() => merge(context, &old, new, overwrite, depth)?,
            (old, _) if overwrite || (!old.as_ref().is_some_and(Value::is_true) && !matches!(new, Value::Nil)) => {
                into.insert(key, new);
            }
            _ => {}
        }
    }
    Ok(())
}
