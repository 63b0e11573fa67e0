//! What can be told of a value from the expression that gives it.

use Type::{Any, Data, List, Map, Number, Text};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Type {
    Any,
    Number,
    /// Written or built in the template.
    Text,
    /// Text from a lookup, which may well spell a number or a boolean.
    Data,
    List(&'static Self),
    Map(&'static Self),
    Record(&'static Record),
}

#[derive(PartialEq, Eq)]
pub struct Record {
    pub name: &'static str,
    pub fields: &'static [(&'static str, Type)],
}

pub const INSTANCE: Record = Record {
    name: "an instance",
    fields: &[
        ("id", Text),
        ("name", Text),
        ("node", Text),
        ("address", Text),
        ("port", Number),
        ("endpoint", Text),
        ("tags", List(&Text)),
        ("meta", Map(&Data)),
        ("status", Text),
        ("datacenter", Text),
        ("weight", Number),
        ("ports", Map(&Number)),
    ],
};
const SERVICE: Record = Record { name: "a listed service", fields: &[("name", Text), ("tags", List(&Text))] };
const NODE: Record = Record {
    name: "a node",
    fields: &[
        ("id", Text),
        ("name", Text),
        ("address", Text),
        ("datacenter", Text),
        ("meta", Map(&Data)),
        ("tagged_addresses", Map(&Text)),
    ],
};

impl Type {
    /// What the lookup or function `name` gives for a thing that exists.
    pub fn of_function(name: &str) -> Option<Self> {
        Some(match name {
            "service" | "nomad_service" => List(&Self::Record(&INSTANCE)),
            "services" | "nomad_services" => List(&Self::Record(&SERVICE)),
            "nodes" => List(&Self::Record(&NODE)),
            "key" | "file" | "env" => Data,
            "ls" | "tree" | "nomad_var" => Map(&Data),
            "secret" => Map(&Any),
            "secrets" | "nomad_vars" => List(&Text),
            _ => return None,
        })
    }

    /// What the filter `name` makes of a value of this type.
    pub fn filtered(self, name: &str, has_args: bool) -> Self {
        match (name, self) {
            ("first" | "last" | "max" | "min", List(item)) => *item,
            ("list" | "reject" | "rejectattr" | "reverse" | "select" | "selectattr" | "sort" | "unique", List(_)) => {
                self
            }
            ("lower" | "trim" | "upper", Data) => Data,
            ("count" | "length", _) => Number,
            ("float" | "int", _) if !has_args => Number,
            _ => Any,
        }
    }

    /// In the words of a failed comparison.
    pub fn family(self) -> Option<&'static str> {
        match self {
            Any => None,
            Number => Some("a number"),
            Text | Data => Some("text"),
            List(_) => Some("a list"),
            Map(_) | Self::Record(_) => Some("a map"),
        }
    }
}
