//! Tells one call of a function from another, across renders: by its place, and by the loops and templates around it.
//!
//! An item of a loop counts by its name, not by its position, so nothing that is remembered for one passes to another.

use crate::template::go::lang::{Result, Str, Value, format};

/// The fields that say which key, node or service a record is about.
const NAMING_FIELDS: [&str; 6] = ["Path", "Key", "K", "ID", "Node", "Name"];

#[derive(Default)]
pub struct CallPath {
    /// The place of each running loop with its key or item, and of each running call of a template.
    pub frames: Vec<(usize, Value)>,
    /// The place of the function that is running.
    pub call: usize,
}

impl CallPath {
    /// The items that the running loops are at, innermost first.
    pub fn items(&self) -> impl Iterator<Item = &Value> {
        self.frames.iter().rev().map(|(_, item)| item)
    }

    /// Equal for the same call in another render.
    pub fn describe(&self) -> Result<Vec<Str>> {
        let mut parts = vec![self.call.to_string().into()];
        for (at, item) in &self.frames {
            parts.extend([at.to_string().into(), name(item)?]);
        }
        Ok(parts)
    }
}

/// What has no name counts by all that it holds.
fn name(item: &Value) -> Result<Str> {
    if let Value::Instance(instance) = item {
        return Ok(format!("{:?}", [&instance.node, &instance.name, &instance.id]).into());
    }
    let fields = NAMING_FIELDS.iter().filter_map(|field| item.as_object()?.field(field)).collect::<Vec<_>>();
    if fields.is_empty() { format::to_str(item) } else { format::println(&fields) }
}
