//! Damping for a list of services. A template that walks the catalog reads a service only while it is listed, so
//! without this it would see a new one with no `rise`, and lose one with its last instance despite `hold`.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::time::Time;
use crate::model::Listed;

#[derive(Default)]
pub struct Catalog {
    /// Services that have left, but of which damping may still show instances.
    pub kept: Vec<Listed>,
    /// Services that are new, and when they will be listed.
    arriving: HashMap<String, Time>,
}

impl Catalog {
    /// Takes a change of the server's list. New services are held back until `due`, if that is set. Returns those.
    pub fn update<'a>(&mut self, before: &[Listed], after: &'a [Listed], due: Option<Time>) -> Vec<&'a str> {
        let names = |list: &[Listed]| list.iter().map(|service| service.name.clone()).collect::<HashSet<_>>();
        let (mut known, listed) = (names(before), names(after));
        known.extend(names(&self.kept));
        self.kept.extend(
            before
                .iter()
                .filter(|service| !self.arriving.contains_key(&service.name))
                .filter(|it| !listed.contains(&it.name))
                .cloned(),
        );
        self.kept.retain(|service| !listed.contains(&service.name));
        self.arriving.retain(|name, _| listed.contains(name));
        let Some(due) = due else { return Vec::new() };
        let new: Vec<_> = after.iter().map(|service| &*service.name).filter(|name| !known.contains(*name)).collect();
        self.arriving.extend(new.iter().map(|name| ((*name).to_owned(), due)));
        new
    }

    pub fn deadline(&self) -> Option<Time> {
        self.arriving.values().copied().min()
    }

    /// What templates see of the server's list.
    pub fn show(&mut self, now: Time, listed: &Arc<[Listed]>) -> Arc<[Listed]> {
        self.arriving.retain(|_, due| *due > now);
        if self.kept.is_empty() && self.arriving.is_empty() {
            return Arc::clone(listed);
        }
        let arrived = listed.iter().filter(|service| !self.arriving.contains_key(&service.name));
        let mut all: Vec<_> = arrived.chain(&self.kept).cloned().collect();
        all.sort_by_cached_key(|it| it.name.clone());
        all.into()
    }
}
