//! Go's slices and maps. However they are nested or linked, they are freed, and without recursion.

use std::cell::{Cell, RefCell};
use std::mem;
use std::ops::Deref;
use std::rc::{Rc, Weak};

use super::types::{ListParts, MapParts};
use super::{Key, List, Map, Str, Value, meter};

const LIST_SIZE: usize = size_of::<ListParts>();
const MAP_SIZE: usize = 1024;
const ENTRY_SIZE: usize = 2 * size_of::<(Key, Value)>();

thread_local! {
    /// The maps that were given a list, a map or an object after they were made: only those can close a cycle.
    static LINKED: RefCell<Vec<Weak<MapParts>>> = const { RefCell::new(Vec::new()) };
}

impl List {
    pub const ANY: &str = "[]interface {}";
    pub const STRINGS: &str = "[]string";

    /// A `[]interface{}`.
    pub fn new(items: impl IntoIterator<Item = Value>) -> Self {
        Self::typed(Self::ANY, items)
    }

    /// A `[]string`.
    pub fn strings(items: impl IntoIterator<Item = impl Into<Str>>) -> Self {
        Self::typed(Self::STRINGS, items.into_iter().map(Value::str))
    }

    pub fn typed(type_name: &'static str, items: impl IntoIterator<Item = Value>) -> Self {
        Self::make(type_name, false, items.into_iter().collect())
    }

    /// Go's nil slice, which is empty, and `null` in JSON.
    pub fn nil(type_name: &'static str) -> Self {
        Self::make(type_name, true, Vec::new())
    }

    /// This list, or the nil of its type if it is empty.
    pub fn or_nil(self) -> Self {
        if self.is_empty() { Self::nil(self.type_name()) } else { self }
    }

    fn make(type_name: &'static str, nil: bool, items: Vec<Value>) -> Self {
        meter::take(LIST_SIZE + size_of_val(items.as_slice()));
        Self(Rc::new(ListParts { type_name, nil, items }))
    }

    pub fn type_name(&self) -> &'static str {
        self.0.type_name
    }

    pub fn is_nil(&self) -> bool {
        self.0.nil
    }
}

impl Deref for List {
    type Target = [Value];

    fn deref(&self) -> &[Value] {
        &self.0.items
    }
}

impl ListParts {
    fn drain(&mut self) -> Vec<Value> {
        meter::give_back(size_of_val(self.items.as_slice()));
        mem::take(&mut self.items)
    }
}

impl Drop for ListParts {
    fn drop(&mut self) {
        meter::give_back(LIST_SIZE);
        dismantle(self.drain());
    }
}

impl Key {
    pub fn of(value: &Value) -> Option<Self> {
        Some(match value {
            Value::Nil => Self::Nil,
            Value::Bool(truth) => Self::Bool(*truth),
            Value::Int(..) | Value::Uint(..) => Self::Int(value.as_int()?),
            Value::Float(number) => Self::Float(flip_if_negative(number.to_bits() as i64)),
            _ => Self::Str(value.as_str()?.clone()),
        })
    }

    pub fn as_str(&self) -> Option<&Str> {
        if let Self::Str(text) = self { Some(text) } else { None }
    }

    pub fn value(&self) -> Value {
        match self {
            Self::Nil => Value::Nil,
            Self::Bool(truth) => Value::Bool(*truth),
            Self::Int(number) => Value::int(*number),
            Self::Float(bits) => Value::Float(f64::from_bits(flip_if_negative(*bits) as u64)),
            Self::Str(text) => Value::Str(text.clone()),
        }
    }
}

fn flip_if_negative(bits: i64) -> i64 {
    if bits < 0 { bits ^ i64::MAX } else { bits }
}

impl<T: Into<Str>> From<T> for Key {
    fn from(text: T) -> Self {
        Self::Str(text.into())
    }
}

impl Map {
    pub const ANY: &str = "map[string]interface {}";
    pub const STRINGS: &str = "map[string]string";

    /// An empty `map[string]interface{}`.
    pub fn empty() -> Self {
        Self::make(Self::ANY, Value::Nil, false)
    }

    /// A `map[string]interface{}`.
    pub fn new(entries: impl IntoIterator<Item = (impl Into<Key>, Value)>) -> Self {
        Self::typed(Self::ANY, Value::Nil, entries)
    }

    /// A `map[string]string`.
    pub fn strings(entries: impl IntoIterator<Item = (impl Into<Key>, impl Into<Str>)>) -> Self {
        Self::typed(Self::STRINGS, Value::EMPTY, entries.into_iter().map(|(key, text)| (key, Value::str(text))))
    }

    /// `zero` is what a missing key gives.
    pub fn typed(
        type_name: &'static str,
        zero: Value,
        entries: impl IntoIterator<Item = (impl Into<Key>, Value)>,
    ) -> Self {
        let map = Self::make(type_name, zero, false);
        for (key, value) in entries {
            map.insert_fresh(key, value);
        }
        map
    }

    /// This map, or the nil of its type if it is empty. A nil map is `null` in JSON.
    pub fn or_nil(self) -> Self {
        if self.is_empty() { Self::make(self.type_name(), self.zero(), true) } else { self }
    }

    fn make(type_name: &'static str, zero: Value, nil: bool) -> Self {
        meter::take(MAP_SIZE);
        Self(Rc::new(MapParts { type_name, zero, nil, linked: Cell::new(false), entries: RefCell::default() }))
    }

    pub fn type_name(&self) -> &'static str {
        self.0.type_name
    }

    pub fn zero(&self) -> Value {
        self.0.zero.clone()
    }

    pub fn is_nil(&self) -> bool {
        self.0.nil && self.is_empty()
    }

    pub fn len(&self) -> usize {
        self.0.entries.borrow().len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn get(&self, key: impl Into<Key>) -> Option<Value> {
        self.0.entries.borrow().get(&key.into()).cloned()
    }

    pub fn insert(&self, key: impl Into<Key>, value: Value) {
        if (value.is_collection() || matches!(value, Value::Object(_))) && !self.0.linked.replace(true) {
            meter::take(size_of::<MapParts>());
            LINKED.with_borrow_mut(|linked| linked.push(Rc::downgrade(&self.0)));
        }
        self.insert_fresh(key, value);
    }

    /// For a map that is still being made, which `value` therefore can't lead back to.
    pub fn insert_fresh(&self, key: impl Into<Key>, value: Value) {
        let replaced = self.0.entries.borrow_mut().insert(key.into(), value);
        if replaced.is_none() {
            meter::take(ENTRY_SIZE);
        }
    }

    pub fn remove(&self, key: impl Into<Key>) -> Option<Value> {
        self.0.entries.borrow_mut().remove(&key.into()).inspect(|_| meter::give_back(ENTRY_SIZE))
    }

    /// The entries as they are now, by key. The map may be changed while they are walked.
    pub fn entries(&self) -> Vec<(Key, Value)> {
        // Counted as taken and given back, so that the copying counts as work.
        meter::take(self.len() * ENTRY_SIZE);
        meter::give_back(self.len() * ENTRY_SIZE);
        let mut copy = Vec::with_capacity(self.len());
        copy.extend(self.0.entries.borrow().iter().map(|(key, value)| (key.clone(), value.clone())));
        copy
    }

    /// Empties every map that may be part of a cycle. Call it when a render's values are no longer needed.
    pub fn break_cycles() {
        for map in LINKED.take().iter().filter_map(Weak::upgrade) {
            dismantle(map.drain());
        }
    }
}

impl MapParts {
    fn drain(&self) -> Vec<Value> {
        let mut entries = self.entries.take();
        meter::give_back(entries.len() * ENTRY_SIZE);
        entries.values_mut().filter(|value| value.is_collection()).map(mem::take).collect()
    }
}

impl Drop for MapParts {
    fn drop(&mut self) {
        meter::give_back(MAP_SIZE);
        dismantle(self.drain());
    }
}

/// Drops values, first emptying each collection that would go with them.
fn dismantle(mut values: Vec<Value>) {
    if !values.iter().any(Value::is_collection) {
        return;
    }
    while let Some(value) = values.pop() {
        match value {
            Value::List(List(mut list)) => values.extend(Rc::get_mut(&mut list).into_iter().flat_map(ListParts::drain)),
            Value::Map(Map(map)) if Rc::strong_count(&map) == 1 => values.extend(map.drain()),
            _ => {}
        }
    }
}
