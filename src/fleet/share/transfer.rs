//! Writes shards and manifests to the store, and reads them back.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use tokio::task::JoinSet;

use super::format::{self, FormatError, MANIFEST, Manifest, SHARDS, Shard, ShardRef};
use crate::background::blocking;
use crate::client::Fault;
use crate::fleet::store::{FleetStore, own_name};
use crate::model::Server;

/// How many shards are read or written at once.
const CONCURRENCY: usize = 3;

#[derive(Debug, thiserror::Error)]
pub enum TransferError {
    #[error("{}", .0.cause())]
    Store(Fault),
    #[error(transparent)]
    Format(#[from] FormatError),
    #[error("something else has written the manifest")]
    Conflict,
}

impl From<Fault> for TransferError {
    fn from(fault: Fault) -> Self {
        Self::Store(fault)
    }
}

/// The reader's side. Each manifest replaces only its own last one, so a reader that was deposed can't publish.
pub struct Publisher {
    store: FleetStore,
    manifest: Manifest,
    index: u64,
    next_audit: u8,
}

impl Publisher {
    /// Goes on from the manifest that is there. The first update must hold every shard.
    pub async fn open(store: FleetStore, settings: String) -> Result<Self, Fault> {
        let stored = store.read(MANIFEST).await?;
        let last = stored.as_ref().and_then(|stored| Manifest::decode(&stored.bytes).ok()).unwrap_or_default();
        let manifest = Manifest { reader: own_name(), settings, resigned: false, ..last };
        Ok(Self { store, manifest, index: stored.map_or(0, |stored| stored.index), next_audit: 0 })
    }

    /// Says with the next update how the reader reads.
    pub fn describe_reader(&mut self, consul_rights: String, nomad_poll: u64) {
        self.manifest.consul_rights = consul_rights;
        self.manifest.nomad_poll = Some(nomad_poll);
    }

    /// With no shards, this only shows that the reader is alive.
    pub async fn publish(&mut self, shards: BTreeMap<u8, Shard>, upsets: &[Server]) -> Result<(), TransferError> {
        let writes = shards.into_iter().map(|(number, shard)| {
            write_shard(self.store.clone(), number, shard, self.manifest.shards.get(&number).cloned())
        });
        for written in run_all(writes.collect()).await {
            match written? {
                (number, Some(stored)) => self.manifest.shards.insert(number, stored),
                (number, None) => self.manifest.shards.remove(&number),
            };
        }
        self.manifest.sequence += 1;
        for server in upsets {
            *self.manifest.upset_mut(*server) = self.manifest.sequence;
        }
        let index = self.store.write_if(MANIFEST, &self.manifest.encode(), Some(self.index)).await?;
        self.index = index.ok_or(TransferError::Conflict)?;
        Ok(())
    }

    pub async fn resign(mut self) -> Result<(), TransferError> {
        self.manifest.resigned = true;
        self.publish(BTreeMap::new(), &[]).await
    }

    /// Reads back the next shard in turn. Gives its number if it must be written again.
    pub async fn audit(&mut self) -> Result<Option<u8>, Fault> {
        let shards = &self.manifest.shards;
        let Some((&number, stored)) = shards.range(self.next_audit..).chain(shards).next() else { return Ok(None) };
        self.next_audit = (number + 1) % SHARDS;
        Ok(read_parts(&self.store, number, stored).await?.is_none().then_some(number))
    }
}

/// A follower's copy of the shards, each with its checksum.
#[derive(Default)]
pub struct ShardCache(HashMap<u8, (String, Shard)>);

impl ShardCache {
    /// Fetches the `wanted` shards that differ from the manifest's. After an error the cache holds parts of several updates,
    /// and must not be used before a later call succeeds.
    pub async fn update(
        &mut self,
        store: &FleetStore,
        manifest: &Manifest,
        wanted: &BTreeSet<u8>,
    ) -> Result<(), TransferError> {
        self.0.retain(|number, _| manifest.shards.contains_key(number) && wanted.contains(number));
        let is_cached = |number, stored: &ShardRef| self.0.get(number).is_some_and(|(sum, _)| *sum == stored.checksum);
        let missing =
            manifest.shards.iter().filter(|(number, stored)| wanted.contains(number) && !is_cached(number, stored));
        let reads = missing.map(|(number, stored)| read_shard(store.clone(), *number, stored.clone()));
        let mut outcome = Ok(());
        for read in run_all(reads.collect()).await {
            match read {
                Ok((number, checksum, mut shard)) => {
                    // An answer that is the same stays the same in memory, and so is quick to compare.
                    for (key, old) in self.0.remove(&number).into_iter().flat_map(|(_, shard)| shard) {
                        if let Some(new) = shard.get_mut(&key).filter(|new| **new == old) {
                            *new = old;
                        }
                    }
                    self.0.insert(number, (checksum, shard));
                }
                Err(error) => outcome = Err(error),
            }
        }
        outcome
    }

    pub fn get(&self, key: &format::QueryKey) -> Option<&crate::model::Answer> {
        self.0.get(&key.shard)?.1.get(&key.text)
    }
}

async fn write_shard(
    store: FleetStore,
    number: u8,
    shard: Shard,
    before: Option<ShardRef>,
) -> Result<(u8, Option<ShardRef>), Fault> {
    let Ok(Some(bytes)) = blocking(move || format::encode_shard(&shard)).await else { return Ok((number, None)) };
    let stored = ShardRef::new(&bytes, store.value_limit(), before.as_ref());
    for (name, part) in stored.names(number).zip(bytes.chunks(store.value_limit())) {
        store.write(&name, part).await?;
    }
    Ok((number, Some(stored)))
}

async fn read_shard(store: FleetStore, number: u8, stored: ShardRef) -> Result<(u8, String, Shard), TransferError> {
    let bytes = read_parts(&store, number, &stored).await?.ok_or(FormatError::Damaged)?;
    let shard = blocking(move || format::decode_shard(&bytes)).await.map_err(|_| FormatError::Damaged)??;
    Ok((number, stored.checksum, shard))
}

/// Gives nothing if they are not what the manifest says.
async fn read_parts(store: &FleetStore, number: u8, stored: &ShardRef) -> Result<Option<Vec<u8>>, Fault> {
    let mut bytes = Vec::new();
    for name in stored.names(number) {
        let part = store.read(&name).await?.filter(|part| part.bytes.len() <= store.value_limit());
        let Some(part) = part else { return Ok(None) };
        bytes.extend(part.bytes);
        if bytes.len() > format::MOST_BYTES {
            return Ok(None);
        }
    }
    Ok(stored.matches(&bytes).then_some(bytes))
}

/// Runs a few at a time, and starts no more once one has failed.
async fn run_all<T: Send + 'static, E: From<Fault> + Send + 'static>(
    jobs: Vec<impl Future<Output = Result<T, E>> + Send + 'static>,
) -> Vec<Result<T, E>> {
    let (mut waiting, mut running, mut done) = (jobs.into_iter(), JoinSet::new(), Vec::new());
    loop {
        if done.iter().all(Result::is_ok) {
            waiting.by_ref().take(CONCURRENCY - running.len()).for_each(|job| _ = running.spawn(job));
        }
        let Some(joined) = running.join_next().await else { return done };
        done.push(joined.unwrap_or_else(|_| Err(Fault::Unreachable("an internal fault in becalm".to_owned()).into())));
    }
}
