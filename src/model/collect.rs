//! Collecting pairs into a sorted map.

pub trait CollectMap: Iterator + Sized {
    /// Like `collect`, which for a sorted map adds a sorting routine of about 7 KB to the program at each call.
    fn collect_map<M: Default + Extend<Self::Item>>(self) -> M {
        let mut map = M::default();
        map.extend(self);
        map
    }
}

impl<I: Iterator> CollectMap for I {}
