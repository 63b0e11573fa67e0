//! Nomad's variables.

use std::sync::Arc;

use jiff::Timestamp;

use crate::model::nomad::Variable;
use crate::template::Host;
use crate::template::go::lang::value::record;
use crate::template::go::lang::{Args, List, Map, Object, Result, Str, Value};
use crate::template::go::lib::time::Time;

pub(super) const ITEMS: &str = "dependency.NomadVarItems";
const META: &str = "*dependency.NomadVarMeta";
const WHOLE: &str = "*dependency.NomadVariable";

/// What `nomadVar` gives.
pub fn items(variable: &Arc<Variable>) -> Value {
    let item =
        |key: &str, value: &str| Value::object(Item { key: key.into(), value: value.into(), of: variable.clone() });
    Map::typed(ITEMS, item("", ""), variable.items.iter().map(|(key, value)| (key, item(key, value)))).into()
}

/// What `nomadVarList` gives.
pub fn list(variables: &[Variable]) -> Value {
    let meta = |variable: &Variable| Value::object(View { of: Arc::new(variable.clone()), whole: false });
    List::typed("[]*dependency.NomadVarMeta", variables.iter().map(meta)).into()
}

pub(super) fn items_method(map: &Map, name: &str) -> Option<Value> {
    if !matches!(name, "Keys" | "Values" | "Tuples" | "ItemsMap" | "Metadata" | "Parent") {
        return None;
    }
    let entries = map.entries();
    let mut items = entries.iter().filter_map(|(_, item)| item.downcast::<Item>());
    Some(match name {
        "Keys" => List::strings(items.map(|item| &item.key)).into(),
        "Values" => List::strings(items.map(|item| &item.value)).into(),
        "Tuples" => {
            let tuple = |item: &Item| record!("struct { K string; V string }" { K: &item.key, V: &item.value }).into();
            List::typed("[]struct { K string; V string }", items.map(tuple)).into()
        }
        "ItemsMap" => Map::new(items.map(|item| (&item.key, Value::str(&item.value)))).or_nil().into(),
        _ => items.next().and_then(|item| view(&item.of, name)).unwrap_or(Value::NilPointer(META)),
    })
}

/// The result of the method `Metadata` or `Parent`.
fn view(of: &Arc<Variable>, method: &str) -> Option<Value> {
    matches!(method, "Metadata" | "Parent").then(|| Value::object(View { of: of.clone(), whole: method == "Parent" }))
}

struct Item {
    key: Str,
    value: Str,
    of: Arc<Variable>,
}

impl Object for Item {
    fn type_name(&self) -> &'static str {
        "dependency.NomadVarItem"
    }

    fn fields(&self) -> &'static [&'static str] {
        &["Key", "Value"]
    }

    fn field(&self, name: &str) -> Option<Value> {
        match name {
            "Key" => Some(Value::str(&self.key)),
            "Value" => Some(Value::str(&self.value)),
            _ => None,
        }
    }

    fn call(&self, _: &Host, name: &str, args: Args) -> Option<Result<Value>> {
        view(&self.of, name).map(|view| args.exactly(0).map(|_| view))
    }

    fn string(&self) -> Option<Str> {
        Some(self.value.clone())
    }

    fn json(&self) -> Option<Value> {
        self.field("Value")
    }
}

/// A variable's metadata, with its items too if it is `whole`.
struct View {
    of: Arc<Variable>,
    whole: bool,
}

impl Object for View {
    fn type_name(&self) -> &'static str {
        if self.whole { WHOLE } else { META }
    }

    fn fields(&self) -> &'static [&'static str] {
        let all = &["Namespace", "Path", "CreateIndex", "ModifyIndex", "CreateTime", "ModifyTime", "Items"];
        &all[..all.len() - usize::from(!self.whole)]
    }

    fn field(&self, name: &str) -> Option<Value> {
        Some(match name {
            "Namespace" => Value::str(&self.of.namespace),
            "Path" => Value::str(&self.of.path),
            "CreateIndex" => Value::uint64(self.of.create_index),
            "ModifyIndex" => Value::uint64(self.of.modify_index),
            "CreateTime" => Value::object(NanoTime(self.of.create_time)),
            "ModifyTime" => Value::object(NanoTime(self.of.modify_time)),
            "Items" if self.whole => items(&self.of),
            _ => return None,
        })
    }

    fn call(&self, _: &Host, name: &str, args: Args) -> Option<Result<Value>> {
        view(&self.of, name).filter(|_| self.whole && name == "Metadata").map(|view| args.exactly(0).map(|_| view))
    }

    fn string(&self) -> Option<Str> {
        (!self.whole).then(|| Str::from(&self.of.path))
    }
}

/// Nanoseconds since the Unix epoch.
struct NanoTime(i64);

impl NanoTime {
    fn time(&self) -> Time {
        Time::utc(Timestamp::from_nanosecond(self.0.into()).unwrap_or_default())
    }
}

impl Object for NanoTime {
    fn type_name(&self) -> &'static str {
        "dependency.nanoTime"
    }

    fn call(&self, _: &Host, name: &str, args: Args) -> Option<Result<Value>> {
        (name == "Time").then(|| args.exactly(0).map(|_| Value::object(self.time())))
    }

    fn string(&self) -> Option<Str> {
        self.time().string()
    }

    fn scalar(&self) -> Option<Value> {
        Some(Value::int64(self.0))
    }
}
