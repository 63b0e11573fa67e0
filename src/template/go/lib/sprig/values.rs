//! Functions of any value: defaults, types, equality and copies.

use crate::template::go::lang::Trait::Cheap;
use crate::template::go::lang::limits::deeper;
use crate::template::go::lang::{Args, Context, Function, GoFault, List, Map, Result, Value};

pub const FUNCTIONS: &[Function] = &[
    Function::new("sprig_default", 1, |_, args| {
        Ok(args.get(1).filter(|given| given.is_true()).unwrap_or(&args[0]).clone())
    })
    .variadic()
    .with(Cheap),
    Function::new("sprig_empty", 1, |_, args| Ok((!args[0].is_true()).into())).with(Cheap),
    Function::new("sprig_coalesce", 0, |_, args| {
        Ok(args.iter().find(|arg| arg.is_true()).cloned().unwrap_or_default())
    })
    .variadic()
    .with(Cheap),
    Function::new("sprig_all", 0, |_, args| Ok(args.iter().all(Value::is_true).into())).variadic().with(Cheap),
    Function::new("sprig_any", 0, |_, args| Ok(args.iter().any(Value::is_true).into())).variadic().with(Cheap),
    Function::new("sprig_ternary", 3, |_, args| Ok(args[usize::from(!args.bool(2)?)].clone())).with(Cheap),
    Function::new("sprig_fail", 1, |_, args| Err(GoFault::new("the template gave up").detail(args.text(0)?))),
    Function::new("sprig_typeOf", 1, |_, args| Ok(args[0].type_name().into())).with(Cheap),
    Function::new("sprig_typeIs", 2, |_, args| Ok((args.text(0)? == args[1].type_name()).into())).with(Cheap),
    Function::new("sprig_typeIsLike", 2, |_, args| {
        let (wanted, name) = (args.text(0)?, args[1].type_name());
        Ok((wanted == name || name.strip_prefix('*') == Some(&wanted)).into())
    })
    .with(Cheap),
    Function::new("sprig_kindOf", 1, |_, args| Ok(kind(&args[0]).into())).with(Cheap),
    Function::new("sprig_kindIs", 2, |_, args| Ok((args.text(0)? == kind(&args[1])).into())).with(Cheap),
    Function::new("sprig_deepEqual", 2, |context, args| equal(context, &args[0], &args[1], 0).map(Value::Bool)),
    Function::new("sprig_deepCopy", 1, deep_copy),
    Function::new("sprig_mustDeepCopy", 1, deep_copy),
];

/// The name of the value's `reflect.Kind`.
fn kind(value: &Value) -> &'static str {
    match value {
        Value::Nil | Value::Unknown => "invalid",
        Value::Number(_) => "string",
        Value::List(_) => "slice",
        Value::Map(_) => "map",
        Value::Channel(_) => "chan",
        _ if value.type_name().starts_with('*') => "ptr",
        Value::Object(object) => object.scalar().map_or("struct", |scalar| kind(&scalar)),
        _ => value.type_name(),
    }
}

/// Go's `reflect.DeepEqual`: values of two types always differ, even `int` and `int64`.
pub fn equal(context: &mut Context, a: &Value, b: &Value, depth: usize) -> Result<bool> {
    context.spend(1 + a.as_str().map_or(0, |text| text.len() / 256))?;
    if a.type_name() != b.type_name() || a.is_nil() != b.is_nil() {
        return Ok(false);
    }
    let mut all_equal = |pairs: &mut dyn Iterator<Item = (Value, Value)>| {
        let depth = deeper(depth)?;
        for (a, b) in pairs {
            if !equal(context, &a, &b, depth)? {
                return Ok(false);
            }
        }
        Ok::<_, GoFault>(true)
    };
    Ok(match (a, b) {
        (Value::Bool(a), Value::Bool(b)) => a == b,
        (Value::Int(..) | Value::Uint(..), _) => a.as_int() == b.as_int(),
        (Value::Float(a), Value::Float(b)) => a == b,
        (Value::Complex(a, a_i), Value::Complex(b, b_i)) => a == b && a_i == b_i,
        (Value::Str(_) | Value::Number(_), _) => a.as_str() == b.as_str(),
        (Value::Channel(a), Value::Channel(b)) => std::rc::Rc::ptr_eq(a, b),
        (Value::Instance(a), Value::Instance(b)) => a == b,
        (Value::List(a), Value::List(b)) => {
            a.len() == b.len() && all_equal(&mut a.iter().cloned().zip(b.iter().cloned()))?
        }
        (Value::Map(a), Value::Map(b)) if a.len() != b.len() => false,
        (Value::Map(a), Value::Map(b)) => {
            let ((a_keys, a), (b_keys, b)): ((Vec<_>, Vec<_>), (Vec<_>, Vec<_>)) =
                (a.entries().into_iter().unzip(), b.entries().into_iter().unzip());
            a_keys == b_keys && all_equal(&mut a.into_iter().zip(b))?
        }
        _ => match (a.as_object(), b.as_object()) {
            (Some(a), Some(b)) => {
                a.string() == b.string() && all_equal(&mut a.entries().zip(b.entries()).map(|(a, b)| (a.1, b.1)))?
            }
            _ => a.is_nil(),
        },
    })
}

fn deep_copy(context: &mut Context, args: Args) -> Result<Value> {
    if matches!(args[0], Value::Nil) { Err(args.wrong(0, "a value")) } else { copy(context, &args[0], 0) }
}

/// Only maps can change, so only they and the lists that may hold them are made anew.
fn copy(context: &mut Context, value: &Value, depth: usize) -> Result<Value> {
    context.spend(1)?;
    Ok(match value {
        Value::List(list) if !list.is_empty() => {
            let items = list.iter().map(|item| copy(context, item, deeper(depth)?));
            List::typed(list.type_name(), items.collect::<Result<Vec<_>>>()?).into()
        }
        Value::Map(map) if !map.is_nil() => {
            let entries = map.entries().into_iter().map(|(key, item)| Ok((key, copy(context, &item, deeper(depth)?)?)));
            Map::typed(map.type_name(), map.zero(), entries.collect::<Result<Vec<_>>>()?).into()
        }
        _ => value.clone(),
    })
}
