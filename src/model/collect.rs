//! Collecting into a sorted map or set.

pub trait CollectSorted: Iterator + Sized {
    /// Like `collect`, which for a `BTreeMap` or `BTreeSet` adds a sorting routine of several KB to the program.
    fn collect_sorted<C: Default + Extend<Self::Item>>(self) -> C {
        let mut collection = C::default();
        collection.extend(self);
        collection
    }
}

impl<I: Iterator> CollectSorted for I {}
