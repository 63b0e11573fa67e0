//! A value, and the types that hold values or are given them.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use super::Str;
use crate::model::{Instance, Listed};
use crate::template::Host;
use crate::template::go::lang::Result;

/// Cheap to clone. Its tag takes a whole word, as copying a value in odd pieces stalls the processor.
#[derive(Clone, Default)]
#[repr(u64)]
pub enum Value {
    /// Go's untyped nil, which prints as `<no value>`.
    #[default]
    Nil,
    /// Data that has not arrived. Whatever is computed from it is unknown too, so no function sees it.
    Unknown,
    Bool(bool),
    Int(i64, Width),
    Uint(u64, Width),
    Float(f64),
    Complex(f64, f64),
    Str(Str),
    /// A `json.Number`, as Vault's numbers are: a string to everything but the encoders.
    Number(Str),
    List(List),
    Map(Map),
    /// An object too, but one that takes no allocation.
    Instance(Arc<Instance>),
    Object(Rc<dyn Object>),
    /// A nil pointer of this type.
    NilPointer(&'static str),
    /// What `loop` gives: numbers that can be ranged over once.
    Channel(Rc<RefCell<Range<i64>>>),
}

/// Tells `int` from `int64`, and so on. It shows only in the name of the type.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Width {
    Word,
    Bits8,
    Bits64,
}

/// An immutable slice, which knows its Go type. Cheap to clone.
#[derive(Clone)]
pub struct List(pub(super) Rc<ListParts>);

pub(super) struct ListParts {
    pub(super) type_name: &'static str,
    pub(super) nil: bool,
    pub(super) items: Vec<Value>,
}

/// A mutable map, sorted by key, which knows its Go type. A clone is the same map, as in Go.
#[derive(Clone)]
pub struct Map(pub(super) Rc<MapParts>);

pub(super) struct MapParts {
    pub(super) type_name: &'static str,
    pub(super) zero: Value,
    pub(super) nil: bool,
    pub(super) linked: Cell<bool>,
    pub(super) entries: RefCell<BTreeMap<Key, Value>>,
}

/// A map's key. Only `byPort` and `parseYAML` make keys that are not strings.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
#[repr(u64)]
pub enum Key {
    Nil,
    Bool(bool),
    Int(i64),
    /// The bits of a float, changed so that they sort as the number does.
    Float(i64),
    Str(Str),
}

/// Derefs to the values, for a parameter that Go declares as `interface{}`. Indexes count from 0.
#[derive(Clone, Copy)]
pub struct Args<'a>(pub(super) &'a [Value]);

/// A value with fields or methods. A template must not be able to nest objects without bound, as only lists and
/// maps are freed without recursion.
pub trait Object: Any {
    /// As Go's `%T` shows it. A pointer's starts with `*`.
    fn type_name(&self) -> &'static str;

    /// The names of the fields, in the order that they are printed.
    fn fields(&self) -> &'static [&'static str] {
        &[]
    }

    fn field(&self, _name: &str) -> Option<Value> {
        None
    }

    /// Calls a method, or gives `None` if there is none of that name. `String` is answered by [`Object::string`].
    fn call(&self, _host: &Host, _name: &str, _args: Args) -> Option<Result<Value>> {
        None
    }

    /// Whether its type and its fields are all that there is to it.
    fn is_plain_data(&self) -> bool {
        false
    }

    /// Set if it is an entry of a catalog, which is then all that there is to it.
    fn listed(&self) -> Option<&Listed> {
        None
    }

    /// What the `String` method gives, if there is one. It is then how the value prints.
    fn string(&self) -> Option<Str> {
        None
    }

    /// For a named number or string, such as `time.Duration`: the plain value, by which it is compared.
    fn scalar(&self) -> Option<Value> {
        None
    }

    /// What stands for the value in JSON, if that is not its fields.
    fn json(&self) -> Option<Value> {
        self.scalar()
    }

    /// What JSON calls a field, or `None` to leave it out.
    fn json_name(&self, name: &'static str, _value: &Value) -> Option<&'static str> {
        Some(name)
    }
}

impl dyn Object {
    pub fn entries(&self) -> impl Iterator<Item = (&'static str, Value)> {
        self.fields().iter().filter_map(|name| Some((*name, self.field(name)?)))
    }

    pub fn is_pointer(&self) -> bool {
        self.type_name().starts_with('*')
    }
}

impl Value {
    pub const EMPTY: Self = Self::Str(Str::EMPTY);

    pub fn str(text: impl Into<Str>) -> Self {
        Self::Str(text.into())
    }

    /// An `int`.
    pub fn int(number: i64) -> Self {
        Self::Int(number, Width::Word)
    }

    pub fn int64(number: i64) -> Self {
        Self::Int(number, Width::Bits64)
    }

    pub fn uint64(number: u64) -> Self {
        Self::Uint(number, Width::Bits64)
    }

    pub fn object(object: impl Object) -> Self {
        Self::Object(Rc::new(object))
    }

    pub fn as_str(&self) -> Option<&Str> {
        match self {
            Self::Str(text) | Self::Number(text) => Some(text),
            _ => None,
        }
    }

    /// An integer of any type. One too large wraps, as in a Go conversion.
    pub fn as_int(&self) -> Option<i64> {
        match self {
            Self::Int(number, _) => Some(*number),
            Self::Uint(number, _) => Some(*number as i64),
            Self::Object(object) => object.scalar()?.as_int(),
            _ => None,
        }
    }

    /// A float, or an integer of any type.
    pub fn as_float(&self) -> Option<f64> {
        match self {
            Self::Float(number) => Some(*number),
            Self::Uint(number, _) => Some(*number as f64),
            _ => self.as_int().map(|number| number as f64),
        }
    }

    pub fn as_object(&self) -> Option<&dyn Object> {
        match self {
            Self::Instance(instance) => Some(&**instance),
            Self::Object(object) => Some(&**object),
            _ => None,
        }
    }

    pub fn downcast<T: Object>(&self) -> Option<&T> {
        (self.as_object()? as &dyn Any).downcast_ref()
    }

    /// The plain value of a named number or string; any other value is itself.
    pub fn plain(&self) -> Self {
        self.as_object().and_then(Object::scalar).unwrap_or_else(|| self.clone())
    }

    pub fn is_unknown(&self) -> bool {
        matches!(self, Self::Unknown)
    }

    pub(super) fn is_collection(&self) -> bool {
        matches!(self, Self::List(_) | Self::Map(_))
    }

    /// Whether this is a nil of any type.
    pub fn is_nil(&self) -> bool {
        match self {
            Self::Nil | Self::NilPointer(_) => true,
            Self::List(list) => list.is_nil(),
            Self::Map(map) => map.is_nil(),
            _ => false,
        }
    }

    /// What `if` makes of the value.
    pub fn is_true(&self) -> bool {
        match self {
            Self::Nil | Self::Unknown | Self::NilPointer(_) => false,
            Self::Bool(truth) => *truth,
            Self::Int(number, _) => *number != 0,
            Self::Uint(number, _) => *number != 0,
            Self::Float(number) => *number != 0.0,
            Self::Complex(real, imaginary) => *real != 0.0 || *imaginary != 0.0,
            Self::Str(text) | Self::Number(text) => !text.is_empty(),
            Self::List(list) => !list.is_empty(),
            Self::Map(map) => !map.is_empty(),
            Self::Object(object) => object.scalar().is_none_or(|scalar| scalar.is_true()),
            Self::Instance(_) | Self::Channel(_) => true,
        }
    }

    /// As Go's `%T` shows it.
    pub fn type_name(&self) -> &'static str {
        match self {
            Self::Nil | Self::Unknown => "<nil>",
            Self::Bool(_) => "bool",
            Self::Int(_, Width::Word) => "int",
            Self::Int(_, Width::Bits8) => "int8",
            Self::Int(_, Width::Bits64) => "int64",
            Self::Uint(_, Width::Word) => "uint",
            Self::Uint(_, Width::Bits8) => "uint8",
            Self::Uint(_, Width::Bits64) => "uint64",
            Self::Float(_) => "float64",
            Self::Complex(..) => "complex128",
            Self::Str(_) => "string",
            Self::Number(_) => "json.Number",
            Self::List(list) => list.type_name(),
            Self::Map(map) => map.type_name(),
            Self::Instance(instance) => instance.type_name(),
            Self::Object(object) => object.type_name(),
            Self::NilPointer(type_name) => type_name,
            Self::Channel(_) => "<-chan int64",
        }
    }
}

impl<T: Into<Str>> From<T> for Value {
    fn from(text: T) -> Self {
        Self::str(text)
    }
}

impl From<bool> for Value {
    fn from(truth: bool) -> Self {
        Self::Bool(truth)
    }
}

impl From<f64> for Value {
    fn from(number: f64) -> Self {
        Self::Float(number)
    }
}

/// A length or an index, as an `int`.
impl From<usize> for Value {
    fn from(number: usize) -> Self {
        Self::int(number as i64)
    }
}

impl From<List> for Value {
    fn from(list: List) -> Self {
        Self::List(list)
    }
}

impl From<Map> for Value {
    fn from(map: Map) -> Self {
        Self::Map(map)
    }
}
