//! Tells one call of a function from another, across renders: by its place, and by the loops and templates around it.
//!
//! An item of a loop counts by its name, not by its position, so nothing that is remembered for one passes to another.

use super::Context;
use crate::template::go::{Result, Str, Value, format};

/// The fields that say which key, node or service a record is about.
const NAMING_FIELDS: [&str; 6] = ["Path", "Key", "K", "ID", "Node", "Name"];

#[derive(Default)]
pub struct Trail {
    /// The place of each running loop with its key or item, and of each running call of a template.
    steps: Vec<(usize, Value)>,
    /// The place of the function that is running.
    pub call: usize,
}

impl Trail {
    /// Equal for the same call in another render.
    pub fn describe(&self) -> Result<Vec<Str>> {
        let mut parts = vec![self.call.to_string().into()];
        for (at, item) in &self.steps {
            parts.extend([at.to_string().into(), name(item)?]);
        }
        Ok(parts)
    }
}

impl Context<'_> {
    #[inline]
    pub(super) fn within<T>(&mut self, at: usize, item: Value, run: impl FnOnce(&mut Self) -> T) -> T {
        self.trail.steps.push((at, item));
        let result = run(self);
        self.trail.steps.pop();
        result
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
