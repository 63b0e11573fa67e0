//! Gives each variable of a template its slot.

use foldhash::HashMap;

/// The variables that are declared at some point of one template.
pub struct Scope<'a> {
    /// By slot.
    names: Vec<&'a [u8]>,
    /// For each name, the slots of its declarations that have a value here, innermost last.
    live: HashMap<&'a [u8], Vec<usize>>,
    /// How often each name is in `names`.
    declared: HashMap<&'a [u8], usize>,
    pub most_slots: usize,
    /// How many loops are around this point.
    pub loops: usize,
}

impl<'a> Scope<'a> {
    pub fn new() -> Self {
        let (live, declared) = Default::default();
        let mut scope = Self { names: Vec::new(), live, declared, most_slots: 0, loops: 0 };
        let slot = scope.declare(b"$");
        scope.give_value(slot);
        scope
    }

    /// Takes a slot for `name`. The name still means what it did, until [`Scope::give_value`].
    pub fn declare(&mut self, name: &'a [u8]) -> usize {
        self.names.push(name);
        *self.declared.entry(name).or_default() += 1;
        self.most_slots = self.most_slots.max(self.names.len());
        self.names.len() - 1
    }

    pub fn give_value(&mut self, slot: usize) {
        self.live.entry(self.names[slot]).or_default().push(slot);
    }

    pub fn slot(&self, name: &[u8]) -> Option<usize> {
        self.live.get(name)?.last().copied()
    }

    /// Whether Go's parser would know the name, though it may have no value when the template runs.
    pub fn knows(&self, name: &[u8]) -> bool {
        self.declared.get(name).is_some_and(|count| *count > 0)
    }

    pub fn names(&self) -> impl Iterator<Item = &'a str> {
        self.names.iter().filter_map(|name| str::from_utf8(name).ok())
    }

    pub fn mark(&self) -> usize {
        self.names.len()
    }

    /// What was declared since `mark` stays known, but has no value: so it is in an `else`.
    pub fn take_values(&mut self, mark: usize) {
        for name in &self.names[mark..] {
            if let Some(slots) = self.live.get_mut(name) {
                while slots.pop_if(|slot| *slot >= mark).is_some() {}
            }
        }
    }

    /// Forgets what was declared since `mark`.
    pub fn leave(&mut self, mark: usize) {
        self.take_values(mark);
        for name in self.names.drain(mark..) {
            self.declared.entry(name).and_modify(|count| *count -= 1);
        }
    }
}
