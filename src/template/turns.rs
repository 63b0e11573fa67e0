//! What is kept of the turns of a loop. A render visits each of them, so they are laid out to be read in one sweep
//! through memory: with a large catalog, following a pointer for each would take most of its time.

use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::Arc;

use indexmap::IndexMap;
use smallvec::SmallVec;

use super::Pass;
use super::read::Read;
use crate::model::{Answer, Instance, Listed};

/// With larger values, telling that they are the same could take longer than the turn.
const MAX_KEY: usize = 4096;

/// A turn's place in the template, and the values that it starts from. Each method gives `None` once it is too long.
#[derive(Default)]
pub struct TurnKey {
    pub(super) bytes: Vec<u8>,
    /// An instance that has not changed keeps its address. These are held so that no other can come to have it.
    pub(super) instances: Vec<Arc<Instance>>,
}

impl TurnKey {
    /// `kind` tells this from the same number with another meaning.
    pub fn number(&mut self, kind: u8, number: usize) -> Option<()> {
        self.bytes.push(kind);
        self.bytes.extend_from_slice(&number.to_le_bytes());
        (self.bytes.len() <= MAX_KEY).then_some(())
    }

    pub fn text(&mut self, kind: u8, text: impl AsRef<[u8]>) -> Option<()> {
        let text = text.as_ref();
        self.number(kind, text.len()).filter(|()| text.len() <= MAX_KEY).map(|()| self.bytes.extend_from_slice(text))
    }

    pub fn listed(&mut self, Listed { name, tags }: &Listed) -> Option<()> {
        self.text(b'L', name)?;
        self.number(b'L', tags.len())?;
        tags.iter().try_for_each(|tag| self.text(b'L', tag))
    }

    pub fn instance(&mut self, instance: &Arc<Instance>) -> Option<()> {
        self.instances.push(instance.clone());
        self.number(b'@', Arc::as_ptr(instance).addr())
    }
}

#[derive(Default)]
pub(super) struct Turn {
    pub _instances: Vec<Arc<Instance>>,
    /// Unset if it has to be run, and is kept only for the turns inside it.
    pub reads: Option<SmallVec<[(Read, Answer); 1]>>,
    pub steps: usize,
    pub inner: Turns,
    /// About how many bytes it holds, with `inner`.
    pub size: usize,
    /// The last render that came to it.
    pub render: u64,
}

impl Turn {
    /// Whether each of its lookups has the same answer as when it ran.
    pub fn is_current(&mut self, pass: &Pass) -> bool {
        let Some(reads) = &mut self.reads else { return false };
        for (read, was) in reads {
            match read.find(&pass.inputs.answers) {
                Some(now) if now.shares_data_with(was) => {}
                // The old copy can go.
                Some(now) if now == was => *was = now.clone(),
                _ => return false,
            }
        }
        true
    }
}

/// The turns at one level, in the order in which they first ran.
#[derive(Default)]
pub(super) struct Turns {
    /// By the hash of the key. Of two keys with one hash, only the later is kept.
    entries: IndexMap<u64, Entry, foldhash::fast::RandomState>,
    /// Their keys and what they printed, among those of turns that have been replaced or dropped.
    text: Vec<u8>,
    /// The index of the turn that is likely to come next.
    next: usize,
}

struct Entry {
    key: Range<usize>,
    printed: Range<usize>,
    turn: Turn,
}

impl Turns {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn size(&self) -> usize {
        self.entries.values().map(|entry| entry.turn.size).sum()
    }

    pub fn find(&mut self, key: &[u8]) -> Option<&mut Turn> {
        let has_key =
            |index: &usize| self.entries.get_index(*index).is_some_and(|(_, it)| self.text[it.key.clone()] == *key);
        let search = || self.entries.get_index_of(&self.entries.hasher().hash_one(key)).filter(has_key);
        let index = Some(self.next).filter(has_key).or_else(search)?;
        self.next = index + 1;
        Some(&mut self.entries[index].turn)
    }

    /// The turn that `find` gave last, and what it printed.
    pub fn last_found(&mut self) -> Option<(&mut Turn, &[u8])> {
        let (_, entry) = self.entries.get_index_mut(self.next.checked_sub(1)?)?;
        Some((&mut entry.turn, &self.text[entry.printed.clone()]))
    }

    pub fn insert(&mut self, key: &[u8], printed: &[u8], turn: Turn) {
        let entry = Entry { key: append(&mut self.text, key), printed: append(&mut self.text, printed), turn };
        self.entries.insert(self.entries.hasher().hash_one(key), entry);
    }

    pub fn keep_those_of(&mut self, render: u64) {
        self.entries.retain(|_, entry| entry.turn.render == render);
    }

    /// Frees the text that no turn has any more, once there is much of it.
    pub fn compact(&mut self) {
        let used: usize = self.entries.values().map(|entry| entry.key.len() + entry.printed.len()).sum();
        if self.text.capacity() <= used + used / 2 {
            return;
        }
        let old = std::mem::replace(&mut self.text, Vec::with_capacity(used + used / 8));
        for range in self.entries.values_mut().flat_map(|entry| [&mut entry.key, &mut entry.printed]) {
            *range = append(&mut self.text, &old[range.clone()]);
        }
    }
}

fn append(text: &mut Vec<u8>, bytes: &[u8]) -> Range<usize> {
    text.extend_from_slice(bytes);
    text.len() - bytes.len()..text.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn turns_that_keep_being_replaced_keep_their_latest_text_in_bounded_room() {
        let (mut turns, mut random) = (Turns::default(), fastrand::Rng::with_seed(3));
        let mut expected = std::collections::BTreeMap::new();
        for round in 0..2000 {
            let (key, printed) = ([random.u8(..20)], format!("{round:099}"));
            turns.insert(&key, printed.as_bytes(), Turn::default());
            expected.insert(key, printed);
            turns.compact();
            assert!(turns.text.capacity() <= 150 * expected.len());
            for (key, printed) in &expected {
                turns.find(key).unwrap();
                assert_eq!(turns.last_found().unwrap().1, printed.as_bytes());
            }
        }
        assert!(turns.find(&[20]).is_none());
    }
}
