//! Remembers what each loop over instances printed, so that a change to one service does not print all the others anew.
//!
//! An instance that has not changed is the same allocation from one snapshot to the next, so comparing addresses tells
//! that a list is the same without reading it. Reading it is most of the cost of a large render.

use std::sync::Arc;

use foldhash::HashMap;

use crate::model::Instance;
use crate::template::MAX_OUTPUT;
use crate::template::go::lang::syntax::Loop;
use crate::template::go::lang::{Str, Value};

#[derive(Default)]
pub struct LoopCache {
    /// By the loop's place in the text, and the address of its first instance.
    entries: HashMap<(usize, usize), Entry>,
    bytes: usize,
}

struct Entry {
    /// Held, so that no other instance can come to have one's address.
    instances: Box<[Arc<Instance>]>,
    inputs: Vec<Box<[u8]>>,
    printed: Box<[u8]>,
    steps: usize,
    used: bool,
}

/// One run of a loop, by all that its output depends on.
pub struct Occasion<'a> {
    key: (usize, usize),
    items: &'a [Value],
    inputs: Vec<Str>,
}

impl<'a> Occasion<'a> {
    /// `None` unless the loop is self-contained, goes over instances, and reads only strings from `variables`.
    pub fn of(range: &Loop, items: &'a [Value], variables: &[Value]) -> Option<Self> {
        let text = |slot: &usize| if let Value::Str(text) = &variables[*slot] { Some(text.clone()) } else { None };
        let inputs = range.inputs.as_ref()?.iter().map(text).collect::<Option<_>>()?;
        let first = Arc::as_ptr(instance(items.first()?)?).addr();
        items.iter().all(|item| instance(item).is_some()).then_some(Self { key: (range.over.at, first), items, inputs })
    }

    fn instances(&self) -> impl Iterator<Item = &'a Arc<Instance>> {
        self.items.iter().filter_map(instance)
    }
}

impl LoopCache {
    /// What was printed, and the steps that it took.
    pub fn recall(&mut self, occasion: &Occasion) -> Option<(&[u8], usize)> {
        let entry = self.entries.get_mut(&occasion.key)?;
        let same = entry.instances.iter().map(Arc::as_ptr).eq(occasion.instances().map(Arc::as_ptr));
        entry.used = same && entry.inputs.iter().map(|text| &**text).eq(occasion.inputs.iter().map(|text| &**text));
        entry.used.then_some((&*entry.printed, entry.steps))
    }

    pub fn remember(&mut self, occasion: Occasion, printed: &[u8], steps: usize) {
        let instances = occasion.instances().cloned().collect();
        let inputs = occasion.inputs.iter().map(|text| Box::from(&**text)).collect();
        let entry = Entry { instances, inputs, printed: printed.into(), steps, used: true };
        if self.bytes + entry.size() <= MAX_OUTPUT {
            self.bytes += entry.size();
            self.bytes -= self.entries.insert(occasion.key, entry).map_or(0, |replaced| replaced.size());
        }
    }

    /// Forgets what the render that has just ended did not use.
    pub fn sweep(&mut self) {
        self.entries.retain(|_, entry| std::mem::take(&mut entry.used));
        self.bytes = self.entries.values().map(Entry::size).sum();
    }
}

impl Entry {
    fn size(&self) -> usize {
        let inputs: usize = self.inputs.iter().map(|text| text.len()).sum();
        size_of::<Self>() + self.printed.len() + size_of_val(&*self.instances) + inputs
    }
}

fn instance(value: &Value) -> Option<&Arc<Instance>> {
    if let Value::Instance(instance) = value { Some(instance) } else { None }
}
