//! Go's structs.

use super::{Object, Value, meter};

/// A struct with no methods, whose fields are made at once.
pub struct Record {
    type_name: &'static str,
    names: &'static [&'static str],
    values: Vec<Value>,
    omitted: &'static [&'static str],
    renamed: &'static [(&'static str, &'static str)],
}

impl Record {
    pub fn new(type_name: &'static str, names: &'static [&'static str], values: Vec<Value>) -> Self {
        meter::take(size_of_val(values.as_slice()));
        Self { type_name, names, values, omitted: &[], renamed: &[] }
    }

    /// JSON leaves these fields out when they are empty.
    pub fn omit_from_json(mut self, omitted: &'static [&'static str]) -> Self {
        self.omitted = omitted;
        self
    }

    /// JSON has other names for these fields.
    pub fn rename_in_json(mut self, renamed: &'static [(&'static str, &'static str)]) -> Self {
        self.renamed = renamed;
        self
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        meter::give_back(size_of_val(self.values.as_slice()));
    }
}

impl Object for Record {
    fn type_name(&self) -> &'static str {
        self.type_name
    }

    fn is_plain_data(&self) -> bool {
        true
    }

    fn fields(&self) -> &'static [&'static str] {
        self.names
    }

    fn field(&self, name: &str) -> Option<Value> {
        self.values.get(self.names.iter().position(|known| *known == name)?).cloned()
    }

    fn json_name(&self, name: &'static str, value: &Value) -> Option<&'static str> {
        let renamed = self.renamed.iter().find(|(from, _)| *from == name).map_or(name, |(_, to)| to);
        (value.is_true() || !self.omitted.contains(&name)).then_some(renamed)
    }
}

/// Makes a [`Record`]: `record!("*pkg.Type" { Name: value, ... })`. Each value goes through `Value::from`.
macro_rules! record {
    ($type_name:literal { $($name:ident: $value:expr),* $(,)? }) => {
        $crate::template::go::lang::value::Record::new(
            $type_name,
            &[$(stringify!($name)),*],
            vec![$($crate::template::go::lang::value::Value::from($value)),*],
        )
    };
}
pub(crate) use record;

impl From<Record> for Value {
    fn from(record: Record) -> Self {
        Self::object(record)
    }
}
