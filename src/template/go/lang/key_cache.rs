//! Remembers the keys, certificates and password hashes that a template has made. New keys at each render would restart
//! the task each time, and the hashes are slow by design.

use foldhash::HashMap;
use sha2::{Digest, Sha256};

/// Renders that wait or fail forget nothing, until there are this many different calls.
const MAX_CALLS: usize = 10_000;

/// Stands for a call: where it is made, and its arguments.
pub type Call = [u8; 32];

pub fn digest<'a>(parts: impl Iterator<Item = &'a [u8]>) -> Call {
    let add = |hash: Sha256, part: &[u8]| hash.chain_update(part.len().to_le_bytes()).chain_update(part);
    parts.fold(Sha256::new(), add).finalize().into()
}

/// In PEM, but for a hash, which stands in `key`. Either may be empty.
#[derive(Clone)]
pub struct Pair {
    pub certificate: String,
    pub key: String,
    /// From this Unix time on, a render makes another.
    pub stale_at: Option<i64>,
}

#[derive(Default)]
pub struct KeyCache(HashMap<Call, Repeats>);

/// What each repeat of one call gives, as in a loop over equal items, and how many this render has made so far.
#[derive(Default)]
struct Repeats {
    pairs: Vec<Pair>,
    used: usize,
}

impl KeyCache {
    pub fn get<E>(&mut self, call: Call, now: i64, make: impl FnOnce() -> Result<Pair, E>) -> Result<Pair, E> {
        let Repeats { pairs, used } = self.0.entry(call).or_default();
        match pairs.get_mut(*used) {
            Some(pair) if pair.stale_at.is_none_or(|stale_at| now < stale_at) => {}
            Some(stale) => *stale = make()?,
            None => pairs.push(make()?),
        }
        *used += 1;
        Ok(pairs[*used - 1].clone())
    }

    /// Ends a render. One that is `complete` has made every call that is still wanted.
    pub fn sweep(&mut self, complete: bool) {
        let forgets = complete || self.0.len() > MAX_CALLS;
        self.0.retain(|_, Repeats { pairs, used }| {
            if forgets {
                pairs.truncate(*used);
            }
            *used = 0;
            !pairs.is_empty()
        });
    }
}
