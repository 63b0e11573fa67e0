//! The scratchpad: named values that last for one render.

use std::cell::{Cell, RefCell};

use crate::template::Host;
use crate::template::go::lang::{Args, GoFault, List, Map, Object, Result, Value};

pub struct Scratch {
    values: RefCell<Map>,
    /// A write may have been skipped for lack of data, so a key that is not in `values` is unknown, not absent.
    rest_unknown: Cell<bool>,
    /// `Get` has given out a map, which `MapSet` can still change.
    has_lent: Cell<bool>,
    lent_unknown: Cell<bool>,
}

impl Default for Scratch {
    fn default() -> Self {
        let (rest_unknown, has_lent, lent_unknown) = Default::default();
        Self { values: RefCell::new(Map::empty()), rest_unknown, has_lent, lent_unknown }
    }
}

impl Scratch {
    pub const WRITERS: [&str; 4] = ["Set", "SetX", "MapSet", "MapSetX"];

    /// Makes every key unknown, until it is set again.
    pub fn make_unknown(&self) {
        self.rest_unknown.set(true);
        self.lent_unknown.set(self.has_lent.get());
        if !self.values.borrow().is_empty() {
            self.values.replace(Map::empty());
        }
    }

    /// Whether a map that was given out may lack a write that was skipped.
    pub fn has_unknown_maps(&self) -> bool {
        self.lent_unknown.get()
    }

    fn run(&self, method: &str, args: Args) -> Result<Value> {
        if args[0].is_unknown() {
            if Self::WRITERS.contains(&method) {
                self.make_unknown();
            }
            return Ok(Value::Unknown);
        }
        let (key, values) = (args.str(0)?, self.values.borrow().clone());
        let store = |value: Value| {
            values.insert(key, value);
            Ok(Value::EMPTY)
        };
        match (method, values.get(key).or_else(|| self.rest_unknown.get().then_some(Value::Unknown))) {
            ("Set", _) | ("SetX", None) => store(args[1].clone()),
            ("SetX", _) => Ok(Value::EMPTY),
            (_, Some(Value::Unknown)) => Ok(Value::Unknown),
            ("Key", stored) => Ok(stored.is_some().into()),
            ("Get", stored) => {
                self.has_lent.update(|lent| lent || matches!(stored, Some(Value::Map(_))));
                Ok(stored.unwrap_or_default())
            }
            ("MapValues", Some(Value::Map(map))) => {
                Ok(List::new(map.entries().into_iter().map(|(_, item)| item)).into())
            }
            ("MapValues", _) => Ok(List::nil(List::ANY).into()),
            _ if args.iter().any(Value::is_unknown) => {
                self.lent_unknown.set(self.has_lent.get());
                store(Value::Unknown)
            }
            (_, None) => store(Map::new([(args.str(1)?, args[2].clone())]).into()),
            (_, Some(Value::Map(map))) => {
                if method == "MapSet" || map.get(args.str(1)?).is_none() {
                    map.insert(args.str(1)?, args[2].clone());
                }
                Ok(Value::EMPTY)
            }
            _ => Err(GoFault::new("the key holds something that is not a map").detail(format_args!("{key:?}"))),
        }
    }
}

impl Object for Scratch {
    fn type_name(&self) -> &'static str {
        "*template.Scratch"
    }

    fn call(&self, _: &Host, name: &str, args: Args) -> Option<Result<Value>> {
        let count = match name {
            "Key" | "Get" | "MapValues" => 1,
            "Set" | "SetX" => 2,
            "MapSet" | "MapSetX" => 3,
            _ => return None,
        };
        Some(args.exactly(count).and_then(|args| self.run(name, args)))
    }
}
